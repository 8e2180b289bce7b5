"""The true profit of the plan on new rows, as a share of the oracle's, and whether the quoted interval covers it.

python -m benchmarks.plans [--seeds N] [--econml] [--cache FOLDER]

Each yardstick scenario is tried at three costs: 20%, 50% and 80% of the mean uplift of the quarter who gain most.
"""

import argparse
import pickle
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import clone

import winnable as wn
from benchmarks.harness import print_table, yardstick_scenarios
from winnable.decisions.constraints import Limits
from winnable.decisions.price_list import PriceList
from winnable.nuisance.scores import doubly_robust_uplift
from winnable.workflows.fit.evidence import measure_effects
from winnable.workflows.fit.holdout import hold_out
from winnable.workflows.fit.job import judge_model
from winnable.workflows.fit.money import decide
from winnable.workflows.fit.roles import Roles
from winnable.workflows.fit.study import fit_study_nuisances, read_study

COSTS = (0.2, 0.5, 0.8)


def fit(train, model, seed):
    """The stages of `winnable fit` that do not depend on prices."""
    study = read_study(train.drop(columns="truth"), Roles("arm", "y", control=0, assignment="random"))
    nuisances = fit_study_nuisances(study, seed, 1)
    fitted = clone(model).fit_experiment(nuisances.training_rows(), seed)
    return study, nuisances, fitted, hold_out(nuisances, model, seed, 1)


def policy_forest(nuisances, new, cost):
    """EconML's policy forest, given the same doubly robust scores that winnable measures with."""
    from econml.policy import PolicyForest

    experiment = nuisances.experiment
    X, X_new = (np.nan_to_num(np.column_stack(rows.columns)) for rows in (experiment.features, new))
    gain = doubly_robust_uplift(experiment, nuisances.by_arm, 1) - cost
    forest = PolicyForest(n_estimators=30, max_depth=6, min_samples_leaf=20, n_jobs=1, random_state=0)
    return forest.fit(X, np.column_stack([np.zeros(len(gain)), gain])).predict(X_new) == 1


def trials(stages, test, with_econml):
    """For each cost: each way's share of the oracle's profit, and whether the quoted intervals hold the truth."""
    study, nuisances, model, splits = stages
    effects, new = measure_effects(study, nuisances, 0, 1), model.schema_.encode(test)
    truth, scores = test["truth"].to_numpy(), model.predict_features(new)
    gated = scores[:, 0]
    if not judge_model(nuisances.experiment, splits)[0].beats_random:
        gated = np.full(len(test), effects[0].estimate.value * effects[0].is_shown)

    def run_plan(cost, share_affordable=None):
        limits = Limits(share_affordable and share_affordable * cost * len(test))
        roles = replace(study.roles, prices=PriceList.check(1, cost, None), limits=limits, list_rows=len(test))
        decision = decide(replace(study, roles=roles), nuisances, model, splits, effects, {})
        offers = decision.rule.offers(scores, roles.prices.read(test, model.arms_, model.outcome_))
        listed = decision.rule.actions(offers, np.random.default_rng(0).permutation(len(test))).arm > 0
        quoted = decision.money.best.profit
        return listed, quoted.lower <= np.mean((truth - cost) * listed) <= quoted.upper

    for cost in np.multiply(COSTS, np.sort(truth)[-len(truth) // 4 :].mean()):
        listed, is_covered = run_plan(cost)
        ways = {"the plan": listed, "gate at 0.05": gated > cost, "raw scores": scores[:, 0] > cost}
        ways |= {"everybody": True, "nobody": False}
        if with_econml:
            ways["policy forest"] = policy_forest(nuisances, new, cost)
        oracle = np.maximum(truth - cost, 0).mean()
        shares = {name: np.mean((truth - cost) * treated) / oracle for name, treated in ways.items()}
        yield shares | {"covered": is_covered, "covered, with a budget": run_plan(cost, 0.2)[1]}


def cached(path, work):
    if path is not None and path.exists():
        return pickle.loads(path.read_bytes())
    result = work()
    if path is not None:
        path.write_bytes(pickle.dumps(result))
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--econml", action="store_true", help="adds EconML's policy forest, which is slow")
    parser.add_argument("--cache", type=Path, help="keeps the fitted models from run to run")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    rows = []
    for seed in range(options.seeds):
        for name, scenario in yardstick_scenarios().items():
            (train, test), model = scenario.draw(seed), wn.AutoUplift(n_jobs=1)
            path = options.cache and options.cache / f"{name}-{seed}.pickle"
            stages = cached(path, lambda: fit(train, model, seed))  # noqa: B023
            rows += [{"scenario": name, **row} for row in trials(stages, test, options.econml)]
        means = pd.DataFrame(rows).groupby("scenario", sort=False).mean()
        means.loc["mean"] = means.mean()
        print_table(f"Share of the oracle's profit, seeds 0 to {seed}", means.round(3).reset_index().to_dict("records"))


if __name__ == "__main__":
    main()
