from dataclasses import replace

import numpy as np
import pytest
from tables import ab_table

from winnable.data.experiment import check_experiment
from winnable.decisions.constraints import Limits
from winnable.decisions.prices import Prices
from winnable.decisions.profit import ProfitMeter, ScoredRows
from winnable.decisions.rule import Rule
from winnable.decisions.shrinkage import Shrinkage, shrunk, slope_of_model
from winnable.evaluation.calibration import heterogeneity_of
from winnable.evaluation.contrast import Contrast
from winnable.evaluation.effects import effect_of
from winnable.evaluation.estimate import Estimate


def ab_meter(*amounts, minimize=False, **limits):
    """Three copies of the table, with each row's true uplift as its score."""
    table = ab_table().iloc[np.tile(np.arange(400), 3)]
    experiment = check_experiment(None, table["y"], treatment=table["arm"], control=0, for_fitting=False)
    experiment = replace(experiment, outcome=replace(experiment.outcome, minimize=minimize))
    rates = np.where((table["segment"] == "A").to_numpy()[:, None], [0.1, 0.3], [0.5, 0.1])
    meter = ProfitMeter(experiment, rates, Prices.check(*amounts, n_rows=1_200, treatments=[1]), 1_200)
    rule = Rule((1,), experiment.outcome, Shrinkage.none(1), Limits(**limits))
    return meter, rule, ScoredRows(np.arange(1_200), np.diff(rates))


def ab_payoff(*amounts, stretch=1.0, **options):
    """The first copy is only learned from."""
    meter, rule, saved = ab_meter(*amounts, **options)
    rows = saved.rows[400:]
    copies = ScoredRows(rows, stretch * saved.scores[rows], rows // 400, np.array([1 / 3, 2 / 3]))
    return meter.of_model(rule, saved, [copies])


def test_a_known_table():
    payoff = ab_payoff(100, 2)
    measured = payoff.profit, payoff.everybody, payoff.over_everybody, payoff.over_random, payoff.buyers.gain_at(0.5)
    assert [one.value for one in measured] == pytest.approx([9, -12, 21, 15, -21])
    assert (payoff.share, payoff.cost, payoff.curve.gain_at(0.5).value) == pytest.approx((0.5, 1, 9))
    assert payoff.profit.scaled(-2).lower == pytest.approx(-2 * payoff.profit.upper)


def test_copies_lend_only_their_order():
    assert ab_payoff(100, 2, stretch=0.01).profit.value == pytest.approx(9)
    assert ab_payoff(100, 2, stretch=-1).profit.value == pytest.approx(-21)
    assert ab_payoff(100, 2, stretch=0).profit.value == pytest.approx(-6)


def test_harms_coupons_and_limits():
    assert ab_payoff(100, 2, minimize=True).profit.value == pytest.approx(19)
    assert ab_payoff(100, 2, 10).profit.value == pytest.approx(7.5)
    nobody = ab_payoff(100, 2, 70)
    assert (nobody.share, nobody.profit.lower, nobody.profit.upper) == (0, 0, 0)
    limited = ab_payoff(100, 2, budget=240)
    assert (limited.share, limited.profit.value) == pytest.approx((0.1, 1.8))


def test_a_list_that_passes_a_limit_is_thinned():
    meter, rule, scores = ab_meter(100, 2, max_contacts=300)
    everyone, plan = meter.of_actions(rule, np.ones(1_200, dtype=int))
    assert (everyone.share, everyone.profit.value) == pytest.approx((0.25, -3))
    assert meter.difference(meter.of_scores(rule, scores)[1], plan).value == pytest.approx(4.5 + 3)


def test_evidence_counts_by_degrees():
    assert [shrunk(Estimate(z, 1)) for z in (-3, 0, 1)] == pytest.approx([-3 * 81 / 82, 0, 0.5])
    slopes = [slope_of_model(Estimate(signal, 0.1), 1, 1) for signal in (-0.2, 0, 0.16, 0.17, 0.5, 1)]
    assert slopes == sorted(slopes)
    assert slopes[1] < 0.02 > slopes[3] - slopes[2]
    assert slopes[-2:] == pytest.approx([0.5, 1], abs=0.07)
    assert slope_of_model(Estimate(2, 0.01), tested_spread=1, saved_spread=4) == 1


@pytest.mark.parametrize("rise", [0, 0.3])
def test_the_interval_covers_the_true_profit_of_the_saved_models_plan(rise):
    """The copies are least-squares fits of earlier folds, so they are worse than the saved model."""
    rng, rows, cost, covered, claimed = np.random.default_rng(0), 1_000, 0.05, [], []
    fold, arm, everyone = np.arange(rows) // 200 - 1, np.arange(rows) % 2, np.arange(rows)
    for _ in range(120):
        X = rng.normal(size=(rows, 10))
        y = rise * X[:, 0] * arm + rng.normal(size=rows)
        fits = [np.linalg.lstsq(X[fold < code], (y * (4 * arm - 2))[fold < code])[0] for code in range(5)]
        copies = np.concatenate([X[fold == code] @ fits[code] for code in range(4)])
        experiment, saved = check_experiment(None, y, treatment=arm, for_fitting=False), X @ fits[4]
        contrast = Contrast.of(experiment)
        signal = heterogeneity_of(contrast, np.r_[np.zeros(200), copies], fold=fold).slope
        line = shrunk(effect_of(contrast)), slope_of_model(signal, copies.std(), saved.std()), saved.mean()
        rule = Rule((1,), experiment.outcome, Shrinkage(*((part,) for part in line)))
        meter = ProfitMeter(experiment, None, Prices.check(1, cost, n_rows=rows, treatments=[1]), rows)
        tested = ScoredRows(everyone[200:], copies[:, None], fold[200:], np.arange(1, 5) / 5)
        quoted = meter.of_model(rule, ScoredRows(everyone, saved[:, None]), [tested]).profit
        new = rng.normal(size=(5_000, 10))
        truth = np.mean((rise * new[:, 0] - cost) * (rule.expected_uplift(new @ fits[4][:, None])[:, 0] > cost))
        covered.append(quoted.lower <= truth <= quoted.upper)
        claimed.append(quoted.lower > 0)
    assert np.mean(covered) >= 0.92
    assert rise or np.mean(claimed) <= 0.03
