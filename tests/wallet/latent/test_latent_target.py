import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import integrate, stats
from scipy.special import expit, gammaln
from sklearn.base import clone
from wallet_tables import ALPHA, DIRECT, latent_table, views_of

import winnable
from winnable import InputError, LatentTargetModel, View, WinnableWarning
from winnable.wallet.latent.fitting import fit_cross_products, fit_rows
from winnable.wallet.latent.sample import CrossProducts, Sample, absent
from winnable.wallet.latent.structure import Options
from winnable.wallet.latent.views import FAMILIES, Family, Roles

pytestmark = pytest.mark.filterwarnings("error::winnable.WinnableWarning")

THREE = ["gaussian"] * 3
MIXED = ["gaussian", "binary", "gaussian"]


def fitted(table, families, **settings):
    return LatentTargetModel(DIRECT, views_of(families), **settings).fit(table)


def covered(model, table):
    lower, upper = model.predict_interval(table)
    return np.mean((lower <= table["w"]) & (table["w"] <= upper))


@pytest.fixture(scope="module")
def mixed():
    table = latent_table(20_000, MIXED, loadings=[1, 1.5, 0.7], missing=0.3)
    return fitted(table, MIXED), table


def test_three_mixed_views_recover_the_truth(mixed):
    model, _ = mixed
    assert model.converged_
    assert list(model.direct_coef_.index) == DIRECT
    np.testing.assert_allclose(model.direct_coef_, ALPHA, atol=0.03)
    np.testing.assert_allclose(model.loadings_, [1, 1.5, 0.7], atol=0.1)
    np.testing.assert_allclose(model.variances_, 0.25, atol=0.02)


@pytest.mark.parametrize("dropped", [[], ["s1", "y1", "s3", "y3"], ["s1", "s2", "s3", "y1", "y2", "y3"]])
def test_intervals_cover_new_rows_from_whichever_views_they_have(mixed, dropped):
    new = latent_table(5_000, MIXED, loadings=[1, 1.5, 0.7], missing=0.3, seed=1).drop(columns=dropped)
    assert 0.93 <= covered(mixed[0], new) <= 0.97


@pytest.mark.parametrize("views", [1, 2, 3])
def test_gaussian_intervals_cover(views):
    families = ["gaussian"] * views
    model = fitted(latent_table(5_000, families, missing=0.3), families)
    assert 0.93 <= covered(model, latent_table(5_000, families, missing=0.3, seed=1)) <= 0.97


def test_quadrature_agrees_with_direct_integration(mixed):
    model, table = mixed
    rows = table[[*DIRECT, "y2", "s2"]].head(3)
    (lower, _), means, modes = model.predict_interval(rows), model.predict(rows), model.predict_mode(rows)
    offsets = model.fit_.parameters.coef[2] @ model.fit_.basis.matrix(model.fit_.basis.schema.encode(table.head(3))).T
    for at, prior in enumerate(model.predict(rows[DIRECT])):

        def density(w, at=at, prior=prior):
            chance = expit(model.loadings_["s2"] * w + offsets[at])
            return stats.norm.pdf(w, prior, model.variances_["target"] ** 0.5) * (
                chance if rows["s2"][at] else 1 - chance
            )

        grid = np.linspace(prior - 5, prior + 5, 20_001)
        mass = integrate.trapezoid(density(grid), grid)
        assert means[at] == pytest.approx(integrate.trapezoid(grid * density(grid), grid) / mass, abs=1e-7)
        assert modes[at] == pytest.approx(grid[density(grid).argmax()], abs=1e-3)
        assert integrate.quad(density, prior - 5, lower[at])[0] / mass == pytest.approx(0.025, abs=3e-4)


def test_one_row_is_predicted_as_in_a_batch(mixed):
    model, table = mixed
    alone = [model.predict(table.iloc[[row]])[0] for row in range(8)]
    np.testing.assert_allclose(alone, model.predict(table.head(500))[:8], atol=1e-9)
    assert model.predict(table.head(0)).shape == (0,)


def gaussian_sample(table):
    roles = Roles(tuple(DIRECT), tuple(views_of(THREE)))
    return Sample.learn(
        table, roles, [absent(len(table)), *(table[name].to_numpy() for name in roles.responses)]
    ), roles


def test_cross_products_of_parts_add_up_to_the_same_model():
    table = latent_table(3_000, THREE, loadings=[1, 2, -0.5], missing=0.3).sort_values("s3")
    sample, roles = gaussian_sample(table)
    parts = [
        CrossProducts.of(sample.take(slice(*ends))) for ends in [(0, 700), (700, 700), (700, 2_900), (2_900, None)]
    ]
    added = fit_cross_products(sum(parts[1:], parts[0]), sample.basis, sample.centers, roles, Options())
    np.testing.assert_allclose(added.coef_of(0), fitted(table, THREE).direct_coef_, rtol=0, atol=1e-9)


def test_cross_products_and_rows_reach_the_same_maximum_of_the_stated_likelihood():
    table = latent_table(800, THREE, loadings=[1, 2, -0.5], missing=0.3)
    model, by_rows = fitted(table, THREE), fit_rows(*gaussian_sample(table), Options())
    np.testing.assert_allclose(by_rows.parameters.coef, model.fit_.parameters.coef, atol=1e-4)
    assert by_rows.log_likelihood == pytest.approx(model.log_likelihood_)
    _, coef, loading, variance = vars(model.fit_.parameters).values()
    linear = model.fit_.basis.matrix(model.fit_.basis.schema.encode(table)) @ coef.T
    residual = table[["s1", "s2", "s3"]].to_numpy() - linear[:, 1:] - np.outer(linear[:, 0], loading[1:])
    covariance = variance[0] * np.outer(loading[1:], loading[1:]) + np.diag(variance[1:])
    expected = sum(
        stats.multivariate_normal(cov=covariance[:k, :k]).logpdf(residual[rows, :k]).sum()
        for k, rows in [(2, table["s3"].isna()), (3, table["s3"].notna())]
    )
    assert model.log_likelihood_ == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(4))
def test_the_gaussian_likelihood_never_falls_and_random_starts_agree(seed):
    table = latent_table(1_000, THREE, loadings=[1, 2, 0.5], missing=0.3)
    model = fitted(table, THREE, solver="em", n_starts=1, random_state=seed)
    assert np.all(np.diff(model.log_likelihood_trace_) >= -1e-9)
    np.testing.assert_allclose(model.direct_coef_, fitted(table, THREE).direct_coef_, atol=1e-8)


def test_coefficient_intervals_cover_with_several_views():
    hits = []
    for seed in range(80):
        table = latent_table(300, THREE, loadings=[1, 2, 0.5], missing=0.3, seed=seed)
        found = fitted(table, THREE, n_starts=1).coefficients()
        truth = [*ALPHA, 0.6, 0.6, 0.6]
        hits.append((found["lower"] <= truth) & (truth <= found["upper"]))
    assert 0.925 <= np.mean(hits) <= 0.975


def test_many_views_with_many_patterns_of_blanks():
    families = ["gaussian"] * 12
    table = latent_table(1_500, families)
    names = [view.response for view in views_of(families)]
    table[names] = table[names].mask(np.random.default_rng(0).random((len(table), 12)) < 0.5)
    np.testing.assert_allclose(fitted(table, families, n_starts=1).direct_coef_, ALPHA, atol=0.06)


@pytest.mark.parametrize("families", [["gaussian"], ["gaussian", "binary"]])
def test_known_targets_identify_the_level_the_scale_and_the_split(families):
    table = latent_table(3_000, families, noise=0.2, target_sd=0.8)
    table["w"] = 50 + 10 * table["w"]
    table["known"] = table["w"].where(table.index < 400)
    model = fitted(table, families, known_target="known", n_starts=1)
    assert model.converged_
    assert model.assumptions_ == []
    np.testing.assert_allclose([model.intercept_, *model.direct_coef_], [50, *10 * ALPHA], atol=0.5)
    np.testing.assert_allclose(model.variances_, [64, 0.04], rtol=0.2)
    np.testing.assert_array_equal(model.predict(table)[:400], table["w"][:400])
    assert 0.93 <= covered(model, table[400:]) <= 0.97


def binary_target_table(rows, seed=0):
    table, rng = latent_table(rows, MIXED, seed=seed), np.random.default_rng(seed + 9)
    table["w"] = rng.random(rows) < expit(table[DIRECT].to_numpy() @ (2 * ALPHA) - 0.5)
    table["s1"] = 10 + 3 * table["w"] + table["y1"] + 2 * rng.normal(size=rows)
    table["s2"] = np.where(rng.random(rows) < expit(2.5 * table["w"] - 1 + table["y2"]), "yes", "no")
    return table


def test_a_binary_target_gets_calibrated_chances():
    model = fitted(binary_target_table(6_000), MIXED[:2], target="binary")
    np.testing.assert_allclose([model.intercept_, *model.direct_coef_], [-0.5, *2 * ALPHA], atol=0.2)
    new = binary_target_table(6_000, seed=1)
    chance = model.predict(new)
    by_bin = new.assign(chance=chance).groupby(pd.cut(chance, 4), observed=True)[["w", "chance"]].mean()
    np.testing.assert_allclose(by_bin["w"], by_bin["chance"], atol=0.05)
    np.testing.assert_array_equal(model.predict_mode(new), chance > 0.5)
    assert covered(model, new) >= 0.95


def test_the_ridge_keeps_a_tiny_binary_fit_finite_with_a_positive_loading():
    model = LatentTargetModel(DIRECT, [View("s2", ["y2"], "binary")], "binary").fit(binary_target_table(25))
    assert model.converged_
    assert model.direct_coef_.abs().max() < 3
    assert model.loadings_["s2"] > 0


def test_a_new_family_is_one_small_class(monkeypatch):
    class Poisson(Family):
        def log_density(self, response, eta, variance):
            return response * eta - np.exp(eta) - gammaln(response + 1)

        def derivatives(self, response, eta, variance):
            return response - np.exp(eta), np.exp(eta)

    monkeypatch.setitem(FAMILIES, "poisson", Poisson())
    table = latent_table(2_000, THREE[:2])
    table["s2"] = np.random.default_rng(0).poisson(np.exp(0.7 * table["w"] + 0.3 * table["y2"]))
    model = fitted(table, ["gaussian", "poisson"], n_starts=1)
    np.testing.assert_allclose([*model.direct_coef_, model.loadings_["s2"]], [*ALPHA, 0.7], atol=0.06)


def test_units_change_nothing_but_the_units():
    table = latent_table(1_000, THREE)
    model = fitted(table, THREE)
    moved = table.assign(x1=1e6 + 1e4 * table["x1"], s1=1e3 * table["s1"], s2=1e7 + table["s2"] / 1e3)
    np.testing.assert_allclose(fitted(moved, THREE).direct_coef_, model.direct_coef_ * [0.1, 1e3, 1e3], rtol=1e-5)


def test_categories_and_blanks_survive_cloning_pickling_and_saving(tmp_path):
    table = latent_table(2_000, THREE)
    table["region"] = np.random.default_rng(0).choice(["north", "south", None], len(table), p=[0.5, 0.3, 0.2])
    table[["s1", "s2", "s3"]] += 2.0 * (table["region"] == "south").to_numpy(dtype=bool, na_value=False)[:, None]
    table.loc[::9, "x3"] = np.nan
    model = LatentTargetModel([*DIRECT, "region"], views_of(THREE), splines=["x1"]).fit(table)
    assert model.direct_coef_["region=south"] == pytest.approx(2, abs=0.1)
    model.save(tmp_path / "model.winnable")
    copies = [winnable.load(tmp_path / "model.winnable"), pickle.loads(pickle.dumps(model)), clone(model).fit(table)]
    for copy in copies:
        assert copy.get_params() == model.get_params()
        np.testing.assert_array_equal(copy.predict(table), model.predict(table))
    np.testing.assert_array_equal(model.predict(pl.from_pandas(table[table.columns[::-1]])), model.predict(table))
    with pytest.warns(WinnableWarning, match="5 rows with a new category in 'region'"):
        assert np.isfinite(model.predict(table.head().assign(region="west"))).all()


def test_running_out_of_iterations_is_reported():
    with pytest.warns(WinnableWarning, match="not converged"):
        assert not fitted(latent_table(500, THREE), THREE, max_iter=2).converged_


def test_noise_shared_between_views_is_reported_as_a_collapse():
    table = latent_table(2_000, THREE)
    table["s1"] = (table["s2"] - 0.6 * table["y2"] + table["s3"] - 0.6 * table["y3"]) / 2 + 0.1 * table["s1"]
    with pytest.warns(WinnableWarning, match="noise variance of 's1' collapsed"):
        assert np.isfinite(fitted(table, THREE).predict(table)).all()


def test_two_views_without_direct_signal_are_reported_as_unidentified():
    with pytest.warns(WinnableWarning, match="With two views"):
        LatentTargetModel([], views_of(THREE[:2])).fit(latent_table(500, THREE))


def test_redundant_columns_are_dropped_and_named():
    table = latent_table(300).assign(double=lambda t: 2 * t["x1"] - t["x2"], flat=3.0)
    with pytest.warns(WinnableWarning, match="'double' is collinear with 'x1', 'x2'; 'flat' is constant"):
        model = LatentTargetModel([*DIRECT, "double", "flat"], views_of(["gaussian"])).fit(table)
    np.testing.assert_allclose(model.predict(table), fitted(table, ["gaussian"]).predict(table))


@pytest.mark.parametrize(
    ("views", "settings", "message"),
    [
        ([View("s1", ["x1"])], {}, "'x1' is both a direct and an indirect"),
        ([View("s1", ["y1", "tied"])], {}, "'tied', 'y1' is collinear with the direct predictor 'x2'"),
        ([View("s1"), View("s1")], {}, "'s1' is named twice"),
        ([View("s11")], {}, "no column 's11'.*Did you mean 's1'"),
        ([View("s1", family="binary")], {}, "'s1' is declared binary"),
        ([View("empty")], {}, "'empty' has no usable value"),
        ([View("few")], {}, "'few' is usable in 4 rows"),
        ([View("flat")], {}, "'flat' has the same value"),
        ([View("tied", ["y1"])], {}, "'tied' is an exact function of 'x2', 'y1'"),
        ([View("s1", ["id"])], {}, "'id' has different text"),
        (["s1"], {}, "Give a list such as"),
        ([], {}, "0 views"),
        ([View("s1")], {"target": "count"}, "target is 'count'"),
        ([View("s1")], {"splines": ["s1"]}, "not a numeric predictor"),
        ([View("s1")], {"variance_split": 50}, "variance_split is 50"),
    ],
)
def test_bad_input_is_refused_by_name(views, settings, message):
    table = latent_table(100).assign(empty=np.nan, flat=0.1, id=lambda t: t.index.astype(str))
    table = table.assign(tied=table["x2"] + table["y1"], few=table["s1"].head(4))
    with pytest.raises(InputError, match=message):
        LatentTargetModel(DIRECT, views, **settings).fit(table)
