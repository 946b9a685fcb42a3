"""Tables of text, which a terminal and a page both show, and those that audits give."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple, TypeAlias

from worstgroup.core.goal import Limit
from worstgroup.core.metric import Metric
from worstgroup.evaluation.audit import AuditRecord, GroupResult
from worstgroup.evaluation.comparison import Change, Comparison
from worstgroup.evaluation.formatting import SHARE, percent, ratio_span, signed_span, span
from worstgroup.evaluation.gaps import GAP_METRICS, Gap
from worstgroup.evaluation.identity_aucs import AUC_HEADINGS
from worstgroup.evaluation.intervals import Interval
from worstgroup.evaluation.score_metrics import SCORE_HEADINGS
from worstgroup.methods.selection.choice import Selection

Audits: TypeAlias = Mapping[str, AuditRecord]
"""Audits of the same rows, each under its heading, with the earliest model first."""


class Cell(NamedTuple):
    """A figure or a name, with a smaller `detail`, such as its 95% interval."""

    text: str
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.text} ({self.detail})" if self.detail else self.text


@dataclass(frozen=True)
class Table:
    """Rows of cells under their headings.

    Beside each row, a page draws its `plotted` groups. A summary has the `printed` first rows.
    """

    headings: Sequence[str]
    rows: Sequence[Sequence[str | Cell]]
    plotted: Sequence[Sequence[GroupResult]] = ()
    printed: int = 10


def groups_table(audit: AuditRecord) -> Table:
    metric, groups = audit.goal.measure, sorted(audit.groups, key=audit.worst_first)
    rows = [[*_name_and_size(group), _figure(group, metric)] for group in groups]
    table = Table(["Group", "Rows", metric.name.capitalize()], rows, [[g] for g in groups])
    return _with_no_answers(table)


def _with_no_answers(table: Table) -> Table:
    """With each group's rate of no answer under each model, if any row has none."""
    rates = [[group.no_answer_rate for group in groups] for groups in table.plotted]
    if not any(map(any, rates)):
        return table
    cells = (" to ".join(map(percent, each)) for each in rates)
    rows = [[*row, cell] for row, cell in zip(table.rows, cells, strict=True)]
    return replace(table, headings=[*table.headings, "No answer"], rows=rows)


def group_changes(
    old: AuditRecord, new: AuditRecord, change: Comparison
) -> list[tuple[GroupResult, GroupResult, Change | None]]:
    """Each group before and after, the worst before first. Only a counted group has a change."""
    changes = iter(change.groups)  # by position, since two groups can have the same name
    rows = [
        (before, after, next(changes) if before.counted else None)
        for before, after in zip(old.groups, new.groups, strict=True)
    ]
    return sorted(rows, key=lambda row: old.worst_first(row[0]))


def changes_table(audits: Audits, change: Comparison, heading: str = "Group") -> Table:
    """Each group under the first and the last of the models."""
    (first, old), *_, (last, new) = audits.items()
    metric, groups = new.goal.measure, group_changes(old, new, change)
    rows = [
        [
            *_name_and_size(before),
            *(_figure(group, metric) for group in (before, after)),
            "" if each is None else _difference(each.difference, each.interval, metric),
        ]
        for before, after, each in groups
    ]
    headings = [heading, "Rows", first, last, "Change (points)" if metric.is_percent else "Change"]
    return _with_no_answers(Table(headings, rows, [group[:2] for group in groups]))


def overall_table(audits: Audits) -> Table:
    """The figures of all groups together. If all are accuracies, the heading says so once."""
    first = next(iter(audits.values()))
    is_accuracy = not first.goal.sets_threshold and first.alerts is None
    columns = [_overall_figures(audit, is_accuracy) for audit in audits.values()]
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    return Table(["Accuracy" if is_accuracy else "Figure", *audits], rows)


def gaps_tables(audits: Audits) -> list[Table]:
    """One for each attribute. Each model has a figure, a difference and a ratio."""
    by_model = [{(g.attribute, g.metric, g.value): g for g in a.gaps} for a in audits.values()]
    titles = audits if len(audits) > 1 else ["Share"]
    headings = [heading for title in titles for heading in (title, "Difference", "Ratio")]
    rows: dict[str, list[list[str | Cell]]] = {}
    for (attribute, metric), keys in groupby(by_model[-1], key=lambda key: key[:2]):
        name = GAP_METRICS[metric].name
        for position, key in enumerate(keys):
            title = "" if position else name[0].upper() + name[1:]
            cells = (cell for gaps in by_model for cell in _gap_cells(gaps.get(key)))
            row = [title, str(key[2]), f"{by_model[-1][key].size:,}", *cells]
            rows.setdefault(attribute, []).append(row)
    return [Table(["Figure", name, "Rows", *headings], each) for name, each in rows.items()]


def scores_table(audits: Audits) -> Table:
    """The metrics of scores for each attribute value, with a row for each model that has any."""
    scored = {name: audit.score_metrics for name, audit in audits.items() if audit.score_metrics}
    rows: list[list[str | Cell]] = []
    for parts in zip(*scored.values(), strict=True):
        first = parts[0]
        name = Cell(first.name, f"No AUROC, as {first.undefined}" if first.undefined else "")
        for model, part in zip(scored, parts, strict=True):
            about: list[str | Cell] = [name, f"{part.size:,}"] if part is first else ["", ""]
            figures = (three_decimals(getattr(part, field)) for field in SCORE_HEADINGS)
            rows.append([*about, *[model] * (len(audits) > 1), *figures])
    models = ["Model"] * (len(audits) > 1)
    return Table(["Attribute value", "Rows", *models, *SCORE_HEADINGS.values()], rows)


def aucs_table(audits: Audits) -> Table:
    """With a row for each model that has scores, from the first one's clearest weakness."""
    scored = {name: audit.aucs for name, audit in audits.items() if audit.aucs}
    rows: list[list[str | Cell]] = []
    for parts in sorted(zip(*scored.values(), strict=True), key=lambda each: each[0].weakest):
        for place, (model, part) in enumerate(zip(scored, parts, strict=True)):
            about = ["", ""] if place else [part.name, f"{part.size:,}"]
            figures = (auc_cell(*part.figure(kind)) for kind in AUC_HEADINGS)
            rows.append([*about, *[model] * (len(audits) > 1), *figures])
    models = ["Model"] * (len(audits) > 1)
    return Table(["Subgroup", "Rows", *models, *AUC_HEADINGS.values()], rows)


def auc_cell(figure: float | None, interval: Interval | None) -> Cell:
    return Cell(three_decimals(figure), " to ".join(map(three_decimals, interval or ())))


def points_table(selection: Selection) -> Table:
    """The three candidates that matter most, and the points of the frontier by their numbers."""
    goal = selection.goal
    points = {
        "Base model": selection.original,
        "Threshold shift": selection.threshold,
        "Chosen": selection.chosen,
        **{f"Point {number}": point for number, point in enumerate(selection.frontier)},
    }
    rows = [
        [
            name,
            goal.measure.format(point.worst_group_value),
            percent(point.accuracy),
            *map(Limit.format, goal.limits, point.limited or ()),
        ]
        for name, point in points.items()
    ]
    rates = (limit.rate.capitalize() for limit in goal.limits)
    worst = "Worst class" if "worst class" in selection.rule else "Worst group"
    return Table(["On the selection rows", worst, "Overall accuracy", *rates], rows)


def three_decimals(figure: float | None) -> str:
    return "n/a" if figure is None else f"{figure:.3f}"


def _name_and_size(group: GroupResult) -> tuple[Cell, str]:
    why = "set aside as too small" if group.set_aside else ""
    if group.size and not group.counted and not group.set_aside:
        why = "too few rows to rank" if group.is_unjudged else "not counted as a group"
    return Cell(group.name, why), f"{group.size:,}"


def _figure(group: GroupResult, metric: Metric) -> str | Cell:
    shown = span(group.range, metric) if group.range else metric.format(group.value)
    shown = f"about {shown}" if group.is_estimated and not group.range else shown
    return Cell(shown, span(group.interval, metric)) if group.size else "empty"


def _difference(difference: float, interval: tuple[float, float], metric: Metric) -> Cell:
    return Cell(metric.format_difference(difference, unit=False), signed_span(interval, metric))


def _overall_figures(audit: AuditRecord, is_accuracy: bool) -> dict[str, str]:
    metric = audit.goal.measure
    of_goal, of_accuracy = ("", "") if is_accuracy else (f" {metric.name}", " accuracy")
    figures = {
        f"Worst group{of_goal}": " to ".join(
            map(metric.format, audit.worst_group_range or [audit.worst_group_value])
        ),
        f"Worst class{of_accuracy}": percent(audit.worst_class_accuracy),
        f"Overall{of_accuracy}": percent(audit.accuracy),
        f"Group-balanced{of_goal}": metric.format(audit.group_balanced_value),
    }
    if audit.train_weighted_value is not None:
        name = f"{of_goal} weighted by training shares".strip().capitalize()
        figures[name] = metric.format(audit.train_weighted_value)
    if audit.alerts is not None:
        figures["Alerts"] = f"{audit.alerts.count:,}"
        figures["Precision"] = percent(audit.alerts.precision)
        figures["Cases found"] = f"{audit.alerts.found:,}"
    return figures | {check.rate.capitalize(): check.shown for check in audit.limits}


def _gap_cells(gap: Gap | None) -> list[str | Cell]:
    if gap is None or gap.interval is None:
        return ["n/a"] * 3
    figure = Cell(span(gap.range) if gap.range else percent(gap.figure), span(gap.interval))
    if gap.set_aside:
        return [figure, *["set aside"] * 2]
    if gap.difference is None or gap.difference_interval is None or gap.ratio_interval is None:
        return [figure, *["reference" if gap.value == gap.reference else "n/a"] * 2]
    ratio = Cell("n/a" if gap.ratio is None else f"{gap.ratio:.2f}", ratio_span(gap.ratio_interval))
    difference = _difference(gap.difference, gap.difference_interval, SHARE)
    if gap.difference_range:
        difference = difference._replace(text=signed_span(gap.difference_range))
    return [
        figure,
        difference,
        ratio._replace(text=ratio_span(gap.ratio_range)) if gap.ratio_range else ratio,
    ]
