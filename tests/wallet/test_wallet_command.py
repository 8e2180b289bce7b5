import json

import numpy as np
import pandas as pd
import pytest
from browser import PHONE, chromium, open_report  # noqa: F401
from commands import refusal, succeed

import winnable
from winnable.cli.wallet import wallet_demo
from winnable.workflows.wallet.demo import DIRECT, demo_model, score_demo, simulate_customers

FILES = ["model.winnable", "report.html", "summary.json", "wallets.csv"]
ONE_VIEW = ["--direct", ",".join(DIRECT), "--spend", "hardware"]
HOSTILE = "<script>$a$</script>"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    table = simulate_customers(600).assign(customer=lambda t: t["customer"].str[1:])
    table.loc[table["true_wallet"].idxmax(), "customer"] = HOSTILE
    table.loc[:2, "hardware"] = [0, -5, np.nan]
    table["known"] = table.pop("true_wallet").where(table.index % 10 == 5)
    path = tmp_path_factory.mktemp("wallet") / "customers.csv"
    table.to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def finished(data):
    views = ["--spend", "hardware,software", "--spend", "Services", "--indirect", "years_with_us"]
    own = ["--indirect", "hardware=account_manager", "--indirect", "services=complaints"]
    anchors = ["--average-share", 0.15, "--upper-bound", "revenue"]
    out = data.parent / "run"
    return succeed("wallet", data, *ONE_VIEW[:2], *views, *own, *anchors, "--out", out), out


def test_the_command_writes_the_input_plus_what_the_library_gives(data, finished):
    result, out = finished
    assert sorted(path.name for path in out.iterdir()) == FILES
    assert "share of 15.0%" in result.out
    assert "'hardware' is negative in 1 row and blank in 1 row" in result.err
    written, table = pd.read_csv(out / "wallets.csv", dtype={"customer": str}), pd.read_csv(data)
    pd.testing.assert_frame_equal(written[table.columns], table)
    expected = winnable.load(out / "model.winnable").predict_table(table)
    pd.testing.assert_frame_equal(written.drop(columns=table.columns), expected)
    summary = json.loads((out / "summary.json").read_text())
    assert summary["total_wallet"] == pytest.approx(written["wallet"].sum())
    assert summary["spend"] == {
        "hardware": ["years_with_us", "account_manager"],
        "software": ["years_with_us"],
        "services": ["years_with_us", "complaints"],
    }
    assert summary["non_buyers"]["rows"] == 0
    assert summary["held_out"]["rows"] == 120
    assert summary["held_out"]["in_order"] > 0.95


def test_the_report_reads_on_a_phone_and_keeps_labels_as_text(finished, open_report):  # noqa: F811
    page = open_report(finished[1] / "report.html", PHONE)
    text = page.inner_text("body")
    assert page.locator("img").count() == 3
    for phrase in (HOSTILE, "most headroom", "between spend and revenue", "120 held-out customers", "ANOVA"):
        assert phrase in text


def test_new_customers_are_scored_without_spend_or_indirect_columns(finished, tmp_path):
    new, model = simulate_customers(50, random_state=1)[DIRECT], winnable.load(finished[1] / "model.winnable")
    new.to_csv(tmp_path / "new.csv", index=False)
    result = succeed(
        "score", finished[1] / "model.winnable", tmp_path / "new.csv", "--out", tmp_path / "scored.parquet"
    )
    assert "no column 'hardware'" in result.err
    scored = pd.read_parquet(tmp_path / "scored.parquet")
    np.testing.assert_allclose(scored["wallet"], model.predict(new))
    assert scored["share"].isna().all()


def test_without_an_anchor_no_file_holds_money(data, tmp_path):
    assert "no money" in succeed("wallet", data, *ONE_VIEW, "--out", tmp_path).out
    columns = set(pd.read_csv(tmp_path / "wallets.csv"))
    assert "wallet_index" in columns
    assert not columns & {"wallet", "share", "headroom"}
    assert "total_wallet" not in json.loads((tmp_path / "summary.json").read_text())
    report = (tmp_path / "report.html").read_text()
    assert "an index, not money" in report
    assert "Spend is zero or blank for 3 of the 600 customers" in report
    assert "Total wallet" not in report
    assert "Headroom" not in report


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        (["--upper-bound", "revenue", "--attainable", "quantile"], "rest on an assumed level"),
        (
            ["--known-wallet", "known", "--attainable", "frontier", "--splines", "growth"],
            "On 60 known wallets, each held out",
        ),
    ],
)
def test_other_anchors_with_attainable_spend(data, tmp_path, options, phrase):
    succeed("wallet", data, *ONE_VIEW, "--indirect", "years_with_us", *options, "--out", tmp_path)
    assert phrase in (tmp_path / "report.html").read_text()
    written = pd.read_csv(tmp_path / "wallets.csv")[3:]
    assert (written["attainable_spend"] >= written["hardware"]).all()
    assert written["attainable_spend"].sum() < written["wallet"].sum()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--indirect", "growth"], "'growth' is both a direct and an indirect predictor"),
        (["--indirect", "software=complaints"], "--spend has only 'hardware'"),
        (["--spend", "sofware"], "Did you mean 'software'"),
        (["--spend", "account_manager,sector"], "sector"),
        (["--average-share", 15], "--average-share (15% is 0.15)"),
        (["--spend", "software", "--attainable", "quantile"], "--total-spend"),
    ],
)
def test_mistakes_are_named_and_nothing_is_written(data, tmp_path, options, message):
    assert message in refusal("wallet", data, *ONE_VIEW, *options, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_purchase_log_is_refused_and_pointed_to_rollup(data, tmp_path):
    pd.concat([pd.read_csv(data, dtype=str)] * 2).to_csv(tmp_path / "log.csv", index=False)
    message = refusal("wallet", tmp_path / "log.csv", *ONE_VIEW, "--id", "customer", "--out", tmp_path / "out")
    assert "'customer' repeats in 600 rows" in message
    assert "winnable rollup" in message


def test_a_real_log_goes_through_rollup_wallet_and_target(shared, tmp_path):
    log, customers = shared / "data" / "wallet_soft_drinks_log.csv.gz", tmp_path / "customers.csv"
    rng = np.random.default_rng(0)
    recency, offered = rng.uniform(0, 365, 2_000), rng.integers(0, 2, 2_000)
    bought = rng.random(2_000) < 0.2 + 0.4 * offered * (recency < 100)
    uplift = winnable.UpliftTree().fit(pd.DataFrame({"days_since_last": recency}), bought, treatment=offered)
    uplift.save(tmp_path / "uplift.winnable")

    succeed("rollup", log, "--customer", "customer", "--date", "day", "--amount", "amount", "--out", customers)
    roles = ["--id", "customer", "--spend", "spend", "--purchases", "purchases"]
    succeed("wallet", customers, *roles, "--average-share", 0.37, "--out", tmp_path / "run")
    prices = ["--value-column", "headroom", "--margin", 0.2, "--cost", 1, "--budget", 200]
    succeed(
        "target", tmp_path / "uplift.winnable", tmp_path / "run/wallets.csv", *prices, "--out", tmp_path / "list.csv"
    )

    listed = pd.read_csv(tmp_path / "list.csv", index_col="customer")
    assert (len(listed), listed["action"].sum()) == (1_733, 200)
    assert listed["wallet"].sum() == pytest.approx(61_007.46 / 0.37)
    brands = pd.read_csv(shared / "data" / "wallet_brands.csv.gz", index_col="customer")
    truth = brands.query("market == 'soft drinks'")["w_true"][listed.index]
    assert truth.between(0.999 * listed["wallet_lower"], listed["wallet_upper"]).mean() > 0.9
    assert np.log(listed["wallet"] / truth).pow(2).mean() < np.log(listed["spend"] / 0.37 / truth).pow(2).mean()


def test_a_failure_while_writing_leaves_no_file(data, tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(winnable.WalletModel, "save", full_disk)
    assert "No space" in refusal("wallet", data, *ONE_VIEW, "--out", tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_the_demo_beats_spend_over_the_average_share(tmp_path):
    wallet_demo(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["customers.csv", *FILES]
    model = winnable.load(tmp_path / "model.winnable")
    assert model.average_share == demo_model(simulate_customers()).average_share
    score = score_demo(model, simulate_customers(random_state=7))
    assert score.typical_error[0] < 0.7 * score.typical_error[1]
    assert score.headroom_found[0] > score.headroom_found[1]
