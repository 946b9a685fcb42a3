"""A set of rows, as every layer passes it on."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Protocol, TypeVar

import numpy as np
from scipy import special

from worstgroup.core.columns import Attributes, Column
from worstgroup.core.correction import margins
from worstgroup.core.goal import Goal
from worstgroup.core.groups import Grouping, GroupKey, Groups, cross
from worstgroup.core.loss import Basis, Design
from worstgroup.core.proxy import ProxyColumn
from worstgroup.core.splits import Splitter
from worstgroup.core.subsample import Subsample
from worstgroup.core.types import Floats, Ints, Mask, Value

Result = TypeVar("Result")
_PER_ROW = ("labels", "features", "logits", "is_adapt", "weights", "subjects", "counts")
_FEWEST_EFFECTIVE = 10  # rows: with fewer, an estimate of a rare value is mostly noise
_STEADY_EFFECTIVE = 100
_UNREAD = partial(np.zeros, (0, 0))


@dataclass(frozen=True)
class Rows:
    """Rows with their labels and groups, sliced together.

    Those that a method is handed are held out: the base model did not train on them, and they
    have no test row and no audit attribute.

    Attributes
    ----------
    labels : ndarray of shape (n,)
        Each row's class, as its index in `classes`.
    classes : tuple
        The class of each column of `logits`.
    features : ndarray of shape (n, d)
        The base model's features. Empty where only labels and groups are needed, as in an audit.
    logits : ndarray of shape (n, n_classes)
        The base model's logits, of which the largest decides. Empty where `features` is.
    attributes : dict
        For each visible attribute, its `values` and each row's index among them, `codes`. A
        missing value has the code -1. A proxy has its likeliest values, and `groups` share each
        row by its probabilities.
    is_adapt : ndarray of shape (n,)
        True for an 'adapt' row, and False for a 'val' row.
    subjects : ndarray of shape (n,), or None
        None if every row stands alone. A subject's rows stay together in any fold.
    weights : ndarray of shape (n,), or None
        None if every row counts once. The means of `groups` follow them.
    goal, positive : Goal, int
        What selection will ask for, and the index of the positive class in `classes`.
    seed : int
        Follows `random_state`, for whatever a method or a selection rule draws.

    Examples
    --------
    >>> rows = Rows(np.array([0, 1, 1]), ("cat", "dog"))
    >>> [key.name for key in rows.groups.keys], rows.groups.sizes.tolist()
    (['class cat', 'class dog'], [1.0, 2.0])
    >>> rows.take(np.array([0, 2])).labels.tolist()
    [0, 1]
    """

    labels: Ints
    classes: tuple[Value, ...]
    features: Floats = field(default_factory=_UNREAD)
    logits: Floats = field(default_factory=_UNREAD)
    is_adapt: Mask = field(default_factory=lambda: np.zeros(0, dtype=bool))
    attributes: Attributes = field(default_factory=dict)
    grouping: Grouping = field(default_factory=Grouping)
    soft_groups: Groups | None = None
    weights: Floats | None = None
    subjects: Ints | None = None
    goal: Goal = field(default_factory=Goal)
    subsample: Subsample | None = None
    positive: int = 1
    seed: int = 0
    too_small: frozenset[GroupKey] = frozenset()  # groups that must not steer a fit
    counts: Floats | None = None  # in an audit of a large table: how many rows each stands for

    @classmethod
    def of(cls, labels: Column, attributes: Attributes, grouping: Grouping, **more: Any) -> "Rows":
        grouping = grouping.suited_to(attributes)
        return cls(labels.codes, labels.values, attributes=attributes, grouping=grouping, **more)

    def __len__(self) -> int:
        return len(self.labels)

    def count(self, among: Mask | None = None) -> int:
        """How many of the user's rows these stand for, or those `among` them."""
        if self.counts is None:
            return len(self) if among is None else int(np.count_nonzero(among))
        return round(float(self.counts.sum() if among is None else self.counts @ among))

    @cached_property
    def total_weights(self) -> Floats | None:
        """Each row's weight, with that of all the rows that it stands for."""
        if self.counts is None or self.weights is None:
            return self.weights if self.counts is None else self.counts
        return self.weights * self.counts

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
    def is_positive(self) -> Mask:
        return np.asarray(self.labels == self.positive)

    def log_odds(self, logits: Floats) -> Floats:
        """For two classes: the positive class's logit less the other's."""
        return logits[:, self.positive] - logits[:, 1 - self.positive]

    @property
    def label_column(self) -> Column:
        return Column(self.classes, self.labels)

    @property
    def has_all_attributes(self) -> Mask:
        """The rows that have no missing attribute."""
        known = [column.known for column in self.attributes.values()]
        return np.asarray(np.all([np.ones(len(self), dtype=bool), *known], axis=0))

    @property
    def has_any_attribute(self) -> Mask:
        known = [column.known for column in self.attributes.values()]
        return np.asarray(np.any([np.zeros(len(self), dtype=bool), *known], axis=0))

    @property
    def proxy_name(self) -> str:
        """That of the attribute which is known as probabilities. Empty if there is none."""
        return next((n for n, c in self.attributes.items() if isinstance(c, ProxyColumn)), "")

    @property
    def proxy(self) -> ProxyColumn | None:
        return next((c for c in self.attributes.values() if isinstance(c, ProxyColumn)), None)

    def with_proxy(self, column: Column) -> "Rows":
        return replace(self, attributes={**self.attributes, self.proxy_name: column})

    def proxy_groups(self) -> Groups:
        """A proxy's values, by an estimator that does not understate their gaps as `groups` do.

        True values correct the proxy, unless they are so few that they would add only noise.
        """
        column, name = self.proxy, self.proxy_name
        assert column is not None
        estimators = [column.regression(self.shares)]
        estimators[:0] = [] if column.sample is None else [column.unbiased()]
        every = (
            self.with_proxy(replace(column, estimates=each)).weighted(cross(None, {name: column}))
            for each in estimators
        )
        groups = max(every, key=lambda each: min(each.effective_sizes.min(), _STEADY_EFFECTIVE))
        return groups.select(groups.effective_sizes >= _FEWEST_EFFECTIVE)

    def with_only(self, name: str) -> "Rows":
        """One attribute, for figures that need whole rows. A proxy gives any true values."""
        if not isinstance(column := self.attributes[name], ProxyColumn):
            return replace(self, attributes={name: column})
        attributes = {} if column.sample is None else {name: column.true_values}
        return replace(self, attributes=attributes, subsample=column.sample)

    @cached_property
    def shares(self) -> Floats:
        """Each row's share of the whole weight."""
        weights = np.ones(len(self)) if self.total_weights is None else self.total_weights
        return np.asarray(weights / weights.sum())

    @property
    def class_shares(self) -> Floats:
        """For each row, its class's share of the whole weight."""
        return np.asarray(np.bincount(self.labels, self.shares)[self.labels])

    @cached_property
    def base_margins(self) -> Floats:
        return margins(self.logits.T, self.labels)

    @cached_property
    def true_class_probability(self) -> Floats:
        own = self.logits[self.all_rows, self.labels].astype(np.float64)
        return np.asarray(np.exp(own - special.logsumexp(self.logits, axis=1)))

    @cached_property
    def class_groups(self) -> Groups:
        return cross(self.label_column, {}).usable().repeated(self.counts).weighted_by(self.weights)

    @cached_property
    def all_groups(self) -> Groups:
        """With the empty ones, and those of rows with a missing attribute."""
        return self.weighted(self.grouping.form(self.label_column, self.attributes))

    @cached_property
    def groups(self) -> Groups:
        """The groups that the known attributes define or, with none, the classes."""
        soft = self.soft_groups
        groups = self.all_groups if soft is None else soft.weighted_by(self.weights)
        if self.too_small:
            groups = groups.select(groups.where(lambda key: key not in self.too_small))
        # Where the goal joins the classes, it is the joined group that may be too small.
        return groups.usable(1 if self.goal.measure.joins_classes else self.grouping.min_size)

    @cached_property
    def everyone(self) -> Groups:
        return Groups.everyone(len(self)).repeated(self.counts).weighted_by(self.weights)

    def weighted(self, groups: Groups) -> Groups:
        """Groups that attributes define, with the weights that their means go by."""
        if self.proxy is not None and self.proxy.estimates is not None:
            return groups.estimated(self.proxy_name, self.proxy, self.weights)
        if self.subsample is None or not self.attributes:
            return groups.repeated(self.counts).weighted_by(self.weights)
        asked = groups.within(self.subsample.is_asked).weighted_by(self.attribute_weights)
        return replace(asked, subsample=self.subsample)

    @property
    def attribute_weights(self) -> Floats | None:
        """For figures that need an attribute, which an audit may have of a sample alone."""
        if self.subsample is None:
            return self.total_weights
        return self.subsample.expansion * (1 if self.weights is None else self.weights)

    def mean(self, values: Floats | Mask) -> Floats:
        """Over all rows, by their weights: (..., rows) to (...)."""
        return np.asarray(np.average(values, axis=-1, weights=self.total_weights))

    def counted(self, groups: Groups) -> Groups:
        """`groups` as the goal counts them, such as their positive rows for sensitivity."""
        return self.goal.measure.counted(groups, self.label_column, self.positive)

    @cached_property
    def accuracy_floor(self) -> float:
        """The lowest overall accuracy that a repair may have."""
        goal = self.goal
        drop = goal.overall_drop if goal.measure.costs_accuracy else goal.accuracy_drop
        return -np.inf if drop is None else float(self.mean(self.base_margins > 0)) - drop

    def design(self, basis: Basis) -> Design:
        return basis.design(self.features, self.logits, self.labels)

    def splitter(
        self, strata: Ints, rng: np.random.Generator, rows: Ints | None = None
    ) -> Splitter:
        """Of all rows, or of `rows`, which `strata` then goes with."""
        own = self.subjects if self.subjects is None or rows is None else self.subjects[rows]
        return Splitter(strata, rng, own)

    def take(self, rows: Ints, *, keep_values: bool = False) -> "Rows":
        """Some rows. Unless `keep_values`, no trace stays of other rows' attribute values."""
        is_all = np.array_equal(rows, self.all_rows)  # then nothing large is copied
        arrays = {} if is_all else {name: getattr(self, name) for name in _PER_ROW}
        return replace(
            self,
            **{name: each[rows] for name, each in arrays.items() if each is not None and len(each)},
            attributes={
                n: column.take(rows, keep_values=keep_values)
                for n, column in self.attributes.items()
            },
            subsample=self.subsample and self.subsample.take(rows),
            soft_groups=None if self.soft_groups is None else self.soft_groups.take(rows),
        )


class RowStream(Protocol):
    """Applies a function to each block of rows, perhaps on another machine, in order."""

    def __call__(self, function: Callable[[Rows], Result], /) -> Iterator[Result]: ...
