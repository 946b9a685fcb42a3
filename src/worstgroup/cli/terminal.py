"""Results in a terminal. Every cell is plain `Text`, so no name is ever read as markup."""

from rich import box
from rich.table import Column
from rich.table import Table as RichTable
from rich.text import Text

from worstgroup.cli.console import Terminal
from worstgroup.evaluation.gate import Gate
from worstgroup.report.tables import Cell, Table
from worstgroup.report.text import printable
from worstgroup.results.base import Result


def show(result: Result) -> None:
    """Print a result's tables, and then its summary."""
    terminal, summary = Terminal(), result.summary()
    for table in result.tables():
        wide = _laid_out(table, "{} ({})")
        needed = terminal.measure(wide, options=terminal.options.update_width(terminal.width + 1))
        terminal.print(wide if needed.maximum <= terminal.width else _laid_out(table, "{}\n({})"))
        if (more := len(table.rows) - table.printed) > 0:
            terminal.print(Text(f"... and {more:,} more, which --json lists."))
        terminal.print()
    answers = RichTable.grid(
        Column(style="bold", no_wrap=True), Column(overflow="fold"), padding=(0, 2)
    )
    for question, answer in [*summary.answers.items(), *(("Note", n) for n in summary.notes)]:
        answers.add_row(Text(printable(question)), Text(printable(answer)))
    terminal.print(Text(printable(summary.headline), style="bold"), "", answers, sep="\n")


def show_gate(gate: Gate) -> None:
    outcome = (f"Gate: {gate.outcome}.", "bold")
    Terminal().print("", Text.assemble(outcome, " ", printable(gate.reason)), sep="\n")


def _laid_out(table: Table, with_detail: str) -> RichTable:
    def text(cell: str | Cell) -> Text:
        figure, detail = map(printable, Cell(cell) if isinstance(cell, str) else cell)
        return Text(with_detail.format(figure, detail) if detail else figure)

    columns = (
        Column(text(heading), justify="right" if position else "left", overflow="fold")
        for position, heading in enumerate(table.headings)
    )
    laid_out = RichTable(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in table.rows[: table.printed]:
        laid_out.add_row(*map(text, row))
    return laid_out
