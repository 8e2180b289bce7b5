import csv
import datetime as dt
import io
from contextlib import suppress

import pandas as pd
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from winnable.errors import InputError
from winnable.io import open_table, read_table, write_table


def seeded(examples):
    return settings(
        max_examples=examples, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
    )


def delimited(rows, delimiter=",", line_end="\r\n"):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator=line_end).writerows(rows)
    return text.getvalue()


LABELS = ["Zürich", "O'Brien", 'the "best"', "a, b; c", "<script>", "=1+1", "2) $100 - $200"]
RECORDS = st.lists(
    st.tuples(
        st.integers(-(10**9), 10**9), st.dates(dt.date(1900, 1, 1), dt.date(2100, 1, 1)), st.sampled_from(LABELS)
    ),
    max_size=12,
)


@seeded(40)
@given(
    records=RECORDS,
    delimiter=st.sampled_from(",;\t|"),
    marks=st.sampled_from([("", "."), (",", "."), ("'", "."), ("", ","), (".", ","), (" ", ",")]),
    money=st.sampled_from(["{}", "£{}", "{} €", " {} "]),
    date=st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    line_end=st.sampled_from(["\n", "\r\n"]),
    title=st.sampled_from([[], [["Campaign"], []]]),
)
def test_any_spelling_of_a_table_gives_its_values(
    saved, records, delimiter, marks, money, date, encoding, line_end, title
):
    records = [*records, (150, dt.date(2025, 1, 31), "North")]
    local = str.maketrans(dict(zip(",.", marks, strict=True)))
    rows = [
        [money.format(f"{cents / 100:,.2f}".translate(local)), day.strftime(date), label]
        for cents, day, label in records
    ]
    frame = read_table(
        saved(delimited([*title, ["spend", "day", "label"], *rows], delimiter, line_end), encoding=encoding)
    )
    assert frame.to_numpy().tolist() == [[cents / 100, pd.Timestamp(day), label] for cents, day, label in records]


@seeded(25)
@given(st.lists(st.text(' a1,;"\n=-é\t', max_size=6), min_size=1, max_size=8))
def test_any_text_is_written_back_as_typed(saved, tmp_path, texts):
    rows = [["row", "text", "end"], *([str(row), text, "z"] for row, text in enumerate(texts))]
    with open_table(saved(delimited(rows, line_end="\n"))) as table:
        write_table(tmp_path / "out.csv", ((rows, {}) for rows, _ in table.batches([])), verbatim=True)
    with (tmp_path / "out.csv").open(newline="", encoding="utf-8") as file:
        assert list(csv.reader(file)) == rows


@seeded(40)
@given(st.lists(st.text("0123456789.,-+e%$() /:'", max_size=7), min_size=1, max_size=4))
def test_any_cells_are_read_or_refused_and_never_made_blank(column_file, tmp_path, cells):
    with suppress(InputError), open_table(column_file(cells)) as table:
        write_table(tmp_path / "out.parquet", ((rows, {}) for rows, _ in table.batches([])))
        for cell, value in zip(cells, table.read()["x"], strict=True):
            assert not (pd.isna(value) and any(map(str.isdigit, cell)))


@seeded(40)
@given(
    st.lists(
        st.sampled_from(["", "0", "7", "007", "-3", "0.5", "1.234", "1e3", "1" * 17, "NA"]), min_size=1, max_size=6
    )
)
def test_plain_numbers_read_alike_with_and_without_a_survey(column_file, small_batches, cells):
    def values(read):
        with suppress(InputError), open_table(column_file(cells, ";")) as table:
            return repr(read(table)["x"].tolist())

    assert values(lambda table: table.read()) == values(lambda table: pd.concat(table.frames()))


@seeded(40)
@given(st.integers(0, 59), st.integers(0, 2), st.sampled_from([b"", b'"', b",", b";", b"\r", b"\0", b"\xff", b" "]))
def test_a_damaged_file_is_refused_or_keeps_every_row(saved, start, length, junk):
    rows = bytearray(b"".join(b"r%d,%d.5,yy\n" % (row, row) for row in range(6)))
    rows[start : start + length] = junk
    try:
        frame = read_table(saved(b"id,x,label\n" + rows))
    except InputError:
        return
    assert frame.shape == (6, 3)
