"""Read and write tables, by their suffix. docs/formats.md says what is understood."""

import gzip
import warnings
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import polars as pl

from worstgroup.core.errors import InputError, listing, unknown_name
from worstgroup.data.archives import read_archive
from worstgroup.data.cells import Cells, read_delimited, read_records, read_sheet
from worstgroup.data.column_types import as_feature_or_name
from worstgroup.data.files import require_apart, require_own_file, writing_file
from worstgroup.data.formulas import neutralised
from worstgroup.data.splits import read_split
from worstgroup.data.usage import IsUsed, column_key, every_column

_PARQUET = (".parquet", ".pq")
_JSON_LINES = (".jsonl", ".ndjson")
_SHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
SEPARATORS = {".csv": ",", ".tsv": "\t"}


def read_cells(path: Path, is_used: IsUsed = every_column) -> Cells:
    """The table as written. Columns that are not used may come back empty."""
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    try:
        if suffix in _PARQUET:
            return Cells(pl.read_parquet(path, glob=False), {})
        if suffix in (*_JSON_LINES, ".json"):
            return read_records(path)
        if suffix == ".npz":
            return Cells(read_archive(path)[0], {})
        if suffix in _SHEETS:
            return read_sheet(path, is_used)
        return read_delimited(path, is_used)
    except (pl.exceptions.PolarsError, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InputError(
            f"Cannot read {path} as a table ({error}). Check that it is whole, and that its suffix "
            "names its format."
        ) from error


def read_table(path: Path, is_used: IsUsed = every_column) -> pl.DataFrame:
    """For columns whose roles are not known. Doubtful numbers stay text in an unused column."""
    rows, origins = read_cells(path)
    splits = (column for column in rows if column_key(column.name) == ("split",))
    deciding = outside_test(next(splits, None), len(rows)) if origins else pl.Series()
    columns = {column.name: column for column in rows}
    for name, origin in origins.items():
        with warnings.catch_warnings(action=None if is_used(name) else "ignore"):
            try:
                columns[name] = as_feature_or_name(columns[name], origin, deciding)
            except InputError:
                if is_used(name):
                    raise
    return pl.DataFrame(columns)


def outside_test(split: pl.Series | None, size: int) -> pl.Series:
    """The rows that may decide a column's type: all, unless a valid split marks some as 'test'."""
    is_outside = pl.repeat(True, size, eager=True)
    with suppress(InputError):  # whoever needs the split refuses it
        if split is not None and len(test := read_split(split).test) < size:
            is_outside.scatter(test, False)
    return is_outside


def require_table_place(
    path: Path, is_ours: Callable[[pl.DataFrame], bool], *inputs: Path | None, overwrite: bool
) -> None:
    """An output may replace an earlier one of its kind, or any file on request, but no input."""

    def holds_ours(path: Path) -> bool:
        with (
            suppress(InputError, pl.exceptions.PolarsError),
            warnings.catch_warnings(action="ignore"),
        ):
            return is_ours(read_cells(path).rows)
        return False

    require_apart(path, *filter(None, inputs))
    _require_suffix(path)
    require_own_file(path, holds_ours, overwrite=overwrite)


def _require_suffix(path: Path) -> None:
    if path.suffix.lower() not in (*SEPARATORS, *_PARQUET, *_JSON_LINES):
        raise InputError(
            f"Cannot tell how to write {path}. End its name in .csv, .tsv, .parquet or .jsonl."
        )


def write_table(table: pl.DataFrame, path: Path) -> None:
    _require_suffix(path)
    suffix = path.suffix.lower()
    with writing_file(path) as temporary:
        if suffix in _PARQUET:
            table.write_parquet(temporary)
        elif suffix in _JSON_LINES:
            table.write_ndjson(temporary)
        else:
            _for_spreadsheets(table).write_csv(temporary, separator=SEPARATORS[suffix])


def find_column(table: pl.DataFrame, name: str) -> pl.Series:
    return find_columns(table, [name])[0]


def find_columns(table: pl.DataFrame, names: Iterable[str]) -> list[pl.Series]:
    """The columns of those names, ignoring letter case and stray spaces."""
    columns = table.to_dict()
    by_key: dict[tuple[str, ...], list[str]] = {}
    for name in columns:
        by_key.setdefault(column_key(name), []).append(name)
    found = []
    for name in names:
        alike = [name] if name in columns else by_key.get(column_key(name), [])
        if len(alike) > 1:
            raise InputError(f"{name!r} could be any of {listing(alike)}. Spell it as one of them.")
        if not alike:
            raise unknown_name("column", name, columns)
        found.append(columns[alike[0]])
    return found


def _for_spreadsheets(table: pl.DataFrame) -> pl.DataFrame:
    columns = []
    for name, column in zip(neutralised(pl.Series(table.columns)), table, strict=True):
        if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration):
            raise InputError(
                f"A CSV file cannot hold {column.name!r}, of type {column.dtype}. Write Parquet."
            )
        is_text = column.dtype in (pl.String, pl.Categorical, pl.Enum)
        columns.append((neutralised(column.cast(pl.String)) if is_text else column).alias(name))
    return pl.DataFrame(columns)
