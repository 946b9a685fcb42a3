"""Row weights from the base model's error probability: μᵢ ∝ exp(γ(1 − pᵢ))."""

import numpy as np

from worstgroup.core.moments import effective_sample_size, normalise_log_weights
from worstgroup.core.types import Floats
from worstgroup.methods.held_out import HeldOut

_GAMMA_RANGE = np.geomspace(0.1, 1e5, 49)
_FEWEST_EFFECTIVE_ROWS = 10


def error_weights(rows: HeldOut, gamma: float, *, class_balanced: bool = False) -> Floats:
    log_weights = gamma * (1 - rows.true_class_probability)
    if class_balanced:
        log_weights -= np.log(np.bincount(rows.labels)[rows.labels])
    return normalise_log_weights(log_weights)


def gamma_candidates(rows: HeldOut, count: int = 7) -> Floats:
    """Values of γ whose effective sample sizes run from most rows down to the worst errors.

    Useful values of γ span five orders of magnitude between data sets; these sizes do not.
    """
    error = 1 - rows.true_class_probability
    sizes = effective_sample_size(normalise_log_weights(np.outer(_GAMMA_RANGE, error)))
    n_errors = np.count_nonzero(rows.base_margins <= 0)
    largest = 0.8 * len(rows)
    # Tied probabilities put a floor under the size, which no γ can pass.
    smallest = min(max(0.15 * n_errors, _FEWEST_EFFECTIVE_ROWS, 1.05 * sizes[-1]), largest)
    targets = np.geomspace(largest, smallest, count)
    log_gammas = np.interp(-np.log(targets), -np.log(sizes), np.log(_GAMMA_RANGE))
    return np.unique([float(f"{gamma:.2g}") for gamma in np.exp(log_gammas)])
