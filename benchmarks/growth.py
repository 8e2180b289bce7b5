"""How the cost of a fit grows when one side of the job grows ten times.

python -m benchmarks.growth [forest] [boosting] [auto]
"""

import sys
import time

import numpy as np
import pandas as pd

import winnable as wn
from benchmarks.harness import extra_bytes, print_table

BASE = {"rows": 20_000, "columns": 10, "trees": 20, "arms": 2, "categories": 1_000}
MODELS = {
    "forest": lambda trees: wn.UpliftForest(trees),
    "boosting": lambda trees: wn.UpliftBoosting(trees, early_stopping=False),
    "auto": lambda _trees: wn.AutoUplift(),
}


def simulate(rows, columns, arms, categories):
    """The last column holds the categories."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(rows, columns - 1))).add_prefix("x")
    X["shop"] = pd.Categorical(rng.permutation(rows) % categories).rename_categories("shop {}".format)
    arm = rng.integers(arms, size=rows)
    return X, (rng.random(rows) < 0.2 + 0.1 * (X["x1"] > 0) + 0.1 * (arm > 0) * (X["x0"] > 0)).astype(int), arm


def cost(name, trees, **shape):
    """CPU seconds on one thread, and extra bytes."""
    X, y, arm = simulate(**shape)
    model = MODELS[name](trees).set_params(control=0, n_jobs=1, random_state=0)
    start = time.process_time()
    model.fit(X, y, treatment=arm)
    return time.process_time() - start, extra_bytes(lambda: model.fit(X, y, treatment=arm))


def main():
    rows = []
    for name in sys.argv[1:] or MODELS:
        cost(name, **BASE | {"rows": 2_000})
        base_seconds, base_bytes = cost(name, **BASE)
        for side, size in BASE.items():
            if (name, side) != ("auto", "trees"):
                seconds, extra = cost(name, **BASE | {side: 10 * size})
                grown = {"model": name, "what grows": f"{side}, {size:,} to {10 * size:,}", "CPU seconds": seconds}
                rows.append(grown | {"times the time": seconds / base_seconds, "times the memory": extra / base_bytes})
    print_table("Ten times the job", rows)


if __name__ == "__main__":
    main()
