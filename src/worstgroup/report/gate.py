"""Whether an audit shows that some requirements are met, for a build to pass or fail on."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from worstgroup.core.errors import InputError, require_choice
from worstgroup.core.types import plain_data
from worstgroup.evaluation.audit import AuditRecord, GroupAccuracy
from worstgroup.evaluation.comparison import Comparison, Verdict
from worstgroup.evaluation.gaps import GAP_METRICS, Gap
from worstgroup.evaluation.intervals import Interval
from worstgroup.report.summary import limit_words
from worstgroup.report.tables import METRIC_NAMES, ratio_span
from worstgroup.report.units import Units

_FOUR_FIFTHS = 0.8


class Outcome(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    TOO_LITTLE_EVIDENCE = "too little evidence"


Finding: TypeAlias = tuple[Outcome, str]
_WORST_FIRST = (Outcome.FAIL, Outcome.TOO_LITTLE_EVIDENCE, Outcome.PASS)


@dataclass(frozen=True)
class Gate:
    """True only if it passed. `interval` is the audit's worst-group interval."""

    outcome: Outcome
    minimum: float | None
    interval: Interval
    reason: str

    def __bool__(self) -> bool:
        return self.outcome is Outcome.PASS

    def to_dict(self) -> dict[str, Any]:
        """Plain data that `json.dumps` accepts."""
        return plain_data(self)


@dataclass(frozen=True)
class Requirements:
    """As in `AuditResult.gate`. Each passes or fails only if a whole interval lies on one side."""

    minimum: float | None = None
    max_cost: float | None = None
    four_fifths: bool = False
    min_ratio: Mapping[str, float] | None = None
    max_difference: Mapping[str, float] | None = None
    max_drop: float | None = None

    def __post_init__(self) -> None:
        _require_within("The minimum for the worst group", self.minimum, 1)
        _require_within("max_cost", self.max_cost, np.inf)
        _require_within("max_drop", self.max_drop, np.inf)
        for name in ("min_ratio", "max_difference"):
            if not isinstance(bounds := getattr(self, name) or {}, Mapping):
                raise InputError(f"{name} must name its metric, as in {{'sensitivity': 0.8}}.")
            for metric, bound in bounds.items():
                require_choice("metric", metric, GAP_METRICS)
                _require_within(f"{name} of {metric}", bound, 1)

    def decide(self, audit: AuditRecord) -> Gate:
        if not (findings := list(self._findings(audit))):
            raise InputError(
                "The gate has nothing to decide. Give a minimum, such as 0.8, a bound on a gap, "
                "a limit or an earlier model."
            )
        outcome = min((outcome for outcome, _ in findings), key=_WORST_FIRST.index)
        reason = " ".join(reason for each, reason in findings if each is outcome)
        minimum = None if self.minimum is None else float(self.minimum)
        return Gate(outcome, minimum, audit.worst_group_interval, reason)

    def _findings(self, audit: AuditRecord) -> Iterator[Finding]:
        is_cost = Units(audit.goal).is_cost
        if (self.minimum if is_cost else self.max_cost) is not None:
            raise InputError("Give max_cost for the goal 'cost', and a minimum for any other.")
        if self.minimum is not None:
            yield _on_worst_group(audit, self.minimum)
        if self.max_cost is not None:
            yield _on_worst_group(audit, 1 - self.max_cost / audit.goal.highest_cost)
        if self.four_fifths or self.min_ratio or self.max_difference:
            measured = {gap.attribute for gap in audit.gaps}
            for name in dict.fromkeys(name for group in audit.groups for name in group.attributes):
                if measured and name not in measured:
                    yield Outcome.TOO_LITTLE_EVIDENCE, f"No two values of {name} can be compared."
        if self.four_fifths:
            yield from _on_four_fifths(audit)
        for metric, bound in (self.min_ratio or {}).items():
            yield _on_gaps(audit, metric, "ratio", (bound, 1 / bound if bound else np.inf))
        for metric, bound in (self.max_difference or {}).items():
            yield _on_gaps(audit, metric, "difference", (-bound, bound))
        _require_within("max_drop", self.max_drop, np.inf if is_cost else 1)
        if audit.change is not None:
            yield _on_change(audit, audit.change, self.max_drop)
        elif self.max_drop is not None:
            raise InputError("max_drop needs an earlier model. Audit again with against.")
        for check in audit.limits:
            is_unknown = Outcome.TOO_LITTLE_EVIDENCE if check.figure is None else Outcome.PASS
            yield Outcome.FAIL if check.is_broken else is_unknown, limit_words(check)


def _require_within(name: str, value: object, most: float) -> None:
    if value is not None and not (isinstance(value, Real) and 0 <= float(value) <= most):
        advice = "a share from 0 to 1: 0.8 is 80%" if most == 1 else "a number of at least 0"
        raise InputError(f"{name} is {value!r}. Give {advice}.")


def _against(interval: Interval, allowed: Interval) -> Outcome:
    if interval[1] < allowed[0] or interval[0] > allowed[1]:
        return Outcome.FAIL
    is_inside = allowed[0] <= interval[0] and interval[1] <= allowed[1]
    return Outcome.PASS if is_inside else Outcome.TOO_LITTLE_EVIDENCE


def _on_worst_group(audit: AuditRecord, minimum: float) -> Finding:
    interval, units = audit.worst_group_interval, Units(audit.goal)
    bar = f"{units.value(minimum):g}" if units.is_cost else f"{100 * minimum:g}%"
    worse, better = ("above", "below") if units.is_cost else ("below", "above")
    evidence = f"The 95% interval of the {units.worst}, {units.span(interval)},"
    if interval[1] < minimum:
        # The lowest group may be a tiny one, so name the one that is surest to be too low.
        culprit = min((g for g in audit.groups if g.counted), key=lambda g: g.interval[1])
        return (
            Outcome.FAIL,
            f"{evidence} lies {worse} {bar}. Look first at {_describe([culprit], units)}.",
        )
    if audit.has_known_groups and interval[0] < minimum:
        unsure = [g for g in audit.groups if g.counted and g.interval[0] < minimum]
        named = _describe(sorted(unsure, key=lambda group: group.interval[0]), units)
        return Outcome.TOO_LITTLE_EVIDENCE, f"{evidence} includes {bar}. Add rows of {named}."
    return _unknown_groups(audit) or (Outcome.PASS, f"{evidence} lies at or {better} {bar}.")


def _unknown_groups(audit: AuditRecord) -> Finding | None:
    if not audit.has_known_groups:
        return Outcome.TOO_LITTLE_EVIDENCE, "No row has a known group. Fill in the attributes."
    if empty := [
        g for g in audit.groups if not (g.size or g.set_aside or None in g.attributes.values())
    ]:
        return Outcome.TOO_LITTLE_EVIDENCE, (
            f"Nothing is known of {_describe(empty, Units(audit.goal))}. Add such rows or, if "
            "they cannot exist, audit the attributes separately or not by class."
        )
    return None


def _describe(groups: Sequence[GroupAccuracy], units: Units) -> str:
    first, more = groups[0], len(groups) - 1
    rows = f"{units.figure(first.accuracy)} of {first.size:,} right"
    if units.goal.metric != "accuracy":
        rows = f"{units.described(first.accuracy)} on {first.size:,} rows"
    named = f"{first.name} ({rows if first.size else 'no rows'})"
    return named + (f" and {more:,} more" if more else "")


def _on_four_fifths(audit: AuditRecord) -> Iterator[Finding]:
    for attribute in dict.fromkeys(gap.attribute for gap in _gaps(audit, "selection_rate")):
        found = next((each for each in audit.four_fifths if each.attribute == attribute), None)
        if found is None:
            yield Outcome.TOO_LITTLE_EVIDENCE, f"No row with a known {attribute} is selected."
            continue
        reason = (
            f"The selection rate of {attribute} = {found.lowest} is {found.ratio:.2f} of that of "
            f"{found.highest} (95% interval {ratio_span(found.interval)}), against a bound of 0.8."
        )
        yield _against(found.interval, (_FOUR_FIFTHS, np.inf)), reason


def _on_gaps(audit: AuditRecord, metric: str, kind: str, allowed: Interval) -> Finding:
    def judged(gap: Gap) -> tuple[Outcome, Interval]:
        low, high = getattr(gap, f"{kind}_interval") or (-np.inf, None)
        ends = low, np.inf if high is None else high
        return _against(ends, allowed), ends

    gaps = [gap for gap in _gaps(audit, metric) if gap.value != gap.reference and not gap.set_aside]
    if not gaps:
        return Outcome.TOO_LITTLE_EVIDENCE, f"Every gap in {METRIC_NAMES[metric]} is set aside."
    gap = min(gaps, key=lambda gap: _WORST_FIRST.index(judged(gap)[0]))
    outcome, ends = judged(gap)
    name, words = METRIC_NAMES[metric], ratio_span if kind == "ratio" else Units().signed_span
    if outcome is Outcome.PASS:
        return outcome, f"Every {kind} in {name} lies within {words(allowed)}."
    if gap.difference is None:
        return outcome, f"{gap.name} or its reference has no rows that give a {name}."
    return outcome, (
        f"The {kind} in {name} of {gap.name} to {gap.reference} has the 95% interval "
        f"{words(ends)}, where {words(allowed)} is allowed."
    )


def _gaps(audit: AuditRecord, metric: str) -> list[Gap]:
    if not (gaps := [gap for gap in audit.gaps if gap.metric == metric]):
        raise InputError(
            f"The audit has no gaps in {METRIC_NAMES[metric]}. They need two classes, an attribute "
            "with two values that are not set aside and, for AUROC, scores."
        )
    return gaps


def _on_change(audit: AuditRecord, change: Comparison, max_drop: float | None) -> Finding:
    units = Units(audit.goal)
    floor = -(max_drop or 0) / (audit.goal.highest_cost if units.is_cost else 1)
    if worse := [g for g in change.losers if (g.joint_interval or g.interval)[1] < floor]:
        more = f", as did {len(worse) - 1:,} more" if len(worse) > 1 else ""
        return Outcome.FAIL, f"{worse[0].name} got worse{more}: {units.change(worse[0])}."
    if change.verdict is Verdict.WORSE and change.worst_group.interval[1] < floor:
        return Outcome.FAIL, f"The worst group got worse: {units.change(change.worst_group)}."
    if (unknown := _unknown_groups(audit)) and (max_drop is not None or not audit.has_known_groups):
        return unknown
    least = min(change.groups, key=lambda group: group.interval[0])
    could = f"The least certain is {least.name}: {units.change(least)}."
    if max_drop is None:
        return Outcome.PASS, f"No group is shown to be worse than under the earlier model. {could}"
    if least.interval[0] < floor:
        return (
            Outcome.TOO_LITTLE_EVIDENCE,
            f"A change of {units.signed(floor)} is not ruled out. {could}",
        )
    return Outcome.PASS, f"No group changed by as much as {units.signed(floor)}."
