"""A result in plain words, and the sentences about audits that results share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import hypot

from scipy import special

from worstgroup.core.columns import MODEL_LABELLED
from worstgroup.core.errors import listing
from worstgroup.core.groups import AS_IDENTITIES, is_yes_or_no
from worstgroup.core.metric import Metric
from worstgroup.evaluation.audit import FEWEST_RANKED, AuditRecord, GroupResult, LimitCheck
from worstgroup.evaluation.comparison import Change, Comparison, Verdict
from worstgroup.evaluation.formatting import SHARE, percent, ratio_span, span
from worstgroup.evaluation.gate import NO_ALERTS_TO_COMPARE, SELECTIVE_LABELS
from worstgroup.evaluation.identity_aucs import AUC_HEADINGS
from worstgroup.evaluation.intervals import TAIL
from worstgroup.evaluation.proxies import ASSUMPTION
from worstgroup.report.tables import auc_cell

_NAMED = 3
_WIDE_INTERVAL, _CLEARLY_MORE = 0.2, 0.01
SMALL_GROUP = 30  # rows
_count = "{:,}".format
CHOOSE_A_THRESHOLD = (
    "Give the threshold that you would run it at, with threshold= (--threshold), or a budget of "
    'alerts, with `goal=Goal("sensitivity", max_alert_rate=...)` (--goal sensitivity '
    "--max-alert-rate)."
)
_RESTS_ON_A_MODEL = (
    " The groups rest on a model's answers, whose mistakes hide gaps. Have a person answer for "
    "some of the same rows: run `label` again, without the model."
)
_RESTS_ON_A_PROXY = (
    "To do without that assumption, which a repair fitted on the proxy can break, give true values "
    "for a random sample, with known= (--proxy-known): `label` can draw one."
)


@dataclass
class Summary:
    """A `headline`, short `answers` under their questions, `notes`, and any `warnings`."""

    headline: str
    answers: dict[str, str]
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()

    def __post_init__(self) -> None:
        self.answers = {
            question: text.strip() for question, text in self.answers.items() if text.strip()
        }


def summarise_audit(audit: AuditRecord) -> Summary:
    if not audit.has_labels:
        return _of_decisions(audit)
    headline, advice = _headline(audit), _advice(audit)
    limits = " ".join(str(check) for check in audit.limits if check is not audit.ratio)
    answers = {"Who is failing": who_fails(audit), "Ranking": auc_words(audit), "Limits": limits}
    if audit.against is not None and audit.change is not None:
        change = audit.change
        headline = f"{str(audit.verdict).capitalize()}: {gain_and_cost(audit.against, audit)}"
        answers["What changed"] = (
            f"{change_words(audit, change)} {cost_words(audit.against, audit, change)}"
        )
        answers["Alerts"] = alert_words(audit.against, audit)
        advice = advice if audit.ratio else _on_new_model(audit, change)
    if audit.has_selective_labels:
        headline, advice = f"On the rows that have an outcome alone. {headline}", SELECTIVE_LABELS
    advice = " ".join([*(note for note in audit.notes if note.kind == "rows-waiting"), advice])
    return qualified(Summary(headline, answers | {"What to do next": advice}, audit.notes), audit)


def _of_decisions(audit: AuditRecord) -> Summary:
    rates = [gap for gap in audit.gaps if gap.figure is not None and gap.interval is not None]
    ends = (end(rates, key=lambda gap: gap.figure or 0) for end in (min, max) if rates)
    named = [f"{percent(gap.figure)} for {gap.name} ({gap.size:,} rows)" for gap in ends]
    answers = {
        "Selection rates": f"They run from {' to '.join(named)}." if named else "",
        "Limits": " ".join(map(str, audit.limits)),
        "What to do next": "With no labels, this does not show which decisions are right. Name "
        "the true classes for that, or gate on the gaps in selection rate.",
    }
    headline = f"{percent(audit.alert_rate)} of all rows are given {_positive(audit)}"
    if audit.ratio:
        headline = f"{answers.pop('Limits')} {headline}"
        answers["What to do next"] = _on_ratio(audit, audit.ratio)
    return qualified(Summary(headline, answers, audit.notes), audit)


def _headline(audit: AuditRecord) -> str:
    metric, worst = audit.goal.measure, _worst(audit)
    right = f"Right on {percent(audit.accuracy)} of all"
    figure = " to ".join(map(metric.format, worst.range or [worst.value]))
    if needs_threshold(audit):
        return f"{right} rows, but {rare_class_words(audit)}"
    if audit.ratio:
        return f"{audit.ratio} The model is right on {percent(audit.accuracy)} of all rows"
    if worst.size < FEWEST_RANKED:
        return f"{right} {audit.size:,} rows, and the groups are too small to rank"
    if not metric.is_per_class:
        few = f", on only {worst.size} rows" if worst.size < SMALL_GROUP else ""
        return f"The {metric.worst} of any group is {figure}{few}"
    tied = len(_tied(audit))
    which = f"each of the {tied} worst groups" if tied > 1 else "the worst group"
    which = "every group" if tied == len(audit.counted_groups) > 1 else which
    few = f" ({worst.size} rows)" if worst.size < SMALL_GROUP and tied == 1 else ""
    return f"{right} rows, and on {figure} of {which}{few}"


def _advice(audit: AuditRecord) -> str:
    (low, high), metric = audit.worst_group_interval, audit.goal.measure
    if audit.ratio and not needs_threshold(audit):
        return _on_ratio(audit, audit.ratio)
    if audit.broken_limits and not audit.ratio:
        return "The model exceeds a limit. Move its threshold, or repair it to this goal."
    if needs_threshold(audit):
        return f"This is a threshold to choose, and not a failing group. {CHOOSE_A_THRESHOLD}"
    if gap := _clear_gap(audit):
        worse, better = (f"{group.name} ({metric.format(group.value)})" for group in gap)
        return (
            f"The gap between {worse} and {better} is too large to be chance. Try a repair on "
            "rows that "
            f"the model has not seen. {grouping_advice(audit)}"
        )
    if metric.is_per_class and high < audit.accuracy_interval[0]:
        has_groups = any(group.attributes for group in audit.groups)
        inside = "No group is clearly below the rest of its class." if has_groups else ""
        more = grouping_advice(audit) or "Check other attributes too."
        return (
            f"{inside} The classes differ by more than chance, and a threshold trades one for "
            f"another. A repair with method='threshold' (--method threshold) finds it. {more}"
        )
    if high - low > _WIDE_INTERVAL * metric.scale:
        more = grouping_advice(audit) or f"Gather more {_scarce(audit)} before acting."
        return f"The interval is wide. {more}"
    rest = "the overall accuracy" if metric.is_per_class else "another"
    return f"No group is clearly {metric.worse} {rest}. Check other attributes too."


def _on_ratio(audit: AuditRecord, ratio: LimitCheck) -> str:
    if ratio.is_broken:
        return "Look for a less discriminatory model: repair this one to the same goal."
    return "Check other attributes too." if ratio.is_shown_met else ratio_doubt(audit)


def ratio_doubt(audit: AuditRecord) -> str:
    """What to do when the rows neither confirm a goal's ratio nor refute it."""
    more = grouping_advice(audit) or f"More {_scarce(audit)} would narrow the interval."
    return f"These rows neither confirm the ratio nor refute it, so do not report it as met. {more}"


def _scarce(audit: AuditRecord) -> str:
    return "true values of the attribute" if _is_by_proxy(audit) else "rows of the smallest groups"


def _is_by_proxy(audit: AuditRecord) -> bool:
    return any(note.kind in ("proxy", "proxy-range") for note in audit.notes)


def change_words(after: AuditRecord, change: Comparison) -> str:
    """The change that the verdict is on."""
    if (ratio := change.ratio) is None:
        metric = after.goal.measure
        return f"The {metric.worst} changed by {change.worst_group.describe(metric)}."
    interval = " to ".join(f"{end:+.3f}" for end in ratio.interval)
    text = f"The {ratio.name} changed by {ratio.difference:+.3f} (95% interval {interval})."
    return text if after.four_fifths else str(after.ratio)


def _clear_gap(audit: AuditRecord) -> list[GroupResult]:
    """The two groups of one class that are surest to differ, the worse first, if any clearly do."""
    by_class: dict[object, list[GroupResult]] = {}
    for group in audit.counted_groups:
        by_class.setdefault(group.label, []).append(group)
    # In standard errors of a difference, from intervals that each reach about two of their own.
    wanted = special.ndtri(TAIL / max(len(audit.counted_groups) - 1, 1)) / special.ndtri(TAIL)
    clear = []
    for peers in by_class.values():
        low, high = min(peers, key=lambda g: g.interval[1]), max(peers, key=lambda g: g.interval[0])
        below, above = low.value or 0, high.value or 0
        if above - below > wanted * hypot(low.interval[1] - below, above - high.interval[0]):
            clear.append([low, high])
    surest = max(clear, key=lambda pair: pair[1].interval[0] - pair[0].interval[1], default=[])
    return sorted(surest, key=audit.worst_first)


def grouping_advice(audit: AuditRecord) -> str:
    """What would give groups that can be judged, if many or the worst of them are small."""
    known = [g for g in audit.groups if not g.set_aside and None not in g.attributes.values()]
    small = [group for group in known if group.size < SMALL_GROUP]
    if not small or (len(small) == len(known) and len(known[0].attributes) < 2):
        return ""
    opening = f"{len(small):,} of the {len(known):,} groups have fewer than {SMALL_GROUP} rows."
    values = {value for group in known for value in group.attributes.values()}
    if len(known[0].attributes) > _NAMED and is_yes_or_no(values):
        return f"{opening} {AS_IDENTITIES}"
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
    if alerts is None or not alerts.misses_rare_class or is_chosen:
        return False
    # If some sizeable group has its rare class found, the others are a real gap.
    metric = "sensitivity" if alerts.prevalence < 0.5 else "false_positive_rate"
    ends = (gap.interval for gap in audit.gaps if gap.metric == metric and gap.interval)
    return all(low < 0.5 if metric == "sensitivity" else high > 0.5 for low, high in ends)


def rare_class_words(audit: AuditRecord) -> str:
    alerts, rule = audit.alerts, audit.rule
    assert alerts is not None and rule is not None
    at = "" if rule.threshold is None else f"at a threshold of {rule.threshold:g} "
    given = f"only {alerts.count:,} of {audit.size:,} rows, where {alerts.cases:,} are"
    if alerts.prevalence >= 0.5:
        others, cases = audit.size - alerts.count, audit.size - alerts.cases
        given = f"all but {others:,} of {audit.size:,} rows, where {cases:,} are not"
    return f"{at}the model predicts {_positive(audit)} for {given} that class"


def _on_new_model(audit: AuditRecord, change: Comparison) -> str:
    metric = audit.goal.measure
    if audit.compares_no_alerts:
        return NO_ALERTS_TO_COMPARE
    advice = "Keep the earlier model, unless that is a trade that you mean to make."
    if audit.against and audit.against.broken_limits:
        advice = "But the earlier model exceeds a limit: move its threshold, and compare again."
    if worse := change.clear_losers or list(filter(Change.is_clear_loss, change.others)):
        return f"These groups clearly got worse: {_named(worse, metric)}. {advice}"
    if worse := change.lost_classes() + change.lost_class_groups():
        return f"Recall clearly fell for {_named(worse)}. {advice}"
    if audit.broken_limits:
        return "The new model exceeds a limit. Move its threshold, and compare again."
    if audit.verdict is Verdict.WORSE:
        return "The worst group got worse. Keep the earlier model."
    least = min(change.groups, key=lambda group: group.least_gain)
    return (
        f"No group’s {metric.name} is shown to be worse. These rows leave the most "
        f"doubt for {least.name}: {least.describe(metric)}."
    )


def subject(audit: AuditRecord, unit: str) -> str:
    """What the worst figure is of, as in 'the worst class' or 'the overall sensitivity'."""
    if audit.goal.measure.is_per_class:
        return f"the worst {unit}"
    has_groups = any(group.attributes for group in audit.groups)
    return f"the {'worst group’s' if has_groups else 'overall'} {audit.goal.measure.name}"


def gain_and_cost(before: AuditRecord, after: AuditRecord, unit: str = "group") -> str:
    """The gain beside its cost, since a headline never gives the one without the other."""
    if before.ratio and after.ratio:
        accuracy = f"accuracy {_went(before.accuracy, after.accuracy)}"
        if after.ratio.figure is None:
            return f"the {after.ratio.rate} could not be measured, and {accuracy}"
        was = before.ratio.shown
        return f"the {after.ratio.rate} went from {was} to {after.ratio.finding}, and {accuracy}"
    worst = _went(before.worst_group_value, after.worst_group_value, after.goal.measure.format)
    parts = [f"{subject(after, unit)} {worst}"]
    if (size := min(_worst(each).size for each in (before, after))) < SMALL_GROUP:
        parts[0] += f" (on as few as {size} rows)"
    if size < FEWEST_RANKED:
        parts = ["the groups are too small to rank"]
    parts.append(f"accuracy {_went(before.accuracy, after.accuracy)}")
    if before.alerts and after.alerts:
        parts.append(f"alerts {_went(before.alerts.count, after.alerts.count, _count)}")
    parts[1:] = [part.replace(" went", "", 1) if "went" in parts[0] else part for part in parts[1:]]
    return f"{', '.join(parts[:-1])}, and {parts[-1]}"


def _went(before: float | None, after: float | None, show: Callable[..., str] = percent) -> str:
    old, new = show(before), show(after)
    return f"stayed at {old}" if old == new else f"went from {old} to {new}"


def alert_words(before: AuditRecord, after: AuditRecord) -> str:
    old, new, rule = before.alerts, after.alerts, before.rule
    if old is None or new is None or rule is None:
        return ""
    at = ""
    if rule.threshold is not None:
        at = f"The original model runs at a threshold of {rule.threshold:g}"
        at += ", which was assumed" if rule.is_threshold_assumed else ""
        at += ", and alerts on the scores below it. " if rule.is_below else ". "
    return (
        f"An alert is a prediction of {_positive(after)}. {at}Of {after.size:,} rows, alerts "
        f"{_went(old.count, new.count, _count)}, their precision "
        f"{_went(old.precision, new.precision)}, and the cases found "
        f"{_went(old.found, new.found, _count)} of {new.cases:,}."
        + (" The counts are of rows, and the shares are weighted." if new.is_weighted else "")
    )


def predicted(label: str | None, audit: AuditRecord | None) -> str:
    """What the model predicts, for the head of a page."""
    rule = audit and audit.rule
    labels = [g.label for g in (audit.groups if audit else ()) if g.label is not None]
    what = "The model predicts " + (f"the column {label!r}" if label else "a class for each row")
    if rule:
        return f"{what}: {rule.positive!r}, which is the positive class, or {rule.negative!r}."
    return f"{what}: one of {listing(dict.fromkeys(labels), 8)}." if labels else f"{what}."


def _positive(audit: AuditRecord) -> str:
    return "the positive class" if audit.rule is None else f"the class {audit.rule.positive!r}"


def qualified(summary: Summary, audit: AuditRecord) -> Summary:
    """The summary, with a caution if a model or a proxy alone gave the audit's groups."""
    if audit.has_ranges:
        summary.headline += ", based on probabilities alone"
        advice = summary.answers.pop("What to do next")
        summary.answers["How far to trust it"] = f"{_range_words(audit)} {ASSUMPTION}".strip()
        summary.answers["What to do next"] = f"{advice} {_RESTS_ON_A_PROXY}"
    if any(name.endswith(MODEL_LABELLED) for group in audit.groups for name in group.attributes):
        summary.headline += ", based on model-labelled groups"
        summary.answers["What to do next"] += _RESTS_ON_A_MODEL
    return summary


def _range_words(audit: AuditRecord) -> str:
    found = [
        f"{ratio_span(each.range)} for the four-fifths ratio of {each.attribute}"
        for each in audit.four_fifths
        if each.range
    ]
    if audit.worst_group_range and not audit.ratio:
        found.insert(0, f"{span(audit.worst_group_range, audit.goal.measure)} for the worst group")
    return f"With no true values, two estimators give {', and '.join(found)}." if found else ""


def who_fails(audit: AuditRecord) -> str:
    return _least_selected(audit) if audit.ratio and audit.four_fifths else _worst_words(audit)


def _least_selected(audit: AuditRecord) -> str:
    found = min(audit.four_fifths, key=lambda each: each.ratio)
    own = found.attribute, "selection_rate"
    gaps = {gap.value: gap for gap in audit.gaps if (gap.attribute, gap.metric) == own}
    low, high = (
        f"{percent(gap.figure)} of {gap.name} ({gap.size:,} rows)"
        for gap in (gaps[found.lowest], gaps[found.highest])
    )
    return f"The model gives {_positive(audit)} to {low}, and to {high}."


def _worst_words(audit: AuditRecord) -> str:
    metric, worst, tied = audit.goal.measure, _worst(audit), _tied(audit)
    figure, best_case = metric.describe(worst.value), max(map(metric.score, worst.interval))
    figure += f", in a range of {span(worst.range, metric)}" if worst.range else ""
    text = f"{worst.name} ({worst.size:,} rows), with {figure}"
    if worst.is_estimated:
        basis = "a proxy" if _is_by_proxy(audit) else f"a sample of {worst.size:,} of its rows"
        text = f"{worst.name}, with {figure}, as estimated from {basis}"
    text += f" (95% interval {span(worst.interval, metric)})."
    if len(tied) > 1:
        text = f"{len(tied):,} groups tie, with {figure}: {listed([g.name for g in tied])}."
    elif near := [g for g in _as_bad_as(audit, best_case) if g is not worst]:
        rivals = listed([group.name for group in sorted(near, key=audit.worst_first)])
        text += f" These groups may be as bad: {rivals}."
    if worst.size < FEWEST_RANKED:
        text = f"No group is clearly worst. The worst figure is that of {text}"
    if needs_threshold(audit):
        text = f"The rare class is missed in every group. The worst: {text}"
    if tiny := [group.name for group in audit.groups if group.is_unjudged and group.size]:
        text += f" Groups of one or two rows are not ranked: {listed(tiny)}."
    if audit.invalid_answers:
        text += f" {audit.invalid_answers:,} predictions are not a class, and count as wrong."
    return text


def _worst(audit: AuditRecord) -> GroupResult:
    return next(group for group in audit.counted_groups if group.name == audit.worst_group)


def _tied(audit: AuditRecord) -> list[GroupResult]:
    return _as_bad_as(audit, audit.goal.measure.score(audit.worst_group_value) + 1e-9)


def _as_bad_as(audit: AuditRecord, score: float) -> list[GroupResult]:
    return [g for g in audit.counted_groups if audit.goal.measure.score(g.value or 0) <= score]


def auc_words(*audits: AuditRecord) -> str:
    """For identities: the first model's clearest weakness in ranking, and what became of it."""
    lines = [line for line in zip(*(a.aucs for a in audits), strict=False) if line[0].is_identity]
    line = min(lines, key=lambda each: each[0].weakest, default=None)
    if line is None or line[0].figure(kind := line[0].weakest[1])[0] is None:
        return ""
    figures = " before, and ".join(str(auc_cell(*each.figure(kind))) for each in line)
    after = " after" * (len(line) > 1)
    return (
        f"The one that is most clearly low is the {AUC_HEADINGS[kind]} of {line[0].name}: "
        f"{figures}{after}."
    )


def cost_words(before: AuditRecord, after: AuditRecord, change: Comparison) -> str:
    text = (
        f"Overall accuracy {_went(before.accuracy, after.accuracy)}: {change.accuracy.describe()}."
    )
    metric, unranked = after.goal.measure, _unranked_losers(before, after)
    if not (metric.is_per_class or after.ratio) and change.others:
        text += f" Overall {metric.name} changed by {change.others[0].describe(metric)}."
    if weighted := weighted_loss(before, after):
        text += f" Accuracy went {weighted}."
    if (both := auroc(before, after)) is not None:
        text += f" AUROC {_went(*both, '{:.3f}'.format)}."
    others = (each for each in change.other_class_groups if each.interval[1] < 0)
    if fallen := sorted(others, key=lambda each: each.gain):
        text += f" More rows of the other class are now wrong: accuracy fell for {_named(fallen)}."
    if after.ratio:
        rates = _went(before.alert_rate, after.alert_rate)
        fallen_rates = f" It fell for {_named(change.losers)}." if change.losers else ""
        return f"{text} The overall selection rate {rates}.{fallen_rates}"
    if change.losers:
        text += f" Groups that lost: {_named(change.losers, metric)}."
    elif any(group.size < SMALL_GROUP for group in after.counted_groups):
        text += f" No ranked group’s {metric.name} got worse, but some are too small to tell."
    else:
        text += f" No {'ranked ' * bool(unranked)}group’s {metric.name} got worse."
    return f"{text} Unranked groups that lost: {listed(unranked)}." if unranked else text


def _unranked_losers(before: AuditRecord, after: AuditRecord) -> list[str]:
    score, ranked = after.goal.measure.score, {group.name for group in after.counted_groups}
    old = {group.name: group.value for group in before.groups if group.name not in ranked}
    return [
        group.name
        for group in after.groups
        if (was := old.get(group.name)) is not None
        and group.value is not None
        and score(group.value) < score(was)
    ]


def weighted_loss(before: AuditRecord, after: AuditRecord) -> str:
    """The loss at the training shares, if test rows that are rich in small groups hide it."""
    old, new = before.train_weighted_accuracy, after.train_weighted_accuracy
    if old is None or new is None or not after.goal.measure.is_per_class:
        return ""
    if new - old > min(after.accuracy - before.accuracy, 0) - _CLEARLY_MORE:
        return ""
    return (
        f"from {percent(old)} to {percent(new)} with the groups as common as in the training rows"
    )


def _named(changes: Iterable[Change], metric: Metric = SHARE) -> str:
    return listed(
        [f"{c.name} ({metric.format_difference(c.difference, unit=False)})" for c in changes]
    )


def listed(names: Sequence[str]) -> str:
    more = len(names) - _NAMED
    return "; ".join([*names[:_NAMED], *([f"and {more:,} more"] if more > 0 else [])])


def auroc(before: AuditRecord, after: AuditRecord) -> tuple[float, float] | None:
    old, new = (
        audit.score_metrics[0].auroc if audit.score_metrics else None for audit in (before, after)
    )
    return None if old is None or new is None else (old, new)
