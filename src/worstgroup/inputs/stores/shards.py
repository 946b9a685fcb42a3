"""A store's features on disk, in one file or in shards that a manifest lists."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from worstgroup.core.errors import InputError
from worstgroup.core.executors import this_machine
from worstgroup.core.types import Floats, Ints
from worstgroup.inputs.arrays import require_width
from worstgroup.inputs.stores.layout import FEATURES, NETWORK, SHARDS, STORE, read_record
from worstgroup.inputs.stores.network import NetworkSpec


@dataclass(frozen=True)
class Shard:
    file: str
    rows: int


@dataclass(frozen=True)
class _ShardList:
    shards: tuple[Shard, ...]


@dataclass(frozen=True)
class StoredFeatures:
    """A matrix on disk that reads like an array, by rows: `features[:100]`, `features[mask]`.

    `numpy.asarray` reads it whole. It holds only paths, so it can be sent to another machine.

    Attributes
    ----------
    shape : tuple of int
        Rows × features.
    dtype : numpy.dtype
        The type of the arrays that are read.
    folder : pathlib.Path
        The store's folder.
    shards : tuple of Shard
        The name of each file and its number of rows, in row order.
    width : int
        The number of features.
    network : NetworkSpec or None
        How `embed` made them. A repair of them can then predict on raw rows.
    """

    folder: Path
    shards: tuple[Shard, ...]
    width: int
    dtype: np.dtype[Any]
    network: NetworkSpec | None = None
    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    def __len__(self) -> int:
        return sum(shard.rows for shard in self.shards)

    def __repr__(self) -> str:
        return f"StoredFeatures({len(self):,} × {self.width:,} {self.dtype}, in {self.folder})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[:], dtype=dtype)

    def __getitem__(self, wanted: Any) -> NDArray[Any]:
        """Rows by a slice, a mask, numbers or one number; then perhaps columns."""
        if isinstance(wanted, tuple):
            return np.asarray(self[wanted[0]][(..., *wanted[1:])])
        is_numbers = isinstance(wanted, np.ndarray) and wanted.dtype.kind in "iu" and wanted.size
        if is_numbers and wanted.ndim == 1 and wanted.min() >= 0 and wanted.max() < len(self):
            return self._read(wanted)
        rows = np.arange(len(self))[wanted]
        return self._read(rows) if rows.ndim else self._read(rows[None])[0]

    def _read(self, rows: Ints) -> NDArray[Any]:
        starts = np.cumsum([0, *(shard.rows for shard in self.shards)])
        homes = np.searchsorted(starts, rows, side="right") - 1
        result = np.empty((len(rows), self.width), dtype=self.dtype)
        for home in np.flatnonzero(np.bincount(homes)):
            here = homes == home
            result[here] = self._reopen(self.shards[home])[rows[here] - starts[home]]
        return result

    def _reopen(self, shard: Shard) -> NDArray[Any]:
        """The file was whole when the store was opened, so the fault may be this machine's."""
        try:
            return self._open(shard)
        except InputError as error:
            reason = getattr(error.__cause__, "strerror", None) or "it is not the same file"
            raise InputError(
                f"The {this_machine()} cannot read {self.folder / shard.file} ({reason}), which "
                "was whole when the store was opened. Let every worker see the store under the "
                "same path, and do not change it during a job."
            ) from error

    def _open(self, shard: Shard) -> NDArray[Any]:
        array = _map(self.folder / shard.file)
        if array.shape != (shard.rows, self.width):
            raise InputError(
                f"{self.folder / shard.file} holds {array.shape[0]} × {array.shape[1]} features, "
                f"but the store expects {shard.rows} × {self.width}. Write that file again."
            )
        return array


def open_features(folder: Path) -> StoredFeatures:
    listed = None if (folder / FEATURES).is_file() else _listed_shards(folder)
    arrays = [_map(folder / file) for file in ([s.file for s in listed] if listed else [FEATURES])]
    require_width(width := arrays[0].shape[1])
    shards = tuple(listed or [Shard(FEATURES, len(arrays[0]))])
    dtype = np.result_type(*{array.dtype for array in arrays})
    network = read_record(folder / NETWORK, NetworkSpec)
    features = StoredFeatures(folder.resolve(), shards, width, dtype, network)
    for shard in shards:
        features._open(shard)  # refuses one of another size than listed
    return features


def write_features(folder: Path, arrays: Iterable[Floats]) -> None:
    """One array becomes `features.npy`, and several become shards."""
    shards = []
    for number, array in enumerate(arrays):
        shards.append(Shard(f"features-{number:05}.npy", len(array)))
        write_array(folder / shards[-1].file, array)
    if len(shards) == 1:
        (folder / shards[0].file).rename(folder / FEATURES)
    else:
        (folder / SHARDS).write_bytes(STORE.encode(_ShardList(tuple(shards))))


def write_array(path: Path, array: NDArray[Any]) -> None:
    """As `numpy.save`, which can cut a small file short on a full disk without a word."""
    array = np.ascontiguousarray(array)
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
        file.write(array.data)


def _listed_shards(folder: Path) -> Sequence[Shard]:
    with STORE.reading(folder):
        shards = STORE.decode(folder / SHARDS, (folder / SHARDS).read_bytes(), _ShardList).shards
    if not shards or any(Path(shard.file).name != shard.file for shard in shards):
        raise InputError(f"{folder / SHARDS} must list one or more files of its own folder.")
    return shards


def _map(path: Path) -> NDArray[Any]:
    try:
        features = np.load(path, mmap_mode="r", allow_pickle=False)
    except FileNotFoundError as error:
        raise InputError(f"{path} is missing. Restore it, or write the store again.") from error
    except (ValueError, EOFError, OSError) as error:
        raise InputError(
            f"{path} is cut short or not a numeric array ({error}). Write it again with numpy.save."
        ) from error
    if not isinstance(features, np.ndarray) or features.ndim != 2:
        raise InputError(f"{path} must hold one array of rows × features.")
    return features
