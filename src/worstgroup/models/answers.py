"""A judge's hard answers: which class each one names, and the scores that stand for them."""

from typing import Any

import numpy as np

from worstgroup.core.columns import Column, find_values
from worstgroup.core.errors import InputError
from worstgroup.core.types import Floats, Ints, Value
from worstgroup.inputs.arrays import as_column, whole_numbers
from worstgroup.models.scores import NO_ANSWER

_LEAST_MARGIN = 0.5


def as_answers(given: Any, classes: tuple[Value, ...], name: str = "predictions") -> Column:
    """As they were given, but for a full stop after a class. A missing value is no answer."""
    column = as_column(given, name)
    column = column if column.known.all() else whole_numbers(column)
    bare = [v.strip().removesuffix(".") if isinstance(v, str) else v for v in column.values]
    found = zip(find_values(column.values, classes), find_values(bare, classes), strict=True)
    values = (
        classes[place] if exact < 0 <= place else value
        for value, (exact, place) in zip(column.values, found, strict=True)
    )
    return Column(tuple(values), column.codes)


def require_answers(answers: Column, name: str) -> None:
    """Where most are missing, the model was more likely not run than silent."""
    if 2 * len(missing := np.flatnonzero(~answers.known)) > len(answers):
        raise InputError(
            f"{name} is missing in {len(missing):,} of {len(answers):,} rows, first in row "
            f"{missing[0]} (counting from 0). If the model was not run on those, drop them. If it "
            "gave no answer, fill in a word such as 'refused'."
        )


def answer_codes(answers: Column, classes: tuple[Value, ...]) -> Ints:
    """Each answer's place among `classes`, or -1 for a missing value and for anything else."""
    return answers.recoded(classes, find_values(answers.values, classes)).codes


def answer_scores(answers: Column, classes: tuple[Value, ...]) -> Floats:
    """0 for the answer and -1 for each other class. With no answer, all are at the floor."""
    codes = answer_codes(answers, classes)[:, None]
    scores = (codes == np.arange(len(classes))) - np.float32(1)
    return np.where(codes < 0, np.float32(NO_ANSWER), scores)


def answer_margin(codes: Ints, labels: Ints, n_classes: int) -> float:
    """The logit margin at which an answer's probability is the share of answers that are right."""
    right, answered = np.count_nonzero(codes == labels), np.count_nonzero(codes >= 0)
    odds = (right + 1) / (answered - right + 1)
    return max(float(np.log(odds * (n_classes - 1))), _LEAST_MARGIN)
