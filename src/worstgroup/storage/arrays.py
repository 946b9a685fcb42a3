"""Arrays as the bytes of a safetensors file."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save

from worstgroup.core.types import Ints


def encode_arrays(arrays: Mapping[str, Any], metadata: dict[str, str] | None = None) -> bytes:
    """safetensors writes an array's memory as it lies, so each is made contiguous first."""
    return save({name: np.ascontiguousarray(array) for name, array in arrays.items()}, metadata)


def as_bits(rows: Ints) -> NDArray[np.uint8]:
    """Row numbers as one bit a row."""
    return np.packbits(np.bincount(rows, minlength=1).astype(bool))
