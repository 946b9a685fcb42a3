"""DPE: diverse prototypical ensembles (To et al. 2025).

Members are trained in turn, each on a fresh subsample balanced by class, or by group if attributes
are known. A member has one prototype per class, and classifies by distance on the unit sphere. A
penalty on its similarity to earlier members makes the ensemble cover a class's subpopulations.

The paper's penalty weight does not transfer between feature scales, so here prototypes keep unit
length and the penalty is on each pair's absolute cosine. The distance scale is fixed, and
members take full-batch Adam steps. They use all held-out rows, after one half has
tuned the penalty against the other.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy import special

from worstgroup.core.correction import Prototypes, distances, to_sphere
from worstgroup.core.options import Count, Grid, as_grid
from worstgroup.core.rows import Rows
from worstgroup.core.types import Floats, Ints
from worstgroup.methods.contract import Candidates, Fitted, Job, Method, Search, Supervision
from worstgroup.methods.fitting.weights import balanced_subsample

SHARPNESS, STEPS, RATE = 30.0, 60, 0.1


@dataclass(frozen=True)
class DPE(Method):
    """An ensemble of prototype classifiers. It saves and predicts, but cannot be exported.

    Parameters
    ----------
    members : int, default 15
        The size of the ensemble.
    diversity : float or sequence of float, default (0.1, 1)
        The weight of the penalty that holds members apart.

    Examples
    --------
    >>> method = DPE(members=3)  # for wg.repair(..., method=method)
    """

    supervision: ClassVar[Supervision] = "any"
    is_linear: ClassVar[bool] = False
    members: Count = 15
    diversity: Grid = (0.1, 1.0)

    def search(self, job: Job) -> Search:
        rows, grid = job.rows, as_grid(self.diversity).tolist()
        tuning, fitting = rows.splitter(rows.labels, job.rng).part(rows.all_rows, 0.5)
        ensembles = [self.train(rows.take(fitting), diversity, job.rng) for diversity in grid]
        trials = Candidates.of(ensembles, rows.take(tuning), [{"diversity": d} for d in grid])
        trials = replace(trials, build=lambda j: Fitted(self.train(rows, grid[j], job.rng)))
        return Search([trials], rows.all_rows, tuning)

    def train(self, rows: Rows, diversity: float, rng: np.random.Generator) -> Prototypes:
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
