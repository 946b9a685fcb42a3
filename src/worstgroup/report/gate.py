"""Whether an audit shows that every group reaches a minimum."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from numbers import Real
from typing import Any

from worstgroup.core.errors import InputError
from worstgroup.core.goal import Goal
from worstgroup.core.types import plain_data
from worstgroup.evaluation.audit import AuditRecord, GroupAccuracy
from worstgroup.evaluation.intervals import Interval
from worstgroup.report.summary import percent, span


class Outcome(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    TOO_LITTLE_EVIDENCE = "too little evidence"


@dataclass(frozen=True)
class Gate:
    """True only if it passed. `interval` is the worst-group interval that it was decided from."""

    outcome: Outcome
    minimum: float
    interval: Interval
    reason: str

    def __bool__(self) -> bool:
        return self.outcome is Outcome.PASS

    def to_dict(self) -> dict[str, Any]:
        """Plain data that `json.dumps` accepts."""
        return plain_data(self)


def require_minimum(minimum: object) -> None:
    if not (isinstance(minimum, Real) and 0 <= float(minimum) <= 1):
        raise InputError(
            f"The minimum worst-group {Goal.name} is {minimum!r}. Give a share from 0 to 1: "
            "0.8 is 80%."
        )


def decide(audit: AuditRecord, minimum: float) -> Gate:
    """Pass or fail only if the whole worst-group interval lies on one side of `minimum`."""
    require_minimum(minimum)
    outcome, reason = _outcome(audit, minimum)
    return Gate(outcome, float(minimum), audit.worst_group_interval, reason)


def _outcome(audit: AuditRecord, minimum: float) -> tuple[Outcome, str]:
    interval, bar = audit.worst_group_interval, f"{100 * minimum:g}%"
    evidence = f"The 95% interval of the lowest {audit.goal.name}, {span(interval)},"

    def describe(groups: Sequence[GroupAccuracy]) -> str:
        first, more = groups[0], len(groups) - 1
        rows = f"{percent(first.accuracy)} of {first.size:,} {audit.goal.success}"
        named = f"{first.name} ({rows if first.size else 'no rows'})"
        return named + (f" and {more:,} more" if more else "")

    if interval[1] < minimum:
        # The lowest group may be a tiny one, so name the one that is surest to be too low.
        culprit = min((g for g in audit.groups if g.counted), key=lambda g: g.interval[1])
        return Outcome.FAIL, f"{evidence} lies below {bar}. Look first at {describe([culprit])}."
    if not audit.has_known_groups:
        return Outcome.TOO_LITTLE_EVIDENCE, "No row has a known group. Fill in the attributes."
    if interval[0] < minimum:
        unsure = [g for g in audit.groups if g.counted and g.interval[0] < minimum]
        named = describe(sorted(unsure, key=lambda group: group.interval[0]))
        return Outcome.TOO_LITTLE_EVIDENCE, f"{evidence} includes {bar}. Add rows of {named}."
    if empty := [g for g in audit.groups if not g.size and None not in g.attributes.values()]:
        return Outcome.TOO_LITTLE_EVIDENCE, (
            f"Nothing is known of {describe(empty)}. Add such rows or, if they cannot exist, "
            "audit the attributes separately or not by class."
        )
    return Outcome.PASS, f"{evidence} lies at or above {bar}."
