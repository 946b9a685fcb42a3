"""`predict`: a repaired model's predictions for a table, a store or a folder of images."""

from collections.abc import Iterable, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl
from scipy import special

from worstgroup.core.errors import InputError
from worstgroup.core.types import ArrayLike, ExecutorLike, FilePath, Progress, no_progress
from worstgroup.inputs.arrays import are_texts
from worstgroup.inputs.table import Source
from worstgroup.inputs.tables.files import require_table_place, write_table
from worstgroup.inputs.tables.scan import Scan, scanned, spooled
from worstgroup.models.base import Inputs
from worstgroup.models.new_rows import given_output, new_inputs, new_table, with_new_extra
from worstgroup.neural.embedding.raw import embedded, raw_source
from worstgroup.results.multilabel.repair import MultilabelRepair, margins
from worstgroup.results.prediction import apply_to, embedded_rows, probabilities, risks_of
from worstgroup.results.repair import RepairResult


def predict(
    repair: RepairResult | MultilabelRepair,
    data: Source,
    *,
    out: FilePath | None = None,
    keep: Sequence[str] = (),
    scores: Sequence[str] | str | None = None,
    predictions: str | None = None,
    extra_features: ArrayLike | Source | None = None,
    risk: bool = False,
    text: Sequence[str] = (),
    image: str | None = None,
    overwrite: bool = False,
    executor: ExecutorLike | None = None,
    progress: Progress | None = None,
) -> pl.DataFrame | Any:
    """A table of each row's `prediction`, and its probability `p_CLASS` of each class.

    With several labels, it has a column of 0 and 1 under each one's name, and its `p_LABEL`.
    A repair with `max_review_rate` adds `needs_review`. With `out`, the table is written there, in
    pieces if the data is large, and the number of its rows is returned.

    Parameters
    ----------
    repair : RepairResult or MultilabelRepair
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
        The base model's answers, if the repair was given those.
    extra_features : array-like, store or str, optional
        The second embedding, if the repair kept one.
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
    if not isinstance(repair, RepairResult | MultilabelRepair):
        raise InputError("repair must be a repair's result. Open a saved run with load(path).")
    first = repair if isinstance(repair, RepairResult) else repair[repair.labels[0]]
    base, out = first.base_model, None if out is None else Path(out)
    scores = given_output(base.spec, scores, predictions)
    path = Path(data) if isinstance(data, str | PathLike) else None
    if out is not None:
        require_table_place(out, path, overwrite=overwrite)
    raw = None if path is None else raw_source(base.spec.network, path, text, image)
    if raw is not None and path is not None and path.is_dir():
        data, keep = raw.rows, keep or raw.columns
    opener = partial(new_table, base) if isinstance(repair, RepairResult) else repair._table
    report = progress or no_progress

    def of_rows(rows: Any) -> pl.DataFrame:
        table = opener(rows, scores, *keep)
        # Images or texts go through the run's network.
        features = embedded(base, raw.inputs, report) if raw else embedded_rows(first, table)
        kept = table.copied(keep, out)
        if isinstance(repair, RepairResult):
            inputs = new_inputs(base, table, scores, features)
            inputs = with_new_extra(base.spec, inputs, table, extra_features)
            result = _of_classes(repair, inputs, risk, executor)
        else:
            result = _of_labels(repair, repair._inputs(table, scores, features), risk, executor)
        clashes = {name: f"{name}_input" for name in {*kept.columns} & {*result.columns}}
        result = kept.rename(clashes).hstack(result) if kept.width else result
        if out is not None:
            require_table_place(out, header=result.columns, overwrite=overwrite)
        return result

    # Only columns can be read in pieces, and not values that were passed beside the table.
    is_whole = raw is not None or not all(map(_is_named, (scores, extra_features)))
    source = data if is_whole else scanned(data)
    if not isinstance(source, Scan):
        result: pl.DataFrame | Scan = of_rows(source)
    elif out is None:
        return pl.concat(source.mapped(of_rows, report))
    else:
        result = spooled(source.mapped(of_rows, report))
    if out is None:
        return result
    write_table(result.rows if isinstance(result, Scan) else result, out)
    return result.size if isinstance(result, Scan) else len(result)


def _is_named(given: Any) -> bool:
    return given is None or isinstance(given, str) or are_texts(given)


def _of_classes(repair: RepairResult, inputs: Inputs, risk: bool, executor: Any) -> pl.DataFrame:
    found = apply_to(repair, probabilities, inputs, executor)
    result = pl.DataFrame(found, [f"p_{label}" for label in repair.classes], orient="row")
    classes = pl.Series("prediction", repair.classes, strict=False)
    result.insert_column(0, classes.gather(found.argmax(axis=1)).set(result[:, 0].is_nan(), None))
    if risk:
        result = result.with_columns(risk=apply_to(repair, risks_of(repair), inputs, executor))
    if (rule := repair.review_rule) is not None:
        result = result.with_columns(needs_review=apply_to(repair, rule, inputs, executor))
    return result.fill_nan(None)


def _of_labels(
    repair: MultilabelRepair, inputs: Iterable[Inputs], risk: bool, executor: Any
) -> pl.DataFrame:
    columns = []
    offsets = repair._offsets(repair.labels)
    for (label, each), own, offset in zip(repair._served.items(), inputs, offsets, strict=True):
        found = apply_to(each, margins, own, executor)[:, 0]
        columns += [
            pl.Series(label, found).fill_nan(None).gt(0).cast(pl.Int8),
            pl.Series(f"p_{label}", special.expit(found + offset)),
        ]
        if risk and each.risk:
            columns.append(pl.Series(f"risk_{label}", apply_to(each, each.risk, own, executor)))
    return pl.DataFrame(columns).fill_nan(None)
