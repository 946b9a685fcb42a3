"""The folder of answers: a record, the draw's arrays, and a table and a page to answer in."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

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
from worstgroup.report.exhibits import RowPreview, exhibits
from worstgroup.report.pages import render
from worstgroup.storage.files import surviving, writing_folder

FORMAT_VERSION = 1
RECORD, DRAW, TABLE, PAGE = "labels.json", "draw.safetensors", "answers.csv", "label.html"
_FILES = frozenset({RECORD, DRAW, TABLE, PAGE})
_ID, _ANSWER = "row_id", "answer"
_PIXELS, _CHARACTERS = 448, 5000
# A labeller who sees what the model said leans towards it.
_OUTPUT = re.compile(
    r"split(_.*)?|p_.*|(pred(icted|iction)?|proba?|probability|logit|confidence)([ _.].*|\d+|s)?",
    re.I,
)


@dataclass(frozen=True)
class _Version:
    format_version: int


@dataclass(frozen=True)
class _Record(_Version):
    attribute: str
    values: tuple[Value, ...]
    has_declared_values: bool
    answers: tuple[Answer, ...]
    identity: Identity
    seed: int
    is_refined: bool


def is_labels_folder(path: Path) -> bool:
    return all((surviving(path) / name).is_file() for name in (RECORD, DRAW))


def require_labels_place(path: Path) -> None:
    """Other files may lie beside the answers, as the one that the page downloads often does."""
    is_taken = path.is_file() or any((path / name).exists() for name in _FILES)
    if is_taken and not is_labels_folder(path):
        raise InputError(f"{path} holds something that is no folder of answers. Name a new folder.")


def write_annotations(
    annotations: Annotations, path: Path, shown: Dataset | None, command: str | None
) -> None:
    record = _Record(
        FORMAT_VERSION, *(getattr(annotations, each.name) for each in fields(_Record)[1:])
    )
    arrays = annotations.split._asdict() | {
        n: getattr(annotations, n) for n in ("strata", "classes", "is_right")
    }
    # Shuffled, so that the order gives no row away, and whoever stops early leaves a random sample.
    own = [each for each in annotations.answers if each.by is None]
    own.sort(key=lambda each: (each.is_given, digest(row_id(annotations, each.row).encode())))
    seen = [RowPreview()] * len(own)
    if shown is not None:
        hidden = [name for name in shown.rows.columns if _OUTPUT.fullmatch(name.strip())]
        rows = np.array([each.row for each in own], dtype=int)
        seen = exhibits(shown, rows, hidden=hidden, pixels=_PIXELS, characters=_CHARACTERS)
    waiting = [
        (each, exhibit) for each, exhibit in zip(own, seen, strict=True) if not each.is_given
    ]
    with writing_folder(path, _FILES) as folder:
        (folder / RECORD).write_bytes(msgspec.json.encode(record))
        (folder / DRAW).write_bytes(save({n: np.ascontiguousarray(a) for n, a in arrays.items()}))
        write_table(_table(annotations, own, seen), folder / TABLE)
        if waiting and shown is not None and annotations.has_declared_values:
            items = [
                {
                    "id": row_id(annotations, each.row),
                    "image": exhibit.image,
                    "texts": exhibit.texts,
                    "cells": list(exhibit.cells.items()),
                }
                for each, exhibit in waiting
            ]
            page = render(
                "label.html",
                annotations=annotations,
                values=list(map(str, annotations.values)),
                items=items,
                key=row_id(annotations, 0),
                command=command,
            )
            (folder / PAGE).write_bytes(page.encode())


def read_annotations(path: Path) -> dict[str, Any]:
    """The fields of a `Annotations`."""
    if not is_labels_folder(path):
        raise InputError(
            f"{path} holds no answers: it has no {RECORD}. Name a folder that label wrote."
        )
    path = surviving(path)
    try:
        text = (path / RECORD).read_bytes()
        if (version := msgspec.json.decode(text, type=_Version).format_version) > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {version}, which is newer. Upgrade worstgroup."
            )
        found, arrays = vars(msgspec.json.decode(text, type=_Record)), load_file(path / DRAW)
        split = Split(*(arrays.pop(name) for name in Split._fields))
    except (msgspec.DecodeError, SafetensorError, OSError, KeyError) as error:
        raise InputError(f"The answers in {path} are damaged ({error}). Restore them.") from error
    del found["format_version"]
    return found | arrays | {"split": split}


def with_file(annotations: AnyAnnotations, path: Path) -> AnyAnnotations:
    """A blank changes nothing, and any other answer replaces an earlier one for its row."""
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
    about = (
        annotations.identity.labels,
        annotations.identity.numbers,
        annotations.identity.columns,
        annotations.attribute,
        row,
    )
    return f"r{row}-{digest(msgspec.json.encode(about, order='sorted'))[:8]}"


def _table(
    annotations: Annotations, answers: Sequence[Answer], seen: Sequence[RowPreview]
) -> pl.DataFrame:
    def line(answer: Answer, exhibit: RowPreview) -> dict[str, str | None]:
        written = CANNOT_TELL if answer.value is None else str(answer.value)
        cells = {
            f"{n}_shown" if n.strip().casefold() in (_ID, _ANSWER) else n: c
            for n, c in exhibit.cells.items()
        }
        texts = dict(zip(("text", "text_pair"), exhibit.texts, strict=False))
        about = {"image": exhibit.path} if exhibit.path else texts
        return {
            _ID: row_id(annotations, answer.row),
            _ANSWER: written if answer.is_given else None,
            **about,
            **cells,
        }

    lines = list(map(line, answers, seen))
    return pl.DataFrame(lines, dict.fromkeys(lines[0] if lines else (_ID, _ANSWER), pl.String))
