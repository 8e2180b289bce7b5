import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from winnable.data.experiment import check_experiment
from winnable.data.schema import Feature, Schema
from winnable.errors import InputError
from winnable.io import census, open_table, read_table, survey

AGES = [str(age) for age in range(20, 60)]


def values(column):
    return [None if pd.isna(value) else value for value in column]


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        (["$1,234.50", "$7", "-$3.25", "$-4", "$ -"], [1234.5, 7, -3.25, -4, 0]),
        (["1.234,5 €", "1.234 €", "0,5 €"], [1234.5, 1234, 0.5]),
        (["1\u00a0234,5", "12 345"], [1234.5, 12345]),
        (["CHF 1'234.50", "CHF 1’000"], [1234.5, 1000]),
        (["1,234,567", "1,234", "12,34,567"], [1234567, 1234, 1234567]),
        (["(12.5)", "($3)", "$(4)", "5-", "−6", "+7"], [-12.5, -3, -4, -5, -6, 7]),
        (["7.3%", "100 %", "0"], [0.073, 1, 0]),
        (["1e3", "2.5E-2", ".5", "1."], [1000, 0.025, 0.5, 1]),
        (["1,5E3", ",5"], [1500, 0.5]),
        (["1", "NA", "n/a", "null", "-", "", " ", "#N/A", "nan"], [1, *[None] * 8]),
        (["1", "#NAME?", "#WERT!", "#¡DIV/0!", "#NV"], [1, *[None] * 4]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["TRUE", "false", "", "NA"], [True, False, None, None]),
        ([*AGES, "05"], [*range(20, 60), 5]),
    ],
)
def test_numbers_in_any_spelling(column_file, typed, expected):
    column = read_table(column_file(typed))["x"]
    assert pd.api.types.is_numeric_dtype(column)
    assert values(column) == expected


@pytest.mark.parametrize(
    "typed",
    [
        ["1", "2", "3", "4+"],
        ["1", "2", "3"] * 200 + ["4+"],
        ["1) $0 - $100", "2) $100 - $200"],
        ["NA", "EU", "None"],
        ["007", "7"],
        ["1234567890123456789", "1234567890123456788"],
        ["1", "2", "A", "B"],
        ["1.2.10", "1.3.11"],
        ["Yes", "No"],
        [f"{row}A" for row in range(30)],
    ],
)
def test_labels_and_codes_stay_as_typed(column_file, typed):
    column = read_table(column_file(typed))["x"]
    assert column.dtype == "category"
    assert values(column) == typed


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ([*AGES, "unknown"], "'unknown' on line 42 of table.csv, which is not a number"),
        (AGES + ["unknown"] * 100, "'unknown' on line 42"),
        (["0", "1"] * 5 + ["oops"], "'oops' on line 12"),
        ([*AGES, "yes"], "'yes' on line 42"),
        ([*AGES, "inf"], "'inf' on line 42"),
        ([*AGES, "<18"], "'<18' on line 42"),
        ([f"{age} kg" for age in AGES], "'20 kg' on line 2"),
        (["1,234", "2,500"], "'1,234' on line 2 .* decimal="),
        (["1.5", "2.5", "3,5"], "'3,5' on line 4 .* '1.5'"),
        (["$5", "€6"], "one currency"),
        (["5%", "6"], "percentages"),
        (["03/04/2025", "05/06/2025"], "'03/04/2025' on line 2 .* date_order to dmy or mdy"),
        (["25-03-14", "24-01-15"], "date_order to dmy or ymd"),
        (["13/04/2025", "04/13/2025"], "one order"),
        (["2025-01-01", "2025-01-02", "2025-02-30"], "'2025-02-30' on line 4 .* not a date"),
        (["2025-01-01 08:30 IST"], "on line 2 .* one time zone"),
        (["2025-01-01"] * 9 + ["soon"], "'soon' on line 11"),
    ],
)
def test_doubt_is_a_message_that_stops_only_its_own_column(column_file, typed, message):
    with open_table(column_file(typed)) as table:
        assert table.facts()["x"].kind != "category"
        assert len(table.read(["row"])) == len(typed)
        with pytest.raises(InputError, match=f"Column 'x' has .*{message}"):
            table.read()


def test_options_and_other_columns_settle_doubt(saved, column_file):
    assert read_table(column_file(["1,234"]), decimal=",")["x"][0] == 1.234
    assert read_table(column_file(["1,234"]), decimal="point")["x"][0] == 1234
    assert read_table(column_file(["03/04/2025"]), date_order="mdy")["x"][0] == pd.Timestamp("2025-03-04")
    assert values(read_table(column_file([*AGES, "old"]), categories=["X"])["x"]) == [*AGES, "old"]
    assert read_table(saved("x;y\n1.234;0,5\n"))["x"][0] == 1234
    assert read_table(saved('x,y\n"1,234",0.5\n'))["x"][0] == 1234
    assert read_table(saved("x,y\n03/04/2025,31/01/2025\n"))["x"][0] == pd.Timestamp("2025-04-03")
    with pytest.raises(InputError, match="decimal="):
        read_table(column_file(["1.234"], ";"))
    with pytest.raises(InputError, match="no number if decimal"):
        read_table(column_file(["1.5"]), decimal=",")
    with pytest.raises(InputError, match="no date if date_order"):
        read_table(column_file(["31/01/2025"]), date_order="mdy")


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        *((text, "2025-03-14") for text in ["2025/3/14", "14/03/2025", "3/14/2025", "3/14/25", "14-Mar-25"]),
        *((text, "2025-03-14") for text in ["14 March 2025", "Mar 14, 2025", "Friday, March 14th, 2025"]),
        ("03.04.2025", "2025-04-03"),
        ("14/03/65", "1965-03-14"),
        ("3/14/2025 12:05 AM", "2025-03-14 00:05"),
        ("3/14/2025 1:05:09 pm", "2025-03-14 13:05:09"),
        ("2025-03-14T10:00:00.123456789+02:00", "2025-03-14 08:00:00.123456"),
        ("2025-03-14T10:00:00Z", "2025-03-14 10:00"),
        *((text, "2025-03-14") for text in ["14MAR2025", "14mar25", "2025年3月14日", "2025년 3월 14일"]),
        *((text, "2025-03-14 08:30") for text in ["14Mar2025:08:30:00", "14-MAR-25 08.30.00.000000 AM"]),
        *((text, "2025-03-14 13:30") for text in ["3/14/2025 8:30 am EST", "Fri Mar 14 14:30:00 CET 2025"]),
        ("9999-12-31", "9999-12-31"),
    ],
)
def test_dates_in_any_spelling(column_file, typed, expected):
    assert values(read_table(column_file([typed, "", "n/a"]))["x"]) == [pd.Timestamp(expected), None, None]


@pytest.mark.parametrize("order", [1, -1])
def test_spellings_of_a_label_become_the_commonest_whatever_the_order(column_file, order):
    typed = ["CONTROL", "control ", "Control", "Mail", "mail", "mail", "Mail.", "cafe\u0301", "café"][::order]
    frame = read_table(column_file(typed))
    assert values(frame["x"])[::order] == ["Control"] * 3 + ["mail"] * 4 + ["café"] * 2
    assert "'CONTROL' as 'Control'" in frame.attrs["notes"][0]


def test_roles_override_what_a_column_looks_like(saved):
    text = "arm,dose,unit,n,bought\nNA,1.0,aB,007,Yes\nNone,0.0,Ab,7,no\n1,1,aB,8,Y\n"
    with open_table(saved(text)) as table:
        frame = table.read([], labels=["arm", "dose"], ids=["unit"], numbers=["n", "bought"])
        assert values(table.read([], ids=["n"])["n"]) == ["007", "7", "8"]
        with pytest.raises(InputError, match="'aB' on line 2"):
            table.read([], numbers=["unit"])
    assert frame.to_dict("list") == {
        "arm": ["NA", "None", "1"],
        "dose": ["1", "0", "1"],
        "unit": ["aB", "Ab", "aB"],
        "n": [7, 7, 8],
        "bought": [1, 0, 1],
    }


def test_a_typed_frame_makes_an_experiment(saved):
    rows = [f"{row},{'Control' if row % 2 else 'None'},{'Yes' if row % 3 else 'NO'},{row // 2}" for row in range(30)]
    with open_table(saved("\n".join(["x,arm,bought,school", *rows]))) as table:
        frame = table.read(labels=["arm"], ids=["school"])
    experiment = check_experiment(frame[["x"]], frame.bought, treatment=frame.arm, control="control", unit=frame.school)
    assert experiment.arms.labels == ("Control", "None")


def test_a_schema_gives_the_kinds_and_spellings_that_the_model_knows(saved):
    schema = Schema(
        (
            Feature("Post_code", "category", ("007", "7", "1.0", "A1")),
            Feature("city", "category", ("Paris", "paris", "Rome"), has_missing=True),
            Feature("member", "category", ("Yes", "No")),
            Feature("flag", "number"),
            Feature("left", "date"),
        )
    )
    text = "junk,post code,CITY,member,flag,left\n?,007,paris,TRUE,yes,\n?,7,ROME ,0,no,\n?,1.0,NA,y,,\n?,1,Oslo,,1,\n"
    with open_table(saved(text)) as table:
        frame = table.read(schema=schema)
        with pytest.raises(InputError, match="'age', needed for the model's features"):
            table.read(schema=Schema((Feature("age", "number"),)))
    assert list(frame) == schema.names
    assert values(frame["Post_code"]) == ["007", "7", "1.0", "1.0"]
    assert values(frame["city"]) == ["paris", "Rome", None, "Oslo"]
    assert values(frame["member"]) == ["Yes", "No", "Yes", None]
    assert values(frame["flag"]) == [1, 0, None, 1]
    assert np.isnan(schema.encode(frame).columns[4]).all()


def test_names_resolve_exactly_then_loosely_then_with_a_hint(saved):
    with open_table(saved("Spend,age,AGE\n1,2,3\n")) as table:
        assert [table.resolve(" spend"), table.resolve("AGE")] == ["Spend", "AGE"]
        with pytest.raises(InputError, match="any of the columns 'age', 'AGE'"):
            table.resolve("Age")
        with pytest.raises(InputError, match="Did you mean 'Spend'"):
            table.resolve("spnd")


def test_the_last_row_decides_for_every_batch(saved, small_batches):
    rows = ["1.234;1;03/04/2025;a"] * 9 + ["1,5;4+;31/01/2025;b"]
    with open_table(saved("\n".join(["n;band;d;c", *rows]))) as table:
        frames = list(table.frames())
        pd.testing.assert_frame_equal(pd.concat(frames, ignore_index=True), table.read())
    assert len(frames) > 1
    assert frames[0].iloc[0].tolist() == [1234, "1", pd.Timestamp("2025-04-03"), "a"]


def test_dates_that_lost_their_format_are_pointed_out(column_file):
    assert "44741 is 2022-06-29" in read_table(column_file(["44741", "", "45000"])).attrs["notes"][0]
    assert read_table(column_file(["44741", "", "65000"])).attrs["notes"] == []


def test_facts(saved):
    with open_table(saved("id,n,x\n001,5,1.5\n002,NA,2\n003,5,\n")) as table:
        facts = [tuple(vars(fact).values()) for fact in table.facts().values()]
    assert facts == [
        ("id", "category", 3, 0, True, True),
        ("n", "number", 1, 1, True, False),
        ("x", "number", 2, 1, False, False),
    ]


def test_columns_with_too_many_values_to_count(saved, small_batches, monkeypatch):
    monkeypatch.setattr(survey, "MAX_CATEGORIES", 20)
    cells = [
        (10**18 + row, row % 50 / 4 if row % 9 else "NA", "none yet" if row > 40 else row, "" if row < 8 else f"k{row}")
        for row in range(120)
    ]
    rows = [",".join(map(str, row)) for row in cells]
    with open_table(saved("\n".join(["id,x,messy,key", *rows]))) as table:
        facts, frame = table.facts(), table.read(["id", "x", "key"])
        with pytest.raises(InputError, match="'none yet' on line 43"):
            table.read(["messy"])
    assert (facts["id"].n_distinct, facts["key"].n_distinct, facts["x"].n_blank) == (120, 112, 14)
    assert values(frame["id"]) == [str(10**18 + row) for row in range(120)]
    assert values(frame["x"]) == [None if row % 9 == 0 else row % 50 / 4 for row in range(120)]
    assert values(frame["key"]) == [None if row < 8 else f"k{row}" for row in range(120)]


def test_the_count_of_very_many_ids_is_within_two_percent(tmp_path, monkeypatch):
    monkeypatch.setattr(census, "_MOST_HASHES", 100_000)
    pq.write_table(pa.table({"id": np.arange(400_000) // 2}), tmp_path / "t.parquet")
    with open_table(tmp_path / "t.parquet") as table:
        assert table.facts()["id"].n_distinct == pytest.approx(200_000, rel=0.02)


def test_parquet_types(tmp_path):
    columns = {
        "single": (pa.array([0.5, None], pa.float32()), 0.5),
        "whole": (pa.array([3, None], pa.uint8()), 3),
        "money": (pa.array([Decimal("0.07"), None]), 0.07),
        "flag": (pa.array([True, None]), True),
        "day": (pa.array([dt.date(2025, 1, 2), None]), pd.Timestamp("2025-01-02")),
        "zoned": (pa.array([pd.Timestamp("2025-01-02 01:00", tz="Etc/GMT-1"), None]), pd.Timestamp("2025-01-02")),
        "wait": (pa.array([dt.timedelta(hours=36), None]), 1.5),
        "level": (pa.array(["1", None]).dictionary_encode(), "1"),
        "text": (pa.array(["a", None], pa.large_string()), "a"),
        "clock": (pa.array([dt.time(9, 30), None], pa.time32("ms")), "09:30:00.000"),
        "nothing": (pa.nulls(2), None),
    }
    arrays = {name: array for name, (array, _) in columns.items()}
    pq.write_table(pa.table({**arrays, "list": [[1], [2]]}), tmp_path / "t.parquet")
    with open_table(tmp_path / "t.parquet") as table:
        frame = table.read(columns)
        assert [table.facts()[name].n_blank for name in columns] == [1] * 10 + [2]
        assert table.read([], labels=columns).iloc[0, :4].tolist() == ["0.5", "3", "0.07", "true"]
        with pytest.raises(InputError, match="'list' holds list"):
            table.read()
        with pytest.raises(InputError, match="should hold numbers, but holds dates"):
            table.read([], numbers=["day"])
    assert frame["single"].dtype == np.float32
    assert {name: values(frame[name]) for name in frame} == {
        name: [first, None] for name, (_, first) in columns.items()
    }
