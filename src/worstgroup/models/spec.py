"""What the user says of the base model: its layer or estimator, and how its scores decide."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from worstgroup.core.columns import find_values
from worstgroup.core.errors import InputError, listing
from worstgroup.core.types import Value
from worstgroup.inputs.data import Data
from worstgroup.inputs.multilabel import CLASSES
from worstgroup.inputs.tables.cells import only
from worstgroup.models.scores import ScoreKind


@dataclass(frozen=True)
class LabelOutput:
    """Which of a multi-label model's named outputs a binary problem is about."""

    names: tuple[str, ...]
    place: int


@dataclass(frozen=True)
class ModelSpec:
    """The user's arguments about the base model, apart from its scores. None means not given."""

    head: Any = None
    model: Any = None
    classes: Any = None
    score_kind: ScoreKind | None = None
    threshold: float | None = None
    positive: Value | None = None
    output: LabelOutput | None = None

    def __post_init__(self) -> None:
        is_number = isinstance(self.threshold, int | float | np.number)
        if self.threshold is not None and not (is_number and math.isfinite(self.threshold)):
            raise InputError(
                f"threshold= (--threshold) must be one finite number, not {self.threshold!r}."
            )

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Self:
        """From a job's arguments."""
        return cls(**{each.name: arguments.get(each.name) for each in fields(cls)})

    def for_tokens(self, classes: tuple[Value, ...]) -> Self:
        """For log-probabilities that were read from tokens, in the order of `classes`."""
        return replace(self, classes=classes, score_kind="logits")

    def is_given(self, data: Data) -> bool:
        """Whether there is a base model: a head, an estimator, scores or predictions."""
        ways = self.head, self.model, data.values.scores, data.values.predictions
        return any(way is not None for way in ways)

    def for_data(self, data: Data) -> Self:
        """A store's head is the model, unless another is given."""
        store = data.table.store
        if store.head is None or self.is_given(data):
            return self
        classes = store.classes if self.classes is None else self.classes
        spec = replace(self, head=store.head, classes=classes)
        if data.label_columns or not store.is_multilabel:
            return spec
        names, label = tuple(map(str, classes or ())), data.roles.names().get("labels", ())
        if (name := next(filter(only(*label), names), None)) is None:
            raise InputError(
                f"The store's model has the labels {listing(names)}. Name a column that is one of "
                "them or, if they have other names here, list those in order with classes= "
                "(--classes)."
            )
        return spec.for_output(LabelOutput(names, names.index(name)))

    def for_output(self, output: LabelOutput | None) -> Self:
        """The binary model of one label. With no `output`, there is no model yet."""
        if self.positive is not None and find_values([self.positive], CLASSES) != [1]:
            raise InputError(
                "With several labels per row, each is positive where it is 1. Leave out positive= "
                "(--positive)."
            )
        if output is None:
            return replace(self, positive=1)
        head = self.head and tuple(part[output.place, None] for part in self.head)
        classes = CLASSES if self.model is None else None
        return replace(self, head=head, classes=classes, positive=1, output=output)
