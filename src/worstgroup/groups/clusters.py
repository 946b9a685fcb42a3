"""Search features for clusters, within a class, that gather its errors."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from worstgroup.core.correction import Head
from worstgroup.core.spectrum import Covariances
from worstgroup.core.types import Floats, Ints, Mask
from worstgroup.evaluation.slices.rules import SLICES_A_CLASS, SMALLEST_SLICE, excess
from worstgroup.groups.search_rows import SearchRows
from worstgroup.inputs.arrays import as_features, is_wide_and_sparse, take_rows
from worstgroup.methods.fitting.cross_fit import CrossFit, HeadSpace
from worstgroup.methods.group_inference.collapse import CollapseCheck
from worstgroup.methods.group_inference.mixture import hidden_attributes
from worstgroup.models.base import require_same_width
from worstgroup.models.view import View

_COMPONENTS = 16
_CLUSTER_COUNTS = (2, 4, 8, 16, 32)
_LEAST_SCORE = 1.0
_BLOCK_CELLS = 1 << 22


@dataclass(frozen=True)
class Cluster:
    """A cluster: the rows for which output `index` of a linear map is the largest."""

    partition: Head
    index: int

    def holds(self, features: Floats) -> Mask:
        return np.asarray(self.partition(features).argmax(axis=1) == self.index)

    def through(self, axes: Floats) -> "Cluster":
        """The same cluster, for features that are yet to be projected on `axes`."""
        return Cluster(Head(self.partition.weight @ axes.T, self.partition.bias), self.index)


def cluster_members(clusters: Sequence[Cluster], features: Any, rows: Ints) -> list[Mask]:
    """A few rows at a time, so that a store need not fit in memory."""
    if not clusters:
        return []
    width = clusters[0].partition.weight.shape[1]
    step, blocks = max(_BLOCK_CELLS // width, 64), []
    for start in range(0, len(rows), step):
        block = as_features(take_rows(features, rows[start : start + step]))
        require_same_width(block, width)
        blocks.append([cluster.holds(block) for cluster in clusters])
    return list(np.hstack(blocks))


def search_clusters(
    rows: SearchRows, rng: np.random.Generator
) -> Iterator[tuple[float, int, Cluster]]:
    """A score, a class and a cluster of it, for each class that fails often enough."""
    points = rows.read_features(rows.all_rows)
    if not (failing := list(rows.failing_classes())):
        return
    view = View(None, np.ones(rows.n_classes, dtype=bool))
    if is_wide_and_sparse(points):
        view = view.fitted_to(points, int(rng.integers(2**31)))
    points, logits = view.features(points), rows.logits
    if not len(logits):
        # Bare predictions stand in as logits: all that is needed is that errors weigh more.
        logits = rows.predicted[:, None] == np.arange(rows.n_classes)
    rows = replace(rows, features=points, logits=logits.astype(np.float32))
    if not np.ptp(rows.features, axis=0).any():
        return
    space = HeadSpace.of(rows)
    fits = CrossFit.of(space, rows.class_groups, np.random.default_rng(rows.seed))
    has_scores = not np.isin(rows.logits, (0, 1)).all()
    own = CollapseCheck(fits) if has_scores else CollapseCheck.of_predictions(fits)
    # Splits that all classes share show a minority too small to form its own cluster.
    shared = hidden_attributes(space) if len(np.unique(rows.labels)) > 1 else []
    for label, members in failing:
        features = rows.features[members]
        halves = [
            Head(np.outer([0, 1], split.weight), np.array([0, split.offsets[label]]))
            for split in shared
        ]
        partitions = [*halves, *_k_means(features, rng)]
        for score, cluster, inside in _best(
            partitions, features, rows.wrong[members], rows.search_weights(members)
        ):
            if not own.explains(np.isin(rows.all_rows, members[inside])):
                yield score, label, cluster if view.axes is None else cluster.through(view.axes)


def _best(
    partitions: Sequence[Head], features: Floats, wrong: Mask, weights: Floats | None
) -> Iterator[tuple[float, Cluster, Mask]]:
    """Clusters of one class's rows, each chosen for the errors that the earlier ones left."""
    clusters, members = [], []
    for partition in partitions:
        indexes = np.arange(len(partition.bias))
        clusters += [Cluster(partition, int(index)) for index in indexes]
        members += list(partition(features).argmax(axis=1) == indexes[:, None])
    if not clusters:
        return
    inside, left = np.array(members), np.ones(len(wrong), dtype=bool)
    weights = np.ones(len(wrong)) if weights is None else weights
    costs = np.log([len(cluster.partition.bias) for cluster in clusters])
    for _ in range(SLICES_A_CLASS):
        errors, sizes = (
            np.einsum("ij,j->i", inside, weights * rows) for rows in (left & wrong, left)
        )
        scores = (
            excess(errors, sizes, float(weights @ (left & wrong)), float(weights @ left)) - costs
        )
        if scores[best := int(scores.argmax())] < _LEAST_SCORE:
            return
        yield float(scores[best]), clusters[best], inside[best]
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
