"""`--scheduler`: the one door from the commands to a Dask cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

from winnable.errors import missing_extra

if TYPE_CHECKING:
    from winnable.backend import Backend


@contextmanager
def backend_at(address: str | None) -> Iterator["Backend"]:
    """The cluster at this address, connected, or the local backend without one."""
    from winnable.backend import LOCAL

    if address is None:
        yield LOCAL
        return
    if not (find_spec("dask") and find_spec("distributed")):
        raise missing_extra("--scheduler", "dask")
    from winnable.cluster.backend import connected

    with connected(address) as backend:
        yield backend
