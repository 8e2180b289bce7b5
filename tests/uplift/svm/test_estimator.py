import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from tables import ab_table, step_experiment

import winnable as wn

SEGMENTS = pd.DataFrame({"segment": ["A", "B"]})


def svm(**settings):
    return wn.UpliftSVM(**{"assignment": "random", "random_state": 0} | settings)


def linear_experiment(rows, seed=0):
    rng = np.random.default_rng(seed)
    X, arm = rng.uniform(-1, 1, (rows, 4)), rng.integers(2, size=rows)
    truth = 0.05 + 0.2 * X[:, 0] - 0.1 * X[:, 1]
    return X, (rng.random(rows) < 0.4 + 0.1 * X[:, 2] + arm * truth).astype(int), arm, truth


def test_worked_solutions(shared):
    table = pd.read_csv(shared / "worked" / "usvm_40.csv")
    for case in json.loads((shared / "worked" / "usvm_40_solutions.json").read_text())["cases"]:
        loss = "hinge" if case["p"] == 1 else "squared_hinge"
        model = svm(C1=case["C1"], C2=case["C2"], loss=loss, center=False, standardize=False)
        # Equal chances give every row the weight 1.
        propensity = 0.5 if case["weights"] == "unit" else None
        if case["C2"] < case["C1"]:
            with pytest.raises(wn.InputError, match=r"C2 is 0\.5, below C1 = 1"):
                model.fit(table, "y", treatment="treated")
            continue
        model.fit(table, "y", treatment="treated", propensity=propensity)
        assert model.coef_ == pytest.approx(case["w"], abs=2e-7)
        assert model.thresholds_ == pytest.approx(case["b"], abs=2e-7)
        assert np.bincount(1 - model.predict_effect(table), minlength=3).tolist() == case["n_pos_neutral_neg"]


@pytest.mark.parametrize("settings", [{}, {"loss": "hinge", "C2": 1}, {"kernel": "rbf"}, {"center": False}])
def test_ab(settings):
    model = svm(**settings).fit(ab_table(), "y", treatment="arm")
    assert model.predict(SEGMENTS) == pytest.approx([0.2, -0.4], abs=0.02)
    assert model.predict_effect(SEGMENTS).tolist() == [1, -1]


@pytest.mark.parametrize(("loss", "share"), [("squared_hinge", 0), ("squared_hinge", 0.8), ("hinge", 0.3)])
def test_neutral_share_is_met_by_the_c2_reported(loss, share):
    X, y, arm, _ = linear_experiment(3000)
    model = svm(neutral_share=share, loss=loss).fit(X, y, treatment=arm)
    assert np.mean(model.predict_effect(X) == 0) == pytest.approx(share, abs=0.01)
    assert model.shares_.loc[1, "neutral"] == pytest.approx(share, abs=0.01)
    same = svm(C2=model.C2_, neutral_share=0.5, loss=loss).fit(X, y, treatment=arm)
    assert same.coef_ == pytest.approx(model.coef_, abs=1e-3)


def test_a_share_that_the_hinge_cannot_reach_is_reported():
    X, y, arm, _ = linear_experiment(3000)
    with pytest.warns(wn.WinnableWarning, match="neutral, not the 80% asked for"):
        model = svm(neutral_share=0.8, loss="hinge").fit(X, y, treatment=arm)
    assert not model.collapsed_


def test_coefficients_are_in_the_columns_units():
    X, y, arm, _ = linear_experiment(40_000)
    X = X * [100, 1, 1, 1] + [5000, 0, 0, 0]
    model = svm().fit(X, y, treatment=arm)
    formula = model.coefficients()[1]
    assert (formula["x0"] * 100, formula["x1"]) == pytest.approx((0.2, -0.1), abs=0.02)
    assert model.predict(X) == pytest.approx(formula["(intercept)"] + X @ formula.iloc[1:].to_numpy())
    assert model.formula().predict(model.schema_.encode(X))[:, 0] == pytest.approx(model.predict(X))
    assert model.decision_function(X) == pytest.approx(X @ model.coef_)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_noise_gives_about_the_constant_effect(kernel):
    spreads = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X, arm = rng.normal(size=(1000, 20)), rng.integers(2, size=1000)
        y = rng.random(1000) < 0.3 + 0.1 * arm
        uplift = svm(kernel=kernel, n_components=50).fit(X, y, treatment=arm).predict(X)
        assert uplift.mean() == pytest.approx(y[arm == 1].mean() - y[arm == 0].mean())
        spreads.append(uplift.std())
    # Calibrating on the fitted rows would spread the linear model's predictions by 0.13.
    assert 0 < np.mean(spreads) < 0.015


def test_rbf_finds_what_no_plane_can():
    rng = np.random.default_rng(0)
    X, arm = rng.normal(size=(6000, 3)), rng.integers(2, size=6000)
    truth = 0.25 * np.tanh(2 * X[:, 0] * X[:, 1])
    y = rng.random(6000) < 0.4 + arm * truth
    rbf, linear = (svm(kernel=kernel).fit(X[:4000], y[:4000], treatment=arm[:4000]) for kernel in ("rbf", "linear"))
    assert np.std(rbf.predict(X[4000:]) - truth[4000:]) < 0.6 * np.std(linear.predict(X[4000:]) - truth[4000:])
    with pytest.raises(wn.InputError, match="RBF kernel has no coefficient"):
        rbf.coefficients()


def test_the_hinge_collapses_on_a_rare_outcome_and_says_so():
    rng = np.random.default_rng(0)
    X, arm = rng.normal(size=(3000, 3)), rng.integers(2, size=3000)
    y = rng.random(3000) < 0.02 + 0.06 * arm * (X[:, 0] > 0)
    with pytest.warns(wn.WinnableWarning, match="collapsed.*squared_hinge"):
        hinge = svm(loss="hinge", center=False, C2=2).fit(X, y, treatment=arm)
    assert hinge.collapsed_
    assert not hinge.coef_.any()
    assert hinge.predict(X) == pytest.approx(y[arm == 1].mean() - y[arm == 0].mean())
    default = svm().fit(X, y, treatment=arm)
    assert default.coef_[0] > 0.9 * np.linalg.norm(default.coef_)


@pytest.mark.parametrize("loss", ["squared_hinge", "hinge"])
@pytest.mark.parametrize("case", ["constant features", "outcome is the arm", "a pair with no success"])
def test_nothing_to_separate(loss, case):
    X, y, arm, _ = linear_experiment(300)
    expected = {"constant features": y[arm == 1].mean() - y[arm == 0].mean(), "outcome is the arm": 1}.get(case, 0)
    if case == "constant features":
        X = np.ones_like(X)
    elif case == "outcome is the arm":
        y = arm
    else:
        arm = np.arange(300) % 3
        y = y * (arm == 2)
    with pytest.warns(wn.WinnableWarning, match="collapsed"):
        model = svm(loss=loss, control=0).fit(X, y, treatment=arm)
    assert model.predict(X).reshape(300, -1)[:, 0] == pytest.approx(expected)


def test_weights_act_as_repeats():
    X, y, arm, _ = linear_experiment(500)
    weight = np.random.default_rng(0).integers(4, size=500)
    rows = np.repeat(np.arange(500), weight)
    weighted = svm(C1=0.01).fit(X, y, treatment=arm, sample_weight=weight)
    repeated = svm(C1=0.01).fit(X[rows], y[rows], treatment=arm[rows])
    assert weighted.coef_ == pytest.approx(repeated.coef_, rel=1e-5)
    assert weighted.thresholds_ == pytest.approx(repeated.thresholds_, rel=1e-5)


def test_repeated_units_do_not_pass_noise_for_signal():
    rng = np.random.default_rng(0)
    X, y, arm = rng.normal(size=(300, 30)), rng.integers(2, size=300), rng.integers(2, size=300)
    rows = np.repeat(np.arange(300), 8)
    assert svm().fit(X[rows], y[rows], treatment=arm[rows], unit=rows).predict(X).std() < 0.05


def test_each_treatment_has_its_own_planes_in_money():
    rng = np.random.default_rng(0)
    X, arm = rng.normal(size=(6000, 2)), rng.choice(["none", "mail", "call"], 6000, p=[0.2, 0.5, 0.3])
    truth = np.column_stack([5 + 10 * X[:, 0], -8 * X[:, 1]])
    y = 100 + rng.normal(0, 5, 6000) + (arm == "call") * truth[:, 0] + (arm == "mail") * truth[:, 1]
    model = svm(control="none").fit(X, y, treatment=arm)
    assert np.abs(model.predict(X) - truth).mean() < 0.6
    assert model.coef_.shape == model.thresholds_.shape == (2, 2)
    assert (model.predict_effect(X) * truth >= 0).mean() > 0.99


def test_a_large_table_gives_the_truth_on_any_number_of_threads():
    X, y, arm, truth = linear_experiment(510_000)
    X = X + 1e7  # float32 could not tell these values apart, were they not centred first.
    one, two = (svm(n_jobs=n_jobs).fit(X, y, treatment=arm).predict(X[:1000]) for n_jobs in (1, 2))
    assert one.tolist() == two.tolist()
    assert one == pytest.approx(truth[:1000], abs=0.015)


def test_share_path_moves_from_nobody_neutral_to_nearly_all():
    X, y, arm, _ = step_experiment(1500)
    path = svm().share_path(X, y, treatment=arm)
    neutral = path.table["neutral"]
    assert neutral.is_monotonic_increasing
    assert (neutral.iloc[0], neutral.iloc[-1]) == pytest.approx((0, 0.99), abs=0.006)
    assert path.plot(Figure().subplots()).lines[1].get_ydata().tolist() == neutral.tolist()
    at_two = svm().share_path(X, y, treatment=arm, ratios=[2]).table
    assert at_two["neutral"].item() == svm(C2=2).fit(X, y, treatment=arm).shares_["neutral"].item()
    with pytest.raises(wn.InputError, match="at least 1"):
        svm().share_path(X, y, treatment=arm, ratios=[0.5])


def test_planes_that_do_not_fit_the_features_are_refused_on_loading(tmp_path):
    model = svm().fit(ab_table(), "y", treatment="arm")
    model.contrasts_ = (replace(model.contrasts_[0], coef=np.ones(7)),)
    model.save(tmp_path / "model")
    with pytest.raises(wn.ModelFileError, match="planes do not fit"):
        wn.load(tmp_path / "model")


@pytest.mark.parametrize(
    "settings", [{"C1": 0}, {"neutral_share": 1}, {"loss": "log"}, {"kernel": "poly"}, {"gamma": -1}, {"center": "no"}]
)
def test_bad_settings_are_named(settings):
    with pytest.raises(wn.InputError, match=next(iter(settings))):
        svm(**settings).fit(ab_table(), "y", treatment="arm")
