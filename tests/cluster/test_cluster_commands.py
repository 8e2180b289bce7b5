import json
import socket

import numpy as np
import pandas as pd
import pytest
from commands import refusal, succeed
from partitions import customers

import winnable as wn
from winnable.cli import options
from winnable.cluster import backend
from winnable.wallet.money import customers as wallets

ROLES = ["--treatment", "group", "--control", "No offer", "--outcome", "bought"]


@pytest.fixture
def on_cluster(client):
    return ["--scheduler", client.scheduler.address]


@pytest.fixture(scope="module")
def campaign(tmp_path_factory):
    """In two files, an arm in each, with some outcomes blank."""
    folder, table = tmp_path_factory.mktemp("campaign"), wn.simulate_campaign(6_000)
    table["bought"] = table["bought"].where(table.index % 200 > 0)
    for label, rows in table.groupby("group"):
        rows.to_csv(folder / f"{label}.csv", index=False)
    return folder


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def test_each_command_gives_what_it_gives_on_one_machine(campaign, on_cluster, tmp_path):
    def both(*arguments, out):
        succeed(*arguments, "--out", tmp_path / f"alone-{out}")
        succeed(*arguments, "--out", tmp_path / f"spread-{out}", *on_cluster)
        return tmp_path / f"alone-{out}", tmp_path / f"spread-{out}"

    prices = ["--value", 50, "--cost", 2]
    alone, spread = both("fit", campaign, *ROLES, "--model", "boosting", "--strata", "region", *prices, out="fit")
    assert summary(spread) == summary(alone)
    assert summary(spread)["left_out"]["blank_outcome"] == {"No offer": 15, "Offer": 15}
    model = spread / "model.winnable"
    alone, spread = both("target", model, campaign, *prices, "--budget", 500, "--holdout", 0.1, out="list.csv")
    assert spread.read_bytes() == alone.read_bytes()
    alone, spread = both("score", model, campaign, out="scores.csv")
    assert spread.read_bytes() == alone.read_bytes()
    alone, spread = both("evaluate", spread, *ROLES, "--score", "uplift", out="evaluated")
    assert summary(spread) == summary(alone)


def test_a_study_in_two_blocks_reports_all_its_rows_and_units(on_cluster, tmp_path, monkeypatch):
    monkeypatch.setattr("winnable.backend._FEWEST_ROWS_A_PARTITION", 1_500)
    monkeypatch.setattr("winnable.uplift.forest.growing._TREES_A_TASK", 20)
    rng = np.random.default_rng(0)
    shop, x = np.arange(3_000) // 2, rng.normal(size=3_000)
    arm = rng.integers(2, size=1_500)[shop]
    table = pd.DataFrame({"shop": shop, "x": x, "arm": arm, "y": arm * 2.0 * (x > 0) + rng.normal(size=3_000)})
    table.to_csv(tmp_path / "shops.csv", index=False)
    design = ["--treatment", "arm", "--outcome", "y", "--unit", "shop", "--value", 1, "--cost", 1, "--budget", 600]
    succeed("fit", tmp_path / "shops.csv", *design, "--model", "forest", "--out", tmp_path / "out", *on_cluster)
    found = summary(tmp_path / "out")
    assert (found["rows"], found["units"]) == (3_000, 1_500)
    assert found["arms"]["1"]["unadjusted_effect"] == pytest.approx(table.groupby("arm")["y"].mean().diff()[1])
    assert found["arms"]["1"]["effect_lower"] < 1 < found["arms"]["1"]["effect_upper"]
    assert found["profit"]["share_to_treat"] == pytest.approx(0.2, abs=0.01)
    assert "dealt at random into 2 blocks" in (tmp_path / "out" / "report.html").read_text()


def test_wallet_gives_one_machines_wallets_and_leaders(on_cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(wallets, "SAMPLE_ROWS", 1_000)
    table = customers(3_000).rename_axis("id").reset_index()
    table["id"] = "firm-" + table["id"].astype(str)
    (tmp_path / "data").mkdir()
    for part in range(3):
        table.iloc[1_000 * part : 1_000 * (part + 1)].to_parquet(tmp_path / "data" / f"{part}.parquet", index=False)
    wallet = [
        "wallet",
        tmp_path / "data",
        "--direct",
        "revenue,sector",
        "--spend",
        "goods,services",
        "--average-share",
        0.3,
    ]
    succeed(*wallet, "--out", tmp_path / "alone")
    succeed(*wallet, "--out", tmp_path / "spread", *on_cluster)
    alone, spread = (pd.read_csv(tmp_path / name / "wallets.csv") for name in ("alone", "spread"))
    np.testing.assert_allclose(spread["wallet"], alone["wallet"], rtol=1e-5)
    report = (tmp_path / "spread" / "report.html").read_text()
    assert all(f">{name}<" in report for name in alone.nlargest(5, "headroom")["id"])


def test_a_model_that_cannot_learn_from_sums_is_refused(campaign, on_cluster, tmp_path):
    told = refusal("fit", campaign, *ROLES, "--model", "svm", "--out", tmp_path / "out", *on_cluster)
    assert "UpliftSVM does not fit on Dask" in told
    assert not (tmp_path / "out").exists()


def test_a_closed_port_and_a_missing_extra_are_clear_errors(campaign, tmp_path, monkeypatch):
    monkeypatch.setattr(backend, "_SECONDS_TO_CONNECT", 0.3)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        fit = ["fit", campaign, *ROLES, "--out", tmp_path, "--scheduler", f"127.0.0.1:{closed.getsockname()[1]}"]
        assert "No Dask scheduler answers" in refusal(*fit)
        monkeypatch.setattr(options, "find_spec", lambda _name: None)
        assert "winnable[dask]" in refusal(*fit)
