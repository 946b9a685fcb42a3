"""Keep a hidden cluster as a shortcut only if the model leans on it and could do well without."""

from dataclasses import dataclass

import numpy as np

from worstgroup.core.groups import Groups
from worstgroup.core.rows import Rows
from worstgroup.methods.contract import Scorer, SelectionRule
from worstgroup.methods.fitting.cross_fit import CrossFit, HeadSpace
from worstgroup.methods.group_inference.cuts import SMALLEST_CELL, Cut, CutGroups, cells
from worstgroup.methods.group_inference.mixture import hidden_attributes
from worstgroup.methods.group_inference.own_decision import CollapseCheck
from worstgroup.methods.tuning import TUNING


@dataclass(frozen=True)
class Shortcut:
    cut: Cut
    groups: Groups
    weight: float


@dataclass(frozen=True)
class WorstInferredGroup(SelectionRule):
    """Select by the smoothed worst accuracy over the classes and any hidden groups.

    It needs no attributes. The groups are those that the data bear out, and are fixed before any
    candidate is scored.

    Examples
    --------
    >>> import worstgroup as wg
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(600, weights=[0.8], random_state=0)
    >>> result = wg.repair(X, y, method="marla", selection=WorstInferredGroup())
    >>> result.seen["selection"].attributes
    ()
    """

    def scorer(self, rows: Rows) -> Scorer:
        fits = CrossFit.of(HeadSpace.of(rows), rows.class_groups, np.random.default_rng(rows.seed))
        return inferred_scorer(rows, [found.cut for found in find_shortcuts(CollapseCheck(fits))])


def inferred_scorer(rows: Rows, cuts: list[Cut]) -> Scorer:
    inferred = [cells(rows, cut.flag(rows.features, rows.labels)) for cut in cuts]
    return Scorer(
        "worst class or inferred group" if cuts else "worst class",
        Groups.union([rows.class_groups, *inferred]),
        smooth=True,
        inferred=tuple(cut.flag for cut in cuts),
    )


def find_shortcuts(own: CollapseCheck) -> list[Shortcut]:
    """The most trusted first. A cluster weighs more if it is large and its worst group can gain."""
    rows = own.fits.space.rows
    cuts = hidden_attributes(own.fits.space)
    flags = [cut.flag(rows.features, rows.labels) for cut in cuts]
    worst, reach, kept = CutGroups.of(rows, flags).worth(own.rescaled, own.best, SMALLEST_CELL)
    # Where classes overlap much, leaning off one cluster moves many rows of other groups.
    skill = (reach * rows.n_classes - 1) / (rows.n_classes - 1)
    is_shortcut = (skill > TUNING.least_skill) & (reach - worst > TUNING.least_lift)
    found = [
        Shortcut(cut, cells(rows, flag), float(weight * min(flag.mean(), 1 - flag.mean())))
        for cut, flag, weight, is_kept in zip(
            cuts, flags, (reach - worst) * kept**TUNING.signal_power, is_shortcut, strict=True
        )
        if is_kept and not own.is_all_of(flag)
    ]
    return sorted(found, key=lambda shortcut: -shortcut.weight)[: TUNING.most_shortcuts]
