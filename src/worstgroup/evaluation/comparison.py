"""The paired comparison of two models on the same rows, and the verdict that follows."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from worstgroup.core.goal import DEFAULT_DROP
from worstgroup.core.groups import Groups
from worstgroup.core.types import Floats, Ints, Mask
from worstgroup.evaluation.intervals import (
    TAIL,
    Estimate,
    Interval,
    agreeing,
    difference_lower_bound,
)

# Any subset of the rival's groups gives a valid bound, and only its lowest groups can tighten it.
_RIVAL_GROUPS = 64
LARGE_LOSS = 0.1  # what the rows must rule out before a new model passes a gate


class Verdict(StrEnum):
    """What the 95% interval of the worst group's change shows. Each member equals its text.

    Attributes
    ----------
    IMPROVED, WORSE : str
        The interval lies above 0, or below it.
    INCONCLUSIVE : str
        It includes 0.
    NOT_ASSESSED : str
        There were no test rows.

    Examples
    --------
    >>> Verdict.IMPROVED == "improved"
    True
    """

    IMPROVED = "improved"
    INCONCLUSIVE = "inconclusive"
    WORSE = "worse"
    NOT_ASSESSED = "not assessed"


@dataclass(frozen=True)
class Change:
    """After less before, with its 95% interval. The groups' `joint_interval`s hold all at once."""

    name: str
    difference: float
    interval: Interval
    joint_interval: Interval | None = None
    size: int | None = None


@dataclass(frozen=True)
class Comparison:
    """What the groups leave out is in more parts, which a gate checks too.

    `others` has the goal's figure on all rows, and on those that are in no judged group.
    `other_classes` has the recall of classes that the goal's figure could hide, and
    `other_class_groups` that of their groups.
    """

    worst_group: Change
    accuracy: Change
    groups: tuple[Change, ...]
    others: tuple[Change, ...] = ()
    other_classes: tuple[Change, ...] = ()
    other_class_groups: tuple[Change, ...] = ()

    @property
    def verdict(self) -> Verdict:
        low, high = self.worst_group.interval
        return Verdict.IMPROVED if low > 0 else Verdict.WORSE if high < 0 else Verdict.INCONCLUSIVE

    @property
    def losers(self) -> tuple[Change, ...]:
        """The groups whose figure fell, the largest fall first."""
        fallen = (group for group in self.groups if group.difference < 0)
        return tuple(sorted(fallen, key=lambda group: group.difference))

    @property
    def clear_losers(self) -> tuple[Change, ...]:
        """Those whose fall is more than chance, allowing for the number of groups."""
        return tuple(g for g in self.losers if g.joint_interval and g.joint_interval[1] < 0)

    def lost_classes(self, allowed: float = 0) -> tuple[Change, ...]:
        """Whole classes whose recall clearly fell by more than a little, which the goal hides."""
        floor = -max(allowed, DEFAULT_DROP)
        return tuple(c for c in self.other_classes if (c.joint_interval or c.interval)[1] < floor)

    def lost_class_groups(self, allowed: float = 0) -> tuple[Change, ...]:
        """Likewise for groups, the largest fall first.

        Raising a group's figure lowers its other class's a little by design.
        """
        large = (c for c in self.other_class_groups if c.difference < -max(allowed, LARGE_LOSS))
        clear = (c for c in large if (c.joint_interval or c.interval)[1] < 0)
        return tuple(sorted(clear, key=lambda change: change.difference))


def compare_outcomes(
    before: Mask,
    after: Mask,
    groups: Groups,
    subjects: Ints | None = None,
    weights: Floats | None = None,
) -> Comparison:
    """Compare two models, given which rows each gets right. `groups` carry their own weights."""
    groups = groups.usable()
    old, new = (Estimate(groups, groups.credit(h), subjects) for h in (before, after))
    gain, every = float(new.shares.min() - old.shares.min()), np.arange(len(groups))
    interval = _least_gain(new, old), -_least_gain(old, new)
    worst = Change("worst group", gain, agreeing(interval, new.lowest(every), old.lowest(every)))
    (overall,) = changes(before, after, Groups.everyone(len(before)).weighted_by(weights), subjects)
    return Comparison(worst, overall, _changes(old, new))


def changes(before: Mask, after: Mask, groups: Groups, subjects: Ints | None) -> tuple[Change, ...]:
    """Each group's change alone."""
    if not len(groups):
        return ()
    return _changes(*(Estimate(groups, groups.credit(hits), subjects) for hits in (before, after)))


def _changes(old: Estimate, new: Estimate) -> tuple[Change, ...]:
    spreads = np.maximum(np.sqrt(old.variances * new.variances), 1e-20)
    correlation = old.influence.multiply(new.influence).sum(axis=1) / spreads
    sides = [np.transpose(each.bounds()).tolist() for each in (new, old)]

    def intervals(tail: float) -> Iterator[Interval]:
        lows = difference_lower_bound(new.counts, old.counts, correlation, tail)
        highs = -difference_lower_bound(old.counts, new.counts, correlation, tail)
        return map(agreeing, zip(lows.tolist(), highs.tolist(), strict=True), *sides)

    names, differences = [key.name for key in old.groups.keys], (new.shares - old.shares).tolist()
    both, sizes = (intervals(TAIL), intervals(TAIL / len(names))), map(int, old.groups.sizes)
    return tuple(map(Change, names, differences, *both, sizes))


def _least_gain(model: Estimate, rival: Estimate) -> float:
    """A lower bound on min_g model_g − min_h rival_h, which is min_g max_h (model_g − rival_h).

    It fails only if, for the model's truly worst group g, the bound against some h fails. So the
    tail is shared among the h alone, and ties between groups do no harm.
    """
    lowest = np.argsort(rival.shares)[:_RIVAL_GROUPS]
    spreads = np.sqrt(np.outer(model.variances, rival.variances[lowest]))
    (hits, sizes), (rival_hits, rival_sizes) = model.counts, rival.counts
    bounds = difference_lower_bound(
        (hits[:, None], sizes[:, None]),
        (rival_hits[lowest], rival_sizes[lowest]),
        (model.influence @ rival.influence[lowest].T).toarray() / np.maximum(spreads, 1e-20),
        TAIL / len(sizes),
    )
    return float(bounds.max(axis=1).min())
