import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"

os.environ.setdefault("MPLBACKEND", "Agg")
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
