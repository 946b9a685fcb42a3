"""A column of labels or attribute values, held as small integer codes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from worstgroup.core.notes import Note
from worstgroup.core.types import Floats, Ints, Mask, Value

UNKNOWN = -1
MODEL_LABELLED = " (model-labelled)"  # ends the name of an attribute that a model answered for
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


@dataclass(frozen=True)
class Column:
    """Row i holds `values[codes[i]]`, or is missing if its code is `UNKNOWN`."""

    values: tuple[Value, ...]
    codes: Ints

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def known(self) -> Mask:
        return self.codes >= 0

    def counts(self, repeats: Floats | None = None) -> Ints:
        """The rows of each value, where each row may stand for several `repeats`."""
        return np.bincount(self.codes + 1, repeats, len(self.values) + 1)[1:]

    def recoded(self, values: tuple[Value, ...], new_codes: Ints | list[int]) -> "Column":
        """The same rows, with value j now at `new_codes[j]` in `values`."""
        return Column(values, np.array([*new_codes, UNKNOWN], dtype=np.int32)[self.codes])

    def take(self, rows: Ints | Mask, *, keep_values: bool = False) -> "Column":
        """Some rows. Unless `keep_values`, no trace stays of values that only the others hold."""
        part = Column(self.values, self.codes[rows])
        if keep_values:
            return part
        used = part.counts() > 0
        kept = tuple(value for value, keep in zip(self.values, used, strict=True) if keep)
        return part.recoded(kept, np.cumsum(used) - 1)

    def to_list(self) -> list[Value | None]:
        values = np.array([*self.values, None], dtype=object)
        return list(values[self.codes])


@dataclass(frozen=True)
class Flag(Column):
    """Whether each row has one of several overlapping identities. `note` says how that was read."""

    note: Note


Attributes: TypeAlias = Mapping[str, Column]


def find_values(values: Sequence[Value], among: Sequence[Value]) -> list[int]:
    """Each value's place: of itself, or else of another spelling of it, or else `UNKNOWN`."""
    exact = {value: code for code, value in enumerate(among)}
    loose = {loose_key(value): code for code, value in enumerate(among)}
    return [exact.get(value, loose.get(loose_key(value), UNKNOWN)) for value in values]


def loose_key(value: Value) -> str | float:
    """What two spellings of one value have in common."""
    text = str(value).strip().casefold()
    text = {"true": "1", "false": "0"}.get(text, text)
    return float(text) if _NUMBER.fullmatch(text) else text
