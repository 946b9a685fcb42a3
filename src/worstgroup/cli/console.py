"""Errors, warnings and progress go to standard error; results go to standard output."""

import functools
import json
import logging
import os
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from typing import Any

import typer
from rich.console import Console

from worstgroup.core.errors import InputError, WorstGroupError
from worstgroup.core.notes import WorstGroupWarning, for_command_line
from worstgroup.report.text import printable

BAD_INPUT, UNFORESEEN = 2, 4
LINE_SECONDS = 15.0

_Progress = Callable[[str, int, int], None]  # core.types would import NumPy


class Terminal(Console):
    """A console whose reader may leave, as `head` does. A gate still gives its status."""

    def on_broken_pipe(self) -> None:
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


def say(message: str) -> None:
    Terminal(stderr=True).out("\n".join(map(printable, message.split("\n"))), highlight=False)


def print_json(data: dict[str, Any]) -> None:
    Terminal().out(json.dumps(data, indent=2), highlight=False)


def guarded(command: Callable[..., None]) -> Callable[..., None]:
    """Bad input exits with 2 and anything unforeseen with 4, since 1 means a failed gate."""

    @functools.wraps(command)
    def run(*args: Any, **kwargs: Any) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("default", WorstGroupWarning)
            warnings.showwarning = lambda message, *_, **__: say(f"Warning: {_worded(message)}")
            try:
                command(*args, **kwargs)
            except (typer.Exit, typer.Abort, typer.BadParameter):
                raise
            except (WorstGroupError, OSError) as error:
                say(f"Error: {_worded(error)}")
                raise typer.Exit(BAD_INPUT) from error
            except Exception as error:
                say(f"{traceback.format_exc()}Error: this was unforeseen. Please report it.")
                raise typer.Exit(UNFORESEEN) from error

    return run


def _worded(problem: object) -> str:
    """Our own messages then name flags, and not Python's arguments."""
    if isinstance(problem, InputError | WorstGroupWarning):
        return for_command_line(str(problem.args[0]))
    return str(problem)


@contextmanager
def progress_bar(first_step: str = "Reading") -> Iterator[_Progress]:
    """Yields a progress callback, and shows the library's log meanwhile.

    A terminal gets a bar that goes when done. A file gets a line now and then.
    """
    from rich.progress import Progress

    console = Terminal(stderr=True)
    is_speaker = os.environ.get("RANK", "0") == "0"  # of a launcher's processes, only the first
    has_bar = is_speaker and console.is_interactive
    bar = Progress(console=console, transient=True, disable=not has_bar, speed_estimate_period=600)
    task_id, due = bar.add_task(first_step, total=None), time.monotonic() + LINE_SECONDS

    def update(step: str, done: int, total: int) -> None:
        nonlocal due
        bar.update(task_id, description=step, completed=done, total=total)
        if is_speaker and not has_bar and time.monotonic() >= due:
            due, (task,) = time.monotonic() + LINE_SECONDS, bar.tasks
            count = f": {done:,} of {total:,}" if total > 1 else ""
            left = f", about {_clock(task.time_remaining)} left" if task.time_remaining else ""
            say(f"[{_clock(task.elapsed or 0)}] {step}{count}{left}")

    with bar if has_bar else nullcontext(), _showing_log(console):
        yield update


def _clock(seconds: float) -> timedelta:
    return timedelta(seconds=round(seconds))


@contextmanager
def _showing_log(console: Console) -> Iterator[None]:
    class Shown(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            console.out(printable(record.getMessage()), highlight=False)

    logger, handler = logging.getLogger("worstgroup"), Shown()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
