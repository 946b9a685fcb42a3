"""What a base model's scores looked like, so that a run can tell another model's from them."""

from dataclasses import dataclass

import numpy as np

from worstgroup.core.correction import Head
from worstgroup.core.errors import InputError
from worstgroup.core.types import Floats
from worstgroup.models.scores import are_probabilities

_BATCH, _FEWEST_SEEN, _FEWEST_AVERAGED = 20, 100, 20
_OUTSIDE, _INSIDE = 0.25, 0.05  # shares of a batch
_POINTS = 10  # scores that never came nearer to 0 are on a scale of their own
_UNCLIPPED = 10  # logits within this of each other survive being stored as probabilities
_SAME_KIND = (
    "Pass the same kind of score, from the model that was repaired. For a new model, repair "
    "again. If these rows are just unusual, open the run with check_scores=False "
    "(--no-check-scores)."
)


@dataclass(frozen=True)
class ScoreRange:
    """The range of the logit margin on `size` rows: minimum, 1st and 99th percentiles, maximum."""

    ends: tuple[float, float, float, float]
    size: int

    @classmethod
    def of(cls, logits: Floats) -> "ScoreRange":
        low, first, last, high = np.quantile(_margins(logits), [0, 0.01, 0.99, 1]).tolist()
        return cls((low, first, last, high), len(logits))

    def require_like(self, scores: Floats, logits: Floats, *, takes_probabilities: bool) -> None:
        """A batch may be any rows, even the riskiest few, so it must be far off to be refused."""
        low, first, last, high = self.ends
        values, width = np.unique(_margins(logits)), high - low
        is_batch = len(values) >= _BATCH and self.size >= _FEWEST_SEEN
        has_other_values = scores.shape[1] > 1 or first < 0 or last > 1
        if (
            not takes_probabilities
            and len(values) >= _BATCH
            and has_other_values
            and are_probabilities(scores)
        ):
            raise InputError(
                f"These scores are probabilities, and the repair's were not. {_SAME_KIND}"
            )
        beyond = np.maximum(low - values, values - high)
        is_far = beyond > (width / 4 if is_batch else 10 * width)
        is_far |= (low > _POINTS) & (values < low / _POINTS)
        # A probability or a mask may rightly be as far out as it likes, in a few rows.
        may_be_far = not width or (not is_batch and (takes_probabilities or np.isinf(scores).any()))
        is_elsewhere = is_far.mean() > 0.5 and not may_be_far
        is_inside = (first <= values) & (values <= last)
        is_stretched = np.mean(beyond > width / 100) > _OUTSIDE and is_inside.mean() > _INSIDE
        if is_elsewhere or (is_batch and is_stretched):
            raise InputError(
                f"{np.mean(beyond > 0):.0%} of these scores lie outside the range of all "
                f"{self.size:,} that the repair learnt from, so they are on another scale or from "
                f"another model. {_SAME_KIND}"
            )


@dataclass(frozen=True)
class Centres:
    """Mean features and logits of two halves of the rows, by which a last layer is recognised."""

    features: tuple[tuple[float, ...], ...]
    logits: tuple[tuple[float, ...], ...]

    @classmethod
    def of(cls, features: Floats, logits: Floats) -> "Centres | None":
        is_kept = np.ptp(logits, axis=1) < _UNCLIPPED
        if is_kept.sum() < 2 * _FEWEST_AVERAGED:
            return None
        features, logits = features[is_kept], logits[is_kept]
        halves = np.array_split(np.argsort(logits[:, 0] - logits.mean(axis=1)), 2)
        means = (
            [part[half].mean(axis=0, dtype=float) for half in halves] for part in (features, logits)
        )
        return cls(*(tuple(tuple(mean.tolist()) for mean in part) for part in means))

    def are_given_by(self, head: Head) -> bool:
        own, wanted = (
            each - each.mean(axis=1, keepdims=True)
            for each in (head(np.array(self.features)), np.array(self.logits))
        )
        return bool(np.abs(own - wanted).max() <= 0.02 * np.abs(wanted).max() + 0.005)


def _margins(logits: Floats) -> Floats:
    if logits.shape[1] == 2:
        return np.asarray(logits[:, 1] - logits[:, 0])
    second, best = np.partition(logits, -2, axis=1)[:, -2:].T
    return np.asarray(best - second)
