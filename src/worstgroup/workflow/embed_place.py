"""Whether writing a store would lose anyone's work."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from worstgroup.core.correction import Head
from worstgroup.core.errors import InputError
from worstgroup.core.types import Floats
from worstgroup.data.files import require_own_folder, surviving
from worstgroup.data.store import is_as_written, open_store, store_files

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
