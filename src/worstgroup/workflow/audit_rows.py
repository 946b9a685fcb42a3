"""Group the rows that an audit will judge."""

import numpy as np

from worstgroup.core.columns import Attributes, Column, take_attributes
from worstgroup.core.groups import Grouping
from worstgroup.core.types import Ints
from worstgroup.data.scores import absent_classes_note
from worstgroup.evaluation.audit import NO_KNOWN_GROUP, AuditRows


def audit_rows(
    labels: Column,
    attributes: Attributes,
    grouping: Grouping,
    judged: Ints | None = None,
    train: Ints | None = None,
) -> AuditRows:
    """The `judged` rows, by default all. `train` rows give the groups' training shares."""
    train_sizes = None
    if train is not None and len(train):
        seen = grouping.form(
            Column(labels.values, labels.codes[train]), take_attributes(attributes, train)
        )
        train_sizes = dict(zip(seen.keys, seen.sizes.tolist(), strict=True))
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
    return AuditRows(labels, attributes, groups, train_sizes, tuple(filter(None, notes)))
