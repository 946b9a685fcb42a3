"""DPE: diverse prototypical ensembles (To et al. 2025).

Members are trained in turn, each on a fresh subsample balanced by class, or by group if attributes
are known. A member has one prototype a class, and classifies by distance on the unit sphere. A
penalty on its similarity to earlier members makes the ensemble cover a class's subpopulations.

The paper's penalty weight does not transfer between feature scales, so here prototypes keep unit
length and the penalty is on each pair's absolute cosine. The distance scale is fixed, and
members take full-batch Adam steps. They use all held-out rows, after one half has
tuned the penalty against the other.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import special

from worstgroup.core.correction import margins
from worstgroup.core.prototypes import Prototypes, distances, to_sphere
from worstgroup.core.types import Floats, Ints
from worstgroup.data.splits import stratified_part
from worstgroup.methods.base import (
    Candidates,
    Fitted,
    Job,
    Method,
    Search,
    Supervision,
    as_grid,
    require_count,
    require_grid,
)
from worstgroup.methods.group_balanced import balanced_subsample
from worstgroup.methods.held_out import HeldOut

SHARPNESS, STEPS, RATE = 30.0, 60, 0.1


@dataclass(frozen=True)
class DPE(Method):
    """An ensemble of `members` prototype classifiers, held apart by `diversity`."""

    supervision: ClassVar[Supervision] = "any"
    is_linear: ClassVar[bool] = False
    members: int = 15
    diversity: float | Sequence[float] = (0.1, 1.0)

    def __post_init__(self) -> None:
        require_count("members", self.members)
        require_grid("diversity", self.diversity, 0)

    def search(self, job: Job) -> Search:
        rows, grid = job.rows, as_grid(self.diversity).tolist()
        tuning, fitting = stratified_part(rows.all_rows, rows.labels, 0.5, job.rng, rows.subjects)
        half, other = rows.take(fitting), rows.take(tuning)
        logits = [self.train(half, d, job.rng).apply(other.features, other.logits).T for d in grid]
        candidates = Candidates(
            margins(np.stack(logits), other.labels),
            [{"diversity": diversity} for diversity in grid],
            lambda index: Fitted(self.train(rows, grid[index], job.rng)),
        )
        return Search([candidates], rows.all_rows, tuning)

    def train(self, rows: HeldOut, diversity: float, rng: np.random.Generator) -> Prototypes:
        on_sphere = to_sphere(rows.features)
        points = np.zeros((self.members, rows.n_classes, on_sphere.shape[1]), dtype=np.float32)
        for member in range(self.members):
            drawn = balanced_subsample(rows, rng)
            points[member] = _member(
                on_sphere[drawn], rows.labels[drawn], points[:member], diversity, rng
            )
        return Prototypes(points)


def _member(
    on_sphere: Floats, labels: Ints, earlier: Floats, diversity: float, rng: np.random.Generator
) -> Floats:
    points = to_sphere(rng.standard_normal(earlier.shape[1:], dtype=np.float32))
    is_true = labels[:, None] == np.arange(len(points))
    momentum, energy = np.zeros_like(points), np.zeros((len(points), 1), dtype=np.float32)
    for step in range(1, STEPS + 1):
        apart = distances(on_sphere, points)
        by_cosine = SHARPNESS * (special.softmax(-SHARPNESS * apart, axis=1) - is_true) / apart
        gradient = by_cosine.T @ on_sphere / len(labels)
        if len(earlier):
            towards_earlier = np.sign(np.vecdot(earlier, points))[..., None] * earlier
            gradient += diversity * towards_earlier.mean(axis=0)
        gradient -= np.vecdot(gradient, points)[:, None] * points  # along the sphere
        momentum = 0.9 * momentum + 0.1 * gradient
        energy = 0.9 * energy + 0.1 * np.vecdot(gradient, gradient)[:, None]
        rate = RATE * (1 - step / STEPS + 0.05)
        points = to_sphere(points - rate * momentum / (np.sqrt(energy) + 1e-12))
    return points
