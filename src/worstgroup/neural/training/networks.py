"""The three kinds of model, behind one interface: starting weights, batches and saving."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
import torch
from safetensors.torch import save_file
from torch import nn
from torch.utils.data import default_collate

from worstgroup.core.errors import InputError
from worstgroup.core.types import Ints, Value
from worstgroup.inputs.layouts.base import Source
from worstgroup.inputs.stores.layout import ROWS
from worstgroup.inputs.stores.store import fill_store
from worstgroup.models.encoder import TableEncoder
from worstgroup.neural.agreement import settle_padding
from worstgroup.neural.features import digest_tensors, head_layers, logits_of, moved
from worstgroup.neural.loader import inputs_of, leaves
from worstgroup.neural.pretrained import LoadedNetwork
from worstgroup.neural.standalone import Texts
from worstgroup.neural.training.checkpoints import copied
from worstgroup.neural.training.mlp import ResidualMLP, TableModel


@dataclass(frozen=True)
class Network:
    """A model to train. `load` gives some rows' batch, and `save` writes the weights and rows.

    A network that `reads_padding` is judged one row at a time, as it will be served.
    """

    module: nn.Module
    load: Callable[[Ints], Any]
    save: Callable[[Any, pl.DataFrame, Path], None]
    reads_ahead: bool = False
    reads_padding: bool = False

    def take(self, numbers: Ints) -> Self:
        """A network whose row i is `numbers[i]`, and which can load no other."""
        return replace(self, load=lambda rows: self.load(numbers[rows]))


def pretrained_network(pretrained: LoadedNetwork, source: Source) -> Network:
    collate, reads_padding = pretrained.collate, False
    if isinstance(collate, Texts):
        if pretrained.module.config.is_encoder_decoder:
            _require_no_end_mark(source, collate.processor.eos_token)
        reads_padding = not settle_padding(pretrained.module, collate.processor)
        collate = replace(collate, side=collate.processor.padding_side)

    def load(rows: Ints) -> Any:
        return collate([source.inputs[row] for row in rows])

    def save(module: nn.Module, rows: pl.DataFrame, folder: Path) -> None:
        replace(pretrained, module=module).save(folder)
        rows.write_parquet(folder / ROWS)

    return Network(pretrained.module, load, save, source.kind == "image", reads_padding)


def _require_no_end_mark(source: Source, mark: str | None) -> None:
    """BART and T5 read a text at its end mark, and fail if one of a batch has more than another."""
    for row, texts in enumerate(source.inputs):
        if mark and any(mark in text for text in texts):
            raise InputError(
                f"Row {row} (counting from 0) holds {mark!r}, which this model reads as the end of "
                "a text. Remove it from the texts."
            )


def table_network(table: pl.DataFrame, train: Ints, classes: Sequence[Value]) -> Network:
    encoder = TableEncoder.fit(table[train])
    if not encoder.columns:
        raise InputError(
            "No column is left for the MLP to read: ids, free text and constants are left out. For "
            "text or images, name a Hugging Face model, and the column with text= (--text) or "
            "image= (--image)."
        )
    columns = encoder.transform(table)
    start = ResidualMLP(columns.shape[1], len(classes))

    def save(module: ResidualMLP, rows: pl.DataFrame, folder: Path) -> None:
        model = TableModel(module, encoder, tuple(classes))
        fill_store(folder, [model.features(table)], rows, model.head, classes)
        model.save(folder)

    return Network(start, lambda rows: torch.from_numpy(columns[rows]), save)


def dataset_network(module: nn.Module, dataset: Any) -> Network:
    """An item is the module's input, or a tuple that starts with it."""

    def load(rows: Ints) -> Any:
        items = [dataset[row] for row in rows.tolist()]
        batch = default_collate([i[0] if isinstance(i, tuple | list) else i for i in items])
        return inputs_of(module, batch) if isinstance(batch, Mapping) else batch

    def save(trained: nn.Module, rows: pl.DataFrame, folder: Path) -> None:
        save_file(copied(trained.state_dict()), folder / "model.safetensors")
        rows.write_parquet(folder / ROWS)

    return Network(module, load, save)


def item_digests(module: nn.Module, dataset: Any) -> Iterator[str]:
    """Equal for copies of one input, since each item gets the same random augmentation."""
    load = dataset_network(module, dataset).load
    with torch.random.fork_rng([]):
        for row in np.arange(len(dataset))[:, None]:
            torch.default_generator.manual_seed(0)
            yield digest_tensors(leaves(load(row)))


class Forward(nn.Module):
    """A forward pass that gives logits and, if asked, the input of the last linear layer."""

    def __init__(self, module: nn.Module, bf16: bool, with_features: bool = False) -> None:
        super().__init__()
        self.module, self._bf16, self._with_features = module, bf16, with_features
        for layer in module.modules() if bf16 else ():
            if isinstance(layer, nn.Conv2d):
                layer.weight.data = layer.weight.data.to(memory_format=torch.channels_last)

    def forward(self, batch: Any) -> tuple[torch.Tensor, torch.Tensor]:
        if not self._with_features:
            logits = self._logits(batch).float()
            return logits, logits[:, :0]
        seen: list[torch.Tensor] = []
        with head_layers(self.module)[-1].register_forward_pre_hook(lambda _, x: seen.append(x[0])):
            logits = self._logits(batch).float()
        if not seen or seen[-1].ndim != 2:
            raise InputError(
                "The model's last linear layer does not read one vector per row, so it has no "
                "features to contrast. Use the method ssa."
            )
        return logits, seen[-1].float()

    def _logits(self, batch: Any) -> torch.Tensor:
        if not self._bf16:
            return logits_of(self.module, batch)
        # Accelerate fixes its precision once a process, so a choice by call is made here.
        with torch.autocast((device := next(self.parameters()).device).type, torch.bfloat16):
            return logits_of(self.module, moved(batch, device, channels_last=True))
