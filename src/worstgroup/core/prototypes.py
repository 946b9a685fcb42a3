"""An ensemble of prototype classifiers: the one kind of repair that is not a linear head."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from worstgroup.core.types import Floats, dense


@dataclass(frozen=True)
class Prototypes:
    """`points` are unit vectors: members × classes × width."""

    points: Floats

    @property
    def width(self) -> int:
        return int(self.points.shape[-1])

    def apply(self, features: Floats, logits: Floats) -> Floats:
        """The log of the members' mean probabilities. The base logits play no part."""
        on_sphere = to_sphere(dense(features))
        chances = (special.softmax(-distances(on_sphere, points), axis=1) for points in self.points)
        return np.asarray(np.log(sum(chances) / len(self.points)))


def to_sphere(features: Floats) -> Floats:
    """Each row standardised across its own coordinates, then scaled to length 1."""
    centred = features - features.mean(axis=1, keepdims=True)
    return np.asarray(centred / (np.linalg.norm(centred, axis=1, keepdims=True) + 1e-12))


def distances(on_sphere: Floats, points: Floats) -> Floats:
    return np.asarray(np.sqrt(np.maximum(2 - 2 * on_sphere @ points.T, 1e-8)))
