"""Ranking, detection and calibration metrics, which a high accuracy can hide."""

from dataclasses import dataclass

import numpy as np

from worstgroup.core.types import Floats, Ints, Mask, Value

_CALIBRATION_BINS = 15


@dataclass(frozen=True)
class ScoreMetrics:
    """Metrics of the rows with one attribute value, or of all rows when `attribute` is None.

    With two classes the second is the positive one. With more, each figure is the mean over the
    classes present of that class against the rest. `undefined` says why a figure is None.
    """

    attribute: str | None
    value: Value | None
    size: int
    auroc: float | None
    auprc: float | None
    sensitivity: float | None
    specificity: float | None
    balanced_accuracy: float
    calibration_error: float
    undefined: str | None = None

    @property
    def name(self) -> str:
        shown = "(unknown)" if self.value is None else self.value
        return "all rows" if self.attribute is None else f"{self.attribute} = {shown}"


def score_metrics(
    labels: Ints, probabilities: Floats, attribute: str | None = None, value: Value | None = None
) -> ScoreMetrics:
    size, n_classes = probabilities.shape
    predicted = probabilities.argmax(axis=1)
    correct = predicted == labels
    actual = np.bincount(labels, minlength=n_classes)
    hits = np.bincount(labels[correct], minlength=n_classes)
    false_alarms = np.bincount(predicted[~correct], minlength=n_classes)
    present = np.flatnonzero(actual)
    positives = [1] if n_classes == 2 else present.tolist()
    odds = _log_odds(probabilities, predicted)
    ranked = [_ranking(labels == c, odds[:, c]) for c in positives if 0 < actual[c] < size]
    return ScoreMetrics(
        attribute,
        value,
        size,
        auroc=_mean([auroc for auroc, _ in ranked]),
        auprc=_mean([auprc for _, auprc in ranked]),
        sensitivity=_mean([hits[c] / actual[c] for c in positives if actual[c]]),
        specificity=_mean(
            [1 - false_alarms[c] / (size - actual[c]) for c in positives if actual[c] < size]
        ),
        balanced_accuracy=float(np.mean(hits[present] / actual[present])),
        calibration_error=_calibration_error(probabilities[np.arange(size), predicted], correct),
        undefined=None if ranked else "these rows hold only one class",
    )


def _mean(values: list[float]) -> float | None:
    return float(np.mean(values)) if values else None


def _log_odds(probabilities: Floats, predicted: Ints) -> Floats:
    """Ranks rows as the probabilities do, but keeps apart the confident ones that round to 1."""
    is_top = predicted[:, None] == np.arange(probabilities.shape[1])
    beside_top = probabilities.sum(axis=1, where=~is_top, keepdims=True)
    rest = np.where(is_top, beside_top, 1 - probabilities)
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(probabilities) - np.log(rest))


def _ranking(is_positive: Mask, scores: Floats) -> tuple[float, float]:
    """AUROC and average precision, from where each positive falls among the sorted negatives."""
    positives, negatives = np.sort(scores[is_positive]), np.sort(scores[~is_positive])
    below = np.searchsorted(negatives, positives, side="left")
    not_above = np.searchsorted(negatives, positives, side="right")
    auroc = (below + not_above).mean() / (2 * len(negatives))
    found = len(positives) - np.searchsorted(positives, positives, side="left")
    return float(auroc), float(np.mean(found / (found + len(negatives) - below)))


def _calibration_error(confidence: Floats, correct: Mask) -> float:
    """Expected calibration error of the top class, over bins of equal width."""
    bins = np.minimum((confidence * _CALIBRATION_BINS).astype(int), _CALIBRATION_BINS - 1)
    return float(np.abs(np.bincount(bins, weights=correct - confidence)).sum() / len(bins))
