"""From a table or store to the arguments of `discover`, and from its findings to a file."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from worstgroup.core.errors import InputError
from worstgroup.data.io.tables import find_column, find_columns
from worstgroup.data.stores.store import Dataset
from worstgroup.data.validation.inputs import read_labels
from worstgroup.data.validation.splits import read_split
from worstgroup.data.validation.subjects import Repeats
from worstgroup.workflow.discover.result import REST
from worstgroup.workflow.files.arguments import audit_arguments, select
from worstgroup.workflow.files.roles import Roles, drawn_split, optional_column


def discovery_arguments(data: Dataset, roles: Roles) -> dict[str, Any]:
    """Keyword arguments for `discover`. `roles.features` are the columns to search."""
    arguments = audit_arguments(data, roles)
    split = _split_column(data, roles.split)
    outputs = [roles.label, *roles.scores, *filter(None, [roles.predictions])]
    taken = {column.name for column in find_columns(data.rows, outputs)}
    if (table := select(data, roles.features)) is None:
        others = [*roles.ignore, *filter(None, [roles.id, None if split is None else split.name])]
        taken |= {column.name for column in find_columns(data.rows, others)}
        table = pl.DataFrame([column for column in data.rows if column.name not in taken])
    elif roles.ignore:
        raise InputError("--ignore has no effect beside --columns. Leave it out.")
    elif clashes := sorted(taken.intersection(table.columns)):
        raise InputError(
            f"{clashes[0]!r} is the label or the model's output. Leave it out of --columns."
        )
    return {
        **{name: value for name, value in arguments.items() if name != "attributes"},
        "table": table if table.width else None,
        "features": data.features,
        "ids": None if roles.id is None else find_column(data.rows, roles.id),
        "split": split,
    }


def split_to_write(arguments: dict[str, Any], seed: int, *, needs_training: bool) -> pl.Series:
    """A split for `discover`'s arguments, with each subject's rows on one side."""
    labels, features = read_labels(arguments["labels"]).codes, arguments["features"]
    searched = arguments["table"] if features is None else features
    everyone = np.arange(len(labels))
    repeats = Repeats.find(
        everyone if searched is None else searched, None, labels, arguments["ids"]
    )
    subjects = repeats.subjects(everyone)
    return drawn_split(arguments["labels"], seed, needs_training=needs_training, subjects=subjects)


def is_slice_table(table: pl.DataFrame) -> bool:
    """Whether it ends as `discover --out` writes it: each row's slice, and perhaps the split."""
    names = table.columns
    last = names[-2:-1] if names and re.fullmatch(r"split(_\d+)?", names[-1]) else names[-1:]
    return any(
        re.fullmatch(r"slice(_\d+)?", name)
        and table[name].dtype == pl.String
        and REST in table[name]
        for name in last
    )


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
