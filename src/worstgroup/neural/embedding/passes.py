"""The pass over raw images or texts, which fills in the missing parts."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from worstgroup.core.errors import InputError, listing
from worstgroup.core.executors import executor_for, in_order
from worstgroup.core.notes import warn
from worstgroup.core.types import Mask, Progress
from worstgroup.inputs.layouts.sources import Source
from worstgroup.neural.chunks import Chunk, Embedder, Recipe, embed_chunk
from worstgroup.neural.embedding.writer import Pass, StoreWriter
from worstgroup.neural.features import digest

# A kill loses one chunk at most. Text is sorted within a chunk, so it gains from longer ones.
_BATCHES_IN_CHUNK = {"image": 8, "text": 64}
STEP = "Embedding"
_WIDENED = (
    "The checkpoint has 16-bit weights. It ran in float32, as an export of it will; run in 16 "
    "bits, it can decide rows near the boundary otherwise."
)


def over_source(
    recipe: Recipe,
    source: Source,
    writer: StoreWriter,
    executor: Any,
    progress: Progress,
    skip_unreadable: bool,
) -> Pass:
    inputs, parts = source.inputs, writer.parts
    stamps = _file_stamps(inputs, skip_unreadable) if source.kind == "image" else inputs
    embedder = Embedder(recipe)
    embedder.probe(inputs)
    size, first = recipe.batch_size * _BATCHES_IN_CHUNK[source.kind], embedder.embed(inputs[:1])
    writer.start(first[~np.isnan(first[:, 0])], embedder.head)
    starts = range(0, len(inputs), size)
    keys = [digest([(embedder.fingerprint, stamps[start : start + size])]) for start in starts]

    def is_done(key: str) -> bool:
        # An image that could not be read gets another try.
        found = parts.find(key)
        return found is not None and (skip_unreadable or not np.isnan(found[:, 0]).any())

    pending = [
        (k, inputs[s : s + size]) for k, s in zip(keys, starts, strict=True) if not is_done(k)
    ]
    done = resumed = len(inputs) - sum(len(chunk) for _, chunk in pending)

    def advance(rows: int) -> None:
        nonlocal done
        done += rows
        progress(STEP, done, len(inputs))

    advance(0)
    with executor_for(executor) as pool:
        if pool is None:
            for key, chunk in pending:
                parts.write(key, embedder.embed(chunk, advance))
        else:
            side = getattr(embedder.collate, "side", None)
            tasks = (Chunk(recipe, embedder.fingerprint, side, each) for _, each in pending)
            for (key, _), features in zip(pending, in_order(pool, embed_chunk, tasks), strict=True):
                parts.write(key, features)
                advance(len(features))
    blank = np.concatenate([np.isnan(parts.read(key)[:, 0]) for key in keys])
    if blank.any():
        source = _without_unreadable(source, blank, skip_unreadable)
    notes = [_WIDENED] if embedder.named.was_widened and not recipe.bf16 else []
    if (limit := recipe.network.max_length) is not None and source.kind == "text":
        notes.append(f"Texts were cut to {limit:,} tokens, as a run and its export will cut them.")
    outputs = embedder.named.outputs
    return Pass(source, keys, embedder.head, outputs, resumed, embedder.network, notes)


def _without_unreadable(source: Source, is_unreadable: Mask, may_skip: bool) -> Source:
    paths = [str(path) for path in compress(source.inputs, is_unreadable)]
    problem = f"{len(paths):,} of {len(source.rows):,} images cannot be read: {listing(paths)}."
    if not may_skip:
        raise InputError(
            f"{problem} Replace them, or pass --skip-unreadable to leave their rows out. The "
            "work on the other images is kept."
        )
    warn(f"{problem} Their rows are not in the store.")
    return replace(source, rows=source.rows.filter(~is_unreadable))


def _file_stamps(paths: Sequence[Path], may_be_missing: bool) -> list[tuple[Any, ...]]:
    """Size and time stand in for content: reading every image would take as long as a GPU does."""
    stamps: list[tuple[Any, ...]] = []
    missing = []
    for path in paths:
        try:
            status = path.stat()
            stamps.append((str(path), status.st_size, status.st_mtime_ns))
        except (OSError, ValueError):
            stamps.append((str(path),))
            missing.append(str(path))
    if missing and not may_be_missing:
        raise InputError(
            f"{len(missing):,} of {len(paths):,} images are missing: {listing(missing, 5)}. A "
            "relative path starts from the table's folder. Correct the paths, or pass "
            "--skip-unreadable to leave those rows out."
        )
    return stamps
