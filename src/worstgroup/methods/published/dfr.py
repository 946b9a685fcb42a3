"""DFR: deep feature reweighting (Kirichenko, Izmailov and Wilson 2023).

Fit L1 logistic regression from scratch on group-balanced subsamples of standardised features, and
average the fits. The penalty is tuned on one half of the held-out rows against the other.

The halves are stratified by group, and features are standardised on the held-out rows, as the
authors' later code does. More than two classes are fitted one against the rest.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np

from worstgroup.core.correction import Correction
from worstgroup.core.options import Count, PositiveGrid, as_grid
from worstgroup.core.rows import Rows
from worstgroup.core.types import Floats, Mask
from worstgroup.methods.contract import (
    Candidates,
    Fitted,
    Job,
    Method,
    Search,
    Supervision,
    grid_settings,
)
from worstgroup.methods.fitting.weights import balanced_subsample, fitting_groups

INVERSE_PENALTIES = (1.0, 0.7, 0.3, 0.1, 0.07, 0.03, 0.01)
_ABSENT_CLASS_LOGIT = -30.0


@dataclass(frozen=True)
class DFR(Method):
    """Retrain the last layer on group-balanced subsamples.

    Parameters
    ----------
    inverse_penalty : float or sequence of float
        scikit-learn's C. By default, searched over the paper's grid.
    retrains : int, default 20
        How many subsamples the final head averages.

    Examples
    --------
    >>> method = DFR(retrains=5)  # for wg.repair(..., method=method)
    """

    supervision: ClassVar[Supervision] = "groups"
    inverse_penalty: PositiveGrid = INVERSE_PENALTIES
    retrains: Count = 20

    def search(self, job: Job) -> Search:
        rows, grid = job.rows, as_grid(self.inverse_penalty)
        splitter = rows.splitter(fitting_groups(rows).strata(), job.rng)
        tuning, fitting = splitter.part(rows.all_rows, 0.5)
        heads = next(_subsample_fits(rows.take(fitting), grid, job.rng))
        trials = Candidates.of(heads, rows.take(tuning), grid_settings("inverse_penalty", grid))
        trials = replace(trials, build=partial(self._build, job, grid))
        return Search([trials], rows.all_rows, tuning, refits=True)

    def _build(self, job: Job, grid: Floats, index: int) -> Fitted:
        heads, fits = [], _subsample_fits(job.rows, grid[[index]], job.rng)
        for done in range(self.retrains):
            job.progress("Retraining the head", done, self.retrains)
            heads += next(fits)
        return Fitted(Correction.average(heads))


def _subsample_fits(
    rows: Rows, inverse_penalties: Floats, rng: np.random.Generator
) -> Iterator[list[Correction]]:
    """A head for each penalty, on one fresh subsample after another."""
    mean, deviation = rows.features.mean(axis=0), rows.features.std(axis=0)
    # Rounding leaves a constant column a tiny deviation, which would blow its weight up.
    deviation[(deviation == 0) | (np.ptp(rows.features, axis=0) == 0)] = 1
    while True:
        drawn = balanced_subsample(rows, rng)
        standard = (rows.features[drawn] - mean) / deviation
        is_class = rows.labels[drawn, None] == np.arange(rows.n_classes)
        fits = (_lasso(standard, is_class, each) for each in inverse_penalties)
        yield [Correction(w / deviation, b - w @ (mean / deviation), scale=0.0) for w, b in fits]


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
