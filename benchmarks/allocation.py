"""The time that `allocate` takes, as a ratio to NumPy's argsort of the same numbers. The target is 10 at most."""

import numpy as np

from benchmarks.harness import print_table, timed
from winnable import allocate

ROWS = 5_000_000


def main():
    rng = np.random.default_rng(0)
    uplift, value = rng.normal(0.03, 0.04, (ROWS, 3)) * [1, 1.5, 2.5], rng.lognormal(4, 0.5, ROWS)
    by_arm, by_row = np.array([0.3, 1.1, 2.9]), rng.lognormal(0, 1, (ROWS, 3))
    budget = 0.4 * ROWS
    for cost in (by_arm, by_row[:100]):
        allocate(uplift[:100], value=50, cost=cost, budget=10).path()

    def run(cost, **limits):
        return allocate(uplift, value=value, cost=cost, budget=budget, **limits)

    cases = {
        "budget": lambda: run(by_arm),
        "budget, and the whole path": lambda: run(by_arm).path(),
        "budget, costs by row": lambda: run(by_row),
        "budget and a cap on contacts": lambda: run(by_arm, max_contacts=ROWS // 5),
    }
    sorts = {
        "to argsort of all": timed(lambda: np.argsort(uplift, axis=None), repeats=2)[0],
        "to argsort of each row": timed(lambda: np.argsort(uplift, axis=1), repeats=2)[0],
    }
    rows = []
    for name, call in cases.items():
        seconds, _ = timed(call, repeats=2)
        rows.append({"job": name, "seconds": seconds, **{sort: seconds / time for sort, time in sorts.items()}})
    print_table(f"Allocation, {ROWS:,} rows and 3 treatments", rows)


if __name__ == "__main__":
    main()
