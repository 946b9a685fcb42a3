"""Raw data for a network: a table, class folders, or a benchmark as it lies on disk."""

from os import PathLike
from pathlib import Path

import polars as pl

from worstgroup.core.errors import InputError
from worstgroup.data.io.cells import every_column, only
from worstgroup.data.io.tables import find_column, read_table
from worstgroup.data.layouts import (
    celeba,
    civilcomments,
    class_folders,
    multinli,
    subpopbench,
    waterbirds,
)
from worstgroup.data.layouts.base import Kind, Source, image_paths, texts

__all__ = ["Kind", "Source", "open_source", "table_source"]

# Class folders come last: Waterbirds' species folders look like them.
_LAYOUTS = (waterbirds, celeba, multinli, civilcomments, subpopbench, class_folders)


def open_source(
    path: str | PathLike[str],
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
        for layout in _LAYOUTS:
            source: Source | None = layout.read(path)
            if source is not None:
                return source
        if path.is_dir():
            raise InputError(
                f"{path} holds neither a known benchmark nor images in one folder a class. For "
                "other data, name a table, and its column with --text or --image."
            )
    elif path.is_dir():
        raise InputError(f"--text and --image name columns of a table, but {path} is a folder.")
    # A network reads its texts or paths alone, and those are never numbers.
    rows = read_table(path, every_column if text is None and image is None else only())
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
        raise InputError("--text-pair is the second text. Name the first with --text.")
    if text is not None and image is not None:
        raise InputError("A model reads text or images. Give --text or --image, not both.")
    if image is not None:
        return Source(rows, "image", image_paths(folder, _plain_column(rows, image)))
    if text is not None:
        names = [text] if text_pair is None else [text, text_pair]
        return Source(rows, "text", texts(_plain_column(rows, name) for name in names))
    return Source(rows, "table")


def _plain_column(rows: pl.DataFrame, name: str) -> pl.Series:
    column = find_column(rows, name)
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
        raise InputError(f"{name!r} is of type {column.dtype}. Name a column of texts or paths.")
    return column
