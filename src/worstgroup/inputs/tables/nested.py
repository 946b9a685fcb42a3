"""Nested records as columns, named by dotted paths such as `response.choices.0.text`."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from worstgroup.core.errors import InputError

_ABSENT = object()
_MOST_FIELDS = 100  # beyond these, keys that most rows lack are data, and not names of fields
_PLACES_OF_ROWS = ("samples", "results.results")  # in the logs of Inspect and of promptfoo


def rows_in(document: dict[str, Any]) -> list[Any]:
    """Of a file that is one object: a log's samples, its only list of records, or itself."""
    listed = (_at(document, path) for path in _PLACES_OF_ROWS)
    found = list(filter(_are_records, listed)) or list(filter(_are_records, document.values()))
    return found[0] if len(found) == 1 else [document]


def spread(name: str, cells: list[Any]) -> Iterator[tuple[str, list[Any]]]:
    """A column of objects as a column for each field. Any other column stays as it is."""
    present = [cell for cell in cells if cell is not None]
    if not (present and all(isinstance(cell, dict) for cell in present)):
        yield name, cells
        return
    keys = dict.fromkeys(chain.from_iterable(present))
    if len(keys) > max(_MOST_FIELDS, 2 * max(map(len, present))) or _are_logprobs(present):
        yield name, cells
        return
    for key in keys:
        yield from spread(f"{name}.{key}", [cell.get(key) if cell else None for cell in cells])


def as_series(name: str, cells: list[Any]) -> pl.Series:
    """Whatever is neither a value nor a list of like values is held as JSON text."""
    cells = [cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in cells]
    cells = [cell if cell == cell else None for cell in cells]
    kinds = set(map(type, cells)) - {type(None)}
    if kinds & {list, dict}:
        inner = set(map(type, chain.from_iterable(c for c in cells if isinstance(c, list))))
        inner -= {type(None)}
        are_numbers = bool(inner) and inner <= {int, float}
        if are_numbers and len(kinds) > 1:
            raise InputError(f"{name!r} mixes lists of numbers with other values. Fix those rows.")
        if kinds == {list} and (are_numbers or inner <= {str} or inner == {bool}):
            dtype = pl.List(pl.Float64) if float in inner else None
            return pl.Series(name, cells, dtype, strict=False)
        cells, kinds = list(map(_as_text, cells)), {str}
    if kinds == {int} and max(map(abs, filter(None, cells)), default=0) >= 2**63:
        cells, kinds = list(map(_as_text, cells)), {str}
    return pl.Series(name, cells, pl.String if str in kinds else None, strict=False)


def columns_at(frame: nw.DataFrame[Any], paths: Iterable[str]) -> Iterator[pl.Series]:
    """Those of `paths` that lead into a column's objects, lists or JSON text."""
    names = {name for name in frame.columns if isinstance(name, str)}
    for path in paths:
        if (name := next(filter(names.__contains__, parents(path)), None)) is not None:
            cells = [_at(cell, path[len(name) + 1 :]) for cell in plain_cells(frame[name])]
            is_found = any(cell is not _ABSENT and cell is not None for cell in cells)
            if is_found or all(cell is None for cell in cells):
                yield as_series(path, [None if cell is _ABSENT else cell for cell in cells])


def spread_columns(column: nw.Series[Any]) -> list[pl.Series] | None:
    """The fields of a frame's column of objects. None for any other column."""
    first = column.drop_nulls().head(1).to_list() if column.dtype in (nw.Struct, nw.Object) else []
    if not any(isinstance(cell, dict) for cell in first):
        return None
    return [as_series(*each) for each in spread(str(column.name), plain_cells(column))]


def parents(path: str) -> list[str]:
    """The paths that lead to it, the longest first."""
    return [path[:end] for end in range(len(path) - 1, 0, -1) if path[end] == "."]


def plain_cells(column: nw.Series[Any]) -> list[Any]:
    """With None for any kind of missing value."""
    cells = zip(column.to_list(), column.is_null().to_list(), strict=True)
    return [None if is_missing else cell for cell, is_missing in cells]


def parsed(cell: Any) -> Any:
    """The list or object that a cell holds, even as JSON text. Any other cell stays as it is."""
    if isinstance(cell, str) and cell.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
    return cell.tolist() if isinstance(cell, np.ndarray) else cell


def _at(cell: Any, path: str) -> Any:
    """A null on the way gives None. A key may have dots of its own, and a number is a place."""
    if cell is None or not path:
        return cell
    cell, (step, _, rest) = parsed(cell), path.partition(".")
    if isinstance(cell, list) and step.removeprefix("-").isdecimal():
        is_there = -len(cell) <= int(step) < len(cell)
        return _at(cell[int(step)], rest) if is_there else _ABSENT if cell else None
    for key in (path, *parents(path)) if isinstance(cell, Mapping) else ():
        if key in cell:
            return _at(cell[key], path[len(key) + 1 :])
    return _ABSENT


def _are_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(row, dict) for row in value)


def _are_logprobs(objects: list[dict[str, Any]]) -> bool:
    values = [value for each in objects for value in each.values() if value is not None]
    are_numbers = all(type(value) in (int, float) and value <= 0 for value in values)
    return are_numbers and any(value % 1 for value in values)


def _as_text(cell: Any) -> str | None:
    if cell is None or isinstance(cell, str):
        return cell
    return json.dumps(cell, ensure_ascii=False, default=_plain)


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)
