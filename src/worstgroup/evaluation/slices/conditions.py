"""Conditions on one column, and the grid of them that a search tries."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from worstgroup.core.columns import Column
from worstgroup.core.types import Floats, Ints, Mask, Value

Variable: TypeAlias = Column | Floats
"""Categories, or numbers with NaN for a blank, or times as datetime64 with NaT."""

FINE = np.arange(1, 100) / 100
COARSE = np.array([0.025, 0.05, *np.arange(1, 10) / 10, 0.95, 0.975])
_MOST_CATEGORIES = 200
# Neighbouring ranges hold nearly the same rows, so each end counts as only this many choices.
_CHOICES_AN_END = 8


@dataclass(frozen=True)
class Condition:
    """`column` equals `value`, or lies in [`low`, `high`), or, with none of these, is blank.

    If `is_time`, the ends are seconds since 1970.
    """

    column: str
    value: Value | None = None
    low: float | None = None
    high: float | None = None
    is_time: bool = False

    @property
    def is_range(self) -> bool:
        return self.low is not None or self.high is not None

    def __str__(self) -> str:
        if not self.is_range:
            return f"{self.column} " + ("is blank" if self.value is None else f"= {self.value}")
        low, high = (f"{end:.15g}" if isinstance(end, float | int) else end for end in self._ends)
        if high is None:
            return f"{self.column} >= {low}"
        return ("" if low is None else f"{low} <= ") + f"{self.column} < {high}"

    @property
    def _ends(self) -> list[float | str | None]:
        ends = (self.low, self.high)
        return [end if end is None or not self.is_time else _as_text(end) for end in ends]

    def holds(self, variable: Variable) -> Mask:
        if isinstance(variable, Column):
            by_code = [value == self.value for value in (*variable.values, None)]
            return np.asarray(np.array(by_code)[variable.codes])
        variable = as_floats(variable)
        if not self.is_range:
            return np.isnan(variable)
        above = variable >= (-np.inf if self.low is None else self.low)
        return above if self.high is None else above & (variable < self.high)

    def to_dict(self) -> dict[str, Any]:
        if self.is_range:
            return {"column": self.column, "low": self._ends[0], "high": self._ends[1]}
        return {"column": self.column, "value": self.value}


@dataclass(frozen=True)
class Grid:
    """Rows in bins, the last for blanks. Condition j covers bins `starts[j]` up to `stops[j]`.

    `costs` is the log of the number of like conditions, which a search pays for its freedom.
    """

    column: str
    bins: Ints
    starts: Ints
    stops: Ints
    costs: Floats
    categories: tuple[Value, ...] = ()
    edges: tuple[float, ...] = ()
    is_time: bool = False

    @classmethod
    def of(cls, name: str, variable: Variable, quantiles: Floats = FINE) -> "Grid":
        if isinstance(variable, Column):
            return cls._of_categories(name, variable)
        is_time, variable = variable.dtype.kind == "M", as_floats(variable)
        edges = _edges(variable[np.isfinite(variable)], quantiles, is_time)
        blank = len(edges) + 1
        bins = np.where(np.isnan(variable), blank, np.searchsorted(edges, variable, side="right"))
        starts, stops = np.triu_indices(blank + 1, k=1)
        ends = (starts > 0).astype(int) + (stops < blank)
        starts, stops, ends = starts[ends > 0], stops[ends > 0], ends[ends > 0]
        costs = np.append(ends * np.log(min(blank, _CHOICES_AN_END)), np.log(2))
        return cls(
            name,
            bins,
            np.append(starts, blank),
            np.append(stops, blank + 1),
            costs,
            (),
            edges,
            is_time,
        )

    @classmethod
    def _of_categories(cls, name: str, column: Column) -> "Grid":
        counts = column.counts()
        common = np.argsort(-counts, kind="stable")[: min(_MOST_CATEGORIES, (counts > 0).sum())]
        # The rarer categories share a bin that no condition covers.
        by_code = np.full(len(counts) + 1, len(common))
        by_code[common], by_code[-1] = np.arange(len(common)), len(common) + 1
        starts = np.append(np.arange(len(common)), len(common) + 1)
        costs = np.full(len(starts), np.log(max(len(common), 2)))
        values = tuple(column.values[code] for code in common)
        return cls(name, by_code[column.codes], starts, starts + 1, costs, values)

    @property
    def n_bins(self) -> int:
        return int(self.stops[-1])

    def totals(self, by_bin: Floats | Ints) -> Floats:
        """From bins × ... to conditions × ..."""
        running = np.concatenate([np.zeros((1, *by_bin.shape[1:])), by_bin.cumsum(axis=0)])
        return np.asarray(running[self.stops] - running[self.starts])

    def count(self, rows: Mask) -> Floats:
        return self.totals(np.bincount(self.bins[rows], minlength=self.n_bins))

    def covers(self, index: int) -> Mask:
        return np.asarray((self.bins >= self.starts[index]) & (self.bins < self.stops[index]))

    def condition(self, index: int) -> Condition:
        start, stop = self.starts[index], self.stops[index]
        if stop == self.n_bins:
            return Condition(self.column)
        if self.categories:
            return Condition(self.column, self.categories[start])
        ends = (None, *self.edges, None)
        return Condition(self.column, low=ends[start], high=ends[stop], is_time=self.is_time)


def take(variable: Variable, rows: Ints | Mask) -> Variable:
    if isinstance(variable, Column):
        return Column(variable.values, variable.codes[rows])
    return variable[rows]


def as_floats(variable: Any) -> Floats:
    if variable.dtype.kind == "M":
        variable = (variable - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    return np.asarray(variable)


def _as_text(seconds: float) -> str:
    return str(np.datetime_as_string(np.datetime64(int(seconds), "s"), unit="auto"))


def _round_times(cut: float) -> Iterator[float]:
    """Whole days, hours, minutes and seconds, none of them after `cut`."""
    return (cut // unit * unit for unit in (86_400, 3600, 60, 1))


def _edges(known: Floats, quantiles: Floats, is_time: bool) -> tuple[float, ...]:
    """Quantiles, each rounded to as few digits as keep it between its neighbours."""
    if not len(known):
        return ()
    cuts = np.unique([known.min(), *np.quantile(known, quantiles, method="higher"), known.max()])
    # The largest value is an edge only where it is common, as the top of a short scale is.
    is_common = np.mean(known == cuts[-1]) >= quantiles[0]
    gaps = np.diff(cuts, append=np.inf)
    edges = []
    for j in range(1, len(cuts) - (not is_common)):
        cut, slack = float(cuts[j]), min(gaps[j - 1], gaps[j]) / 2
        rounded: Iterator[float] = (float(f"{cut:.{digits}g}") for digits in range(2, 18))
        rounded = _round_times(cut) if is_time else rounded
        is_exact = cut.is_integer() and abs(cut) < 10_000
        edges.append(cut if is_exact else next(r for r in rounded if abs(r - cut) < slack))
    return tuple(edges)
