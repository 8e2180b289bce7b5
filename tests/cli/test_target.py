import shlex

import numpy as np
import pandas as pd
import pytest
from campaigns import AB, TREE, saved, step_table, summary_in
from commands import refusal, succeed

import winnable as wn

PRICES = ("--value", 10, "--cost", "Mail=1", "--cost", "a=b=2")


def customers(rows, seed):
    """Mail adds 30 points where x is positive, and the arm called a=b adds 40 where it is below -0.5."""
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"x": rng.normal(size=rows).round(3), "worth": rng.uniform(1, 20, rows).round(2)})


def true_uplift(table, arm):
    return np.select([arm == "Mail", arm == "a=b"], [0.3 * (table["x"] > 0), 0.4 * (table["x"] < -0.5)], 0.0)


def with_outcome(table, arm, seed):
    chance = 0.1 + 0.2 * (table["x"] > 0) + true_uplift(table, arm)
    return table.assign(y=(np.random.default_rng(seed).random(len(table)) < chance).astype(int))


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """The model's file, and that of new customers."""
    folder, arm = tmp_path_factory.mktemp("target"), np.random.default_rng(1).choice(["No", "Mail", "a=b"], 6_000)
    past = with_outcome(customers(6_000, 2), arm, 3).assign(arm=arm)
    succeed("fit", saved(past, folder), *AB, *TREE, "--control", "No", "--features", "x", "--out", folder)
    return folder / "model.winnable", saved(customers(8_000, 4), folder, "new.csv")


def target(job, folder, *options):
    result = succeed("target", *job, *options, "--out", folder / "list.csv")
    return pd.read_csv(folder / "list.csv"), result


def test_each_row_gets_its_most_profitable_action(job, tmp_path):
    listed, result = target(job, tmp_path, "--value-column", "Worth", "--margin", 0.5, *PRICES[2:])
    new = pd.read_csv(job[1])
    line = pd.DataFrame(summary_in(job[0].parent)["arms"][label]["shrinkage"] for label in ("Mail", "a=b"))
    uplift = line["effect"].to_numpy() + line["slope"].to_numpy() * (
        wn.load(job[0]).predict(new) - line["centre"].to_numpy()
    )
    gain = np.column_stack([np.zeros(len(new)), uplift * new[["worth"]].to_numpy() / 2 - [1, 2]])
    assert listed.drop(columns=["action", "net_gain"]).equals(new)
    assert listed["action"].tolist() == np.array(["No", "Mail", "a=b"])[gain.argmax(axis=1)].tolist()
    assert listed["net_gain"].to_numpy() == pytest.approx(gain.max(axis=1))
    assert f"{(listed['action'] == 'Mail').sum():,}" in result.out


def test_limits_hold_and_ties_are_not_settled_by_the_order_of_the_file(job, tmp_path):
    listed, _ = target(job, tmp_path, *PRICES, "--budget", 500)
    assert listed["action"].map({"No": 0, "Mail": 1, "a=b": 2}).sum() == 500
    assert np.flatnonzero(listed["action"] != "No").mean() == pytest.approx(4_000, abs=400)
    listed, _ = target(job, tmp_path, "--value", 10, "--cost-column", "Mail=worth", "--cost", 99, "--max-contacts", 40)
    assert listed["action"].value_counts().to_dict() == {"No": 7_960, "Mail": 40}
    assert listed.query("action == 'Mail'")["worth"].max() < 1.5
    listed, _ = target(
        job,
        tmp_path,
        "--value",
        10,
        "--cost",
        "Mail=0",
        "--cost",
        3,
        "--max-contacts",
        "mail=300",
        "--max-contacts",
        1_000,
    )
    assert listed["action"].value_counts().to_dict() == {"No": 7_000, "a=b": 700, "Mail": 300}


def test_a_holdout_lets_fit_measure_each_treatment_on_those_chosen_for_it(job, tmp_path):
    listed, result = target(job, tmp_path, *PRICES, "--holdout", 0.3)
    assert listed.equals(target(job, tmp_path, *PRICES, "--holdout", 0.3)[0])
    assert listed["planned_action"].equals(target(job, tmp_path, *PRICES)[0]["action"])
    assert (listed.query("randomized == 1")["action"] == "No").mean() == pytest.approx(0.3, abs=0.001)
    path = saved(with_outcome(listed, listed["action"], 5), tmp_path, "list.csv")
    commands = [shlex.split(line)[1:] for line in result.out.splitlines() if line.startswith("  winnable")]
    for code, (label, command) in enumerate(zip(["Mail", "a=b"], commands, strict=True), start=1):
        succeed(*command, *TREE)
        summary, planned = summary_in(tmp_path / f"measured-{code}"), listed[listed["planned_action"] == label]
        found, truth = summary["arms"][label], true_uplift(planned, planned["planned_action"]).mean()
        assert summary["rows"] == len(planned)
        assert found["effect"] == pytest.approx(truth, abs=2.5 * found["effect_se"])
    whole = ("fit", path, "--treatment", "action", "--control", "No", "--outcome", "y", "--out", tmp_path / "all")
    assert "--where planned_action=" in refusal(*whole)
    assert "--where planned_action=" in refusal(*whole, "--where", "randomized=1")


def test_a_list_with_one_treatment_is_measured_on_its_randomized_rows_unasked(job, tmp_path):
    listed, _ = target(job, tmp_path, "--value", 10, "--cost", 99, "--cost", "Mail=1", "--holdout", 0.5)
    table = with_outcome(listed, listed["action"], 6)
    with pytest.warns(wn.WinnableWarning, match="Used only"):
        summary = wn.analyze(table, treatment="action", control="No", outcome="y", model="tree").summary()
    assert (summary["rows"], summary["features"]) == (listed["randomized"].sum(), ["x", "worth"])
    assert summary["arms"]["Mail"]["effect"] == pytest.approx(0.3, abs=0.04)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((*PRICES, "--budget", -1), "--budget is -1"),
        ((*PRICES, "--max-contacts", "Fax=1"), "cap for 'Fax'"),
        ((*PRICES, "--max-contacts", "2.5"), "whole number"),
        ((*PRICES, "--cost", "Fax=1"), "cost for 'Fax'"),
        ((*PRICES, "--cost", "mail=3"), "two costs for 'Mail'"),
        ((*PRICES, "--cost", "No=1"), "is the control"),
        ((*PRICES, "--holdout", 1), "--holdout is 1"),
        ((*PRICES, "--value-column", "worth"), "not both"),
        ((*PRICES, "--conversion-cost", 1), "chance of converting"),
        (PRICES[:4], "no cost for 'a=b'"),
        (PRICES[:2], "with --cost"),
        (PRICES[2:], "--value"),
        (("--value", 10, "--cost", "0,5"), "--cost is '0,5'"),
        (("--value", -10, "--cost", 1), "--value is -10"),
        (("--value-column", "worth", "--cost", 1), "('worth') is blank in 1 row"),
    ],
)
def test_a_mistake_writes_nothing(job, tmp_path, options, message):
    data = saved(pd.DataFrame({"x": [1.5, 2.5], "worth": [3, None]}), tmp_path)
    assert message in refusal("target", job[0], data, *options, "--out", tmp_path / "list.csv")
    assert list(tmp_path.iterdir()) == [data]


def test_a_harm_is_avoided_and_a_reward_is_paid_to_those_who_stay(tmp_path):
    table = step_table(3_000, effect=0.4, columns=2).assign(y=lambda rows: 1 - rows["y"])
    data = saved(table, tmp_path)
    succeed("fit", data, *AB, "--model", "two-model", "--minimize", "--out", tmp_path)
    listed, _ = target(
        (tmp_path / "model.winnable", data), tmp_path, "--value", 10, "--conversion-cost", 2, "--trust-scores"
    )
    leaves = wn.load(tmp_path / "model.winnable").predict_outcomes(table).to_numpy()
    gain = 10 * (leaves[:, 0] - leaves[:, 1]) - 2 * (1 - leaves[:, 1])
    assert listed["net_gain"].to_numpy() == pytest.approx(gain.clip(0), abs=1e-5)
    unmoved, moved = listed.groupby(table["x0"] > 0)["action"].mean()
    assert moved > 0.9 > 0.5 > unmoved


@pytest.mark.parametrize(("effect", "treated"), [(0, 0), (1, 1_500)])
def test_scores_that_are_noise_choose_nobody_in_particular(tmp_path, effect, treated):
    table = step_table(1_500, effect=0).assign(y=lambda rows: rows["y"] + effect * rows["arm"] + 0.5)
    job = tmp_path / "model.winnable", saved(table, tmp_path)
    succeed("fit", job[1], *AB, "--model", "forest", "--out", tmp_path)
    listed, result = target(job, tmp_path, "--value", 100, "--cost", 5)
    assert listed["action"].sum() == pytest.approx(treated, abs=30)
    assert "no evidence" in result.err
    trusting, _ = target(job, tmp_path, "--value", 100, "--cost", 0.1, "--trust-scores")
    expected = (100 * wn.load(job[0]).predict(table) - 0.1).clip(0)
    assert trusting["net_gain"].to_numpy() == pytest.approx(expected)


@pytest.mark.parametrize("command", [("score",), ("target", *PRICES)])
def test_a_column_that_was_set_to_zero_is_named(job, tmp_path, command):
    broken = saved(customers(300, 5).assign(x=0), tmp_path)
    assert "shifted far" not in succeed(command[0], *job, *command[1:], "--out", tmp_path / "a.csv").err
    assert "'x' is over" in succeed(command[0], job[0], broken, *command[1:], "--out", tmp_path / "b.csv").err


def test_contributions_add_up_for_each_treatment(job, tmp_path):
    succeed("score", *job, "--explain", "--out", tmp_path / "why.parquet")
    why = pd.read_parquet(tmp_path / "why.parquet")
    for label in ("Mail", "a=b"):
        parts = why[[f"base_uplift_{label}", f"contribution_{label}_x"]]
        assert parts.sum(axis=1).to_numpy() == pytest.approx(why[f"uplift_{label}"].to_numpy(), abs=1e-6)


def test_export_prints_a_query_and_nothing_else(job):
    import duckdb

    new = pd.read_csv(job[1])
    scored = (
        duckdb.connect().register("new", new).sql(succeed("export", job[0], "--sql", "duckdb", "--table", "new").out)
    )
    assert scored.df().iloc[:, 2:].to_numpy() == pytest.approx(wn.load(job[0]).predict(new), abs=1e-6)
    assert "--sql is 'oracle'" in refusal("export", job[0], "--sql", "oracle", "--table", "new")
