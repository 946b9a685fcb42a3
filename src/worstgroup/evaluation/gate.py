"""Whether an audit shows that some requirements are met, for a build to pass or fail on."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from worstgroup.core.columns import find_values
from worstgroup.core.errors import InputError, listing, require_choice
from worstgroup.core.metric import Metric
from worstgroup.core.options import with_flag
from worstgroup.core.types import Value, plain_data
from worstgroup.evaluation.alerts import RuleRecord
from worstgroup.evaluation.audit import AuditRecord, GroupResult, LimitCheck
from worstgroup.evaluation.comparison import LARGE_LOSS, Comparison
from worstgroup.evaluation.formatting import percent, ratio_span, signed_span, span
from worstgroup.evaluation.gaps import GAP_METRICS, FourFifths, Gap, four_fifths_of
from worstgroup.evaluation.intervals import Interval
from worstgroup.evaluation.multiplicity import among
from worstgroup.evaluation.proxies import ASSUMPTION

_FOUR_FIFTHS = 0.8
_FEW_OTHERS = 30  # fewer rows outside the groups can fail a gate, but need not pass it
SELECTIVE_LABELS = (
    "Whether a row has a label depends on the model's decision, so figures that need labels do "
    "not hold for all rows. Audit a sample of both decisions whose outcomes are known."
)
NO_ALERTS_TO_COMPARE = (
    "Both models almost never predict the rare class at the assumed threshold of 0.5, so their "
    "decisions say little. Give the threshold that you would run them at, with threshold= "
    "(--threshold)."
)
_PARTIAL_DECISIONS = (
    "Selection rates need the decision on every row, and many rows here were left out. Audit the "
    "model's predictions on all rows, with or without labels."
)


class Outcome(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    TOO_LITTLE_EVIDENCE = "too little evidence"


Finding: TypeAlias = tuple[Outcome, str]
_WORST_FIRST = (Outcome.FAIL, Outcome.TOO_LITTLE_EVIDENCE, Outcome.PASS)


@dataclass(frozen=True)
class Gate:
    """A gate's decision, which is true only if it passed. `interval` is the worst group's."""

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
    """The arguments of `AuditResult.gate`. Only a whole interval can meet or fail one."""

    minimum: float | None = None
    max_cost: float | None = None
    four_fifths: bool = False
    min_ratio: Mapping[str, float] | None = None
    max_difference: Mapping[str, float] | None = None
    max_drop: float | None = None
    favourable: Value | None = None
    maximum: float | None = None

    def __post_init__(self) -> None:
        _require_within("The minimum for the worst group", self.minimum, 1)
        if self.favourable is not None and not self.four_fifths:
            raise InputError(
                "favourable= (--favourable) is for the four-fifths rule. Add four_fifths=True "
                "(--four-fifths), or leave it out."
            )
        _require_within(with_flag("max_cost"), self.max_cost, np.inf)
        _require_within(with_flag("max_drop"), self.max_drop, np.inf)
        for name in ("min_ratio", "max_difference"):
            if not isinstance(bounds := getattr(self, name) or {}, Mapping):
                raise InputError(f"{name}= must name its metric, as in {{'sensitivity': 0.8}}.")
            for metric, bound in bounds.items():
                require_choice("metric", metric, GAP_METRICS)
                _require_within(f"{with_flag(name)} of {metric}", bound, 1)

    def decide(self, audit: AuditRecord) -> Gate:
        if not (findings := list(self._findings(audit))):
            raise InputError(
                "The gate has nothing to decide. Give a minimum, such as 0.8, a bound on a gap, "
                "a limit or an earlier model."
            )
        outcome = min((outcome for outcome, _ in findings), key=_WORST_FIRST.index)
        reason = " ".join(reason for each, reason in findings if each is outcome)
        if audit.has_ranges:
            reason += (
                f" A proxy with no true values gives a range, and all of it must pass. {ASSUMPTION}"
            )
        minimum = None if self.minimum is None else float(self.minimum)
        return Gate(outcome, minimum, audit.worst_group_interval, reason)

    def decide_together(self, audits: Mapping[str, AuditRecord]) -> Gate:
        """Every label must pass. A label fails only on evidence that allows for their number."""
        gates = {label: self.decide(audit) for label, audit in audits.items()}
        for label, gate in gates.items():
            if gate.outcome is Outcome.FAIL:
                gates[label] = self.decide(among(audits[label], len(audits)))
        outcome = min((gate.outcome for gate in gates.values()), key=_WORST_FIRST.index)
        labels = [label for label, gate in gates.items() if gate.outcome is outcome]
        first = gates[labels[0]]
        reason = f"For {labels[0]!r}: {first.reason}"
        if others := listing(labels[1:], 5):
            reason += (
                " Every other label passes too."
                if first
                else f" The outcome is the same for {others}."
            )
        return replace(first, reason=reason)

    def _findings(self, audit: AuditRecord) -> Iterator[Finding]:
        metric = audit.goal.measure
        self._require_fitting_bound(metric)
        _require_within(with_flag("max_drop"), self.max_drop, 1 if metric.is_percent else np.inf)
        if audit.change is None and self.max_drop is not None:
            raise InputError(
                "max_drop= (--max-drop) needs an earlier model. Audit again with against= "
                "(--against)."
            )
        on_labels = list(self._on_labels(audit))
        if on_labels and audit.has_selective_labels:
            on_labels = [(Outcome.TOO_LITTLE_EVIDENCE, SELECTIVE_LABELS)]
        on_decisions = list(self._on_decisions(audit))
        if on_decisions and not audit.has_all_decisions:
            on_decisions = [(Outcome.TOO_LITTLE_EVIDENCE, _PARTIAL_DECISIONS)]
        yield from on_labels + on_decisions
        if self.four_fifths or self.min_ratio or self.max_difference or audit.ratio:
            measured = {gap.attribute for gap in audit.gaps}
            for name in dict.fromkeys(name for group in audit.groups for name in group.attributes):
                if measured and name not in measured:
                    yield Outcome.TOO_LITTLE_EVIDENCE, f"No two values of {name} can be compared."

    def _require_fitting_bound(self, metric: Metric) -> None:
        wrong = self.maximum if metric.higher_is_better else self.minimum
        if wrong is not None or (self.max_cost is not None and not metric.is_cost):
            side, flag = ("minimum", "min") if metric.higher_is_better else ("maximum", "max")
            raise InputError(
                f"That bound does not fit the goal. For the {metric.worst}, give {side}= "
                f"(--{flag}-worst-group){' or max_cost= (--max-cost)' * metric.is_cost}."
            )
        most = 1 if metric.is_percent else np.inf
        _require_within("The maximum for the worst group", self.maximum, most)

    def _on_labels(self, audit: AuditRecord) -> Iterator[Finding]:
        """The checks that compare decisions with true classes."""
        most = min((b for b in (self.maximum, self.max_cost) if b is not None), default=None)
        if (bound := self.minimum if most is None else most) is not None:
            if not audit.has_labels:
                raise InputError("A minimum for the worst group needs the true classes. Name them.")
            allowed = (bound, np.inf) if most is None else (-np.inf, bound)
            yield _on_worst_group(audit, bound, allowed)
            yield from _on_other_rows(audit, allowed)
        yield from self._on_gaps(audit, [m for m in GAP_METRICS if m != "selection_rate"])
        if audit.change is not None and audit.change.ratio is not None:
            yield _on_cost_of_ratio(
                audit.change, audit.goal.overall_drop if self.max_drop is None else self.max_drop
            )
        elif audit.change is not None:
            yield _on_change(audit, audit.change, self.max_drop)
            yield from _on_other_classes(audit.change, self.max_drop)
            if audit.compares_no_alerts:
                yield Outcome.TOO_LITTLE_EVIDENCE, NO_ALERTS_TO_COMPARE
        yield from (_on_limit(check) for check in audit.limits if check.limit.needs_labels)

    def _on_decisions(self, audit: AuditRecord) -> Iterator[Finding]:
        if self.four_fifths:
            yield from _on_four_fifths(audit, self.favourable)
        if audit.ratio and audit.ratio.figure is None:
            yield Outcome.TOO_LITTLE_EVIDENCE, str(audit.ratio)
        elif audit.ratio:
            yield from _on_four_fifths(audit, None, audit.ratio.bound)
        yield from self._on_gaps(audit, ["selection_rate"])
        yield from (_on_limit(check) for check in audit.limits if check.rate == "alert rate")

    def _on_gaps(self, audit: AuditRecord, metrics: Sequence[str]) -> Iterator[Finding]:
        for metric in metrics:
            if (bound := (self.min_ratio or {}).get(metric)) is not None:
                yield _on_gaps(audit, metric, "ratio", (bound, 1 / bound if bound else np.inf))
            if (bound := (self.max_difference or {}).get(metric)) is not None:
                yield _on_gaps(audit, metric, "difference", (-bound, bound))


def _require_within(name: str, value: object, most: float) -> None:
    if value is not None and not (isinstance(value, Real) and 0 <= float(value) <= most):
        advice = "a share from 0 to 1: 0.8 is 80%" if most == 1 else "a number of at least 0"
        raise InputError(f"{name} is {value!r}. Give {advice}.")


def _against(interval: Interval, allowed: Interval) -> Outcome:
    if interval[1] < allowed[0] or interval[0] > allowed[1]:
        return Outcome.FAIL
    is_inside = allowed[0] <= interval[0] and interval[1] <= allowed[1]
    return Outcome.PASS if is_inside else Outcome.TOO_LITTLE_EVIDENCE


def _on_worst_group(audit: AuditRecord, bound: float, allowed: Interval) -> Finding:
    interval, metric = audit.worst_group_interval, audit.goal.measure
    bar = f"{100 * bound:g}%" if metric.is_percent else f"{bound:g}"
    worse, better = ("below", "above") if metric.higher_is_better else ("above", "below")
    evidence = f"The 95% interval of the {metric.worst}, {span(interval, metric)},"
    if (outcome := _against(interval, allowed)) is Outcome.FAIL:
        # The worst group may be a tiny one, so name the one that is surest to fail.
        surest = min(audit.counted_groups, key=lambda g: max(map(metric.score, g.interval)))
        named = _describe([surest], metric)
        return outcome, f"{evidence} lies {worse} {bar}. Look first at {named}."
    if audit.has_known_groups and outcome is not Outcome.PASS:
        unsure = [g for g in audit.counted_groups if _against(g.interval, allowed) != Outcome.PASS]
        unsure.sort(key=lambda group: min(map(metric.score, group.interval)))
        return outcome, f"{evidence} includes {bar}. Add rows of {_describe(unsure, metric)}."
    return _unknown_groups(audit) or (outcome, f"{evidence} lies at or {better} {bar}.")


def _on_other_rows(audit: AuditRecord, allowed: Interval) -> Iterator[Finding]:
    metric = audit.goal.measure
    if audit.goal.is_one_sided and not audit.worst_class_accuracy:
        yield Outcome.FAIL, f"The model gets one class wrong throughout, which {metric.name} hides."
    for group in audit.other_rows:
        outcome = _against(group.interval, allowed)
        if outcome is Outcome.FAIL or (outcome is not Outcome.PASS and group.size >= _FEW_OTHERS):
            reason = (
                "Rows with a missing attribute or in a small group must do as well as the rest: "
                f"{_describe([group], metric)} has the 95% interval {span(group.interval, metric)}."
            )
            yield outcome, reason


def _on_limit(check: LimitCheck) -> Finding:
    """A model that spends its whole budget must pass, so the interval may exceed it a little."""
    if check.is_broken:
        return Outcome.FAIL, str(check)
    room = np.clip(min(check.bound, 1 - check.bound) / 2, LARGE_LOSS / 10, LARGE_LOSS)
    if check.figure is None or check.limit.slack(np.array(check.interval)).min() < -room:
        return Outcome.TOO_LITTLE_EVIDENCE, f"{check} Add rows."
    return Outcome.PASS, str(check)


def _unknown_groups(audit: AuditRecord) -> Finding | None:
    if not audit.has_known_groups:
        return Outcome.TOO_LITTLE_EVIDENCE, "No row has a known group. Fill in the attributes."
    if tiny := [g for g in audit.groups if g.is_unjudged and g.size]:
        return Outcome.TOO_LITTLE_EVIDENCE, (
            f"Too little is known of {_describe(tiny, audit.goal.measure)}. Add such rows, or set "
            "small groups aside with min_group_size= (--min-group-size)."
        )
    if empty := [g for g in audit.groups if g.is_unjudged]:
        return Outcome.TOO_LITTLE_EVIDENCE, (
            f"Nothing is known of {_describe(empty, audit.goal.measure)}. Add such rows or, if "
            "they cannot exist, audit the attributes separately or not by class."
        )
    return None


def _describe(groups: Sequence[GroupResult], metric: Metric) -> str:
    first, more = groups[0], len(groups) - 1
    rows = f"{metric.describe(first.value)} on {first.size:,} rows"
    if metric.is_per_class:
        rows = f"{metric.format(first.value)} of {first.size:,} right"
    named = f"{first.name} ({rows if first.size else 'no rows'})"
    return named + (f" and {more:,} more" if more else "")


def _on_four_fifths(
    audit: AuditRecord, favourable: Value | None, bound: float = _FOUR_FIFTHS
) -> Iterator[Finding]:
    rates, rule = _gaps(audit, "selection_rate"), audit.rule
    assert rule is not None  # there are gaps, so there are two classes
    is_other = favourable is not None and not _is_positive(rule, favourable)
    selected = rule.positive if favourable is None else favourable
    is_assumed = favourable is None and rule.is_positive_assumed
    for attribute in dict.fromkeys(gap.attribute for gap in rates):
        own, others = (
            [g for g in gaps if (g.attribute, g.metric) == (attribute, "selection_rate") and g.size]
            for gaps in (rates, audit.other_gaps)
        )
        measured = next((each for each in audit.four_fifths if each.attribute == attribute), None)
        turned = four_fifths_of(own, of_other_class=True)
        outcome, reason = _on_ratio(
            turned if is_other else measured, own, selected, is_other, bound
        )
        if is_assumed and turned and (turned.ratio >= bound) == (outcome is Outcome.FAIL):
            outcome = Outcome.TOO_LITTLE_EVIDENCE if outcome is Outcome.PASS else outcome
            reason += (
                f" For the other class it is {turned.ratio:.2f}. Name the class that people want "
                "with favourable= (--favourable)."
            )
        yield outcome, reason
        # Rows outside the judged groups can fail the rule, but need not pass it.
        found = four_fifths_of(own + others, of_other_class=is_other)
        pooled = _on_ratio(found, own + others, selected, is_other, bound)
        if others and outcome is not Outcome.FAIL and pooled[0] is Outcome.FAIL:
            yield pooled


def _is_positive(rule: RuleRecord, value: Value) -> bool:
    classes = [each for each in (rule.positive, rule.negative) if each is not None]
    if (place := find_values([value], classes)[0]) < 0:
        raise InputError(
            f"favourable= (--favourable) is {value!r}. Name one of {listing(classes)}."
        )
    return place == 0


def _on_ratio(
    found: FourFifths | None, gaps: list[Gap], selected: Value, is_other: bool, bound: float
) -> Finding:
    if found is None:
        return Outcome.TOO_LITTLE_EVIDENCE, f"No row with a known {gaps[0].attribute} is selected."
    rates = {gap.value: percent(abs(is_other - (gap.figure or 0))) for gap in gaps}
    ratio = ratio_span(found.range) if found.range else f"{found.ratio:.2f}"
    reason = (
        f"Taking the class {selected!r} as selected, the selection rate of {found.attribute} = "
        f"{found.lowest} ({rates[found.lowest]}) is {ratio} of that of {found.highest} "
        f"({rates[found.highest]}). Its 95% interval is {ratio_span(found.interval)}, against a "
        f"bound of {bound:g}."
    )
    return _against(found.interval, (bound, np.inf)), reason


def _on_gaps(audit: AuditRecord, metric: str, kind: str, allowed: Interval) -> Finding:
    def judged(gap: Gap) -> tuple[Outcome, Interval]:
        low, high = getattr(gap, f"{kind}_interval") or (-np.inf, None)
        ends = low, np.inf if high is None else high
        return _against(ends, allowed), ends

    name, words = GAP_METRICS[metric].name, ratio_span if kind == "ratio" else signed_span
    gaps = [gap for gap in _gaps(audit, metric) if gap.value != gap.reference and not gap.set_aside]
    if not gaps:
        return Outcome.TOO_LITTLE_EVIDENCE, f"Every gap in {name} is set aside."
    others = (gap for gap in audit.other_gaps if gap.metric == metric)
    gaps += [gap for gap in others if judged(gap)[0] is Outcome.FAIL]
    gap = min(gaps, key=lambda gap: _WORST_FIRST.index(judged(gap)[0]))
    outcome, ends = judged(gap)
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
            f"The audit has no gaps in {GAP_METRICS[metric].name}. They need two classes, an "
            "attribute with two values that are not set aside and, for AUROC, scores."
        )
    return gaps


def _on_change(audit: AuditRecord, change: Comparison, max_drop: float | None) -> Finding:
    """With no `max_drop`, any clear loss fails, and a large one must be ruled out."""
    metric, allowed = audit.goal.measure, max_drop or 0
    if worse := [c for c in (*change.losers, *change.others) if c.is_clear_loss(allowed)]:
        more = f", as did {len(worse) - 1:,} more" if len(worse) > 1 else ""
        return Outcome.FAIL, f"{worse[0].name} got worse{more}: {worse[0].describe(metric)}."
    if change.worst_group.is_clear_loss(allowed):
        return Outcome.FAIL, f"The worst group got worse: {change.worst_group.describe(metric)}."
    has_tiny = any(group.is_unjudged and group.size for group in audit.groups)
    if (unknown := _unknown_groups(audit)) and (
        max_drop is not None or has_tiny or not audit.has_known_groups
    ):
        return unknown
    others = (each for each in change.others if (each.size or 0) >= _FEW_OTHERS)
    least = min([*change.groups, *others], key=lambda group: group.least_gain)
    if max_drop is None:
        prevalence = audit.alerts.prevalence if audit.alerts else 0.5
        allowed = LARGE_LOSS * metric.scale * metric.point_size(prevalence, 1 - prevalence)
    loss = metric.format_difference(allowed).lstrip("+")
    if least.least_gain < -allowed:
        return Outcome.TOO_LITTLE_EVIDENCE, (
            f"A loss of {loss} is not ruled out for {least.name}: {least.describe(metric)}. Add "
            "rows, or allow more with max_drop= (--max-drop)."
        )
    return Outcome.PASS, (
        f"In no group can the {metric.name} be worse than the earlier model's by {loss}. The least "
        f"certain is {least.name}: {least.describe(metric)}."
    )


def _on_cost_of_ratio(change: Comparison, allowed: float | None) -> Finding:
    """To level selection rates is to lower some group's, so what may not fall is accuracy."""
    reason = f"Overall accuracy changed by {change.accuracy.describe()}"
    if allowed is None:
        return Outcome.PASS, f"{reason}."
    outcome = _against(change.accuracy.interval, (-allowed, np.inf))
    return (
        outcome,
        f"{reason}, where max_drop= (--max-drop) allows a loss of {100 * allowed:g} points.",
    )


def _on_other_classes(change: Comparison, max_drop: float | None) -> Iterator[Finding]:
    """A little recall may be traded for the goal's figure, but not much unless that is allowed."""
    allowed = max_drop or 0
    if worse := change.lost_classes(allowed) + change.lost_class_groups(allowed):
        reason = (
            f"The recall of {worse[0].name} fell: {worse[0].describe()}. If that is intended, "
            "allow it with max_drop= (--max-drop)."
        )
        yield Outcome.FAIL, reason
    unsure = [each for each in change.other_classes if each.interval[0] < -max(allowed, LARGE_LOSS)]
    unsure += [c for c in change.other_class_groups if c.difference < -max(allowed, 2 * LARGE_LOSS)]
    for each in unsure[:1]:
        reason = f"A large loss in the recall of {each.name} is not ruled out"
        yield Outcome.TOO_LITTLE_EVIDENCE, f"{reason}: {each.describe()}. Add rows."
