"""The record that a round of labelling starts from: an earlier one, or a new one."""

import uuid
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from worstgroup.core.columns import loose_key
from worstgroup.core.errors import InputError, listing
from worstgroup.core.goal import Goal
from worstgroup.core.groups import Grouping
from worstgroup.core.splits import Split, seeded
from worstgroup.core.types import (
    Value,
)
from worstgroup.inputs.annotations import CANNOT_TELL, Identity
from worstgroup.inputs.arrays import as_column
from worstgroup.inputs.data import Data
from worstgroup.inputs.order import orders_of
from worstgroup.jobs.repair.prepare import Task, prepare
from worstgroup.models.spec import ModelSpec
from worstgroup.results.labels import Labels


def started(
    data: Data, spec: ModelSpec, previous: Labels | None, *, is_for_audit: bool, seed: int | None
) -> tuple[Task, Labels]:
    """With the task on the record's own split. For an audit alone, every row is a test row."""
    split = data.split or (Split(test=np.arange(len(data))) if is_for_audit else None)
    if previous is not None:
        previous.identity.require(Identity.of(data.labels))
        if data.split is not None and not np.isin(previous.split.test, data.split.test).all():
            raise InputError(
                "The earlier answers were drawn under another split. Pass that one, or none."
            )
        split = previous.split
    # With test rows alone, they also say how the features are read. Nothing is fitted on them.
    readable = split if split is None or len(split.held_out) else Split(split.train, split.test)
    for_split, for_draws = seeded(seed).spawn(2)
    task = prepare(data.with_given(readable), spec, Grouping(), Goal(), for_split)
    identity = Identity.of(
        data.labels, task.inputs.data, orders_of(data.table.frame, data.values.scores)
    )
    if previous is not None:
        previous.identity.require(identity)
        return task, previous
    split = task.split if readable is split else Split(test=task.split.held_out)
    strata, classes = np.full(len(data), -1), task.rows.labels[split.test]
    is_right = task.decisions(split.test) == classes if len(split.test) else np.zeros(0, bool)
    strata[split.test] = np.unique(2 * classes + is_right, return_inverse=True)[1]
    order = int(for_draws.integers(2**31))
    first = Labels("", (), False, (), identity, order, False, split, strata, classes, is_right)
    return task, replace(first, key=uuid.uuid4().hex[:12])


def with_terms(labelled: Labels, attribute: str | None, values: Sequence[Value] | None) -> Labels:
    labelled = replace(labelled, attribute=labelled.attribute or attribute or "attribute")
    if attribute not in (None, labelled.attribute):
        raise InputError(
            f"The earlier answers are for {labelled.attribute!r}. Keep {attribute!r} elsewhere."
        )
    if values is None:
        return labelled
    listed = [] if isinstance(values, str) else as_column(list(values), "values").to_list()
    keys = {loose_key(value): value for value in listed if value is not None}
    if not 2 <= len(keys) == len(listed) or CANNOT_TELL in keys:
        raise InputError(
            f"values= (--values) must list two or more different answers, other than {CANNOT_TELL}."
        )
    if lost := [value for value in labelled.values if keys.pop(loose_key(value), None) is None]:
        raise InputError(
            f"Earlier rounds had the values {listing(lost)}. Keep them among the values."
        )
    return replace(labelled, values=(*labelled.values, *keys.values()), has_declared_values=True)
