"""Gaps between an attribute's values in how a two-class model treats them, as regulators ask."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from worstgroup.core.groups import Groups, cross
from worstgroup.core.proxy import ProxyColumn
from worstgroup.core.rows import Rows
from worstgroup.core.types import Floats, Ints, Mask, Value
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

# A row has one of four outcomes: a true negative, a false alert, a miss or a true alert.
_ALERT = np.array([False, True, False, True])
_POSITIVE = np.array([False, False, True, True])
_ANY = np.ones(4, dtype=bool)


class Share(NamedTuple):
    """A figure of two-class decisions: the outcomes that are `hits`, `among` which others."""

    name: str
    hits: Mask
    among: Mask = _ANY


class _Counts(NamedTuple):
    """Each attribute value's effective hits and size. Estimated groups have `correlations` too."""

    hits: Floats
    sizes: Floats
    correlations: Floats | None = None

    def between(self, others: Ints | int) -> Floats:
        return np.zeros(1) if self.correlations is None else self.correlations[:, others]


# Each entry is measured for every attribute value, shown in every table of gaps, and can be gated.
GAP_METRICS = {
    "selection_rate": Share("selection rate", _ALERT),
    "sensitivity": Share("sensitivity", _ALERT, _POSITIVE),
    "false_positive_rate": Share("false-positive rate", _ALERT, ~_POSITIVE),
    "precision": Share("precision", _POSITIVE, _ALERT),
    "auroc": Share("AUROC", _POSITIVE),  # from the scores, by `auroc_counts`
}
_RATES = GAP_METRICS | {
    "alert rate": Share("alert rate", _ALERT),
    "specificity": Share("specificity", ~_ALERT, ~_POSITIVE),
}

_HIGHEST_GROUPS = 64
_CAUTION = 0.16  # by simulation, in benchmarks/intervals.py
# A positive's place among the negatives varies about a quarter as much as a hit or miss does.
_AUROC_ROWS_A_CASE = 4


@dataclass(frozen=True)
class Gap:
    """One attribute value's figure, with its difference from and ratio to the `reference` value.

    `size` counts the rows that the figure is a share of. What those rows cannot give is None, as
    is the upper end of a ratio that has no bound. The reference has no gap to itself. A proxy
    with no true values gives each figure a range between its two estimators.
    """

    attribute: str
    metric: str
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
    is_estimated: bool = False  # who has this value, from a sample or a proxy
    range: Interval | None = None
    difference_range: Interval | None = None
    ratio_range: Interval | None = None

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
    range: Interval | None = None


def rate_of(rate: str, groups: Groups, rows: Rows, is_alert: Mask) -> Estimate:
    """A metric of gaps, or the rate of a limit, in each group."""
    share, outcomes = _RATES[rate], _outcomes(rows, is_alert)
    among = groups if share.among.all() else groups.within(share.among[outcomes])
    return Estimate(among, share.hits[outcomes], rows.subjects)


def measure_gaps(
    rows: Rows, is_alert: Mask, ranking: Floats | None, references: Mapping[str, Value]
) -> tuple[tuple[Gap, ...], tuple[FourFifths, ...]]:
    """Every attribute's gaps. With no stated reference, that is its commonest value."""
    gaps: list[Gap] = []
    ratios: list[FourFifths] = []
    caution, fewest = caution_of(rows), rows.grouping.min_size
    for name, column in rows.attributes.items():
        totals = column.counts(rows.counts)
        is_kept = totals >= fewest
        if len(values := list(compress(column.values, is_kept))) < 2:
            continue
        reference = references.get(name, column.values[totals.argmax()])
        for metric, sizes, counts in _figures(rows, name, is_kept, is_alert, ranking):
            empty = [
                Gap(name, metric, value, reference, size, set_aside=max(size, 1) < fewest)
                for value, size in zip(values, sizes.astype(int).tolist(), strict=True)
            ]
            gaps += _filled(empty, counts, values.index(reference), caution)
            if metric == "selection_rate" and counts.hits.any():
                ratios.append(_four_fifths(name, values, counts))
    return tuple(gaps), tuple(ratios)


def caution_of(rows: Rows) -> float:
    """Shrinks the counts of gaps and AUROCs: where a few rows are heavy, variances are unsure."""
    return float(float(rows.everyone.effective_sizes[0] / rows.count()) ** _CAUTION)


def gaps_of_other_rows(rows: Rows, is_alert: Mask, gaps: Sequence[Gap]) -> tuple[Gap, ...]:
    """For each attribute of `gaps`: the rows that lack it, and its set-aside values pooled."""
    found: list[Gap] = []
    for name, reference in {gap.attribute: gap.reference for gap in gaps}.items():
        column = rows.attributes[name]
        is_small = column.counts(rows.counts) < rows.grouping.min_size
        places = np.where(is_small, 1, -1)
        places[column.values.index(reference)] = 2
        joined = column.recoded(("(unknown)", "(set aside)", reference), places)
        joined = replace(joined, codes=np.where(column.known, joined.codes, 0))
        if rows.subsample is None and joined.counts()[:2].any():
            pooled = {name: joined}
            own, _ = measure_gaps(
                replace(rows, attributes=pooled), is_alert, None, {name: reference}
            )
            found += [gap for gap in own if gap.value != reference and not gap.set_aside]
    return tuple(found)


def four_fifths_of(gaps: Sequence[Gap], *, of_other_class: bool) -> FourFifths | None:
    """From one attribute's gaps in selection rate. None if no row is given that class."""
    rates = np.array([gap.figure for gap in gaps], dtype=float)
    sizes = np.array([gap.effective_size for gap in gaps], dtype=float)
    hits = sizes * (1 - rates if of_other_class else rates)
    values = [gap.value for gap in gaps]
    if not hits.any():
        return None
    found = _four_fifths(gaps[0].attribute, values, _Counts(hits, sizes))
    if not gaps[0].is_estimated:
        return found
    # Such rates err in opposite ways, and each one's interval holds any range.
    ends = np.array([gap.interval for gap in gaps], dtype=float)
    lows, highs = (1 - ends[:, ::-1] if of_other_class else ends).T
    ratios = (lows[:, None] / highs)[~np.eye(len(gaps), dtype=bool)]
    top = max(float(highs.min() / max(lows.max(), highs.min())), found.interval[1])
    return replace(found, interval=(float(ratios.min()), top))


def _outcomes(rows: Rows, is_alert: Mask) -> Ints:
    return np.asarray(2 * (rows.labels == rows.positive).astype(np.int8) + is_alert)


def _figures(
    rows: Rows, name: str, is_kept: Mask, is_alert: Mask, ranking: Floats | None
) -> Iterator[tuple[str, Floats, _Counts]]:
    """For each metric: the rows of each kept value, and what they count for."""
    column, outcomes = rows.attributes[name], _outcomes(rows, is_alert)
    if isinstance(column, ProxyColumn):
        table: Floats = (column.probabilities.T @ np.eye(4)[outcomes])[is_kept]
    else:
        cells = 4 * (column.codes + 1) + outcomes
        table = (
            np.bincount(cells, rows.counts, 4 * len(is_kept) + 4).reshape(-1, 4)[1:][is_kept] * 1.0
        )
    designs = rows.weights, rows.subsample, rows.subjects
    is_plain = all(each is None for each in designs) and column is not rows.proxy
    groups = None if is_plain else _kept_values(rows, name, is_kept)
    for metric, (_, hits, among) in GAP_METRICS.items():
        sizes = table @ among
        if metric == "auroc":
            if ranking is not None and (whole := rows.with_only(name)).attributes:
                counts = auroc_counts(_kept_values(whole, name, is_kept).members(), whole, ranking)
                yield metric, sizes, _Counts(*counts)
        elif groups is None:  # no row is read again
            yield metric, sizes, _Counts(table @ (hits & among), sizes)
        else:
            found = rate_of(metric, groups, rows, is_alert)
            correlations = found.correlations if found.is_estimated else None
            yield metric, sizes, _Counts(*found.counts, correlations)


def _kept_values(rows: Rows, name: str, is_kept: Mask) -> Groups:
    return rows.weighted(cross(None, {name: rows.attributes[name]}).usable(0)).select(is_kept)


def _filled(gaps: list[Gap], counts: _Counts, reference: int, caution: float) -> Iterator[Gap]:
    """The gaps with whatever figures these effective counts can give."""
    hits, is_known, sizes = (
        counts.hits,
        counts.sizes > 0,
        np.where(counts.sizes > 0, counts.sizes, 1),
    )
    own, correlation = (caution * hits, caution * sizes), counts.between(reference)
    other = own[0][reference], own[1][reference]
    figures = (hits / sizes).tolist()
    lows, highs = exact_bounds(*(own if gaps[0].metric == "auroc" else (hits, sizes)))
    bounds = list(zip(lows.tolist(), highs.tolist(), strict=True))
    least = difference_lower_bound(own, other, correlation, TAIL).tolist()
    most = (-difference_lower_bound(other, own, correlation, TAIL)).tolist()
    under, over = (
        ratio_lower_bound(a, b, correlation, TAIL).tolist() for a, b in ((own, other), (other, own))
    )
    for j, (gap, size) in enumerate(zip(gaps, sizes.tolist(), strict=True)):
        gap = replace(gap, is_estimated=counts.correlations is not None)
        if is_known[j]:
            gap = replace(gap, figure=figures[j], interval=bounds[j], effective_size=size)
        if is_known[j] and is_known[reference] and j != reference:
            gap = replace(
                gap,
                difference=figures[j] - figures[reference],
                difference_interval=agreeing((least[j], most[j]), bounds[j], bounds[reference]),
                ratio=figures[j] / figures[reference] if figures[reference] else None,
                ratio_interval=(under[j], 1 / over[j] if over[j] > 1e-9 else None),
            )
        yield gap


def _four_fifths(name: str, values: list[Value], counts: _Counts) -> FourFifths:
    """The ratio and its interval, whose upper end alone must allow for the number of pairs."""
    hits, sizes, _ = counts
    rates = hits / sizes
    high = np.argsort(-exact_bounds(hits, sizes)[1])[:_HIGHEST_GROUPS]
    each, highest = (hits[:, None], sizes[:, None]), (hits[high], sizes[high])
    is_pair, n_pairs = np.arange(len(rates))[:, None] != high, len(rates) * (len(rates) - 1) / 2
    ratio, correlations = float(rates.min() / rates.max()), counts.between(high)
    low = min(float(ratio_lower_bound(each, highest, correlations, TAIL)[is_pair].min()), ratio)
    inverses = ratio_lower_bound(highest, each, correlations, TAIL / n_pairs)
    top = 1 / max(float(inverses[is_pair].max()), 1)
    order = np.argsort(rates, kind="stable")
    return FourFifths(name, values[order[0]], values[order[-1]], ratio, (low, top))


def auroc_counts(cells: Sequence[Ints], rows: Rows, ranking: Floats) -> tuple[Floats, Floats]:
    """By DeLong's variance, with each subject's rows summed. One class alone gives a size of 0."""
    weights = np.ones(len(rows)) if (given := rows.attribute_weights) is None else given
    found = np.zeros((4, len(cells)))
    for j, members in enumerate(cells):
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
        counts = 1 if rows.counts is None else rows.counts[members]
        apart = 1 if rows.subjects is not None else np.sqrt(counts)  # n errors sum to √n times one
        errors = np.bincount(own, sum(sides) * (places - auroc) / apart)
        most = _AUROC_ROWS_A_CASE / sum(side @ (side / counts) for side in sides)
        subjects = 1 / max((np.bincount(own, side / apart) ** 2).sum() for side in sides)
        found[:, j] = auroc, errors @ errors, most, subjects
    sizes = effective_sizes(*found)
    return found[0] * sizes, sizes
