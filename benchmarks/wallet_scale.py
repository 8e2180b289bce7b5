"""A million customers fitted and scored by each wallet method, and how the time grows with rows and with terms.

Times are CPU seconds. Each run has a process of its own, so its peak memory includes the table and the libraries.
"""

import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd

from benchmarks.harness import print_table
from winnable import WalletModel, WinnableWarning

QUARTERS = [f"q{number}" for number in range(1, 5)]


def customers(rows, n_categorical):
    """Households with two numeric direct predictors, an indirect one, and columns of 99 categories each."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["size", "age", "distance"])
    for column in range(n_categorical):
        table[f"group{column}"] = pd.Categorical.from_codes(rng.integers(0, 99, rows), [f"g{n}" for n in range(99)])
    rate = np.exp(0.8 * table["size"] + rng.normal(0, 0.7, rows)) * rng.beta(1.2, 1.8 * np.exp(0.3 * table["distance"]))
    return table.assign(**{name: rng.gamma(2.5 * rng.poisson(2 * rate), 4) for name in QUARTERS})


def fit_and_score(method, rows, n_categorical):
    warnings.simplefilter("ignore", WinnableWarning)
    table = customers(rows, n_categorical)
    direct = [name for name in table if name not in ("distance", *QUARTERS)]
    model = WalletModel(direct, {name: ["distance"] for name in QUARTERS}, average_share=0.4, method=method)
    start = time.process_time()
    model.fit(table).predict_table(table)
    return time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(method, rows, n_categorical=0):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        seconds, peak = pool.submit(fit_and_score, method, rows, n_categorical).result()
    return {"method": method, "rows": rows, "terms": 4 + 98 * n_categorical, "seconds": seconds, "peak MiB": peak}


def main():
    methods = ("purchases", "gaussian")
    print_table("Rows", [measure(method, rows) for method in methods for rows in (100_000, 1_000_000)])
    print_table("Terms", [measure("purchases", 20_000, columns) for columns in (5, 10, 20)])


if __name__ == "__main__":
    main()
