"""The Dask backend, and a command's link to a scheduler."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import dask
import distributed
import pandas as pd
from dask.dataframe.dask_expr import new_collection
from dask.dataframe.dask_expr.io import FromPandas

from winnable import progress
from winnable._version import __version__
from winnable.backend import Backend, Item, LocalParts, Parts, Result, count_partitions, stack_frames
from winnable.cluster.tasks import LOSSES, DaskParts, DaskValue
from winnable.errors import ClusterError

_SECONDS_TO_CONNECT = 4
_SECONDS_FOR_A_WORKER = 20


class DaskBackend(Backend):
    """Works on the current `distributed.Client` or, without one, on this process's threads."""

    def threads(self, n_jobs: int | None) -> int | None:
        """Dask already runs a task on every core."""
        return 1 if n_jobs is None else n_jobs

    def partitions(self, tables: Sequence[Any]) -> list[Parts[Any]]:
        # Optimized one by one, columns of the same table could be divided differently.
        pieces = [_with_own_types(table).to_delayed(optimize_graph=len(tables) == 1) for table in tables]
        if (client := _current_client()) is None:
            return [LocalParts(values) for values in dask.compute(*pieces, optimize_graph=False)]
        futures = iter(client.compute([piece for own in pieces for piece in own], optimize_graph=False))
        return [DaskParts(client, [next(futures) for _ in own]) for own in pieces]

    def scatter(self, batches: Iterable[pd.DataFrame], n_rows: int) -> Parts[pd.DataFrame]:
        client = distributed.get_client()
        threads = [worker for worker, count in sorted(client.nthreads().items()) for _ in range(count)]
        n_parts = count_partitions(n_rows)
        sent: dict[int, list[distributed.Future]] = {}
        start = 0
        with progress.task("Sending rows to the workers", n_rows) as advance:
            for batch in batches:
                part = start * n_parts // max(n_rows, 1)
                sent.setdefault(part, []).extend(
                    client.scatter([batch], workers=[threads[part % len(threads)]], hash=False)
                )
                start += len(batch)
                advance(len(batch))
        return DaskParts[Any](client, []).merged(list(sent.values()), stack_frames)

    def map_rows(self, work: Callable[[pd.DataFrame], pd.DataFrame], table: Any) -> Any:
        """`work` is tried on no rows first, so that a mistake shows at once."""
        table = _with_own_types(table)
        no_rows = pd.DataFrame({name: pd.Series(dtype=dtype) for name, dtype in table.dtypes.items()})
        meta = work(no_rows).set_axis(table.index._meta)
        return table.map_partitions(_apply, dask.delayed([work], traverse=False), meta=meta)

    def stream(
        self, work: Callable[[pd.DataFrame], Result], batches: Iterable[tuple[Item, pd.DataFrame]]
    ) -> Iterator[tuple[Item, Result]]:
        """Only a few batches are under way at once."""
        client = distributed.get_client()
        sent_work, most = DaskValue.send(client, [work]), 2 * sum(client.nthreads().values())
        under_way: deque[tuple[Item, Callable[[], Any]]] = deque()
        for item, frame in batches:
            (sent,) = client.scatter([frame], hash=False)
            under_way.append((item, DaskValue[pd.DataFrame](sent).start(_apply, sent_work)))
            if len(under_way) > most:
                item, wait = under_way.popleft()
                yield item, wait()
        for item, wait in under_way:
            yield item, wait()


def _with_own_types(table: Any) -> Any:
    """`from_pandas` turns every column of objects into text: decimals, dates and booleans too. This undoes that."""
    expression = table.expr
    for source in table.expr.walk():
        if isinstance(source, FromPandas):
            as_given = source.substitute_parameters({"pyarrow_strings_enabled": False})
            expression = expression.substitute(source, as_given)
    return new_collection(expression)


def _apply(rows: pd.DataFrame, work: list[Callable[[pd.DataFrame], Result]]) -> Result:
    """The function comes in a list, since Dask would take a bare one for a task."""
    return work[0](rows)


def _current_client() -> distributed.Client | None:
    """None also where Dask has been told to use another scheduler."""
    try:
        client = distributed.get_client()
    except ValueError:
        return None
    return client if dask.base.get_scheduler() == client.get else None


@contextmanager
def connected(address: str) -> Iterator[Backend]:
    try:
        client = distributed.Client(address, timeout=_SECONDS_TO_CONNECT)
    except (OSError, ValueError, *LOSSES):
        raise ClusterError(
            f"No Dask scheduler answers at {address!r}. Check that it is running, and give --scheduler its address, "
            "such as tcp://127.0.0.1:8786."
        ) from None
    with client:
        _check_workers(client)
        try:
            yield DaskBackend()
        except LOSSES as error:
            raise ClusterError(f"The cluster lost a worker or its scheduler ({error!r}). Try again.") from error


def _check_workers(client: distributed.Client) -> None:
    def version() -> str | None:
        try:
            import winnable._version as installed
        except ImportError:
            return None
        return installed.__version__

    try:
        client.wait_for_workers(1, timeout=_SECONDS_FOR_A_WORKER)
    except TimeoutError:
        raise ClusterError("The scheduler has no workers. Start some with: dask worker ADDRESS") from None
    for worker, found in client.run(version).items():
        if found != __version__:
            raise ClusterError(
                f"The worker at {worker} has {f'winnable {found}' if found else 'no winnable'}. Install winnable[dask] "
                f"{__version__} on the scheduler and on every worker."
            )
