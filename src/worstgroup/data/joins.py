"""Add the columns of a second file to a table's rows."""

from pathlib import Path

import polars as pl

from worstgroup.core.errors import InputError, listing, warn
from worstgroup.data.cells import Cells
from worstgroup.data.tables import read_cells
from worstgroup.data.usage import column_key


def joined(data: Cells, path: Path, id_name: str | None = None) -> Cells:
    """By the columns that both have or, with none, row by row."""
    more, origins = read_cells(path)
    own = {column_key(column.name): column for column in data.rows}
    shared = [name for name in more.columns if column_key(name) in own]
    if shared:
        rows = _matching_rows([own[column_key(n)] for n in shared], [more[n] for n in shared], path)
        more = more.drop(shared)[rows] if len(shared) < more.width else pl.DataFrame()
        origins = {n: o._replace(lines=o.lines[rows]) for n, o in origins.items() if n in more}
    else:
        _require_same_order(data.rows, more, path)
        if id_name is not None:
            warn(f"{path} has no column {id_name!r}, so its rows are matched by position.")
    return Cells(data.rows.hstack(more), data.origins | origins)


def _matching_rows(own: list[pl.Series], other: list[pl.Series], path: Path) -> pl.Series:
    names = listing(column.name for column in other)
    advice = "Rename one of each pair that is no id."
    if any(column.dtype.is_nested() for column in (*own, *other)):
        raise InputError(f"Both {path} and the data have {names}, which holds lists. {advice}")
    wanted, held = (list(zip(*map(_as_ids, side), strict=True)) for side in (own, other))
    opening = f"{path} is matched to the data by {names}, which both have, but"
    row_of: dict[tuple[str | None, ...], int] = {}
    for row, key in enumerate(held):
        if row_of.setdefault(key, row) != row:
            raise InputError(
                f"{opening} it has several rows for {listing(key)}. Give it one row an id. {advice}"
            )
    if missing := [key for key in wanted if key not in row_of or not any(key)]:
        raise InputError(
            f"{opening} {len(missing):,} rows have no match, first {listing(missing[0])}. Give it "
            f"a row for each id, with blanks for what is unknown. {advice}"
        )
    return pl.Series([row_of[key] for key in wanted])


def _require_same_order(data: pl.DataFrame, more: pl.DataFrame, path: Path) -> None:
    if len(more) != len(data):
        raise InputError(
            f"{path} has {len(more):,} rows but the data has {len(data):,}. Give both an id column "
            "of the same name, or write it again from this data, with discover --out."
        )
    numbers = pl.int_range(len(data), eager=True).alias("the row numbers")
    for ids in (_as_ids(c) for c in more if not c.dtype.is_nested() and c.is_unique().all()):
        alike = [
            column
            for column in map(_as_ids, (c for c in (*data, numbers) if not c.dtype.is_nested()))
            if column[0] in ids and column.sort().equals(ids.sort())
        ]
        if alike and not any(map(ids.equals, alike)):
            raise InputError(
                f"{ids.name!r} in {path} holds the values of {alike[0].name!r} in another order. "
                "Give the id column the same name in both files, so that rows are matched by it."
            )


def _as_ids(column: pl.Series) -> pl.Series:
    """As text, since the two files may be of different formats."""
    return column.cast(pl.String).str.strip_chars()
