"""Logits that decide as an estimator's `predict` does, which its probabilities need not."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from worstgroup.core.errors import InputError
from worstgroup.core.types import Floats, Ints, Mask
from worstgroup.inputs.arrays import as_labels, match_classes
from worstgroup.models.scores import as_scores, to_logits

# An SVC's votes differ from its scores on a few rows. On more, the scores explain too little.
_MOST_OVERRULED = 0.05
_LIFT = 1e-4


@dataclass(frozen=True)
class OwnRule:
    """How an estimator's scores become logits whose largest is the class that it predicts.

    `cut` is the logit margin at which a model with a threshold of its own changes its decision.
    """

    source: Literal["predict_proba", "decision_function"]
    cut: float = 0.0
    is_overruled: bool = False  # on some rows, `predict` gave another class than the scores


def own_rule(final: Any, sample: Any) -> OwnRule:
    """The kind of score, and the threshold on it, that best explain the model's predictions."""
    predicted = decisions(final, sample)
    agreeing = {
        rule: _cut(scores, rule).argmax(axis=1) == predicted
        for rule, scores in _rules(final, sample, predicted)
    }
    if not agreeing:
        raise InputError(
            "The model gives no score for each class. Pass its scores as logits= (--scores)."
        )
    best = max(agreeing, key=lambda rule: (agreeing[rule].sum(), rule.cut == 0))
    require_agreement(agreeing[best], final, _MOST_OVERRULED)
    return replace(best, is_overruled=not agreeing[best].all())


def own_logits(final: Any, rule: OwnRule, data: Any) -> Floats:
    """Where `predict` overrules the scores, its class is lifted just above the rest."""
    logits = _cut(scores_of(final, rule.source, data), rule)
    predicted = decisions(final, data)
    overruled = np.flatnonzero(logits.argmax(axis=1) != predicted)
    best = logits[overruled].max(axis=1)
    logits[overruled, predicted[overruled]] = best + _LIFT * np.maximum(np.abs(best), 1)
    return logits


def require_agreement(agrees: Mask, model: Any, allowed: float) -> None:
    if (share := 1 - agrees.mean()) > allowed:
        raise InputError(
            f"On {share:.1%} of the held-out rows, this {type(model).__name__} predicts another "
            "class than its scores give, so a repair would be judged against a model that you do "
            "not run. Pass the scores that it decides on as logits= (--scores), with any "
            "threshold= (--threshold)."
        )


def decisions(model: Any, data: Any) -> Ints:
    predicted = as_labels(_call(model, "predict", data), "the model's predictions")
    classes = np.asarray(model.classes_).tolist()
    return match_classes(predicted, classes, "the model's predict").codes


def scores_of(final: Any, source: str, data: Any) -> Floats:
    scores = as_scores(_call(final, source, data), "the model's output")
    return to_logits(scores, "probabilities" if source == "predict_proba" else "logits")


def _rules(final: Any, sample: Any, predicted: Ints) -> Iterator[tuple[OwnRule, Floats]]:
    for rule in (OwnRule("predict_proba"), OwnRule("decision_function")):
        if not hasattr(final, rule.source):
            continue
        scores = scores_of(final, rule.source, sample)
        if scores.shape[1] != len(final.classes_):
            continue
        yield rule, scores
        if scores.shape[1] == 2:
            yield OwnRule(rule.source, _best_cut(scores[:, 1] - scores[:, 0], predicted)), scores


def _best_cut(margins: Floats, predicted: Ints) -> float:
    """Found from the predictions, so any wrapper's threshold is found, however it is stored."""
    distinct, place = np.unique(margins, return_inverse=True)
    gains = np.cumsum(np.bincount(place, 1 - 2 * predicted))
    ends = np.concatenate([distinct[:1] - 1, distinct, distinct[-1:] + 1])
    best = int(np.argmax([0, *gains]))
    return float(ends[best : best + 2].mean())


def _cut(scores: Floats, rule: OwnRule) -> Floats:
    return scores + np.array([0.5, -0.5]) * rule.cut if rule.cut else scores.copy()


def _call(model: Any, method: str, data: Any) -> Any:
    try:
        return getattr(model, method)(data)
    except Exception as error:  # each library has errors of its own
        raise InputError(
            f"The model cannot score these rows; pass what it was fitted on. {error}"
        ) from error
