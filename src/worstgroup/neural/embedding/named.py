"""Embed raw images or texts with a network that is given by its name or folder."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from worstgroup.core.errors import InputError, listing
from worstgroup.core.executors import executor_for, in_order, this_machine
from worstgroup.core.notes import Note, warn
from worstgroup.core.types import ExecutorLike, FilePath, Floats, Mask
from worstgroup.inputs.layouts.base import Source
from worstgroup.inputs.layouts.sources import read_source
from worstgroup.inputs.stores.layout import ROWS, STORE
from worstgroup.inputs.stores.network import NetworkSpec
from worstgroup.inputs.tables.files import find_column, read_table
from worstgroup.models.network_outputs import Outputs, outputs_of
from worstgroup.neural.collate import ImageFiles
from worstgroup.neural.embedder import STEP, Embedder, Runtime, embed_on_worker
from worstgroup.neural.embedding.head import HeadOptions
from worstgroup.neural.embedding.words import Words, by_class, require_sense
from worstgroup.neural.embedding.writer import Embedded, StoreWriter
from worstgroup.neural.images import reading_image
from worstgroup.neural.standalone import is_16_bit
from worstgroup.storage.artifact import recovered
from worstgroup.storage.digest import digest

# A kill loses one part at most. Text is sorted within a part, so it gains from longer ones.
_BATCHES_IN_PART = {"image": 8, "text": 64}
_WIDENED = (
    "The checkpoint has 16-bit weights. It ran in float32, as an export of it will; run in 16 "
    "bits, it can classify rows near the boundary differently."
)


@dataclass(frozen=True)
class NamedOptions:
    """The options of `embed` that are for a model's name or folder alone."""

    text: str | None
    text_pair: str | None
    image: str | None
    prompts: Words | None
    template: str | None
    answers: Words | None
    chat: bool | None
    pooling: str | None
    max_length: int | None
    skip_unreadable: bool
    executor: ExecutorLike | None


def embed_named(
    model: FilePath,
    data: Any,
    options: NamedOptions,
    head: HeadOptions,
    runtime: Runtime,
    writer: StoreWriter,
) -> Embedded:
    """All that can be refused is refused before the slow work, but for unreadable images."""
    for given in (model, data):
        is_path = isinstance(given, str | PathLike) and Path(given).exists()
        if is_path and Path(given).resolve().is_relative_to(writer.out.resolve()):
            raise InputError(f"{writer.out} holds the input {given}. Name a new folder.")
    source = _with_training_split(_source(data, options, head.label), Path(model), writer.notes)
    spec = _spec(model, source, options)
    stamps = source.inputs
    if source.kind == "image":
        stamps = _file_stamps(source.inputs, options.skip_unreadable)
        spec = replace(spec, has_16_bit_images=any(map(_is_16_bit_file, source.inputs)))

    embedder = Embedder(spec, runtime)
    embedder.probe(source.inputs)
    outputs, head = outputs_of(embedder.module), replace(head, label=source.label)
    if words := dict(spec.answers or spec.prompts):
        outputs, head = Outputs(list(words)), replace(head, is_wanted=head.is_wanted is not False)
    choice = head.choose(embedder.head, outputs, source.rows)
    job = digest(embedder.fingerprint, stamps, source.rows, spec, head)
    STORE.require_place(writer.out, job, overwrite=writer.overwrite)

    size = runtime.batch_size * _BATCHES_IN_PART[source.kind]
    parts = [slice(start, start + size) for start in range(0, len(stamps), size)]
    keys = [digest(embedder.fingerprint, stamps[part]) for part in parts]
    pending = [
        (k, source.inputs[p]) for k, p in zip(keys, parts, strict=True) if writer.reuse(k) is None
    ]
    _embed_parts(embedder, pending, options.executor, writer)
    if isinstance(embedder.collate, ImageFiles):
        is_unread = np.concatenate([np.isnan(writer.read(key)[:, 0]) for key in keys])
        source = _without_unread(source, is_unread, embedder.collate, options.skip_unreadable)
    if embedder.was_16_bit and not runtime.bf16:
        writer.notes.append(Note("widened", _WIDENED))
    if spec.max_length is not None and source.kind == "text":
        text = (
            f"Texts were truncated to {spec.max_length:,} tokens, as a run and its export will do."
        )
        writer.notes.append(Note("truncated", text))
    return writer.finish(job, keys, source, embedder.spec, choice)


def _source(data: Any, options: NamedOptions, label: str | None) -> Source:
    source = read_source(data, text=options.text, text_pair=options.text_pair, image=options.image)
    if source.kind == "table":
        raise InputError(
            "Name the column that the model reads, with text= (--text) or image= (--image). The "
            f"table has {listing(source.rows.columns)}."
        )
    if not len(source.rows):
        raise InputError("The data has no rows. Check that it is whole.")
    return source if label is None else replace(source, label=find_column(source.rows, label).name)


def _spec(model: FilePath, source: Source, options: NamedOptions) -> NetworkSpec:
    spec = NetworkSpec(
        "image" if source.kind == "image" else "text",
        str(Path(model).resolve() if Path(model).is_dir() else model),  # workers start elsewhere
        source.columns,
        is_paired=source.kind == "text" and len(source.inputs[0]) == 2,
        max_length=options.max_length,
        prompts=by_class(options.prompts, "The prompts", source),
        template=options.template,
        answers=by_class(options.answers, "The answers", source),
        chat=options.chat,
        pooling=options.pooling,
    )
    require_sense(spec)
    return spec


def _with_training_split(source: Source, model: Path, notes: list[Note]) -> Source:
    """A folder from `train` records which rows it kept from the model, to adapt on."""
    file, rows = recovered(model) / ROWS, source.rows
    if not file.is_file() or "split" not in (seen := read_table(file)).columns:
        return source
    own = [name for name in rows.columns if name.strip().casefold() == "split"]
    shared = [name for name in rows.columns if name in seen.columns and name not in own]
    if not shared or not rows.select(shared).equals(seen.select(shared)):
        text = f"These are not the rows of {file}, so its split was not used."
        notes.append(Note("other-rows-than-trained", text))
        return source
    text = f"Used the split in {file}, which marks the rows that the model trained on."
    notes.append(Note("training-split", text))
    return replace(source, rows=rows.drop(set(own) - {"split"}).with_columns(seen["split"]))


def _embed_parts(
    embedder: Embedder, parts: list[tuple[str, Sequence[Any]]], executor: Any, writer: StoreWriter
) -> None:
    done = writer.reused_rows
    total = done + sum(len(inputs) for _, inputs in parts)

    def progress(step: str, rows: int, _: int) -> None:
        writer.progress(step, done + rows, total)

    def local(inputs: Sequence[Any]) -> tuple[Floats, str]:
        return embedder.embed(inputs, progress), this_machine()

    remote = partial(embed_on_worker, embedder.spec, embedder.runtime, embedder.fingerprint)
    inputs = (inputs for _, inputs in parts)
    writer.progress(STEP, done, total)
    with executor_for(executor) as pool:
        found = map(local, inputs) if pool is None else in_order(pool, remote, inputs)
        for (key, part), (features, machine) in zip(parts, found, strict=True):
            for path in compress(part, np.isnan(features[:, 0])):
                if isinstance(images := embedder.collate, ImageFiles) and not images.fault(path):
                    raise InputError(
                        f"The {machine} cannot read {path}, though it can be read here. Let "
                        "every worker see the images under the same paths, and run the job again."
                    )
            writer.write(key, features)
            writer.progress(STEP, done := done + len(features), total)


def _without_unread(source: Source, is_unread: Mask, images: ImageFiles, may_skip: bool) -> Source:
    if not (paths := list(compress(source.inputs, is_unread))):
        return source
    problem = (
        f"{len(paths):,} of {len(source.rows):,} images cannot be read: "
        f"{listing(map(str, paths))}. {images.fault(paths[0])}"
    )
    if not may_skip:
        raise InputError(
            f"{problem} Replace them, or pass skip_unreadable=True (--skip-unreadable) to leave "
            "their rows out. The work on the other images is kept."
        )
    warn(Note("unreadable-images", f"{problem} Their rows are not in the store."))
    return replace(source, rows=source.rows.filter(~is_unread))


def _file_stamps(paths: Sequence[Path], may_be_missing: bool) -> list[tuple[Any, ...]]:
    """Size and time stand in for content: reading every image would take as long as a GPU does."""
    stamps: list[tuple[Any, ...]] = []
    for path in paths:
        try:
            status = path.stat()
            stamps.append((str(path), status.st_size, status.st_mtime_ns))
        except (OSError, ValueError):
            stamps.append((str(path),))
    if (missing := [stamp[0] for stamp in stamps if len(stamp) == 1]) and not may_be_missing:
        raise InputError(
            f"{len(missing):,} of {len(paths):,} images are missing: {listing(missing, 5)}. A "
            "relative path starts from the table's folder. Correct the paths, or pass "
            "skip_unreadable=True (--skip-unreadable) to leave those rows out."
        )
    return stamps


def _is_16_bit_file(path: Path) -> bool:
    """By its header alone. A JPEG never is, so most data sets are not opened for this."""
    if path.suffix.lower() not in (".jpg", ".jpeg"):
        with suppress(InputError), reading_image(path), Image.open(path) as file:
            return is_16_bit(file)
    return False
