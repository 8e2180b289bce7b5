"""How often the default forest's 95% intervals hold the true uplift, and their width beside EconML's.

EconML's intervals are stretched about their centre until they cover as many rows as ours do.
"""

import numpy as np
from econml.dml import CausalForestDML
from lightgbm import LGBMRegressor
from sklearn.dummy import DummyClassifier

import winnable as wn
from benchmarks.accuracy_peers import as_matrices
from benchmarks.harness import print_table, yardstick_scenarios

TEST_ROWS = 5_000


def econml_intervals(X, y, arm, new):
    coded, coded_new = as_matrices(X, new)
    outcome_model = LGBMRegressor(
        n_estimators=200, learning_rate=0.04, num_leaves=15, min_child_samples=100, n_jobs=1, verbose=-1
    )
    forest = CausalForestDML(
        model_y=outcome_model,
        model_t=DummyClassifier(),
        discrete_treatment=True,
        min_samples_leaf=max(5, len(X) // 500),
        random_state=0,
    )
    return forest.fit(y, arm, X=coded).effect_interval(coded_new, alpha=0.05)


def compare(name, train, test):
    X, new = (table.drop(columns=["arm", "y", "truth"]) for table in (train, test))
    truth = test["truth"].to_numpy()
    lower, upper = wn.UpliftForest(random_state=0).fit(X, train["y"], treatment=train["arm"]).predict_interval(new)
    coverage = np.mean((lower <= truth) & (truth <= upper))
    their_lower, their_upper = econml_intervals(X, train["y"], train["arm"], new)
    their_width = their_upper - their_lower
    needed = np.abs(their_lower + their_upper - 2 * truth) / their_width
    our_needed = np.abs(lower + upper - 2 * truth) / (upper - lower)
    return {
        "scenario": name,
        "coverage": coverage,
        "width": np.mean(upper - lower),
        "EconML's coverage": np.mean(needed <= 1),
        "EconML's width": their_width.mean(),
        "width over EconML's, at our coverage": np.mean(upper - lower)
        / (their_width.mean() * np.quantile(needed, coverage)),
        "the same, both at 90%": np.mean(upper - lower)
        * np.quantile(our_needed, 0.9)
        / (their_width.mean() * np.quantile(needed, 0.9)),
    }


def main():
    rows = []
    for name, scenario in yardstick_scenarios().items():
        train, test = scenario.draw(seed=0)
        rows.append(compare(name, train, test[:TEST_ROWS]))
    print_table("Forest intervals at default settings", rows)


if __name__ == "__main__":
    main()
