"""DFR: deep feature reweighting (Kirichenko, Izmailov and Wilson 2023).

Fit L1 logistic regression from scratch on group-balanced subsamples of standardised features, and
average the fits. The penalty is tuned on one half of the held-out rows against the other.

The halves are stratified by group, and features are standardised on the held-out rows, as the
authors' later code does. More than two classes are fitted one against the rest.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from worstgroup.core.correction import Correction, margins
from worstgroup.core.types import Floats, Mask
from worstgroup.data.splits import stratified_part
from worstgroup.methods.base import (
    Candidates,
    Fitted,
    Job,
    Method,
    Search,
    Supervision,
    as_grid,
    require_count,
    require_grid,
)
from worstgroup.methods.group_balanced import balanced_subsample, fitting_groups
from worstgroup.methods.held_out import HeldOut

INVERSE_PENALTIES = (1.0, 0.7, 0.3, 0.1, 0.07, 0.03, 0.01)
_ABSENT_CLASS_LOGIT = -30.0


@dataclass(frozen=True)
class DFR(Method):
    """Retrain the last layer on group-balanced subsamples.

    Parameters
    ----------
    inverse_penalty : scikit-learn's C. Default: searched over the paper's grid.
    retrains : how many subsamples the final head averages.
    """

    supervision: ClassVar[Supervision] = "groups"
    inverse_penalty: float | Sequence[float] = INVERSE_PENALTIES
    retrains: int = 20

    def __post_init__(self) -> None:
        require_grid("inverse_penalty", self.inverse_penalty, 1e-9)
        require_count("retrains", self.retrains)

    def search(self, job: Job) -> Search:
        rows, grid = job.rows, as_grid(self.inverse_penalty)
        tuning, fitting = stratified_part(
            rows.all_rows, fitting_groups(rows).strata(), 0.5, job.rng, rows.subjects
        )
        half, other = rows.take(fitting), rows.take(tuning)
        logits = [
            head.apply(other.features, other.logits).T
            for head in _fit_subsample(half, grid, job.rng)
        ]
        candidates = Candidates(
            margins(np.stack(logits), other.labels),
            [{"inverse_penalty": value} for value in grid.tolist()],
            partial(self._build, job, grid),
        )
        return Search([candidates], rows.all_rows, tuning)

    def _build(self, job: Job, grid: Floats, index: int) -> Fitted:
        heads = []
        for done in range(self.retrains):
            job.progress("Retraining the head", done, self.retrains)
            heads += _fit_subsample(job.rows, grid[[index]], job.rng)
        return Fitted(Correction.average(heads))


def _fit_subsample(
    rows: HeldOut, inverse_penalties: Floats, rng: np.random.Generator
) -> list[Correction]:
    drawn = balanced_subsample(rows, rng)
    mean, deviation = rows.features.mean(axis=0), rows.features.std(axis=0)
    # Rounding leaves a constant column a tiny deviation, which would blow its weight up.
    deviation[(deviation == 0) | (np.ptp(rows.features, axis=0) == 0)] = 1
    standard, labels = (rows.features[drawn] - mean) / deviation, rows.labels[drawn]
    heads = []
    for inverse_penalty in inverse_penalties:
        weight, bias = _lasso(
            standard, labels[:, None] == np.arange(rows.n_classes), inverse_penalty
        )
        heads.append(Correction(weight / deviation, bias - weight @ (mean / deviation), scale=0.0))
    return heads


def _lasso(features: Floats, is_class: Mask, inverse_penalty: float) -> tuple[Floats, Floats]:
    from sklearn.exceptions import ConvergenceWarning  # scikit-learn is slow to import
    from sklearn.linear_model import LogisticRegression

    n_classes = is_class.shape[1]
    weight, bias = np.zeros((n_classes, features.shape[1])), np.zeros(n_classes)
    model = LogisticRegression(C=inverse_penalty, l1_ratio=1, solver="liblinear", random_state=0)
    for code in [1] if n_classes == 2 else range(n_classes):
        if is_class[:, code].any() and not is_class[:, code].all():
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                model.fit(features, is_class[:, code])
            weight[code], bias[code] = model.coef_[0], model.intercept_[0]
        elif not is_class[:, code].any():
            bias[code] = _ABSENT_CLASS_LOGIT
    return weight, bias
