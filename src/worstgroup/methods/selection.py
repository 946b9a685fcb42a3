"""Selection rules: the groups whose worst accuracy ranks the candidates."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from worstgroup.core.errors import InputError, require_choice
from worstgroup.core.groups import Groups
from worstgroup.core.types import Floats, Ints, Mask
from worstgroup.methods.held_out import HeldOut

_SMOOTHING = 0.15  # of the mean margin
_TYPICAL_VARIANCE = 0.15  # of one row's hit or miss, at about 80% accuracy


@dataclass(frozen=True)
class Scorer:
    """A rule bound to the selection rows.

    `attributes` names those that it has seen. Each of `inferred` flags an inferred attribute from
    features and labels, so that test rows can be judged on it too. With `takes_last`, the choice
    is the last candidate that beats the original, not the one of the highest merit.
    """

    name: str
    groups: Groups
    attributes: tuple[str, ...] = ()
    smooth: bool = False
    takes_last: bool = False
    inferred: tuple[Callable[[Floats, Ints], Mask], ...] = ()

    def worst_accuracy(self, margins: Floats) -> Floats:
        """(..., rows) to (...)."""
        return np.asarray(self.groups.means(margins > 0).min(axis=-1))

    def merit(self, margins: Floats) -> Floats:
        """What ranks the candidates."""
        return smooth_merit(margins, self.groups) if self.smooth else self.worst_accuracy(margins)


def smooth_hits(margins: Floats) -> Floats:
    """Right or wrong, with part credit near the boundary, which lowers a small group's noise."""
    width = _SMOOTHING * np.abs(margins).mean(axis=-1, keepdims=True) + 1e-12
    return np.asarray(special.expit(margins / width))


def accuracy_noise(groups: Groups) -> Floats:
    """About the standard error of each group's accuracy."""
    return np.asarray(np.sqrt(_TYPICAL_VARIANCE / groups.sizes))


def smooth_merit(margins: Floats, groups: Groups) -> Floats:
    """A soft minimum of smoothed accuracies: any group within noise of the worst may be it."""
    softness = np.median(accuracy_noise(groups))
    accuracies = groups.means(smooth_hits(margins))
    return np.asarray(-softness * special.logsumexp(-accuracies / softness, axis=-1))


@dataclass(frozen=True)
class SelectionRule(ABC):
    @abstractmethod
    def scorer(self, rows: HeldOut) -> Scorer: ...


@dataclass(frozen=True)
class WorstClass(SelectionRule):
    """The lowest recall of any class. It needs no attributes, and cannot see inside a class."""

    def scorer(self, rows: HeldOut) -> Scorer:
        return Scorer("worst class", rows.class_groups)


@dataclass(frozen=True)
class WorstGroup(SelectionRule):
    """The lowest accuracy of any group: over the named `attributes`, or by default over all.

    If blanks leave no selection row in any group, this is the worst class, and is named so.
    """

    attributes: Sequence[str] | None = None

    def scorer(self, rows: HeldOut) -> Scorer:
        if not rows.attributes:
            raise InputError(
                "Selecting by worst group needs attributes. Pass some, or use 'worst-class'."
            )
        if self.attributes is not None:
            names = [self.attributes] if isinstance(self.attributes, str) else self.attributes
            for name in names:
                require_choice("attribute", name, rows.attributes)
            rows = replace(rows, attributes={name: rows.attributes[name] for name in names})
        groups = rows.groups
        if not len(groups):
            return WorstClass().scorer(rows)
        if rows.grouping.by_class and not rows.has_all_attributes.all():
            # Rows with a blank still tell how each class fares.
            groups = Groups.union([groups, rows.class_groups])
        return Scorer("worst group", groups, tuple(rows.attributes))


def default_rule(rows: HeldOut) -> SelectionRule:
    return WorstGroup() if rows.attributes else WorstClass()
