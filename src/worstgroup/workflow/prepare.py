"""Check a repair's input, split its rows and settle its base model."""

from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from worstgroup.core.columns import Attributes, Column, take_attributes
from worstgroup.core.errors import InputError, listing
from worstgroup.core.groups import Grouping
from worstgroup.core.types import Ints
from worstgroup.data.attributes import Bins, as_attributes, named_columns, require_bins_used
from worstgroup.data.encoder import TableEncoder
from worstgroup.data.inputs import (
    as_array,
    as_frame,
    as_head,
    as_labels,
    column_names,
    match_classes,
    require_aligned,
    take_rows,
)
from worstgroup.data.scores import ScoreKind, as_scores, detect_kind, model_classes
from worstgroup.data.splits import Split, complete_split, read_split, stratified_sample
from worstgroup.report.record import Knowledge
from worstgroup.workflow.base_model import BaseModel, BaseSpec, Inputs
from worstgroup.workflow.heaviest import require_ids

_ENCODER_ROWS = 50_000
_TRAINING_CELLS = 1 << 26


@dataclass(frozen=True)
class ModelArguments:
    """The ways in which a user can give the base model; with none, one is fitted."""

    logits: Any = None
    head: Any = None
    model: Any = None
    classes: Any = None
    score_kind: ScoreKind | None = None

    def __post_init__(self) -> None:
        given = [name for name in ("logits", "head", "model") if getattr(self, name) is not None]
        if len(given) > 1:
            raise InputError(f"Give the base model one way, not as both {given[0]} and {given[1]}.")
        if self.score_kind is not None and self.logits is None:
            raise InputError("score_kind has no effect without scores. Leave it out.")
        if self.classes is not None and self.logits is None and self.head is None:
            raise InputError("classes has no effect without scores or a head. Leave it out.")

    @property
    def is_missing(self) -> bool:
        return self.logits is None and self.head is None and self.model is None


@dataclass(frozen=True)
class Task:
    """Checked input. Only its held-out rows go on to methods and selection rules."""

    base: BaseModel
    inputs: Inputs
    labels: Column
    split: Split
    attributes: Attributes
    audit_attributes: Attributes
    grouping: Grouping
    notes: tuple[str, ...]
    trained_base: bool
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
            or (name in visible and not column.known.all())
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
    truth = as_labels(labels)
    given = None if split is None else read_split(split)
    parts, notes = complete_split(given, truth.codes, rng, needs_training=model.is_missing)
    inputs = as_inputs(features, model.logits)
    if model.is_missing:
        parts = _with_bounded_training(parts, inputs, truth, rng)
        base, note = _train(inputs, truth, parts, rng)
        notes.append(note)
    else:
        base = _given_base(inputs, truth, parts.held_out, model)
    if base.spec.encoder is not None and base.spec.encoder.left_out and as_frame(features):
        left_out = listing(base.spec.encoder.left_out)
        notes.append(f"These columns are ids, free text or constant, and are not used: {left_out}.")
    known = as_attributes(visible, bins, parts.held_out)
    task = Task(
        base,
        inputs,
        match_classes(truth, base.spec.classes),
        parts,
        known,
        known if audit_attributes is None else as_attributes(audited, bins, parts.held_out),
        grouping,
        tuple(notes),
        trained_base=model.is_missing,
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


def _with_bounded_training(
    split: Split, inputs: Inputs, labels: Column, rng: np.random.Generator
) -> Split:
    """A base model is fitted in memory, so a very large store trains it on a sample."""
    most = _TRAINING_CELLS // max(np.shape(take_rows(inputs.data, split.train[:1]))[-1], 1)
    if len(split.train) <= most:
        return split
    return replace(
        split, train=split.train[stratified_sample(labels.codes[split.train], most, rng)]
    )


def _train(
    inputs: Inputs, labels: Column, split: Split, rng: np.random.Generator
) -> tuple[BaseModel, str]:
    from worstgroup.workflow.sklearn_model import fit_base_model  # scikit-learn is slow to import

    seen = labels.take(split.outside_test)
    if len(seen.values) < 2:
        raise InputError(
            f"The labels hold one class, {seen.values[0]!r}. A model needs two or more."
        )
    train_labels = match_classes(labels.take(split.train), seen.values)
    base, name = fit_base_model(
        take_rows(inputs.data, split.train), train_labels, int(rng.integers(2**31))
    )
    return (
        base,
        f"No base model was given, so {name} was fitted on {len(split.train):,} training rows.",
    )


def _given_base(inputs: Inputs, labels: Column, held_out: Ints, model: ModelArguments) -> BaseModel:
    """Whatever is learnt about the input here is learnt from the held-out rows alone."""
    if model.head is not None:
        head = as_head(model.head)
        classes = model_classes(labels, len(head.bias), model.classes)
        return BaseModel(BaseSpec(classes, columns=column_names(inputs.data)), head)
    sample = held_out[:: -(-len(held_out) // _ENCODER_ROWS)]
    if inputs.scores is None:
        from worstgroup.workflow.sklearn_model import from_estimator

        return from_estimator(model.model, take_rows(inputs.data, sample))
    is_table = as_frame(inputs.data) is not None
    spec = BaseSpec(
        model_classes(labels, inputs.scores.shape[1], model.classes, model.logits),
        score_columns=column_names(model.logits),
        score_kind=detect_kind(inputs.scores[held_out], model.score_kind),
        encoder=TableEncoder.fit(take_rows(inputs.data, sample)) if is_table else None,
    )
    return BaseModel(spec)
