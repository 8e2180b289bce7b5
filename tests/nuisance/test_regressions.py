"""The parts of the default model, against slow and obvious versions."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from scipy.stats import multivariate_normal

from winnable.data.experiment import check_experiment
from winnable.data.folds import sample_arms_evenly
from winnable.engine.boosting import Boosting
from winnable.engine.losses import Objective
from winnable.formula import Sum, write_formula
from winnable.nuisance.regression.additive import fit_additive
from winnable.nuisance.regression.boosted import divide_by_arm, fit_boosted, with_arm
from winnable.nuisance.regression.rows import FULL_FIT, FoldedRows
from winnable.nuisance.regression.shapes import GENTLE, LEVELS, SIZES, STEP, Shapes
from winnable.uplift.auto.blend import Likelihood, weigh


@pytest.fixture(scope="module")
def world():
    rng, n = np.random.default_rng(0), 3_000
    table = pd.DataFrame({"a": rng.normal(size=n), "b": rng.normal(size=n), "c": rng.choice(list("uvw"), n)})
    table["idle"], arm, blank = rng.normal(size=n), rng.integers(3, size=n), rng.random(n) < 0.2
    mean = np.sin(2 * table["a"]) + np.where(blank, 2.0, table["b"] > 0.3) + (table["c"] == "v")
    experiment = check_experiment(
        table.assign(b=table["b"].mask(blank)), mean + rng.normal(size=n), treatment=arm, control=0
    )
    return experiment, FoldedRows.of(experiment, 0, 1), mean.to_numpy()


def normal_posterior(prior_covariance, precision, means):
    """The log Bayes factor and the centred posterior mean, under a vague prior on the overall level."""
    noise = np.diag(1 / precision) + 1e5
    log_factor = np.subtract(*(multivariate_normal.logpdf(means, cov=c) for c in (noise + prior_covariance, noise)))
    mean = prior_covariance @ np.linalg.solve(noise + prior_covariance, means)
    return log_factor, mean - np.average(mean, weights=precision)


@pytest.mark.parametrize("look", [GENTLE, LEVELS, STEP])
def test_a_look_s_evidence_and_mean_are_those_of_the_normal_model(look):
    rng, size = np.random.default_rng(1), 3
    precision, means, basis = rng.uniform(5, 20, 6), rng.normal(size=6), rng.normal(size=(6, 3))
    means -= np.average(means, weights=precision)
    shapes = Shapes(look == LEVELS, np.ones(6), None)
    vars(shapes)["bases"] = {0: basis[:, :1], GENTLE: basis}
    steps = [4.0 * np.outer(np.arange(6) >= cut, np.arange(6) >= cut) for cut in range(1, 6)]
    priors = {GENTLE: [basis @ basis.T], LEVELS: [np.eye(6)], STEP: steps}[look]
    posteriors = [normal_posterior(prior * SIZES[size] / precision.sum(), precision, means) for prior in priors]
    log_factors, posterior_means = map(np.array, zip(*posteriors, strict=True))
    evidence = shapes.weigh(precision[None], (precision * means)[None], shapes.diagonalize(precision[None]))[look]
    mean = evidence.mean(np.eye(len(SIZES))[None, size])[0]
    assert evidence.log_factor[0, size] == pytest.approx(np.log(np.exp(log_factors).mean()), abs=1e-3)
    assert mean - np.average(mean, weights=precision) == pytest.approx(softmax(log_factors) @ posterior_means, abs=1e-3)


def test_the_additive_model_finds_each_shape_and_its_trees_say_the_same(world):
    experiment, rows, mean = world
    (additive,) = fit_additive(rows, Objective.of("squared", experiment.y))
    scores = additive.scores(rows.binned.X_binned)
    assert np.std(rows.held_out(scores) - mean) < 0.13
    assert additive.tables[3].std(axis=0).max() < 0.02
    assert np.std(additive.model(rows).predict(experiment.features)[:, 0] - scores[:, FULL_FIT]) < 0.03


def test_a_fit_does_not_learn_from_the_fold_that_it_leaves_out(world):
    experiment, rows, _ = world
    left_out = rows.fold == 0
    (additive,) = fit_additive(rows, Objective.of("squared", experiment.y + left_out * experiment.features.columns[3]))
    spreads = additive.tables[3].std(axis=0)
    assert spreads[0] < 0.02 < 0.1 < spreads[1:].min()


def test_trees_divided_by_arm_and_merged_in_a_formula_predict_as_before(world):
    experiment, rows, _ = world
    objective = Objective.of("squared", experiment.y * experiment.arm)
    model = fit_boosted(with_arm(rows, experiment.arm, 3), objective, Boosting(max_rounds=10), 0, 1).model(1_000)
    shared, own = divide_by_arm(model, rows.binned.binner, 3)
    for arm in range(3):
        expected = model.predict_binned(with_arm(rows, np.full(len(rows), arm), 3).binned.X_binned)
        formula = write_formula([(Sum.of(shared) + Sum.of(own[arm])) * 2 + 1])
        assert len(formula.sources) == 1
        assert formula.predict(experiment.features) == pytest.approx(2 * expected + 1)


def test_weights_follow_strong_evidence_and_vanish_without_any():
    gram, priors = 1e4 * np.eye(3), np.ones(3)
    strong, none = (
        weigh([Likelihood(gram, gram @ best, gram, 2_000)], priors)[0] for best in ([0.7, 0.3, 0], [0, 0, 0])
    )
    assert strong.weights == pytest.approx([0.7, 0.3, 0.0], abs=0.02)
    assert not none.weights.any()


def test_a_sample_keeps_a_small_arm_whole_and_its_propensities_true():
    rng = np.random.default_rng(0)
    chance = rng.choice([0.01, 0.05], 50_000)
    experiment = check_experiment(chance[:, None], chance, treatment=rng.random(50_000) < chance, propensity=chance)
    sample = sample_arms_evenly(experiment, 5_000, 1)
    assert sample.n_rows == pytest.approx(5_000, rel=0.05)
    assert sample.arm.sum() == experiment.arm.sum()
    for rows in (sample.y < 0.02, sample.y > 0.02):
        assert sample.arm[rows].mean() == pytest.approx(sample.propensity[rows, 1].mean(), abs=0.025)
