"""Small invented files, each of a kind that is easily misread."""

import csv
import datetime as dt
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from winnable.errors import InputError
from winnable.io import layout, open_table, read_table, write_table

FILES = Path(__file__).parent / "as_saved"


def written_back(name, out):
    with open_table(FILES / name) as table:
        write_table(out, ((rows, {}) for rows, _ in table.batches()))
    if out.suffix == ".parquet":
        return pq.read_table(out).to_pydict()
    with out.open(newline="", encoding="utf-8") as file:
        return {name: values for name, *values in zip(*csv.reader(file), strict=True)}


@pytest.mark.parametrize(
    ("name", "note"),
    [
        ("total_then_source.csv", "Skipped line 14 of total_then_source.csv, which is the total"),
        ("total_unlabelled.csv", "Skipped line 14 of total_unlabelled.csv, which is the total"),
        ("total_in_german.csv", "Skipped line 14 of total_in_german.csv, which is the total"),
        ("footnote_and_second_sheet.xlsx", "Skipped the notes from line 15"),
    ],
)
def test_totals_and_notes_are_no_customers(name, note):
    frame = read_table(FILES / name)
    assert frame["name"].tolist() == [f"Firm {number}" for number in range(1, 13)]
    assert frame["spend"].sum() == pytest.approx(4779.02)
    assert note in " ".join(frame.attrs["notes"])


def test_an_address_keeps_its_line_break(tmp_path):
    expected = ["Flat 2, 12 High St\nLeeds, UK", "3 Low Rd"]
    assert read_table(FILES / "address_on_two_lines.csv")["address"].tolist() == expected
    assert written_back("address_on_two_lines.csv", tmp_path / "out.csv")["address"] == expected


def test_other_spellings_of_dates():
    frame, days = read_table(FILES / "other_date_spellings.csv"), pd.date_range("2023-01-11", "2023-01-22")
    for name, hours in {"sas": 0, "sas_time": 8.5, "zone": 13.5, "japanese": 0}.items():
        assert frame[name].tolist() == list(days + pd.Timedelta(hours=hours))


def test_one_broken_character_is_named_by_its_line():
    with pytest.raises(InputError, match=r"Line 13 .* cut off"):
        read_table(FILES / "one_broken_character.csv")


def test_a_spreadsheets_errors_are_blanks():
    np.testing.assert_array_equal(
        read_table(FILES / "spreadsheet_errors.csv")["ratio"], [*np.arange(1, 10) / 8, *[np.nan] * 3]
    )


def test_sparks_first_and_last_days_are_written_back(tmp_path):
    days = [dt.datetime(9999, 12, 31), dt.datetime(1, 1, 1), dt.datetime(2024, 5, 19)]
    assert written_back("spark_timestamps.parquet", tmp_path / "out.parquet")["valid_to"] == days
    assert written_back("spark_timestamps.parquet", tmp_path / "out.csv")["valid_to"] == list(map(str, days))


@pytest.mark.parametrize("out", ["out.csv", "out.parquet"])
def test_uuids_are_written_back(tmp_path, out):
    ids = written_back("uuid_ids.parquet", tmp_path / out)["id"]
    assert list(map(str, ids)) == [f"00000000-0000-4000-8000-00000000000{row}" for row in range(4)]


def firms(n_rows):
    rng = np.random.default_rng(0)
    spend = rng.lognormal(6, 1, n_rows).round(2)
    return pd.DataFrame({"name": [f"Firm {row}" for row in range(n_rows)], "year": 2025, "spend": spend})


def total(rows):
    return pd.DataFrame({"name": ["All"], "year": 2025, "spend": rows["spend"].sum().round(2)})


TOTALS = {
    "below a long table": (5000, lambda rows: [rows, total(rows)]),
    "above": (9, lambda rows: [total(rows), rows]),
    "rounded for display": (30, lambda rows: [rows, total(rows).assign(spend=lambda row: row["spend"] + 0.02)]),
    "with subtotals": (9, lambda rows: [rows[:4], total(rows[:4]), rows[4:], total(rows[4:]), total(rows)]),
}


@pytest.mark.parametrize("kind", TOTALS)
@pytest.mark.parametrize("style", [{}, {"sep": ";", "decimal": ","}], ids=["points", "commas"])
def test_a_total_is_known_by_its_arithmetic(saved, kind, style):
    n_rows, with_totals = TOTALS[kind]
    frame = read_table(saved(pd.concat(with_totals(firms(n_rows))).to_csv(index=False, **style)))
    assert frame["spend"].tolist() == firms(n_rows)["spend"].tolist()


def test_a_total_of_a_few_round_amounts_is_known(saved):
    amounts = [100, 250, 400, 150, 900, 300, 500, 200, 350, 600]
    lines = [f"Firm {row},{amount}" for row, amount in enumerate(amounts)]
    assert read_table(saved("\n".join(["name,spend", *lines, "合計,3750"])))["spend"].tolist() == amounts


def test_data_is_not_taken_for_a_total():
    rng = np.random.default_rng(0)
    for n_rows in [3, 4, 6, 12, 50, 400] * 20:
        counts = [rng.poisson(mean, n_rows) for mean in (0.3, 1, 5)]
        others = [rng.normal(size=n_rows).round(1), rng.lognormal(3, 2, n_rows).round(), rng.choice([-1, 1], n_rows)]
        steps = [np.arange(n_rows), 10_000 * (1 + np.arange(n_rows) % 3), np.where(np.arange(n_rows) % 2, 0, 99_999)]
        assert layout._sums_among([column.astype(float) for column in counts + others + steps]) == []
