"""Pickles that name `worstgroup.unpickle` and public names alone, so that any class may move."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from importlib import import_module
from operator import attrgetter
from typing import Any

from worstgroup.core.errors import InputError

_PACKAGE, _VERSION = "worstgroup", 1
_OWN_OBJECT = "worstgroup object"  # the key of a dict that stands for a goal, a method or a rule


def unpickle(version: int, name: str | type, arguments: Mapping[str, Any]) -> Any:
    """Rebuild a pickled repair, wrapper or estimator. `pickle` and `joblib` call it for you.

    A repair is held as the files of its run, so later releases open it as they open a run.

    Examples
    --------
    >>> import worstgroup as wg
    >>> wg.unpickle(1, "MARLAClassifier", {"rank": 2})
    MARLAClassifier(rank=2)
    """
    if version > _VERSION:
        raise InputError("This pickle is from a later release. Upgrade worstgroup.")
    maker = attrgetter(name)(import_module(_PACKAGE)) if isinstance(name, str) else name
    rebuilt = {key: _rebuilt(value) for key, value in arguments.items()}
    return getattr(maker, "_from_files", maker)(**rebuilt)


unpickle.__module__ = _PACKAGE


def reduction(maker: Any, arguments: Mapping[str, Any]) -> tuple[Any, tuple[Any, ...]]:
    """What `__reduce__` returns for the object that `maker(**arguments)` makes."""
    portable = {key: _portable(value) for key, value in arguments.items()}
    return unpickle, (_VERSION, _public_name(maker) or maker, portable)


class PortableEstimator:
    """A scikit-learn estimator that pickles as its name, its parameters and what it has fitted."""

    def __reduce__(self: Any) -> tuple[Any, ...]:
        parameters = self.get_params(deep=False)
        fitted = {name: value for name, value in vars(self).items() if name not in parameters}
        return (*reduction(type(self), parameters), fitted)


def _public_name(maker: Any) -> str | None:
    if maker.__module__.partition(".")[0] != _PACKAGE:
        return None
    package, name = import_module(_PACKAGE), maker.__name__
    if getattr(package, name, None) is maker:
        return str(name)
    return f"methods.{name}" if getattr(package.methods, name, None) is maker else None


def _portable(value: Any) -> Any:
    pickles_itself = any("__reduce__" in vars(base) for base in type(value).__mro__[:-1])
    if pickles_itself or not is_dataclass(value) or not _public_name(type(value)):
        return value
    options = {each.name: getattr(value, each.name) for each in fields(value) if each.init}
    return {_OWN_OBJECT: reduction(type(value), options)[1]}


def _rebuilt(value: Any) -> Any:
    is_own = isinstance(value, dict) and _OWN_OBJECT in value
    return unpickle(*value[_OWN_OBJECT]) if is_own else value
