"""How far the seed moves the p-value for targeting, on a small trial with the default model.

python -m benchmarks.verdict [real|simulated] [SEEDS]

The real trial shows no difference between patients. The simulated one is on the edge of showing one, which is the
harder case: a small p-value moves by a larger factor.
"""

import sys
import time
import warnings

import numpy as np
import pandas as pd

import winnable as wn
from benchmarks.harness import print_table, real_experiment

PATIENTS = 1_151


def real():
    table, roles = real_experiment("actg175")
    table = table[table["arms"] <= 1]
    return table[roles["features"]].assign(arm=table["arms"], y=table["cd420"])


def simulated():
    rng = np.random.default_rng(0)
    X, arm = rng.normal(size=(PATIENTS, 10)), rng.integers(2, size=PATIENTS)
    y = 0.7 * X[:, 0] + 0.4 * X[:, 1] + arm * (0.3 + 0.28 * X[:, 2]) + rng.normal(size=PATIENTS)
    return pd.DataFrame(X).add_prefix("x").assign(arm=arm, y=y)


if __name__ == "__main__":
    warnings.simplefilter("ignore", wn.WinnableWarning)
    name = sys.argv[1] if sys.argv[1:] else "simulated"
    table, rows = {"real": real, "simulated": simulated}[name](), []
    for seed in range(int(sys.argv[2]) if sys.argv[2:] else 20):
        start = time.process_time()
        found = wn.analyze(table, treatment="arm", outcome="y", random_state=seed).summary()
        rows.append({"seed": seed, "p": found["arms"]["1"]["auuc_p_value"], "splits": found["holdout"]["splits"]})
        print(rows[-1], f"{time.process_time() - start:.0f} s", file=sys.stderr, flush=True)
    print_table(f"The {name} trial: {len(table):,} patients", rows)
    p_values = [row["p"] for row in rows]
    print(f"\nThe largest p-value is {max(p_values) / min(p_values):.2f} times the smallest.")
