"""The rows and headings of the tables that the terminal and the page share."""

from collections.abc import Iterable
from typing import NamedTuple

from worstgroup.evaluation.audit import AuditRecord, GroupAccuracy
from worstgroup.evaluation.comparison import Change
from worstgroup.evaluation.score_metrics import ScoreMetrics
from worstgroup.methods.details import GroupThreshold
from worstgroup.report.record import RepairRecord

SCORE_HEADINGS = ("AUROC", "AUPRC", "Sens.", "Spec.", "Bal. acc.", "Calib. error")
THRESHOLD_HEADINGS = ("Group (held-out rows)", "Labelled", "Threshold", "Accepted", "Spread")


class GroupChange(NamedTuple):
    """`change` is None for a group that is not counted."""

    before: GroupAccuracy
    after: GroupAccuracy
    change: Change | None


def worst_first(groups: Iterable[GroupAccuracy]) -> list[GroupAccuracy]:
    return sorted(groups, key=_standing)


def group_changes(record: RepairRecord) -> list[GroupChange]:
    """The test rows' groups, the worst before the repair first."""
    if record.before is None or record.after is None or record.change is None:
        return []
    # Matched by position, since two groups can have the same name.
    changes = iter(record.change.groups)
    rows = [
        GroupChange(before, after, next(changes) if before.counted else None)
        for before, after in zip(record.before.groups, record.after.groups, strict=True)
    ]
    return sorted(rows, key=lambda row: _standing(row.before))


def overall_figures(audit: AuditRecord) -> dict[str, float]:
    figures = {
        "Worst group": audit.worst_group_accuracy,
        "Worst class": audit.worst_class_accuracy,
        "Plain": audit.accuracy,
        "Group-balanced": audit.group_balanced_accuracy,
        "Weighted by training shares": audit.train_weighted_accuracy,
    }
    return {name: figure for name, figure in figures.items() if figure is not None}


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
