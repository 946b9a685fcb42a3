"""An audit in plain words, shared by the terminal and the page."""

from collections.abc import Sequence
from dataclasses import dataclass

from scipy import special

from worstgroup.core.columns import MODEL_LABELLED
from worstgroup.evaluation.audit import FEWEST_RANKED, AuditRecord, GroupAccuracy, LimitCheck
from worstgroup.evaluation.comparison import Change, Comparison, Verdict
from worstgroup.evaluation.intervals import TAIL
from worstgroup.report.units import Units, percent, span

_NAMED = 3
_WIDE_INTERVAL, _CLEARLY_MORE = 0.2, 0.01
SMALL_GROUP = 30  # rows
SELECTIVE_LABELS = (
    "Whether a row has a label depends on the model's decision, so figures that need labels do "
    "not hold for all rows. Audit a sample of both decisions whose outcomes are known."
)
NO_ALERTS_TO_COMPARE = (
    "Both models almost never predict the rare class at the assumed threshold of 0.5, so their "
    "decisions say little. Give the threshold that you would run them at, with threshold= "
    "(--threshold)."
)
CHOOSE_A_THRESHOLD = (
    "Give the threshold that you would run it at, with threshold= (--threshold), or a budget of "
    'alerts, with goal=Goal("sensitivity", max_alert_rate=...) (--goal sensitivity '
    "--max-alert-rate)."
)
_RESTS_ON_A_MODEL = (
    " The groups rest on a model's answers, whose mistakes hide gaps. Have a person answer for "
    "some of the same rows: `label` again, without the model."
)


@dataclass(frozen=True)
class Summary:
    """A headline, then short answers under their questions."""

    headline: str
    answers: dict[str, str]

    @property
    def brief(self) -> str:
        """For a `repr`, which shows a gain and so must show its cost."""
        return ". ".join([self.headline, *filter(None, [self.answers.get("Alerts")])])


def limit_words(check: LimitCheck) -> str:
    bound = f"{100 * check.bound:.3g}%"
    if check.figure is None:
        return f"There are no rows to measure {check.rate} on, against its limit of {bound}."
    standing = "within" if check.limit.slack(check.figure) >= 0 else "past"
    chance = ", which may be chance" if standing == "past" and not check.is_broken else ""
    return (
        f"The {check.rate} is {percent(check.figure)} (95% interval {span(check.interval)}), "
        f"{standing} its limit of {bound}{chance}."
    )


def summarise_audit(audit: AuditRecord) -> Summary:
    if not audit.has_labels:
        return _of_decisions(audit)
    headline, advice = _headline(audit), _advice(audit)
    answers = {
        "Who is failing": who_fails(audit),
        "Limits": " ".join(map(limit_words, audit.limits)),
    }
    if audit.against is not None and audit.change is not None:
        units, change = Units(audit.goal), audit.change
        headline = f"{str(audit.verdict).capitalize()}: {gain_and_cost(audit.against, audit)}"
        answers["What changed"] = (
            f"The {units.worst} changed by {units.change(change.worst_group)}. "
            f"{cost_words(audit.against, audit, change)}"
        )
        answers["Alerts"] = alert_words(audit.against, audit)
        advice = _on_new_model(audit, change)
    if audit.has_selective_labels:
        headline, advice = f"On the rows that have an outcome alone. {headline}", SELECTIVE_LABELS
    return qualified(headline, answers | {"What to do next": advice}, audit)


def _of_decisions(audit: AuditRecord) -> Summary:
    rates = [gap for gap in audit.gaps if gap.figure is not None and gap.interval is not None]
    ends = (end(rates, key=lambda gap: gap.figure or 0) for end in (min, max) if rates)
    named = [f"{percent(gap.figure)} for {gap.name} ({gap.size:,} rows)" for gap in ends]
    answers = {
        "Selection rates": f"They run from {' to '.join(named)}." if named else "",
        "Limits": " ".join(map(limit_words, audit.limits)),
        "What to do next": "With no labels, this does not show which decisions are right. Name "
        "the true classes for that, or gate on the gaps in selection rate.",
    }
    headline = f"{percent(audit.alert_rate)} of all rows are given {_positive(audit)}"
    return qualified(headline, answers, audit)


def _headline(audit: AuditRecord) -> str:
    units, worst = Units(audit.goal), _worst(audit)
    right = f"Right on {percent(audit.accuracy)} of all"
    if needs_threshold(audit):
        return f"{right} rows, but {rare_class_words(audit)}"
    if worst.size < FEWEST_RANKED:
        return f"{right} {audit.size:,} rows, and the groups are too small to rank"
    if audit.goal.metric != "accuracy":
        return f"The {units.worst} of any group is {units.figure(worst.accuracy)}"
    tied = len(_tied(audit))
    which = f"each of the {tied} worst groups" if tied > 1 else "the worst group"
    which = "every group" if tied == sum(g.counted for g in audit.groups) > 1 else which
    few = f" ({worst.size} rows)" if worst.size < SMALL_GROUP and tied == 1 else ""
    return f"{right} rows, and on {units.figure(worst.accuracy)} of {which}{few}"


def _advice(audit: AuditRecord) -> str:
    (low, high), gap = audit.worst_group_interval, _clear_gap(audit)
    if audit.broken_limits:
        return "The model is past a limit. Move its threshold, or repair it to this goal."
    if needs_threshold(audit):
        return f"This is a threshold to choose, and not a failing group. {CHOOSE_A_THRESHOLD}"
    if gap is not None:
        below, above = (f"{each.name} ({Units(audit.goal).figure(each.accuracy)})" for each in gap)
        return (
            f"The gap between {below} and {above} is more than chance. Try a repair on rows that "
            f"the model has not seen. {grouping_advice(audit)}"
        ).strip()
    if audit.goal.metric == "accuracy" and high < audit.accuracy_interval[0]:
        has_groups = any(group.attributes for group in audit.groups)
        inside = "No group is clearly below the rest of its class." if has_groups else ""
        more = grouping_advice(audit) or "Check other attributes too."
        return (
            f"{inside} The classes differ by more than chance, and a threshold trades one for "
            f"another: the method threshold finds it. {more}"
        ).strip()
    if high - low > _WIDE_INTERVAL:
        more = grouping_advice(audit) or "Gather more rows from the smallest groups before acting."
        return f"The interval is wide. {more}"
    rest = "the overall accuracy" if audit.goal.metric == "accuracy" else "another"
    return f"No group is clearly below {rest}. Check other attributes too."


def _clear_gap(audit: AuditRecord) -> tuple[GroupAccuracy, GroupAccuracy] | None:
    """The two groups of one class that are surest to differ, allowing for the number of groups."""
    counted = [group for group in audit.groups if group.counted]
    by_class: dict[object, list[GroupAccuracy]] = {}
    for group in counted:
        by_class.setdefault(group.label, []).append(group)
    # In standard errors of a difference, from intervals that each reach about two of their own.
    wanted = special.ndtri(TAIL / max(len(counted) - 1, 1)) / special.ndtri(TAIL)

    def sureness(pair: tuple[GroupAccuracy, GroupAccuracy]) -> float:
        (below, up), (above, down) = (
            (g.accuracy or 0, g.interval[1 - j]) for j, g in enumerate(pair)
        )
        return float((above - below) / (((up - below) ** 2 + (above - down) ** 2) ** 0.5 + 1e-12))

    pairs = [
        (min(peers, key=lambda g: g.interval[1]), max(peers, key=lambda g: g.interval[0]))
        for peers in by_class.values()
    ]
    clear = [pair for pair in pairs if sureness(pair) > wanted]
    return max(clear, key=lambda pair: pair[1].interval[0] - pair[0].interval[1], default=None)


def grouping_advice(audit: AuditRecord) -> str:
    """What would give groups that can be judged, if many or the worst of them are small."""
    known = [g for g in audit.groups if not g.set_aside and None not in g.attributes.values()]
    small = [group for group in known if group.size < SMALL_GROUP]
    if not small or (len(small) == len(known) and len(known[0].attributes) < 2):
        return ""
    opening = f"{len(small):,} of the {len(known):,} groups have fewer than {SMALL_GROUP} rows."
    if len(known[0].attributes) > 1 and len(small) >= _NAMED:
        return (
            f"{opening} Judge each attribute on its own, with grouping='separate' (--grouping "
            "separate), or merge rare values."
        )
    return (
        f"{opening} Merge rare values, or set such groups aside with "
        f"min_group_size={SMALL_GROUP} (--min-group-size {SMALL_GROUP})."
    )


def needs_threshold(audit: AuditRecord) -> bool:
    """Whether the model all but never gives its rare class, at a threshold that nobody chose."""
    rule, alerts = audit.rule, audit.alerts
    is_chosen = rule is not None and rule.threshold is not None and not rule.is_threshold_assumed
    return bool(alerts and alerts.misses_rare_class and not is_chosen and _has_even_groups(audit))


def compares_no_alerts(audit: AuditRecord) -> bool:
    """Two models that both miss their rare class decide alike, however well each ranks."""
    is_assumed = audit.rule is not None and audit.rule.is_threshold_assumed
    both = (
        each and each.alerts and each.alerts.misses_rare_class for each in (audit, audit.against)
    )
    return is_assumed and all(both)


def _has_even_groups(audit: AuditRecord) -> bool:
    """Not if some sizeable group has its rare class found, which makes the others a real gap."""
    assert audit.alerts is not None
    metric = "sensitivity" if audit.alerts.prevalence < 0.5 else "false_positive_rate"
    ends = (gap.interval for gap in audit.gaps if gap.metric == metric and gap.interval)
    return all(low < 0.5 if metric == "sensitivity" else high > 0.5 for low, high in ends)


def rare_class_words(audit: AuditRecord) -> str:
    alerts, rule = audit.alerts, audit.rule
    assert alerts is not None and rule is not None
    at = "" if rule.threshold is None else f"at a threshold of {rule.threshold:g} "
    if alerts.prevalence < 0.5:
        return (
            f"{at}the model predicts {_positive(audit)} for only {alerts.count:,} of "
            f"{audit.size:,} rows, where {alerts.cases:,} are that class"
        )
    return (
        f"{at}the model predicts {_positive(audit)} for all but {audit.size - alerts.count:,} of "
        f"{audit.size:,} rows, where {audit.size - alerts.cases:,} are not that class"
    )


def _on_new_model(audit: AuditRecord, change: Comparison) -> str:
    clear = [each for each in change.others if each.joint_interval and each.joint_interval[1] < 0]
    if compares_no_alerts(audit):
        return NO_ALERTS_TO_COMPARE
    advice = "Keep the earlier model, unless that is a trade that you mean to make."
    if audit.against and audit.against.broken_limits:
        advice = "But the earlier model is past a limit: move its threshold, and compare again."
    if worse := change.clear_losers or tuple(clear):
        return f"These groups clearly got worse: {named(worse, Units(audit.goal))}. {advice}"
    if worse := change.lost_classes() + change.lost_class_groups():
        return f"Recall clearly fell for {named(worse, Units())}. {advice}"
    if audit.broken_limits:
        return "The new model is past a limit. Move its threshold, and compare again."
    if audit.verdict is Verdict.WORSE:
        return "The worst group got worse. Keep the earlier model."
    least = min(change.groups, key=lambda group: group.interval[0])
    return (
        f"No group’s {Units(audit.goal).name} is shown to be worse. These rows leave the most "
        f"doubt for {least.name}: {Units(audit.goal).change(least)}."
    )


def subject(audit: AuditRecord, unit: str) -> str:
    if audit.goal.metric == "accuracy":
        return f"the worst {unit}"
    has_groups = any(group.attributes for group in audit.groups)
    return f"the {'worst group’s' if has_groups else 'overall'} {Units(audit.goal).name}"


def gain_and_cost(before: AuditRecord, after: AuditRecord, unit: str = "group") -> str:
    """For a headline, which never gives the one without the other."""
    units = Units(after.goal)
    old, new = (units.figure(each.worst_group_accuracy) for each in (before, after))
    parts = [f"{subject(after, unit)} {_went(old, new)}"]
    if (size := min(_worst(each).size for each in (before, after))) < SMALL_GROUP:
        parts[0] += f" (on as few as {size} rows)"
    if size < FEWEST_RANKED:
        parts = ["the groups are too small to rank"]
    parts.append(f"accuracy {_went(percent(before.accuracy), percent(after.accuracy))}")
    if before.alerts and after.alerts:
        parts.append(f"alerts {_went(f'{before.alerts.count:,}', f'{after.alerts.count:,}')}")
    parts[1:] = [part.replace(" went", "", 1) if "went" in parts[0] else part for part in parts[1:]]
    return f"{', '.join(parts[:-1])}, and {parts[-1]}"


def _went(old: str, new: str) -> str:
    return f"stayed at {old}" if old == new else f"went from {old} to {new}"


def alert_words(before: AuditRecord, after: AuditRecord) -> str:
    old, new, rule = before.alerts, after.alerts, before.rule
    if old is None or new is None or rule is None:
        return ""
    at = ""
    if rule.threshold is not None:
        at = f"The original model runs at a threshold of {rule.threshold:g}"
        at += ", which was assumed. " if rule.is_threshold_assumed else ". "
    return (
        f"An alert is a prediction of {_positive(after)}. {at}Of {after.size:,} rows, alerts "
        f"{_went(f'{old.count:,}', f'{new.count:,}')}, their precision "
        f"{_went(percent(old.precision), percent(new.precision))}, and the cases found "
        f"{_went(f'{old.found:,}', f'{new.found:,}')} of {new.cases:,}."
        + (" The counts are of rows, and the shares are weighted." if new.is_weighted else "")
    )


def _positive(audit: AuditRecord) -> str:
    return "the positive class" if audit.rule is None else f"the class {audit.rule.positive!r}"


def qualified(headline: str, answers: dict[str, str], audit: AuditRecord) -> Summary:
    """Without the empty answers, and with a caution if a model gave the groups."""
    answers = {question: text for question, text in answers.items() if text}
    if not any(
        name.endswith(MODEL_LABELLED) for group in audit.groups for name in group.attributes
    ):
        return Summary(headline, answers)
    advice = {"What to do next": answers["What to do next"] + _RESTS_ON_A_MODEL}
    return Summary(f"{headline}, going by model-labelled groups", answers | advice)


def who_fails(audit: AuditRecord) -> str:
    units, worst, tied = Units(audit.goal), _worst(audit), _tied(audit)
    figure = units.described(worst.accuracy)
    text = f"{worst.name} ({worst.size:,} rows), with {figure}"
    text += f" (95% interval {units.span(worst.interval)})."
    near = [
        group
        for group in audit.groups
        if group.counted and group is not worst and (group.accuracy or 0) <= worst.interval[1]
    ]
    if len(tied) > 1:
        text = f"{len(tied):,} groups tie, with {figure}: {listed([g.name for g in tied])}."
    elif near:
        rivals = listed([group.name for group in sorted(near, key=lambda g: g.accuracy or 0)])
        text += f" It is not clearly below: {rivals}."
    if needs_threshold(audit):
        text = f"The rare class is missed in every group. The lowest: {text}"
    if tiny := [group.name for group in audit.groups if group.is_unjudged and group.size]:
        text += f" Groups of one or two rows are not ranked: {listed(tiny)}."
    if audit.invalid_answers:
        text += f" {audit.invalid_answers:,} predictions are no class, and count as wrong."
    return text


def _worst(audit: AuditRecord) -> GroupAccuracy:
    return next(g for g in audit.groups if g.counted and g.name == audit.worst_group)


def _tied(audit: AuditRecord) -> list[GroupAccuracy]:
    lowest = audit.worst_group_accuracy + 1e-9
    return [g for g in audit.groups if g.counted and (g.accuracy or 0) <= lowest]


def cost_words(before: AuditRecord, after: AuditRecord, change: Comparison) -> str:
    old, new = percent(before.accuracy), percent(after.accuracy)
    text = f"Plain accuracy {_went(old, new)}: {Units().change(change.accuracy)}."
    if weighted := weighted_loss(before, after):
        text += f" Accuracy went {weighted}."
    if (both := auroc(before, after)) is not None:
        text += f" AUROC {_went(*(f'{each:.3f}' for each in both))}."
    others = (each for each in change.other_class_groups if each.interval[1] < 0)
    if fallen := tuple(sorted(others, key=lambda each: each.difference)):
        text += f" Recall fell for {named(fallen, Units())}."
    if not change.losers:
        return f"{text} No group’s {Units(after.goal).name} got worse."
    return f"{text} Groups that lost: {named(change.losers, Units(after.goal))}."


def weighted_loss(before: AuditRecord, after: AuditRecord) -> str:
    """Where the test rows hold more of the small groups than real data does, this is the cost."""
    old, new = before.train_weighted_accuracy, after.train_weighted_accuracy
    if old is None or new is None or after.goal.metric != "accuracy":
        return ""
    if new - old > min(after.accuracy - before.accuracy, 0) - _CLEARLY_MORE:
        return ""
    return (
        f"from {percent(old)} to {percent(new)} with the groups as common as in the training rows"
    )


def named(losers: tuple[Change, ...], units: Units) -> str:
    return listed([f"{loser.name} ({units.signed(loser.difference)})" for loser in losers])


def listed(names: Sequence[str]) -> str:
    more = len(names) - _NAMED
    return "; ".join([*names[:_NAMED], *([f"and {more:,} more"] if more > 0 else [])])


def auroc(before: AuditRecord, after: AuditRecord) -> tuple[float, float] | None:
    old, new = (
        audit.score_metrics[0].auroc if audit.score_metrics else None for audit in (before, after)
    )
    return None if old is None or new is None else (old, new)
