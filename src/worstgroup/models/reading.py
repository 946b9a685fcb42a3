"""How a model's scores become its decisions, as its owner runs it."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy import special

from worstgroup.core.columns import Column
from worstgroup.core.errors import InputError, listing
from worstgroup.core.types import Floats, Ints, Value
from worstgroup.evaluation.alerts import RuleRecord
from worstgroup.inputs.arrays import as_labels, loose_key
from worstgroup.models.classes import (
    classes_named_by,
    is_plain_code,
    model_classes,
    require_class_order,
    require_rising,
    score_names,
)
from worstgroup.models.scores import ScoreKind, are_probabilities, detect_kind


@dataclass(frozen=True)
class Stated:
    """What the user said about the scores. Whatever is None is worked out, or asked for."""

    classes: Any = None
    kind: ScoreKind | None = None
    threshold: float | None = None
    positive: Value | None = None

    def __post_init__(self) -> None:
        is_number = isinstance(self.threshold, int | float | np.number)
        if self.threshold is not None and not (is_number and math.isfinite(self.threshold)):
            raise InputError(f"threshold must be one finite number, not {self.threshold!r}.")


@dataclass(frozen=True)
class Reading:
    """`points` are on a scale of their own. A single column scores the second of `classes`.

    A threshold is on a single column's own scale. With a column a class, it is a probability.
    """

    classes: tuple[Value, ...]
    kind: Literal["logits", "probabilities", "points"]
    is_single: bool
    positive: int
    threshold: float | None = None

    def decide(self, scores: Floats) -> Ints:
        if self.threshold is None and not self.is_single:
            return np.asarray(scores.argmax(axis=1))
        if self.threshold is None:
            return (scores[:, 0] > (0.5 if self.kind == "probabilities" else 0)).astype(np.intp)
        own = scores[:, 0 if self.is_single else self.positive]
        if self.kind == "logits" and not self.is_single:
            own = special.expit(own - scores[:, 1 - self.positive])
        return np.where(own >= self.threshold, self.positive, 1 - self.positive)

    def require_order(self, labels: Column, scores: Floats) -> None:
        """Refuses scores that would explain the labels far better the other way round."""
        if len(self.classes) > 2:
            require_class_order(labels, scores.argmax(axis=1))
        else:
            finite = np.nan_to_num(scores.astype(float), posinf=1e30, neginf=-1e30)
            require_rising(labels, finite[:, 0] if self.is_single else np.diff(finite)[:, 0])

    def describe(self, *, decides: bool = True) -> str:
        kind = "a scale of their own" if self.kind == "points" else self.kind
        if self.is_single:
            text = f"Scores were read as {kind}, rising with the class {self.classes[1]!r}"
        else:
            text = f"Scores were read as {kind}, for the classes {listing(self.classes, 5)}"
        if not decides:
            text += "; the decisions are the predictions"
        elif self.threshold is not None:
            unit = "" if self.is_single else "a probability of "
            text += f"; {unit}{self.threshold:g} or more is {self.classes[self.positive]!r}"
        elif self.is_single:
            middle = 0.5 if self.kind == "probabilities" else 0
            text += f"; above {middle} is that class, as no threshold was given"
        else:
            text += "; the highest decides"
        if len(self.classes) == 2 and self.threshold is None and not self.is_single * self.positive:
            text += f"; the positive class is {self.classes[self.positive]!r}"
        return f"{text}."


def read_scores(
    labels: Column, scores: Floats, source: Any, stated: Stated, *, decides: bool = True
) -> Reading:
    """`source` holds the scores as the user passed them, with any names."""
    classes = model_classes(labels, scores.shape[1], stated.classes, source)
    is_single = scores.shape[1] == 1
    positive = positive_class(classes, stated)
    if is_single:
        is_named = stated.classes is not None or classes_named_by(score_names(source), classes)
        if stated.positive is None:
            keeps_order = stated.threshold is None and all(map(is_plain_code, classes))
            positive = positive if keeps_order else 1
        elif positive == 0 and not is_named:
            classes, positive = classes[::-1], 1
        elif positive == 0 and stated.threshold is not None:
            raise InputError(
                f"By its name or by classes=, the score rises with {classes[1]!r}, but positive "
                f"is {classes[0]!r}. Pass the score of {classes[0]!r}, or drop the name."
            )
    needs_no_scale = is_single and (stated.threshold is not None or not decides)
    if needs_no_scale and stated.kind is None and not are_probabilities(scores):
        return Reading(classes, "points", is_single, positive, stated.threshold)
    kind = detect_kind(scores, stated.kind)
    if kind == "probabilities" or not is_single:
        require_probability(stated.threshold)
    return Reading(classes, kind, is_single, positive, stated.threshold)


def decision_rule(
    classes: tuple[Value, ...], positive: int, stated: Stated, *, has_threshold: bool
) -> RuleRecord | None:
    """As a result tells it. With no threshold given, scores decide at a probability of 0.5."""
    if len(classes) != 2:
        return None
    is_assumed = has_threshold and stated.threshold is None
    return RuleRecord(
        classes[positive],
        0.5 if is_assumed else None if stated.threshold is None else float(stated.threshold),
        is_positive_assumed=stated.positive is None,
        is_threshold_assumed=is_assumed,
        negative=classes[1 - positive],
    )


def positive_class(classes: tuple[Value, ...], stated: Stated) -> int:
    """Its place among `classes`: as stated, or the last in sorted order."""
    if len(classes) != 2:
        if stated.threshold is not None or stated.positive is not None:
            raise InputError(
                f"threshold and positive are for two classes, and this model has {len(classes)}. "
                "Leave them out, or pass its predictions."
            )
        return 1
    if stated.positive is None:
        return classes.index(as_labels(classes).values[-1])
    if stated.positive in classes:
        return classes.index(stated.positive)
    keys = [loose_key(value) for value in classes]
    if loose_key(stated.positive) not in keys:
        raise InputError(f"positive is {stated.positive!r}. Name one of {listing(classes)}.")
    return keys.index(loose_key(stated.positive))


def require_probability(threshold: float | None) -> None:
    if threshold is not None and not 0 < threshold <= 1:
        raise InputError(
            f"threshold is {threshold:g}, but for these scores it is a probability. Give one above "
            "0 and at most 1, or pass one score a row with a threshold on that score's scale."
        )
