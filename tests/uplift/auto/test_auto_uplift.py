import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from tables import ab_table, step_experiment

import winnable as wn
from winnable.uplift.auto import estimator


def fit(X, y, arm, n_jobs=1, **roles):
    return wn.AutoUplift(control=0, assignment="random", random_state=0, n_jobs=n_jobs).fit(
        X, y, treatment=arm, **roles
    )


def error(uplift, truth):
    return np.sqrt(np.mean((uplift - truth) ** 2))


def draw(rows, columns, seed=0):
    rng = np.random.default_rng(seed)
    return rng, rng.normal(size=(rows, columns)), rng.integers(2, size=rows)


@pytest.fixture(scope="module")
def step():
    X, y, arm, truth = step_experiment(5_000)
    return X, y, arm, truth, fit(X, y, arm)


def test_two_segments_get_their_own_effects_and_outcomes():
    model = wn.AutoUplift(random_state=0).fit(ab_table(), "y", treatment="arm")
    segments = pd.DataFrame({"segment": ["A", "B"]})
    assert model.predict(segments) == pytest.approx([0.2, -0.4], abs=0.03)
    assert model.predict_outcomes(segments).to_numpy() == pytest.approx(np.array([[0.1, 0.3], [0.5, 0.1]]), abs=0.03)


def test_a_step_is_found_and_the_account_says_how(step):
    X, _, _, truth, model = step
    table = model.candidates_.set_index("candidate")
    assert error(model.predict(X), truth) < 0.045
    assert table["weight"].sum() == pytest.approx(1, abs=0.2)
    assert table["held_out_loss"].iloc[0] < table["held_out_loss"]["constant"]
    assert table.index[0] in model.describe()


def test_swapping_arms_flips_the_sign_and_threads_change_nothing(step):
    X, y, arm, _, model = step
    assert fit(X, y, 1 - arm).predict(X) == pytest.approx(-model.predict(X), abs=1e-6)
    assert np.array_equal(fit(X, y, arm, n_jobs=3).predict(X), model.predict(X))


def test_outcomes_differ_by_the_uplift_also_after_loading(step, tmp_path):
    X, *_, model = step
    model.save(tmp_path / "model.winnable")
    loaded = wn.load(tmp_path / "model.winnable")
    outcomes = loaded.predict_outcomes(X)
    assert (outcomes[1] - outcomes[0]).to_numpy() == pytest.approx(model.predict(X))
    assert error(outcomes[0], 0.2 + 0.2 * (X["x1"] > 0)) < 0.04
    assert loaded.describe() == model.describe()


def test_where_people_do_not_differ_it_predicts_nearly_a_constant():
    spreads = []
    for seed in range(6):
        rng, X, arm = draw(3_000, 6, seed)
        spreads.append(fit(X, np.sin(2 * X[:, 0]) + X[:, 1] + 0.3 * arm + rng.normal(size=3_000), arm).predict(X).std())
    standard_error = 2 / np.sqrt(3_000)
    assert np.median(spreads) < standard_error / 3


def test_one_odds_ratio_for_all_is_found_on_the_logit_scale():
    rng, X, arm = draw(8_000, 4)
    control, treated = expit(-2 + 1.5 * X[:, 0]), expit(-1 + 1.5 * X[:, 0])
    model = fit(X, rng.random(8_000) < np.where(arm, treated, control), arm)
    assert error(model.predict(X), treated - control) < 0.3 * np.std(treated - control)


def test_two_features_that_matter_only_together_are_found():
    rng, X, arm = draw(4_000, 10)
    truth = 0.6 * np.sign(X[:, 3] * X[:, 7])
    assert error(fit(X, arm * truth + rng.normal(size=4_000), arm).predict(X), truth) < 0.4


def test_a_dense_linear_effect_is_found_and_stays_sane_far_away():
    rng, X, arm = draw(1_500, 12)
    truth = X @ np.full(12, 0.2)
    model = fit(X, X[:, 0] + arm * truth + rng.normal(size=1_500), arm)
    assert error(model.predict(X), truth) < 0.3
    assert np.abs(model.predict(X * 1e9)).max() < 2 * np.abs(truth).max()


def test_revenue_scales_with_its_currency():
    rng, X, arm = draw(6_000, 3)
    y = (rng.random(6_000) < expit(-2 + X[:, 0] + arm * (X[:, 1] > 0))) * rng.lognormal(3, 1, 6_000)
    model = fit(X, y, arm)
    assert model.candidates_["candidate"].str.contains("log scale, tails capped").any()
    assert error(fit(X, 1e6 * y, arm).predict(X) / 1e6, model.predict(X)) < 0.02 * model.predict(X).std()


@pytest.mark.parametrize("noise", [0.0, 1.0])
def test_a_large_offset_and_an_outcome_without_noise_do_no_harm(noise):
    rng, X, arm = draw(2_000, 2)
    X = np.sign(X)
    y = 1e9 + X[:, 1] + arm * 2 * X[:, 0] + noise * rng.normal(size=2_000)
    assert error(fit(X, y, arm).predict(X), 2 * X[:, 0]) < 0.02 + 0.15 * noise


def test_eight_treatments_are_told_apart_whatever_their_names():
    rng = np.random.default_rng(0)
    X, arm = rng.normal(size=(3_600, 2)), rng.integers(9, size=3_600)
    y = arm / 4 * (1 + (X[:, 0] > 0)) + rng.normal(size=3_600)
    uplift = fit(X, y, arm).predict(X)
    assert error(uplift, np.outer(1 + (X[:, 0] > 0), np.arange(1, 9) / 4)) < 0.2
    assert fit(X, y, (9 - arm) % 9).predict(X)[:, ::-1] == pytest.approx(uplift, abs=1e-6)


def test_ten_thousand_categories_are_not_mistaken_for_uplift():
    rng, X, arm = draw(20_000, 1)
    table = pd.DataFrame({"x": X[:, 0], "code": [f"c{row % 10_000}" for row in rng.permutation(20_000)]})
    truth = 0.5 * (X[:, 0] > 0)
    assert error(fit(table, arm * truth + rng.normal(size=20_000), arm).predict(table), truth) < 0.06


def test_constant_features_give_the_difference_in_means():
    rng, _, arm = draw(400, 1)
    table, y = pd.DataFrame({"one": np.ones(400), "blank": np.nan, "text": "a"}), rng.normal(size=400) + arm
    model = fit(table, y, arm)
    assert model.predict(table) == pytest.approx(y[arm == 1].mean() - y[arm == 0].mean(), abs=0.01)
    assert "everyone gets that score" in model.describe()


@pytest.mark.parametrize("rows", [10, 40, 400])
@pytest.mark.parametrize("amount", [1, 250.0])
def test_a_single_success_gives_a_small_effect(rows, amount):
    _, X, _ = draw(rows, 2)
    uplift = fit(X, amount * (np.arange(rows) == 3), np.arange(rows) % 2).predict(X)
    assert np.abs(uplift).mean() < 4 * amount / rows


def test_weights_act_as_repeats():
    table = ab_table(2)
    weight = np.where(table["segment"] == "A", 3, 1)
    uplift = fit(table[["segment"]], table["y"], table["arm"], sample_weight=weight).predict(table)
    assert np.average(uplift, weights=weight) == pytest.approx(0.05, abs=0.005)


@pytest.mark.parametrize("n_units", [8, 60])
def test_effects_of_whole_units_are_not_taken_for_uplift(n_units):
    rng = np.random.default_rng(0)
    unit = np.repeat(np.arange(n_units), 30)
    X, y = rng.normal(size=(n_units, 3))[unit], rng.normal(size=n_units)[unit] + 0.3 * rng.normal(size=len(unit))
    assert fit(X, y, unit % 2, unit=unit).predict(X).std() < 2 / np.sqrt(n_units)


def test_rows_beyond_the_sample_improve_the_model(monkeypatch):
    X, y, arm, truth = step_experiment(40_000, treated_share=0.8, effect=0.12)
    monkeypatch.setattr(estimator, "MOST_ROWS_TO_CHOOSE", 1_000)
    refined = fit(X, y, arm)
    monkeypatch.setattr(estimator, "MOST_ROWS_TO_REFINE", 1_000)
    assert error(refined.predict(X), truth) < 0.7 * error(fit(X, y, arm).predict(X), truth)
    assert "refined on 40,000" in refined.describe()


def test_noise_that_grows_steeply_with_a_feature_is_not_taken_for_uplift():
    claims = 0
    for seed in range(16):
        rng = np.random.default_rng(seed)
        X, arm = rng.normal(size=(1_200, 6)), rng.permutation(1_200) % 2
        model = wn.AutoUplift(random_state=seed).fit(X, np.exp(1.5 * X[:, 0]) * rng.normal(size=1_200), treatment=arm)
        claims += "a blend beat a constant" in model.describe()
    assert claims <= 1
