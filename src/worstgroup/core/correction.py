"""What a repair yields: a linear correction or, for one method, an ensemble of prototypes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from worstgroup.core.types import Floats, Ints, dense


class Head(NamedTuple):
    """A linear layer: `weight` is outputs × inputs."""

    weight: Floats
    bias: Floats

    def __call__(self, features: Floats) -> Floats:
        return features @ self.weight.T.astype(features.dtype, copy=False) + self.bias


@dataclass(frozen=True)
class Correction:
    """New logits = `scale` · base logits + features · `weight`ᵀ + `bias`.

    Parameters
    ----------
    weight : array of shape (n_classes, d)
        One row per class, also when there are two.
    bias : array of shape (n_classes,)
        One constant per class.
    scale : float, default 1
        The factor on the base logits. With 0, the correction is a new head.

    Examples
    --------
    >>> Correction([[0], [2]], [0, -1]).apply(np.array([[3.0]]), np.array([[1.0, 1.0]])).tolist()
    [[1.0, 6.0]]
    """

    weight: Floats
    bias: Floats
    scale: float = 1.0

    def __post_init__(self) -> None:
        for name in ("weight", "bias"):  # a user's method may give lists, or whole numbers
            array = np.asarray(getattr(self, name))
            floats = array if array.dtype.kind == "f" else array.astype(float)
            object.__setattr__(self, name, floats)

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
    """The true class's logit minus the best other one: (..., classes, rows) to (..., rows)."""
    if logits.shape[-2] == 2:
        log_odds: Floats = logits[..., 1, :] - logits[..., 0, :]
        return log_odds * (2 * labels - 1).astype(logits.dtype)
    rows = np.arange(len(labels))
    others = logits.copy()
    others[..., labels, rows] = -np.inf
    return np.asarray(logits[..., labels, rows] - others.max(axis=-2))


@dataclass(frozen=True)
class Prototypes:
    """An ensemble of prototypes. `points` are unit vectors: members × classes × width."""

    points: Floats

    @property
    def width(self) -> int:
        return int(self.points.shape[-1])

    def apply(self, features: Floats, logits: Floats) -> Floats:
        """The log of the members' mean probabilities. The base logits play no part."""
        on_sphere = to_sphere(dense(features))
        members = (special.softmax(-distances(on_sphere, each), axis=1) for each in self.points)
        return np.asarray(np.log(sum(members) / len(self.points)))


def to_sphere(features: Floats) -> Floats:
    """Each row standardised across its own coordinates, then scaled to length 1."""
    centred = features - features.mean(axis=1, keepdims=True)
    return np.asarray(centred / (np.linalg.norm(centred, axis=1, keepdims=True) + 1e-12))


def distances(on_sphere: Floats, points: Floats) -> Floats:
    return np.asarray(np.sqrt(np.maximum(2 - 2 * on_sphere @ points.T, 1e-8)))
