"""One safetensors file per stage, replaced whole, so that a kill at any moment loses little."""

import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import torch
from accelerate.utils import gather_object
from safetensors import safe_open
from safetensors.torch import save_file

from worstgroup.core.errors import InputError
from worstgroup.core.executors import this_machine
from worstgroup.neural.training.records import Epoch, differences
from worstgroup.storage.artifact import MANIFEST, Artifact
from worstgroup.storage.digest import digest
from worstgroup.storage.files import other_output, writing_file

Tensors = dict[str, torch.Tensor]

_PLAN, _STAGE = "resume.json", "stage-{}.safetensors"
_FOLDER = Artifact("folder of checkpoints", 2, (_STAGE.format("*"),))


@dataclass
class Position:
    """How far a stage has come. `history` has an entry for each finished epoch."""

    step: int = 0
    loss_total: float = 0.0
    best_epoch: int = 0
    is_done: bool = False
    history: list[Epoch] = field(default_factory=list)


@dataclass(frozen=True)
class Checkpoints:
    """The checkpoints of a training run, which resumes only from one with the same `terms`."""

    folder: Path
    terms: dict[str, Any]

    def require_place(self, *, overwrite: bool) -> None:
        """Another run gives way if it saved nothing, as when its first steps diverged."""
        _FOLDER.require_place(self.folder, overwrite=overwrite)
        if not overwrite and self._stages() and not self._is_started():
            with _FOLDER.reading(self.folder):
                earlier = msgspec.json.decode((self.folder / _PLAN).read_bytes())
            changed = differences(self.terms, earlier)
            raise other_output(self.folder, f"an unfinished run that differs in {changed}")

    def start(self) -> None:
        if not self._is_started():
            with _FOLDER.writing(self.folder, digest(self.terms), overwrite=True) as new:
                (new / _PLAN).write_bytes(_FOLDER.encode(self.terms))

    def require_shared(self) -> None:
        """Every process reads back what the first one saves. All raise, so that none waits."""
        # A listing, since a network file system may remember that the name was missing.
        is_seen = self.folder in self.folder.parent.glob("*")
        if blind := gather_object([] if is_seen else [this_machine()]):
            raise InputError(
                f"The {blind[0]} cannot see {self.folder}. Name an output folder that every "
                "process sees under the same path."
            )

    def save(self, stage: str, position: Position, parts: dict[str, Tensors]) -> None:
        flat = {f"{part}/{k}": v for part, each in parts.items() for k, v in copied(each).items()}
        with writing_file(self.folder / _STAGE.format(stage)) as path:
            save_file(flat, path, {"position": msgspec.json.encode(position).decode()})

    def load(self, stage: str) -> tuple[Position, dict[str, Tensors]]:
        parts: dict[str, Tensors] = {}
        if not (path := self.folder / _STAGE.format(stage)).is_file():
            return Position(), parts
        with _FOLDER.reading(self.folder), safe_open(path, framework="pt") as file:
            for key in list(file.keys()):
                part, name = key.split("/", 1)
                parts.setdefault(part, {})[name] = file.get_tensor(key).clone()
            return msgspec.json.decode(file.metadata()["position"], type=Position), parts

    def remove(self) -> None:
        """Whatever else has been put in the folder stays."""
        for path in (*self._stages(), self.folder / _PLAN, self.folder / MANIFEST):
            path.unlink()
        for killed_write in self.folder.glob(f".{_STAGE.format('*')}.*/"):
            shutil.rmtree(killed_write)
        with suppress(OSError):
            self.folder.rmdir()

    def _is_started(self) -> bool:
        return _FOLDER.is_finished(self.folder, digest(self.terms))

    def _stages(self) -> list[Path]:
        return list(self.folder.glob(_STAGE.format("*")))


def copied(tensors: Tensors) -> Tensors:
    """Copies that safetensors accepts: contiguous, and not sharing memory as tied weights do."""
    return {
        name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in tensors.items()
    }
