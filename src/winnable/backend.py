"""Where rows are kept and summed: the protocol, and its implementation in this process. Dask's is in `cluster`.

A method is written once against `Parts`: it maps a pure function over the partitions, and adds up the results. A table
in memory is a single partition. Work starts when it is asked for, and a value is freed when nothing refers to it.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Protocol, TypeVar

import pandas as pd

from winnable.threads import map_in_threads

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


class Parts(Protocol[Value_co]):
    """A value for each partition. They are always merged in the same order, so no sum depends on the workers."""

    @property
    def is_whole(self) -> bool:
        """Whether this is a table in this process's memory, in one piece."""

    def __len__(self) -> int: ...

    def map(self, work: Callable[..., Result], *arguments: Any) -> "Parts[Result]":
        """work(part, *arguments) for each part. An argument may be remote, or have a part for each partition."""

    def beside(self, values: Sequence[Item]) -> "Parts[Item]":
        """Small values, one for each of these partitions, to pass to `map`."""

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
        def work_on(index: int) -> Result:
            own = [each.values[index] if type(each) is LocalParts else each for each in arguments]
            return LocalValue(self.values[index]).ask(work, *own)

        return LocalParts([work_on(0)] if self.whole else map_in_threads(work_on, range(len(self)), None), self.whole)

    def beside(self, values: Sequence[Item]) -> Parts[Item]:
        return LocalParts(values, self.whole)

    def combine(self, merge: Callable[[list[Any]], Any], *then: Any) -> Remote[Any]:
        values = list(self.values)
        while len(values) > FAN_IN:
            values = [merge(group) for group in in_groups(values)]
        merged = LocalValue(merge(values))
        return merged.then(*then) if then else merged


class LocalBackend(Backend):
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


def whole(value: Item) -> Parts[Item]:
    """Rows in memory, as a single partition."""
    return LocalParts([value], whole=True)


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
