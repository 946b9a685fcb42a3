"""Where the rows' images or texts are, so that a person or a model can look at them."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec
import polars as pl

from worstgroup.inputs.layouts.base import Source, texts
from worstgroup.inputs.stores.layout import MEDIA, TEXTS, read_record, warn_unusable, write_record


@dataclass(frozen=True, eq=False, repr=False)
class Media:
    """The rows' images or texts.

    `table` has a column of image paths, which start from `folder`, or one or two of texts. `moved`
    is where a store was written and where it is now, if those differ.
    """

    kind: Literal["image", "text"]
    table: pl.DataFrame
    folder: Path = Path()
    moved: tuple[Path, Path] | None = None

    def __repr__(self) -> str:
        return f"Media({len(self.table):,} rows of {self.kind})"

    def inputs(self, rows: Iterable[int]) -> list[Any]:
        """For each row an image's path, which may not exist, or a tuple of one or two texts."""
        found = texts(self.table[[int(row) for row in rows], :])
        return found if self.kind == "text" else [self._path(name) for (name,) in found]

    def _path(self, name: str) -> Path:
        path = self.folder / name
        # Unlike Path.exists, this takes a name that is too long for one that is missing.
        if self.moved is None or os.path.exists(path):  # noqa: PTH110
            return path
        then, now = self.moved
        try:
            beside = Path(os.path.normpath(now / os.path.relpath(path, then)))
        except ValueError:  # on another drive
            return path
        return beside if os.path.exists(beside) else path  # noqa: PTH110


class _Record(msgspec.Struct, omit_defaults=True):
    """The stored form of `Media`. With no `columns`, the texts are in a file of their own."""

    kind: Literal["image", "text"]
    columns: list[str] = []
    folder: str = ""
    store: str = ""


def write_media(source: Source, folder: Path, store: Path) -> None:
    """Into `folder`, which will become `store`. Naming columns keeps it true if rows are sorted."""
    if source.kind == "table":
        return
    record = _Record(source.kind, list(source.columns))
    if source.kind == "image":
        record.folder, record.store = str(source.folder), str(store.resolve())
    elif not source.columns:
        names = ["text", "text_pair"][: len(source.inputs[0])]
        table = pl.DataFrame(source.inputs, dict.fromkeys(names, pl.String), orient="row")
        table.write_parquet(folder / TEXTS)
    write_record(folder / MEDIA, record)


def read_media(folder: Path, rows: pl.DataFrame) -> Media | None:
    if (record := read_record(folder / MEDIA, _Record)) is None:
        return None
    try:
        if record.columns:
            table = pl.DataFrame({str(at): rows[name] for at, name in enumerate(record.columns)})
        else:
            table = pl.read_parquet(folder / TEXTS, glob=False)
        table = table.cast(pl.String)
        if len(table) != len(rows) or not 0 < table.width <= (1 if record.kind == "image" else 2):
            raise ValueError(f"it is for {len(table):,} rows and {table.width} columns")
    except (ValueError, OSError, pl.exceptions.PolarsError) as error:
        warn_unusable(folder / MEDIA, str(error).splitlines()[0])
        return None
    then, now = Path(record.store), folder.resolve()
    moved = (then, now) if record.store and then != now else None
    return Media(record.kind, table, now / record.folder, moved)
