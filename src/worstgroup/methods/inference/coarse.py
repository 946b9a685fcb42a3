"""Quick guesses at a shortcut. Each maps the held-out rows to one yes-or-no flag a row."""

import numpy as np

from worstgroup.core.spectrum import Covariances
from worstgroup.core.types import Floats, Mask
from worstgroup.methods.error_weights import error_weights, gamma_candidates
from worstgroup.methods.heads import HeadSpace

_CLUSTERED_COMPONENTS = 32
_ERROR_DIRECTIONS = 8
_LLOYD_STEPS = 20


def weak_probe_errors(space: HeadSpace) -> Mask:
    """Wrong under the nearest class mean, which is a linear probe with the heaviest penalty."""
    classes = space.rows.class_groups
    means = classes.means(space.components.T)
    nearest = (space.components @ means - (means**2).sum(axis=0) / 2).argmax(axis=1)
    return np.asarray(nearest != classes.strata())


def feature_clusters(space: HeadSpace) -> Mask:
    """2-means in the leading components, with the classes weighted equally."""
    classes = space.rows.class_groups
    return _two_means(
        space.components[:, :_CLUSTERED_COMPONENTS], classes.spread(1 / classes.sizes)
    )


def error_clusters(space: HeadSpace) -> Mask:
    """2-means in MARLA's error-weighted subspace."""
    return _two_means(*error_subspace(space))


def error_subspace(space: HeadSpace) -> tuple[Floats, Floats]:
    """The rows along MARLA's leading directions, centred, and the weights that define them."""
    gammas = gamma_candidates(space.rows)
    weights = error_weights(space.rows, gammas[len(gammas) // 3], class_balanced=True)
    spectrum = Covariances(space.components).spectrum(weights, rank=_ERROR_DIRECTIONS)
    points = space.components @ spectrum.directions
    return points - weights @ points, weights


def _two_means(points: Floats, weights: Floats) -> Mask:
    """Started from a cut across the first coordinate, so it needs no seed."""
    flag = points[:, :1].sum(axis=1) > np.average(points[:, :1].sum(axis=1), weights=weights)
    for _ in range(_LLOYD_STEPS):
        if not (weights[flag].any() and weights[~flag].any()):
            break
        on, off = (np.average(points, axis=0, weights=weights * side) for side in (flag, ~flag))
        flag = (points - (on + off) / 2) @ (on - off) > 0
    return np.asarray(flag)
