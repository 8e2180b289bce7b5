"""Tables and a quick model for tests of whole jobs."""

import json

import numpy as np
import pandas as pd
from tables import step_experiment

from winnable.uplift.base import UpliftEstimator

AB = ("--treatment", "arm", "--outcome", "y")
TREE = ("--model", "tree")


def step_table(rows, **options):
    X, y, arm, _ = step_experiment(rows, **options)
    return X.round(4).assign(arm=arm, y=y)


def censored_trial(rows=600, seed=0):
    """Survival to time 1 is exp(-1) in the control and exp(-1/2) under the drug. A third are censored before it."""
    rng = np.random.default_rng(seed)
    arm = rng.integers(0, 2, rows)
    death, lost = rng.exponential(1 + arm), rng.exponential(1.5, rows)
    return pd.DataFrame(
        {
            "age": rng.integers(40, 80, rows),
            "arm": arm,
            "t": np.minimum(death, lost),
            "died": (death < lost).astype(int),
        }
    )


def confounded_table(rows=3000, seed=0):
    """`need` raises both the chance of treatment and the outcome. The true effect is 1, and the raw gap about 2.7."""
    rng = np.random.default_rng(seed)
    need = rng.normal(size=rows)
    chance = 1 / (1 + np.exp(-need))
    arm = (rng.random(rows) < chance).astype(int)
    return pd.DataFrame({"need": need, "chance": chance, "arm": arm, "y": 2 * need + arm + rng.normal(size=rows)})


def saved(table, folder, name="data.csv", **options):
    table.to_csv(folder / name, index=False, **options)
    return folder / name


def summary_in(folder):
    def refuse(constant):
        raise ValueError(f"{constant} is not JSON")

    return json.loads((folder / "summary.json").read_text(encoding="utf-8"), parse_constant=refuse)


class LinearUplift(UpliftEstimator):
    """Uplift in proportion to each feature's covariance with outcome times arm. It chases noise, and is instant."""

    def __init__(self, gain=4.0):
        self.gain = gain

    def _fit(self, experiment, seed):
        signal = (experiment.y - experiment.y.mean()) * (experiment.arm - experiment.arm.mean())
        self.slopes_ = self.gain * signal @ np.column_stack(experiment.features.columns) / experiment.n_rows

    def _predict(self, features):
        return (np.column_stack(features.columns) @ self.slopes_)[:, None]

    def _check_learned(self):
        pass
