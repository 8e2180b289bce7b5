"""How often the quoted profit's interval holds the true profit of the listed plan, over many simulated experiments.

python -m benchmarks.plan_coverage [REPEATS]

The model is a least-squares fit that does not shrink its scores, and outcomes are not adjusted, so that a run is quick.
"""

import sys
import warnings

import numpy as np
import pandas as pd

from benchmarks.harness import print_table
from winnable.decisions.constraints import Limits
from winnable.decisions.price_list import PriceList
from winnable.nuisance.fitting import Nuisances
from winnable.uplift.base import UpliftEstimator
from winnable.workflows.fit.evidence import measure_effects
from winnable.workflows.fit.holdout import hold_out
from winnable.workflows.fit.money import decide
from winnable.workflows.fit.roles import Roles
from winnable.workflows.fit.study import read_study

NEW_ROWS = 4_000
# Rows, features, treatments, the mean effect, its rise for a unit of one feature, the cost, the share affordable.
WORLDS = {
    "noise": (1_500, 5, 1, 0, 0, 0.05, None),
    "noise, four treatments": (2_000, 5, 4, 0, 0, 0.05, None),
    "the same for all": (1_500, 5, 1, 0.15, 0, 0.1, None),
    "weak differences": (1_500, 5, 1, 0.1, 0.15, 0.1, None),
    "small trial": (400, 5, 1, 0.2, 0.4, 0.1, None),
    "strong differences, 40 features": (2_000, 40, 1, 0.2, 0.5, 0.3, None),
    "two treatments and a budget": (3_000, 5, 2, 0.2, 0.3, 0.1, 0.2),
}


class LeastSquares(UpliftEstimator):
    def _fit(self, experiment, _seed):
        X = np.column_stack([np.ones(experiment.n_rows), *experiment.features.columns])
        arms = [experiment.arm == code for code in range(experiment.n_arms)]
        control, *treated = (np.linalg.lstsq(X[rows], experiment.y[rows])[0] for rows in arms)
        self.slopes_ = np.column_stack(treated) - control[:, None]

    def _predict(self, features):
        return self.slopes_[0] + np.column_stack(features.columns) @ self.slopes_[1:]

    def _check_learned(self):
        pass


def trial(seed, rows, n_features, n_treatments, effect, rise, cost, affordable, z=None):
    """With `z`, the estimated effect is moved to that many standard errors."""
    rng = np.random.default_rng(seed)
    X, arm = rng.normal(size=(rows + NEW_ROWS, n_features)), np.arange(rows) % (n_treatments + 1)
    truth = np.column_stack([np.zeros(len(X)), effect + rise * X[:, :n_treatments]])
    frame, y = pd.DataFrame(X).add_prefix("x"), truth[np.arange(rows), arm] + rng.normal(size=rows)
    if z is not None:
        y += arm * (z * 2 * y.std() / rows**0.5 - y[arm == 1].mean() + y[arm == 0].mean())
    prices, limits = PriceList.check(1, cost, None), Limits(affordable and affordable * cost * NEW_ROWS)
    roles = Roles("arm", "y", control=0, assignment="random", prices=prices, limits=limits, list_rows=NEW_ROWS)
    study, new = read_study(frame[:rows].assign(arm=arm, y=y), roles), frame[rows:]
    nuisances = Nuisances(study.experiment, None, None, study.experiment)
    model, splits = LeastSquares().fit_experiment(study.experiment, seed), hold_out(nuisances, LeastSquares(), seed, 1)
    decision = decide(study, nuisances, model, splits, measure_effects(study, nuisances, seed, 1), {})
    scores = model.predict_features(model.schema_.encode(new))
    offers = decision.rule.offers(scores, prices.read(new, model.arms_, model.outcome_))
    listed = decision.rule.actions(offers, rng.permutation(len(new))).arm
    earned, quoted = np.mean(truth[rows + np.arange(NEW_ROWS), listed] - cost * (listed > 0)), decision.money.best
    raw = np.where(scores.max(axis=1) > cost, scores.argmax(axis=1) + 1, 0)
    return {
        "covered": quoted.profit.lower <= earned <= quoted.profit.upper,
        "a profit is claimed": quoted.profit.lower > 0,
        "quoted profit": quoted.profit.value,
        "true profit": earned,
        "of raw scores, with no budget": np.mean(truth[rows + np.arange(NEW_ROWS), raw] - cost * (raw > 0)),
        "share listed": np.mean(listed > 0),
    }


def main():
    warnings.simplefilter("ignore")
    seeds = range(int(sys.argv[1]) if len(sys.argv) > 1 else 100)
    found = {name: pd.DataFrame([trial(seed, *world) for seed in seeds]).mean() for name, world in WORLDS.items()}
    print_table(f"Means of {len(seeds)} experiments", [{"world": name, **row.round(3)} for name, row in found.items()])
    shares = np.array([trial(seed, 1_500, 5, 1, 0, 0, 0, None, z=1.7)["share listed"] for seed in seeds])
    summary = {"mean share listed": shares.mean(), "median": np.median(shares), "over 90% in": np.mean(shares > 0.9)}
    print_table("A free treatment at z = 1.7", [summary])


if __name__ == "__main__":
    main()
