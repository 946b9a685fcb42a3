"""From raw images or texts to the features that a run was repaired on."""

import os
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from worstgroup.core.errors import InputError, listing, require_torch
from worstgroup.core.options import with_flag
from worstgroup.core.types import Floats, Progress, no_progress
from worstgroup.inputs.arrays import as_frame
from worstgroup.inputs.layouts.base import Source
from worstgroup.inputs.layouts.sources import image_files, open_source, table_source
from worstgroup.inputs.stores.layout import ROWS
from worstgroup.inputs.stores.network import NetworkSpec
from worstgroup.inputs.stores.shards import StoredFeatures
from worstgroup.inputs.tables.files import as_polars
from worstgroup.models.base import BaseModel
from worstgroup.storage.artifact import recovered


def as_repaired_features(base: BaseModel, data: Any) -> Any:
    """Raw rows go through the run's network. Anything else is returned as it is."""
    spec = base.spec.network
    if isinstance(data, StoredFeatures):
        _require_same_network(spec, data.network)
        return data
    if spec is None or (inputs := _raw_inputs(spec, data)) is None:
        return data
    return embedded(base, inputs)


def embedded(base: BaseModel, inputs: Sequence[Any], progress: Progress = no_progress) -> Floats:
    spec = base.spec.network
    if spec is None or not spec.model:
        raise InputError(
            "This run was made with a module of your own, which it does not store. Serve "
            "result.merge_into(module), or pass the features."
        )
    require_torch("Predicting on raw images or texts")
    from worstgroup.neural.embedder import Runtime, embed_rows
    from worstgroup.neural.standalone import as_texts

    if spec.kind == "text":
        inputs = list(map(as_texts, inputs))
        if any(len(row) != 1 + spec.is_paired for row in inputs):
            wanted = "a pair of texts" if spec.is_paired else "one text"
            raise InputError(f"The repaired model reads {wanted} per row. Pass that.")
    runtime = Runtime(allow_pickle=base.allows_pickle)
    features = embed_rows(spec, runtime, inputs, progress=progress)
    if unread := np.flatnonzero(np.isnan(features[:, 0])).tolist():
        raise InputError(
            f"{len(unread):,} of {len(inputs):,} images cannot be read: "
            f"{listing((str(inputs[row]) for row in unread), 5)}. Replace them, or drop their rows."
        )
    return features


def raw_source(
    spec: NetworkSpec | None, path: Path, text: Sequence[str], image: str | None
) -> Source | None:
    """A table with the columns that were embedded or those named, or any folder of images.

    None if the rows are features already.
    """
    is_store = (recovered(path) / ROWS).is_file() or path.suffix.lower() == ".npz"
    if spec is None or not spec.model or is_store:
        if text or image is not None:
            raise InputError(
                "text= (--text) and image= (--image) are for a table, and a run of a store that "
                "embed made with a named model. Leave them out."
            )
        return None
    columns = _columns(spec, [image] if image is not None else text)
    if path.is_dir() and spec.kind == "image" and image is None:
        return image_files(path)
    source = open_source(path, **({} if path.is_dir() else columns))
    if source.kind != spec.kind:
        raise InputError(
            f"The repaired model reads {spec.kind}s. Name them with {with_flag(spec.kind)}."
        )
    return source


def _columns(spec: NetworkSpec, names: Sequence[str] = ()) -> dict[str, str]:
    roles = ["image"] if spec.kind == "image" else ["text", "text_pair"]
    return dict(zip(roles, names or spec.columns, strict=False))


def _raw_inputs(spec: NetworkSpec, data: Any) -> Sequence[Any] | None:
    """None for rows of numbers."""
    if (frame := as_frame(data)) is not None:
        if all(kind.is_numeric() for kind in frame.schema.values()):
            return None
        table = as_polars(data, "features")
        is_bare = not spec.columns and table.width == 1 + spec.is_paired
        columns = _columns(spec, table.columns if is_bare else ())
        if not columns and spec.model:
            raise InputError(f"Pass the column of {spec.kind}s alone, not the whole table.")
        return table_source(table, Path(), **columns).inputs
    if spec.kind == "text" and _is_file(data):
        raise InputError(
            f"{data} is a path. Pass its column of texts, or wg.open_store(path). To classify that "
            "very text, put it in a list."
        )
    if _is_one(data):
        data = [data]
    elif isinstance(data, np.ndarray) and data.dtype.kind not in "OUT":
        return None
    if not isinstance(data, list | tuple | np.ndarray) and not hasattr(data, "to_list"):
        return None
    rows = [row if isinstance(row, tuple | list | np.ndarray) else [row] for row in data]
    if not any(_is_one(cell) for row in rows for cell in row[:2]):
        return None
    return [row[0] for row in rows] if spec.kind == "image" else rows


def _is_file(value: Any) -> bool:
    if not isinstance(value, str):
        return isinstance(value, PathLike)
    # Unlike Path.exists, this does not fail on a long text.
    return bool(value.strip(". /")) and os.access(value, os.F_OK)


def _is_one(value: Any) -> bool:
    return isinstance(value, str | PathLike) or type(value).__module__.startswith("PIL.")


def _require_same_network(repaired: NetworkSpec | None, given: NetworkSpec | None) -> None:
    if repaired is not None and given is not None:
        repaired.require_same_features(given)
    elif given is not None and given.pooling == "own":
        raise InputError(
            "This run does not say how its features were pooled. If they were the plain mean of "
            "the tokens, embed the new rows with pooling='mean' (--pooling mean). If they were the "
            "sentence encoder's own, pass store.features[:], or delete the store's network.json."
        )
