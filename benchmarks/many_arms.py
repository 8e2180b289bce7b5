"""The CPU time of `winnable evaluate`, with prices and its report, as arms and scores grow to their limits.

python -m benchmarks.many_arms
"""

import time
import warnings

import numpy as np
import pandas as pd

from benchmarks.harness import print_table
from winnable.decisions.price_list import PriceList
from winnable.report.analysis import Analysis
from winnable.workflows.fit.evaluate import evaluate_table
from winnable.workflows.fit.roles import Roles

ROWS = 5_000


def seconds(n_arms, n_scores):
    rng = np.random.default_rng(0)
    scores = pd.DataFrame(rng.normal(size=(ROWS, n_scores))).add_prefix("score")
    arm = rng.integers(n_arms, size=ROWS)
    table = scores.assign(arm=arm, y=(arm > 0) * scores["score0"] * 0.5 + rng.normal(size=ROWS))
    roles = Roles("arm", "y", control=0, scores=list(scores), prices=PriceList.check(1, 0.1, None))
    start = time.process_time()
    analysis = Analysis(evaluate_table(table, roles, 0, 1))
    middle = time.process_time()
    analysis.files()
    return middle - start, time.process_time() - middle


def main():
    warnings.simplefilter("ignore")
    seconds(2, 1)  # imports
    rows = []
    for n_arms, n_scores in ((6, 5), (6, 20), (50, 5), (50, 20)):
        analysis, report = seconds(n_arms, n_scores)
        times = {"analysis, s": analysis, "report, s": report}
        each = 1000 * (analysis + report) / ((n_arms - 1) * n_scores)
        rows.append({"arms": n_arms, "scores": n_scores, **times, "ms a treatment and score": each})
    print_table(f"evaluate on {ROWS:,} rows", rows)


if __name__ == "__main__":
    main()
