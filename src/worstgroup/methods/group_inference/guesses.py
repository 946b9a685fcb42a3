"""Quick guesses at a shortcut, each one yes-or-no flag a row, and the groups that a flag makes."""

import numpy as np

from worstgroup.core.columns import Column
from worstgroup.core.groups import Groups, cross
from worstgroup.core.rows import Rows
from worstgroup.core.types import Floats, Mask
from worstgroup.methods.fitting.cross_fit import HeadSpace

_CLUSTERED_COMPONENTS = 32
_LLOYD_STEPS = 20
SMALLEST_CELL = 10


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
        space.components[:, :_CLUSTERED_COMPONENTS], classes.to_rows(1 / classes.sizes)
    )


def error_clusters(space: HeadSpace) -> Mask:
    """2-means in MARLA's error-weighted subspace."""
    return _two_means(*space.error_subspace)


def _two_means(points: Floats, weights: Floats) -> Mask:
    """Started from a cut across the first coordinate, so it needs no seed."""
    flag = points[:, :1].sum(axis=1) > np.average(points[:, :1].sum(axis=1), weights=weights)
    for _ in range(_LLOYD_STEPS):
        if not (weights[flag].any() and weights[~flag].any()):
            break
        on, off = (np.average(points, axis=0, weights=weights * side) for side in (flag, ~flag))
        flag = (points - (on + off) / 2) @ (on - off) > 0
    return np.asarray(flag)


def cells(rows: Rows, flag: Mask) -> Groups:
    """Class × flag. A class stays whole if either part would be too small to learn from."""
    flagged = np.bincount(rows.labels, flag, rows.n_classes)
    smaller = np.minimum(flagged, np.bincount(rows.labels, minlength=rows.n_classes) - flagged)
    codes = (flag & (smaller >= SMALLEST_CELL)[rows.labels]).astype(np.int32)
    return cross(rows.label_column, {"inferred": Column((False, True), codes)}).usable()
