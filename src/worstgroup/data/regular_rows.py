"""The quick way through a delimited file: Polars, where it would read what `csv` reads."""

import re

import polars as pl

_WIDEST = 2000  # the pattern grows with the width
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)")


def regular_rows(
    data: bytes, separator: str, first_line: int, header: list[str], wanted: list[int]
) -> pl.DataFrame | None:
    """The `wanted` columns from `first_line` on, if each line is one whole row of data."""
    if not (1 < len(header) <= _WIDEST and wanted and separator.isascii()):
        return None
    lines = zip(range(first_line - 1), _LINE.finditer(data), strict=False)
    body = data[max(match.end() for _, match in lines) :].rstrip(b"\r\n")
    text, mark = pl.Series([body]).cast(pl.String), rf"\x{ord(separator):02x}"
    cell = rf'(?:"(?:[^"\r\n]|"")*"|[^"\r\n{mark}]*)'
    row = rf"{cell}(?:{mark}{cell}){{{len(header) - 1}}}"
    if not text.str.contains(rf"\A{row}(?:\r?\n{row})*\z").item():
        return None
    starts_as_header = rf'[ "]*{pl.escape_regex(header[0]).replace(chr(34), chr(34) + "+")}"?{mark}'
    if text.str.contains(rf'(?m)^(?:[\s"{mark}]*$|{starts_as_header})').item():
        return None
    del text
    return pl.read_csv(
        body, has_header=False, separator=separator, columns=wanted, infer_schema=False
    )
