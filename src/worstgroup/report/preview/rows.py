"""Rows as a person would see them: a picture, a text, or a table's cells."""

import base64
import io
from collections.abc import Collection
from dataclasses import dataclass, field
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any

from worstgroup.core.errors import InputError
from worstgroup.core.types import FilePath, Frame, Ints
from worstgroup.inputs.stores.store import Dataset, open_data, with_media
from worstgroup.inputs.tables.cells import column_key
from worstgroup.inputs.tables.files import as_polars

_JPEG_QUALITY = 80
NEEDS_ROWS = "text, image and words are for showing rows. Pass the rows, as show."


@dataclass(frozen=True)
class RowPreview:
    """One row as unescaped text, or as an `image`: a JPEG in a data: URI, made from `path`."""

    image: str | None = None
    texts: tuple[str, ...] = ()
    cells: dict[str, str] = field(default_factory=dict)
    path: str | None = None


def rows_to_show(
    show: Dataset | Frame | FilePath | None,
    text: str | None = None,
    image: str | None = None,
    *,
    folder: Path = Path(),
    size: int | None = None,
) -> Dataset | None:
    """The argument `show`, checked to have `size` rows. A frame's images are under `folder`."""
    if show is None:
        if text is not None or image is not None:
            raise InputError(NEEDS_ROWS)
        return None
    if isinstance(show, str | PathLike):
        folder = images_folder(path := Path(show))
        show = open_data(path)
    data = show if isinstance(show, Dataset) else Dataset(as_polars(show, "show"))
    if size not in (None, len(data.rows)):
        raise InputError(
            f"show has {len(data.rows):,} rows, and the labels {size:,}. Pass the same rows."
        )
    return with_media(data, text=text, image=image, folder=folder)


def images_folder(data: Path) -> Path:
    """Where the image paths in a table or store start."""
    return data if data.is_dir() else data.parent


def row_previews(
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
            RowPreview(cells={name: _shortened(_written(row[name]), characters) for name in names})
            for row in table.iter_rows(named=True)
        ]
    inputs = data.media.inputs(rows)
    if data.media.kind == "text":
        return [
            RowPreview(texts=tuple(_shortened(text, characters) for text in row)) for row in inputs
        ]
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


def _shortened(text: str, characters: int) -> str:
    return text if len(text) <= characters else f"{text[: characters - 1].rstrip()}…"
