import dask
import pytest
from distributed import Client, LocalCluster


@pytest.fixture(autouse=True)
def _in_this_process():
    """The sums are the same under any scheduler, so only tests of the cluster itself pay for one."""
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture(scope="session")
def local_cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard": False}}
    # Otherwise a worker keeps calling one that was killed for 30 s.
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "5s"}),
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
    ):
        yield cluster


@pytest.fixture
def client(local_cluster, _in_this_process):
    with Client(local_cluster) as client:
        client.wait_for_workers(2, timeout=120)
        yield client
