"""All that a method or a selection rule is ever handed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol, TypeVar

import numpy as np
from scipy import special

from worstgroup.core.columns import Attributes, Column, take_attributes
from worstgroup.core.correction import margins
from worstgroup.core.groups import Grouping, Groups, cross
from worstgroup.core.loss import Basis, Design
from worstgroup.core.types import Floats, Ints, Mask, Value

Result = TypeVar("Result")


@dataclass(frozen=True)
class HeldOut:
    """Rows that the base model did not train on. Test rows and audit attributes are not here.

    Rows of one of `subjects` stay together in any fold. `seed` is for selection rules.
    """

    features: Floats
    logits: Floats
    labels: Ints
    classes: tuple[Value, ...]
    is_adapt: Mask
    attributes: Attributes = field(default_factory=dict)
    grouping: Grouping = field(default_factory=Grouping)
    soft_groups: Groups | None = None
    subjects: Ints | None = None
    seed: int = 0

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def n_classes(self) -> int:
        return len(self.classes)

    @property
    def all_rows(self) -> Ints:
        return np.arange(len(self))

    @property
    def adapt_rows(self) -> Ints:
        return np.flatnonzero(self.is_adapt)

    @property
    def val_rows(self) -> Ints:
        return np.flatnonzero(~self.is_adapt)

    @property
    def label_column(self) -> Column:
        return Column(self.classes, self.labels)

    @property
    def has_all_attributes(self) -> Mask:
        """The rows that have no blank attribute."""
        known = [column.known for column in self.attributes.values()]
        return np.asarray(np.all([np.ones(len(self), dtype=bool), *known], axis=0))

    @cached_property
    def base_margins(self) -> Floats:
        return margins(self.logits.T, self.labels)

    @cached_property
    def true_class_probability(self) -> Floats:
        own = self.logits[self.all_rows, self.labels].astype(np.float64)
        return np.asarray(np.exp(own - special.logsumexp(self.logits, axis=1)))

    @cached_property
    def class_groups(self) -> Groups:
        return cross(self.label_column, {}).usable()

    @cached_property
    def groups(self) -> Groups:
        """The groups that the known attributes define."""
        if self.soft_groups is not None:
            return self.soft_groups.usable()
        return self.grouping.form(self.label_column, self.attributes).usable()

    def design(self, basis: Basis) -> Design:
        return basis.design(self.features, self.logits, self.labels)

    def take(self, rows: Ints) -> "HeldOut":
        if len(rows) == len(self):
            return self
        return replace(
            self,
            features=self.features[rows],
            logits=self.logits[rows],
            labels=self.labels[rows],
            is_adapt=self.is_adapt[rows],
            attributes=take_attributes(self.attributes, rows),
            soft_groups=None if self.soft_groups is None else self.soft_groups.take(rows),
            subjects=None if self.subjects is None else self.subjects[rows],
        )


class RowStream(Protocol):
    """Applies a function to each block of rows, perhaps on another machine, in order."""

    def __call__(self, function: Callable[[HeldOut], Result], /) -> Iterator[Result]: ...
