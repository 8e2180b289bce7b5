"""What is left to gain in the tree engine: its use of memory bandwidth, and its share of a whole analysis.

python -m benchmarks.engine

Everything runs on one core.
"""

import cProfile
import os
import pstats
import time
from pathlib import Path

import numpy as np
import pandas as pd

import winnable as wn
from benchmarks.harness import print_table
from winnable.engine import histogram
from winnable.engine.jit import in_place_kernel
from winnable.engine.leaves import Responses
from winnable.uplift.forest.estimator import FOREST_BINS

# Far more than any cache holds.
ROWS, COLUMNS = 10_000_000, 20
SHAPES = {"tall": (40_000, 20, 2), "wide": (400, 2_000, 2), "many arms": (5_000, 20, 50)}


@in_place_kernel
def fill(sums, sample, features):
    histogram.fill_histogram(sums, sample, features, sums.shape[2])


def least_cpu_seconds(call):
    seconds = []
    for _ in range(5):
        start = time.process_time()
        call()
        seconds.append(time.process_time() - start)
    return min(seconds)


def bandwidth():
    """A pass over all rows must read each row of a tree's sample. The yardstick only reads the same bytes."""
    rng = np.random.default_rng(0)
    X_binned = rng.integers(FOREST_BINS, size=(ROWS, COLUMNS), dtype=np.uint8)
    responses = Responses.of(rng.integers(2, size=ROWS), None, rng.normal(size=ROWS))
    sample = histogram.sample_of(responses.entries(np.arange(ROWS, dtype=np.uint32)), X_binned)
    gigabytes, reading = sample.nbytes / 1e9, least_cpu_seconds(sample.max)
    seconds = {"reading alone": reading}
    for count in (1, 5, COLUMNS):
        sums, features = histogram.empty_histograms(count, FOREST_BINS, 2), np.arange(count, dtype=np.uint16)
        seconds[f"histograms of {count}"] = least_cpu_seconds(lambda s=sums, f=features: fill(s, sample, f))
    rows = [
        {"pass": name, "ns a row": own / ROWS * 1e9, "GB/s": gigabytes / own, "share of bandwidth": reading / own}
        for name, own in seconds.items()
    ]
    print_table(f"The histogram pass over {ROWS:,} x {COLUMNS}", rows)


def analyze(n_rows, n_columns, n_arms):
    rng = np.random.default_rng(0)
    x, arm = rng.normal(size=(n_rows, n_columns)), rng.integers(n_arms, size=n_rows)
    table = pd.DataFrame(x).add_prefix("x")
    table = table.assign(arm=arm, y=x[:, 0] + (arm > 0) * (x[:, 1] > 0) + rng.normal(size=n_rows))
    return wn.analyze(table, treatment="arm", outcome="y", control=0, random_state=0)


def share_of_analysis():
    analyze(1_000, 3, 2)
    rows, folder = [], str(Path(histogram.__file__).parent)
    for name, shape in SHAPES.items():
        profile = cProfile.Profile()
        profile.runcall(analyze, *shape)
        times = pstats.Stats(profile).stats
        total = sum(entry[2] for entry in times.values())
        engine = sum(entry[2] for (file, *_), entry in times.items() if file.startswith(folder))
        size = "{:,} x {:,}, {} arms".format(*shape)
        rows.append({"table": f"{name}: {size}", "seconds": total, "in the engine": engine, "share": engine / total})
    print_table("The engine's share of analyze, under the profiler", rows)


if __name__ == "__main__":
    # The profiler sees one thread, and winnable starts as many as the process has cores.
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    bandwidth()
    share_of_analysis()
