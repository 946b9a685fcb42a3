"""Decide whether a model's head fits the rows' labels, and which class each output is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from worstgroup.core.correction import Head
from worstgroup.core.errors import InputError, listing
from worstgroup.core.notes import Note
from worstgroup.core.types import Value
from worstgroup.inputs.arrays import as_column, as_head, loose_key
from worstgroup.inputs.tables.cells import only
from worstgroup.inputs.tables.files import find_column
from worstgroup.models.network_outputs import Outputs, placeholder_names, with_threshold

# Each column that could be the label: its values in sorted order, under their loose keys.
_Candidates = dict[str, dict[str | float, Value]]


class HeadChoice(NamedTuple):
    head: Head | None
    classes: Sequence[Value] | None
    note: Note
    is_multilabel: bool = False


@dataclass(frozen=True)
class HeadOptions:
    """What the user said of the head: its `label` column, whether it `is_wanted`, its threshold."""

    label: str | None
    is_wanted: bool | None
    threshold: float | None

    def require_fit(self, head: Head | None) -> None:
        if self.threshold is None:
            return
        if self.is_wanted is False or head is None or len(head.bias) != 1:
            raise InputError(
                "threshold= (--threshold) is for a model's head with one output. Leave it out."
            )
        if not np.isfinite(self.threshold):
            raise InputError(f"threshold= (--threshold) is {self.threshold}. Give a finite number.")

    def choose(self, head: Head | None, outputs: Outputs, rows: pl.DataFrame) -> HeadChoice:
        """Keeps a head whose classes are the label's; with no label named, those of any column."""
        self.require_fit(head)
        if head is None or self.is_wanted is False:
            return _no_head("The model has no classifier" if head is None else "No head was wanted")
        count = max(len(head.bias), 2)
        if outputs.names is not None and len(outputs.names) != len(head.bias):
            outputs = outputs._replace(names=None)
        if len(head.bias) > 1 and not self.is_wanted and self._is_multilabel(outputs, rows):
            names = outputs.names or placeholder_names(count)
            note = Note("kept-head", f"Kept the model's head, for the labels {listing(names)}.")
            return HeadChoice(head, names, note, is_multilabel=True)
        columns = rows.get_columns() if self.label is None else [find_column(rows, self.label)]
        candidates = {column.name: keys for column in columns if (keys := _classes(column, count))}
        if len(head.bias) == 1:
            choice = self._one_output(head, outputs, candidates)
            threshold = outputs.threshold((0, 1)) if self.threshold is None else self.threshold
            unmatched = _kept(with_threshold(head, threshold), None)
        else:
            choice = self._by_class(as_head(head), outputs.names, candidates)
            unmatched = _kept(as_head(head), outputs.names)
        if choice is None and columns and not self.is_wanted and self.threshold is None:
            whose = "any column" if self.label is None else repr(self.label)
            return _no_head(f"The model's {count:,} classes do not match {whose}")
        if len(head.bias) > 1 and outputs.are_independent and not self.is_wanted:
            raise InputError(
                f"The model was trained for {outputs.problem}, where each output stands alone, so "
                "its largest is not its decision. Pass head=False (--no-head) and one label's "
                "scores to repair or, if each row has just one label, head=True (--head)."
            )
        return choice or unmatched

    def _is_multilabel(self, outputs: Outputs, rows: pl.DataFrame) -> bool:
        """Whether each output is a label of its own, and is not for another task."""
        columns = rows.columns if self.label is None else [self.label]
        is_theirs = any(map(only(*outputs.names), columns)) if outputs.names else not self.label
        return is_theirs and outputs.problem == "multi_label_classification"

    def _by_class(
        self, head: Head, names: Sequence[str] | None, candidates: _Candidates
    ) -> HeadChoice | None:
        count = len(head.bias)
        # LABEL_1 is the class 1, wherever id2label puts it.
        for spelled in (names or (), [name.removeprefix("LABEL_") for name in names or ()]):
            known = set(map(loose_key, spelled))
            for name, keys in candidates.items():
                if len(known) == count and keys.keys() <= known and (self.label or len(keys) > 1):
                    return _kept(head, spelled, f", for the classes of {name!r}")
        for name, keys in candidates.items():
            if names is None and len(keys) == count:
                return _kept(head, None, f", for the classes of {name!r} in sorted order")
            if names is not None and keys.keys() == set(range(count)):
                reading = f"the numbers in {name!r} stand for {listing(names)}, in that order"
                self._require_confirmed(reading)
                # Stated, or another column's words would later be matched in sorted order.
                is_sorted = list(names) == sorted(names) and count <= 10
                return _kept(head, None if is_sorted else list(range(count)), f": {reading}")
        return None

    def _one_output(
        self, head: Head, outputs: Outputs, candidates: _Candidates
    ) -> HeadChoice | None:
        """The output rises with the class that it is named for, or else with the later one."""
        if not (pairs := {name: keys for name, keys in candidates.items() if len(keys) == 2}):
            return None
        own = outputs.names[0] if outputs.names else None
        key = None if own is None else loose_key(own)
        name = next((name for name in pairs if key in pairs[name]), next(iter(pairs)))
        keys, threshold = pairs[name], self.threshold
        classes = list(keys.values())
        positive = classes[1] if key is None else keys.get(key, classes[1])
        if own is not None and key not in keys and keys.keys() != {0, 1}:
            self._require_confirmed(f"the output {own!r} rises with {positive!r} in {name!r}")
        if threshold is None:
            threshold = outputs.threshold(classes if self.label else (0, 1))
        both = with_threshold(head, threshold)
        if positive != classes[1]:
            both = Head(*(np.flip(part, axis=0) for part in both))
        reading = f": an output above {threshold:g} is {positive!r} in {name!r}"
        return _kept(both, classes if key in keys else None, reading)

    def _require_confirmed(self, guess: str) -> None:
        if not self.is_wanted:
            raise InputError(
                f"Nothing confirms that {guess}. If that is so, pass head=True (--head). If not, "
                "spell the labels as the model does or, for another task, pass head=False "
                "(--no-head)."
            )


def _kept(head: Head, classes: Sequence[Value] | None, reading: str = "") -> HeadChoice:
    return HeadChoice(head, classes, Note("kept-head", f"Kept the model's head{reading}."))


def _no_head(cause: str) -> HeadChoice:
    text = f"{cause}, so the store has no head. A repair fits one on the 'train' rows."
    return HeadChoice(None, None, Note("no-head", text))


def _classes(column: pl.Series, most: int) -> dict[str | float, Value]:
    if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary):
        return {}
    values = column.drop_nulls().unique()
    if len(values) > most + 1:  # one may stand for a missing value
        return {}
    keys = {loose_key(value): value for value in as_column(values, column.name).values}
    return keys if len(keys) <= most else {}
