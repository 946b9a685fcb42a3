"""Fit a two-class head to the goal itself: the worst group's figure, within the limits.

The best rule gives each group a threshold of its own, and this is the linear correction that comes
nearest to it without the attribute. Alerts are smoothed. A row counts mostly by its calibrated risk
and partly by its label, so that a group with few positives is steered by all of its rows.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from worstgroup.core.groups import Groups
from worstgroup.core.loss import Design
from worstgroup.core.metric import across_classes
from worstgroup.core.rows import Rows
from worstgroup.core.solver import SEARCH_TOLERANCE, minimise, solve
from worstgroup.core.standing import soft_step
from worstgroup.core.types import Floats, Mask
from worstgroup.methods.fitting.cross_fit import CrossFit, Heads, HeadSpace, head_ridge
from worstgroup.methods.fitting.minimax import average_the_best
from worstgroup.methods.group_inference.own_decision import CollapseCheck
from worstgroup.methods.selection.limits import Limits, Thresholds
from worstgroup.methods.tuning import TUNING

_NUDGE = 1e-5
_MOST_CALIBRATED_CELLS = 64


def aimed_head(
    own: CollapseCheck, groups: Groups | None, flags: list[Mask]
) -> tuple[Heads, Floats]:
    """For `groups`, of class × attribute, and the cuts that `flags` mark. Also their weights."""
    fits, rows = own.fits, own.fits.space.rows
    start = own.start
    cells = None if groups is None else replace(across_classes(groups), weights=None)
    if groups is not None and own.features_add:  # a model that leans on the groups starts off them
        heads = Heads.join(
            [start, fits.heads(fits.path(fits.group_weights(groups), TUNING.penalties[:3]))]
        )
        start = average_the_best(heads, groups)
    is_positive = rows.labels == rows.positive
    share = TUNING.label_share * is_positive + (1 - TUNING.label_share) * _risks(own, start, cells)
    seen = fits.trains_on * (1 if rows.weights is None else rows.weights)
    mass = (
        np.array([share, 1 - share])[:, None] * seen / np.maximum(seen.sum(1, keepdims=True), 1e-30)
    )

    terms = [Term(Groups.everyone(len(rows)), np.array([TUNING.overall_weight]))]
    terms += [] if cells is None else [Term(cells, np.ones(1))]
    aim = Aim(rows, terms, mass.astype(np.float32))
    leads = (2 * rows.positive - 1) * start.logits[0, 0]
    cut = Thresholds(Limits(rows), rows.counted(groups or rows.class_groups)).best(leads)
    weights: Floats = np.zeros(len(flags))
    if flags:
        weights, term = aim.term_for(np.array(flags, dtype=np.float32), leads - cut)
        aim = replace(aim, terms=[*terms, term]) if weights.any() else aim
    return aim.fit(fits, start, cut), weights


def unexplained_flags(space: HeadSpace) -> list[Mask]:
    """Cuts of what the model's score holds beyond the features, such as a withheld column."""
    columns, lead = space.design.columns, space.design.offset[0]
    rest = lead - np.linalg.lstsq(columns @ columns.T, columns @ lead, rcond=1e-6)[0] @ columns
    if rest.var() <= TUNING.least_unexplained * lead.var():
        return []
    return [rest > place for place in np.quantile(rest, TUNING.quantiles)]


@dataclass(frozen=True)
class Sides:
    """Both sides of many cuts, as `Groups` would hold them but dense. A cut's two are adjacent."""

    flags: Floats

    def totals(self, values: Floats) -> Floats:
        inside = values @ self.flags.T
        both = np.stack([values.sum(axis=-1, keepdims=True) - inside, inside], axis=-1)
        return both.reshape(*values.shape[:-1], -1)

    def to_rows(self, by_side: Floats) -> Floats:
        outside, inside = by_side[..., ::2], by_side[..., 1::2]
        return np.asarray(
            (inside - outside).astype(np.float32) @ self.flags + outside.sum(axis=-1, keepdims=True)
        )


@dataclass(frozen=True)
class Term:
    """`cells` divide among attributes, each with a weight. An attribute is worth its worst cell.

    Where the attributes are guesses, one that falls below its floor counts against the fit.
    """

    cells: Groups | Sides
    weights: Floats
    floors: Floats | None = None


@dataclass(frozen=True)
class Aim:
    """`mass` (2 × fits × rows) is how much of a positive and of a negative row each fit sees."""

    rows: Rows
    terms: list[Term]
    mass: Floats

    def term_for(self, flags: Floats, leads: Floats) -> tuple[Floats, Term]:
        """A cut weighs the gap between its sides, if each has rows enough of what is counted."""
        sides, mass = Sides(flags), self.mass[:, -1]
        sizes = sides.totals(mass)
        constants, slopes = _figure_lines(self.rows, sizes)
        alerts = soft_step(leads / (TUNING.alert_smoothing * leads.std() + 1e-6))
        figures = (constants + (slopes * sides.totals(mass * alerts)).sum(axis=1)).min(axis=0)
        counted = np.where(slopes.any(axis=0), sizes * len(self.rows), np.inf).min(axis=0)
        is_judged = counted.reshape(-1, 2).min(axis=1) >= TUNING.smallest_side
        gaps = np.ptp(figures.reshape(-1, 2), axis=1) * is_judged
        weights = gaps / (gaps.sum() or 1)
        floors = (figures.reshape(-1, 2).min(axis=1)[is_judged] - 1) / self._unit
        return weights, Term(Sides(flags[is_judged]), weights[is_judged], floors)

    def fit(self, fits: CrossFit, start: Heads, cut: float) -> Heads:
        """From `start`'s out-of-fold logits, once without each fold and once on all rows."""
        design, towards = fits.space.design, 2 * self.rows.positive - 1
        scale = np.float32(start.logits.std() or 1)
        rescaled = Design(design.columns, (start.logits[0] - towards * cut) / scale, design.labels)

        def loss(parameters: Floats) -> tuple[Floats, Floats]:
            leads = towards * rescaled.logits(parameters)[:, 0]
            # In units of their own spread, or stretching them would pass for a gain.
            centred = leads - leads.mean(axis=1, keepdims=True)
            variance = (centred**2).mean(axis=1, keepdims=True) + 1e-6
            width = TUNING.alert_smoothing * np.sqrt(variance)
            alerts = soft_step(leads / width)
            value, by_alert = self.value(alerts)
            by_lead = by_alert * alerts * (1 - alerts) / width
            by_lead -= np.vecdot(by_lead, leads)[:, None] * centred / (variance * leads.shape[1])
            return -value, -towards * rescaled.pull_back(by_lead[:, None].astype(np.float32))

        zeros = design.zeros(self.mass.shape[1])
        ridge = head_ridge(design, np.full(len(zeros), TUNING.aim_penalty))
        ridge[:, -1] = np.inf  # the start keeps its scale
        spreads = zeros + np.append((design.columns**2).mean(axis=1), 1)
        found = minimise(loss, zeros, ridge, spreads, SEARCH_TOLERANCE / 10, TUNING.aim_steps, True)
        step = fits.heads(found * scale)
        return Heads(
            fits.space,
            start.logits + step.logits - design.offset,
            start.parameters + step.parameters,
        )

    def value(self, alerts: Floats) -> tuple[Floats, Floats]:
        """Of each fit's smoothed alerts, and its derivative by them."""
        raised = self.mass * alerts
        value, by_raised = self._past_limits(raised.sum(axis=2, dtype=np.float64))
        by_alert = (by_raised[..., None].astype(np.float32) * self.mass).sum(axis=0)
        for term, (constants, slopes) in zip(self.terms, self._lines, strict=True):
            counts = np.array([term.cells.totals(side) for side in raised])
            figures = constants + (slopes * counts).sum(axis=1)
            lows = -figures.reshape(*figures.shape[:2], len(term.weights), -1) / TUNING.tolerance
            worst, by_worst = -TUNING.tolerance * special.logsumexp(lows, axis=(0, 3)), term.weights
            value += worst @ term.weights
            if term.floors is not None:
                lost = (term.floors - worst) / TUNING.tolerance - 1
                aversion = TUNING.aim_aversion / len(by_worst)
                value -= aversion * TUNING.tolerance * np.logaddexp(0, lost).sum(axis=1)
                by_worst = by_worst + aversion * special.expit(lost)
            shares = special.softmax(lows, axis=(0, 3)) * by_worst[..., None]
            by_count = (shares.reshape(figures.shape)[:, None] * slopes).sum(axis=0)
            by_alert += (term.cells.to_rows(by_count) * self.mass).sum(axis=0)
        return value, by_alert

    @cached_property
    def _unit(self) -> float:
        """Puts a cost on the scale of the other figures, from a coin toss to perfect."""
        return float(self.rows.goal.measure.point_size(*self.mass[:, -1].sum(axis=1).tolist()))

    @cached_property
    def _lines(self) -> list[tuple[Floats, Floats]]:
        sizes = (np.array([term.cells.totals(side) for side in self.mass]) for term in self.terms)
        lines = (_figure_lines(self.rows, each) for each in sizes)
        return [((constants - 1) / self._unit, slopes / self._unit) for constants, slopes in lines]

    def _past_limits(self, raised: Floats) -> tuple[Floats, Floats]:
        """Selection sets the last threshold, so a limit need only be kept roughly here."""
        limits = Limits(self.rows)

        def penalty(raised: Floats) -> Floats:
            rates = limits.rates_from(raised[0], raised[1])
            total = np.zeros(raised.shape[1])
            for limit, shortfall in zip(limits.each, limits.shortfalls(rates), strict=True):
                room = max(min(limit.bound, 1 - limit.bound), TUNING.tolerance)
                total -= TUNING.limit_stiffness * shortfall**2 / room
            return total

        value, nudges = penalty(raised), _NUDGE * np.eye(2)[..., None]
        return value, np.array([(penalty(raised + nudge) - value) / _NUDGE for nudge in nudges])


def _figure_lines(rows: Rows, sizes: Floats) -> tuple[Floats, Floats]:
    """A cell's figure is a constant plus two slopes times its true and its false alerts.

    `sizes` are its positives and its negatives. It has one figure, or one a class.
    """
    positives, negatives = np.maximum(sizes, 1e-9)
    lines = np.array(rows.goal.measure.lines(positives, negatives, by_class=rows.grouping.by_class))
    # A cell that a fit does not see is never the worst.
    return lines[:, 0] + 2 * (sizes.sum(axis=0) <= 0), lines[:, 1:]


def _risks(own: CollapseCheck, start: Heads, cells: Groups | None) -> Floats:
    """From out-of-fold leads, calibrated in each cell."""
    rows = own.fits.space.rows
    leads = np.vstack([heads.logits[0] for heads in (own.best, start, own.rescaled)])
    terms = [leads]
    if cells is not None:
        inside = cells.membership[np.argsort(-cells.sizes)[:_MOST_CALIBRATED_CELLS]].toarray()
        terms += [inside, inside * leads[-1] / 3]
    columns = np.vstack([*terms, np.ones(len(rows))], dtype=np.float32)
    design = Design.of(columns, np.zeros((len(rows), 2)), rows.labels)
    weights = rows.everyone.to_rows(1 / rows.everyone.sizes)
    found = solve(design, weights[None], head_ridge(design, 1 / len(rows)), tolerance=1e-6)
    return np.asarray(design.probabilities(found)[0, rows.positive])
