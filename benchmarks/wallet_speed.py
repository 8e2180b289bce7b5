"""Fitting time on 1,000,000 rows and 50 predictors, as a ratio to statsmodels' OLS on the same table."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
from threadpoolctl import threadpool_limits

from benchmarks.harness import THREADS, extra_bytes, print_table, timed
from winnable import LatentTargetModel, View, WalletModel, WinnableWarning

ROWS = 1_000_000
DIRECT, INDIRECT = ([f"{letter}{index}" for index in range(25)] for letter in "xy")


def customers(rows):
    """Three views, in logs (`s`) and in money (`spend`). The last is missing on 30% of rows."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({name: rng.normal(size=rows) for name in DIRECT + INDIRECT})
    target = table[DIRECT] @ rng.normal(0, 0.2, 25) + rng.normal(0, 0.5, rows)
    for view in range(3):
        logs = target + table[INDIRECT] @ rng.normal(0, 0.1, 25) + rng.normal(0, 0.5, rows)
        table[f"s{view}"] = logs.mask(rng.random(rows) < 0.3) if view == 2 else logs
        table[f"spend{view}"] = np.exp(table[f"s{view}"])
    return table


def models():
    for count in (1, 3):
        views = [View(f"s{view}", INDIRECT) for view in range(count)]
        spend = {f"spend{view}": INDIRECT for view in range(count)}
        yield count, LatentTargetModel(DIRECT, views)
        yield count, WalletModel(DIRECT, spend, average_share=0.15, method="gaussian")


def main():
    warnings.simplefilter("ignore", WinnableWarning)
    large, small = customers(ROWS), customers(ROWS // 10)
    predictors, rows = sm.add_constant(large[DIRECT + INDIRECT]), []
    with threadpool_limits(THREADS):
        ols, _ = timed(lambda: sm.OLS(large["s0"], predictors).fit())
        for views, model in models():
            seconds, tenth = (timed(partial(model.fit, table))[0] for table in (large, small))
            rows.append(
                {
                    "model": type(model).__name__,
                    "views": views,
                    "seconds": seconds,
                    "ratio to OLS": seconds / ols,
                    "ratio to a tenth of the rows": seconds / tenth,
                    "extra memory / table": extra_bytes(partial(model.fit, large)) / large.memory_usage().sum(),
                }
            )
    print_table(f"Fitting {ROWS:,} x 50, where statsmodels' OLS takes {ols:.2f} s", rows)


if __name__ == "__main__":
    main()
