"""Each row's probability of each value of an attribute that only some rows have.

A few labels cannot fit a direction among hundreds of features, but they can tell which of a few
hundred directions is the right one. So there are several logistic models of the attribute, and
each counts by its prior and by how well it predicts the labelled rows out of fold. A model reads
the class, at most one axis (that of a hidden cluster, or a column), and the
principal components under a penalty, which may be infinite.
"""

import numpy as np
from scipy import special

from worstgroup.core.loss import Design
from worstgroup.core.solver import solve_path
from worstgroup.core.types import Floats, Ints
from worstgroup.methods.details import Imputation
from worstgroup.methods.fitting.cross_fit import N_FOLDS, HeadSpace
from worstgroup.methods.group_inference.mixture import hidden_attributes
from worstgroup.methods.tuning import TUNING

_AXES = 4  # the others would have almost no weight


def impute(space: HeadSpace, name: str, rng: np.random.Generator) -> Imputation:
    rows, column = space.rows, space.rows.attributes[name]
    labelled, n_values = np.flatnonzero(column.known), len(column.values)
    given = np.eye(n_values)[column.codes]
    if len(labelled) == len(rows) or n_values == 1:
        return Imputation(column, given)
    axes, log_priors = _likeliest_axes(space, labelled, given[labelled])
    classes = rows.class_groups
    # Told the class outright, a model cannot mistake it for the attribute.
    within = space.components.T - classes.to_rows(classes.means(space.components.T))
    blocks = [axes, classes.membership.toarray(), np.ones(len(rows)), within]
    columns = np.vstack(blocks, dtype=np.float32)
    design = Design.of(columns, np.zeros((len(rows), n_values)), np.maximum(column.codes, 0))

    known, n_models = design.take(labelled), len(axes) + 1
    strata = rows.labels[labelled] * n_values + known.labels
    folds = rows.splitter(strata, rng, labelled).folds(N_FOLDS)
    weights = np.tile(folds != np.arange(N_FOLDS + 1)[:, None], (n_models, 1)) / len(labelled)

    def ridge(variance: float) -> Floats:
        variances = np.full((n_models, len(columns)), TUNING.class_variance)
        variances[:, : len(axes)] = TUNING.axis_variance * np.eye(n_models, len(axes))
        variances[:, -len(within) - 1] = TUNING.axis_variance
        variances[:, len(columns) - len(within) :] = variance
        with np.errstate(divide="ignore"):
            return design.ridge(np.repeat(1 / (len(labelled) * variances), N_FOLDS + 1, axis=0))

    fits = np.vstack(list(solve_path(known, weights, map(ridge, TUNING.component_variances))))
    losses = known.losses(fits).reshape(-1, N_FOLDS + 1, len(labelled))
    evidence = -losses[:, folds, np.arange(len(labelled))].sum(axis=1)
    shares = special.softmax(evidence + np.resize([*log_priors, 0], len(evidence)))
    average = (shares @ fits[N_FOLDS :: N_FOLDS + 1])[None].astype(np.float32)
    guessed = design.probabilities(average)[0].T
    return Imputation(column, np.where(column.known[:, None], given, guessed))


def _likeliest_axes(space: HeadSpace, labelled: Ints, values: Floats) -> tuple[Floats, Floats]:
    """Standardised (axes × rows), with their log priors. Each kind is as likely as no axis."""
    rows = space.rows
    clusters = [plane.height(rows.features, rows.labels) for plane in hidden_attributes(space)]
    kinds = [np.reshape(clusters, (-1, len(rows))), rows.features.T]
    log_priors = np.concatenate([np.full(len(kind), -np.log(len(kind) or 1)) for kind in kinds])
    both = np.hstack([*(kind[:, labelled].T for kind in kinds), values]).astype(np.float64)
    classes = np.eye(rows.n_classes)[rows.labels[labelled]]
    both -= classes @ np.linalg.lstsq(classes, both)[0]
    both /= np.linalg.norm(both, axis=0) + 1e-9
    explained = ((both[:, : len(log_priors)].T @ both[:, len(log_priors) :]) ** 2).max(axis=1)
    evidence = -len(labelled) / 2 * np.log(1.001 - explained)
    best = np.argsort(-(evidence + log_priors), kind="stable")[:_AXES]
    every = [axis for kind in kinds for axis in kind]
    axes = np.array([every[j] for j in best], dtype=np.float64)
    axes -= axes.mean(axis=1, keepdims=True)
    return axes / (axes.std(axis=1, keepdims=True) + 1e-9), log_priors[best]
