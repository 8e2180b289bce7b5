import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from tables import ab_table, step_experiment

import winnable as wn

CRITERIA = ["variance", "kl", "euclidean", "chi2", "ddp", "significance"]
SEGMENTS = pd.DataFrame({"segment": ["A", "B"]})


def forest(n_estimators=40, **settings):
    return wn.UpliftForest(n_estimators, **{"random_state": 0, "n_jobs": 1} | settings)


def error(predicted, truth):
    return np.sqrt(np.mean((predicted - truth) ** 2))


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("honest", [True, False])
def test_every_criterion_finds_a_step(criterion, honest):
    X, y, arm, _ = step_experiment(6_000)
    new, _, _, truth = step_experiment(1_000, seed=1)
    model = forest(criterion=criterion, honest=honest, min_samples_leaf=100).fit(X, y, treatment=arm)
    assert error(model.predict(new), truth) < truth.std() / 2
    assert model.feature_importances_.argmax() == 0


def test_one_tree_on_every_row_gives_the_raw_rates_and_says_why_it_has_no_interval():
    model = forest(1, max_samples=1.0, honest=False, center=False).fit(ab_table(), "y", treatment="arm")
    assert model.predict(SEGMENTS) == pytest.approx([0.2, -0.4])
    with pytest.raises(ValueError, match="honest=True, max_samples of at most"):
        model.predict_interval(SEGMENTS)


@pytest.mark.parametrize("criterion", ["variance", "euclidean", "ddp", "significance"])
@pytest.mark.parametrize("seed", range(3))
def test_swapping_arms_flips_the_sign(criterion, seed):
    X, y, arm, _ = step_experiment(1_500, treated_share=0.7, seed=seed)
    X["kind"] = np.random.default_rng(seed).choice([*"abcdef", None], len(X))
    one, other = (forest(criterion=criterion, control=control).fit(X, y, treatment=arm) for control in (0, 1))
    assert one.predict(X) == pytest.approx(-other.predict(X), abs=1e-9)


def test_noise_columns_get_next_to_no_importance():
    table = ab_table(5)
    table[list("abcde")] = np.random.default_rng(0).normal(size=(len(table), 5))
    assert forest(200).fit(table, "y", treatment="arm").feature_importances_[0] > 0.97


def test_an_amount_in_any_units_gives_the_same_model():
    X, y, arm, _ = step_experiment(2_000)
    amount = y + X["x2"].to_numpy() / 4
    plain, shifted = (forest().fit(X, values, treatment=arm).predict(X) for values in (amount, 1e9 + 1e3 * amount))
    assert error(shifted / 1e3, plain) < 0.01


@pytest.mark.parametrize("criterion", ["kl", "euclidean", "chi2"])
def test_divergences_refuse_an_amount(criterion):
    X, y, arm, _ = step_experiment(200)
    with pytest.raises(ValueError, match="is an amount"):
        forest(criterion=criterion).fit(X, 2.5 * y, treatment=arm)


@pytest.mark.parametrize("criterion", CRITERIA)
def test_several_classes(criterion):
    rng = np.random.default_rng(0)
    X, arm = pd.DataFrame({"x": rng.integers(2, size=6_000)}), rng.integers(2, size=6_000)
    moved = (rng.random(6_000) < 0.6) & (arm == 1) & (X["x"] == 1)
    y = np.where(moved, "upgrade", rng.choice(["leave", "stay", "upgrade"], 6_000))
    model, new = forest(criterion=criterion).fit(X, y, treatment=arm), pd.DataFrame({"x": [0, 1]})
    by_class = model.predict_class_uplift(new)
    assert list(model.classes_) == ["leave", "stay", "upgrade"]
    assert by_class == pytest.approx(np.array([[0, 0, 0], [-0.2, -0.2, 0.4]]), abs=0.05)
    assert by_class.sum(axis=1) == pytest.approx(0, abs=1e-9)
    with pytest.raises(ValueError, match="positive="):
        model.predict(new)
    model.set_params(positive="upgrade").fit(X, y, treatment=arm)
    assert model.predict(new) == pytest.approx(model.predict_class_uplift(new)[:, 2])


def test_a_rare_outcome_is_calibrated_by_held_out_decile():
    rng = np.random.default_rng(0)
    X, new = rng.normal(size=(2, 200_000, 5))
    arm = rng.integers(2, size=200_000)
    y = rng.random(200_000) < 0.01 + 0.005 * arm * (X[:, 0] > 0)
    predicted = forest(100, assignment="random").fit(X, y, treatment=arm).predict(new)
    decile = pd.qcut(predicted, 10, labels=False)
    gaps = pd.Series(predicted - 0.005 * (new[:, 0] > 0)).groupby(decile).mean()
    # A decile's observed uplift would itself have a standard error of 0.0015.
    assert gaps.abs().max() < 0.003
    assert predicted[new[:, 0] > 0].mean() - predicted[new[:, 0] <= 0].mean() > 0.002


def simulate(shape, rows, rng):
    x = rng.normal(size=(rows, 4))
    arm = rng.integers(2, size=rows)
    if shape == "binary":
        control, treated = expit(x[:, 0] - 0.5), expit(x[:, 0] - 0.3 + 0.8 * (x[:, 1] > 0))
        return x, rng.random(rows) < np.where(arm, treated, control), arm, treated - control
    truth = {"constant": np.full(rows, 0.5), "smooth": np.tanh(x[:, 1]) + 0.3 * x[:, 2]}[shape]
    return x, x[:, 0] + arm * truth + rng.normal(size=rows), arm, truth


@pytest.mark.parametrize("shape", ["binary", "constant", "smooth"])
def test_intervals_cover_the_true_uplift(shape):
    covered, widths = [], []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        (x, y, arm, _), (new, _, _, truth) = simulate(shape, 3_000, rng), simulate(shape, 300, rng)
        lower, upper = forest(100, random_state=seed).fit(x, y, treatment=arm).predict_interval(new)
        covered.append(np.mean((lower <= truth) & (truth <= upper)))
        widths.append(np.mean(upper - lower) / np.std(y))
    assert np.mean(covered) >= 0.9
    assert np.mean(widths) < 0.8


def test_intervals_follow_the_level_stay_within_one_and_widen_for_randomized_groups():
    X, y, arm, _ = step_experiment(300, effect=0.6)
    model = forest(100).fit(X, y, treatment=arm)
    (lower, upper), (inner_lower, inner_upper) = model.predict_interval(X * 100), model.predict_interval(X * 100, 0.5)
    assert np.all((lower >= -1) & (lower < inner_lower) & (inner_upper <= upper) & (upper <= 1))
    assert np.all((inner_lower < model.predict(X * 100)) & (model.predict(X * 100) <= inner_upper))

    table = pd.concat([ab_table().reset_index(names="customer")] * 4)
    by_row, by_customer = (
        np.diff(forest(400).fit(rows, "y", treatment="arm", **roles).predict_interval(SEGMENTS), axis=0).mean()
        for rows, roles in ((table.drop(columns="customer"), {}), (table, {"unit": "customer"}))
    )
    assert by_customer > 1.5 * by_row


@pytest.mark.parametrize(
    "setting",
    [{"criterion": "gini"}, {"n_estimators": 0}, {"max_depth": -1}, {"max_samples": 1.5}, {"max_features": "half"},
     {"min_samples_leaf": 0.5}, {"honest": "yes"}, {"n_jobs": 0}, {"smoothing": -1}],
)  # fmt: skip
def test_a_bad_setting_is_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        forest(**setting).fit(ab_table(), "y", treatment="arm")
