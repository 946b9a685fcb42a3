"""Where passes over many rows run: local threads, any `Executor`, or a Dask cluster."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module
from itertools import chain, islice
from typing import Any, TypeVar

from worstgroup.core.errors import InputError, MissingExtraError

Item = TypeVar("Item")
Result = TypeVar("Result")

_CONNECT_SECONDS = 10
_LOCAL_THREADS = min(os.cpu_count() or 1, 4)
_REMOTE_TASKS_AHEAD = 64


@contextmanager
def executor_for(where: Any) -> Iterator[Executor | None]:
    """From an Executor, a Dask client or a scheduler's address. None stays None: local threads."""
    if where is None or isinstance(where, Executor):
        yield where
    elif isinstance(where, str):
        with _connect(where) as client, executor_for(client) as executor:
            yield executor
    elif hasattr(where, "get_executor"):
        with where.get_executor(pure=False) as executor:
            yield executor
    else:
        raise InputError(
            "executor must be a concurrent.futures.Executor, a Dask client or a scheduler's "
            f"address, not a {type(where).__name__}."
        )


def in_order(
    executor: Executor | None, function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Like `Executor.map`, but only a few tasks ahead, so that memory stays bounded."""
    rest = iter(items)
    if executor is not None:
        yield from _ahead(executor, function, rest, _REMOTE_TASKS_AHEAD)
    elif len(first := list(islice(rest, 2))) < 2:
        yield from map(function, first)
    else:
        with ThreadPoolExecutor(_LOCAL_THREADS) as threads:
            yield from _ahead(threads, function, chain(first, rest), _LOCAL_THREADS)


def _ahead(
    executor: Executor, function: Callable[[Item], Result], items: Iterator[Item], count: int
) -> Iterator[Result]:
    submitted = (executor.submit(function, item) for item in items)
    pending = deque(islice(submitted, count))
    try:
        while pending:
            result = pending.popleft().result()
            pending.extend(islice(submitted, 1))
            yield result
    finally:
        for future in pending:
            future.cancel()


def _connect(address: str) -> Any:
    try:
        distributed = import_module("distributed")
    except ImportError as error:
        raise MissingExtraError("dask", "Running on a cluster") from error
    try:
        return distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {address} ({error}). Start one with "
            "`dask scheduler`, or leave the scheduler out to run locally."
        ) from error
