"""Search features for clusters, within a class, that gather its errors."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from worstgroup.core.correction import Head
from worstgroup.core.rows import Rows
from worstgroup.core.spectrum import Covariances
from worstgroup.core.types import Floats, Ints, Mask
from worstgroup.evaluation.slices.rules import SLICES_A_CLASS, SMALLEST_SLICE, excess
from worstgroup.methods.fitting.cross_fit import CrossFit, HeadSpace
from worstgroup.methods.group_inference.mixture import HiddenAttribute, hidden_attributes
from worstgroup.methods.group_inference.own_decision import OwnDecision

_COMPONENTS = 16
_CLUSTER_COUNTS = (2, 4, 8, 16, 32)
_LEAST_SCORE = 1.0


@dataclass(frozen=True)
class Cluster:
    """The rows for which output `index` of a linear map is the largest, as a nearest centre is."""

    partition: Head
    index: int

    def holds(self, features: Floats) -> Mask:
        return np.asarray(self.partition(features).argmax(axis=1) == self.index)

    def through(self, axes: Floats) -> "Cluster":
        """The same cluster, for features that are yet to be projected on `axes`."""
        return Cluster(Head(self.partition.weight @ axes.T, self.partition.bias), self.index)


def search_clusters(
    rows: Rows, wrong: Mask, failing: Iterable[tuple[int, Ints]], rng: np.random.Generator
) -> Iterator[tuple[float, int, Cluster]]:
    """A score, a class and a cluster of it, for the failing classes and their rows."""
    if not np.ptp(rows.features, axis=0).any():
        return
    space = HeadSpace.of(rows)
    fits = CrossFit.of(space, rows.class_groups, np.random.default_rng(rows.seed))
    has_scores = not np.isin(rows.logits, (0, 1)).all()
    own = OwnDecision(fits) if has_scores else OwnDecision.of_predictions(fits)
    # Splits that all classes share show a minority too small to form its own cluster.
    shared = hidden_attributes(space) if len(np.unique(rows.labels)) > 1 else []
    for label, members in failing:

        def is_own_decision(inside: Mask, members: Ints = members) -> bool:
            return own.is_all_of(np.isin(np.arange(len(rows)), members[inside]))

        features = rows.features[members]
        for score, cluster in _best(features, wrong[members], label, shared, is_own_decision, rng):
            yield score, label, cluster


def _best(
    features: Floats,
    wrong: Mask,
    label: int,
    shared: list[HiddenAttribute],
    is_own_decision: Callable[[Mask], bool],
    rng: np.random.Generator,
) -> Iterator[tuple[float, Cluster]]:
    """Clusters of one class's rows, each chosen for the errors that the earlier ones left."""
    halves = [
        Head(np.outer([0, 1], split.weight), np.array([0, split.offsets[label]]))
        for split in shared
    ]
    clusters, members = [], []
    for partition in [*halves, *_k_means(features, rng)]:
        indexes = np.arange(len(partition.bias))
        clusters += [Cluster(partition, int(index)) for index in indexes]
        members += list(partition(features).argmax(axis=1) == indexes[:, None])
    if not clusters:
        return
    inside, left = np.array(members), np.ones(len(wrong), dtype=bool)
    costs = np.log([len(cluster.partition.bias) for cluster in clusters])
    for _ in range(SLICES_A_CLASS):
        errors, sizes = (inside[:, rows].sum(axis=1, dtype=float) for rows in (left & wrong, left))
        scores = excess(errors, sizes, (left & wrong).sum(), left.sum()) - costs
        if scores[best := int(scores.argmax())] < _LEAST_SCORE:
            return
        if not is_own_decision(inside[best]):
            yield float(scores[best]), clusters[best]
        left &= ~inside[best]


def _k_means(features: Floats, rng: np.random.Generator) -> Iterator[Head]:
    """Coarse to fine partitions of the leading components, as maps of the raw features."""
    from sklearn.cluster import KMeans  # slow to import, and rules do not need it
    from sklearn.exceptions import ConvergenceWarning

    if not np.ptp(features, axis=0).any():
        return
    mean = features.mean(axis=0)
    axes = Covariances(features).spectrum(np.ones(len(features)), rank=_COMPONENTS).directions
    points = (features - mean) @ axes
    for count in _CLUSTER_COUNTS:
        if count * SMALLEST_SLICE > len(points):
            return
        # It warns when rows repeat and leave some clusters empty, which does no harm here.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fitted = KMeans(count, n_init=2, random_state=int(rng.integers(2**31))).fit(points)
        weight = fitted.cluster_centers_ @ axes.T
        yield Head(weight, -(fitted.cluster_centers_**2).sum(axis=1) / 2 - weight @ mean)
