"""Checks of the options that methods, estimators and jobs take."""

from collections.abc import Sequence
from dataclasses import field, fields
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from worstgroup.core.errors import InputError
from worstgroup.core.types import Floats

Grid: TypeAlias = float | Sequence[float]
"""One value, or several to search."""

_CHECK = "worstgroup check"


def require_option(is_valid: bool, message: str) -> None:
    if not is_valid:
        raise InputError(message)


def as_grid(values: Grid) -> Floats:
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


def grid_option(default: Any, lowest: float, *, whole: bool = False) -> Any:
    """A dataclass field for one value or several. A default of None is worked out from the rows."""
    return field(
        default=default, metadata={_CHECK: partial(require_grid, lowest=lowest, whole=whole)}
    )


def count_option(default: int, lowest: int = 1) -> Any:
    return field(default=default, metadata={_CHECK: partial(require_count, lowest=lowest)})


def check_options(holder: Any) -> None:
    for option in fields(holder):
        value = getattr(holder, option.name)
        if _CHECK in option.metadata and not (value is None and option.default is None):
            option.metadata[_CHECK](option.name, value)
