"""Type a column of text by the role that it plays. Only the `deciding` rows have a say."""

import re

import polars as pl

from worstgroup.core.errors import InputError, listing, warn
from worstgroup.data.numbers import Origin, read_numbers

_CODE, _EXPONENT = r"^0\d+$|^\d{19,}$", r"^\d+[eE]\d+$"
# As numbers, 3.10 would become 3.1 and 10E3 would become 10000.
_NAME = rf"{_CODE}|{_EXPONENT}|^-?\d+[.,]\d*[1-9]0+$|^-?0\d"
_ANY_NUMBER = r"^-?\d+([.,]\d{3})*([.,]\d+)?%?$"  # but not a version such as 3.1.2
_FEW_NUMBERS, _FEW_NAMES, _MOSTLY, _SLIP_SHARE = 10, 50, 0.8, 0.05
_CORRECT = "Correct it, write the column's numbers alike, or leave the cell empty if it is unknown."


def as_number(column: pl.Series, origin: Origin, deciding: pl.Series) -> pl.Series:
    numbers, is_word = read_numbers(column, origin, deciding)
    if is_word.any():
        raise InputError(f"{origin.first(column, is_word)} in place of a number. {_CORRECT}")
    return numbers


def as_written(column: pl.Series, origin: Origin, deciding: pl.Series) -> pl.Series:
    """Numbers where that loses nothing. A cell that has no say and is no number stays text."""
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
    if (typed := as_written(column, origin, deciding)).dtype != pl.String:
        if (is_none := column.str.contains("(?i)^(none|nil)$").fill_null(False)).any():
            warn(f"{origin.first(column, is_none)}, read as a blank. If it is a value, write 0.")
        return typed
    numbers = column.cast(pl.Float64, strict=False)
    is_word = numbers.is_null() & column.is_not_null()
    if is_word.any() and numbers.count() >= _MOSTLY * column.count():
        warn(f"{origin.first(column, is_word)} among numbers. If that is a slip, correct it.")
    if alike := _same_numbers(column, numbers):
        warn(f"In {column.name!r}, {listing(alike)} are kept apart. If they are one, respell.")
    return respelled(column, deciding)


def as_feature(column: pl.Series, origin: Origin, deciding: pl.Series) -> pl.Series:
    """Numbers or categories. In JSON, quoted whole numbers are codes, but decimals are not."""
    seen = column.filter(deciding)
    digits = seen.str.contains(r"^-?\d+\.\d+$" if origin.is_quoted else "[0-9]")
    if not digits.any() or seen.str.contains(_CODE).any():
        return respelled(column, deciding)
    numbers, is_word = read_numbers(column, origin, deciding)
    if not is_word.any():
        return numbers
    words, known = column.filter(is_word & deciding), numbers.filter(deciding).drop_nulls()
    opening = f"{origin.first(column, is_word & deciding if len(words) else is_word)} among numbers"
    if not len(words):
        warn(f"{opening}. In test rows, which decide no type, such cells are read as blanks.")
        return numbers
    # A stray word among measurements is a slip. Among a few codes it may be one more code.
    is_mostly = len(known) >= _MOSTLY * (len(known) + len(words))
    is_rare = is_mostly and len(words) <= max(2, len(known) / 100) and words.n_unique() <= 5
    is_mixed = words.str.contains(_ANY_NUMBER).all() and seen.str.contains("[.%]").any()
    if len(known) and (is_mixed or (is_rare and known.n_unique() > _FEW_NUMBERS)):
        raise InputError(f"{opening}. {_CORRECT} If it holds codes, save the table as Parquet.")
    if is_mostly:
        warn(f"{opening}, so the column is read as categories. If that is a slip, correct it.")
    return respelled(column, deciding)


def as_feature_or_name(column: pl.Series, origin: Origin, deciding: pl.Series) -> pl.Series:
    """A column that may come to define groups or name rows, so that 3.1 and 3.10 must not merge."""
    typed, seen = as_feature(column, origin, deciding), column.filter(deciding)
    if typed.dtype != pl.Float64:
        return typed
    numbers = typed.filter(deciding)
    is_merging = numbers.n_unique() <= _FEW_NAMES and _same_numbers(seen, numbers)
    return column if is_merging or seen.str.contains(_EXPONENT).all() else typed


def _same_numbers(text: pl.Series, numbers: pl.Series) -> list[str]:
    """Different names, such as 3.1 and 3.10, that are one number."""
    pairs = pl.DataFrame({"text": text, "number": numbers}).drop_nulls().unique()
    is_shared = (pl.len() > 1) & pl.col("text").str.contains(_NAME).any()
    return pairs.filter(is_shared.over("number")).sort("number", "text")["text"].to_list()


def respelled(column: pl.Series, deciding: pl.Series) -> pl.Series:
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
        # In letters as classes and genotypes such as Aa, case is often the whole difference.
        if re.fullmatch(r"(.)\1?", folded) and sum(n[1:]) > _SLIP_SHARE * sum(n):
            warn(f"In {column.name!r}, {listing(texts)} are kept apart. If they are one, respell.")
        else:
            merged |= dict.fromkeys(texts[1:], texts[0])
    if merged:
        examples = ", ".join(f"{a[:40]!r} as {b[:40]!r}" for a, b in list(merged.items())[:3])
        warn(f"In {column.name!r}, spellings are merged: {examples}. Parquet keeps them apart.")
    return column.replace(merged) if merged else column
