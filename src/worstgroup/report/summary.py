"""A result in plain words, shared by the terminal and the page."""

from dataclasses import dataclass

from worstgroup.evaluation.audit import AuditRecord
from worstgroup.evaluation.comparison import Change, Comparison, Verdict
from worstgroup.evaluation.intervals import Interval
from worstgroup.report.record import RepairRecord

_UNITS = {"classes": "class", "groups": "group", "inferred groups": "inferred group"}
_NAMED_LOSERS = 3
_WIDE_INTERVAL = 0.2
_AS_GOOD = 0.01  # in accuracy
_COSTLY_AUROC = 0.02
_WHAT_TO_LABEL = (
    "label the attribute that you suspect on a few hundred test rows, drawn at random, and pass it "
    "as audit_attributes"
)


@dataclass(frozen=True)
class Summary:
    """A headline, then short answers under their questions."""

    headline: str
    answers: dict[str, str]


def percent(share: float | None) -> str:
    return "n/a" if share is None else f"{100 * share:.1f}%"


def span(interval: Interval) -> str:
    return f"{100 * interval[0]:.1f} to {100 * interval[1]:.1f}"


def points(change: Change) -> str:
    low, high = (f"{100 * end:+.1f}" for end in change.interval)
    return f"{100 * change.difference:+.1f} points (95% interval {low} to {high})"


def summarise_audit(audit: AuditRecord) -> Summary:
    low, high = audit.worst_group_interval
    if high - low > _WIDE_INTERVAL:
        advice = "The interval is wide. Gather more rows from the smallest groups before acting."
    elif high < audit.accuracy_interval[0]:
        advice = "That gap is more than chance. Try a repair on rows that the model has not seen."
    else:
        advice = "No group is clearly below the overall accuracy. Check other attributes too."
    return Summary(
        f"Right on {percent(audit.accuracy)} of all rows, and on "
        f"{percent(audit.worst_group_accuracy)} of the worst group",
        {"Who is failing": _who_fails(audit), "What to do next": advice},
    )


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
    unit = _UNITS[record.judged_on]
    old, new = percent(before.worst_group_accuracy), percent(after.worst_group_accuracy)
    headline = f"{record.verdict.capitalize()}: the worst {unit} went from {old} to {new}"
    if record.selection.chosen.source == "original":
        headline = f"The original model was kept: its worst {unit} stays at {old}"
    answers = {
        "Who was failing": _who_fails(before),
        "What was done": _what_was_done(record),
        "Did it help": _did_it_help(record, after, change),
        "What it cost": _cost(before, after, change),
        "Suspected groups": _suspected(record),
        "What to do next": _next_step(record, before, after, change),
    }
    if not record.suspected:
        del answers["Suspected groups"]
    if record.selection.chosen.source == "original":
        del answers["What it cost"]
    return Summary(headline, answers)


def _who_fails(audit: AuditRecord) -> str:
    size = next(group.size for group in audit.groups if group.name == audit.worst_group)
    return (
        f"{audit.worst_group} ({size:,} rows), with {percent(audit.worst_group_accuracy)} "
        f"{audit.goal.success}. The 95% interval of the lowest {audit.goal.name} is "
        f"{span(audit.worst_group_interval)}."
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
    text = f"The lowest {after.goal.name} changed by {points(change.worst_group)}. "
    text += f"It is now that of {after.worst_group}."
    if record.selection.chosen.source == "original":
        text = "Nothing changed."
    if (shift := record.threshold_shift) is not None:
        text += (
            f" Shifting thresholds alone gives {percent(shift.worst_group_accuracy)}, at an "
            f"accuracy of {percent(shift.accuracy)}."
        )
    if record.judged_on == "classes":
        text += " With no attributes, only classes were judged: a group inside one may differ."
    if record.judged_on == "inferred groups":
        text += (
            " With no attributes, this was judged on classes and on groups inferred from the "
            "features, which may not be the groups that matter to you."
        )
    return text


def _cost(before: AuditRecord, after: AuditRecord, change: Comparison) -> str:
    old, new = percent(before.accuracy), percent(after.accuracy)
    text = f"Plain accuracy went from {old} to {new}: {points(change.accuracy)}."
    if (auroc := _auroc(before, after)) is not None:
        text += f" AUROC went from {auroc[0]:.3f} to {auroc[1]:.3f}."
    if not change.losers:
        return f"{text} No group lost."
    named = [
        f"{loser.name} ({100 * loser.difference:+.1f})" for loser in change.losers[:_NAMED_LOSERS]
    ]
    more = len(change.losers) - len(named)
    return f"{text} Groups that lost: {'; '.join(named)}{f'; and {more} more' if more else ''}."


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
    aims_inside = record.suspected or record.seen["fitting"].attributes
    if is_changed and record.judged_on != "groups" and aims_inside:
        return (
            "The repair aims at groups inside the classes, and classes alone can neither confirm "
            f"nor refute that. {price or 'It costs little overall.'} Before you use it, "
            f"{_WHAT_TO_LABEL}."
        )
    if record.verdict is Verdict.IMPROVED and _shift_is_as_good(record, after):
        return (
            "Shift the thresholds instead, with the method threshold: that did as well here, and "
            f"leaves the model's scores as they are. {price}"
        ).strip()
    if record.verdict is Verdict.IMPROVED and price:
        return (
            f"Weigh the gain of {100 * change.worst_group.difference:.1f} points against its cost. "
            f"{price} Use the repair only if that trade is right where it will run; "
            "max_accuracy_drop gives a milder one."
        )
    if record.verdict is Verdict.IMPROVED:
        return "Use the repaired model: it costs little overall."
    if change.worst_group.difference > 0:
        return "The gain may be chance. Keep the original model until more test rows confirm it."
    more = "more held-out rows"
    if record.knowledge == "none":
        more = "attributes on a few hundred held-out rows"
    return f"Keep the original model. A repair may work with {more}, or with better features."


def _price(before: AuditRecord, after: AuditRecord, change: Comparison) -> str:
    """What was given up, if that is more than a little."""
    losses = []
    if change.accuracy.difference < -_AS_GOOD:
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
    return (
        record.selection.chosen.source == "method"
        and shift.worst_group_accuracy > record.before.worst_group_accuracy
        and shift.worst_group_accuracy >= after.worst_group_accuracy - _AS_GOOD
        and shift.accuracy >= after.accuracy - 2 * _AS_GOOD
    )
