"""SSA's rule for which pseudo-labels to trust, shared by every learner that uses it."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from worstgroup.core.types import Floats, Ints, Mask

ThresholdKind: TypeAlias = Literal["adaptive", "fixed", "none"]

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Acceptance:
    """The accepted rows, and each group's threshold: NaN where a group may accept nothing."""

    accepted: Mask
    thresholds: Floats


def accept(
    groups: Ints,
    confidence: Floats,
    labelled_counts: Ints,
    kind: ThresholdKind = "adaptive",
    anchor: float = CONFIDENCE,
) -> Acceptance:
    """Choose among unlabelled rows, given each one's pseudo-group and confidence.

    'fixed' takes every row at or above `anchor`, which favours the large groups. 'adaptive' does
    so only for the group with the fewest labelled rows; every other group takes its most confident
    rows until its labelled plus accepted rows are as many as that group's. A group with no
    labelled row at all may not exist, so it cannot set the budget.
    """
    thresholds = np.full(len(labelled_counts), anchor if kind == "fixed" else np.nan)
    if kind != "adaptive":
        return Acceptance(confidence >= thresholds[groups], thresholds)
    smallest = int(np.argmin(np.where(labelled_counts > 0, labelled_counts, np.inf)))
    anchored = np.count_nonzero((groups == smallest) & (confidence >= anchor))
    room = labelled_counts[smallest] + anchored - labelled_counts

    order = np.lexsort((-confidence, groups))
    place = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    accepted = np.zeros(len(groups), dtype=bool)
    accepted[order] = place < room[groups[order]]
    np.fmin.at(thresholds, groups[accepted], confidence[accepted])
    thresholds[smallest] = anchor
    return Acceptance(accepted, thresholds)
