"""The rows that a network reads: whether its head is for them, and which it trained on."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from worstgroup.core.correction import Head
from worstgroup.core.errors import InputError, listing
from worstgroup.core.notes import warn
from worstgroup.core.types import Value
from worstgroup.inputs.arrays import as_column, as_head, loose_key
from worstgroup.inputs.layouts.sources import Source, open_source, table_source
from worstgroup.inputs.stores.store import ROWS
from worstgroup.inputs.tables.files import as_polars, find_column, read_table
from worstgroup.models.network_outputs import Outputs, with_threshold

_NO_HEAD = "so the store has no head. A repair fits one on the 'train' rows."
# Each column that could be the label: its values in sorted order, under their loose keys.
_Candidates = dict[str, dict[str | float, Value]]


class HeadChoice(NamedTuple):
    head: Head | None
    classes: Sequence[Value] | None
    note: str


def choose_head(
    head: Head | None,
    outputs: Outputs,
    rows: pl.DataFrame,
    label: str | None,
    wanted: bool | None,
    threshold: float | None,
) -> HeadChoice:
    """Keep a head whose classes are the label's; with no label named, those of any column."""
    if head is None or wanted is False:
        cause = "The model has no classifier" if head is None else "No head was wanted"
        return HeadChoice(None, None, f"{cause}, {_NO_HEAD}")
    count = max(len(head.bias), 2)
    if outputs.names is not None and len(outputs.names) != len(head.bias):
        outputs = outputs._replace(names=None)
    columns = rows.get_columns() if label is None else [find_column(rows, label)]
    candidates = {column.name: keys for column in columns if (keys := _classes(column, count))}
    if len(head.bias) == 1:
        choice = _one_output(head, outputs, candidates, threshold, label is not None)
        cut = outputs.threshold((0, 1)) if threshold is None else threshold
        unmatched = HeadChoice(with_threshold(head, cut), None, "Kept the model's head.")
    else:
        choice = _by_class(as_head(head), outputs.names, candidates, label is not None)
        unmatched = HeadChoice(as_head(head), outputs.names, "Kept the model's head.")
    if choice is None and (wanted or threshold is not None or not columns):
        choice = unmatched
    if choice is None:
        whose = "any column" if label is None else repr(label)
        note = f"The model's {count:,} classes do not match {whose}, {_NO_HEAD}"
        return HeadChoice(None, None, note)
    if len(head.bias) > 1 and outputs.are_independent and not wanted:
        raise InputError(
            f"The model was trained for {outputs.problem}, where each output stands alone, so its "
            "largest is not its decision. Pass head=False (--no-head) and one label's scores to "
            "repair or, if each row has just one label, head=True (--head)."
        )
    return choice


def read_source(data: Any, **columns: str | None) -> Source:
    """Image paths in a frame start from the working folder."""
    if isinstance(data, str | PathLike):
        return open_source(data, **columns)
    return table_source(as_polars(data, "data"), Path(), **columns)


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


def _by_class(
    head: Head, names: Sequence[str] | None, candidates: _Candidates, is_named: bool
) -> HeadChoice | None:
    count = len(head.bias)
    # LABEL_1 is the class 1, wherever id2label puts it.
    for spelled in (names or (), [name.removeprefix("LABEL_") for name in names or ()]):
        known = set(map(loose_key, spelled))
        for name, keys in candidates.items():
            if len(known) == count and keys.keys() <= known and (is_named or len(keys) > 1):
                note = f"Kept the model's head, for the classes of {name!r}."
                return HeadChoice(head, spelled, note)
    for name, keys in candidates.items():
        if names is None and len(keys) == count:
            note = f"Kept the model's head, for the classes of {name!r} in sorted order."
            return HeadChoice(head, None, note)
        if names is not None and keys.keys() == set(range(count)):
            warn(
                f"The model's classes are {listing(names)}, and the numbers in {name!r} are read "
                "in that order. If the model is for another task, pass head=False (--no-head)."
            )
            # Stated, or another column's words would later be matched in sorted order.
            is_sorted = list(names) == sorted(names) and count <= 10
            numbers = None if is_sorted else list(range(count))
            return HeadChoice(head, numbers, "Kept the model's head.")
    return None


def _one_output(
    head: Head, outputs: Outputs, candidates: _Candidates, threshold: float | None, is_named: bool
) -> HeadChoice | None:
    """The output rises with the class that it is named for, or else with the later one."""
    pairs = {name: keys for name, keys in candidates.items() if len(keys) == 2}
    if not pairs:
        return None
    own = outputs.names[0] if outputs.names else None
    key = None if own is None else loose_key(own)
    name = next((name for name in pairs if key in pairs[name]), next(iter(pairs)))
    keys = pairs[name]
    classes = list(keys.values())
    positive = classes[1] if key is None else keys.get(key, classes[1])
    if own is not None and key not in keys and keys.keys() != {0, 1}:
        warn(
            f"The model's one output is named {own!r}, and is read as rising with {positive!r}. If "
            "it rises with the other class, give the labels as 0 and 1."
        )
    if threshold is None:
        threshold = outputs.threshold(classes if is_named else (0, 1))
    both = with_threshold(head, threshold)
    if positive != classes[1]:
        both = Head(*(np.flip(part, axis=0) for part in both))
    note = f"Kept the model's head: an output above {threshold:g} is {positive!r} in {name!r}."
    return HeadChoice(both, classes if key in keys else None, note)


def _classes(column: pl.Series, most: int) -> dict[str | float, Value]:
    if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary):
        return {}
    values = column.drop_nulls().unique()
    if len(values) > most + 1:  # one may be a blank
        return {}
    keys = {loose_key(value): value for value in as_column(values, column.name).values}
    return keys if len(keys) <= most else {}
