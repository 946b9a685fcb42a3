"""What every method's optimisation shares, with defaults by the kind of input."""

import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any, Literal

import numpy as np
import torch
from msgspec import Meta

from worstgroup.core.errors import InputError
from worstgroup.core.options import Count, NonNegative, Positive, Whole, check_option


@dataclass(frozen=True)
class Settings:
    """The optimiser's settings. `batch_size` counts the rows of all processes together."""

    epochs: Count
    batch_size: Annotated[int, Meta(ge=2, description="a whole number of at least 2")]
    optimizer: Literal["adamw", "sgd"]
    learning_rate: Positive
    weight_decay: NonNegative
    patience: Count | None = None
    bf16: bool = False
    seed: Whole = 0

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


def settings_for(kind: str, given: Mapping[str, Any]) -> Settings:
    """The defaults for `kind`, overridden by whichever of its fields are `given`."""
    base = _DEFAULTS[kind]
    if given.get("optimizer", base.optimizer) != base.optimizer:
        base = replace(base, learning_rate=_OTHER_RATE[kind])
    hints = {each.name: each.type for each in fields(base) if each.name in given}
    found = replace(base, **{n: check_option(n, given[n], hint) for n, hint in hints.items()})
    if found.patience is not None and found.patience >= found.epochs - 1:
        raise InputError(
            f"A patience of {found.patience} has no effect in {found.epochs} epochs. Lower it, or "
            "leave it out."
        )
    return found
