import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingRegressor
from tables import step_experiment

import winnable as wn
from winnable.data.experiment import check_experiment
from winnable.engine.binning import Binned
from winnable.engine.boosting import Boosting, BoostingRun, fit_booster
from winnable.engine.losses import Objective


def fit(X, y, arm, **settings):
    return wn.UpliftBoosting(random_state=0, n_jobs=1, **settings).fit(X, y, treatment=arm)


def features_of(X):
    return check_experiment(X, np.arange(len(X)), treatment=np.arange(len(X)) % 2).features


def test_the_r_loss_is_boosted_as_scikit_learn_boosts_its_weighted_form():
    rng = np.random.default_rng(0)
    X, lever = rng.integers(8, size=(600, 3)).astype(float), rng.choice([-0.3, 0.7], 600)
    residual = lever * np.sin(X[:, 0]) * X[:, 1] + rng.normal(size=600)
    binned, rows = Binned.learn(features_of(X)), np.arange(600, dtype=np.uint32)
    settings = Boosting(learning_rate=0.2, max_depth=2, min_rows_leaf=10, ridge_rows=0, row_share=1.0)
    run = BoostingRun(binned, Objective.of("squared", residual, multiplier=lever), settings, rows, rows[:0], 0)
    run.advance(15)
    peer = GradientBoostingRegressor(n_estimators=15, learning_rate=0.2, max_depth=2, min_samples_leaf=10)
    peer.fit(X, residual / lever, sample_weight=lever**2)
    assert run.model(15).predict_binned(binned.X_binned)[:, 0] == pytest.approx(peer.predict(X), abs=1e-4)


@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson"])
def test_a_booster_learns_each_group_s_mean(loss):
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(4_000, 1)).astype(float)
    mean = 0.1 + 0.5 * X[:, 0]
    booster = fit_booster(features_of(X), 1.0 * (rng.random(4_000) < mean), loss=loss, seed=0)
    assert booster.predict(features_of(X)) == pytest.approx(mean, abs=0.03)


def test_a_step_is_found_and_swapping_arms_flips_it():
    X, y, arm, truth = step_experiment(8_000)
    uplift = fit(X, y, arm).predict(X)
    assert np.sqrt(np.mean((uplift - truth) ** 2)) < 0.06
    assert fit(X, y, 1 - arm).predict(X) == pytest.approx(-uplift, abs=1e-6)


def test_early_stopping_keeps_noise_out():
    X, y, arm, _ = step_experiment(3_000, effect=0.0)
    stopped, full = fit(X, y, arm, n_estimators=150), fit(X, y, arm, n_estimators=150, early_stopping=False)
    assert stopped.n_estimators_[0] < 30
    assert list(full.n_estimators_) == [150]
    assert stopped.predict(X).std() < full.predict(X).std() / 2


def test_early_stopping_holds_out_whole_units():
    unit, model = np.repeat(np.arange(60), 20), wn.UpliftBoosting(60, assignment="random", random_state=0, n_jobs=1)
    by_unit, by_row = [], []
    for rng in map(np.random.default_rng, range(5)):
        X, y = rng.normal(size=(60, 3))[unit], rng.normal(size=60)[unit] + 0.3 * rng.normal(size=len(unit))
        by_unit.append(model.fit(X, y, treatment=unit % 2, unit=unit).n_estimators_[0])
        by_row.append(model.fit(X, y, treatment=unit % 2).n_estimators_[0])
    assert np.median(by_unit) < 10 < np.median(by_row)


CHANGES = {
    "n_estimators": 5,
    "learning_rate": 0.2,
    "max_depth": None,
    "min_samples_leaf": 200,
    "subsample": 1.0,
    "max_features": 1,
    "l2": 0.0,
    "early_stopping": False,
    "validation_fraction": 0.5,
    "n_iter_no_change": 1,
}


@pytest.mark.parametrize(("name", "value"), CHANGES.items())
def test_each_parameter_changes_the_model_and_a_bad_value_is_refused(name, value):
    X, y, arm, _ = step_experiment(1_500)
    assert not np.allclose(fit(X, y, arm, **{name: value}).predict(X), fit(X, y, arm).predict(X))
    with pytest.raises(wn.InputError, match=name):
        fit(X, y, arm, **{name: -1})
