"""Check that scores which are given beside a model's predictions rise with the same class."""

from dataclasses import replace

import numpy as np

from worstgroup.core.columns import Column
from worstgroup.core.errors import InputError
from worstgroup.core.notes import Note
from worstgroup.core.types import Floats, Ints
from worstgroup.inputs.arrays import thinned
from worstgroup.models.rule import DecisionRule
from worstgroup.models.scores import ROUNDING, margins_of

_COMPARED_ROWS = 5000  # of each side
_UNRELATED, _NEARLY_APART = 0.15, 0.02  # in AUROC
_ROUNDED, _NEAR = 0.011, 0.1  # as probabilities


def agreeing_with(
    decided: Column, labels: Column, rule: DecisionRule, scores: Floats, *, is_stated: bool
) -> tuple[DecisionRule, Floats, tuple[Note, ...]]:
    """For two classes, both of which are decided. `is_stated` if the user gave their order."""
    margins = margins_of(scores)
    agreement, error = _auroc(margins, decided.codes)
    is_apart = agreement in (0, 1)
    if rule.is_single and not is_apart:
        if (risks := _from_confidences(margins, decided.codes)) is not None:
            text = (
                "Each score is the confidence in its row's predicted class, and was read as that."
            )
            return replace(rule, kind="probabilities"), risks[:, None], (Note("confidence", text),)
        is_high = 0.5 <= margins.min() <= margins.max() <= 1
        is_mixed = abs(agreement - 0.5) < 0.5 - _NEARLY_APART
        if (is_high and is_mixed) or _run_both_ways(margins, decided.codes, labels.codes):
            raise InputError(
                "The scores look like a confidence, which is high for either prediction. Pass the "
                "score of one class in every row, or leave the scores out."
            )
    if abs(agreement - 0.5) + 3 * error < _UNRELATED:
        raise InputError(
            "The scores say almost nothing about the predictions, so they are not this model's "
            "scores of one class. Check that the rows match, or leave the scores out."
        )
    if agreement >= 0.5 or not (is_apart or agreement < 0.5 - 3 * error):
        return rule, scores, ()
    if is_stated:
        raise InputError(
            f"According to classes= (--classes), the scores rise with {rule.classes[1]!r}, but the "
            f"predictions show that they rise with {rule.classes[0]!r}. State the classes in the "
            "other order."
        )
    text = f"The predictions show that the scores rise with the class {rule.classes[0]!r}."
    return rule.reversed(), scores, (Note("reversed-scores", text),)


def _from_confidences(values: Floats, decided: Ints) -> Floats | None:
    """The second class's probabilities, if one threshold on them then gives the decisions."""
    if not 0 <= values.min() <= values.max() <= 100:
        return None
    shares = values / (100 if values.max() > 1 + ROUNDING else 1)
    risks = np.where(decided == 0, 1 - shares, shares)
    gap = risks[decided == 1].min() - risks[decided == 0].max()
    return risks if -_ROUNDED <= gap < _NEAR else None


def _run_both_ways(values: Floats, decided: Ints, labels: Ints) -> bool:
    """Whether a higher score speaks for one class under one decision, and against it otherwise."""
    found = [_auroc(values[decided == side], labels[decided == side]) for side in (0, 1)]
    low, high = sorted((auroc - 0.5) / error for auroc, error in found)
    return low < -2 and high > 2


def _auroc(values: Floats, codes: Ints) -> tuple[float, float]:
    """Of the values for the code 1 against 0, and its standard error where they are unrelated."""
    first, second = (np.sort(thinned(values[codes == j], _COMPARED_ROWS)) for j in (0, 1))
    if not len(first) or not len(second):
        return 0.5, np.inf
    below = np.searchsorted(first, second, "left") + np.searchsorted(first, second, "right")
    return below.mean() / (2 * len(first)), np.sqrt((1 / len(first) + 1 / len(second)) / 12)
