"""Impute missing attributes twice, so that the heads must do well on both sets of groups."""

import numpy as np

from worstgroup.core.groups import Groups
from worstgroup.core.loss import Design
from worstgroup.core.solver import solve_path
from worstgroup.methods.details import Imputation
from worstgroup.methods.fitting.cross_fit import N_FOLDS, HeadSpace
from worstgroup.methods.group_inference.hyperplanes import flag_groups
from worstgroup.methods.group_inference.mixture import hidden_attributes
from worstgroup.methods.ssa.spreading import spread_attribute, with_imputed
from worstgroup.methods.tuning import TUNING


def imputed_groups(
    space: HeadSpace, rng: np.random.Generator
) -> tuple[Groups, dict[str, Imputation]]:
    rows = space.rows
    imputed = {name: spread_attribute(space, name, rng) for name in rows.attributes}
    second = {name: attribute_posterior(space, name, rng) for name in rows.attributes}
    hard, soft = with_imputed(rows, imputed, soft=False), with_imputed(rows, second, soft=True)
    return Groups.union([hard.groups, soft.groups, *_confirmed_cluster(space)]), imputed


def _confirmed_cluster(space: HeadSpace) -> list[Groups]:
    """A hidden cluster that the labelled rows show to be an attribute. All rows have placed it."""
    rows = space.rows
    for plane in hidden_attributes(space):
        flag = plane.flag(rows.features, rows.labels)
        for column in rows.attributes.values():
            table = np.zeros((2, len(column.values)))
            np.add.at(table, (flag[column.known].astype(int), column.codes[column.known]), 1)
            agrees = table.max(axis=1).sum() >= TUNING.least_agreement * table.sum()
            if agrees and np.ptp(table.argmax(axis=1)) and table.sum(axis=1).min() >= 5:
                return [flag_groups(rows, flag)]
    return []


def attribute_posterior(space: HeadSpace, name: str, rng: np.random.Generator) -> Imputation:
    """A second opinion on an attribute, for when SSA's predictor learns the class instead.

    The held-out rows' classes are known, so this predictor is told the class outright and sees only
    how each row differs from its class's mean. It is tuned for calibration, not accuracy.
    """
    rows, column = space.rows, space.rows.attributes[name]
    labelled, n_values = np.flatnonzero(column.known), len(column.values)
    probabilities = np.eye(n_values)[column.codes]
    if len(labelled) == len(rows) or n_values == 1:
        return Imputation(column, probabilities)
    classes = rows.class_groups
    within = space.components.T - classes.to_rows(classes.means(space.components.T))
    columns = np.vstack([within, classes.membership.toarray()], dtype=np.float32)
    design = Design.of(columns, np.zeros((len(rows), n_values)), np.maximum(column.codes, 0))

    known = design.take(labelled)
    strata = rows.labels[labelled] * n_values + known.labels
    folds = rows.splitter(strata, rng, labelled).folds(N_FOLDS)
    weights = (folds != np.arange(N_FOLDS + 1)[:, None]) / len(labelled)
    is_component = np.tile(np.arange(len(columns)) < len(within), (N_FOLDS + 1, 1))
    ridges = (
        design.ridge(np.where(is_component, penalty, 1e-3))
        for penalty in np.geomspace(*TUNING.posterior_penalties, 9)
    )
    best = min(
        solve_path(known, weights, ridges),
        key=lambda fits: float(known.losses(fits)[folds, np.arange(len(folds))].mean()),
    )
    guessed = design.probabilities(TUNING.sharpening * best[-1:])[0].T
    return Imputation(column, np.where(column.known[:, None], probabilities, guessed))
