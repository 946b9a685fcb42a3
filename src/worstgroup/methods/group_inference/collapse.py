"""Tell a real group from a cluster that only repeats the model's own decision.

A fine-tuned or prompted network's last layer collapses towards the class that it predicts, so its
clusters within a class are just the right rows and the wrong ones. A split is taken for that when
both hold:

- the logits reproduce it: rows with like logits account for where its features lie;
- the features add little: no head on them does much better than the margin, recalibrated.

A model that leans wholly on a shortcut meets the first and not the second. One that has learnt the
shortcut's true worth meets the second and not the first.

On rows unlike those that it trained on, any network's features add something. So they must add more
if the errors run up to the decision boundary, where a model that follows a shortcut leaves a gap.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from worstgroup.core.groups import Groups
from worstgroup.core.rows import Rows
from worstgroup.core.solver import SEARCH_TOLERANCE, solve
from worstgroup.core.types import Floats, Ints, Mask
from worstgroup.methods.fitting.cross_fit import CrossFit, Heads, HeadSpace, head_ridge
from worstgroup.methods.tuning import TUNING

_PENALTIES = (1e3, 1e-2, 1e-3, 1e-4)  # the first leaves only a scale and an intercept
_COMPONENTS = 32
_ROWS_A_BIN, _MOST_BINS, _SMALLEST_BIN = 20, 50, 5
_KNOTS, _ROWS_A_TERM = (0.03, 0.1, 0.25, 0.5, 1.0), 10


@dataclass(frozen=True)
class CollapseCheck:
    """A few cross-fitted heads, and what they show that the features add to the logits."""

    fits: CrossFit

    @property
    def rows(self) -> Rows:
        return self.fits.space.rows

    @property
    def has_many_classes(self) -> bool:
        """So many logits reproduce any cluster, and a range of a column holds few of each class."""
        return self.rows.n_classes > TUNING.most_classes

    @classmethod
    def of_predictions(cls, fits: CrossFit) -> "CollapseCheck":
        """For a model known only by its decisions: a head that imitates them gives the margins."""
        space, rows = fits.space, fits.space.rows
        design = space.design_for(rows.logits.argmax(axis=1), rows.n_classes)
        fitted = solve(
            design, design.equal_weights, head_ridge(design, 1e-3), None, SEARCH_TOLERANCE
        )
        rows = replace(rows, logits=design.class_logits(fitted)[0].T.astype(np.float32))
        return cls(replace(fits, space=HeadSpace(rows, space.basis, rows.design(space.basis))))

    def explains(self, flag: Mask) -> bool:
        """Whether the flagged rows are no group, but only the model's own decision."""
        if self.has_many_classes:
            return False
        return self._unexplained(flag) < TUNING.most_unexplained and self._features_add_little

    @property
    def is_collapsed(self) -> bool:
        """Whether the features as a whole say little more than the logits do."""
        if self.has_many_classes:
            return False
        return self._explained > TUNING.most_explained and self._features_add_little

    @property
    def rescaled(self) -> Heads:
        """The model with only its scale and its thresholds refitted, on equal classes."""
        return self._heads.take(np.array([0]))

    @property
    def best(self) -> Heads:
        return self._heads.take(self._losses.argmin(axis=0, keepdims=True))

    @property
    def features_add(self) -> bool:
        return self._gain > TUNING.least_gain

    def _unexplained(self, flag: Mask) -> float:
        """How far the flagged rows lie from rows of like margin, over how far from their class."""
        classes = self.rows.class_groups
        flagged = classes.totals(flag)
        weights = 1 / np.maximum(flagged * (classes.sizes - flagged) / classes.sizes, 1)
        left, whole = (
            weights @ (classes.totals(points.T * flag) ** 2).sum(axis=0) for points in self._centred
        )
        return float(np.sqrt(left / whole)) if whole > 0 else 1.0

    @cached_property
    def _features_add_little(self) -> bool:
        margins = self.rows.base_margins
        errors, near = -margins[margins <= 0], TUNING.near * np.median(np.abs(margins))
        if np.count_nonzero(errors < near) <= max(TUNING.least_near * len(errors), 2):
            return not self.features_add
        is_whole = self._explained > TUNING.wholly_explained
        return self._gain < (TUNING.collapsed_gain if is_whole else TUNING.unsure_gain)

    @cached_property
    def _explained(self) -> float:
        left, whole = ((part**2).sum() for part in self._centred)
        return float(1 - left / whole) if whole > 0 else 0.0

    @property
    def _gain(self) -> float:
        """The share of the recalibrated model's loss that the best head saves."""
        return float(1 - self._losses.min() / max(self._losses[0], 1e-30))

    @cached_property
    def _centred(self) -> tuple[Floats, Floats]:
        """The leading components less their mean at a like margin, and less their class's."""
        rows, points = self.rows, self.fits.space.components[:, :_COMPONENTS]
        sizes = np.bincount(rows.labels)
        place = np.empty(len(rows), dtype=np.int64)
        place[np.lexsort((rows.base_margins, rows.labels))] = np.arange(len(rows))
        place -= (np.cumsum(sizes) - sizes)[rows.labels]
        n_bins = np.clip(sizes // _ROWS_A_BIN, 1, _MOST_BINS)[rows.labels]
        bins = rows.labels * np.int64(_MOST_BINS) + place * n_bins // sizes[rows.labels]
        by_prediction = bins * (rows.n_classes + 1) + 1 + rows.logits.argmax(axis=1)
        _, cells, counts = np.unique(by_prediction, return_inverse=True, return_counts=True)
        bins = np.where(counts[cells] < _SMALLEST_BIN, bins * (rows.n_classes + 1), by_prediction)
        left = _less_means(points, bins)
        if rows.n_classes > 2 and len(rows) >= _ROWS_A_TERM * (len(_KNOTS) + 1) * rows.n_classes:
            terms = _less_means(_curves_of(rows.logits), bins)
            left = left - terms @ np.linalg.lstsq(terms, left, rcond=1e-6)[0]
        return left, _less_means(points, rows.labels)

    @cached_property
    def _heads(self) -> Heads:
        return self.fits.ridge_heads(self.rows.class_groups, _PENALTIES)

    @cached_property
    def _losses(self) -> Floats:
        classes = self.rows.class_groups
        return np.asarray(classes.means(np.logaddexp(0, -self._heads.margins)).mean(axis=1))


def _curves_of(logits: Floats) -> Floats:
    """With many classes one margin is not the whole output: these span curves in every margin."""
    gaps = (logits.max(axis=1, keepdims=True) - logits).astype(np.float64)
    knots = np.quantile(gaps[gaps > 0], _KNOTS) if gaps.any() else _KNOTS
    return np.hstack([gaps == 0, *(np.minimum(gaps, knot) for knot in knots)])


def _less_means(points: Floats, keys: Ints) -> Floats:
    cells = Groups.by_value(keys)
    return np.asarray(points - cells.to_rows(cells.means(points.T)).T)
