"""What a repair raises in the worst group, and the limits that it stays within."""

from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Annotated, Literal, NamedTuple, TypeAlias

import numpy as np
from msgspec import Meta

from worstgroup.core.errors import InputError, require_choice
from worstgroup.core.metric import METRICS, Metric, MetricName, Rate
from worstgroup.core.options import Positive, check_option, with_flag
from worstgroup.core.types import Floats

_BOUND = "a share above 0 and at most 1 (0.15 is 15%)"
_BUDGET = "a share above 0 and below 1 (0.1 is a tenth)"
_DROP = "a share below 1 (0.02 is two points)"
Bound: TypeAlias = Annotated[float, Meta(gt=0, le=1, description=_BOUND)]
Drop: TypeAlias = Annotated[float, Meta(ge=0, lt=1, description=_DROP)]
Budget: TypeAlias = Annotated[float, Meta(gt=0, lt=1, description=_BUDGET)]
AccuracyDrop: TypeAlias = Drop | Literal["any"] | None

DEFAULT_DROP = 0.05

LIMIT_OPTIONS: dict[str, Rate] = {
    "max_alert_rate": "alert rate",
    "min_precision": "precision",
    "min_specificity": "specificity",
    "min_sensitivity": "sensitivity",
    "min_ratio": "selection ratio",
}


class Limit(NamedTuple):
    """A bound on a rate over all rows: from above for alerts and reviews, or else from below."""

    rate: Rate
    bound: float

    @property
    def sign(self) -> int:
        """1 for a bound from above, and -1 for one from below."""
        return 1 if self.rate in ("alert rate", "review rate") else -1

    @property
    def is_ratio(self) -> bool:
        """Whether it bounds the lowest of the groups' selection rates over the highest."""
        return self.rate == "selection ratio"

    @property
    def needs_labels(self) -> bool:
        return not self.is_ratio and self.rate != "alert rate"

    def format(self, value: float | None, *, unit: bool = True) -> str:
        """As in '15.0%' or, for a ratio, '0.812'."""
        if self.is_ratio and value is not None:
            return f"{value:.3f}"
        return Metric().format(value, unit=unit)

    def slack(self, value: Floats | float) -> Floats:
        """How far within the limit a value is. Below 0, it is outside."""
        return np.asarray(self.sign * (self.bound - value))

    def __str__(self) -> str:
        bound = f"{self.bound:.3g}" if self.is_ratio else f"{100 * self.bound:.3g}%"
        return f"{self.rate} at {'most' if self.sign > 0 else 'least'} {bound}"


@dataclass(frozen=True)
class Goal:
    """The figure to raise in the worst group, and the limits to stay within over all rows.

    An alert is a decision for the positive class. With more than two classes, the metric must be
    'accuracy' or 'balanced_accuracy', and the rates of alerts cannot be limited.

    Parameters
    ----------
    metric : str, default 'accuracy'
        Such as 'sensitivity', 'false_positive_rate' or 'cost': docs/goals.md has them all.
        Accuracy is measured in each class × attribute value, and the others in each attribute
        value. Unless a limit is given, sensitivity keeps the model's alert rate, and specificity or
        the false positive rate keeps its sensitivity.
    max_alert_rate : float, optional
        The share of all rows that may be alerts, such as 0.15.
    min_precision, min_specificity, min_sensitivity : float, optional
        Shares from 0 to 1.
    min_ratio : float, default 0.8
        For 'selection_rate': the least allowed ratio of each attribute's lowest selection rate to
        its highest. A repair is the most accurate one that meets it at the model's own overall
        selection rate.
    max_overall_drop : float, optional
        How much of the metric over all rows a repair may give up. It is 0.05 unless
        `max_accuracy_drop` is given. Accuracy is measured against the base model, also for
        'selection_rate', and any other metric against one threshold under the same limits.
    max_accuracy_drop : float or 'any', optional
        The share of overall accuracy that may be given up, such as 0.02. It replaces the default
        limit on the overall drop, and 'any' lifts that limit.
    miss_cost, false_alarm_cost : float, optional
        For 'cost': what a missed positive and a false alert cost. One that is left out is 1.
    max_review_rate : float, optional
        The share of all rows that may go to people, such as 0.1. A repair then chooses those rows
        too: see docs/review.md. It goes with 'accuracy', 'balanced_accuracy' or 'cost', and no
        limit on alerts.
    reviewer_accuracy : float, default 1
        The share of the reviewed rows that those people are assumed to get right.

    Examples
    --------
    >>> print(Goal("sensitivity", max_alert_rate=0.15))
    sensitivity, with alert rate at most 15%
    """

    metric: MetricName = "accuracy"
    _: KW_ONLY
    max_alert_rate: Bound | None = None
    min_precision: Bound | None = None
    min_specificity: Bound | None = None
    min_sensitivity: Bound | None = None
    min_ratio: Bound | None = None
    max_overall_drop: Drop | None = None
    max_accuracy_drop: AccuracyDrop = None
    miss_cost: Positive | None = None
    false_alarm_cost: Positive | None = None
    max_review_rate: Budget | None = None
    reviewer_accuracy: Bound | None = None

    def __post_init__(self) -> None:
        metric = str(self.metric).casefold().replace("-", "_").replace(" ", "_")
        require_choice("goal", metric, METRICS)
        object.__setattr__(self, "metric", metric)
        for option in fields(self):
            value = check_option(with_flag(option.name), getattr(self, option.name), option.type)
            object.__setattr__(self, option.name, value)
        has_costs = self.miss_cost is not None or self.false_alarm_cost is not None
        if has_costs != (metric == "cost"):
            raise InputError(
                "The goal 'cost' and its costs go together, as in `goal=Goal('cost', miss_cost=5)` "
                "(--goal cost --miss-cost 5). Give that goal with miss_cost= (--miss-cost) or "
                "false_alarm_cost= (--false-alarm-cost), or leave out both the goal and the costs."
            )
        if self.min_ratio is None:
            object.__setattr__(self, "min_ratio", self.measure.default_ratio)
        elif self.measure.default_ratio is None:
            raise InputError(
                "min_ratio= (--min-ratio) goes with the goal 'selection_rate', as in "
                "`goal=Goal('selection_rate', min_ratio=0.8)` (--goal selection-rate --min-ratio "
                "0.8). Name that goal, or leave it out."
            )
        if self.ratio_limit and len(self.limits) > 1:
            raise InputError(
                f"The goal {self.name} keeps the model's own overall selection rate, so it takes "
                f"no limit on {self.limits[0].rate}. For another rate, give the model another "
                "threshold= (--threshold)."
            )
        self._check_review()

    def _check_review(self) -> None:
        if self.max_review_rate is None:
            if self.reviewer_accuracy is not None:
                raise InputError(
                    "reviewer_accuracy= (--reviewer-accuracy) goes with max_review_rate= "
                    "(--max-review-rate). Give that too."
                )
        elif self.limits or self.is_one_sided:
            raise InputError(
                "Reviewers change which rows are alerts, so max_review_rate= (--max-review-rate) "
                "goes with the goals accuracy, balanced_accuracy and cost, and with no limit but "
                "the one on cost. To weigh misses against false alerts, use `goal=Goal('cost', "
                "miss_cost=5)` (--goal cost --miss-cost 5)."
            )
        elif self.reviewer_accuracy is None:
            object.__setattr__(self, "reviewer_accuracy", 1.0)

    def __str__(self) -> str:
        review = [Limit("review rate", self.max_review_rate)] if self.max_review_rate else []
        limits = " and ".join(map(str, [*self.limits, *review]))
        return f"{self.name}, with {limits}" if limits else self.name

    @property
    def name(self) -> str:
        """The metric in words."""
        return self.metric.replace("_", " ")

    @property
    def measure(self) -> Metric:
        """The metric as an object, which says how it is counted and shown."""
        return METRICS[self.metric](self.miss_cost or 1.0, self.false_alarm_cost or 1.0)

    @property
    def limits(self) -> tuple[Limit, ...]:
        """The stated limits on rates over all rows, which hold whatever the original model does."""
        given = ((rate, getattr(self, name)) for name, rate in LIMIT_OPTIONS.items())
        return tuple(Limit(rate, bound) for rate, bound in given if bound is not None)

    @property
    def ratio_limit(self) -> Limit | None:
        """The ratio that a repair is to meet, if that is the goal."""
        return next((limit for limit in self.limits if limit.is_ratio), None)

    @property
    def accuracy_drop(self) -> float | None:
        """The stated limit on the loss of overall accuracy, if there is one."""
        return None if isinstance(self.max_accuracy_drop, str) else self.max_accuracy_drop

    @property
    def overall_drop(self) -> float | None:
        """How much of the metric over all rows a repair may give up. None is any amount."""
        stated = [
            self.max_overall_drop,
            self.accuracy_drop if self.measure.costs_accuracy else None,
        ]
        default = DEFAULT_DROP if self.max_accuracy_drop is None else None
        return min((drop for drop in stated if drop is not None), default=default)

    @property
    def is_one_sided(self) -> bool:
        """Whether always giving the same class would be perfect, and no limit forbids it."""
        opposed = self.measure.opposed_by
        return bool(opposed) and not any(limit.rate in opposed for limit in self.limits)

    @property
    def sets_threshold(self) -> bool:
        """Whether it decides where a threshold lies. Only the papers' goal, accuracy, does not."""
        return bool(self.limits) or not self.measure.is_per_class

    @property
    def needs_two_classes(self) -> bool:
        """Whether it counts alerts, and so depends on which class is positive."""
        return bool(self.limits) or self.measure.needs_two_classes


PLAIN = Goal()


def as_goal(goal: Goal | str | None, max_accuracy_drop: AccuracyDrop = None) -> Goal:
    if not isinstance(goal, Goal):
        goal = Goal(goal or "accuracy")  # type: ignore[arg-type]
    if max_accuracy_drop is None:
        return goal
    if goal.max_accuracy_drop is not None:
        raise InputError("max_accuracy_drop is given twice. Leave it in the goal alone.")
    return replace(goal, max_accuracy_drop=max_accuracy_drop)


def require_no_review(goal: Goal, job: str) -> Goal:
    if goal.max_review_rate is not None:
        raise InputError(
            f"{job} judges a model's own decisions, and chooses no rows to review. Leave out "
            "max_review_rate= (--max-review-rate), or give it to repair, which also shows what "
            "reviewing the model's least confident rows would give."
        )
    return goal


def require_two_classes(goal: Goal, n_classes: int) -> None:
    if n_classes != 2 and goal.needs_two_classes:
        raise InputError(
            f"The goal ({goal}) is for two classes, and this model has {n_classes}. Use accuracy "
            "or balanced accuracy, or merge the classes into two."
        )
