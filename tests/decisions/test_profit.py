from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure
from tables import ab_table

from winnable.data.experiment import check_experiment
from winnable.decisions.prices import Prices
from winnable.decisions.profit import combine_profit_curves, profit_curve_of


def experiment_of(y, arm):
    return check_experiment(None, y, treatment=arm, control=0, for_fitting=False)


def prices_for(experiment, *amounts):
    return Prices.check(*amounts, n_rows=experiment.n_rows, treatments=experiment.arms.treatments)


def ab_in_folds(*amounts, minimize=False):
    """A copy of the table in each fold, and one more that no model scored."""
    table, fold = ab_table().iloc[np.tile(np.arange(400), 3)], np.repeat([-1, 0, 1], 400)
    experiment = experiment_of(table["y"], table["arm"])
    experiment = replace(experiment, outcome=replace(experiment.outcome, minimize=minimize))
    rates = np.where((table["segment"] == "A").to_numpy()[:, None], [0.1, 0.3], [0.5, 0.1])
    uplift = np.where(fold[:, None] < 0, np.nan, np.diff(rates))
    return profit_curve_of(experiment, uplift, fold, prices_for(experiment, *amounts), predictions=rates)


def test_a_known_table():
    result = ab_in_folds(100, 2)
    assert (result.share, result.profit.value, result.over_everybody.value) == pytest.approx((0.5, 9, 21))
    half = result.to_frame().iloc[50]
    assert half[["profit", "random", "likeliest_buyers"]].tolist() == pytest.approx([9, -6, -21])
    assert half["lower"] < 9 < half["upper"]
    assert result.over_buyers.value == pytest.approx(15)
    assert len(result.plot(Figure().subplots()).get_legend().get_texts()) == 4
    assert combine_profit_curves([result, result]).profit.lower == pytest.approx(result.profit.lower)


def test_harms_and_coupons():
    assert ab_in_folds(100, 2, minimize=True).profit.value == pytest.approx(19)
    assert ab_in_folds(100, 2, 10).profit.value == pytest.approx(7.5)
    assert ab_in_folds(100, 2, 70).share == 0


def test_each_row_is_offered_its_best_treatment():
    rng = np.random.default_rng(0)
    rows = 30_000
    arm, x = rng.choice(3, rows, p=[0.2, 0.5, 0.3]), rng.uniform(-1, 1, rows)
    uplift = np.column_stack([x, -x])
    experiment = experiment_of(rng.normal(size=rows) + x * (arm == 1) - x * (arm == 2), arm)
    result = profit_curve_of(experiment, uplift, np.arange(rows) % 3, prices_for(experiment, 10, [2, 6]))
    assert result.profit.lower < (8**2 + 4**2) / 40 < result.profit.upper
    assert result.cutoff.lower <= 0.6 <= result.cutoff.upper
    assert result.buyers is None


@pytest.mark.parametrize("strength", [0, 0.5])
def test_quoted_profit_is_unbiased_though_the_peak_is_not(strength):
    rng = np.random.default_rng(0)
    rows, errors, flattery, covered = 600, [], [], []
    fold = np.arange(rows) // 150 - 1
    for _ in range(150):
        X, arm = rng.normal(size=(rows, 4)), (rng.random(rows) < 0.6).astype(int)
        y = strength * X[:, 0] * arm + rng.normal(size=rows)
        transformed, uplift = y * (arm - 0.6) / 0.24, np.zeros((rows, 1))
        for code in range(3):
            uplift[fold == code, 0] = X[fold == code] @ np.linalg.lstsq(X[fold < code], transformed[fold < code])[0]
        experiment, noiseless = experiment_of(y, arm), strength * X[:, 0]
        result = profit_curve_of(experiment, uplift, fold, prices_for(experiment, 1, 0))
        truth = (
            np.mean([true_profit(experiment, uplift, fold, code, noiseless) for code in range(3)]) if strength else 0
        )
        errors.append(result.profit.value - truth)
        flattery.append(result.curve.gain.max() - truth)
        covered.append(result.profit.lower <= truth <= result.profit.upper)
    noise = np.std(errors) / np.sqrt(len(errors))
    assert abs(np.mean(errors)) < 2.5 * noise
    assert np.mean(flattery) > 5 * noise
    assert np.mean(covered) >= 0.92


def true_profit(experiment, uplift, fold, code, true_uplift):
    """What a fold really gains when it is treated up to the share that was best on the folds before it."""
    score = uplift[fold == code, 0]
    share = np.mean(score > 0)
    if code:
        share = profit_curve_of(experiment, uplift, np.where(fold < code, fold, -1), prices_for(experiment, 1, 0)).share
    return true_uplift[fold == code][np.argsort(-score)][: round(share * len(score))].sum() / len(score)
