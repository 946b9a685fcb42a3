"""From raw images or texts to the features that a run was repaired on."""

import os
from collections.abc import Sequence
from functools import lru_cache
from os import PathLike
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any

import numpy as np

from worstgroup.core.errors import InputError, listing, require_torch
from worstgroup.core.notes import warn
from worstgroup.core.types import Floats, Progress, no_progress
from worstgroup.inputs.arrays import as_frame
from worstgroup.inputs.layouts.sources import Source, image_files, open_source, table_source
from worstgroup.inputs.stores.network import Network
from worstgroup.inputs.stores.shards import StoredFeatures
from worstgroup.inputs.stores.store import ROWS
from worstgroup.inputs.tables.files import as_polars
from worstgroup.models.base import BaseModel
from worstgroup.storage.files import surviving

if TYPE_CHECKING:
    from worstgroup.neural.chunks import Embedder

_turn = Lock()  # hooks and tokenizers serve one thread at a time


def as_repaired_features(base: BaseModel, data: Any) -> Any:
    """Raw rows go through the run's network. Anything else is returned as it is."""
    used = base.spec.network
    if isinstance(data, StoredFeatures):
        _require_same_network(used, data.network)
        return data
    if used is None or (inputs := _raw_inputs(used, data)) is None:
        return data
    return embedded(base, inputs)


def embedded(base: BaseModel, inputs: Sequence[Any], progress: Progress = no_progress) -> Floats:
    used = base.spec.network
    if used is None or not used.model:
        raise InputError(
            "This run was made with a module of your own, which it does not store. Serve "
            "result.merge_into(module), or pass the features."
        )
    if used.kind == "text" and any(len(row) != 1 + used.is_paired for row in inputs):
        wanted = "a pair of texts" if used.is_paired else "one text"
        raise InputError(f"The repaired model reads {wanted} a row. Pass that.")
    require_torch("Predicting on raw images or texts")
    done = 0

    def advance(rows: int) -> None:
        nonlocal done
        progress("Embedding", done := done + rows, len(inputs))

    with _turn:
        features = _embedder(used, base.allows_pickle).embed(inputs, advance)
    if unread := np.flatnonzero(np.isnan(features[:, 0])).tolist():
        raise InputError(
            f"{len(unread):,} of {len(inputs):,} images cannot be read: "
            f"{listing((str(inputs[row]) for row in unread), 5)}. Replace them, or drop their rows."
        )
    return features


def raw_source(
    used: Network | None, path: Path, text: Sequence[str], image: str | None
) -> Source | None:
    """A table with the columns that were embedded or those named, or any folder of images.

    None if the rows are features already.
    """
    is_store = (surviving(path) / ROWS).is_file() or path.suffix.lower() == ".npz"
    if used is None or not used.model or is_store:
        if text or image is not None:
            raise InputError(
                "--text and --image are for a table, and a run of a store that embed made with a "
                "named model. Leave them out."
            )
        return None
    columns = _columns(used, [image] if image is not None else text)
    if path.is_dir() and used.kind == "image" and image is None:
        return image_files(path)
    source = open_source(path, **({} if path.is_dir() else columns))
    if source.kind != used.kind:
        raise InputError(f"The repaired model reads {used.kind}s. Name them with --{used.kind}.")
    return source


@lru_cache(maxsize=1)
def _embedder(used: Network, allow_pickle: bool) -> "Embedder":
    from worstgroup.neural.chunks import Recipe, as_repaired

    return as_repaired(Recipe(used, allow_pickle=allow_pickle))


def _columns(used: Network, names: Sequence[str] = ()) -> dict[str, str]:
    roles = ["image"] if used.kind == "image" else ["text", "text_pair"]
    return dict(zip(roles, names or used.columns, strict=False))


def _raw_inputs(used: Network, data: Any) -> Sequence[Any] | None:
    """None for rows of numbers."""
    if (frame := as_frame(data)) is not None:
        if all(kind.is_numeric() for kind in frame.schema.values()):
            return None
        table = as_polars(data, "features")
        is_bare = table.width == 1 + used.is_paired and not {*used.columns} <= {*table.columns}
        if is_bare and used.columns:
            warn(f"The table has no {listing(used.columns)}, so {listing(table.columns)} was read.")
        columns = _columns(used, table.columns if is_bare else ())
        if not columns and used.model:
            raise InputError(f"Pass the column of {used.kind}s alone, not the whole table.")
        return table_source(table, Path(), **columns).inputs
    if used.kind == "text" and _is_file(data):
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
    if used.kind == "image":
        return [Path(row[0]) if isinstance(row[0], str | PathLike) else row[0] for row in rows]
    return [tuple(map(_as_text, row)) for row in rows]


def _is_file(value: Any) -> bool:
    if not isinstance(value, str):
        return isinstance(value, PathLike)
    # Unlike Path.exists, this does not fail on a long text.
    return bool(value.strip(". /")) and os.access(value, os.F_OK)


def _is_one(value: Any) -> bool:
    return isinstance(value, str | PathLike) or type(value).__module__.startswith("PIL.")


def _as_text(cell: Any) -> str:
    """A blank is the empty text, as in `embed`."""
    is_blank = cell is None or (not isinstance(cell, str) and str(cell) in ("nan", "<NA>"))
    return "" if is_blank else str(cell)


def _require_same_network(repaired: Network | None, given: Network | None) -> None:
    if repaired is not None and given is not None:
        repaired.require_same_features(given)
    elif given is not None and given.pooling == "own":
        warn(
            "This run does not say how its features were made. If the first release embedded "
            "them, they were the plain mean of the tokens: embed the new rows with "
            "--pooling mean."
        )
