"""`DecisionRule`: how a model's scores become its decisions, as its owner runs it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from scipy import special

from worstgroup.core.columns import UNKNOWN, Column, find_values
from worstgroup.core.correction import Correction
from worstgroup.core.errors import InputError, listing
from worstgroup.core.notes import Note
from worstgroup.core.types import Floats, Ints, Value
from worstgroup.evaluation.alerts import RuleRecord
from worstgroup.evaluation.score_metrics import Scores
from worstgroup.inputs.arrays import as_labels
from worstgroup.models.classes import (
    classes_named_by,
    is_plain_code,
    model_classes,
    require_class_order,
    require_rising,
    score_names,
)
from worstgroup.models.decisions import OwnRule
from worstgroup.models.scores import (
    are_probabilities,
    detect_kind,
    margins_of,
    to_logits,
    unanswered,
)
from worstgroup.models.spec import ModelSpec

_TIE = 1e-6  # a score at the threshold reaches it, whatever rounding does to the score
_APART = np.array([0.5, -0.5])  # added to two logits, this lowers their margin by 1


@dataclass(frozen=True)
class Threshold:
    """A stored threshold: a score of `value` or more predicts the class at the index `positive`."""

    value: float
    positive: int
    is_probability: bool

    @property
    def margin(self) -> float:
        """The second class's logit less the first's, at the threshold."""
        kind: Any = "probabilities" if self.is_probability else "logits"
        return (2 * self.positive - 1) * float(
            np.diff(to_logits(np.array([[self.value]]), kind))[0, 0]
        )

    def shift(self, width: int) -> Correction:
        """The correction that changes no decision."""
        return Correction(np.zeros((2, width)), -self.tie)

    @property
    def tie(self) -> Floats:
        """The logits that give neither class."""
        return np.asarray(-(self.margin - (2 * self.positive - 1) * _TIE) * _APART)

    @property
    def offsets(self) -> Floats:
        """Added to logits whose largest decides, these move the decision to the threshold."""
        return np.asarray(-self.margin * _APART)


@dataclass(frozen=True)
class DecisionRule:
    """The model's classes, the kind of its scores, and the threshold at which they decide.

    A single column scores the second of `classes`, and a threshold is on its scale, which for
    `points` is one of their own. With a column per class, a threshold is a probability of the
    positive class. An estimator with no threshold decides by its `own` rule.
    """

    classes: tuple[Value, ...]
    positive: int = 1
    is_positive_assumed: bool = True
    kind: Literal["logits", "probabilities", "points"] = "logits"
    is_single: bool = False
    is_named: bool = False  # the single column, for the class that it scores
    threshold: float | None = None
    scores_decide: bool = True  # or else the model's predictions were given
    own: OwnRule | None = None
    scale: float = 1.0  # takes points to logits of an ordinary size, which methods expect

    @classmethod
    def of_classes(cls, classes: tuple[Value, ...], spec: ModelSpec, **more: Any) -> Self:
        """The positive class is the one stated, or else the last in sorted order."""
        if len(classes) != 2 and (spec.threshold is not None or spec.positive is not None):
            raise InputError(
                "threshold= (--threshold) and positive= (--positive) are for two classes, and this "
                f"model has {len(classes)}. Leave them out, or pass its predictions."
            )
        wanted = as_labels(classes).values[-1] if spec.positive is None else spec.positive
        (positive,) = find_values([wanted], classes) if len(classes) == 2 else [1]
        if positive < 0:
            raise InputError(
                f"positive= (--positive) is {spec.positive!r}. Name one of {listing(classes)}."
            )
        threshold = None if spec.threshold is None else float(spec.threshold)
        return cls(classes, positive, spec.positive is None, threshold=threshold, **more)

    @classmethod
    def of_scores(
        cls, labels: Column, scores: Floats, source: Any, spec: ModelSpec, *, decide: bool = True
    ) -> Self:
        """`source` holds the scores as the user passed them, with any names."""
        classes = model_classes(labels, scores.shape[1], spec.classes, source)
        is_single = scores.shape[1] == 1
        is_named = is_single and classes_named_by(score_names(source), classes) is not None
        rule = cls.of_classes(
            classes, spec, is_single=is_single, is_named=is_named, scores_decide=decide
        )
        if is_single and rule.positive == 0:
            if spec.positive is not None:
                rule = rule if is_named or spec.classes is not None else rule.reversed()
            elif spec.threshold is not None or not all(map(is_plain_code, classes)):
                rule = replace(rule, positive=1)
        needs_no_scale = rule.is_single and (spec.threshold is not None or not decide)
        if needs_no_scale and spec.score_kind is None and not are_probabilities(scores):
            return replace(rule, kind="points")
        return replace(rule, kind=detect_kind(scores, spec.score_kind)).checked()

    def checked(self) -> Self:
        stored = self.stored_threshold
        if stored is not None and stored.is_probability and not 0 < stored.value <= 1:
            raise InputError(
                f"threshold= (--threshold) is {stored.value:g}, but for these scores it is a "
                "probability. Give one above 0 and at most 1, or pass one score per row with a "
                "threshold on its scale."
            )
        return self

    def reversed(self) -> Self:
        """For scores that run the other way between two classes. The positive class stays."""
        return replace(self, classes=self.classes[::-1], positive=1 - self.positive)

    @property
    def above(self) -> int:
        """The class that a score at or above the threshold gives."""
        return 1 if self.is_single else self.positive

    @property
    def stored_threshold(self) -> Threshold | None:
        is_probability = self.kind == "probabilities" or not self.is_single
        return (
            None
            if self.threshold is None
            else Threshold(self.threshold, self.above, is_probability)
        )

    @cached_property
    def shift(self) -> Correction | None:
        """Takes the model's logits to ones whose largest is its decision at the threshold."""
        if (threshold := self.stored_threshold) is None:
            return None
        margin = self.scale * threshold.margin - (2 * self.above - 1) * _TIE
        return Correction(np.zeros((2, 0)), margin * _APART, self.scale)

    def decide(self, scores: Floats) -> Ints:
        """From the scores as the user gave them. A row with no answer has -1."""
        return np.where(unanswered(scores), UNKNOWN, self._decide(scores))

    def _decide(self, scores: Floats) -> Ints:
        if self.threshold is None and not self.is_single:
            return np.asarray(scores.argmax(axis=1))
        if self.threshold is None:
            return (scores[:, 0] > (0.5 if self.kind == "probabilities" else 0)).astype(np.intp)
        own = scores[:, 0 if self.is_single else self.positive]
        if self.kind == "logits" and not self.is_single:
            own = special.expit(own - scores[:, 1 - self.positive])
        return np.where(own >= self.threshold, self.above, 1 - self.above)

    def decide_logits(self, logits: Floats) -> Ints:
        """From the logits of a base model."""
        return np.asarray(shifted(logits, self.shift).argmax(axis=1))

    def scores(self, given: Floats) -> Scores:
        return Scores(given, self.kind, self.positive)

    def scores_of_logits(self, logits: Floats) -> Scores:
        """As a base model gives them, before any threshold of its own."""
        logits = logits - self.own.cut * _APART if self.own and self.own.cut else logits
        return self.scores(np.diff(logits) if self.kind == "points" else logits)

    def unshifted(self, logits: Floats) -> Floats:
        """From logits whose largest decides, back to those of the model's own probabilities."""
        if self.shift is not None and self.kind != "points":
            return logits - self.shift.bias
        return logits - self.own.cut * _APART if self.own and self.own.cut else logits

    def threshold_at(self, margin: float) -> float | None:
        """The threshold that the user would give for that logit margin. None if there is none."""
        if not self.scores_decide or (self.own and self.own.source == "decision_function"):
            return None
        margin += self.own.cut if self.own else 0.0
        if self.is_single and self.kind != "probabilities":
            return margin
        return float(special.expit(margin if self.above else -margin))

    def require_order(self, labels: Column, scores: Floats) -> None:
        """Refuses scores that would explain the labels far better the other way round."""
        if len(self.classes) > 2:
            require_class_order(labels, scores.argmax(axis=1))
        else:
            require_rising(labels, margins_of(scores))

    def record(self) -> RuleRecord | None:
        """As a result tells it. With no threshold given, scores decide at a probability of 0.5."""
        if len(self.classes) != 2:
            return None
        is_assumed = (
            self.scores_decide and self.threshold is None and not (self.own and self.own.cut)
        )
        return RuleRecord(
            self.classes[self.positive],
            0.5 if is_assumed else self.threshold,
            is_positive_assumed=self.is_positive_assumed,
            is_threshold_assumed=is_assumed,
            negative=self.classes[1 - self.positive],
            is_below=self.scores_decide and self.above != self.positive,
        )

    def note(self) -> Note:
        kind = "points on their own scale" if self.kind == "points" else self.kind
        if self.is_single:
            text = (
                f"Scores were read as {kind}: a higher score favours the class {self.classes[1]!r}"
            )
        else:
            text = f"Scores were read as {kind}, for the classes {listing(self.classes, 5)}"
        if not self.scores_decide:
            text += ". The given predictions are the decisions"
        elif self.threshold is not None:
            unit = "A score" if self.is_single else "A probability"
            text += f". {unit} of {self.threshold:g} or more predicts {self.classes[self.above]!r}"
        elif self.is_single:
            middle = 0.5 if self.kind == "probabilities" else 0
            text += f". No threshold was given, so a score above {middle} predicts that class"
        else:
            text += ". The class with the highest score is predicted"
        is_told = self.above == self.positive and (self.is_single or self.threshold is not None)
        if len(self.classes) == 2 and not is_told:
            text += f". The positive class is {self.classes[self.positive]!r}"
        return Note("scores", f"{text}.")


def shifted(logits: Floats, shift: Correction | None) -> Floats:
    return logits if shift is None else shift.scale * logits + shift.bias
