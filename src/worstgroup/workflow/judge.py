"""Judge a chosen repair on the test rows, which nothing before this has seen."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from worstgroup.core.columns import Column
from worstgroup.core.correction import Correction
from worstgroup.core.groups import Grouping
from worstgroup.core.prototypes import Prototypes
from worstgroup.core.types import Floats, Ints, Mask
from worstgroup.evaluation.comparison import Comparison, compare_outcomes
from worstgroup.evaluation.score_metrics import Scores
from worstgroup.methods.choice import Choice
from worstgroup.methods.inference.cells import SMALLEST_CELL
from worstgroup.report.record import JudgedOn, Suspected
from worstgroup.workflow.audit import AuditResult
from worstgroup.workflow.audit_rows import audit_rows
from worstgroup.workflow.population import Population
from worstgroup.workflow.prepare import Task
from worstgroup.workflow.settle_model import shifted
from worstgroup.workflow.view import View


@dataclass(frozen=True)
class Judgement:
    """Empty when there are no test rows. `attributes` names the user's that the audit saw."""

    judged_on: JudgedOn = "classes"
    attributes: tuple[str, ...] = ()
    before: AuditResult | None = None
    after: AuditResult | None = None
    threshold_shift: AuditResult | None = None
    change: Comparison | None = None
    suspected: tuple[Suspected, ...] = ()


def judge(population: Population, choice: Choice, repaired: Correction | Prototypes) -> Judgement:
    """On the user's groups or else the classes, and never on groups that the method inferred."""
    task = population.task
    rows = task.split.test
    if not len(rows):
        return Judgement()
    test = audit_rows(
        task.labels,
        task.audit_attributes,
        task.grouping,
        rows,
        task.split.train,
        task.split.held_out,
    )
    test = replace(test, subjects=None if task.subjects is None else task.subjects[rows])
    corrections = (repaired, population.widen(choice.threshold.correction))
    on_block = partial(_score, corrections, population.view, choice.scorer.inferred)
    blocks = task.base.map_blocks(on_block, task.inputs, rows, test.labels.codes, task.executor)
    old, new, moved, *flags = (np.concatenate(parts) for parts in zip(*blocks, strict=True))

    decided, now = shifted(old, task.cut).argmax(axis=1), new.argmax(axis=1)
    before = after = AuditResult.of(test.measure(decided, _own_scores(task, old)))
    if choice.selection.chosen.source == "original":
        now = decided
    else:
        after = AuditResult.of(test.measure(now, Scores(new, "logits", task.reading.positive)))
    shift = test.measure(moved.argmax(axis=1), Scores(moved, "logits", task.reading.positive))
    was_right, is_right = decided == test.labels.codes, now == test.labels.codes
    return Judgement(
        "groups" if test.attributes else "classes",
        tuple(test.attributes),
        before,
        after,
        AuditResult.of(shift),
        compare_outcomes(was_right, is_right, test.groups, test.subjects),
        _suspected(test.labels, flags, was_right, is_right),
    )


def _score(
    corrections: tuple[Correction | Prototypes, ...],
    view: View,
    inferred: tuple[Callable[[Floats, Ints], Mask], ...],
    features: Floats,
    logits: Floats,
    labels: Ints,
) -> list[Any]:
    """The base logits, those under each correction, and each inferred attribute's flags."""
    repaired = (correction.apply(features, logits) for correction in corrections)
    flags = (flag(view.features(features), view.labels(labels)) for flag in inferred)
    return [logits, *repaired, *flags]


def _own_scores(task: Task, logits: Floats) -> Scores:
    """As the model gives them, before any threshold."""
    reading, rule = task.reading, task.base.spec.own_rule
    if task.inputs.scores is not None:
        return Scores(task.inputs.scores[task.split.test], reading.kind, reading.positive)
    if rule is not None and rule.cut:
        logits = logits - np.array([0.5, -0.5]) * rule.cut
    if reading.kind == "points":
        return Scores(np.diff(logits), "points", reading.positive)
    return Scores(logits, "logits", reading.positive)


def _suspected(
    labels: Column, flags: list[Mask], before: Mask, after: Mask
) -> tuple[Suspected, ...]:
    """The parts of classes that did worse than the rest of their class, the worst first."""
    if not flags:
        return ()
    columns = {
        f"inferred {number}": Column(("A", "B"), flag.astype(np.int32))
        for number, flag in enumerate(flags, start=1)
    }
    groups = Grouping("separate").form(labels, columns)
    groups = groups.select(groups.sizes >= SMALLEST_CELL)
    by_class = np.bincount(labels.codes, before, len(labels.values)) / np.maximum(
        labels.counts(), 1
    )
    usual = dict(zip(labels.values, by_class, strict=True))
    found = (
        Suspected(key.name, int(size), float(old), float(new))
        for key, size, old, new in zip(
            groups.keys, groups.sizes, groups.means(before), groups.means(after), strict=True
        )
        if key.label is not None and old < usual[key.label] - 1e-9
    )
    return tuple(sorted(found, key=lambda group: group.before))
