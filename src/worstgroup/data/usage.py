"""Which columns a command uses, so that a slip in another column does not refuse the file."""

from collections.abc import Callable
from typing import TypeAlias

IsUsed: TypeAlias = Callable[[str], bool]


def every_column(_: str) -> bool:
    return True


def only(*names: str | None) -> IsUsed:
    keys = {column_key(name) for name in names if name is not None}
    return lambda name: column_key(name) in keys


def column_key(name: str) -> tuple[str, ...]:
    """What is left of a column's name without letter case and stray spaces."""
    return tuple(name.casefold().split())
