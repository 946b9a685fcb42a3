"""Group DRO (Sagawa, Koh, Hashimoto and Liang 2020), for a head on frozen features.

    min over θ of  max over g of  L_g(θ) + K/√n_g  +  λ‖θ‖²

The published form takes thousands of minibatch steps. With so few parameters the problem is solved
outright, by the exponential method of multipliers: minimise a soft maximum of the group losses
around the current group weights, update those weights, and repeat. Groups may overlap.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
from scipy import special

from worstgroup.core.groups import Groups
from worstgroup.core.loss import Design
from worstgroup.core.options import Grid, PositiveGrid, as_grid
from worstgroup.core.solver import FINAL_TOLERANCE, SEARCH_TOLERANCE, minimise
from worstgroup.core.types import Floats
from worstgroup.methods.contract import (
    Candidates,
    Fitted,
    Job,
    Method,
    Search,
    Supervision,
    grid_settings,
)
from worstgroup.methods.fitting.cross_fit import PENALTIES, CrossFit, HeadSpace, head_ridge
from worstgroup.methods.fitting.weights import fitting_groups

ADJUSTMENTS = (0.0, 0.5, 1.5)
_MULTIPLIER_STEP = 10.0
_SEARCH_ROUNDS, _FINAL_ROUNDS = 2, 200
_DUALITY_GAP = 1e-5


def updated_log_weights(
    log_weights: Floats, losses: Floats, sizes: Floats, adjustment: float | Floats, step: float
) -> Floats:
    """q_g ← q_g · exp(η (L_g + K/√n_g)), normalised. In log space, no loss is too large."""
    raised = log_weights + step * _adjusted(losses, sizes, adjustment)
    return np.asarray(special.log_softmax(raised, axis=-1))


@dataclass(frozen=True)
class GroupDRO(Method):
    """Minimise the worst group's loss.

    Parameters
    ----------
    adjustment : float or sequence of float, default (0, 0.5, 1.5)
        K, which adds K/√n to the loss of a group of n rows.
    penalty : float or sequence of float
        The ridge penalty, as a share of the features' variance. By default, several are
        searched.

    Examples
    --------
    >>> method = GroupDRO(adjustment=1)  # for wg.repair(..., method=method)
    """

    supervision: ClassVar[Supervision] = "groups"
    adjustment: Grid = ADJUSTMENTS
    penalty: PositiveGrid = PENALTIES

    def search(self, job: Job) -> Search:
        return Search(self._candidates(job), job.rows.all_rows, job.rows.all_rows)

    def _candidates(self, job: Job) -> Iterator[Candidates]:
        groups, adjustments = fitting_groups(job.rows), as_grid(self.adjustment)
        fits = CrossFit.of(HeadSpace.of(job.rows), groups, job.rng)
        trains_on = np.tile(fits.trains_on, (len(adjustments), 1))
        by_fit = np.repeat(adjustments, len(fits.trains_on))[:, None]
        problem = DROProblem(fits.space.design, groups, trains_on, by_fit)
        state, penalties = problem.start(), np.sort(as_grid(self.penalty))[::-1]
        for done, penalty in enumerate(penalties.tolist()):
            job.progress("Searching Group DRO", done, len(penalties))
            ridge = fits.ridge(np.full(len(adjustments), penalty))
            state = problem.solve(ridge, state, _SEARCH_ROUNDS, SEARCH_TOLERANCE)
            settings = grid_settings("adjustment", adjustments, penalty=penalty)
            build = partial(_build, fits.space, groups, adjustments, penalty)
            yield Candidates(fits.heads(state[0]).margins, settings, build)


@dataclass(frozen=True)
class DROProblem:
    """A batch of Group DRO problems. Its state is (parameters, log group weights)."""

    design: Design
    groups: Groups
    trains_on: Floats  # batch × rows, 0 or 1
    adjustment: Floats  # batch × 1

    def start(self) -> tuple[Floats, Floats]:
        present = np.where(self.groups.totals(self.trains_on) > 0, 0.0, -np.inf)
        return self.design.zeros(len(present)), special.log_softmax(present, axis=1)

    def solve(
        self,
        ridge: Floats,
        state: tuple[Floats, Floats],
        rounds: int = _FINAL_ROUNDS,
        tolerance: float = FINAL_TOLERANCE,
    ) -> tuple[Floats, Floats]:
        parameters, log_weights = state
        totals = self.groups.totals(self.trains_on)
        sizes = np.where(totals > 0, totals, np.inf)
        for _ in range(rounds):
            curvature = self.design.curvature(parameters, self._row_weights(log_weights, sizes))
            loss = partial(self._soft_maximum, log_weights, sizes)
            parameters = minimise(loss, parameters, ridge, curvature, tolerance)
            losses = self._group_losses(self.design.losses(parameters), sizes)
            log_weights = updated_log_weights(
                log_weights, losses, sizes, self.adjustment, _MULTIPLIER_STEP
            )
            adjusted = _adjusted(losses, sizes, self.adjustment)
            gap = adjusted.max(axis=1) - np.vecdot(np.exp(log_weights), adjusted)
            if np.all(gap < _DUALITY_GAP):
                break
        return parameters, log_weights

    def _soft_maximum(
        self, log_weights: Floats, sizes: Floats, parameters: Floats
    ) -> tuple[Floats, Floats]:
        losses, residuals = self.design.fit_of(parameters)
        adjusted = _adjusted(self._group_losses(losses, sizes), sizes, self.adjustment)
        raised = log_weights + _MULTIPLIER_STEP * adjusted
        total = np.logaddexp.reduce(raised, axis=1)
        residuals *= self._row_weights(raised - total[:, None], sizes)[:, None]
        return total / _MULTIPLIER_STEP, self.design.pull_back(residuals)

    def _group_losses(self, losses: Floats, sizes: Floats) -> Floats:
        return self.groups.totals(losses * self.trains_on) / sizes

    def _row_weights(self, log_weights: Floats, sizes: Floats) -> Floats:
        weights = self.groups.to_rows(np.exp(log_weights) / sizes) * self.trains_on
        return weights.astype(self.design.columns.dtype)


def _adjusted(losses: Floats, sizes: Floats, adjustment: float | Floats) -> Floats:
    return np.asarray(losses + adjustment / np.sqrt(sizes))


def _build(space: HeadSpace, groups: Groups, grid: Floats, penalty: float, index: int) -> Fitted:
    problem = DROProblem(space.design, groups, np.ones((1, len(space.rows))), grid[[index], None])
    parameters, _ = problem.solve(head_ridge(space.design, penalty), problem.start())
    return space.fitted(parameters)
