"""What every method's optimisation shares, with defaults by the kind of input."""

import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from worstgroup.core.errors import InputError, require_choice


def require_between(name: str, value: float | None, low: float, high: float = math.inf) -> None:
    if value is not None and not low <= value < high:
        upper = "" if high == math.inf else f" and below {high}"
        raise InputError(f"{name} is {value}. Give a number of at least {low}{upper}.")


@dataclass(frozen=True)
class Settings:
    """`batch_size` counts the rows of all processes together."""

    epochs: int
    batch_size: int
    optimizer: str
    learning_rate: float
    weight_decay: float
    patience: int | None = None
    bf16: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        require_choice("optimizer", self.optimizer, ("adamw", "sgd"))
        for name, least in (("epochs", 1), ("batch_size", 2), ("patience", 1), ("seed", 0)):
            value = getattr(self, name)
            if value is not None and (not isinstance(value, int) or value < least):
                raise InputError(f"{name} is {value!r}. Give a whole number, {least} or more.")
        if not 0 < self.learning_rate < math.inf:
            raise InputError(f"learning_rate is {self.learning_rate}. Give a number above 0.")
        require_between("weight_decay", self.weight_decay, 0)
        if self.patience is not None and self.patience >= self.epochs - 1:
            raise InputError(
                f"A patience of {self.patience} has no effect in {self.epochs} epochs. Lower it, "
                "or leave it out."
            )

    def rng(self, name: str, *position: int) -> np.random.Generator:
        """Randomness as a function of position, so that a resumed run needs no saved generator."""
        return np.random.default_rng([self.seed, zlib.crc32(name.encode()), *position])

    @contextmanager
    def seeded(self, name: str, *position: int, on: torch.device | None = None) -> Iterator[None]:
        """Dropout and initialisers take no generator: seed torch's own, and put it back after."""
        seed = int(self.rng(name, *position).integers(2**63))
        devices = [] if on is None or on.type == "cpu" else [on]
        with torch.random.fork_rng(devices, device_type=devices[0].type if devices else "cuda"):
            torch.default_generator.manual_seed(seed)
            for each in devices:
                getattr(torch, each.type).manual_seed(seed)
            yield


_DEFAULTS = {
    "image": Settings(10, 32, "sgd", 3e-3, 1e-4),
    "text": Settings(3, 32, "adamw", 2e-5, 1e-2),
    "table": Settings(20, 256, "adamw", 1e-3, 1e-2),
    "dataset": Settings(10, 32, "adamw", 1e-4, 1e-2),
}
# A rate that suits one optimiser is far off for the other.
_OTHER_RATE = {"image": 1e-4, "text": 1e-3, "table": 3e-2, "dataset": 3e-3}


def settings_for(kind: str, **given: Any) -> Settings:
    """The defaults for `kind`, overridden by whatever is not None."""
    base = _DEFAULTS[kind]
    if given.get("optimizer") not in (None, base.optimizer):
        base = replace(base, learning_rate=_OTHER_RATE[kind])
    return replace(base, **{name: value for name, value in given.items() if value is not None})
