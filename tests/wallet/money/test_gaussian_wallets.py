import json
import pickle
from functools import partial

import numpy as np
import pytest
from sklearn.base import clone
from wallet_tables import ALPHA, DIRECT, log_error, spend_of, spend_table, true_share

import winnable
from winnable import InputError, WinnableWarning
from winnable.wallet.money.anchors import best_ordering

pytestmark = pytest.mark.filterwarnings("error::winnable.WinnableWarning")

WalletModel = partial(winnable.WalletModel, method="gaussian")


def anchored(table, views=1, **settings):
    return WalletModel(DIRECT, spend_of(views), average_share=true_share(table), **settings).fit(table)


def covered(model, table):
    lower, upper = model.predict_interval(table)
    return np.mean((lower <= table["wallet_true"]) & (table["wallet_true"] <= upper))


@pytest.mark.parametrize(("views", "noise"), [(1, 0.5), (2, 0.8), (3, 0.3)])
def test_new_wallets_are_accurate_unbiased_and_covered(views, noise):
    model = anchored(spend_table(10_000, views, noise=noise), views)
    new = spend_table(10_000, views, noise=noise, seed=5)
    best = (1 / 0.25 + views / noise**2) ** -0.5
    assert log_error(model.predict(new), new["wallet_true"]) < 1.06 * best
    np.testing.assert_allclose(model.direct_coef_, ALPHA, atol=0.03)
    for table in (new, new[[*DIRECT, "wallet_true"]]):
        assert 0.93 <= covered(model, table) <= 0.97
        assert model.predict(table).sum() == pytest.approx(new["wallet_true"].sum(), rel=0.04)


@pytest.mark.parametrize("share", [0.05, 0.6, 0.99])
def test_the_average_share_is_met_after_the_floor(share):
    table = spend_table(2_000)
    model = WalletModel(DIRECT, spend_of(1), average_share=share).fit(table)
    found = model.predict_table(table)
    assert table["s1"].sum() / found["wallet"].sum() == pytest.approx(share, rel=1e-12)
    assert (table["s1"] <= found["wallet_lower"]).all()
    assert (found["wallet_lower"] <= found["wallet"]).all()
    assert (found["wallet"] < found["wallet_upper"]).all()
    np.testing.assert_allclose(found["share"], table["s1"] / found["wallet"])
    np.testing.assert_allclose(found["headroom"], found["wallet"] - table["s1"])
    assert model.summary().totals.wallet == pytest.approx(found["wallet"].sum())


def test_neither_the_currency_nor_the_order_of_views_matters():
    table = spend_table(1_000, 3, loadings=[1, 1.3, 0.6])
    expected = anchored(table, 3).predict(table)
    cents = table.assign(**{name: 100 * table[name] for name in spend_of(3)})
    model = WalletModel(DIRECT, dict(reversed(spend_of(3).items())), average_share=true_share(table)).fit(cents)
    np.testing.assert_allclose(model.predict(cents), 100 * expected, rtol=1e-7)


def test_total_spend_may_be_a_column_that_is_no_view():
    table = spend_table(3_000, 3)
    model = WalletModel(DIRECT, spend_of(2), total_spend="total", average_share=0.5).fit(table)
    assert table["total"].sum() / model.predict(table).sum() == pytest.approx(0.5)
    assert (model.predict(table[[*DIRECT, "total"]]) >= table["total"]).all()


def test_zero_negative_and_blank_spend_are_counted_and_estimated_from_the_predictors():
    table = spend_table(1_000)
    table.loc[:5, "s1"] = [0, 0, 0, -4, np.nan, np.nan]
    with pytest.warns(WinnableWarning, match="'s1' is zero in 3 rows and negative in 1 row and blank in 2 rows"):
        model = anchored(table)
    found = model.predict_table(table.head(6))
    np.testing.assert_allclose(found["wallet"], model.predict(table.head(6)[DIRECT]))
    np.testing.assert_array_equal(found["share"], [0, 0, 0, 0, np.nan, np.nan])
    np.testing.assert_array_equal(found["headroom"], found["wallet"])
    np.testing.assert_allclose(model.direct_coef_, anchored(table[6:]).direct_coef_)
    assert model.summary().rows_fitted == 994


def test_without_an_anchor_there_is_an_index_and_no_money():
    table = spend_table(1_000)
    model = WalletModel(DIRECT, spend_of(1)).fit(table)
    with pytest.warns(WinnableWarning, match="index .* not money"):
        found = model.predict_table(table)
    assert list(found) == ["wallet_index", "wallet_index_lower", "wallet_index_upper", "wallet_percentile"]
    assert found["wallet_index"].mean() == pytest.approx(1)
    np.testing.assert_allclose(found["wallet_percentile"], 100 * found["wallet_index"].rank(pct=True), atol=1)
    assert model.summary().totals is None
    assert not any(key.startswith("total") for key in model.summary().to_dict())


def test_known_wallets_set_the_level_and_measure_the_split():
    table = spend_table(6_000, noise=0.3, target_sd=0.6)
    table["known"] = table["wallet_true"].where(table.index < 600)
    table.loc[600, "known"] = table.loc[600, "s1"] / 2
    with pytest.warns(WinnableWarning, match="'known'.* below spend, in 1 row"):
        model = WalletModel(DIRECT, spend_of(1), known_wallet="known").fit(table)
    np.testing.assert_array_equal(model.predict(table)[:600], table["known"][:600])
    assert model.predict(table)[600:].sum() == pytest.approx(table["wallet_true"][600:].sum(), rel=0.04)
    assert model.fit_.formula.wallet_part == pytest.approx(0.8, abs=0.04)
    assert 0.93 <= covered(model, table[600:]) <= 0.97
    both = clone(model).set_params(average_share=0.02).fit(table.drop(index=600))
    assert both.summary().totals.share == pytest.approx(0.02)


def test_the_ordering_rule_counts_spend_above_its_bound_and_calls_the_level_assumed():
    table = spend_table(1_000)
    table.loc[:6, "revenue"] = table["s1"] / 2
    with pytest.warns(WinnableWarning, match=r"above its upper bound \('revenue'\) in 7 rows"):
        model = WalletModel(DIRECT, spend_of(1), upper_bound="revenue").fit(table)
    wallet = model.predict(table)
    assert np.mean((table["s1"] < wallet) & (wallet <= table["revenue"])) > 0.98
    level = model.summary().assumptions[0]
    assert "assumed" in level.statement
    assert level.alternatives[0].total_change < -0.3
    assert level.alternatives[1].total_change > 0.3


def test_the_ordering_rule_agrees_with_counting_at_every_level():
    rng = np.random.default_rng(0)
    lower = rng.integers(0, 30, 200).astype(float)
    upper = lower + rng.integers(-2, 9, 200)
    counts = {level: np.sum((lower <= level) & (level <= upper)) for level in np.arange(0, 40, 0.5)}
    found = best_ordering(lower, upper)
    near = [level for level, count in counts.items() if count >= 0.95 * found.count]
    assert found.count == counts[found.level] == max(counts.values())
    assert (found.low, found.high) == (min(near), max(near))


@pytest.mark.parametrize(("views", "setting"), [(1, {"variance_split": 0.75}), (3, {"shared_noise": 0.25})])
def test_the_stated_sensitivity_is_what_a_refit_gives(views, setting):
    table = spend_table(2_000, views)
    model = anchored(table, views)
    stated = model.summary().sensitivity.set_index("setting").loc["75% is wallet", "typical_change"]
    assert stated == pytest.approx(
        np.median(np.abs(anchored(table, views, **setting).predict(table) / model.predict(table) - 1))
    )
    assert stated > 0.01


def test_a_view_that_restates_another_falls_back_on_the_assumed_split():
    table = spend_table(3_000).assign(again=lambda t: 2 * t["s1"])
    model = WalletModel(DIRECT, {"s1": ["y1"], "again": ["y1"]}, "s1", average_share=true_share(table))
    with pytest.warns(WinnableWarning) as caught:
        model.fit(table)
    assert "'s1', 'again' collapsed" in str(caught[0].message)
    np.testing.assert_allclose(model.predict(table), anchored(table).predict(table), rtol=0.01)


def test_views_with_nothing_in_common_fall_back_on_the_assumed_split():
    table = spend_table(3_000, 2, target_sd=0)
    table["s2"] /= (table["s1"] / table["wallet_true"] / np.exp(0.6 * table["y1"])) ** 0.3
    with pytest.warns(WinnableWarning) as caught:
        model = WalletModel(DIRECT, spend_of(2), "s1", average_share=0.02).fit(table)
    assert "wallet's variance collapsed" in str(caught[0].message)
    lower, upper = model.predict_interval(table)
    assert np.median(upper / lower) > 2


def test_direct_predictors_that_change_the_mix_do_not_distort_the_wallet():
    table = spend_table(8_000, 3)
    table["s2"] *= np.exp(0.5 * table["x3"])
    with pytest.warns(WinnableWarning, match="change the mix of spend"):
        model = WalletModel(DIRECT, spend_of(3), "s1", average_share=true_share(table, "s1")).fit(table)
    np.testing.assert_allclose(model.direct_coef_, ALPHA, atol=0.03)
    assert log_error(model.predict(table), table["wallet_true"]) < 0.265


def test_a_change_of_mix_that_is_too_slight_for_bic_still_widens_the_intervals():
    table, rng = spend_table(1_000, 2, target_sd=0.2), np.random.default_rng(3)
    table["sector"] = rng.choice(list("abcdefghijklmnopqrst"), 1_000)
    model = WalletModel([*DIRECT, "sector"], spend_of(2), "s1", average_share=0.01)
    narrow = np.median(np.divide(*model.fit(table).predict_interval(table)[::-1]))
    table["s2"] *= np.exp(0.35 * (table["sector"] < "k"))
    with pytest.warns(WinnableWarning, match=r"mix of spend as well as the wallet\. The intervals"):
        model.fit(table)
    assert np.median(np.divide(*model.predict_interval(table)[::-1])) > 1.2 * narrow


def test_the_summary_says_how_many_wallets_the_intervals_would_hold_under_other_assumptions():
    table = spend_table(10_000)
    # Spend cannot tell these wallets, on which it rises with an elasticity of 0.6, from the model's own.
    table["wallet_true"] = np.exp(8) * (table["wallet_true"] / np.exp(8)) ** (1 / 0.6)
    model = anchored(table)
    stated = model.summary().sensitivity.set_index("setting").loc["twice the wallet brings 1.5 times the spend"]
    assert stated["covered"] == pytest.approx(covered(model, table), abs=0.03)
    assert stated["covered"] < 0.6
    assert f"as few as {stated['covered']:.0%} of wallets" in model.summary().on_intervals


@pytest.mark.parametrize("views", [1, 3])
def test_known_wallets_widen_intervals_to_how_far_estimates_really_miss(views):
    table = spend_table(6_000, views)
    table["wallet_true"] *= np.random.default_rng(9).lognormal(1, 0.5, 6_000)
    assert covered(anchored(table, views), table) < 0.8
    table["known"] = table["wallet_true"].where(table.index < 600)
    model = WalletModel(DIRECT, spend_of(views), known_wallet="known").fit(table)
    assert 0.93 <= covered(model, table[600:]) <= 0.97


def test_a_skewed_amount_enters_as_its_log_only_where_that_fits_better(tmp_path):
    table = spend_table(3_000)
    table["staff"], direct = np.exp(4 + 1.5 * table["x1"]), ["staff", "x2", "x3"]
    with pytest.warns(WinnableWarning, match="Took the log of 'staff'"):
        model = WalletModel(direct, spend_of(1), average_share=true_share(table)).fit(table)
    model.save(tmp_path / "model.winnable")
    np.testing.assert_allclose(
        winnable.load(tmp_path / "model.winnable").predict(table), anchored(table).predict(table)
    )
    assert model.direct_coef_["log(staff)"] == pytest.approx(0.8 / 1.5, abs=0.02)
    assert (model.predict(table.head().assign(staff=0)) > 0).all()
    assert "staff" in model.set_params(log=[]).fit(table).direct_coef_
    table["s1"] *= np.exp(table["staff"] / table["staff"].std() - 0.8 * table["x1"])
    assert "staff" in model.set_params(log="auto").fit(table).direct_coef_


def test_a_total_among_the_views_is_not_counted_twice_in_silence():
    table = spend_table(500, 2)
    with pytest.raises(InputError, match="'total' is the total of 's1', 's2'"):
        WalletModel(DIRECT, ["s1", "total", "s2"]).fit(table)
    with pytest.warns(WinnableWarning, match="'total' seems to include 's1'"):
        WalletModel(DIRECT, ["s1", "total"]).fit(table)
    WalletModel(DIRECT, spend_of(2)).fit(table.assign(s2=table["s2"] / 200))


def test_a_row_far_outside_the_data_stays_finite_and_is_counted():
    table = spend_table(500)
    with pytest.warns(WinnableWarning, match="estimate for 1 row is over 10 times"):
        assert np.isfinite(anchored(table).predict_table(table.head(2).assign(x1=[0, 1e6]))).all(axis=None)


def test_two_views_keep_equal_loadings_unless_the_direct_predictors_can_tell():
    weak = spend_table(800, 2, target_sd=0.8)
    weak["hint"] = weak["x3"] + 3 * np.random.default_rng(1).normal(size=800)
    model = WalletModel(["hint"], spend_of(2), average_share=true_share(weak)).fit(weak)
    np.testing.assert_allclose(model.summary().views["loading"], 1)
    strong = spend_table(3_000, 2, loadings=[1, 0.6])
    model = WalletModel(DIRECT, spend_of(2), "s1", average_share=0.02).fit(strong)
    np.testing.assert_allclose(model.summary().views["loading"], [1, 0.6], atol=0.03)


def test_a_saved_model_gives_the_same_wallets_and_summary(tmp_path):
    table = spend_table(500, 2)
    model = anchored(table, 2, upper_bound="revenue", splines=["x1"])
    model.save(tmp_path / "model.winnable")
    for copy in (
        winnable.load(tmp_path / "model.winnable"),
        pickle.loads(pickle.dumps(model)),
        clone(model).fit(table),
    ):
        np.testing.assert_array_equal(copy.predict_table(table), model.predict_table(table))
        assert str(copy.summary()) == str(model.summary())
        assert str(copy.anova()) == str(model.anova())
    assert model.predict(table.iloc[[7]])[0] == pytest.approx(model.predict(table)[7], rel=1e-13)
    assert json.loads(json.dumps(model.summary().to_dict(), allow_nan=False))["rows"] == 500


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"average_share": 15}, r"15% is 0.15\) is 15"),
        ({"spend": {}}, "No spend column"),
        ({"spend": {"s1": ["x2"]}}, "'x2' is both a direct and an indirect"),
        ({"spend": "zero"}, "'zero' has no spend above zero"),
        ({"spend": "word"}, "'word' should hold numbers"),
        ({"total_spend": "x1"}, "'x1' is both a predictor and spend"),
        ({"upper_bound": "zero"}, "No row has positive spend at or below its upper bound"),
        ({"upper_bound": "revenu"}, "Did you mean 'revenue'"),
        ({"known_wallet": "zero"}, "'zero' holds no known wallet"),
        ({"known_wallet": "wallet_true", "average_share": 0.5}, "cannot be met"),
        ({"shared_noise": 0.2}, "needs two views"),
    ],
)
def test_bad_input_is_refused_by_name(settings, message):
    with pytest.raises(InputError, match=message):
        WalletModel(**{"direct": DIRECT, "spend": spend_of(1), **settings}).fit(
            spend_table(99).assign(zero=0, word="a")
        )
