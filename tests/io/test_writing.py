import csv
import datetime as dt
import gzip
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from winnable.errors import InputError
from winnable.io import check_output, open_table, write_table, writing

TYPED = 'id,long,n,x,money,note\n00123,12345678901234567890,1,1.50,"$1,200.00", as  typed \n00124,2,,-2,$3,"a ""b"""\n'


def copy(source, target, **options):
    with open_table(source) as table:
        batches = ((rows, {"uplift": np.full(len(rows), 0.25)}) for rows, _ in table.batches([]))
        return write_table(target, batches, **options)


def csv_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_csv_keeps_every_value_as_typed(saved, tmp_path):
    header, *rows = TYPED.splitlines()
    expected = "".join([f"{header},uplift\n", *(f"{row},0.25\n" for row in rows)]).encode()
    assert copy(saved(TYPED), tmp_path / "out.csv").n_rows == 2
    copy(saved(TYPED), tmp_path / "out.csv.gz")
    assert (tmp_path / "out.csv").read_bytes() == gzip.decompress((tmp_path / "out.csv.gz").read_bytes()) == expected


def test_a_semicolon_file_comes_back_in_its_own_dialect(saved, tmp_path):
    copy(saved("city;x\nZürich;1,5\n", encoding="cp1252"), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes() == "city;x;uplift\nZürich;1,5;0,25\n".encode("utf-8-sig")


def test_plain_numbers_become_numbers_in_parquet_and_all_else_stays_text(saved, tmp_path):
    copy(saved(TYPED), tmp_path / "out.parquet")
    written = pq.read_table(tmp_path / "out.parquet")
    assert written.slice(0, 1).to_pylist() == [
        {"id": "00123", "long": "12345678901234567890", "n": 1, "x": 1.5, "money": "$1,200.00"}
        | {"note": " as  typed ", "uplift": 0.25}
    ]
    assert written["n"].type == pa.int64()


def test_a_late_code_keeps_its_whole_column_text(column_file, tmp_path, small_batches):
    copy(column_file([*range(9), "007"]), tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet")["x"].to_pylist() == [*map(str, range(9)), "007"]


def test_parquet_types_stay_exact_and_go_into_every_format(tmp_path):
    table = pa.table(
        {
            "id": [2**62 + 1],
            "single": pa.array([0.1], pa.float32()),
            "money": [Decimal("1.10")],
            "digits": ["12"],
            "level": pa.array(["a"]).dictionary_encode(),
            "when": [dt.datetime(2025, 1, 2, 3, 4, 5)],
            "list": [[1, 2]],
            "flag": [True],
        }
    )
    pq.write_table(table, tmp_path / "in.parquet")
    for extension in ("parquet", "csv", "xlsx"):
        copy(tmp_path / "in.parquet", tmp_path / f"out.{extension}")
    assert pq.read_table(tmp_path / "out.parquet").drop(["uplift"]).equals(pq.read_table(tmp_path / "in.parquet"))
    long = str(2**62 + 1)
    as_text = [long, "0.1", "1.10", "12", "a", "2025-01-02 03:04:05", "[1, 2]", "true", "0.25"]
    assert csv_rows(tmp_path / "out.csv")[1] == as_text
    cells = list(openpyxl.load_workbook(tmp_path / "out.xlsx").active.values)[1]
    assert cells == (long, 0.1, 1.1, "12", "a", dt.datetime(2025, 1, 2, 3, 4, 5), "[1, 2]", True, 0.25)


def test_formulas_get_an_apostrophe_but_numbers_and_phones_do_not(tmp_path):
    formulas = ["=1+1", "=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1"]
    harmless = ["-5", "-1,234.50", "-$3", "-5%", "+44 20 7946 0958", "+1 (555) 010-9999", "-", "a=b", "O'Brien"]
    batch = (pd.DataFrame({"=name": formulas + harmless}), {})
    written = write_table(tmp_path / "safe.csv", [batch])
    assert [row[0] for row in csv_rows(written.path)] == ["'=name", *(f"'{text}" for text in formulas), *harmless]
    assert written.n_escaped == 8
    assert "8 cells" in written.notes[0]
    written = write_table(tmp_path / "verbatim.csv", [batch], verbatim=True)
    assert [row[0] for row in csv_rows(written.path)] == ["=name", *formulas, *harmless]
    assert written.notes == []


def test_a_workbook_has_text_cells_for_text(column_file, tmp_path):
    texts = ["=1+1", "{=A1}", "00123", "http://example.org", "<r>a</r>"]
    copy(column_file(texts), tmp_path / "out.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert [(cell.value, cell.data_type) for cell in sheet["B"][1:]] == [(text, "s") for text in texts]
    assert [cell.value for cell in sheet["A"][1:]] == [0, 1, 2, 3, 4]


def test_added_labels_and_blanks(tmp_path):
    batches = [
        (pd.DataFrame({"a": [1]}), {"action": np.array([None]), "u": [np.nan]}),
        (pd.DataFrame({"a": [2, 3]}), {"action": pd.Categorical([1, "mail"]), "u": [0.5, 1.0]}),
    ]
    write_table(tmp_path / "out.parquet", batches)
    expected = {"a": [1, 2, 3], "action": [None, "1", "mail"], "u": [None, 0.5, 1.0]}
    assert pq.read_table(tmp_path / "out.parquet").to_pydict() == expected


def test_refusals_come_before_the_work(saved, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_MOST_ROWS", 1)
    with open_table(saved("Uplift,b\n1,2\n3,4\n")) as table:
        check_output("out.CSV", table, ["action"])
        for path, added, message in [("out.json", [], "End it with"), ("out.xlsx", [], "at most 1 rows")]:
            with pytest.raises(InputError, match=message):
                check_output(path, table, added)
        with pytest.raises(InputError, match="already has a column 'Uplift'"):
            check_output("out.csv", table, ["uplift"])
    with pytest.raises(InputError, match="already has a column"):
        copy(tmp_path / "table.csv", tmp_path / "out.csv")


@pytest.mark.parametrize("extension", ["csv", "parquet", "xlsx"])
def test_an_interrupted_write_leaves_the_earlier_file(saved, tmp_path, extension):
    def batches():
        yield pd.DataFrame({"a": [1]}), {}
        raise KeyboardInterrupt

    path = saved("earlier", f"out.{extension}")
    with pytest.raises(KeyboardInterrupt):
        write_table(path, batches())
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "earlier")]
