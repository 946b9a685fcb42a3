"""Write a store in parts, so that a killed run resumes, and never over anyone's work."""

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
from worstgroup.inputs.layouts.sources import Source
from worstgroup.inputs.stores.network import Network
from worstgroup.inputs.stores.shards import write_array
from worstgroup.inputs.stores.store import (
    Dataset,
    open_store,
    store_files,
    write_store,
)
from worstgroup.models.network_outputs import Outputs
from worstgroup.neural.embedding.rows import choose_head
from worstgroup.storage.files import require_own_folder, surviving, writing_file

_SHARD_BYTES = 2**28
_TOLERANCE = 1e-3  # of the largest value, for another device or batch size


@dataclass(frozen=True)
class Embedded(Dataset):
    """The store, what was decided on the way, and the roles of a benchmark's columns.

    Attributes
    ----------
    features : array-like of shape (n, d)
        They stay on disk, and are read by rows as needed.
    rows : polars.DataFrame
        The table of the rows that were embedded.
    head : (weight, bias) or None
        The model's last layer, if it was kept.
    classes : list or None
        The class of each of the head's outputs. None means sorted order.
    media : Media or None
        Where the rows' images or texts are. A DataLoader does not say.
    notes : tuple of str
        What was decided, such as whether the head was kept.
    label : str or None
        The column of true classes, if it is known.
    attributes : tuple of str
        A benchmark's own attributes.
    grouping : str
        How a benchmark forms groups from them.
    """

    notes: tuple[str, ...] = ()
    label: str | None = None
    attributes: tuple[str, ...] = ()
    grouping: str = "crossed"


@dataclass(frozen=True)
class Pass:
    """A finished pass. `source.rows` are the rows of the parts that `keys` name."""

    source: Source
    keys: list[str]
    head: Head | None
    outputs: Outputs
    resumed_rows: int
    network: Network
    notes: Sequence[str] = ()


class Parts:
    """Finished parts of an embedding, kept beside the store.

    A part is named by a hash of the model and of the part's own inputs. So a stale part is never
    found, and changing a few inputs repeats only their parts.
    """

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


@dataclass(frozen=True)
class StoreWriter:
    """Where the store goes, and what the user asked of its head."""

    out: Path
    parts: Parts
    overwrite: bool
    label: str | None
    wants_head: bool | None
    threshold: float | None

    def start(self, features: Floats, head: Head | None) -> None:
        """Gets the first rows' features and the model's head, to refuse before the slow work."""
        if self.threshold is not None:
            if self.wants_head is False or head is None or len(head.bias) != 1:
                raise InputError("threshold is for a model's head with one output. Leave it out.")
            if not np.isfinite(self.threshold):
                raise InputError(f"threshold is {self.threshold}. Give a finite number.")
        self.require_free(shards=[features])

    def finish(self, done: Pass) -> Embedded:
        rows, label = done.source.rows, self.label or done.source.label
        head, classes, note = choose_head(
            done.head, done.outputs, rows, label, self.wants_head, self.threshold
        )
        self.require_free(rows, self.parts.shards(done.keys), [head])
        shards = self.parts.shards(done.keys)
        records: dict[str, Any] = {"source": done.source, "network": done.network}
        write_store(self.out, shards, rows, head, classes, **records, overwrite=True)
        self.parts.remove()
        reused = [f"Reused {done.resumed_rows:,} rows that were done."] if done.resumed_rows else []
        return Embedded(
            **vars(open_store(self.out)),
            notes=(*reused, *done.notes, note),
            label=label,
            attributes=done.source.attributes,
            grouping=done.source.grouping,
        )

    def require_free(
        self,
        rows: pl.DataFrame | None = None,
        shards: Iterable[Floats] = (),
        heads: Iterable[Head | None] = (),
    ) -> None:
        """Given as much of the new store as is known yet, so that a refusal comes early.

        A store may be replaced only if the new one repeats it.
        """
        folder = surviving(self.out)
        is_ours = partial(_loses_nothing, rows=rows, shards=shards, heads=heads)
        require_own_folder(folder, store_files(folder), is_ours, overwrite=self.overwrite)


def _loses_nothing(
    folder: Path, rows: pl.DataFrame | None, shards: Iterable[Floats], heads: Iterable[Head | None]
) -> bool:
    try:
        old = open_store(folder)
    except InputError:
        return False
    return (
        (rows is None or _as_text(rows).equals(_as_text(old.rows)))
        and all(old.head is None or (new and all(map(_are_close, old.head, new))) for new in heads)
        and _starts_with(old.features, shards)
    )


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
