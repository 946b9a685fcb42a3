"""The rows and headings of the tables that the terminal and the page share."""

from collections.abc import Iterable

from worstgroup.evaluation.audit import AuditRecord, GroupAccuracy
from worstgroup.evaluation.score_metrics import ScoreMetrics
from worstgroup.methods.details import GroupThreshold

SCORE_HEADINGS = ("AUROC", "AUPRC", "Sens.", "Spec.", "Bal. acc.", "Calib. error")
THRESHOLD_HEADINGS = ("Group (held-out rows)", "Labelled", "Threshold", "Accepted", "Spread")


def worst_first(groups: Iterable[GroupAccuracy]) -> list[GroupAccuracy]:
    return sorted(
        groups, key=lambda group: (not group.size, not group.counted, group.accuracy or 0)
    )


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
