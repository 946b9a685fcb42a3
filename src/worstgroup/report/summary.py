"""A result in plain words, shared by the terminal and the page."""

from dataclasses import dataclass

from worstgroup.core.columns import MODEL_LABELLED
from worstgroup.evaluation.audit import AuditRecord, LimitCheck
from worstgroup.evaluation.comparison import Change, Comparison, Verdict
from worstgroup.report.record import RepairRecord
from worstgroup.report.units import Units, percent, span

_UNITS = {"classes": "class", "groups": "group", "inferred groups": "inferred group"}
_NAMED_LOSERS = 3
_WIDE_INTERVAL = 0.2
_AS_GOOD = 0.01  # in accuracy
_COSTLY_AUROC = 0.02
_WHAT_TO_LABEL = "label the attribute that you suspect on some test rows: `label` chooses them"
_RESTS_ON_A_MODEL = (
    " The groups rest on a model's answers, whose mistakes hide gaps. Have a person answer for "
    "some of the same rows: `label` again, without the model."
)


@dataclass(frozen=True)
class Summary:
    """A headline, then short answers under their questions."""

    headline: str
    answers: dict[str, str]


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
    units, (low, high) = Units(audit.goal), audit.worst_group_interval
    worst = units.figure(audit.worst_group_accuracy)
    headline = f"Right on {percent(audit.accuracy)} of all rows, and on {worst} of the worst group"
    # Under another goal, plain accuracy is no yardstick for a group.
    usual = audit.accuracy_interval[0]
    if audit.goal.metric != "accuracy":
        headline = f"The {units.worst} of any group is {worst}"
        usual = max(group.interval[0] for group in audit.groups if group.counted)
    if audit.broken_limits:
        advice = "The model is past a limit. Move its threshold, or repair it to this goal."
    elif high - low > _WIDE_INTERVAL:
        advice = "The interval is wide. Gather more rows from the smallest groups before acting."
    elif high < usual:
        advice = "That gap is more than chance. Try a repair on rows that the model has not seen."
    else:
        rest = "the overall accuracy" if audit.goal.metric == "accuracy" else "another"
        advice = f"No group is clearly below {rest}. Check other attributes too."
    answers = {
        "Who is failing": _who_fails(audit),
        "Limits": " ".join(map(limit_words, audit.limits)),
        "Selection rates": _four_fifths(audit),
    }
    if audit.against is not None and audit.change is not None:
        old, change = units.figure(audit.against.worst_group_accuracy), audit.change
        verdict = str(audit.verdict).capitalize()
        headline = f"{verdict}: {_subject(audit, 'group')} went from {old} to {worst}"
        answers["What changed"] = (
            f"The {units.worst} changed by {units.change(change.worst_group)}. "
            f"{_cost(audit.against, audit, change)}"
        )
        advice = _on_new_model(audit, change)
    answers["What to do next"] = advice
    return _qualified(
        headline, {question: text for question, text in answers.items() if text}, audit
    )


def _on_new_model(audit: AuditRecord, change: Comparison) -> str:
    if worse := change.clear_losers:
        advice = "Keep the earlier model, unless that is a trade that you mean to make."
        if audit.against and audit.against.broken_limits:
            advice = "But the earlier model is past a limit: move its threshold, and compare again."
        return f"These groups clearly got worse: {_named(worse, Units(audit.goal))}. {advice}"
    if audit.broken_limits:
        return "The new model is past a limit. Move its threshold, and compare again."
    if audit.verdict is Verdict.WORSE:
        return "The worst group got worse. Keep the earlier model."
    return "No group is shown to be worse off. The intervals say what loss may be hidden."


def _four_fifths(audit: AuditRecord) -> str:
    if not audit.four_fifths:
        return ""
    widest = min(audit.four_fifths, key=lambda each: each.ratio)
    return (
        f"Rows with {widest.attribute} = {widest.lowest} are selected {widest.ratio:.2f} times as "
        f"often as those with {widest.highest} (95% interval {widest.interval[0]:.2f} to "
        f"{widest.interval[1]:.2f}). The four-fifths rule asks for 0.80, where it applies."
    )


def _subject(audit: AuditRecord, unit: str) -> str:
    if audit.goal.metric == "accuracy":
        return f"the worst {unit}"
    has_groups = any(group.attributes for group in audit.groups)
    return f"the {'worst group’s' if has_groups else 'overall'} {Units(audit.goal).name}"


def summarise_repair(record: RepairRecord) -> Summary:
    before, after, change = record.before, record.after, record.change
    if before is None or after is None or change is None:
        return Summary(
            "Not assessed: there were no test rows",
            {
                "What was done": _what_was_done(record),
                "What to do next": "Audit the result on rows that neither the model nor the "
                "repair has seen, before you rely on it.",
            },
        )
    subject = _subject(after, _UNITS[record.judged_on])
    old, new = (Units(after.goal).figure(audit.worst_group_accuracy) for audit in (before, after))
    headline = f"{record.verdict.capitalize()}: {subject} went from {old} to {new}"
    if record.selection.chosen.source == "original":
        headline = f"The original model was kept: {subject.replace('the', 'its', 1)} stays at {old}"
    if record.selection.unmet:
        headline = f"A limit cannot be met. {headline}"
    answers = {
        "Who was failing": _who_fails(before),
        "What was done": _what_was_done(record),
        "Did it help": _did_it_help(record, after, change),
        "Limits": " ".join(map(_limit_change, before.limits, after.limits)),
        "What it cost": _cost(before, after, change),
        "Suspected groups": _suspected(record),
        "What to do next": _next_step(record, before, after, change),
    }
    if not record.suspected:
        del answers["Suspected groups"]
    if not after.limits:
        del answers["Limits"]
    if record.selection.chosen.source == "original":
        del answers["What it cost"]
    return _qualified(headline, answers, after)


def _qualified(headline: str, answers: dict[str, str], audit: AuditRecord) -> Summary:
    if not any(
        name.endswith(MODEL_LABELLED) for group in audit.groups for name in group.attributes
    ):
        return Summary(headline, answers)
    advice = {"What to do next": answers["What to do next"] + _RESTS_ON_A_MODEL}
    return Summary(f"{headline}, going by model-labelled groups", answers | advice)


def _limit_change(before: LimitCheck, after: LimitCheck) -> str:
    return f"{limit_words(after)} The original model’s is {percent(before.figure)}."


def _who_fails(audit: AuditRecord) -> str:
    size = next(group.size for group in audit.groups if group.name == audit.worst_group)
    units = Units(audit.goal)
    return (
        f"{audit.worst_group} ({size:,} rows), with {units.described(audit.worst_group_accuracy)}. "
        f"The 95% interval of the {units.worst} is {units.span(audit.worst_group_interval)}."
    )


def _what_was_done(record: RepairRecord) -> str:
    selection = record.selection
    what = {
        "original": "No candidate beat the original model",
        "threshold": "A shift of the class thresholds was chosen",
        "method": f"A correction by the method {record.method} was chosen",
    }[selection.chosen.source]
    rows = sum(record.seen["selection"].rows.values())
    return f"{what}, going by the {selection.rule} on {rows:,} held-out rows."


def _did_it_help(record: RepairRecord, after: AuditRecord, change: Comparison) -> str:
    units = Units(after.goal)
    text = f"The {units.worst} changed by {units.change(change.worst_group)}. "
    text += f"It is now that of {after.worst_group}."
    if record.selection.chosen.source == "original":
        text = "Nothing changed."
    if (shift := record.threshold_shift) is not None:
        text += (
            f" Shifting thresholds alone gives {units.figure(shift.worst_group_accuracy)}, at an "
            f"accuracy of {percent(shift.accuracy)}."
        )
    if record.judged_on == "classes":
        is_by_class = after.goal.metric == "accuracy"
        text += (
            " With no attributes, only classes were judged: a group inside one may differ."
            if is_by_class
            else " With no attributes, all rows were judged together: a group may differ."
        )
    if record.judged_on == "inferred groups":
        text += (
            " With no attributes, this was judged on classes and on groups inferred from the "
            "features, which may not be the groups that matter to you."
        )
    return text


def _cost(before: AuditRecord, after: AuditRecord, change: Comparison) -> str:
    old, new = percent(before.accuracy), percent(after.accuracy)
    text = f"Plain accuracy went from {old} to {new}: {Units().change(change.accuracy)}."
    if after.goal.metric in ("sensitivity", "specificity") and not after.limits:
        text += f" Alerts went from {percent(before.alert_rate)} to {percent(after.alert_rate)}."
    if (auroc := _auroc(before, after)) is not None:
        text += f" AUROC went from {auroc[0]:.3f} to {auroc[1]:.3f}."
    if not change.losers:
        return f"{text} No group lost."
    return f"{text} Groups that lost: {_named(change.losers, Units(after.goal))}."


def _named(losers: tuple[Change, ...], units: Units) -> str:
    named = [f"{loser.name} ({units.signed(loser.difference)})" for loser in losers[:_NAMED_LOSERS]]
    more = len(losers) - len(named)
    return "; ".join([*named, *([f"and {more} more"] if more else [])])


def _suspected(record: RepairRecord) -> str:
    named = "; ".join(
        f"{group.name} ({group.size:,} rows) from {percent(group.before)} to {percent(group.after)}"
        for group in record.suspected[:_NAMED_LOSERS]
    )
    return (
        f"{named}. The method inferred these and aimed at them, so they are no part of the "
        "verdict. Only attributes on test rows can confirm them."
    )


def _next_step(
    record: RepairRecord, before: AuditRecord, after: AuditRecord, change: Comparison
) -> str:
    is_changed = record.selection.chosen.source != "original"
    price = _price(before, after, change)
    if record.selection.unmet:
        return "Relax the limit that cannot be met, as the warning says, or get a better model."
    if after.broken_limits:
        return "Do not use it as it is: on the test rows it is past a limit. The warning says more."
    aims_inside = record.suspected or record.seen["fitting"].attributes
    if is_changed and record.judged_on != "groups" and aims_inside:
        return (
            "The repair aims at groups inside the classes, and classes alone can neither confirm "
            f"nor refute that. {price or 'It costs little overall.'} Before you use it, "
            f"{_WHAT_TO_LABEL}."
        )
    if is_changed and before.broken_limits and record.verdict is not Verdict.IMPROVED:
        way = "a shift of its threshold" if _shift_is_as_good(record, after) else "this repair"
        return (
            "The original model is past a limit, so the verdict is no reason to keep it. Within "
            f"the limits, use {way}."
        )
    if record.verdict is Verdict.IMPROVED and _shift_is_as_good(record, after):
        return (
            "Shift the thresholds instead, with the method threshold: that did as well here, and "
            f"leaves the model's scores as they are. {price}"
        ).strip()
    if record.verdict is Verdict.IMPROVED and price:
        return (
            f"Weigh the gain{_size_of(change, after)} against its cost. "
            f"{price} Use the repair only if that trade is right where it will run; "
            f"{'a tighter limit' if after.limits else 'max_accuracy_drop'} gives a milder one."
        )
    if record.verdict is Verdict.IMPROVED:
        return "Use the repaired model: it costs little overall."
    if change.worst_group.difference > 0:
        return "The gain may be chance. Keep the original model until more test rows confirm it."
    more = "more held-out rows"
    if record.knowledge == "none":
        more = "attributes on some rows, which `label` chooses"
    return f"Keep the original model. A repair may work with {more}, or with better features."


def _size_of(change: Comparison, after: AuditRecord) -> str:
    return (
        "" if Units(after.goal).is_cost else f" of {100 * change.worst_group.difference:.1f} points"
    )


def _price(before: AuditRecord, after: AuditRecord, change: Comparison) -> str:
    """What was given up, if that is more than a little."""
    losses = []
    if change.accuracy.difference < -_AS_GOOD and not Units(after.goal).is_cost:
        losses.append(f"accuracy from {percent(before.accuracy)} to {percent(after.accuracy)}")
    if (auroc := _auroc(before, after)) and auroc[0] - auroc[1] > _COSTLY_AUROC:
        losses.append(f"AUROC from {auroc[0]:.2f} to {auroc[1]:.2f}")
    return f"The repair takes {' and '.join(losses)}." if losses else ""


def _auroc(before: AuditRecord, after: AuditRecord) -> tuple[float, float] | None:
    old, new = (
        audit.score_metrics[0].auroc if audit.score_metrics else None for audit in (before, after)
    )
    return None if old is None or new is None else (old, new)


def _shift_is_as_good(record: RepairRecord, after: AuditRecord) -> bool:
    shift = record.threshold_shift
    if shift is None or record.method == "threshold" or record.before is None:
        return False
    # A cost's share is near 1 throughout, so it is near only in proportion.
    near = (
        2 * _AS_GOOD * (1 - after.worst_group_accuracy) if Units(after.goal).is_cost else _AS_GOOD
    )
    return (
        record.selection.chosen.source == "method"
        and not shift.broken_limits
        and (
            bool(record.before.broken_limits)
            or shift.worst_group_accuracy > record.before.worst_group_accuracy
        )
        and shift.worst_group_accuracy >= after.worst_group_accuracy - near
        and shift.accuracy >= after.accuracy - 2 * _AS_GOOD
    )
