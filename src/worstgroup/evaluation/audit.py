"""What an audit found, as plain data."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from worstgroup.core.goal import PLAIN, Goal, Limit, Rate
from worstgroup.core.types import Value, plain_data
from worstgroup.evaluation.alerts import Alerts, DecisionRule
from worstgroup.evaluation.comparison import Comparison, Verdict
from worstgroup.evaluation.gaps import FourFifths, Gap
from worstgroup.evaluation.intervals import Interval
from worstgroup.evaluation.score_metrics import (
    ScoreMetrics,
)

NO_KNOWN_GROUP = "No judged row has a known group, so the groups are the classes."
FEWEST_RANKED = 3  # rows, for a group to be the worst


@dataclass(frozen=True)
class GroupAccuracy:
    """One group's result. An empty group has no accuracy, and a blank attribute value is None.

    `accuracy` is the goal's figure, by the rows' weights; `size` and `correct` count rows.
    `counted` is False for empty groups, for rows with a blank, for groups of one or two rows among
    larger ones, and for those that the user `set_aside` as too small: they are listed but cannot be
    the worst group. `unseen` marks a group of which a repair had no held-out row.
    """

    name: str
    label: Value | None
    attributes: dict[str, Value | None]
    size: int
    correct: int
    accuracy: float | None
    interval: Interval
    counted: bool
    unseen: bool = False
    set_aside: bool = False
    cost: float | None = None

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

    @property
    def limit(self) -> Limit:
        return Limit(self.rate, self.bound)

    @property
    def is_broken(self) -> bool:
        """By more than chance: a model that spends a whole budget is over it half the time."""
        return bool(self.limit.slack(np.array(self.interval)).max() < 0)


@dataclass(frozen=True)
class AuditRecord:
    """Figures are shares in [0, 1], and intervals are (low, high) at 95%."""

    size: int
    accuracy: float
    accuracy_interval: Interval
    worst_group: str
    worst_group_accuracy: float
    worst_group_interval: Interval
    worst_class_accuracy: float
    group_balanced_accuracy: float
    train_weighted_accuracy: float | None
    groups: tuple[GroupAccuracy, ...]
    rows_in_no_group: int
    score_metrics: tuple[ScoreMetrics, ...]
    notes: tuple[str, ...]
    has_known_groups: bool = True  # or else the classes stand in for the groups that were asked for
    goal: Goal = PLAIN
    alert_rate: float | None = None
    limits: tuple[LimitCheck, ...] = ()
    gaps: tuple[Gap, ...] = ()
    four_fifths: tuple[FourFifths, ...] = ()
    against: "AuditRecord | None" = None
    change: Comparison | None = None
    verdict: Verdict | None = None
    other_rows: tuple[GroupAccuracy, ...] = ()  # all that are in no counted group, pooled
    other_gaps: tuple[Gap, ...] = ()  # likewise, for each attribute
    rule: DecisionRule | None = None
    alerts: Alerts | None = None
    invalid_answers: int = 0
    has_selective_labels: bool = False  # whether a row has a label depends on the decision
    has_all_decisions: bool = True  # or else selection rates leave out many rows

    @property
    def has_labels(self) -> bool:
        """If not, there are selection rates alone, and every accuracy is NaN."""
        return self.size > 0

    @property
    def broken_limits(self) -> tuple[LimitCheck, ...]:
        """The goal's limits that these rows show to be passed."""
        return tuple(check for check in self.limits if check.is_broken)

    def to_dict(self) -> dict[str, Any]:
        """All the fields as plain data.

        Returns
        -------
        dict
            What `json.dumps` accepts.

        Examples
        --------
        >>> import worstgroup as wg
        >>> wg.audit([0, 1], [0, 0]).to_dict()["accuracy"]
        0.5
        """
        return plain_data(self)
