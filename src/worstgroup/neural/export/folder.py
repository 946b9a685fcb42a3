"""Write a repaired network as a folder that transformers loads."""

import json
import shutil
from copy import deepcopy
from dataclasses import replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from transformers import PreTrainedModel

from worstgroup.core.errors import InputError
from worstgroup.core.notes import Note, warn
from worstgroup.export.files import writing_export
from worstgroup.export.layer import LinearRepair
from worstgroup.export.multilabel import LabelRepairs
from worstgroup.inputs.stores.network import NetworkSpec
from worstgroup.neural import standalone
from worstgroup.neural.checkpoint import quiet
from worstgroup.neural.embedder import Embedder, Runtime
from worstgroup.neural.export.module import merge_pretrained
from worstgroup.neural.pretrained import load_as_saved, processor_for
from worstgroup.storage.files import require_apart

_CODE = "classifier.py"


def export_transformers(
    repair: LinearRepair,
    spec: NetworkSpec | None,
    model: Any,
    path: Path,
    about: dict[str, Any],
    *,
    allow_pickle: bool,
    overwrite: bool,
) -> list[Note]:
    """`model` is a name, a folder or a loaded model; by default, the one that was embedded."""
    spec = spec if spec is not None and spec.model else None
    if spec is not None and (
        model is None or not (spec.layers or isinstance(model, str | PathLike))
    ):
        model = spec.model
    is_named, feeds = isinstance(model, str | PathLike), tuple[str, ...]()
    if is_named:
        require_apart(path, Path(model))
    if spec is not None and spec.layers and spec.has_16_bit_images:
        raise InputError(
            "The repair was judged on 16-bit images, which transformers would clip to white. Save "
            "them in 8 bits and embed again, or serve worstgroup.load(run).predict."
        )
    if spec is not None and is_named:
        runtime = Runtime(device="cpu", allow_pickle=allow_pickle)
        embedder = Embedder(replace(spec, model=fspath(model)), runtime)
        if not (feeds := embedder.spec.layers):
            with writing_export(path, about, overwrite=overwrite) as folder, quiet():
                _write_encoder(repair, embedder, folder)
            return [
                Note("serving", f"Serve it with Classifier().predict(rows), from {path / _CODE}.")
            ]
        del embedder  # a second copy may not fit in memory
    copy = load_as_saved(fspath(model), allow_pickle=allow_pickle) if is_named else _copied(model)
    merge_pretrained(repair, copy, widen=True, feeds=feeds)
    limit = None if spec is None else spec.max_length
    processor = processor_for(copy, limit, download=is_named)
    with writing_export(path, about, overwrite=overwrite) as folder, quiet():
        copy.save_pretrained(folder)
        if processor is not None:
            processor.save_pretrained(folder)
    if processor is None:
        text = (
            "No tokenizer or image processor was found where the model came from. Add yours with "
            f"its save_pretrained({str(path)!r})."
        )
        warn(Note("no-processor", text))
    if limit is None:
        return []
    return [Note("truncated", f"With truncation=True, its tokenizer keeps {limit:,} tokens.")]


def _copied(model: Any) -> Any:
    """With any PEFT adapter merged in."""
    copy = deepcopy(model).merge_and_unload() if hasattr(model, "peft_type") else deepcopy(model)
    if not isinstance(copy, PreTrainedModel):
        raise InputError(
            "An export to transformers needs the transformers model that was repaired. Pass it or "
            "its folder as model= (--model). For another torch module, use merge_into."
        )
    return copy.eval()


def _write_encoder(repair: LinearRepair, embedder: Embedder, folder: Path) -> None:
    """A network that has no classifier class, with its repaired head and the code to run it."""
    if repair.head is None:
        raise InputError(
            "The repair was made from scores, so it has no head to put on the network. Repair "
            "again with the store's head, or with none."
        )
    encoder, collate = embedder.module, embedder.collate
    layers = {name: tensor.detach() for name, tensor in encoder.layers.items()} | {
        f"{name}_{len(encoder.steps)}": torch.tensor(array, dtype=torch.float32).contiguous()
        for name, array in repair.correction.merge(repair.head)._asdict().items()
    }
    texts = {name: value for name, value in vars(collate).items() if name != "processor"}
    settings = {
        "architecture": type(encoder.network).__name__,
        "classes": list(repair.classes),
        "thresholds": repair.thresholds if isinstance(repair, LabelRepairs) else None,
        "pooling": encoder.pooling,
        "steps": [*encoder.steps, "linear"],
        "texts": texts if isinstance(collate, standalone.Texts) else None,
    }
    encoder.network.save_pretrained(folder, variant=standalone.VARIANT)
    collate.processor.save_pretrained(folder)
    save_file(layers, folder / standalone.LAYERS)
    (folder / standalone.SETTINGS).write_text(json.dumps(settings, indent=2), encoding="utf-8")
    shutil.copyfile(standalone.__file__, folder / _CODE)
