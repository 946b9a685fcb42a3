"""Finished parts of an embedding, kept beside the store so that a killed run resumes.

A part is named by a hash of the model and of the part's own inputs. So a stale part is never
found, and changing a few inputs repeats only their parts.

Whether writing a store would lose anyone's work.
"""

import hashlib
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from worstgroup.core.correction import Head
from worstgroup.core.errors import InputError
from worstgroup.core.types import Floats
from worstgroup.data.io.files import require_own_folder, surviving, writing_file
from worstgroup.data.stores.shards import write_array
from worstgroup.data.stores.store import is_as_written, open_store, store_files

_SHARD_BYTES = 2**28


class Parts:
    def __init__(self, store: Path) -> None:
        store = store.resolve()
        self.folder = store.with_name(f".{store.name}.parts")

    def find(self, key: str) -> Floats | None:
        try:
            return self.read(key)
        except (OSError, ValueError, EOFError):
            return None

    def read(self, key: str) -> Floats:
        features: Floats = np.load(self.folder / f"{key}.npy")
        return features

    def write(self, key: str, features: Floats) -> None:
        with writing_file(self.folder / f"{key}.npy") as temporary:
            write_array(temporary, features)

    def shards(self, keys: Sequence[str]) -> Iterator[Floats]:
        """The parts in order, joined into shards, without the rows of unreadable images."""
        held: list[Floats] = []
        size = 0
        for key in keys:
            part = self.read(key)
            if size >= _SHARD_BYTES:
                yield np.concatenate(held)
                held, size = [], 0
            held.append(part[~np.isnan(part[:, 0])])
            size += part.nbytes
        yield np.concatenate(held)

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def key_of(*described: Any) -> str:
    return hashlib.sha256(repr(described).encode()).hexdigest()


_TOLERANCE = 1e-3  # of the largest value, for another device or batch size


@dataclass(frozen=True)
class Place:
    """A store may be replaced if it is as this package wrote it, or if the new one repeats it.

    The second covers the stores of the first release, which look like hand-made ones.
    """

    out: Path
    overwrite: bool

    def require_free(
        self,
        *,
        rows: pl.DataFrame | None = None,
        shards: Iterable[Floats] = (),
        heads: Iterable[Head | None] = (),
    ) -> None:
        """Given as much of the new store as is known yet, so that a refusal comes early."""
        folder = surviving(self.out)
        is_ours = partial(_loses_nothing, rows=rows, shards=shards, heads=heads)
        require_own_folder(folder, store_files(folder), is_ours, overwrite=self.overwrite)


def _loses_nothing(
    folder: Path, rows: pl.DataFrame | None, shards: Iterable[Floats], heads: Iterable[Head | None]
) -> bool:
    try:
        old = open_store(folder)
    except InputError:
        return is_as_written(folder)
    is_repeated = (
        (rows is None or _as_text(rows).equals(_as_text(old.rows)))
        and all(old.head is None or (new and all(map(_are_close, old.head, new))) for new in heads)
        and _starts_with(old.features, shards)
    )
    return is_repeated or is_as_written(folder)


def _starts_with(features: Floats, shards: Iterable[Floats]) -> bool:
    start = 0
    for shard in shards:
        if not _are_close(features[start : start + len(shard)], shard):
            return False
        start += len(shard)
    return True


def _are_close(old: Floats, new: Floats) -> bool:
    slack = _TOLERANCE * np.abs(new).max(initial=0)
    return old.shape == new.shape and bool(np.allclose(old, new, rtol=0, atol=slack))


def _as_text(rows: pl.DataFrame) -> pl.DataFrame:
    """Releases differ in which columns of a file they read as numbers."""
    return rows.cast({name: pl.String for name, kind in rows.schema.items() if kind.is_numeric()})
