"""Delimited text. DuckDB reads every cell as text, and is never left to skip or mend a row."""

import csv
import glob
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from winnable.errors import InputError, counted
from winnable.io.cells import trimmed, whole, without_empty_rows
from winnable.io.encoding import TextFile
from winnable.io.header import HEAD_ROWS, Line, find_header, refuse_too_wide, unnamed_column
from winnable.io.options import ReadOptions
from winnable.io.part import Part
from winnable.limits import MAX_CELL_CHARACTERS

# Commas come last because they also stand in numbers and names, so a tie goes to the others.
_DELIMITERS = "\t;|,"
_HEAD_CHARACTERS = 2**21
_BATCH_BYTES = 2**25
_SETTINGS: dict[str, Any] = {
    "threads": 1,
    "temp_directory": "",
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}
_DIALECT: dict[str, Any] = {
    # The names are read as a row, because DuckDB skips a header leniently: a stray quote there loses rows.
    "header": False,
    "quotechar": '"',
    "escapechar": '"',
    "strict_mode": True,
    "auto_detect": False,
    "hive_partitioning": False,
    "buffer_size": 2**23,
    # No bare cell is a line end, so null stands only for a cell that a short row lacks. Padding needs one thread.
    "na_values": "\n",
    "allow_quoted_nulls": False,
    "null_padding": True,
    "parallel": False,
}


class DelimitedPart(Part):
    def __init__(self, path: Path, options: ReadOptions, scratch: Path) -> None:
        super().__init__(path)
        self._text = TextFile.inspect(path, options.encoding)
        self.needs_bom = self._text.has_bom or self._text.encoding != "utf_8"
        head = self._head(options.header_row or 1)
        self.delimiter = options.delimiter or max(_DELIMITERS, key=lambda mark: _regularity(head, mark))
        lines = list(self._lines(head, strict=False))
        self._header = find_header(lines, path.name, options.header_row)
        self.notes += self._header.notes
        self.schema = pa.schema([(name, pa.string()) for name in self._header.names if name])
        self._quotes_checked = False
        self._copy = None if self._text.is_tidy and self._header.line == 1 else self._tidy_copy(scratch)

    @property
    def batch_rows(self) -> int:
        return max(1, min(super().batch_rows, _BATCH_BYTES // self._text.line_bytes))

    def scan(self, names: Sequence[str]) -> Iterator[pa.Table]:
        n_rows = n_empty = 0
        for table in self._raw_batches():
            rows = without_empty_rows(table)
            n_rows, n_empty = n_rows + len(rows), n_empty + len(table) - len(rows)
            if self.n_rows is None:
                self._check(rows)
            cells = dict(zip(self._header.names, rows.columns, strict=True))
            yield pa.table({name: _null_if_empty(whole(cells[name])) for name in names})
        if self.n_rows is None and n_empty:
            self.notes.append(f"Skipped {counted(n_empty, 'empty row')} in {self.path.name}.")
        self.n_rows = n_rows

    def _head(self, header_row: int) -> list[str]:
        with self._text.open() as text:
            start = text.read(_HEAD_CHARACTERS).removeprefix("\ufeff")
        if "\0" in start:
            raise InputError(
                f"{self.path.name} is not a table of text. Give a CSV, Parquet or Excel file or, if it is UTF-16 "
                "with no byte-order mark, set [[encoding|--encoding]] to utf-16-le."
            )
        return [line + "\n" for line in start.split("\n")[: header_row + HEAD_ROWS]]

    def _lines(self, text: Iterable[str], *, strict: bool, first: int = 1) -> Iterator[Line]:
        """Rows with their line numbers, which DuckDB does not give. For the head of a file, and for messages."""
        reader = csv.reader(text, delimiter=self.delimiter, strict=strict, skipinitialspace=True)
        number = first
        try:
            for cells in reader:
                yield Line(number, cells)
                number = first + reader.line_num
        except csv.Error as error:
            fault = "a quote that is not closed where its cell ends"
            if "limit" in str(error):
                fault = f"a cell over the limit of {MAX_CELL_CHARACTERS:,} characters, or {fault}"
            raise InputError(
                f'Line {number} of {self.path.name} has {fault}. Correct it: inside quotes, a quote is written "".'
            ) from error

    def _data_lines(self, *, strict: bool) -> Iterator[Line]:
        with self._text.open() as text:
            lines = self._lines(islice(text, self._header.line - 1, None), strict=strict, first=self._header.line)
            yield from (line for line in islice(lines, 1, None) if any(map(str.strip, line.cells)))

    def _tidy_copy(self, scratch: Path) -> Path:
        with self._text.open() as text, scratch.open("w", encoding="utf-8", newline="\n") as copy:
            for _ in range(self._header.line - 1):
                text.readline()
            shutil.copyfileobj(text, copy)
        return scratch

    def _memory_needed(self) -> int:
        """In megabytes. DuckDB fills whatever it is given, and needs room for a few chunks of 2,048 rows."""
        chunk_bytes = 2048 * (self._text.line_bytes + 16 * len(self._header.names))
        return 128 * (1 + 6 * chunk_bytes // 2**26)

    def _raw_batches(self) -> Iterator[pa.Table]:
        try:
            with _database(self._memory_needed()).cursor() as connection:
                connection.execute("SET enable_progress_bar = false")
                relation = connection.read_csv(
                    glob.escape(str((self._copy or self.path).resolve())),
                    columns={f"c{position}": "VARCHAR" for position in range(len(self._header.names))},
                    delimiter=self.delimiter,
                    compression="none",
                    **_DIALECT,
                )
                for index, batch in enumerate(relation.to_arrow_reader(self.batch_rows)):
                    # A copy, because older Arrow builds broken text from a slice.
                    yield pa.Table.from_batches([batch.take(np.arange(1, len(batch))) if index == 0 else batch])
        except (duckdb.Error, OSError, pa.ArrowInvalid) as error:
            self._refuse_faulty_line()
            reason = str(error).splitlines()[0]
            raise InputError(f"{self.path.name} cannot be read ({reason}). Save it again as CSV.") from error

    def _check(self, rows: pa.Table) -> None:
        for name, column in zip(self._header.names, rows.columns, strict=True):
            if column.null_count if name else pc.any(pc.not_equal(trimmed(whole(column)), "")).as_py():
                self._refuse_faulty_line()
                raise InputError(f"The rows of {self.path.name} differ in length. Save it again as CSV.")
            if self._may_hide_rows(whole(column)):
                self._refuse_hidden_rows()

    def _may_hide_rows(self, cells: pa.Array) -> bool:
        # Searching the bytes of all cells at once is far quicker than searching each.
        if self._quotes_checked or b"\n" not in (cells.buffers()[2] or pa.py_buffer(b"")).to_pybytes():
            return False
        return (pc.max(pc.count_substring(cells, self.delimiter)).as_py() or 0) >= len(self._header.names) - 1

    def _refuse_hidden_rows(self) -> None:
        """Two stray quotes make one cell of all the rows between them, and what is left is valid CSV."""
        width = len(self._header.names)
        for line in self._data_lines(strict=False):
            pieces = self.delimiter.join(line.cells).split("\n")
            if len(pieces) > 1 and width > 2 and all(piece.count(self.delimiter) == width - 1 for piece in pieces):
                raise InputError(
                    f"A quote on line {line.number} of {self.path.name} is not closed until line "
                    f"{line.number + len(pieces) - 1}, which would make one row of {len(pieces):,}. Remove both quotes."
                )
        self._quotes_checked = True

    def _refuse_faulty_line(self) -> None:
        names, file = self._header.names, self.path.name
        needed = max(position for position, name in enumerate(names) if name) + 1
        for line in self._data_lines(strict=True):
            if len(line.cells) < needed or any(map(str.strip, line.cells[len(names) :])):
                raise InputError(
                    f"Line {line.number} of {file} has {counted(len(line.cells), 'cell')}, but the names on line "
                    f"{self._header.line} are for {needed}. Correct or remove it, and put quotes around any value "
                    f"that holds {self.delimiter!r}. If the layout was misjudged, set [[delimiter|--delimiter]] or "
                    "[[header_row|--header-row]]."
                )
            for position, (name, cell) in enumerate(zip(names, line.cells, strict=False)):
                if not name and cell.strip():
                    raise unnamed_column(position, cell, f"line {line.number}", file)

    def _place(self, row: int) -> str:
        return f"line {next(islice(self._data_lines(strict=False), row, None)).number}"


@cache
def _database(megabytes: int) -> duckdb.DuckDBPyConnection:
    """Starting a database takes longer than reading a small file, so scans share an empty one."""
    return duckdb.connect(config={**_SETTINGS, "memory_limit": f"{megabytes}MB"})


def _regularity(head: list[str], delimiter: str) -> tuple[bool, int]:
    """Whether a delimiter splits most lines, and how many of them it splits alike."""
    try:
        widths = Counter(len(cells) for cells in csv.reader(head, delimiter=delimiter) if "".join(cells).strip())
    except csv.Error:
        return False, 0
    refuse_too_wide(max(widths, default=0), "The file")
    split = Counter({width: count for width, count in widths.items() if width > 1})
    if split.total() < max(1, widths[1]):
        return False, int(delimiter == ",")
    return True, max(split.values())


def _null_if_empty(text: pa.Array) -> pa.Array:
    empty = pc.equal(pc.binary_length(text), 0)
    return pc.if_else(empty, None, text) if pc.any(empty).as_py() else text
