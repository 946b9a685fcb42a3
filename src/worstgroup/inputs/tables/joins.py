"""Add the columns of a second file to a table's rows."""

from pathlib import Path

import polars as pl

from worstgroup.core.errors import InputError, listing
from worstgroup.core.notes import Note, warn
from worstgroup.inputs.arrays import loose_key
from worstgroup.inputs.subjects import FEWEST_SUBJECTS
from worstgroup.inputs.tables.cells import RawTable, column_key
from worstgroup.inputs.tables.column_types import tidied
from worstgroup.inputs.tables.files import read_cells


def joined(data: RawTable, path: Path, id_name: str | None = None) -> RawTable:
    """By the id or the one column that both have; with no shared column, row by row."""
    more, origins = read_cells(path)
    own = {column_key(column.name): column for column in data.rows}
    shared = {key: column for column in more if (key := column_key(column.name)) in own}
    if id_name is not None and column_key(id_name) not in shared:
        raise InputError(
            f"{path} and the data do not both have the column {id_name!r}. Add it, or leave out "
            "ids= (--id) to match their rows by position."
        )
    if not shared:
        _require_same_order(data.rows, more, path)
        return RawTable(data.rows.hstack(more), data.origins | origins)
    names = [column.name for column in shared.values()]
    key = column_key(names[0] if id_name is None else id_name)
    if id_name is None and len(shared) > 1:
        raise InputError(
            f"Both {path} and the data have {listing(names)}. Name the column that matches their "
            "rows with ids= (--id). Rename one of each pair that is not an id."
        )
    rows = _matching_rows(_as_ids(own[key]), _as_ids(shared[key]), more, path)
    for other, column in shared.items():
        ours, theirs = (_as_ids(c).filter(rows.is_not_null()) for c in (own[other], column[rows]))
        if not ours.equals(theirs):
            raise InputError(f"{column.name!r} differs between {path} and the data. Rename one.")
    added = {column.name: column[rows] for column in more.drop(names)}
    origins = {n: o._replace(lines=o.lines[rows]) for n, o in origins.items() if n in added}
    return RawTable(data.rows.with_columns(added.values()), data.origins | origins)


def _matching_rows(wanted: pl.Series, held: pl.Series, more: pl.DataFrame, path: Path) -> pl.Series:
    """For each row of the data, its row in the file, or null."""
    opening = f"{path} is matched to the data by {held.name!r}, but"
    row_of: dict[str, int] = {}
    for row, name in enumerate(held):
        first = row if name is None else row_of.setdefault(name, row)
        if first != row and more.row(first) != more.row(row):
            raise InputError(
                f"{opening} it has different rows for {name!r}. Give it one row per id. If that "
                "column is not an id, rename it in one of the files."
            )
    rows = pl.Series([row_of.get(name) for name in wanted], dtype=pl.Int64)
    missing = wanted.filter(rows.is_null())
    if not rows.count():
        raise InputError(
            f"{opening} they share no value: {listing(held, 3)} against {listing(wanted, 3)}. "
            "Write the ids alike."
        )
    spare = {loose_key(name): name for name in row_of.keys() - set(wanted)}
    for name in missing.drop_nulls() if spare else ():
        if loose_key(name) in spare:
            raise InputError(
                f"{opening} it has {spare[loose_key(name)]!r} where the data has {name!r}. If they "
                "are one id, write it alike; if not, add a row for the data's."
            )
    if len(missing):
        text = (
            f"{path} has no row for {len(missing):,} of the data's {len(rows):,} rows, first "
            f"{missing[0]!r}. Its columns are missing in those."
        )
        warn(Note("unmatched-rows", text))
    return rows


def _require_same_order(data: pl.DataFrame, more: pl.DataFrame, path: Path) -> None:
    if len(more) != len(data):
        raise InputError(
            f"{path} has {len(more):,} rows but the data has {len(data):,}. Give both an id column "
            "of the same name, or write it again from this data, with discover's out= (--out)."
        )
    numbers = pl.int_range(len(data), eager=True).alias("the row numbers")
    plain = (column for column in more if not column.dtype.is_nested())
    for ids in (_as_ids(c) for c in plain if c.n_unique() >= min(len(c), FEWEST_SUBJECTS)):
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
    if column.dtype.is_nested():
        raise InputError(f"Both files have {column.name!r}, which holds lists. Rename one.")
    text = tidied(column.cast(pl.String))
    # In pandas, one missing value turns a column of whole numbers into 1.0, 2.0.
    is_whole = text.str.contains(r"^-?\d+\.0$").all()
    return text.str.strip_suffix(".0") if is_whole else text
