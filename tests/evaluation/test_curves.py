import json
from fractions import Fraction

import numpy as np
import pytest
from tables import ab_table, step_experiment
from trials import contrast_of

import winnable as wn
from winnable.evaluation.uplift_curves import curve_of

CURVES = [wn.uplift_curve, wn.joint_uplift_curve, wn.qini_curve]


def ab_curve(first="A", curve=wn.uplift_curve, table=None, **options):
    table = ab_table() if table is None else table
    return curve(table["y"], table["segment"] == first, treatment=table["arm"], **options)


def tied_trial(rows=300, seed=0):
    rng = np.random.default_rng(seed)
    score, arm = np.round(rng.normal(size=rows), 1), rng.integers(2, size=rows)
    return 2 * score + arm * score + rng.normal(size=rows), score, arm


def corners(curve):
    return np.column_stack([curve.fraction, curve.gain])


def test_the_worked_example(shared):
    worked = json.loads((shared / "worked" / "uplift_curve.json").read_text())
    exact = np.vectorize(lambda text: float(Fraction(text)))
    score, arm, y = np.transpose(worked["rows_score_treated_y"])
    curve, joint, qini = (function(y, score, treatment=arm) for function in CURVES)
    assert corners(curve) == pytest.approx(exact(worked["uplift"]), abs=1e-15)
    assert curve.area == pytest.approx(exact(worked["area"]), abs=1e-15)
    assert wn.auuc_score(y, score, treatment=arm) == curve.area_above_random
    assert curve.area_above_random == pytest.approx(exact(worked["area_above_diagonal"]), abs=1e-15)
    assert wn.uplift_at(y, score, treatment=arm, fraction=0.3) == pytest.approx(exact(worked["U_at_0_3"]) / 0.3)
    assert corners(joint) == pytest.approx(exact(worked["joint_ipw"]))
    assert joint.area == pytest.approx(exact(worked["joint_ipw_area"]))
    assert np.allclose([10 * qini.fraction, qini.gain], worked["sklift_qini_curve"])


@pytest.mark.parametrize("function", CURVES)
def test_equal_scores_are_random_targeting(function):
    curve = ab_curve("neither", function)
    assert (curve.area_above_random, curve.standard_error, curve.p_value) == (0, 0, 1)


def test_a_campaign_that_harms_overall():
    curve, backwards = ab_curve("A"), ab_curve("B")
    assert corners(curve) == pytest.approx(np.array([[0, 0], [0.5, 0.1], [1, -0.1]]))
    assert (curve.area_above_random, backwards.area_above_random) == pytest.approx((0.075, -0.075))
    assert curve.p_value < 1e-6 and backwards.p_value > 0.999


def test_no_overall_effect():
    assert ab_curve(table=ab_table(b_control_successes=30)).area_above_random == pytest.approx(0.05)


def test_rounding_is_no_evidence_when_the_outcome_is_constant():
    _, score, arm = tied_trial(5000)
    curve = wn.uplift_curve(np.full(5000, 0.1), score, treatment=arm)
    assert curve.p_value == pytest.approx(0.5, abs=0.01)


def test_a_curve_in_money():
    curve = wn.uplift_curve([80, 12.5, -3, 0], [2, 2, 1, 1], treatment=[1, 0, 1, 0])
    assert curve.gain == pytest.approx([0, 33.75, 32.25])


@pytest.mark.parametrize("function", CURVES)
def test_row_order_changes_nothing(function):
    y, score, arm = tied_trial()
    unit, weight = np.arange(300) // 3, 1 + np.arange(300) % 7 / 3
    results = [
        function(y[rows], score[rows], treatment=arm[rows], unit=unit[rows], sample_weight=weight[rows])
        for rows in (np.arange(300), np.random.default_rng(1).permutation(300))
    ]
    assert results[0].to_frame(50).to_numpy() == pytest.approx(results[1].to_frame(50).to_numpy())
    assert results[0].p_value == pytest.approx(results[1].p_value)


@pytest.mark.parametrize("function", CURVES)
def test_weights_act_as_repeats(function):
    y, score, arm = tied_trial()
    weight = np.arange(300) % 4
    rows = np.repeat(np.arange(300), weight)
    weighted = function(y, np.where(weight, score, np.nan), treatment=arm, sample_weight=weight)
    repeated = function(y[rows], score[rows], treatment=arm[rows], unit=rows)
    assert weighted.to_frame(50)["gain"].to_numpy() == pytest.approx(repeated.to_frame(50)["gain"].to_numpy())
    assert weighted.standard_error == pytest.approx(repeated.standard_error, rel=1e-3)


def test_the_scale_of_weights_and_the_level_of_the_outcome_leave_errors_alone():
    y, score, arm = tied_trial()
    plain = wn.uplift_curve(y, score, treatment=arm)
    shifted = wn.uplift_curve(y + 1e6, score, treatment=arm, sample_weight=np.full(300, 1000))
    assert shifted.upper == pytest.approx(plain.upper, abs=1e-6)
    assert shifted.p_value == pytest.approx(plain.p_value, rel=1e-4)


def test_the_error_of_the_area_is_the_jackknifes():
    y, score, arm = tied_trial(200)
    ranks = (score[:, None] > score) + 0.5 * (score[:, None] == score)

    def area(rows):
        return np.mean((y[rows] - y[rows].mean()) * ranks[np.ix_(rows, rows)].mean(axis=1))

    variance, areas = 0.0, []
    for rows in (np.flatnonzero(arm == 1), np.flatnonzero(arm == 0)):
        areas.append(area(rows))
        variance += (len(rows) - 1) * np.var([area(np.delete(rows, index)) for index in range(len(rows))])
    curve = wn.uplift_curve(y, score, treatment=arm)
    assert curve.area_above_random == pytest.approx(areas[0] - areas[1])
    assert curve.standard_error == pytest.approx(np.sqrt(variance), rel=0.02)


@pytest.mark.parametrize("rows", [200, 3000])
def test_units_of_one_row_give_the_band_of_no_units(rows):
    y, score, arm = tied_trial(rows)
    alone, clustered = (wn.uplift_curve(y, score, treatment=arm, unit=unit) for unit in (None, np.arange(rows)))
    assert clustered.upper == pytest.approx(alone.upper)


@pytest.mark.parametrize("function", CURVES[:2])
def test_the_band_ends_at_the_interval_of_the_effect(function):
    y, score, arm = tied_trial()
    curve, effect = function(y, score, treatment=arm, level=0.8), wn.average_effect(y, treatment=arm, level=0.8)
    assert (curve.lower[-1], curve.upper[-1]) == pytest.approx((effect.lower, effect.upper))
    assert np.all(curve.lower[1:] < curve.gain[1:]) and np.all(curve.gain[1:] < curve.upper[1:])


def test_a_baseline_narrows_the_band():
    y, score, arm = tied_trial(2000)
    plain, adjusted = (wn.uplift_curve(y, score, treatment=arm, baseline=guess) for guess in (None, 2.5 * score))
    assert adjusted.standard_error < 0.7 * plain.standard_error
    assert plain.auuc.lower < adjusted.area_above_random < plain.auuc.upper


def test_a_slice_without_successes_has_an_interval_near_the_exact_one():
    arm, score = np.arange(2000) % 2, -np.arange(2000)
    top = wn.uplift_curve(np.arange(2000) > 1900, score, treatment=arm).uplift_at(0.1)
    exact = 1 - 0.025 ** (1 / 100)
    assert (top.lower, top.value, top.upper) == pytest.approx((-exact, 0, exact), rel=0.15)


def test_a_slice_with_one_arm_says_so():
    y, score, arm = tied_trial()
    arm[score >= np.sort(score)[-15]] = 1
    assert "one arm only" in repr(wn.uplift_curve(y, score, treatment=arm).uplift_at(0.05))
    with pytest.warns(wn.WinnableWarning, match="one arm only"):
        wn.uplift_at(y, score, 0.05, treatment=arm)


def test_folds_are_ranked_apart_and_a_constant_one_adds_nothing():
    y, score, arm = tied_trial(400)
    fold = np.arange(400) % 4 - 1
    given = np.select([fold == -1, fold == 1, fold == 2], [np.nan, score + 100, 0.0], score)
    parts = [wn.uplift_curve(y[fold == code], score[fold == code], treatment=arm[fold == code]) for code in (0, 1)]
    curve = wn.uplift_curve(y, given, treatment=arm, fold=fold)
    assert curve.area_above_random == pytest.approx(sum(part.area_above_random for part in parts) / 3)
    assert curve.area == pytest.approx(np.trapezoid(curve.gain, curve.fraction))
    without = np.where(fold == 2, -1, fold)
    for function in (wn.uplift_curve, wn.heterogeneity_test):
        with_constant, alone = (function(y, given, treatment=arm, fold=codes) for codes in (fold, without))
        assert with_constant.p_value == pytest.approx(alone.p_value)


def test_a_harm_reverses_the_curve():
    y, score, arm = tied_trial()
    contrast = contrast_of(y, arm)
    assert curve_of(contrast.negated(), score).gain == pytest.approx(-curve_of(contrast, score).gain)


def test_a_paired_comparison():
    X, y, arm, truth = step_experiment(4000)
    near = truth + 0.12 * X["x2"]
    result = wn.compare_scores(y, truth, near, treatment=arm)
    gap = wn.auuc_score(y, truth, treatment=arm) - wn.auuc_score(y, near, treatment=arm)
    assert result.difference.value == pytest.approx(gap) == result.to_frame().loc["difference", "value"]
    assert result.difference.standard_error < 0.7 * result.first.standard_error
    assert wn.compare_scores(y, near, 3 * near, treatment=arm).p_value == 1
    assert wn.compare_scores(y, truth, X["x2"], treatment=arm).lower > 0


def test_the_share_worth_treating():
    table = ab_table(10)
    results = [
        wn.best_cutoff(rows["y"], np.where(rows["segment"] == "A", 0.2, -0.4), treatment=rows["arm"], cost=0.05)
        for rows in (table, table[::-1])
    ]
    cutoff = results[0]
    assert 0.4 < cutoff.lower <= cutoff.share == 0.5 <= cutoff.upper < 0.6
    assert cutoff.gain.lower < 0.075 < cutoff.gain.upper
    assert cutoff.gain_over_all.lower < 0.225 < cutoff.gain_over_all.upper
    assert results[1].gain.value == pytest.approx(cutoff.gain.value)
