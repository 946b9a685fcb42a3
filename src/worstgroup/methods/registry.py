"""Methods and selection rules by name. The package's `__init__` fills the tables."""

from collections.abc import Mapping
from typing import Any, get_args, get_type_hints

import msgspec

from worstgroup.core.errors import InputError, require_choice
from worstgroup.methods.contract import Method, SelectionRule

METHODS: dict[str, type[Method]] = {}
RULES: dict[str, type[SelectionRule]] = {}


def make_method(method: str | Method, options: Mapping[str, Any] | None = None) -> Method:
    """A method from its name and the command line's options; an object passes through."""
    if isinstance(method, Method):
        return method
    if isinstance(method, type):
        raise InputError(f"method is a class. Pass an object of it: {method.__name__}().")
    require_choice("method", method, METHODS)
    kind = METHODS[method]
    hints = {n: h for n, h in get_type_hints(kind).items() if n not in get_type_hints(Method)}
    typed = {}
    for name, value in (options or {}).items():
        require_choice(f"option of {method} named", name, hints)
        hint = str if Method in get_args(hints[name]) else hints[name]
        try:
            typed[name] = msgspec.convert(value, hint, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"Bad option for {method}: {error} - at `$.{name}`") from error
    return kind(**typed)


def name_of(method: Method) -> str:
    names = {kind: name for name, kind in METHODS.items()}
    return names.get(type(method)) or getattr(method, "name", None) or type(method).__name__


def make_rule(rule: str | SelectionRule) -> SelectionRule:
    if isinstance(rule, SelectionRule):
        return rule
    require_choice("selection rule", rule, RULES)
    return RULES[rule]()
