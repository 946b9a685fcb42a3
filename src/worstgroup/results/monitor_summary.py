"""A monitor's result in plain words, and its gate."""

from collections.abc import Sequence
from dataclasses import replace

from worstgroup.core.goal import Goal
from worstgroup.evaluation.comparison import Verdict
from worstgroup.evaluation.formatting import percent
from worstgroup.evaluation.gate import Finding, Outcome
from worstgroup.report.summary import SMALL_GROUP, Summary, listed
from worstgroup.results.monitor_record import Alarm, Contest, MonitorRecord

LARGEST_FALL = 0.15
_TOLD = 3
_URGENCY = ("input", "figure", "limit", "selection-rate", "gap")


def summarise_monitor(record: MonitorRecord) -> Summary:
    standing, last = by_urgency(record.standing_alarms), named(record.periods[-1])
    outcome, reason = decide(record, LARGEST_FALL, 0)
    if standing:
        count = (
            (f"{len(standing):,} alarms are active") if len(standing) > 1 else "One alarm is active"
        )
        first = describe(replace(standing[0], detail=""), record.goal)
        headline = f"{count} at {last}. {first.removesuffix('.')}"
    elif outcome is Outcome.PASS:
        headline = f"No alarm is active at {last}"
    elif record.periods[-1] in record.pending and record.groups and not record.suspicions:
        headline = f"No alarm is active at {last}, whose outcomes are still pending"
    else:
        headline = f"No alarm is active at {last}, but that is not yet an all-clear"
    past = [alarm for alarm in record.alarms if alarm.recovered is not None]
    answers = {
        "What was watched": _watched(record),
        "Alarms": _told(standing, record.goal),
        "Past alarms": _told(past[::-1], record.goal),
        "Suspicions": _told(record.suspicions, record.goal, is_suspicion=True),
        "Outcomes": _outcomes(record),
        "Evidence": "" if standing or record.suspicions or record.pending else reason,
        "The base model": _contest(record.against, record.goal) if record.against else "",
        "What to do next": _advice(record, standing, outcome),
    }
    return Summary(headline, answers, record.notes)


def named(period: object) -> str:
    """A small number alone would not read as a time."""
    return f"period {period}" if isinstance(period, int) and period < 1000 else str(period)


def by_urgency(alarms: Sequence[Alarm]) -> list[Alarm]:
    return sorted(alarms, key=lambda a: (_URGENCY.index(a.kind), -abs(a.now - a.was)))


def figure_text(alarm: Alarm, value: float, goal: Goal) -> str:
    if "ratio" in alarm.figure:
        return f"{value:.2f}"
    return goal.measure.format(value) if alarm.kind == "figure" else percent(value)


def describe(alarm: Alarm, goal: Goal, *, is_suspicion: bool = False) -> str:
    was, now = (figure_text(alarm, each, goal) for each in (alarm.was, alarm.now))
    if alarm.is_pending:
        now = f"an estimated {now}" if is_suspicion else f"{now} at best"
    whose = (
        f"In the column {alarm.group!r}, the"
        if alarm.kind == "input"
        else f"For {alarm.group}, the"
    )
    move = f"{'rose' if alarm.now > alarm.was else 'fell'} from {was} to {now}"
    if alarm.kind == "limit":
        move = f"was {now}, {'above' if alarm.now > alarm.was else 'below'} its limit of {was},"
    when = (
        f"in {named(alarm.period)}"
        if alarm.since == alarm.period
        else f"over {named(alarm.since)} to {named(alarm.period)}"
    )
    back = "" if alarm.recovered is None else f" It had recovered by {named(alarm.recovered)}."
    return f"{whose} {alarm.figure} {move} {when}.{back} {alarm.detail}".rstrip()


def decide(record: MonitorRecord, max_fall: float, lag: int) -> Finding:
    """See `MonitorResult.gate`."""
    goal, doubt = record.goal, Outcome.TOO_LITTLE_EVIDENCE
    if standing := by_urgency(record.standing_alarms):
        return Outcome.FAIL, _told(standing, goal)
    if record.suspicions:
        return doubt, f"Not yet an alarm: {_told(record.suspicions, goal, is_suspicion=True)}"
    if record.against and record.is_beaten:
        return doubt, _contest(record.against, goal)
    if record.ratio is not None:
        return Outcome.PASS if record.ratio.is_shown_met else doubt, f"Lately: {record.ratio}"
    if not record.groups:
        return doubt, "There are no outcomes, so nothing shows that the decisions are still right."
    due = record.periods[record.n_baseline : len(record.periods) - lag]
    if not due:
        return doubt, "No period since the baseline is due to have its outcomes yet."
    if due[-1] in record.pending:
        return doubt, f"The outcomes of {named(due[-1])} are not all in."
    falls = [line for line in record.groups if line.largest_fall is not None]
    size = f"a fall of {100 * max_fall:g} points"
    if open_ := [line.group for line in falls if (line.largest_fall or 0) > max_fall] or not falls:
        names = "any group" if open_ is True else listed(open_)
        return doubt, f"The latest outcomes cannot rule out {size} for {names}."
    return Outcome.PASS, (
        f"No alarm is active, and the latest outcomes rule out {size} in every group."
    )


def _told(alarms: Sequence[Alarm], goal: Goal, *, is_suspicion: bool = False) -> str:
    told = [describe(alarm, goal, is_suspicion=is_suspicion) for alarm in alarms[:_TOLD]]
    more = len(alarms) - _TOLD
    return " ".join(
        [*told, *[f"There are {more:,} more." if more > 1 else "There is one more."] * (more > 0)]
    )


def _watched(record: MonitorRecord) -> str:
    periods, count = record.periods, record.n_baseline
    baseline = (
        f"{named(periods[0])} to {named(periods[count - 1])}" if count > 1 else named(periods[0])
    )
    parts = [f"the {record.goal.measure.name} of each group"] * bool(record.groups)
    parts += [f"the limit ({limit})" for limit in record.goal.limits]
    parts += [f"how often each group is given the class {record.positive}"] * bool(
        record.selection_rates
    )
    parts += [f"the values in {len(record.columns):,} of the log's columns"] * bool(record.columns)
    return (
        f"The log has {record.size:,} rows, from {named(periods[0])} to {named(periods[-1])}, and "
        f"the baseline is {baseline if count else 'the test rows of the run'}. The checks cover "
        f"{'; '.join(parts)}."
    )


def _outcomes(record: MonitorRecord) -> str:
    if not record.pending or record.ratio:
        return ""
    if not record.groups:
        return "There are none, so only selection rates and inputs are watched."
    first, *_, last = map(named, record.pending * 2)
    when = f"in {len(record.pending):,} periods, from {first} to {last}"
    when = when if len(record.pending) > 1 else f"in {last}"
    has_estimates = any(p.estimate is not None for line in record.groups for p in line.points)
    return (
        f"Some are pending {when}. Outcomes that arrive early are not a random sample, so "
        "they raise "
        "an alarm only if it would hold even were every pending decision right."
    ) + has_estimates * (
        " The figures there are estimates from the scores. They can raise a suspicion, but they "
        "assume that a score still means the same risk as it did."
    )


def _contest(contest: Contest, goal: Goal) -> str:
    opening = {
        Verdict.IMPROVED: "The model still beats its base model.",
        Verdict.WORSE: "The model now does worse than its base model.",
    }.get(contest.verdict, "These rows do not show that the model still beats its base model.")
    show = goal.ratio_limit.format if goal.ratio_limit else goal.measure.format
    figure = "selection ratio" if goal.ratio_limit else f"worst group's {goal.measure.name}"
    change = "" if goal.ratio_limit else f": {contest.change.worst_group.describe(goal.measure)}"
    if contest.verdict is Verdict.INCONCLUSIVE and contest.fewest < SMALL_GROUP:
        opening += (
            f" The smallest group, of size {contest.fewest}, makes the comparison uncertain: set "
            "such groups aside with min_group_size (--min-group-size)."
        )
    return (
        f"{opening} From {named(contest.first)} to {named(contest.last)}, the {figure} is "
        f"{show(contest.own)}, against {show(contest.base)}{change}. Overall accuracy differs by "
        f"{contest.change.accuracy.describe()}."
    )


def _advice(record: MonitorRecord, standing: Sequence[Alarm], outcome: Outcome) -> str:
    steps = []
    if broken := [alarm for alarm in standing if alarm.kind == "input"]:
        names = listed([*dict.fromkeys(repr(alarm.group) for alarm in broken)])
        steps.append(
            f"Find out what changed in {names}, and fix that first: do not fit again on a broken "
            "input. If the change is meant, start the baseline after it, or ignore the column."
        )
    if record.should_refit:
        steps.append(f"It is {'also ' * bool(broken)}time to fit again. {_refit(record, standing)}")
    if steps:
        return " ".join(steps)
    draw = "`rows_to_label` (--to-label) draws the rows whose outcomes would settle it soonest."
    if standing:
        return (
            "The decisions have shifted, which may only mean that other people are coming. Find "
            f"out whether that is expected. {draw * bool(record.pending and record.groups)}"
        )
    if record.pending and not record.ratio:
        need = (
            "Get outcomes before you act on the suspicion"
            if record.suspicions
            else "Run this again when the outcomes are in"
        )
        return f"{need}. {draw}"
    if record.suspicions:
        return "Look at the suspected groups. The next period's outcomes should settle them."
    if outcome is Outcome.PASS:
        return (
            "There is no sign that it is time to fit again. Run this again after the next period."
        )
    return (
        "Run this again after the next period. To set small groups aside, give min_group_size= "
        "(--min-group-size)."
    )


def _refit(record: MonitorRecord, standing: Sequence[Alarm]) -> str:
    starts = [alarm.since for alarm in standing if alarm.kind in ("figure", "limit")]
    first = min(
        map(record.periods.index, starts or [each.first for each in [record.against] if each])
    )
    complete = [period for period in record.periods[first:] if period not in record.pending]
    if not complete:
        return (
            f"First wait for the outcomes since {named(record.periods[first])}, or draw rows to "
            "label: those that have arrived are not a random sample."
        )
    which = " to ".join(dict.fromkeys(map(named, (complete[0], complete[-1]))))
    return (
        f"Repair the base model on the rows of {which}, and check the verdict. Leave out periods "
        "whose outcomes are pending. If that gains too little, train the base model again."
    )
