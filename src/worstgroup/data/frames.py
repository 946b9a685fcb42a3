"""A polars table from a path, any frame or a dict of columns, and what a frame's columns hold."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import narwhals as nw
import polars as pl

from worstgroup.core.errors import InputError
from worstgroup.data.attributes import named_columns
from worstgroup.data.inputs import as_frame, require_aligned
from worstgroup.data.tables import read_table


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
