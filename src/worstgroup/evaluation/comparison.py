"""The paired comparison of two models on the same rows, and the verdict that follows."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from worstgroup.core.groups import Groups
from worstgroup.core.types import Floats, Ints, Mask
from worstgroup.evaluation.intervals import TAIL, Interval, difference_lower_bound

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
    """After less before, with its 95% interval."""

    name: str
    difference: float
    interval: Interval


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
        """The groups whose accuracy fell, the largest fall first."""
        fallen = (group for group in self.groups if group.difference < 0)
        return tuple(sorted(fallen, key=lambda group: group.difference))


def compare_outcomes(
    before: Mask, after: Mask, groups: Groups, subjects: Ints | None = None
) -> Comparison:
    """Compare two models, given which rows each gets right. A subject's rows count as one."""
    groups = groups.usable()
    worst = Change(
        "worst group",
        float(groups.means(after).min() - groups.means(before).min()),
        (
            _least_gain(after, before, groups, subjects),
            -_least_gain(before, after, groups, subjects),
        ),
    )
    (overall,) = _changes(before, after, Groups.everyone(len(before)), subjects)
    return Comparison(worst, overall, _changes(before, after, groups, subjects))


def _changes(
    before: Mask, after: Mask, groups: Groups, subjects: Ints | None
) -> tuple[Change, ...]:
    share = groups.independent_share(subjects)
    sizes = groups.sizes * share
    old, new = groups.totals(before) * share, groups.totals(after) * share
    co_moment = groups.totals(before & after) * share - old * new / sizes
    lows = difference_lower_bound((new, sizes), (old, sizes), co_moment, TAIL)
    highs = -difference_lower_bound((old, sizes), (new, sizes), co_moment, TAIL)
    return tuple(
        Change(key.name, float(difference), (float(low), float(high)))
        for key, difference, low, high in zip(
            groups.keys, (new - old) / sizes, lows, highs, strict=True
        )
    )


def _least_gain(model: Mask, rival: Mask, groups: Groups, subjects: Ints | None) -> float:
    """A lower bound on min_g model_g − min_h rival_h, which is min_g max_h (model_g − rival_h).

    It fails only if, for the model's truly worst group g, the bound against some h fails. So the
    tail is shared among the h alone, and ties between groups do no harm.
    """
    is_low = np.zeros(len(groups), dtype=bool)
    is_low[np.argsort(groups.means(rival))[:_RIVAL_GROUPS]] = True
    lowest = groups.select(is_low)

    def in_both(values: Mask) -> Floats:
        return np.asarray(((groups.membership * values) @ lowest.membership.T).toarray())

    own, other = groups.means(model)[:, None], lowest.means(rival)
    co_moment = (
        in_both(model & rival)
        - own * in_both(rival)
        - other * in_both(model)
        + own * other * in_both(np.ones_like(model))
    )
    share = groups.independent_share(subjects)
    sizes, rival_sizes = (groups.sizes * share)[:, None], lowest.sizes * share[is_low]
    bounds = difference_lower_bound(
        (own * sizes, sizes),
        (other * rival_sizes, rival_sizes),
        co_moment * np.sqrt(np.outer(share, share[is_low])),
        TAIL / len(groups),
    )
    return float(bounds.max(axis=1).min())
