"""Keep a hidden cluster as a shortcut only if the model relies on it and could do without it."""

from dataclasses import dataclass

import numpy as np

from worstgroup.core.groups import Groups
from worstgroup.core.rows import Rows
from worstgroup.methods.contract import Scorer, SelectionRule
from worstgroup.methods.fitting.cross_fit import CrossFit, HeadSpace
from worstgroup.methods.group_inference.collapse import CollapseCheck
from worstgroup.methods.group_inference.hyperplanes import (
    SMALLEST_CELL,
    Hyperplane,
    flag_groups,
    potential,
)
from worstgroup.methods.group_inference.mixture import hidden_attributes
from worstgroup.methods.tuning import TUNING


@dataclass(frozen=True)
class Shortcut:
    plane: Hyperplane
    groups: Groups
    weight: float


@dataclass(frozen=True)
class WorstInferredGroup(SelectionRule):
    """Select by the smoothed worst accuracy over the classes and any hidden groups.

    It needs no attributes. The groups are those that the data support, and are fixed before any
    candidate is scored.

    Examples
    --------
    >>> selection = WorstInferredGroup()  # for wg.repair(..., selection=selection)
    """

    def scorer(self, rows: Rows) -> Scorer:
        fits = CrossFit.of(HeadSpace.of(rows), rows.class_groups, np.random.default_rng(rows.seed))
        return inferred_scorer(rows, find_shortcuts(CollapseCheck(fits)))


def inferred_scorer(rows: Rows, shortcuts: list[Shortcut]) -> Scorer:
    return Scorer(
        "worst class or inferred group" if shortcuts else "worst class",
        Groups.union([rows.class_groups, *(found.groups for found in shortcuts)]),
        smooth=True,
        inferred=tuple(found.plane.flag for found in shortcuts),
    )


def find_shortcuts(check: CollapseCheck) -> list[Shortcut]:
    """The most trusted first. A cluster weighs more if it is large and its worst group can gain."""
    rows = check.rows
    planes = hidden_attributes(check.fits.space)
    flags = [plane.flag(rows.features, rows.labels) for plane in planes]
    attainable, gain, discount = potential(check.rescaled, check.best, flags, SMALLEST_CELL)
    # Where classes overlap much, leaning off one cluster moves many rows of other groups.
    skill = (attainable * rows.n_classes - 1) / (rows.n_classes - 1)
    weights = gain * discount * [min(flag.mean(), 1 - flag.mean()) for flag in flags]
    found = [
        Shortcut(planes[j], flag_groups(rows, flags[j]), float(weights[j]))
        for j in np.flatnonzero((skill > TUNING.least_skill) & (gain > TUNING.least_lift))
        if not check.explains(flags[j])
    ]
    return sorted(found, key=lambda shortcut: -shortcut.weight)[: TUNING.most_shortcuts]
