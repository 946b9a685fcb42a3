"""Row weights."""

import numpy as np

from worstgroup.core.types import Floats, Ints

_NEGLIGIBLE_MASS = 1e-4


def normalise_log_weights(log_weights: Floats) -> Floats:
    """Weights that sum to 1 along the last axis, finite however large the logs are."""
    weights = np.exp(log_weights - log_weights.max(axis=-1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def effective_sample_size(weights: Floats) -> Floats:
    return np.asarray(weights.sum(axis=-1) ** 2 / (weights**2).sum(axis=-1))


def weighty_rows(weights: Floats) -> Ints:
    """All rows but the lightest, which together hold a negligible share of the weight."""
    return np.flatnonzero(weights > _NEGLIGIBLE_MASS * weights.sum() / len(weights))
