"""95% intervals for shares, their minimum, and their differences and ratios.

All come from counts. Weights and subjects shrink those counts to what they are worth.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from scipy import ndimage, sparse, special

from worstgroup.core.groups import Groups
from worstgroup.core.subsample import Subsample, rows_per_subject
from worstgroup.core.types import Floats, Ints, Mask

Interval: TypeAlias = tuple[float, float]

TAIL = 0.025
_FIRST_STEP = 0.1  # of the tail
_SLACK = 1.1  # weights and clusters need not multiply their effects in full
UNSEEN = 0.25  # the rows of a group that each cell is taken to hide among its unasked ones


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
        """The hits and the size of a simple random sample that would tell as much."""
        return self.shares * self.sizes, self.sizes

    @property
    def is_estimated(self) -> bool:
        """Whether it is estimated who is in which group."""
        sample = self.groups.subsample
        return bool(self.groups.proxy) or (sample is not None and not sample.is_asked.all())

    def bounds(self, tail: float = TAIL) -> tuple[Floats, Floats]:
        """Exact ones or, where the variance already allows for rows that were missed, Wilson's."""
        if not self.is_estimated:
            return exact_bounds(*self.counts, tail)
        hits, sizes = self.counts
        _, low, high = wilson(hits, np.maximum(sizes, 1e-9), -special.ndtri(tail))
        # Rounded, so that a group with no errors has the bound 1 itself.
        return np.clip(low.round(12), 0, 1), np.clip(high.round(12), 0, 1)

    def lowest(self, among: Ints) -> Interval:
        """As `minimum_interval`. A subsample's wide bounds spend no tail on groups far above the
        rest, which a first step sets aside (Romano, Shaikh and Wolf 2014)."""
        if not self.is_estimated:
            return minimum_interval(*(each[among] for each in self.counts))
        low = self.bounds(_FIRST_STEP * TAIL)[0][among]
        rivals = among[low <= self.shares[among].min()]
        top = self.bounds((1 - _FIRST_STEP) * TAIL / len(rivals))[1][rivals].min()
        return float(self.bounds()[0][among].min()), float(top)

    @cached_property
    def sizes(self) -> Floats:
        groups, is_binary = self.groups, self.values.dtype == bool
        if groups.subsample is not None or groups.proxy:
            # The size n for which (p(1 − p) + UNSEEN / n) / n is the variance.
            binomial, variances = self.shares * (1 - self.shares), np.maximum(self.variances, 1e-30)
            sizes = (binomial + np.sqrt(binomial**2 + 4 * UNSEEN * variances)) / (2 * variances)
            most = groups.membership @ self._stands_for
            if groups.proxy:  # no better than if each row's group were known
                plain = replace(groups, weights=None, subsample=None, proxy="")
                most = np.minimum(most, replace(self, groups=plain).sizes)
            return np.asarray(np.minimum(sizes, most))
        if groups.weights is None and self.subjects is None and is_binary:
            return groups.sizes
        binomial, most = self.shares * (1 - self.shares), groups.effective_sizes
        if not is_binary:  # costs vary less than hits do; one more row allows for a rare large one
            squares = groups.totals(self.values**2.0) / np.maximum(groups.sizes, 1e-300)
            most = most * np.maximum(binomial / (squares - self.shares**2 + 1 / (most + 1e-9)), 1)
        if groups.weights is not None and self.subjects is not None:
            # Heavy subjects hide how alike a subject's rows are, which shows without the weights.
            unweighted = replace(self, groups=replace(groups, weights=None))
            most = most * np.minimum(
                unweighted.sizes / np.maximum(groups.sizes, 1e-300) * _SLACK, 1
            )
        return effective_sizes(self.shares, self.variances, most, self.n_subjects)

    @cached_property
    def influence(self) -> Any:
        """groups × subjects: what each subject adds to each mean's error."""
        errors = self.values[self._entries.col] - self.shares[self._entries.row]
        if (sample := self.groups.subsample) is None:
            return self._by_subject(errors)
        # A proxy's weights are of all rows, and vary by both draws.
        draws = (
            [self._by_subject(errors)] if self.groups.proxy else self._two_phases(sample, errors)
        )
        return sparse.hstack([*draws, sparse.csr_array(self._missed)], format="csr")

    @cached_property
    def correlations(self) -> Floats:
        """Between the errors of disjoint groups: a row put in one by mistake is lost to another."""
        covariances = (self.influence @ self.influence.T).toarray()
        if self.groups.subsample is not None:
            missed = self._missed
            covariances -= missed @ missed.T + np.abs(missed) @ np.abs(missed).T
        deviations = np.sqrt(np.outer(self.variances, self.variances))
        return np.asarray(np.clip(covariances / np.maximum(deviations, 1e-20), -1, 1))

    @property
    def _stands_for(self) -> Floats:
        """How many rows each member does."""
        sample = self.groups.subsample
        return (
            np.ones(len(self.values)) if sample is None or self.groups.proxy else sample.expansion
        )

    def _two_phases(self, sample: Subsample, errors: Floats) -> Iterator[Any]:
        """The draw of the rows, and the draw of the asked ones."""
        sizes, asked = sample.counts
        expansion, rows = np.maximum(sample.expansion, 1), np.flatnonzero(sample.is_asked)
        parts = replace(self, subjects=None)._by_subject(errors)[:, rows].toarray()
        yield sparse.csr_array(parts * np.sqrt(rows_per_subject(self.subjects) / expansion[rows]))

        cells, count = sample.cells[rows], np.maximum(asked, 1)
        in_cell = sparse.csr_array(
            (np.ones(len(rows)), (np.arange(len(rows)), cells)), (len(rows), len(sizes))
        )
        centred = parts - (parts @ in_cell / count)[:, cells]
        unasked = 1 - asked / sizes
        yield sparse.csr_array(centred * np.sqrt(unasked * count / np.maximum(asked - 1, 1))[cells])

    @cached_property
    def _missed(self) -> Floats:
        """groups × cells: the error from members that the draw of the asked rows did not show."""
        sample, entries, proxy = self.groups.subsample, self._entries, self.groups.proxy
        assert sample is not None
        (sizes, asked), first = sample.counts, sample.first_rows
        names, codes = sample.labels.values, sample.labels.codes
        may_hold = np.array(
            [[key.label in (None, name) for name in names] for key in self.groups.keys]
        )
        may_hold &= self.groups.where(lambda key: not proxy or proxy in dict(key.attributes))[
            :, None
        ]
        # What one row of a class weighs in a group, which differs under balanced accuracy.
        share, reach = np.zeros((2, *may_hold.shape))
        places = entries.row, codes[entries.col]
        np.add.at(share, places, entries.data / np.maximum(self.groups.sizes, 1)[entries.row])
        members = sparse.coo_array(self.groups.membership * self._stands_for)
        np.add.at(reach, (members.row, codes[members.col]), members.data)
        one_row = np.where(reach > 0, share, 1) / np.maximum(
            np.where(reach > 0, reach, reach.sum(axis=1, keepdims=True)), 1
        )
        hidden = np.sqrt(UNSEEN * (1 - asked / sizes)) * sizes / np.maximum(asked, 1)
        hidden *= sample.is_open[first]
        # A cell's rows differ only for a baseline, which is measured by the repair's cells.
        ends = (
            end(self.values * 1.0, sample.cells, range(len(sizes)))
            for end in (ndimage.minimum, ndimage.maximum)
        )
        low, high = (np.asarray(each) - self.shares[:, None] for each in ends)
        gaps = np.where(high > -low, high, low)
        return np.asarray((one_row * may_hold)[:, codes[first]] * hidden * gaps)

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
        if subjects is None and self.groups.counts is not None:  # n errors sum to √n times one
            parts = parts / np.sqrt(self.groups.counts[entries.col])
        whose = entries.col if subjects is None else subjects[entries.col]
        width = entries.shape[1] if subjects is None else int(subjects.max(initial=0)) + 1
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
    first: tuple[Floats, Floats], second: tuple[Floats, Floats], correlation: Floats, tail: float
) -> Floats:
    """A lower bound on first / second, by Donner and Zou's (2012) method."""
    z = -special.ndtri(tail)
    (share_1, low_1, _), (share_2, _, high_2) = wilson(*first, z), wilson(*second, z)
    product = share_1 * share_2 - correlation * (share_1 - low_1) * (high_2 - share_2)
    own = np.maximum(low_1 * (2 * share_1 - low_1), 0)
    root = np.sqrt(np.maximum(product**2 - own * high_2 * (2 * share_2 - high_2), 0))
    return np.divide(own, product + root, out=np.zeros_like(root), where=product + root > 0)


def wilson(correct: Floats, sizes: Floats, z: float) -> tuple[Floats, Floats, Floats]:
    """The share, and its bounds at `z` standard errors."""
    share = correct / sizes
    centre = (correct + z**2 / 2) / (sizes + z**2)
    half = z * np.sqrt(correct * (1 - share) + z**2 / 4) / (sizes + z**2)
    return share, centre - half, centre + half


def agreeing(change: Interval, new: Interval, old: Interval) -> Interval:
    """A difference's interval, widened until it claims no more than those of its two sides.

    Those are exact and it is approximate, so on a few rows it could seem to contradict them.
    """
    moves = new[0] - old[0], new[1] - old[1]
    return float(min(change[0], *moves)), float(max(change[1], *moves))
