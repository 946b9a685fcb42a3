"""One safetensors file a stage, replaced whole, so that a kill at any moment loses little."""

import json
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from worstgroup.core.errors import InputError
from worstgroup.storage.files import writing_file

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

    def require_same(self, plan: dict[str, Any], *, overwrite: bool) -> None:
        """Refuse to go on from another run's checkpoints, or to use someone else's folder."""
        if (changed := self._changes(plan)) and self._stages() and not overwrite:
            raise InputError(
                f"{self.folder} holds an unfinished run that differs in {', '.join(changed)}. "
                "Repeat that run's command to resume it, or start afresh with --overwrite "
                "(overwrite=True in Python)."
            )

    def start(self, plan: dict[str, Any]) -> None:
        if self._changes(plan):
            for path in self._stages():
                path.unlink()
            with writing_file(self.folder / _PLAN) as new:
                new.write_text(json.dumps(plan, indent=2), encoding="utf-8")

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
            problem = f"Cannot resume from {self.folder}: {error}. Delete it to start afresh."
            raise InputError(problem) from error

    def remove(self) -> None:
        """Whatever else has been put in the folder stays."""
        for path in (*self._stages(), self.folder / _PLAN):
            path.unlink()
        for leftover in self._leftovers():
            shutil.rmtree(leftover)
        with suppress(OSError):
            self.folder.rmdir()

    def _changes(self, plan: dict[str, Any]) -> list[str]:
        """Where `plan` differs from the folder's: everywhere, if the folder is new."""
        if not self.folder.is_file() and set(self.folder.glob("*")) <= set(self._leftovers()):
            return list(plan)
        with suppress(OSError, ValueError):
            earlier = json.loads((self.folder / _PLAN).read_bytes())
            if isinstance(earlier, dict) and earlier.keys() >= {"settings", "architecture"}:
                stored = json.loads(json.dumps(plan))
                return [k for k, v in stored.items() if earlier.get(k, v) != v]
        raise InputError(
            f"The checkpoints go to {self.folder}, which holds other files. Move it, or name "
            "another folder for the model."
        )

    def _stages(self) -> list[Path]:
        return [path for path in self.folder.glob("*.safetensors") if _is_checkpoint(path)]

    def _leftovers(self) -> list[Path]:
        """Of writes that were killed."""
        return [*self.folder.glob(f".{_PLAN}.*/"), *self.folder.glob(".*.safetensors.*/")]


def _is_checkpoint(path: Path) -> bool:
    try:
        with safe_open(path, framework="pt") as file:
            return "position" in (file.metadata() or {})
    except SafetensorError:
        return False


def copied(tensors: Tensors) -> Tensors:
    """Copies that safetensors accepts: contiguous, and not sharing memory as tied weights do."""
    return {
        name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in tensors.items()
    }
