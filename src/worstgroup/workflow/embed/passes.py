"""The pass over the rows, which fills in the missing parts: from a Source, or from a DataLoader."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import length_hint
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from worstgroup.core.correction import Head
from worstgroup.core.errors import InputError, listing
from worstgroup.core.types import Floats, Progress
from worstgroup.data.executors import executor_for, in_order
from worstgroup.data.layouts.sources import Source
from worstgroup.models.networks import loader as embed_loader
from worstgroup.models.networks.agreement import checked, warn_if_padding_counts
from worstgroup.models.networks.chunks import Chunk, Embedder, Recipe, embed_chunk
from worstgroup.models.networks.features import Extractor, digest
from worstgroup.models.networks.outputs import Outputs
from worstgroup.models.networks.pretrained import outputs_of
from worstgroup.workflow.embed.place import Parts, key_of

OnStart: TypeAlias = Callable[[Floats, Head | None], None]
"""Gets the first rows' features and the model's head, to refuse before the slow work."""

# A kill loses one chunk at most. Text is sorted within a chunk, so it gains from longer ones.
_BATCHES_IN_CHUNK = {"image": 8, "text": 64}
_STEP = "Embedding"
_WIDENED = (
    "The checkpoint has 16-bit weights. It ran in float32, as an export of it will; run in 16 "
    "bits, it can decide rows near the boundary otherwise."
)


@dataclass(frozen=True)
class Pass:
    keys: list[str]
    head: Head | None
    outputs: Outputs
    resumed_rows: int
    unreadable: Sequence[int] = ()
    notes: Sequence[str] = ()


def over_source(
    recipe: Recipe,
    source: Source,
    parts: Parts,
    executor: Any,
    progress: Progress,
    *,
    skip_unreadable: bool,
    on_start: OnStart,
) -> Pass:
    inputs = source.inputs
    stamps = _file_stamps(inputs, skip_unreadable) if source.kind == "image" else inputs
    embedder = Embedder(recipe)
    probe = embedder.probe(inputs)
    width, size = probe.features.shape[1], recipe.batch_size * _BATCHES_IN_CHUNK[source.kind]
    first = embedder.embed(inputs[:1], width)
    on_start(first[~np.isnan(first[:, 0])], probe.head)
    starts = range(0, len(inputs), size)
    keys = [key_of(embedder.fingerprint, stamps[start : start + size]) for start in starts]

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
        progress(_STEP, done, len(inputs))

    advance(0)
    with executor_for(executor) as pool:
        if pool is None:
            for key, chunk in pending:
                parts.write(key, embedder.embed(chunk, width, advance))
        else:
            side = getattr(embedder.collate, "side", None)
            tasks = (Chunk(recipe, embedder.fingerprint, width, side, each) for _, each in pending)
            for (key, _), features in zip(pending, in_order(pool, embed_chunk, tasks), strict=True):
                parts.write(key, features)
                advance(len(features))
    blank = np.concatenate([np.isnan(parts.read(key)[:, 0]) for key in keys])
    notes = [_WIDENED] if embedder.was_widened and not recipe.bf16 else []
    if recipe.max_length is not None and source.kind == "text":
        notes.append(f"Texts were cut to {recipe.max_length:,} tokens. Serve an export likewise.")
    return Pass(keys, probe.head, embedder.outputs, resumed, np.flatnonzero(blank).tolist(), notes)


def over_loader(
    extract: Extractor, loader: Any, parts: Parts, progress: Progress, on_start: OnStart
) -> tuple[Pass, list[Any], int]:
    """Also gives the batches' labels, and the number of rows."""
    embed_loader.require_every_row_in_order(loader)
    batches: Iterator[embed_loader.Batch] = in_order(None, embed_loader.unpack, loader)
    if (first := next(batches, None)) is None:
        raise InputError("The DataLoader gives no batches. Check its data set.")
    probe = checked(extract, first.inputs)
    warn_if_padding_counts(extract, first.inputs, probe)
    on_start(probe.features, probe.head)
    # Weights do not show a change to the module's code, but its first features do.
    model = digest([*extract.module.state_dict().values(), probe.features.tobytes()])
    keys: list[str] = []
    labels: list[Any] = []
    rows = resumed = 0
    for batch in chain([first], batches):
        keys.append(key_of(model, batch.fingerprint))
        features: Floats | None = parts.find(keys[-1])
        if features is None:
            features = probe.features if batch is first else extract(batch.inputs).features
            parts.write(keys[-1], features)
        else:
            resumed += len(features)
        rows += len(features)
        labels += batch.labels
        progress(_STEP, len(keys), max(length_hint(loader), len(keys)))
    return Pass(keys, probe.head, outputs_of(extract.module), resumed), labels, rows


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
