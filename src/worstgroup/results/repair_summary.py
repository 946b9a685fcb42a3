"""A repair in plain words: what it gained, what it cost, and what to do next."""

import re
from collections.abc import Sequence

from worstgroup.evaluation.audit import AuditRecord, LimitCheck
from worstgroup.evaluation.comparison import Comparison, Verdict
from worstgroup.evaluation.formatting import percent
from worstgroup.evaluation.posterior import Outlook
from worstgroup.report.summary import (
    CHOOSE_A_THRESHOLD,
    SMALL_GROUP,
    Summary,
    alert_words,
    auc_words,
    auroc,
    change_words,
    cost_words,
    gain_and_cost,
    grouping_advice,
    listed,
    needs_threshold,
    qualified,
    rare_class_words,
    ratio_doubt,
    subject,
    weighted_loss,
    who_fails,
)
from worstgroup.results.repair_record import RepairRecord
from worstgroup.results.repair_review import (
    is_baseline,
    review_advice,
    review_answers,
    review_headline,
)

_AGAINST = re.compile("Keep the original model|Do not (use|deploy)")
_NAMED = 3
_AS_GOOD = 0.01  # in accuracy
_COSTLY_AUROC, _MORE_ALERTS, _FEWER_CASES = 0.02, 1.2, 1.05
_SUSPECT_AUROC = 0.05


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
    advice = _next_step(record, before, after, change)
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


def lacks_threshold(record: RepairRecord) -> bool:
    """Whether the model needs a threshold, and the goal did not set one by a limit or a cost."""
    before, after = record.before, record.after
    if before is None or after is None or not needs_threshold(before):
        return False
    is_still_missed = after.limits and after.alerts and after.alerts.misses_rare_class
    return not after.goal.sets_threshold or bool(is_still_missed)


def ranks_far_better(columns: Sequence[str], before: AuditRecord, after: AuditRecord) -> bool:
    """Whether a table's columns add so much to a score that one may be recorded afterwards."""
    both = auroc(before, after)
    return bool(columns) and both is not None and both[1] - both[0] > _SUSPECT_AUROC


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
        "threshold": f"{_shift_words(record).capitalize()} was chosen",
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


def _shift_words(record: RepairRecord) -> str:
    rule = None if record.threshold_shift is None else record.threshold_shift.rule
    if rule is None or rule.threshold is None:
        return "a shift of the class thresholds"
    return f"a threshold of {rule.threshold:.4g}"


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


def advises_against(record: RepairRecord) -> str:
    """The report's advice, if that is to keep the original model or not to use this one."""
    before, after, change = record.before, record.after, record.change
    if before is None or after is None or change is None:
        return ""
    if record.review and is_baseline(record, record.review):  # the export then follows the advice
        return ""
    advice = _next_step(record, before, after, change)
    return advice if _AGAINST.search(advice) else ""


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


def _next_step(
    record: RepairRecord, before: AuditRecord, after: AuditRecord, change: Comparison
) -> str:
    source, price = record.selection.chosen.source, _price(before, after, change)
    is_improved, drop = record.verdict is Verdict.IMPROVED, record.selection.max_overall_drop
    if after.ratio and not lacks_threshold(record):
        return _on_ratio(record, after, after.ratio, change)
    if record.selection.unmet:
        return "Relax the limit that was not met, as the warning says, or get a better model."
    if record.review and not lacks_threshold(record):
        return review_advice(record, record.review, after)
    if after.broken_limits:
        return "Do not use it as it is: on the test rows it exceeds a limit. The warning says more."
    is_bounded = is_improved and not after.goal.sets_threshold
    if is_bounded and drop is not None and change.accuracy.is_clear_loss(drop):
        return (
            f"{_too_costly(drop)} {price} They may differ from the held-out rows. If they are like "
            "those to come, hold out more such rows."
        )
    if lacks_threshold(record):
        return (
            "Do not deploy this yet. The model has a threshold to choose, and not a failing "
            f"group, so any gain here is mostly from more alerts. {CHOOSE_A_THRESHOLD} Then "
            "repair again."
        )
    aims_inside = source == "method" and (record.suspected or record.seen["fitting"].attributes)
    if aims_inside and record.judged_on != "groups":
        simpler = f" On the classes, {_shift_words(record)} does as well."
        return (
            "The repair aims at groups inside the classes, and classes alone can neither confirm "
            f"nor refute that. {price or 'It costs little overall.'}"
            f"{simpler if _shift_is_as_good(record, before, after) else ''} Before you use it, "
            "label the attribute that you suspect on some test rows: `label` chooses them."
        )
    return (_after_a_gain if is_improved else _after_no_gain)(record, before, after, change)


def _too_costly(drop: float) -> str:
    points = f"{100 * drop:g} points"
    return f"Do not use it as it is: on the test rows it clearly costs more than {points}."


def _on_ratio(
    record: RepairRecord, after: AuditRecord, ratio: LimitCheck, change: Comparison
) -> str:
    selection, drop = record.selection, record.selection.max_overall_drop
    if selection.unmet and not selection.unmet.is_uncertain:
        advice = "Look for a better model, or for features that tell more of the groups"
        if selection.unmet.within_drop is not None:
            advice = (
                "Raise max_accuracy_drop (--max-accuracy-drop), or take a point of the frontier"
            )
        elif record.method != "auto":
            advice = "Try the method auto, which aims at it"
        return f"The ratio was not reached on the held-out rows. {advice}. {grouping_advice(after)}"
    if ratio.figure is None:
        return "Give attributes for the test rows too, and audit the ratio there."
    if ratio.is_broken:
        return (
            "Do not use it to meet the ratio: the test rows show that it falls short. Take a point "
            "of the frontier with a higher ratio, or hold out more rows like those to come."
        )
    if drop is not None and change.accuracy.is_clear_loss(drop):
        return _too_costly(drop)
    if selection.chosen.source == "original":
        return "Keep the original model." if ratio.is_shown_met else ratio_doubt(after)
    proxy = (
        "The repair leans on features that tell the groups apart: whether that is lawful is for "
        "you to judge."
    )
    if ratio.is_shown_met:
        return f"Use the repaired model if its cost in accuracy is right where it will run. {proxy}"
    return (
        f"{ratio_doubt(after)} A higher min_ratio (--min-ratio) leaves more room, at more cost. "
        f"{proxy}"
    )


def _after_a_gain(
    record: RepairRecord, before: AuditRecord, after: AuditRecord, change: Comparison
) -> str:
    price, is_shift = _price(before, after, change), record.selection.chosen.source == "threshold"
    what = _shift_words(record) if is_shift else "the repaired model"
    if _shift_is_as_good(record, before, after):
        return (
            f"Shift the thresholds instead, with method='threshold' (--method threshold): "
            f"{_shift_words(record)} did as well here, and leaves the model's scores as they "
            f"are. {price}"
        )
    if ranks_far_better(record.columns, before, after):
        return (
            "First make sure that each column which the repair reads is known before the outcome, "
            f"as the warning says. If so, weigh the gain against its cost. {price}"
        )
    if not price:
        return f"Use {what}: it costs little overall."
    size = (
        f" of {100 * change.worst_group.gain:.1f} points" if after.goal.measure.is_percent else ""
    )
    milder = "a lower max_accuracy_drop (--max-accuracy-drop)"
    milder += (
        ", or a goal with max_alert_rate (--max-alert-rate)," if "alerts from" in price else ""
    )
    return (
        f"Weigh the gain{size} against its cost.{_share_of_shift(record, before, change)} {price} "
        f"Use {what} only if that trade is right "
        f"where it will run; {'a tighter limit' if after.limits else milder} gives a milder one."
    )


def _share_of_shift(record: RepairRecord, before: AuditRecord, change: Comparison) -> str:
    """Says so if a new threshold alone would give most of a correction's gain."""
    shift, metric = record.threshold_shift, before.goal.measure
    if shift is None or record.selection.chosen.source != "method" or not metric.is_percent:
        return ""
    gain = metric.score(shift.worst_group_value) - metric.score(before.worst_group_value)
    if shift.broken_limits or not change.worst_group.gain / 2 < gain < change.worst_group.gain:
        return ""
    return (
        f" A threshold shift alone gives {100 * gain:.1f} of them, and the verdict does not test "
        "the rest."
    )


def _after_no_gain(
    record: RepairRecord, before: AuditRecord, after: AuditRecord, change: Comparison
) -> str:
    source, shift = record.selection.chosen.source, record.threshold_shift
    if source != "original" and before.broken_limits:
        what = "this repair"
        if shift is not None and not shift.broken_limits:
            what = _shift_words(record)
            what += ", since the repair is not shown to do better" if source == "method" else ""
        return (
            "The original model exceeds a limit, so the verdict is no reason to keep it. Within "
            f"the limits, use {what}."
        )
    if change.outlook:  # a group's size is then that of its labelled rows, and no cause to drop it
        return f"Keep the original model for now. {_more_labels(change.outlook)}"
    regroup = grouping_advice(after)
    if source != "original" and regroup and _larger_groups_gained(before, after):
        advice = "The larger groups clearly gained, and small ones keep the verdict open."
        regroup += " Then repair again."
    elif change.worst_group.gain > 0:
        advice = (
            "The gain may be due to chance. Keep the original model until more test rows confirm "
            "it."
        )
    else:
        more = "more held-out rows"
        if record.knowledge == "none":
            more = "attributes on some rows, which `label` chooses"
        advice = f"Keep the original model. A repair may work with {more}, or with better features."
    if regroup:
        smallest = min(after.counted_groups, key=lambda group: group.size)
        advice += (
            f" The smallest ranked group is {smallest.name}, of size {smallest.size:,}. {regroup}"
        )
    if _shift_is_as_good(record, before, after):
        advice += f" Here {_shift_words(record)} does as well."
    return advice


def _more_labels(outlook: Outlook) -> str:
    if outlook.labels is None:
        return (
            f"Labelling the other {outlook.unlabelled:,} test rows is unlikely to settle the "
            "verdict. That takes a larger test set, or a larger gain."
        )
    return (
        f"Expect to need at least {outlook.labels:,} more labels to settle the verdict, and far "
        "more if the gain is small. Run `label` with purpose='audit' (--purpose audit) and "
        f"budget={outlook.labels} (--budget {outlook.labels}), and repair again."
    )


def _larger_groups_gained(before: AuditRecord, after: AuditRecord) -> bool:
    score = after.goal.measure.score
    old, new = (
        [sorted(map(score, g.interval)) for g in audit.counted_groups if g.size >= SMALL_GROUP]
        for audit in (before, after)
    )
    return bool(old) and min(low for low, _ in new) > min(high for _, high in old)


def _price(before: AuditRecord, after: AuditRecord, change: Comparison) -> str:
    """What was given up, if that is more than a little."""
    losses = []
    if change.accuracy.difference < -_AS_GOOD and after.goal.measure.is_percent:
        losses.append(f"accuracy from {percent(before.accuracy)} to {percent(after.accuracy)}")
    if not losses and (weighted := weighted_loss(before, after)):
        losses.append(f"accuracy {weighted}")
    if (both := auroc(before, after)) and both[0] - both[1] > _COSTLY_AUROC:
        losses.append(f"AUROC from {both[0]:.2f} to {both[1]:.2f}")
    old, new = before.alerts, after.alerts
    if old and new and (losses or new.count > _MORE_ALERTS * old.count) and new.count > old.count:
        losses.append(f"alerts from {old.count:,} to {new.count:,}")
    elif old and new and new.found < old.found / _FEWER_CASES:
        losses.append(f"the cases found from {old.found:,} to {new.found:,}")
    losses[-2:] = [", and ".join(losses[-2:])] if losses else []
    return f"The repair takes {', '.join(losses)}." if losses else ""


def _shift_is_as_good(record: RepairRecord, before: AuditRecord, after: AuditRecord) -> bool:
    shift, metric = record.threshold_shift, after.goal.measure
    if shift is None or record.method == "threshold" or record.selection.chosen.source != "method":
        return False
    old, shifted, new = (metric.score(each.worst_group_value) for each in (before, shift, after))
    # A cost's score is near 1 throughout, so it is near another only in proportion.
    near = _AS_GOOD if metric.is_percent else 2 * _AS_GOOD * (1 - new)
    return (
        not shift.broken_limits
        and (bool(before.broken_limits) or shifted > old)
        and shifted >= new - near
        and shift.accuracy >= after.accuracy - 2 * _AS_GOOD
    )
