"""The rule that sends rows to a person: those whose margin is small for their kind of row."""

from dataclasses import dataclass

import numpy as np

from worstgroup.core.correction import Head
from worstgroup.core.types import Floats, Mask


@dataclass(frozen=True)
class ReviewRule:
    """The rule for review: a row is reviewed if the margin of its top logit is below its band.

    The band is features · `weight` + `bias`, so it can be wider where a failing group lies.
    """

    weight: Floats
    bias: float

    @property
    def band(self) -> Head:
        return Head(self.weight[None], np.array([self.bias]))

    def apply(self, features: Floats, repaired: Floats) -> Mask:
        return np.asarray(top_margins(repaired) < self.band(features)[:, 0])


def top_margins(logits: Floats) -> Floats:
    """Each row's largest logit minus its second largest."""
    second, best = np.partition(logits, -2, axis=1)[:, -2:].astype(np.float64).T
    return np.asarray(best - second)


def with_reviewers(hits: Floats | Mask, reviewed: Floats | Mask, accuracy: float) -> Floats:
    """Each row's probability of a right final answer, if it is `reviewed` with that probability."""
    return np.asarray(reviewed * accuracy + (1.0 - reviewed) * hits)
