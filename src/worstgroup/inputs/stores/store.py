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
from worstgroup.inputs.layouts.base import Source
from worstgroup.inputs.layouts.sources import plain_column
from worstgroup.inputs.stores.layout import (
    FEATURES,
    HEAD,
    NETWORK,
    ROWS,
    SHARDS,
    STORE,
    write_record,
)
from worstgroup.inputs.stores.media import Media, read_media, write_media
from worstgroup.inputs.stores.network import NetworkSpec
from worstgroup.inputs.stores.shards import open_features, write_features
from worstgroup.inputs.tables.cells import IsUsed, every_column
from worstgroup.inputs.tables.files import read_archive, read_table
from worstgroup.storage.artifact import recovered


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
    is_multilabel : bool
        Whether each of the head's outputs is the logit of a label of its own, named in `classes`.
    """

    rows: pl.DataFrame
    features: Any = None
    head: Head | None = None
    classes: list[Value] | None = None
    media: Media | None = None
    is_multilabel: bool = False

    def __repr__(self) -> str:
        features = "no" if self.features is None else f"{self.features.shape[1]:,}"
        head = "no head" if self.head is None else f"a head of {len(self.head.bias):,} classes"
        columns = listing(self.rows.columns, 5)
        return f"Dataset({len(self.rows):,} rows, {features} features, {head}, columns {columns})"


def open_data(path: Path, is_used: IsUsed = every_column) -> Dataset:
    if path.suffix.lower() == ".npz" and path.is_file():
        return Dataset(*read_archive(path))
    return open_store(path) if path.is_dir() else Dataset(read_table(path, is_used))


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
    folder = recovered(Path(path))
    for name in (ROWS,) if (folder / SHARDS).is_file() else (FEATURES, ROWS):
        if not (folder / name).is_file():
            inner = min(folder.glob(f"*/{FEATURES}"), default=None)
            raise InputError(
                f"{folder} is not a feature store: it has no {name}. A store holds {FEATURES}, "
                f"{ROWS} and optionally {HEAD}.{f' Did you mean {inner.parent}?' if inner else ''}"
            )
    rows, features = read_table(folder / ROWS), open_features(folder)
    if len(features) != len(rows):
        raise InputError(
            f"In {folder}, the features have {len(features)} rows but {ROWS} has {len(rows)}. "
            "Write both from the same rows."
        )
    store = Dataset(rows, features, media=read_media(folder, rows))
    return _with_head(store, folder / HEAD) if (folder / HEAD).exists() else store


def with_media(data: Dataset, *, text: str | None, image: str | None, folder: Path) -> Dataset:
    """With the texts or images that a column names, if one is given. Paths start from `folder`."""
    if text is not None and image is not None:
        raise InputError(
            "Rows are shown by text or by image. Give text= (--text) or image= (--image), not both."
        )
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
    is_multilabel: bool = False,
    source: Source | None = None,
    network: NetworkSpec | None = None,
    job: str | None = None,
    overwrite: bool = False,
) -> None:
    """Whole or not at all, and in place of nothing but the same `job`'s store."""
    with STORE.writing(folder, job, overwrite=overwrite) as new:
        fill_store(new, shards, rows, head, classes, is_multilabel=is_multilabel)
        if source is not None:
            write_media(source, new, folder)
        if network is not None:
            write_record(new / NETWORK, network)


def fill_store(
    folder: Path,
    shards: Iterable[Floats],
    rows: pl.DataFrame,
    head: Head | None,
    classes: Sequence[Value] | None,
    *,
    is_multilabel: bool = False,
) -> None:
    """A store's files, into the empty folder of an artifact that is being written."""
    write_features(folder, shards)
    rows.write_parquet(folder / ROWS)
    if head is not None:
        arrays = {name: np.ascontiguousarray(array) for name, array in head._asdict().items()}
        # One key, since safetensors writes several in no fixed order.
        key = "labels" if is_multilabel else "classes"
        metadata = None if classes is None else {key: json.dumps(list(classes))}
        (folder / HEAD).write_bytes(save(arrays, metadata))


def _with_head(store: Dataset, path: Path) -> Dataset:
    try:
        with safe_open(path, framework="numpy") as file:
            names = file.keys()
            weight = file.get_tensor("weight")
            bias = file.get_tensor("bias") if "bias" in names else None
            about = file.metadata() or {}
            classes = json.loads(about.get("labels", about.get("classes", "null")))
    except (SafetensorError, ValueError, TypeError) as error:
        raise InputError(
            f"Cannot read {path}: {error}. It must hold float tensors 'weight' and 'bias', and may "
            "list the classes as JSON in its metadata under 'classes'."
        ) from error
    head = as_head((weight, bias))
    return replace(store, head=head, classes=classes, is_multilabel="labels" in about)
