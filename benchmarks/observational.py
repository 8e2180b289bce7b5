"""How often the doubly robust 95% interval holds the true average effect, where treatment was not random.

python -m benchmarks.observational [TRIALS]
"""

import sys
import warnings
from dataclasses import replace

import numpy as np

import winnable as wn
from benchmarks.harness import print_table, real_experiment
from benchmarks.scenarios import CONFOUNDED
from winnable.data.experiment import check_experiment
from winnable.nuisance.outcomes import cross_fit_outcomes
from winnable.nuisance.propensity import cross_fit_propensity

ROWS, FIRST_SEED = 2_000, 1_000


def summarize(name, trials):
    """Each trial is (features, outcome, arm, true effect)."""
    covered, errors = [], []
    for seed, (X, y, arm, truth) in enumerate(trials):
        experiment = check_experiment(X, y, treatment=arm)
        chances = cross_fit_propensity(experiment, seed, 1)
        outcomes = cross_fit_outcomes(replace(experiment, propensity=chances), seed, 1)
        effect = wn.average_effect(y, treatment=arm, propensity=chances, baseline=outcomes)
        covered.append(effect.lower <= truth <= effect.upper)
        errors.append((effect.value - truth) / effect.standard_error)
    return {
        "data": name,
        "covered": f"{sum(covered)} of {len(covered)}",
        "mean error, in standard errors": np.mean(errors),
    }


def simulated(scenario, n_trials):
    truth = replace(scenario, rows=1_000_000).draw(0)[0]["truth"].mean()
    for seed in range(FIRST_SEED, FIRST_SEED + n_trials):
        rows, _ = replace(scenario, rows=ROWS).draw(seed)
        yield rows.drop(columns=["arm", "y", "truth"]), rows["y"], rows["arm"], truth


def ihdp():
    table, roles = real_experiment("ihdp")
    for _, rows in table.groupby("rep"):
        yield rows[roles["features"]], rows["y_factual"], rows["treatment"], (rows["mu1"] - rows["mu0"]).mean()


def main():
    warnings.simplefilter("ignore", wn.WinnableWarning)
    n_trials = int(sys.argv[1]) if len(sys.argv) > 1 else 50
    rows = [summarize(name, simulated(scenario, n_trials)) for name, scenario in CONFOUNDED.items()]
    print_table("Coverage of the doubly robust average effect", [*rows, summarize("ihdp", ihdp())])


if __name__ == "__main__":
    main()
