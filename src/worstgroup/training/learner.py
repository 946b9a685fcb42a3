"""The changing state of one stage: weights, optimiser, and the best weights so far."""

from typing import Any

import torch
from accelerate import Accelerator
from torch import nn

from worstgroup.core.errors import InputError
from worstgroup.core.types import Floats
from worstgroup.training.checkpoints import Tensors, copied
from worstgroup.training.forward import Forward
from worstgroup.training.settings import Settings

_MOMENTUM = 0.9
_WARM_UP = 0.05  # of the steps


class Learner:
    def __init__(
        self, forward: Forward, state: dict[str, Floats], settings: Settings, devices: Accelerator
    ) -> None:
        self.module: nn.Module = forward.module
        self.best: Tensors = {}
        self._state, self._settings, self._devices = state, settings, devices
        self._parameters = [each for each in forward.parameters() if each.requires_grad]
        if not self._parameters:
            raise InputError("Every parameter of the model is frozen. Set requires_grad on some.")
        self.forward, self._optimizer = devices.prepare(forward, self._new_optimizer())

    def descend(self, loss: torch.Tensor, done: float) -> None:
        """One update, with the rate warmed up and then lowered linearly. `done` is in (0, 1)."""
        for group in self._optimizer.param_groups:
            factor = min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
            group["lr"] = self._settings.learning_rate * factor
        # Each process differentiates its own rows of the one loss, and gradients are averaged.
        self._devices.backward(loss * self._devices.num_processes)
        if self._settings.optimizer == "adamw":
            self._devices.clip_grad_norm_(self._parameters, 1.0)
        self._optimizer.step()
        self._optimizer.zero_grad()

    def keep_as_best(self) -> None:
        self.best = copied(self.module.state_dict())

    def parts(self) -> dict[str, Tensors]:
        moments = self._optimizer.state_dict()["state"]
        return {
            "best": self.best,
            "module": self.module.state_dict(),
            "optimizer": {f"{i}/{k}": v for i, each in moments.items() for k, v in each.items()},
            "objective": {name: torch.from_numpy(array) for name, array in self._state.items()},
        }

    def restore(self, parts: dict[str, Tensors]) -> None:
        self.best = parts.get("best", {})
        self.module.load_state_dict(parts["module"])
        moments: dict[int, Any] = {}
        for key, value in parts.get("optimizer", {}).items():
            index, name = key.split("/")
            moments.setdefault(int(index), {})[name] = value
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moments})
        self._state.update({k: v.numpy() for k, v in parts.get("objective", {}).items()})

    def _new_optimizer(self) -> torch.optim.Optimizer:
        rate, decay = self._settings.learning_rate, self._settings.weight_decay
        if self._settings.optimizer == "sgd":
            return torch.optim.SGD(self._parameters, rate, _MOMENTUM, weight_decay=decay)
        return torch.optim.AdamW(self._parameters, rate, weight_decay=decay)
