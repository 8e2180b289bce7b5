import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"

os.environ.setdefault("MPLBACKEND", "Agg")
# MLflow would otherwise report its use over the network.
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
# Test processes run side by side, and idle BLAS threads would spin against each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")


def _unavailable(reason):
    if os.environ.get("CI"):
        pytest.fail(f"{reason}, and CI skips nothing")
    pytest.skip(reason)


@pytest.fixture(scope="session")
def unavailable():
    """Call with a reason when something outside the repository is missing: it skips, but fails in CI."""
    return _unavailable


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        _unavailable("../shared, with the real data, is not here")
    return SHARED


@pytest.fixture(scope="session")
def postgres_port(unavailable):
    """A server of our own, on a free loopback port, where only `analyst` needs a password. It cannot run as root."""
    programs = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if not programs:
        unavailable("PostgreSQL is not installed")
    user = "postgres" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder, closing(socket.socket()) as probe:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [programs[-1].with_name(program), "-D", f"{folder}/data", *arguments]
            subprocess.run(command, check=True, user=user, cwd=folder, stdout=subprocess.DEVNULL)

        run("initdb", "--no-sync", "--auth=trust", "--username=tester", "--encoding=UTF8", "--locale=C")
        rules = Path(folder, "data", "pg_hba.conf")
        rules.write_text("host all analyst 127.0.0.1/32 scram-sha-256\n" + rules.read_text())
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        settings = f"-h 127.0.0.1 -p {port} -k '' -F -c timezone=America/New_York -c statement_timeout=120s"
        run("pg_ctl", "start", "--wait", "--log", f"{folder}/log", "-o", settings)
        try:
            yield port
        finally:
            run("pg_ctl", "stop", "--mode=immediate")
