"""The rows and headings of the tables that the terminal and the page share."""

from collections.abc import Iterable
from typing import NamedTuple

from worstgroup.evaluation.audit import AuditRecord, GroupAccuracy
from worstgroup.evaluation.comparison import Change, Comparison
from worstgroup.evaluation.gaps import Gap
from worstgroup.evaluation.score_metrics import ScoreMetrics
from worstgroup.methods.details import GroupThreshold
from worstgroup.report.units import Units, percent, span

SCORE_HEADINGS = ("AUROC", "AUPRC", "Sens.", "Spec.", "Bal. acc.", "Calib. error")
THRESHOLD_HEADINGS = ("Group (held-out rows)", "Labelled", "Threshold", "Accepted", "Spread")
METRIC_NAMES = {
    "selection_rate": "selection rate",
    "sensitivity": "sensitivity",
    "false_positive_rate": "false-positive rate",
    "precision": "precision",
    "auroc": "AUROC",
}
GAP_COLUMNS: dict[str, type] = {
    **dict.fromkeys(("attribute", "metric", "value", "reference"), str),
    "size": int,
    **{
        name + end: float
        for name in ("figure", "difference", "ratio")
        for end in ("", "_low", "_high")
    },
}


class GroupChange(NamedTuple):
    """`change` is None for a group that is not counted."""

    before: GroupAccuracy
    after: GroupAccuracy
    change: Change | None


def worst_first(groups: Iterable[GroupAccuracy]) -> list[GroupAccuracy]:
    return sorted(groups, key=_standing)


def group_changes(
    old: AuditRecord | None, new: AuditRecord | None, change: Comparison | None
) -> list[GroupChange]:
    """The test rows' groups, the worst under the old model first."""
    if old is None or new is None or change is None:
        return []
    # Matched by position, since two groups can have the same name.
    changes = iter(change.groups)
    rows = [
        GroupChange(before, after, next(changes) if before.counted else None)
        for before, after in zip(old.groups, new.groups, strict=True)
    ]
    return sorted(rows, key=lambda row: _standing(row.before))


def overall_figures(audit: AuditRecord) -> dict[str, str]:
    """A name says what the figure is of, unless it is an accuracy like the rest."""
    units, is_plain = Units(audit.goal), audit.goal.is_plain and audit.alerts is None
    of_goal, of_accuracy = ("", "") if is_plain else (f" {units.name}", " accuracy")
    figures = {
        f"Worst group{of_goal}": units.figure(audit.worst_group_accuracy),
        f"Worst class{of_accuracy}": percent(audit.worst_class_accuracy),
        f"Plain{of_accuracy}": percent(audit.accuracy),
        f"Group-balanced{of_goal}": units.figure(audit.group_balanced_accuracy),
    }
    if audit.train_weighted_accuracy is not None:
        name = "Weighted" if is_plain else f"{units.name.capitalize()} weighted"
        figures[f"{name} by training shares"] = units.figure(audit.train_weighted_accuracy)
    if audit.alerts is not None:
        figures |= {
            "Alerts": f"{audit.alerts.count:,}",
            "Precision": percent(audit.alerts.precision),
            "Cases found": f"{audit.alerts.found:,}",
        }
    return figures | {check.rate.capitalize(): percent(check.figure) for check in audit.limits}


def overall_heading(audit: AuditRecord) -> str:
    return "Accuracy" if audit.goal.is_plain and audit.alerts is None else "Figure"


def ratio_span(interval: tuple[float, float | None]) -> str:
    low, high = interval
    return f"{low:.2f} or more" if high is None or high > 1e6 else f"{low:.2f} to {high:.2f}"


def gap_cells(gap: Gap) -> list[tuple[str, str]]:
    """The figure, the difference and the ratio, each with its interval."""
    if gap.interval is None or gap.figure is None:
        return [("n/a", "")] * 3
    figure = percent(gap.figure), span(gap.interval)
    if gap.set_aside:
        return [figure, *[("set aside", "")] * 2]
    if gap.difference is None or gap.difference_interval is None or gap.ratio_interval is None:
        return [figure, *[("reference" if gap.value == gap.reference else "n/a", "")] * 2]
    return [
        figure,
        (Units().signed(gap.difference), Units().signed_span(gap.difference_interval)),
        ("n/a" if gap.ratio is None else f"{gap.ratio:.2f}", ratio_span(gap.ratio_interval)),
    ]


def gap_line(gap: Gap) -> tuple[object, ...]:
    """For `GAP_COLUMNS`."""
    unknown = None, None
    return (
        gap.attribute, gap.metric, str(gap.value), str(gap.reference), gap.size,
        gap.figure, *(gap.interval or unknown),
        gap.difference, *(gap.difference_interval or unknown),
        gap.ratio, *(gap.ratio_interval or unknown),
    )  # fmt: skip


def score_cells(metrics: ScoreMetrics) -> list[str]:
    figures = (
        metrics.auroc,
        metrics.auprc,
        metrics.sensitivity,
        metrics.specificity,
        metrics.balanced_accuracy,
        metrics.calibration_error,
    )
    return ["n/a" if figure is None else f"{figure:.3f}" for figure in figures]


def threshold_cells(group: GroupThreshold) -> list[str]:
    threshold = "none" if group.threshold is None else f"{group.threshold:.3f}"
    return [
        group.group,
        f"{group.labelled:,}",
        threshold,
        f"{group.accepted:,}",
        f"{group.spread:,}",
    ]


def _standing(group: GroupAccuracy) -> tuple[bool, bool, float]:
    return not group.size, not group.counted, group.accuracy or 0
