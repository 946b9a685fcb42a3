"""MARLA on Waterbirds with one change at a time: the rows that it fits, or their weights."""

from dataclasses import replace
from functools import cache

import numpy as np
from cases import figures
from sklearn.linear_model import LogisticRegression

import worstgroup as wg
from papers.marla_authors import parts
from papers.marla_tasks import birds
from worstgroup.core.loss import Basis
from worstgroup.core.rows import Rows
from worstgroup.core.solver import solve_path
from worstgroup.core.spectrum import Covariances
from worstgroup.methods.fitting.weights import error_weights, gamma_candidates
from worstgroup.methods.marla.method import VARIANCE_SHARES
from worstgroup.methods.marla.problem import PENALTIES


def _groups(case):
    return 2 * case.labels + case.attributes["place"].to_numpy()


def _rows(case):
    return Rows(case.labels, (0, 1), case.features, case.logits.astype(np.float32))


def _candidates(rows, weightings):
    """MARLA's search over ranks and penalties, for each weighting of the rows."""
    covariances = Covariances(rows.features)
    for weights in weightings:
        spectrum = covariances.spectrum(weights, share=VARIANCE_SHARES[-1])
        basis, ranks = Basis(spectrum.directions), [spectrum.rank_for(s) for s in VARIANCE_SHARES]
        design = rows.design(basis)
        unit = np.where(np.arange(design.rank) < np.array(ranks)[:, None], spectrum.total, np.inf)
        ridges = (design.ridge(penalty * unit) for penalty in PENALTIES)
        for batch in solve_path(design, weights[None], ridges):
            yield from (basis.correction(each, 2) for each in batch)


@cache
def _base(study, head, seed):
    """The frozen ResNet-50, with its barely penalised head or with scikit-learn's default one."""
    case = birds(study, "frozen", seed)
    if head == "Barely penalised":
        return case
    (train,) = parts(case, "train")
    model = LogisticRegression(max_iter=1000).fit(train.features, train.labels)
    return replace(case, logits=np.outer(model.decision_function(case.features), [-0.5, 0.5]))


def _erm(study, head, seed):
    (test,) = parts(_base(study, head, seed), "test")
    return figures(wg.audit(test.labels, test.logits.argmax(axis=1), test.attributes))


def _trial(study, head, source, by_group, seed):
    adapt, val, test = parts(_base(study, head, seed), "adapt", "val", "test")
    order = np.random.default_rng(seed).permutation(len(val.labels))
    half, judged = (val.take(each) for each in np.array_split(order, 2))
    groups = _groups(half)
    is_minority = np.isin(groups, (1, 2))
    # Keeping one in 19 of each minority gives the training rows' correlation of 95%.
    skewed = half.take(np.flatnonzero(~is_minority | (np.cumsum(is_minority) % 19 == 0)))
    fitted = {"adapt": adapt, "half": half, "skewed": skewed}[source]
    rows, groups = _rows(fitted), _groups(fitted)
    weightings = [error_weights(rows, gamma) for gamma in gamma_candidates(rows)]
    if by_group:
        weightings = [1 / (4 * np.bincount(groups)[groups])]

    def worst_class(candidate):
        hits = candidate.apply(judged.features, judged.logits).argmax(axis=1) == judged.labels
        return min(hits[judged.labels == label].mean() for label in (0, 1))

    correction = max(_candidates(rows, weightings), key=worst_class)
    predicted = correction.apply(test.features, test.logits).argmax(axis=1)
    return figures(wg.audit(test.labels, predicted, test.attributes))


def which_rows(study):
    """Waterbirds' `val` rows, unlike its training rows, are balanced by place within each class."""
    ways = {
        "The held-out fifth of train, as published": ("adapt", False),
        "The same rows, weighted by their true groups": ("adapt", True),
        "Half of `val`": ("half", False),
        "Half of `val`, thinned to train's correlation": ("skewed", False),
        "Half of `val`, weighted by the true groups": ("half", True),
    }
    heads = "Barely penalised", "Penalised"
    rows = [["Nothing (ERM)", *(study.over_seeds(f"head {h}", _erm, study, h) for h in heads)]]
    rows += [
        [name, *(study.over_seeds(f"fitted {h} {way}", _trial, study, h, *way) for h in heads)]
        for name, way in ways.items()
    ]
    study.table("marla-rows", ["The correction is fitted on", *(f"{h} head" for h in heads)], rows)


PARTS = (which_rows,)
