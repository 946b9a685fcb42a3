"""What every layout gives: rows, and the images or texts that go with them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import polars as pl

from worstgroup.core.errors import InputError


@dataclass(frozen=True)
class Source:
    """Raw rows, with what a model reads of each: an image's path, or a tuple of one or two texts.

    `label`, `attributes` and `grouping` are the layout's own, where it has them. `columns` are
    those of `rows` that hold the inputs, if any do, and `folder` is where the images' paths start.
    """

    rows: pl.DataFrame
    kind: Literal["image", "text", "table"]
    inputs: Sequence[Any] = ()
    label: str | None = None
    attributes: tuple[str, ...] = ()
    grouping: str = "crossed"
    columns: tuple[str, ...] = ()
    folder: Path = Path()


def image_source(
    rows: pl.DataFrame,
    folder: Path,
    column: str,
    label: str | None = None,
    attributes: tuple[str, ...] = (),
) -> Source:
    """Its paths are absolute, so that a worker with another working folder finds them."""
    names = rows[column]
    if names.null_count():
        raise InputError(
            f"{names.name!r} names no image in row {names.is_null().arg_max()} (counting from 0). "
            "Fill in or drop that row."
        )
    folder = folder.resolve()
    paths = [folder / name for name in names.cast(pl.String)]
    return Source(rows, "image", paths, label, attributes, columns=(column,), folder=folder)


def texts(columns: Iterable[pl.Series]) -> list[tuple[str, ...]]:
    """A missing cell is the empty text."""
    return list(zip(*(column.cast(pl.String).fill_null("") for column in columns), strict=True))
