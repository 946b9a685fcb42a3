"""The feature store: features, `rows.parquet` and an optional `head.safetensors`."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from worstgroup.core.correction import Head
from worstgroup.core.errors import InputError
from worstgroup.core.types import Floats, Value
from worstgroup.data.archives import read_archive
from worstgroup.data.files import writing_folder
from worstgroup.data.inputs import as_head
from worstgroup.data.shards import MANIFEST, StoredFeatures
from worstgroup.data.tables import read_table
from worstgroup.data.usage import IsUsed, every_column

FEATURES, ROWS, HEAD = "features.npy", "rows.parquet", "head.safetensors"


@dataclass(frozen=True)
class Dataset:
    """A table, or a store: a table with features and perhaps a head and its class order."""

    rows: pl.DataFrame
    features: Any = None
    head: Head | None = None
    classes: list[Value] | None = None


def open_data(path: Path, is_used: IsUsed = every_column) -> Dataset:
    if path.suffix.lower() == ".npz" and path.is_file():
        return Dataset(*read_archive(path))
    return open_store(path) if path.is_dir() else Dataset(read_table(path, is_used))


def open_store(path: str | PathLike[str]) -> Dataset:
    """Open a feature store. Its features stay on disk, and are read by rows as needed.

    The result has `features`, `rows` (a polars frame), and `head` and `classes` if stored.
    """
    folder = Path(path)
    is_sharded = (folder / MANIFEST).is_file() and not (folder / FEATURES).is_file()
    for name in (ROWS,) if is_sharded else (FEATURES, ROWS):
        if not (folder / name).is_file():
            raise InputError(
                f"{folder} is not a feature store: it has no {name}. A store holds {FEATURES}, "
                f"{ROWS} and optionally {HEAD}."
            )
    rows = read_table(folder / ROWS)
    features = (
        StoredFeatures.of_manifest(folder)
        if is_sharded
        else StoredFeatures.of_files(folder, [FEATURES])
    )
    if len(features) != len(rows):
        raise InputError(
            f"In {folder}, the features have {len(features)} rows but {ROWS} has {len(rows)}. "
            "Write both from the same rows."
        )
    if not (folder / HEAD).exists():
        return Dataset(rows, features)
    return Dataset(rows, features, *_read_head(folder / HEAD))


def write_store(
    folder: Path,
    shards: Iterable[Floats],
    rows: pl.DataFrame,
    head: Head | None = None,
    classes: Sequence[Value] | None = None,
) -> None:
    """One shard becomes `features.npy`; several get a manifest. Replaces only an earlier store."""
    with writing_folder(folder, store_files(folder)) as new:
        files = []
        for number, shard in enumerate(shards):
            files.append(f"features-{number:05}.npy")
            np.save(new / files[-1], shard)
        if len(files) == 1:
            (new / files[0]).rename(new / FEATURES)
        else:
            StoredFeatures.of_files(new, files).write_manifest()
        rows.write_parquet(new / ROWS)
        if head is not None:
            arrays = {name: np.ascontiguousarray(array) for name, array in head._asdict().items()}
            metadata = None if classes is None else {"classes": json.dumps(list(classes))}
            (new / HEAD).write_bytes(save(arrays, metadata))


def store_files(folder: Path) -> frozenset[str]:
    """The names that belong to a store in `folder`."""
    shards = (shard.name for shard in folder.glob("features-[0-9]*.npy"))
    return frozenset({FEATURES, ROWS, HEAD, MANIFEST, *shards})


def _read_head(path: Path) -> tuple[Head, list[Value] | None]:
    try:
        with safe_open(path, framework="numpy") as file:
            names = file.keys()
            weight, bias = (
                file.get_tensor("weight"),
                file.get_tensor("bias") if "bias" in names else None,
            )
            classes = json.loads((file.metadata() or {}).get("classes", "null"))
    except (SafetensorError, ValueError, TypeError) as error:
        raise InputError(
            f"Cannot read {path}: {error}. It must hold float tensors 'weight' and 'bias', and may "
            "list the classes as JSON in its metadata under 'classes'."
        ) from error
    return as_head((weight, bias)), classes
