"""Speed and memory of AutoUplift and UpliftBoosting, beside EconML and UTBoost.

python -m benchmarks.auto_speed [peers] [hillstrom] [memory] [large]
"""

import resource
import sys
import warnings
from functools import partial

import numpy as np
from scipy.special import expit

import winnable as wn
from benchmarks.harness import THREADS, extra_bytes, print_table, real_experiment, rmse, timed


def campaign(rows, columns, treated_share=0.5, seed=0):
    rng = np.random.default_rng(seed)
    X, arm = rng.standard_normal((rows, columns), dtype=np.float32), (rng.random(rows) < treated_share).astype(np.int8)
    truth = 0.08 * (X[:, 3] > 0) + 0.04 * expit(2 * X[:, 4]) * (X[:, 5] > 0.5)
    y = rng.random(rows) < 0.85 * expit(-1.8 + 0.8 * X[:, 0] + 0.5 * X[:, 1] * X[:, 2]) + arm * truth
    return X, arm, y.astype(np.int8), truth


def fit(estimator, X, arm, y, **settings):
    return estimator(**{"random_state": 0, "n_jobs": THREADS} | settings).fit(X, y, treatment=arm)


def beside_peers():
    from benchmarks import accuracy_peers as peers

    X, arm, y, _ = campaign(50_000, 20)
    alike = {"n_estimators": 100, "max_depth": 3, "min_samples_leaf": 100, "subsample": 1.0, "early_stopping": False}
    pairs = {
        "AutoUplift, CausalForestDML": (
            partial(fit, wn.AutoUplift),
            partial(peers.econml_causal_forest, new=X[:10], n_jobs=THREADS),
        ),
        "UpliftBoosting, UTBoost: 100 trees of depth 3": (
            partial(fit, wn.UpliftBoosting, **alike),
            partial(peers.utboost, new=X[:10], n_threads=THREADS),
        ),
    }
    rows = []
    for name, calls in pairs.items():
        for call in calls:
            call(X[:1_000], arm[:1_000], y[:1_000])
        ours, theirs = (timed(partial(call, X, arm, y))[0] for call in calls)
        rows.append({"models": name, "our seconds": ours, "their seconds": theirs, "times faster": theirs / ours})
    print_table("50,000 x 20, with all checks and nuisance models", rows)


def hillstrom():
    table, roles = real_experiment("hillstrom")
    X, arm, rows = table[roles["features"]], table[roles["treatment"]], []
    for outcome in roles["outcomes"]:
        seconds, model = timed(partial(fit, wn.AutoUplift, X, arm, table[outcome], control=roles["control"]))
        nodes = sum(len(source.trees.left) for source in model.formula().sources if hasattr(source, "trees"))
        rows.append({"outcome": outcome, "seconds": seconds, "tree nodes": nodes})
    print_table("AutoUplift on Hillstrom", rows)


def memory():
    X, arm, y, _ = campaign(150_000, 220)
    seconds, extra = timed(lambda: extra_bytes(partial(fit, wn.AutoUplift, X, arm, y, n_jobs=8)))
    print_table("150,000 x 220, float32, 8 threads", [{"seconds": seconds, "extra over input": extra / X.nbytes}])


def large():
    X, arm, y, _ = campaign(14_000_000, 12, 0.85)
    seconds, model = timed(partial(fit, wn.AutoUplift, X, arm, y))
    new, _, _, truth = campaign(20_000, 12, seed=1)
    error = rmse(model.predict(new), truth)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024**2
    print_table("14,000,000 x 12", [{"seconds": seconds, "peak GiB of the process": peak, "error": error}])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    fit(wn.AutoUplift, *campaign(1_000, 6)[:3])
    parts = {"peers": beside_peers, "hillstrom": hillstrom, "memory": memory, "large": large}
    for part in sys.argv[1:] or parts:
        parts[part]()
