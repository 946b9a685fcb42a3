"""What `auto` maximises: over some attributes, the weighted mean of each one's worst group."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from worstgroup.core import group_scores
from worstgroup.core.groups import GroupKey, Groups
from worstgroup.core.rows import Rows
from worstgroup.core.types import Floats, Ints, Mask, dense
from worstgroup.methods.tuning import TUNING

_MOST_MARGINS = 64


@dataclass(frozen=True)
class Attributes:
    """The attributes whose worst groups are raised.

    `cells` (cells × rows) holds each row's probability of having each value of each attribute. A
    cell's `owner` is its attribute, and the attributes have `weights`. A group is a cell's rows of
    one class or, where the goal joins the classes, the whole cell.
    """

    cells: Any
    owner: Ints
    weights: Floats
    is_judged: Mask  # cells × classes
    margins: sparse.csr_array  # cells × values: those that a cell shares with other cells

    @classmethod
    def of_groups(cls, rows: Rows, groups: Groups, weight: float = 1.0) -> Self:
        """One attribute, whose worst group is the worst of `groups`."""
        seen: Counter[GroupKey] = Counter()
        places: dict[tuple[GroupKey, int], int] = {}
        is_judged = np.zeros((len(groups), rows.n_classes), dtype=bool)
        codes, cell = {label: code for code, label in enumerate(rows.classes)}, []
        for key in groups.keys:
            seen[key] += 1  # a key that occurs twice, as imputed, stays two
            cell.append(places.setdefault((replace(key, label=None), seen[key]), len(places)))
            is_judged[cell[-1], slice(None) if key.label is None else codes[key.label]] = True
        join = sparse.csr_array((np.ones(len(cell)), (cell, np.arange(len(cell)))))
        cells = sparse.csr_array(join @ groups.membership, dtype=np.float32)
        owner, margins = np.zeros(len(places), int), _margins([key for key, _ in places])
        return cls(cells, owner, np.array([weight]), is_judged[: len(places)], margins)

    @classmethod
    def of_flags(cls, rows: Rows, flags: Floats, weights: Floats) -> Self:
        """A yes-or-no attribute for each row of `flags`."""
        cells = np.stack([1 - flags, flags], axis=1).reshape(-1, len(rows))
        sizes = cells @ np.eye(rows.n_classes, dtype=np.float32)[rows.labels]
        owner = np.repeat(np.arange(len(flags)), 2)
        margins = sparse.csr_array((len(owner), 0), dtype=np.float32)
        return cls(cells, owner, weights, sizes >= TUNING.smallest_group, margins)

    @classmethod
    def join(cls, parts: Sequence["Attributes"]) -> Self:
        blocks = [part.cells for part in parts]
        is_sparse = all(map(sparse.issparse, blocks))
        cells = sparse.vstack(blocks, "csr") if is_sparse else np.vstack(list(map(dense, blocks)))
        starts = np.cumsum([0, *(len(part.weights) for part in parts[:-1])])
        owner = np.concatenate([p.owner + start for p, start in zip(parts, starts, strict=True)])
        weights = np.concatenate([part.weights for part in parts])
        margins = sparse.block_diag([part.margins for part in parts], "csr")
        return cls(cells, owner, weights, np.vstack([part.is_judged for part in parts]), margins)

    def less_margins(self, values: Floats) -> Floats:
        """What a ridge fit of one term per margin leaves of `values` (batch, cells, classes)."""
        if not self.margins.shape[1]:
            return values
        margins = dense(self.margins)
        gram = margins.T @ margins + np.eye(margins.shape[1])
        return np.asarray(values - margins @ np.linalg.solve(gram, margins.T @ values))

    def totals(self, values: Floats) -> Floats:
        """From (..., classes, rows) to (..., cells, classes)."""
        # In double precision, every call would convert all the cells.
        found = self.cells @ values.reshape(-1, values.shape[-1]).astype(np.float32, copy=False).T
        return np.asarray(np.moveaxis(found.reshape(-1, *values.shape[:-1]), 0, -2), np.float64)

    def to_rows(self, values: Floats) -> Floats:
        """From (batch, cells, classes) to (batch, classes, rows)."""
        flat = values.swapaxes(1, 2).reshape(-1, values.shape[1]).astype(np.float32)
        return np.asarray(flat @ self.cells).reshape(len(values), values.shape[2], -1)

    def over_groups(self, function: np.ufunc, values: Floats | Mask) -> Floats:
        """Over each attribute's groups: from (..., cells, groups a cell) to (..., attributes)."""
        return np.asarray(
            function.reduceat(function.reduce(values, axis=-1), self._starts, axis=-1)
        )

    @cached_property
    def _starts(self) -> Ints:
        return np.unique(self.owner, return_index=True)[1]


def _margins(keys: Sequence[GroupKey]) -> sparse.csr_array:
    """Only an intersection of attributes has any."""
    counts = Counter(value for key in keys for value in key.attributes)
    shared = [value for value, count in counts.most_common(_MOST_MARGINS) if count > 1]
    is_in = [[value in key.attributes for value in shared] for key in keys]
    return sparse.csr_array(np.array(is_in, np.float32).reshape(len(keys), len(shared)))


@dataclass(frozen=True)
class Objective:
    """The groups' scores under the goal. `mass` (classes × rows) is each row's share of all rows.

    It lies in the row's own class, or is spread over the classes by their probabilities. Where the
    attributes are guesses, what one's worst group loses against its floor counts against the value.
    """

    rows: Rows
    attributes: Attributes
    mass: Floats
    floors: Floats | None = None
    least: float = -np.inf  # for the first attribute, where no limit on cost holds the fit back

    @classmethod
    def by_labels(cls, rows: Rows, attributes: Attributes) -> Self:
        """A ratio asks for like rates, so each cell is there twice: to be raised, and lowered."""
        if rows.goal.ratio_limit:
            twice = np.repeat(np.arange(len(attributes.owner)), 2)
            parts = attributes.cells[twice], attributes.owner[twice], attributes.weights
            margins = sparse.kron(attributes.margins, np.eye(2, dtype=np.float32), "csr")
            attributes = Attributes(*parts, attributes.is_judged[twice], margins)
        mass = np.eye(rows.n_classes)[:, rows.labels] * rows.shares
        return cls(rows, attributes, mass.astype(np.float32))

    def beside(self, other: "Objective", weight: float) -> "Objective":
        """With the attributes of `other`, which weigh `weight` times as much as these together."""
        theirs = other._weights * weight * self.attributes.weights.sum()
        both = Attributes.join([self.attributes, replace(other.attributes, weights=theirs)])
        floors = None if self.floors is None else np.append(self.floors, np.full(len(theirs), -1e3))
        return replace(self, attributes=both, floors=floors, least=-np.inf)

    def value(self, margins: Floats) -> Floats:
        """Of candidates, by the labels: from (..., rows) to (...)."""
        value = (worst := self.worst(self.scores_of(margins))) @ self._weights
        if self.floors is None:
            return np.asarray(value)
        losses = TUNING.tolerance * np.logaddexp(0, (self.floors - worst) / TUNING.tolerance)
        return np.asarray(value - TUNING.loss_aversion * losses.mean(axis=-1))

    def scores_of(self, margins: Floats) -> Floats:
        return self.scores(group_scores.smooth_hits(margins)[..., None, :])

    def scores(self, decisions: Floats) -> Floats:
        """From each class's share of each decision (..., classes, rows) to each group's score."""
        constants, slopes = self._lines
        right = self.attributes.totals(decisions * self.mass)
        return np.asarray(constants + self._by_group(slopes * right))

    def worst(self, scores: Floats) -> Floats:
        """Of each attribute, softly: any group within noise of the worst may be it."""
        over, owner = self.attributes.over_groups, self.attributes.owner
        softness = over(np.add, self.noise) / np.maximum(over(np.add, self.is_judged), 1) + 1e-9
        lowest = over(np.minimum, scores := np.where(self.is_judged, scores, 1e3))
        gaps = (lowest[..., owner, None] - scores) / softness[owner, None]
        return np.asarray(lowest - softness * np.log(over(np.add, np.exp(gaps))))

    def shares(self, log_multipliers: Floats) -> Floats:
        """The groups' multipliers, which sum to 1 within each attribute."""
        raised = np.exp(log_multipliers) * self.is_judged
        return np.asarray(raised / np.maximum(self._in_attribute(raised), 1e-300))

    def centred(self, values: Floats, shares: Floats) -> Floats:
        return np.asarray(values - self._in_attribute(values * shares))

    def payoffs(self, shares: Floats) -> Floats:
        """What a right decision adds to the value, for a row's mass in each class."""
        multipliers = shares * self._weights[self.attributes.owner, None]
        return self.attributes.to_rows(multipliers * self._lines[1])

    @cached_property
    def is_judged(self) -> Mask:
        is_counted = self.attributes.is_judged & (self._sizes > 1e-9) & (self._lines[1] != 0)
        return np.asarray(self._by_group(is_counted) > 0)

    @cached_property
    def noise(self) -> Floats:
        """About the standard error of each group's score."""
        squares = self.attributes.totals(self.mass * self.mass.sum(axis=0))
        variances = self._by_group(self._lines[1] ** 2 * squares) * self.is_judged
        return np.asarray(np.sqrt(group_scores.TYPICAL_VARIANCE * variances))

    @property
    def value_noise(self) -> float:
        return float(self.attributes.over_groups(np.maximum, self.noise) @ self._weights)

    @cached_property
    def _weights(self) -> Floats:
        weights = self.attributes.weights * self.attributes.over_groups(np.maximum, self.is_judged)
        return np.asarray(weights / (weights.sum() or 1))

    @cached_property
    def _sizes(self) -> Floats:
        return np.maximum(self.attributes.totals(self.mass), 1e-12)

    @cached_property
    def _lines(self) -> tuple[Floats, Floats]:
        """A group's score is a constant, plus a slope times each class's mass that is right."""
        sizes, rows, metric = self._sizes, self.rows, self.rows.goal.measure
        if self._is_per_class:
            return np.zeros(sizes.shape), 1 / sizes
        if rows.n_classes > 2:
            slopes = np.ones(sizes.shape) if metric.is_per_class else (sizes > 1e-9) / sizes
            return np.zeros((len(sizes), 1)), slopes / (slopes * sizes).sum(axis=1, keepdims=True)
        positives, negatives = sizes[:, rows.positive], sizes[:, 1 - rows.positive]
        ((silent, by_found, by_false),) = metric.lines(positives, negatives, by_class=False)
        slopes = np.column_stack([-by_false, by_found])[:, :: 2 * rows.positive - 1]
        constants = (silent + by_false * negatives)[:, None]
        if rows.goal.ratio_limit:
            own = rows.mean((rows.base_margins > 0) == rows.is_positive)
            constants[1::2], slopes[1::2] = 2 * own - constants[1::2], -slopes[1::2]
        return constants, slopes

    @property
    def _is_per_class(self) -> bool:
        return self.rows.goal.measure.is_per_class and self.rows.grouping.by_class

    def _by_group(self, by_class: Floats | Mask) -> Any:
        return by_class if self._is_per_class else by_class.sum(axis=-1, keepdims=True)

    def _in_attribute(self, values: Floats) -> Floats:
        return self.attributes.over_groups(np.add, values)[..., self.attributes.owner, None]
