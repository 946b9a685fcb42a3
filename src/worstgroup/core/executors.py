"""Where passes over many rows run: local threads, any `Executor`, or a Dask cluster."""

import os
import platform
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from importlib import import_module
from itertools import chain, islice
from typing import Any, TypeVar

from worstgroup.core.errors import InputError, MissingExtraError

Item = TypeVar("Item")
Result = TypeVar("Result")

_CONNECT_SECONDS = 10
_NO_WORKERS = "distributed.scheduler.no-workers-timeout"
_NO_WORKERS_SECONDS = 60  # unless Dask has that setting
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
        with _Cluster(where) as executor:
            yield executor
    else:
        raise InputError(
            "executor= must be a concurrent.futures.Executor, a Dask client or a scheduler's "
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


def this_machine() -> str:
    """For an error's message, which may be read on another machine."""
    with suppress(KeyError, ValueError):
        return f"worker {sys.modules['distributed'].get_worker().address} on {platform.node()}"
    return f"machine {platform.node()}"


class _Cluster(Executor):
    """A Dask client's executor, which by itself would wait for ever for a worker."""

    def __init__(self, client: Any) -> None:
        self._client, self._address = client, client.scheduler.address
        self._executor: Executor = client.get_executor(pure=False)
        dask = import_module("dask")
        seconds = dask.config.get(_NO_WORKERS, None) or _NO_WORKERS_SECONDS
        self._patience = dask.utils.parse_timedelta(seconds)

    def submit(self, task: Callable[..., Result], /, *args: Any, **named: Any) -> Future[Result]:
        with self._explaining():
            return self._executor.submit(task, *args, **named)

    def result(self, future: Future[Result]) -> Result:
        with self._explaining():
            staffed = time.monotonic()
            while not wait([future], timeout=1).done:
                if self._client.nthreads():
                    staffed = time.monotonic()
                elif time.monotonic() - staffed > self._patience:
                    raise InputError(
                        f"The Dask scheduler at {self._address} has had no workers for "
                        f"{self._patience:g} seconds. Start some with `dask worker "
                        f"{self._address}`, or leave out executor= (--scheduler) to run locally."
                    )
            return future.result()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        # Whatever still runs belongs to a job that failed, perhaps with its scheduler.
        with suppress(InputError), self._explaining():
            self._executor.shutdown(wait=False)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self._client.status != "running":
                cause = "the connection was lost"
            elif type(error).__module__.startswith("distributed."):
                cause = str(error).rstrip(".")
            else:
                raise
            raise InputError(
                f"The Dask cluster at {self._address} could not finish the job: {cause}. Check "
                "the logs of its scheduler and workers, and run the job again."
            ) from error


def _ahead(
    executor: Executor, function: Callable[[Item], Result], items: Iterator[Item], count: int
) -> Iterator[Result]:
    submitted = (executor.submit(function, item) for item in items)
    pending = deque(islice(submitted, count))
    try:
        while pending:
            future = pending.popleft()
            result = executor.result(future) if isinstance(executor, _Cluster) else future.result()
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
            f"Cannot reach a Dask scheduler at {address} ({error}). Start one with `dask "
            "scheduler`, or leave out executor= (--scheduler) to run locally."
        ) from error
