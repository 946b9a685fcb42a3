"""Two-phase sampling: only a sample of the rows was asked for its attribute.

Classes and decisions are known for every row, so only each cell's mix of groups is estimated.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from worstgroup.core.columns import Column
from worstgroup.core.types import Floats, Ints, Mask


@dataclass(frozen=True)
class Subsample:
    """Which rows were asked for their attribute, and how they were drawn.

    The asked rows are a simple random sample of each of `strata`, which lie within classes. Rows of
    one `outcome` share their class and every judged model's decision. `is_open` marks the rows that
    could be in the groups at hand.
    """

    labels: Column
    strata: Ints
    is_asked: Mask
    outcomes: Ints
    is_open: Mask

    @classmethod
    def of(cls, labels: Column, strata: Ints, is_asked: Mask) -> "Subsample":
        return cls(labels, strata, is_asked, labels.codes, np.ones(len(strata), dtype=bool))

    def take(self, rows: Ints | Mask) -> "Subsample":
        arrays = self.strata, self.is_asked, self.outcomes, self.is_open
        labels = Column(self.labels.values, self.labels.codes[rows])
        return Subsample(labels, *(array[rows] for array in arrays))  # type: ignore[arg-type]

    def given(self, *decisions: Ints) -> "Subsample":
        """A random sample of a stratum is one of each of its parts too."""
        return replace(self, outcomes=_codes(self.outcomes, *decisions))

    @cached_property
    def cells(self) -> Ints:
        return _codes(self.outcomes, self.strata)

    @cached_property
    def first_rows(self) -> Ints:
        """The first row of each cell."""
        return np.unique(self.cells, return_index=True)[1]

    @cached_property
    def counts(self) -> tuple[Floats, Floats]:
        """Each cell's rows, and its asked rows."""
        asked = np.bincount(self.cells, self.is_asked)
        return np.bincount(self.cells).astype(float), asked.astype(float)

    @cached_property
    def expansion(self) -> Floats:
        """How many rows each asked row stands for. A cell with none is left to its outcome's."""
        sizes, asked = self.counts
        own = np.where(self.is_asked, (sizes / np.maximum(asked, 1))[self.cells], 0)
        reached = np.maximum(np.bincount(self.outcomes, own), 1)
        return np.asarray(own * (np.bincount(self.outcomes) / reached)[self.outcomes])


def rows_per_subject(subjects: Ints | None) -> float:
    """For the mean row. A sample shows little of how those rows agree, so they count as one."""
    sizes = np.ones(1) if subjects is None else np.bincount(subjects)
    return float(sizes @ sizes / sizes.sum())


def _codes(*keys: Ints) -> Ints:
    codes = np.zeros(len(keys[0]), dtype=np.int64)
    for key in keys:
        codes = np.unique(codes * (int(key.max()) + 2) + key, return_inverse=True)[1]
    return codes
