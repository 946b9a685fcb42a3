"""A model's output on some rows, read as its decisions and, if given, its scores."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from worstgroup.core.columns import Column, find_values, loose_key
from worstgroup.core.errors import InputError, listing
from worstgroup.core.notes import Note
from worstgroup.core.types import Floats, Ints, Mask, Value
from worstgroup.evaluation.score_metrics import Scores
from worstgroup.inputs.arrays import (
    as_array,
    as_column,
    as_labels,
    match_classes,
    take_rows,
    thinned,
    whole_numbers,
)
from worstgroup.inputs.data import Data
from worstgroup.models.answers import answer_codes, as_answers, require_answers
from worstgroup.models.base import head_logits
from worstgroup.models.classes import (
    classes_named_by,
    predicted_classes,
    score_names,
    stated_classes,
)
from worstgroup.models.direction import agreeing_with
from worstgroup.models.rule import DecisionRule
from worstgroup.models.scores import as_scores, unanswered
from worstgroup.models.spec import ModelSpec
from worstgroup.models.tokens import holds_tokens, token_classes, token_scores

_LONGEST_ANSWER = 30


@dataclass(frozen=True)
class Output:
    """A model's predictions and scores on some rows. `labels` has all rows, in the model's codes.

    A prediction that is none of its classes has the code -1.
    """

    labels: Column
    predicted: Ints
    rule: DecisionRule
    scores: Scores | None = None
    notes: tuple[Note, ...] = ()

    def among(self, kept: Mask) -> "Output":
        """For some of the rows that were asked for."""
        if kept.all():
            return self
        scores = self.scores and replace(self.scores, values=self.scores.values[kept])
        return replace(self, predicted=self.predicted[kept], scores=scores)


def read_output(data: Data, rows: Ints, spec: ModelSpec, part: str) -> Output:
    """From predictions, scores, both or a store's head, on `rows`: the named `part` of the data."""
    given, spec = data.values, spec.for_data(data)
    if spec.head is None:
        _require_output(data)
        output = _read(data.labels, rows, given.predictions, given.scores, spec, part)
        if data.table.counts is None:
            return output
        total = f"{data.count(rows[output.predicted < 0]):,}"  # such a note starts with its count
        notes = (Note(note.kind, re.sub(r"^[\d,]+", total, note)) for note in output.notes)
        return replace(output, notes=tuple(notes))
    logits = head_logits(spec.head, data.table.features, rows)
    return _with_scores(data.labels, rows, logits, None, replace(spec, score_kind="logits"))


def _require_output(data: Data) -> None:
    if data.values.predictions is None and data.values.scores is None:
        columns = f" The columns are {listing(data.table.names)}." if data.table.names else ""
        raise InputError(
            "Name the model's output, with predictions= (--predictions) or scores= (--scores)."
            + columns
        )


def _read(
    labels: Column, rows: Ints, predictions: Any, scores: Any, spec: ModelSpec, part: str
) -> Output:
    prefix = ""
    if len(rows) < len(labels):  # a model is often run on those alone
        prefix = f"the {part} part of "
        predictions, scores = (
            None if each is None else take_rows(each, rows) for each in (predictions, scores)
        )
    name = prefix + ("predictions" if scores is None else "scores")
    if scores is None and are_scores(predictions, labels, spec):
        predictions, scores = None, predictions
    if scores is None:
        return _decisions_alone(labels, rows, _answers(predictions, labels, name), spec)
    if holds_tokens(scores):
        spec = spec.for_tokens(token_classes(scores, labels, spec.classes))
        scores = token_scores(scores, spec.classes)
    if predictions is None:
        return _with_scores(labels, rows, as_scores(scores, name), scores, spec)
    if spec.threshold is not None:
        raise InputError(
            "The predictions are the decisions already. Leave out threshold= (--threshold), or "
            "pass scores in their place."
        )
    answers = _answers(predictions, labels, f"{prefix}predictions")
    return _with_both(labels, rows, answers, as_scores(scores, name), scores, spec)


def _answers(given: Any, labels: Column, name: str) -> Column:
    require_answers(answers := as_answers(given, labels.values, name), name)
    return answers


def _with_scores(
    labels: Column, rows: Ints, scores: Floats, source: Any, spec: ModelSpec
) -> Output:
    rule = DecisionRule.of_scores(labels, scores, source, spec)
    truth, predicted, notes = (
        match_classes(labels, rule.classes),
        rule.decide(scores),
        [rule.note()],
    )
    if spec.classes is None:
        rule.require_order(Column(truth.values, truth.codes[rows]), scores)
    if (is_unanswered := unanswered(scores)).any():
        text = f"{is_unanswered.sum():,} rows have no answer in their scores, and count as wrong."
        notes.append(Note("unanswered", text))
    return Output(truth, predicted, rule, rule.scores(scores), tuple(notes))


def _with_both(
    labels: Column, rows: Ints, answers: Column, scores: Floats, source: Any, spec: ModelSpec
) -> Output:
    """The predictions decide, and show which way the scores run."""
    rule = DecisionRule.of_scores(labels, scores, source, spec, decide=False)
    predicted_classes(truth := match_classes(labels, rule.classes), answers, rows)
    own = Column(truth.values, truth.codes[rows])
    decided = answers.recoded(rule.classes, find_values(answers.values, rule.classes))
    is_stated, oriented = spec.classes is not None, tuple[Note, ...]()
    if len(rule.classes) == 2 and decided.counts().all():
        rule, scores, oriented = agreeing_with(decided, own, rule, scores, is_stated=is_stated)
    elif not is_stated:
        rule.require_order(decided if len(rule.classes) > 2 else own, scores)
    predicted, invalid = _codes(answers, rule.classes)
    notes = (rule.note(), *oriented, *invalid)
    return Output(match_classes(labels, rule.classes), predicted, rule, rule.scores(scores), notes)


def has_output(rows: Ints, *outputs: Any) -> Mask:
    """Whether each of `rows` has every one of some predictions or scores."""
    is_given = np.ones(len(rows), dtype=bool)
    for output in (each for each in outputs if each is not None and len(rows)):
        if holds_tokens(output):  # an empty cell there is an answer of its own
            continue
        cells = as_array(take_rows(output, rows), "predictions").reshape(len(rows), -1)
        is_given &= as_column(cells[:, 0], "predictions").known
    return is_given


def classes_of_decisions(data: Data, spec: ModelSpec) -> Column:
    """Missing labels with two classes, for an audit that has decisions alone."""
    predictions, spec = data.values.predictions, spec.for_data(data)
    classes: tuple[Value, ...] = (0, 1)
    if spec.classes is not None:
        classes = as_labels(spec.classes, "classes").values
    elif predictions is not None and not are_scores(
        predictions, Column(classes, data.labels.codes), spec
    ):
        found = whole_numbers(as_column(predictions, "predictions"))
        classes = found.values
        if len(classes) > 2 and spec.positive is not None:
            (place,) = find_values([spec.positive], classes)
            rest = [j for j in np.argsort(-found.counts()).tolist() if j != place]
            classes = classes if place < 0 else (classes[rest[0]], classes[place])
    elif spec.positive is not None and find_values([spec.positive], classes)[0] < 0:
        classes = (f"not {spec.positive}", spec.positive)
    if len(classes) != 2:
        raise InputError(
            f"With no labels, an audit compares how often each group is given one of two "
            f"decisions, and these are {listing(classes)}. Name the one that counts as selected "
            "with positive= (--positive), or both with classes= (--classes)."
        )
    return Column(classes, data.labels.codes)


def _codes(given: Column, classes: tuple[Value, ...]) -> tuple[Ints, tuple[Note, ...]]:
    """With a note on the predictions that are not a class."""
    if (codes := answer_codes(given, classes)).min(initial=0) >= 0:
        return codes, ()
    invalid = ["(blank)"] * (not given.known.all()) + list(given.take(codes < 0).values)
    # A language model's unparsed answer may quote its row, which no report should.
    are_short = all(len(str(value)) <= _LONGEST_ANSWER for value in invalid[:5])
    text = (
        f"{np.count_nonzero(codes < 0):,} predictions are not among the labels' classes, and count "
        f"as wrong: {listing(invalid, 5) if are_short else 'free text'}."
    )
    return codes, (Note("invalid-predictions", text),)


def read_earlier(
    new: Output, rows: Ints, given: Any, spec: ModelSpec, threshold: float | None, part: str
) -> Output:
    """An earlier model's predictions or scores, with the codes of the `new` one.

    Without a `threshold` of its own it has the new one's, which must then mean the same.
    """
    classes = new.labels.values
    if threshold is None and _are_classes(take_rows(given, thinned(rows, 1000)), classes):
        if spec.classes is None:  # a class under another name would flatter the new model
            predicted_classes(
                new.labels, _answers(take_rows(given, rows), new.labels, "against"), rows
            )
        spec = ModelSpec(classes=classes)
    elif len(classes) == 2 and not (
        threshold is not None and classes_named_by(score_names(given), classes)
    ):
        spec = replace(spec, positive=classes[new.rule.above])
    spec = spec if threshold is None else replace(spec, threshold=threshold)
    try:
        old = _read(new.labels, rows, given, None, spec, part)
    except InputError as error:
        raise InputError(f"In against= (--against), the earlier model: {error.message}") from error
    answers = Column(old.labels.values, old.predicted)
    codes = answers.recoded(classes, find_values(answers.values, classes)).codes
    scores = old.scores
    if threshold is None and spec.threshold is not None and scores and new.scores:
        is_off_scale = (
            np.ptp(old.predicted) == 0 < np.ptp(new.predicted) and scores.kind == "points"
        )
        is_off_scale |= old.rule.classes[old.rule.above] != classes[new.rule.above]
        if is_off_scale or _takes_a_probability(scores) != _takes_a_probability(new.scores):
            raise InputError(
                "The earlier model's scores are on another scale than the new one's. Give its own "
                "threshold, with against_threshold= (--against-threshold)."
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
    scores = scores and replace(scores, positive=new.rule.positive)
    (positive,) = find_values([classes[new.rule.positive]], old.rule.classes)
    return Output(new.labels, codes, replace(old.rule, positive=positive), scores, old.notes)


def _takes_a_probability(scores: Scores) -> bool:
    return scores.kind == "probabilities" or scores.values.shape[1] > 1


def _are_classes(data: Any, classes: tuple[Value, ...]) -> bool:
    if holds_tokens(data) or np.shape(data)[1:] not in ((), (1,)):
        return False
    column = as_answers(data, classes, "against")
    is_class = np.array(find_values(column.values, classes), dtype=int) >= 0
    has_words = any(isinstance(value, str) for value in column.values)  # such as a refusal
    return bool(is_class.any() and (has_words or is_class.all()))


def _decisions_alone(labels: Column, rows: Ints, predicted: Column, spec: ModelSpec) -> Output:
    if spec.classes is not None:
        classes = stated_classes(labels, spec.classes)
    else:
        classes = predicted_classes(labels, predicted, rows)
    codes, notes = _codes(predicted, classes)
    if (codes < 0).all():
        match_classes(predicted, classes, "predictions")
    rule = DecisionRule.of_classes(classes, spec, scores_decide=False)
    return Output(match_classes(labels, classes), codes, rule, None, notes)


def are_scores(predictions: Any, labels: Column, spec: ModelSpec) -> bool:
    if spec.score_kind is not None or spec.threshold is not None or holds_tokens(predictions):
        return True
    shaped = predictions if hasattr(predictions, "shape") else as_array(predictions, "predictions")
    if len(shaped.shape) > 1 and shaped.shape[1] > 1:
        return True
    values = as_array(shaped, "predictions")
    if values.dtype.kind != "f":
        return False
    numeric_labels = [key for key in map(loose_key, labels.values) if isinstance(key, float)]
    is_class = np.isin(values, numeric_labels) | (values == np.round(values)) | np.isnan(values)
    return not is_class.all()
