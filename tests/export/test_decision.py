import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from campaigns import AB, saved
from commands import refusal, succeed

import winnable as wn

TWO_COSTS = ("--value-column", "worth", "--margin", 0.5, "--cost", "O'Mail=0.3", "--cost", "Call=1.1")


def customers(rows, seed):
    rng = np.random.default_rng(seed)
    columns = {"x": rng.normal(size=rows), "worth": rng.uniform(1, 30, rows), "far": rng.lognormal(-0.5, 1, rows)}
    tenths = (rng.integers(0, 9, rows) / 10).astype(np.float32).astype(float)
    return pd.DataFrame(
        {
            "id": np.arange(rows),
            "name": [f"Zoë {row}{' ' * (row % 3)}" for row in range(rows)],
            **columns,
            "tenths": tenths,
        }
    )


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("decision"), np.random.default_rng(0)
    past = customers(3_000, 1).assign(arm=rng.choice(["No", "O'Mail", "Call"], 3_000))
    saves = np.select([past["arm"] == "O'Mail", past["arm"] == "Call"], [0.25, 0.5 * (past["x"] > 0)], 0)
    past["y"] = (rng.random(3_000) < 0.7 - saves).astype(int)
    past["quit"] = (rng.random(3_000) < 0.1 + 0.1 * (past["arm"] != "No")).astype(int)
    roles = ("--control", "No", "--minimize", "--features", "x", "--model", "tree", "--guardrails", "quit")
    succeed("fit", saved(past, folder), *AB, *roles, "--out", folder)
    return folder / "model.winnable", saved(customers(400, 2), folder, "new.csv")


@pytest.mark.parametrize(
    "options",
    [
        TWO_COSTS,
        (*TWO_COSTS, "--max-contacts", 50, "--trust-scores"),
        (*TWO_COSTS, "--max-contacts", "Call=20"),
        ("--value-column", "worth", "--cost", 0.1, "--budget", 10, "--max-contacts", 150),
        (*TWO_COSTS, "--budget", 1e6),
        (*TWO_COSTS, "--budget", 0),
        (*TWO_COSTS, "--guardrail-cost", 20),
        (*TWO_COSTS, "--guardrail-cap", 0.02),
        (*TWO_COSTS, "--budget", 90),
        ("--value", 20, "--cost", 2, "--cost-column", "Call=far", "--budget", 40, "--id", "id"),
        # With one value for all, the rows of a leaf tie.
        ("--value", 20, "--cost", 1, "--max-contacts", 50, "--id", "name"),
        ("--value", 20, *TWO_COSTS[4:], "--budget", 150.5, "--id", "id"),
        ("--value", 20, "--cost-column", "tenths", "--budget", 30, "--id", "name"),
        ("--value", 20, "--cost", 1, "--guardrail-cap", 0.02, "--id", "id"),
    ],
)
def test_the_query_gives_the_list_that_target_gives(job, engine, tmp_path, options):
    succeed("target", *job, *options, "--out", tmp_path / "list.csv")
    listed, people = pd.read_csv(tmp_path / "list.csv"), customers(400, 2).sample(frac=1, random_state=0)
    engine.load("people", pa.table(people.to_dict("list")))
    query = succeed("export", job[0], "--sql", engine.dialect, "--table", "people", *options).out
    found = engine.run(query).sort_values("id", ignore_index=True)
    assert found["action"].tolist() == listed["action"].tolist()
    assert found["net_gain"].to_numpy(float) == pytest.approx(listed["net_gain"], abs=1e-9)


def test_ties_need_an_id_that_does_not_repeat(job, tmp_path):
    options = ("--value", 20, "--cost", 1, "--budget", 9)
    assert "--id" in succeed("export", job[0], "--sql", "duckdb", "--table", "people", *options).err
    assert "repeats in 391 rows" in refusal("target", *job, *options, "--id", "tenths", "--out", tmp_path / "list.csv")
    gaps = saved(customers(9, 2).assign(id=[None, *"abcdefgh"]), tmp_path)
    assert "blank in 1 row" in refusal("target", job[0], gaps, *options, "--id", "id", "--out", tmp_path / "list.csv")


@pytest.mark.parametrize("dialect", ["spark", "bigquery"])
def test_a_query_that_is_too_deep_for_the_engine_is_refused(job, dialect):
    export = ("export", job[0], "--sql", dialect, "--table", "people")
    for limit in (("--budget", 9), ("--guardrail-cap", 0.02)):
        assert f"too deep for {dialect}" in refusal(*export, *TWO_COSTS, *limit)
    assert "OVER" in succeed(*export, *TWO_COSTS, "--max-contacts", 9).out
    assert "OVER" in succeed(*export, "--value", 20, "--cost", 1, "--budget", 9).out


def test_a_blank_price_stops_the_query(job, engine):
    engine.load("people", pa.table({"x": [1.0, 2.0], "worth": [3.0, None]}))
    query = wn.to_sql(
        wn.load(job[0]), "people", engine.dialect, value="worth", cost=1, guardrail_cost=1, trust_scores=True
    )
    with pytest.raises(engine.error, match="is blank"):
        engine.run(query)


def test_what_sql_cannot_do_is_refused(job):
    export = ("export", job[0], "--sql", "duckdb", "--table", "people")
    assert "winnable target" in refusal(*export, *TWO_COSTS, "--budget", 9, "--max-contacts", 5)
    assert "winnable target" in refusal(*export, "--value", 9, "--conversion-cost", 1)
    assert "--value and --cost" in refusal(*export, "--budget", 9)
