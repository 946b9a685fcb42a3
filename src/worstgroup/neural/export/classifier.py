"""Write a network that has no classifier class, with its repaired head and the code to run it."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from worstgroup.core.correction import Head
from worstgroup.core.types import Value
from worstgroup.export.files import writing_export
from worstgroup.neural import standalone
from worstgroup.neural.checkpoint import quiet
from worstgroup.neural.collate import Images, Texts

CODE = "classifier.py"


def write_encoder(
    encoder: standalone.Encoder,
    collate: Images | Texts,
    head: Head,
    classes: Sequence[Value],
    path: Path,
    about: dict[str, Any],
    *,
    overwrite: bool,
) -> None:
    place = len(encoder.steps)
    layers = {name: tensor.detach() for name, tensor in encoder.layers.items()} | {
        f"{name}_{place}": torch.tensor(array, dtype=torch.float32).contiguous()
        for name, array in head._asdict().items()
    }
    texts = {name: value for name, value in vars(collate).items() if name != "processor"}
    settings = {
        "architecture": type(encoder.network).__name__,
        "classes": list(classes),
        "pooling": encoder.pooling,
        "steps": [*encoder.steps, "linear"],
        "texts": texts if isinstance(collate, Texts) else None,
    }
    with writing_export(path, about, overwrite=overwrite) as folder, quiet():
        encoder.network.save_pretrained(folder, variant=standalone.VARIANT)
        collate.processor.save_pretrained(folder)
        save_file(layers, folder / standalone.LAYERS)
        (folder / standalone.SETTINGS).write_text(json.dumps(settings, indent=2), encoding="utf-8")
        shutil.copyfile(standalone.__file__, folder / CODE)
