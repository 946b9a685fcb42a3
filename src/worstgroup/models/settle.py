"""Settle the base model: from scores, a head or an estimator, or by fitting one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from worstgroup.core.columns import Column
from worstgroup.core.correction import Correction
from worstgroup.core.errors import InputError, listing
from worstgroup.core.splits import Split, Splitter
from worstgroup.core.types import Floats, Ints, Value
from worstgroup.evaluation.alerts import RuleRecord
from worstgroup.inputs.arrays import (
    WIDEST_MADE_DENSE,
    as_array,
    as_frame,
    as_head,
    column_names,
    match_classes,
    take_rows,
)
from worstgroup.inputs.stores.shards import StoredFeatures
from worstgroup.inputs.vectors import lone_vectors
from worstgroup.models.base import (
    BaseModel,
    BaseSpec,
    Inputs,
    Threshold,
    require_same_width,
    unpacked,
)
from worstgroup.models.classes import model_classes
from worstgroup.models.encoder import TableEncoder
from worstgroup.models.leaks import ColumnRoles, Withheld, ignored_columns, protected_columns
from worstgroup.models.reading import (
    Reading,
    Stated,
    decision_rule,
    positive_class,
    read_scores,
    require_probability,
)
from worstgroup.models.score_profile import Centres, ScoreRange
from worstgroup.models.scores import ScoreKind, floor_gap, typical_lead, unanswered
from worstgroup.models.view import shifted

_SAMPLE_ROWS, _COMPARED_ROWS = 50_000, 2000
_AVERAGED_ROWS, _FLOOR_CELLS, _WIDEST_LAYER, _WIDEST_TABLE = 500, 1 << 20, 4096, 512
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
    rule: RuleRecord | None
    warnings: tuple[str, ...]


def settle_model(
    inputs: Inputs,
    labels: Column,
    split: Split,
    model: ModelArguments,
    roles: ColumnRoles,
    rng: np.random.Generator,
    vector_column: str | None = None,
    weights: Floats | None = None,
) -> Settled:
    """Whatever is learnt about the input here is learnt without the test rows."""
    sample, stated, notes = _thinned(split.held_out, _SAMPLE_ROWS), model.stated, []
    withheld = Withheld()
    if inputs.scores is not None:
        scores = inputs.scores[split.held_out]
        reading = read_scores(labels, scores, model.logits, stated)
        if (is_blank := unanswered(inputs.scores[split.used])).any():
            raise InputError(
                f"In {is_blank.sum():,} rows every score is at a floor, so the model gave no "
                "answer to correct. Mark those rows 'unused' in the split, or drop them."
            )
        spec = _of_scores(inputs.scores[sample], reading, column_names(model.logits))
        roles = replace(roles, labels=match_classes(labels, spec.classes))
        rows = roles.even_rows(sample)
        withheld = _withheld(inputs.data, roles, rows, spec.logits_of(inputs.scores[rows]), model)
        base = _with_features(spec, inputs, sample, withheld.names)
        notes.append(reading.describe())
    else:
        if model.is_missing:
            withheld = _withheld(inputs.data, roles, roles.even_rows(sample), None, model)
            base, split, note = _train(inputs, labels, split, withheld.names, rng, weights)
            notes.append(note)
        else:
            base = _from_model(inputs, labels, sample, model)
            base, withheld = _without_ignored(base, inputs, roles, sample, model)
        reading = _reading_of(base, model)
        notes += [] if stated.threshold is None else [reading.describe()]
    cut, spec = None, base.spec
    if stated.threshold is not None:
        is_probability = reading.kind == "probabilities" or not reading.is_single
        threshold = Threshold(float(stated.threshold), reading.positive, is_probability)
        cut = _cut(reading, threshold, base, inputs.take(sample))
        spec = replace(spec, threshold=threshold)
    notes += _column_notes(spec, withheld) if as_frame(inputs.data) is not None else []
    if isinstance(inputs.data, StoredFeatures):
        spec = replace(spec, network=inputs.data.network)
    if vector_column is not None:
        spec = replace(spec, vector_column=vector_column)
        notes.append(f"The features are the vectors in {vector_column!r}, and no other column.")
    rule = decision_rule(spec.classes, reading.positive, stated, has_threshold=True)
    if rule is not None and spec.own_rule is not None and spec.own_rule.cut:
        rule = replace(rule, threshold=None, is_threshold_assumed=False)
    base, warnings = replace(base, spec=spec), withheld.warnings(roles)
    return Settled(base, reading, cut, split, tuple(notes), model.is_missing, rule, warnings)


def _of_scores(scores: Floats, reading: Reading, names: tuple[str, ...] | None) -> BaseSpec:
    kind: ScoreKind = "probabilities" if reading.kind == "probabilities" else "logits"
    spec = BaseSpec(reading.classes, score_columns=names, score_kind=kind)
    some = scores[_thinned(np.arange(len(scores)), _COMPARED_ROWS)]
    seen = scores if scores.size <= _FLOOR_CELLS else some
    if reading.kind == "logits" and not (reading.is_single and reading.threshold):
        floor = floor_gap(seen)
        spec = replace(spec, typical_lead=typical_lead(some, floor), floor_gap=floor)
    return replace(spec, score_range=ScoreRange.of(spec.logits_of(seen)))


def _with_features(spec: BaseSpec, inputs: Inputs, sample: Ints, withheld: list[str]) -> BaseModel:
    # One column of zeros stands for a table with nothing but the scores.
    is_column = isinstance(inputs.data, np.ndarray) and inputs.data.shape[1:] == (1,)
    if as_frame(inputs.data) is not None or (is_column and not inputs.data[sample].any()):
        encoder = TableEncoder.fit(take_rows(inputs.data, sample), withheld)
        return BaseModel(replace(spec, encoder=encoder))
    features, logits = BaseModel(spec).read(inputs.take(_thinned(sample, _AVERAGED_ROWS)))
    is_a_layers = not sparse.issparse(features) and features.shape[1] <= _WIDEST_LAYER
    return BaseModel(replace(spec, centres=Centres.of(features, logits) if is_a_layers else None))


def _withheld(
    data: Any, roles: ColumnRoles, rows: Ints, logits: Floats | None, model: ModelArguments
) -> Withheld:
    """A frame's columns can be left out. A matrix that holds the label is refused."""
    if as_frame(data) is not None:
        table = take_rows(data, rows)
        attributes = [] if model.reads_attributes else roles.attribute_columns(table, rows)
        if logits is not None and not model.reads_attributes:
            attributes += [name for name in protected_columns(table) if name not in attributes]
        outcomes = roles.outcome_columns(table, rows, logits)
        return Withheld(attributes, [name for name in outcomes if name not in attributes])
    is_narrow = isinstance(data, np.ndarray) and data.ndim == 2 and data.shape[1] <= _WIDEST_TABLE
    if logits is not None and is_narrow and (found := roles.label_columns(data[rows], rows)):
        raise InputError(
            f"Column {found[0]} of features (counting from 0) is the label, which no new row will "
            "have. Leave it out."
        )
    return Withheld()


def _without_ignored(
    base: BaseModel, inputs: Inputs, roles: ColumnRoles, sample: Ints, model: ModelArguments
) -> tuple[BaseModel, Withheld]:
    """An estimator may be handed columns that it drops or never uses. The repair follows it."""
    if (encoder := base.spec.encoder) is None or base.estimator is None:
        return base, Withheld()
    from worstgroup.models.estimators import hides_a_pipeline

    roles = replace(roles, labels=match_classes(roles.labels, base.spec.classes))
    rows, score = roles.even_rows(sample), base.estimator.logits
    table = base.transform(take_rows(inputs.data, rows))
    table = table if as_frame(table) is not None else as_array(table, "features")
    attributes = roles.attribute_columns(table, rows) + protected_columns(table)
    suspects = [c.name for c in encoder.columns] if hides_a_pipeline(model.model) else []
    suspects += attributes + roles.outcome_columns(table, rows, score(table))
    suspects = [
        n for n in dict.fromkeys(suspects) if not (model.reads_attributes and n in attributes)
    ]
    ignored = ignored_columns(table, suspects, score)
    spec = replace(base.spec, encoder=encoder.without(ignored))
    return replace(base, spec=spec), Withheld(ignored=ignored)


def _from_model(inputs: Inputs, labels: Column, sample: Ints, model: ModelArguments) -> BaseModel:
    if model.head is not None:
        head = as_head(model.head)
        classes = model_classes(labels, len(head.bias), model.classes)
        return BaseModel(BaseSpec(classes, columns=column_names(inputs.data)), head)
    from worstgroup.models.estimators import from_estimator  # scikit-learn is slow to import

    rows = take_rows(inputs.data, sample)
    return from_estimator(model.model, rows, own_decisions=model.threshold is None)


def _train(
    inputs: Inputs,
    labels: Column,
    split: Split,
    withheld: list[str],
    rng: np.random.Generator,
    weights: Floats | None,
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
        take_rows(inputs.data, split.train),
        train_labels,
        encoder,
        int(rng.integers(2**31)),
        None if weights is None else weights[split.train],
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


def _cut(reading: Reading, threshold: Threshold, base: BaseModel, sample: Inputs) -> Correction:
    scale = 1.0
    if reading.kind == "points":
        # Methods expect logits of an ordinary size, and a credit score's leads are in hundreds.
        leads = np.diff(base.read(sample)[1])
        scale = 2 / (float(np.abs(leads - leads.mean()).mean()) or 1.0)
    bias = np.array([0.5, -0.5]) * (scale * threshold.margin - (2 * reading.positive - 1) * _TIE)
    cut = Correction(np.zeros((2, 0)), bias, scale)
    if sample.scores is not None:
        logits = base.spec.logits_of(sample.scores)
        differs = shifted(logits, cut).argmax(axis=1) != reading.decide(sample.scores)
        if differs.mean() > _MOST_NEAR_TIES and differs.sum() > 1:
            raise InputError(
                "Many scores are too close to the threshold to tell from it. Pass them on a wider "
                "scale, such as their logarithms, with the threshold on that scale."
            )
    return cut


def _column_notes(spec: BaseSpec, withheld: Withheld) -> Iterator[str]:
    if spec.columns is not None:
        read = (name for name in spec.columns if name not in withheld.ignored)
        yield f"The repair reads the model's own columns: {listing(read, 50)}."
    elif spec.encoder is not None and not spec.needs_estimator:
        names = listing((column.name for column in spec.encoder.columns), 50)
        yield f"The repair reads these columns: {names or 'none'}."
    if withheld.ignored:
        yield f"The model ignores these columns, as does the repair: {listing(withheld.ignored)}."
    if withheld.attributes:
        yield (
            f"These columns are attributes, protected traits, weights, subjects or a split, and "
            f"are not read: {listing(withheld.attributes)}. To read them, pass "
            "reads_attributes=True."
        )
    if spec.encoder is not None and spec.encoder.left_out:
        left_out = listing(spec.encoder.left_out)
        yield f"These columns are ids, free text or constant, and are not used: {left_out}."


def _thinned(rows: Ints, most: int) -> Ints:
    return rows[:: -(-len(rows) // most)]
