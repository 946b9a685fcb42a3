"""The folder of answers: a record, the draw's arrays, and a table and a page to answer in."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from safetensors.numpy import load_file

from worstgroup.core.errors import InputError
from worstgroup.core.notes import Note
from worstgroup.core.splits import Split
from worstgroup.core.types import Value
from worstgroup.inputs.annotations import (
    ANSWER,
    DISAGREEMENT,
    RESERVED,
    ROW_ID,
    TAKEN_IN,
    Annotations,
    Answer,
    AnyAnnotations,
    Display,
    Identity,
    digest,
    id_column,
    row_id,
)
from worstgroup.inputs.answer_files import read_answers, with_corrections, written_value
from worstgroup.inputs.responses import Response, decided, latest, ties, votes
from worstgroup.inputs.stores.store import Dataset
from worstgroup.inputs.tables.files import find_column, write_table
from worstgroup.report.preview.blinding import blinded
from worstgroup.report.preview.rows import RowPreview, row_previews
from worstgroup.results.labelling_page import INTERFACE, PAGE, TASKS, page_files, read_page
from worstgroup.storage.arrays import encode_arrays
from worstgroup.storage.artifact import MANIFEST, Artifact, recovered

RECORD, DRAW, TABLE = "labels.json", "draw.safetensors", "answers.csv"
_FOLDER = Artifact("folder of answers", 2, (RECORD, DRAW, TABLE, PAGE, TASKS, INTERFACE))
_PIXELS, _CHARACTERS = 448, 5000


@dataclass(frozen=True)
class _Record:
    attribute: str
    values: tuple[Value, ...]
    has_declared_values: bool
    answers: tuple[Answer, ...]
    identity: Identity
    seed: int
    is_refined: bool
    postponed: int
    responses: tuple[Response, ...]
    key: str
    display: Display
    ids: dict[int, str]


def is_labels_folder(path: Path) -> bool:
    return all((recovered(path) / name).is_file() for name in (RECORD, DRAW))


def require_labels_place(path: Path) -> None:
    """Other files may lie beside the answers, as the one that the page downloads often does."""
    is_taken = path.is_file() or any((path / name).exists() for name in (*_FOLDER.files, MANIFEST))
    if is_taken and not is_labels_folder(path):
        raise InputError(
            f"{path} holds something that is not a folder of answers. Name a new folder."
        )


def write_annotations(
    annotations: Annotations, path: Path, shown: Dataset | None, command: str | None
) -> None:
    """People edit this folder, so it gives way to anything that keeps all that they wrote."""
    require_labels_place(path)
    old_page, old_table = read_page(recovered(path)), None
    if is_labels_folder(path):
        recorded = Annotations(**read_annotations(path))
        _require_all_answers(annotations, with_table(recorded, path)[0], path)
        if _has_lines(recorded, path):
            _require_closed(path / TABLE)
            old_table = read_answers(path / TABLE)
    record = {each.name: getattr(annotations, each.name) for each in fields(_Record)}
    arrays = {name: getattr(annotations, name) for name in ("strata", "classes", "is_right")}
    shown = shown and blinded(shown, annotations.display.hidden)
    seen = _previews(annotations, shown)
    table = _table(annotations, seen)
    if old_table is not None:
        # Cells that were shown before are written anew, unless they are now to be hidden.
        stale = (
            [n for n, _ in old_page.items[0].cells] if shown and old_page and old_page.items else []
        )
        table = _with_added_columns(table, old_table.drop(DISAGREEMENT, *stale, strict=False))
    files = page_files(annotations, seen, old_page, command)
    files[RECORD] = _FOLDER.encode(record)
    files[DRAW] = encode_arrays(annotations.split._asdict() | arrays)
    with _FOLDER.writing(path, None, overwrite=True) as folder:
        write_table(table, folder / TABLE)
        for name, content in files.items():
            (folder / name).write_bytes(content)


def read_annotations(path: Path) -> dict[str, Any]:
    """The fields of an `Annotations`, as they were saved."""
    if not is_labels_folder(path):
        raise InputError(
            f"{path} holds no answers: it has no {RECORD}. Name a folder that label wrote."
        )
    with _FOLDER.reading(path):
        record = _FOLDER.decode(path / RECORD, (path / RECORD).read_bytes(), _Record)
        arrays = load_file(path / DRAW)
        split = Split(*(arrays.pop(name) for name in Split._fields))
    return vars(record) | arrays | {"split": split}


def with_table(
    annotations: AnyAnnotations, folder: Path
) -> tuple[AnyAnnotations, tuple[Note, ...]]:
    """With whatever has been filled into the folder's table since they were saved, and its note."""
    if not _has_lines(annotations, folder):
        return annotations, ()
    filled, note = with_corrections(annotations, folder / TABLE)
    return filled, (note,) if filled.responses != annotations.responses else ()


def _has_lines(annotations: Annotations, folder: Path) -> bool:
    """A model's answers are not in the table."""
    return (folder / TABLE).is_file() and any(each.by is None for each in annotations.answers)


def _require_all_answers(annotations: Annotations, present: Annotations, folder: Path) -> None:
    """No answer is dropped, and nor is a waiting row, whose answer may be in a browser."""

    def said(source: Annotations) -> Counter[object]:
        guesses = ((row_id(source, a.row), a) for a in source.answers if a.by and a.is_given)
        own = ((row_id(source, r.row), r.value, r.time, r.is_final) for r in source.responses)
        return Counter([*guesses, *own])

    def rows(source: Annotations) -> set[str]:
        return {row_id(source, each.row) for each in source.answers if each.by is None}

    advice = "would be lost. Load it again, or name a new folder."
    if lost := said(present) - said(annotations):
        raise InputError(f"{folder} holds {lost.total():,} answers that {advice}")
    if dropped := rows(present) - rows(annotations):
        raise InputError(f"{folder} has {len(dropped):,} waiting rows that {advice}")


def _require_closed(table: Path) -> None:
    """Or the new table would wait, and then replace what was typed into the open one."""
    try:
        table.open("r+b").close()
    except PermissionError as error:
        raise InputError(
            f"Cannot write {table}. If a spreadsheet has it open, save and close it."
        ) from error


def _previews(annotations: Annotations, shown: Dataset | None) -> dict[int, RowPreview]:
    """Of a person's rows: ties, and then those that wait.

    They are shuffled, so that the order gives no row away, and whoever stops early leaves a random
    sample.
    """
    tied, counted = ties(annotations.responses), decided(annotations.responses)
    rows = sorted(
        {each.row for each in annotations.answers if each.by is None},
        key=lambda row: (
            row not in tied,
            row in counted,
            digest(row_id(annotations, row).encode()),
        ),
    )
    if shown is None:
        return dict.fromkeys(rows, RowPreview())
    seen = row_previews(shown, np.array(rows, dtype=int), pixels=_PIXELS, characters=_CHARACTERS)
    return dict(zip(rows, seen, strict=True))


def _table(annotations: Annotations, seen: Mapping[int, RowPreview]) -> pl.DataFrame:
    responses = annotations.responses
    tied, counts, opinions = ties(responses), votes(responses), defaultdict(list)
    written = {
        row: written_value(value) for row, value in decided(responses).items() if row not in tied
    }
    for each in latest(responses).values():
        if len(counts[each.row]) > 1:
            opinions[each.row].append(f"{each.labeller or 'unnamed'}: {written_value(each.value)}")

    def line(row: int, preview: RowPreview) -> dict[str, str | None]:
        own = {ROW_ID: row_id(annotations, row), ANSWER: written.get(row)}
        own |= {TAKEN_IN: written.get(row)} if responses else {}
        own |= {DISAGREEMENT: "; ".join(opinions.get(row, ())) or None} if opinions else {}
        own |= {id_column(annotations): annotations.ids.get(row)} if annotations.ids else {}
        texts = dict(zip(("text", "text_pair"), preview.texts, strict=False))
        cells = {
            f"{name}_shown" if name.strip().casefold() in RESERVED else name: cell
            for name, cell in preview.cells.items()
        }
        return own | ({"image": preview.path} if preview.path else texts) | cells

    lines = list(map(line, seen, seen.values()))
    return pl.DataFrame(lines, dict.fromkeys(lines[0] if lines else (ROW_ID, ANSWER), pl.String))


def _with_added_columns(table: pl.DataFrame, old: pl.DataFrame) -> pl.DataFrame:
    """Keeps the columns that only the folder's table has, such as a labeller's comments."""
    ids, answers = (find_column(old, name) for name in (ROW_ID, ANSWER))
    added = old.drop(ids.name, answers.name, *set(table.columns) & set(old.columns), strict=False)
    added = added.with_columns(ids.cast(pl.String).alias(ROW_ID))
    added = added.filter(pl.col(ROW_ID).is_in(table[ROW_ID].to_list())).unique(ROW_ID, keep="first")
    return table.join(added, ROW_ID, "left", maintain_order="left") if len(added) else table
