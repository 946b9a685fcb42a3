"""A column of labels or attribute values, held as small integer codes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from worstgroup.core.types import Ints, Mask, Value

UNKNOWN = -1


@dataclass(frozen=True)
class Column:
    """Row i holds `values[codes[i]]`, or a blank where its code is `UNKNOWN`."""

    values: tuple[Value, ...]
    codes: Ints

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def known(self) -> Mask:
        return self.codes >= 0

    def counts(self) -> Ints:
        return np.bincount(self.codes + 1, minlength=len(self.values) + 1)[1:]

    def recoded(self, values: tuple[Value, ...], new_codes: Ints | list[int]) -> "Column":
        """The same rows, with value j now standing at `new_codes[j]` in `values`."""
        return Column(values, np.array([*new_codes, UNKNOWN], dtype=np.int32)[self.codes])

    def take(self, rows: Ints | Mask) -> "Column":
        """Some rows, with no trace of values that only the other rows hold."""
        part = Column(self.values, self.codes[rows])
        used = part.counts() > 0
        kept = tuple(value for value, keep in zip(self.values, used, strict=True) if keep)
        return part.recoded(kept, np.cumsum(used) - 1)

    def to_list(self) -> list[Value | None]:
        values = np.array([*self.values, None], dtype=object)
        return list(values[self.codes])


Attributes: TypeAlias = Mapping[str, Column]


def take_attributes(attributes: Attributes, rows: Ints | Mask) -> dict[str, Column]:
    return {name: column.take(rows) for name, column in attributes.items()}
