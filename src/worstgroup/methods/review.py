"""Review within a budget: move the chosen model, and pick the rows to review, together.

With λ_g as each group's multiplier, the best rule reviews the rows of the largest expected loss,
Σ_g λ_g · P(wrong, group g | x) / size of g. Its logarithm is near to a line in the features, minus
the margin of the top class. That line is the band. Groups that reviewers look after need less of
the model, so the model tilts towards the others. Band and tilt lie along the few directions that
tell the groups apart, and one smooth objective sets both.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse, special

from worstgroup.core import group_scores
from worstgroup.core.correction import Correction, margins
from worstgroup.core.groups import Groups
from worstgroup.core.review import ReviewRule, top_margins, with_reviewers
from worstgroup.core.rows import Rows
from worstgroup.core.types import Floats, Mask
from worstgroup.evaluation.intervals import Estimate
from worstgroup.methods.contract import Fitted, Method
from worstgroup.methods.fitting.cross_fit import principal_basis
from worstgroup.methods.fitting.objective import Attributes
from worstgroup.methods.selection.choice import Choice, for_goal
from worstgroup.methods.selection.cost import CostLimit, point_size
from worstgroup.methods.selection.limits import Limits
from worstgroup.methods.tuning import TUNING

_DIRECTIONS, _FAINT, _DIRECTION_PENALTY = 4, 0.05, 1e-3
_WIDTH = 0.1  # of the soft steps, as a share of the mean margin
_PENALTY, _STEPS, _ROUNDS = 3e-3, 30, 4
_EXCESS_PRICE, _EXCESS_WIDTH = 10.0, 1e-3  # of a point beyond the limit on cost
_ALONE = 0.05  # what the model's own figures weigh, or it would give them up for next to nothing
_PARTS = (0.0, 0.25, 0.5, 0.75, 1.0)  # of the budget
_TIE = 0.005  # a baseline that comes this near is as good, and simpler
_ROUNDING = 1e-5  # rows that are this close might fall on either side when the rule is served


def with_review(choice: Choice, method: Method, rows: Rows) -> Choice:
    """The choice with its review rule. `rows` are the selection rows.

    The original model with its least confident rows reviewed is a candidate too, and wins a tie.
    """
    selection, fitted = choice.selection, choice.fitted
    contest = _Contest(rows, for_goal(choice.scorer, rows).groups)
    directions, centre = _group_directions(rows, choice.scorer.groups)
    columns = np.column_stack([np.ones(len(rows)), rows.features @ directions - centre])
    # The original stays as it is. A shift, or a method that sees no groups, moves its thresholds.
    moved = int(method.is_linear and selection.chosen.source != "original")
    if moved and selection.chosen.source == "method" and method.supervision != "classes":
        moved = columns.shape[1]
    logits = _out_of_fold(fitted, choice.margins, rows)
    plan = max(contest.plans(logits, columns, moved), key=contest.key)

    shortfall, value = contest.key(contest.baseline)
    value += _TIE * point_size(rows)
    # Guessed groups, which the contest does not hold, may be what the method looked after.
    if (shortfall, value if choice.scorer.objective is None else -np.inf) >= contest.key(plan):
        plan, chosen = contest.baseline, selection.original
        fitted = Fitted(Correction.zero(rows.n_classes, rows.features.shape[1]))
        rule = ReviewRule(np.zeros(len(directions)), plan.cut)
    else:
        worst = rows.goal.measure.value(float(group_scores.worst(plan.margins, contest.groups)))
        accuracy = float(rows.mean(plan.margins > 0))
        chosen = replace(selection.chosen, worst_group_value=worst, accuracy=accuracy)
        rule = ReviewRule(
            directions @ plan.band[1:], float(plan.cut + plan.band[0] - centre @ plan.band[1:])
        )
        if moved:
            old, slopes = fitted.linear, plan.tilt[:, 1:]
            weight = old.weight + slopes @ directions.T
            bias = old.bias + plan.tilt[:, 0] - slopes @ centre
            fitted = replace(fitted, correction=Correction(weight, bias, old.scale))
    is_shift = chosen.source == "threshold"
    return replace(
        choice,
        fitted=fitted,
        margins=plan.margins,
        review=rule,
        without_limit=None,
        threshold=fitted if is_shift else choice.threshold,
        selection=replace(
            selection,
            chosen=chosen,
            threshold=chosen if is_shift else selection.threshold,
            without_limit=None,
        ),
    )


def within_budget(scores: Floats, rows: Rows, part: float = 1.0) -> float:
    """The highest cutoff that has `part` of the budget below it, with a standard error to spare.

    Rows that tie are all reviewed, or none is.
    """
    budget, order = rows.goal.max_review_rate or 0.0, np.argsort(scores)
    ordered, spent = scores[order], rows.shares[order].cumsum()
    is_low = scores <= ordered[np.searchsorted(spent, budget).clip(max=len(spent) - 1)]
    size = Estimate(rows.everyone, is_low, rows.subjects).sizes[0]
    allowed = part * (budget - min(np.sqrt(budget * (1 - budget) / max(size, 1)), budget / 2))
    gap = _ROUNDING * (np.abs(scores).mean() or 1)
    ends = np.flatnonzero((np.diff(ordered) > gap) & (spent[:-1] <= allowed))
    return float(ordered[ends[-1] : ends[-1] + 2].mean() if len(ends) else ordered[0] - gap)


@dataclass(frozen=True)
class _Plan:
    """One way to review: a change to the model (`tilt`) and a `band`, with their effect."""

    tilt: Floats
    band: Floats
    cut: float
    margins: Floats
    reviewed: Mask


@dataclass(frozen=True)
class _Contest:
    """Scores review plans. Every figure is 1 minus a matrix times the rows' errors."""

    rows: Rows
    groups: Groups

    @cached_property
    def baseline(self) -> _Plan:
        top_margin, nothing = top_margins(self.rows.logits), np.zeros(0)
        cut = within_budget(top_margin, self.rows)
        return _Plan(nothing, nothing, cut, self.rows.base_margins, top_margin < cut)

    def plans(self, logits: Floats, columns: Floats, moved: int) -> Iterator[_Plan]:
        """Reviewing the least confident rows, and then fits that also change `moved` columns."""
        rows, smooth = self.rows, _Smooth(self, logits, columns, moved)
        parameters: Floats = np.zeros((rows.n_classes + 1, columns.shape[1]))
        matrix, most = self.limits
        for done in range(_ROUNDS + 1):
            tilt, band = smooth.in_logits(parameters)
            tilted = logits + columns @ tilt.T
            own, scores = margins(tilted.T, rows.labels), top_margins(tilted) - columns @ band
            # Reviewers who err may do worse than the model on some rows that it could send.
            for part in _PARTS if self.accuracy < 1 else _PARTS[-1:]:
                cut = within_budget(scores, rows, part)
                yield (plan := _Plan(tilt, band, cut, own, scores < cut))
            if done == _ROUNDS or (done and not self.key(plan)[0]):
                return
            # Soft steps blur a cost, so the fit is held to what the true cost leaves of each limit.
            blur = (smooth.errors(parameters)[0] - self._errors(plan)) @ matrix.T
            parameters = smooth.fit(parameters, most + blur - done * _EXCESS_WIDTH)

    def key(self, plan: _Plan) -> tuple[float, float]:
        """The shortfall of the limit on cost, and then the value."""
        matrix, most = self.limits
        excess = np.maximum(self._errors(plan) @ matrix.T - most - 1e-9, 0).sum()
        hits = group_scores.smooth_hits(plan.margins)
        return -float(excess), self.value(1 - with_reviewers(hits, plan.reviewed, self.accuracy))[0]

    def value(self, errors: Floats) -> tuple[float, Floats]:
        """The soft worst group, plus a price on all rows, and what each row's error costs it."""
        matrix, noise, overall = self._terms
        softness = float(np.median(noise))
        losses = (matrix @ errors + TUNING.caution * noise) / softness
        value = -softness * special.logsumexp(losses) - overall @ errors
        return float(value), special.softmax(losses) @ matrix + overall

    def _errors(self, plan: _Plan) -> Floats:
        """2 × rows: without the reviewers, and with them."""
        hits = plan.margins > 0
        return np.asarray(1 - np.array([hits, with_reviewers(hits, plan.reviewed, self.accuracy)]))

    @property
    def accuracy(self) -> float:
        return self.rows.goal.reviewer_accuracy or 1.0

    @cached_property
    def _terms(self) -> tuple[Any, Floats, Floats]:
        cost, overall = CostLimit.of(self.rows), _by_error(Limits(self.rows).overall).toarray()[0]
        price = max(cost.price if cost else 0.0, TUNING.overall_weight)
        return _by_error(self.groups), group_scores.noise(self.groups), price * overall

    @cached_property
    def limits(self) -> tuple[Floats, Floats]:
        """What errors cost in each limited figure, and the most allowed (2 × limits).

        A limit holds for the model alone, and again with reviewers, against the baseline.
        """
        rows, cost, found = self.rows, CostLimit.of(self.rows), []
        if cost is not None:
            found.append((Limits(rows).overall, cost.limit.bound, cost.room))
        if rows.goal.accuracy_drop is not None and not rows.goal.measure.costs_accuracy:
            found.append((rows.everyone, rows.accuracy_floor, rows.goal.accuracy_drop))
        matrix = np.reshape([_by_error(each[0]).toarray() for each in found], (-1, len(rows)))
        floors, rooms = np.reshape([each[1:] for each in found], (-1, 2)).T
        return matrix, np.array([1 - floors, matrix @ self._errors(self.baseline)[1] + rooms])


@dataclass(frozen=True)
class _Smooth:
    """A differentiable `_Contest`, in which each row lies between its two best classes.

    Its parameters are each class's tilt, and then the band, in units of the mean margin.
    """

    contest: _Contest
    logits: Floats
    columns: Floats
    moved: int

    def fit(self, start: Floats, most: Floats) -> Floats:
        from scipy import optimize  # slow to import

        options = {"maxiter": _STEPS, "ftol": 1e-7}
        found = optimize.minimize(
            self._loss, start.ravel(), most, "L-BFGS-B", True, options=options
        )
        return np.asarray(found.x.reshape(start.shape))

    def in_logits(self, parameters: Floats) -> tuple[Floats, Floats]:
        """The tilt and the band."""
        scaled = self._unit * parameters
        return scaled[:-1] * self._tilt_units, scaled[-1]

    def errors(self, parameters: Floats) -> tuple[Floats, Floats, Floats]:
        """Without reviewers and with them, then who is reviewed, and then the signed margins."""
        from scipy import optimize  # slow to import

        rows, (tilt, band) = self.contest.rows, self.in_logits(parameters)
        gaps = self._top_margins + (self._pairs @ tilt * self.columns).sum(axis=1)
        gaps, bands = (each / (_WIDTH * self._unit) for each in (gaps, self.columns @ band))
        priorities, budget = bands - np.abs(gaps), rows.goal.max_review_rate or 0.0

        def overspent(cut: float) -> float:
            return float(rows.shares @ special.expit(priorities - cut) - budget)

        cut = optimize.brentq(overspent, priorities.min() - 800, priorities.max() + 800)
        reviewed = special.expit(priorities - cut)
        hits = special.expit(self._sides * gaps) * np.abs(self._sides)
        errors = 1 - np.array([hits, with_reviewers(hits, reviewed, self.contest.accuracy)])
        return errors, reviewed, gaps

    def _loss(self, flat: Floats, most: Floats) -> tuple[float, Floats]:
        contest, shares, matrix = self.contest, self.contest.rows.shares, self.contest.limits[0]
        errors, reviewed, gaps = self.errors(flat.reshape(-1, self.columns.shape[1]))
        (own, own_costs), (value, costs) = map(contest.value, errors)
        value, hits = value + _ALONE * own, 1 - errors[0]
        excess = (errors @ matrix.T - most) / _EXCESS_WIDTH
        value -= _EXCESS_PRICE * _EXCESS_WIDTH * np.logaddexp(0, excess).sum()
        alone, together = _EXCESS_PRICE * special.expit(excess) @ matrix
        costs, slope = costs + together, reviewed * (1 - reviewed)
        by_band = costs * (hits - contest.accuracy) * slope
        # The budget is fixed, so a row that is reviewed takes the place of another.
        by_band -= by_band.sum() * shares * slope / max(shares @ slope, 1e-300)
        by_hit = -(costs * (1 - reviewed) + alone + _ALONE * own_costs) * hits * (1 - hits)
        by_gap = by_hit * self._sides - by_band * np.sign(gaps)
        by_tilt = self._pairs.T @ (by_gap[:, None] * self.columns) * self._tilt_units
        gradient = np.append(by_tilt, by_band @ self.columns) / _WIDTH
        penalty = _PENALTY * point_size(contest.rows)
        return penalty * flat @ flat - value, gradient + 2 * penalty * flat

    @cached_property
    def _pairs(self) -> Any:
        """rows × classes: 1 for the best class, and −1 for the next."""
        count = len(self.logits)
        places = np.repeat(np.arange(count), 2), np.argpartition(self.logits, -2)[:, -2:].ravel()
        return sparse.csr_array((np.tile([-1.0, 1.0], count), places), shape=self.logits.shape)

    @cached_property
    def _sides(self) -> Floats:
        """Likewise, for each row's own class."""
        return np.asarray(self._pairs[self.contest.rows.all_rows, self.contest.rows.labels])

    @cached_property
    def _top_margins(self) -> Floats:
        return top_margins(self.logits)

    @cached_property
    def _unit(self) -> float:
        return float(self._top_margins.mean()) or 1.0

    @cached_property
    def _tilt_units(self) -> Floats:
        """With two classes, the penalty is then one on the change in log odds."""
        return np.asarray((np.arange(self.columns.shape[1]) < self.moved) * np.sqrt(0.5))


def _by_error(groups: Groups) -> Any:
    """groups × rows: what an error takes from each group's score."""
    costs = 1.0 if groups.error_costs is None else groups.error_costs
    return sparse.csr_array(groups.weighted * costs * (1 / groups.sizes[:, None]))


def _out_of_fold(fitted: Fitted, own_margins: Floats, rows: Rows) -> Floats:
    """The model's logits, with each row's true class where a fit that did not see it put it."""
    logits = np.array(fitted.correction.apply(rows.features, rows.logits), dtype=np.float64)
    logits[rows.all_rows, rows.labels] += own_margins - margins(logits.T, rows.labels)
    return logits


def _group_directions(rows: Rows, groups: Groups) -> tuple[Floats, Floats]:
    """Ridge regressions of membership within the classes (features × few), and the rows' centre.

    The rows have a variance of 1 along each.
    """
    basis, classes = principal_basis(rows.features), replace(rows, weights=None).class_groups
    centre = rows.features.mean(axis=0)
    points = ((rows.features - centre) @ basis.directions).astype(np.float64)
    within = points - classes.to_rows(classes.means(points.T)).T
    cells = Attributes.of_groups(rows, groups).cells
    shares = cells.sum(axis=1) / len(rows)
    is_part = (shares > 0) & (shares < 1 - 1e-6)
    links = (cells @ within)[is_part].T / np.sqrt((shares * (1 - shares))[is_part])
    gram = within.T @ within + _DIRECTION_PENALTY * len(rows) * np.eye(points.shape[1])
    slopes = np.linalg.solve(gram, links)
    _, sizes, axes = np.linalg.svd(points.std(axis=0)[:, None] * slopes, full_matrices=False)
    is_kept = sizes > max(_FAINT * sizes.max(initial=0), 1e-6)
    slopes = slopes @ axes[is_kept][:_DIRECTIONS].T
    directions = basis.directions @ (slopes / (points @ slopes).std(axis=0))
    return directions, centre @ directions
