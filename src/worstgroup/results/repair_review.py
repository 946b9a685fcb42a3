"""A repair's review, in words and as a table. Its verdict is on the model with its reviewers."""

from worstgroup.evaluation.audit import AuditRecord
from worstgroup.evaluation.comparison import Verdict
from worstgroup.evaluation.formatting import percent, signed_span
from worstgroup.evaluation.review import Review
from worstgroup.report.metrics import Metrics, change_metrics
from worstgroup.report.summary import change_words, grouping_advice, listed, subject
from worstgroup.report.tables import Cell, Table
from worstgroup.results.repair_record import RepairRecord


def review_table(review: Review, alone: AuditRecord) -> Table:
    """Each group under the repair, the worst under the baseline first."""
    metric = alone.goal.measure
    parts = review.baseline.groups, review.after.groups, alone.counted_groups, review.change.groups
    lines = sorted(zip(*parts, strict=True), key=lambda line: metric.score(line[0].value))
    rows: list[list[str | Cell]] = [
        [
            new.name,
            percent(new.review_rate),
            metric.format(own.value),
            metric.format(new.value),
            metric.format(old.value),
            Cell(
                metric.format_difference(change.difference, unit=False),
                signed_span(change.interval, metric),
            ),
        ]
        for old, new, own, change in lines
    ]
    figures = "Without reviewers", "With reviewers", "Original, least sure reviewed", "Change"
    return Table(["Group (test rows)", "Reviewed", *figures], rows)


def review_metrics(review: Review, metric: str) -> Metrics:
    for name, model in {"baseline": review.baseline, "after": review.after}.items():
        groups = [
            (g.name, [("review_rate", g.review_rate), (metric, g.value)]) for g in model.groups
        ]
        worst = f"worst_group_{metric}", model.worst_group_value
        overall = ("review_rate", model.review_rate), ("accuracy", model.accuracy)
        yield name, [*overall, worst, ("groups", groups)]
    yield "change", change_metrics(review.change, metric)


def review_headline(record: RepairRecord, review: Review, after: AuditRecord, unit: str) -> str:
    old, new, show = review.baseline, review.after, after.goal.measure.format
    opening = f"with {percent(new.review_rate)} of rows reviewed, {subject(after, unit)} is at"
    if is_baseline(record, review):
        return (
            f"The original model was kept, and its least sure rows are reviewed: {opening} "
            f"{show(new.worst_group_value)}"
        )
    counts = [a.alerts.count for a in (record.before, after) if a and a.alerts]
    alerts = ". Alerts went from {:,} to {:,}".format(*counts) if len(counts) == 2 else ""
    return (
        f"{record.verdict.capitalize()}: {opening} {show(new.worst_group_value)} and accuracy at "
        f"{percent(new.accuracy)}, against {show(old.worst_group_value)} and "
        f"{percent(old.accuracy)} from reviewing the original model’s least sure rows{alerts}"
    )


def review_answers(record: RepairRecord, review: Review, after: AuditRecord) -> dict[str, str]:
    """Those of a summary that are about the model with its reviewers."""
    goal, change, drop = after.goal, review.change, record.selection.max_overall_drop
    busiest = max(review.after.groups, key=lambda group: group.review_rate)
    helped = (
        f"{change_words(after, change)} That is against the original model with its least sure "
        f"{percent(review.baseline.review_rate)} of rows reviewed. The worst is now "
        f"{review.after.worst_group}."
    )
    if record.threshold_shift and record.selection.chosen.source == "method":
        alone, shifted = (
            goal.measure.format(a.worst_group_value) for a in (after, record.threshold_shift)
        )
        helped += (
            f" Without reviewers the repair gives {alone}, and a threshold shift alone {shifted}."
        )
    if record.judged_on == "classes":
        helped += " With no attributes, no group was judged, and one may differ."
    cost = f"Against that baseline, accuracy changed by {change.accuracy.describe()}."
    if losers := [each.name for each in change.losers]:
        cost += f" Groups that lost: {listed(losers)}."
    if drop is not None:
        cost += f" The limit of {100 * drop:g} points applies with the reviewers, and without them."
    return {
        "Did it help": helped,
        "Review": f"{review.budget} It is highest for {busiest.name}, at "
        f"{percent(busiest.review_rate)}. Reviewers are assumed to be right on "
        f"{percent(goal.reviewer_accuracy)} of the rows that they see, in every group. That was "
        "not measured: state it with reviewer_accuracy (--reviewer-accuracy).",
        "What it cost": "" if is_baseline(record, review) else cost,
    }


def review_advice(record: RepairRecord, review: Review, after: AuditRecord) -> str:
    drop, accuracy = record.selection.max_overall_drop, review.change.accuracy
    fallback = "Keep the original model, and review its least sure rows."
    if review.budget.is_broken:
        return "Do not use it as it is: it overspends the budget. The warning says more."
    if is_baseline(record, review):
        return f"{fallback} `needs_review` marks them."
    if record.verdict is not Verdict.IMPROVED:
        more = "More test rows may confirm the gain." if review.change.worst_group.gain > 0 else ""
        if record.judged_on == "classes":
            more = "Only attributes on test rows can show a gain in groups: `label` chooses them."
        more += f" {grouping_advice(after)}"
        return f"The repair is not shown to beat that baseline. {fallback} {more.strip()}"
    costs = [accuracy, *([record.change.accuracy] if record.change else [])]
    is_limited = drop is not None and after.goal.measure.costs_accuracy
    if is_limited and any(each.is_clear_loss(drop or 0) for each in costs):
        return "Do not use it as it is: on the test rows it clearly costs more than its limit."
    weigh = "If the gain is worth its cost in accuracy, use" if accuracy.gain < 0 else "Use"
    return (
        f"{weigh} `predict` with `needs_review`, and send the marked rows to reviewers. Check "
        "first that they are as accurate as assumed on such rows, which are the hard ones."
    )


def is_baseline(record: RepairRecord, review: Review) -> bool:
    return record.selection.chosen.source == "original" and review.after == review.baseline
