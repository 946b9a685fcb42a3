"""Raw data for a network: a table, class folders, or a benchmark as it lies on disk."""

import os
from pathlib import Path
from typing import Any

import polars as pl

from worstgroup.core.errors import InputError
from worstgroup.core.notes import Note, warn
from worstgroup.core.types import FilePath
from worstgroup.inputs.layouts.base import Source, image_source, texts
from worstgroup.inputs.layouts.benchmarks import read_benchmark
from worstgroup.inputs.splits import SPLIT_NAMES
from worstgroup.inputs.tables.cells import only
from worstgroup.inputs.tables.files import as_polars, find_column, read_table
from worstgroup.inputs.tables.parquet import parquet_files

_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm"}


def read_source(data: Any, **columns: str | None) -> Source:
    """A path or a frame. Image paths in a frame start from the working folder."""
    if isinstance(data, str | os.PathLike):
        return open_source(data, **columns)
    return table_source(as_polars(data, "data"), Path(), **columns)


def open_source(
    path: FilePath,
    *,
    text: str | None = None,
    text_pair: str | None = None,
    image: str | None = None,
) -> Source:
    """Naming a column makes `path` a plain table. Image paths start from the table's folder."""
    path = Path(path)
    if not path.exists():
        raise InputError(f"There is no file or folder {path}. Check the path.")
    if text is None and text_pair is None and image is None:
        # Class folders come last: Waterbirds' species folders look like them.
        if source := read_benchmark(path) or _class_folders(path):
            return source
        if path.is_dir() and not parquet_files(path):
            raise InputError(
                f"{path} holds neither a known benchmark nor images in one folder per class. For "
                "other data, name a table, and its column with text= (--text) or image= (--image)."
            )
    elif path.is_dir() and not parquet_files(path):
        raise InputError(
            f"text= (--text) and image= (--image) name columns of a table, but {path} is a folder."
        )
    rows = read_table(path, only(), texts=filter(None, (text, text_pair, image)))
    return table_source(rows, path.parent, text=text, text_pair=text_pair, image=image)


def table_source(
    rows: pl.DataFrame,
    folder: Path,
    *,
    text: str | None = None,
    text_pair: str | None = None,
    image: str | None = None,
) -> Source:
    if text_pair is not None and text is None:
        raise InputError(
            "text_pair= (--text-pair) is the second text. Name the first with text= (--text)."
        )
    if text is not None and image is not None:
        raise InputError(
            "A model reads text or images. Give text= (--text) or image= (--image), not both."
        )
    if image is not None:
        return image_source(rows, folder, plain_column(rows, image).name)
    if text is not None:
        names = [text] if text_pair is None else [text, text_pair]
        columns = [plain_column(rows, name) for name in names]
        return Source(rows, "text", texts(columns), columns=tuple(c.name for c in columns))
    return Source(rows, "table")


def plain_column(rows: pl.DataFrame, name: str) -> pl.Series:
    column = find_column(rows, name)
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
        raise InputError(f"{name!r} is of type {column.dtype}. Name a column of texts or paths.")
    return column


def image_files(folder: Path) -> Source:
    """Every image in a folder or below it, whatever its layout."""
    if not (files := _images(folder)):
        raise InputError(f"{folder} holds no images. Name a folder that does, or a table of paths.")
    return image_source(pl.DataFrame({"path": [file.as_posix() for file in files]}), folder, "path")


def _class_folders(path: Path) -> Source | None:
    """Images in one folder per class, perhaps inside one folder per split."""
    files = _images(path) if path.is_dir() else []
    is_split = all(file.parts[0].lower() in SPLIT_NAMES for file in files if len(file.parts) > 1)
    depth = int(is_split)
    kept = [file for file in files if len(file.parts) > depth + 1]
    if not kept:
        return None
    if len(kept) < len(files):
        text = (
            f"{len(files) - len(kept):,} images in {path} are in no class folder, so they are not "
            "read."
        )
        warn(Note("images-without-class", text))
    rows = pl.DataFrame(
        {"path": [file.as_posix() for file in kept], "label": [file.parts[depth] for file in kept]}
    )
    if is_split:
        rows = rows.with_columns(split=pl.Series(SPLIT_NAMES[f.parts[0].lower()] for f in kept))
    return image_source(rows, path, "path", "label")


def _images(folder: Path) -> list[Path]:
    files = (
        Path(parent, name).relative_to(folder)
        for parent, _, names in os.walk(folder, followlinks=True)
        for name in names
    )
    return sorted(
        file
        for file in files
        if file.suffix.lower() in _SUFFIXES
        and not any(part.startswith((".", "__MACOSX")) for part in file.parts)
    )
