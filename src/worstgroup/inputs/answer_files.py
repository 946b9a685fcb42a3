"""Import a file of answers: the page's download, a filled table, or Label Studio's export."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

import polars as pl

from worstgroup.core.columns import loose_key
from worstgroup.core.errors import InputError, listing
from worstgroup.core.notes import Note
from worstgroup.core.types import Value
from worstgroup.inputs.annotations import (
    ANSWER,
    CANNOT_TELL,
    FOLDER_KEY,
    LABELLER,
    ROW_ID,
    TAKEN_IN,
    TIME,
    Annotations,
    AnyAnnotations,
    row_id,
    with_responses,
    with_values,
)
from worstgroup.inputs.label_studio import CREATED, USER, read_export, with_labellers
from worstgroup.inputs.responses import Response, decided, latest, ties
from worstgroup.inputs.tables.cells import only
from worstgroup.inputs.tables.files import SEPARATORS, find_column, read_cells

_OVERWRITE = "overwrite=True (--overwrite)"


def with_file(
    annotations: AnyAnnotations, path: Path, labeller: str | None, *, overwrite: bool
) -> tuple[AnyAnnotations, Note]:
    """With a note of what was new. An answer gives way only to its labeller's later one."""
    table = read_answers(path)
    if not overwrite and {*_cells(table, FOLDER_KEY)} - {None, annotations.key}:
        raise InputError(
            f"{path} was answered for another folder of answers. Check the file's name, since a "
            f"browser numbers later downloads. To import it here too, add {_OVERWRITE}."
        )
    named = {*_cells(table, LABELLER)} - {None}
    # Whoever runs a Label Studio of their own is its user 1.
    if labeller and named and not (len(named) == 1 and named.pop().startswith(USER)):
        raise InputError(f"{path} names its labellers itself. Leave out labeller= (--labeller).")
    if labeller:
        table = table.with_columns(pl.lit(labeller).alias(LABELLER))
    return _merged(*_responses(annotations, table, path), path, overwrite)


def with_corrections(annotations: AnyAnnotations, path: Path) -> tuple[AnyAnnotations, Note]:
    """The folder's own table shows the answers that count, so a changed cell is a correction."""
    table = read_answers(path)
    table = table.drop(name for name in table.columns if only(LABELLER, TIME)(name))
    return _merged(*_responses(annotations, table, path), path, overwrite=True)


def read_answers(path: Path) -> pl.DataFrame:
    """The cells as they were typed. Label Studio's export has a line for each annotation."""
    if lines := read_export(path):
        names = {name for line in lines for name in line}
        texts = {
            n: [None if (c := line.get(n)) is None else str(c) for line in lines] for n in names
        }
        return pl.DataFrame(texts)
    if lines is not None:
        raise InputError(f"{path} holds no answers. Answer some rows, and export it again.")
    table, origins = read_cells(path)
    return with_labellers(table.with_columns(o.tidied(table[n]) for n, o in origins.items()))


def _cells(table: pl.DataFrame, name: str, *, is_needed: bool = False) -> list[Any]:
    if not is_needed and not any(map(only(name), table.columns)):
        return [None] * len(table)
    cells = find_column(table, name).to_list()
    return [None if cell is None else str(cell).strip() or None for cell in cells]


def _first_of(table: pl.DataFrame, *names: str | None) -> str:
    """The first that the table has, or else the first."""
    return next((n for n in names if n and any(map(only(n), table.columns))), str(names[0]))


def _responses(
    annotations: AnyAnnotations, table: pl.DataFrame, path: Path
) -> tuple[AnyAnnotations, list[Response]]:
    """An empty cell is no answer. The annotations gain any values that are new to them."""
    name = _first_of(table, ANSWER, annotations.attribute)
    table = table.filter([cell is not None for cell in _cells(table, name, is_needed=True)])
    try:
        table = _without_earlier(annotations, table)
        rows, written = list(_rows(annotations, table)), _cells(table, name)
        if path.suffix.lower() in SEPARATORS:
            _require_characters(annotations, rows, written)
        annotations, values = with_values(annotations, written)
        times = _times(table, TIME)
        is_export = any((name or "").startswith(USER) for name in _cells(table, LABELLER))
        made = _times(table, CREATED) if is_export else [None] * len(table)
    except ValueError as error:
        raise InputError(f"In {path}: {error}") from error
    names = [name or "" for name in _cells(table, LABELLER)]
    found: dict[tuple[int, str], Response] = {}
    for each in sorted(map(Response, rows, values, names, times), key=lambda r: r.time or 0):
        earlier = found.get((each.row, each.labeller), each)
        if earlier.value != each.value and not _is_later(each, earlier):
            name = annotations.ids.get(each.row) or row_id(annotations, each.row)
            raise InputError(
                f"In {path}, {name!r} has two different answers. Keep "
                f"one, or say whose each is in a column {LABELLER!r}."
            )
        found[each.row, each.labeller] = each
    # An annotation that was made after an answer is no edit of it, and may be another person's.
    last = latest(annotations.responses)
    for key, created in zip(zip(rows, names, strict=True), made, strict=True):
        old = last.get(key)
        if old and old.time and created and created > old.time and old.value != found[key].value:
            found[key] = replace(found[key], time=None)
    return annotations, list(found.values())


def _times(table: pl.DataFrame, name: str) -> list[float | None]:
    return [datetime.fromisoformat(c).timestamp() if c else None for c in _cells(table, name)]


def _without_earlier(annotations: Annotations, table: pl.DataFrame) -> pl.DataFrame:
    """Answers that a table of this folder came with are not its labeller's, and may be stale."""
    known = {(r.row, loose_key(written_value(r.value))) for r in annotations.responses}
    rows, earlier = _rows(annotations, table), _cells(table, TAKEN_IN)
    pairs = {(row, loose_key(cell)) for row, cell in zip(rows, earlier, strict=True) if cell}
    if not pairs or not pairs <= known:
        return table
    return table.filter([a != b for a, b in zip(_cells(table, ANSWER), earlier, strict=True)])


def written_value(value: Value | None) -> str:
    return CANNOT_TELL if value is None else str(value)


def _rows(annotations: Annotations, table: pl.DataFrame) -> Iterator[int]:
    """By `row_id`, or else by the user's own ids."""
    column = _first_of(table, ROW_ID, annotations.display.ids)
    rows: dict[str | None, set[int]] = defaultdict(set)
    for row in (each.row for each in annotations.answers if each.by is None):
        rows[row_id(annotations, row)].add(row)
        if row in annotations.ids and only(annotations.display.ids)(column):
            rows[annotations.ids[row]].add(row)
    for name in _cells(table, column, is_needed=True):
        if not rows[name]:
            raise InputError(
                f"{name!r} is not one of the rows that were drawn for {annotations.attribute!r}. "
                "Keep only those rows, with their ids as they were written, leading zeros too. Or "
                "these answers may be for another store or folder."
            )
        if len(rows[name]) > 1:
            raise InputError(f"several rows have the id {name!r}. Keep the column {ROW_ID!r}.")
        yield from rows[name]


def _require_characters(annotations: Annotations, rows: list[int], written: list[str]) -> None:
    """A spreadsheet writes a question mark for each character that its code page lacks."""
    if not all(map(str.isascii, written)):
        return
    values = [value for value in map(str, annotations.values) if not value.isascii()]
    lost = {value.encode("ascii", "replace").decode() for value in values}
    unknown = {row for row, value in decided(annotations.responses).items() if value is None}
    for row, cell in zip(rows, written, strict=True):
        if cell in lost and not (cell == CANNOT_TELL and row in unknown):
            raise InputError(
                f"{cell!r} may be a spreadsheet's garbled form of one of {listing(values)}. Save "
                "the table as CSV UTF-8, and write cannot tell in words where that is the answer."
            )


def _is_later(new: Response, old: Response) -> bool:
    return new.time is not None and old.time is not None and new.time > old.time


def _with_names(earlier: tuple[Response, ...], found: list[Response]) -> tuple[Response, ...]:
    """Unnamed answers that all come again under a new name are that person's, and count once."""
    for name in sorted({each.labeller for each in found} - {each.labeller for each in earlier}):
        said = {each.row: each.value for each in found if each.labeller == name}
        own = {r for r in earlier if r.row in said and not (r.labeller or r.is_final)}
        if all(each.value == said[each.row] for each in own):
            earlier = tuple(replace(r, labeller=name) if r in own else r for r in earlier)
    return earlier


def _merged(
    annotations: AnyAnnotations, found: list[Response], path: Path, overwrite: bool
) -> tuple[AnyAnnotations, Note]:
    earlier = _with_names(annotations.responses, found)
    last, counted, tied = latest(earlier), decided(earlier), ties(earlier)
    added, counts = [], Counter[str]()
    for each in found:
        own = last.get((each.row, each.labeller))
        is_later = own is not None and _is_later(each, own)
        is_same = own is not None and own.value == each.value
        is_new = own is None
        if not each.labeller and each.row in counted:
            # With no name it is no second opinion: it repeats the answer, or would replace it.
            is_counted = counted[each.row] == each.value and each.row not in tied
            is_new, is_same = False, is_counted or (is_same and not overwrite)
            each = replace(each, is_final=not is_same and not is_later)
        if not (is_new or is_same or is_later or overwrite):
            counts["older" if each.time and own and own.time else "other"] += 1
        counts["new" if is_new else "known" if is_same else "corrected"] += 1
        added += [each] if is_later or not is_same else []
    if counts["older"]:
        raise InputError(
            f"{path} is older than answers that were already imported, and would undo "
            f"{counts['older']:,} of them. Import the latest download. To go back to this one, add "
            f"{_OVERWRITE}."
        )
    if counts["other"]:
        raise InputError(
            f"{path} differs from earlier answers in {counts['other']:,} rows. If it is another "
            "person's, give it a name of its own with labeller= (--labeller). If it corrects the "
            f"earlier answers, add {_OVERWRITE}."
        )
    text = (
        f"The answers in {path.name} are {counts['new']:,} new, {counts['corrected']:,} corrected "
        f"and {counts['known']:,} already imported."
    )
    if not counts["new"] + counts["corrected"] and path.suffix.lower() == ".json":
        text += f" A browser may have saved a later download as '{path.stem} (1).json'."
        text += (
            " An answer that was undone at the page stays until you give another, or can't tell."
        )
    kind = "new-answers" if counts["new"] + counts["corrected"] else "no-new-answers"
    return with_responses(replace(annotations, responses=earlier), added), Note(kind, text)
