"""Read a NumPy `.npz` archive: one array a column, and perhaps a matrix of features."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from worstgroup.core.errors import InputError
from worstgroup.data.validation.inputs import require_width


def read_archive(path: Path) -> tuple[pl.DataFrame, Any]:
    """The rows and the features, if any. Any other matrix is one column of vectors."""
    arrays = {name: array for name, array in _load(path).items() if array.ndim}
    first = next(iter(arrays), "")
    for name, array in arrays.items():
        if array.ndim > 2 or len(array) != len(arrays[first]):
            raise InputError(
                f"In {path}, {name!r} has shape {array.shape} and {first!r} has "
                f"{arrays[first].shape}. Save only vectors and matrices with one entry a row."
            )
    features = None
    for name, array in arrays.items():
        if name.strip().casefold() == "features" and array.ndim == 2:
            require_width(array.shape[1])
            features = arrays.pop(name)
            break
    return pl.DataFrame([_column(name, array) for name, array in arrays.items()]), features


def _load(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return {name: np.asarray(archive[name]) for name in archive.files}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"Cannot read {path} ({error}). Write it with numpy.savez, and text with .astype(str): "
            "arrays of objects are pickles, which are never loaded."
        ) from error


def _column(name: str, array: Any) -> pl.Series:
    if array.dtype.kind == "S":
        array = np.char.decode(array, errors="backslashreplace")
    elif array.dtype.kind == "f":
        array = array.astype(np.float32 if array.itemsize <= 4 else np.float64)
    elif array.dtype.kind not in "biu":
        array = array.astype(str)
    return pl.Series(name, array[:, 0] if array.shape[1:] == (1,) else array)
