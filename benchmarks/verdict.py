"""How far the seed moves the p-value for targeting, on one small real trial with the default model.

python -m benchmarks.verdict [SEEDS]
"""

import sys
import time
import warnings

import winnable as wn
from benchmarks.harness import print_table, real_experiment

if __name__ == "__main__":
    warnings.simplefilter("ignore", wn.WinnableWarning)
    table, roles = real_experiment("actg175")
    table, rows = table[table["arms"] <= 1], []
    for seed in range(int(sys.argv[1]) if len(sys.argv) > 1 else 20):
        start = time.process_time()
        found = wn.analyze(
            table, treatment="arms", outcome="cd420", features=roles["features"], random_state=seed
        ).summary()
        arm = found["arms"]["1"]
        rows.append(
            {"seed": seed, "p": arm["auuc_p_value"], "effect": arm["effect"], "splits": found["holdout"]["splits"]}
        )
        print(rows[-1], f"{time.process_time() - start:.0f} s", file=sys.stderr, flush=True)
    print_table(f"ACTG 175, arm 1 against 0: {len(table):,} patients", rows)
    p_values = [row["p"] for row in rows]
    print(f"\nThe largest p-value is {max(p_values) / min(p_values):.2f} times the smallest.")
