"""Read JSON Lines: one object a row. One array of such objects is read too."""

import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from worstgroup.core.errors import InputError
from worstgroup.data.delimited import read_text
from worstgroup.data.numbers import Source, with_numbers
from worstgroup.data.spellings import merge_spellings
from worstgroup.data.usage import IsUsed

_ADVICE = "Write one JSON object on each line."


def read_records(path: Path, is_used: IsUsed) -> pl.DataFrame:
    records, lines = [], []
    for line, record in _values(read_text(path), path):
        if not isinstance(record, dict):
            raise InputError(f"{path}, line {line}: {str(record)[:40]!r} is no object. {_ADVICE}")
        records.append(record)
        lines.append(line)
    if not records:
        raise InputError(f"{path} has no rows of data. {_ADVICE}")
    source = Source(path, np.array(lines, dtype=np.int64), is_used)
    names = dict.fromkeys(name for record in records for name in record)
    return pl.DataFrame([_column(name, [r.get(name) for r in records], source) for name in names])


def _values(text: str, path: Path) -> Iterator[tuple[int, Any]]:
    """Each row and its line. Polars' reader refuses the NaN that Python writes, and names none."""
    is_array = text.lstrip().startswith("[")
    for number, line in enumerate([text] if is_array else io.StringIO(text, newline=None), 1):
        try:
            values = json.loads(line) if is_array else [json.loads(line)] if line.strip() else []
        except json.JSONDecodeError as error:
            place = f"{path}, line {error.lineno if is_array else number}"
            raise InputError(f"{place} is not JSON ({error.msg}). {_ADVICE}") from error
        yield from ((number, value) for value in values)


def _column(name: str, values: list[Any], source: Source) -> pl.Series:
    values = [None if value != value else value for value in values]
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) > 1 and kinds & {list, dict}:
        raise InputError(
            f"In {source.path}, {name!r} mixes lists or objects with other values. Use one kind."
        )
    if str not in kinds:
        return pl.Series(name, values, strict=False)
    column = pl.Series(name, [None if v is None else str(v) for v in values], dtype=pl.String)
    # Quoted whole numbers are codes, but quoted decimals are measurements.
    if len(kinds) > 1 or column.str.contains(r"^-?\d+\.\d+$").any():
        column = with_numbers([column.str.strip_chars().replace("", None)], source)[0]
    return merge_spellings(column) if column.dtype == pl.String else column
