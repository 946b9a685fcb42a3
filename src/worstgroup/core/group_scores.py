"""Candidates' scores in each group, and in the worst.

A candidate is known by its margins (..., rows): the true class's logit less the best other one.
The groups say what counts, so the same functions serve every goal.
"""

import numpy as np
from scipy import special

from worstgroup.core.groups import Groups
from worstgroup.core.types import Floats

_SMOOTHING = 0.15  # of the mean margin
TYPICAL_VARIANCE = 0.15  # of one row's hit or miss, at about 80% accuracy


def by_group(margins: Floats, groups: Groups) -> Floats:
    return groups.means(groups.credit(margins > 0))


def worst(margins: Floats, groups: Groups) -> Floats:
    return np.asarray(by_group(margins, groups).min(axis=-1))


def soft_step(values: Floats) -> Floats:
    """The logistic function, several times faster than SciPy's, but coarse in its tails."""
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * values))


def smooth_hits(margins: Floats) -> Floats:
    """With part credit near the boundary, which lowers a small group's noise."""
    return soft_step(margins / smoothing(margins))


def smoothing(margins: Floats) -> Floats:
    return np.asarray(_SMOOTHING * np.abs(margins).mean(axis=-1, keepdims=True) + 1e-12)


def smooth_by_group(margins: Floats, groups: Groups) -> Floats:
    return groups.means(groups.credit(smooth_hits(margins)))


def smooth_worst(margins: Floats, groups: Groups) -> Floats:
    """A soft minimum: any group within noise of the worst may be it."""
    softness, scores = np.median(noise(groups)), smooth_by_group(margins, groups)
    return np.asarray(-softness * special.logsumexp(-scores / softness, axis=-1))


def noise(groups: Groups) -> Floats:
    """About the standard error of each group's score."""
    costs = 1 if groups.error_costs is None else groups.means(groups.error_costs**2)
    return np.asarray(np.sqrt(TYPICAL_VARIANCE * costs / groups.effective_sizes))
