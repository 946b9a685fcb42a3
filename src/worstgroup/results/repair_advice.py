"""What to do with a repair: the advice that its report gives, and that an export follows."""

import re
from collections.abc import Sequence

from worstgroup.evaluation.audit import AuditRecord, LimitCheck
from worstgroup.evaluation.comparison import Comparison, Verdict
from worstgroup.evaluation.formatting import percent
from worstgroup.evaluation.posterior import Outlook
from worstgroup.report.summary import (
    CHOOSE_A_THRESHOLD,
    SMALL_GROUP,
    auroc,
    grouping_advice,
    needs_threshold,
    ratio_doubt,
    weighted_loss,
)
from worstgroup.results.repair_record import RepairRecord
from worstgroup.results.repair_review import (
    is_baseline,
    review_advice,
)

_AGAINST = re.compile("Keep the original model|Do not (use|deploy)")
_AS_GOOD = 0.01  # in accuracy
_COSTLY_AUROC, _MORE_ALERTS, _FEWER_CASES = 0.02, 1.2, 1.05
_SUSPECT_AUROC = 0.05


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


def shift_words(record: RepairRecord) -> str:
    rule = None if record.threshold_shift is None else record.threshold_shift.rule
    if rule is None or rule.threshold is None:
        return "a shift of the class thresholds"
    return f"a threshold of {rule.threshold:.4g}"


def advises_against(record: RepairRecord) -> str:
    """The report's advice, if that is to keep the original model or not to use this one."""
    before, after, change = record.before, record.after, record.change
    if before is None or after is None or change is None:
        return ""
    if record.review and is_baseline(record, record.review):  # the export then follows the advice
        return ""
    advice = next_step(record, before, after, change)
    return advice if _AGAINST.search(advice) else ""


def next_step(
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
        simpler = f" On the classes, {shift_words(record)} does as well."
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
    what = shift_words(record) if is_shift else "the repaired model"
    if _shift_is_as_good(record, before, after):
        return (
            f"Shift the thresholds instead, with method='threshold' (--method threshold): "
            f"{shift_words(record)} did as well here, and leaves the model's scores as they "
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
            what = shift_words(record)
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
        advice += f" Here {shift_words(record)} does as well."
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
