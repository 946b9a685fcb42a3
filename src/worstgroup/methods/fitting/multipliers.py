"""One fit for every goal: a logistic head on weighted rows, with a multiplier for each group.

The best rule predicts the class k with the largest Σ_g λ_g · P(k, group g | x) / size of g, plus a
multiplier times each limit's own term. A head is fitted to those payoffs. Then the multipliers of
the groups that do worst out of fold are raised, as is that of any limit that is exceeded.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse, special

from worstgroup.core import group_scores
from worstgroup.core.goal import Limit
from worstgroup.core.loss import Design
from worstgroup.core.solver import WarmStart, solve_path
from worstgroup.core.types import Floats, dense
from worstgroup.methods.fitting.cross_fit import N_FOLDS, CrossFit, Heads
from worstgroup.methods.fitting.objective import Attributes, Objective
from worstgroup.methods.selection.cost import CostLimit, point_size
from worstgroup.methods.selection.limits import Limits, ThresholdTuner
from worstgroup.methods.tuning import TUNING

_FIRST_RATE, _LONGEST_STEP, _SOLVER_STEPS = 2.0, 0.5, 4
_LIMIT_GAIN = 10.0  # a limit's slack is a few points at most, and a gap between groups many
_EXCESS_PRICE = 3.0  # of a point beyond a limit, in points of the worst group
_MOST_CELLS = 64


class Multipliers:
    """The logarithms of the groups' and limits' multipliers, each with a step size of its own."""

    def __init__(self, logs: Floats) -> None:
        self.logs, self._rates, self._last = logs, np.full_like(logs, _FIRST_RATE), 0 * logs

    def follow(self, pull: Floats) -> None:
        # How strongly a score answers to its multiplier varies a hundredfold between data sets.
        self._rates *= np.select([pull * self._last < 0, pull * self._last > 0], [0.5, 1.3], 1)
        self.logs = self.logs + np.clip(self._rates * pull, -_LONGEST_STEP, _LONGEST_STEP)
        self._last = pull


class GoalFit:
    """Fits heads to a goal under several settings, and averages the best ones out of fold.

    A setting is a penalty, and how far a row counts by its label and not by the probabilities of
    its classes. Labels serve wide features with tiny groups, and probabilities serve noisy labels.
    `known` are attributes that do not depend on the label, and so may sharpen those probabilities.
    """

    def __init__(self, fits: CrossFit, objective: Objective, known: Attributes | None) -> None:
        self._fits, self._objective, rows = fits, objective, fits.space.rows
        self._is_label = np.eye(rows.n_classes, dtype=np.float32)[:, rows.labels]
        # Of very many classes, each group is too small to tune its multiplier on.
        is_tuned = len(rows) * rows.n_classes <= 2 * TUNING.most_cells
        settings = np.array([each for each in TUNING.settings if is_tuned or each[0] == 1])
        self._steps, self._by_labels = TUNING.steps * is_tuned, settings[:, 0, None, None]
        soft = class_probabilities(fits, known) if is_tuned else self._is_label[None]
        mixed = soft + self._by_labels[..., None].astype(np.float32) * (self._is_label - soft)
        self._mass = mixed * (rows.shares * fits.trains_on[:, None]).astype(np.float32)
        out_of_fold = soft[fits.folds % len(soft), :, rows.all_rows].T
        self._expected = replace(objective, mass=(out_of_fold * rows.shares).astype(np.float32))
        self._groups = Multipliers(np.zeros((len(settings), *objective.is_judged.shape)))
        self._solved: Floats | None = None
        self._solver = WarmStart(fits.space.design)
        # A class's coefficients meet only its own share of the loss.
        self._ridge = fits.ridge(settings[:, 1] * 2 / rows.n_classes)

    def heads(self, *, is_priced: bool) -> list[Heads]:
        """The best head at any cost, and before it the best within the limit on cost.

        If `is_priced`, a cost below the limit counts against a head too, as it will in selection.
        """
        rows = self._objective.rows
        free, cost = self._best(Limits(rows), TUNING.overall_weight), CostLimit.of(rows)
        if cost is None or rows.goal.ratio_limit or not self._steps:
            return [free]
        limits = Limits(rows, cost.limit)
        if _slacks(limits, free.margins)[0, -1] > 2 * TUNING.tolerance * is_priced:
            return [free]
        return [self._best(limits, max(cost.price * is_priced, TUNING.overall_weight)), free]

    def _best(self, limits: Limits, price: float) -> Heads:
        """A point of the overall figure is worth `price` points of the worst group's."""
        rows, objective = limits.rows, self._objective
        unit = limits.each[0].bound if rows.goal.ratio_limit else point_size(rows)
        bounds = Multipliers(np.zeros((len(self._mass), len(limits.each))))
        overall = price * _payoffs(limits, Limit("overall figure", 0))
        by_limit = np.reshape([_payoffs(limits, each) for each in limits.each], (-1, len(overall)))

        def fitted(steps: int | None) -> Heads:
            payoffs = objective.payoffs(objective.shares(self._groups.logs))
            if rows.goal.ratio_limit:  # accuracy comes first, and the multipliers even the rates
                return self._fitted(self._at_own_rate + TUNING.ratio_reach * payoffs, steps)
            shared = overall + TUNING.first_multiplier * np.exp(bounds.logs) @ by_limit
            return self._fitted(payoffs + shared[..., None], steps)

        # The limit on cost comes second, when the groups' multipliers are already near theirs.
        is_second = limits.cost is not None
        first = heads = fitted(2 * _SOLVER_STEPS if is_second else None)
        for left in reversed(range(self._steps * 3 // 5 if is_second else self._steps)):
            self._groups.follow(self._pull(heads) / unit)
            bounds.follow(-_LIMIT_GAIN * _slacks(limits, heads.margins) / unit)
            heads = fitted(_SOLVER_STEPS if left else None)  # only the last need be finished
        return self._average(heads if is_second else Heads.join([first, heads]), limits, price)

    @cached_property
    def _at_own_rate(self) -> Floats:
        """The payoffs (classes × 1) under which as many rows are selected as the model selects."""
        rows = self._objective.rows
        rate = rows.mean((rows.base_margins > 0) == rows.is_positive)
        risks = self._expected.mass[rows.positive] / np.maximum(rows.shares, 1e-30)
        threshold = np.quantile(risks, 1 - rate, weights=rows.shares, method="inverted_cdf")
        return np.array([[2 * threshold], [2 - 2 * threshold]][:: 2 * rows.positive - 1])

    def _average(self, heads: Heads, limits: Limits, price: float) -> Heads:
        """Averaging the heads that are within noise of the best is steadier than picking one."""
        rows, objective = limits.rows, self._objective
        if rows.n_classes == 2 and rows.goal.sets_threshold:
            heads = at_best_threshold(heads)
        rates = limits.rates(heads.margins > 0)
        values = objective.value(heads.margins) + price * rates["overall figure"]
        values += _EXCESS_PRICE * np.sum(limits.shortfalls(rates), axis=0)
        if limits.cost is None:
            first = objective.worst(objective.scores_of(heads.margins))[:, 0]
            values += _EXCESS_PRICE * np.minimum(first - objective.least, 0)
        closeness = TUNING.closeness * objective.value_noise + 1e-9
        return heads.blend(special.softmax(values / closeness))

    def _pull(self, heads: Heads) -> Floats:
        """Towards the worse groups. A small group's score is noisy, so it is held near its like."""
        objective, logs = self._objective, self._groups.logs
        width = group_scores.smoothing(heads.margins)[..., None]
        decisions = special.softmax(heads.class_logits / width, axis=1)
        scores, expected = objective.scores(decisions), self._expected.scores(decisions)
        scores += TUNING.expected_share * (1 - self._by_labels) * (expected - scores)
        shares, noise = objective.shares(logs), objective.noise
        own = objective.attributes.less_margins(objective.centred(logs, shares))
        held = TUNING.shrinkage * noise * own
        return np.asarray(-objective.centred(scores - TUNING.caution * noise, shares) - held)

    def _fitted(self, payoffs: Floats, steps: int | None) -> Heads:
        """The heads whose probabilities are nearest to `payoffs` (settings × classes × rows)."""
        design, is_label = self._fits.space.design, self._is_label
        targets = (payoffs[:, None].astype(np.float32) * self._mass).reshape(-1, *is_label.shape)
        targets -= np.minimum(targets.min(axis=1, keepdims=True), 0)  # only differences matter
        if self._objective.rows.goal.ratio_limit and self._solved is not None:
            # That rule is far from linear in the log odds, so fit it where it decides.
            distances = np.abs(design.logits(self._solved))
            targets *= 0.05 + np.exp(-2 * distances / distances.mean(axis=-1, keepdims=True))
        targets /= np.maximum(targets.sum(axis=(1, 2), keepdims=True), 1e-30)
        weights = targets.sum(axis=1)
        gaps = is_label * weights[:, None] - targets
        tilt = design.pull_back(gaps[:, 1:] if design.outputs == 1 else gaps)
        self._solved = self._solver.solve(weights, self._ridge, steps, tilt)
        return self._fits.heads(self._solved)


def class_probabilities(fits: CrossFit, known: Attributes | None) -> Floats:
    """P(class | features, known attributes) by each fit: fits × classes × rows."""
    design, rows = fits.space.design, fits.space.rows
    cells = np.zeros((0, len(rows)), np.float32)
    if known is not None:
        cells = sparse.vstack([known.margins.T @ known.cells, known.cells], "csr")
        cells = dense(cells[np.argsort(-cells.sum(axis=1), kind="stable")[:_MOST_CELLS]])
    design = Design(np.vstack([cells, design.columns]), design.offset, design.labels)

    def ridge(penalty: float) -> Floats:
        by_column = np.full((N_FOLDS + 1, design.rank), penalty)
        by_column[:, : len(cells)] = by_column[:, -1] = 0.3 / len(rows)
        return design.ridge(by_column, on_scale=1e-5)

    path = list(
        solve_path(design, fits.shares(rows.shares, 1), map(ridge, TUNING.probability_penalties))
    )
    best = min(
        path, key=lambda found: design.losses(found)[fits.folds, rows.all_rows] @ rows.shares
    )
    return design.probabilities(best).astype(np.float32)


def _slacks(limits: Limits, margins: Floats) -> Floats:
    """batch × limits."""
    rates = limits.rates(margins > 0)
    return np.array([each.slack(rates[each.rate]) for each in limits.each]).T.reshape(
        len(margins), -1
    )


def _payoffs(limits: Limits, limit: Limit) -> Floats:
    """What a right decision adds to a limit's slack, for a row of each class."""
    rows = limits.rows
    if rows.n_classes > 2:
        priors = np.maximum(np.bincount(rows.labels, rows.shares, rows.n_classes), 1e-12)
        is_plain = limit.rate == "accuracy" or rows.goal.measure.is_per_class
        return np.ones(len(priors)) if is_plain else 1 / priors / len(priors)
    # About any point at which precision is on its bound; the other rates are linear.
    point = limits.sides[0].sum() * np.array([limit.bound, 1 - limit.bound]) / 2
    nudged = point[:, None] + 1e-6 * np.array([[0, 1, 0], [0, 0, -1]])
    at, by_positive, by_negative = limit.slack(limits.rates_from(*nudged)[limit.rate])
    return np.array(
        [(by_negative - at) / 1e-6, (by_positive - at) / 1e-6][:: 2 * rows.positive - 1]
    )


def at_best_threshold(heads: Heads) -> Heads:
    """For two classes, under a goal that decides where the threshold lies."""
    rows = heads.space.rows
    tuner, sign = ThresholdTuner(Limits(rows), rows.counted(rows.groups)), 2 * rows.positive - 1
    return heads.shifted(np.array([[-sign * tuner.best(sign * each[0])] for each in heads.logits]))


def frontier(start: Heads, heads: Sequence[Heads]) -> Heads:
    """Blends from `start` through each of `heads` in turn."""
    return Heads.join([a.towards(b) for a, b in zip([start, *heads], heads, strict=False)])
