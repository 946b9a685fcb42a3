"""The folder of answers: a record, the draw's arrays, and a table and a page to answer in."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl
from safetensors.numpy import load_file

from worstgroup.core.errors import InputError
from worstgroup.core.splits import Split
from worstgroup.core.types import Value
from worstgroup.inputs.annotations import (
    CANNOT_TELL,
    Annotations,
    Answer,
    AnyAnnotations,
    Identity,
    answered,
    digest,
)
from worstgroup.inputs.stores.store import Dataset
from worstgroup.inputs.tables.files import find_column, read_cells, write_table
from worstgroup.report.pages import render
from worstgroup.report.preview.rows import RowPreview, row_previews
from worstgroup.storage.arrays import encode_arrays
from worstgroup.storage.artifact import MANIFEST, Artifact, recovered

RECORD, DRAW, TABLE, PAGE = "labels.json", "draw.safetensors", "answers.csv", "label.html"
_FOLDER = Artifact("folder of answers", 1, (RECORD, DRAW, TABLE, PAGE))
_ID, _ANSWER = "row_id", "answer"
_PIXELS, _CHARACTERS = 448, 5000
# A labeller who sees what the model said leans towards it.
_OUTPUT = re.compile(
    r"split(_.*)?|p_.*|(pred(icted|iction)?|proba?|probability|logit|confidence)([ _.].*|\d+|s)?",
    re.I,
)


@dataclass(frozen=True)
class _Record:
    attribute: str
    values: tuple[Value, ...]
    has_declared_values: bool
    answers: tuple[Answer, ...]
    identity: Identity
    seed: int
    is_refined: bool
    postponed: int = 0


def is_labels_folder(path: Path) -> bool:
    return all((recovered(path) / name).is_file() for name in (RECORD, DRAW))


def require_labels_place(path: Path) -> None:
    """Other files may lie beside the answers, as the one that the page downloads often does."""
    is_taken = path.is_file() or any((path / name).exists() for name in (*_FOLDER.files, MANIFEST))
    if is_taken and not is_labels_folder(path):
        raise InputError(f"{path} holds something that is no folder of answers. Name a new folder.")


def write_annotations(
    annotations: Annotations, path: Path, shown: Dataset | None, command: str | None
) -> None:
    """People edit this folder, so it gives way to anything that keeps all that they wrote."""
    require_labels_place(path)
    had_lines = False
    if is_labels_folder(path):
        recorded = Annotations(**read_annotations(path))
        _require_all_answers(annotations, recorded, path)
        had_lines = _has_lines(recorded, path)
    record = {each.name: getattr(annotations, each.name) for each in fields(_Record)}
    arrays = {name: getattr(annotations, name) for name in ("strata", "classes", "is_right")}
    # Shuffled, so that the order gives no row away, and whoever stops early leaves a random sample.
    own = [each for each in annotations.answers if each.by is None]
    own.sort(key=lambda each: (each.is_given, digest(row_id(annotations, each.row).encode())))
    seen = [RowPreview()] * len(own)
    if shown is not None:
        hidden = [name for name in shown.rows.columns if _OUTPUT.fullmatch(name.strip())]
        rows = np.array([each.row for each in own], dtype=int)
        seen = row_previews(shown, rows, hidden=hidden, pixels=_PIXELS, characters=_CHARACTERS)
    has_page = shown is not None and annotations.has_declared_values
    with _FOLDER.writing(path, None, overwrite=True) as folder:
        (folder / RECORD).write_bytes(_FOLDER.encode(record))
        (folder / DRAW).write_bytes(encode_arrays(annotations.split._asdict() | arrays))
        table = _table(annotations, own, seen)
        write_table(_with_added_columns(table, path) if had_lines else table, folder / TABLE)
        if has_page and not all(each.is_given for each in own):
            (folder / PAGE).write_bytes(_page(annotations, own, seen, command).encode())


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


def with_table(annotations: AnyAnnotations, folder: Path) -> AnyAnnotations:
    """With whatever has been filled into the folder's table since they were saved."""
    has_lines = _has_lines(annotations, folder)
    return with_file(annotations, folder / TABLE) if has_lines else annotations


def _has_lines(annotations: Annotations, folder: Path) -> bool:
    """A model's answers are not in the table."""
    return (folder / TABLE).is_file() and any(each.by is None for each in annotations.answers)


def with_file(annotations: AnyAnnotations, path: Path) -> AnyAnnotations:
    """An empty cell changes nothing, and any other answer replaces an earlier one for its row."""
    table = read_cells(path).rows
    rows = {
        row_id(annotations, each.row): each.row for each in annotations.answers if each.by is None
    }
    found: dict[int, str] = {}
    columns = (
        find_column(table, name).cast(pl.String).str.strip_chars() for name in (_ID, _ANSWER)
    )
    for name, answer in zip(*columns, strict=True):
        if answer and name not in rows:
            raise InputError(
                f"In {path}, {name!r} is none of the rows that were drawn for "
                f"{annotations.attribute!r}. These answers are for another store or folder."
            )
        if answer and found.setdefault(rows[name], answer) != answer:
            raise InputError(f"In {path}, {name!r} has two different answers. Keep one.")
    try:
        return answered(annotations, found)
    except InputError as error:
        raise InputError(f"In {path}: {error}") from error


def row_id(annotations: Annotations, row: int) -> str:
    """It survives sorting and a spreadsheet's guesses at numbers, and fits no other rows."""
    rows = annotations.identity
    about = (rows.labels, rows.numbers, rows.columns, annotations.attribute, row)
    return f"r{row}-{digest(msgspec.json.encode(about, order='sorted'))[:8]}"


def _require_all_answers(annotations: Annotations, recorded: Annotations, folder: Path) -> None:
    """A saved answer may be corrected. None is dropped, nor changed if it is only in the table."""

    def given(source: Annotations) -> dict[tuple[str, str | None], Value | None]:
        return {(row_id(source, a.row), a.by): a.value for a in source.answers if a.is_given}

    saved, filled, new = map(given, (recorded, with_table(recorded, folder), annotations))
    typed = filled.items() - saved.items()
    if lost := (filled.keys() - new.keys()) | {key for key, _ in typed - new.items()}:
        raise InputError(
            f"{folder} holds {len(lost):,} answers that would be lost. Load it again, make {TABLE} "
            "agree with the new answers, or name a new folder."
        )


def _with_added_columns(table: pl.DataFrame, folder: Path) -> pl.DataFrame:
    """Keeps the columns that only the folder's table has, such as a labeller's comments."""
    old = read_cells(folder / TABLE).rows
    ids, answers = (find_column(old, name) for name in (_ID, _ANSWER))
    added = old.drop(ids.name, answers.name, *set(table.columns) & set(old.columns), strict=False)
    added = added.with_columns(ids.cast(pl.String).str.strip_chars().alias(_ID))
    added = added.filter(pl.col(_ID).is_in(table[_ID].to_list())).unique(_ID, keep="first")
    return table.join(added, _ID, "left", maintain_order="left") if len(added) else table


def _page(
    annotations: Annotations, answers: list[Answer], seen: list[RowPreview], command: str | None
) -> str:
    items = [
        {"id": row_id(annotations, answer.row), "image": preview.image, "texts": preview.texts}
        | {"cells": list(preview.cells.items())}
        for answer, preview in zip(answers, seen, strict=True)
        if not answer.is_given
    ]
    values, key = list(map(str, annotations.values)), row_id(annotations, 0)
    return render(
        "label.html", annotations=annotations, values=values, items=items, key=key, command=command
    )


def _table(
    annotations: Annotations, answers: Sequence[Answer], seen: Sequence[RowPreview]
) -> pl.DataFrame:
    def line(answer: Answer, preview: RowPreview) -> dict[str, str | None]:
        written = CANNOT_TELL if answer.value is None else str(answer.value)
        cells = {
            f"{n}_shown" if n.strip().casefold() in (_ID, _ANSWER) else n: c
            for n, c in preview.cells.items()
        }
        texts = dict(zip(("text", "text_pair"), preview.texts, strict=False))
        about = {"image": preview.path} if preview.path else texts
        return {
            _ID: row_id(annotations, answer.row),
            _ANSWER: written if answer.is_given else None,
            **about,
            **cells,
        }

    lines = list(map(line, answers, seen))
    return pl.DataFrame(lines, dict.fromkeys(lines[0] if lines else (_ID, _ANSWER), pl.String))
