"""Hyperplanes that stand for yes-or-no attributes, and what protecting their sides could gain."""

from dataclasses import dataclass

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
    """A linear rule on the raw features, with one offset per class, so it applies to new rows."""

    weight: Floats
    offsets: Floats

    def height(self, features: Floats, labels: Ints) -> Floats:
        return np.asarray(features @ self.weight + self.offsets[labels])

    def flag(self, features: Floats, labels: Ints) -> Mask:
        return self.height(features, labels) > 0


def flag_groups(rows: Rows, flag: Mask) -> Groups:
    """Class × flag. A class stays whole if either part would be too small to learn from."""
    flagged = np.bincount(rows.labels, flag, rows.n_classes)
    smaller = np.minimum(flagged, np.bincount(rows.labels, minlength=rows.n_classes) - flagged)
    codes = (flag & (smaller >= SMALLEST_CELL)[rows.labels]).astype(np.int32)
    groups = cross(rows.label_column, {"inferred": Column((False, True), codes)})
    return groups.usable().weighted_by(rows.weights)


def potential(
    current: Heads, best: Heads, flags: list[Mask], smallest: int
) -> tuple[Floats, Floats, Floats]:
    """For each flag: its worst group's attainable score, the gain over `current`, and a discount.

    What is attainable is `best`, with each side's own prior. Any group can be raised to a coin
    toss, so a flag is discounted as far as removing it would remove the signal too. A group is
    mixed with a few rows' worth of its whole class, so that the worst is not just the smallest.
    """
    rows, borrowed = current.space.rows, TUNING.smallest_group
    classes, chance = rows.class_groups, 1 / rows.n_classes
    weights, is_hit = classes.to_rows(np.ones(len(classes))), current.margins[0] > 0
    level = group_scores.by_group(best.margins[0], classes).mean()
    logits, (attainable, worst) = best.class_logits[0], np.empty((2, len(flags)))
    for j, flag in enumerate(flags):
        cells, count = flag * rows.n_classes + rows.labels, 2 * rows.n_classes
        sizes, hits = (
            np.bincount(cells, w, count).reshape(2, -1) for w in (weights, weights * is_hit)
        )
        of_class, is_judged = np.maximum(sizes.sum(axis=0), 1), sizes >= smallest
        scores = (hits + borrowed * hits.sum(axis=0) / of_class) / (sizes + borrowed)
        worst[j] = np.where(is_judged, scores, 1).min()
        priors = np.log(of_class / (sizes + 1)).astype(np.float32)
        is_right = margins(logits + priors.T.take(flag.astype(np.intp), axis=1), rows.labels) > 0
        hits = np.bincount(cells, weights * is_right, count).reshape(2, -1) + borrowed * level
        # A side that holds one class is a kind of that class, and no attribute.
        is_attribute = (is_judged.sum(axis=1) > 1).all()
        reached = min((hits / (sizes + borrowed)).mean(axis=1).min(), level)
        attainable[j] = reached if is_attribute else chance
    signal_kept = np.clip((attainable - chance) / max(level - chance, 1e-6), 0, 1)
    return attainable, attainable - worst, signal_kept**2
