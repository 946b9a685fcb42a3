"""Groups of rows, disjoint or overlapping, and the ways to form them."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
from scipy import sparse

from worstgroup.core.columns import UNKNOWN, Attributes, Column, Flag
from worstgroup.core.errors import MAX_GROUPS, InputError, listing, require_at_most, require_choice
from worstgroup.core.options import Count, check_option, with_flag
from worstgroup.core.proxy import ProxyColumn
from worstgroup.core.subsample import Subsample
from worstgroup.core.types import Floats, Ints, Mask, Value

GroupingKind: TypeAlias = Literal["crossed", "separate", "membership"]

IN_NO_GROUP = "in no group"
AS_IDENTITIES = (
    "For overlapping identities, given as yes or no, as annotators' fractions or as lists, pass "
    "grouping='membership' (--grouping membership)."
)

_MEMBER = {"1", "1.0", "true", "yes"}
_NOT_MEMBER = {"0", "0.0", "false", "no"}
_TOO_MANY = (
    "Use fewer attributes, bin the numeric ones, or pass grouping='separate' (--grouping "
    "separate). " + AS_IDENTITIES
)


@dataclass(frozen=True)
class GroupKey:
    """What names a group: a class (None for all classes) and attribute values (None if missing).

    `title` stands for the values in the name, where listing them would say less.
    """

    label: Value | None
    attributes: tuple[tuple[str, Value | None], ...] = ()
    title: str = ""

    @property
    def known(self) -> bool:
        return all(value is not None for _, value in self.attributes)

    @property
    def name(self) -> str:
        parts = [] if self.label is None else [f"class {self.label}"]
        values = [f"{name} = {'(unknown)' if v is None else v}" for name, v in self.attributes]
        return ", ".join(parts + ([self.title] if self.title else values)) or "all rows"


@dataclass(frozen=True)
class Groups:
    """Groups of rows, as a sparse matrix of memberships.

    `membership[g, i]` is the share of row i that belongs to group g: usually 0 or 1. With
    `weights`, means are weighted, and sizes still count rows. `error_costs` are what a miss of each
    row costs, from 0 to 1, where that differs between rows. An `inverted` row earns its credit by a
    miss. With a `subsample`, only its asked rows are members, and their weights make up for the
    rest. If the attribute named `proxy` is known as probabilities, all rows are members, and their
    weights are an estimator's, which may be negative. With `counts`, each row stands for that many
    identical ones, and its membership and weights are their totals.
    """

    keys: tuple[GroupKey, ...]
    membership: Any  # sparse, groups × rows
    weights: Any = None  # likewise, on any scale
    error_costs: Floats | None = None
    subsample: Subsample | None = None
    inverted: Mask | None = None
    proxy: str = ""
    counts: Floats | None = None

    @classmethod
    def from_codes(cls, keys: Sequence[GroupKey], codes: Ints) -> "Groups":
        """Disjoint groups. A row whose code is negative is in none."""
        inside = codes >= 0
        starts = np.zeros(len(codes) + 1, dtype=np.int32)
        np.cumsum(inside, out=starts[1:])
        entries = (np.ones(starts[-1]), codes[inside].astype(np.int32, copy=False), starts)
        return cls(tuple(keys), sparse.csc_array(entries, shape=(len(keys), len(codes))))

    @classmethod
    def by_value(cls, values: Ints) -> "Groups":
        """A group for each distinct value."""
        distinct, codes = np.unique(values, return_inverse=True)
        return cls.from_codes([GroupKey(value) for value in distinct.tolist()], codes)

    @classmethod
    def union(cls, parts: Sequence["Groups"]) -> "Groups":
        keys = tuple(key for part in parts for key in part.keys)
        require_at_most(len(keys), MAX_GROUPS, "groups", _TOO_MANY)
        membership = sparse.vstack([part.membership for part in parts], format="csr")
        first = parts[0]
        joined = cls(
            keys, membership, None, first.error_costs, None, first.inverted, "", first.counts
        )
        if all(part.weights is None for part in parts):
            return joined
        weights = [part.membership if part.weights is None else part.weights for part in parts]
        return replace(joined, weights=sparse.vstack(weights, format="csr"))

    @classmethod
    def everyone(cls, n_rows: int) -> "Groups":
        return cls.from_codes([GroupKey(None)], np.zeros(n_rows, dtype=np.int32))

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def sizes(self) -> Floats:
        return np.asarray(self.membership @ np.ones(self.membership.shape[1]))

    @cached_property
    def weighted(self) -> Any:
        """The weights, scaled so that each group's sum to its size."""
        if self.weights is None:
            return self.membership
        gross = abs(self.weights).sum(axis=1) if self.proxy else 0.0
        factors = self.sizes / positive_totals(self.weights.sum(axis=1), gross)
        return sparse.csr_array(self.weights * factors[:, None])

    @cached_property
    def effective_sizes(self) -> Floats:
        """Kish's: how many equal rows would give as steady a mean."""
        if self.weights is None:
            return self.sizes
        squares = self.weighted.power(2)
        totals = squares.sum(axis=1) if self.counts is None else squares @ (1 / self.counts)
        kish = self.sizes**2 / np.maximum(totals, 1e-300)
        return np.asarray(np.minimum(kish, self.sizes))

    def weighted_by(self, weights: Floats | None) -> "Groups":
        if weights is None:
            return self
        return replace(self, weights=sparse.csr_array(self.membership * weights))

    def repeated(self, counts: Floats | None) -> "Groups":
        if counts is None:
            return self
        return self._mapped(lambda matrix: sparse.csr_array(matrix * counts), counts=counts)

    def by_period(self, periods: Ints, n_periods: int) -> "Groups":
        """Every group within the first period, then within the second, and so on."""

        def spread(matrix: Any) -> Any:
            entries = sparse.coo_array(matrix)
            places = periods[entries.col] * len(self) + entries.row, entries.col
            return sparse.csr_array((entries.data, places), (n_periods * len(self), len(periods)))

        return self._mapped(spread, keys=self.keys * n_periods)

    def estimated(self, name: str, column: ProxyColumn, weights: Floats | None) -> "Groups":
        """With a proxy's estimates in the place of its probabilities, in the groups it defines."""
        values = [dict(key.attributes).get(name) for key in self.keys]
        codes = np.array([UNKNOWN if v is None else column.values.index(v) for v in values])
        if column.estimates is None or not np.any(codes >= 0):
            return self.weighted_by(weights)
        entries = sparse.coo_array(
            self.membership if weights is None else self.membership * weights
        )
        own = codes[entries.row]
        factors = np.where(own < 0, 1, (column.estimates / column.probabilities)[entries.col, own])
        signed = sparse.csr_array((entries.data * factors, entries.coords), entries.shape)
        return replace(self, weights=signed, subsample=column.sample, proxy=name)

    def joined(self, keys: Sequence[GroupKey], places: Sequence[int]) -> "Groups":
        """Each group is added to the one at its place among `keys`."""
        entries = np.ones(len(self)), (places, np.arange(len(self)))
        join = sparse.csr_array(entries, shape=(len(keys), len(self)))
        return self._mapped(lambda matrix: join @ matrix, keys=tuple(keys))

    def credit(self, hits: Floats | Mask) -> Floats | Mask:
        """What each row adds to its group's figure: 1 for a hit, and less for a miss."""
        if self.inverted is not None:
            return np.where(self.inverted, (1 - hits).astype(hits.dtype), hits)
        return hits if self.error_costs is None else 1 - self.error_costs * (1 - hits)

    @property
    def is_grouped(self) -> Mask:
        """The rows that are in some group."""
        return np.asarray(self.membership.T @ np.ones(len(self)) > 0)

    def totals(self, values: Floats | Mask) -> Floats:
        """Sum `values` (..., rows) within each group, giving (..., groups)."""
        if values.ndim > 1 and self._dense is not None and values.dtype != np.float64:
            return np.asarray(values @ self._dense.T, dtype=np.float64)
        return np.asarray(self.weighted @ values.T).T

    @cached_property
    def _dense(self) -> Floats | None:
        """For a batch over few groups, a dense product is several times faster."""
        is_small = len(self) <= 64 and self.membership.shape[1] <= 200_000
        return self.weighted.toarray().astype(np.float32) if is_small else None

    def means(self, values: Floats | Mask) -> Floats:
        return self.totals(values) / self.sizes

    def to_rows(self, by_group: Floats) -> Floats:
        """Give each row the sum of its groups' values: (..., groups) to (..., rows)."""
        flat = np.asarray(self.weighted.T @ by_group.reshape(-1, len(self)).T).T
        return flat.reshape(*by_group.shape[:-1], flat.shape[-1])

    def members(self) -> list[Ints]:
        """The rows that mostly belong to each group."""
        by_group = sparse.csr_array(self.membership >= 0.5)
        return np.split(by_group.indices, by_group.indptr[1:-1])

    def strata(self) -> Ints:
        """The smallest group that each row mostly belongs to, or −1, to stratify a split by."""
        strata, members = np.full(self.membership.shape[1], -1), self.members()
        for group in np.argsort(-self.sizes, kind="stable"):
            strata[members[group]] = group
        return strata

    def where(self, holds: Callable[[GroupKey], bool]) -> Mask:
        return np.array([holds(key) for key in self.keys], dtype=bool)

    def select(self, keep: Mask) -> "Groups":
        keys = tuple(itertools.compress(self.keys, keep))
        kept = np.flatnonzero(keep)
        return self if keep.all() else self._mapped(lambda matrix: matrix[kept], keys=keys)

    def take(self, rows: Ints) -> "Groups":
        by_row = {name: getattr(self, name) for name in ("error_costs", "inverted", "counts")}
        kept = {name: each[rows] for name, each in by_row.items() if each is not None}
        return self._mapped(lambda each: each[:, rows], **kept)

    def within(self, rows: Mask) -> "Groups":
        """Each group's part among `rows`."""
        part = self.subsample and replace(self.subsample, is_open=self.subsample.is_open & rows)
        return self._mapped(lambda matrix: sparse.csr_array(matrix * rows), subsample=part)

    def _mapped(self, change: Callable[[Any], Any], **more: Any) -> "Groups":
        weights = None if self.weights is None else change(self.weights)
        return replace(self, membership=change(self.membership), weights=weights, **more)

    def covering(self, others: "Groups") -> "Groups":
        """These groups, and those of `others` that share no row with any of them."""
        missed = others.totals(self.is_grouped) == 0
        return Groups.union([self, others.select(missed)]) if missed.any() else self

    def usable(self, min_size: int = 1) -> "Groups":
        """The groups that can be judged: those with enough members and no missing value."""
        return self.select((self.sizes >= min_size) & self.where(lambda key: key.known))


@dataclass(frozen=True)
class Grouping:
    """How attributes, and optionally the class, define groups.

    `crossed` gives every intersection. `separate` gives each attribute's values on their own, and
    `membership` reads each column as a yes-or-no flag; in both, groups overlap. The rows with no
    flag are a group too. Groups of fewer than `min_size` rows are set aside.
    """

    kind: GroupingKind = "crossed"
    by_class: bool = True
    min_size: int = 1

    def __post_init__(self) -> None:
        require_choice("grouping", self.kind, get_args(GroupingKind))
        check_option(with_flag("min_group_size"), self.min_size, Count)

    def suited_to(self, attributes: Attributes) -> "Grouping":
        """The identities of a list are the values of one attribute, so they are never crossed."""
        others = [name for name, column in attributes.items() if not isinstance(column, Flag)]
        if self.kind != "crossed" or len(others) == len(attributes):
            return self
        if others:
            raise InputError(
                "The identities in a column of lists overlap, so they cannot be crossed with "
                f"{listing(others)}. Pass grouping='separate' (--grouping separate) or, if those "
                "are identities too, grouping='membership' (--grouping membership)."
            )
        return replace(self, kind="membership")

    def form(self, labels: Column, attributes: Attributes) -> Groups:
        """Every group, the empty ones included. With no attributes the groups are the classes."""
        if not attributes:
            return cross(labels, {})
        classes = labels if self.by_class else None
        if self.kind == "crossed":
            return cross(classes, attributes)
        if self.kind == "separate":
            return Groups.union([cross(classes, {n: column}) for n, column in attributes.items()])
        flags = {name: as_flag(name, column) for name, column in attributes.items()}
        parts = [cross(classes, {name: flag}) for name, flag in flags.items()]
        parts = [p.select(p.where(lambda key: key.attributes[0][1] is True)) for p in parts]
        is_outside = np.all([flag.codes == 0 for flag in flags.values()], axis=0)
        rest = self.pool(labels, is_outside, IN_NO_GROUP, tuple((name, False) for name in flags))
        blank = tuple((name, None) for name, flag in flags.items() if not flag.known.all())
        is_missing = ~np.all([flag.known for flag in flags.values()], axis=0)
        unknown = self.pool(labels, is_missing, "not annotated" * (len(blank) > 1), blank)
        return Groups.union([*parts, rest, unknown])

    def pool(
        self,
        labels: Column,
        rows: Mask,
        title: str,
        values: tuple[tuple[str, Value | None], ...] = (),
    ) -> Groups:
        """Some rows as one group, or as one for each class that they hold."""
        classes, codes = (labels.values, labels.codes) if self.by_class else ([None], 0)
        keys = [GroupKey(label, values, title) for label in classes]
        groups = Groups.from_codes(keys, np.where(rows, codes, UNKNOWN))
        return groups.select(groups.sizes > 0)

    def form_soft(
        self, labels: Column, attributes: Attributes, probabilities: Mapping[str, Floats]
    ) -> Groups:
        """Partial memberships: products of the attributes' `probabilities` (rows × values)."""
        levels = {
            name: Column(c.values, np.arange(len(c.values))) for name, c in attributes.items()
        }
        if self.kind == "membership":
            levels = {name: as_flag(name, column) for name, column in levels.items()}
        keys, shares = self.form(labels, attributes).keys, []
        for key in keys:
            in_class = key.label is None or labels.codes == labels.values.index(key.label)
            share = np.ones(len(labels)) * in_class
            for name, value in key.attributes:
                share *= probabilities[name] @ [level == value for level in levels[name].to_list()]
            shares.append(sparse.csr_array(share[None]))
        return Groups(keys, sparse.vstack(shares, format="csr"))


def cross(labels: Column | None, attributes: Attributes) -> Groups:
    """The intersections of the classes, when given, and the attributes' values."""
    columns = [*([] if labels is None else [labels]), *attributes.values()]
    levels = [column.values + (() if column.known.all() else (None,)) for column in columns]
    require_at_most(math.prod(map(len, levels)), MAX_GROUPS, "groups", _TOO_MANY)
    codes = np.zeros(len(columns[0]), dtype=np.int32)
    for column, level in zip(columns, levels, strict=True):
        codes *= len(level)
        codes += np.where(column.known, column.codes, len(level) - 1)
    cells = itertools.product(*([(None,)] if labels is None else []), *levels)
    keys = [GroupKey(cell[0], tuple(zip(attributes, cell[1:], strict=True))) for cell in cells]
    groups = Groups.from_codes(keys, codes)
    for place, column in enumerate(columns):
        if isinstance(column, ProxyColumn):  # each row is shared with the other values' groups
            steps = np.arange(len(column.values)) - column.codes[:, None]
            shared = codes[:, None] + math.prod(map(len, levels[place + 1 :])) * steps
            starts = np.arange(0, shared.size + 1, len(column.values))
            entries = column.probabilities.ravel(), shared.ravel(), starts
            groups = Groups(groups.keys, sparse.csc_array(entries, shape=(len(keys), len(codes))))
    return groups.select((groups.sizes > 0) | groups.where(lambda key: key.known))


def positive_totals(totals: Floats, gross: Floats | float) -> Floats:
    """Signed weights that all but cancel then give a mean of huge variance, and no overflow."""
    return np.maximum(totals, 1e-3 * gross + 1e-300)


def is_yes_or_no(values: Iterable[object]) -> bool:
    return {str(value).casefold() for value in values} <= _MEMBER | _NOT_MEMBER


def as_flag(name: str, column: Column) -> Column:
    if isinstance(column, ProxyColumn):
        raise InputError(
            f"The proxy {name!r} is not a yes-or-no flag. Pass grouping='separate' (--grouping "
            "separate)."
        )
    if not is_yes_or_no(column.values):
        raise InputError(
            f"The membership column {name!r} must hold 1/0, true/false, yes/no, fractions or "
            f"lists, but it holds {listing(column.values)}. For one group per value, pass "
            "grouping='separate' (--grouping separate)."
        )
    codes = [int(str(value).casefold() in _MEMBER) for value in column.values]
    return Column((False, True), np.array([*codes, UNKNOWN])[column.codes])
