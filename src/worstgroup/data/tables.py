"""Read and write tables, by their suffix. docs/formats.md says what is understood."""

import gzip
import zlib
from pathlib import Path

import polars as pl

from worstgroup.core.errors import InputError, listing, unknown_name
from worstgroup.data.archives import read_archive
from worstgroup.data.delimited import read_delimited
from worstgroup.data.files import writing_file
from worstgroup.data.formulas import neutralised
from worstgroup.data.grid import as_table
from worstgroup.data.records import read_records
from worstgroup.data.sheets import read_sheet
from worstgroup.data.usage import IsUsed, column_key, every_column

_PARQUET = (".parquet", ".pq")
_JSON_LINES = (".jsonl", ".ndjson")
_SHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
_SEPARATORS = {".csv": ",", ".tsv": "\t"}


def read_table(path: Path, is_used: IsUsed = every_column) -> pl.DataFrame:
    """Doubtful numbers are refused in a column that is used, and stay text in any other."""
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    try:
        if suffix in _PARQUET:
            return pl.read_parquet(path, glob=False)
        if suffix in (*_JSON_LINES, ".json"):
            return read_records(path, is_used)
        if suffix == ".npz":
            return read_archive(path)[0]
        return as_table(read_sheet(path) if suffix in _SHEETS else read_delimited(path), is_used)
    except (pl.exceptions.PolarsError, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InputError(
            f"Cannot read {path} as a table ({error}). Check that it is whole, and that its suffix "
            "names its format."
        ) from error


def require_table_suffix(path: Path) -> None:
    """Lets a command refuse its output's name before it does the work."""
    if path.suffix.lower() not in (*_SEPARATORS, *_PARQUET, *_JSON_LINES):
        raise InputError(
            f"Cannot tell how to write {path}. End its name in .csv, .tsv, .parquet or .jsonl."
        )


def write_table(table: pl.DataFrame, path: Path) -> None:
    require_table_suffix(path)
    suffix = path.suffix.lower()
    with writing_file(path) as temporary:
        if suffix in _PARQUET:
            table.write_parquet(temporary)
        elif suffix in _JSON_LINES:
            table.write_ndjson(temporary)
        else:
            _for_spreadsheets(table).write_csv(temporary, separator=_SEPARATORS[suffix])


def find_column(table: pl.DataFrame, name: str) -> pl.Series:
    """The column of that name, ignoring letter case and stray spaces."""
    if name in table.columns:
        return table[name]
    alike = [c for c in table.columns if column_key(c) == column_key(name)]
    if len(alike) > 1:
        raise InputError(f"{name!r} could be any of {listing(alike)}. Spell it as one of them.")
    if not alike:
        raise unknown_name("column", name, table.columns)
    return table[alike[0]]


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
