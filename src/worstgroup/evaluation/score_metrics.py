"""Ranking, detection and calibration metrics, which a high accuracy can hide."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from worstgroup.core.types import Floats, Ints, Mask, Value
from worstgroup.evaluation.calibration import CurvePoint, calibration_curve, calibration_error

_MOST_CURVES = 200
_BLOCK_CELLS = 1 << 22
_TILE_ROWS = 1024
_MOST_RANKED_CELLS = 1 << 27
_MOST_THREADS = 4

# The fields of `ScoreMetrics` that tables show, with their headings.
SCORE_HEADINGS = {
    "auroc": "AUROC",
    "auprc": "AUPRC",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "balanced_accuracy": "Balanced accuracy",
    "calibration_error": "Calibration error",
}


@dataclass(frozen=True)
class ScoreMetrics:
    """Metrics of the rows with one attribute value, or of all rows.

    With two classes they are of the positive one. With more, each figure is the mean over the
    classes present of that class against the rest.

    Attributes
    ----------
    attribute, value, size : str, label, int
        Which rows, and how many. The attribute is None for all rows, and the value if unknown.
    auroc, auprc : float or None
        The area under the ROC curve, and the average precision, of the scores.
    sensitivity, specificity : float or None
        Of the model's own decisions.
    balanced_accuracy : float
        The mean recall of the classes present.
    calibration_error : float or None
        The expected calibration error: of the risk with two classes, or else of the top class.
        Scores on a scale of their own, such as deciles, have none.
    calibration : tuple
        With two classes, the curve: each point has a mean `risk`, the share `observed`, and `size`.
    undefined : str or None
        Why any other figure is None.
    """

    attribute: str | None
    value: Value | None
    size: int
    auroc: float | None
    auprc: float | None
    sensitivity: float | None
    specificity: float | None
    balanced_accuracy: float
    calibration_error: float | None
    undefined: str | None
    calibration: tuple[CurvePoint, ...]

    @property
    def name(self) -> str:
        shown = "(unknown)" if self.value is None else self.value
        return "all rows" if self.attribute is None else f"{self.attribute} = {shown}"


class Part(NamedTuple):
    """Some rows to measure, and the attribute value that they share."""

    rows: Ints | slice
    size: int  # of the user's rows, of which each of these may stand for several
    attribute: str | None = None
    value: Value | None = None
    weights: Floats | None = None  # of these rows


@dataclass(frozen=True)
class Scores:
    """A model's raw scores: rows × classes, or rows × 1 for the second of two classes.

    Rows are ranked on these values: a softmax would round confident rows into ties.
    """

    values: Floats
    kind: Literal["logits", "probabilities", "points"] = "logits"
    positive: int = 1

    @property
    def n_classes(self) -> int:
        return max(self.values.shape[1], 2)

    def rising_with_positive(self) -> Floats:
        """One score per row, for two classes."""
        if self.values.shape[1] == 1:
            return self.values[:, 0] if self.positive else -self.values[:, 0]
        own, other = self.values[:, self.positive], self.values[:, 1 - self.positive]
        return own - other.astype(np.float64) if self.kind == "logits" else own

    def rankings(self, classes: Ints) -> Iterator[tuple[int, Floats]]:
        """For each class, a score that orders the rows as that class's probability does."""
        if self.n_classes == 2:
            yield self.positive, self.rising_with_positive()
            return
        block = np.empty((len(classes), len(self.values)), self.values.dtype)
        for start in range(0, len(self.values), _TILE_ROWS):  # a tile stays in the cache
            tile = slice(start, start + _TILE_ROWS)
            block[:, tile] = self.values[tile].take(classes, axis=1).T
        for label, column in zip(classes.tolist(), block, strict=True):
            if self.kind == "logits":
                top, total, odds = self._top_logits
                column -= total
                # Past a half, the log odds keep apart what the log probability rounds to 0.
                sure = np.flatnonzero((top == label) & (odds > 0))
                column[sure] = odds[sure]
            yield label, column

    def stated_probabilities(self) -> tuple[Ints, Floats] | None:
        """For each row a class and its probability: the positive of two, or else the likeliest."""
        if self.kind == "points":
            return None
        if self.n_classes == 2:
            risks = self.rising_with_positive()
            if self.kind == "logits":
                risks = special.expit(risks)
            elif self.values.shape[1] == 1 and not self.positive:
                risks = 1 + risks
            return np.full(len(risks), self.positive), risks
        if self.kind == "logits":
            return self._top_logits[0], special.expit(self._top_logits[2])
        top = self.values.argmax(axis=1)
        return top, self.values[np.arange(len(top)), top]

    @cached_property
    def _top_logits(self) -> tuple[Ints, Floats, Floats]:
        """The likeliest class, the log of the softmax's denominator, and that class's log odds."""
        parts, step = [], max((_BLOCK_CELLS >> 4) // self.n_classes, 1)
        for start in range(0, len(self.values), step):
            block = self.values[start : start + step].copy()
            rows, top = np.arange(len(block)), block.argmax(axis=1)
            best = block[rows, top]
            block[rows, top] = -np.inf
            second = np.maximum(block.max(axis=1), np.finfo(block.dtype).min)
            with np.errstate(divide="ignore", over="ignore"):
                block -= second[:, None]
                rest = second + np.log(np.exp(block, out=block).sum(axis=1))
                parts.append((top, np.logaddexp(best, rest), best - rest))
        top, total, odds = map(np.concatenate, zip(*parts, strict=True))
        return top, total, odds


def ranked_classes(labels: Ints, n_classes: int) -> Ints:
    """The classes whose rows are sorted: all that are present, or every few of very many."""
    present = np.flatnonzero(np.bincount(labels, minlength=n_classes))
    most = max(_MOST_RANKED_CELLS // len(labels), 100)
    return present[:: -(-len(present) // most)]


def score_metrics(
    labels: Ints, predicted: Ints, scores: Scores, parts: Sequence[Part]
) -> tuple[ScoreMetrics, ...]:
    """Detection is of `predicted`, the model's own decisions. The rest is of its scores."""
    own_labels = [labels[part.rows].astype(np.int32) for part in parts]
    stated, classes = scores.stated_probabilities(), ranked_classes(labels, scores.n_classes)

    def rank(some: Ints) -> list[list[tuple[float, float]]]:
        by_part: list[list[tuple[float, float]]] = [[] for _ in parts]
        for label, ranking in scores.rankings(some):
            for part, own, found in zip(parts, own_labels, by_part, strict=True):
                if 0 < len(positives := np.flatnonzero(own == label)) < len(own):
                    found.append(_ranking(ranking[part.rows], positives, part.weights))
        return by_part

    step = max(_BLOCK_CELLS // len(labels), 16)
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        some = np.split(classes, range(step, len(classes), step))
        blocks = pool.map(rank, some) if len(some) > 1 else map(rank, some)
        ranked = [list(chain(*found)) for found in zip(*blocks, strict=True)]
    has_curves = scores.n_classes == 2 and len(parts) <= _MOST_CURVES

    def measure(part: Part, own: Ints, found: list[tuple[float, float]]) -> ScoreMetrics:
        outcomes = stated and (stated[1][part.rows], stated[0][part.rows] == own, part.weights)
        return ScoreMetrics(
            part.attribute,
            part.value,
            part.size,
            _mean([auroc for auroc, _ in found]),
            _mean([auprc for _, auprc in found]),
            *_detection(own, predicted[part.rows], scores, part.weights),
            outcomes and calibration_error(*outcomes),
            undefined=None if found else "these rows hold only one class",
            calibration=calibration_curve(*outcomes, part.size) if outcomes and has_curves else (),
        )

    return tuple(map(measure, parts, own_labels, ranked))


def _detection(
    labels: Ints, predicted: Ints, scores: Scores, weights: Floats | None
) -> tuple[float | None, float | None, float]:
    """Sensitivity, specificity and balanced accuracy."""
    correct, each = predicted == labels, np.ones(len(labels)) if weights is None else weights
    # Of two classes, an invalid answer is the wrong one. Of more, it is none.
    given = 1 - labels if scores.n_classes == 2 else predicted
    actual, hits = (np.bincount(labels, w, scores.n_classes) for w in (each, each * correct))
    is_false_alarm = ~correct & (given >= 0)
    false_alarms = np.bincount(given[is_false_alarm], each[is_false_alarm], scores.n_classes)
    present, size = np.flatnonzero(actual), actual.sum()
    positives = [scores.positive] if scores.n_classes == 2 else present.tolist()
    return (
        _mean([hits[c] / actual[c] for c in positives if actual[c]]),
        _mean([1 - false_alarms[c] / (size - actual[c]) for c in positives if actual[c] < size]),
        float(np.mean(hits[present] / actual[present])),
    )


def _mean(values: list[float]) -> float | None:
    return float(np.mean(values)) if values else None


def _ranking(scores: Floats, positive_rows: Ints, weights: Floats | None) -> tuple[float, float]:
    """AUROC and average precision, from where each positive falls among the negatives."""
    if weights is not None:
        is_positive = np.bincount(positive_rows, minlength=len(scores)) > 0
        places, precisions = placements(scores, is_positive, weights)
        auroc, auprc = np.average([places, precisions], axis=1, weights=weights * is_positive)
        return float(auroc), float(auprc)
    positives, n_negatives = np.sort(scores[positive_rows]), len(scores) - len(positive_rows)
    ordered = np.compress(scores >= positives[0], scores)  # few, if the model is any good
    ordered.sort()
    n_lower = len(scores) - len(ordered)
    first, last = positives.searchsorted(positives), positives.searchsorted(positives, "right")
    below = n_lower + ordered.searchsorted(positives) - first
    not_above = n_lower + ordered.searchsorted(positives, "right") - last
    auroc = (below + not_above).mean() / (2 * n_negatives)
    found = len(positives) - first
    return float(auroc), float(np.mean(found / (found + n_negatives - below)))


def placements(scores: Floats, is_positive: Mask, weights: Floats) -> tuple[Floats, Floats]:
    """The share of the other class that each row is rightly ranked against, and its precision."""
    _, ranks = np.unique(scores, return_inverse=True)
    positives, negatives = (
        np.bincount(ranks, weights * side) for side in (is_positive, ~is_positive)
    )
    found, raised = (np.cumsum(each[::-1])[::-1] for each in (positives, negatives))
    beats, beaten = 1 - (raised - negatives / 2) / raised[0], (found - positives / 2) / found[0]
    return np.where(is_positive, beats[ranks], beaten[ranks]), (found / (found + raised))[ranks]
