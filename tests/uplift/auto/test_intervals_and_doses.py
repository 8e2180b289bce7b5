import duckdb
import numpy as np
import pandas as pd
import pytest
from commands import run

import winnable as wn
from winnable.data.doses import Doses
from winnable.uplift.auto.pooling import Pooling


def fit(X, y, arm, **settings):
    return wn.AutoUplift(assignment="random", random_state=0, n_jobs=1, **settings).fit(X, y, treatment=arm)


def rmse(uplift, truth):
    return np.sqrt(np.mean((uplift - truth) ** 2))


def response(X, dose):
    return (1 + np.tanh(X["a"].to_numpy())) * (1 - np.exp(-dose / 10))


def dosed(rows, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["a", "b", "c"])
    dose = rng.uniform(0, 30, rows) * (rng.random(rows) < 0.8)
    return X, X["b"] + response(X, dose) + rng.normal(size=rows), dose


@pytest.fixture(scope="module")
def continuous():
    X, y, dose = dosed(2_500)
    return X[:300], fit(X, y, dose, dose=True)


def test_intervals_hold_the_true_uplift_without_being_much_too_wide():
    covered, widths, errors = [], [], []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X, arm = rng.normal(size=(2_000, 4)), rng.integers(2, size=2_000)
        truth = (0.3 * X[:, 1], 0.6 * (X[:, 1] > 0) * (X[:, 2] < 0.5), 0.3 * np.sin(2 * X[:, 2]))[seed % 3]
        y = X[:, 0] + arm * truth + rng.normal(size=2_000)
        model = fit(X[:1_000], y[:1_000], arm[:1_000])
        lower, upper = model.predict_interval(X[1_000:])
        covered.append(np.mean((lower <= truth[1_000:]) & (truth[1_000:] <= upper)))
        widths.append(np.mean(upper - lower))
        errors.append(rmse(model.predict(X[1_000:]), truth[1_000:]))
    assert np.mean(covered) >= 0.92
    assert np.mean(widths) <= 5.5 * np.mean(errors)


def test_intervals_of_a_rate_stay_within_one_and_widen_with_the_level_and_with_few_units():
    rng = np.random.default_rng(0)
    X, unit = rng.normal(size=(300, 2)), np.arange(300) % 10
    y = rng.random(300) < 0.05 + 0.9 * (unit % 2) * (unit < 7)
    by_row, by_unit = (
        wn.AutoUplift(assignment="random", random_state=0).fit(X, y, treatment=unit % 2, unit=units)
        for units in (None, unit)
    )
    assert np.abs(by_unit.predict_interval(X * 1e6)).max() == 1
    assert np.all(np.diff(by_row.predict_interval(X, 0.5), axis=0) < np.diff(by_row.predict_interval(X), axis=0))
    assert np.diff(by_unit.predict_interval(X), axis=0).mean() > 2 * np.diff(by_row.predict_interval(X), axis=0).mean()


def test_the_saved_model_the_command_and_the_query_give_the_same_intervals(continuous, tmp_path):
    X, model = continuous[0], continuous[1].at_doses([12, 2.5])
    model.save(tmp_path / "model.winnable")
    X.to_parquet(tmp_path / "rows.parquet")
    run(
        "score",
        tmp_path / "model.winnable",
        tmp_path / "rows.parquet",
        "--intervals",
        "--out",
        tmp_path / "out.parquet",
    )
    names = [f"uplift_{dose}{end}" for end in ("", "_lower", "_upper") for dose in (2.5, 12)]
    expected = np.hstack([model.predict(X), *model.predict_interval(X)])
    assert pd.read_parquet(tmp_path / "out.parquet")[names].to_numpy() == pytest.approx(expected)
    query = wn.to_sql(model, "people", intervals=True)
    assert duckdb.connect().register("people", X).sql(query).df()[names].to_numpy() == pytest.approx(expected)


def test_a_file_of_the_first_release_says_that_it_has_no_intervals(request):
    folder = request.config.rootpath / "tests" / "io" / "format_1"
    with pytest.raises(wn.InputError, match=r"no intervals.*Fit it again"):
        wn.load(folder / "AutoUplift.winnable").predict_interval(pd.read_parquet(folder / "rows.parquet"))


def test_a_continuous_amount_is_predicted_at_any_dose_in_its_range(continuous):
    X, model = continuous
    doses = np.linspace(0, 29.9, len(X))
    assert rmse(model.predict_dose(X, doses), response(X, doses)) < 0.17
    assert not model.predict_dose(X, 0).any()
    assert list(model.treatments_) == sorted(model.treatments_)
    assert model.predict_dose(X, model.treatments_[3]) == pytest.approx(model.predict(X)[:, 3])
    with pytest.raises(wn.InputError, match="dose 31 lies outside"):
        model.predict_dose(X, 31)


def test_a_model_at_other_doses_keeps_its_outcomes_and_explains_itself(continuous):
    X, model = continuous
    other = model.at_doses([7.5])
    assert other.predict(X) == pytest.approx(model.predict_dose(X, 7.5))
    assert other.predict_outcomes(X)[0].to_numpy() == pytest.approx(model.predict_outcomes(X)[0].to_numpy())
    assert wn.uplift_importance(other, X).iloc[:, 0].idxmax() == "a"


def test_a_continuous_model_is_scored_on_new_amounts(continuous):
    X, y, dose = dosed(4_000, seed=1)
    assert continuous[1].score(X, y, treatment=dose) > 0.05


def test_pooled_doses_beat_a_regression_for_each_level():
    errors, levels = [], np.arange(6) * 5
    for seed in range(2):
        rng = np.random.default_rng(seed)
        X, dose = rng.normal(size=(2_400, 3)), rng.choice(levels, 2_400)
        slope, design = (1 + np.tanh(X[:, 0])) / 25, np.column_stack([np.ones(2_400), X])
        y, truth = X[:, 1] + slope * dose + rng.normal(size=2_400), np.outer(slope, levels[1:])
        by_level = design @ np.transpose([np.linalg.lstsq(design[dose == own], y[dose == own])[0] for own in levels])
        errors.append(
            [rmse(fit(X, y, dose, dose=True).predict(X), truth), rmse(by_level[:, 1:] - by_level[:, :1], truth)]
        )
    pooled, separate = np.mean(errors, axis=0)
    assert pooled < 0.75 * separate


@pytest.mark.parametrize(
    ("amounts", "control", "levels", "expected_control"),
    [
        (["0", "10", "5"] * 5, None, (0, 5, 10), 0),
        ([20, 5, 10] * 5, None, (5, 10, 20), 5),
        ([20, 5, 10] * 5, "10", (5, 10, 20), 10),
        ([0] * 20 + list(range(1, 101)), None, (0, 26, 76), 0),
        (range(1, 101), None, (26, 76), 26),
        ([0] * 9 + list(range(-20, 0)) + list(range(1, 82)), None, (-10.5, 0, 41), 0),
    ],
)
def test_levels_and_the_control_are_read_from_the_amounts(amounts, control, levels, expected_control):
    doses = Doses.learn(column := pd.Series(amounts, name="discount"), control)
    assert (doses.levels, doses.control) == (levels, expected_control)
    assert set(doses.level_of(column)) == set(levels)


@pytest.mark.parametrize(
    ("amounts", "control", "message"),
    [(["none", "high"] * 9, None, "each arm is an amount"), ([5] * 9, None, "Every row"), (range(1, 99), 0, "Too few")],
)
def test_amounts_that_cannot_be_doses_are_refused(amounts, control, message):
    with pytest.raises(wn.InputError, match=message):
        Doses.learn(pd.Series(amounts, name="discount"), control)


def test_interpolation_gives_a_parabola_on_even_levels_and_a_line_on_any():
    grid, even, uneven = np.linspace(0, 30, 61), np.array([10.0, 20, 30]), np.array([1.0, 2, 25])
    doses = Doses(0, 30, 0, (0, 10, 20, 30))
    assert doses.interpolation(grid, even) @ (even * (40 - even)) == pytest.approx(grid * (40 - grid))
    assert doses.interpolation(grid, uneven) @ (3 * uneven) == pytest.approx(3 * grid)


def test_averages_are_pooled_where_they_are_alike_and_left_where_they_differ():
    pooling, noise = Pooling(np.eye(8), None), np.random.default_rng(0).normal(size=8)
    assert pooling.averages(5 + noise, np.eye(8))[0].std() < 0.6 * noise.std()
    assert pooling.averages(100 * noise, np.eye(8))[0] == pytest.approx(100 * noise, abs=0.1)
