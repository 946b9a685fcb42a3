"""95% intervals for shares, their minimum, and their differences and ratios.

All come from counts. Weights and subjects shrink those counts to what they are worth.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse, special

from worstgroup.core.groups import Groups
from worstgroup.core.types import Floats, Ints, Mask

Interval: TypeAlias = tuple[float, float]

TAIL = 0.025


@dataclass(frozen=True)
class Estimate:
    """Each group's weighted mean of `values`, which lie in [0, 1]. An empty group's is 0."""

    groups: Groups
    values: Floats | Mask
    subjects: Ints | None = None

    @cached_property
    def shares(self) -> Floats:
        return np.clip(
            self.groups.totals(self.values) / np.maximum(self.groups.sizes, 1e-300), 0, 1
        )

    @property
    def counts(self) -> tuple[Floats, Floats]:
        """The hits and the size of a plain sample that would tell as much."""
        return self.shares * self.sizes, self.sizes

    @cached_property
    def sizes(self) -> Floats:
        groups, is_binary = self.groups, self.values.dtype == bool
        if groups.weights is None and self.subjects is None and is_binary:
            return groups.sizes
        binomial, most = self.shares * (1 - self.shares), groups.effective_sizes
        if not is_binary:  # costs vary less than hits do; one more row allows for a rare large one
            squares = groups.totals(self.values**2.0) / np.maximum(groups.sizes, 1e-300)
            most = most * np.maximum(binomial / (squares - self.shares**2 + 1 / (most + 1e-9)), 1)
        return effective_sizes(self.shares, self.variances, most, self.n_subjects)

    @cached_property
    def influence(self) -> Any:
        """groups × subjects: what each subject adds to each mean's error."""
        return self._by_subject(self.values[self._entries.col] - self.shares[self._entries.row])

    @cached_property
    def variances(self) -> Floats:
        return np.asarray(self.influence.power(2).sum(axis=1))

    @cached_property
    def n_subjects(self) -> Floats:
        """Kish's effective number in each group."""
        squares = self._by_subject(1.0).power(2).sum(axis=1)
        return np.asarray((squares > 0) / np.maximum(squares, 1e-300))

    @cached_property
    def _entries(self) -> Any:
        return sparse.coo_array(self.groups.weighted)

    def _by_subject(self, factors: Floats | float) -> Any:
        entries, subjects = self._entries, self.subjects
        parts = factors * entries.data / np.maximum(self.groups.sizes, 1e-300)[entries.row]
        whose = entries.col if subjects is None else subjects[entries.col]
        width = entries.shape[1] if subjects is None else int(subjects.max()) + 1
        return sparse.csr_array((parts, (entries.row, whose)), shape=(len(self.groups), width))


def effective_sizes(shares: Floats, variances: Floats, most: Floats, n_subjects: Floats) -> Floats:
    """Korn and Graubard's (1998): the size at which a binomial share has the design's variance.

    That variance is itself estimated from the subjects, hence Student's t. It is too low when the
    heavy rows happen to agree, so the size is at `most` what the weights alone allow. A share of
    0 or 1 shows no variance at all, and each subject then counts once.
    """
    binomial = shares * (1 - shares)
    sizes = binomial / np.maximum(variances, 1e-30)
    freedom = np.maximum(n_subjects - 1, 1)
    doubt = (special.ndtri(TAIL) / special.stdtrit(freedom, TAIL)) ** 2 * freedom / (freedom + 1)
    sizes = np.maximum(sizes * doubt * (n_subjects > 1.01), np.minimum(sizes, n_subjects))
    return np.asarray(np.where(binomial > 1e-12, np.minimum(sizes, most), n_subjects))


def exact_bounds(correct: Floats, sizes: Floats, tail: float = TAIL) -> tuple[Floats, Floats]:
    """Clopper–Pearson bounds, each wrong with probability at most `tail`."""
    wrong = sizes - correct
    low = special.betaincinv(np.maximum(correct, 1e-9), wrong + 1, tail)
    high = special.betaincinv(correct + 1, np.maximum(wrong, 1e-9), 1 - tail)
    return np.where(correct > 0, low, 0.0), np.where(wrong > 0, high, 1.0)


def minimum_interval(correct: Floats, sizes: Floats) -> Interval:
    """An interval for the lowest accuracy that holds however groups tie or overlap.

    The lower end fails only if the truly worst group's own bound does, so it needs no correction.
    The upper end fails if any group's bound does, so the groups share its tail.
    """
    low, _ = exact_bounds(correct, sizes)
    _, high = exact_bounds(correct, sizes, TAIL / len(sizes))
    return float(low.min()), float(high.min())


def difference_lower_bound(
    first: tuple[Floats, Floats], second: tuple[Floats, Floats], correlation: Floats, tail: float
) -> Floats:
    """A lower bound on first − second, each given as (correct, sizes), by Newcombe's method.

    `correlation` is that of the two shares' errors.
    """
    z = -special.ndtri(tail)
    (share_1, low_1, _), (share_2, _, high_2) = wilson(*first, z), wilson(*second, z)
    deviations = np.sqrt(first[0] * (1 - share_1) * second[0] * (1 - share_2))
    # Newcombe's continuity correction keeps a handful of changed rows from looking certain.
    corrected = np.maximum(correlation - 0.5 / np.maximum(deviations, 1e-12), 0)
    correlation = np.clip(np.minimum(correlation, corrected), -1, 1)
    down, up = share_1 - low_1, high_2 - share_2
    reach = np.sqrt(np.maximum(down**2 + up**2 - 2 * correlation * down * up, 0))
    return np.asarray(share_1 - share_2 - reach)


def ratio_lower_bound(
    first: tuple[Floats, Floats], second: tuple[Floats, Floats], tail: float
) -> Floats:
    """A lower bound on first / second, for separate rows, by Donner and Zou's (2012) method."""
    z = -special.ndtri(tail)
    (share_1, low_1, _), (share_2, _, high_2) = wilson(*first, z), wilson(*second, z)
    product, own = share_1 * share_2, np.maximum(low_1 * (2 * share_1 - low_1), 0)
    root = np.sqrt(np.maximum(product**2 - own * high_2 * (2 * share_2 - high_2), 0))
    return np.asarray(own / np.maximum(product + root, 1e-300))


def wilson(correct: Floats, sizes: Floats, z: float) -> tuple[Floats, Floats, Floats]:
    """The share, and its bounds at `z` standard errors."""
    share = correct / sizes
    centre = (correct + z**2 / 2) / (sizes + z**2)
    half = z * np.sqrt(correct * (1 - share) + z**2 / 4) / (sizes + z**2)
    return share, centre - half, centre + half
