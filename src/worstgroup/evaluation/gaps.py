"""Gaps between an attribute's values in how a two-class model treats them, as regulators ask."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import compress
from typing import Literal, TypeAlias, get_args

import numpy as np

from worstgroup.core.columns import Column
from worstgroup.core.goal import Rate
from worstgroup.core.groups import GroupKey, Groups
from worstgroup.core.rows import Rows
from worstgroup.core.types import Floats, Mask, Value
from worstgroup.evaluation.intervals import (
    TAIL,
    Estimate,
    Interval,
    agreeing,
    difference_lower_bound,
    effective_sizes,
    exact_bounds,
    ratio_lower_bound,
)
from worstgroup.evaluation.score_metrics import placements

GapMetric: TypeAlias = Literal[
    "selection_rate", "sensitivity", "false_positive_rate", "precision", "auroc"
]
GAP_METRICS: tuple[GapMetric, ...] = get_args(GapMetric)

_HIGHEST_GROUPS = 64
_CAUTION = 0.16  # by simulation, in benchmarks/intervals.py
# A positive's place among the negatives varies about a quarter as much as a hit or miss does.
_AUROC_ROWS_A_CASE = 4


@dataclass(frozen=True)
class Gap:
    """One figure of one attribute value, less and over that of the `reference` value.

    `size` counts the rows that the figure is a share of. What those rows cannot give is None, as
    is the upper end of a ratio that has no bound. The reference has no gap to itself.
    """

    attribute: str
    metric: GapMetric
    value: Value
    reference: Value
    size: int
    figure: float | None = None
    interval: Interval | None = None
    difference: float | None = None
    difference_interval: Interval | None = None
    ratio: float | None = None
    ratio_interval: tuple[float, float | None] | None = None
    set_aside: bool = False  # too few rows for a gate to go by
    effective_size: float | None = None  # of a plain sample that would tell as much

    @property
    def name(self) -> str:
        return f"{self.attribute} = {self.value}"


@dataclass(frozen=True)
class FourFifths:
    """An attribute's lowest selection rate over its highest. The rule of thumb asks for 0.8."""

    attribute: str
    lowest: Value
    highest: Value
    ratio: float
    interval: Interval


def rate_of(rate: Rate | GapMetric, groups: Groups, rows: Rows, is_alert: Mask) -> Estimate:
    hits, among = _defined(rate, rows.labels == rows.positive, is_alert)
    return Estimate(groups if among.all() else groups.within(among), hits, rows.subjects)


def _defined(rate: Rate | GapMetric, is_positive: Mask, is_alert: Mask) -> tuple[Mask, Mask]:
    """The rows that count towards a rate, and those that it is a share of."""
    return {
        "alert rate": (is_alert, np.ones_like(is_alert)),
        "selection_rate": (is_alert, np.ones_like(is_alert)),
        "sensitivity": (is_alert, is_positive),
        "specificity": (~is_alert, ~is_positive),
        "false_positive_rate": (is_alert, ~is_positive),
        "precision": (is_positive, is_alert),
    }[rate]


def measure_gaps(
    rows: Rows, is_alert: Mask, ranking: Floats | None, references: Mapping[str, Value]
) -> tuple[tuple[Gap, ...], tuple[FourFifths, ...]]:
    """An attribute with no stated reference has its commonest value for one."""
    gaps: list[Gap] = []
    ratios: list[FourFifths] = []
    # Where a few rows are heavy, the variance is itself uncertain, and a gap has two of them.
    caution = float(rows.everyone.effective_sizes[0] / len(rows)) ** _CAUTION
    kinds = 2 * (rows.labels == rows.positive).astype(np.int8) + is_alert
    for name, column in rows.attributes.items():
        table = np.bincount(4 * (column.codes + 1) + kinds, minlength=4 * len(column.values) + 4)
        table = table.reshape(-1, 4)[1:].astype(float)
        is_kept = table.sum(axis=1) >= rows.grouping.min_size
        values, table = list(compress(column.values, is_kept)), table[is_kept]
        if len(values) < 2:
            continue
        reference = references.get(name, values[int(table.sum(axis=1).argmax())])
        for metric, sizes, counts in _figures(rows, column, is_kept, table, is_alert, ranking):
            blank = [
                Gap(
                    name,
                    metric,
                    v,
                    reference,
                    int(n),
                    set_aside=bool(max(n, 1) < rows.grouping.min_size),
                )
                for v, n in zip(values, sizes, strict=True)
            ]
            gaps += _filled(blank, *counts, values.index(reference), caution)
            if metric == "selection_rate" and counts[0].any():
                ratios.append(_four_fifths(name, values, *counts))
    return tuple(gaps), tuple(ratios)


def gaps_of_other_rows(rows: Rows, is_alert: Mask, gaps: Sequence[Gap]) -> tuple[Gap, ...]:
    """For each attribute of `gaps`: its blank rows and its values that are set aside, pooled."""
    found: list[Gap] = []
    for name, reference in {gap.attribute: gap.reference for gap in gaps}.items():
        column = rows.attributes[name]
        is_small = column.counts() < rows.grouping.min_size
        places = np.where(is_small, 1, -1)
        places[column.values.index(reference)] = 2
        codes = np.append(places, 0)[column.codes]
        if rows.subsample is None and np.isin(codes, (0, 1)).any():
            pooled = {name: Column(("(unknown)", "(set aside)", reference), codes)}
            own, _ = measure_gaps(
                replace(rows, attributes=pooled), is_alert, None, {name: reference}
            )
            found += [gap for gap in own if gap.value != reference and not gap.set_aside]
    return tuple(found)


def four_fifths_of(gaps: Sequence[Gap], *, of_other_class: bool) -> FourFifths | None:
    """From one attribute's gaps in selection rate. None if no row is given that class."""
    rates = np.array([gap.figure for gap in gaps], dtype=float)
    sizes = np.array([gap.effective_size or gap.size for gap in gaps], dtype=float)
    hits = sizes * (1 - rates if of_other_class else rates)
    values = [gap.value for gap in gaps]
    return _four_fifths(gaps[0].attribute, values, hits, sizes) if hits.any() else None


def _figures(
    rows: Rows, column: Column, is_kept: Mask, table: Floats, is_alert: Mask, ranking: Floats | None
) -> Iterator[tuple[GapMetric, Floats, tuple[Floats, Floats]]]:
    """Each metric's rows and effective counts. `table` counts each value's rows by outcome."""

    @cache
    def cells() -> Groups:
        every = Groups.from_codes([GroupKey(None)] * len(column.values), column.codes)
        return rows.weighted(every).select(is_kept)

    for metric in GAP_METRICS[:-1]:
        hits, among = _defined(metric, np.arange(4) >= 2, np.arange(4) % 2 == 1)
        counts = table @ (hits & among), table @ among
        is_plain = (
            rows.attribute_weights is None and rows.subjects is None
        )  # then no row is read again
        yield (
            metric,
            counts[1],
            counts if is_plain else rate_of(metric, cells(), rows, is_alert).counts,
        )
    if ranking is not None:
        yield "auroc", table.sum(axis=1), _auroc_counts(cells(), rows, ranking)


def _filled(
    gaps: list[Gap], hits: Floats, sizes: Floats, reference: int, caution: float
) -> Iterator[Gap]:
    is_known, sizes = sizes > 0, np.where(sizes > 0, sizes, 1)
    own, apart = (caution * hits, caution * sizes), np.zeros(1)
    other = own[0][reference], own[1][reference]
    figures, (lows, highs) = (
        (hits / sizes).tolist(),
        exact_bounds(*(own if gaps[0].metric == "auroc" else (hits, sizes))),
    )
    bounds = list(zip(lows.tolist(), highs.tolist(), strict=True))
    least = difference_lower_bound(own, other, apart, TAIL).tolist()
    most = (-difference_lower_bound(other, own, apart, TAIL)).tolist()
    under, over = (ratio_lower_bound(a, b, TAIL).tolist() for a, b in ((own, other), (other, own)))
    for j, gap in enumerate(gaps):
        if is_known[j]:
            gap = replace(
                gap, figure=figures[j], interval=bounds[j], effective_size=float(sizes[j])
            )
        if is_known[j] and is_known[reference] and j != reference:
            gap = replace(
                gap,
                difference=figures[j] - figures[reference],
                difference_interval=agreeing((least[j], most[j]), bounds[j], bounds[reference]),
                ratio=figures[j] / figures[reference] if figures[reference] else None,
                ratio_interval=(under[j], 1 / over[j] if over[j] > 1e-9 else None),
            )
        yield gap


def _four_fifths(name: str, values: list[Value], hits: Floats, sizes: Floats) -> FourFifths:
    """As for a worst group: only the upper end has to allow for the number of pairs."""
    rates = hits / sizes
    high = np.argsort(-exact_bounds(hits, sizes)[1])[:_HIGHEST_GROUPS]
    each, highest = (hits[:, None], sizes[:, None]), (hits[high], sizes[high])
    is_pair, n_pairs = np.arange(len(rates))[:, None] != high, len(rates) * (len(rates) - 1) / 2
    ratio = float(rates.min() / rates.max())
    low = min(float(ratio_lower_bound(each, highest, TAIL)[is_pair].min()), ratio)
    top = 1 / max(float(ratio_lower_bound(highest, each, TAIL / n_pairs)[is_pair].max()), 1)
    order = np.argsort(rates, kind="stable")
    return FourFifths(name, values[order[0]], values[order[-1]], ratio, (low, top))


def _auroc_counts(cells: Groups, rows: Rows, ranking: Floats) -> tuple[Floats, Floats]:
    """By DeLong's variance, with each subject's rows summed. One class alone gives a size of 0."""
    weights = np.ones(len(rows)) if (given := rows.attribute_weights) is None else given
    found = np.zeros((4, len(cells)))
    for j, members in enumerate(cells.members()):
        is_positive = rows.labels[members] == rows.positive
        if is_positive.all() or not is_positive.any():
            continue
        own = np.arange(len(members))
        if rows.subjects is not None:
            own = np.unique(rows.subjects[members], return_inverse=True)[1]
        sides = [weights[members] * side for side in (is_positive, ~is_positive)]
        sides = [side / side.sum() for side in sides]
        places, _ = placements(ranking[members], is_positive, weights[members])
        auroc = float(np.clip(sides[0] @ places, 0, 1))
        errors = np.bincount(own, sum(sides) * (places - auroc))
        most = _AUROC_ROWS_A_CASE / sum(side @ side for side in sides)
        subjects = 1 / max((np.bincount(own, side) ** 2).sum() for side in sides)
        found[:, j] = auroc, errors @ errors, most, subjects
    sizes = effective_sizes(*found)
    return found[0] * sizes, sizes
