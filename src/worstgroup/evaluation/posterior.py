"""The worst group's change where only a sample of the rows has its attribute.

A group may then rest on a handful of answers that each stand for hundreds of rows, and its figure
is far from normal. So each cell's mix of groups is drawn from its posterior, as in the Bayesian
bootstrap (Rubin 1981), and both models are measured on every draw.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from worstgroup.core.groups import Groups
from worstgroup.core.subsample import Subsample, rows_per_subject
from worstgroup.core.types import Floats, Ints, Mask
from worstgroup.evaluation.intervals import TAIL, Estimate, Interval

_DRAWS, _FUTURES = 3000, 300
_MOST_GROUPS = 64  # among more, the draws are too few to share a tail
_MOST_PAIRS = 4000  # of a group and a cell, whose draws are all held in memory
_PRIOR = 0.5  # Jeffreys' half row
_ENOUGH, _TOO_UNLIKELY = 0.8, 0.2  # probabilities of settling a verdict


@dataclass(frozen=True)
class Outlook:
    """What more labels of test rows would do for an inconclusive change in the worst group.

    It takes about so many more `labels` to settle it, and often more: the forecast holds large
    changes as likely as small ones. They are None if even all the `unlabelled` rows are too few.
    """

    labels: int | None
    unlabelled: int


@dataclass(frozen=True)
class Posterior:
    """The posterior of the groups' means of `old` and `new`. The groups share no rows."""

    groups: Groups
    sample: Subsample
    old: Floats | Mask
    new: Floats | Mask
    subjects: Ints | None

    @classmethod
    def of(cls, old: Estimate, new: Estimate) -> "Posterior | None":
        """None unless the groups are known from a sample of answers alone, and are not too many."""
        groups, sample = old.groups, old.groups.subsample
        if sample is None or groups.proxy or sample.is_asked.all() or len(groups) > _MOST_GROUPS:
            return None
        found = cls(groups, sample, old.values, new.values, old.subjects)
        return found if len(found._pairs[0]) <= _MOST_PAIRS else None

    def interval(self) -> Interval:
        old, new = self._draws
        low, high = (_bounds(*pair).max(axis=1).min() for pair in ((new, old), (old, new)))
        return float(low), -float(high)

    def outlook(self) -> Outlook:
        """With the sample grown in proportion, until it is all but as good as the whole."""
        sizes, asked = self.sample.counts
        unlabelled, growth, found = int((sizes - asked).sum()), 1.25, dict[int, float]()
        while max(found, default=0) < unlabelled and max(found.values(), default=0) < _ENOUGH:
            then = np.minimum(growth * np.maximum(asked, 0.5), sizes)
            more = min(10 * int(np.ceil(np.maximum(then - asked, 0).sum() / 10)), unlabelled)
            found[more], growth = self._settles(np.maximum(then, asked)), 2 * growth - 1
        if (best := max(found.values())) < _TOO_UNLIKELY:
            return Outlook(None, unlabelled)
        labels = next(more for more in found if found[more] >= min(_ENOUGH, 0.9 * best))
        return Outlook(labels, unlabelled)

    def _settles(self, asked: Floats) -> float:
        """The probability. The doubt that more answers remove is how far they move the figures."""
        draws, moves = self._drawn(asked), []
        for now, then in zip(self._draws, draws, strict=True):
            removed = np.sqrt(np.maximum(1 - then.var(axis=1) / now.var(axis=1), 0))[:, None]
            centre = then.mean(axis=1, keepdims=True)
            mean = now.mean(axis=1, keepdims=True)
            moves.append(mean + removed * (now[:, :_FUTURES] - mean) - centre)
        gains = moves[1][:, None] - moves[0]
        old, new = draws
        better = _bounds(new, old)[..., None] + gains
        worse = _bounds(old, new)[..., None] - gains.swapaxes(0, 1)
        return float(sum(np.mean(each.max(axis=1).min(axis=0) > 0) for each in (better, worse)))

    @cached_property
    def _draws(self) -> tuple[Floats, Floats]:
        return self._drawn(self.sample.counts[1])

    @cached_property
    def _members(self) -> tuple[Floats, Floats, Floats]:
        """groups × cells: the answers, their mean weight, and its variance over its square."""
        groups, sample = self.groups, self.sample
        in_cell = _indicator(sample.cells, len(sample.first_rows)).T
        weights = sparse.csr_array(groups.weighted * (1 / np.maximum(sample.expansion, 1)))
        counts, totals, squares = (
            (each @ in_cell).toarray() for each in (groups.membership, weights, weights.power(2))
        )
        # A row that no answer showed weighs as the group's others of its class, or else of any.
        classes = sample.labels.codes[sample.first_rows]
        is_alike = (classes[:, None] == classes) + 1e-9
        rows, total, square = (each @ is_alike for each in (counts, totals, squares))
        means = np.divide(totals, counts, out=total / rows, where=counts > 0)
        # A cell's few answers seldom show the heavy rows, so those of the class are pooled.
        spreads = rows * square / total**2 - 1
        return counts, means, spreads

    @cached_property
    def _pairs(self) -> tuple[Ints, ...]:
        """Each group, with each cell that may hold rows of it."""
        labels, first = self.sample.labels, self.sample.first_rows
        fits = [[key.label in (None, name) for name in labels.values] for key in self.groups.keys]
        return np.nonzero(np.array(fits)[:, labels.codes[first]] & self.sample.is_open[first])

    def _drawn(self, asked: Floats) -> tuple[Floats, Floats]:
        """groups × draws, if the mixes that were found rested on so many answers in each cell."""
        rng = np.random.default_rng(0)  # the same answers always give the same interval

        def gamma(shapes: Floats) -> Floats:
            return np.maximum(rng.gamma(shapes[:, None], size=(len(shapes), _DRAWS)), 1e-300)

        sample, (sizes, answered), (group, cell) = self.sample, self.sample.counts, self._pairs
        counts, weights, spreads = (each[group, cell] for each in self._members)
        together = rows_per_subject(self.subjects)
        # With two answers fewer, a Dirichlet varies as much as the sample does.
        worth = np.maximum(asked - 2, asked / 3) / np.maximum(answered, 1)
        worth /= 1 + (together - 1) * asked / sizes
        # An outcome's cells share its prior. Otherwise finer strata would give a rare group ever
        # more of the typical rows, and hide its failure.
        of_outcome = sizes / np.bincount(sample.outcomes)[sample.outcomes[sample.first_rows]]
        prior = _PRIOR * np.maximum(of_outcome, 1 / np.maximum(answered, 1) ** 2)

        inside = gamma(counts * worth[cell] + prior[cell])
        outside = gamma((answered - np.bincount(cell, counts, len(sizes))) * worth)
        shares = inside / (_indicator(cell, len(sizes)) @ inside + outside)[cell]
        steadiness = np.maximum(counts * worth[cell], 1) / np.maximum(spreads, 1e-9)
        mean_weights = gamma(steadiness) * (weights / steadiness)[:, None]
        masses = shares * gamma(sizes / together)[cell] * mean_weights
        # A row that only one model gets right may exist, though the test rows have none.
        by_group = _indicator(group, len(self.groups))
        one_row = (by_group @ weights / by_group.sum(axis=1))[:, None]
        lost, won = (one_row * gamma(np.full(len(self.groups), _PRIOR)) for _ in range(2))
        totals = by_group @ masses + lost + won
        old, new = (
            by_group * each[sample.first_rows][cell] @ masses for each in (self.old, self.new)
        )
        return (old + lost) / totals, (new + won) / totals


def _bounds(model: Floats, rival: Floats) -> Floats:
    """Lower bounds on model_g − rival_h, from groups × draws. For each g they hold for all h.

    Only a group that is ever the rival's lowest gets one, and takes a share of the tail.
    """
    bounds, lowest = np.full((len(model), len(rival)), -np.inf), np.unique(rival.argmin(axis=0))
    for own, figures in zip(bounds, model, strict=True):
        order = np.argsort(gains := figures - rival[lowest], axis=1)
        ranks = np.empty_like(order)
        np.put_along_axis(ranks, order, np.arange(order.shape[1]), axis=1)
        rank = int(np.quantile(ranks.min(axis=0), TAIL))
        own[lowest] = gains[np.arange(len(lowest)), order[:, rank]]
    return bounds


def _indicator(codes: Ints, count: int) -> sparse.csr_array:
    places = codes, np.arange(len(codes))
    return sparse.csr_array((np.ones(len(codes)), places), shape=(count, len(codes)))
