"""What pooling gains where treatments are alike, and what it costs where they are not.

Each ratio is the default model's error of uplift, over that of the same model fitted to each treatment and the control.

python -m benchmarks.pooling [doses] [arms] [--seeds N] [--first-seed N]
"""

import argparse
import warnings

import numpy as np
from scipy.special import expit

import winnable as wn
from benchmarks.harness import print_table, rmse
from benchmarks.scenarios import Scenario, binary, normal, normals

DOSES = np.array([0, 5, 10, 15, 20, 30])


def proportional(rng, n):
    x, frame = normals(rng, n, 10)
    control, response = x[0] + x[1] ** 2 / 2, 0.6 + 0.4 * x[2] + 0.6 * (x[3] > 0)
    return frame, *(control + response * dose / 30 for dose in DOSES)


def saturating(rng, n):
    x, frame = normals(rng, n, 10)
    control, response = x[0] + np.sin(2 * x[1]), 0.5 + 0.5 * np.tanh(x[2]) + 0.4 * (x[3] > 0.3)
    return frame, *(control + response * (1 - np.exp(-dose / 12)) for dose in DOSES)


def own_optimum(rng, n):
    """Too much does harm, and how much is too much differs by person."""
    x, frame = normals(rng, n, 8)
    control, best = 0.8 * x[0] + 0.3 * x[1] * x[2], 10 + 20 * expit(1.5 * x[3])
    return frame, *(control + (0.8 + 0.3 * x[4]) * (1 - (1 - dose / best) ** 2) / 2 for dose in DOSES)


def discounts(rng, n):
    x, frame = normals(rng, n, 10)
    logit, response = -1.2 + 0.7 * x[0] - 0.4 * x[1], 0.5 + 0.4 * x[2] + 0.5 * (x[3] > 0) * (x[4] > 0)
    return frame, *(expit(logit + response * np.sqrt(dose / 30)) for dose in DOSES)


def two_coupons(rng, n):
    x, frame = normals(rng, n, 10)
    logit, response = -1 + 0.7 * x[0], 0.2 + 0.6 * (x[1] > 0) + 0.3 * np.tanh(x[2])
    return frame, expit(logit), expit(logit + response), expit(logit + 0.8 * response + 0.15 * x[3])


def unrelated_amounts(rng, n):
    x, frame = normals(rng, n, 10)
    control = x[0] + np.abs(x[1])
    lifts = (0.5 * (x[2] > 0), 0.3 * x[3] - 0.2 * x[4] - 0.2, 0.7 * (x[5] > 0.3) * (x[6] < 0), 0.4 * np.sin(2 * x[7]))
    return frame, control, *(control + lift for lift in lifts)


def unrelated_rates(rng, n):
    x, frame = normals(rng, n, 8)
    logit = -0.8 + 0.7 * x[0]
    lifts = (0.8 * (x[1] > 0.3), 0.4 * x[2] - 0.3 * x[3], np.zeros(n))
    return frame, expit(logit), *(expit(logit + lift) for lift in lifts)


SETS = {
    "doses": {
        "proportional": Scenario(proportional, 6_000, normal(1.0), (1 / 6,) * 6),
        "saturating": Scenario(saturating, 6_000, normal(1.0), (1 / 6,) * 6),
        "own optimum": Scenario(own_optimum, 6_000, normal(1.0), (1 / 6,) * 6),
        "discounts": Scenario(discounts, 12_000, binary, (1 / 6,) * 6),
    },
    "arms": {
        "two coupons": Scenario(two_coupons, 9_000, binary, (1 / 3,) * 3),
        "unrelated amounts": Scenario(unrelated_amounts, 7_500, normal(1.0), (0.2,) * 5),
        "unrelated rates": Scenario(unrelated_rates, 10_000, binary, (0.25,) * 4),
    },
}


def fit(rows, treatment, dose=False):
    model = wn.AutoUplift(dose=dose, control=0, assignment="random", random_state=0, n_jobs=1)
    return model.fit(rows.filter(regex="^x"), rows["y"], treatment=treatment)


def measure(scenario, seed, dose):
    """The pooled model's error, the separate models' error, and the pooled model's coverage."""
    train, test = scenario.draw(seed)
    new, truth, arm = test.filter(regex="^x"), test.filter(like="truth").to_numpy(), train["arm"]
    pooled = fit(train, DOSES[arm] if dose else arm, dose)
    pairs = (arm.isin([0, code]) for code in range(1, arm.max() + 1))
    separate = np.column_stack([fit(train[pair], arm[pair]).predict(new) for pair in pairs])
    lower, upper = pooled.predict_interval(new)
    return rmse(pooled.predict(new), truth), rmse(separate, truth), np.mean((lower <= truth) & (truth <= upper))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=list(SETS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=1_000)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    for name in options.sets:
        rows = []
        for title, scenario in SETS[name].items():
            pooled, separate, covered = np.mean([measure(scenario, seed, name == "doses") for seed in seeds], axis=0)
            figures = {"pooled": pooled, "separate": separate, "ratio": pooled / separate, "coverage": covered}
            rows.append({"scenario": title, **figures})
        print_table(name, rows)


if __name__ == "__main__":
    main()
