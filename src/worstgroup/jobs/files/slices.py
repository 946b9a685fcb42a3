"""From a table or store to the arguments of `discover`, and from its findings to a file."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from worstgroup.core.errors import InputError
from worstgroup.inputs.arrays import read_labels
from worstgroup.inputs.sampling import Sampling
from worstgroup.inputs.splits import read_split
from worstgroup.inputs.stores.store import Dataset
from worstgroup.inputs.subjects import Repeats
from worstgroup.inputs.tables.files import find_columns
from worstgroup.jobs.files.arguments import audit_arguments, select
from worstgroup.jobs.files.roles import Roles, drawn_split, vector_column
from worstgroup.models.base import unpacked


def discovery_arguments(data: Dataset, roles: Roles) -> dict[str, Any]:
    """Keyword arguments for `discover`. `roles.features` are the columns to search."""
    arguments = audit_arguments(data, roles)
    del arguments["attributes"], arguments["table"]
    if roles.split is None and (split := roles.split_column(data)) is not None:
        try:
            read_split(split)
        except InputError:  # a column that is merely named "split" may hold something else
            roles = replace(roles, split="none")
    outputs = [roles.label, *roles.scores, *filter(None, [roles.predictions])]
    taken = {column.name for column in find_columns(data.rows, outputs)}
    vectors = vector_column(data, roles)
    if (table := select(data, roles.features)) is None:
        table = select(data, roles.other_columns(data))
    elif roles.ignore:
        raise InputError("--ignore has no effect beside --columns. Leave it out.")
    elif clashes := sorted(taken.intersection(table.columns)):
        where = roles.advice("--columns", "table")
        raise InputError(
            f"{clashes[0]!r} is the label or the model's output. Leave it out of {where}."
        )
    if table is not None and vectors is not None:
        table = select(data, [name for name in table.columns if name != vectors.name])
    return arguments | {
        "table": table,
        "features": data.features if vectors is None else vectors,
        "ids": roles.id_column(data),
        "split": roles.split_column(data),
    }


def split_to_write(arguments: dict[str, Any], seed: int, *, needs_training: bool) -> pl.Series:
    """A split for `discover`'s arguments, with each subject's rows on one side."""
    labels, features = read_labels(arguments["labels"]).codes, arguments["features"]
    searched = arguments["table"] if features is None else unpacked(features)[0]
    everyone = np.arange(len(labels))
    repeats = Repeats.find(
        everyone if searched is None else searched, None, labels, arguments["ids"]
    )
    stated = Sampling.read(None, arguments.get("subjects"), everyone).subjects
    subjects = repeats.subjects(everyone, stated=stated)
    return drawn_split(arguments["labels"], seed, needs_training=needs_training, subjects=subjects)


def free_name(name: str, taken: Sequence[str]) -> str:
    """`name`, numbered if a column already has it."""
    folded = {column.strip().casefold() for column in taken}
    numbered = (f"{name}_{number}" for number in range(2, len(taken) + 3))
    return next(option for option in (name, *numbered) if option not in folded)
