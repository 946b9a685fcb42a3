"""Read numbers as people write them."""

from pathlib import Path
from typing import NamedTuple

import polars as pl

from worstgroup.core.errors import InputError

_MISSING = (
    r"(?i)^\s*(|n\.?/?a\.?|<na>|[+-]?nan|null|none|nil|missing|unknown|\\n|[?.]|[-–—]+"
    r"|#(n/a|nv|div/0!|value!|num!|ref!|null!))\s*$"
)
_NUMBER = (
    r"(?i)^[+-]?((([0-9]+|[1-9][0-9]{0,2}([T\s'’][0-9]{3})+)([D][0-9]*)?|[D][0-9]+)"
    r"(e[+-]?[0-9]+|%)?|inf|infinity)$"
)
_WITH_POINT, _WITH_COMMA = (_NUMBER.translate(str.maketrans("DT", m)) for m in (".,", ",."))


class Origin(NamedTuple):
    """Where a column of text came from, and the decimal marks that its file shows."""

    path: Path
    lines: pl.Series
    separator: str | None = None
    marks: str = ""
    is_quoted: bool = False

    def first(self, column: pl.Series, where: pl.Series) -> str:
        """The opening of a message about the first marked cell."""
        row = int(where.arg_true()[0])
        return f"{self.path}, line {self.lines[row]}: {column.name!r} holds {column[row][:60]!r}"


def marks_shown(text: pl.Series) -> str:
    """The marks that some cell can only hold as its decimal mark; 1.234 and 1,234 show none."""
    point, comma = text.str.contains(_WITH_POINT), text.str.contains(_WITH_COMMA)
    return "." * (point & ~comma).any() + "," * (comma & ~point).any()


def read_numbers(
    column: pl.Series, origin: Origin, deciding: pl.Series
) -> tuple[pl.Series, pl.Series]:
    """The numbers, blank where a cell is none, and which cells are words and not mere blanks."""
    text, numbers = column, _cast(column)
    if numbers.count() < text.count():
        text = column.set(column.str.contains(_MISSING).fill_null(False), None)
        numbers = _cast(text)
    has_points = origin.marks == "." or not (origin.marks or origin.separator == ";")
    if numbers.count() == text.count() and (numbers.dtype == pl.Int64 or has_points):
        return numbers, pl.Series([False]).new_from_index(0, len(column))
    text = text.str.strip_chars().str.replace("−", "-", literal=True).str.replace(r"\s+%$", "%")
    text = text.str.replace(r"^\(([$€£¥]?[\d.,]+)\)$", "-${1}")
    text = text.str.replace(r"^([+-]?)[$€£¥]\s*|\s*[$€£¥]$", "${1}")
    has_comma = _decimal_mark(text, origin, deciding) == ","
    is_word = ~text.str.contains(_WITH_COMMA if has_comma else _WITH_POINT).fill_null(True)
    digits = text.set(is_word, None).str.replace_all(r"[\s'’.]" if has_comma else r"[\s'’,]", "")
    numbers = _cast(digits.str.replace_many({",": ".", "%": "e-2"}))
    is_percent = text.str.ends_with("%") & ~is_word
    # In 5%, 7 the 7 may be 7% or 700%. The rarer way of writing is the one reported.
    is_bare = (~is_percent & (numbers.abs() > 1)).fill_null(False)
    if (is_percent & deciding).any():
        is_word |= min(is_bare, is_percent, key=lambda cells: (cells & deciding).sum())
    return numbers.set(is_word, None), is_word


def _cast(text: pl.Series) -> pl.Series:
    if (whole := text.cast(pl.Int64, strict=False)).count() == text.count():
        return whole
    numbers = text.cast(pl.Float64, strict=False)
    return numbers.fill_nan(None) if numbers.is_nan().any() else numbers


def _decimal_mark(text: pl.Series, origin: Origin, deciding: pl.Series) -> str:
    """By the column's own cells or, if they all look like 1.234 or 1,234, by the file's."""
    point, comma = (text.str.contains(p) & deciding for p in (_WITH_POINT, _WITH_COMMA))
    is_open = point & text.str.contains("[.,]")
    if point.sum() != comma.sum():
        return "." if point.sum() > comma.sum() else ","
    # A sheet's own numbers arrive with points in any locale, so they settle nothing about its text.
    if origin.separator and origin.marks in (".", ",") and origin.marks != origin.separator:
        return origin.marks
    may_be_comma = origin.separator == ";" or "," in origin.marks
    if not (is_open & (text.str.contains(",") | may_be_comma)).any():
        return "."
    raise InputError(
        f"{origin.first(text, is_open)}, which may have a decimal mark or a thousands separator. "
        "Leave thousands separators out, and write a decimal such as 1.234 as 1.2340."
    )
