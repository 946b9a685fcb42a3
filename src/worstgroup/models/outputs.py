"""A model's output on some rows, read as its decisions and, if given, its scores."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from worstgroup.core.columns import Column, find_values
from worstgroup.core.errors import InputError, warn
from worstgroup.core.types import Ints, Value
from worstgroup.data.validation.inputs import (
    as_array,
    as_column,
    as_labels,
    loose_key,
    match_classes,
    take_rows,
)
from worstgroup.evaluation.score_metrics import Scores
from worstgroup.models.classes import (
    class_order_warning,
    classes_named_by,
    predicted_classes,
    score_names,
    stated_classes,
)
from worstgroup.models.reading import Stated, positive_class, read_scores
from worstgroup.models.scores import as_scores


@dataclass(frozen=True)
class Output:
    """`labels` has all rows, and the rest only those asked for. Codes are the model's."""

    labels: Column
    predicted: Ints
    scores: Scores | None = None
    notes: tuple[str, ...] = ()
    positive: int = 1


def read_output(
    labels: Column, rows: Ints, predictions: Any, scores: Any, stated: Stated, part: str
) -> Output:
    """Only `rows`, the named `part`, are read: a model is often run on those alone."""
    if predictions is None and scores is None:
        raise InputError("Pass the model's predictions, its scores, or both.")
    source, prefix = scores, ""
    if len(rows) < len(labels):
        prefix = f"the {part} part of "
        taken = (None if data is None else take_rows(data, rows) for data in (predictions, scores))
        predictions, scores = taken
    name = prefix + ("predictions" if scores is None else "scores")
    if scores is None and (
        stated.kind is not None or stated.threshold is not None or _are_scores(predictions, labels)
    ):
        predictions, scores, source = None, predictions, predictions
    if scores is None:
        return _decisions_alone(labels, rows, as_labels(predictions, name), stated)
    decides = predictions is None
    if not decides and stated.threshold is not None:
        raise InputError("The predictions are the decisions already. Leave out them or threshold.")
    values = as_scores(scores, name)
    reading = read_scores(labels, values, source, stated, decides=decides)
    truth = match_classes(labels, reading.classes)
    if decides:
        predicted = reading.decide(values)
        if swap := class_order_warning(Column(truth.values, truth.codes[rows]), predicted):
            warn(swap)
    else:
        given = as_labels(predictions, f"{prefix}predictions")
        predicted = match_classes(given, reading.classes, "predictions").codes
    notes = (reading.describe(decides=decides),)
    return Output(
        truth, predicted, Scores(values, reading.kind, reading.positive), notes, reading.positive
    )


def read_earlier(
    new: Output,
    labels: Column,
    rows: Ints,
    given: Any,
    stated: Stated,
    threshold: float | None,
    part: str,
) -> Output:
    """An earlier model's predictions or scores, with the codes of the `new` one.

    Without a `threshold` of its own it has the new one's, which must then mean the same.
    """
    classes, sample = new.labels.values, take_rows(given, rows[:: len(rows) // 1000 + 1])
    if threshold is None and _are_classes(sample, classes):
        stated = Stated(classes)
    elif len(classes) == 2:
        is_single = new.scores is not None and new.scores.values.shape[1] == 1
        speaks_for_itself = threshold is not None and classes_named_by(score_names(given), classes)
        positive = (
            stated.positive if speaks_for_itself else classes[1 if is_single else new.positive]
        )
        stated = replace(stated, positive=positive)
    stated = stated if threshold is None else replace(stated, threshold=threshold)
    try:
        old = read_output(labels, rows, given, None, stated, part)
        codes = match_classes(
            Column(old.labels.values, old.predicted), classes, "predictions"
        ).codes
    except InputError as error:
        raise InputError(f"In against, the earlier model: {error}") from error
    scores = old.scores
    if threshold is None and stated.threshold is not None and scores and new.scores:
        is_off_scale = (
            np.ptp(old.predicted) == 0 < np.ptp(new.predicted) and scores.kind == "points"
        )
        if is_off_scale or _cuts_a_probability(scores) != _cuts_a_probability(new.scores):
            raise InputError(
                "The earlier model's scores are on another scale than the new one's. Give its own "
                "threshold, with against_threshold (--against-threshold)."
            )
    if scores is not None and old.labels.values != classes:
        order = find_values(classes, old.labels.values)
        if min(order) < 0:
            scores = None
        elif scores.values.shape[1] > 1:
            scores = replace(scores, values=scores.values[:, order])
        else:
            top = 1 if scores.kind == "probabilities" else 0
            scores = replace(scores, values=top - scores.values)
    scores = scores and replace(scores, positive=new.positive)
    return Output(new.labels, codes, scores, old.notes, new.positive)


def _cuts_a_probability(scores: Scores) -> bool:
    return scores.kind == "probabilities" or scores.values.shape[1] > 1


def _are_classes(data: Any, classes: tuple[Value, ...]) -> bool:
    if np.shape(data)[1:] not in ((), (1,)):
        return False
    return min(find_values(as_column(data, "against").values, classes), default=-1) >= 0


def _decisions_alone(labels: Column, rows: Ints, predicted: Column, stated: Stated) -> Output:
    if stated.classes is not None:
        known = stated_classes(labels, stated.classes)
    else:
        known = predicted_classes(labels, predicted, rows)
    codes = match_classes(predicted, known, "predictions").codes
    return Output(match_classes(labels, known), codes, positive=positive_class(known, stated))


def _are_scores(predictions: Any, labels: Column) -> bool:
    shaped = predictions if hasattr(predictions, "shape") else as_array(predictions, "predictions")
    if len(shaped.shape) > 1 and shaped.shape[1] > 1:
        return True
    values = as_array(shaped, "predictions")
    if values.dtype.kind != "f":
        return False
    numeric_labels = [key for key in map(loose_key, labels.values) if isinstance(key, float)]
    is_class = np.isin(values, numeric_labels) | (values == np.round(values)) | np.isnan(values)
    return not is_class.all()
