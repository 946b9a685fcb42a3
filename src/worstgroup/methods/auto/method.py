"""`auto` itself, and its search when some attributes are known."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from worstgroup.core.groups import Groups
from worstgroup.core.loss import Design
from worstgroup.core.solver import solve_path
from worstgroup.core.splits import Splitter
from worstgroup.methods.auto.no_attributes import search_without_attributes
from worstgroup.methods.contract import Job, Method, Scorer, Search, Supervision
from worstgroup.methods.details import Spread
from worstgroup.methods.fitting.cross_fit import MAX_RANK, STRENGTHS, CrossFit, Heads, HeadSpace
from worstgroup.methods.fitting.minimax import PENALTIES, average_the_best, minimax_heads
from worstgroup.methods.marla.cross_fitted import marla_heads
from worstgroup.methods.marla.method import MARLA
from worstgroup.methods.ssa.spreading import filled, spread_attribute

# Cross-fitting costs rows × classes. Past this, rows are sampled or, with many classes, MARLA runs.
_CROSS_FITTED_CELLS, _MOST_CLASSES = 120_000, 20
_CROSS_FITTED_PRODUCTS = 8_000_000  # rows × classes × components
# For the second opinion on a blank attribute.
_POSTERIOR_PENALTIES = np.geomspace(3e-2, 3e-6, 9)
_CLASS_PENALTY = 1e-3
_FOLDS = 5
# A rare value's chance is spread thinly over many rows that lack it. Squaring gathers it.
_SHARPENING = 2


@dataclass(frozen=True)
class Auto(Method):
    """Cross-fit a few kinds of head on whatever is known of the groups, and average the best.

    It has no options.

    Examples
    --------
    >>> import worstgroup as wg
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(600, weights=[0.8], random_state=0)
    >>> wg.repair(X, y, method=Auto()).method
    'auto'
    """

    supervision: ClassVar[Supervision] = "any"

    def most_rows(self, width: int, n_classes: int) -> int:
        most = super().most_rows(width, n_classes)
        if n_classes > _MOST_CLASSES:
            return most
        products = _CROSS_FITTED_PRODUCTS // min(max(width, 1), MAX_RANK)
        return min(most, min(_CROSS_FITTED_CELLS, products) // n_classes)

    def search(self, job: Job) -> Search:
        # A sample keeps extra rows of its small groups, so its size alone must not decide.
        n_classes = job.rows.n_classes
        if n_classes > _MOST_CLASSES and len(job.rows) * n_classes > _CROSS_FITTED_CELLS:
            return MARLA(intercept=True).search(job)
        space = HeadSpace.of(job.rows)
        if not job.rows.attributes:
            return search_without_attributes(job, space)
        if job.rows.has_all_attributes.all():
            return _with_groups(job, space, job.rows.groups, "worst group")
        return _with_few_attributes(job, space)


def _with_few_attributes(job: Job, space: HeadSpace) -> Search:
    rows = job.rows
    job.progress("Spreading attributes", 0, 3)
    spreads = {name: spread_attribute(space, name, job.rng) for name in rows.attributes}
    second = {name: attribute_posterior(space, name, job.rng) for name in rows.attributes}
    groups = Groups.union(
        [filled(rows, spreads, soft=False).groups, filled(rows, second, soft=True).groups]
    )
    search = _with_groups(job, space, groups, "worst spread group", labelled=rows.groups)
    return replace(search, spreads=spreads)


def _with_groups(
    job: Job, space: HeadSpace, groups: Groups, rule: str, labelled: Groups | None = None
) -> Search:
    job.progress("Fitting heads", 1, 3)
    groups = groups.covering(job.rows.class_groups)
    fits = CrossFit.of(space, groups, job.rng)
    members = [minimax_heads(fits, groups), marla_heads(fits, class_balanced=False)]
    if labelled is not None and len(labelled):
        members.append(fits.heads(fits.path(fits.group_weights(labelled), PENALTIES)))
    scorer = Scorer(rule, groups, tuple(job.rows.attributes), smooth=True)
    blends = average_the_best(Heads.join(members), groups).blends()
    return blends.search("strength", STRENGTHS.round(2), scorer)


def attribute_posterior(space: HeadSpace, name: str, rng: np.random.Generator) -> Spread:
    """A second opinion on a blank attribute, for when SSA's predictor learns the class instead.

    The held-out rows' classes are known, so this predictor is told the class outright and sees only
    how each row differs from its class's mean. It is tuned for calibration, not accuracy.
    """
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
        design.ridge(np.where(is_component, penalty, _CLASS_PENALTY))
        for penalty in _POSTERIOR_PENALTIES
    )
    best = min(
        solve_path(known, weights, ridges),
        key=lambda fits: float(known.losses(fits)[folds, np.arange(len(folds))].mean()),
    )
    guessed = design.probabilities(_SHARPENING * best[-1:])[0].T
    return Spread(column, np.where(column.known[:, None], probabilities, guessed))
