"""Candidate attributes, for when none is named: ranges of columns and principal components."""

from collections import Counter

import numpy as np

from worstgroup.core.types import Mask
from worstgroup.methods.fitting.cross_fit import Heads
from worstgroup.methods.fitting.objective import Attributes, Objective
from worstgroup.methods.group_inference.collapse import CollapseCheck
from worstgroup.methods.group_inference.hyperplanes import Hyperplane, potential
from worstgroup.methods.tuning import TUNING


def plausible_attributes(
    check: CollapseCheck, shifted: Heads
) -> tuple[list[Hyperplane], Attributes | None]:
    """Each weighs what its worst group could gain over `shifted`. The heaviest come first."""
    rows, (planes, flags) = check.rows, plausible_planes(check)
    stacked = np.array(flags, dtype=np.float32).reshape(len(flags), len(rows))
    _, gains, discount = potential(shifted, check.best, flags, TUNING.smallest_group)
    if planes and not rows.goal.measure.is_per_class:  # the gap between the two sides
        sides = Objective.by_labels(rows, Attributes.of_flags(rows, stacked, gains))
        is_judged = sides.is_judged.reshape(-1, 2).all(axis=1)
        gaps = np.ptp(sides.scores_of(shifted.margins[0]).reshape(-1, 2), axis=1)
        # Every range of a column that carries signal has a gap, so they share one column's weight.
        counts = Counter(plane.weight.tobytes() for plane in planes)
        discount = 1 / np.array([counts[plane.weight.tobytes()] for plane in planes])
        gains = gaps * is_judged / discount.mean()
    weights = np.maximum(gains, 0) * discount / max(len(planes), 1)
    if not weights.any():
        return [], None
    heaviest = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
    return [planes[j] for j in heaviest], Attributes.of_flags(rows, stacked, weights)


def plausible_planes(check: CollapseCheck) -> tuple[list[Hyperplane], list[Mask]]:
    """At quantiles of the columns that the scores follow most, and of leading components."""
    if check.is_collapsed or check.has_many_classes:
        return [], []
    space = check.fits.space
    rows, logits = space.rows, check.rescaled.logits[0]
    follows = np.abs((logits - logits.mean(axis=1, keepdims=True)) @ rows.features).max(axis=0)
    deviations = rows.features.std(axis=0)
    follows = np.divide(follows, deviations, out=np.zeros_like(follows), where=deviations > 0)
    columns = np.argsort(-follows, kind="stable")[: TUNING.columns]
    axes = np.zeros((len(columns), len(follows)), dtype=np.float32)
    axes[np.arange(len(columns)), columns] = 1
    axes = np.vstack([axes, space.basis.directions.T[: TUNING.components]])
    planes, flags = [], []
    for axis, values in zip(axes, axes @ rows.features.T, strict=True):
        if len(lower := values[values < values.max()]):
            # No plane lies at the top, so a flag that is nearly always on is still split.
            places = np.minimum(np.quantile(values, TUNING.quantiles, method="lower"), lower.max())
            for place in np.unique(places):
                planes.append(Hyperplane(axis, np.full(rows.n_classes, -place)))
                flags.append(values > place)
    return planes, flags
