"""Check a repair's input, split its rows and settle its base model."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from worstgroup.core.columns import Column
from worstgroup.core.errors import InputError, listing
from worstgroup.core.goal import PLAIN, Goal, require_two_classes
from worstgroup.core.groups import Grouping
from worstgroup.core.rows import Result, Rows
from worstgroup.core.splits import Split, Splitter
from worstgroup.core.types import Floats, Ints, Value
from worstgroup.evaluation.alerts import labels_follow_decisions
from worstgroup.evaluation.selection_rates import FEW_LEFT_OUT
from worstgroup.inputs.annotations import (
    Annotations,
    Identity,
    for_audit,
    for_fitting,
    model_notes,
    subsample_of,
)
from worstgroup.inputs.arrays import (
    as_column,
    blank_labels_notes,
    match_classes,
    read_labels,
    require_aligned,
    take_rows,
)
from worstgroup.inputs.attributes import (
    Bins,
    as_attributes,
    bin_notes,
    named_columns,
    require_bins_used,
)
from worstgroup.inputs.sampling import Sampling
from worstgroup.inputs.splits import read_split
from worstgroup.inputs.subjects import Repeats
from worstgroup.models.base import Inputs, as_inputs
from worstgroup.models.classes import (
    classes_named_by,
    require_class_order,
    require_likely_positive,
    score_names,
)
from worstgroup.models.leaks import ColumnRoles
from worstgroup.models.settle import ModelArguments, Settled, settle_model
from worstgroup.models.view import shifted
from worstgroup.results.repair_record import Knowledge

_FEW_CROSSING, _CHECKED_ROWS = 0.02, 10_000


@dataclass(frozen=True)
class Task:
    """Checked input, of which only the held-out rows go on to methods and selection rules.

    `rows` has the attributes that those may see, and `audited` the audit's. `rebinned` attributes
    are audited on the bins of all rows, and fitted on the held-out rows'.
    """

    model: Settled
    inputs: Inputs
    rows: Rows
    audited: Rows
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    rebinned: frozenset[str]
    ids: Any = None
    reference: Mapping[str, Value] | None = None
    executor: Executor | None = None
    is_split_given: bool = True
    has_all_labels: bool = True

    @property
    def split(self) -> Split:
        return self.model.split

    @cached_property
    def held_out(self) -> Rows:
        """Unread as yet, and less the attributes that are blank in all of them."""
        rows = self.rows.take(self.split.held_out)
        return replace(rows, attributes={n: c for n, c in rows.attributes.items() if c.values})

    @property
    def knowledge(self) -> Knowledge:
        visible = self.held_out.attributes
        if not visible:
            return "none"
        if not self.held_out.has_all_attributes.all():
            return "few"
        # By content, since two unnamed arrays share a name and one column can have two.
        is_seen = (
            any(np.array_equal(column.codes, seen.codes) for seen in visible.values())
            or (name in visible and (name in self.rebinned or not column.known.all()))
            for name, column in self.audited.take(self.split.held_out).attributes.items()
        )
        return "complete" if all(is_seen) else "partial"

    def map_blocks(
        self, function: Callable[[Floats, Floats, Ints], Result], rows: Ints
    ) -> Iterator[Result]:
        """`function(features, logits, labels)` on a few of `rows` at a time."""
        labels = self.rows.labels[rows]
        return self.model.base.map_blocks(function, self.inputs, rows, labels, self.executor)

    def decisions(self, rows: Ints) -> Ints:
        """The base model's."""
        if self.inputs.scores is not None:
            return self.model.reading.decide(self.inputs.scores[rows])
        logits = np.concatenate(list(self.map_blocks(lambda _, logits, __: logits, rows)))
        return np.asarray(shifted(logits, self.model.cut).argmax(axis=1))


def prepare(
    features: Any,
    labels: Any,
    model: ModelArguments,
    grouping: Grouping,
    rng: np.random.Generator,
    *,
    attributes: Any,
    split: Any,
    bins: Bins | None,
    audit_attributes: Any = None,
    ids: Any = None,
    goal: Goal = PLAIN,
    sample_weight: Any = None,
    subjects: Any = None,
    reference: Mapping[str, Value] | None = None,
) -> Task:
    if features is None:
        raise InputError("features is None. With scores alone, pass np.zeros((len(labels), 1)).")
    annotated = [each for each in (attributes, audit_attributes) if isinstance(each, Annotations)]
    for annotations in annotated:
        annotations.identity.require(
            Identity.of(read_labels(labels), as_inputs(model.unpack(features)[0], None).data)
        )
    to_judge = attributes if audit_attributes is None else audit_attributes
    visible = (
        for_fitting(attributes)
        if isinstance(attributes, Annotations)
        else named_columns(attributes)
    )
    audited = for_audit(to_judge) if isinstance(to_judge, Annotations) else named_columns(to_judge)
    require_aligned(
        features=features, labels=labels, logits=model.logits, attributes=visible,
        audit_attributes=audited, split=split, ids=ids, sample_weight=sample_weight,
        subjects=subjects,
    )  # fmt: skip
    _require_ids(ids)
    require_bins_used(bins, [*visible, *audited])
    features, vector_column = model.unpack(features)
    truth, inputs = read_labels(labels), as_inputs(features, model.logits)
    given = None if split is None else read_split(split)
    given = given or next(
        (annotations.split for annotations in annotated if len(annotations.split.held_out)), None
    )
    used = np.arange(len(truth)) if given is None else given.used
    notes, unlabelled = blank_labels_notes(truth, used), used[~truth.known[used]]
    sampling = Sampling.read(sample_weight, subjects, used[truth.known[used]])
    notes += sampling.notes(used[truth.known[used]])
    truth = sampling.without_weightless(truth)
    repeats = Repeats.find(inputs.data, inputs.scores, truth.codes, ids)
    sides = [used] if given is None else [given.outside_test, given.test]
    subjects = repeats.subjects(*sides, stated=sampling.subjects)
    splitter = Splitter(truth.codes, rng, subjects)
    parts, split_notes = splitter.for_repair(given, needs_training=model.is_missing)
    others = [*audited, *sampling.names, *(annotations.attribute for annotations in annotated)]
    roles = ColumnRoles(truth, visible, others, next(iter(score_names(labels)), None))
    settled = settle_model(inputs, truth, parts, model, roles, rng, vector_column, sampling.weights)
    # The audit's bins are those that `audit` gives. Fitting's never depend on a test row.
    for_bins = None if given is None else given.for_bins
    known = as_attributes(visible, bins, parts.held_out if given is None else for_bins)
    judged_by = known
    if annotated or audit_attributes is not None or (bins and given is None):
        judged_by = as_attributes(audited, bins, for_bins)
    notes += split_notes
    notes += _subject_notes(repeats, subjects) if sampling.subjects is None else []
    notes += settled.notes
    notes += bin_notes({**known, **judged_by}, bins)
    if blank := [name for name in known if not known[name].known[parts.held_out].any()]:
        notes.append(f"No held-out row has a value of {listing(blank)}.")
    classes = settled.base.spec.classes
    require_two_classes(goal, len(classes))
    rows = Rows.of(
        match_classes(truth, classes), known, grouping, weights=sampling.weights,
        subjects=subjects, goal=goal, positive=settled.reading.positive,
    )  # fmt: skip
    warnings = () if given is None else _crossing_warnings(repeats, given, sampling.subjects)
    sample = None
    if isinstance(to_judge, Annotations):
        sample, on_sample = subsample_of(to_judge, rows.label_column, parts.test)
        notes += on_sample
    if isinstance(attributes, Annotations):
        notes += [note for note in model_notes(attributes) if note not in notes]
    task = Task(
        settled,
        inputs,
        rows,
        replace(rows, attributes=judged_by, subsample=sample),
        tuple(notes),
        (*settled.warnings, *warnings),
        frozenset(bins or ()),
        ids,
        reference,
        is_split_given=given is not None,
        has_all_labels=len(unlabelled) <= FEW_LEFT_OUT * len(used),
    )
    if model.classes is None and (model.logits is not None or model.head is not None):
        _require_class_order(task)
    if not (settled.reading.is_single and classes_named_by(score_names(model.logits), classes)):
        require_likely_positive(goal, rows.label_column, settled.rule)
    if not task.has_all_labels and len(classes) == 2 and not model.is_missing:
        _require_even_labels(task, used[:: len(used) // _CHECKED_ROWS + 1])
    return task


def _require_class_order(task: Task) -> None:
    rows, subjects = task.split.held_out, task.rows.subjects
    rows = rows[:: len(rows) // _CHECKED_ROWS + 1]
    if subjects is not None:  # their rows are not separate evidence
        rows = rows[np.unique(subjects[rows], return_index=True)[1]]
    labels = Column(task.rows.classes, task.rows.labels[rows])
    if task.inputs.scores is not None:
        task.model.reading.require_order(labels, task.inputs.scores[rows])
    else:
        require_class_order(labels, task.decisions(rows))


def _require_even_labels(task: Task, rows: Ints) -> None:
    weights = task.rows.weights
    rows = rows if weights is None else rows[weights[rows] > 0]
    if labels_follow_decisions(task.rows.labels[rows] >= 0, task.decisions(rows) == 1):
        raise InputError(
            "Whether a row has a label depends on the model's decision, as when the declined have "
            "no outcome. A repair would learn from one side alone, and misjudge its cost. Give "
            "outcomes for a sample of both sides, with sample_weight, and leave out the other rows."
        )


def _require_ids(ids: Any) -> None:
    """Refuse now what could not be read once the fitting is done."""
    if isinstance(ids, Mapping | set | frozenset):
        raise InputError(f"ids is a {type(ids).__name__}. Pass one column, with one id a row.")
    if ids is not None:
        as_column(take_rows(ids, np.arange(1)), "ids")


def _subject_notes(repeats: Repeats, subjects: Ints | None) -> list[str]:
    notes = []
    if subjects is not None:
        sizes = np.bincount(subjects)
        notes.append(
            f"{sizes[sizes > 1].sum():,} rows are copies of others or share an id with them. Such "
            "rows stay together in the splits made here, and count as one in the intervals."
        )
    if repeats.has_too_few_ids():
        notes.append(
            "Rows share ids, but there are too few ids to split by, so rows count as independent. "
            "The result may not hold for a new id."
        )
    return notes


def _crossing_warnings(repeats: Repeats, split: Split, stated: Ints | None) -> tuple[str, ...]:
    subjects = repeats.subjects(split.used, stated=stated)
    if subjects is None or not len(split.test):
        return ()
    crossing = np.isin(subjects[split.test], subjects[split.outside_test])
    if crossing.mean() < _FEW_CROSSING:
        return ()
    return (
        f"{crossing.sum():,} of the {len(crossing):,} test rows repeat a row outside the test, or "
        "share an id or a subject with one, so the figures may flatter the repair. Keep such rows "
        "on one side of the split.",
    )
