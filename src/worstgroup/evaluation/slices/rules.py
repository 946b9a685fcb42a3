"""Search one class's rows for rules, over one or two columns, that gather its errors."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import special

from worstgroup.core.types import Floats, Mask
from worstgroup.evaluation.slices.conditions import COARSE, Condition, Grid, Variable

SMALLEST_SLICE = 8
SLICES_A_CLASS = 6
_PAIRED_COLUMNS = 20


@dataclass(frozen=True)
class Rule:
    conditions: tuple[Condition, ...]

    def __str__(self) -> str:
        return " and ".join(map(str, self.conditions))

    def holds(self, table: Mapping[str, Variable]) -> Mask:
        return np.asarray(np.all([c.holds(table[c.column]) for c in self.conditions], axis=0))


def excess(hits: Floats, sizes: Floats, all_hits: float, all_rows: float) -> Floats:
    """The log-likelihood gained by giving a slice a higher rate of its own, or else −∞."""

    def fit(count: Floats | float, size: Floats | float) -> Floats:
        rest = size - count
        return np.asarray(
            special.xlogy(count, count) + special.xlogy(rest, rest) - special.xlogy(size, size)
        )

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
    gains = excess(grid.count(rows & target), grid.count(rows), (target & among).sum(), among.sum())
    index = int(np.argmax(gains - grid.costs))
    return float(gains[index] - grid.costs[index]), index


def search_rules(table: Mapping[str, Variable], wrong: Mask) -> Iterator[tuple[float, Rule]]:
    """Rules with their scores. Each is sought among the rows that the earlier ones left."""
    fine = {name: Grid.of(name, variable) for name, variable in table.items()}
    coarse = {name: Grid.of(name, variable, COARSE) for name, variable in table.items()}
    column_cost = float(np.log(len(table)))
    left = np.ones(len(wrong), dtype=bool)
    for _ in range(SLICES_A_CLASS):
        singles = {name: best_condition(grid, wrong, left) for name, grid in fine.items()}
        ranked = sorted(singles, key=lambda name: -singles[name][0])[:_PAIRED_COLUMNS]
        score, index = singles[ranked[0]]
        score, rule = score - column_cost, Rule((fine[ranked[0]].condition(index),))
        if len(ranked) > 1:
            pairs = (
                _best_pair(coarse[a], coarse[b], wrong, left) for a, b in combinations(ranked, 2)
            )
            _, first, inside, second = max(pairs, key=lambda pair: pair[0])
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


def _best_pair(first: Grid, second: Grid, wrong: Mask, among: Mask) -> tuple[float, str, Mask, str]:
    """The best score, the first column, the rows that its condition covers, and the second."""
    shape = (first.n_bins, second.n_bins)
    cells = first.bins * second.n_bins + second.bins

    def count(rows: Mask) -> Floats:
        by_cell = np.bincount(cells[rows], minlength=shape[0] * shape[1]).reshape(shape)
        return first.totals(second.totals(by_cell.T).T)

    gains = excess(count(among & wrong), count(among), (among & wrong).sum(), among.sum())
    scores = (gains - second.costs).max(axis=1) - first.costs
    return float(scores.max()), first.column, first.covers(int(scores.argmax())), second.column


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
    """A broad rule takes its rows out of the search, which would hide a worse corner of it."""
    found = [
        (*best_condition(grid, wrong, inside), name)
        for name, grid in grids.items()
        if name != parent.conditions[0].column
    ]
    if found and (best := max(found))[0] > column_cost:
        score, index, name = best
        yield score - column_cost, Rule((*parent.conditions, grids[name].condition(index)))
