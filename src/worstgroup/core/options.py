"""Options are checked against their annotations, which say what they must be in words too."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeAlias, TypeVar, Union, get_args, get_origin

import msgspec
import numpy as np
from msgspec import Meta

from worstgroup.core.errors import InputError, require_choice
from worstgroup.core.types import Floats

Holder = TypeVar("Holder")
_FINITE = sys.float_info.max
_SEVERAL = Meta(min_length=1, description="a list of such numbers")

Count: TypeAlias = Annotated[int, Meta(ge=1, description="a whole number of at least 1")]
Folds: TypeAlias = Annotated[int, Meta(ge=2, description="a whole number of at least 2")]
Whole: TypeAlias = Annotated[int, Meta(ge=0, description="a whole number of at least 0")]
NonNegative: TypeAlias = Annotated[
    float, Meta(ge=0, le=_FINITE, description="a finite number of at least 0")
]
Positive: TypeAlias = Annotated[
    float, Meta(gt=0, le=_FINITE, description="a finite number above 0")
]
Share: TypeAlias = Annotated[float, Meta(gt=0, le=1, description="a share above 0 and at most 1")]
Confidence: TypeAlias = Annotated[float, Meta(gt=0, lt=1, description="between 0 and 1")]

# One value, or several to search.
Grid: TypeAlias = NonNegative | Annotated[Sequence[NonNegative], _SEVERAL]
PositiveGrid: TypeAlias = Positive | Annotated[Sequence[Positive], _SEVERAL]
ShareGrid: TypeAlias = Share | Annotated[Sequence[Share], _SEVERAL]
CountGrid: TypeAlias = Count | Annotated[Sequence[Count], _SEVERAL]


def check_option(name: str, value: Any, hint: Any, *, from_text: bool = False) -> Any:
    """`value` as plain Python, if it is what `hint` describes. Any other hint lets it pass."""
    if get_origin(hint) is Literal and isinstance(value, str):
        require_choice(name, value, get_args(hint))
    if not (wanted := _in_words(hint)):
        return value
    try:
        # NumPy's numbers and arrays count as Python's.
        return msgspec.convert(np.asarray(value).tolist(), hint, strict=not from_text)
    except (ValueError, msgspec.ValidationError):
        raise InputError(f"{name} must be {wanted}.") from None


def check_options(holder: object) -> None:
    """Check each field of a dataclass, and leave it as it was given."""
    for option in fields(holder) if is_dataclass(holder) else ():
        check_option(option.name, getattr(holder, option.name), option.type)


def with_options(kind: type[Holder], name: str, options: Mapping[str, Any]) -> Holder:
    """The dataclass `kind`, which users call `name`, from options that may be text."""
    hints = {option.name: option.type for option in fields(kind)}  # type: ignore[arg-type]
    for option in options:
        require_choice(f"option of {name} named", option, hints)
    return kind(**{n: check_option(n, v, hints[n], from_text=True) for n, v in options.items()})


def with_flag(name: str) -> str:
    """An argument as messages name it, for one whose flag is spelled like it."""
    return f"{name}= (--{name.replace('_', '-')})"


def require_option(is_valid: bool, message: str) -> None:
    """For a rule that no annotation can state, such as one between two options."""
    if not is_valid:
        raise InputError(message)


def as_grid(values: float | Sequence[float] | Floats) -> Floats:
    return np.atleast_1d(np.asarray(values, dtype=np.float64))


def _in_words(hint: Any) -> str:
    origin, parts = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        words = [_in_words(part) for part in parts if part is not NoneType]
        return ", or ".join(words) if all(words) else ""
    if origin is Annotated and isinstance(parts[1], Meta):
        return parts[1].description or ""
    if origin is Literal:
        return " or ".join(map(repr, parts))
    return "true or false" if hint is bool else ""
