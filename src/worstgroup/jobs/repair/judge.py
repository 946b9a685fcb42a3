"""Judge a chosen repair on the test rows, which nothing before this has seen."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from worstgroup.core.columns import Column
from worstgroup.core.correction import Correction, Prototypes
from worstgroup.core.goal import Goal
from worstgroup.core.groups import Grouping
from worstgroup.core.review import ReviewRule, top_margins
from worstgroup.core.rows import Rows
from worstgroup.core.types import Floats, Ints, Mask, dense
from worstgroup.evaluation.auditor import Auditor, verdict_on, with_ratio
from worstgroup.evaluation.comparison import Comparison, Verdict
from worstgroup.evaluation.moves import Move, ProxyUse, moves, proxy_uses
from worstgroup.evaluation.proxies import no_surer_than
from worstgroup.evaluation.review import Review, judge_review
from worstgroup.evaluation.score_metrics import ScoreMetrics, Scores
from worstgroup.inputs.arrays import thinned
from worstgroup.jobs.repair.prepare import Task
from worstgroup.jobs.repair.sample import Sample
from worstgroup.methods.fitting.risk import Risk
from worstgroup.methods.group_inference.hyperplanes import SMALLEST_CELL
from worstgroup.methods.selection.choice import Choice, Source
from worstgroup.models.rule import shifted
from worstgroup.models.view import View
from worstgroup.report.preview.galleries import RowSample
from worstgroup.results.audit import AuditResult
from worstgroup.results.repair_record import JudgedOn, Suspected

Flag: TypeAlias = Callable[[Floats, Ints], Mask]

_PROXY_CELLS = 1 << 20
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
    review: Review | None = None
    moves: tuple[Move, ...] = ()
    proxies: tuple[ProxyUse, ...] = ()


@dataclass(frozen=True)
class Contender:
    """A model to judge, with the threshold `shift` and the one that wins `without_limit` on cost.

    The corrections are of the base model itself. `flags` mark suspected groups, from features and
    labels.
    """

    source: Source
    correction: Correction | Prototypes
    risk: Risk | None
    shift: Correction | Prototypes
    without_limit: Correction | Prototypes | None = None
    flags: tuple[Flag, ...] = ()
    review_rule: ReviewRule | None = None

    @classmethod
    def of(cls, sample: Sample, choice: Choice) -> "Contender":
        return cls(
            choice.selection.chosen.source,
            sample.widen(choice.fitted.correction),
            sample.risk_fit(choice.search.selection_rows, choice.margins)(),
            sample.widen(choice.threshold.correction),
            sample.widen(choice.without_limit.correction) if choice.without_limit else None,
            tuple(partial(_as_shown, sample.view, flag) for flag in choice.scorer.inferred),
            sample.review_rule(choice),
        )


def judge(task: Task, goal: Goal, contender: Contender) -> Judgement:
    """On the user's groups or else the classes, and never on groups that the method inferred."""
    if not len(task.split.test):
        return Judgement()
    auditor = Auditor.of(replace(task.audited, goal=goal), task.split, reference=task.reference)
    source, risk, unlimited = contender.source, contender.risk, contender.without_limit
    corrections = (contender.correction, contender.shift, *filter(None, [unlimited]))
    blocks = task.map_blocks(partial(_score, corrections, contender.flags), task.split.test)
    old, new, moved, *rest = (np.concatenate(parts) for parts in zip(*blocks, strict=True))
    lifted, flags = (rest[0], rest[1:]) if unlimited else (None, rest)
    decided, rule = task.decisions(task.split.test, old), task.rule.record()
    repaired_decides = decided if source == "original" else task.test_decisions(new)
    # Labelled rows stand for the same others under every model, so that the figures compare.
    auditor = auditor.given(decided, repaired_decides)
    review = _review(task, auditor, contender, old, decided, repaired_decides)

    def audited(codes: Ints, scores: Scores | None, threshold: float | None = None) -> AuditResult:
        by = auditor if auditor.rows.subsample else auditor.given(decided, codes)
        record = by.measure(codes, scores, into=AuditResult)
        own = rule and replace(rule, threshold=threshold, is_threshold_assumed=False)
        return replace(record, rule=own, has_all_decisions=task.has_all_labels)

    def scores(logits: Floats) -> Scores:
        return Scores(logits, "logits", task.rule.positive)

    at_shift = _shifted_threshold(task, contender.shift)
    shift = audited(task.test_decisions(moved), scores(moved), at_shift)
    without_limit = None if lifted is None else audited(task.test_decisions(lifted), None)
    same_alerts = None
    if rule is not None and source == "method" and task.rule.scores_decide:
        codes, margin = _with_as_many_alerts(old, repaired_decides)
        same_alerts = audited(codes, None, task.rule.threshold_at(margin))
    before = replace(audited(decided, _own_scores(task, old)), rule=rule)
    at_after = _shifted_threshold(task, contender.correction) if source == "threshold" else None
    after = before if source == "original" else audited(repaired_decides, scores(new), at_after)
    change = with_ratio(auditor.compare(decided, repaired_decides), before, after)
    rows, widened = auditor.rows, partial(no_surer_than, before)
    after = widened(after)
    return Judgement(
        review.verdict if review else verdict_on(change, after),
        "groups" if rows.attributes else "classes",
        before,
        after,
        widened(shift),
        change,
        _suspected(task, rows, flags, decided == rows.labels, repaired_decides == rows.labels),
        () if risk is None else auditor.score_metrics(repaired_decides, _risks(risk, old, new)),
        same_alerts and widened(same_alerts),
        without_limit and widened(without_limit),
        review,
        tuple(moves(rows, decided, repaired_decides)),
        _proxies(task, rows, contender.correction) if source == "method" else (),
    )


def _proxies(task: Task, rows: Rows, correction: Correction | Prototypes) -> tuple[ProxyUse, ...]:
    if not rows.attributes or not isinstance(correction, Correction):
        return ()
    some = thinned(rows.all_rows, int(np.clip(_PROXY_CELLS // correction.width, 100, 5000)))
    blocks = task.map_blocks(_features, task.split.test[some])
    features, columns = np.concatenate(list(blocks)), task.base.feature_columns(correction.width)
    return tuple(proxy_uses(rows.take(some), features, correction.weight, columns))


def _features(features: Floats, *_: object) -> Floats:
    return dense(features)


def _review(
    task: Task, auditor: Auditor, contender: Contender, logits: Floats, *decisions: Ints
) -> Review | None:
    """`logits` are the base model's, and `decisions` are its own and the repair's."""
    if (rule := contender.review_rule) is None:
        return None
    blocks = task.map_blocks(partial(_reviewed, contender.correction, rule), task.split.test)
    before, after = (each == auditor.rows.labels for each in decisions)
    is_baseline = contender.source == "original" and not rule.weight.any()
    own = None if is_baseline else top_margins(shifted(logits, task.rule.shift))
    reviewed = np.concatenate(list(blocks)) | (decisions[1] < 0)  # as is a row with no decision
    return judge_review(auditor, before, after, reviewed, own)


def _reviewed(
    model: Correction | Prototypes, rule: ReviewRule, features: Floats, logits: Floats, _: Ints
) -> Mask:
    return rule.apply(features, model.apply(features, logits))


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
    probabilities = risk(old, new)[:, None]
    return Scores(
        probabilities if risk.positive else 1 - probabilities, "probabilities", risk.positive
    )


def _score(
    corrections: tuple[Correction | Prototypes, ...],
    flags: tuple[Flag, ...],
    features: Floats,
    logits: Floats,
    labels: Ints,
) -> list[Any]:
    """The base logits, those under each correction, and each inferred attribute's flags."""
    repaired = (correction.apply(features, logits) for correction in corrections)
    return [logits, *repaired, *(flag(features, labels) for flag in flags)]


def _as_shown(view: View, flag: Flag, features: Floats, labels: Ints) -> Mask:
    return flag(view.features(features), view.labels(labels))


def _own_scores(task: Task, logits: Floats) -> Scores | None:
    """As the model gives them, before any threshold."""
    if not task.rule.scores_decide:
        return None
    if task.inputs.scores is not None:
        return task.rule.scores(task.inputs.scores[task.split.test])
    return task.rule.scores_of_logits(logits)


def _suspected(
    task: Task, rows: Rows, flags: list[Mask], before: Mask, after: Mask
) -> tuple[Suspected, ...]:
    """The parts of classes that did worse than the rest of their class, the worst first."""
    if not flags:
        return ()
    columns = {str(j): Column((False, True), flag.astype(np.int32)) for j, flag in enumerate(flags)}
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
            table = task.data.table
            sample = RowSample.draw(
                table.in_source(task.split.test), *sides, ~before, task.data.total
            )
        name = f"class {key.label}, suspected subgroup {len(found) + 1}"
        found.append(Suspected(name, int(groups.sizes[j]), float(old[j]), float(new[j]), sample))
    return tuple(found)
