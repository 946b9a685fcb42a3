"""Settle the base model: from scores, a head or an estimator, or by fitting one."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from worstgroup.core.columns import Column
from worstgroup.core.correction import Correction
from worstgroup.core.errors import InputError, listing
from worstgroup.core.splits import Split, Splitter
from worstgroup.core.types import Ints, Value
from worstgroup.data.encoder import TableEncoder
from worstgroup.data.stores.shards import StoredFeatures
from worstgroup.data.validation.attributes import named_columns
from worstgroup.data.validation.inputs import (
    WIDEST_MADE_DENSE,
    as_column,
    as_frame,
    as_head,
    column_names,
    match_classes,
    take_rows,
)
from worstgroup.data.validation.vectors import lone_vectors
from worstgroup.models.base import BaseModel, BaseSpec, Inputs, require_same_width, unpacked
from worstgroup.models.classes import model_classes
from worstgroup.models.reading import (
    Reading,
    Stated,
    positive_class,
    read_scores,
    require_probability,
)
from worstgroup.models.scores import ScoreKind, to_logits, typical_lead
from worstgroup.models.view import shifted

_SAMPLE_ROWS, _COMPARED_ROWS = 50_000, 2000
_ROWS_A_VALUE = 8
_TRAINING_CELLS = 1 << 26
_TIE = 1e-6  # a score at the threshold is positive, whatever rounding does to it
_MOST_NEAR_TIES = 0.001


@dataclass(frozen=True)
class ModelArguments:
    """The ways in which a user can give the base model; with none, one is fitted."""

    logits: Any = None
    head: Any = None
    model: Any = None
    classes: Any = None
    score_kind: ScoreKind | None = None
    threshold: float | None = None
    positive: Value | None = None
    reads_attributes: bool = False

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

    @property
    def stated(self) -> Stated:
        return Stated(self.classes, self.score_kind, self.threshold, self.positive)

    def unpack(self, features: Any) -> tuple[Any, str | None]:
        """As `unpacked`, unless the model was itself fitted on a column of vectors."""
        if self.model is None or lone_vectors(features) is None:
            return unpacked(features)
        from worstgroup.models.estimators import reads_by_position

        if not reads_by_position(self.model) or self.model.n_features_in_ == 1:
            return features, None
        matrix, name = unpacked(features)
        require_same_width(matrix, self.model.n_features_in_)
        return matrix, name


@dataclass(frozen=True)
class Settled:
    """`cut` takes the base logits to ones whose largest is the decision at the threshold."""

    base: BaseModel
    reading: Reading
    cut: Correction | None
    split: Split
    notes: tuple[str, ...]
    is_fitted_here: bool


def settle_model(
    inputs: Inputs,
    labels: Column,
    split: Split,
    model: ModelArguments,
    attributes: Mapping[str, Any],
    audit_names: Collection[str],
    rng: np.random.Generator,
    vector_column: str | None = None,
) -> Settled:
    """Whatever is learnt about the input here is learnt without the test rows."""
    sample, stated, notes = _thinned(split.held_out, _SAMPLE_ROWS), model.stated, []
    withheld: list[str] = []
    if not model.reads_attributes and model.head is None and model.model is None:
        rows = _thinned(sample, _COMPARED_ROWS)
        withheld = _attribute_columns(inputs.data, attributes, audit_names, rows)
    if inputs.scores is not None:
        scores = inputs.scores[split.held_out]
        reading = read_scores(labels, scores, model.logits, stated)
        base = _from_scores(inputs, sample, reading, column_names(model.logits), withheld)
        notes.append(reading.describe())
    else:
        if model.is_missing:
            base, split, note = _train(inputs, labels, split, withheld, rng)
            notes.append(note)
        else:
            base = _from_model(inputs, labels, sample, model)
        reading = _reading_of(base, model)
        notes += [] if stated.threshold is None else [reading.describe()]
    cut = None if stated.threshold is None else _cut(reading, base, inputs.take(sample))
    notes += _column_notes(base.spec, withheld) if as_frame(inputs.data) is not None else []
    if isinstance(inputs.data, StoredFeatures):
        base = replace(base, spec=replace(base.spec, network=inputs.data.network))
    if vector_column is not None:
        base = replace(base, spec=replace(base.spec, vector_column=vector_column))
        notes.append(f"The features are the vectors in {vector_column!r}, and no other column.")
    return Settled(base, reading, cut, split, tuple(notes), model.is_missing)


def _from_scores(
    inputs: Inputs,
    sample: Ints,
    reading: Reading,
    names: tuple[str, ...] | None,
    withheld: list[str],
) -> BaseModel:
    assert inputs.scores is not None
    # One column of zeros stands for a table with nothing but the scores.
    is_column = isinstance(inputs.data, np.ndarray) and inputs.data.shape[1:] == (1,)
    is_table = as_frame(inputs.data) is not None or (is_column and not inputs.data[sample].any())
    can_be_masked = reading.kind == "logits" and not (reading.is_single and reading.threshold)
    spec = BaseSpec(
        reading.classes,
        score_columns=names,
        score_kind="probabilities" if reading.kind == "probabilities" else "logits",
        encoder=TableEncoder.fit(take_rows(inputs.data, sample), withheld) if is_table else None,
        typical_lead=typical_lead(inputs.scores[_thinned(sample, _COMPARED_ROWS)])
        if can_be_masked
        else None,
    )
    return BaseModel(spec)


def _from_model(inputs: Inputs, labels: Column, sample: Ints, model: ModelArguments) -> BaseModel:
    if model.head is not None:
        head = as_head(model.head)
        classes = model_classes(labels, len(head.bias), model.classes)
        return BaseModel(BaseSpec(classes, columns=column_names(inputs.data)), head)
    from worstgroup.models.estimators import from_estimator  # scikit-learn is slow to import

    rows = take_rows(inputs.data, sample)
    return from_estimator(model.model, rows, own_decisions=model.threshold is None)


def _train(
    inputs: Inputs, labels: Column, split: Split, withheld: list[str], rng: np.random.Generator
) -> tuple[BaseModel, Split, str]:
    """The model is fitted in memory, so very many rows train it on a sample."""
    from worstgroup.models.estimators import fit_base_model

    seen, encoder = labels.take(split.outside_test), None
    if len(seen.values) < 2:
        raise InputError(
            f"The labels hold one class, {seen.values[0]!r}. A model needs two or more."
        )
    width = np.shape(take_rows(inputs.data, split.train[:1]))[-1]
    if as_frame(inputs.data) is not None:
        rows = _thinned(split.train, _TRAINING_CELLS // max(width, 1))
        encoder = TableEncoder.fit(take_rows(inputs.data, rows), withheld)
        width = encoder.width
    elif sparse.issparse(inputs.data):
        width = min(width, WIDEST_MADE_DENSE)
    if len(split.train) > (most := _TRAINING_CELLS // max(width, 1)):
        kept = Splitter(labels.codes[split.train], rng).sample(most)
        split = split._replace(train=split.train[kept])
    train_labels = match_classes(labels.take(split.train), seen.values)
    base, name = fit_base_model(
        take_rows(inputs.data, split.train), train_labels, encoder, int(rng.integers(2**31))
    )
    note = f"No base model was given, so {name} was fitted on {len(split.train):,} training rows."
    return base, split, note


def _reading_of(base: BaseModel, model: ModelArguments) -> Reading:
    """A threshold is a probability, unless the estimator has only a decision function."""
    classes = base.spec.classes
    positive = positive_class(classes, model.stated)
    if model.model is not None and model.threshold is not None:
        from worstgroup.models.estimators import gives_probabilities

        if not gives_probabilities(model.model):
            if positive == 0:
                raise InputError(
                    f"The model's decision function rises with {classes[1]!r}. Make that class "
                    "positive, or pass a score that rises with the other as logits=."
                )
            return Reading(classes, "points", True, positive, model.threshold)
    require_probability(model.threshold)
    return Reading(classes, "logits", False, positive, model.threshold)


def _cut(reading: Reading, base: BaseModel, sample: Inputs) -> Correction:
    threshold, sign = np.array([[reading.threshold]], dtype=float), 2 * reading.positive - 1
    is_own_scale = reading.is_single and reading.kind != "probabilities"
    at = float(np.diff(to_logits(threshold, "logits" if is_own_scale else "probabilities"))[0, 0])
    scale = 1.0
    if reading.kind == "points":
        # Methods expect logits of an ordinary size, and a credit score's leads are in hundreds.
        leads = np.diff(base.read(sample)[1])
        scale = 2 / (float(np.abs(leads - leads.mean()).mean()) or 1.0)
    bias = sign * np.array([0.5, -0.5]) * (scale * at - _TIE)
    cut = Correction(np.zeros((2, 0)), bias, scale)
    if sample.scores is not None:
        logits = to_logits(sample.scores, base.spec.score_kind or "logits", base.spec.typical_lead)
        differs = shifted(logits, cut).argmax(axis=1) != reading.decide(sample.scores)
        if differs.mean() > _MOST_NEAR_TIES and differs.sum() > 1:
            raise InputError(
                "Many scores are too close to the threshold to tell from it. Pass them on a wider "
                "scale, such as their logarithms, with the threshold on that scale."
            )
    return cut


def _attribute_columns(
    data: Any, attributes: Mapping[str, Any], audit_names: Collection[str], rows: Ints
) -> list[str]:
    """The frame's columns that are attributes. The audit's are known by name alone."""
    if as_frame(data) is None or not (attributes or audit_names):
        return []
    given = [as_column(take_rows(values, rows), name) for name, values in attributes.items()]
    return [
        name
        for name, values in named_columns(take_rows(data, rows)).items()
        if name in attributes
        or name in audit_names
        or (given and any(map(partial(_is_recoding, as_column(values, name)), given)))
    ]


def _is_recoding(column: Column, attribute: Column) -> bool:
    """Whether the two pair off value for value, as sex and is_female do."""
    own, given = column.codes[attribute.known], attribute.codes[attribute.known]
    if (count := len(np.unique(given))) < 2 or len(np.unique(own)) != count:
        return False
    is_by_chance = len(given) < _ROWS_A_VALUE * count  # any two columns of unique values pair off
    pairs = np.unique(np.column_stack([own, given]), axis=0)
    return np.array_equal(own, given) or (len(pairs) == count and not is_by_chance)


def _column_notes(spec: BaseSpec, withheld: list[str]) -> Iterator[str]:
    if spec.columns is not None:
        yield f"The repair reads the model's own columns: {listing(spec.columns, 50)}."
    elif spec.encoder is not None and not spec.needs_estimator:
        names = listing((column.name for column in spec.encoder.columns), 50)
        yield f"The repair reads these columns: {names or 'none'}."
    if withheld:
        yield (
            f"These columns are attributes, weights or subjects, and are not read: "
            f"{listing(withheld)}. To read them, pass reads_attributes=True."
        )
    if spec.encoder is not None and spec.encoder.left_out:
        left_out = listing(spec.encoder.left_out)
        yield f"These columns are ids, free text or constant, and are not used: {left_out}."


def _thinned(rows: Ints, most: int) -> Ints:
    return rows[:: -(-len(rows) // most)]
