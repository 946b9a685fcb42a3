"""The feature store: features, `rows.parquet` and an optional `head.safetensors`."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from worstgroup.core.correction import Head
from worstgroup.core.errors import InputError, listing
from worstgroup.core.types import FilePath, Floats, Value
from worstgroup.inputs.arrays import as_head
from worstgroup.inputs.layouts.sources import Source, plain_column
from worstgroup.inputs.stores.media import Media, media_files, read_media, write_media
from worstgroup.inputs.stores.network import Network, network_files, read_network, write_network
from worstgroup.inputs.stores.shards import MANIFEST, StoredFeatures, write_array
from worstgroup.inputs.tables.cells import IsUsed, every_column
from worstgroup.inputs.tables.files import read_archive, read_table
from worstgroup.storage.files import digests, require_own_folder, surviving, writing_folder

FEATURES, ROWS, HEAD = "features.npy", "rows.parquet", "head.safetensors"
_RECEIPT = "worstgroup"  # a key in the metadata of the rows' file


@dataclass(frozen=True)
class Dataset:
    """A table, or a store: a table with features and perhaps a head and its class order.

    Attributes
    ----------
    rows : polars.DataFrame
        One row for each example: its label and attributes, and perhaps its split and scores.
    features : StoredFeatures, numpy.ndarray or None
        Rows × features. Those of a store stay on disk, and indexing reads the rows asked for.
    head : Head or None
        The model's last layer as `(weight, bias)`, if stored. Calling it on features gives logits.
    classes : list or None
        The class of each of the head's outputs, if stored. Otherwise they are in sorted order.
    media : Media or None
        Where the rows' images or texts are, if `embed` recorded it. `media.inputs(rows)` gives
        each row's image path, or a tuple of its one or two texts.
    """

    rows: pl.DataFrame
    features: Any = None
    head: Head | None = None
    classes: list[Value] | None = None
    media: Media | None = None

    def __repr__(self) -> str:
        features = "no" if self.features is None else f"{self.features.shape[1]:,}"
        head = "no head" if self.head is None else f"a head of {len(self.head.bias):,} classes"
        columns = listing(self.rows.columns, 5)
        return f"Dataset({len(self.rows):,} rows, {features} features, {head}, columns {columns})"


def open_data(path: Path, is_used: IsUsed = every_column) -> Dataset:
    if path.suffix.lower() == ".npz" and path.is_file():
        return Dataset(*read_archive(path))
    return open_store(path) if surviving(path).is_dir() else Dataset(read_table(path, is_used))


def open_store(path: FilePath) -> Dataset:
    """Open a feature store. Its features stay on disk, and are read by rows as needed.

    Parameters
    ----------
    path : str or path-like
        A folder that holds `features.npy` (or shards and their `manifest.json`), `rows.parquet`
        and optionally `head.safetensors`. `embed` writes such a folder.

    Returns
    -------
    Dataset
        With `features` and `rows`, and `head`, `classes` and `media` if they are stored.

    Raises
    ------
    InputError
        If a file is missing or cut short, or the features and the rows differ in number.

    Examples
    --------
    >>> import tempfile
    >>> import numpy as np
    >>> import polars as pl
    >>> import worstgroup as wg
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.save(f"{folder}/features.npy", np.eye(3))
    ...     pl.DataFrame({"label": [0, 1, 1]}).write_parquet(f"{folder}/rows.parquet")
    ...     store = wg.open_store(folder)
    ...     last = store.features[-1]
    >>> store
    Dataset(3 rows, 3 features, no head, columns 'label')
    >>> last
    array([0., 0., 1.])
    """
    folder = surviving(Path(path))
    is_sharded = (folder / MANIFEST).is_file() and not (folder / FEATURES).is_file()
    for name in (ROWS,) if is_sharded else (FEATURES, ROWS):
        if not (folder / name).is_file():
            inner = min(folder.glob(f"*/{FEATURES}"), default=None)
            raise InputError(
                f"{folder} is not a feature store: it has no {name}. A store holds {FEATURES}, "
                f"{ROWS} and optionally {HEAD}.{f' Did you mean {inner.parent}?' if inner else ''}"
            )
    rows = read_table(folder / ROWS)
    if is_sharded:
        features = StoredFeatures.of_manifest(folder)
    else:
        features = StoredFeatures.of_files(folder, [FEATURES])
    if len(features) != len(rows):
        raise InputError(
            f"In {folder}, the features have {len(features)} rows but {ROWS} has {len(rows)}. "
            "Write both from the same rows."
        )
    head, classes = _read_head(folder / HEAD) if (folder / HEAD).exists() else (None, None)
    features = replace(features, network=read_network(folder))
    return Dataset(rows, features, head, classes, read_media(folder, rows))


def with_media(data: Dataset, *, text: str | None, image: str | None, folder: Path) -> Dataset:
    """With the texts or images that a column names, if one is given. Paths start from `folder`."""
    if text is not None and image is not None:
        raise InputError("Rows are shown by text or by image. Give --text or --image, not both.")
    if (name := image if text is None else text) is None:
        return data
    table = plain_column(data.rows, name).cast(pl.String).to_frame()
    return replace(data, media=Media("image" if text is None else "text", table, folder.resolve()))


def write_store(
    folder: Path,
    shards: Iterable[Floats],
    rows: pl.DataFrame,
    head: Head | None = None,
    classes: Sequence[Value] | None = None,
    *,
    source: Source | None = None,
    network: Network | None = None,
    overwrite: bool = False,
) -> None:
    """Replaces only a store that is as this function wrote it."""
    own_files = store_files(surviving(folder))
    require_own_folder(surviving(folder), own_files, is_as_written, overwrite=overwrite)
    with writing_folder(folder, own_files) as new:
        if source is not None:
            write_media(source, new, folder)
        if network is not None:
            write_network(network, new)
        fill_store(new, shards, rows, head, classes)


def fill_store(
    folder: Path,
    shards: Iterable[Floats],
    rows: pl.DataFrame,
    head: Head | None,
    classes: Sequence[Value] | None,
) -> None:
    """Into an empty folder. One shard becomes `features.npy`; several get a manifest."""
    files = []
    for number, shard in enumerate(shards):
        files.append(f"features-{number:05}.npy")
        write_array(folder / files[-1], shard)
    if len(files) == 1:
        (folder / files[0]).rename(folder / FEATURES)
    else:
        StoredFeatures.of_files(folder, files).write_manifest()
    if head is not None:
        arrays = {name: np.ascontiguousarray(array) for name, array in head._asdict().items()}
        metadata = None if classes is None else {"classes": json.dumps(list(classes))}
        (folder / HEAD).write_bytes(save(arrays, metadata))
    rows.write_parquet(folder / ROWS, metadata={_RECEIPT: _receipt(folder, rows.columns)})


def is_as_written(folder: Path) -> bool:
    """Whether `write_store` wrote it, and nobody has since. Saving the rows drops the receipt."""
    try:
        receipt = pl.read_parquet_metadata(folder / ROWS).get(_RECEIPT)
        columns = list(pl.read_parquet_schema(folder / ROWS))
    except (OSError, pl.exceptions.PolarsError):
        return False
    return receipt is not None and receipt == _receipt(folder, columns)


def store_files(folder: Path) -> frozenset[str]:
    """The names that belong to a store in `folder`."""
    shards = (shard.name for shard in folder.glob("features-[0-9]*.npy"))
    records = media_files(folder) | network_files(folder)
    return frozenset({FEATURES, ROWS, HEAD, MANIFEST, *shards, *records})


def _receipt(folder: Path, columns: list[str]) -> str:
    return json.dumps({"columns": columns, "sha256": digests(folder, store_files(folder) - {ROWS})})


def _read_head(path: Path) -> tuple[Head, list[Value] | None]:
    try:
        with safe_open(path, framework="numpy") as file:
            names = file.keys()
            weight = file.get_tensor("weight")
            bias = file.get_tensor("bias") if "bias" in names else None
            classes = json.loads((file.metadata() or {}).get("classes", "null"))
    except (SafetensorError, ValueError, TypeError) as error:
        raise InputError(
            f"Cannot read {path}: {error}. It must hold float tensors 'weight' and 'bias', and may "
            "list the classes as JSON in its metadata under 'classes'."
        ) from error
    return as_head((weight, bias)), classes
