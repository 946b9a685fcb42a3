"""The errors and the warning that the package raises, and the sizes past which it refuses."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import islice

from worstgroup.core.notes import for_python


class WorstGroupError(Exception):
    """Base class of every error that the package raises on purpose.

    Examples
    --------
    >>> issubclass(InputError, WorstGroupError)
    True
    """


class InputError(WorstGroupError, ValueError):
    """Bad input. The message names the cause and the next step. It is a `ValueError` too.

    Examples
    --------
    >>> import worstgroup as wg
    >>> try:
    ...     wg.audit([0, 1], [0])
    ... except wg.InputError as error:
    ...     print(error)
    labels has 2 rows but predictions has 1. Pass one entry per row in each.
    """

    def __init__(self, message: str = "") -> None:
        super().__init__(message)
        self.message = message  # with both spellings, of which `str` gives Python's

    def __str__(self) -> str:
        return for_python(self.message)


class MissingExtraError(WorstGroupError, ImportError):
    """An optional dependency is not installed. The message gives the command."""

    def __init__(self, extra: str, purpose: str) -> None:
        super().__init__(
            f'{purpose} needs the {extra} extra. In a clone, run: pip install ".[{extra}]"'
        )


def require_torch(purpose: str) -> None:
    if not all(map(find_spec, ("torch", "transformers", "PIL"))):
        raise MissingExtraError("torch", purpose)


@contextmanager
def as_input_error() -> Iterator[None]:
    """For another library's checks of the input, whose messages are clear as they are."""
    try:
        yield
    except ValueError as error:
        raise InputError(str(error)) from error


def listing(values: Iterable[object], limit: int = 20) -> str:
    """Quote the first few values for a message."""
    shown = [repr(value) for value in islice(values, limit + 1)]
    return ", ".join([*shown[:limit], "..."] if len(shown) > limit else shown)


def unknown_name(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest one as a suggestion."""
    by_folded = {option.casefold(): option for option in known}
    close = difflib.get_close_matches(str(name).casefold(), by_folded, n=1)
    hint = f" Did you mean {by_folded[close[0]]!r}?" if close else ""
    choices = f" Choose from: {listing(by_folded.values())}." if by_folded else ""
    return InputError(f"There is no {kind} {name!r}.{hint}{choices}")


def require_choice(kind: str, name: object, known: Iterable[str]) -> None:
    options = list(known)
    if name not in options:
        raise unknown_name(kind, name, options)


# docs/formats.md lists these for users.
MAX_CLASSES = 20_000
MAX_GROUPS = 20_000
MAX_FEATURES = 100_000
MAX_COLUMNS = 130_000  # room for the features, a score for each class, and the attributes


def require_at_most(count: int, limit: int, what: str, advice: str) -> None:
    if count > limit:
        raise InputError(f"There are {count:,} {what}, and the limit is {limit:,}. {advice}")


@contextmanager
def naming(label: str) -> Iterator[None]:
    """Says which of several labels a refusal is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"For the label {label!r}: {error.message}") from error
