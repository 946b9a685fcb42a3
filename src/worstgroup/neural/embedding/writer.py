"""Write a store in parts, so that a killed run resumes."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from worstgroup.core.notes import Note
from worstgroup.core.types import Floats, Progress
from worstgroup.inputs.layouts.base import Source
from worstgroup.inputs.stores.network import NetworkSpec
from worstgroup.inputs.stores.shards import write_array
from worstgroup.inputs.stores.store import Dataset, open_store, write_store
from worstgroup.neural.embedding.head import HeadChoice
from worstgroup.storage.files import writing_file

_PARTS = ".parts"
_SHARD_BYTES = 2**28


@dataclass(frozen=True)
class Embedded(Dataset):
    """The store that `embed` wrote, as `open_store` gives it, and what was decided on the way.

    Attributes
    ----------
    notes : tuple of str
        What was decided, such as whether the head was kept.
    label : str or None
        The column of true classes, if it is known.
    attributes : tuple of str
        A benchmark's own attributes.
    grouping : str
        How a benchmark forms groups from them.
    """

    notes: tuple[Note, ...] = ()
    label: str | None = None
    attributes: tuple[str, ...] = ()
    grouping: str = "crossed"


@dataclass
class StoreWriter:
    """Keeps each finished part of the features in a hidden folder of the store, until all are done.

    A part's key is a digest of the model and of the part's own inputs. So a stale part is never
    found, and changing a few inputs repeats only their parts. An unreadable row's features are NaN.
    """

    out: Path
    overwrite: bool
    progress: Progress
    notes: list[Note] = field(default_factory=list)
    reused_rows: int = 0

    def reuse(self, key: str) -> Floats | None:
        """An earlier run's part, unless one of its rows needs another try."""
        try:
            part = self.read(key)
        except (OSError, ValueError, EOFError):
            return None
        if np.isnan(part[:, 0]).any():
            return None
        self.reused_rows += len(part)
        return part

    def read(self, key: str) -> Floats:
        return np.asarray(np.load(self.out / _PARTS / f"{key}.npy"))

    def write(self, key: str, part: Floats) -> None:
        with writing_file(self.out / _PARTS / f"{key}.npy") as new:
            write_array(new, part)

    def finish(
        self, job: str, keys: Sequence[str], source: Source, spec: NetworkSpec, choice: HeadChoice
    ) -> Embedded:
        """Joins the parts into the store, whose rows are the source's."""
        contents = self._shards(keys), source.rows, choice.head, choice.classes
        write_store(
            self.out,
            *contents,
            is_multilabel=choice.is_multilabel,
            source=source,
            network=spec,
            job=job,
            overwrite=self.overwrite,
        )
        shutil.rmtree(self.out / _PARTS, ignore_errors=True)
        if self.reused_rows:
            self.notes.insert(0, Note("resumed", f"Reused {self.reused_rows:,} finished rows."))
        return Embedded(
            **vars(open_store(self.out)),
            notes=(*self.notes, choice.note),
            label=source.label,
            attributes=source.attributes,
            grouping=source.grouping,
        )

    def _shards(self, keys: Sequence[str]) -> Iterator[Floats]:
        held: list[Floats] = []
        size = 0
        for part in map(self.read, keys):
            if size >= _SHARD_BYTES:
                yield np.concatenate(held)
                held, size = [], 0
            held.append(part[~np.isnan(part[:, 0])])
            size += part.nbytes
        yield np.concatenate(held)
