"""A continuous discount, from `fit` to `target` and SQL."""

import json

import duckdb
import numpy as np
import pandas as pd
import pytest
from commands import refusal, succeed

import winnable as wn
from winnable.data.arms import Arms
from winnable.decisions.price_list import PriceList
from winnable.evaluation.estimate import Estimate
from winnable.workflows.fit.doses import DoseResponse

COST = 0.05


def response(keen, dose):
    return (0.4 + 2.6 * keen) * (1 - np.exp(-dose / 10))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    rng, n, folder = np.random.default_rng(0), 2_500, tmp_path_factory.mktemp("doses")
    table = pd.DataFrame({"keen": rng.integers(2, size=n), "age": rng.normal(size=n)})
    table["discount"] = rng.uniform(0, 30, n).round(2) * (rng.random(n) < 0.8)
    table["visits"] = table["age"] + response(table["keen"], table["discount"]) + rng.normal(size=n)
    table.to_csv(folder / "rows.csv", index=False)
    prices = ["--value", 1, "--cost-per-dose", COST]
    succeed(
        "fit",
        folder / "rows.csv",
        "--treatment",
        "discount",
        "--dose",
        "--outcome",
        "visits",
        *prices,
        "--out",
        folder / "run",
    )
    return folder, table, [folder / "run" / "model.winnable", folder / "rows.csv", *prices]


def test_the_report_and_the_summary_have_the_curve(run):
    points = pd.DataFrame(json.loads((run[0] / "run" / "summary.json").read_text())["dose_response"])
    assert points["effect"].to_numpy() == pytest.approx(response(0.5, points["dose"]), abs=0.15)
    assert "Dose and response" in (run[0] / "run" / "report.html").read_text("utf-8")


def test_target_and_the_query_pick_a_dose_near_each_row_s_best(run):
    folder, table, arguments = run
    succeed("target", *arguments, "--out", folder / "list.csv")
    chosen, grid = pd.read_csv(folder / "list.csv"), np.linspace(0, 30, 301)
    best = (response(table["keen"].to_numpy()[:, None], grid) - COST * grid).max(axis=1)
    assert (response(table["keen"], chosen["action"]) - COST * chosen["action"]).mean() > 0.95 * best.mean()
    query = wn.to_sql(wn.load(arguments[0]), "people", value=1, cost_per_dose=COST)
    assert list(duckdb.connect().register("people", table).sql(query).df()["action"].astype(float)) == list(
        chosen["action"]
    )


def test_target_chooses_among_named_doses_within_the_range(run):
    folder, _, arguments = run
    succeed("target", *arguments, "--doses", "5,17.5", "--out", folder / "few.csv")
    assert {17.5} < set(pd.read_csv(folder / "few.csv")["action"]) <= {0, 5, 17.5}
    assert "lies outside" in refusal("target", *arguments, "--doses", "50", "--out", folder / "none.csv")


def test_a_cost_per_dose_adds_to_the_fixed_cost_and_needs_doses():
    prices, column = PriceList.check(1, 0.5, None, None, False, 0.1, 2.0), pd.Series([0, 5, 20], name="discount")
    priced = prices.for_arms(Arms.learn(column, None, dose=True)[0])
    assert (priced.cost, priced.conversion_cost) == ({5: 1.0, 20: 2.5}, {5: 10.0, 20: 40.0})
    with pytest.raises(wn.InputError, match="needs arms that are amounts"):
        prices.for_arms(Arms.learn(column, 0)[0])


@pytest.mark.parametrize(
    "shape", [lambda dose: dose / 30, np.log1p, lambda dose: np.sin(dose / 10), lambda dose: dose > 12]
)
def test_the_band_holds_the_true_curve(shape):
    rng, levels, covered = np.random.default_rng(0), np.array([0, 5, 10, 15, 20, 30]), []
    arms, truth = Arms.learn(pd.Series(levels, name="dose"), None, dose=True)[0], 1.0 * shape(levels[1:])
    for noise in 0.1 * rng.normal(size=(150, 6)):
        estimates = [Estimate(value, 0.1 * 2**0.5, 1_000) for value in truth + noise[1:] - noise[0]]
        _, lower, upper = DoseResponse.of(arms, estimates, np.ones(6)).at(levels[1:].astype(float))
        covered.append((lower <= truth) & (truth <= upper))
    assert np.mean(covered) >= 0.92
