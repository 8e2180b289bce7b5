"""A workbook of one sheet, in which text is always a text cell."""

from collections.abc import Callable, Iterable
from datetime import date
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import xlsxwriter
from xlsxwriter.exceptions import FileCreateError

from winnable.errors import InputError
from winnable.io.cells import as_text, whole
from winnable.io.csv_output import any_as_text

_MOST_ROWS = 1_048_575
_MOST_CHARACTERS = 32_767
# Excel keeps 15 digits, and has no sound dates before March 1900.
_LARGEST_WHOLE = 10**15
_FIRST_DAY = date(1900, 3, 1)
_OTHER_FORMATS = "Write .csv or .parquet instead."


def refuse_too_many_rows(n_rows: int) -> None:
    if n_rows > _MOST_ROWS:
        raise InputError(f"A sheet holds at most {_MOST_ROWS:,} rows, and the table has more. {_OTHER_FORMATS}")


def write_xlsx(path: Path, tables: Iterable[pa.Table]) -> int:
    with TemporaryDirectory(prefix="winnable-") as scratch:
        try:
            with xlsxwriter.Workbook(path, {"constant_memory": True, "tmpdir": scratch, "use_zip64": True}) as book:
                return _Sheet(book).fill(tables)
        except FileCreateError as error:
            raise OSError(str(error)) from error


class _Sheet:
    def __init__(self, book: xlsxwriter.Workbook) -> None:
        self._sheet = book.add_worksheet()
        self._bold = book.add_format({"bold": True})
        self._whole = book.add_format({"num_format": "0"})
        self._day = book.add_format({"num_format": "yyyy-mm-dd"})
        self._moment = book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"})

    def fill(self, tables: Iterable[pa.Table]) -> int:
        n_rows = 0
        for table in tables:
            refuse_too_many_rows(n_rows + len(table))
            if not n_rows:
                self._write_names(table.schema)
            writers, columns = zip(
                *(self._column(name, whole(table[name])) for name in table.column_names), strict=True
            )
            for row, values in enumerate(zip(*columns, strict=True), n_rows + 1):
                for position, (write, value) in enumerate(zip(writers, values, strict=True)):
                    if value is not None:
                        write(row, position, value)
            n_rows += len(table)
        return n_rows

    def _write_names(self, schema: pa.Schema) -> None:
        self._sheet.freeze_panes(1, 0)
        for position, field in enumerate(schema):
            width = 19 if pa.types.is_timestamp(field.type) else 12
            self._sheet.set_column(position, position, min(40, max(width, len(field.name) + 2)))
            self._write_text(0, position, field.name, self._bold)

    def _write_text(self, row: int, position: int, text: str, style: Any = None) -> None:
        if text.startswith("<r>") and text.endswith("</r>"):
            # XlsxWriter takes such text for its own markup, unless it comes in pieces.
            self._sheet.write_rich_string(row, position, text[:1], text[1:2], text[2:])
        else:
            self._sheet.write_string(row, position, text, style)

    def _column(self, name: str, column: pa.Array) -> tuple[Callable[..., Any], list[Any]]:
        """How to write a column's cells, and their values. What Excel would alter goes as text."""
        kind, sheet = column.type, self._sheet
        if pa.types.is_boolean(kind):
            return sheet.write_boolean, column.to_pylist()
        if pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind):
            numbers = (column if kind == pa.float64() else as_text(column)).cast(pa.float64())
            numbers = pc.if_else(pc.is_nan(numbers), None, numbers)
            largest = pc.max(pc.abs(numbers)).as_py() or 0
            if largest < (float("inf") if pa.types.is_floating(kind) else _LARGEST_WHOLE):
                style = self._whole if pa.types.is_integer(kind) else None
                return partial(sheet.write_number, cell_format=style), numbers.to_pylist()
        if pa.types.is_date(kind) or (pa.types.is_timestamp(kind) and kind.tz is None):
            moments = column.cast(pa.timestamp("us"), safe=False)
            if (first := pc.min(moments).as_py()) is None or first.date() >= _FIRST_DAY:
                style = self._day if pa.types.is_date(kind) else self._moment
                return partial(sheet.write_datetime, cell_format=style), moments.to_pylist()
        text = any_as_text(column)
        if (longest := pc.max(pc.utf8_length(text)).as_py() or 0) > _MOST_CHARACTERS:
            raise InputError(
                f"Column {name!r} has a cell of {longest:,} characters, and a sheet's cells hold at most "
                f"{_MOST_CHARACTERS:,}. {_OTHER_FORMATS}"
            )
        return self._write_text, text.to_pylist()
