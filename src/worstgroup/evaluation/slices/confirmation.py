"""Test slices on rows that the search never saw, and fold those that repeat each other.

Given its class's number of errors, the errors in a slice that does no worse than the rest are
hypergeometric (Fisher's exact test). Holm's method bounds the probability of any false finding,
however the slices overlap. Folding only removes findings, so the bound survives it. With
weights or subjects the test is on effective counts, and so approximate.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from worstgroup.core.groups import Groups
from worstgroup.core.types import Floats, Ints, Mask
from worstgroup.evaluation.intervals import Estimate

LEVEL = 0.05
_CLEARLY = 0.01
_MOSTLY_INSIDE = 0.8


@dataclass(frozen=True)
class Errors:
    """Which rows the model gets wrong, and how the rows were sampled."""

    wrong: Mask
    weights: Floats | None = None
    subjects: Ints | None = None

    def counts(self, rows: Mask) -> tuple[float, float]:
        """The errors and the size of a plain sample that would tell as much as `rows`."""
        if not rows.any() or (self.weights is None and self.subjects is None):
            return float(np.count_nonzero(self.wrong & rows)), float(np.count_nonzero(rows))
        part = Groups.everyone(len(rows)).weighted_by(self.weights).within(rows)
        errors, size = Estimate(part, self.wrong, self.subjects).counts
        return float(errors[0]), float(size[0])

    def accuracy(self, rows: Mask) -> float:
        kept = np.flatnonzero(rows)
        weights = None if self.weights is None else self.weights[kept]
        return float(np.average(~self.wrong[kept], weights=weights))


def confirm(
    slices: Sequence[Mask], slice_classes: Sequence[int], labels: Ints, wrong: Errors
) -> dict[int, float]:
    """The position and adjusted p-value of each slice that holds up. Slices lie in their class."""
    raw = np.array(
        [p_worse(rows, labels == c, wrong) for rows, c in zip(slices, slice_classes, strict=True)]
    )
    adjusted = holm(raw)
    passed = [int(j) for j in np.argsort(raw, kind="stable") if adjusted[j] <= LEVEL]
    kept: list[int] = []
    for j in passed:
        if _adds_to(slices[j], [slices[k] for k in kept], labels == slice_classes[j], wrong):
            kept.append(j)
    return {
        j: float(adjusted[j])
        for j in kept
        if all(
            p_worse(slices[j], slices[k], wrong) <= _CLEARLY
            for k in kept
            if _is_child(slices[j], slices[k])
        )
    }


def p_worse(rows: Mask, others: Mask, wrong: Errors) -> float:
    """The one-sided p-value for `rows` having more errors than those of `others` outside them."""
    if not rows.any():
        return 1.0
    (errors, size), rest = np.rint([wrong.counts(rows), wrong.counts(others & ~rows)]).astype(int)
    # Each count's probability follows from the last. Importing scipy.stats would take a second.
    in_all = errors + rest[0]
    counts = np.arange(max(in_all - rest[1], 0), min(in_all, size) + 1.0)
    k = counts[1:]
    ratios = (in_all + 1 - k) * (size + 1 - k) / (k * (rest[1] - in_all + k))
    logs = np.append(0, np.log(ratios).cumsum())
    probabilities = np.exp(logs - logs.max())
    return float(probabilities[counts >= errors].sum() / probabilities.sum())


def holm(p_values: Floats) -> Floats:
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.asarray(np.minimum(adjusted, 1))


def _adds_to(rows: Mask, stronger: Sequence[Mask], in_class: Mask, wrong: Errors) -> bool:
    """It is a corner of a stronger slice, judged later, or it also fails outside all of those."""
    covered = np.any([np.zeros_like(rows), *stronger], axis=0)
    if not (rows & covered).any() or any(_is_child(rows, other) for other in stronger):
        return True
    return p_worse(rows & ~covered, in_class & ~covered, wrong) <= _CLEARLY


def _is_child(rows: Mask, parent: Mask) -> bool:
    own, shared, whole = map(np.count_nonzero, (rows, rows & parent, parent))
    return bool(_MOSTLY_INSIDE * own <= shared and own < whole)
