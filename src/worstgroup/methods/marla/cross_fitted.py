"""MARLA, cross-fitted inside the principal components so that it averages with other heads."""

import numpy as np

from worstgroup.core.loss import Design
from worstgroup.core.solver import solve_path
from worstgroup.core.spectrum import Covariances
from worstgroup.core.types import Floats
from worstgroup.methods.fitting.cross_fit import CrossFit, Heads
from worstgroup.methods.fitting.weights import error_weights, gamma_candidates

_GAMMAS = 3
_VARIANCE_SHARE = 0.9
_PENALTIES = np.geomspace(1e-1, 1e-4, 4)
_INTERCEPT_PENALTY = 1e-5


def marla_heads(fits: CrossFit, *, class_balanced: bool) -> Heads:
    """One head for each γ and penalty. The basis depends on labels, so each fold has its own."""
    rows, covariances = fits.space.rows, Covariances(fits.space.components)
    solutions = []
    for gamma in gamma_candidates(rows, _GAMMAS):
        weights = error_weights(rows, gamma, class_balanced=class_balanced) * fits.trains_on
        by_fit = [_path(fits.space.design, covariances, row) for row in weights]
        solutions.append(np.stack(by_fit, axis=1))
    return fits.heads(np.concatenate(solutions))


def _path(design: Design, covariances: Covariances, weights: Floats) -> Floats:
    """penalties × parameters, the latter on all of the design's columns."""
    if not weights.any():
        return design.zeros(len(_PENALTIES))
    spectrum = covariances.spectrum(weights, share=_VARIANCE_SHARE)
    rotation = np.zeros((len(spectrum.values) + 1, design.rank), dtype=np.float32)
    rotation[:-1, :-1], rotation[-1, -1] = spectrum.directions.T, 1
    narrow = Design(rotation @ design.columns, design.offset, design.labels)
    by_column = np.outer(_PENALTIES * (spectrum.total or 1), np.ones(narrow.rank))
    by_column[:, -1] = _INTERCEPT_PENALTY
    ridges = narrow.ridge(by_column)[:, None]
    path = np.concatenate(list(solve_path(narrow, (weights / weights.sum())[None], ridges)))
    return design.mapped(path, rotation)
