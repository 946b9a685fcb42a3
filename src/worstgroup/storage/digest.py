"""One digest for inputs, jobs and files, which is the same in every release of every library."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl

_BLOCK_ROWS = 1 << 14


def digest(*parts: Any) -> str:
    """SHA-256 of bytes, arrays, polars frames and series, files, or anything that JSON holds."""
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
    elif isinstance(part, pl.DataFrame):
        yield from (digest(column.name, column).encode() for column in part)
    elif isinstance(part, np.ndarray | pl.Series):
        for start in range(0, len(part), _BLOCK_ROWS):
            block = part[start : start + _BLOCK_ROWS]
            if isinstance(block, np.ndarray) and block.dtype.kind != "O":
                yield f"{block.dtype.str}{block.shape}".encode() + block.tobytes()
            else:
                yield from _chunks(block.to_list() if isinstance(block, pl.Series) else list(block))
    else:
        yield msgspec.json.encode(part, enc_hook=str, order="deterministic")
