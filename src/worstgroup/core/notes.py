"""Notes and warnings: sentences for people, each with a `kind` for programs."""

import re
import warnings
from typing import Self

# A message gives each option both ways, as in "threshold= (--threshold)".
_BOTH = re.compile(r"(`[^`]*`|[A-Za-z_][^\s`]*) \((--[a-z][^()]*)\)")


def for_python(text: str) -> str:
    return _BOTH.sub(r"\1", text)


def for_command_line(text: str) -> str:
    return _BOTH.sub(r"\2", text)


class Note(str):
    """A sentence about a result. Its `kind`, such as 'drawn-split', outlasts any rewording."""

    kind: str

    def __new__(cls, kind: str, text: str) -> Self:
        note = super().__new__(cls, text)
        note.kind = kind
        return note

    def __reduce__(self) -> tuple[type[Self], tuple[str, str]]:
        return type(self), (self.kind, str(self))


class WorstGroupWarning(UserWarning):
    """The input was usable, but the result may not mean what the caller expects.

    Attributes
    ----------
    kind : str
        A short name for the cause, which stays the same when the message is reworded.

    Examples
    --------
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     warn(Note("example", "Check the input."))
    >>> caught[0].message.kind
    'example'
    """

    def __str__(self) -> str:
        return for_python(super().__str__())

    @property
    def kind(self) -> str:
        return str(getattr(self.args[0], "kind", ""))


def warn(note: str) -> None:
    warnings.warn(WorstGroupWarning(note), stacklevel=3)
