"""Run every benchmark, or those named, and record versions, hardware and each one's peak memory.

python -m benchmarks [NAME ...] > results.md

Run it on an otherwise idle machine. All of it takes about an hour on two cores.
"""

import os
import platform
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path

import psutil
from joblib import cpu_count

from benchmarks.harness import print_table

PACKAGES = "winnable numpy numba scikit-learn dask causalml econml lightgbm statsmodels stochtree utboost ydf".split()  # noqa: SIM905
NAMES = sorted(path.stem for path in Path(__file__).parent.glob("[a-z]*.py") if "__main__" in path.read_text("utf-8"))


def describe_machine():
    hardware = {
        "system": f"{platform.system()} {platform.machine()}",
        "cores": cpu_count(),
        "memory, GiB": psutil.virtual_memory().total / 1024**3,
        "Python": platform.python_version(),
    }
    print_table("Machine", [hardware])
    print_table("Versions", [{name: version(name) for name in PACKAGES}])


def run(name):
    """In a process of its own, so that its peak memory is its own."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", f"benchmarks.{name}"])
    _, status, usage = os.wait4(process.pid, 0)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    seconds = time.perf_counter() - start
    return {"benchmark": name, "seconds": seconds, "peak GiB, peers included": peak / 1024**3, "passed": not status}


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(NAMES):
        raise SystemExit(f"No benchmark is called {', '.join(sorted(unknown))}. They are {', '.join(NAMES)}.")
    describe_machine()
    runs = [run(name) for name in sys.argv[1:] or NAMES]
    print_table("Runs", runs)
    sys.exit(not all(each["passed"] for each in runs))
