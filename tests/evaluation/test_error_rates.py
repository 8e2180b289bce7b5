"""Every p-value's error rate and every interval's coverage, by seeded simulation."""

import numpy as np
import pytest
from scipy import stats
from trials import contrast_of, flat_trial

from winnable.evaluation.calibration import calibration_of, deciles_of, heterogeneity_of
from winnable.evaluation.cutoff import cutoff_of
from winnable.evaluation.effects import effect_of, group_effects_of
from winnable.evaluation.repeats import combine_curves, combine_p_values
from winnable.evaluation.uplift_curves import area_of, comparison_of, curve_of, joint_curve_of, qini_curve_of

FLAT_TRIALS = {
    "random scores": {},
    "unequal arms, tied scores": {"treated": 0.85, "tied": True, "prognosis": 2},
    "scores that predict the outcome": {"prognosis": 4, "rate": 0.45},
    "a constant effect": {"rate": 0.1, "effect": 0.3, "treated": 0.7, "prognosis": 2},
    "a rare outcome and a small control": {"rows": 3000, "rate": 0.02, "treated": 0.85, "prognosis": 2},
    "heavy tails": {"rows": 1500, "tail": 1.5, "rate": 0.1, "prognosis": 1},
    "weights": {"design": "weights", "prognosis": 2},
    "propensities": {"design": "propensity", "prognosis": 2, "effect": 0.1},
    "doubly robust": {"design": "doubly robust", "prognosis": 2, "effect": 0.1},
    "twenty units": {"units": 20, "prognosis": 1},
}


def covers(estimate, truth):
    return estimate.lower <= truth <= estimate.upper


def near_five_percent(flags):
    """Each column's count is one that a true rate of 5% gives 999 times in 1,000."""
    fewest, most = stats.binom.interval(0.999, len(flags), 0.05)
    counts = np.sum(flags, axis=0)
    assert np.all((counts >= fewest) & (counts <= most)), counts / len(flags)


@pytest.mark.parametrize("design", FLAT_TRIALS.values(), ids=FLAT_TRIALS)
def test_five_percent_of_trials_without_signal_are_significant(design):
    rng, significant, wrong = np.random.default_rng(0), [], []
    for trial in range(600):
        contrast, score = flat_trial(rng, **design)
        significant.append(area_of(contrast, score, 0.95).p_above_zero < 0.05)
        if trial % 2:
            missed = not covers(effect_of(contrast), design.get("effect", 0))
            wrong.append([heterogeneity_of(contrast, score).p_value < 0.05, missed])
    assert 0.025 <= np.mean(significant) <= 0.075
    near_five_percent(wrong)


@pytest.mark.parametrize("design", [{}, {"design": "weights"}, {"units": 40}], ids=["rows", "weights", "units"])
def test_equally_good_scores_and_equal_groups_differ_in_five_percent(design):
    rng, wrong = np.random.default_rng(1), []
    for _ in range(200):
        contrast, score = flat_trial(rng, prognosis=2, effect=0.1, **design)
        rival = score + rng.normal(size=len(score))
        groups = group_effects_of(contrast, np.digitize(score, [-0.7, 0, 0.7]), "abcd")
        wrong.append([comparison_of(contrast, score, rival).p_value < 0.05, groups.p_value < 0.05])
    near_five_percent(wrong)


def sloped_trial(rng, rows=800, repeats=1):
    """Uplift is 0.2 + 0.5 x for a normal x, which also drives the outcome strongly."""
    x, arm = rng.normal(size=rows), rng.random(rows) < 0.6
    y = 5 + 3 * x + arm * (0.2 + 0.5 * x) + rng.normal(size=rows)
    unit = np.repeat(np.arange(rows), repeats)
    return contrast_of(y[unit], arm[unit], unit=unit if repeats > 1 else None), x[unit]


def true_gain(fraction):
    return 0.2 * fraction + 0.5 * stats.norm.pdf(stats.norm.isf(fraction))


@pytest.mark.parametrize(
    ("curve_from", "repeats"), [(curve_of, 1), (curve_of, 2), (joint_curve_of, 1), (qini_curve_of, 1)]
)
def test_bands_and_areas_cover_the_truth(curve_from, repeats):
    rng, covered = np.random.default_rng(2), []
    gains = {fraction: true_gain(fraction) for fraction in (0.1, 0.333, 0.7, 1)}
    for _ in range(160):
        contrast, x = sloped_trial(rng, repeats=repeats)
        curve = curve_from(contrast, x)
        scale = contrast.arm_rows[1] if curve_from is qini_curve_of else 1
        covered.append([covers(curve.gain_at(fraction), scale * gain) for fraction, gain in gains.items()])
        covered[-1].append(covers(curve.auuc, scale * 0.25 / np.sqrt(np.pi)))
    near_five_percent(~np.array(covered))


def test_calibration_and_bins_cover_the_truth_across_folds():
    rng, covered = np.random.default_rng(3), []
    top_quarter = true_gain(0.25) / 0.25
    for _ in range(160):
        contrast, x = sloped_trial(rng)
        fold = np.arange(len(x)) % 2
        result = calibration_of(contrast, x + fold, fold=fold, bins=4)
        covered.append([covers(result.slope, 0.5), covers(result.bins.effects[0], top_quarter)])
    near_five_percent(~np.array(covered))


def test_slices_with_few_successes_are_still_covered():
    rng, covered = np.random.default_rng(4), []
    for _ in range(60):
        contrast, score = flat_trial(rng, 2000, rate=0.005, effect=0.01, treated=0.7)
        covered.append([covers(effect, 0.01) for effect in deciles_of(contrast, score).effects])
    assert np.mean(covered) > 0.94


def linear_scores(X, target, train, test, threshold=0.0):
    """A cheap learner, which predicts a constant when no coefficient is `threshold` errors from 0."""
    z = X[train].T @ target[train] / np.sqrt(target[train] @ target[train])
    return X[test] @ np.where(np.abs(z) > threshold, z, 0)


def noise_trial(rng, rows=400):
    X, arm, y = rng.normal(size=(rows, 5)), rng.random(rows) < 0.5, rng.normal(size=rows)
    return contrast_of(y, arm), X, y * (2 * arm - 1)


def forward_scores(X, target, rng, threshold=0.0):
    fold, score = rng.permutation(len(X)) % 4 - 1, np.zeros(len(X))
    for code in range(3):
        score[fold == code] = linear_scores(X, target, fold < code, fold == code, threshold)
    return score, fold


def test_scoring_from_earlier_folds_is_valid_where_pooling_is_not():
    rng, forward, pooled = np.random.default_rng(5), [], []
    for _ in range(250):
        contrast, X, target = noise_trial(rng)
        score, fold = forward_scores(X, target, rng)
        area = curve_of(contrast, score, fold=fold).auuc
        slope = heterogeneity_of(contrast, score, fold=fold)
        forward.append([area.p_above_zero < 0.05, area.p_value < 0.05, slope.p_value < 0.05])
        for code in range(-1, 3):
            score[fold == code] = linear_scores(X, target, fold != code, fold == code)
        pooled.append(area_of(contrast, score, 0.95).p_value < 0.05)
    near_five_percent(forward)
    assert np.mean(pooled) > 0.1


def test_a_learner_that_often_predicts_a_constant_keeps_the_test_valid():
    rng, wrong = np.random.default_rng(6), []
    for _ in range(160):
        contrast, X, target = noise_trial(rng)
        score, fold = forward_scores(X, target, rng, threshold=1.5)
        wrong.append(curve_of(contrast, score, fold=fold).p_value < 0.05)
    assert np.mean(wrong) < 0.075


def test_repeated_splits_do_not_add_false_evidence():
    rng, wrong = np.random.default_rng(7), []
    for _ in range(60):
        contrast, X, target = noise_trial(rng, 200)
        splits = [forward_scores(X, target, rng) for _ in range(3)]
        curves = [curve_of(contrast, score, fold=fold) for score, fold in splits]
        wrong.append([combine_curves(curves).p_value, combine_p_values([curve.p_value for curve in curves])])
    assert np.all(np.mean(np.array(wrong) < 0.05, axis=0) <= 0.05)


def test_the_held_out_gain_does_not_profit_from_picking_the_peak():
    rng, gains, peaks, covered = np.random.default_rng(8), [], [], []
    for _ in range(120):
        contrast, score = flat_trial(rng, effect=0.1)
        cutoff = cutoff_of(contrast, score, fold=np.arange(len(score)) % 3, cost=0.1)
        gains.append(cutoff.gain.value)
        peaks.append(cutoff.curve.gain_at(cutoff.share).value - 0.1 * cutoff.share)
        # Every share is worth exactly 0 here, so every share is a best one.
        covered.append([covers(cutoff.gain, 0), covers(cutoff.gain_over_all, 0), covers(cutoff, 0), covers(cutoff, 1)])
    error = np.std(gains) / np.sqrt(len(gains))
    assert abs(np.mean(gains)) < 3 * error < np.mean(peaks) / 3
    assert np.all(np.mean(covered, axis=0) > 0.92), np.mean(covered, axis=0)
