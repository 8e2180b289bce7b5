"""The CPU time of `analyze`, and of the default model alone, on wide and many-armed tables over that on a tall one.

python -m benchmarks.shapes [analyze] [model]
"""

import sys
import time
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

import winnable as wn
from benchmarks.harness import THREADS, print_table

SHAPES = {"40,000 x 20": (40_000, 20, 2), "400 x 2,000": (400, 2_000, 2), "5,000 x 20, 50 arms": (5_000, 20, 50)}


def experiment(rows, columns, arms):
    rng = np.random.default_rng(0)
    X, arm = rng.normal(size=(rows, columns)), rng.permutation(rows) % arms
    bought = rng.random(rows) < expit(-1 + 0.8 * X[:, 0] + 0.5 * X[:, 1] * X[:, 2] + 0.6 * (arm > 0) * (X[:, 3] > 0))
    return pd.DataFrame(X).add_prefix("x").assign(arm=arm, bought=bought)


def analyze(table):
    wn.analyze(table, treatment="arm", outcome="bought", control=0, n_jobs=THREADS)


def model(table):
    wn.AutoUplift(control=0, assignment="random", random_state=0, n_jobs=THREADS).fit(table, "bought", treatment="arm")


def cpu_seconds(job, table):
    start = time.process_time()
    job(table)
    return time.process_time() - start


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[1:] or ("analyze", "model"):
        job = {"analyze": analyze, "model": model}[name]
        job(experiment(300, 4, 2))
        seconds = {shape: cpu_seconds(job, experiment(*size)) for shape, size in SHAPES.items()}
        tall = seconds["40,000 x 20"]
        print_table(name, [{"table": shape, "CPU s": own, "ratio": own / tall} for shape, own in seconds.items()])
