"""The paired comparison of two models on the same rows, and the verdict that follows."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from worstgroup.core.goal import DEFAULT_DROP
from worstgroup.core.groups import Groups
from worstgroup.core.metric import Metric
from worstgroup.core.types import Floats, Ints, Mask
from worstgroup.evaluation.formatting import SHARE, signed_span
from worstgroup.evaluation.intervals import (
    TAIL,
    Estimate,
    Interval,
    agreeing,
    difference_lower_bound,
)
from worstgroup.evaluation.posterior import Outlook, Posterior

# Any subset of the rival's groups gives a valid bound, and only its lowest groups can tighten it.
_RIVAL_GROUPS = 64
LARGE_LOSS = 0.1  # what the rows must rule out before a new model passes a gate


class Verdict(StrEnum):
    """What the 95% interval of the worst group's change shows. Each member equals its text.

    Under the goal 'selection_rate', the change is that of the ratio.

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
    """The change in a figure, after minus before, in its own units, with its 95% interval.

    The groups' `joint_interval`s hold all at once. A rise is a loss unless `higher_is_better`.
    """

    name: str
    difference: float
    interval: Interval
    joint_interval: Interval | None
    size: int | None
    higher_is_better: bool

    @property
    def gain(self) -> float:
        """The difference, signed so that above 0 is better."""
        return self.difference if self.higher_is_better else -self.difference

    @property
    def least_gain(self) -> float:
        """The worse end of the interval, signed likewise."""
        return self.interval[0] if self.higher_is_better else -self.interval[1]

    def is_clear_loss(self, beyond: float = 0) -> bool:
        """Whether a loss of more than `beyond` is shown, allowing for the number of groups."""
        low, high = self.joint_interval or self.interval
        return (-high if self.higher_is_better else low) > beyond

    def describe(self, metric: Metric = SHARE) -> str:
        """As in '+3.2 points (95% interval +1.0 to +5.4)'."""
        interval = signed_span(self.interval, metric)
        return f"{metric.format_difference(self.difference)} (95% interval {interval})"


@dataclass(frozen=True)
class Comparison:
    """The change from one model to another, in the worst group, in all rows and in each group.

    `others` has the goal's figure on all rows, and on those that are in no judged group.
    `other_classes` has the recall of classes that the goal's figure could hide, and
    `other_class_groups` that of their groups. A gate checks all of these. If the goal is a `ratio`
    of selection rates, the verdict is on that. Where only some rows have their attribute and the
    worst group's change is inconclusive, `outlook` says what more labels would do.
    """

    worst_group: Change
    accuracy: Change
    groups: tuple[Change, ...]
    others: tuple[Change, ...] = ()
    other_classes: tuple[Change, ...] = ()
    other_class_groups: tuple[Change, ...] = ()
    ratio: Change | None = None
    outlook: Outlook | None = None

    @property
    def verdict(self) -> Verdict:
        aim = self.ratio or self.worst_group
        if aim.least_gain > 0:
            return Verdict.IMPROVED
        return Verdict.WORSE if aim.is_clear_loss() else Verdict.INCONCLUSIVE

    @property
    def losers(self) -> list[Change]:
        """The groups whose figure got worse, the largest loss first."""
        return sorted((each for each in self.groups if each.gain < 0), key=lambda each: each.gain)

    @property
    def clear_losers(self) -> list[Change]:
        """Those whose loss is more than chance, allowing for the number of groups."""
        return list(filter(Change.is_clear_loss, self.losers))

    def lost_classes(self, allowed: float = 0) -> list[Change]:
        """Whole classes whose recall clearly fell by more than a little, which the goal hides."""
        return [c for c in self.other_classes if c.is_clear_loss(max(allowed, DEFAULT_DROP))]

    def lost_class_groups(self, allowed: float = 0) -> list[Change]:
        """Groups whose hidden recall fell by much. A little is the price of any gain."""
        large = (c for c in self.other_class_groups if c.gain < -max(allowed, LARGE_LOSS))
        return sorted(filter(Change.is_clear_loss, large), key=lambda each: each.gain)


def compare_outcomes(
    before: Floats | Mask,
    after: Floats | Mask,
    groups: Groups,
    subjects: Ints | None = None,
    weights: Floats | None = None,
    metric: Metric = SHARE,
) -> Comparison:
    """Compare two models, given which rows each gets right. `groups` carry their own weights."""
    groups = groups.usable()
    old, new = (Estimate(groups, groups.credit(hits), subjects) for hits in (before, after))
    gain, every = float(new.shares.min() - old.shares.min()), np.arange(len(groups))
    posterior, outlook = Posterior.of(old, new), None
    low, high = (
        posterior.interval() if posterior else (_least_gain(new, old), -_least_gain(old, new))
    )
    interval = agreeing((min(low, gain), max(high, gain)), new.lowest(every), old.lowest(every))
    if posterior and interval[0] <= 0 <= interval[1] and (before != after).any():
        outlook = posterior.outlook()
    worst = _change("worst group", None, gain, interval, None, metric)
    (overall,) = changes(before, after, Groups.everyone(len(before)).weighted_by(weights), subjects)
    return Comparison(worst, overall, _changes(old, new, metric), outlook=outlook)


def changes(
    before: Floats | Mask,
    after: Floats | Mask,
    groups: Groups,
    subjects: Ints | None,
    metric: Metric = SHARE,
) -> tuple[Change, ...]:
    """Each group's change alone."""
    if not len(groups):
        return ()
    old, new = (Estimate(groups, groups.credit(hits), subjects) for hits in (before, after))
    return _changes(old, new, metric)


def _changes(old: Estimate, new: Estimate, metric: Metric) -> tuple[Change, ...]:
    deviations = np.maximum(np.sqrt(old.variances * new.variances), 1e-20)
    correlation = old.influence.multiply(new.influence).sum(axis=1) / deviations
    sides = [np.transpose(each.bounds()).tolist() for each in (new, old)]

    def intervals(tail: float) -> list[Interval]:
        lows = difference_lower_bound(new.counts, old.counts, correlation, tail)
        highs = -difference_lower_bound(old.counts, new.counts, correlation, tail)
        return list(map(agreeing, zip(lows.tolist(), highs.tolist(), strict=True), *sides))

    groups, gains = old.groups, (new.shares - old.shares).tolist()
    own, joint = intervals(TAIL), intervals(TAIL / len(groups))
    return tuple(
        _change(key.name, int(groups.sizes[j]), gains[j], own[j], joint[j], metric)
        for j, key in enumerate(groups.keys)
    )


def _change(
    name: str, size: int | None, gain: float, own: Interval, joint: Interval | None, metric: Metric
) -> Change:
    """A rise in the score, and its intervals, in the metric's own units."""

    def converted(gains: Interval) -> Interval:
        low, high = sorted(map(metric.difference, gains))
        return low, high

    intervals = converted(own), joint and converted(joint)
    return Change(name, metric.difference(gain), *intervals, size, metric.higher_is_better)


def _least_gain(model: Estimate, rival: Estimate) -> float:
    """A lower bound on min_g model_g − min_h rival_h, which is min_g max_h (model_g − rival_h).

    It fails only if, for the model's truly worst group g, the bound against some h fails. So the
    tail is shared among the h alone, and ties between groups do no harm.
    """
    lowest = np.argsort(rival.shares)[:_RIVAL_GROUPS]
    deviations = np.sqrt(np.outer(model.variances, rival.variances[lowest]))
    (hits, sizes), (rival_hits, rival_sizes) = model.counts, rival.counts
    bounds = difference_lower_bound(
        (hits[:, None], sizes[:, None]),
        (rival_hits[lowest], rival_sizes[lowest]),
        (model.influence @ rival.influence[lowest].T).toarray() / np.maximum(deviations, 1e-20),
        TAIL / len(sizes),
    )
    return float(bounds.max(axis=1).min())
