"""Group the rows that an audit will judge."""

import numpy as np

from worstgroup.core.columns import Attributes, Column, take_attributes
from worstgroup.core.errors import listing
from worstgroup.core.groups import Grouping, GroupKey
from worstgroup.core.types import Ints
from worstgroup.data.classes import absent_classes_note
from worstgroup.evaluation.audit import NO_KNOWN_GROUP, AuditRows


def audit_rows(
    labels: Column,
    attributes: Attributes,
    grouping: Grouping,
    judged: Ints | None = None,
    train: Ints | None = None,
    held_out: Ints | None = None,
) -> AuditRows:
    """The `judged` rows, by default all. `train` rows give the groups' training shares.

    Groups that have none of a repair's `held_out` rows are marked.
    """
    train_sizes = _sizes(labels, attributes, grouping, train)
    fitted = _sizes(labels, attributes, grouping, held_out)
    if judged is not None:
        labels = Column(labels.values, labels.codes[judged])
        attributes = {name: Column(c.values, c.codes[judged]) for name, c in attributes.items()}
    notes = [absent_classes_note(labels)]
    groups = grouping.form(labels, attributes)
    if not len(groups.usable()):
        notes.append(NO_KNOWN_GROUP)
        attributes, groups, train_sizes = {}, grouping.form(labels, {}), None
    for name, column in attributes.items():
        if blanks := np.count_nonzero(~column.known):
            notes.append(
                f"{name} is blank in {blanks:,} rows. They are listed as (unknown) and count in "
                "the plain accuracy, but not as a group."
            )
    unseen: list[GroupKey] = []
    # If held-out rows have blanks, a group may well be among them.
    if fitted is not None and all(key.known for key in fitted):
        unseen = [key for key in groups.usable().keys if attributes and not fitted.get(key)]
    if unseen:
        names = listing((key.name for key in unseen), 5)
        notes.append(f"No held-out row is in these groups, so fitting never saw them: {names}.")
    shown = tuple(filter(None, notes))
    return AuditRows(labels, attributes, groups, train_sizes, shown, unseen=frozenset(unseen))


def _sizes(
    labels: Column, attributes: Attributes, grouping: Grouping, rows: Ints | None
) -> dict[GroupKey, float] | None:
    if rows is None or not len(rows):
        return None
    seen = grouping.form(
        Column(labels.values, labels.codes[rows]), take_attributes(attributes, rows)
    )
    return dict(zip(seen.keys, seen.sizes.tolist(), strict=True))
