"""Class scores: check them, tell probabilities from logits, and turn either into logits."""

from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from worstgroup.core.errors import InputError, require_choice
from worstgroup.core.types import Floats, Mask
from worstgroup.inputs.arrays import as_array, as_numbers

ScoreKind: TypeAlias = Literal["logits", "probabilities"]

# A probability of exactly 0 would give an infinite loss, and so an infinite weight.
SMALLEST_PROBABILITY = 1e-7
# Below that floor, logits still fall by this slope, so that the rows keep their order.
TAIL_SLOPE = 1e-6
ROUNDING = 1e-6
NO_ANSWER = -100.0  # every class's score, in a row that a judge did not answer
_MOSTLY, _SUSPICIOUSLY_MANY = 0.9, 0.6
_SOME_LIKELY = 0.02
_FEW_VALUES = 5
_LARGEST_LOGIT = 1e12
# A class that trails by this much, and by this many typical margins, was masked, as with -1e9.
MASKED_GAP, MASKED_MARGINS = 1000.0, 300.0
# So was one at a floor, such as an API's -100: a narrow band of gaps, far beyond all the others.
_LOWEST_FLOOR, _FLOOR_JUMP, _FLOOR_BAND = 30.0, 2.5, 1.3

_SAY_WHICH = (
    "If they are logits or probabilities, say which with score_kind= (--score-kind). If they are "
    "on a scale of their own, give the threshold= (--threshold) at or above which a row is "
    "positive."
)


def as_scores(data: Any, name: str) -> Floats:
    """rows × classes, or rows × 1 for the second of two classes."""
    if (array := as_array(data, name)).dtype == np.float16:
        # As they are printed, since half precision's 0.2 lies below any other 0.2.
        distinct, places = np.unique(array, return_inverse=True)
        array = distinct.astype(str).astype(np.float32)[places].reshape(array.shape)
    scores = as_numbers(array, name)
    scores = scores[:, None] if scores.ndim == 1 else scores
    if scores.ndim != 2 or scores.shape[1] == 0:
        raise InputError(f"{name} must be rows × classes, but its shape is {scores.shape}.")
    best = scores.max(axis=1)
    unusable = np.isnan(best) | np.isposinf(best) | (np.isneginf(best) & (scores.shape[1] > 1))
    if unusable.any():
        raise InputError(
            f"{name} is missing or infinite in row {int(unusable.argmax())} (counting from 0). "
            "Fill in or drop that row."
        )
    return scores


def margins_of(scores: Floats) -> Floats:
    """For two classes, one finite score per row that rises with the second."""
    finite = np.nan_to_num(scores.astype(float), posinf=1e30, neginf=-1e30)
    return np.asarray(finite[:, 0] if scores.shape[1] == 1 else np.diff(finite)[:, 0])


def unanswered(scores: Floats) -> Mask:
    """The rows where an API gave no class a log-probability, so that all are at its floor."""
    best = scores.max(axis=1)
    return np.asarray(
        (best <= -_LOWEST_FLOOR) & (best == scores.min(axis=1)) & (scores.shape[1] > 1)
    )


def are_probabilities(scores: Floats) -> bool:
    return _within_unit(scores) and (scores.shape[1] == 1 or _rows_sum_to(scores, 1))


def detect_kind(scores: Floats, stated: str | None = None) -> ScoreKind:
    if stated is not None:
        require_choice("score kind", stated, get_args(ScoreKind))
        if stated == "logits":
            return "logits"
        _require_within_unit(scores)
        return "probabilities"
    low, high, is_single = scores.min(), scores.max(), scores.shape[1] == 1
    if low >= -ROUNDING and high <= 1 + ROUNDING:
        if is_single or _rows_sum_to(scores, 1):
            return "probabilities"
        raise InputError(f"The scores lie in [0, 1], but a row's do not sum to 1. {_SAY_WHICH}")
    if not is_single and np.allclose(scores.sum(axis=1), 1, atol=1e-4):
        raise InputError(
            "Each row of scores sums to 1, but they leave [0, 1]: XGBoost gives 1 − margin beside "
            "the margin under a raw objective. Pass the second column alone, or set score_kind= "
            "(--score-kind)."
        )
    if low >= 0 and _rows_sum_to(scores, 100):
        raise InputError("The scores look like percentages. Divide them by 100.")
    if low >= -ROUNDING and is_single:
        raise InputError(
            f"The scores run from {low:.3g} to {high:.3g}, so they are neither probabilities nor, "
            f"it seems, logits. {_SAY_WHICH}"
        )
    if _are_mostly_probabilities(scores):
        raise InputError(
            f"Most scores look like probabilities, but they run from {low:.3g} to {high:.3g}. Fix "
            f"any that stand for a missing value. {_SAY_WHICH}"
        )
    if is_single and high <= 0 and np.mean(scores > np.log(0.5)) > _SOME_LIKELY:
        raise InputError(
            "No score is above 0, and many are near it, so they may be log-probabilities. Pass "
            f"their exponentials. {_SAY_WHICH}"
        )
    if is_single and np.mean((scores >= 0) & (scores <= 1)) > _SUSPICIOUSLY_MANY:
        raise InputError(
            f"Most scores lie in [0, 1], but not all, so their kind is unclear. {_SAY_WHICH}"
        )
    return "logits"


def to_logits(
    scores: Floats,
    kind: ScoreKind,
    typical_margin: float | None = None,
    floor_gap: float | None = None,
) -> Floats:
    """Finite logits, rows × classes. With `typical_margin`, a mask acts as minus infinity does."""
    scores = scores.astype(np.float64, copy=False) if scores.shape[1] <= 2 else scores
    if kind == "probabilities":
        _require_within_unit(scores)
        both = np.hstack([1 - scores, scores]) if scores.shape[1] == 1 else scores
        logs = np.log(np.maximum(both, np.finfo(both.dtype).tiny))
        floor = float(np.log(SMALLEST_PROBABILITY))
        return np.maximum(logs, floor + TAIL_SLOPE * (logs - floor))
    logits = np.hstack([-scores, scores]) / 2 if scores.shape[1] == 1 else scores
    reach = masked_gap(typical_margin, floor_gap)
    if max(logits.max(), -logits.min()) < min(reach / 2, _LARGEST_LOGIT):
        return logits
    with np.errstate(invalid="ignore", over="ignore"):
        gaps = np.where(np.isposinf(logits), 0, logits.max(axis=1, keepdims=True) - logits)
    is_masked = gaps >= reach
    far = max(-float(np.log(SMALLEST_PROBABILITY)), 4 * (typical_margin or 0))
    logits = np.where(is_masked.any(axis=1, keepdims=True), -np.where(is_masked, far, gaps), logits)
    if not np.abs(logits).max() <= _LARGEST_LOGIT:
        raise InputError("Some scores are beyond ±1e12, too large to fit on. Rescale them.")
    return logits


def masked_gap(typical_margin: float | None, floor_gap: float | None) -> float:
    """A class whose logit trails the best by this much is masked."""
    if typical_margin is None:
        return np.inf
    return floor_gap or max(MASKED_GAP, MASKED_MARGINS * typical_margin)


def floor_gap(scores: Floats) -> float | None:
    """A gap to the best logit that parts those at a floor from all others, if there is a floor."""
    with np.errstate(invalid="ignore", over="ignore"):
        gaps = (
            np.abs(scores) if scores.shape[1] == 1 else scores.max(axis=1, keepdims=True) - scores
        )
    gaps = np.unique(gaps[(gaps > 0) & (gaps < MASKED_GAP)])
    if not len(gaps):
        return None
    start = np.searchsorted(gaps, gaps[-1] / _FLOOR_BAND)
    is_floor = start and gaps[start] >= max(_LOWEST_FLOOR, _FLOOR_JUMP * gaps[start - 1])
    return float(gaps[start] + gaps[start - 1]) / 2 if is_floor else None


def typical_margin(scores: Floats, floor_gap: float | None = None) -> float:
    """The lower quartile of the best logit's margin. Masks, even on most rows, leave it alone."""
    if scores.shape[1] == 1:
        margins = np.abs(scores[:, 0])
    else:
        second, best = np.partition(scores, -2, axis=1)[:, -2:].astype(np.float64).T
        margins = best - second
    margins = margins[(margins < (floor_gap or np.inf)) & (margins > 0)]
    return float(np.quantile(margins, 0.25, method="lower")) if len(margins) else 1.0


def _are_mostly_probabilities(scores: Floats) -> bool:
    sample = scores[:: max(scores.size // 1_000_000, 1)]
    fits = np.asarray(((sample >= -0.01) & (sample <= 1.01)).all(axis=1))
    if scores.shape[1] > 1:
        fits[fits] = np.abs(sample[fits].sum(axis=1) - 1) < 0.02
    # One value outside, however common, marks a missing value, such as -999.
    is_marked = len(np.unique(sample[~fits])) == 1 and len(np.unique(sample[fits])) > _FEW_VALUES
    return bool(fits.mean() >= _MOSTLY or is_marked)


def _within_unit(scores: Floats) -> bool:
    return bool(scores.min() >= -ROUNDING and scores.max() <= 1 + ROUNDING)


def _require_within_unit(scores: Floats) -> None:
    if not _within_unit(scores):
        raise InputError(
            f"Expected probabilities, but the scores run from {scores.min():.3g} to "
            f"{scores.max():.3g}. Pass the same kind of score throughout."
        )


def _rows_sum_to(scores: Floats, total: float) -> bool:
    # Each column of a file may have been rounded to two decimals.
    slack = total * min(0.005 * scores.shape[1] + 1e-6, 0.1)
    return scores.shape[1] > 1 and bool(np.abs(scores.sum(axis=1) - total).max() <= slack)
