"""Judge a chosen repair on the test rows, which nothing before this has seen."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from worstgroup.core.columns import Column
from worstgroup.core.correction import Correction, Prototypes
from worstgroup.core.groups import Grouping, cross
from worstgroup.core.types import Floats, Ints, Mask
from worstgroup.evaluation.audit import Auditor
from worstgroup.evaluation.comparison import Comparison, Verdict, compare_outcomes
from worstgroup.evaluation.score_metrics import Scores
from worstgroup.methods.group_inference.cuts import SMALLEST_CELL
from worstgroup.methods.selection.choice import Choice
from worstgroup.models.view import View, shifted
from worstgroup.report.record import JudgedOn, Suspected
from worstgroup.workflow.audit import AuditResult
from worstgroup.workflow.repair.prepare import Task
from worstgroup.workflow.repair.sample import Sample


@dataclass(frozen=True)
class Judgement:
    """The fields of a repair's record that come from the test rows."""

    verdict: Verdict = Verdict.NOT_ASSESSED
    judged_on: JudgedOn = "classes"
    before: AuditResult | None = None
    after: AuditResult | None = None
    threshold_shift: AuditResult | None = None
    change: Comparison | None = None
    suspected: tuple[Suspected, ...] = ()


def judge(sample: Sample, choice: Choice, repaired: Correction | Prototypes) -> Judgement:
    """On the user's groups or else the classes, and never on groups that the method inferred."""
    task = sample.task
    if not len(task.split.test):
        return Judgement()
    auditor = Auditor.of(task.audited, task.split)
    corrections = (repaired, sample.widen(choice.threshold.correction))
    on_block = partial(_score, corrections, sample.view, choice.scorer.inferred)
    blocks = task.map_blocks(on_block, task.split.test)
    old, new, moved, *flags = (np.concatenate(parts) for parts in zip(*blocks, strict=True))

    def audited(logits: Floats) -> AuditResult:
        scores = Scores(logits, "logits", task.model.reading.positive)
        return AuditResult.of(auditor.measure(logits.argmax(axis=1), scores))

    rows, decided = auditor.rows, shifted(old, task.model.cut).argmax(axis=1)
    before = AuditResult.of(auditor.measure(decided, _own_scores(task, old)))
    is_kept = choice.selection.chosen.source == "original"
    was_right = rows.goal.successes(rows.labels, decided)
    is_right = was_right if is_kept else rows.goal.successes(rows.labels, new.argmax(axis=1))
    change = compare_outcomes(was_right, is_right, rows.groups, rows.subjects)
    return Judgement(
        change.verdict,
        "groups" if rows.attributes else "classes",
        before,
        before if is_kept else audited(new),
        audited(moved),
        change,
        _suspected(rows.label_column, flags, was_right, is_right),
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
    reading, rule = task.model.reading, task.model.base.spec.own_rule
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
    classes = cross(labels, {}).usable()
    usual = dict(zip((key.label for key in classes.keys), classes.means(before), strict=True))
    found = (
        Suspected(key.name, int(size), float(old), float(new))
        for key, size, old, new in zip(
            groups.keys, groups.sizes, groups.means(before), groups.means(after), strict=True
        )
        if key.label is not None and old < usual[key.label] - 1e-9
    )
    return tuple(sorted(found, key=lambda group: group.before))
