from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from wallet_tables import DIRECT, latent_table, views_of

from winnable import LatentTargetModel, View
from winnable.wallet.latent import em, gram
from winnable.wallet.latent.anova import anova


def table_with_categories(rows, seed=0):
    table, rng = latent_table(rows, seed=seed), np.random.default_rng(seed + 5)
    table["x1"] = 40 + 9 * table["x1"]
    table["sector"] = rng.choice(list("abc"), rows, p=[0.5, 0.3, 0.2])
    # Sector c never meets channel z, so one interaction has no rows.
    table["channel"] = np.where(table["sector"] == "c", rng.choice(list("uv"), rows), rng.choice(list("uuvz"), rows))
    return table


def model_with_categories():
    return LatentTargetModel([*DIRECT, "sector"], [View("s1", ["y1", "channel"])])


def test_inference_agrees_with_statsmodels():
    table = table_with_categories(300)
    model, expected = model_with_categories().fit(table), smf.ols("s1 ~ x1+x2+x3+sector+y1+channel", table).fit()
    theirs = pd.concat([expected.params, expected.bse, expected.pvalues, expected.conf_int()], axis=1)
    theirs.index = theirs.index.str.replace(r"\[T\.(.)\]", r"=\1", regex=True).str.lower()
    ours, slopes = model.least_squares_.table(), model.coefficients().set_index("term").drop(columns="equation")
    np.testing.assert_allclose(ours, theirs.loc[ours.index], rtol=1e-8)
    np.testing.assert_allclose(slopes, theirs.loc[slopes.index], rtol=1e-8)
    assert model.log_likelihood_ == pytest.approx(expected.llf)
    assert model.least_squares_.r_squared == pytest.approx(expected.rsquared)
    assert model.intercept_ == pytest.approx(expected.params["Intercept"])


@pytest.mark.filterwarnings("ignore:.*rank-deficient")
def test_anova_agrees_with_statsmodels_and_counts_empty_cells():
    table = table_with_categories(300)
    direct, indirect = "(x1+x2+x3+sector)", "(y1+channel)"
    formulas = [f"{direct}+{indirect}", f"{direct}**2+{indirect}**2", f"({direct}+{indirect})**2"]
    expected = sm.stats.anova_lm(*(smf.ols(f"s1 ~ {formula}", table).fit() for formula in formulas))
    found = model_with_categories().fit(table).anova(table).table
    assert found["added_rank"].tolist() == [9, 11, 14]
    np.testing.assert_allclose(found[["rss", "F"]], expected[["ssr", "F"]], rtol=1e-7)
    # For B, statsmodels divides by C's variance but counts B's degrees of freedom, so only C's p-value compares.
    assert found["p_value"][2] == pytest.approx(expected["Pr(>F)"][2])


def test_anova_rejects_about_one_true_model_in_twenty():
    model = LatentTargetModel(DIRECT, [View("s1", ["y1"])]).fit(latent_table(150))
    table = latent_table(150 * 400, seed=1)
    table["s1"] += table["x1"] * table["x2"]
    p_values = np.array([model.anova(table.iloc[start::400]).p_value for start in range(400)])
    assert 0.025 <= np.mean(p_values < 0.05) <= 0.075


@pytest.mark.parametrize("n_categories", [2, 12])
def test_anova_keeps_its_error_rate_when_small_customers_are_noisier(n_categories):
    rng, robust, classical = np.random.default_rng(0), [], []
    table = pd.DataFrame({"x": rng.normal(size=500), "y": rng.integers(0, n_categories, 500).astype(str)})
    table["s"] = table["x"] + rng.normal(size=500)
    model = LatentTargetModel(["x"], [View("s", ["y"])]).fit(table)
    sample, fit = model._sample(table), model.fit_
    for _ in range(400):
        response = table["x"].to_numpy() + rng.normal(size=500) * np.exp(-0.5 * table["x"].to_numpy())
        found = anova(replace(sample, responses=(sample.responses[0], response)), fit.roles, fit.terms, 0)
        robust.append(found.p_value)
        classical.append(found.views[0].compare(2)[1])
    assert 0.025 <= np.mean(np.less(robust, 0.05)) <= 0.075
    assert np.mean(np.less(classical, 0.05)) > 0.1


def test_the_sweep_gives_each_regressions_own_residual():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(50, 7))
    sweep = gram.Sweep(table.T @ table, np.arange(6), 6)
    for terms in map(np.array, ([1, 2], [4], [1, 2], [0])):
        foreseen = sweep.rss_if_toggled(terms)
        sweep.toggle(terms)
        expected = np.linalg.lstsq(table[:, :6][:, sweep.included], table[:, 6])[1][0]
        assert (foreseen, sweep.rss) == pytest.approx((expected, expected))


def test_a_wide_model_reaches_the_same_maximum_without_factorizing(monkeypatch):
    table, views = latent_table(500, ["gaussian"] * 3, missing=0.3), views_of(["gaussian"] * 3)
    direct = LatentTargetModel(DIRECT, views).fit(table).coefficients()
    monkeypatch.setattr(em, "_MOST_SOLVED_DIRECTLY", 0)
    pd.testing.assert_frame_equal(LatentTargetModel(DIRECT, views).fit(table).coefficients(), direct, rtol=0, atol=1e-6)


def test_anova_catches_a_planted_term_and_says_so():
    table = latent_table(1_000)
    model = LatentTargetModel(DIRECT, [View("s1", ["y1"])])
    assert "no evidence against" in model.fit(table).anova(table).verdict
    table["s1"] += 0.15 * table["x2"] * table["y1"]
    found = model.fit(table).anova(table)
    assert found.p_value < 1e-4
    assert "speak against the model" in str(found)


def test_anova_with_more_terms_than_rows_names_the_widest_columns():
    table = table_with_categories(25)
    found = model_with_categories().fit(table).anova(table)
    assert np.isnan(found.p_value)
    assert "too many for its 25 rows" in found.verdict
    assert "'sector' (2 terms)" in found.verdict


@pytest.mark.parametrize("method", ["stepwise", "lasso"])
def test_selection_drops_noise_and_keeps_a_category_whole(method):
    table, noise = table_with_categories(2_000), [f"noise{k}" for k in range(6)]
    table[noise] = np.random.default_rng(1).normal(size=(len(table), 6))
    table["s1"] += table["sector"] == "b"
    model = LatentTargetModel(
        [*DIRECT, "sector", *noise[:3]], [View("s1", ["y1", "channel", *noise[3:]])], select=method
    )
    with pytest.warns(UserWarning, match="left out 'noise0'"):
        model.fit(table)
    assert model.least_squares_.terms == ("intercept", *DIRECT, "sector=b", "sector=c", "y1")
    assert model.direct_coef_["noise0"] == 0


def test_splines_follow_a_curve_in_either_group_and_stay_straight_outside_the_data():
    table = latent_table(4_000)
    table["w"] += np.tanh(2 * table["x1"])
    table["s1"] += np.tanh(2 * table["x1"]) + np.cos(table["y1"])
    straight, curved = (
        LatentTargetModel(DIRECT, [View("s1", ["y1"])], splines=s).fit(table) for s in ([], ["x1", "y1"])
    )
    assert np.std(curved.predict(table) - table["w"]) < 0.37 < 0.42 < np.std(straight.predict(table) - table["w"])
    far = curved.predict(pd.DataFrame({"x1": [10, 20, 30], "x2": 0, "x3": 0}))
    assert np.diff(far, 2) == pytest.approx(0, abs=1e-8)


def test_rank_is_found_across_panels():
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(400, 150))
    matrix[:, [70, 140]] = matrix[:, :60] @ rng.normal(size=(60, 2))
    factor, kept = gram.ordered_cholesky(matrix.T @ matrix)
    assert np.flatnonzero(~kept).tolist() == [70, 140]
    np.testing.assert_allclose(factor @ factor.T, matrix.T @ matrix, atol=1e-8)
