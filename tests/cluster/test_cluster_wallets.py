from dataclasses import astuple

import numpy as np
import pandas as pd
import pytest
from partitions import customers, in_partitions

import winnable as wn
from winnable.wallet.money import customers as wallets

pytestmark = pytest.mark.filterwarnings("ignore::winnable.WinnableWarning")

DIRECT = ["revenue", "sector", "age"]
SPEND = {"goods": ["tenure"], "services": []}


@pytest.mark.parametrize(
    ("views", "settings"),
    [(["goods"], {"splines": ["tenure"]}), (["goods", "services"], {}), (["goods"], {"known_target": "known"})],
)
def test_latent_coefficients_are_one_machines(views, settings):
    table = customers(5_000)
    table[["revenue", *SPEND, "known"]] = np.log(table[["revenue", *SPEND, "known"]].where(lambda money: money > 0))
    views = [wn.View(name, SPEND[name]) for name in views]
    alone, spread = (
        wn.LatentTargetModel(DIRECT, views, **settings).fit(rows) for rows in (table, in_partitions(table))
    )
    pd.testing.assert_frame_equal(spread.coefficients(), alone.coefficients(), rtol=0, atol=1e-8)
    np.testing.assert_allclose(spread.predict(in_partitions(table)).compute(), alone.predict(table), atol=1e-7)
    upper = spread.predict_interval(in_partitions(table))[1]
    np.testing.assert_allclose(upper.compute(), alone.predict_interval(table)[1], atol=1e-7)


@pytest.mark.parametrize("method", ["purchases", "gaussian"])
@pytest.mark.parametrize(
    "anchor",
    [{}, {"average_share": 0.5, "known_wallet": "known"}, {"known_wallet": "known"}, {"upper_bound": "revenue"}],
)
def test_wallets_are_one_machines_under_every_anchor(anchor, method, tmp_path):
    table, anchor = customers(1_500), anchor | {"method": method}
    alone, spread = (wn.WalletModel(DIRECT, SPEND, **anchor).fit(rows) for rows in (table, in_partitions(table)))
    pd.testing.assert_series_equal(spread.direct_coef_, alone.direct_coef_, rtol=0, atol=1e-8)
    assert (spread.fit_.counts, spread.fit_.notes) == (alone.fit_.counts, alone.fit_.notes)
    spread.save(tmp_path / "wallet.winnable")
    found = wn.load(tmp_path / "wallet.winnable").predict_table(in_partitions(table)).compute()
    pd.testing.assert_frame_equal(found, alone.predict_table(table), rtol=1e-6, atol=1e-3, check_index_type=False)


def test_coefficients_and_totals_come_from_all_rows_and_not_from_the_sample(monkeypatch):
    monkeypatch.setattr(wallets, "SAMPLE_ROWS", 3_000)
    table = customers(60_000)
    model = wn.WalletModel(DIRECT, SPEND, average_share=0.3)
    alone, spread = (model.fit(rows).fit_ for rows in (table, in_partitions(table, 2)))
    pd.testing.assert_frame_equal(spread.latent.coefficients(), alone.latent.coefficients(), rtol=0, atol=1e-8)
    assert astuple(spread.totals) == pytest.approx(astuple(alone.totals), rel=1e-6)
    assert spread.percentiles[-1] == pytest.approx(alone.percentiles[-1])
    assert spread.anova.views[0].sampled_from == spread.latent.rows


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (wn.LatentTargetModel(DIRECT, [wn.View("goods", family="binary")]), "must be 'gaussian'"),
        (wn.AttainableSpend(DIRECT, "goods"), "never collected"),
        (wn.WalletModel(DIRECT, ["nothing"]), "no spend above zero"),
        (wn.WalletModel(["size"], SPEND), "no column 'size'"),
    ],
)
def test_what_cannot_be_fitted_says_why(model, message):
    with pytest.raises(wn.InputError, match=message):
        model.fit(in_partitions(customers(200).assign(nothing=0.0)))
