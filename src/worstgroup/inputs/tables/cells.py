"""Read delimited text, a spreadsheet or JSON Lines as cells. Their types come later, by role."""

import csv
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

from worstgroup.core.errors import InputError, listing
from worstgroup.core.notes import Note, warn
from worstgroup.inputs.tables import limits
from worstgroup.inputs.tables.column_types import Origin, marks_shown, tidied
from worstgroup.inputs.tables.nested import as_series, rows_in, spread

IsUsed: TypeAlias = Callable[[str], bool]
"""Whether a command uses the column of that name."""

Numbered: TypeAlias = tuple[int, Sequence[str]]

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_ONE_A_LINE = "Write one JSON object on each line."
_TOTAL = r"(?i)^\s*((grand )?totals?|sum):?\s*$"
_SAMPLE_CHARACTERS, _SAMPLE_ROWS, _BLOCK_CELLS = 2**20, 100, 2**18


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
    if ' "' in text or '" ' in text:  # spaces around a quoted cell would hide or break its quotes
        edge = rf"[^{re.escape(separator)}\r\n]"
        text = re.sub(rf'(?<!{edge}) *+("[^"]*+(?:""[^"]*+)*+") *+(?!{edge})', r"\1", text)
    file = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline="")
    del text
    # Polars' reader pads a short row in silence, and refuses a quote inside a word.
    reader = csv.reader(file, delimiter=separator, strict=True)

    def rows() -> Iterator[tuple[int, list[str]]]:
        nonlocal line
        for row in reader:
            yield line, row
            line = reader.line_num + 1

    try:
        return _table(rows(), path, separator, is_used)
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

    limits.require_workbook_size(path)
    try:
        book = fastexcel.read_excel(path)
        load = partial(book.load_sheet, header_row=None, skip_rows=0)
        sheets = (load(name, dtypes="string") for name in book.sheet_names)
        filled = [sheet for sheet in sheets if sheet.visible == "visible" and sheet.width]
        if not filled:
            raise _no_rows(path)
        sheet = max(filled, key=lambda sheet: sheet.height * sheet.width)
        texts, numbers = pl.DataFrame(sheet), pl.DataFrame(load(sheet.name, dtypes="float"))
    except fastexcel.FastExcelError as error:
        raise InputError(
            f"Cannot read {path} as a spreadsheet ({str(error).splitlines()[0]}). Save it again "
            "as .xlsx, without a password, or as CSV."
        ) from error
    if len(filled) > 1:
        text = f"{path}: the largest sheet, {sheet.name!r}, is read. Save any other on its own."
        warn(Note("several-sheets", text))
    cells = pl.DataFrame(list(map(_sheet_cells, texts, numbers)))
    return _table(enumerate(cells.iter_rows(), 1), path, None, is_used)


def _sheet_cells(text: pl.Series, numbers: pl.Series) -> pl.Series:
    """As text, fastexcel rounds a number to nine decimals and gives a date a time."""
    is_rounded = (text.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    exact = numbers.cast(pl.String).zip_with(is_rounded, text)
    return exact.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "${1}").fill_null("")


def read_records(path: Path) -> RawTable:
    """Objects, whose fields at any depth are the columns. Polars' reader refuses Python's NaN."""
    records, lines = _records(path)
    if ".json" in map(str.lower, path.suffixes) and list(map(type, records)) == [dict]:
        records = rows_in(records[0])
        lines *= len(records)
    if not records or not all(isinstance(record, dict) for record in records):
        raise InputError(f"{path} has no rows, or a row that is not a JSON object. {_ONE_A_LINE}")
    names = dict.fromkeys(chain.from_iterable(records))
    limits.require_shape(path, len(records), len(names))
    absent = len(records) * len(names) - sum(map(len, records))
    limits.require_few_empty(path, absent, "Give every row the same keys.")
    columns: dict[str, pl.Series] = {}
    origins, origin = {}, Origin(path, pl.Series(lines), is_json=True)
    for key in names:
        limits.require_shallow(path, values := [record.get(key) for record in records])
        for name, cells in spread(key, values):
            if name in columns:
                raise InputError(f"In {path}, two fields have the path {name!r}. Rename one.")
            limits.require_shape(path, len(records), len(columns) + 1)
            columns[name] = as_series(name, cells)
            kinds = {type(cell) for cell in cells if cell is not None and cell == cell}
            if columns[name].dtype == pl.String and not kinds & {list, dict}:
                origins[name] = origin._replace(is_quoted=len(kinds) == 1)
    return RawTable(pl.DataFrame(columns), origins)


def _records(path: Path) -> tuple[list[Any], list[int]]:
    """Of one value a line, one array, or one object over many lines. Also gives their lines."""
    text = _text(path)
    is_array = text.lstrip().startswith("[")
    is_whole = is_array or re.match(r"\s*\{\s*[\r\n]", text)
    records, lines = [], []
    for number, line in enumerate([text] if is_whole else re.split(r"\r\n?|\n", text), 1):
        try:
            found = json.loads(line if is_array else f"[{line}]")
        except ValueError as error:
            place = f"{path}, line {number + getattr(error, 'lineno', 1) - 1}"
            cause = getattr(error, "msg", error)
            raise InputError(f"{place} is not JSON ({cause}). {_ONE_A_LINE}") from error
        except RecursionError as error:
            raise limits.too_deep(path) from error
        records += found
        lines += [number] * len(found)
    return records, lines


def _text(path: Path) -> str:
    from charset_normalizer import from_bytes

    data = limits.text_bytes(path)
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
    rows: Iterator[Numbered], path: Path, separator: str | None, is_used: IsUsed
) -> RawTable:
    """A table from numbered rows. An unused column keeps its name, but none of its cells."""
    rows = (numbered for numbered in rows if any(map(str.strip, numbered[1])))
    start = list(islice(rows, _SAMPLE_ROWS))
    top = _header_position([row for _, row in start]) if start else 0
    if len(start) < top + 2:
        raise _no_rows(path)
    header, start = start[top], start[top + 1 :]
    if top:
        text = f"{path}: line {header[0]} is the header; the text above is skipped."
        warn(Note("title-skipped", text))
    limits.require_shape(path, len(start), len(header[1]))
    names = tidied(pl.Series(header[1])).to_list()
    counts = Counter(names)
    is_read = [True, *(name is None or counts[name] > 1 or is_used(name) for name in names[1:])]
    lines, read = _columns(_even(chain(start, rows), header, path, separator), is_read)
    unread = pl.Series([None]).new_from_index(0, len(lines))
    columns = [next(read) if flag else unread for flag in is_read]
    if columns[0].str.contains(_TOTAL).arg_true().to_list() == [len(lines) - 1] != [0]:
        warn(Note("totals-skipped", f"{path}: line {lines[-1]} holds totals, and is skipped."))
        lines, columns = lines[:-1], [column[:-1] for column in columns]
    columns = _named(names, columns)
    sample = [cell.strip() for _, row in start for cell in row[:1000]]
    origin = Origin(path, lines, separator, marks_shown(pl.Series(sample)))
    return RawTable(
        pl.DataFrame(columns), {c.name: origin for c in columns if c.dtype == pl.String}
    )


def _no_rows(path: Path) -> InputError:
    return InputError(f"{path} has no rows of data. Save a header with rows below it.")


def _even(
    rows: Iterator[Numbered], top: Numbered, path: Path, separator: str | None
) -> Iterator[Numbered]:
    """The rows of data, each as wide as the header."""
    header_line, header = top
    width, least = len(header), _reach(header)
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
            warn(Note("repeated-header", f"{path}: the rows that repeat the header are skipped."))
        else:
            yield line, row


def _columns(
    rows: Iterator[Numbered], is_read: list[bool]
) -> tuple[pl.Series, Iterator[pl.Series]]:
    """Each row's line, and the columns that are read. Few cells are Python strings at a time."""
    blocks, lines = [], []
    cells: list[str] = []
    for line, row in rows:
        lines.append(line)
        cells += compress(row, is_read)
        if len(cells) > _BLOCK_CELLS:
            blocks.append(pl.Series(cells, dtype=pl.String))
            cells = []
    flat, step = pl.concat([*blocks, pl.Series(cells, dtype=pl.String)]), sum(is_read)
    return pl.Series(lines), (flat.gather_every(step, j).replace("", None) for j in range(step))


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
        if (name or tidied(column).count()) and not any(map(column.equals, namesakes)):
            namesakes.append(column)
    for name in (name for name, namesakes in by_name.items() if len(namesakes) > 1):
        text = f"Columns named {name!r} differ: they are '{name} (1)', '{name} (2)' and so on."
        warn(Note("repeated-column-name", text))
    return [
        column.alias(name if len(namesakes) == 1 else f"{name} ({k})")
        for name, namesakes in by_name.items()
        for k, column in enumerate(namesakes, 1)
    ]
