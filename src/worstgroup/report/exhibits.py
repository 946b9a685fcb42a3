"""Rows as a person would see them: a picture, a text, or a table's cells."""

import base64
import io
from collections.abc import Collection
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from worstgroup.core.errors import InputError
from worstgroup.core.types import Ints
from worstgroup.inputs.stores.store import Dataset
from worstgroup.inputs.tables.cells import column_key

_JPEG_QUALITY = 80


@dataclass(frozen=True)
class RowPreview:
    """`image` is a JPEG as a data: URI, and `path` its file. All else is plain, unescaped text."""

    image: str | None = None
    texts: tuple[str, ...] = ()
    cells: dict[str, str] = field(default_factory=dict)
    path: str | None = None


def exhibits(
    data: Dataset,
    rows: Ints,
    *,
    hidden: Collection[str] = (),
    pixels: int = 128,
    characters: int = 300,
) -> list[RowPreview]:
    """The rows' pictures or texts, if the data has any, or else their cells but the `hidden`."""
    if data.media is None:
        keys = {column_key(name) for name in hidden}
        names = [name for name in data.rows.columns if column_key(name) not in keys]
        table = data.rows[[int(row) for row in rows], :]
        return [
            RowPreview(cells={name: _cut(_written(row[name]), characters) for name in names})
            for row in table.iter_rows(named=True)
        ]
    inputs = data.media.inputs(rows)
    if data.media.kind == "text":
        return [RowPreview(texts=tuple(_cut(text, characters) for text in row)) for row in inputs]
    return [_picture(path, pixels) for path in inputs]


def _picture(path: Path, pixels: int) -> RowPreview:
    if find_spec("PIL") is None:
        return RowPreview(
            texts=("Showing images needs pillow: pip install pillow",), path=str(path)
        )
    from worstgroup.neural.images import read_image

    try:
        image = read_image(path)
    except InputError:
        return RowPreview(texts=("The image is missing or cannot be read.",), path=str(path))
    image.thumbnail((pixels, pixels))
    image.info.clear()  # or a comment in the file would travel with the page
    image.save(file := io.BytesIO(), "JPEG", quality=_JPEG_QUALITY)
    encoded = base64.b64encode(file.getvalue()).decode()
    return RowPreview(f"data:image/jpeg;base64,{encoded}", path=str(path))


def _written(cell: Any) -> str:
    if isinstance(cell, float):
        return f"{cell:.0f}" if 1e5 <= abs(cell) < 1e16 else f"{cell:.6g}"
    return "" if cell is None else str(cell)


def _cut(text: str, characters: int) -> str:
    return text if len(text) <= characters else f"{text[: characters - 1].rstrip()}…"
