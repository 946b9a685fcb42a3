"""Selection rules: the groups whose worst accuracy ranks the candidates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from worstgroup.core.errors import InputError, require_choice
from worstgroup.core.groups import Groups
from worstgroup.core.rows import Rows
from worstgroup.methods.contract import Scorer, SelectionRule


@dataclass(frozen=True)
class WorstClass(SelectionRule):
    """Select by the lowest recall of any class. It needs no attributes, and so sees no groups.

    Examples
    --------
    >>> selection = WorstClass()  # for wg.repair(..., selection=selection)
    """

    def scorer(self, rows: Rows) -> Scorer:
        return Scorer("worst class", rows.class_groups)


@dataclass(frozen=True)
class WorstGroup(SelectionRule):
    """Select by the lowest accuracy of any group.

    If no selection row has all of its attributes, this is the worst class, and is named so.

    Parameters
    ----------
    attributes : sequence of str, optional
        The attributes that define those groups. By default, all.

    Examples
    --------
    >>> selection = WorstGroup(["site"])  # for wg.repair(..., selection=selection)
    """

    attributes: Sequence[str] | None = None

    def scorer(self, rows: Rows) -> Scorer:
        if not rows.attributes:
            raise InputError(
                "Selecting by worst group needs attributes. Pass some, or use "
                "selection='worst-class' (--selection worst-class)."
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
            # Rows with a missing attribute still tell how each class fares.
            groups = Groups.union([groups, rows.class_groups])
        return Scorer("worst group", groups, tuple(rows.attributes))


def default_rule(rows: Rows) -> SelectionRule:
    return WorstGroup() if rows.attributes else WorstClass()
