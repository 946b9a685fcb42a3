"""From a table or store to the arguments of `discover`, and from its findings to a file."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from worstgroup.core.errors import InputError
from worstgroup.data.inputs import as_labels
from worstgroup.data.splits import complete_split, read_split
from worstgroup.data.store import Dataset
from worstgroup.data.tables import find_column, read_table
from worstgroup.workflow.columns import Roles, audit_arguments, optional_column, select
from worstgroup.workflow.repair import seeded


def discovery_arguments(data: Dataset, roles: Roles, predictions: str | None) -> dict[str, Any]:
    """Keyword arguments for `discover`. `roles.features` are the columns to search."""
    arguments = audit_arguments(data, roles, predictions)
    split = _split_column(data, roles.split)
    outputs = [roles.label, *roles.scores, *filter(None, [predictions])]
    taken = {find_column(data.rows, name).name for name in outputs}
    if (table := select(data, roles.features)) is None:
        others = [*roles.ignore, *filter(None, [roles.id, None if split is None else split.name])]
        table = data.rows.drop(taken | {find_column(data.rows, name).name for name in others})
    elif roles.ignore:
        raise InputError("--ignore has no effect beside --columns. Leave it out.")
    elif clashes := sorted(taken.intersection(table.columns)):
        raise InputError(
            f"{clashes[0]!r} is the label or the model's output. Leave it out of --columns."
        )
    return {
        **{
            k: arguments[k]
            for k in ("labels", "predictions", "classes", "score_kind")
            if k in arguments
        },
        "table": table if table.width else None,
        "features": data.features,
        "ids": None if roles.id is None else find_column(data.rows, roles.id),
        "split": split,
    }


def drawn_split(labels: pl.Series, seed: int, *, needs_training: bool) -> pl.Series:
    """The split that a repair would draw, drawn first so that discovery can spare its test rows."""
    codes = as_labels(labels).codes
    split, _ = complete_split(None, codes, seeded(seed).spawn(1)[0], needs_training=needs_training)
    parts = np.empty(len(codes), dtype="U5")
    for name, rows in vars(split).items():
        parts[rows] = name
    return pl.Series("split", parts)


def with_groups(data: Dataset, path: Path | None) -> Dataset:
    """The data with the columns of a file that `discover` wrote, which spares copying a store."""
    if path is None:
        return data
    groups = read_table(path)
    if len(groups) != len(data.rows):
        raise InputError(
            f"{path} has {len(groups):,} rows but the data has {len(data.rows):,}. Write it again "
            "from this data, with discover --out."
        )
    if clashes := [name for name in groups.columns if name in data.rows.columns]:
        raise InputError(f"Both {path} and the data have a column {clashes[0]!r}. Rename one.")
    return replace(data, rows=data.rows.hstack(groups))


def free_name(name: str, taken: Sequence[str]) -> str:
    """`name`, numbered if a column already has it."""
    folded = {column.strip().casefold() for column in taken}
    numbered = (f"{name}_{number}" for number in range(2, len(taken) + 3))
    return next(option for option in (name, *numbered) if option not in folded)


def _split_column(data: Dataset, name: str | None) -> pl.Series | None:
    split = optional_column(data, name, "split")
    if name is None and split is not None:
        try:
            read_split(split)
        except InputError:  # a column that is merely named "split" may hold something else
            return None
    return split
