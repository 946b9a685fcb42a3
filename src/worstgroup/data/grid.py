"""Find the table in a grid of text cells: its header, its rows and its columns."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from worstgroup.core.errors import InputError, listing, warn
from worstgroup.core.limits import MAX_COLUMNS, require_at_most
from worstgroup.core.types import Ints
from worstgroup.data.formulas import restored
from worstgroup.data.numbers import Source, with_numbers
from worstgroup.data.spellings import merge_spellings
from worstgroup.data.usage import IsUsed

_ROWS_TO_FIND_HEADER = 100


@dataclass(frozen=True)
class Grid:
    """All cells, row after row, with each row's length and line. A sheet has no separator."""

    path: Path
    cells: pl.Series
    lengths: Ints
    lines: Ints
    separator: str | None = None


def as_table(grid: Grid, is_used: IsUsed) -> pl.DataFrame:
    require_at_most(
        int(grid.lengths.max(initial=0)),
        MAX_COLUMNS,
        f"columns in {grid.path}",
        "Reduce the features first, for example by an SVD.",
    )
    cells = grid.cells.str.strip_chars().replace("", None)
    starts = np.cumsum(grid.lengths) - grid.lengths
    filled, reach = _extents(cells, starts, grid.lengths)
    rows = np.flatnonzero(filled)
    if len(rows) < 2:
        raise InputError(f"{grid.path} has no rows of data. Save a header with rows below it.")
    top = _header_position(filled[rows[:_ROWS_TO_FIND_HEADER]], reach[rows[:_ROWS_TO_FIND_HEADER]])
    header, rows = rows[top], rows[top + 1 :]
    if top:
        warn(f"{grid.path}: line {grid.lines[header]} is the header; the text above is skipped.")
    _require_regular(grid, header, rows, reach)

    width = int(min(grid.lengths[header], max(reach[header], reach[rows].max(initial=0))))
    names = cells.slice(int(starts[header]), width)
    table = pl.DataFrame(
        {
            str(j): cells.gather(
                pl.Series(starts[rows] + j).set(pl.Series(grid.lengths[rows] <= j), None)
            )
            for j in range(width)
        }
    )
    # Files that were joined end to end repeat their header.
    is_data = ~table.select(
        pl.all_horizontal(pl.col(str(j)).eq_missing(name) for j, name in enumerate(names))
    ).to_series()
    if width > 1 and not is_data.all():
        table, rows = table.filter(is_data), rows[is_data.to_numpy()]
        warn(f"{grid.path}: the rows that repeat the header are skipped.")
    source = Source(grid.path, grid.lines[rows], is_used, grid.separator)
    columns = with_numbers(_named(table.get_columns(), restored(names).to_list()), source)
    return pl.DataFrame(
        [merge_spellings(restored(c)) if c.dtype == pl.String else c for c in columns]
    )


def _extents(cells: pl.Series, starts: Ints, lengths: Ints) -> tuple[Ints, Ints]:
    """For each row, how many cells are filled, and how many there are up to the last of those."""
    positions = np.flatnonzero(cells.is_not_null().to_numpy())
    first, end = np.searchsorted(positions, starts), np.searchsorted(positions, starts + lengths)
    last = positions[end - 1] if len(positions) else starts
    return end - first, np.where(end > first, last + 1 - starts, 0)


def _header_position(filled: Ints, reach: Ints) -> int:
    """A title is narrower or emptier than the usual row. A header may leave an index unnamed."""
    usual_filled, usual_reach = (np.quantile(n, 0.5, method="higher") for n in (filled, reach))
    is_wide = reach >= usual_reach
    # A header that leaves its last column unnamed must not pass for a title.
    is_wide |= (filled > 2) & (filled >= usual_filled - 1)
    is_full = (2 * filled > usual_filled) | (filled >= usual_filled - 1)
    return int(np.argmax(is_wide & is_full))


def _require_regular(grid: Grid, header: int, rows: Ints, reach: Ints) -> None:
    ragged = rows[(grid.lengths[rows] < reach[header]) | (reach[rows] > grid.lengths[header])]
    if len(ragged):
        row = ragged[0]
        cells = grid.cells.slice(int(grid.lengths[:row].sum()), int(grid.lengths[row]))
        raise InputError(
            f"{grid.path}, line {grid.lines[row]}: the row has {grid.lengths[row]} cells "
            f"({listing((cell[:30] for cell in cells), 4)}), but the header in line "
            f"{grid.lines[header]} has {grid.lengths[header]}. Complete or delete the row, and put "
            f"quotes around any value that holds {grid.separator!r}. Rows like it: {len(ragged):,}."
        )


def _named(columns: list[pl.Series], names: list[str | None]) -> list[pl.Series]:
    """Columns that share a name are all numbered, so that the bare name picks neither."""
    by_name: dict[str, list[pl.Series]] = {}
    for j, (name, column) in enumerate(zip(names, columns, strict=True)):
        if name is not None or column.count():
            namesakes = by_name.setdefault(name or f"Unnamed: {j}", [])
            if not any(column.equals(other) for other in namesakes):
                namesakes.append(column)
    named = []
    for name, namesakes in by_name.items():
        if len(namesakes) == 1:
            named.append(namesakes[0].alias(name))
        else:
            numbered = [column.alias(f"{name} ({k})") for k, column in enumerate(namesakes, 1)]
            warn(f"Columns named {name!r} differ: they are {listing(c.name for c in numbered)}.")
            named += numbered
    for name, count in Counter(column.name for column in named).items():
        if count > 1:
            raise InputError(f"{count} columns are named {name!r}. Give each its own name.")
    return named
