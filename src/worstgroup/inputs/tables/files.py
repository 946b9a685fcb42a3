"""Tables from files or from any frame, and back to files. docs/formats.md lists the formats."""

import gzip
import warnings
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import narwhals as nw
import numpy as np
import polars as pl

from worstgroup.core.errors import InputError, listing, unknown_name
from worstgroup.inputs.arrays import as_frame, require_aligned, require_width
from worstgroup.inputs.attributes import named_columns
from worstgroup.inputs.splits import read_split
from worstgroup.inputs.tables import limits
from worstgroup.inputs.tables.cells import (
    IsUsed,
    RawTable,
    every_column,
    only,
    read_delimited,
    read_records,
    read_sheet,
)
from worstgroup.inputs.tables.column_types import as_feature_or_name, neutralised
from worstgroup.inputs.tables.parquet import PARQUET, parquet_files, scan_parquet
from worstgroup.storage.files import require_apart, require_same_header, writing_file

_JSON_LINES = (".jsonl", ".ndjson")
_SHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
SEPARATORS = {".csv": ",", ".tsv": "\t"}
_DAMAGED = (pl.exceptions.PolarsError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, EOFError)


def read_cells(path: Path, is_used: IsUsed = every_column) -> RawTable:
    """The table as written. Columns that are not used may come back empty."""
    if not (path.is_file() or parquet_files(path)):
        raise InputError(f"There is no file {path}. Check the path.")
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    with reading_table(path):
        if suffix in PARQUET or not path.is_file():
            table = scan_parquet(path)
            size = table.select(pl.len()).collect().item()
            limits.require_shape(path, size, len(table.collect_schema()))
            return RawTable(table.collect(), {})
        if suffix in (*_JSON_LINES, ".json"):
            return read_records(path)
        if suffix == ".eval":
            raise InputError(
                f"{path} is a packed log of Inspect. Write it as JSON, with `inspect log convert "
                "--to json`."
            )
        if suffix == ".npz":
            return RawTable(read_archive(path)[0], {})
        if suffix in _SHEETS:
            return read_sheet(path, is_used)
        return read_delimited(path, is_used)


@contextmanager
def reading_table(path: object) -> Iterator[None]:
    try:
        yield
    except _DAMAGED as error:
        raise InputError(
            f"Cannot read {path} as a table ({error}). Check that it is whole, and that its suffix "
            "names its format."
        ) from error
    except MemoryError as error:
        raise InputError(f"{path} does not fit in memory. Take a sample of its rows.") from error


def read_archive(path: Path) -> tuple[pl.DataFrame, Any]:
    """An `.npz`: one array per column, and the features, if any. Any other matrix holds vectors."""
    try:
        limits.require_archive_size(path, "Write it with numpy.savez, which does not compress.")
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            arrays = {name: array for name in archive if (array := np.asarray(archive[name])).ndim}
    except InputError:
        raise
    except (ValueError, MemoryError, *_DAMAGED) as error:
        raise InputError(
            f"Cannot read {path} ({error}). Write it with numpy.savez, and text with .astype(str): "
            "arrays of objects are pickles, which are never loaded."
        ) from error
    first = next(iter(arrays), "")
    for name, array in arrays.items():
        if array.ndim > 2 or len(array) != len(arrays[first]):
            raise InputError(
                f"In {path}, {name!r} has shape {array.shape} and {first!r} has "
                f"{arrays[first].shape}. Save only vectors and matrices with one entry per row."
            )
    features = None
    for name, array in arrays.items():
        if name.strip().casefold() == "features" and array.ndim == 2:
            require_width(array.shape[1])
            features = arrays.pop(name)
            break
    return pl.DataFrame([_stored(name, array) for name, array in arrays.items()]), features


def read_table(
    path: Path, is_used: IsUsed = every_column, *, texts: Iterable[str] = ()
) -> pl.DataFrame:
    """For columns whose roles are not known. Doubtful numbers stay text in an unused column.

    The unused columns named in `texts` get no type, and none of their spellings are merged.
    """
    rows, origins = read_cells(path)
    columns, is_text = rows.to_dict(), only(*texts)
    deciding = pl.repeat(True, len(rows), eager=True)
    with suppress(InputError):  # there may be no split, and whoever needs one refuses a bad one
        if origins and len(test := read_split(find_column(rows, "split")).test) < len(rows):
            deciding.scatter(test, False)
    for name, origin in origins.items():
        written, columns[name] = columns[name], origin.tidied(columns[name])
        if is_used(name):
            columns[name] = as_feature_or_name(written, origin, deciding)
        elif not is_text(name):
            with warnings.catch_warnings(action="ignore"), suppress(InputError):
                columns[name] = as_feature_or_name(written, origin, deciding)
    return pl.DataFrame(columns)


def require_table_place(
    path: Path, *inputs: Path | None, header: Sequence[str] | None = None, overwrite: bool
) -> None:
    """A table may replace one with the same `header`, or any file on request, but no input.

    A command asks before its work, and again once it knows the header.
    """
    require_apart(path, *filter(None, inputs))
    _require_suffix(path)
    require_same_header(path, header, _header, overwrite=overwrite)


def _header(path: Path) -> list[str]:
    with warnings.catch_warnings(action="ignore"):
        return read_cells(path, only()).rows.columns


def _require_suffix(path: Path) -> None:
    if path.suffix.lower() not in (*SEPARATORS, *PARQUET, *_JSON_LINES):
        raise InputError(
            f"Cannot tell how to write {path}. End its name in .csv, .tsv, .parquet or .jsonl."
        )


def write_table(table: pl.DataFrame | pl.LazyFrame, path: Path) -> None:
    """A lazy one is written in pieces, and is never whole in memory."""
    _require_suffix(path)
    suffix, rows = path.suffix.lower(), table.lazy()
    with writing_file(path) as temporary:
        if suffix in PARQUET:
            rows.sink_parquet(temporary)
        elif suffix in _JSON_LINES:
            rows.sink_ndjson(temporary)
        else:
            _for_spreadsheets(rows).sink_csv(temporary, separator=SEPARATORS[suffix])


def find_column(table: pl.DataFrame, name: str) -> pl.Series:
    """The column of that name, ignoring letter case and stray spaces."""
    alike = [name] if name in table.columns else list(filter(only(name), table.columns))
    if len(alike) > 1:
        raise InputError(f"{name!r} could be any of {listing(alike)}. Spell it as one of them.")
    if not alike:
        raise unknown_name("column", name, table.columns)
    return table[alike[0]]


def _for_spreadsheets(table: pl.LazyFrame) -> pl.LazyFrame:
    schema, columns = table.collect_schema(), []
    for place, name in enumerate(neutralised(pl.Series(schema.names()))):
        column, dtype = pl.nth(place), schema.dtypes()[place]
        if dtype.is_nested() or dtype in (pl.Binary, pl.Duration):
            raise InputError(f"A CSV file cannot hold {name!r}, of type {dtype}. Write Parquet.")
        if dtype in (pl.String, pl.Categorical, pl.Enum):
            column = column.cast(pl.String).map_batches(neutralised, pl.String, is_elementwise=True)
        columns.append(column.alias(name))
    return table.select(columns)


def as_polars(data: Any, name: str) -> pl.DataFrame:
    if isinstance(data, pl.DataFrame):
        return data
    if isinstance(data, str | PathLike):
        return read_table(Path(data))
    if not isinstance(data, Mapping) and as_frame(data) is None:
        raise InputError(
            f"{name} is a {type(data).__name__}. Pass a path, a frame or a dict of columns."
        )
    if columns := named_columns(data):
        require_aligned(**{name: columns})
    return pl.DataFrame([_series(key, values) for key, values in columns.items()])


def columns_holding(data: Any, kind: Literal["text", "numbers"]) -> tuple[str, ...]:
    """None of a matrix. Categories that are numbers, booleans and dates are of neither kind."""

    def holds(column: nw.Series[Any]) -> bool:
        if kind == "numbers":
            return column.dtype.is_numeric()
        return any(isinstance(value, str) for value in column.drop_nulls().head(1).to_list())

    frame = as_frame(data)
    return () if frame is None else tuple(str(c.name) for c in frame.iter_columns() if holds(c))


def _series(name: str, values: Any) -> pl.Series:
    """By way of Python values, because polars needs pyarrow to read most pandas columns."""
    if isinstance(values, pl.Series):
        return values.alias(name)
    if hasattr(values, "isna"):
        values = values.astype(object).where(~values.isna(), None)
    return pl.Series(name, values.tolist() if hasattr(values, "tolist") else values, strict=False)


def _stored(name: str, array: Any) -> pl.Series:
    """An array of an archive, in a type that polars has."""
    if array.dtype.kind == "S":
        array = np.char.decode(array, "utf-8", errors="backslashreplace")
    elif array.dtype.kind == "f":
        array = array.astype(np.float32 if array.itemsize <= 4 else np.float64)
    elif array.dtype.kind not in "biu":
        array = array.astype(str)
    return pl.Series(name, array[:, 0] if array.shape[1:] == (1,) else array)
