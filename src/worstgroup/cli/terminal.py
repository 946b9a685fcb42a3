"""Results as terminal tables. Every cell is plain `Text`, so no name is ever read as markup."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from worstgroup.evaluation.audit import AuditRecord, GroupAccuracy
from worstgroup.evaluation.comparison import Comparison
from worstgroup.report.comparison import Line, headings, summarise_comparison
from worstgroup.report.gate import Gate
from worstgroup.report.record import RepairRecord
from worstgroup.report.repair_summary import summarise_repair
from worstgroup.report.summary import Summary, summarise_audit
from worstgroup.report.tables import (
    METRIC_NAMES,
    SCORE_HEADINGS,
    THRESHOLD_HEADINGS,
    gap_cells,
    group_changes,
    overall_figures,
    overall_heading,
    score_cells,
    threshold_cells,
    worst_first,
)
from worstgroup.report.text import printable
from worstgroup.report.units import Units

_SHOWN_ROWS = 30


def show_audit(audit: AuditRecord) -> None:
    units = Units(audit.goal)
    if audit.against and audit.change:
        _show_changes({"Earlier": audit.against, "New": audit}, audit.change, "Group")
    elif audit.has_labels:
        rows = [[g.name, f"{g.size:,}", *_figure(g, units)] for g in worst_first(audit.groups)]
        show_table(["Group", "Rows", units.name.capitalize(), "95% interval"], rows)
        show_table([overall_heading(audit), "Model"], list(overall_figures(audit).items()))
    else:
        rows = [[gap.name, f"{gap.size:,}", *gap_cells(gap)[0]] for gap in audit.gaps]
        show_table(["Group", "Rows", "Selection rate", "95% interval"], rows)
    if gaps := [gap for gap in audit.gaps if gap.value != gap.reference]:
        rows = [
            [f"{gap.name} to {gap.reference}", METRIC_NAMES[gap.metric]]
            + [f"{figure} ({ends})" if ends else figure for figure, ends in gap_cells(gap)[1:]]
            for gap in gaps
        ]
        show_table(["Gap", "In", "Difference (points)", "Ratio"], rows)
    if audit.score_metrics:
        show_table(
            ["Rows", *SCORE_HEADINGS], [[m.name, *score_cells(m)] for m in audit.score_metrics]
        )
    notes = [f"{m.name}: no AUROC, as {m.undefined}." for m in audit.score_metrics if m.undefined]
    show_summary(summarise_audit(audit), [*audit.notes, *notes[:5]])


def show_repair(record: RepairRecord) -> None:
    before, after, shifted = record.before, record.after, record.threshold_shift
    if before and after and shifted and record.change:
        audits = {"Before": before, "Threshold shift": shifted, "After": after}
        _show_changes(audits, record.change, "Group (test rows)")
    if record.details.thresholds:
        show_table(THRESHOLD_HEADINGS, [threshold_cells(g) for g in record.details.thresholds])
    show_summary(summarise_repair(record), record.notes)


def show_gate(gate: Gate) -> None:
    outcome = (f"Gate: {gate.outcome}.", "bold")
    Console().print("", Text.assemble(outcome, " ", printable(gate.reason)), sep="\n")


def show_comparison(lines: tuple[Line, ...]) -> None:
    show_table(headings(lines), [line.cells for line in lines], limit=None)
    show_summary(summarise_comparison(lines), [])


def show_table(
    headings: Sequence[str], rows: Sequence[Sequence[str]], limit: int | None = _SHOWN_ROWS
) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for position, heading in enumerate(headings):
        table.add_column(
            Text(printable(heading)), justify="right" if position else "left", overflow="fold"
        )
    for row in rows[:limit]:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console()
    console.print(table)
    if limit is not None and len(rows) > limit:
        console.print(Text(f"... and {len(rows) - limit:,} more, which --json lists."))
    console.print()


def show_summary(summary: Summary, notes: Iterable[str]) -> None:
    answers = Table.grid(padding=(0, 2))
    answers.add_column(style="bold", no_wrap=True)
    answers.add_column(overflow="fold")
    for question, answer in [*summary.answers.items(), *(("Note", note) for note in notes)]:
        answers.add_row(question, Text(printable(answer)))
    Console().print(Text(printable(summary.headline), style="bold"), "", answers, sep="\n")


def _show_changes(audits: dict[str, AuditRecord], change: Comparison, heading: str) -> None:
    (first, before), *_, (last, after) = audits.items()
    units = Units(after.goal)
    rows = [
        [old.name, f"{old.size:,}", _figure(old, units)[0], *_figure(new, units)]
        for old, new, _ in group_changes(before, after, change)
    ]
    show_table([heading, "Rows", first, last, "95% interval"], rows)
    figures = [overall_figures(audit) for audit in audits.values()]
    rows = [[name, *(column[name] for column in figures)] for name in figures[0]]
    show_table([overall_heading(after), *audits], rows)


def _figure(group: GroupAccuracy, units: Units) -> list[str]:
    if not group.size:
        return ["empty", ""]
    return [
        units.figure(group.accuracy),
        "set aside" if group.set_aside else units.span(group.interval),
    ]
