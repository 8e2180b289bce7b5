"""The sampled model and the ridge, against known truths and the closed form."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from winnable.data.experiment import check_experiment
from winnable.engine.losses import Objective
from winnable.formula import write_formula
from winnable.nuisance.regression.additive import fit_additive
from winnable.nuisance.regression.products import fit_products
from winnable.nuisance.regression.ridge import design_for, fit_ridge
from winnable.nuisance.regression.rows import FULL_FIT, FoldedRows


def folded(table, y):
    experiment = check_experiment(table, y, treatment=np.arange(len(y)) % 2)
    return experiment, FoldedRows.of(experiment, 0, 1)


def sample(rows, y):
    ones = np.ones(len(y))
    return fit_products(rows, y - y.mean(), ones, ones[:, None], np.ones(1), 0, 1)


def test_a_niche_a_product_and_a_category_are_found_and_the_trees_say_the_same():
    rng, n = np.random.default_rng(0), 3_000
    table = pd.DataFrame(rng.normal(size=(n, 6)), columns=list("abcdef")).assign(shop=rng.choice(list("uvwxyz"), n))
    truth = 2.0 * (table.a > 0.7) * (table.b < 0) + 0.4 * table.c * table.d + 0.5 * table.shop.isin(list("uvw"))
    truth = (truth - truth.mean()).to_numpy()
    y = truth + rng.normal(size=n)
    experiment, rows = folded(table, y)
    products = sample(rows, y)
    assert np.std(products.held_out()[:, 0] - truth) < 0.25
    assert np.std(write_formula(products.models()).predict(experiment.features)[:, 0] - truth) < 0.25


def test_the_variance_of_a_clear_slope_is_near_that_of_least_squares():
    rng, n = np.random.default_rng(0), 2_000
    x = rng.choice([-1.0, 1.0], (n, 1))
    _, rows = folded(x, y := x[:, 0] + rng.normal(size=n))
    assert sample(rows, y).variance(np.arange(n), np.ones((1, 1))).mean() * n == pytest.approx(1, rel=0.25)


@pytest.mark.parametrize("rows_a_unit", [1, 4])
def test_reweighting_gives_what_least_squares_predicts_without_the_row_or_its_unit(rows_a_unit):
    rng, n = np.random.default_rng(0), 240
    unit = np.arange(n) // rows_a_unit
    X = rng.choice([-1.0, 1.0], (n, 6))[unit]
    y = X @ np.full(6, 2.0) + rng.normal(size=n)
    X, y = X - X.mean(axis=0), y - y.mean()
    rows = replace(folded(X, y)[1], unit=unit if rows_a_unit > 1 else None)
    without = [X[row] @ np.linalg.lstsq(X[unit != unit[row]], y[unit != unit[row]])[0] for row in range(n)]
    fitted, held_out = X @ np.linalg.lstsq(X, y)[0], sample(rows, y).held_out()[:, 0]
    errors = [np.sum((y - predicted) ** 2) for predicted in (fitted, without, held_out)]
    assert errors[2] - errors[0] == pytest.approx(errors[1] - errors[0], rel=0.4)


def test_on_noise_the_reweighted_predictions_explain_no_more_than_they_would_of_new_rows():
    rng, n, gains = np.random.default_rng(0), 400, []
    for _ in range(40):
        y = rng.normal(size=n)
        held_out = sample(folded(rng.normal(size=(n, 10)), y)[1], y).held_out()[:, 0]
        gains.append(held_out @ (y - y.mean()))
    assert np.mean(gains) < 2 * np.std(gains) / np.sqrt(len(gains))


def test_a_corner_with_huge_noise_is_not_cut_into_niches():
    rng, n, spreads = np.random.default_rng(0), 2_000, []
    for _ in range(10):
        X = rng.normal(size=(n, 6))
        y = rng.normal(size=n) * np.where(X[:, 0] > 1.5, 12.0, 1.0)
        spreads.append(sample(folded(X, y)[1], y / y.std()).held_out().std())
    # If those rows were trusted as much as the rest, parts of the corner would spread the predictions by 0.22.
    assert np.mean(spreads) < 0.12


def test_a_ridge_keeps_a_strong_component_and_shrinks_an_idle_one():
    rng, n = np.random.default_rng(0), 1_000
    X, slopes, sign = rng.normal(size=(n, 20)), rng.normal(size=20), rng.choice([-1.0, 1.0], n)
    experiment, rows = folded(X, y := X @ slopes + rng.normal(size=n))
    design = design_for(rows, None)
    ridge = fit_ridge(rows, design, y, np.ones(n), np.column_stack([np.ones(n), sign]))
    matrix = np.column_stack([np.ones(n), design.matrix(experiment.features)])
    strong, idle = np.linalg.lstsq(np.hstack([matrix, sign[:, None] * matrix]), y)[0].reshape(2, -1)
    assert ridge.coefficients[FULL_FIT, :, 0] == pytest.approx(strong, abs=0.03)
    assert ridge.coefficients[FULL_FIT, 1:, 1].std() < 0.4 * idle[1:].std()


def test_screening_a_wide_table_finds_its_few_features_and_leaks_nothing():
    rng, n = np.random.default_rng(0), 300
    X, noise = rng.normal(size=(n, 600)), rng.normal(size=n)
    truth = X[:, 7] + 1.5 * (X[:, 500] > 0)
    _, rows = folded(X, noise)
    (additive,) = fit_additive(rows, Objective.of("squared", truth + noise))
    error = rows.held_out(additive.scores(rows.binned.X_binned)) - truth
    assert error.std() < 0.4
    assert np.corrcoef(error, noise)[0, 1] < 0.1
