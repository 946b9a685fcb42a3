"""Rules over one or two columns, and the search for those that gather a class's errors."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, TypeAlias

import numpy as np

from worstgroup.core.columns import Column
from worstgroup.core.types import Floats, Ints, Mask, Value

Variable: TypeAlias = Column | Floats
"""Categories, or numbers with NaN where missing, or times as datetime64 with NaT."""

REST = "rest"  # the slice of a row that is in none
SMALLEST_SLICE = 8
SLICES_A_CLASS = 6
_PAIRED_COLUMNS = 20
_FINE = np.arange(1, 100) / 100
_COARSE = np.array([0.025, 0.05, *np.arange(1, 10) / 10, 0.95, 0.975])
_MOST_CATEGORIES = 200
# Neighbouring ranges hold nearly the same rows, so each end counts as only this many choices.
_CHOICES_AN_END = 8


@dataclass(frozen=True)
class Condition:
    """A condition on one column.

    `column` equals `value`, or lies in [`low`, `high`), or, with none of these, is missing. If
    `is_time`, the ends are seconds since 1970.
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
            return f"{self.column} " + ("is missing" if self.value is None else f"= {self.value}")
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
class Rule:
    conditions: tuple[Condition, ...]

    def __str__(self) -> str:
        return " and ".join(map(str, self.conditions))

    def holds(self, table: Mapping[str, Variable]) -> Mask:
        return np.asarray(np.all([c.holds(table[c.column]) for c in self.conditions], axis=0))


@dataclass(frozen=True)
class Grid:
    """One column's bins, and the conditions on them.

    Rows in bins, with missing ones last. Condition j covers bins `starts[j]` to `stops[j]`. `costs`
    is the log of the number of like conditions, which a search pays for its freedom. With
    `weights`, counts are weighted.
    """

    column: str
    bins: Ints
    starts: Ints
    stops: Ints
    costs: Floats
    categories: tuple[Value, ...] = ()
    edges: tuple[float, ...] = ()
    is_time: bool = False
    weights: Floats | None = None

    @classmethod
    def of(
        cls, name: str, variable: Variable, quantiles: Floats = _FINE, weights: Floats | None = None
    ) -> "Grid":
        if isinstance(variable, Column):
            return replace(cls._of_categories(name, variable), weights=weights)
        is_time, variable = variable.dtype.kind == "M", as_floats(variable)
        edges = _edges(variable[np.isfinite(variable)], quantiles, is_time)
        last = len(edges) + 1
        bins = np.where(np.isnan(variable), last, np.searchsorted(edges, variable, side="right"))
        starts, stops = np.triu_indices(last + 1, k=1)
        ends = (starts > 0).astype(int) + (stops < last)
        starts, stops, ends = starts[ends > 0], stops[ends > 0], ends[ends > 0]
        costs = np.append(ends * np.log(min(last, _CHOICES_AN_END)), np.log(2))
        starts, stops = np.append(starts, last), np.append(stops, last + 1)
        return cls(name, bins, starts, stops, costs, edges=edges, is_time=is_time, weights=weights)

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

    def among(self, rows: Mask, target: Mask) -> tuple[Ints, Floats | None]:
        """Those rows' bins, each split in two by the target, and their weights."""
        kept = np.flatnonzero(rows)
        weights = None if self.weights is None else self.weights[kept]
        return 2 * self.bins[kept] + target[kept], weights

    def total(self, rows: Mask) -> float:
        return float(np.count_nonzero(rows) if self.weights is None else self.weights @ rows)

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


def as_floats(variable: Any) -> Floats:
    if variable.dtype.kind == "M":
        variable = (variable - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    return np.asarray(variable)


def _as_text(seconds: float) -> str:
    return str(np.datetime_as_string(np.datetime64(int(seconds), "s"), unit="auto"))


def _round_times(point: float) -> Iterator[float]:
    """Whole days, hours, minutes and seconds, none of them after `point`."""
    return (point // unit * unit for unit in (86_400, 3600, 60, 1))


def _edges(known: Floats, quantiles: Floats, is_time: bool) -> tuple[float, ...]:
    """Quantiles, each rounded to as few digits as keep it between its neighbours."""
    if not len(known):
        return ()
    places = np.ceil((len(known) - 1) * np.array([0, *quantiles, 1])).astype(int)
    points = np.unique(np.sort(known)[places])  # np.quantile is slow for so many
    # The largest value is an edge only where it is common, as the top of a short scale is.
    is_common = np.mean(known == points[-1]) >= quantiles[0]
    gaps = np.diff(points, append=np.inf)
    edges = []
    for j in range(1, len(points) - (not is_common)):
        point, slack = float(points[j]), min(gaps[j - 1], gaps[j]) / 2
        rounded: Iterator[float] = (float(f"{point:.{digits}g}") for digits in range(2, 18))
        rounded = _round_times(point) if is_time else rounded
        is_exact = point.is_integer() and abs(point) < 10_000
        edges.append(point if is_exact else next(r for r in rounded if abs(r - point) < slack))
    return tuple(edges)


def excess(hits: Floats, sizes: Floats, all_hits: float, all_rows: float) -> Floats:
    """The log-likelihood gained by giving a slice a higher rate of its own, or else −∞."""

    def fit(count: Floats | float, size: Floats | float) -> Floats:
        # Sums of weights are rounded, and may fall below 0.
        count, rest = np.maximum(count, 1e-300), np.maximum(size - count, 1e-300)
        total = count + rest
        return np.asarray(count * np.log(count / total) + rest * np.log(rest / total))

    valid = (hits * all_rows > all_hits * sizes) & (sizes >= SMALLEST_SLICE)
    gains, hits, sizes = np.full(hits.shape, -np.inf), hits[valid], sizes[valid]
    outside = fit(all_hits - hits, all_rows - sizes)
    gains[valid] = fit(hits, sizes) + outside - fit(all_hits, all_rows)
    return gains


def best_condition(
    grid: Grid, target: Mask, among: Mask, within: Mask | None = None
) -> tuple[float, int]:
    """The condition that, together with `within`, best picks the target out from `among`."""
    rows = among if within is None else among & within
    by_bin = np.bincount(*grid.among(rows, target), 2 * grid.n_bins).reshape(-1, 2)
    others, hits = grid.totals(by_bin).T
    gains = excess(hits, hits + others, grid.total(target & among), grid.total(among))
    index = int(np.argmax(gains - grid.costs))
    return float(gains[index] - grid.costs[index]), index


def search_rules(
    table: Mapping[str, Variable], wrong: Mask, weights: Floats | None = None
) -> Iterator[tuple[float, Rule]]:
    """Rules with their scores. Each is sought among the rows that the earlier ones left."""
    fine = {name: Grid.of(name, variable, _FINE, weights) for name, variable in table.items()}
    coarse = {name: Grid.of(name, variable, _COARSE, weights) for name, variable in table.items()}
    column_cost = float(np.log(len(table)))
    left = np.ones(len(wrong), dtype=bool)
    for _ in range(SLICES_A_CLASS):
        singles = {name: best_condition(grid, wrong, left) for name, grid in fine.items()}
        ranked = sorted(singles, key=lambda name: -singles[name][0])[:_PAIRED_COLUMNS]
        score, index = singles[ranked[0]]
        score, rule = score - column_cost, Rule((fine[ranked[0]].condition(index),))
        if len(ranked) > 1:
            first, inside, second = _best_pair([coarse[name] for name in ranked], wrong, left)
            paired, pair = _refined(fine[first], inside, fine[second], wrong, left)
            if paired - 2 * column_cost > score:
                score, rule = paired - 2 * column_cost, pair
        if score <= 0:
            return
        yield score, rule
        inside = rule.holds(table)
        if len(rule.conditions) == 1:
            yield from _worse_part(rule, fine, wrong, inside, column_cost)
        left &= ~inside


def _best_pair(grids: list[Grid], wrong: Mask, among: Mask) -> tuple[str, Mask, str]:
    """The first column, the rows that its condition covers, and the second column."""
    split = {grid.column: grid.among(among, wrong) for grid in grids}
    totals = grids[0].total(among & wrong), grids[0].total(among)

    def scores(first: Grid, second: Grid) -> Floats:
        (own, weights), size = split[first.column], 2 * second.n_bins
        cells = (own >> 1) * size + split[second.column][0]
        by_cell = np.bincount(cells, weights, first.n_bins * size).reshape(first.n_bins, -1, 2)
        hits, sizes = (
            first.totals(second.totals(each.T).T) for each in (by_cell[..., 1], by_cell.sum(axis=2))
        )
        gains = excess(hits, sizes, *totals)
        return np.asarray((gains - second.costs).max(axis=1) - first.costs)

    first, second = max(combinations(grids, 2), key=lambda pair: scores(*pair).max())
    return first.column, first.covers(int(scores(first, second).argmax())), second.column


def _refined(
    first: Grid, inside: Mask, second: Grid, wrong: Mask, among: Mask
) -> tuple[float, Rule]:
    """Move each condition in turn on its fine grid."""
    for _ in range(2):
        _, j = best_condition(second, wrong, among, inside)
        score, i = best_condition(first, wrong, among, second.covers(j))
        inside = first.covers(i)
    conditions = sorted([first.condition(i), second.condition(j)], key=lambda c: c.column)
    return score - float(second.costs[j]), Rule(tuple(conditions))


def _worse_part(
    parent: Rule, grids: Mapping[str, Grid], wrong: Mask, inside: Mask, column_cost: float
) -> Iterator[tuple[float, Rule]]:
    """A worse corner of a broad rule, which the search would miss once those rows are out."""
    found = [
        (*best_condition(grid, wrong, inside), name)
        for name, grid in grids.items()
        if name != parent.conditions[0].column
    ]
    if found and (best := max(found))[0] > column_cost:
        score, index, name = best
        yield score - column_cost, Rule((*parent.conditions, grids[name].condition(index)))
