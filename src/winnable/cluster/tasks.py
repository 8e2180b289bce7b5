"""Values that live on a cluster's workers, and pure functions of them. No other file submits a task.

A task's result depends on its arguments alone, and sums are taken in the order of the partitions. So Dask may run
any task again, anywhere, after a worker is lost, and the answer is the same to the last bit.
"""

import sys
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any
from uuid import uuid4

import distributed
import numpy as np
from dask.sizeof import sizeof

from winnable.backend import FAN_IN, Item, Parts, Remote, Result, Value_co, in_groups, repeat_warnings, with_warnings
from winnable.cluster.rounds import Keeper, lead
from winnable.errors import ClusterError

_SECONDS_WITHOUT_WORKERS = 60
# As often as Dask itself tries a task whose worker dies.
_ATTEMPTS = 4
LOSSES = (distributed.KilledWorker, distributed.CancelledError, distributed.comm.CommClosedError)


class _Box:
    """Keeps Dask from searching a value for tasks, and tells it the size, so that work goes to the rows."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __sizeof__(self) -> int:
        return _count_bytes(self.value)


@dataclass(frozen=True, eq=False)
class DaskValue(Remote[Value_co]):
    future: distributed.Future

    @classmethod
    def send(cls, client: distributed.Client, value: Item) -> "DaskValue[Item]":
        """A value that is sent once, for many tasks."""
        return DaskValue(*_submit(client, lambda same: same, [[_Box(value)]]))

    def then(self, work: Callable[..., Result], *arguments: Any) -> "DaskValue[Result]":
        return DaskValue(*_submit(self.future.client, work, [[self.future, *map(_as_argument, arguments)]]))

    def get(self) -> Value_co:
        return _result_of(self.future).value

    def ask(self, work: Callable[..., Result], *arguments: Any) -> Result:
        return self.start(work, *arguments)()

    def start(self, work: Callable[..., Result], *arguments: Any) -> Callable[[], Result]:
        """Like `ask`, but it returns at once, with a function that waits for the result."""
        started = self.then(with_warnings, work, *arguments)

        def wait() -> Result:
            result, caught = started.get()
            repeat_warnings(caught)
            return result

        return wait


@dataclass(frozen=True, eq=False)
class DaskParts(Parts[Value_co]):
    client: distributed.Client
    items: Sequence[Any]  # futures, or the boxes that `beside` makes

    @property
    def is_whole(self) -> bool:
        return False

    def __len__(self) -> int:
        return len(self.items)

    def map(self, work: Callable[..., Result], *arguments: Any) -> "DaskParts[Result]":
        return DaskParts(self.client, _submit(self.client, work, self.calls(arguments)))

    def calls(self, arguments: Sequence[Any]) -> list[tuple[Any, ...]]:
        """Each part, with its own arguments."""
        columns = [
            each.items if isinstance(each, DaskParts) else [_as_argument(each)] * len(self) for each in arguments
        ]
        return list(zip(self.items, *columns, strict=True))

    def map_aloud(self, work: Callable[..., Result], *arguments: Any) -> Parts[Result]:
        noted = self.map(with_warnings, work, *arguments)
        repeat_warnings([message for own in noted.map(itemgetter(1)).get() for message in own], len(self))
        return noted.map(itemgetter(0))

    def first(self) -> Remote[Value_co]:
        return DaskValue(self.items[0])

    def exchange(
        self, count: int, merge: Callable[[list[Any]], Result], pick: Callable[..., Any], *arguments: Any
    ) -> Parts[Result]:
        return self.merged([self.map(pick, index, *arguments).items for index in range(count)], merge)

    def beside(self, values: Sequence[Item]) -> Parts[Item]:
        return DaskParts(self.client, [_Box(value) for value in values])

    def keep(self, make: Callable[..., Any], arguments: Callable[[], Sequence[Any]]) -> Callable[..., Any]:
        return _Kept(self, make, arguments).run

    def merged(self, groups: Sequence[Sequence[Any]], merge: Callable[[list[Any]], Result]) -> "DaskParts[Result]":
        # Merging frees memory, so it goes ahead of the tasks that would make more to merge.
        return DaskParts(self.client, _submit(self.client, lambda *values: merge(list(values)), groups, priority=1))

    def combine(self, merge: Callable[[list[Any]], Any], *then: Any) -> Remote[Any]:
        parts: DaskParts[Any] = self
        while len(parts) > FAN_IN:
            parts = self.merged(in_groups(parts.items), merge)
        count, (finish, *arguments) = len(parts), then or (lambda merged: merged,)

        def merge_and_finish(*values: Any) -> Any:
            return finish(merge(list(values[:count])), *values[count:])

        call = [*parts.items, *map(_as_argument, arguments)]
        return DaskValue(*_submit(self.client, merge_and_finish, [call], priority=1))


class _Kept:
    """An actor for each partition. They live as long as this does."""

    def __init__(self, parts: DaskParts[Any], make: Callable[..., Any], arguments: Callable[[], Sequence[Any]]) -> None:
        self._parts, self._make, self._arguments = parts, make, arguments
        self._actors: list[distributed.Future] = []
        self._n_rounds = 0

    def run(self, work: Callable[..., Result], *arguments: Any) -> Result:
        client = self._parts.client
        for _ in range(_ATTEMPTS):
            are_there = self._actors and all(actor.status == "finished" for actor in self._actors)
            if not (are_there or self._start()):
                continue
            call = [_Box(each) for each in (self._places, self._n_rounds, work, *arguments)]
            (leader,) = _submit(client, lead, [call], workers=[self._places[0][1]], allow_other_workers=True)
            if outcome := _result_of(leader).value:
                result, self._n_rounds = outcome
                return result
            self._actors = []
        raise ClusterError(
            f"The workers lost each other {_ATTEMPTS} times in a row. Nothing was changed. Check that they can reach "
            "each other and have enough memory, and then try again."
        )

    def _start(self) -> bool:
        """Whether it got through without the loss of a worker."""
        client, make = self._parts.client, _Box(self._make)
        # Left to itself, Dask spreads actors evenly, wherever their rows are.
        homes = self._parts.map(lambda _: distributed.get_worker().address).get()
        actors = [
            client.submit(_Actor, make, list(call), actor=True, pure=False, workers=[home], allow_other_workers=True)
            for call, home in zip(self._parts.calls(self._arguments()), homes, strict=True)
        ]
        try:
            self._places = [(actor.key, _result_of(actor)._address) for actor in actors]
        except RuntimeError as error:
            # Dask does not make a lost actor again, and has no class for that error.
            if "Actor was lost" in str(error):
                return False
            raise
        self._actors, self._n_rounds = actors, 0
        return True


class _Actor(Keeper):
    def __init__(self, make: _Box, arguments: list[Any]) -> None:
        super().__init__(_run(make, arguments).value)


def _as_argument(argument: Any) -> Any:
    return argument.future if isinstance(argument, DaskValue) else _Box(argument)


def _submit(
    client: distributed.Client, work: Callable[..., Any], calls: Sequence[Sequence[Any]], **placing: Any
) -> list[distributed.Future]:
    """A task for each call's arguments. Its name is what the dashboard shows."""
    # Each call has a group of its own. Dask places the tasks of a large group without regard to where their rows are.
    group = f"{getattr(work, '__name__', 'work').strip('_<>')}-{uuid4().hex}"
    keys = [(group, index) for index in range(len(calls))]
    return client.map(_run, [_Box(work)] * len(calls), [list(call) for call in calls], key=keys, **placing)


def _run(work: _Box, arguments: list[Any]) -> _Box:
    return _Box(work.value(*(each.value if isinstance(each, _Box) else each for each in arguments)))


def _count_bytes(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return value.nbytes
    if isinstance(value, dict | tuple | list):
        return sum(map(_count_bytes, value.values() if isinstance(value, dict) else value))
    if hasattr(value, "__dataclass_fields__"):
        return _count_bytes(vars(value))
    return int(sizeof(value)) if hasattr(value, "dtypes") else sys.getsizeof(value)


def _result_of(future: distributed.Future) -> Any:
    """Wait, though not for ever: with no worker left, Dask would."""
    last_seen, done = time.monotonic(), threading.Event()
    try:
        # Dask's own timeouts raise errors whose tracebacks keep every caller's rows alive until garbage is collected.
        future.add_done_callback(lambda _: done.set())
        while not done.wait(1):
            if future.client.nthreads():
                last_seen = time.monotonic()
            elif time.monotonic() - last_seen > _SECONDS_WITHOUT_WORKERS:
                raise ClusterError(f"The cluster has had no worker for {_SECONDS_WITHOUT_WORKERS} s. Start some.")
        return future.result()
    except LOSSES as error:
        raise ClusterError(
            f"The cluster lost a worker or its scheduler, and the work could not be done again ({error!r}). "
            "Nothing was changed. If workers ran out of memory, give them more, and then try again."
        ) from error
