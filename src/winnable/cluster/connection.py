"""A command's link to a scheduler: reaching it, and dealing a file's rows to its workers."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import dask
import distributed
import pandas as pd

from winnable import __version__, progress
from winnable.cluster.parts import LOSSES, Parts
from winnable.cluster.tables import stack_frames
from winnable.errors import ClusterError

_SECONDS_TO_CONNECT = 4
_SECONDS_FOR_A_WORKER = 20
_MOST_ROWS_A_PARTITION = 5_000_000


@contextmanager
def connected(address: str) -> Iterator[None]:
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
            yield
        except LOSSES as error:
            raise ClusterError(f"The cluster lost a worker or its scheduler ({error!r}). Try again.") from error


def _check_workers(client: distributed.Client) -> None:
    def version() -> str | None:
        from importlib import import_module, util

        return import_module("winnable").__version__ if util.find_spec("winnable") else None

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


def deal(batches: Iterable[pd.DataFrame], n_rows: int) -> Parts[pd.DataFrame]:
    """Send a file's batches to the workers as they are read. Neighbours form a partition, at least one a thread."""
    client = distributed.get_client()
    threads = [worker for worker, count in sorted(client.nthreads().items()) for _ in range(count)]
    n_parts = len(threads) * math.ceil(n_rows / _MOST_ROWS_A_PARTITION / len(threads))
    sent: dict[int, list[distributed.Future]] = {}
    start = 0
    with progress.task("Sending rows to the workers", n_rows) as advance:
        for batch in batches:
            part = start * n_parts // n_rows
            sent.setdefault(part, []).extend(
                client.scatter([batch], workers=[threads[part % len(threads)]], hash=False)
            )
            start += len(batch)
            advance(len(batch))
    return Parts([dask.delayed(stack_frames)(futures) for futures in sent.values()])
