"""Where rows are kept and summed: the protocol, and its implementation in this process. Dask's is in `cluster`.

A method is written once against `Parts`: it maps a pure function over the partitions, and adds up the results. A table
in memory is a single partition. Work starts when it is asked for, and a value is freed when nothing refers to it.
"""

import math
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, Generic, Protocol, TypeVar

import pandas as pd

from winnable.errors import WinnableWarning, warn
from winnable.threads import map_in_threads, thread_count

Value_co = TypeVar("Value_co", covariant=True)
Item = TypeVar("Item")
Result = TypeVar("Result")


class Remote(Protocol[Value_co]):
    """One value, which may be on another machine."""

    def then(self, work: Callable[..., Result], *arguments: Any) -> "Remote[Result]":
        """work(this value, *arguments), left where it is computed. An argument may be remote too."""

    def get(self) -> Value_co:
        """Bring the value here."""

    def ask(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """`then` and `get`, with the work's warnings repeated here."""


class States(Protocol[Value_co]):
    """What `Parts.keep` keeps of each partition."""

    def map(self, work: Callable[..., Result], *arguments: Any) -> "Parts[Result]":
        """work(state, *arguments) for each state, which it may change. The arguments and the results are small."""

    def change(self, work: Callable[..., None], *arguments: Any) -> None:
        """As `map`, with no result. It may wait for the next `map`, which must come in the same run."""


class Parts(Protocol[Value_co]):
    """A value for each partition. They are always merged in the same order, so no sum depends on the workers."""

    @property
    def is_whole(self) -> bool:
        """Whether this is a table in this process's memory, in one piece."""

    def __len__(self) -> int: ...

    def map(self, work: Callable[..., Result], *arguments: Any) -> "Parts[Result]":
        """work(part, *arguments) for each part. An argument may be remote, or have a part for each partition."""

    def map_aloud(self, work: Callable[..., Result], *arguments: Any) -> "Parts[Result]":
        """As `map`, for random blocks of a table. It waits for them, and repeats each kind of warning once here."""

    def first(self) -> Remote[Value_co]: ...

    def exchange(
        self, count: int, merge: Callable[[list[Any]], Result], pick: Callable[..., Any], *arguments: Any
    ) -> "Parts[Result]":
        """A shuffle into `count` new parts. Part i merges pick(part, i, *arguments) of every present part."""

    def beside(self, values: Sequence[Item]) -> "Parts[Item]":
        """Small values, one for each of these partitions, to pass to `map`."""

    def keep(self, make: Callable[..., Any], arguments: Callable[[], Sequence[Any]]) -> Callable[..., Any]:
        """For many quick rounds, keep the state make(part, *arguments()) beside each part.

        Returns `run`, where run(work, *more) gives work(states, *more). States that are lost are made again and the
        work is repeated, so `arguments()` must describe them as the last finished run left them.
        """

    def combine(self, merge: Callable[[list[Any]], Any], *then: Any) -> Remote[Any]:
        """Merge the parts in order. `merge` may be given its own results. `then` is passed on to `Remote.then`."""

    def sum(self, *then: Any) -> Remote[Any]:
        """The total, in which tuples and lists add item by item."""
        return self.combine(add_all, *then)

    def get(self) -> list[Any]:
        """Every part, for small values only."""
        return self.map(lambda value: [value]).combine(lambda lists: [item for one in lists for item in one]).get()


class Backend(Protocol):
    """How rows get to where they are worked on."""

    def threads(self, n_jobs: int | None) -> int | None:
        """What one task may use, given what the user asked for."""

    def partitions(self, tables: Sequence[Any]) -> list[Parts[Any]]:
        """Each of some frames or series that are divided alike, as pandas partitions."""

    def scatter(self, batches: Iterable[pd.DataFrame], n_rows: int) -> Parts[pd.DataFrame]:
        """The partitions of a table that is read here, a batch at a time."""

    def map_rows(self, work: Callable[[pd.DataFrame], pd.DataFrame], table: Any) -> Any:
        """A frame of the table's own kind, for `work` that treats each row on its own. On Dask it is lazy."""

    def stream(
        self, work: Callable[[pd.DataFrame], Result], batches: Iterable[tuple[Item, pd.DataFrame]]
    ) -> Iterator[tuple[Item, Result]]:
        """The result for each batch's frame, in order, beside whatever came with that frame."""


@dataclass(frozen=True, eq=False)
class LocalValue(Remote[Value_co]):
    value: Value_co

    def then(self, work: Callable[..., Result], *arguments: Any) -> Remote[Result]:
        return LocalValue(self.ask(work, *arguments))

    def get(self) -> Value_co:
        return self.value

    def ask(self, work: Callable[..., Result], *arguments: Any) -> Result:
        return work(self.value, *[each.value if type(each) is LocalValue else each for each in arguments])


@dataclass(frozen=True, eq=False)
class LocalParts(Parts[Value_co]):
    values: Sequence[Value_co]
    whole: bool = False

    @property
    def is_whole(self) -> bool:
        return self.whole

    def __len__(self) -> int:
        return len(self.values)

    def map(self, work: Callable[..., Result], *arguments: Any) -> Parts[Result]:
        if self.whole:
            return LocalParts([self._work_on(work, arguments, 0)], whole=True)
        return LocalParts(map_in_threads(partial(self._work_on, work, arguments), range(len(self)), None))

    def map_aloud(self, work: Callable[..., Result], *arguments: Any) -> Parts[Result]:
        if len(self) == 1:
            return self.map(work, *arguments)
        results, messages = with_warnings(work, self.map, *arguments)
        repeat_warnings(messages, len(self))
        return results

    def _work_on(self, work: Callable[..., Result], arguments: Sequence[Any], index: int) -> Result:
        own = [each.values[index] if type(each) is LocalParts else each for each in arguments]
        return LocalValue(self.values[index]).ask(work, *own)

    def first(self) -> Remote[Value_co]:
        return LocalValue(self.values[0])

    def exchange(
        self, count: int, merge: Callable[[list[Any]], Result], pick: Callable[..., Any], *arguments: Any
    ) -> Parts[Result]:
        return LocalParts([merge(self.map(pick, index, *arguments).get()) for index in range(count)])

    def beside(self, values: Sequence[Item]) -> Parts[Item]:
        return LocalParts(values, self.whole)

    def keep(self, make: Callable[..., Any], arguments: Callable[[], Sequence[Any]]) -> Callable[..., Any]:
        return LocalValue(self.map(make, *arguments())).ask

    def change(self, work: Callable[..., None], *arguments: Any) -> None:
        self.map(work, *arguments)

    def combine(self, merge: Callable[[list[Any]], Any], *then: Any) -> Remote[Any]:
        values = list(self.values)
        while len(values) > FAN_IN:
            values = [merge(group) for group in in_groups(values)]
        merged = LocalValue(merge(values))
        return merged.then(*then) if then else merged


@dataclass(eq=False)
class Partitioned(Generic[Value_co]):
    """Rows in partitions, and a bounded random sample of them in one place. A table in memory is its own sample.

    A fit deletes `sample` once it has done with it, which frees the workers' memory.
    """

    parts: Parts[Value_co]
    sample: Remote[Value_co]
    n_rows: int

    @classmethod
    def whole(cls, value: Item, n_rows: int) -> "Partitioned[Item]":
        return Partitioned(whole(value), LocalValue(value), n_rows)

    def map(self, work: Callable[..., Result], *arguments: Any) -> "Partitioned[Result]":
        """The same work on each partition and on the sample. An argument may be `Partitioned` too."""
        parts = self.parts.map(work, *(each.parts if isinstance(each, Partitioned) else each for each in arguments))
        if parts.is_whole:
            return Partitioned(parts, parts.first(), self.n_rows)
        sampled = (each.sample if isinstance(each, Partitioned) else each for each in arguments)
        return Partitioned(parts, self.sample.then(work, *sampled), self.n_rows)

    def take_parts(self) -> Parts[Value_co]:
        """The partitions, which this then no longer keeps alive."""
        parts: Parts[Value_co] = vars(self).pop("parts")
        return parts

    def threads(self, n_jobs: int | None) -> int | None:
        """For work on one partition. Dask already runs a task on every core."""
        thread_count(n_jobs)
        return n_jobs if self.parts.is_whole else 1


class LocalBackend(Backend):
    def threads(self, n_jobs: int | None) -> int | None:
        return n_jobs

    def partitions(self, tables: Sequence[Any]) -> list[Parts[Any]]:
        return [whole(table) for table in tables]

    def scatter(self, batches: Iterable[pd.DataFrame], n_rows: int) -> Parts[pd.DataFrame]:  # noqa: ARG002
        return whole(stack_frames(list(batches)))

    def map_rows(self, work: Callable[[pd.DataFrame], pd.DataFrame], table: Any) -> Any:
        return work(table)

    def stream(
        self, work: Callable[[pd.DataFrame], Result], batches: Iterable[tuple[Item, pd.DataFrame]]
    ) -> Iterator[tuple[Item, Result]]:
        return ((item, work(frame)) for item, frame in batches)


LOCAL: Backend = LocalBackend()

# Parts are merged this many at a time, which bounds what one worker receives for a sum.
FAN_IN = 8


# A partition sends as many sums whatever its size, so a small one wastes time. A large one needs a large worker.
_FEWEST_ROWS_A_PARTITION, _MOST_ROWS_A_PARTITION = 500_000, 5_000_000
_USUAL_PARTITIONS = 16


def count_partitions(n_rows: int) -> int:
    """For rows that we divide ourselves. It ignores the workers, so that no result depends on their number."""
    usual = min(max(n_rows // _FEWEST_ROWS_A_PARTITION, 1), _USUAL_PARTITIONS)
    return max(usual, math.ceil(n_rows / _MOST_ROWS_A_PARTITION))


def whole(value: Item) -> Parts[Item]:
    """Rows in memory, as a single partition."""
    return LocalParts([value], whole=True)


def with_warnings(value: Any, work: Callable[..., Result], *arguments: Any) -> tuple[Result, list[str]]:
    """work(value, *arguments), and the messages of our warnings, which are not shown."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", WinnableWarning)
        result = work(value, *arguments)
    return result, [each.message.template for each in caught if isinstance(each.message, WinnableWarning)]


def repeat_warnings(messages: Sequence[str], n_blocks: int = 1) -> None:
    """Messages that differ only in their numbers are of one kind. Those numbers are of one block, and say so."""
    if n_blocks > 1:
        kinds = {re.sub(r"\d[\d,.]*( rows?)?", "", message): message for message in reversed(messages)}
        messages = [f"In one of {n_blocks} random blocks of the rows: {one}" for one in reversed(kinds.values())]
    for message in messages:
        warn(message)


def in_groups(items: Sequence[Item]) -> list[list[Item]]:
    return [list(items[start : start + FAN_IN]) for start in range(0, len(items), FAN_IN)]


def add_all(values: list[Any]) -> Any:
    if type(values[0]) in (tuple, list):
        return type(values[0])(add_all(list(items)) for items in zip(*values, strict=True))
    return reduce(lambda total, value: total + value, values)


def stack_frames(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """A categorical stays one, whichever levels each frame has."""
    frames = [frame for frame in frames if len(frame)] or frames[:1]
    joined = pd.concat(frames)
    categorical = [name for name, dtype in frames[0].dtypes.items() if isinstance(dtype, pd.CategoricalDtype)]
    return joined.astype(dict.fromkeys(categorical, "category"))
