"""Errors, warnings and progress go to standard error; results go to standard output."""

import functools
import json
import logging
import os
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from datetime import timedelta
from typing import Any, TextIO

import typer

from worstgroup.core.errors import WorstGroupError
from worstgroup.core.notes import WorstGroupWarning
from worstgroup.report.text import printable

BAD_INPUT, UNFORESEEN = 2, 4
FIRST_LINE_SECONDS, LINE_SECONDS = 10.0, 30.0

_Progress = Callable[[str, int, int], None]  # core.types would import NumPy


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
def progress_bar(first_step: str = "Reading") -> Iterator[_Progress]:
    """Yields a progress callback, and shows the library's log meanwhile.

    A terminal gets a bar that goes when done. A file gets a line now and then.
    """
    from rich.console import Console
    from rich.progress import Progress
    from rich.text import Text

    console = Console(stderr=True)
    if os.environ.get("RANK", "0") != "0":  # of a launcher's processes, the first speaks for all
        yield lambda *_: None
    elif console.is_interactive:
        with (
            Progress(console=console, transient=True) as bar,
            _showing_log(lambda line: console.print(Text(printable(line)))),
        ):
            task = bar.add_task(first_step, total=None)
            yield lambda step, done, total: bar.update(
                task, description=step, completed=done, total=total
            )
    else:
        with _ProgressLines(first_step) as lines, _showing_log(say):
            yield lines.update


class _ProgressLines:
    """A thread writes them, so that a step which reports nothing still shows signs of life."""

    def __init__(self, step: str) -> None:
        self._start, self._state = time.monotonic(), step
        # By total, as one count runs under changing names and between the steps of others.
        self._counts: dict[int, tuple[float, int, int]] = {}
        self._ended = threading.Event()
        self._writer = threading.Thread(target=self._write, daemon=True)

    def __enter__(self) -> "_ProgressLines":
        self._writer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._writer.join()

    def update(self, step: str, done: int, total: int) -> None:
        now = time.monotonic()
        since, first, last = self._counts.get(total, (now, done, done))
        if done < last:
            since, first = now, done
        self._counts[total] = since, first, done
        state = f"{step}: {done:,} of {total:,}" if total > 1 else step
        if first < done < total:
            state += f", about {_clock((now - since) * (total - done) / (done - first))} left"
        self._state = state

    def _write(self) -> None:
        wait = FIRST_LINE_SECONDS
        while not self._ended.wait(wait):
            say(f"[{_clock(time.monotonic() - self._start)}] {self._state}")
            wait = LINE_SECONDS


def _clock(seconds: float) -> timedelta:
    return timedelta(seconds=round(seconds))


@contextmanager
def _showing_log(show: Callable[[str], None]) -> Iterator[None]:
    class Shown(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            show(record.getMessage())

    logger, handler = logging.getLogger("worstgroup"), Shown()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
