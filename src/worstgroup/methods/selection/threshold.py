"""The class-threshold shift: one constant added to each class's logit.

On many real tasks this is most of the gain, so every repair shows it beside its result. The shifts
are hyperparameters, tried on the selection rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from worstgroup.core.correction import Correction, margins
from worstgroup.core.rows import Rows
from worstgroup.core.types import Floats
from worstgroup.methods.contract import Candidates, Fitted, Job, Method, Search, Settings

_THRESHOLDS = 200
_EQUALISING_STEPS = 30


@dataclass(frozen=True)
class ThresholdShift(Method):
    """Move the decision thresholds and nothing else. It has no options.

    Examples
    --------
    >>> method = ThresholdShift()  # for wg.repair(..., method=method)
    """

    def search(self, job: Job) -> Search:
        rows = job.rows
        return Search(shifts(rows), fitting_rows=rows.all_rows, selection_rows=rows.all_rows)


def shifts(rows: Rows) -> Iterator[Candidates]:
    if rows.n_classes > 2:
        return _equalise_recalls(rows)
    if not rows.goal.sets_threshold:
        return _sweep_threshold(rows)
    # Under any other goal, selection sets every candidate's threshold.
    unchanged = partial(_build, rows, np.zeros((1, 2)))
    return iter([Candidates(rows.base_margins[None], [{}], unchanged)])


def _sweep_threshold(rows: Rows) -> Iterator[Candidates]:
    log_odds = np.unique(rows.logits[:, 1] - rows.logits[:, 0])
    if len(log_odds) < 2:
        return
    between = np.unique(np.linspace(0, len(log_odds) - 2, _THRESHOLDS).round().astype(int))
    thresholds = (log_odds[between] + log_odds[between + 1]) / 2
    sign = (2 * rows.labels - 1).astype(np.float32)
    for batch in np.array_split(thresholds, max(len(thresholds) // 20, 1)):
        settings: list[Settings] = [{"logit shift": -float(each)} for each in batch]
        build = partial(_build, rows, np.outer(batch, [0.5, -0.5]))
        yield Candidates(rows.base_margins - np.outer(batch, sign), settings, build)


def _equalise_recalls(rows: Rows) -> Iterator[Candidates]:
    """Raise the classes that are missed more often than the rest, in shrinking steps."""
    sizes = np.bincount(rows.labels, rows.shares, rows.n_classes)
    bias, current = np.zeros(rows.n_classes), rows.base_margins
    typical = float(np.median(np.abs(current)))
    for step in range(1, _EQUALISING_STEPS + 1):
        hits = (current > 0) * rows.shares / rows.class_shares
        recall = np.bincount(rows.labels, hits, len(sizes))
        bias = bias + typical * (sizes > 0) * (recall[sizes > 0].mean() - recall) / np.sqrt(step)
        current = margins((rows.logits + bias.astype(np.float32)).T, rows.labels)
        yield Candidates(current[None], [{"steps": step}], partial(_build, rows, bias[None]))


def _build(rows: Rows, biases: Floats, index: int) -> Fitted:
    return Fitted(Correction(np.zeros((rows.n_classes, rows.features.shape[1])), biases[index]))
