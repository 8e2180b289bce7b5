"""Values that live on the workers, and pure functions of them. No other file builds a task.

A task's result depends on its arguments alone, and sums are taken in the order of the partitions. So Dask may run
any task again, anywhere, after a worker is lost, and the answer is the same to the last bit.
"""

import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import reduce
from typing import Any, Generic, TypeVar

import dask
import distributed
import numpy as np
from dask.sizeof import sizeof

from winnable.errors import ClusterError, WinnableWarning

Value = TypeVar("Value")
Result = TypeVar("Result")

_FAN_IN = 8
_SECONDS_WITHOUT_WORKERS = 60
LOSSES = (distributed.KilledWorker, distributed.CancelledError, distributed.comm.CommClosedError)


@dataclass
class Traffic:
    """The round trips so far, and the bytes of the partitions' results that they added up."""

    rounds: int = 0
    bytes_added: int = 0


_traffic: ContextVar[Traffic | None] = ContextVar("traffic", default=None)


@contextmanager
def counting_traffic() -> Iterator[Traffic]:
    token = _traffic.set(traffic := Traffic())
    try:
        yield traffic
    finally:
        _traffic.reset(token)


class _Box:
    """Keeps Dask from searching a value for tasks, and tells it the size, so that work goes to the rows."""

    def __init__(self, value: Any, bytes_added: int = 0) -> None:
        self.value, self.bytes_added = value, bytes_added

    def __sizeof__(self) -> int:
        return _count_bytes(self.value)


@dataclass(frozen=True, eq=False)
class Remote(Generic[Value]):
    """One value, which is computed when it is needed."""

    task: Any

    @classmethod
    def of(cls, value: Value) -> "Remote[Value]":
        """A value that is sent once, for many tasks."""
        return cls(_task(lambda same: same, [_Box(value)])).kept()

    def then(self, work: Callable[..., Result], *arguments: Any) -> "Remote[Result]":
        """work(this value, *arguments), on a worker. An argument may be remote too."""
        return Remote(_task(work, [self.task, *map(_as_task, arguments)]))

    def kept(self) -> "Remote[Value]":
        """The same, started now and held in a worker's memory for as long as the result is in use."""
        return Remote(*dask.persist(self.task, optimize_graph=False))

    def get(self) -> Value:
        """Bring the value here: one round trip."""
        box = _compute(self.task)
        if traffic := _traffic.get():
            traffic.rounds += 1
            traffic.bytes_added += box.bytes_added
        return box.value

    def ask(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """`then` and `get`, with the work's warnings repeated here."""
        return self.start(work, *arguments)()

    def start(self, work: Callable[..., Result], *arguments: Any) -> Callable[[], Result]:
        """Like `ask`, but it returns at once, with a function that waits for the result."""
        started = self.then(_noting, work, *arguments).kept()

        def wait() -> Result:
            result, notes = started.get()
            for note in notes:
                warnings.warn(note, stacklevel=3)
            return result

        return wait


@dataclass(frozen=True, eq=False)
class Parts(Generic[Value]):
    """A value for each partition. `tasks` may also be a collection's `to_delayed()`."""

    tasks: Sequence[Any]

    @classmethod
    def of(cls, values: Sequence[Value]) -> "Parts[Value]":
        return cls([_Box(value) for value in values])

    def __len__(self) -> int:
        return len(self.tasks)

    def map(self, work: Callable[..., Result], *arguments: Any) -> "Parts[Result]":
        """work(part, *arguments) for each part. An argument may be remote, or have a part for each partition."""
        columns = [each.tasks if isinstance(each, Parts) else [_as_task(each)] * len(self) for each in arguments]
        return Parts([_task(work, row) for row in zip(self.tasks, *columns, strict=True)])

    def kept(self) -> "Parts[Value]":
        return Parts(dask.persist(*self.tasks, optimize_graph=False))

    def sum(self) -> Remote[Value]:
        """Tuples and lists add item by item."""
        return self.combine(_add_all)

    def combine(self, merge: Callable[[list[Value]], Result]) -> Remote[Result]:
        """Merge neighbours a few at a time, in a tree whose shape depends only on the number of partitions."""
        tasks, is_first = list(self.tasks), True
        while is_first or len(tasks) > 1:
            groups = [tasks[start : start + _FAN_IN] for start in range(0, len(tasks), _FAN_IN)]
            tasks, is_first = [dask.delayed(_merge)(merge, is_first, *group) for group in groups], False
        return Remote(tasks[0])

    def get(self) -> list[Value]:
        """For small values only."""
        return self.map(lambda value: [value]).combine(lambda lists: [item for one in lists for item in one]).get()


def _as_task(argument: Any) -> Any:
    return argument.task if isinstance(argument, Remote) else _Box(argument)


def _task(work: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    return dask.delayed(_run, name=getattr(work, "__name__", "work").strip("_<>"))(_Box(work), *arguments)


def _run(work: _Box, *arguments: Any) -> _Box:
    result = work.value(*(each.value if isinstance(each, _Box) else each for each in arguments))
    return _Box(result, getattr(arguments[0], "bytes_added", 0) if isinstance(arguments[0], _Box) else 0)


def _merge(merge: Callable[[list[Any]], Any], is_first: bool, *boxes: _Box) -> _Box:
    added = sum(_count_bytes(box.value) if is_first else box.bytes_added for box in boxes)
    return _Box(merge([box.value for box in boxes]), added)


def _add_all(values: list[Any]) -> Any:
    if type(values[0]) in (tuple, list):
        return type(values[0])(_add_all(list(items)) for items in zip(*values, strict=True))
    return reduce(lambda total, value: total + value, values)


def _noting(value: Any, work: Callable[..., Result], *arguments: Any) -> tuple[Result, list[Warning]]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", WinnableWarning)
        result = work(value, *arguments)
    return result, [each.message for each in caught if isinstance(each.message, WinnableWarning)]


def _count_bytes(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return value.nbytes
    if isinstance(value, dict | tuple | list):
        return sum(map(_count_bytes, value.values() if isinstance(value, dict) else value))
    if hasattr(value, "__dataclass_fields__"):
        return _count_bytes(vars(value))
    return int(sizeof(value)) if hasattr(value, "dtypes") else sys.getsizeof(value)


def _compute(task: Any) -> _Box:
    try:
        client = distributed.get_client()
    except ValueError:
        return task.compute(optimize_graph=False)
    if dask.base.get_scheduler() != client.get:
        return task.compute(optimize_graph=False)
    return _result_of(client.compute(task, optimize_graph=False))


def _result_of(future: distributed.Future) -> Any:
    """Wait, though not for ever: with no worker left, Dask would."""
    last_seen = time.monotonic()
    try:
        while True:
            try:
                distributed.wait(future, timeout=1)
                return future.result()
            except TimeoutError:
                if future.done():
                    return future.result()
            if future.client.nthreads():
                last_seen = time.monotonic()
            elif time.monotonic() - last_seen > _SECONDS_WITHOUT_WORKERS:
                raise ClusterError(f"The cluster has had no worker for {_SECONDS_WITHOUT_WORKERS} s. Start some.")
    except LOSSES as error:
        raise ClusterError(
            f"The cluster lost a worker or its scheduler, and the work could not be done again ({error!r}). "
            "Nothing was changed. If workers ran out of memory, give them more, and then try again."
        ) from error
