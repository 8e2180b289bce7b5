"""Many quick rounds over the partitions, without the scheduler.

A round of tasks costs tens of milliseconds, which is more than counting a level of a tree in a million rows. So each
partition's state is kept in an actor, and one task leads many rounds by calling the workers directly.
"""

import asyncio
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import cloudpickle
import distributed
from distributed.utils import sync

from winnable.backend import LocalParts, Parts, Result


class StateLostError(Exception):
    """A partition's state is gone, or has not had exactly the rounds that the others have had."""


class Keeper:
    """The actor. Dask neither moves it nor spills it to disk."""

    def __init__(self, state: Any) -> None:
        self._state, self._n_rounds = state, 0

    async def answer(self, number: int, call: bytes) -> bytes:
        # Dask runs a leader again if it loses its worker, by when the other states have moved on.
        if number != self._n_rounds:
            raise StateLostError
        self._n_rounds += 1
        # A plain method would run on the one thread that all of a worker's actors share.
        return await asyncio.get_running_loop().run_in_executor(distributed.get_worker().executor, self._work, call)

    def _work(self, call: bytes) -> bytes:
        results = [work(self._state, *arguments) for work, arguments in pickle.loads(call)]
        return pickle.dumps(results[-1], protocol=5)


@dataclass(eq=False)
class _KeptParts:
    """The states as their leader sees them: each one's key, and its worker's address."""

    places: Sequence[tuple[Any, str]]
    n_rounds: int
    worker: distributed.Worker
    waiting: list[tuple[Callable[..., Any], tuple[Any, ...]]] = field(default_factory=list)

    def change(self, work: Callable[..., None], *arguments: Any) -> None:
        self.waiting.append((work, arguments))

    def map(self, work: Callable[..., Result], *arguments: Any) -> Parts[Result]:
        answers = sync(self.worker.loop, self._ask_all, cloudpickle.dumps([*self.waiting, (work, arguments)]))
        self.n_rounds, self.waiting = self.n_rounds + 1, []
        return LocalParts(list(map(pickle.loads, answers)))

    async def _ask_all(self, call: bytes) -> list[bytes]:
        return await asyncio.gather(*(self._ask(key, address, call) for key, address in self.places))

    async def _ask(self, key: Any, address: str, call: bytes) -> bytes:
        if isinstance(own := self.worker.state.actors.get(key), Keeper):
            return await own.answer(self.n_rounds, call)
        # This is what an `Actor` sends. On a worker, though, that would wait for ever for a peer that has died.
        try:
            reply = await self.worker.rpc(address).actor_execute(
                actor=key, function="answer", args=[self.n_rounds, call]
            )
        except (OSError, KeyError) as error:
            raise StateLostError from error
        if reply["status"] != "OK":
            raise reply["exception"]
        return reply["result"]


def lead(
    places: Sequence[tuple[Any, str]], n_rounds: int, work: Callable[..., Result], *arguments: Any
) -> tuple[Result, int] | None:
    """The result, and the number of rounds so far. None if a state was lost."""
    # The leader mostly waits, and its thread is needed for the partitions of its own worker.
    distributed.secede()
    states = _KeptParts(places, n_rounds, distributed.get_worker())
    try:
        return work(states, *arguments), states.n_rounds
    except StateLostError:
        return None
