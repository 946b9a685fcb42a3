"""Scores that are given beside a model's decisions must run the way that those do."""

import numpy as np

from worstgroup.core.columns import Column
from worstgroup.core.errors import InputError
from worstgroup.core.notes import Note
from worstgroup.core.types import Floats
from worstgroup.inputs.arrays import thinned
from worstgroup.models.rule import DecisionRule
from worstgroup.models.scores import ROUNDING, margins_of

_COMPARED_ROWS = 5000  # of each decision
_UNSURE, _UNRELATED = 0.6, 0.15


def agreeing_with(
    decided: Column, rule: DecisionRule, scores: Floats, *, is_stated: bool
) -> tuple[DecisionRule, Floats, tuple[Note, ...]]:
    """For two classes, both of which are decided. `is_stated` if the user gave their order."""
    margins = margins_of(scores)
    first, second = (np.sort(thinned(margins[decided.codes == j], _COMPARED_ROWS)) for j in (0, 1))
    below = np.searchsorted(first, second, "left") + np.searchsorted(first, second, "right")
    agreement = below.mean() / (2 * len(first))  # the scores' AUROC for the decisions
    error = np.sqrt((1 / len(first) + 1 / len(second)) / 12)
    is_separated = first[-1] <= second[0] or second[-1] <= first[0]
    is_high = rule.is_single and rule.kind == "probabilities" and margins.min() >= 0.5 - ROUNDING
    if is_high and not is_separated:
        if max(first[0], second[0]) > _UNSURE:
            raise InputError(
                "No score is below 0.5, whatever the prediction, so each may be the confidence in "
                "its own predicted class. Pass the probability of one class in every row."
            )
        text = "Each score is the confidence in its row's predicted class, and was read as that."
        risks = np.where(decided.codes[:, None] == 0, 1 - scores, scores)
        return rule, risks, (Note("confidence", text),)
    if abs(agreement - 0.5) + 3 * error < _UNRELATED:
        raise InputError(
            "The scores say almost nothing about the predictions, so they are not this model's "
            "scores of one class. Check that the rows match, or leave the scores out."
        )
    if agreement >= 0.5 or not (is_separated or agreement < 0.5 - 3 * error):
        return rule, scores, ()
    if is_stated:
        raise InputError(
            f"By classes=, the scores rise with {rule.classes[1]!r}, but the predictions show that "
            f"they rise with {rule.classes[0]!r}. State the classes in the other order."
        )
    text = f"The predictions show that the scores rise with the class {rule.classes[0]!r}."
    return rule.reversed(), scores, (Note("reversed-scores", text),)
