"""Finished parts of an embedding, kept beside the store so that a killed run resumes.

A part is named by a hash of the model and of the part's own inputs. So a stale part is never
found, and changing a few inputs repeats only their parts.
"""

import hashlib
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from worstgroup.core.types import Floats
from worstgroup.data.files import writing_file
from worstgroup.data.shards import write_array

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
