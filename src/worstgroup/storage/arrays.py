"""Arrays as the bytes of a safetensors file."""

import json
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save

from worstgroup.core.types import Ints


def encode_arrays(arrays: Mapping[str, Any], metadata: dict[str, str] | None = None) -> bytes:
    """safetensors writes an array's memory as it lies, so each is made contiguous first."""
    content = save({name: np.ascontiguousarray(array) for name, array in arrays.items()}, metadata)
    if metadata is None:
        return content
    # It also shuffles the metadata, and the same export must have the same bytes.
    size = int.from_bytes(content[:8], "little")
    header = json.loads(content[8 : 8 + size]) | {"__metadata__": metadata}
    return content[:8] + msgspec.json.encode(header).ljust(size) + content[8 + size :]


def as_bits(rows: Ints) -> NDArray[np.uint8]:
    """Row numbers as one bit per row."""
    return np.packbits(np.bincount(rows, minlength=1).astype(bool))
