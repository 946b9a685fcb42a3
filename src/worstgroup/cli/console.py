"""Errors, warnings and progress go to standard error; results go to standard output."""

import functools
import json
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

import typer

from worstgroup.core.errors import WorstGroupError, WorstGroupWarning
from worstgroup.report.text import printable

BAD_INPUT, UNFORESEEN = 2, 4


def say(message: str) -> None:
    typer.echo("\n".join(map(printable, message.split("\n"))), err=True)


def print_json(data: dict[str, Any]) -> None:
    typer.echo(json.dumps(data, indent=2))


def guarded(command: Callable[..., None]) -> Callable[..., None]:
    """Bad input exits with 2 and anything unforeseen with 4, since 1 means a failed gate."""

    @functools.wraps(command)
    def run(*args: Any, **kwargs: Any) -> None:
        with (
            warnings.catch_warnings(),
            redirect_stdout(_Output(sys.stdout)),
            redirect_stderr(_Output(sys.stderr)),
        ):
            warnings.simplefilter("default", WorstGroupWarning)
            warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
            try:
                command(*args, **kwargs)
            except (typer.Exit, typer.Abort, typer.BadParameter):
                raise
            except (WorstGroupError, OSError) as error:
                say(f"Error: {error}")
                raise typer.Exit(BAD_INPUT) from error
            except Exception as error:
                say(f"{traceback.format_exc()}Error: this was unforeseen. Please report it.")
                raise typer.Exit(UNFORESEEN) from error

    return run


class _Output:
    """A stream whose reader may leave, as `head` does. A gate still gives its status."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    """Yields a progress callback. The bar shows on a terminal only, and goes when done."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Reading", total=None)
        yield lambda step, done, total: bar.update(
            task, description=step, completed=done, total=total
        )
