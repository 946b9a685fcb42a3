"""Figures for periods whose outcomes are pending, from scores that are calibrated in each group.

Each row counts once for every class, by its probability of that class, as in NannyML's CBPE. This
sees a change in the rows that come, and is blind to one in how outcomes follow from them.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from worstgroup.core.types import Floats
from worstgroup.evaluation.monitoring.log import Log

MOST_CLASSES = 20
_FEWEST_ROWS, _MOST_ROWS, _MOST_VALUES = 200, 200_000, 100
_KNOTS = (0.1, 0.35, 0.65, 0.9)
_LOWEST_LOGIT = -12.0


def probabilities(log: Log, *, is_calibrated: bool) -> Floats | None:
    """Of each class, for every row. None if there are too few outcomes to learn them from.

    They are learnt on the latest settled periods that hold as many rows as the baseline.
    """
    known, n_classes = log.observed, log.rows.n_classes
    sizes = known.count()
    wanted = max(sizes[: log.n_baseline].sum(), 10 * _FEWEST_ROWS)
    known = known.where((sizes[::-1].cumsum()[::-1] - sizes < wanted)[known.periods])
    if len(known.rows) < _FEWEST_ROWS or np.ptp(known.rows.labels) == 0 or n_classes > MOST_CLASSES:
        if not is_calibrated or log.scores is None or n_classes != 2:
            return None
        risks = log.scores.rising_with_positive()
        return np.column_stack([1 - risks, risks] if log.rows.positive else [risks, 1 - risks])

    from sklearn.linear_model import LogisticRegression  # scikit-learn is slow to import

    known = known.take(known.rows.all_rows[:: len(known.rows) // _MOST_ROWS + 1])
    model = LogisticRegression(max_iter=500).fit(
        _terms(known, known), known.rows.labels, known.rows.shares * known.rows.count()
    )
    found = np.zeros((len(log.rows), n_classes))
    found[:, model.classes_] = model.predict_proba(_terms(log, known))
    return found


def expected(log: Log, probabilities: Floats) -> Log:
    """The rows once for each class, as a part of a row that has that label."""
    n_rows, n_classes = probabilities.shape
    log = replace(log, scores=None).take(np.tile(np.arange(n_rows), n_classes))
    counts = np.maximum(probabilities.T.ravel(), 1e-9)
    counts = counts if log.rows.counts is None else counts * log.rows.counts
    labels = np.repeat(np.arange(n_classes), n_rows)
    return replace(log, rows=replace(log.rows, labels=labels, counts=counts, subjects=None))


def _terms(log: Log, known: Log) -> Floats:
    """A broken line in the score, and for each attribute value a level and a slope of its own."""
    lines, usual = _lines(log), _lines(known)
    lines = np.clip(lines, usual.min(axis=0), usual.max(axis=0))
    lines, usual = (
        (each - usual.mean(axis=0)) / (usual.std(axis=0) + 1e-9) for each in (lines, usual)
    )
    terms = [lines, np.eye(log.rows.n_classes)[log.predicted]]
    if is_single := lines.shape[1] == 1:
        terms.append(np.maximum(lines - np.quantile(usual, _KNOTS), 0))
    for name, column in log.rows.attributes.items():
        commonest = np.argsort(-known.rows.attributes[name].counts(), kind="stable")[:_MOST_VALUES]
        flags = column.codes[:, None] == commonest
        terms += [flags, flags * lines] if is_single else [flags]
    return np.hstack(terms)


def _lines(log: Log) -> Floats:
    """The scores as log odds or log probabilities. With none, the decisions stand in."""
    scores = log.scores
    if scores is None:
        return np.eye(log.rows.n_classes)[log.predicted][:, 1:]
    values: Floats = np.nan_to_num(scores.values.astype(float), posinf=1e30, neginf=-1e30)
    if scores.kind == "probabilities":
        both = np.hstack([1 - values, values]) if values.shape[1] == 1 else values
        values = np.log(np.maximum(both, 1e-30))
    if values.shape[1] == 1:
        return values
    logs: Floats = np.maximum(special.log_softmax(values, axis=1), _LOWEST_LOGIT)
    return np.diff(logs) if values.shape[1] == 2 else logs
