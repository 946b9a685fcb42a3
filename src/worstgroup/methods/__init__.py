"""The repair methods and the selection rules, by class name. A method's fields are its options."""

from typing import Any

from worstgroup.methods.registry import METHODS, RULES

# Taken from the registry, so that a new method is named in one place only.
_CLASSES: dict[str, Any] = {kind.__name__: kind for kind in [*METHODS.values(), *RULES.values()]}
__all__ = sorted(_CLASSES)


def __getattr__(name: str) -> Any:
    if name not in _CLASSES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _CLASSES[name]


def __dir__() -> list[str]:
    return __all__
