"""A residual MLP for tables, after the ResNet of Gorishniy et al. 2021, and its saved form."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import nn

from worstgroup.core.correction import Head
from worstgroup.core.errors import InputError
from worstgroup.core.types import Floats, Value
from worstgroup.data.encoder import TableEncoder
from worstgroup.data.io.files import surviving

_CONFIG, _WEIGHTS = "mlp.json", "model.safetensors"
_BLOCK_ROWS = 8192


class ResidualMLP(nn.Module):
    """Layer norm stands in for batch norm, which reweighted batches would skew."""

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
    """The MLP on the CPU, with the encoding of its columns."""

    module: ResidualMLP
    encoder: TableEncoder
    classes: tuple[Value, ...]

    @property
    def head(self) -> Head:
        return Head(*(each.detach().numpy() for each in self.module.head.parameters()))

    def features(self, table: Any) -> Floats:
        """The last hidden layer, which a repair of this model takes."""
        blocks = torch.split(torch.from_numpy(self.encoder.transform(table)), _BLOCK_ROWS)
        with torch.no_grad():
            return np.concatenate([self.module.eval().features(each).numpy() for each in blocks])

    def predict(self, table: Any) -> Any:
        return np.array(self.classes)[self.head(self.features(table)).argmax(axis=1)]

    def save(self, folder: Path) -> None:
        first, depth = self.module.first, len(self.module.blocks)
        config = _Config(self.encoder, self.classes, first.in_features, first.out_features, depth)
        (folder / _CONFIG).write_bytes(msgspec.json.encode(config))
        save_file(self.module.state_dict(), folder / _WEIGHTS)


def load_mlp(folder: str | PathLike[str]) -> TableModel:
    """The model in a folder that `train` wrote for 'mlp'."""
    folder = surviving(Path(folder))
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
