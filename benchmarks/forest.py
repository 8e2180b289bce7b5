"""The forest beside YDF's uplift forest and LightGBM's random-forest mode, on one fixed workload.

python -m benchmarks.forest [--skip-ydf]
"""

import sys

import lightgbm
import numpy as np
import pandas as pd
from scipy.special import expit

import winnable as wn
from benchmarks.harness import THREADS, print_table, rmse, timed

ROWS, COLUMNS = 200_000, 20
TREES, DEPTH, ROWS_A_LEAF, FEATURES_A_SPLIT, ROW_SHARE = 100, 8, 100, 5, 0.63


def simulate(rows, columns, seed):
    """Slightly fewer treated than controls, since YDF flips the sign when the treated arm is the larger."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns)).astype(np.float32)
    control = expit(-1.2 + 0.7 * x[:, 0] - 0.4 * x[:, 1] * x[:, 2])
    treated = np.clip(control + 0.1 * (x[:, 3] > 0.3) + 0.05 * np.tanh(x[:, 4]) - 0.03, 0, 1)
    arm = (rng.random(rows) < 0.49).astype(int)
    y = (rng.random(rows) < np.where(arm, treated, control)).astype(int)
    return pd.DataFrame(x, columns=[f"x{index}" for index in range(columns)]), y, arm, treated - control


def our_forest(**changes):
    settings = {
        "n_estimators": TREES,
        "max_depth": DEPTH,
        "min_samples_leaf": ROWS_A_LEAF,
        "max_features": FEATURES_A_SPLIT,
        "max_samples": ROW_SHARE,
        "n_jobs": THREADS,
    }
    return wn.UpliftForest(assignment="random", random_state=0, **settings | changes)


def fit_lightgbm(X, y):
    """It has no uplift criterion, so it grows ordinary trees of the same size on the outcome."""
    return lightgbm.LGBMClassifier(
        boosting_type="rf",
        n_estimators=TREES,
        max_depth=DEPTH,
        num_leaves=2**DEPTH,
        min_child_samples=ROWS_A_LEAF,
        feature_fraction_bynode=FEATURES_A_SPLIT / COLUMNS,
        subsample=ROW_SHARE,
        subsample_freq=1,
        n_jobs=THREADS,
        verbose=-1,
    ).fit(X, y)


def fit_ydf(X, y, arm):
    import ydf

    return ydf.RandomForestLearner(
        label="y",
        uplift_treatment="arm",
        task=ydf.Task.CATEGORICAL_UPLIFT,
        num_trees=TREES,
        max_depth=DEPTH + 1,  # it counts the root as depth 1
        min_examples=ROWS_A_LEAF,
        num_candidate_attributes=FEATURES_A_SPLIT,
        bootstrap_size_ratio=ROW_SHARE,
        sampling_with_replacement=False,
        compute_oob_performances=False,
        num_threads=THREADS,
    ).train(X.assign(y=y, arm=arm), verbose=0)


def main():
    X, y, arm, _ = simulate(ROWS, COLUMNS, seed=0)
    new, _, _, truth = simulate(ROWS, COLUMNS, seed=1)
    our_forest().fit(X, y, treatment=arm).predict(new)

    def measure(name, fit, predict, repeats=5):
        fit_seconds, model = timed(fit, repeats)
        predict_seconds, uplift = timed(lambda: predict(model), min(repeats, 3))
        error = rmse(uplift, truth) if uplift.ndim == 1 else "not uplift"
        return {"model": name, "fit, s": fit_seconds, "predict, s": predict_seconds, "uplift error": error}

    peers = {"LightGBM": measure("LightGBM", lambda: fit_lightgbm(X, y), lambda model: model.predict_proba(new), 3)}
    if "--skip-ydf" not in sys.argv:
        peers["YDF"] = measure("YDF", lambda: fit_ydf(X, y, arm), lambda model: model.predict(new), 1)
    variants = {
        "winnable": {},
        "winnable, not honest": {"honest": False},
        "winnable, kl, not honest": {"criterion": "kl", "honest": False},
        "winnable, one thread": {"n_jobs": 1},
    }
    rows = [
        measure(name, lambda c=changes: our_forest(**c).fit(X, y, treatment=arm), lambda model: model.predict(new))
        for name, changes in variants.items()
    ]
    rows += peers.values()
    for row in rows:
        row |= {f"fit, times faster than {name}": peer["fit, s"] / row["fit, s"] for name, peer in peers.items()}
        row["predict, times faster than LightGBM"] = peers["LightGBM"]["predict, s"] / row["predict, s"]
    print_table(f"Forest: {ROWS:,} x {COLUMNS}, {TREES} trees of depth {DEPTH}, {THREADS} threads", rows)


if __name__ == "__main__":
    main()
