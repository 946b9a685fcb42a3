"""Keep a spreadsheet from running text in a CSV file as a formula, reversibly."""

import polars as pl

# Text that already opens with apostrophes gets one more, so that removing one is always right.
_OPENING = r"'*(?:\s*[=+\-@]|[\t\r])"
_NUMBER = r"^[+-]([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"


def neutralised(text: pl.Series) -> pl.Series:
    escaped = text.str.replace(f"^({_OPENING})", "'${1}")
    return text.zip_with(text.str.contains(_NUMBER).fill_null(False), escaped)


def restored(text: pl.Series) -> pl.Series:
    is_needed = text.str.starts_with("'").any()  # the pattern is slow on millions of cells
    return text.str.replace(f"^'({_OPENING})", "${1}") if is_needed else text
