"""Check an audit's input, and find the rows that it judges."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from worstgroup.core.errors import InputError
from worstgroup.core.goal import Goal, require_two_classes
from worstgroup.core.groups import Grouping
from worstgroup.core.rows import Rows
from worstgroup.core.splits import Split
from worstgroup.core.types import Ints, Mask, Value
from worstgroup.evaluation.audit import LimitCheck
from worstgroup.evaluation.auditor import Auditor, verdict_on
from worstgroup.evaluation.selection_rates import (
    FEW_LEFT_OUT,
    with_selection_rates,
)
from worstgroup.inputs.annotations import Annotations, Identity, for_audit, subsample_of
from worstgroup.inputs.arrays import blank_labels_notes, read_labels, require_aligned
from worstgroup.inputs.attributes import (
    Bins,
    as_attributes,
    bin_notes,
    named_columns,
    require_bins_used,
)
from worstgroup.inputs.sampling import Sampling
from worstgroup.inputs.splits import read_split
from worstgroup.inputs.subjects import audited_subjects
from worstgroup.models.classes import classes_named_by, require_likely_positive, score_names
from worstgroup.models.outputs import (
    Output,
    classes_of_decisions,
    has_output,
    read_earlier,
    read_output,
)
from worstgroup.models.reading import Stated
from worstgroup.results.audit import AuditResult


@dataclass(frozen=True)
class Judged:
    """`output` is the model's on the `decided` rows, of which some may have no label."""

    rows: Rows
    train: Ints
    decided: Ints
    output: Output
    notes: tuple[str, ...]
    part: str  # what messages call those rows
    has_all_decisions: bool

    @property
    def is_labelled(self) -> Mask:
        return self.rows.labels[self.decided] >= 0

    def read_earlier(self, against: Any, stated: Stated, threshold: float | None) -> Output:
        labels = self.output.labels
        return read_earlier(
            self.output, labels, self.decided, against, stated, threshold, self.part
        )

    def measure(self, reference: Mapping[str, Value] | None) -> AuditResult:
        auditor = self._auditor(reference, self.output) if self.is_labelled.any() else None
        return self._record(auditor, self.output, reference)

    def compare(self, earlier: Output, reference: Mapping[str, Value] | None) -> AuditResult:
        auditor = self._auditor(reference, self.output, earlier)
        old, new = (self._record(auditor, each, reference) for each in (earlier, self.output))
        change = auditor.compare(
            *(each.predicted[self.is_labelled] for each in (earlier, self.output))
        )
        if (drop := self.rows.goal.accuracy_drop) is not None:
            low, high = (old.accuracy + end for end in change.accuracy.interval)
            check = LimitCheck("accuracy", old.accuracy - drop, new.accuracy, (low, high))
            own = replace(check, figure=old.accuracy, interval=old.accuracy_interval)
            old = replace(old, limits=(*old.limits, own))
            new = replace(new, limits=(*new.limits, check))
        return replace(
            new,
            against=old,
            change=change,
            verdict=verdict_on(change, new),
            notes=(*new.notes, *(f"The earlier model: {note}" for note in earlier.notes)),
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
        if self.rows.n_classes == 2 and not self.is_labelled.all():
            rows = self.rows.take(self.decided, keep_values=True)
            record = with_selection_rates(record, rows, output.predicted, reference)
        return replace(record, rule=output.rule, has_all_decisions=self.has_all_decisions)


@dataclass(frozen=True)
class AuditInput:
    """The arguments of `audit` that have one entry a row."""

    labels: Any
    predictions: Any
    scores: Any
    against: Any
    attributes: Any
    split: Any
    sample_weight: Any
    subjects: Any
    table: Any

    def read(self, stated: Stated, grouping: Grouping, goal: Goal, bins: Bins | None) -> Judged:
        annotations, split = (
            self.attributes if isinstance(self.attributes, Annotations) else None,
            self.split,
        )
        columns = named_columns(self.attributes) if annotations is None else for_audit(annotations)
        if self.labels is None:
            self._require_no_labels_needed(goal, bool(columns) and annotations is None)
            truth = classes_of_decisions(self.predictions, self.scores, stated)
        else:
            require_aligned(labels=self.labels)
            truth = read_labels(self.labels)
        if annotations is not None:
            annotations.identity.require(Identity.of(truth))
            split = annotations.split.marks(annotations.identity.size) if split is None else split
            if not columns:
                raise InputError(
                    "No row has been labelled for an audit yet. Label some for that purpose."
                )
        require_aligned(**(vars(self) | {"attributes": columns, "split": split}))
        require_bins_used(bins, list(columns))
        parts = Split(test=np.arange(len(truth))) if split is None else read_split(split)
        if not len(test := parts.test):
            raise InputError("split marks no row 'test'. Mark some, or audit without a split.")
        notes = [] if split is None else [f"The {len(test):,} rows marked 'test' were audited."]
        if self.labels is not None:
            notes += blank_labels_notes(truth, test, most_blank=1 - 0.5 / len(test))

        is_decided = truth.known[test]
        if annotations is None:  # its sample was drawn from the labelled rows
            outputs = self.predictions, self.scores, self.against
            is_decided[~is_decided] = has_output(test[~is_decided], *outputs)
        sampling = Sampling.read(self.sample_weight, self.subjects, decided := test[is_decided])
        notes += sampling.notes(decided)
        truth = sampling.without_weightless(truth)
        decided = decided if sampling.weights is None else decided[sampling.weights[decided] > 0]
        part = "labelled" if split is None else "test"
        output = read_output(truth, decided, self.predictions, self.scores, stated, part)
        require_two_classes(goal, len(output.labels.values))
        names = score_names(self.predictions if self.scores is None else self.scores)
        if (
            output.scores is None
            or len(names) > 1
            or not classes_named_by(names, output.labels.values)
        ):
            require_likely_positive(goal, output.labels, output.rule)
        if len(output.labels.values) == 2 and not truth.known[decided].all():
            notes.append(f"Selection rates are of all {len(decided):,} rows that have a decision.")

        known = as_attributes(columns, bins, parts.for_bins)
        notes += [*output.notes, *bin_notes(known, bins)]
        subjects = sampling.subjects
        if subjects is None and (subjects := self._copies(output, decided)) is not None:
            notes.append(
                f"Some rows are copies of others or share an id with them, so the intervals count "
                f"the {len(decided):,} rows as {len(np.unique(subjects[decided])):,} subjects. To "
                "say which rows belong together, pass subjects= (--subject)."
            )
        rows = Rows.of(
            output.labels, known, grouping, goal=goal,
            weights=sampling.weights, subjects=subjects, positive=output.positive,
        )  # fmt: skip
        if annotations is not None:
            sample, on_sample = subsample_of(annotations, output.labels, decided)
            rows, notes = replace(rows, subsample=sample), [*notes, *on_sample]
        train, has_all = parts.train[truth.known[parts.train]], is_decided.mean() > 1 - FEW_LEFT_OUT
        return Judged(rows, train, decided, output, tuple(notes), part, bool(has_all))

    def _copies(self, output: Output, decided: Ints) -> Ints | None:
        labels = output.labels.codes
        outcomes = 2 * (labels.astype(np.int64) + 1)
        outcomes[decided] += output.predicted != np.maximum(labels[decided], 0)
        scores = None if output.scores is None else output.scores.values
        return audited_subjects(self.table, scores, outcomes, decided)

    def _require_no_labels_needed(self, goal: Goal, has_attributes: bool) -> None:
        if self.against is not None or replace(goal, max_alert_rate=None) != Goal():
            raise InputError(
                "With no labels, an audit has selection rates alone. Name the true classes, or "
                "leave out against and any goal but max_alert_rate."
            )
        if not has_attributes:
            raise InputError(
                "With no labels, an audit compares selection rates between groups. Name the true "
                "classes, or the attributes."
            )
