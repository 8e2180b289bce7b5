from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from tables import step_experiment

import winnable as wn
from winnable.data.experiment import check_experiment
from winnable.nuisance import cross_fitting
from winnable.nuisance.outcomes import cross_fit_outcomes
from winnable.nuisance.propensity import cross_fit_propensity


def confounded(rows, seed):
    """The average effect is 1."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 2))
    chance, control, uplift = expit(0.8 * X[:, 0] - 0.6 * (X[:, 1] > 0)), 2 * X[:, 0] + np.abs(X[:, 1]), 1 + X[:, 0]
    arm = rng.random(rows) < chance
    return X, control + arm * uplift + rng.normal(size=rows), arm, chance, np.column_stack([control, control + uplift])


@pytest.mark.parametrize("most_rows", [200_000, 2_000])
def test_nuisances_are_close_to_the_truth_also_from_a_sample(most_rows, monkeypatch):
    monkeypatch.setattr(cross_fitting, "MOST_ROWS", most_rows)
    X, y, arm, chance, outcomes = confounded(5_000, 0)
    experiment = check_experiment(X, y, treatment=arm)
    assert np.abs(cross_fit_propensity(experiment, 0, 1)[:, 1] - chance).mean() < 0.04
    assert np.abs(cross_fit_outcomes(experiment, 0, 1) - outcomes).mean() < 0.15


def test_the_doubly_robust_interval_covers_the_average_effect():
    covered = []
    for seed in range(60):
        X, y, arm, *_ = confounded(600, seed)
        experiment = check_experiment(X, y, treatment=arm)
        propensity = cross_fit_propensity(experiment, seed, 1)
        baseline = cross_fit_outcomes(replace(experiment, propensity=propensity), seed, 1)
        effect = wn.average_effect(y, treatment=arm, propensity=propensity, baseline=baseline)
        covered.append(effect.lower <= 1 <= effect.upper)
    assert np.mean(covered) >= 0.88


def test_uplift_is_recovered_under_confounding():
    X, y, arm, _, outcomes = confounded(3_000, 0)
    model = wn.AutoUplift(assignment="observational", random_state=0, n_jobs=1).fit(X, y, treatment=arm)
    assert np.sqrt(np.mean((model.predict(X) - np.diff(outcomes)[:, 0]) ** 2)) < 0.2


def test_a_randomized_experiment_is_not_made_noisier():
    X, y, arm, truth = step_experiment(4_000, treated_share=0.7)
    assert cross_fit_propensity(check_experiment(X, y, treatment=arm), 0, 1)[:, 1].std() < 0.015
    models = (wn.AutoUplift(assignment=name, random_state=0, n_jobs=1) for name in ("random", "observational"))
    plain, corrected = (np.sqrt(np.mean((model.fit(X, y, treatment=arm).predict(X) - truth) ** 2)) for model in models)
    assert corrected < 1.05 * plain
