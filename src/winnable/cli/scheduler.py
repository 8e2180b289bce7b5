"""`--scheduler`: the one door from the commands to a Dask cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from winnable.errors import InputError


@contextmanager
def cluster_at(address: str | None) -> Iterator[Any]:
    """`winnable.cluster.commands`, connected, or None without an address."""
    if address is None:
        yield None
        return
    if not (find_spec("dask") and find_spec("distributed")):
        raise InputError("--scheduler needs Dask. Install it with: pip install 'winnable[dask]'")
    from winnable.cluster.connection import connected

    with connected(address):
        from winnable.cluster import commands

        yield commands
