"""The metrics that a goal can ask for. A new one is a class, in `MetricName` and `METRICS`.

Fitting and selection work on *scores*: a group's mean credit for its rows, from 0 to 1, of which
higher is always better. Users see *values*, in the metric's own units and direction.
"""

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, TypeAlias

import numpy as np
from scipy import sparse

from worstgroup.core.columns import Column
from worstgroup.core.groups import GroupKey, Groups, positive_totals
from worstgroup.core.types import Floats

MetricName: TypeAlias = Literal[
    "accuracy",
    "sensitivity",
    "specificity",
    "false_positive_rate",
    "balanced_accuracy",
    "cost",
    "selection_rate",
]
Rate: TypeAlias = Literal[
    "alert rate",
    "precision",
    "specificity",
    "sensitivity",
    "accuracy",
    "overall figure",
    "selection rate",
    "selection ratio",
    "review rate",
]
Line: TypeAlias = tuple[Floats, Floats, Floats]
"""A group's score with no alert, and what each true and each false alert adds to it."""


@dataclass(frozen=True)
class Metric:
    """What a goal measures in each group, and how that is shown. This base is overall accuracy."""

    miss_cost: float = 1.0
    false_alarm_cost: float = 1.0

    name: ClassVar[str] = "accuracy"
    higher_is_better: ClassVar[bool] = True
    is_percent: ClassVar[bool] = True
    is_cost: ClassVar[bool] = False
    needs_two_classes: ClassVar[bool] = False
    is_per_class: ClassVar[bool] = True
    """Whether each class of a group is scored apart. Over all rows, the score is then accuracy."""
    joins_classes: ClassVar[bool] = False
    """Whether one group's score needs rows of every class."""
    follows_prevalence: ClassVar[bool] = False
    """Whether a group's score depends on its mix of classes."""
    rises_with_alerts: ClassVar[bool | None] = None
    """True or False if always giving the same class would be perfect, and otherwise None."""
    opposed_by: ClassVar[tuple[Rate, ...]] = ()
    """The rates whose limits forbid that. With no such limit, the first is held where it is."""
    opposite: ClassVar[MetricName | None] = None
    """The metric of the class that this one ignores."""
    default_ratio: ClassVar[float | None] = None
    """If a goal asks for a ratio between the groups' values, and not for the best worst one."""

    def counted(self, groups: Groups, labels: Column, positive: int) -> Groups:
        """`groups` as the metric counts them: the mean credit in each is then its score."""
        return groups

    def lines(self, positives: Floats, negatives: Floats, *, by_class: bool) -> list[Line]:
        """The linear form of the scores of two-class groups that have these sizes."""
        if by_class:
            return [_sensitivity(positives), _specificity(negatives)]
        return [_weighted_hits(positives, negatives, 1, 1)]

    def sizes(self, groups: Groups) -> Floats:
        """How many rows the score of each counted group rests on."""
        return groups.sizes

    def point_size(self, positives: float, negatives: float) -> float:
        """Scales points of the score, so that the best constant decision is 50 below perfect."""
        return 1.0

    @property
    def scale(self) -> float:
        """The distance, as values, between the best and the worst possible score."""
        return max(self.miss_cost, self.false_alarm_cost)

    def value(self, score: float) -> float:
        return self.scale * (score if self.higher_is_better else 1 - score)

    def score(self, value: float) -> float:
        return value / self.scale if self.higher_is_better else 1 - value / self.scale

    def interval(self, scores: tuple[float, float]) -> tuple[float, float]:
        """An interval of scores as one of values, with the low end first."""
        low, high = sorted(map(self.value, scores))
        return low, high

    def difference(self, gain: float) -> float:
        """A rise in the score as a change in the value."""
        return self.scale * (gain if self.higher_is_better else 0.0 - gain)

    @property
    def costs_accuracy(self) -> bool:
        """Whether a repair's cost is in overall accuracy, or else in this metric over all rows."""
        return self.is_per_class or self.default_ratio is not None

    @property
    def worse(self) -> str:
        """The side of another value on which a worse one lies."""
        return "below" if self.higher_is_better else "above"

    @property
    def worst(self) -> str:
        return f"{'lowest' if self.higher_is_better else 'highest'} {self.name}"

    def format(self, value: float | None, *, unit: bool = True) -> str:
        """As in '71.5%'."""
        return "n/a" if value is None else f"{100 * value:.1f}{'%' * unit}"

    def format_difference(self, difference: float, *, unit: bool = True) -> str:
        """As in '+3.2 points'."""
        return f"{100 * difference:+.1f}{' points' * unit}"

    def describe(self, value: float | None) -> str:
        """As in '71.5% right' and 'a sensitivity of 71.5%'."""
        shown = self.format(value)
        return f"{shown} right" if self.is_per_class else f"a {self.name} of {shown}"


class Sensitivity(Metric):
    """The share of positive rows that are found."""

    name = "sensitivity"
    needs_two_classes, is_per_class = True, False
    rises_with_alerts = True
    opposed_by = ("alert rate", "precision", "specificity")
    opposite = "specificity"

    def counted(self, groups: Groups, labels: Column, positive: int) -> Groups:
        return _within_class(groups, labels, positive)

    def lines(self, positives: Floats, negatives: Floats, *, by_class: bool) -> list[Line]:
        return [_sensitivity(positives)]


class Specificity(Metric):
    """The share of negative rows that are cleared."""

    name = "specificity"
    needs_two_classes, is_per_class = True, False
    rises_with_alerts = False
    opposed_by = ("sensitivity",)
    opposite = "sensitivity"

    def counted(self, groups: Groups, labels: Column, positive: int) -> Groups:
        return _within_class(groups, labels, 1 - positive)

    def lines(self, positives: Floats, negatives: Floats, *, by_class: bool) -> list[Line]:
        return [_specificity(negatives)]


class FalsePositiveRate(Specificity):
    """The share of negative rows that are alerts. Its score is the specificity."""

    name = "false positive rate"
    higher_is_better = False


class SelectionRate(Metric):
    """The share of rows that are given the positive class, rightly or not."""

    name = "selection rate"
    is_per_class = False
    needs_two_classes = joins_classes = follows_prevalence = True
    rises_with_alerts = True
    default_ratio = 0.8

    def counted(self, groups: Groups, labels: Column, positive: int) -> Groups:
        return replace(across_classes(groups), inverted=labels.codes != positive)

    def lines(self, positives: Floats, negatives: Floats, *, by_class: bool) -> list[Line]:
        size = positives + negatives
        return [(0 * size, 1 / size, 1 / size)]


class BalancedAccuracy(Metric):
    """The mean recall of the classes that a group has."""

    name = "balanced accuracy"
    is_per_class, joins_classes = False, True

    def counted(self, groups: Groups, labels: Column, positive: int) -> Groups:
        groups = across_classes(groups)
        entries = sparse.coo_array(groups.membership if groups.weights is None else groups.weights)
        cells = entries.row * np.int64(len(labels.values)) + labels.codes[entries.col]
        _, cells = np.unique(cells, return_inverse=True)
        totals = (np.bincount(cells, each) * 1.0 for each in (entries.data, np.abs(entries.data)))
        balanced = entries.data / positive_totals(*totals)[cells]
        return replace(groups, weights=sparse.csr_array((balanced, entries.coords), entries.shape))

    def lines(self, positives: Floats, negatives: Floats, *, by_class: bool) -> list[Line]:
        return [tuple(np.mean([_sensitivity(positives), _specificity(negatives)], axis=0))]

    def sizes(self, groups: Groups) -> Floats:
        return groups.effective_sizes


class Cost(Metric):
    """The mean cost of a row. Its score is 1 less that, over the higher of the two costs."""

    name = "mean cost"
    higher_is_better = is_percent = is_per_class = False
    is_cost = needs_two_classes = joins_classes = follows_prevalence = True

    def counted(self, groups: Groups, labels: Column, positive: int) -> Groups:
        costs = np.where(labels.codes == positive, *self._relative_costs)
        return replace(across_classes(groups), error_costs=costs)

    def lines(self, positives: Floats, negatives: Floats, *, by_class: bool) -> list[Line]:
        return [_weighted_hits(positives, negatives, *self._relative_costs)]

    def point_size(self, positives: float, negatives: float) -> float:
        miss, false_alarm = self._relative_costs
        return 2 * min(miss * positives, false_alarm * negatives)

    def format(self, value: float | None, *, unit: bool = True) -> str:
        return "n/a" if value is None else f"{value:,.{self._digits}f}"

    def format_difference(self, difference: float, *, unit: bool = True) -> str:
        return f"{difference:+,.{self._digits}f}"

    @property
    def _relative_costs(self) -> tuple[float, float]:
        return self.miss_cost / self.scale, self.false_alarm_cost / self.scale

    @property
    def _digits(self) -> int:
        return max(3 - math.floor(math.log10(self.scale)), 0)


METRICS: dict[MetricName, type[Metric]] = {
    "accuracy": Metric,
    "sensitivity": Sensitivity,
    "specificity": Specificity,
    "false_positive_rate": FalsePositiveRate,
    "balanced_accuracy": BalancedAccuracy,
    "cost": Cost,
    "selection_rate": SelectionRate,
}


def across_classes(groups: Groups) -> Groups:
    """Join groups that differ by class alone. A key that occurs twice, as imputed, stays two."""
    seen: Counter[GroupKey] = Counter()
    places: dict[tuple[GroupKey, int], int] = {}
    joined = []
    for key in groups.keys:
        seen[key] += 1
        joined.append(places.setdefault((replace(key, label=None), seen[key]), len(places)))
    return groups.joined([key for key, _ in places], joined)


def _within_class(groups: Groups, labels: Column, code: int) -> Groups:
    label = labels.values[code]
    groups = groups.select(groups.where(lambda key: key.label in (None, label)))
    keys = tuple(replace(key, label=label) for key in groups.keys)
    return replace(groups.within(labels.codes == code), keys=keys)


def _sensitivity(positives: Floats) -> Line:
    return 0 * positives, 1 / positives, 0 * positives


def _specificity(negatives: Floats) -> Line:
    return 0 * negatives + 1, 0 * negatives, -1 / negatives


def _weighted_hits(positives: Floats, negatives: Floats, miss: float, false_alarm: float) -> Line:
    size = positives + negatives
    return 1 - miss * positives / size, miss / size, -false_alarm / size
