import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest
from commands import refusal, succeed

import winnable as wn
from winnable.wallet import rollup as rollup_module

COLUMNS = {"customer": "id", "date": "day", "amount": "paid"}
FLAGS = ["--customer", "id", "--date", "day", "--amount", "paid"]
LINES = [
    ("007", "2025-01-13 09:00", 0.1, "Tea"),
    ("007", "2025-01-13 17:00", 0.2, "tea "),
    ("007", "2025-04-20 12:00", -0.3, "Tea"),
    ("010", "2025-02-14 12:00", 1200.5, "O'Cake"),
    ("010", "2025-06-30 23:59", 10.0, None),
    ("010", "2025-07-01 00:00", 99.0, "Jam"),
    ("020", "2025-08-15 12:00", 5.0, "Jam"),
]
AS_OF_JULY = {
    "id": ["007", "010"],
    "spend": [0.0, 1210.5],
    "purchases": [1, 2],
    "days_since_last": [169, 1],
    "tenure_days": [169, 137],
}


@pytest.fixture
def log():
    return pd.DataFrame(LINES, columns=["id", "day", "paid", "line"]).astype({"day": "datetime64[s]"})


@pytest.fixture
def saved(log, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log.to_csv("log.csv", index=False)
    return "log.csv"


def test_worked_example_nets_refunds_exactly_and_stops_before_the_day(log):
    assert wn.rollup(log, **COLUMNS, as_of="2025-07-01").to_dict("list") == AS_OF_JULY


def test_without_a_day_every_line_counts(log):
    result = wn.rollup(pl.from_pandas(log.astype({"day": "datetime64[us]"})), **COLUMNS)
    assert result.attrs["as_of"] == "2025-08-16"
    assert result["spend"].tolist() == [0, 1309.5, 5]
    assert result["days_since_last"].tolist() == [215, 46, 1]


@pytest.mark.filterwarnings("ignore::winnable.errors.WinnableWarning")
@pytest.mark.parametrize(
    ("by", "expected"),
    [
        ("year", {"spend_2025": [0, 1210.5]}),
        ("Quarter", {"spend_2025_q1": [0.3, 1200.5], "spend_2025_q2": [-0.3, 10]}),
        ("line", {"spend_(blank)": [0, 10], "spend_O'Cake": [0, 1200.5], "spend_Tea": [0, 0]}),
    ],
)
def test_spend_by_period_or_product_shows_nothing_of_the_future(log, by, expected):
    assert wn.rollup(log, **COLUMNS, as_of=dt.date(2025, 7, 1), by=by).to_dict("list") == AS_OF_JULY | expected


def test_agrees_with_pandas_across_batches(monkeypatch):
    for name, value in {"_BATCH_CELLS": 5_000, "_BUCKET_LINES": 20_000, "_RUN_LINES": 1}.items():
        monkeypatch.setattr(rollup_module, name, value)
    rng, as_of = np.random.default_rng(0), pd.Timestamp("2024-11-01")
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(366, size=70_000), "D")
    log = pd.DataFrame({"id": rng.integers(900, size=len(days)), "day": days})
    log["paid"] = rng.integers(-500, 9000, len(log)) / 100
    past = log[log["day"] < as_of]
    bought = past[past["paid"] > 0].groupby("id")["day"]
    result = wn.rollup(log, **COLUMNS, as_of=as_of, by="month").set_index("id")
    assert result.index.tolist() == list(range(900))
    assert result["spend"].tolist() == past.groupby("id")["paid"].sum().round(2).tolist()
    assert result["purchases"].tolist() == bought.nunique().tolist()
    assert result["days_since_last"].tolist() == (as_of - bought.max()).dt.days.tolist()
    assert result["tenure_days"].tolist() == (as_of - bought.min()).dt.days.tolist()
    months = past.pivot_table("paid", "id", past["day"].dt.month, "sum", fill_value=0)
    np.testing.assert_array_equal(result.filter(like="spend_2024"), months.round(2))


def test_a_join_keeps_its_rows_and_cells_and_those_who_bought_nothing(saved, tmp_path):
    (tmp_path / "people.csv").write_text("Number,zip\n020,02134\n010,00501\n999,10001\n")
    join = ["--join", "people.csv", "--join-on", "number"]
    told = succeed("rollup", saved, *FLAGS, "--as-of", "2025-07-01", *join, "--out", "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines() == [
        "Number,zip,spend,purchases,days_since_last,tenure_days",
        "020,02134,0,0,,",
        "010,00501,1210.5,2,1,137",
        "999,10001,0,0,,",
    ]
    assert "3 customers spent 1,210.50, and 2 of them bought nothing" in told.out
    assert "Left out 1 customer not in people.csv, such as '007'" in told.err


def test_ids_match_across_types_and_keep_their_own():
    log = pd.DataFrame({"id": [1.0, None, 10.0, 2.0], "day": 20250105, "paid": np.float32([12.99, 1, 2, None])})
    people = pd.DataFrame({"id": ["10", "3", "1"]}, index=[7, 8, 9])
    with pytest.warns(wn.WinnableWarning) as notes:
        joined, alone = wn.rollup(log, **COLUMNS, join=people), wn.rollup(log, **COLUMNS)
    assert {str(note.message) for note in notes} == {
        f"Left out 1 line of 4 with a blank {n!r}." for n in ("id", "paid")
    }
    assert joined["spend"].to_dict() == {7: 2, 8: 0, 9: 12.99}
    assert (alone["id"].tolist(), alone.attrs["as_of"]) == ([1.0, 10.0], "2025-01-06")
    assert wn.rollup(people.assign(day="5 Jan 2025", paid="$1"), **COLUMNS)["id"].tolist() == ["1", "3", "10"]


def test_a_log_from_a_european_spreadsheet_gives_the_same_sums(saved, log, tmp_path):
    euros = [f"{paid:,.2f} €".translate(str.maketrans(",.", ".,")) for paid in log["paid"]]
    text = log.assign(day=log["day"].dt.strftime("%d.%m.%Y"), paid=euros).to_csv(sep=";", index=False)
    (tmp_path / "export.csv").write_text(f"Sales 2025\n\n{text}", "utf-16", newline="\r\n")
    log.to_excel("export.xlsx", index=False)
    for name in ("export.csv", "export.xlsx"):
        succeed("rollup", name, *FLAGS, "--as-of", "2025-07-01", "--out", "out.parquet")
        assert pd.read_parquet("out.parquet").to_dict("list") == AS_OF_JULY


@pytest.mark.parametrize(
    ("people", "options", "message"),
    [
        ("id\n007\n010\n007\n", [], "'007' has several rows"),
        ("id\n7\n10\n", [], "has customer '007' where people.csv has '7'"),
        ("id\na\nb\n", [], "No customer of log.csv"),
        ("id,age\n007,1\n,2\n", [], "blank in 1 row"),
        ("id,Spend\n007,1\n", [], "already has a column 'Spend'"),
        ("key\n007\n", [], "--join-on"),
        (None, ["--as-of", "01/07/2025"], "year-month-day"),
        (None, ["--as-of", "2025-01-13"], "runs from 2025-01-13 to 2025-08-15"),
        (None, ["--by", "week"], "month, quarter or year"),
        (None, ["--by", "id"], "a column of their own"),
    ],
)
def test_mistakes_are_refused_and_nothing_is_written(saved, tmp_path, people, options, message):
    if people:
        (tmp_path / "people.csv").write_text(people)
        options = ["--join", "people.csv"]
    assert message in refusal("rollup", saved, *FLAGS, *options, "--out", "out.csv")
    assert not (tmp_path / "out.csv").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"day": "soon"}, "'soon', which is not a date"),
        ({"day": 45_000}, "which is not a date"),
        ({"day": 20251301}, "which is not a date"),
        ({"paid": 1e300}, "'paid' has 1e\\+300"),
        ({"paid": "free"}, "not a number"),
    ],
)
def test_values_that_cannot_be_summed_are_named(log, change, message):
    with pytest.raises(wn.InputError, match=message):
        wn.rollup(log.assign(**change), **COLUMNS)


def test_too_many_products_are_refused():
    log = pd.DataFrame({"id": 1, "day": "2025-01-01", "paid": 1, "sku": range(1_001)})
    with pytest.raises(wn.InputError, match="limit of 1,000 columns"):
        wn.rollup(log, **COLUMNS, by="sku")


@pytest.mark.parametrize("name", ["log.csv", ".", "l*.csv"])
def test_the_log_is_never_replaced_by_its_sums(saved, name):
    assert "Give --out another name" in refusal("rollup", name, *FLAGS, "--out", saved)
    assert len(pd.read_csv(saved)) == len(LINES)


def test_real_log(shared):
    path = shared / "data" / "wallet_soft_drinks_log.csv.gz"
    result = wn.rollup(path, customer="customer", date="day", amount="amount", by="quarter")
    assert (len(result), round(result["spend"].sum(), 2)) == (1_733, 61_007.46)
    np.testing.assert_allclose(result.filter(like="spend_").sum(axis=1), result["spend"])
