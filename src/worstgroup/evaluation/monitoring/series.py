"""Shares by period, as counts that can be summed over any run of periods."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from worstgroup.core.types import Floats, Ints, Mask
from worstgroup.evaluation.intervals import Estimate


@dataclass(frozen=True)
class Series:
    """Shares by period, as effective `hits` and `sizes` (periods × names).

    Where subjects recur, `correlations` (periods × periods × names) are those of the errors.
    """

    names: tuple[str, ...]
    hits: Floats
    sizes: Floats
    correlations: Floats | None = None

    @classmethod
    def of(cls, found: Estimate, n_periods: int) -> "Series":
        """From groups that `by_period` has split."""
        hits, sizes = (each.reshape(n_periods, -1) for each in found.counts)
        names = tuple(key.name for key in found.groups.keys[: sizes.shape[1]])
        if found.subjects is None:
            return cls(names, hits, sizes)
        # One period's few subjects may happen to look independent, so its past has a say too.
        rows = found.groups.sizes.reshape(sizes.shape)
        effects = np.cumsum(rows**2 / np.maximum(sizes, 1e-9), axis=0)
        worth = np.minimum(rows * rows.cumsum(axis=0) / np.maximum(effects * sizes, 1e-9), 1)
        own = (found.influence[place :: len(names)] for place in range(len(names)))
        correlations = np.stack(list(map(correlations_of, own)), axis=-1)
        return cls(names, hits * worth, sizes * worth, correlations)

    @property
    def shares(self) -> Floats:
        """NaN where there are no rows."""
        return self.hits / np.where(self.sizes > 0, self.sizes, np.nan)

    def named(self, names: Sequence[str]) -> "Series":
        """In that order. A name that it lacks has no rows."""
        own = {name: place for place, name in enumerate(self.names)}
        places = [own.get(name, -1) for name in names]

        def pick(array: Floats) -> Floats:
            return np.concatenate([array, np.zeros((*array.shape[:-1], 1))], axis=-1)[..., places]

        correlations = None if self.correlations is None else pick(self.correlations)
        return Series(tuple(names), pick(self.hits), pick(self.sizes), correlations)

    def where(self, periods: Mask, other: "Series | None" = None) -> "Series":
        """In the other periods it has no rows, or else those of `other`."""
        rest = (0.0, 0.0) if other is None else (other.hits, other.sizes)
        hits, sizes = map(np.where, [periods[:, None]] * 2, (self.hits, self.sizes), rest)
        return replace(self, hits=hits, sizes=sizes)

    def after(self, first: Mapping[str, tuple[float, float]]) -> "Series":
        """With one more period at the start, which has these hits and sizes by name."""
        hits, sizes = np.array([first.get(name, (0, 0)) for name in self.names]).reshape(-1, 2).T
        padding = (1, 0), (1, 0), (0, 0)
        own = None if self.correlations is None else np.pad(self.correlations, padding)
        return Series(self.names, np.vstack([hits, self.hits]), np.vstack([sizes, self.sizes]), own)

    def between(self, starts: Ints | int, ends: Ints | int) -> tuple[Floats, Floats]:
        """The hits and sizes of the periods from each start up to its end, which is left out."""
        hits, sizes = (totals[ends] - totals[starts] for totals in self._totals)
        if self.correlations is None:
            return hits, sizes
        shared = self._shared
        extra = shared[ends, ends] + shared[starts, starts] - 2 * shared[starts, ends]
        worth = sizes / np.maximum(sizes + np.maximum(extra, 0), 1e-12)
        return hits * worth, sizes * worth

    @cached_property
    def _totals(self) -> list[Floats]:
        return [np.pad(each.cumsum(axis=0), ((1, 0), (0, 0))) for each in (self.hits, self.sizes)]

    @cached_property
    def _shared(self) -> Floats:
        """Running totals of the variance that pairs of periods add, in rows."""
        roots = np.sqrt(self.sizes)
        pairs = self.correlations * roots * roots[:, None] * (1 - np.eye(len(roots)))[..., None]
        return np.pad(pairs.cumsum(axis=0).cumsum(axis=1), ((1, 0), (1, 0), (0, 0)))


def correlations_of(parts: Any) -> Floats:
    """Between periods, from what each subject adds to each: a sparse periods × subjects matrix."""
    covariances = (parts @ parts.T).toarray()
    deviations = np.sqrt(np.maximum(covariances.diagonal(), 1e-30))
    return np.asarray(covariances / np.outer(deviations, deviations), np.float32)
