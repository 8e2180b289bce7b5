import json
import socket

import numpy as np
import pandas as pd
import pytest
from commands import refusal, succeed
from partitions import customers

import winnable as wn
from winnable.cli import scheduler
from winnable.cluster import backend
from winnable.partitions import experiments
from winnable.wallet.money import partitioned as wallets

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


def test_fit_reports_all_rows_and_names_its_sample_and_score_writes_the_same_file(
    campaign, on_cluster, tmp_path, monkeypatch
):
    monkeypatch.setattr(experiments, "SAMPLE_ROWS", 2_000)
    fit = ["fit", campaign, *ROLES, "--model", "forest", "--minimize", "--out"]
    succeed(*fit, tmp_path / "alone")
    told = succeed(*fit, tmp_path / "spread", *on_cluster).err
    alone, spread = summary(tmp_path / "alone"), summary(tmp_path / "spread")
    assert (spread["rows"], spread["features"]) == (5_970, alone["features"])
    for name in ("effect", "effect_se", "rows", "mean"):
        assert spread["arms"]["Offer"][name] == pytest.approx(alone["arms"]["Offer"][name])
    assert "30 rows with a blank outcome" in told
    assert "use a random sample of" in (tmp_path / "spread" / "report.html").read_text()

    model = tmp_path / "spread" / "model.winnable"
    assert wn.load(model).outcome_.minimize
    succeed("score", model, campaign, "--out", tmp_path / "alone.csv")
    succeed("score", model, campaign, "--out", tmp_path / "spread.csv", *on_cluster)
    assert (tmp_path / "spread.csv").read_bytes() == (tmp_path / "alone.csv").read_bytes()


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


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--model", "svm"], "UpliftSVM does not fit on Dask"), (["--unit", "region"], "--unit cannot be used")],
)
def test_what_a_cluster_cannot_do_is_refused(campaign, on_cluster, tmp_path, options, message):
    assert message in refusal("fit", campaign, *ROLES, *options, "--out", tmp_path / "out", *on_cluster)
    assert not (tmp_path / "out").exists()


def test_a_closed_port_and_a_missing_extra_are_clear_errors(campaign, tmp_path, monkeypatch):
    monkeypatch.setattr(backend, "_SECONDS_TO_CONNECT", 0.3)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        fit = ["fit", campaign, *ROLES, "--out", tmp_path, "--scheduler", f"127.0.0.1:{closed.getsockname()[1]}"]
        assert "No Dask scheduler answers" in refusal(*fit)
        monkeypatch.setattr(scheduler, "find_spec", lambda _name: None)
        assert "winnable[dask]" in refusal(*fit)
