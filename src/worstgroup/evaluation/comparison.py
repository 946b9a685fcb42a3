"""The paired comparison of two models on the same rows, and the verdict that follows."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from worstgroup.core.groups import Groups
from worstgroup.core.types import Floats, Ints, Mask
from worstgroup.evaluation.intervals import TAIL, Estimate, Interval, difference_lower_bound

# Any subset of the rival's groups gives a valid bound, and only its lowest groups can tighten it.
_RIVAL_GROUPS = 64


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


@dataclass(frozen=True)
class Comparison:
    worst_group: Change
    accuracy: Change
    groups: tuple[Change, ...]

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


def compare_outcomes(
    before: Mask,
    after: Mask,
    groups: Groups,
    subjects: Ints | None = None,
    weights: Floats | None = None,
) -> Comparison:
    """Compare two models, given which rows each gets right. `groups` carry their own weights."""

    def both(groups: Groups) -> list[Estimate]:
        return [Estimate(groups, groups.credit(hits), subjects) for hits in (before, after)]

    old, new = both(groups.usable())
    gain = float(new.shares.min() - old.shares.min())
    worst = Change("worst group", gain, (_least_gain(new, old), -_least_gain(old, new)))
    (overall,) = _changes(*both(Groups.everyone(len(before)).weighted_by(weights)))
    return Comparison(worst, overall, _changes(old, new))


def _changes(old: Estimate, new: Estimate) -> tuple[Change, ...]:
    spreads = np.maximum(np.sqrt(old.variances * new.variances), 1e-20)
    correlation = old.influence.multiply(new.influence).sum(axis=1) / spreads

    def intervals(tail: float) -> Iterator[Interval]:
        lows = difference_lower_bound(new.counts, old.counts, correlation, tail)
        highs = -difference_lower_bound(old.counts, new.counts, correlation, tail)
        return zip(lows.tolist(), highs.tolist(), strict=True)

    names, differences = [key.name for key in old.groups.keys], (new.shares - old.shares).tolist()
    return tuple(map(Change, names, differences, intervals(TAIL), intervals(TAIL / len(names))))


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
