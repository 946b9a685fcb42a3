"""Read delimited text, a spreadsheet or JSON Lines as cells. Their types come later, by role.

Only the columns that a command uses are read, so that a slip in another does not refuse the file.
"""

import csv
import gzip
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, compress, islice
from pathlib import Path
from statistics import median_high
from typing import Any, NamedTuple, TypeAlias

import polars as pl

from worstgroup.core.errors import MAX_COLUMNS, InputError, listing, require_at_most
from worstgroup.core.notes import warn
from worstgroup.inputs.tables.column_types import Origin, marks_shown

IsUsed: TypeAlias = Callable[[str], bool]
"""Whether a command uses the column of that name."""

Numbered: TypeAlias = tuple[int, Sequence[str]]

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_SAMPLE_CHARACTERS, _SAMPLE_ROWS, _BLOCK_CELLS = 2**20, 100, 2**18
_WIDEST = 2000  # the pattern grows with the width
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)")
# Text that already opens with apostrophes gets one more, so that removing one is always right.
_OPENING = r"'*(?:\s*[=+\-@]|[\t\r])"
_NUMBER = r"^[+-]([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"


class RawTable(NamedTuple):
    """A table as written. The columns in `origins` are text that has no type yet."""

    rows: pl.DataFrame
    origins: dict[str, Origin]


def every_column(_: str) -> bool:
    return True


def only(*names: str | None) -> IsUsed:
    keys = {column_key(name) for name in names if name is not None}
    return lambda name: column_key(name) in keys


def column_key(name: str) -> tuple[str, ...]:
    """What is left of a column's name without letter case and stray spaces."""
    return tuple(name.casefold().split())


def read_delimited(path: Path, is_used: IsUsed) -> RawTable:
    text = _text(path)
    limit, line = csv.field_size_limit(2**31 - 1), 1
    if stated := re.match(r'(?i)"?sep=([^"\r\n])"?[,;\t ]*(?=[\r\n])', text):
        separator, text = stated[1], text[stated.end() :]
    else:  # the comma comes last, as decimal commas can line up too
        separator = max("\t;|,", key=partial(_even_rows, text[:_SAMPLE_CHARACTERS]))
    # Spaces after a closing quote would read as a broken quote.
    text = re.sub(rf'"(?<!"") +(?=[{re.escape(separator)}\r\n]|\Z)', '"', text)
    data = text.encode()
    file = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")
    del text
    # Polars' reader pads a short row in silence, and refuses a quote inside a word.
    reader = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=True)

    def rows() -> Iterator[tuple[int, list[str]]]:
        nonlocal line
        for row in reader:
            yield line, row
            line = reader.line_num + 1

    try:
        return _table(rows(), path, separator, is_used, data)
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: a quote is not closed where its cell ends ({error}). Close it, "
            'and write a quote inside a quoted cell as "".'
        ) from error
    finally:
        csv.field_size_limit(limit)


def read_sheet(path: Path, is_used: IsUsed) -> RawTable:
    """The visible sheet with the most cells: a cover sheet or notes often come first."""
    import fastexcel

    try:
        book = fastexcel.read_excel(path)
        options: Any = {"header_row": None, "skip_rows": 0, "dtypes": "string"}
        sheets = [book.load_sheet(name, **options) for name in book.sheet_names]
        filled = [sheet for sheet in sheets if sheet.visible == "visible" and sheet.width]
        sheet = max(filled or sheets, key=lambda sheet: sheet.height * sheet.width)
        frame = pl.DataFrame(sheet if filled else None)
    except fastexcel.FastExcelError as error:
        raise InputError(
            f"Cannot read {path} as a spreadsheet ({str(error).splitlines()[0]}). Save it again "
            "as .xlsx, without a password, or as CSV."
        ) from error
    if len(filled) > 1:
        warn(f"{path}: the largest sheet, {sheet.name!r}, is read. Save any other on its own.")
    cells = pl.all().str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "${1}").fill_null("")
    return _table(enumerate(frame.select(cells).iter_rows(), 1), path, None, is_used)


def read_records(path: Path) -> RawTable:
    """One object a line, or one array of them. Polars' reader refuses the NaN of Python's json."""
    text, advice = _text(path), "Write one JSON object on each line."
    is_array = text.lstrip().startswith("[")
    records, lines = [], []
    for number, line in enumerate([text] if is_array else re.split(r"\r\n?|\n", text), 1):
        try:
            found = json.loads(line if is_array else f"[{line}]")
        except json.JSONDecodeError as error:
            place = f"{path}, line {number + error.lineno - 1}"
            raise InputError(f"{place} is not JSON ({error.msg}). {advice}") from error
        records += found
        lines += [number] * len(found)
    if not records or not all(isinstance(record, dict) for record in records):
        raise InputError(f"{path} has no rows, or a row that is no object. {advice}")
    columns, origins, origin = [], {}, Origin(path, pl.Series(lines))
    for name in dict.fromkeys(chain.from_iterable(records)):
        values = [v if (v := record.get(name)) == v else None for record in records]
        kinds = set(map(type, values)) - {type(None)}
        if len(kinds) > 1 and kinds & {list, dict}:
            raise InputError(f"In {path}, {name!r} mixes lists or objects with other values.")
        if kinds == {int} and max(map(abs, filter(None, values)), default=0) >= 2**63:
            values, kinds = [None if v is None else str(v) for v in values], {str}
        column = pl.Series(name, values, pl.String if str in kinds else None, strict=False)
        if str in kinds:
            origins[name] = origin._replace(is_quoted=len(kinds) == 1)
        columns.append(column)
    return RawTable(pl.DataFrame(columns), origins)


def neutralised(text: pl.Series) -> pl.Series:
    """Keeps a spreadsheet from running text in a CSV file as a formula. `restored` undoes it."""
    escaped = text.str.replace(f"^({_OPENING})", "'${1}")
    return text.zip_with(text.str.contains(_NUMBER).fill_null(False), escaped)


def restored(text: pl.Series) -> pl.Series:
    is_needed = text.str.starts_with("'").any()  # the pattern is slow on millions of cells
    return text.str.replace(f"^'({_OPENING})", "${1}") if is_needed else text


def _text(path: Path) -> str:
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


def _even_rows(sample: str, separator: str) -> int:
    """How many rows it splits alike. `csv.Sniffer` is misled by quoted prose and by titles."""
    rows = csv.reader(io.StringIO(sample, newline=""), delimiter=separator, skipinitialspace=True)
    widths = Counter(len(row) for row in islice(rows, _SAMPLE_ROWS) if len(row) > 1)
    return max(widths.values(), default=0)


def _table(
    rows: Iterator[Numbered], path: Path, separator: str | None, is_used: IsUsed, data: bytes = b""
) -> RawTable:
    """From numbered rows. An unused column keeps its name, for messages, but none of its cells."""
    rows = (numbered for numbered in rows if "".join(numbered[1]).strip())
    start = list(islice(rows, _SAMPLE_ROWS))
    top = _header_position([row for _, row in start]) if start else 0
    if len(start) < top + 2:
        raise InputError(f"{path} has no rows of data. Save a header with rows below it.")
    (header_line, header), start = start[top], start[top + 1 :]
    if top:
        warn(f"{path}: line {header_line} is the header; the text above is skipped.")
    require_at_most(len(header), MAX_COLUMNS, f"columns in {path}", "Reduce the features first.")
    names = _cleaned(pl.Series(header)).to_list()
    counts = Counter(names)
    is_read = [name is None or counts[name] > 1 or is_used(name) for name in names]
    wanted, first = list(compress(range(len(header)), is_read)), start[0][0]
    frame = regular_rows(data, separator, first, list(header), wanted) if separator else None
    if frame is None:
        lines, read = _mended(chain(start, rows), (header_line, header), is_read, path, separator)
    else:
        lines, read = pl.int_range(first, first + len(frame), eager=True), map(_cleaned, frame)
    unread = pl.Series([None]).new_from_index(0, len(lines))
    columns = _named(names, [next(read) if flag else unread for flag in is_read])
    sample = [cell.strip() for _, row in start for cell in row[:1000]]
    origin = Origin(path, lines, separator, marks_shown(pl.Series(sample)))
    return RawTable(
        pl.DataFrame(columns), {c.name: origin for c in columns if c.dtype == pl.String}
    )


def regular_rows(
    data: bytes, separator: str, first_line: int, header: list[str], wanted: list[int]
) -> pl.DataFrame | None:
    """The quick way: polars, where it would read what `csv` reads.

    Gives the `wanted` columns from `first_line` on, if each line is one whole row of data.
    """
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


def _mended(
    rows: Iterator[Numbered], top: Numbered, is_read: list[bool], path: Path, separator: str | None
) -> tuple[pl.Series, Iterator[pl.Series]]:
    """Each row's line, and the columns that are read."""
    header_line, header = top
    width, least = len(header), _reach(header)
    blocks, lines = [], []
    cells: list[str] = []
    for line, row in rows:
        if len(row) != width:
            if len(row) < least or _reach(row) > width:
                raise InputError(
                    f"{path}, line {line}: the row has {len(row)} cells "
                    f"({listing((cell[:30] for cell in row), 4)}), but the header in line "
                    f"{header_line} has {width}. Complete or delete the row, and put quotes "
                    f"around any value that holds {separator!r}."
                )
            row = [*row, *[""] * width][:width]
        if row == header and width > 1:
            warn(f"{path}: the rows that repeat the header are skipped.")
            continue
        lines.append(line)
        cells += compress(row, is_read)
        if len(cells) > _BLOCK_CELLS:
            blocks.append(_cleaned(pl.Series(cells, dtype=pl.String)))
            cells = []
    flat, step = pl.concat([*blocks, _cleaned(pl.Series(cells, dtype=pl.String))]), sum(is_read)
    return pl.Series(lines), (flat.gather_every(step, j) for j in range(step))


def _cleaned(cells: pl.Series) -> pl.Series:
    return restored(cells.str.strip_chars()).replace("", None)


def _reach(row: Sequence[str]) -> int:
    """How many cells there are up to the last that is filled."""
    return next(j for j in range(len(row), 0, -1) if row[j - 1].strip())


def _header_position(rows: list[Sequence[str]]) -> int:
    """A title is narrower or emptier than the usual row. A header may leave a column unnamed."""
    sizes = [(sum(map(bool, map(str.strip, row))), _reach(row)) for row in rows]
    usual, usual_reach = map(median_high, zip(*sizes, strict=True))
    is_header = [
        (reach >= usual_reach and 2 * n > usual)
        or (n >= usual - 1 and (n > 2 or reach >= usual_reach))
        for n, reach in sizes
    ]
    return is_header.index(max(is_header))


def _named(names: list[str | None], columns: list[pl.Series]) -> list[pl.Series]:
    """Different columns that share a name are all numbered, so that the bare name picks neither."""
    by_name: dict[str, list[pl.Series]] = {}
    for j, (name, column) in enumerate(zip(names, columns, strict=True)):
        namesakes = by_name.setdefault(name or f"Unnamed: {j}", [])
        if (name or column.count()) and not any(map(column.equals, namesakes)):
            namesakes.append(column)
    for name in (name for name, namesakes in by_name.items() if len(namesakes) > 1):
        warn(f"Columns named {name!r} differ: they are '{name} (1)', '{name} (2)' and so on.")
    return [
        column.alias(name if len(namesakes) == 1 else f"{name} ({k})")
        for name, namesakes in by_name.items()
        for k, column in enumerate(namesakes, 1)
    ]
