"""`predict`: a repaired model's predictions for a table, a store or a folder of images."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import polars as pl

from worstgroup.core.types import ExecutorLike, FilePath, Progress, no_progress
from worstgroup.inputs.table import Source
from worstgroup.inputs.tables.files import require_table_place, write_table
from worstgroup.models.new_rows import given_output, new_inputs, new_table
from worstgroup.neural.embedding.raw import embedded, raw_source
from worstgroup.results.prediction import apply_to, inputs_of, probabilities, risks_of
from worstgroup.results.repair import RepairResult


def predict(
    repair: RepairResult,
    data: Source,
    *,
    out: FilePath | None = None,
    keep: Sequence[str] = (),
    scores: Sequence[str] | str | None = None,
    predictions: str | None = None,
    risk: bool = False,
    text: Sequence[str] = (),
    image: str | None = None,
    overwrite: bool = False,
    executor: ExecutorLike | None = None,
    progress: Progress | None = None,
) -> pl.DataFrame:
    """A table of each row's `prediction`, and its probability `p_CLASS` of each class.

    Parameters
    ----------
    repair : RepairResult
        From `repair` or `load`.
    data : frame, store or path
        Rows with the columns that the repair read. For a network, also a folder of images.
    out : path, optional
        A .csv, .tsv, .parquet or .jsonl file to write the table to.
    keep : list of str, optional
        Columns of `data` to copy into it.
    scores : str or list of str, optional
        The base model's scores, if not in the columns that the repair read them from.
    predictions : str, optional
        Likewise its answers, if the repair was given those.
    risk : bool, default False
        Add `risk`, as `RepairResult.predict_risk` gives it.
    text, image : list of str and str, optional
        A file's texts or image paths, if not in the columns that were embedded.
    overwrite : bool, default False
        Replace `out` even if it has another header.
    executor, progress
        As in `repair`.

    Examples
    --------
    >>> import worstgroup as wg
    >>> frame = pl.DataFrame({"y": [0, 0, 1, 1] * 50, "p": [0.1, 0.4, 0.3, 0.9] * 50})
    >>> wg.predict(wg.repair(frame, "y", logits="p"), frame, keep=["y"]).columns
    ['y', 'prediction', 'p_0', 'p_1']
    """
    base, out = repair.base_model, None if out is None else Path(out)
    scores = given_output(base.spec, scores, predictions)
    path = Path(data) if isinstance(data, str | PathLike) else None
    if out is not None:
        require_table_place(out, path, overwrite=overwrite)
    raw = None if path is None else raw_source(base.spec.network, path, text, image)
    if raw is None:
        table = new_table(base, data, scores, *keep)
        inputs = inputs_of(repair, table, scores)
    else:  # images or texts, which the run's network turns into features
        is_folder = path is not None and path.is_dir()
        keep = keep or (raw.columns if is_folder else ())
        table = new_table(base, raw.rows if is_folder else data, scores, *keep)
        features = embedded(base, raw.inputs, progress or no_progress)
        inputs = new_inputs(base, table, scores, features)
    kept = table.copied(keep, out)

    found = apply_to(repair, probabilities, inputs, executor)
    result = pl.DataFrame(found, [f"p_{label}" for label in repair.classes], orient="row")
    classes = pl.Series("prediction", repair.classes, strict=False)
    result.insert_column(0, classes.gather(found.argmax(axis=1)).set(result[:, 0].is_nan(), None))
    if risk:
        result = result.with_columns(risk=apply_to(repair, risks_of(repair), inputs, executor))
    result = result.fill_nan(None)
    if kept.width:
        clashes = {name: f"{name}_input" for name in {*kept.columns} & {*result.columns}}
        result = kept.rename(clashes).hstack(result)
    if out is not None:
        require_table_place(out, header=result.columns, overwrite=overwrite)
        write_table(result, out)
    return result
