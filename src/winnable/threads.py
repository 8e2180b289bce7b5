"""Threads for kernels that release the GIL."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from threading import Event
from typing import TypeVar

from joblib import cpu_count

from winnable.errors import InputError
from winnable.parameters import check_integer

Item = TypeVar("Item")
Result = TypeVar("Result")

_abandoned: ContextVar[Event | None] = ContextVar("abandoned", default=None)


def thread_count(n_jobs: int | None) -> int:
    """None and -1 mean every core that the process may use, -2 all but one, and so on."""
    jobs = -1 if n_jobs is None else check_integer("n_jobs", n_jobs, -4096, 4096)
    if jobs == 0:
        raise InputError("n_jobs is 0. Use a number of threads, or -1 for every core.")
    return jobs if jobs > 0 else max(1, cpu_count() + 1 + jobs)


def stop_if_abandoned() -> None:
    """Called between the steps of a long task, so that Ctrl-C in the main thread ends the task too."""
    abandoned = _abandoned.get()
    if abandoned is not None and abandoned.is_set():
        raise CancelledError


def map_in_threads(work: Callable[[Item], Result], items: Sequence[Item], n_jobs: int | None) -> list[Result]:
    """Results in the order of `items`. A call from inside a worker runs there, so threads never multiply."""

    def step(item: Item) -> Result:
        stop_if_abandoned()
        return work(item)

    if len(items) <= 1 or _abandoned.get() is not None or (threads := thread_count(n_jobs)) == 1:
        return [step(item) for item in items]

    abandoned = Event()
    context = copy_context()
    context.run(_abandoned.set, abandoned)
    with ThreadPoolExecutor(threads) as pool:
        try:
            futures = [pool.submit(context.copy().run, step, item) for item in items]
            return [future.result() for future in futures]
        finally:
            abandoned.set()


def row_blocks(n_rows: int, size: int = 32_768) -> list[slice]:
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]
