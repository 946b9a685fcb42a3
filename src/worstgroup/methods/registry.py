"""Methods and selection rules by name. The package's `__init__` fills the tables."""

from collections.abc import Mapping
from typing import Any

from worstgroup.core.errors import InputError, require_choice
from worstgroup.core.options import with_options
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
    return with_options(METHODS[method], method, options or {})


def name_of(method: Method) -> str:
    names = {kind: name for name, kind in METHODS.items()}
    return names.get(type(method)) or getattr(method, "name", None) or type(method).__name__


def make_rule(rule: str | SelectionRule) -> SelectionRule:
    if isinstance(rule, SelectionRule):
        return rule
    require_choice("selection rule", rule, RULES)
    return RULES[rule]()
