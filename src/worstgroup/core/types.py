"""Type names shared by every layer."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]

Value: TypeAlias = str | bool | int | float
"""A label or an attribute value, as the user wrote it."""

Progress: TypeAlias = Callable[[str, int, int], None]
"""Called with the name of a step, the units done and the units in all."""


def no_progress(step: str, done: int, total: int) -> None:
    """The progress callback of callers who want none."""


def dense(features: Any) -> Floats:
    return np.asarray(features.toarray() if hasattr(features, "toarray") else features)
