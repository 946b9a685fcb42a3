"""Tell which text columns hold numbers, and read them as people write them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from worstgroup.core.errors import InputError, warn
from worstgroup.core.types import Ints
from worstgroup.data.usage import IsUsed

_MISSING = (
    r"(?i)^(n\.?/?a\.?|<na>|[+-]?nan|null|none|nil|missing|unknown|\\n|[?.]|[-–—]+"
    r"|#(n/a|nv|div/0!|value!|num!|ref!|null!))$"
)
_ID = r"^0\d+$|^\d{19,}$"
# The only spelling that is a number under both conventions, and not the same one.
_EITHER = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}%?$"
_FEW_VALUES = 10
_MOSTLY = 0.8


def _pattern(decimal: str, thousands: str) -> str:
    whole = rf"([0-9]+|[1-9][0-9]{{0,2}}([{thousands}\s'’][0-9]{{3}})+)"
    digits = rf"({whole}([{decimal}][0-9]*)?|[{decimal}][0-9]+)"
    return rf"(?i)^[+-]?({digits}(e[+-]?[0-9]+|%)?|inf|infinity)$"


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


@dataclass(frozen=True)
class Source:
    """Where the rows came from. Only delimited text has a separator."""

    path: Path
    lines: Ints
    is_used: IsUsed
    separator: str | None = None

    def first(self, column: pl.Series, where: pl.Series) -> str:
        """The opening of a message about the first marked cell."""
        row = int(where.arg_true()[0])
        return f"{self.path}, line {self.lines[row]}: {column.name!r} holds {column[row][:60]!r}"

    @contextmanager
    def forgiving_unused(self, name: str) -> Iterator[None]:
        try:
            yield
        except InputError:
            if self.is_used(name):
                raise


@dataclass(frozen=True)
class _Numeric:
    """A column of numbers, still as text, and the decimal marks under which all of it reads."""

    text: pl.Series
    marks: tuple[str, ...]
    plain: pl.Series | None = None


def with_numbers(columns: list[pl.Series], source: Source) -> list[pl.Series]:
    """Integers or floats where every cell is a number or marks a missing one; else the text."""
    found: dict[int, _Numeric] = {}
    for j, column in enumerate(columns):
        with source.forgiving_unused(column.name):
            if numeric := _numeric(column, source):
                found[j] = numeric
    shown = {numeric.marks[0] for numeric in found.values() if len(numeric.marks) == 1}
    read = list(columns)
    for j, numeric in found.items():
        with source.forgiving_unused(columns[j].name):
            read[j] = _parse(numeric, shown, source)
    return read


def _numeric(column: pl.Series, source: Source) -> _Numeric | None:
    if not column.count() or column.str.contains(_ID).any():
        return None
    if (whole := column.cast(pl.Int64, strict=False)).count() == column.count():
        return _Numeric(column, (".", ","), whole)
    floats = column.cast(pl.Float64, strict=False)
    if floats.count() == column.count() and _shows_mark(column, "."):
        return _Numeric(column, (".",), floats.fill_nan(None))
    if not column.str.contains("[0-9]").any():
        return None
    text = _bare(column.set(column.str.contains(_MISSING).fill_null(False), None))
    fits = {mark: text.str.contains(pattern) for mark, pattern in _PATTERNS.items()}
    if marks := tuple(mark for mark, fit in fits.items() if fit.all()):
        return _Numeric(text, marks) if text.count() else None
    usual = max(fits.values(), key=lambda fit: fit.sum())
    is_number = fits["."] | fits[","]
    if is_number.all() and not _looks_like_lists(text):
        raise InputError(
            f"{source.first(column, ~usual)}, and other rows use the other decimal mark. Write "
            "the whole column with decimal points."
        )
    _report_strangers(column, is_number, source)
    return None


def _shows_mark(text: pl.Series, mark: str) -> bool:
    return (text.str.contains(mark, literal=True) & ~text.str.contains(_EITHER)).any()


def _looks_like_lists(text: pl.Series) -> bool:
    """Answers such as `1,2` and `1,234` are codes when no decimal point stands among them."""
    return not text.str.contains(".", literal=True).any()


def _bare(text: pl.Series) -> pl.Series:
    """Without currency signs, and with one way to write a minus and a percent sign."""
    text = text.str.replace("−", "-", literal=True).str.replace(r"\s+%$", "%")
    text = text.str.replace(r"^\(([$€£¥]?[\d.,]+)\)$", "-${1}")
    return text.str.replace(r"^([+-]?)[$€£¥]\s*|\s*[$€£¥]$", "${1}")


def _report_strangers(column: pl.Series, is_number: pl.Series, source: Source) -> None:
    """A stray word among measurements is a slip. Among a few codes it may be one more code."""
    numbers, strangers = column.filter(is_number), column.filter(~is_number)
    is_stray = len(strangers) and len(numbers) >= _MOSTLY * is_number.count()
    if not is_stray or not source.is_used(column.name):
        return
    opening = f"{source.first(column, ~is_number)} among numbers"
    is_rare = len(strangers) <= max(2, len(numbers) / 100) and strangers.n_unique() <= 5
    if is_rare and numbers.n_unique() > _FEW_VALUES:
        raise InputError(
            f"{opening}. Correct it, or leave the cell empty if the value is unknown. If the "
            "column holds codes, save the table as Parquet, where text stays text."
        )
    warn(f"{opening}, so the column is read as categories. If that is a slip, correct it.")


def _parse(numeric: _Numeric, shown: set[str], source: Source) -> pl.Series:
    if numeric.plain is not None:
        return numeric.plain
    text = numeric.text
    mark = numeric.marks[0] if len(numeric.marks) == 1 else _settle_mark(text, shown, source)
    digits = text.str.replace_all(r"[\s'’,]" if mark == "." else r"[\s'’.]", "")
    digits = digits.str.replace(",", ".", literal=True)
    if (whole := digits.cast(pl.Int64, strict=False)).count() == digits.count():
        return whole
    numbers = digits.str.replace("%", "e-2", literal=True).cast(pl.Float64)
    is_percent = text.str.ends_with("%")
    if is_percent.any() and (is_bare := ~is_percent & (numbers.abs() > 1)).any():
        raise InputError(
            f"{source.first(text, is_bare)} among percentages. Write % in every cell, or in none."
        )
    return numbers


def _settle_mark(text: pl.Series, shown: set[str], source: Source) -> str:
    """The decimal mark of a column such as 1.234 or 1,234, by what the rest of the file shows."""
    is_open = text.str.contains("[.,]")
    if not is_open.any():
        return "."
    # A sheet's own numbers arrive with points in any locale, so they settle nothing about its text.
    has_commas = text.str.contains(",", literal=True).any()
    if not has_commas and source.separator != ";" and "," not in shown:
        return "."
    if len(shown) == 1 and source.separator and (shown == {"."} or source.separator != ","):
        return next(iter(shown))
    value = text.filter(is_open)[0]
    raise InputError(
        f"{source.first(text, is_open)}, which may have a decimal mark or a thousands separator. "
        f"Write it as {value.replace(',', '').replace('.', '')} or, if it is a decimal, add a "
        f"digit: {value.rstrip('%')}0."
    )
