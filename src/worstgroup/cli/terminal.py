"""Results in a terminal. Every cell is plain `Text`, so no name is ever read as markup."""

from collections.abc import Iterator, Sequence

from rich import box
from rich.console import Group, RenderableType
from rich.table import Column
from rich.table import Table as RichTable
from rich.text import Text

from worstgroup.cli.console import Terminal
from worstgroup.core.notes import for_command_line
from worstgroup.evaluation.gate import Gate
from worstgroup.report.tables import Cell, Table
from worstgroup.report.text import printable
from worstgroup.results.base import Result

_SCREEN_LINES, _FEWEST_ROWS = 38, 4  # a command adds a line or two of its own


def show(result: Result, gate: Gate | None = None, *, full: bool = False) -> None:
    """Print any gate, the whole summary and, unless `full`, only the tables that fit a screen."""
    terminal, summary = Terminal(), result.summary()
    answers = RichTable.grid(
        Column(style="bold", no_wrap=True), Column(overflow="fold"), padding=(0, 2)
    )
    for question, answer in [*summary.answers.items(), *(("Note", n) for n in summary.notes)]:
        answers.add_row(Text(printable(question)), Text(printable(for_command_line(answer))))
    words = Group(Text(printable(summary.headline), style="bold"), "", answers)
    if gate is not None:
        outcome = (f"Gate: {gate.outcome}.", "bold")
        words = Group(
            Text.assemble(outcome, " ", printable(for_command_line(gate.reason))), "", words
        )
    terminal.print(words)
    tables, room = result.tables(), _SCREEN_LINES - len(terminal.render_lines(words))
    whole = (_first_rows(terminal, table, len(table.rows)) for table in tables)
    terminal.print(Group(*(whole if full else _fitting(terminal, tables, room))))


def show_table(title: str, table: Table) -> None:
    terminal = Terminal()
    terminal.print(
        Text(printable(title), style="bold"), _first_rows(terminal, table, len(table.rows))
    )


def _fitting(terminal: Terminal, tables: Sequence[Table], room: int) -> Iterator[RenderableType]:
    """The first table always has a few rows. A last line says what was left out."""
    shown, is_cut = 0, False
    for table in tables:
        most = min(len(table.rows), table.printed)
        for count in range(most, min(most, _FEWEST_ROWS) - 1, -1):
            part = _first_rows(terminal, table, count)
            if (lines := len(terminal.render_lines(part))) <= room - 2:
                break
        if shown and lines > room - 2:
            break
        yield part
        shown, room, is_cut = shown + 1, room - lines, is_cut or count < len(table.rows)
    if (left := len(tables) - shown) or is_cut:
        more = f", with {left:,} more table{'s' * (left > 1)}," if left else ""
        yield Text(f"\nThe rest{more} is in the report and in --json. --full prints it.")


def _first_rows(terminal: Terminal, table: Table, count: int) -> Group:
    wide = _laid_out(table, count, "{} ({})")
    needed = terminal.measure(wide, options=terminal.options.update_width(terminal.width + 1))
    rows = wide if needed.maximum <= terminal.width else _laid_out(table, count, "{}\n({})")
    more = len(table.rows) - count
    return Group("", rows, *[Text(f"... and {more:,} more")] * (more > 0))


def _laid_out(table: Table, count: int, with_detail: str) -> RichTable:
    def text(cell: str | Cell) -> Text:
        figure, detail = map(printable, Cell(cell) if isinstance(cell, str) else cell)
        return Text(with_detail.format(figure, detail) if detail else figure)

    columns = (
        Column(text(heading), justify="right" if position else "left", overflow="fold")
        for position, heading in enumerate(table.headings)
    )
    laid_out = RichTable(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in table.rows[:count]:
        laid_out.add_row(*map(text, row))
    return laid_out
