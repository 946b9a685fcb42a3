"""Which rows go to a person: those whose decision is close, for the kind of row that they are."""

from dataclasses import dataclass

import numpy as np

from worstgroup.core.correction import Head
from worstgroup.core.types import Floats, Mask


@dataclass(frozen=True)
class ReviewRule:
    """A row is reviewed if its best logit leads the next by less than its band.

    The band is features · `weight` + `bias`, so it can be wider where a failing group lies.
    """

    weight: Floats
    bias: float

    @property
    def band(self) -> Head:
        return Head(self.weight[None], np.array([self.bias]))

    def apply(self, features: Floats, repaired: Floats) -> Mask:
        return np.asarray(leads(repaired) < self.band(features)[:, 0])


def leads(logits: Floats) -> Floats:
    """Each row's best logit less its next."""
    second, best = np.partition(logits, -2, axis=1)[:, -2:].astype(np.float64).T
    return np.asarray(best - second)


def with_reviewers(hits: Floats | Mask, reviewed: Floats | Mask, accuracy: float) -> Floats:
    """Each row's probability of a right final answer, if it is `reviewed` with that probability."""
    return np.asarray(reviewed * accuracy + (1.0 - reviewed) * hits)
