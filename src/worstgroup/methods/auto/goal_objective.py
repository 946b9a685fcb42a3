"""Fit a two-class head to the goal itself: the worst group's score, within the limits.

The best rule gives each group a threshold of its own, and this is the linear correction that comes
nearest to it without the attribute. Alerts are smoothed. A row counts mostly by its calibrated risk
and partly by its label, so that a group with few positives is steered by all of its rows.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from worstgroup.core.group_scores import soft_step
from worstgroup.core.groups import Groups
from worstgroup.core.loss import Design
from worstgroup.core.metric import across_classes
from worstgroup.core.rows import Rows
from worstgroup.core.solver import SEARCH_TOLERANCE, solve
from worstgroup.core.types import Floats, Mask
from worstgroup.methods.fitting.cross_fit import Heads, HeadSpace, head_ridge
from worstgroup.methods.fitting.minimax import average_the_best
from worstgroup.methods.group_inference.collapse import CollapseCheck
from worstgroup.methods.selection.limits import Limits, ThresholdTuner
from worstgroup.methods.tuning import TUNING

_NUDGE = 1e-5
_MOST_CALIBRATED_CELLS = 64


def goal_head(
    check: CollapseCheck, groups: Groups | None, flags: list[Mask]
) -> tuple[Heads, Floats]:
    """The head for `groups` and the half-spaces that `flags` mark, and the weight of each flag."""
    fits, rows, start = check.fits, check.rows, check.start
    cells = None if groups is None else replace(across_classes(groups), weights=None)
    if groups is not None and check.features_add:
        # A model that leans on the groups starts from a head that does not.
        balanced = fits.ridge_heads(groups, TUNING.penalties[:3])
        start = average_the_best(Heads.join([start, balanced]), groups)
    risks = _risks(check, start, cells)
    share = TUNING.label_share * rows.is_positive + (1 - TUNING.label_share) * risks
    seen = fits.trains_on * (1 if rows.weights is None else rows.weights)
    totals = np.maximum(seen.sum(axis=1, keepdims=True), 1e-30)
    mass = np.array([share, 1 - share])[:, None] * seen / totals

    terms = [Term(Groups.everyone(len(rows)), np.array([TUNING.overall_weight]))]
    terms += [] if cells is None else [Term(cells, np.ones(1))]
    objective = GoalObjective(rows, terms, mass.astype(np.float32))
    log_odds = rows.log_odds(start.class_logits[0].T)
    tuner = ThresholdTuner(Limits(rows), rows.counted(groups or rows.class_groups))
    threshold = tuner.best(log_odds)
    weights: Floats = np.zeros(len(flags))
    if flags:
        weights, term = objective.term_for(np.array(flags, dtype=np.float32), log_odds - threshold)
        objective = replace(objective, terms=[*terms, term]) if weights.any() else objective
    head = fits.ascend(
        objective.of_logits,
        start,
        unit=float(start.logits.std() or 1),
        shift=(1 - 2 * rows.positive) * threshold,
        penalty=TUNING.goal_penalty,
        tolerance=SEARCH_TOLERANCE / 10,
        steps=TUNING.goal_steps,
    )
    return head, weights


def unexplained_flags(space: HeadSpace) -> list[Mask]:
    """Ranges of what the model's score holds beyond the features, such as a withheld column."""
    columns, score = space.design.columns, space.design.offset[0]
    rest = score - np.linalg.lstsq(columns @ columns.T, columns @ score, rcond=1e-6)[0] @ columns
    if rest.var() <= TUNING.least_unexplained * score.var():
        return []
    return [rest > place for place in np.quantile(rest, TUNING.quantiles)]


@dataclass(frozen=True)
class HalfSpaces:
    """The two sides of each of many hyperplanes in turn, like `Groups` but dense."""

    flags: Floats

    def totals(self, values: Floats) -> Floats:
        inside = values @ self.flags.T
        both = np.stack([values.sum(axis=-1, keepdims=True) - inside, inside], axis=-1)
        return both.reshape(*values.shape[:-1], -1)

    def to_rows(self, by_side: Floats) -> Floats:
        outside, inside = by_side[..., ::2], by_side[..., 1::2]
        extra = (inside - outside).astype(np.float32) @ self.flags
        return np.asarray(extra + outside.sum(axis=-1, keepdims=True))


@dataclass(frozen=True)
class Term:
    """`cells` divide among attributes, each with a weight. An attribute is worth its worst cell.

    Where the attributes are guesses, one that falls below its floor counts against the fit.
    """

    cells: Groups | HalfSpaces
    weights: Floats
    floors: Floats | None = None


@dataclass(frozen=True)
class GoalObjective:
    """The smoothed goal. `mass` (2 × fits × rows) is each row as a positive and as a negative."""

    rows: Rows
    terms: list[Term]
    mass: Floats

    def term_for(self, flags: Floats, log_odds: Floats) -> tuple[Floats, Term]:
        """A flag weighs the gap between its sides, if each has rows enough of what is counted."""
        sides, mass = HalfSpaces(flags), self.mass[:, -1]
        sizes = sides.totals(mass)
        constants, slopes = _score_lines(self.rows, sizes)
        alerts = soft_step(log_odds / (TUNING.alert_smoothing * log_odds.std() + 1e-6))
        scores = (constants + (slopes * sides.totals(mass * alerts)).sum(axis=1)).min(axis=0)
        counted = np.where(slopes.any(axis=0), sizes * len(self.rows), np.inf).min(axis=0)
        is_judged = counted.reshape(-1, 2).min(axis=1) >= TUNING.smallest_side
        gaps = np.ptp(scores.reshape(-1, 2), axis=1) * is_judged
        weights = gaps / (gaps.sum() or 1)
        floors = (scores.reshape(-1, 2).min(axis=1)[is_judged] - 1) / self._unit
        return weights, Term(HalfSpaces(flags[is_judged]), weights[is_judged], floors)

    def of_logits(self, logits: Floats) -> tuple[Floats, Floats]:
        """The value of each fit's logits, and its derivative by them."""
        logit, sign = logits[:, 0], 2 * self.rows.positive - 1
        # In units of their own deviation, or stretching them would pass for a gain.
        centred = logit - logit.mean(axis=1, keepdims=True)
        variance = (centred**2).mean(axis=1, keepdims=True) + 1e-6
        width = sign * TUNING.alert_smoothing * np.sqrt(variance)
        alerts = soft_step(logit / width)
        value, by_alert = self._of_alerts(alerts)
        by_logit = by_alert * alerts * (1 - alerts) / width
        by_logit -= np.vecdot(by_logit, logit)[:, None] * centred / (variance * logit.shape[1])
        return value, by_logit[:, None].astype(np.float32)

    def _of_alerts(self, alerts: Floats) -> tuple[Floats, Floats]:
        raised = self.mass * alerts
        value, by_raised = self._limit_penalty(raised.sum(axis=2, dtype=np.float64))
        by_alert = (by_raised[..., None].astype(np.float32) * self.mass).sum(axis=0)
        for term, (constants, slopes) in zip(self.terms, self._lines, strict=True):
            counts = np.array([term.cells.totals(side) for side in raised])
            scores = constants + (slopes * counts).sum(axis=1)
            lows = -scores.reshape(*scores.shape[:2], len(term.weights), -1) / TUNING.tolerance
            worst, by_worst = -TUNING.tolerance * special.logsumexp(lows, axis=(0, 3)), term.weights
            value += worst @ term.weights
            if term.floors is not None:
                lost = (term.floors - worst) / TUNING.tolerance - 1
                aversion = TUNING.goal_aversion / len(by_worst)
                value -= aversion * TUNING.tolerance * np.logaddexp(0, lost).sum(axis=1)
                by_worst = by_worst + aversion * special.expit(lost)
            shares = special.softmax(lows, axis=(0, 3)) * by_worst[..., None]
            by_count = (shares.reshape(scores.shape)[:, None] * slopes).sum(axis=0)
            by_alert += (term.cells.to_rows(by_count) * self.mass).sum(axis=0)
        return value, by_alert

    @cached_property
    def _unit(self) -> float:
        """Puts a cost on the scale of the other scores, from a coin toss to perfect."""
        return float(self.rows.goal.measure.point_size(*self.mass[:, -1].sum(axis=1).tolist()))

    @cached_property
    def _lines(self) -> list[tuple[Floats, Floats]]:
        sizes = (np.array([term.cells.totals(side) for side in self.mass]) for term in self.terms)
        lines = (_score_lines(self.rows, each) for each in sizes)
        return [((constants - 1) / self._unit, slopes / self._unit) for constants, slopes in lines]

    def _limit_penalty(self, raised: Floats) -> tuple[Floats, Floats]:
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


def _score_lines(rows: Rows, sizes: Floats) -> tuple[Floats, Floats]:
    """A cell's score is a constant plus two slopes times its true and its false alerts.

    `sizes` are its positives and its negatives. It has one score, or one a class.
    """
    positives, negatives = np.maximum(sizes, 1e-9)
    lines = np.array(rows.goal.measure.lines(positives, negatives, by_class=rows.grouping.by_class))
    # A cell that a fit does not see is never the worst.
    return lines[:, 0] + 2 * (sizes.sum(axis=0) <= 0), lines[:, 1:]


def _risks(check: CollapseCheck, start: Heads, cells: Groups | None) -> Floats:
    """From out-of-fold logits, calibrated in each cell."""
    rows = check.rows
    logits = np.vstack([heads.logits[0] for heads in (check.best, start, check.rescaled)])
    terms = [logits]
    if cells is not None:
        inside = cells.membership[np.argsort(-cells.sizes)[:_MOST_CALIBRATED_CELLS]].toarray()
        terms += [inside, inside * logits[-1] / 3]
    columns = np.vstack([*terms, np.ones(len(rows))], dtype=np.float32)
    design = Design.of(columns, np.zeros((len(rows), 2)), rows.labels)
    weights = rows.everyone.to_rows(1 / rows.everyone.sizes)
    found = solve(design, weights[None], head_ridge(design, 1 / len(rows)), tolerance=1e-6)
    return np.asarray(design.probabilities(found)[0, rows.positive])
