"""Check a repair's input, split its rows and settle its base model."""

from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from worstgroup.core.columns import Attributes, Column, take_attributes
from worstgroup.core.correction import Correction
from worstgroup.core.errors import listing
from worstgroup.core.groups import Grouping
from worstgroup.core.types import Ints
from worstgroup.data.attributes import (
    Bins,
    as_attributes,
    bin_notes,
    named_columns,
    require_bins_used,
)
from worstgroup.data.inputs import as_array, match_classes, require_aligned
from worstgroup.data.labels import blank_labels_notes, read_labels
from worstgroup.data.reading import Reading
from worstgroup.data.scores import as_scores
from worstgroup.data.splits import Split, complete_split, read_split
from worstgroup.data.subjects import Repeats
from worstgroup.report.record import Knowledge
from worstgroup.workflow.base_model import BaseModel, Inputs
from worstgroup.workflow.heaviest import require_ids
from worstgroup.workflow.settle_model import ModelArguments, settle_model

_FEW_CROSSING = 0.02


@dataclass(frozen=True)
class Task:
    """Checked input. Only its held-out rows go on to methods and selection rules.

    `rebinned` attributes are audited on the bins of all rows, and fitted on the held-out rows'.
    """

    base: BaseModel
    inputs: Inputs
    labels: Column
    split: Split
    attributes: Attributes
    audit_attributes: Attributes
    grouping: Grouping
    notes: tuple[str, ...]
    trained_base: bool
    reading: Reading
    cut: Correction | None
    subjects: Ints | None
    warnings: tuple[str, ...]
    rebinned: frozenset[str]
    ids: Any = None
    executor: Executor | None = None

    @cached_property
    def visible_attributes(self) -> Attributes:
        """The attributes of the held-out rows, less those that are blank in all of them."""
        taken = take_attributes(self.attributes, self.split.held_out)
        return {name: column for name, column in taken.items() if column.values}

    @property
    def knowledge(self) -> Knowledge:
        visible = self.visible_attributes
        if not visible:
            return "none"
        if not all(column.known.all() for column in visible.values()):
            return "few"
        # By content, since two unnamed arrays share a name and one column can have two.
        audited = take_attributes(self.audit_attributes, self.split.held_out)
        is_seen = (
            any(np.array_equal(column.codes, seen.codes) for seen in visible.values())
            or (name in visible and (name in self.rebinned or not column.known.all()))
            for name, column in audited.items()
        )
        return "complete" if all(is_seen) else "partial"


def prepare(
    features: Any,
    labels: Any,
    model: ModelArguments,
    *,
    attributes: Any,
    audit_attributes: Any,
    split: Any,
    grouping: Grouping,
    bins: Bins | None,
    rng: np.random.Generator,
    ids: Any = None,
) -> Task:
    visible = named_columns(attributes)
    audited = visible if audit_attributes is None else named_columns(audit_attributes)
    require_aligned(
        features=features, labels=labels, logits=model.logits, attributes=visible,
        audit_attributes=audited, split=split, ids=ids,
    )  # fmt: skip
    require_ids(ids)
    require_bins_used(bins, [*visible, *audited])
    truth, inputs = read_labels(labels), as_inputs(features, model.logits)
    given = None if split is None else read_split(split)
    used = np.arange(len(truth)) if given is None else np.union1d(given.outside_test, given.test)
    notes = blank_labels_notes(truth, used)
    repeats = Repeats.find(inputs.data, inputs.scores, truth.codes, ids)
    subjects = repeats.subjects(*([used] if given is None else [given.outside_test, given.test]))
    parts, split_notes = complete_split(
        given, truth.codes, rng, needs_training=model.is_missing, subjects=subjects
    )
    settled = settle_model(inputs, truth, parts, model, visible, list(audited), rng)
    # The audit's bins are those that `audit` gives. Fitting's never depend on a test row.
    reference = None if given is None else given.for_bins
    known = as_attributes(visible, bins, parts.held_out if given is None else reference)
    judged_by = known
    if audit_attributes is not None or (bins and given is None):
        judged_by = as_attributes(audited, bins, reference)
    notes += [*split_notes, *_subject_notes(repeats, subjects), *settled.notes]
    notes += bin_notes({**known, **judged_by}, bins)
    task = Task(
        settled.base,
        inputs,
        match_classes(truth, settled.base.spec.classes),
        settled.split,
        known,
        judged_by,
        grouping,
        tuple(notes),
        trained_base=model.is_missing,
        reading=settled.reading,
        cut=settled.cut,
        subjects=subjects,
        warnings=() if given is None else _crossing_warnings(repeats, given),
        rebinned=frozenset(bins or ()),
        ids=ids,
    )
    if blank := [name for name in visible if name not in task.visible_attributes]:
        task = replace(task, notes=(*notes, f"No held-out row has a value of {listing(blank)}."))
    return task


def as_inputs(features: Any, logits: Any) -> Inputs:
    is_readable = isinstance(features, list) or (
        hasattr(features, "shape") and not hasattr(features, "detach")
    )
    data = features if is_readable else as_array(features, "features")
    return Inputs(data, None if logits is None else as_scores(logits, "logits"))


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


def _crossing_warnings(repeats: Repeats, split: Split) -> tuple[str, ...]:
    subjects = repeats.subjects(np.union1d(split.outside_test, split.test))
    if subjects is None or not len(split.test):
        return ()
    crossing = np.isin(subjects[split.test], subjects[split.outside_test])
    if crossing.mean() < _FEW_CROSSING:
        return ()
    return (
        f"{crossing.sum():,} of the {len(crossing):,} test rows repeat a row outside the test, or "
        "share an id with one, so the figures may flatter the repair. Keep such rows on one side "
        "of the split.",
    )
