"""Errors, warnings and progress go to standard error; results go to standard output."""

import functools
import json
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import typer

from worstgroup.core.errors import WorstGroupError, WorstGroupWarning
from worstgroup.report.text import printable

BAD_INPUT = 2


def say(message: str) -> None:
    typer.echo("\n".join(map(printable, message.split("\n"))), err=True)


def print_json(data: dict[str, Any]) -> None:
    typer.echo(json.dumps(data, indent=2))


def guarded(command: Callable[..., None]) -> Callable[..., None]:
    """Turn bad input into a message and exit status 2, and warnings into plain lines."""

    @functools.wraps(command)
    def run(*args: Any, **kwargs: Any) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("default", WorstGroupWarning)
            warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
            try:
                command(*args, **kwargs)
            except BrokenPipeError:
                raise
            except (WorstGroupError, OSError) as error:
                say(f"Error: {error}")
                raise typer.Exit(BAD_INPUT) from error

    return run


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
