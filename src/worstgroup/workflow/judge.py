"""Judge a chosen repair on the test rows, which nothing before this has seen."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from worstgroup.core.columns import Column
from worstgroup.core.groups import Grouping
from worstgroup.core.types import Floats, Ints, Mask
from worstgroup.evaluation.audit import AuditRows
from worstgroup.evaluation.comparison import Comparison, compare_outcomes
from worstgroup.methods.base import Fitted
from worstgroup.methods.choice import Choice
from worstgroup.methods.inference.cells import SMALLEST_CELL
from worstgroup.report.record import JudgedOn
from worstgroup.workflow.audit import AuditResult
from worstgroup.workflow.audit_rows import audit_rows
from worstgroup.workflow.prepare import Task


@dataclass(frozen=True)
class Judgement:
    """Empty when there are no test rows. `attributes` names the user's that the audit saw."""

    judged_on: JudgedOn = "classes"
    attributes: tuple[str, ...] = ()
    before: AuditResult | None = None
    after: AuditResult | None = None
    threshold_shift: AuditResult | None = None
    change: Comparison | None = None


def judge(task: Task, choice: Choice) -> Judgement:
    rows = task.split.test
    if not len(rows):
        return Judgement()
    test = audit_rows(task.labels, task.audit_attributes, task.grouping, rows, task.split.train)
    attributes = tuple(test.attributes)
    inferred = () if attributes else choice.scorer.inferred

    on_block = partial(_score, (choice.fitted, choice.threshold), inferred)
    blocks = task.base.map_blocks(on_block, task.inputs, rows, test.labels.codes, task.executor)
    old, new, shifted, *flags = (np.concatenate(parts) for parts in zip(*blocks, strict=True))
    if flags:
        test = _with_inferred_groups(test, flags)

    before, after, threshold_shift = (
        AuditResult.of(test.measure(logits.argmax(axis=1), special.softmax(logits, axis=1)))
        for logits in (old, new, shifted)
    )
    was_right, is_right = (logits.argmax(axis=1) == test.labels.codes for logits in (old, new))
    return Judgement(
        "groups" if attributes else "inferred groups" if flags else "classes",
        attributes,
        before,
        after,
        threshold_shift,
        compare_outcomes(was_right, is_right, test.groups),
    )


def _score(
    fits: tuple[Fitted, ...],
    inferred: tuple[Callable[[Floats, Ints], Mask], ...],
    features: Floats,
    logits: Floats,
    labels: Ints,
) -> list[Any]:
    """The base logits, those under each fit, and each inferred attribute's flags."""
    repaired = (fit.correction.apply(features, logits) for fit in fits)
    return [logits, *repaired, *(flag(features, labels) for flag in inferred)]


def _with_inferred_groups(test: AuditRows, flags: list[Mask]) -> AuditRows:
    """Each class is split by each inferred attribute, so a failing class still shows."""
    columns = {
        f"inferred {number}": Column(("A", "B"), flag.astype(np.int32))
        for number, flag in enumerate(flags, start=1)
    }
    groups = Grouping("separate").form(test.labels, columns)
    # A sliver of a class, which nobody named, should not decide the verdict.
    groups = groups.select(groups.sizes >= SMALLEST_CELL).covering(test.groups.usable())
    return replace(test, groups=groups, train_sizes=None)
