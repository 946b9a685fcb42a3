"""Judge a chosen repair on the test rows, which nothing before this has seen."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from worstgroup.core.columns import Column
from worstgroup.core.correction import Correction, Prototypes
from worstgroup.core.groups import Grouping
from worstgroup.core.rows import Rows
from worstgroup.core.types import Floats, Ints, Mask
from worstgroup.evaluation.auditor import Auditor, verdict_on
from worstgroup.evaluation.comparison import Comparison, Verdict
from worstgroup.evaluation.score_metrics import ScoreMetrics, Scores
from worstgroup.jobs.repair.prepare import Task
from worstgroup.jobs.repair.sample import Sample
from worstgroup.methods.fitting.risk import Risk
from worstgroup.methods.group_inference.hyperplanes import SMALLEST_CELL
from worstgroup.methods.selection.choice import Choice
from worstgroup.models.view import View
from worstgroup.report.preview.galleries import RowSample
from worstgroup.results.audit import AuditResult
from worstgroup.results.repair_record import JudgedOn, Suspected

_SUSPECTED_SHOWN = 4  # these keep row numbers, which a run stores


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
    risk_metrics: tuple[ScoreMetrics, ...] = ()
    same_alerts: AuditResult | None = None
    without_limit: AuditResult | None = None


def judge(
    sample: Sample, choice: Choice, repaired: Correction | Prototypes, risk: Risk | None
) -> Judgement:
    """On the user's groups or else the classes, and never on groups that the method inferred."""
    task = sample.task
    if not len(task.split.test):
        return Judgement()
    auditor = Auditor.of(
        replace(task.audited, goal=sample.rows.goal), task.split, reference=task.reference
    )
    others = [choice.threshold, *filter(None, [choice.without_limit])]
    corrections = (repaired, *(sample.widen(each.correction) for each in others))
    on_block = partial(_score, corrections, sample.view, choice.scorer.inferred)
    blocks = task.map_blocks(on_block, task.split.test)
    old, new, moved, *rest = (np.concatenate(parts) for parts in zip(*blocks, strict=True))
    lifted, flags = (rest[0], rest[1:]) if choice.without_limit else (None, rest)
    decided, rule = task.decisions(task.split.test, old), task.rule.record()

    def audited(codes: Ints, scores: Scores | None, threshold: float | None = None) -> AuditResult:
        record = auditor.given(decided, codes).measure(codes, scores, into=AuditResult)
        own = rule and replace(rule, threshold=threshold, is_threshold_assumed=False)
        return replace(record, rule=own, has_all_decisions=task.has_all_labels)

    def scores(logits: Floats) -> Scores:
        return Scores(logits, "logits", task.rule.positive)

    source = choice.selection.chosen.source
    repaired_decides = decided if source == "original" else new.argmax(axis=1)
    at_shift = _shifted_threshold(task, corrections[1])
    shift = audited(moved.argmax(axis=1), scores(moved), at_shift)
    without_limit = None if lifted is None else audited(lifted.argmax(axis=1), None)
    same_alerts = None
    if rule is not None and source == "method":
        codes, margin = _with_as_many_alerts(old, repaired_decides)
        same_alerts = audited(codes, None, task.rule.threshold_at(margin))
    auditor = auditor.given(decided, repaired_decides)
    before = replace(audited(decided, _own_scores(task, old)), rule=rule)
    at_after = at_shift if source == "threshold" else None
    after = before if source == "original" else audited(repaired_decides, scores(new), at_after)
    change, rows = auditor.compare(decided, repaired_decides), auditor.rows
    return Judgement(
        verdict_on(change, after),
        "groups" if rows.attributes else "classes",
        before,
        after,
        shift,
        change,
        _suspected(task, rows, flags, decided == rows.labels, repaired_decides == rows.labels),
        () if risk is None else auditor.score_metrics(repaired_decides, _risks(risk, old, new)),
        same_alerts,
        without_limit,
    )


def _with_as_many_alerts(logits: Floats, decisions: Ints) -> tuple[Ints, float]:
    """The base model's decisions at the margin that gives each class as often, as ties allow."""
    margins = np.diff(logits.astype(np.float64))[:, 0]
    distinct, counts = np.unique(margins, return_counts=True)
    below = np.abs(np.append(0, counts.cumsum()) - np.count_nonzero(decisions == 0)).argmin()
    ends = np.concatenate([distinct[:1] - 1, distinct, distinct[-1:] + 1])
    margin = float(ends[below : below + 2].mean())
    return (margins > margin).astype(np.intp), margin


def _shifted_threshold(task: Task, shift: Correction | Prototypes) -> float | None:
    if not isinstance(shift, Correction) or len(shift.bias) != 2:
        return None
    return task.rule.threshold_at(float(-np.diff(shift.bias)[0] / shift.scale))


def _risks(risk: Risk, old: Floats, new: Floats) -> Scores:
    chances = risk(old, new)[:, None]
    return Scores(chances if risk.positive else 1 - chances, "probabilities", risk.positive)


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
    if task.inputs.scores is not None:
        return task.rule.scores(task.inputs.scores[task.split.test])
    return task.rule.scores_of_logits(logits)


def _suspected(
    task: Task, rows: Rows, flags: list[Mask], before: Mask, after: Mask
) -> tuple[Suspected, ...]:
    """The parts of classes that did worse than the rest of their class, the worst first."""
    if not flags:
        return ()
    columns = {
        f"inferred {number}": Column(("A", "B"), flag.astype(np.int32))
        for number, flag in enumerate(flags, start=1)
    }
    groups = Grouping("separate").form(rows.label_column, columns).weighted_by(rows.weights)
    if not rows.goal.measure.joins_classes:
        groups = rows.counted(groups)
    groups = groups.select(groups.sizes >= SMALLEST_CELL)
    classes = rows.class_groups
    usual = dict(zip((key.label for key in classes.keys), classes.means(before), strict=True))
    old, new, members = groups.means(before), groups.means(after), groups.members()
    found: list[Suspected] = []
    for j in np.argsort(old, kind="stable"):
        key, sample = groups.keys[j], None
        if key.label is None or not old[j] < usual[key.label] - 1e-9:
            continue
        if len(found) < _SUSPECTED_SHOWN:
            sides = np.isin(rows.all_rows, members[j]), rows.labels == rows.classes.index(key.label)
            sample = RowSample.draw(task.split.test, *sides, ~before, len(task.rows))
        size = int(groups.sizes[j])
        found.append(Suspected(key.name, size, float(old[j]), float(new[j]), sample))
    return tuple(found)
