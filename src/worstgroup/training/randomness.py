"""Randomness as a function of position, so that a resumed run needs no saved generator."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def generator(seed: int, name: str, *position: int) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(name.encode()), *position])


@contextmanager
def seeded(rng: np.random.Generator, device: torch.device | None = None) -> Iterator[None]:
    """Dropout and initialisers take no generator: seed torch's own, and put it back after."""
    seed = int(rng.integers(2**63))
    devices = [] if device is None or device.type == "cpu" else [device]
    with torch.random.fork_rng(devices, device_type=devices[0].type if devices else "cuda"):
        torch.default_generator.manual_seed(seed)
        for each in devices:
            getattr(torch, each.type).manual_seed(seed)
        yield
