"""A model's output on some rows, read as its decisions and, if given, its scores."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from worstgroup.core.columns import UNKNOWN, Column, find_values
from worstgroup.core.errors import InputError, listing
from worstgroup.core.types import Ints, Mask, Value
from worstgroup.evaluation.alerts import RuleRecord
from worstgroup.evaluation.score_metrics import Scores
from worstgroup.inputs.arrays import (
    as_array,
    as_column,
    as_labels,
    count_rows,
    loose_key,
    match_classes,
    take_rows,
    whole_numbers,
)
from worstgroup.models.classes import (
    classes_named_by,
    predicted_classes,
    score_names,
    stated_classes,
)
from worstgroup.models.reading import Stated, decision_rule, positive_class, read_scores
from worstgroup.models.scores import as_scores, unanswered

_LONGEST_ANSWER = 30


@dataclass(frozen=True)
class Output:
    """`labels` has all rows, and the rest only those asked for. Codes are the model's.

    A prediction that is none of its classes has the code -1.
    """

    labels: Column
    predicted: Ints
    scores: Scores | None = None
    notes: tuple[str, ...] = ()
    positive: int = 1
    rule: RuleRecord | None = None

    def among(self, kept: Mask) -> "Output":
        """For some of the rows that were asked for."""
        if kept.all():
            return self
        scores = self.scores and replace(self.scores, values=self.scores.values[kept])
        return replace(self, predicted=self.predicted[kept], scores=scores)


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
    notes = [reading.describe(decides=decides)]
    if decides:
        predicted = reading.decide(values)
        if stated.classes is None:
            reading.require_order(Column(truth.values, truth.codes[rows]), values)
        if (is_blank := unanswered(values)).any():
            predicted = np.where(is_blank, UNKNOWN, predicted)
            notes.append(
                f"{is_blank.sum():,} rows have every score at a floor, and count as wrong."
            )
    else:
        given = as_labels(predictions, f"{prefix}predictions")
        predicted_classes(truth, given, rows)
        predicted = _answers(given, reading.classes, notes)
    found = Scores(values, reading.kind, reading.positive)
    rule = decision_rule(reading.classes, reading.positive, stated, has_threshold=decides)
    return Output(truth, predicted, found, tuple(notes), reading.positive, rule)


def has_output(rows: Ints, *outputs: Any) -> Mask:
    """Whether each of `rows` has every one of some predictions or scores."""
    is_given = np.ones(len(rows), dtype=bool)
    for output in (each for each in outputs if each is not None and len(rows)):
        cells = as_array(take_rows(output, rows), "predictions").reshape(len(rows), -1)
        is_given &= as_column(cells[:, 0], "predictions").known
    return is_given


def classes_of_decisions(predictions: Any, scores: Any, stated: Stated) -> Column:
    """Blank labels with two classes, for an audit that has decisions alone."""
    given = scores if predictions is None else predictions
    if given is None:
        raise InputError("Pass the model's predictions, its scores, or both.")
    classes: tuple[Value, ...] = (0, 1)
    blank = Column(classes, np.full(count_rows(given, "predictions"), UNKNOWN))
    is_cut = stated.kind is not None or stated.threshold is not None
    if stated.classes is not None:
        classes = as_labels(stated.classes, "classes").values
    elif predictions is not None and not is_cut and not _are_scores(predictions, blank):
        found = whole_numbers(as_column(predictions, "predictions"))
        classes = found.values
        if len(classes) > 2 and stated.positive is not None:
            (place,) = find_values([stated.positive], classes)
            rest = [j for j in np.argsort(-found.counts()).tolist() if j != place]
            classes = classes if place < 0 else (classes[rest[0]], classes[place])
    elif stated.positive is not None and find_values([stated.positive], classes)[0] < 0:
        classes = (f"not {stated.positive}", stated.positive)
    if len(classes) != 2:
        raise InputError(
            f"With no labels, an audit compares how often each group is given one of two "
            f"decisions, and these are {listing(classes)}. Name the one that counts as selected "
            "with positive= (--positive), or both with classes= (--classes)."
        )
    return Column(classes, blank.codes)


def _answers(given: Column, classes: tuple[Value, ...], notes: list[str]) -> Ints:
    codes = find_values(given.values, classes)
    answers = given.recoded(classes, codes).codes
    if invalid := [value for value, code in zip(given.values, codes, strict=True) if code < 0]:
        notes.append(
            f"{np.count_nonzero(answers < 0):,} predictions are no class of the labels, and count "
            f"as wrong: {listing(invalid, 5) if _are_few_words(invalid) else 'free text'}."
        )
    return answers


def _are_few_words(values: list[Value]) -> bool:
    """A language model's unparsed answer may quote its row, which no report should."""
    return all(len(str(value)) <= _LONGEST_ANSWER for value in values[:5])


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
        if stated.classes is None:  # a class under another name would flatter the new model
            predicted_classes(new.labels, as_labels(take_rows(given, rows), "against"), rows)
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
        answers = Column(old.labels.values, old.predicted)
        codes = answers.recoded(classes, find_values(answers.values, classes)).codes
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
    rule = old.rule and new.rule and replace(old.rule, positive=new.rule.positive)
    return Output(new.labels, codes, scores, old.notes, new.positive, rule)


def _cuts_a_probability(scores: Scores) -> bool:
    return scores.kind == "probabilities" or scores.values.shape[1] > 1


def _are_classes(data: Any, classes: tuple[Value, ...]) -> bool:
    if np.shape(data)[1:] not in ((), (1,)):
        return False
    column = as_column(data, "against")
    is_class = np.array(find_values(column.values, classes), dtype=int) >= 0
    has_words = any(isinstance(value, str) for value in column.values)  # such as a refusal
    return bool(is_class.any() and (has_words or is_class.all()))


def _decisions_alone(labels: Column, rows: Ints, predicted: Column, stated: Stated) -> Output:
    if stated.classes is not None:
        known = stated_classes(labels, stated.classes)
    else:
        known = predicted_classes(labels, predicted, rows)
    notes: list[str] = []
    codes, positive = _answers(predicted, known, notes), positive_class(known, stated)
    if (codes < 0).all():
        match_classes(predicted, known, "predictions")
    rule = decision_rule(known, positive, stated, has_threshold=False)
    return Output(match_classes(labels, known), codes, None, tuple(notes), positive, rule)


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
