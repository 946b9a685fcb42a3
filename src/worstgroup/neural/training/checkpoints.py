"""One safetensors file a stage, replaced whole, so that a kill at any moment loses little."""

import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from worstgroup.core.errors import InputError
from worstgroup.data.files import require_own_folder, writing_file, writing_folder

_PLAN = "plan.json"
Tensors = dict[str, torch.Tensor]


@dataclass
class Position:
    """How far a stage has come. `history` has an entry for each finished epoch."""

    step: int = 0
    loss_total: float = 0.0
    best_epoch: int = 0
    is_done: bool = False
    history: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class Checkpoints:
    folder: Path

    def require_same(self, plan: dict[str, Any]) -> None:
        """Refuse to go on from another run's checkpoints."""
        if not (self.folder / _PLAN).is_file():
            require_own_folder(self.folder, frozenset(), Path.exists)
            return
        try:
            earlier = json.loads((self.folder / _PLAN).read_bytes())
        except ValueError as error:
            raise self._unreadable(error) from error
        changed = [k for k, v in json.loads(json.dumps(plan)).items() if earlier.get(k) != v]
        if changed and any(self.folder.glob("*.safetensors")):
            raise InputError(
                f"{self.folder} holds an unfinished run that differs in {', '.join(changed)}. "
                "Repeat that run's command to resume it, or delete the folder to start afresh."
            )

    def start(self, plan: dict[str, Any]) -> None:
        if not any(self.folder.glob("*.safetensors")):
            present = frozenset(entry.name for entry in self.folder.glob("*"))
            with writing_folder(self.folder, present) as new:
                (new / _PLAN).write_text(json.dumps(plan, indent=2), encoding="utf-8")

    def save(self, stage: str, position: Position, parts: dict[str, Tensors]) -> None:
        flat = {f"{part}/{k}": v for part, each in parts.items() for k, v in copied(each).items()}
        with writing_file(self.folder / f"{stage}.safetensors") as path:
            save_file(flat, path, {"position": json.dumps(vars(position))})

    def load(self, stage: str) -> tuple[Position, dict[str, Tensors]]:
        path = self.folder / f"{stage}.safetensors"
        parts: dict[str, Tensors] = {}
        if not path.is_file():
            return Position(), parts
        try:
            with safe_open(path, framework="pt") as file:
                for key in list(file.keys()):
                    part, name = key.split("/", 1)
                    parts.setdefault(part, {})[name] = file.get_tensor(key).clone()
                return Position(**json.loads(file.metadata()["position"])), parts
        except (SafetensorError, ValueError, TypeError, KeyError) as error:
            raise self._unreadable(error) from error

    def remove(self) -> None:
        shutil.rmtree(self.folder)

    def _unreadable(self, error: Exception) -> InputError:
        return InputError(f"Cannot resume from {self.folder}: {error}. Delete it to start afresh.")


def copied(tensors: Tensors) -> Tensors:
    """Copies that safetensors accepts: contiguous, and not sharing memory as tied weights do."""
    return {
        name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in tensors.items()
    }
