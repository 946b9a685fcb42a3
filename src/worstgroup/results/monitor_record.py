"""What a monitor found, as plain data. `MonitorResult` describes each field."""

from dataclasses import dataclass

from worstgroup.core.goal import Goal
from worstgroup.core.notes import Note
from worstgroup.core.types import Ints, Value
from worstgroup.evaluation.audit import AuditRecord, LimitCheck
from worstgroup.evaluation.auditor import Auditor, with_ratio
from worstgroup.evaluation.comparison import Comparison, Verdict
from worstgroup.evaluation.intervals import Interval
from worstgroup.evaluation.monitoring.alarms import Kind


@dataclass(frozen=True, kw_only=True)
class Alarm:
    """A change that is more than chance, and large enough to matter.

    Attributes
    ----------
    kind : {'figure', 'limit', 'selection-rate', 'gap', 'input'}
        What changed: the goal's figure, one of its limits, a selection rate, the ratio of two of
        those, or a column.
    group, figure : str
        The group's name, as in an audit, or the column's; and what was measured of it.
    period, since
        The period that raised it, and the first one that shows the change.
    was, now : float
        The figure before `since`, or the limit; and the figure from then to `period`.
    recovered
        The period by which the figure was clearly back. It is None while the alarm is active.
    is_pending : bool
        Whether some outcomes are pending. For an alarm, `now` is then the best that they allow.
        For a suspicion, it is an estimate.
    """

    kind: Kind
    group: str
    figure: str
    period: Value
    since: Value
    was: float
    now: float
    recovered: Value | None = None
    is_pending: bool = False
    detail: str = ""


@dataclass(frozen=True)
class Point:
    """One group in one period. Until its outcomes are in, it has an `estimate` and no figure."""

    rows: int
    labelled: int
    observed: float | None
    interval: Interval | None
    estimate: float | None


@dataclass(frozen=True)
class Timeline:
    """A group's `points`, one a period. The latest outcomes rule out any fall past `largest_fall`,
    which is None for a group that a gate leaves aside."""

    group: str
    baseline: float | None
    points: tuple[Point, ...]
    largest_fall: float | None = None


@dataclass(frozen=True)
class Contest:
    """The model against the one that it should beat, from the period `first` to `last`.

    `base` and `own` are their worst groups' figures, or their ratios if that is the goal.
    `fewest` is the size of the smallest group that counts.
    """

    first: Value
    last: Value
    base: float | None
    own: float | None
    change: Comparison
    verdict: Verdict
    fewest: int

    @classmethod
    def of(cls, auditor: Auditor, old: Ints, new: Ints, first: Value, last: Value) -> "Contest":
        audits = [auditor.measure(each, into=AuditRecord) for each in (old, new)]
        change = with_ratio(auditor.compare(old, new), *audits)
        base, own = (a.ratio.figure if a.ratio else a.worst_group_value for a in audits)
        fewest = min((group.size for group in audits[1].counted_groups), default=0)
        return cls(first, last, base, own, change, change.verdict, fewest)


@dataclass(frozen=True, kw_only=True)
class MonitorRecord:
    goal: Goal
    periods: tuple[Value, ...]
    n_baseline: int
    pending: tuple[Value, ...]
    alarms: tuple[Alarm, ...]
    suspicions: tuple[Alarm, ...]
    groups: tuple[Timeline, ...]
    selection_rates: tuple[Timeline, ...]
    against: Contest | None
    ratio: LimitCheck | None
    size: int
    positive: Value | None
    columns: tuple[str, ...]
    run: dict[str, str]
    notes: tuple[Note, ...]

    @property
    def standing_alarms(self) -> list[Alarm]:
        """The alarms whose figure has not recovered."""
        return [alarm for alarm in self.alarms if alarm.recovered is None]

    @property
    def is_beaten(self) -> bool:
        """Whether the model now does clearly worse than the one that it should beat."""
        return self.against is not None and self.against.verdict is Verdict.WORSE

    @property
    def should_refit(self) -> bool:
        """Whether the model has got worse, and no broken input explains that."""
        starts = {
            kind: [self.periods.index(a.since) for a in self.standing_alarms if a.kind == kind]
            for kind in ("input", "figure", "limit")
        }
        broken = min(starts["input"], default=len(self.periods))
        is_earlier = any(start < broken for start in (*starts["figure"], *starts["limit"]))
        return is_earlier or (self.is_beaten and not starts["input"])
