"""The contract between a method and the workflow: a method proposes, the workflow selects."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np

from worstgroup.core.correction import Correction
from worstgroup.core.errors import InputError
from worstgroup.core.prototypes import Prototypes
from worstgroup.core.types import Floats, Ints, Progress, Value, no_progress
from worstgroup.methods.details import Details, Spread
from worstgroup.methods.held_out import HeldOut, RowStream
from worstgroup.methods.selection import Scorer

Settings: TypeAlias = dict[str, Value]
Supervision: TypeAlias = Literal["classes", "any", "groups"]

_SAMPLE_CELLS, _FEWEST_SAMPLED, _SAMPLED_A_CLASS = 1 << 25, 5000, 50


@dataclass(frozen=True)
class Job:
    """When `rows` are a sample, `population` reaches the rest.

    It takes whether to include the `val` rows, and returns a stream and its rows in each class.
    """

    rows: HeldOut
    rng: np.random.Generator
    progress: Progress = no_progress
    population: Callable[[bool], tuple[RowStream, Ints]] | None = None


@dataclass(frozen=True)
class Fitted:
    correction: Correction | Prototypes
    details: Details = field(default_factory=Details)


@dataclass(frozen=True)
class Candidates:
    """A batch of models, known by their `margins` (batch × selection rows) until one is built."""

    margins: Floats
    settings: Sequence[Settings]
    build: Callable[[int], Fitted]


@dataclass(frozen=True)
class Search:
    """A method's candidates, and the held-out rows that fit and select them.

    `scorer` replaces the default rule when the method has worked out groups of its own.
    `declined` says why the method found the evidence too thin for any change at all.
    `streams` says that the final fit reads the whole population, not just its sample.
    """

    candidates: Iterable[Candidates]
    fitting_rows: Ints
    selection_rows: Ints
    scorer: Scorer | None = None
    spreads: Mapping[str, Spread] = field(default_factory=dict)
    declined: str | None = None
    streams: bool = False


@dataclass(frozen=True)
class Method(ABC):
    supervision: ClassVar[Supervision] = "classes"
    """What fitting sees: class labels alone, attributes if there are any, or attributes always."""
    is_linear: ClassVar[bool] = True
    """Whether its candidates are corrections, which a linear map of the features carries over."""

    def most_rows(self, width: int, n_classes: int) -> int:
        """More held-out rows than this are sampled down to it, to bound memory and time."""
        return max(
            _SAMPLE_CELLS // (width + n_classes), _FEWEST_SAMPLED, _SAMPLED_A_CLASS * n_classes
        )

    @abstractmethod
    def search(self, job: Job) -> Search: ...


def require_option(is_valid: bool, message: str) -> None:
    if not is_valid:
        raise InputError(message)


def as_grid(values: float | Sequence[float]) -> Floats:
    """An option that is one value or several to search."""
    return np.atleast_1d(np.asarray(values, dtype=np.float64))


def require_count(name: str, value: Any, lowest: int = 1) -> None:
    require_option(
        isinstance(value, int | np.integer) and bool(value >= lowest),
        f"{name} must be a whole number of at least {lowest}.",
    )


def require_grid(name: str, values: Any, lowest: float, *, whole: bool = False) -> None:
    grid = np.atleast_1d(np.asarray(values))
    is_numeric = grid.ndim == 1 and len(grid) > 0 and grid.dtype.kind in ("iu" if whole else "iuf")
    require_option(
        is_numeric and bool(np.all(np.isfinite(grid) & (grid >= lowest))),
        f"{name} must be a {'whole' if whole else 'finite'} number of at least {lowest:g}, or a "
        "list of such numbers.",
    )
