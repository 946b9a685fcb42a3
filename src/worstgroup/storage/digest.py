"""One digest for inputs, jobs and files, which is the same in every release of every library."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl
from scipy import sparse

_BLOCK_ROWS = 1 << 14


def digest(*parts: Any) -> str:
    """SHA-256 of bytes, files, arrays, sparse matrices, frames, series and records that hold them.

    A `Path` stands for its file's contents, but inside a record for its name.
    """
    whole = hashlib.sha256()
    for part in parts:
        own = hashlib.sha256()
        for chunk in _chunks(part):
            own.update(chunk)
        whole.update(own.digest())
    return whole.hexdigest()


def _chunks(part: Any) -> Iterator[bytes]:
    if isinstance(part, bytes):
        yield part
    elif isinstance(part, Path):
        with part.open("rb") as file:
            yield hashlib.file_digest(file, "sha256").digest()
    elif sparse.issparse(part):
        (matrix := sparse.csr_array(part, copy=True)).sum_duplicates()
        places = (each.astype(np.int64) for each in (matrix.indptr, matrix.indices))
        yield digest(matrix.shape, *places, matrix.data).encode()
    elif hasattr(part, "columns") and hasattr(part, "shape"):
        yield from (digest(name, part[name]).encode() for name in part.columns)
    elif getattr(part, "shape", ()):
        rows = getattr(part, "iloc", part)
        for start in range(0, part.shape[0], _BLOCK_ROWS):
            yield from _block(rows[start : start + _BLOCK_ROWS])
    else:
        # Not msgspec's JSON, which writes NaN and both infinities as null.
        yield json.dumps(_plain(part)).encode()


def _block(rows: Any) -> Iterator[bytes]:
    if isinstance(rows, pl.Series) and not rows.dtype.is_float():
        yield from _chunks(rows.to_list())
    elif (array := np.asarray(rows)).dtype.kind in "OUT":
        yield from _chunks(array.tolist())
    else:
        yield f"{array.dtype.str}{array.shape}".encode() + array.tobytes()


def _plain(record: Any) -> Any:
    if isinstance(record, Mapping):
        return sorted((repr(_plain(key)), digest([value])) for key, value in record.items())
    return msgspec.to_builtins(record, enc_hook=_unusual, order="deterministic")


def _unusual(value: Any) -> Any:
    """An array's text is cut short, so it cannot stand for the array."""
    if getattr(value, "shape", ()):
        return digest(value)
    return value.item() if isinstance(value, np.generic | np.ndarray) else str(value)
