"""Read and write tables."""

from pathlib import Path

import polars as pl

from worstgroup.core.errors import InputError, unknown_name
from worstgroup.data.files import writing_file


def read_table(path: Path) -> pl.DataFrame:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    try:
        if path.suffix.lower() == ".parquet":
            return pl.read_parquet(path, glob=False)
        text = pl.read_csv(path, infer_schema=False, glob=False)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"Cannot read {path} as a table: {error}") from error
    return pl.DataFrame([_typed(column) for column in text])


def write_table(table: pl.DataFrame, path: Path) -> None:
    with writing_file(path) as temporary:
        if path.suffix.lower() == ".parquet":
            table.write_parquet(temporary)
        else:
            table.write_csv(temporary)


def find_column(table: pl.DataFrame, name: str) -> pl.Series:
    """The column of that name, ignoring letter case and stray spaces."""
    if name in table.columns:
        return table[name]
    alike = [c for c in table.columns if c.strip().casefold() == name.strip().casefold()]
    if len(alike) != 1:
        raise unknown_name("column", name, table.columns)
    return table[alike[0]]


def _typed(text: pl.Series) -> pl.Series:
    """Numbers where every cell is one; `007` is an id and stays text."""
    if not text.str.contains(r"^0\d").any():
        for kind in (pl.Int64, pl.Float64):
            numbers = text.cast(kind, strict=False)
            if numbers.null_count() == text.null_count():
                return numbers
    return text
