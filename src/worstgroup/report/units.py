"""Figures as readers expect them. Records hold shares, of which higher is better, even for cost."""

import math
from dataclasses import dataclass

from worstgroup.core.goal import PLAIN, Goal
from worstgroup.evaluation.comparison import Change
from worstgroup.evaluation.intervals import Interval


def percent(share: float | None) -> str:
    return "n/a" if share is None else f"{100 * share:.1f}%"


def span(interval: Interval) -> str:
    return f"{100 * interval[0]:.1f} to {100 * interval[1]:.1f}"


@dataclass(frozen=True)
class Units:
    """Percent and points or, for the goal 'cost', the mean cost of a row."""

    goal: Goal = PLAIN

    @property
    def is_cost(self) -> bool:
        return self.goal.metric == "cost"

    @property
    def name(self) -> str:
        return "mean cost" if self.is_cost else self.goal.name

    @property
    def worst(self) -> str:
        return f"{'highest' if self.is_cost else 'lowest'} {self.name}"

    def value(self, share: float | None) -> float | None:
        return (1 - share) * self.goal.highest_cost if self.is_cost and share is not None else share

    def ends(self, interval: Interval) -> Interval:
        low, high = sorted(self.value(end) or 0.0 for end in interval)
        return low, high

    def difference(self, gain: float) -> float:
        return 0.0 - gain * self.goal.highest_cost if self.is_cost else gain

    def figure(self, share: float | None) -> str:
        return (
            f"{self.value(share):,.{self._digits}f}"
            if self.is_cost and share is not None
            else percent(share)
        )

    def described(self, share: float | None) -> str:
        """With what it is a figure of."""
        if self.goal.metric == "accuracy":
            return f"{self.figure(share)} right"
        return f"a {self.name} of {self.figure(share)}"

    def span(self, interval: Interval) -> str:
        return " to ".join(map(self.figure, interval[::-1])) if self.is_cost else span(interval)

    def signed(self, gain: float) -> str:
        return (
            f"{self.difference(gain):+,.{self._digits}f}" if self.is_cost else f"{100 * gain:+.1f}"
        )

    def signed_span(self, interval: Interval) -> str:
        return " to ".join(map(self.signed, interval[::-1] if self.is_cost else interval))

    def change(self, change: Change) -> str:
        size = self.signed(change.difference) + ("" if self.is_cost else " points")
        return f"{size} (95% interval {self.signed_span(change.interval)})"

    @property
    def _digits(self) -> int:
        return max(3 - math.floor(math.log10(self.goal.highest_cost)), 0)
