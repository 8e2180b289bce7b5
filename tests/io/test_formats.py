import datetime as dt
import gzip
import zipfile
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from winnable.errors import InputError
from winnable.io import open_table, read_table

LINES = '{"id": "007", "x": 1, "day": "03-04-2025", "tags": [1]}\n\n'
LINES += '{"x": 2.5, "id": "8", "day": "13-04-2025", "on": true}\n'
TRIAL = pd.DataFrame({"arm": [0.0, 1, 1], "age": [30, np.nan, 99], "seen": [dt.date(2025, 1, 31)] * 3})
LABELS = {"arm": {0: "Placebo", 1: "10"}, "age": {99: "Refused"}}


def as_lists(frame):
    return {name: [None if pd.isna(value) else value for value in frame[name]] for name in frame}


def zipped(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.jsonl", LINES),
        ("t.txt", LINES.encode("utf-16")),
        ("t.ndjson", LINES.encode("utf-8-sig")),
        ("t.jsonl.gz", gzip.compress(LINES.encode())),
        ("t.json", "[" + LINES.replace("\n\n", ",") + "]"),
    ],
    ids=["plain", "UTF-16", "BOM", "gzip", "list"],
)
def test_json_rows_are_matched_by_key_and_their_text_is_judged_as_in_csv(saved, name, content):
    assert as_lists(read_table(saved(content, name))) == {
        "id": ["007", "8"],
        "x": [1, 2.5],
        "day": [pd.Timestamp("2025-04-03"), pd.Timestamp("2025-04-13")],
        "tags": ["[1]", None],
        "on": [None, True],
    }


def test_json_keeps_long_ids_and_keys_that_come_late(saved):
    frame = read_table(saved('{"id": 12345678901234567890, "x": 1}\n' * 30_000 + '{"x": "n/a", "late": 5}', "t.jsonl"))
    assert as_lists(frame.iloc[-2:]) == {"id": ["12345678901234567890", None], "x": [1, None], "late": [None, 5]}


def test_faulty_json_is_named_by_its_line(saved):
    with pytest.raises(InputError, match="line 3 is"):
        read_table(saved('{"a": 1}\n\n{"a": \n{"a": 2}\n', "t.jsonl"))


def test_a_zip_gives_its_tables_and_leaves_the_rest(tmp_path):
    files = {"d/b10.csv": "x,y\n3,4\n", "d/b2.csv": "x;y\n1;2\n", "README.txt": "Hello", "__MACOSX/d/._b2.csv": "\0"}
    assert as_lists(read_table(zipped(tmp_path / "t.zip", files))) == {"x": [1, 3], "y": [2, 4]}
    pd.DataFrame({"x": [5]}).to_excel(tmp_path / "t.xlsx", index=False)
    book = zipped(tmp_path / "book.zip", {"t.xlsx": (tmp_path / "t.xlsx").read_bytes()})
    assert as_lists(read_table(book)) == as_lists(read_table(tmp_path)) == {"x": [5]}
    with pytest.raises(InputError, match="holds no CSV"):
        read_table(zipped(tmp_path / "t.zip", {"photo.png": "x"}))


@pytest.mark.parametrize("name", ["t.dta", "t.sav", "t.zsav"])
def test_value_labels_become_categories_where_every_value_has_one(tmp_path, name):
    write = pyreadstat.write_dta if name == "t.dta" else pyreadstat.write_sav
    write(TRIAL, tmp_path / name, variable_value_labels=LABELS, **{"compress": True} if name == "t.zsav" else {})
    frame = read_table(tmp_path / name)
    assert as_lists(frame) == {
        "arm": ["Placebo", "10", "10"],
        "age": [30, None, 99],
        "seen": [pd.Timestamp("2025-01-31")] * 3,
    }
    assert "99 = Refused" in frame.attrs["notes"][0]


def test_stata_as_pandas_writes_it(tmp_path):
    pd.DataFrame({"arm": pd.Categorical(["Café", None, "Thé"])}).to_stata(
        tmp_path / "t.dta", write_index=False, version=118
    )
    assert as_lists(read_table(tmp_path / "t.dta")) == {"arm": ["Café", None, "Thé"]}


def test_values_that_spss_declares_missing_are_blank(tmp_path):
    pyreadstat.write_sav(TRIAL, tmp_path / "t.sav", variable_value_labels=LABELS, missing_ranges={"age": [99]})
    frame = read_table(tmp_path / "t.sav")
    assert (as_lists(frame)["age"], frame.attrs["notes"]) == ([30, None, None], [])


def test_sas_takes_its_labels_from_the_catalog_beside_it(tmp_path, monkeypatch):
    pyreadstat.write_xport(TRIAL, tmp_path / "t.xpt", variable_format={"arm": "ARMF8."})
    assert as_lists(read_table(tmp_path / "t.xpt"))["arm"] == [0, 1, 1]
    # Only SAS itself writes catalogs.
    (tmp_path / "formats.sas7bcat").touch()
    monkeypatch.setattr(
        pyreadstat, "read_sas7bcat", lambda *_, **__: ({}, SimpleNamespace(value_labels={"ARMF": LABELS["arm"]}))
    )
    with open_table(tmp_path / "t.xpt") as table:
        assert as_lists(table.read(["arm", "seen"])) == {
            "arm": ["Placebo", "10", "10"],
            "seen": [pd.Timestamp("2025-01-31")] * 3,
        }


@pytest.mark.parametrize("name", ["t.dta", "t.sav", "t.por", "t.sas7bdat", "t.xpt"])
def test_a_damaged_statistical_file_is_refused(saved, name):
    with pytest.raises(InputError, match="cannot be read"):
        read_table(saved(bytes(range(200)), name))
