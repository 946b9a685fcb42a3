"""Embeddings as services return them: one column, with a list of numbers in each row."""

from numbers import Real
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from worstgroup.core.errors import InputError, require_choice
from worstgroup.core.types import Floats
from worstgroup.inputs.arrays import as_frame, as_numbers


def holds_vectors(column: Any) -> bool:
    series = nw.from_native(column, series_only=True, pass_through=True)
    if not isinstance(series, nw.Series):
        return False
    if isinstance(dtype := series.dtype, nw.List | nw.Array):
        return dtype.inner.is_numeric()
    first = series.drop_nulls().head(1).to_list() if dtype == nw.Object else []
    return any(_length(cell) and isinstance(cell[0], Real) for cell in first)


def unpacked(features: Any, named: str | None = None) -> tuple[Any, str | None]:
    """A lone column of vectors, or a frame's `named` one, as a matrix, with the column's name."""
    column = features
    if (frame := as_frame(features)) is not None and frame.shape[1] == 1:
        column = next(frame.iter_columns()).to_native()
    elif frame is not None and named is not None:
        require_choice("feature column", named, map(str, frame.columns))
        column = frame.get_column(named).to_native()
    if not holds_vectors(column):
        return features, None
    name = getattr(column, "name", None)
    return stacked(column), name if isinstance(name, str) and name else None


def stacked(column: Any) -> Floats:
    """Rows × numbers."""
    is_polars = isinstance(column, pl.Series) and column.dtype.is_nested()
    if is_polars:
        cells = column.arr.to_list() if column.dtype == pl.Array else column
        lengths = cells.list.len().fill_null(0).to_numpy().astype(int)
    else:
        cells = nw.from_native(column, series_only=True).to_list()
        lengths = np.array([_length(cell) for cell in cells], dtype=int)
    name = f"the column {column.name!r}" if getattr(column, "name", None) else "features"
    width = int(np.bincount(lengths[lengths > 0], minlength=1).argmax())
    if len(odd := np.flatnonzero((lengths != width) | (lengths == 0))):
        raise InputError(
            f"Row {odd[0]} (counting from 0) of {name} holds {lengths[odd[0]]:,} numbers, where "
            f"most hold {width:,}. Embed every row with one model, or drop the rows that failed."
        )
    if not len(lengths):
        return np.zeros((0, 0))
    return as_numbers(cells.list.to_array(width).to_numpy() if is_polars else cells, name)


def _length(cell: Any) -> int:
    return len(cell) if isinstance(cell, list | tuple) or np.ndim(cell) == 1 else 0
