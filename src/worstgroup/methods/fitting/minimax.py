"""Heads whose group weights are tuned until the groups' out-of-fold accuracies meet.

Group DRO evens out training losses. What counts is accuracy on new rows, which this evens out
directly. A small group's accuracy is noisy, so its weight is held closer to an equal share.
"""

import numpy as np
from scipy import special

from worstgroup.core import group_scores
from worstgroup.core.groups import Groups
from worstgroup.core.options import Grid, as_grid
from worstgroup.core.solver import WarmStart
from worstgroup.core.types import Floats
from worstgroup.methods.fitting.cross_fit import CrossFit, Heads
from worstgroup.methods.tuning import TUNING

_FIRST_RATE, _LONGEST_STEP = 2.0, 0.5
_STEPS_A_ROUND = 4


def minimax_heads(fits: CrossFit, groups: Groups, grid: Grid = TUNING.penalties) -> Heads:
    """For each penalty, the head with equal group weights and the one with tuned weights."""
    penalties = as_grid(grid)
    solutions = fits.path(fits.group_weights(groups), penalties)
    heads = equal = fits.heads(solutions)
    noise = group_scores.noise(groups)
    log_shares: Floats = np.zeros((len(penalties), len(groups)))
    rate, last_pull = np.full_like(log_shares, _FIRST_RATE), 0 * log_shares
    solver, ridge = WarmStart(fits.space.design, solutions), fits.ridge(penalties)
    for left in reversed(range(TUNING.steps)):
        shares = special.softmax(log_shares, axis=1)
        accuracy = group_scores.smooth_by_group(heads.margins, groups) - TUNING.caution * noise
        pull = -_centred(accuracy, shares) - TUNING.shrinkage * noise * _centred(log_shares, shares)
        # How strongly accuracy answers to weight varies a hundredfold between data sets.
        rate *= np.select([pull * last_pull < 0, pull * last_pull > 0], [0.5, 1.3], 1)
        log_shares = log_shares + np.clip(rate * pull, -_LONGEST_STEP, _LONGEST_STEP)
        last_pull = pull
        weights = fits.group_weights(groups, special.softmax(log_shares, axis=1)[:, None])
        # The weights will change again, so only the last fit need be finished.
        steps = _STEPS_A_ROUND if left else None
        heads = fits.heads(solver.solve(fits.shares(weights, len(penalties)), ridge, steps))
    return Heads.join([equal, heads])


def average_the_best(heads: Heads, groups: Groups) -> Heads:
    """Averaging the heads that are within noise of the best beats picking one of them."""
    closeness = TUNING.closeness * group_scores.noise(groups).max()
    return heads.blend(
        special.softmax(group_scores.smooth_worst(heads.margins, groups) / closeness)
    )


def _centred(values: Floats, shares: Floats) -> Floats:
    return np.asarray(values - np.vecdot(values, shares)[:, None])
