"""What the benchmarks share: timing, memory, the real data, and tables."""

import json
import os
import runpy
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd

SHARED = Path(os.environ.get("WINNABLE_SHARED", Path(__file__).parent.parent.parent / "shared"))
THREADS = 2


def timed(call, repeats=1):
    """The shortest wall time of `repeats` calls, in seconds, and the last call's result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def extra_bytes(call):
    """The most memory that a call held at once in Python, NumPy and Numba, on top of what was there before."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def rmse(estimate, truth):
    return float(np.sqrt(np.mean((estimate - truth) ** 2)))


def yardstick_scenarios():
    return runpy.run_path(str(SHARED / "yardstick" / "scenarios.py"))["SCENARIOS"]


def real_table(name):
    path = SHARED / "data" / f"{name}.csv.gz"
    if not path.exists():
        raise SystemExit(f"{path} is missing. Set WINNABLE_SHARED to the folder that holds data/.")
    return pd.read_csv(path)


def real_experiment(name):
    """A table, and its treatment column, control label, outcomes and usable features."""
    return real_table(name), json.loads((SHARED / "data" / "columns.json").read_text())[name]


def print_table(title, rows):
    """Print dicts with the same keys as a Markdown table."""
    print(f"\n### {title}\n")
    for cells in (list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)):
        print("| " + " | ".join(_cell(value) for value in cells) + " |", flush=True)


def _cell(value):
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return f"{value:,}" if type(value) is int else str(value)
