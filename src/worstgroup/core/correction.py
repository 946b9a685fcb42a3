"""A linear head, and the linear correction that nearly every method yields."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from worstgroup.core.types import Floats, Ints


class Head(NamedTuple):
    """A linear layer: `weight` is outputs × inputs."""

    weight: Floats
    bias: Floats

    def __call__(self, features: Floats) -> Floats:
        return features @ self.weight.T.astype(features.dtype, copy=False) + self.bias


@dataclass(frozen=True)
class Correction:
    """New logits = `scale` · base logits + features · `weight`ᵀ + `bias`."""

    weight: Floats
    bias: Floats
    scale: float = 1.0

    @classmethod
    def zero(cls, n_classes: int, width: int) -> "Correction":
        return cls(np.zeros((n_classes, width)), np.zeros(n_classes))

    @classmethod
    def average(
        cls, parts: Sequence["Correction"], shares: Sequence[float] | Floats | None = None
    ) -> "Correction":
        """The correction whose logits are the weighted mean of the parts' logits."""
        return cls(
            np.average([part.weight for part in parts], axis=0, weights=shares),
            np.average([part.bias for part in parts], axis=0, weights=shares),
            float(np.average([part.scale for part in parts], weights=shares)),
        )

    @property
    def width(self) -> int:
        return int(self.weight.shape[1])

    def apply(self, features: Floats, logits: Floats) -> Floats:
        return self.scale * logits + Head(self.weight, self.bias)(features)

    def merge(self, head: tuple[Floats, Floats]) -> Head:
        """The one head that gives the corrected logits from the features alone."""
        weight, bias = head
        return Head(self.scale * weight + self.weight, self.scale * bias + self.bias)


def margins(logits: Floats, labels: Ints) -> Floats:
    """The true class's logit less the best other one: (..., classes, rows) to (..., rows)."""
    if logits.shape[-2] == 2:
        lead: Floats = logits[..., 1, :] - logits[..., 0, :]
        return lead * (2 * labels - 1).astype(logits.dtype)
    rows = np.arange(len(labels))
    others = logits.copy()
    others[..., labels, rows] = -np.inf
    return np.asarray(logits[..., labels, rows] - others.max(axis=-2))
