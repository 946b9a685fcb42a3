"""Read new rows for a repaired model, by the names and types that it was fitted on."""

from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from worstgroup.core.columns import Column
from worstgroup.core.errors import InputError, listing
from worstgroup.core.notes import Note, warn
from worstgroup.core.types import Floats
from worstgroup.inputs.arrays import as_frame, as_rows, column_names, count_rows, require_aligned
from worstgroup.inputs.roles import Names, Roles
from worstgroup.inputs.table import Table, Typer, features_in
from worstgroup.inputs.tables.cells import every_column, only
from worstgroup.inputs.tables.column_types import Origin, as_category, as_number
from worstgroup.inputs.tables.nested import parents
from worstgroup.inputs.vectors import unpacked
from worstgroup.models.answers import answer_scores, as_answers
from worstgroup.models.base import BaseModel, BaseSpec, FromScores, Inputs, head_logits
from worstgroup.models.frames import LearntValues
from worstgroup.models.outputs import are_scores
from worstgroup.models.scores import are_probabilities, as_scores
from worstgroup.models.spec import ModelSpec
from worstgroup.models.tokens import token_scores

_FEWEST_TO_TELL, _FEWEST_EMPTY = 10, 100


def new_table(base: BaseModel, source: Any, scores: Any, *kept: str) -> Table:
    """Of a file, only the columns that the model reads and those that are `kept` are read."""
    spec = base.spec
    if source is None and scores is not None:
        source = np.zeros((count_rows(scores, "logits"), 0))
    given = Roles(predictions=scores) if spec.reads == "answers" else Roles(scores=scores)
    names = {*(spec.score_columns or ()), *given.mentioned(), *kept, *(spec.feature_names or ())}
    names.update(filter(None, [spec.vector_column, spec.extra.column if spec.extra else None]))
    if spec.feature_names is None:
        return Table.open(source, every_column).with_paths(names)
    is_used = only(*names, *chain.from_iterable(map(parents, names)))
    return Table.open(source, is_used).with_paths(names)


def new_inputs(base: BaseModel, table: Table, scores: Any, embedded: Any = None) -> Inputs:
    """`scores` are values or names. `embedded` are the features, if a network just made them."""
    features = as_rows(_features(base, table) if embedded is None else embedded)
    if getattr(features, "ndim", 2) == 1 and not base.spec.needs_estimator:
        raise InputError("features must be rows × columns. For one row, pass row[None].")
    _check_filled(base.spec, features)
    if not isinstance(base, FromScores) or not count_rows(features, "features"):
        return Inputs(features)
    require_aligned(features=features, logits=(scores := scores_in(base.spec, table, scores)))
    return Inputs(features, None if scores is None else _checked(base.spec, scores))


def extra_rows(table: Table, given: Any) -> Any:
    """A second embedding, from its column's name, its store or its values."""
    return as_rows(
        unpacked(table.column(given) if isinstance(given, str) else features_in(given))[0]
    )


def with_new_extra(spec: BaseSpec, inputs: Inputs, table: Table, given: Any) -> Inputs:
    """A repair that did not keep its second embedding has no use for one."""
    if spec.extra is None:
        return inputs
    if given is None and not (spec.extra.column and table.has(given := spec.extra.column)):
        raise InputError(
            "This repair reads a second embedding too. Pass it as extra_features= "
            "(--extra-features)."
        )
    if count_rows(extra := extra_rows(table, given), "extra_features"):
        require_aligned(features=inputs.data, extra_features=extra)
    return replace(inputs, extra=extra)


def _check_filled(spec: BaseSpec, features: Any) -> None:
    if spec.encoder is None or (frame := as_frame(features)) is None or len(frame) < _FEWEST_EMPTY:
        return
    if empty := [each.name for each in frame.iter_columns() if each.is_null().all()]:
        text = (
            f"The repair reads {listing(empty, 5)}, which none of these rows has, so its figures "
            "do not hold for them. Fill that in, or repair again without it."
        )
        warn(Note("empty-column", text))


def _features(base: BaseModel, table: Table) -> Any:
    spec, names = base.spec, base.spec.feature_names
    if spec.vector_column is not None:
        is_alone = table.features is not None or len(table.names) == 1
        return unpacked(table.whole if is_alone else table.column(spec.vector_column))[0]
    if names is not None and not names:
        return np.zeros((len(table), 0))
    features = table.features
    if features is None:
        features = table.select(names or table.names, _typer(base) if table.origins else None)
    return features if spec.needs_estimator or names else unpacked(features)[0]


def _typer(base: BaseModel) -> Typer:
    """Gives a file's columns the types that they had when the run was fitted."""
    spec = base.spec
    if spec.needs_estimator or spec.encoder is None:
        learnt = base.fitted_estimator.learnt if spec.needs_estimator else LearntValues({})
        return replace(learnt, texts={name: [] for name in spec.text_columns} | learnt.texts).typed
    is_category = only(*(each.name for each in spec.encoder.columns if each.categories))

    def as_encoded(column: pl.Series, origin: Origin, rows: pl.Series) -> pl.Series:
        return (as_category if is_category(column.name) else as_number)(column, origin, rows)

    return as_encoded


def scores_in(spec: BaseSpec, table: Table, given: Any) -> Any:
    """By default the columns that the repair read them from, or else a store's head's logits."""
    own, head = spec.score_columns or (), table.store.head
    if spec.reads != "scores":  # one column, which no head stands in for
        is_own = given is None and own and (table.has(own[0]) or table.path)
        name = own[0] if is_own else given
        name = name[0] if spec.reads == "tokens" and _is_one_name(name, table) else name
        return table.column(name) if isinstance(name, str) else name
    if isinstance(named := Roles(scores=given).found_in(table).scores, Names):
        given = table.select(named, as_number)
    elif given is None and own and (all(map(table.has, own)) or (table.path and head is None)):
        given = table.select(own, as_number)
    elif given is None and head is not None:
        given = head_logits(head, table.features, np.arange(len(table)))
    is_named_alike = own and {*own} <= {*(column_names(given) or ())}
    return Table.open(given).select(own) if is_named_alike else given


def _is_one_name(given: Any, table: Table) -> bool:
    return isinstance(given, list) and list(map(type, given)) == [str] and table.has(given[0])


def given_output(spec: BaseSpec, scores: Any, predictions: Any) -> Any:
    """The base model's output on new rows, under whichever name the repair takes it."""
    if predictions is None:
        return scores
    if spec.reads != "answers" or scores is not None:
        raise InputError(
            "Pass the base model's output as the repair was given it: answers as predictions= "
            "(--predictions), or scores as logits= (--scores), and not both."
        )
    return predictions


def _checked(spec: BaseSpec, given: Any) -> Floats:
    if spec.reads == "tokens":
        if len(scores := token_scores(given, spec.classes)) != count_rows(given, "logits"):
            raise InputError("This repair reads tokens with their log-probabilities. Pass those.")
        return scores
    if spec.reads == "answers":
        if are_scores(given, Column(spec.classes, np.zeros(0, int)), ModelSpec()):
            raise InputError("This repair reads the model's answers, not its scores. Pass those.")
        return answer_scores(as_answers(given, spec.classes), spec.classes)
    scores = as_scores(given, "logits")
    has_no_range = spec.score_kind == "logits" and spec.score_range is None
    if has_no_range and len(scores) >= _FEWEST_TO_TELL and are_probabilities(scores):
        text = "These scores look like probabilities, but the repair takes logits."
        warn(Note("score-kind", text))
    return scores
