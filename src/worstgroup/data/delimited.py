"""Split a CSV or TSV file into a grid of text cells."""

import csv
import gzip
import io
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path

import numpy as np
import polars as pl

from worstgroup.core.errors import InputError
from worstgroup.data.grid import Grid

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_STATED_SEPARATOR = re.compile(r'"?sep=(.)"?[,;\t ]*(?=[\r\n])', re.IGNORECASE)
_QUOTED = re.compile(r'(?<![^,;\t| \r\n])"[^"]*(?:""[^"]*)*(?:"|\Z)')
_DECIMAL_COMMA = re.compile(r"(?<=\d),(?=\d[\deE+\-% ]*[;\t|])|([;\t|][^;\t|,\n]{0,20}\d),(?=\d)")
_TITLE = re.compile(r"(?:[^,;\t|]|, )*")
_SAMPLE_CHARACTERS = 2**20
_CELLS_A_BLOCK = 2**18


def read_text(path: Path) -> str:
    from charset_normalizer import from_bytes

    data = gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
    # Judged as prose, a table of codes can look better in cp1252 than in the UTF-8 that it is.
    # With a sample of one byte, what counts is whether the whole file decodes.
    decoded = from_bytes(data, steps=1, chunk_size=1, threshold=10, cp_isolation=_ENCODINGS).best()
    if decoded is None or "\0" in (text := str(decoded)):
        raise InputError(
            f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV UTF-8, or give "
            "it the suffix of its format: .parquet, .xlsx, .npz or .gz."
        )
    return text.lstrip("\ufeff")


def read_delimited(path: Path) -> Grid:
    text = read_text(path)
    if stated := _STATED_SEPARATOR.match(text):
        separator, text = stated[1], text[stated.end() :]
    else:
        separator = _sniff_separator(text[:_SAMPLE_CHARACTERS])
    # Spaces after a closing quote would read as a broken quote.
    text = re.sub(rf'"(?<!"") +(?=[{re.escape(separator)}\r\n]|\Z)', '"', text)
    # The csv module, unlike the data-frame readers, tells each row's length and line.
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True
    )
    blocks, lengths, ends = [], [], [0]
    cells: list[str] = []
    try:
        with _cells_up_to(len(text)):
            for row in reader:
                cells += row
                lengths.append(len(row))
                ends.append(reader.line_num)
                if len(cells) > _CELLS_A_BLOCK:
                    blocks.append(pl.Series(cells, dtype=pl.String))
                    cells = []
    except csv.Error as error:
        raise InputError(
            f"{path}, line {ends[-1] + 1}: a quote is not closed where its cell ends ({error}). "
            'Close it, and write a quote inside a quoted cell as "".'
        ) from error
    flat = pl.concat([*blocks, pl.Series(cells, dtype=pl.String)], rechunk=True)
    lines = np.array(ends[:-1], dtype=np.int64) + 1
    return Grid(path, flat, np.array(lengths, dtype=np.int64), lines, separator)


def _sniff_separator(start: str) -> str:
    import duckdb

    # The sniffer trusts its first line and counts every comma, so it is shown neither a title,
    # nor quoted text, nor decimal commas.
    lines = [line for line in re.split(r"[\r\n]+", _QUOTED.sub("x", start)) if line.strip()][:100]
    title = takewhile(_TITLE.fullmatch, lines[: len(lines) // 2])
    sample = _DECIMAL_COMMA.sub(r"\1.", "\n".join(lines[len(list(title)) :]))
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config={**offline}) as database:
        file = Path(folder, "sample.csv")
        file.write_bytes(f"{sample or 'x'}\n".encode())
        found = database.execute(
            "SELECT Delimiter FROM sniff_csv(?, all_varchar=true, header=false, quote='', "
            "escape='', comment='', ignore_errors=true)",
            [str(file)],
        )
        return str(found.fetchall()[0][0])


@contextmanager
def _cells_up_to(size: int) -> Iterator[None]:
    """The csv module's limit on a cell's length is global, so it is put back."""
    previous = csv.field_size_limit(min(max(size, csv.field_size_limit()), 2**31 - 1))
    try:
        yield
    finally:
        csv.field_size_limit(previous)
