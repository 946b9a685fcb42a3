"""Type names shared by every layer."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from os import PathLike
from typing import Any, Protocol, TypeAlias, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]


class Shaped(Protocol):
    @property
    def shape(self) -> Any: ...


ArrayLike: TypeAlias = Shaped | Sequence[Any]
"""One entry per row: a list, or an array, Series, frame, sparse matrix or tensor of any library."""

Frame: TypeAlias = Shaped | Mapping[str, Any]
"""Named columns: a pandas, polars or Arrow table, or a dict."""

AttributesLike: TypeAlias = ArrayLike | Frame
"""One attribute as a column, or several as a frame. A missing value is unknown."""

HeadLike: TypeAlias = tuple[ArrayLike, ArrayLike | None]
"""A last layer's weight (classes × features) and bias."""

FilePath: TypeAlias = str | PathLike[str]


class DaskClient(Protocol):
    def get_executor(self) -> Executor: ...


ExecutorLike: TypeAlias = Executor | DaskClient | str
"""Where passes over the rows run. Text is the address of a Dask scheduler."""


class Classifier(Protocol):
    """A scikit-learn classifier or Pipeline, or a model that acts like one."""

    def predict(self, X: Any, /) -> Any: ...


Value: TypeAlias = str | bool | int | float
"""A label or an attribute value, as the user wrote it."""

Progress: TypeAlias = Callable[[str, int, int], None]
"""Called with the name of a step, the units done and the units in all."""


def no_progress(step: str, done: int, total: int) -> None:
    """The progress callback of callers who want none."""


def dense(features: Any) -> Floats:
    return np.asarray(features.toarray() if hasattr(features, "toarray") else features)


def plain_data(record: Any) -> dict[str, Any]:
    """A record as plain data that `json.dumps` accepts."""
    return dict(msgspec.json.decode(msgspec.json.encode(record, enc_hook=str)))


_Each = TypeVar("_Each")
PerLabel: TypeAlias = _Each | Sequence[_Each] | Mapping[str, _Each]
"""One for all of several labels, a list in their order, or a dict by their names."""
