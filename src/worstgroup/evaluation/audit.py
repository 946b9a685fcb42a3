"""What an audit found, as plain data. `AuditResult` describes each field."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from worstgroup.core.goal import Goal, Limit
from worstgroup.core.metric import Rate
from worstgroup.core.notes import Note
from worstgroup.core.types import Value
from worstgroup.evaluation.alerts import Alerts, RuleRecord
from worstgroup.evaluation.comparison import Comparison, Verdict
from worstgroup.evaluation.formatting import percent, span
from worstgroup.evaluation.gaps import FourFifths, Gap
from worstgroup.evaluation.identity_aucs import IdentityAucs
from worstgroup.evaluation.intervals import Interval
from worstgroup.evaluation.score_metrics import ScoreMetrics

FEWEST_RANKED = 3  # rows, for a group to be the worst


@dataclass(frozen=True, kw_only=True)
class GroupResult:
    """One group's result. Among its `attributes`, a missing value is None.

    `value` is the goal's figure, by the rows' weights, and None for an empty group. It is repeated
    as `cost` under that goal, and as `accuracy` where higher is better. `size` and `correct` count
    rows. `counted` is False for empty groups, for rows with a missing attribute, for groups of one
    or two rows among larger ones, and for those that the user `set_aside` as too small: they are
    listed but cannot be the worst group. `unseen` marks a group of which a repair had no held-out
    row. By a proxy, `size` and `correct` are expected counts and, with no true values, `range` runs
    from one estimator's value to the other's. `no_answer_rate` is the share of its rows whose
    prediction is missing or is not a class.
    """

    name: str
    label: Value | None
    attributes: dict[str, Value | None]
    size: int
    correct: int
    value: float | None
    interval: Interval
    accuracy: float | None
    cost: float | None
    counted: bool
    unseen: bool
    set_aside: bool
    range: Interval | None = None
    no_answer_rate: float = 0.0
    # Whether it is from a sample of the rows or a proxy, and so not `correct` / `size`.
    is_estimated: bool = False

    @property
    def is_unjudged(self) -> bool:
        """Whether it should count, and has too few rows to: none, one or two."""
        return not (self.counted or self.set_aside or None in self.attributes.values())


@dataclass(frozen=True)
class LimitCheck:
    """One of the goal's limits, on the judged rows. With no alert, precision has no figure."""

    rate: Rate
    bound: float
    figure: float | None
    interval: Interval
    range: Interval | None = None

    @property
    def limit(self) -> Limit:
        return Limit(self.rate, self.bound)

    @property
    def is_broken(self) -> bool:
        """Whether it is clearly exceeded. A whole budget is a little overspent half the time."""
        return bool(self.limit.slack(np.array(self.interval)).max() < 0)

    @property
    def is_shown_met(self) -> bool:
        """Whether the whole interval is within the limit."""
        return self.figure is not None and bool(
            self.limit.slack(np.array(self.interval)).min() >= 0
        )

    @property
    def shown(self) -> str:
        """The figure, or its range."""
        ends = " and ".join(map(self.limit.format, self.range or [self.figure]))
        return f"between {ends}" if self.range else ends

    @property
    def finding(self) -> str:
        """For a ratio: its figure and interval, and no more about its bound than they show."""
        low, high = map(self.limit.format, self.interval)
        claim = "meets" if self.is_shown_met else "is not shown to meet"
        claim = "clearly falls short of" if self.is_broken else claim
        return f"{self.shown} (95% interval {low} to {high}), which {claim} {self.bound:.3g}"

    def __str__(self) -> str:
        if self.limit.is_ratio and self.figure is None:
            return "These rows have no two groups whose selection rates can be compared."
        if self.limit.is_ratio:
            return f"The {self.rate} is {self.finding}."
        bound = f"{100 * self.bound:.3g}%"
        if self.figure is None:
            return f"There are no rows to measure {self.rate} on, against its limit of {bound}."
        is_met = self.limit.slack(self.figure) >= 0
        side = "within" if is_met else "above" if self.limit.sign > 0 else "below"
        doubt = ", which may be by chance" * (not is_met and not self.is_broken)
        return (
            f"The {self.rate} is {percent(self.figure)} (95% interval {span(self.interval)}), "
            f"{side} its limit of {bound}{doubt}."
        )


@dataclass(frozen=True, kw_only=True)
class AuditRecord:
    """One model's figures on one set of rows. The defaults are of rows that have no label."""

    size: int = 0
    accuracy: float = np.nan
    accuracy_interval: Interval = (0.0, 1.0)
    worst_class_accuracy: float = np.nan
    worst_group: str = ""
    worst_group_value: float = np.nan
    worst_group_interval: Interval = (0.0, 1.0)
    worst_group_range: Interval | None = None
    group_balanced_value: float = np.nan
    train_weighted_value: float | None = None
    worst_group_accuracy: float | None = np.nan
    group_balanced_accuracy: float | None = np.nan
    train_weighted_accuracy: float | None = None
    groups: tuple[GroupResult, ...] = ()
    other_rows: tuple[GroupResult, ...] = ()
    rows_in_no_group: int = 0
    score_metrics: tuple[ScoreMetrics, ...] = ()
    goal: Goal
    limits: tuple[LimitCheck, ...] = ()
    rule: RuleRecord | None = None
    alerts: Alerts | None = None
    alert_rate: float | None = None
    gaps: tuple[Gap, ...] = ()
    other_gaps: tuple[Gap, ...] = ()  # as `other_rows`, for each attribute
    aucs: tuple[IdentityAucs, ...] = ()
    four_fifths: tuple[FourFifths, ...] = ()
    against: "AuditRecord | None" = None
    change: Comparison | None = None
    verdict: Verdict | None = None
    invalid_answers: int = 0
    has_known_groups: bool = True
    has_selective_labels: bool = False
    has_all_decisions: bool = True  # or else selection rates leave out many rows
    notes: tuple[Note, ...]

    @property
    def has_labels(self) -> bool:
        """Whether any row has a label. If not, there are selection rates alone."""
        return self.size > 0

    @property
    def has_ranges(self) -> bool:
        """Whether it goes by a proxy that has no true values."""
        return any(note.kind == "proxy-range" for note in self.notes)

    @property
    def counted_groups(self) -> list[GroupResult]:
        """The groups that can be the worst one."""
        return [group for group in self.groups if group.counted]

    @property
    def broken_limits(self) -> tuple[LimitCheck, ...]:
        """The goal's limits that these rows show to be exceeded."""
        return tuple(check for check in self.limits if check.is_broken)

    @property
    def ratio(self) -> LimitCheck | None:
        """The lowest ratio of selection rates in any attribute, if the goal asks for one."""
        return next((check for check in self.limits if check.limit.is_ratio), None)

    @property
    def compares_no_alerts(self) -> bool:
        """Whether this model and the earlier one miss their rare class, at an assumed threshold."""
        both = self.alerts, self.against and self.against.alerts
        is_assumed = self.rule is not None and self.rule.is_threshold_assumed
        return is_assumed and all(alerts and alerts.misses_rare_class for alerts in both)

    def worst_first(self, group: GroupResult) -> tuple[bool, bool, float]:
        """A key that sorts the counted groups from the worst, then the others, then empty ones."""
        return not group.size, not group.counted, self.goal.measure.score(group.value or 0)


Audit = TypeVar("Audit", bound=AuditRecord)
