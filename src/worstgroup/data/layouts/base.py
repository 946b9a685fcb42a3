"""What every layout gives, and the steps that they share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

import polars as pl

from worstgroup.core.errors import InputError, listing

Kind: TypeAlias = Literal["image", "text", "table"]


@dataclass(frozen=True)
class Source:
    """Rows, and for each what a model reads: an image's path, or a tuple of one or two texts.

    `label`, `attributes` and `grouping` are the layout's own, where it has them.
    """

    rows: pl.DataFrame
    kind: Kind
    inputs: Sequence[Any] = ()
    label: str | None = None
    attributes: tuple[str, ...] = ()
    grouping: str = "crossed"


def find_file(path: Path, *patterns: str) -> Path | None:
    """The first match inside a folder; or the file itself, if it has such a name."""
    if path.is_file():
        return path if any(path.match(Path(pattern).name) for pattern in patterns) else None
    return next((file for pattern in patterns for file in sorted(path.glob(pattern))), None)


def header(file: Path) -> set[str]:
    with file.open(encoding="utf-8-sig", errors="replace") as lines:
        return {name.strip('"') for name in lines.readline().strip().split(",")}


def read_columns(file: Path, types: dict[str, type[pl.DataType]], **dialect: Any) -> pl.DataFrame:
    """The named columns of a benchmark's file, whose dialect and types are known."""
    try:
        table = pl.scan_csv(file, infer_schema=False, glob=False, **dialect)
        return table.select(pl.col(name).cast(kind) for name, kind in types.items()).collect()
    except pl.exceptions.PolarsError as error:
        raise InputError(
            f"Cannot read the columns {listing(types)} of {file} ({str(error).splitlines()[0]}). "
            "Check that it is the benchmark's own file, and whole."
        ) from error


def with_named_split(rows: pl.DataFrame) -> pl.DataFrame:
    names = {"0": "train", "1": "val", "2": "test"}
    return rows.with_columns(pl.col("split").cast(pl.String).replace(names))


def image_paths(folder: Path, names: pl.Series) -> list[Path]:
    """Absolute, so that a worker with another working folder finds them."""
    if names.null_count():
        raise InputError(
            f"{names.name!r} names no image in row {names.is_null().arg_max()} (counting from 0). "
            "Fill in or drop that row."
        )
    folder = folder.resolve()
    return [folder / name for name in names.cast(pl.String)]


def texts(columns: Iterable[pl.Series]) -> list[tuple[str, ...]]:
    """A blank is the empty text."""
    return list(zip(*(column.cast(pl.String).fill_null("") for column in columns), strict=True))
