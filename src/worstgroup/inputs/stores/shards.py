"""A store's features on disk, in one file or in shards that a manifest lists."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from worstgroup.core.errors import InputError
from worstgroup.core.types import Ints
from worstgroup.inputs.arrays import require_width
from worstgroup.inputs.stores.network import Network

MANIFEST = "manifest.json"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Shard:
    file: str
    rows: int


@dataclass(frozen=True)
class Manifest:
    format_version: int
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
    network : Network or None
        How `embed` made them. A repair of them can then predict on raw rows.
    """

    folder: Path
    shards: tuple[Shard, ...]
    width: int
    dtype: np.dtype[Any]
    network: Network | None = None
    ndim = 2

    @classmethod
    def of_files(cls, folder: Path, files: Sequence[str]) -> "StoredFeatures":
        arrays = [_map(folder / file) for file in files]
        require_width(arrays[0].shape[1])
        shards = tuple(Shard(file, len(array)) for file, array in zip(files, arrays, strict=True))
        dtype = np.result_type(*{array.dtype for array in arrays})
        return cls(folder.resolve(), shards, arrays[0].shape[1], dtype)

    @classmethod
    def of_manifest(cls, folder: Path) -> "StoredFeatures":
        shards = _listed_shards(folder / MANIFEST)
        features = replace(cls.of_files(folder, [shard.file for shard in shards]), shards=shards)
        for shard in shards:
            features._open(shard)  # refuses one of another size than listed
        return features

    def write_manifest(self) -> None:
        manifest = msgspec.json.encode(Manifest(FORMAT_VERSION, self.shards))
        (self.folder / MANIFEST).write_bytes(msgspec.json.format(manifest))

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
            result[here] = self._open(self.shards[home])[rows[here] - starts[home]]
        return result

    def _open(self, shard: Shard) -> NDArray[Any]:
        array = _map(self.folder / shard.file)
        if array.shape != (shard.rows, self.width):
            raise InputError(
                f"{self.folder / shard.file} holds {array.shape[0]} × {array.shape[1]} features, "
                f"but the store expects {shard.rows} × {self.width}. Write that file again."
            )
        return array


def write_array(path: Path, array: NDArray[Any]) -> None:
    """As `numpy.save`, which can cut a small file short on a full disk without a word."""
    array = np.ascontiguousarray(array)
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
        file.write(array.data)


def _listed_shards(path: Path) -> tuple[Shard, ...]:
    try:
        manifest = msgspec.json.decode(path.read_bytes(), type=Manifest)
    except msgspec.DecodeError as error:
        raise InputError(f"Cannot read {path}: {error}. Write the store again.") from error
    if manifest.format_version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {manifest.format_version}. Upgrade worstgroup."
        )
    if not manifest.shards or any(Path(shard.file).name != shard.file for shard in manifest.shards):
        raise InputError(f"{path} must list one or more files of its own folder.")
    return manifest.shards


def _map(path: Path) -> NDArray[Any]:
    try:
        features = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError, OSError) as error:
        raise InputError(
            f"{path} is missing, cut short or not a numeric array ({error}). Write it again with "
            "numpy.save."
        ) from error
    if not isinstance(features, np.ndarray) or features.ndim != 2:
        raise InputError(f"{path} must hold one array of rows × features.")
    return features
