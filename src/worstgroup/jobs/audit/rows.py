"""Check an audit's input, and find the rows that it judges."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from worstgroup.core.errors import InputError
from worstgroup.core.goal import Goal, require_no_review
from worstgroup.core.groups import Grouping
from worstgroup.core.notes import Note
from worstgroup.core.rows import Rows
from worstgroup.core.splits import Split
from worstgroup.core.types import Ints, Mask, Value
from worstgroup.evaluation.audit import LimitCheck
from worstgroup.evaluation.auditor import Auditor, verdict_on, with_ratio
from worstgroup.evaluation.score_metrics import ScoreMetrics
from worstgroup.evaluation.selection_rates import (
    FEW_LEFT_OUT,
    with_selection_rates,
)
from worstgroup.inputs.annotations import waiting_notes
from worstgroup.inputs.data import Data
from worstgroup.inputs.subjects import audited_subjects
from worstgroup.models.classes import require_likely_positive
from worstgroup.models.outputs import Output, classes_of_decisions, has_output, read_output
from worstgroup.models.spec import ModelSpec
from worstgroup.results.audit import AuditResult


@dataclass(frozen=True)
class Judged:
    """The rows to audit. `output` is the model's on the `decided` rows, labelled or not."""

    rows: Rows
    train: Ints
    decided: Ints
    output: Output
    notes: tuple[Note, ...]
    part: str  # what messages call those rows
    has_all_decisions: bool
    is_summary: Mask  # for each decided row of a counted table: whether its scores are means

    @property
    def is_labelled(self) -> Mask:
        return self.rows.labels[self.decided] >= 0

    def measure(self, reference: Mapping[str, Value] | None) -> AuditResult:
        auditor = self._auditor(reference, self.output) if self.is_labelled.any() else None
        return self._record(auditor, self.output, reference)

    def compare(self, earlier: Output, reference: Mapping[str, Value] | None) -> AuditResult:
        auditor = self._auditor(reference, self.output, earlier)
        old, new = (self._record(auditor, each, reference) for each in (earlier, self.output))
        change = auditor.compare(
            *(each.predicted[self.is_labelled] for each in (earlier, self.output))
        )
        change = with_ratio(change, old, new)
        if (drop := self.rows.goal.accuracy_drop) is not None:
            low, high = (old.accuracy + end for end in change.accuracy.interval)
            check = LimitCheck("accuracy", old.accuracy - drop, new.accuracy, (low, high))
            own = replace(check, figure=old.accuracy, interval=old.accuracy_interval)
            old = replace(old, limits=(*old.limits, own))
            new = replace(new, limits=(*new.limits, check))
        notes = (Note(note.kind, f"The earlier model: {note}") for note in earlier.notes)
        return replace(
            new,
            against=old,
            change=change,
            verdict=verdict_on(change, new),
            notes=(*new.notes, *notes),
            has_selective_labels=new.has_selective_labels or old.has_selective_labels,
        )

    def _auditor(self, reference: Mapping[str, Value] | None, *outputs: Output) -> Auditor:
        split = Split(self.train, test=self.decided[self.is_labelled])
        auditor = Auditor.of(self.rows, split, self.notes, reference)
        return auditor.given(*(each.predicted[self.is_labelled] for each in outputs))

    def _record(
        self, auditor: Auditor | None, output: Output, reference: Mapping[str, Value] | None
    ) -> AuditResult:
        if auditor is None:
            record = AuditResult(goal=self.rows.goal, notes=self.notes)
        else:
            labelled = output.among(self.is_labelled)
            record = auditor.measure(labelled.predicted, labelled.scores, into=AuditResult)
        if self.rows.n_classes > 2 and self.is_summary.any() and record.score_metrics:
            record = replace(record, score_metrics=self._of_sample(output))
        if self.rows.n_classes == 2 and not self.is_labelled.all():
            rows = self.rows.take(self.decided, keep_values=True)
            record = with_selection_rates(record, rows, output.predicted, reference)
        return replace(record, rule=output.rule.record(), has_all_decisions=self.has_all_decisions)

    def _of_sample(self, output: Output) -> tuple[ScoreMetrics, ...]:
        """Bins cannot keep the order of many classes' scores at once."""
        own = output.among(kept := self.is_labelled & ~self.is_summary)
        auditor = Auditor.of(replace(self.rows, counts=None), Split(test=self.decided[kept]))
        return () if own.scores is None else auditor.score_metrics(own.predicted, own.scores)


def judged_rows(data: Data, spec: ModelSpec, grouping: Grouping, goal: Goal) -> Judged:
    """The test rows that have a decision or, with no split, all such rows."""
    require_no_review(goal, "An audit")
    if data.roles.labels is None:
        _require_no_labels_needed(data, goal)
        data = replace(data, labels=classes_of_decisions(data, spec))
    return decided_rows(_with_test_rows(data), spec, grouping, goal)


def decided_rows(data: Data, spec: ModelSpec, grouping: Grouping, goal: Goal) -> Judged:
    if goal.ratio_limit and not data.audit_attributes:
        raise InputError(f"The goal {goal.name} compares groups. Name the attributes.")
    test, part = data.parts.test, "labelled" if data.split is None else "test"
    is_decided = data.labels.known[test]
    if data.answers is None:  # their sample was drawn from the labelled rows
        outputs = data.values.predictions, data.values.scores, data.values.against
        is_decided[~is_decided] = has_output(test[~is_decided], *outputs)
    data = data.using(test, decided := test[is_decided], most_missing=1 - 0.5 / len(test))
    weights, subjects = data.sampling.weights, data.sampling.subjects
    decided = decided if weights is None else decided[weights[decided] > 0]

    output = read_output(data, decided, spec, part)
    require_likely_positive(goal, output.labels, output.rule.record(), output.rule.is_named)
    if len(output.labels.values) == 2 and not data.labels.known[decided].all():
        text = (
            f"Selection rates are measured on all {data.count(decided):,} rows that have a "
            "decision."
        )
        data = data.noting(Note("selection-rates", text))
    data = data.noting(*output.notes, *data.attribute_notes(data.audit_attributes))
    counts = data.table.counts  # if it was counted, any copies have been found already
    is_searched = subjects is None and counts is None
    if is_searched and (subjects := _copies(data, output, decided)) is not None:
        text = (
            f"Some rows are copies of others or share an id with them, so the intervals count the "
            f"{len(decided):,} rows as {len(np.unique(subjects[decided])):,} subjects. To say "
            "which rows belong together, pass subjects= (--subject)."
        )
        data = data.noting(Note("copies", text))
    rows = Rows.of(
        output.labels, data.audit_attributes, grouping, goal=goal,
        weights=weights, subjects=subjects, counts=counts, positive=output.rule.positive,
    )  # fmt: skip
    rows, notes = data.with_sample(rows, decided)
    data = data.noting(*notes)
    train, has_all = (
        data.parts.train,
        data.count(test[~is_decided]) < FEW_LEFT_OUT * data.count(test),
    )
    train, is_summary = train[data.labels.known[train]], data.table.in_source(decided) < 0
    return Judged(rows, train, decided, output, data.notes, part, has_all, is_summary)


def _with_test_rows(data: Data) -> Data:
    if data.answers is not None and not data.audit_attributes:
        advice = next(
            waiting_notes(data.answers), "Label some with purpose='audit' (--purpose audit)."
        )
        raise InputError(f"Too few rows have been labelled for an audit. {advice}")
    if data.split is None or (data.is_split_implied and not len(data.split.test)):
        return data.with_given(None)
    if not len(test := data.split.test):
        raise InputError("split marks no row 'test'. Mark some, or audit without a split.")
    return data.noting(
        Note("test-rows", f"The {data.count(test):,} rows marked 'test' were audited.")
    )


def _copies(data: Data, output: Output, decided: Ints) -> Ints | None:
    labels = output.labels.codes
    outcomes = 2 * (labels.astype(np.int64) + 1)
    outcomes[decided] += output.predicted != np.maximum(labels[decided], 0)
    scores = None if output.scores is None else output.scores.values
    return audited_subjects(data.content, scores, outcomes, decided)


def _require_no_labels_needed(data: Data, goal: Goal) -> None:
    needs_labels = not goal.ratio_limit and replace(goal, max_alert_rate=None) != Goal()
    if data.roles.against is not None or needs_labels:
        raise InputError(
            "With no labels, an audit has selection rates alone. Name the true classes, or leave "
            "out against= (--against) and any goal other than max_alert_rate= (--max-alert-rate) "
            "or 'selection_rate'."
        )
    if (data.roles.attributes is None and not data.roles.proxies) or data.answers is not None:
        raise InputError(
            "With no labels, an audit compares selection rates between groups. Name the true "
            "classes, or the attributes."
        )
