"""A second opinion on a blank attribute, for when SSA's predictor learns the class instead.

The held-out rows' classes are known, so this predictor is told the class outright and sees only
how each row differs from its class's mean. It is tuned for calibration, not accuracy.
"""

import numpy as np

from worstgroup.core.loss import Design
from worstgroup.core.solver import solve_path
from worstgroup.core.splits import Splitter
from worstgroup.methods.details import Spread
from worstgroup.methods.fitting.cross_fit import HeadSpace

_PENALTIES = np.geomspace(3e-2, 3e-6, 9)
_CLASS_PENALTY = 1e-3
_FOLDS = 5
# A rare value's chance is spread thinly over many rows that lack it. Squaring gathers it.
_SHARPENING = 2


def attribute_posterior(space: HeadSpace, name: str, rng: np.random.Generator) -> Spread:
    rows, column = space.rows, space.rows.attributes[name]
    labelled, n_values = np.flatnonzero(column.known), len(column.values)
    probabilities = np.eye(n_values)[column.codes]
    if len(labelled) == len(rows) or n_values == 1:
        return Spread(column, probabilities)
    classes = rows.class_groups
    within = space.components.T - classes.to_rows(classes.means(space.components.T))
    columns = np.vstack([within, classes.membership.toarray()], dtype=np.float32)
    design = Design.of(columns, np.zeros((len(rows), n_values)), np.maximum(column.codes, 0))

    known = design.take(labelled)
    folds = Splitter(rows.labels[labelled] * n_values + known.labels, rng).folds(_FOLDS)
    weights = (folds != np.arange(_FOLDS + 1)[:, None]) / len(labelled)
    is_component = np.tile(np.arange(len(columns)) < len(within), (_FOLDS + 1, 1))
    ridges = (
        design.ridge(np.where(is_component, penalty, _CLASS_PENALTY)) for penalty in _PENALTIES
    )
    best = min(
        solve_path(known, weights, ridges),
        key=lambda fits: float(known.losses(fits)[folds, np.arange(len(folds))].mean()),
    )
    guessed = design.probabilities(_SHARPENING * best[-1:])[0].T
    return Spread(column, np.where(column.known[:, None], probabilities, guessed))
