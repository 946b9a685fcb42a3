"""Hyperplanes that stand for yes-or-no attributes, and what protecting their sides could gain."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from worstgroup.core import group_scores
from worstgroup.core.columns import Column
from worstgroup.core.correction import margins
from worstgroup.core.groups import Groups, cross
from worstgroup.core.rows import Rows
from worstgroup.core.types import Floats, Ints, Mask
from worstgroup.methods.fitting.cross_fit import Heads
from worstgroup.methods.tuning import TUNING

SMALLEST_CELL = 10


@dataclass(frozen=True)
class Hyperplane:
    """A linear rule on the raw features, with one offset a class, so it applies to new rows."""

    weight: Floats
    offsets: Floats

    def flag(self, features: Floats, labels: Ints) -> Mask:
        return np.asarray(features @ self.weight + self.offsets[labels] > 0)


def flag_groups(rows: Rows, flag: Mask) -> Groups:
    """Class × flag. A class stays whole if either part would be too small to learn from."""
    flagged = np.bincount(rows.labels, flag, rows.n_classes)
    smaller = np.minimum(flagged, np.bincount(rows.labels, minlength=rows.n_classes) - flagged)
    codes = (flag & (smaller >= SMALLEST_CELL)[rows.labels]).astype(np.int32)
    groups = cross(rows.label_column, {"inferred": Column((False, True), codes)})
    return groups.usable().weighted_by(rows.weights)


@dataclass(frozen=True)
class ClassHalfSpaces:
    """Class × side, for many planes at once. Scores are batch × planes × 2 sides × classes.

    `seen` (batch or 1 × rows) is 1 for the rows that count. A group is mixed with a few rows' worth
    of its whole class, so that the worst of many is not just the smallest.
    """

    rows: Rows
    flags: Floats  # planes × rows
    seen: Floats

    @classmethod
    def of(cls, rows: Rows, flags: list[Mask]) -> "ClassHalfSpaces":
        stacked = np.array(flags, dtype=np.float32).reshape(len(flags), len(rows))
        return cls(rows, stacked, np.ones((1, len(rows)), dtype=np.float32))

    @cached_property
    def sizes(self) -> Floats:
        return self._totals(self.seen)

    def means(self, values: Floats | Mask) -> Floats:
        totals = self._totals(values * self.seen)
        of_class = totals.sum(axis=2, keepdims=True) / self._class_sizes
        borrowed = TUNING.borrowed_rows
        return np.asarray((totals + borrowed * of_class) / (self.sizes + borrowed))

    def pull_back(self, by_mean: Floats) -> Floats:
        """From derivatives by `means` to those by the rows' values."""
        each = by_mean / (self.sizes + TUNING.borrowed_rows)
        borrowed = TUNING.borrowed_rows * each.sum(axis=2, keepdims=True) / self._class_sizes
        outside, inside = np.moveaxis(each + borrowed, 2, 0).astype(np.float32).swapaxes(2, 3)
        by_class = np.tensordot(inside - outside, self.flags, 1) + outside.sum(axis=2)[..., None]
        by_row = by_class[:, self.rows.labels, self.rows.all_rows]
        return np.asarray(by_row * self._weighted(self.seen))

    def potential(self, current: Heads, best: Heads, smallest: int) -> tuple[Floats, ...]:
        """For each plane: its worst group's attainable score, the gain over `current`, a discount.

        What is attainable is `best`, with each side's own prior. Any group can be raised to a coin
        toss, so a plane is discounted as far as removing it would remove the signal too.
        """
        rows, sizes = self.rows, self.sizes[0]
        is_judged, chance = sizes >= smallest, 1 / rows.n_classes
        worst = np.where(is_judged, self.means(current.margins > 0)[0], 1).min(axis=(1, 2))
        logits, attainable = best.class_logits[0], np.empty(len(sizes))
        priors = np.log(self._class_sizes[0] / (sizes + 1)).astype(np.float32)
        level = group_scores.by_group(best.margins[0], rows.class_groups).mean()
        for j, side in enumerate(self.flags.astype(np.intp)):
            is_right = margins(logits + priors[j].T[:, side], rows.labels) > 0
            cells = side * rows.n_classes + rows.labels
            hits = np.bincount(cells, self._weighted(is_right), sizes[j].size)
            hits = hits.reshape(2, -1) + TUNING.borrowed_rows * level
            attainable[j] = (hits / (sizes[j] + TUNING.borrowed_rows)).mean(axis=1).min()
        # A side that holds one class is a kind of that class, and no attribute.
        is_attribute = (is_judged.sum(axis=2) > 1).all(axis=1)
        attainable = np.where(is_attribute, np.minimum(attainable, level), chance)
        signal_kept = np.clip((attainable - chance) / max(level - chance, 1e-6), 0, 1)
        return attainable, attainable - worst, signal_kept**TUNING.signal_power

    @cached_property
    def _class_sizes(self) -> Floats:
        return np.asarray(np.maximum(self.sizes.sum(axis=2, keepdims=True), 1))

    def _weighted(self, values: Floats | Mask) -> Floats:
        """Each class keeps its size."""
        if self.rows.weights is None:
            return np.asarray(values)
        classes = self.rows.class_groups
        return np.asarray(values * classes.to_rows(np.ones(len(classes))), dtype=np.float32)

    def _totals(self, values: Floats) -> Floats:
        in_class = self.rows.labels == np.arange(self.rows.n_classes)[:, None]
        by_class = self._weighted(values)[:, None] * in_class
        inside = np.tensordot(by_class, self.flags.T, 1).swapaxes(1, 2)
        return np.stack([by_class.sum(axis=2)[:, None] - inside, inside], axis=2)
