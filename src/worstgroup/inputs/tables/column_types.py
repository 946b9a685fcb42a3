"""Type a column of text by its role, reading numbers and dates as people write them.

Only the `deciding` rows have a say in the type, so that test rows can be kept out.
"""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import polars as pl
from dateutil.parser import parse  # type: ignore[import-untyped]

from worstgroup.core.errors import InputError, listing
from worstgroup.core.notes import Note, warn

_MISSING = (
    r"(?i)^\s*(|n\.?/?a\.?|<na>|[+-]?nan|null|none|nil|missing|unknown|\\n|[?.]|[-–—]+"
    r"|#(n/a|nv|div/0!|value!|num!|ref!|null!))\s*$"
)
_NUMBER = (
    r"(?i)^[+-]?((([0-9]+|[1-9][0-9]{0,2}([T\s'’][0-9]{3})+)([D][0-9]*)?|[D][0-9]+)"
    r"(e[+-]?[0-9]+|%)?|inf|infinity)$"
)
_WITH_POINT, _WITH_COMMA = (_NUMBER.translate(str.maketrans("DT", m)) for m in (".,", ",."))
_CODE, _EXPONENT = r"^0\d+$|^\d{19,}$", r"^\d+[eE]\d+$"
# As numbers, 3.10 would become 3.1 and 10E3 would become 10000.
_NAME = rf"{_CODE}|{_EXPONENT}|^-?\d+[.,]\d*[1-9]0+$|^-?0\d"
_ANY_NUMBER = r"^-?\d+([.,]\d{3})*([.,]\d+)?%?$"  # but not a version such as 3.1.2
_LETTERED_CODE = (
    r"^[A-HJ-NP-Z]\d{2,3}(\.\d+)?$"  # as in diagnoses; I and O may be slips for 1 and 0
)
_FEW_NUMBERS, _FEW_NAMES, _MOSTLY, _SLIP_SHARE = 10, 50, 0.8, 0.05
_CORRECT = "Correct it, write the column's numbers alike, or leave the cell empty if it is unknown."

# Text that already opens with apostrophes gets one more, so that removing one is always right.
_FORMULA = r"'*(?:\s*[=+\-@]|[\t\r])"
_SIGNED = r"^[+-]([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"
_DATE = (
    r"^(?<day>\d{4}/\d\d?/\d\d?|\d\d?[-/. ](?:\d\d?|\pL+)[-/. ]\d{4}|\d\d?/\d\d?/\d\d"
    r"|\pL+ \d\d?, \d{4})(?: (?<time>\d\d?:\d\d(?::\d\d)?(?: ?[AaPp][Mm])?))?$"
)


class Origin(NamedTuple):
    """Where a column of text came from, and the decimal marks that its file shows."""

    path: Path
    lines: pl.Series
    separator: str | None = None
    marks: str = ""
    is_json: bool = False
    is_quoted: bool = False

    def tidied(self, column: pl.Series) -> pl.Series:
        """The cells without what is no part of their values. In JSON, every character is."""
        return column if self.is_json else tidied(column)

    def first(self, column: pl.Series, where: pl.Series) -> str:
        """The opening of a message about the first marked cell."""
        row = int(where.arg_true()[0])
        return f"{self.path}, line {self.lines[row]}: {column.name!r} holds {column[row][:60]!r}"


def tidied(text: pl.Series) -> pl.Series:
    """Cells without the spaces around them, nor the apostrophe that `neutralised` adds."""
    text = text.str.strip_chars()
    if text.str.starts_with("'").any():  # the pattern is slow on millions of cells
        text = text.str.replace(f"^'({_FORMULA})", "${1}")
    return text.replace("", None)


def neutralised(text: pl.Series) -> pl.Series:
    """Text for a CSV file, which a spreadsheet will not run as a formula."""
    escaped = text.str.replace(f"^({_FORMULA})", "'${1}")
    return text.zip_with(text.str.contains(_SIGNED).fill_null(False), escaped)


def marks_shown(text: pl.Series) -> str:
    """The marks that some cell can only hold as its decimal mark; 1.234 and 1,234 show none."""
    point, comma = text.str.contains(_WITH_POINT), text.str.contains(_WITH_COMMA)
    return "." * (point & ~comma).any() + "," * (comma & ~point).any()


def read_numbers(
    column: pl.Series, origin: Origin, deciding: pl.Series
) -> tuple[pl.Series, pl.Series]:
    """The numbers, null where a cell has none, and which cells are words and not just missing."""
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


def as_number(column: pl.Series, origin: Origin, deciding: pl.Series) -> pl.Series:
    column = origin.tidied(column)
    numbers, is_word = read_numbers(column, origin, deciding)
    if is_word.any():
        raise InputError(f"{origin.first(column, is_word)} in place of a number. {_CORRECT}")
    return numbers


def as_score(column: pl.Series, origin: Origin, deciding: pl.Series) -> pl.Series:
    """Numbers, or the JSON text of tokens with their log-probabilities."""
    is_json = column.str.contains(r"^\s*[\[{]").any()
    return origin.tidied(column) if is_json else as_number(column, origin, deciding)


def as_written(column: pl.Series, origin: Origin, deciding: pl.Series) -> pl.Series:
    """Numbers where that loses nothing. A cell that has no say and is no number stays text."""
    column = origin.tidied(column)
    seen = column.filter(deciding)
    currencies = sum(seen.str.contains(sign, literal=True).any() for sign in "$€£¥")
    if origin.is_quoted or currencies > 1 or not seen.str.contains("[0-9]").any():
        return column
    try:
        numbers, is_text = read_numbers(column, origin, deciding)
    except InputError:
        return column
    is_measured = _FEW_NAMES < numbers.filter(deciding).n_unique() == seen.n_unique()
    is_measured = is_measured and seen.str.contains("[.,]").any()
    is_text |= column.str.contains(_CODE if is_measured else _NAME).fill_null(False)
    if (is_text & deciding).any():
        return column
    if not is_text.any():
        return numbers
    cells = zip(column, numbers, is_text, strict=True)
    return pl.Series(column.name, [a if text else b for a, b, text in cells], pl.Object)


def as_name(column: pl.Series, origin: Origin, deciding: pl.Series) -> pl.Series:
    """For labels and attributes, where two values that merge are two groups lost."""
    raw, column = column, origin.tidied(column)
    if (typed := as_written(raw, origin, deciding)).dtype != pl.String:
        if (is_none := column.str.contains("(?i)^(none|nil)$").fill_null(False)).any():
            text = f"{origin.first(column, is_none)}, read as missing. If it is a value, write 0."
            warn(Note("none-as-missing", text))
        return typed
    numbers = column.cast(pl.Float64, strict=False)
    is_word = numbers.is_null() & column.is_not_null()
    if is_word.any() and numbers.count() >= _MOSTLY * column.count():
        text = f"{origin.first(column, is_word)} among numbers. If that is a typo, correct it."
        warn(Note("word-among-numbers", text))
    if alike := _same_numbers(column, numbers):
        _warn_kept_apart(column, alike)
    return _merged(column, deciding)


def as_feature(column: pl.Series, origin: Origin, deciding: pl.Series) -> pl.Series:
    """Numbers or categories. In JSON, quoted whole numbers are codes, but decimals are not."""
    column = origin.tidied(column)
    seen = column.filter(deciding)
    digits = seen.str.contains(r"^-?\d+\.\d+$" if origin.is_quoted else "[0-9]")
    if not digits.any() or seen.str.contains(f"{_CODE}|{_LETTERED_CODE}").any():
        return _merged(column, deciding)
    numbers, is_word = read_numbers(column, origin, deciding)
    if not is_word.any():
        return numbers
    words, known = column.filter(is_word & deciding), numbers.filter(deciding).drop_nulls()
    opening = f"{origin.first(column, is_word & deciding if len(words) else is_word)} among numbers"
    if not len(words):
        text = (
            f"{opening}. Test rows do not affect a column's type, so such cells in them are read "
            "as missing."
        )
        warn(Note("word-in-test-row", text))
        return numbers
    # A stray word among measurements is a slip. Among a few codes it may be one more code.
    is_mostly = len(known) >= _MOSTLY * (len(known) + len(words))
    is_rare = is_mostly and len(words) <= max(2, len(known) / 100) and words.n_unique() <= 5
    is_mixed = words.str.contains(_ANY_NUMBER).all() and seen.str.contains("[.%]").any()
    if len(known) and (is_mixed or (is_rare and known.n_unique() > _FEW_NUMBERS)):
        raise InputError(f"{opening}. {_CORRECT} If it holds codes, save the table as Parquet.")
    if is_mostly:
        text = f"{opening}, so the column is read as categories. If that is a typo, correct it."
        warn(Note("word-among-numbers", text))
    return _merged(column, deciding)


def as_feature_or_name(column: pl.Series, origin: Origin, deciding: pl.Series) -> pl.Series:
    """A column that may come to define groups or name rows, so that 3.1 and 3.10 must not merge."""
    if (typed := as_feature(column, origin, deciding)).dtype != pl.Float64:
        return typed
    column = origin.tidied(column)
    seen, numbers = column.filter(deciding), typed.filter(deciding)
    is_merging = numbers.n_unique() <= _FEW_NAMES and _same_numbers(seen, numbers)
    return column if is_merging or seen.str.contains(_EXPONENT).all() else typed


def as_category(column: pl.Series, origin: Origin, deciding: pl.Series) -> pl.Series:
    """Text, even where it looks like numbers."""
    return _merged(origin.tidied(column), deciding)


def _same_numbers(text: pl.Series, numbers: pl.Series) -> list[str]:
    """Different names, such as 3.1 and 3.10, that are one number."""
    pairs = pl.DataFrame({"text": text, "number": numbers}).drop_nulls().unique()
    is_shared = (pl.len() > 1) & pl.col("text").str.contains(_NAME).any()
    return pairs.filter(is_shared.over("number")).sort("number", "text")["text"].to_list()


def _merged(column: pl.Series, deciding: pl.Series) -> pl.Series:
    """Spellings that differ in case, spacing or a final stop become the commonest of them."""
    seen = column.filter(deciding)
    if seen.n_unique() > max(len(seen) / 2, 20):  # ids and free text
        return column
    counts = pl.DataFrame({"text": column, "n": deciding}).drop_nulls().group_by("text").sum()
    key = pl.col("text").str.normalize("NFKC").str.strip_chars().str.replace_all(r"\s+", " ")
    rivals = counts.sort("n", "text", descending=[True, False]).group_by(
        key=key.str.to_lowercase().str.replace(r"(\pL)\.$", "${1}"), maintain_order=True
    )
    merged: dict[str, str] = {}
    for folded, texts, n in rivals.agg("text", "n").filter(pl.col("n").list.len() > 1).iter_rows():
        if _case_has_meaning(folded, texts, n):
            _warn_kept_apart(column, texts)
        else:
            merged |= dict.fromkeys(texts[1:], texts[0])
    if merged:
        examples = ", ".join(f"{a[:40]!r} as {b[:40]!r}" for a, b in list(merged.items())[:3])
        text = f"In {column.name!r}, spellings are merged: {examples}. Parquet keeps them apart."
        warn(Note("spellings-merged", text))
    return column.replace(merged) if merged else column


def _case_has_meaning(folded: str, spellings: list[str], counts: list[int]) -> bool:
    """True of genotypes (Aa, AaBb), of codes (xK3, Xk3), and of letters that are no rare slip."""
    if len(folded) == 1:
        return sum(counts[1:]) > _SLIP_SHARE * sum(counts)
    is_code = " " not in folded and any(re.search("[a-z][A-Z]", each) for each in spellings)
    mixed = {each.strip(" .") for each in spellings if not (each.islower() or each.isupper())}
    return bool(re.fullmatch(r"((\w)/?\2 ?)+", folded)) or (is_code and len(mixed) > 1)


def _warn_kept_apart(column: pl.Series, names: list[str]) -> None:
    text = (
        f"In {column.name!r}, {listing(names)} are kept apart. If they are one value, spell them "
        "alike."
    )
    warn(Note("spellings-kept-apart", text))


def with_iso_dates(column: pl.Series, deciding: pl.Series) -> pl.Series:
    """Dates respelled as in 2024-01-31, so that discovery can put them in order.

    Any other column comes back as it is, and so do dates that can be read two ways.
    """
    seen = column.filter(deciding).drop_nulls()
    if column.dtype != pl.String or not len(seen) or not seen.str.contains(_DATE).all():
        return column
    days, times = column.str.extract_groups(_DATE).struct.unnest()
    is_day_first = _is_day_first(days.filter(deciding).unique())
    iso = _parsed(days, "%Y-%m-%d", bool(is_day_first))
    if times.count():
        iso += _parsed(times.fill_null("0:00"), " %H:%M:%S")
    if iso.filter(deciding).count() < len(seen):
        return column
    if is_day_first is None:
        text = (
            f"The dates in {column.name!r}, such as {seen.min()!r}, do not show which number is "
            "the month, so they are not put in order. Write them like 2024-01-31."
        )
        warn(Note("unclear-dates", text))
        return column
    return iso.alias(column.name)


def _is_day_first(days: pl.Series) -> bool | None:
    """None if the dates do not show it, or show both. Dots always follow the day."""
    first, second = days.str.extract_groups(r"^(\d\d?)\D(\d\d?)\D").struct.unnest().cast(pl.Int8)
    if not (first != second).any():
        return False
    is_day_first = (first > 12).any() or days.str.contains(".", literal=True).any()
    return None if is_day_first == (second > 12).any() else is_day_first


def _parsed(texts: pl.Series, form: str, is_day_first: bool = False) -> pl.Series:
    """Dates or times of day in the given `form`, and missing where they are invalid."""
    found = {}
    for text in texts.drop_nulls().unique():
        with suppress(ValueError):
            moment = parse(text, dayfirst=is_day_first and not text[:4].isdigit())
            found[text] = moment.strftime(form)
    return texts.replace_strict(found, default=None, return_dtype=pl.String)
