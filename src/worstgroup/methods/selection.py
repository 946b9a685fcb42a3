"""Selection rules: the groups whose worst accuracy ranks the candidates."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from worstgroup.core.errors import InputError, require_choice
from worstgroup.core.groups import Groups
from worstgroup.core.types import Floats
from worstgroup.methods.held_out import HeldOut


@dataclass(frozen=True)
class Scorer:
    """A rule bound to the selection rows. `attributes` names those that it has seen."""

    name: str
    groups: Groups
    attributes: tuple[str, ...] = ()

    def __call__(self, margins: Floats) -> Floats:
        """(..., rows) to (...)."""
        return np.asarray(self.groups.means(margins > 0).min(axis=-1))

    def standard_error(self, margins: Floats) -> float:
        """Of one candidate's accuracy on its worst group."""
        accuracies = self.groups.means(margins > 0)
        worst = int(np.argmin(accuracies))
        size = self.groups.sizes[worst]
        smoothed = (accuracies[worst] * size + 1) / (size + 2)
        return float(np.sqrt(smoothed * (1 - smoothed) / size))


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
    """The lowest accuracy of any group: over the named `attributes`, or by default over all."""

    attributes: Sequence[str] | None = None

    def scorer(self, rows: HeldOut) -> Scorer:
        if not rows.attributes:
            raise InputError(
                "Selecting by worst group needs attributes. Pass some, or use 'worst-class'."
            )
        if self.attributes is not None:
            for name in self.attributes:
                require_choice("attribute", name, rows.attributes)
            rows = replace(
                rows, attributes={name: rows.attributes[name] for name in self.attributes}
            )
        groups = rows.groups
        if not len(groups) or (rows.grouping.by_class and not rows.has_all_attributes.all()):
            # Rows with a blank still tell how each class fares.
            groups = Groups.union([groups, rows.class_groups])
        return Scorer("worst group", groups, tuple(rows.attributes))


def default_rule(rows: HeldOut) -> SelectionRule:
    return WorstGroup() if rows.attributes else WorstClass()
