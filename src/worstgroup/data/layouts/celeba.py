"""CelebA (Liu et al. 2015): the original text files, or Kaggle's CSV copies."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from worstgroup.core.errors import InputError
from worstgroup.data.layouts import base

_ATTRIBUTES = ("list_attr_celeba.txt", "list_attr_celeba.csv")
_IMAGES = "img_align_celeba"


def read(path: Path) -> base.Source | None:
    file = base.find_file(path, *_ATTRIBUTES, *(f"data/{name}" for name in _ATTRIBUTES))
    if file is None:
        return None
    partition = base.find_file(file.parent, "list_eval_partition.txt", "list_eval_partition.csv")
    if partition is None:
        raise InputError(f"CelebA's list_eval_partition.txt is missing. Put it beside {file}.")
    try:
        rows = _attributes(file).join(
            _splits(partition), on="image_id", how="left", maintain_order="left", validate="1:1"
        )
    except (pl.exceptions.PolarsError, ValueError, StopIteration) as error:
        raise InputError(
            f"Cannot read {file} and {partition.name} as CelebA. Check that both are whole."
        ) from error
    if rows["split"].null_count():
        raise InputError(f"{partition} lacks some images of {file.name}. Check that it is whole.")
    folder = file.parent / _IMAGES
    # Kaggle's archive holds the folder twice over.
    folder = folder / _IMAGES if (folder / _IMAGES).is_dir() else folder
    images = base.image_paths(folder, rows["image_id"])
    return base.Source(base.with_named_split(rows), "image", images, "Blond_Hair", ("Male",))


def _attributes(file: Path) -> pl.DataFrame:
    # The original starts with a row count, and gives the file column no name.
    lines = (fields for fields in _fields(file) if len(fields) > 1)
    names = [name for name in next(lines) if name != "image_id"]
    table = pl.DataFrame(lines, dict.fromkeys(["image_id", *names], pl.String), orient="row")
    return table.with_columns(pl.col(names).replace_strict({"-1": 0, "0": 0, "1": 1}).cast(pl.Int8))


def _splits(file: Path) -> pl.DataFrame:
    lines = [fields for fields in _fields(file) if fields and fields[0] != "image_id"]
    return pl.DataFrame(lines, ["image_id", "split"], orient="row")


def _fields(file: Path) -> Iterator[list[str]]:
    """Copies differ in their separator, whatever their suffix says."""
    with file.open(encoding="utf-8-sig") as lines:
        yield from (line.replace(",", " ").split() for line in lines)
