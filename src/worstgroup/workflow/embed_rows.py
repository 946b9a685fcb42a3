"""What a model has to do with the rows: whether its head is for them, and which it trained on."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl

from worstgroup.core.correction import Head
from worstgroup.core.errors import listing, warn
from worstgroup.core.types import Value
from worstgroup.data.inputs import loose_key
from worstgroup.data.store import ROWS
from worstgroup.data.tables import find_column, read_table

_NO_HEAD = "so the store has no head. A repair fits one on the 'train' rows."


class HeadChoice(NamedTuple):
    head: Head | None
    classes: Sequence[Value] | None
    note: str


def choose_head(
    head: Head | None,
    names: Sequence[str] | None,
    rows: pl.DataFrame,
    label: str | None,
    wanted: bool | None,
) -> HeadChoice:
    """Keep a head whose classes are the label's; with no label named, those of any column."""
    if head is None or wanted is False:
        cause = "The model has no classifier" if head is None else "No head was wanted"
        return HeadChoice(None, None, f"{cause}, {_NO_HEAD}")
    count = len(head.bias)
    names = names if names is not None and len(names) == count else None
    columns = rows.get_columns() if label is None else [find_column(rows, label)]
    candidates = {column.name: keys for column in columns if (keys := _classes(column, count))}
    known = set(map(loose_key, names or ()))
    for name, keys in candidates.items():
        if len(known) == count and keys <= known and (label is not None or len(keys) > 1):
            return HeadChoice(head, names, f"Kept the model's head, for the classes of {name!r}.")
    for name, keys in candidates.items():
        if names is None and len(keys) == count:
            note = f"Kept the model's head, for the classes of {name!r} in sorted order."
            return HeadChoice(head, None, note)
        if names is not None and keys == set(range(count)):
            warn(
                f"The model's classes are {listing(names)}, and the numbers in {name!r} are read "
                "in that order. If the model is for another task, pass head=False (--no-head)."
            )
            return HeadChoice(head, None, "Kept the model's head.")
    if wanted or not columns:
        return HeadChoice(head, names, "Kept the model's head.")
    whose = "any column" if label is None else repr(label)
    return HeadChoice(None, None, f"The model's {count:,} classes do not match {whose}, {_NO_HEAD}")


def with_training_split(rows: pl.DataFrame, model: Path) -> tuple[pl.DataFrame, list[str]]:
    """A folder from `train` records which rows it kept from the model, to adapt on."""
    if not (model / ROWS).is_file() or "split" not in (seen := read_table(model / ROWS)).columns:
        return rows, []
    own = [name for name in rows.columns if name.strip().casefold() == "split"]
    shared = [name for name in rows.columns if name in seen.columns and name not in own]
    if not shared or not rows.select(shared).equals(seen.select(shared)):
        return rows, [f"These are not the rows of {model / ROWS}, so its split was not used."]
    note = f"Used the split in {model / ROWS}, which marks the rows that the model trained on."
    return rows.drop(set(own) - {"split"}).with_columns(seen["split"]), [note]


def _classes(column: pl.Series, most: int) -> set[str | float]:
    if column.dtype.is_nested() or column.dtype == pl.Object:
        return set()
    values = column.drop_nulls().unique()
    return set(map(loose_key, values)) if len(values) <= most else set()
