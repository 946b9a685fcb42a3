"""The feature store: `features.npy`, `rows.parquet` and an optional `head.safetensors`."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from safetensors import SafetensorError, safe_open

from worstgroup.core.correction import Head
from worstgroup.core.errors import InputError
from worstgroup.core.types import Value
from worstgroup.data.archives import read_archive
from worstgroup.data.inputs import as_head, require_width
from worstgroup.data.tables import read_table

FEATURES, ROWS, HEAD = "features.npy", "rows.parquet", "head.safetensors"


@dataclass(frozen=True)
class Dataset:
    """A table, or a store: a table with features and perhaps a head and its class order."""

    rows: pl.DataFrame
    features: Any = None
    head: Head | None = None
    classes: list[Value] | None = None


def open_data(path: Path) -> Dataset:
    if path.suffix.lower() == ".npz" and path.is_file():
        return Dataset(*read_archive(path))
    return open_store(path) if path.is_dir() else Dataset(read_table(path))


def open_store(folder: Path) -> Dataset:
    """Features are memory-mapped, not read."""
    for name in (FEATURES, ROWS):
        if not (folder / name).is_file():
            raise InputError(
                f"{folder} is not a feature store: it has no {name}. A store holds {FEATURES}, "
                f"{ROWS} and optionally {HEAD}."
            )
    features, rows = map_features(folder / FEATURES), read_table(folder / ROWS)
    if len(features) != len(rows):
        raise InputError(
            f"In {folder}, the features have {len(features)} rows but {ROWS} has {len(rows)}. "
            "Write both from the same rows."
        )
    if not (folder / HEAD).exists():
        return Dataset(rows, features)
    return Dataset(rows, features, *_read_head(folder / HEAD))


def map_features(path: Path) -> Any:
    try:
        features = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError, OSError) as error:
        raise InputError(
            f"{path} is missing, cut short or not a numeric array ({error}). Write it again with "
            "numpy.save."
        ) from error
    if not isinstance(features, np.ndarray) or features.ndim != 2:
        raise InputError(f"{path} must hold one array of rows × features.")
    require_width(features.shape[1])
    return features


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
