import bz2
import datetime as dt
import errno
import gzip
import lzma

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from winnable.errors import InputError
from winnable.io import ReadOptions, open_table, read_table
from winnable.io.text import DelimitedPart
from winnable.limits import MAX_CELL_CHARACTERS, MAX_COLUMNS

CLEAN = "id,city,spend,joined\n007,Zürich,1234.5,2025-01-31\n008,£ town,,2025-02-01\n009,NA,-2.25,\n"
EXPECTED = {
    "id": ["007", "008", "009"],
    "city": ["Zürich", "£ town", "NA"],
    "spend": [1234.5, None, -2.25],
    "joined": [pd.Timestamp("2025-01-31"), pd.Timestamp("2025-02-01"), None],
}
ROWS = [list(EXPECTED), *zip(*EXPECTED.values(), strict=True)]


def as_lists(frame):
    return {name: [None if pd.isna(value) else value for value in frame[name]] for name in frame}


def save_workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


SPELLINGS = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.rstrip(),
    "BOM": CLEAN.encode("utf-8-sig"),
    "BOM and a quoted name": CLEAN.replace("id", '"id"').encode("utf-8-sig"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "UTF-16 tabs": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip of Windows-1252": gzip.compress(CLEAN.encode("cp1252")),
    "empty rows": CLEAN.replace("\n", "\n\n  \n,,,\n,\n"),
    "title": "Spring campaign\n\n" + CLEAN,
    "padded title": "Spring campaign,,,\n,,,\nExported:,2025-03-01,,\n" + CLEAN,
    "title with commas and quotes": '"Spring" campaign, north, final\n' + CLEAN,
    "code fence": f"```csv\n{CLEAN}```\n",
    "notes below": CLEAN + "\nConfidential\nDo not forward,,,\n",
    "source below": CLEAN + "Source: CRM,,,\n",
    "count below": CLEAN + "(3 rows affected)\n",
    "padded with NUL": CLEAN.replace("Zürich", "Zürich\0\0"),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "big-endian UTF-16": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "stray spaces": CLEAN.replace(",", " , "),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "trailing delimiter in the names only": CLEAN.replace("\n", ",\n", 1),
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_layout_gives_the_clean_table(saved, spelling):
    assert as_lists(read_table(saved(SPELLINGS[spelling]))) == EXPECTED


def test_notes_say_what_was_skipped(saved):
    notes = read_table(saved("Title\na,b\n1,2\n,\n3,4\n")).attrs["notes"]
    assert notes == ["Skipped 1 line above the column names in table.csv.", "Skipped 1 empty row in table.csv."]


def test_an_accent_far_into_a_file_decides_its_encoding(saved, monkeypatch):
    monkeypatch.setattr("winnable.io.text._PIECE_BYTES", 64)
    assert read_table(saved("a,b\n" + "1,x\n" * 100 + "2,£5 café\n", encoding="cp1252"))["b"].iloc[-1] == "£5 café"


@pytest.mark.parametrize("word", ["é", "£", "Müller", "€5", "don’t", "ñ x"])
@pytest.mark.parametrize("padding", ["", "z"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_tiny_files_are_not_mistaken_for_another_encoding(saved, word, padding, encoding):
    frame = read_table(saved(f"a{padding},b\n1,{word}\n", encoding=encoding), categories="b")
    assert frame["b"].tolist() == [word]


@pytest.mark.parametrize(("encoding", "name"), [("utf-16", "UTF-16"), ("cp1252", "Windows-1252"), ("utf-8", None)])
def test_text_of_many_pieces_is_read_like_a_small_file_and_names_its_encoding(saved, monkeypatch, encoding, name):
    monkeypatch.setattr("winnable.io.text._PIECE_BYTES", 16)
    towns = ["x" * row + ("ñé€" if encoding == "cp1252" else "上😀é") for row in range(40)]
    frame = read_table(saved("\r\n".join(["n,town", *(f"1,{town}" for town in towns)]), encoding=encoding))
    assert frame["town"].tolist() == towns
    assert [note.split(". ")[0].rstrip(".") for note in frame.attrs["notes"]] == [
        f"Read table.csv in the encoding {name}"
    ] * bool(name)


def test_utf16_of_five_mebibytes(saved):
    frame = read_table(saved("n\ttown\n" + "1\tMünchen und Umgebung\n" * 120_000, encoding="utf-16"))
    assert frame["town"].value_counts().to_dict() == {"München und Umgebung": 120_000}


def test_two_encodings_in_one_file_are_refused_however_far_apart(saved, monkeypatch):
    monkeypatch.setattr("winnable.io.text._PIECE_BYTES", 16)
    with pytest.raises(InputError, match="Line 53 "):
        read_table(saved("a,b\n1,Köln\n".encode() + b"2,x\n" * 50 + "3,Köln\n".encode("cp1252")))


def test_a_row_of_units_is_skipped_but_a_row_of_blanks_is_data(saved):
    assert as_lists(read_table(saved("id,age,spend\n,(years),€\nA,30,5\nB,40,6\n")))["age"] == [30, 40]
    assert as_lists(read_table(saved("age,spend\nNA,NA\n30,5\n40,6\n")))["age"] == [None, 30, 40]


@pytest.mark.parametrize("last", ["Acme and Sons Ltd,,", "\nFirm 3,,"])
def test_a_last_customer_with_nothing_but_a_name_is_kept(saved, last):
    assert len(read_table(saved(f"name,x,y\nFirm 1,1,2\nFirm 2,3,4\n{last}\n"))) == 3


def test_a_job_parses_its_file_once(saved, monkeypatch):
    calls, parse = [], DelimitedPart.parse
    monkeypatch.setattr(DelimitedPart, "parse", lambda part: calls.append(part) or parse(part))
    with open_table(saved(CLEAN)) as table:
        assert len(table.facts()) == len(table.read().columns) == len(next(table.batches())[1].columns) == 4
    assert len(calls) == 1


def test_a_full_temporary_folder_is_named(saved, monkeypatch):
    def no_room(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(pa.ipc, "new_file", no_room)
    with pytest.raises(InputError, match="TMPDIR"):
        read_table(saved(CLEAN))


def test_options_name_the_encoding_the_delimiter_and_the_header(saved):
    path = saved("a b\nc d\nŁódź 2\n", encoding="cp1250")
    assert as_lists(read_table(path, encoding="cp1250", delimiter=" ", header_row=2)) == {"c": ["Łódź"], "d": [2]}


def test_quoted_cells_keep_delimiters_quotes_and_line_ends(saved):
    with open_table(saved('a,b\n1,"x, ""y""\nz"\n2,5" screen\n')) as table:
        assert next(table.batches([]))[0].cells["b"].to_pylist() == ['x, "y"\nz', '5" screen']


def test_a_single_column_and_unnamed_row_labels(saved):
    assert as_lists(read_table(saved("x\n1.5\n2\n"))) == {"x": [1.5, 2]}
    assert as_lists(read_table(saved(",x,y\n0,5,1\n1,5,2\n"))) == {"Unnamed: 0": [0, 1], "x": [5, 5], "y": [1, 2]}


def test_odd_paths_and_names_stay_text(saved):
    saved("a,b\n9,9\n", "it's 1/k=v/t.csv")
    path = saved('"a\'); --","b""c"\n1,2\n', "it's [1]/k=v/t.csv")
    assert as_lists(read_table(path)) == {"a'); --": [1], 'b"c': [2]}


FAULTS = {
    "empty": ("", "is empty"),
    "blank lines": ("\n \n", "is empty"),
    "names only": ("a,b\n", "no rows"),
    "repeated name": ("a,b,a\n1,2,3\n", "More than one column .* 'a'"),
    "nameless column": ("a,,c\n1,2,3\n", "Column 2 .* no name, but holds '2' on line 2"),
    "no names": ("1,north,0.5\n2,south,0.7\n", "Line 1 .* looks like data"),
    "short row": ("a,b,c\n1,2,3\n\n4,5\n6,7,8\n", "Line 4 .* 2 cells"),
    "long row": ("a,b\n1,2\n3,4,5\n6,7\n", "Line 3 .* 3 cells"),
    "late long row": ("a,b\n" + "1,2\n" * 9000 + "3,4,5\n", "Line 9002 .* 3 cells"),
    "too few names": ("a,b\n1,2,3\n4,5,6\n", "Line 2 .* 3 cells"),
    "far too few names": ("a,b\nx,p,q,r,s\ny,p,q,r,t\nz,p,q,s,t\n", "header_row"),
    "unclosed quote": ('a,b\n1,x\n2,"y\n3,z\n', "Line 3 .* quote"),
    "stray quote in the names": ('"a" x,b\n1,2\n3,"4"\n5,6\n', "Line 1 .* quote"),
    "two stray quotes": ('a,b,c\n1,"x,1\n2,y,2\n3,z",3\n', "line 2 .* until line 4"),
    "cut-off last row": ("name,x,y\nFirm 1,2,3\nFirm 2", "Line 3 .* 1 cell"),
    "broken UTF-8": ("a,b\n1,Köln\n2,Köln\n".encode() + b"3,K\xc3\n4,x\n", "Line 4 .* cut off"),
    "broken UTF-16": ("a,b\n1,2\n".encode("utf-16")[:-1], "Line 2 .* cut off"),
    "SQLite": (b"SQLite format 3\0\x90", "sqlite:///.*#customers"),
    "binary": (bytes(range(256)) * 9, "not a table of text"),
    "cut-off gzip": (gzip.compress(CLEAN.encode() * 50)[:-20], "cut off"),
    "cut-off Parquet": (b"PAR1" + bytes(50), "cut off"),
    "cut-off workbook": (b"PK\x03\x04" + bytes(50), "damaged"),
    "too wide": (",".join(f"c{index}" for index in range(MAX_COLUMNS + 1)), "10,001 columns"),
    "long cell": ("a,b\n1," + "x" * (MAX_CELL_CHARACTERS + 1), "limit of 100,000"),
    "very long cell": ("a,b\n1," + "x" * 3_000_000, "limit of 100,000"),
    "totals": ("id,x\nA1,2\nA2,3\nTotal,5\n", "'Total' on line 4 .* totals"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_file_is_refused_with_its_cause(saved, fault):
    content, message = FAULTS[fault]
    with pytest.raises(InputError, match=message):
        read_table(saved(content))


def test_a_label_called_total_is_no_row_of_totals(saved):
    assert len(read_table(saved("brand,x\nTotal,2\nShell,3\nTotal,5\n"))) == 3


def test_missing_files_and_bad_options_are_refused(tmp_path, saved):
    with pytest.raises(InputError, match="There is no file"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="holds no CSV"):
        read_table(tmp_path)
    with pytest.raises(InputError, match="not a workbook"):
        read_table(saved(CLEAN), sheet="Data")
    with pytest.raises(InputError, match="not text in ascii"):
        read_table(saved(CLEAN), encoding="ascii")
    for setting in ("encoding", "decimal", "date_order", "delimiter", "header_row"):
        with pytest.raises(InputError, match=setting) as caught:
            ReadOptions(**{setting: "wrong"})
        assert f"--{setting.replace('_', '-')}" in caught.value.for_command_line


def test_every_pass_meets_the_same_rows_or_stops(saved, tmp_path):
    with open_table(saved("a,b\n1,2\n")) as table:
        assert table.n_rows == 1
        saved("a,b\n5,6\n3,4\n")
        assert as_lists(table.read()) == {"a": [1], "b": [2]}
    pq.write_table(pa.table({"a": [1]}), tmp_path / "t.parquet")
    with open_table(tmp_path / "t.parquet") as table:
        pq.write_table(pa.table({"a": [1, 2]}), tmp_path / "t.parquet")
        with pytest.raises(InputError, match="changed"):
            table.read()


def test_a_workbook_with_a_title_and_notes_gives_the_clean_table(tmp_path):
    data = [["Spring campaign"], [], *([None, *row] for row in ROWS[:2]), [], *([None, *row] for row in ROWS[2:])]
    assert as_lists(read_table(save_workbook(tmp_path / "t.xlsx", Notes=[["Read me"]], Data=data))) == EXPECTED


def test_two_tables_in_a_workbook_need_a_choice(tmp_path):
    path = save_workbook(tmp_path / "t.xlsx", March=ROWS, April=[["a", "b"], [1, 2]])
    with pytest.raises(InputError, match=r"'March', 'April'.*sheet="):
        read_table(path)
    with pytest.raises(InputError, match="no sheet 'May'"):
        read_table(path, sheet="May")
    assert as_lists(read_table(path, sheet="march")) == EXPECTED
    assert as_lists(read_table(path, sheet=2)) == {"a": [1], "b": [2]}


def test_mixed_cells_in_a_workbook(tmp_path):
    rows = [["n", "d", "c"], [1.5, dt.date(2025, 1, 2), 1.234], ["n/a", "31/01/2025", "2,5"], ["2", None, "3,5"]]
    path = save_workbook(tmp_path / "t.xlsx", Data=rows)
    dates = [pd.Timestamp("2025-01-02"), pd.Timestamp("2025-01-31"), None]
    assert as_lists(read_table(path, ["n", "d"])) == {"n": [1.5, None, 2], "d": dates}
    with pytest.raises(InputError, match=r"on row 2 .* one decimal mark"):
        read_table(path, ["c"])


def test_a_folder_or_a_glob_is_one_table_in_natural_order(saved, tmp_path):
    saved("b;A\ny;10\n", "in/part-10.csv")
    saved("", "in/_SUCCESS")
    pq.write_table(pa.table({"a": [2.5], "b": ["x"]}), tmp_path / "in/part-2.parquet")
    for path in (tmp_path / "in", tmp_path / "in/part-*"):
        assert as_lists(read_table(path)) == {"a": [2.5, 10], "b": ["x", "y"]}
    saved("a,c\n1,2\n", "in/part-11.csv")
    with pytest.raises(InputError, match="only one has 'b', 'c'"):
        read_table(tmp_path / "in")


def test_partition_folders_give_their_column(tmp_path):
    pq.write_to_dataset(pa.table({"x": [1, 2], "arm": ["No mail", "Post"]}), tmp_path, ["arm"])
    assert as_lists(read_table(tmp_path)) == {"x": [1, 2], "arm": ["No mail", "Post"]}


def test_the_real_data_reads_as_pandas_reads_it(shared):
    paths = sorted((shared / "data").glob("*.csv.gz"))
    assert paths
    for path in paths:
        ours, theirs = read_table(path), pd.read_csv(path, keep_default_na=False, na_values=[""])
        assert list(ours) == list(theirs)
        for name in theirs:
            if pd.api.types.is_numeric_dtype(theirs[name]):
                np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-10)
            elif pd.api.types.is_datetime64_dtype(ours[name]):
                np.testing.assert_array_equal(ours[name], pd.to_datetime(theirs[name]))
            else:
                assert ours[name].astype(object).fillna("").tolist() == theirs[name].fillna("").tolist()


@pytest.mark.parametrize("cell", ["x" * 60, "x" * 70_000], ids=["short lines", "long lines"])
def test_text_larger_than_the_memory_limit_is_read(saved, cell):
    n_rows = 150_000 // len(cell)
    piece = gzip.compress(f"1,{cell}\n".encode() * n_rows, 1)
    with open_table(saved(gzip.compress(b"a,b\n") + piece * 1000)) as table:
        assert table.n_rows == 1000 * n_rows
