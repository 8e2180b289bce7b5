"""The uplift SVM's whole default fit against scikit-learn's LinearSVC on the same rows: time and memory."""

import sys
from functools import partial

import numpy as np
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits

import winnable as wn
from benchmarks.harness import THREADS, extra_bytes, print_table, timed

COLUMNS = 50


def campaign(rows, dtype):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, COLUMNS), dtype=dtype)
    treated = rng.integers(2, size=rows)
    chance = 0.3 + 0.1 * np.tanh(X[:, 0]) + treated * (0.02 + 0.1 * np.tanh(X[:, 1] - X[:, 2]))
    return X, (rng.random(rows) < chance).astype(int), treated


def compare(rows, dtype):
    X, y, treated = campaign(rows, dtype)
    ours = partial(wn.UpliftSVM(assignment="random", random_state=0).fit, X, y, treatment=treated)
    our_seconds, _ = timed(ours)
    their_seconds, _ = timed(partial(LinearSVC().fit, X, y == treated))
    return {
        "input": np.dtype(dtype).name,
        "UpliftSVM, s": our_seconds,
        "LinearSVC, s": their_seconds,
        "times faster": their_seconds / our_seconds,
        "extra memory / input": extra_bytes(ours) / X.nbytes,
    }


def main(rows=1_000_000):
    with threadpool_limits(THREADS):
        results = [compare(rows, dtype) for dtype in (np.float64, np.float32)]
    print_table(f"Uplift SVM, {rows:,} rows by {COLUMNS} columns", results)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
