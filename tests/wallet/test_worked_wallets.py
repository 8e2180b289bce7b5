"""The worked numbers, and the real files whose wallets are known."""

import json

import numpy as np
import pandas as pd
import pytest
from wallet_tables import log_error

from winnable import LatentTargetModel, View, WalletModel
from winnable.wallet.attainable.frontier import SHORTFALLS
from winnable.wallet.latent.anova import ViewAnova
from winnable.wallet.latent.posterior import posterior_of, read_block
from winnable.wallet.latent.structure import Parameters
from winnable.wallet.latent.views import GAUSSIAN
from winnable.wallet.money.anchors import best_ordering


@pytest.fixture
def worked(shared):
    return lambda name: json.loads((shared / "worked" / f"wallet_{name}.json").read_text())


def gauss_30(shared, **settings):
    table = pd.read_csv(shared / "worked" / "wallet_gauss_30.csv")
    model = LatentTargetModel(["x1", "x2"], [View("log_s", ["y1", "y2"])], fit_intercept=False, **settings)
    return model.fit(table), table


@pytest.mark.parametrize("settings", [{}, *({"solver": "em", "n_starts": 1, "random_state": k} for k in range(4))])
def test_one_gaussian_view_is_least_squares_from_any_start(shared, worked, settings):
    solution, (model, table) = worked("gauss_30_solution"), gauss_30(shared, **settings)
    np.testing.assert_allclose(model.direct_coef_, solution["alpha"], atol=1e-8)
    np.testing.assert_allclose(model.indirect_coef_["log_s"], solution["beta"], atol=1e-8)
    np.testing.assert_allclose(model.predict(table)[:3], solution["posterior_mean_first3"]["0.5"], atol=1e-8)
    assert model.variances_.sum() == pytest.approx(solution["total_var_mle"])
    assert model.converged_
    assert np.all(np.diff(model.log_likelihood_trace_) >= -1e-10)
    assert (len(model.log_likelihood_trace_) > 2) == bool(settings)


@pytest.mark.parametrize("split", [0, 1])
def test_the_ends_of_the_variance_split(shared, worked, split):
    model, table = gauss_30(shared, variance_split=split)
    expected = worked("gauss_30_solution")["posterior_mean_first3"][str(split)]
    np.testing.assert_allclose(model.predict(table)[:3], expected, atol=1e-8)


def test_anova(worked):
    case = worked("anova")
    for solution in case["solutions"]:
        anova = ViewAnova("s", solution["n"], tuple(case["rss"]), tuple(np.cumsum(case["added_df"])))
        f, p = zip(anova.compare(1), anova.compare(2), strict=True)
        np.testing.assert_allclose([f, p], [solution["F"], solution["p"]])


def test_ordering_rule(worked):
    case = worked("intercept")
    ordering = best_ordering(np.array(case["lower"]), np.array(case["upper"]))
    assert (ordering.level, ordering.count) == (case["c"], case["count"])
    assert [list(interval) for interval in ordering.best_intervals] == case["optimal_intervals"]


def test_frontier(worked):
    for case in worked("frontier"):
        shortfall = SHORTFALLS[{"exp": "exponential", "hn": "half_normal"}[case["kind"]]]
        point = case["e"], case["sigma_w"], case["scale_u"]
        assert shortfall.log_density(*point) == pytest.approx(case["logpdf"])
        assert shortfall.expected_log_ratio(*point) == pytest.approx(case["E_u"])
        assert shortfall.expected_ratio(*point) == pytest.approx(case["E_exp_u"])


def test_likelihoods_that_are_not_concave(worked):
    logistic, gaussian = (worked("nonconcavity")[f"{kind}_one_row"] for kind in ("logistic", "gaussian"))
    for alpha, expected in zip(logistic["alpha"], logistic["loglik"], strict=True):
        parameters = Parameters(("binary", "binary"), np.array([[alpha], [0.0]]), np.ones(2), np.ones(2))
        prior, _, views = read_block(parameters, np.array([[logistic["x"], np.nan, logistic["s"]]]))
        assert posterior_of(parameters, prior, views).log_evidence == pytest.approx(expected)
    found = GAUSSIAN.log_density(gaussian["residual"], 0, np.array(gaussian["total_variance"]))
    np.testing.assert_allclose(found, gaussian["loglik"])


def test_one_start_can_stop_at_either_maximum_and_several_find_the_higher(worked):
    best, lesser = worked("nonconcavity")["logistic_two_maxima"]["maxima_alpha_loglik"]
    table = pd.DataFrame({"x": [1] * 7 + [8] * 4, "s": [1] * 5 + [0] * 2 + [1, 1, 0, 0]})

    def maximum(**settings):
        view = View("s", family="binary", loading=1)
        model = LatentTargetModel(["x"], [view], "binary", fit_intercept=False, ridge=0, **settings).fit(table)
        return model.direct_coef_["x"], model.log_likelihood_

    single = sorted(maximum(solver="em", n_starts=1, random_state=seed) for seed in range(12))
    np.testing.assert_allclose([single[0], single[-1]], [best, lesser], atol=1e-3)
    np.testing.assert_allclose(maximum(), best, atol=1e-3)


@pytest.mark.filterwarnings("ignore::winnable.WinnableWarning")
@pytest.mark.parametrize(
    ("name", "views", "most"),
    [
        ("cj_private_label", ["s_total"], 0.95),
        ("cj_private_label", ["s_weeks27_39", "s_weeks40_53"], 0.95),
        ("cj_private_label", ["s_grocery", "s_fresh", "s_other"], 0.93),
        ("cex_food", ["s_total"], 0.95),
        ("cex_food", ["s_FOODCQ", "s_EHOUSNGC"], 0.95),
        ("cex_food", ["s_FOODCQ", "s_HEALTHCQ", "s_EHOUSNGC"], 0.93),
    ],
)
def test_real_wallets_beat_spend_over_the_average_share(shared, name, views, most):
    table = pd.read_csv(shared / "data" / f"wallet_{name}.csv.gz").query("s_total > 0")
    truth = table.pop("w_true")
    share = table["s_total"].sum() / truth.sum()
    direct, indirect = (list(table.filter(regex=f"^{prefix}_")) for prefix in "xy")
    model = WalletModel(direct, dict.fromkeys(views, indirect), "s_total", average_share=share).fit(table)
    assert log_error(model.predict(table), truth) <= most * log_error(table["s_total"] / share, truth)


@pytest.mark.filterwarnings("ignore::winnable.WinnableWarning")
def test_two_real_periods_under_one_weak_predictor_weigh_alike(shared):
    table = pd.read_csv(shared / "data" / "wallet_cj_private_label.csv.gz")
    model = WalletModel(["x_age"], ["s_weeks27_39", "s_weeks40_53"], average_share=0.2).fit(table)
    first, second = model.summary().views["weight"]
    assert first == pytest.approx(second, rel=0.1)
