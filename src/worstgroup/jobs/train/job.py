"""`train`: fine-tune a whole network, by ERM or by a method for the worst group."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from worstgroup.core.errors import InputError, MissingExtraError
from worstgroup.core.groups import Grouping, GroupingKind
from worstgroup.core.options import require_count
from worstgroup.core.types import ArrayLike, FilePath, Frame, Progress, no_progress
from worstgroup.inputs.attributes import Bins
from worstgroup.inputs.layouts.sources import Source
from worstgroup.inputs.roles import Roles
from worstgroup.inputs.tables.files import find_column
from worstgroup.results.train import TrainResult, require_place

if TYPE_CHECKING:
    from accelerate.tracking import GeneralTracker
    from torch import nn
    from torch.utils.data import Dataset

    from worstgroup.neural.training.mlp import TableModel

Names = str | Sequence[str] | None


def train(
    model: "FilePath | nn.Module",
    data: "FilePath | Frame | ArrayLike | Dataset[Any]",
    *,
    out: FilePath,
    recipe: FilePath | None = None,
    label: str | None = None,
    attributes: Names = None,
    audit_attributes: Names = None,
    split: str | None = None,
    method: str | None = None,
    options: Mapping[str, Any] | None = None,
    selection: str | None = None,
    grouping: GroupingKind | None = None,
    by_class: bool | None = None,
    bins: Bins | None = None,
    text: str | None = None,
    text_pair: str | None = None,
    image: str | None = None,
    features: Names = None,
    ignore: Names = None,
    rows: Frame | None = None,
    max_length: int | None = None,
    allow_pickle: bool = False,
    epochs: int | None = None,
    patience: int | None = None,
    batch_size: int | None = None,
    optimizer: str | None = None,
    learning_rate: float | None = None,
    weight_decay: float | None = None,
    bf16: bool | None = None,
    random_state: int = 0,
    seeds: int | None = None,
    log_with: "str | GeneralTracker | Sequence[str | GeneralTracker] | None" = None,
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> TrainResult:
    """Train a copy of `model`, keep its best epoch, audit it on the test rows and save it.

    The same call resumes a run that was killed. Each epoch's figures, and where a run resumes, go
    to the logger 'worstgroup' at the level INFO. It needs the torch extra.

    Parameters
    ----------
    model : str, path or torch.nn.Module
        A Hugging Face name or folder, 'mlp' for a table, or any module.
    data : frame, path or dataset
        A frame, or the path of a table, class folders or a benchmark. For a module: a dataset
        whose items are its input, or tuples that start with it.
    out : str or path
        The folder to write.
    recipe : str or path, optional
        A TOML file of the arguments below, or the name of a paper's settings, such as
        'ssa-waterbirds'; docs/train.md lists them. An argument that is given here wins.
    label : str, optional
        The column of true classes. By default, a benchmark's own.
    attributes : str or sequence of str, optional
        The columns that the method and the choice of epoch may see. A blank is unknown.
    audit_attributes : str or sequence of str, optional
        The columns that only the audit sees. By default, it uses `attributes`.
    split : str, optional
        The column that marks rows 'train', 'adapt', 'val' or 'test'. By default, one named
        "split"; with none, the rows are split at random.
    method : {'erm', 'group-dro', 'jtt', 'cnc', 'ssa', 'ssa-fixed', 'ssa-cnc'}, default 'erm'
        'erm' keeps a fifth of the training rows from the model, for a repair to adapt on.
        'group-dro' and the kinds of 'ssa' need `attributes`.
    options : dict, optional
        The method's own, as in {"adjustment": 2}.
    selection : {'worst-group', 'worst-class'}, optional
        What chooses the epoch, on the 'val' rows. By default, the first if there are `attributes`.
    grouping : {'crossed', 'separate', 'membership'}, optional
        As in `audit`. By default, a benchmark's own for its own attributes, and else 'crossed'.
    by_class : bool, default True
        Whether groups are also split by class.
    bins : dict, optional
        For numeric attributes, a number of bins or their edges, as in {"age": [30, 50]}.
    text, text_pair, image : str, optional
        The column of texts, second texts or image paths that a Hugging Face model reads.
    features, ignore : str or sequence of str, optional
        The columns that the MLP reads, or does not. By default, it reads those with no role.
    rows : frame, optional
        For a module, the table with the named columns: one row for each item of `data`.
    max_length : int, optional
        The most tokens in a text. By default, the model's limit.
    allow_pickle : bool, default False
        Also load weights that are not safetensors.
    epochs : int, optional
        By default, 3 for text, 20 for a table, and 10 for images or a module.
    patience : int, optional
        Stop after this many epochs without a better one.
    batch_size : int, optional
        The rows of a step, over all processes. By default, 256 for a table and otherwise 32.
    optimizer : {'adamw', 'sgd'}, optional
        By default, 'sgd' with momentum for images and otherwise 'adamw'.
    learning_rate : float, optional
        The peak rate. The default follows the kind of input and the optimiser.
    weight_decay : float, optional
        By default, 0.0001 for images and otherwise 0.01.
    bf16 : bool, default False
        Use mixed precision, with channels_last for images.
    random_state : int, default 0
        Seeds the split, the batches and any new weights.
    seeds : int, optional
        Train this many times, with `random_state` and the seeds after it, each into a folder
        `seed-N` inside `out`. The result's `seeds` has the mean and the deviation.
    log_with : str, tracker or a sequence of them, optional
        Accelerate's trackers, such as 'tensorboard', or a `GeneralTracker` of your own.
    overwrite : bool, default False
        Replace another run's model or checkpoints, or files that `train` did not write.
    progress : callable, optional
        Called with a step's name, the units done and the units in all.

    Returns
    -------
    TrainResult
        The trained `model`, the audit of the `test` rows, and the record of each epoch.

    Examples
    --------
    >>> import tempfile
    >>> table = {"dose": list(range(100)), "site": ["a", "b"] * 50, "y": [0] * 50 + [1] * 50}
    >>> roles = {"label": "y", "attributes": "site"}
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     result = train("mlp", table, out=f"{folder}/model", method="group-dro", **roles)
    >>> result.classes, len(result.test.groups)
    ((0, 1), 4)
    """
    if not all(map(find_spec, ("torch", "transformers", "accelerate", "PIL"))):
        raise MissingExtraError("torch", "Training")
    from worstgroup.jobs.train.recipe import read_recipe
    from worstgroup.jobs.train.run import TrainingInput, TrainingRun, training_rows
    from worstgroup.jobs.train.seeds import train_seeds
    from worstgroup.neural.training.methods import make_method
    from worstgroup.neural.training.settings import settings_for
    from worstgroup.neural.training.tracking import as_trackers

    given = read_recipe(recipe).overridden(
        method=method, options=options, selection=selection, label=label, attributes=attributes,
        audit_attributes=audit_attributes, split=split, grouping=grouping, by_class=by_class,
        bins=bins, text=text, text_pair=text_pair, image=image, features=features, ignore=ignore,
        max_length=max_length, epochs=epochs, patience=patience, batch_size=batch_size,
        optimizer=optimizer, learning_rate=learning_rate, weight_decay=weight_decay, bf16=bf16,
        seeds=seeds,
    )  # fmt: skip
    method = "erm" if given.method is None else given.method
    chosen, trackers = make_method(method, given.options), as_trackers(log_with)
    folder = Path(out).resolve()
    if given.seeds is None:
        require_place(folder, overwrite=overwrite)
    else:
        require_count("seeds", given.seeds)
    _require_apart(folder, model, data, rows)
    inputs: dict[str, Any] = {
        "text": given.text,
        "text_pair": given.text_pair,
        "image": given.image,
        "max_length": given.max_length,
        "features": _names(given.features, "features") or None,
        "ignore": _names(given.ignore, "ignore") or None,
    }
    trainee = TrainingInput.of(model, data, rows=rows, allow_pickle=allow_pickle or None, **inputs)
    settings = settings_for(
        trainee.kind,
        epochs=given.epochs,
        patience=given.patience,
        batch_size=given.batch_size,
        optimizer=given.optimizer,
        learning_rate=given.learning_rate,
        weight_decay=given.weight_decay,
        bf16=given.bf16,
        seed=random_state,
    )
    source = trainee.source
    label = source.label if given.label is None else given.label
    if not isinstance(label, str):
        raise InputError("Name the column of true classes, with --label or label=.")
    roles = Roles(
        label,
        attributes=_names(given.attributes, "attributes") or None,
        audit_attributes=_names(given.audit_attributes, "audit_attributes") or None,
        split=given.split,
        columns=inputs["features"] or None,
        bins=given.bins,
        ignore=inputs["ignore"] or (),
    )
    if chosen.fits_on_attributes and not roles.attributes:
        raise InputError(f"{method} needs attributes. Name some, or use jtt, which needs none.")
    by_class = given.by_class is None or given.by_class
    if not (roles.attributes or roles.audit_attributes) and (given.grouping or not by_class):
        raise InputError("grouping and by_class have no effect without attributes. Name some.")
    groupings = [
        Grouping(given.grouping or _usual_grouping(source, names or ()), by_class)
        for names in (roles.attributes, roles.audit_attributes or roles.attributes)
    ]
    asked = {
        "method": method,
        "model": trainee.name,
        "label": label,
        "inputs": {name: value for name, value in inputs.items() if value is not None},
        "bins": {name: np.asarray(each).tolist() for name, each in (given.bins or {}).items()},
    }

    def run_of(seed: int) -> TrainingRun:
        own = replace(settings, seed=seed)
        prepared = training_rows(trainee, roles, groupings, chosen.adapt_share, seed)
        scorer = prepared.scorer(given.selection)
        with own.seeded("start"):
            network = trainee.network(prepared.known.classes, prepared.split.train, roles)
        return TrainingRun(network, prepared, chosen, own, scorer, asked, trackers)

    if given.seeds is None:
        return run_of(settings.seed).execute(folder, progress, overwrite=overwrite)
    numbers = range(settings.seed, settings.seed + given.seeds)
    return train_seeds(run_of, numbers, folder, progress, overwrite=overwrite)


def load_mlp(folder: FilePath) -> "TableModel":
    """Load the model in a folder that `train` wrote for 'mlp'. It needs the torch extra.

    Parameters
    ----------
    folder : str or path
        The `out` of that run.

    Returns
    -------
    TableModel
        The model on the CPU, with `predict`, `features`, `head` and `classes`.

    Examples
    --------
    >>> import tempfile
    >>> table = {"dose": list(range(100)), "y": ["low"] * 50 + ["high"] * 50}
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     result = train("mlp", table, label="y", out=f"{folder}/model", epochs=5)
    ...     model = load_mlp(f"{folder}/model")
    >>> import polars as pl
    >>> model.predict(pl.DataFrame({"dose": [3, 97]})).tolist()
    ['low', 'high']
    """
    if not find_spec("torch"):
        raise MissingExtraError("torch", "Loading an MLP")
    from worstgroup.neural.training.mlp import read_mlp

    return read_mlp(Path(folder))


def _usual_grouping(source: Source, names: Sequence[str]) -> GroupingKind:
    """A benchmark's own, for its own attributes: CivilComments' identities overlap."""
    is_own = any(find_column(source.rows, name).name in source.attributes for name in names)
    return cast(GroupingKind, source.grouping) if is_own else "crossed"


def _names(names: Any, role: str) -> list[str]:
    if names is None or isinstance(names, str):
        return [] if names is None else [names]
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise InputError(f"{role} takes the names of columns. Put the values in data, or in rows.")
    return list(names)


def _require_apart(folder: Path, *inputs: Any) -> None:
    paths = [Path(each) for each in inputs if isinstance(each, str | PathLike) and each != "mlp"]
    for path in paths:
        if path.exists() and path.resolve().is_relative_to(folder):
            raise InputError(f"Writing {folder} would destroy {path}. Name a new folder.")
