"""The three kinds of model, behind one face: starting weights, batches, and a way to save."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl
import torch
from safetensors.torch import save_file
from torch import nn
from torch.utils.data import default_collate

from worstgroup.core.errors import InputError
from worstgroup.core.types import Ints, Value
from worstgroup.data.encoder import TableEncoder
from worstgroup.data.executors import in_order
from worstgroup.data.layouts.sources import Source
from worstgroup.data.stores.store import ROWS, fill_store
from worstgroup.models.networks.collate import Texts
from worstgroup.models.networks.pretrained import load_pretrained, logits_of
from worstgroup.models.networks.serving import settle_padding
from worstgroup.training.checkpoints import copied
from worstgroup.training.mlp import ResidualMLP, TableModel
from worstgroup.training.randomness import generator, seeded


@dataclass(frozen=True)
class Network:
    """`load` gives the batch of some rows. `save` writes trained weights and the rows.

    A network that `reads_padding` is judged one row at a time, as it will be served.
    """

    module: nn.Module
    load: Callable[[Ints], Any]
    save: Callable[[Any, pl.DataFrame, Path], None]
    reads_ahead: bool = False
    reads_padding: bool = False

    def read(self, chunks: Sequence[Ints]) -> Iterator[Any]:
        return in_order(None, self.load, chunks) if self.reads_ahead else map(self.load, chunks)


def pretrained_network(
    name: str, source: Source, classes: Sequence[Value], seed: int, **loading: Any
) -> Network:
    with seeded(generator(seed, "start")):
        pretrained = load_pretrained(name, source.kind, classes, **loading)
        reads_padding = False
        if isinstance(texts := pretrained.collate, Texts):
            reads_padding = not settle_padding(pretrained.module, texts.processor)
            texts = replace(texts, side=texts.processor.padding_side)
            pretrained = replace(pretrained, collate=texts)

    def load(rows: Ints) -> Any:
        return pretrained.collate([source.inputs[row] for row in rows])

    def save(module: nn.Module, rows: pl.DataFrame, folder: Path) -> None:
        replace(pretrained, module=module).save(folder)
        rows.write_parquet(folder / ROWS)

    return Network(pretrained.module, load, save, source.kind == "image", reads_padding)


def table_network(table: pl.DataFrame, train: Ints, classes: Sequence[Value], seed: int) -> Network:
    encoder = TableEncoder.fit(table[train])
    if not encoder.columns:
        raise InputError(
            "No column is left for the MLP to read: ids, free text and constants are left out. "
            "For text or images, name a Hugging Face model, and the column with --text or --image."
        )
    columns = encoder.transform(table)
    with seeded(generator(seed, "start")):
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
        if isinstance(batch, Mapping):
            return {name: part for name, part in batch.items() if name not in ("label", "labels")}
        return batch

    def save(trained: nn.Module, rows: pl.DataFrame, folder: Path) -> None:
        save_file(copied(trained.state_dict()), folder / "model.safetensors")
        rows.write_parquet(folder / ROWS)

    return Network(module, load, save)


def require_class_scores(module: nn.Module, batch: Any, n_classes: int) -> None:
    """`batch` holds two rows."""
    with torch.no_grad():
        shape = tuple(logits_of(module.eval(), batch).shape)
    if shape != (2, n_classes):
        raise InputError(
            f"For 2 rows of {n_classes} classes the model's output has the shape {shape}. Give it "
            f"a last layer with {n_classes} outputs, one for each class in sorted order."
        )
