"""A residual MLP for tables, after the ResNet of Gorishniy et al. 2021, and its saved form."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import nn

from worstgroup.core.correction import Head
from worstgroup.core.errors import InputError
from worstgroup.core.types import ArrayLike, Floats, Value
from worstgroup.models.encoder import TableEncoder
from worstgroup.storage.artifact import recovered

_CONFIG, _WEIGHTS = "mlp.json", "model.safetensors"
_BLOCK_ROWS = 8192


class ResidualMLP(nn.Module):
    """A residual MLP. Layer norm stands in for batch norm, which reweighted batches would skew."""

    def __init__(self, inputs: int, outputs: int, width: int = 128, depth: int = 2) -> None:
        super().__init__()
        self.first = nn.Linear(inputs, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(width),
                nn.Linear(width, 2 * width),
                nn.ReLU(),
                nn.Dropout(0.1),
                nn.Linear(2 * width, width),
            )
            for _ in range(depth)
        )
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, outputs)

    def features(self, columns: torch.Tensor) -> torch.Tensor:
        hidden = self.first(columns)
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return torch.relu(self.norm(hidden))

    def forward(self, columns: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.head(self.features(columns))
        return logits


@dataclass(frozen=True)
class _Config:
    encoder: TableEncoder
    classes: tuple[bool | int | float | str, ...]
    inputs: int
    width: int
    depth: int


@dataclass(frozen=True)
class TableModel:
    """The MLP that `train` fitted to a table, on the CPU. `load_mlp` gives one.

    Attributes
    ----------
    module : torch.nn.Module
        The network, which reads the encoded columns.
    encoder : TableEncoder
        Turns a table's columns into the network's input.
    classes : tuple
        The class of each output.
    head : (weight, bias)
        The last layer, which turns `features` into logits.
    """

    module: ResidualMLP
    encoder: TableEncoder
    classes: tuple[Value, ...]

    @property
    def head(self) -> Head:
        return Head(*(each.detach().numpy() for each in self.module.head.parameters()))

    def features(self, table: ArrayLike) -> Floats:
        """The last hidden layer for a frame's rows: the input of `head`, and of a repair."""
        blocks = torch.split(torch.from_numpy(self.encoder.transform(table)), _BLOCK_ROWS)
        with torch.no_grad():
            return np.concatenate([self.module.eval().features(each).numpy() for each in blocks])

    def predict(self, table: ArrayLike) -> NDArray[Any]:
        """The class of each of a frame's rows."""
        return np.asarray(np.take(self.classes, self.head(self.features(table)).argmax(axis=1)))

    def save(self, folder: Path) -> None:
        """Write the files that `load_mlp` reads, into a folder that exists."""
        first, depth = self.module.first, len(self.module.blocks)
        config = _Config(self.encoder, self.classes, first.in_features, first.out_features, depth)
        (folder / _CONFIG).write_bytes(msgspec.json.encode(config))
        save_file(self.module.state_dict(), folder / _WEIGHTS)


def read_mlp(folder: Path) -> TableModel:
    """The model in a folder that `train` wrote for 'mlp'."""
    folder = recovered(folder)
    try:
        config = msgspec.json.decode(Path(folder, _CONFIG).read_bytes(), type=_Config)
        with torch.device("meta"):  # draws no random numbers
            module = ResidualMLP(config.inputs, len(config.classes), config.width, config.depth)
        module.load_state_dict(load_file(Path(folder, _WEIGHTS)), assign=True)
    except (OSError, msgspec.DecodeError, SafetensorError, RuntimeError) as error:
        raise InputError(
            f"Cannot load an MLP from {folder}: {error}. Name the output of `worstgroup train mlp`."
        ) from error
    return TableModel(module.eval(), config.encoder, config.classes)
