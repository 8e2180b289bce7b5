import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from scipy.special import expit
from wallet_tables import log_error

import winnable
from winnable import InputError, WalletModel, WinnableWarning
from winnable.wallet.money.summary import KnownWalletCheck
from winnable.wallet.money.tweedie import Buying
from winnable.workflows.wallet.study import wallet_drivers

pytestmark = pytest.mark.filterwarnings("error::winnable.WinnableWarning")

QUARTERS = ["q1", "q2", "q3", "q4"]


def households(rows, rate=4, amount_shape=2.5, seed=0):
    """The NBD-Dirichlet model of brand choice, which is not the one that is fitted."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 2)), columns=["size", "nearness"])
    rate, mean_share = (
        rate * np.exp(0.8 * table["size"] + rng.normal(0, 0.7, rows)),
        expit(0.5 * table["nearness"] - 0.5),
    )
    loyalty = rng.beta(3 * mean_share, 3 * (1 - mean_share))
    counts = rng.poisson(rate * loyalty / 4, (4, rows))
    table[QUARTERS] = rng.gamma(amount_shape * counts.T, 10 / amount_shape)
    table["spend"], table["orders"] = table[QUARTERS].sum(axis=1), counts.sum(axis=0)
    elsewhere = rng.gamma(amount_shape * rng.poisson(rate * (1 - loyalty)), 10 / amount_shape)
    return table.assign(truth=table["spend"] + elsewhere)


def firms(rows, size_spread=0.8, loyalty_spread=0.8, seed=0):
    """Steady buyers whose loyalty is the same in every quarter."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 2)), columns=["size", "nearness"])
    table["truth"] = np.exp(9 + size_spread * table["size"] + rng.normal(0, 0.5, rows))
    loyalty = 0.4 * table["nearness"] - 1.5 + rng.normal(0, loyalty_spread, rows)
    for name in QUARTERS:
        table[name] = table["truth"] / 4 * expit(loyalty + rng.normal(0, 0.3, rows))
    return table.assign(spend=table[QUARTERS].sum(axis=1))


def fit(table, views=("spend",), **settings):
    if "known_wallet" not in settings:
        settings.setdefault("average_share", table["spend"].sum() / table["truth"].sum())
    return WalletModel(["size"], {name: ["nearness"] for name in views}, **settings).fit(table)


def covered(model, table, level=0.95):
    return table["truth"].between(*model.predict_interval(table, level)).mean()


def error_ratio(model, table):
    buyers = table[table["spend"] > 0]
    by_share = buyers["spend"] * buyers["truth"].sum() / buyers["spend"].sum()
    return log_error(model.predict(buyers), buyers["truth"]) / log_error(by_share, buyers["truth"])


@cache
def fitted_households():
    table = households(2_000)
    return table, fit(table, QUARTERS)


@pytest.mark.parametrize(("prior", "spend"), [(-1.0, 0.5), (0.5, 3.0), (4.0, 20.0)])
def test_the_likelihood_and_the_posterior_agree_with_summing_over_purchases(prior, spend):
    buying, counts = Buying(0.0, 0.7, 0.8, 0.0), np.arange(1, 150)
    u = np.linspace(-7, 9, 801)
    rate, weight = np.exp(0.7 * u)[:, None], stats.norm.pdf(u, prior, 0.8**0.5)
    amounts = stats.gamma.pdf(spend, counts * 7 / 3, scale=np.exp(0.3 * u)[:, None] * 3 / 7)
    joint = weight * (stats.poisson.pmf(counts, rate) * amounts).sum(axis=1)
    found = buying.log_density(np.array([prior]), np.log([spend]))
    assert np.exp(found[0]) == pytest.approx(spend * integrate.trapezoid(joint, u), rel=0.005)
    assert buying.mode(prior, np.log(spend), 1.0, 1.0)[0] == pytest.approx(u[joint.argmax()], abs=0.011)
    zero = integrate.trapezoid(weight * np.exp(-rate[:, 0]), u)
    assert np.exp(buying.log_zero_probability(np.array([prior]))[0]) == pytest.approx(zero, rel=0.005)


def test_the_mode_is_found_however_far_spend_is_from_the_prior():
    grid = np.meshgrid(np.arange(-8.0, 30), np.arange(-6.0, 30), [0.0, 1.0], [0.0, 0.1, 1.0])
    prior, log_spend, bought, seen = (values.ravel() for values in grid)
    for q, variance in [(0.5, 0.1), (0.7, 4.0), (0.95, 1.0)]:
        buying = Buying(0.0, q, variance, 0.0)
        mode, _ = buying.mode(prior, log_spend, bought, seen)
        count, amount = buying.terms(mode, log_spend, bought, seen)
        slope = (prior - mode) / variance - q * count + (1 - q) * amount
        assert np.abs(slope / np.sqrt(1 / variance + q**2 * count + (1 - q) ** 2 * amount)).max() < 0.01


def test_households_who_seldom_buy_are_estimated_and_covered_buyers_or_not():
    (_, model), new = fitted_households(), households(5_000, seed=1)
    found, idle = model.predict_table(new), new["spend"] == 0
    assert error_ratio(model, new) < 0.88
    assert min(covered(model, new[idle]), covered(model, new[~idle])) > 0.93
    assert 0.7 < found["wallet"][idle].mean() / new["truth"][idle].mean() < 1.4
    headroom = new["truth"] - new["spend"]
    assert found["headroom"].corr(headroom, method="spearman") > new["spend"].corr(headroom, method="spearman") + 0.15
    prospects = model.predict(new[["size"]])
    assert prospects.sum() == pytest.approx(new["truth"].sum(), rel=0.12)
    assert prospects[idle].mean() > 1.3 * found["wallet"][idle].mean()


@pytest.mark.parametrize("amount_shape", [2.5, 1e6])
def test_a_table_of_buyers_alone_still_shows_that_purchases_are_few(amount_shape):
    buyers = households(2_000, rate=1.5, amount_shape=amount_shape).query("spend > 0")
    assert np.mean(buyers["truth"] == buyers["spend"]) > 0.2
    assert covered(fit(buyers), buyers) > 0.93


@pytest.mark.parametrize(("size_spread", "loyalty_spread"), [(0.8, 0.6), (0.8, 1.2), (2.3, 1.0)])
def test_shared_loyalty_is_not_taken_for_wallet(size_spread, loyalty_spread):
    table, new = (firms(1_500, size_spread, loyalty_spread, seed) for seed in (0, 1))
    model = fit(table, QUARTERS)
    assert covered(model, new) > 0.92
    assert covered(model, new, 0.8) > 0.75
    assert error_ratio(model, new) < 0.75


def test_the_anchor_is_met_and_no_share_passes_one():
    table, model = fitted_households()
    found = model.predict_table(table)
    assert found["wallet"].sum() == pytest.approx(table["truth"].sum(), rel=1e-12)
    assert (np.diff([table["spend"], found["wallet_lower"], found["wallet"], found["wallet_upper"]], axis=0) >= 0).all()
    assert (found["headroom"] > 0).all()
    np.testing.assert_array_equal(found["wallet"], model.predict(table))


def test_neither_the_currency_nor_splitting_the_total_matters():
    table, by_quarter = fitted_households()
    cents = table.assign(spend=100 * table["spend"], truth=100 * table["truth"])
    np.testing.assert_allclose(fit(cents).predict_table(cents)["wallet"], 100 * by_quarter.predict(table), rtol=1e-6)


def test_a_blank_view_is_less_evidence_and_a_zero_is_more():
    table, model = fitted_households()
    steady = table.head(1).assign(size=1.0, **dict.fromkeys(QUARTERS, 15.0))
    whole, blank, zero = (model.predict_table(steady.assign(q4=value)).iloc[0] for value in (15, np.nan, 0))
    assert blank["wallet"] == pytest.approx(whole["wallet"], rel=0.1)
    assert blank["headroom"] > whole["headroom"]
    assert zero["wallet"] < 0.9 * blank["wallet"]


@pytest.mark.parametrize("tiny", [0.01, 1e-13])
def test_one_tiny_spend_barely_moves_the_others_intervals(tiny):
    table = firms(500)
    spoiled = table.copy()
    spoiled.loc[0, QUARTERS] = [tiny, 0, 0, 0]
    with pytest.warns(WinnableWarning, match="in 1 row.*counts as no purchase"):
        model = fit(spoiled, QUARTERS)
    moved = np.abs(np.log(np.divide(*(one.predict_interval(table[1:]) for one in (model, fit(table, QUARTERS))))))
    assert np.median(moved) < 0.01
    assert moved.max() < 0.15


def test_zeros_that_have_nothing_to_do_with_size_are_not_taken_for_small_wallets():
    table = firms(1_500)
    table.loc[::3, "spend"] = 0
    idle = table[::3]
    assert fit(table).predict(idle).sum() / idle["truth"].sum() == pytest.approx(1, abs=0.2)


def test_a_count_of_purchases_takes_the_luck_out_of_their_sizes():
    table = households(2_500, rate=2, amount_shape=1)
    with pytest.warns(WinnableWarning, match="counts as no purchase"):
        with_count, without = (error_ratio(fit(table, purchases=count), table) for count in ("orders", None))
    assert with_count < without - 0.01


def test_known_wallets_teach_what_spend_cannot_show_and_are_checked_held_out():
    table = firms(3_000)
    table["truth"] += (
        table["spend"].mean() * np.exp(-0.3 * table["size"]) * np.random.default_rng(5).lognormal(1, 0.5, 3_000)
    )
    table["known"], rest = table["truth"].where(table.index < 500), table[500:]
    model = fit(table, known_wallet="known")
    np.testing.assert_array_equal(model.predict(table)[:500], table["truth"][:500])
    assert error_ratio(model, rest) < 0.6 * error_ratio(fit(table), rest)
    assert model.predict(rest).sum() == pytest.approx(rest["truth"].sum(), rel=0.06)
    assert 0.92 < covered(model, rest) < 0.985
    check = model.summary().known_wallet_check
    assert (check.rows, check.verdict) == (500, "The model is better")
    assert check.log_error == pytest.approx(log_error(model.predict(rest), rest["truth"]), rel=0.1)


def test_a_known_wallet_of_zero_counts_unless_it_stands_for_a_blank():
    table = households(600)
    table["known"] = table["truth"].where(table.index < 200)
    empty = table["known"] == 0
    assert empty.any()
    assert (fit(table, known_wallet="known").predict(table[empty]) == 0).all()
    with pytest.warns(WinnableWarning, match="treated as unknown"):
        assert (fit(table.fillna(0), known_wallet="known").predict(table[empty]) > 0).all()


def test_the_interval_for_the_ratio_of_errors_covers():
    rng = np.random.default_rng(0)
    checks = [
        KnownWalletCheck.of(np.ones(50), *np.exp([[0.5, 0], [0.4, 0.6]] @ rng.normal(size=(2, 50)))) for _ in range(400)
    ]
    truth = 0.5 / np.hypot(0.4, 0.6)
    assert 0.91 <= np.mean([one.ratio_lower < truth < one.ratio_upper for one in checks]) <= 0.98


def test_an_upper_bound_or_no_anchor_gives_the_level_that_the_gaussian_method_does():
    table = firms(500).assign(revenue=lambda t: 8 * t["truth"])
    default, gaussian = (
        fit(table, average_share=None, upper_bound="revenue", method=one) for one in ("auto", "gaussian")
    )
    assert default.predict(table).sum() == pytest.approx(gaussian.predict(table).sum())
    with pytest.warns(WinnableWarning, match="not money"):
        assert fit(table, average_share=None).predict(table).mean() == pytest.approx(1)


def test_the_drivers_show_the_values_effect_and_being_blank_apart():
    table = firms(3_000)
    table["size"] = table["size"].where(table.index % 3 == 0)
    table.loc[table["size"].isna(), ["spend", "truth"]] /= 2
    drivers = wallet_drivers(table, fit(table, variance_split=0.5))
    assert np.log(drivers["size"]) == pytest.approx(0.8 * 2 * 1.2816, rel=0.1)
    assert drivers["size is blank"] == pytest.approx(2, rel=0.1)
    table["region"] = pd.Series(np.resize(["north", "south"], 3_000)).where(table["size"].notna())
    with pytest.warns(WinnableWarning, match="redundant"):
        drivers = wallet_drivers(table, WalletModel(["size", "region"], "spend", average_share=0.2).fit(table))
    assert drivers["size and 1 more are blank"] == pytest.approx(2, rel=0.15)


def test_a_saved_model_gives_the_same_wallets_and_summary(tmp_path):
    table, model = fitted_households()
    model.save(tmp_path / "model.winnable")
    copy = winnable.load(tmp_path / "model.winnable")
    pd.testing.assert_frame_equal(copy.predict_table(table), model.predict_table(table), check_exact=True)
    assert str(copy.summary()) == str(model.summary())
    assert json.loads(json.dumps(copy.summary().to_dict(), allow_nan=False))["method"] == "purchases"


def test_rows_far_outside_the_data_stay_finite():
    table, model = fitted_households()
    with pytest.warns(WinnableWarning, match="extrapolation"):
        found = model.predict_table(table.head(4).assign(size=[1e6, -1e6, 0, 0], q1=[1, 1, 1e300, -1e9]))
    assert np.isfinite(found).all(axis=None)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "purchases", "variance_split": 0.3}, "settings of the method 'gaussian'"),
        ({"variance_split": 0.3, "purchases": "orders"}, "takes no count of purchases"),
        ({"method": "beta"}, "'purchases'"),
        ({"purchases": "size"}, "'size' is the count of purchases"),
        ({"purchases": "debt"}, "'debt' should count purchases"),
    ],
)
def test_bad_settings_are_refused_by_name(settings, message):
    with pytest.raises(InputError, match=message):
        fit(households(200).assign(debt=-1), **settings)
