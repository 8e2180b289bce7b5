import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot, rcParams
from scipy import stats
from tables import ab_table, step_experiment

import winnable as wn
from winnable.evaluation.repeats import combine_calibrations, combine_curves, combine_estimates


def test_the_effect_is_welchs_difference_in_means():
    rng = np.random.default_rng(0)
    y, arm = rng.normal(size=200), np.arange(200) % 2
    effect, welch = wn.average_effect(y, treatment=arm), stats.ttest_ind(y[1::2], y[::2], equal_var=False)
    assert (effect.lower, effect.upper) == pytest.approx(tuple(welch.confidence_interval()), rel=1e-3)
    assert effect.p_value == pytest.approx(welch.pvalue, rel=1e-3)


def test_repeated_rows_of_a_customer_count_once():
    table = ab_table().loc[np.repeat(np.arange(400), 4)]
    errors = [
        wn.average_effect(table["y"], treatment=table["arm"], unit=unit).standard_error for unit in (table.index, None)
    ]
    assert errors == pytest.approx([0.043, 0.0215], abs=0.0003)


def test_weights():
    table = ab_table()
    weight = np.where(table["segment"] == "A", 3, 1)
    assert wn.average_effect(table["y"], treatment=table["arm"], sample_weight=weight).value == pytest.approx(0.05)


def test_schools(shared):
    table = pd.read_csv(shared / "data" / "bruhn_financial_education.csv.gz")
    effect = wn.average_effect(table["outcome.test.score"], treatment=table["treatment"], unit=table["school"])
    assert (effect.value, effect.standard_error) == pytest.approx((4.33, 0.58), abs=0.005)


def test_one_unit_in_an_arm_gives_no_error_and_says_so():
    effect = wn.average_effect([1.5, 2, 3, 9], treatment=[0, 0, 1, 1], unit=["a", "b", "c", "c"])
    assert (effect.value, effect.upper, effect.p_value) == (4.25, np.inf, 1)
    assert "only one row or unit" in repr(effect)


def test_either_right_model_removes_confounding():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 20_000)
    chance = 0.5 + 0.35 * x
    arm = rng.random(len(x)) < chance
    y = 3 * x + arm + rng.normal(size=len(x))
    right, wrong = np.column_stack([3 * x, 3 * x + 1]), np.column_stack([x, -x])
    assert wn.average_effect(y, treatment=arm).lower > 2
    for propensity, baseline in [(chance, None), (chance, wrong), (0.5 + 0.1 * x, right)]:
        options = {"treatment": arm, "propensity": propensity, "baseline": baseline}
        curve, effect = wn.uplift_curve(y, x, **options), wn.average_effect(y, **options)
        assert curve.gain[-1] == pytest.approx(effect.value)
        assert abs(effect.value - 1) < 3 * effect.standard_error < 0.15
        assert abs(curve.area_above_random) < 3 * curve.standard_error


def test_group_effects():
    table = ab_table()
    result = wn.group_effects(table["y"], table["segment"], treatment=table["arm"])
    frame = result.to_frame()
    assert frame["group"].tolist() == ["A", "B"]
    assert frame["effect"].tolist() == pytest.approx([0.2, -0.4])
    assert frame["standard_error"].tolist() == pytest.approx(np.sqrt(np.array([0.30, 0.34]) / 99))
    assert result.p_value < 1e-9


def test_categories_keep_their_order_and_a_group_with_one_arm_says_so():
    table = ab_table()
    names = table["segment"].where((table["arm"] == 0) | (table.index > 20), "new")
    group = pd.Categorical(names, ["new", "unused", "B", "A"])
    result = wn.group_effects(table["y"], group, treatment=table["arm"])
    assert result.to_frame()["group"].tolist() == ["new", "B", "A"]
    assert "no control rows" in result.to_frame()["note"][0]
    assert result.p_value < 1e-6


def test_deciles_are_differences_in_means():
    X, y, arm, _ = step_experiment(1000)
    frame = wn.uplift_by_decile(y, X["x0"], treatment=arm).to_frame()
    means = pd.Series(y).groupby([pd.qcut(-X["x0"], 10, labels=False), arm]).mean().unstack()
    assert frame["effect"].to_numpy() == pytest.approx((means[1] - means[0]).to_numpy())
    assert frame["share"].to_numpy() == pytest.approx(0.1)


def test_equal_scores_stay_in_one_bin():
    table = ab_table()
    frame = wn.uplift_by_decile(table["y"], table["segment"] == "A", treatment=table["arm"]).to_frame()
    assert frame["effect"].tolist() == pytest.approx([0.2, -0.4])


def test_intervals_of_rates_stay_possible_and_never_collapse():
    rows = np.arange(40)
    frame = wn.uplift_by_decile(rows == 3, rows, treatment=rows % 2).to_frame()
    assert frame["lower"].between(-1, -0.5).all() and frame["upper"].between(0.5, 1).all()


def test_calibration():
    table = ab_table()
    overstated = np.where(table["segment"] == "A", 0.4, -0.8)
    result = wn.uplift_calibration(table["y"], overstated, treatment=table["arm"])
    assert result.slope.value == pytest.approx(0.5) and result.slope.upper < 1
    assert result.to_frame()[["predicted", "observed"]].to_numpy().ravel() == pytest.approx([0.4, 0.2, -0.8, -0.4])
    assert wn.heterogeneity_test(table["y"], overstated, treatment=table["arm"]).p_value < 1e-9


def test_a_constant_score_has_no_slope_and_says_so():
    table = ab_table()
    arguments = {"y": table["y"], "score": np.full(400, 0.1), "treatment": table["arm"]}
    assert "do not vary" in repr(wn.uplift_calibration(**arguments))
    assert wn.heterogeneity_test(**arguments).p_value == 1


@pytest.mark.parametrize(
    ("function", "combine"),
    [
        (wn.uplift_curve, combine_curves),
        (lambda *data, **roles: wn.heterogeneity_test(*data, **roles).slope, combine_estimates),
        (wn.uplift_calibration, combine_calibrations),
    ],
)
def test_identical_repeats_claim_no_more_than_one(function, combine):
    X, y, arm, _ = step_experiment(500)
    result = function(y, X["x0"], treatment=arm)
    once, repeated = (repr(each).splitlines() for each in (result, combine([result] * 3)))
    assert once[0] == repeated[0] and len(once) == len(repeated)


def test_plots_draw_labels_literally_and_leave_settings_alone():
    X, y, arm, _ = step_experiment(200)
    y, arms = pd.Series(y, name=r"$\bad{$"), np.where(arm, r"$\off{$", "none")
    options = {"treatment": arms, "control": "none"}
    figure, axes = pyplot.subplots(2, 2)
    before, curve = dict(rcParams), wn.uplift_curve(y, X["x0"], **options)
    results = [
        curve,
        wn.uplift_by_decile(y, X["x0"], **options),
        wn.uplift_calibration(y, X["x0"], **options),
        wn.group_effects(y, np.where(arm & (X["x0"] > 1), r"$\one{$", "rest"), **options),
    ]
    assert [result.plot(ax) for result, ax in zip(results, axes.flat, strict=True)] == list(axes.flat)
    figure.canvas.draw()
    pyplot.close(figure)
    assert axes[0, 0].lines[0].get_ydata()[-1] == curve.gain[-1]
    assert [text.get_text() for text in axes[1, 1].texts] == ["one arm only"]
    assert dict(rcParams) == before
