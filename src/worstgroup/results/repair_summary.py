"""A repair in plain words: what it gained, and what it cost."""

from worstgroup.evaluation.audit import AuditRecord
from worstgroup.evaluation.comparison import Comparison, Verdict
from worstgroup.evaluation.formatting import percent
from worstgroup.report.summary import (
    SMALL_GROUP,
    Summary,
    alert_words,
    auc_words,
    change_words,
    cost_words,
    gain_and_cost,
    listed,
    qualified,
    rare_class_words,
    subject,
    who_fails,
)
from worstgroup.results.repair_advice import lacks_threshold, next_step, shift_words
from worstgroup.results.repair_record import RepairRecord
from worstgroup.results.repair_review import (
    review_answers,
    review_headline,
)

_NAMED = 3


def summarise_repair(record: RepairRecord) -> Summary:
    before, after, change = record.before, record.after, record.change
    if before is None or after is None or change is None:
        return _not_assessed(record)
    unit = "class" if record.judged_on == "classes" else "group"
    is_kept = record.selection.chosen.source == "original"
    headline = f"{record.verdict.capitalize()}: {gain_and_cost(before, after, unit)}"
    if is_kept:
        whose = subject(after, unit).replace("the", "its", 1)
        old = after.goal.measure.format(before.worst_group_value)
        headline = f"The original model was kept: {whose} stays at {old}"
        if after.ratio and after.ratio.figure is not None:
            headline = (
                f"The original model was kept: its {after.ratio.rate} is {after.ratio.finding}"
            )
    if record.review:
        headline = review_headline(record, record.review, after, unit)
    if lacks_threshold(record):
        headline = f"Choose a threshold first: {rare_class_words(before)}."
        headline += " The original model was kept" if is_kept else ""
        headline += "" if is_kept else f" With the repair, {gain_and_cost(before, after, unit)}"
    if (unmet := record.selection.unmet) and not unmet.is_uncertain:
        headline = f"No candidate meets a limit. {headline}"
    advice = next_step(record, before, after, change)
    if waiting := next(
        (note for note in record.notes if getattr(note, "kind", "") == "rows-waiting"), None
    ):
        is_decided = record.verdict is not Verdict.INCONCLUSIVE and record.judged_on == "groups"
        advice = f"{waiting} {advice}" if is_decided else waiting
    answers = {
        "Who was failing": who_fails(before),
        "What was done": _what_was_done(record),
        "Did it help": _did_it_help(record, after, change),
        "Limits": " ".join(
            f"{new} The original model’s is {percent(old.figure)}."
            for old, new in zip(before.limits, after.limits, strict=True)
            if new is not after.ratio
        ),
        "Ranking": auc_words(before) if is_kept else auc_words(before, after),
        "What it cost": "" if is_kept else cost_words(before, after, change),
        "Alerts": ""
        if after.ratio
        else f"{alert_words(before, after)} {_same_alerts(record, unit)}",
        "Limit on cost": _without_limit(record, unit),
        "Proxies": _proxies(record),
        "Suspected groups": _suspected(record),
    }
    if record.review:
        answers |= review_answers(record, record.review, after) | {
            "Alerts": "",
            "Limit on cost": "",
        }
        alone = gain_and_cost(before, after, unit)
        answers["Without reviewers"] = f"{alone[0].upper()}{alone[1:]}."
    answers["What to do next"] = advice
    return qualified(Summary(headline, answers, record.notes, record.warnings), after)


def _not_assessed(record: RepairRecord) -> Summary:
    original, chosen = record.selection.original, record.selection.chosen
    answers = {
        "What was done": _what_was_done(record),
        "What it cost": "On the rows that chose it, overall accuracy went from "
        f"{percent(original.accuracy)} to {percent(chosen.accuracy)}.",
        "What to do next": "Audit the result on rows that neither the model nor the repair has "
        "seen, before you rely on it.",
    }
    why = "" if record.after else ": there were no test rows"
    return Summary(f"Not assessed{why}", answers, record.notes, record.warnings)


def _what_was_done(record: RepairRecord) -> str:
    if "selection" not in record.seen:
        return "Nothing was fitted, for the reason that the warning gives."
    selection = record.selection
    what = {
        "original": "No candidate beat the original model",
        "threshold": f"{shift_words(record).capitalize()} was chosen",
        "method": f"A correction by the method {record.method} was chosen",
    }[selection.chosen.source]
    rows = sum(record.seen["selection"].rows.values())
    text = f"{what}, as judged by the {selection.rule} on {rows:,} held-out rows."
    if ratio := selection.goal.ratio_limit:
        text = f"{_ratio_choice(record)}, as judged by the {ratio.rate} on {rows:,} held-out rows."
    if selection.taken is not None:
        what = {
            "original": "the original model",
            "threshold": "a shift of the class thresholds",
            "method": f"a correction by the method {record.method}",
        }[selection.chosen.source]
        text = f"Point {selection.taken} of the frontier was taken, as you asked. It is {what}."
    if selection.chosen.source == "threshold":
        text += " Its predictions and exports already include that shift."
    if budget := selection.goal.max_review_rate:
        text += f" The rows to review were chosen with it, on a budget of {100 * budget:.3g}%."
    if record.columns and (selection.chosen.source == "method" or budget):
        text += f" It needs the score and these columns to predict: {listed(record.columns)}."
    if record.assumes_unseen_rows:
        text += " These figures assume that the model was not trained on any of these rows."
    return text


def _ratio_choice(record: RepairRecord) -> str:
    selection, method = record.selection, f"correction by the method {record.method}"
    if selection.chosen.source != "method":
        return (
            "No candidate came nearer" if selection.unmet else "The model seemed to need no change"
        )
    which = f"most accurate {method} that reaches the ratio"
    which = f"{method} that comes nearest" if selection.unmet else which
    return f"The {which} at the model’s own selection rate was chosen"


def _did_it_help(record: RepairRecord, after: AuditRecord, change: Comparison) -> str:
    metric, source = after.goal.measure, record.selection.chosen.source
    if source == "original":
        text = "Nothing changed."
    elif after.ratio:
        return f"{change_words(after, change)} {who_fails(after) if after.four_fifths else ''}"
    else:
        text = f"{change_words(after, change)} The worst is now {after.worst_group}."
    if (shift := record.threshold_shift) is not None and source == "method":
        text += (
            f" Shifting thresholds alone gives {metric.format(shift.worst_group_value)}, at an "
            f"accuracy of {percent(shift.accuracy)}."
        )
    if record.judged_on == "classes":
        text += (
            " With no attributes, only classes were judged: a group inside one may differ."
            if metric.is_per_class
            else " With no attributes, all rows were judged together: a group may differ."
        )
    return text


def _same_alerts(record: RepairRecord, unit: str) -> str:
    same = record.same_alerts
    if same is None or same.alerts is None or same.rule is None:
        return ""
    at = "" if same.rule.threshold is None else f" ({same.rule.threshold:.4g})"
    figure = same.goal.measure.format(same.worst_group_value)
    return (
        f"One threshold{at} with {same.alerts.count:,} alerts finds {same.alerts.found:,}, and "
        f"puts {subject(same, unit)} at {figure}."
    )


def _without_limit(record: RepairRecord, unit: str) -> str:
    lifted, drop = record.without_limit, record.selection.max_overall_drop
    if drop is None:
        return ""
    metric = record.selection.goal.measure
    points = f"{100 * drop:g} points"
    limit = f"The overall {metric.name} may be at most {points} worse than a single threshold’s"
    if metric.costs_accuracy:
        limit = f"The repair may give up {points} of overall accuracy"
    if lifted is None:
        return f"{limit}, and lifting that limit would buy nothing."
    alerts = "" if lifted.alerts is None else f" and {lifted.alerts.count:,} alerts"
    figure = f"{subject(lifted, unit)} would be {metric.format(lifted.worst_group_value)}"
    if (fewest := min((g.size for g in lifted.counted_groups), default=0)) < SMALL_GROUP:
        figure += f" (on as few as {fewest:,} rows)"
    if lifted.ratio:
        figure = (
            f"the {lifted.ratio.rate} would be {lifted.ratio.limit.format(lifted.ratio.figure)}"
        )
    return (
        f"{limit}. Without that limit, by max_accuracy_drop='any' (--max-accuracy-drop "
        f"any), {figure}, "
        f"with an accuracy of {percent(lifted.accuracy)}{alerts}."
    )


def _proxies(record: RepairRecord) -> str:
    if not record.proxies:
        return ""
    uses = [
        ("as a whole it" if each.column is None else f"its column {each.column!r}")
        + f" explains {each.explains:.0%} of the variance of {each.attribute}"
        for each in record.proxies
    ]
    return (
        f"The correction relies on a close proxy of an attribute: {listed(uses)}. So it treats "
        "those groups differently, even without reading the attribute. Whether that is lawful is "
        "for you to judge."
    )


def _suspected(record: RepairRecord) -> str:
    if not record.suspected:
        return ""
    named = "; ".join(
        f"{group.name} ({group.size:,} rows) from {percent(group.before)} to {percent(group.after)}"
        for group in record.suspected[:_NAMED]
    )
    return (
        f"{named}. The method inferred these and aimed at them, so they are not part of the "
        "verdict. To confirm them, label the attribute that you suspect on some test rows."
    )
