"""`train`: fine-tune a whole network, by ERM or by a method for the worst group."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from worstgroup.core.errors import InputError, MissingExtraError
from worstgroup.core.groups import Grouping, GroupingKind
from worstgroup.core.types import Progress, no_progress
from worstgroup.data.io.tables import find_column
from worstgroup.data.layouts.sources import Source
from worstgroup.data.validation.attributes import Bins
from worstgroup.workflow.files.arguments import Roles
from worstgroup.workflow.train.result import TrainResult, require_place
from worstgroup.workflow.train.rows import training_rows

if TYPE_CHECKING:
    from worstgroup.training.mlp import TableModel

Names = str | Sequence[str] | None


def train(
    model: Any,
    data: Any,
    *,
    out: str | PathLike[str],
    label: str | None = None,
    attributes: Names = None,
    audit_attributes: Names = None,
    split: str | None = None,
    method: str = "erm",
    options: Mapping[str, Any] | None = None,
    selection: str | None = None,
    grouping: GroupingKind | None = None,
    by_class: bool = True,
    bins: Bins | None = None,
    text: str | None = None,
    text_pair: str | None = None,
    image: str | None = None,
    features: Names = None,
    ignore: Names = None,
    rows: Any = None,
    max_length: int | None = None,
    allow_pickle: bool = False,
    epochs: int | None = None,
    patience: int | None = None,
    batch_size: int | None = None,
    optimizer: str | None = None,
    learning_rate: float | None = None,
    weight_decay: float | None = None,
    bf16: bool = False,
    random_state: int = 0,
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> TrainResult:
    """Train a copy of `model`, keep its best epoch, audit it on the test rows and save it.

    The same call resumes a run that was killed. docs/train.md gives the methods and the defaults.

    Parameters
    ----------
    model : a Hugging Face name or folder, 'mlp' for a table, or a `torch.nn.Module`.
    data : a frame, or the path of a table, class folders or a benchmark. For a module: a dataset
        whose items are its input, or tuples that start with it.
    out : the folder to write.
    label, attributes, audit_attributes, split : names of columns, in the roles that `repair` has.
    method : 'erm', 'group-dro', 'jtt', 'ssa' or 'ssa-cnc'.
    options : the method's own, as in {"adjustment": 2}.
    selection : 'worst-group' or 'worst-class', on the 'val' rows. Default: by what is known.
    grouping, by_class, bins : as in `audit`.
    text, text_pair, image : the columns that a Hugging Face model reads.
    features, ignore : the columns that the MLP reads, or does not. Default: those with no role.
    rows : for a module, a frame or dict with the named columns, one row for each item of `data`.
    max_length : the most tokens in a text.
    allow_pickle : load weights that are not safetensors.
    epochs, batch_size, optimizer, learning_rate, weight_decay : default by the kind of input.
    patience : stop after this many epochs without a better one.
    bf16 : mixed precision, with channels_last for images.
    overwrite : replace another run's model or checkpoints, or files that `train` did not write.
    """
    if not all(map(find_spec, ("torch", "transformers", "accelerate", "PIL"))):
        raise MissingExtraError("torch", "Training")
    from worstgroup.training.methods import make_recipe
    from worstgroup.training.settings import settings_for
    from worstgroup.workflow.train.run import Subject, TrainingRun

    recipe, folder = make_recipe(method, options), Path(out).resolve()
    require_place(folder, overwrite=overwrite)
    _require_apart(folder, model, data, rows)
    inputs: dict[str, Any] = {
        "text": text,
        "text_pair": text_pair,
        "image": image,
        "max_length": max_length,
        "features": _names(features, "features") or None,
        "ignore": _names(ignore, "ignore") or None,
    }
    subject = Subject.of(model, data, rows=rows, allow_pickle=allow_pickle or None, **inputs)
    settings = settings_for(
        subject.kind,
        epochs=epochs,
        patience=patience,
        batch_size=batch_size,
        optimizer=optimizer,
        learning_rate=learning_rate,
        weight_decay=weight_decay,
        bf16=bf16,
        seed=random_state,
    )
    source = subject.source
    label = source.label if label is None else label
    if not isinstance(label, str):
        raise InputError("Name the column of true classes, with --label or label=.")
    roles = Roles(
        label,
        attributes=_names(attributes, "attributes"),
        audit_attributes=_names(audit_attributes, "audit_attributes"),
        split=split,
        features=inputs["features"] or (),
        ignore=inputs["ignore"] or (),
    )
    if recipe.fits_on_attributes and not roles.attributes:
        raise InputError(f"{method} needs attributes. Name some, or use jtt, which needs none.")
    named = {*roles.attributes, *roles.audit_attributes}
    if not named and (grouping or not by_class):
        raise InputError("grouping and by_class have no effect without attributes. Name some.")
    groups, audit_groups = (
        Grouping(grouping or _usual_grouping(source, names), by_class)
        for names in (roles.attributes, roles.audit_attributes or roles.attributes)
    )

    prepared = training_rows(source.rows, roles, bins, recipe.adapt_share, random_state)
    prepared = subject.in_own_order(prepared)
    scorer = prepared.scorer(selection, groups)
    asked = {
        "method": method,
        "model": subject.name,
        "label": label,
        "inputs": {name: value for name, value in inputs.items() if value is not None},
        "bins": {name: np.asarray(each).tolist() for name, each in (bins or {}).items()},
    }
    network = subject.network(prepared, roles, random_state)
    run = TrainingRun(network, prepared, recipe, settings, groups, audit_groups, scorer, asked)
    return run.execute(folder, progress, overwrite=overwrite)


def load_mlp(folder: str | PathLike[str]) -> "TableModel":
    """The model in a folder that `train` wrote for 'mlp', with `predict` and `features`."""
    if not find_spec("torch"):
        raise MissingExtraError("torch", "Loading an MLP")
    from worstgroup.training import mlp

    return mlp.load_mlp(folder)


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
    for path in (
        Path(each) for each in inputs if isinstance(each, str | PathLike) and each != "mlp"
    ):
        if path.exists() and path.resolve().is_relative_to(folder):
            raise InputError(f"Writing {folder} would destroy {path}. Name a new folder.")
