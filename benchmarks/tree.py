"""One tree against causalml's, on the same rows. Run: python -m benchmarks.tree [ROWS]"""

import sys

import numpy as np
from causalml.inference.tree import UpliftTreeClassifier

import winnable as wn
from benchmarks.harness import THREADS, print_table, rmse, timed

COLUMNS = 20
SIZE = {"max_depth": 6, "min_samples_leaf": 200}


def simulate(rows, seed):
    rng = np.random.default_rng(seed)
    X, arm = rng.normal(size=(rows, COLUMNS)).astype(np.float32), rng.integers(2, size=rows)
    truth = 0.1 * (X[:, 0] > 0) - 0.08 * (X[:, 1] > 0.5) + 0.06 * (X[:, 0] * X[:, 2] > 0)
    return X, (rng.random(rows) < 0.25 + 0.1 * (X[:, 3] > 0) + arm * truth).astype(int), arm, truth


def main(rows):
    (X, y, arm, _), (new_X, _, _, truth) = simulate(rows, 0), simulate(50_000, 1)
    labels = np.where(arm, "treated", "control")
    peer = UpliftTreeClassifier(control_name="control", evaluationFunction="KL", random_state=0, **SIZE)
    peer_seconds, _ = timed(lambda: peer.fit(X, labels, y))
    by_arm = np.asarray(peer.predict(new_X))
    results = {"causalml, kl": (peer_seconds, by_arm[:, 1] - by_arm[:, 0])}
    ours = {
        "winnable, the same settings": wn.UpliftTree("kl", gain_ratio=True, honest=False, prune=None, **SIZE),
        "winnable, defaults (honest and pruned)": wn.UpliftTree(),
    }
    for name, model in ours.items():
        model.set_params(random_state=0, n_jobs=THREADS)
        seconds, _ = timed(lambda model=model: model.fit(X, y, treatment=arm), repeats=3)
        results[name] = (seconds, model.predict(new_X))
    print_table(
        f"One tree, {rows:,} x {COLUMNS}",
        [
            {
                "tree": name,
                "fit, s": seconds,
                "times faster": peer_seconds / seconds,
                "error in uplift (RMSE)": rmse(uplift, truth),
            }
            for name, (seconds, uplift) in results.items()
        ],
    )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 500_000)
