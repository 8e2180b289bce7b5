"""Writing a table as CSV, Parquet or a workbook: the rows as they were typed, with columns added.

A spreadsheet can open the result without running anything in it. The file appears whole or not at all.
"""

import gzip
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum

from winnable.data.values import spelling_key
from winnable.errors import InputError, counted, quoted
from winnable.io.atomic import atomic_path, check_replaceable
from winnable.io.cells import any_as_text, as_text, flags, is_marker, is_text, matches, trimmed, whole
from winnable.io.database import DatabaseTable
from winnable.io.numbers import Numerals, plain_numbers
from winnable.io.source import Rows, TableSource

Destination: TypeAlias = str | os.PathLike[str] | DatabaseTable
Added: TypeAlias = Mapping[str, Any] | pd.DataFrame
Batch: TypeAlias = tuple[Rows | pd.DataFrame, Added]

_EXTENSIONS = (".csv", ".csv.gz", ".tsv", ".parquet", ".xlsx")

_FORMULA_START = r"^[\s\p{Zs}]*[-=+@＝＋－＠]"
_PHONE = r"\+ ?\(?\d[\d ()./-]{5,}\d(?: ?(?:x|ext\.?) ?\d+)?"

_MOST_ROWS = 1_048_575
_MOST_CHARACTERS = 32_767
# Excel keeps 15 digits, and has no sound dates before March 1900.
_LARGEST_WHOLE = 10**15
_FIRST_DAY = date(1900, 3, 1)
_OTHER_FORMATS = "Write .csv or .parquet instead."


@dataclass(frozen=True)
class Written:
    """`n_escaped` counts the cells that got an apostrophe because a spreadsheet would run them as formulas."""

    path: Path | DatabaseTable
    n_rows: int
    n_escaped: int = 0

    @property
    def notes(self) -> list[str]:
        if not self.n_escaped:
            return []
        return [
            f"Put an apostrophe before {counted(self.n_escaped, 'cell')} that a spreadsheet would run as a formula. "
            "--verbatim turns this off."
        ]


def check_output(path: Destination, source: TableSource | None = None, added: Iterable[str] = ()) -> None:
    """Refuse, before the work starts, a file that cannot or must not be written, and a name that is taken."""
    if source is not None:
        _refuse_taken_names(source.columns, added)
    if isinstance(path, DatabaseTable):
        path.check_writable()
        return
    extension = _extension(path)
    check_replaceable(Path(path))
    if extension == ".xlsx" and len(sheets := _used_sheets(Path(path))) > 1:
        raise InputError(
            f"{path} has the sheets {quoted(sheets)}, and writing it would leave only one. Give the result a file of "
            "its own."
        )
    if source is not None and extension == ".xlsx":
        _refuse_too_many_rows(source.n_rows)


def write_table(path: Destination, batches: Iterable[Batch], verbatim: bool = False) -> Written:
    """Write pairs of rows and the columns to add to them, to a database or in the format that the extension names.

    The rows come from `TableSource.batches`, or are a data frame.
    """
    check_output(path)
    if isinstance(path, DatabaseTable):
        return Written(path, path.write(_joined(rows, added, typed_format=True) for rows, added in batches))
    extension = _extension(path)
    try:
        with atomic_path(path) as temporary:
            return Written(Path(path), *_write(temporary, extension, iter(batches), verbatim))
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. Free some space, or choose another place."
        ) from error


def _write(path: Path, extension: str, batches: Iterator[Batch], verbatim: bool) -> tuple[int, int]:
    if (first := next(batches, None)) is None:
        raise InputError("There are no rows to write.")
    typed_format = extension in (".parquet", ".xlsx")
    tables = (_joined(rows, added, typed_format) for rows, added in chain([first], batches))
    if typed_format:
        return (_write_parquet if extension == ".parquet" else _write_xlsx)(path, tables), 0
    delimiter, decimal, bom = first[0].conventions.csv_style if isinstance(first[0], Rows) else (",", ".", False)
    delimiter = "\t" if extension == ".tsv" else delimiter
    style = _CsvStyle(delimiter, decimal, bom, verbatim)
    return _write_csv(path, tables, style, compressed=extension == ".csv.gz")


def _extension(path: str | os.PathLike[str]) -> str:
    for extension in _EXTENSIONS:
        if Path(path).name.lower().endswith(extension):
            return extension
    raise InputError(f"Cannot tell what format {Path(path).name!r} should have. End it with {quoted(_EXTENSIONS)}.")


def _used_sheets(path: Path) -> list[str]:
    """The sheets of an existing workbook that hold cells or a chart, hidden ones too."""
    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        sheets = book.sheets_metadata
        return [
            sheet.name
            for sheet in sheets
            if len(sheets) == 1 or sheet.typ != SheetTypeEnum.WorkSheet or book.get_sheet_by_name(sheet.name).start
        ]
    except (FileNotFoundError, CalamineError):
        return []


def _refuse_taken_names(columns: Iterable[str], added: Iterable[str]) -> None:
    keys = {spelling_key(name) for name in added}
    if taken := [name for name in columns if spelling_key(name) in keys]:
        raise InputError(
            f"The table already has a column {quoted(taken)}, and the result needs that name. Rename or delete it."
        )


def _joined(rows: Rows | pd.DataFrame, added: Added, typed_format: bool) -> pa.Table:
    if isinstance(rows, Rows):
        table = rows.conventions.with_numbers(rows.cells) if typed_format else rows.cells
    else:
        table = pa.table({str(name): _column(values) for name, values in rows.items()})
    _refuse_taken_names(table.column_names, map(str, added))
    columns = dict(zip(table.column_names, table.columns, strict=True))
    return pa.table(columns | {str(name): _column(values) for name, values in added.items()})


def _column(values: Any) -> pa.Array:
    """Numbers stay numbers, with null for NaN. Labels become text, so that every batch has one type."""
    series = pd.Series(values, copy=False)
    if isinstance(series.dtype, pd.CategoricalDtype):
        return as_text(pa.array(series.cat.rename_categories(list(map(str, series.cat.categories)))))
    if series.dtype == object:
        series = series.astype(str).where(series.notna(), None)
    column = pa.array(series, from_pandas=True)
    return as_text(column) if is_text(column.type) or pa.types.is_null(column.type) else column


def _write_parquet(path: Path, tables: Iterator[pa.Table]) -> int:
    first, n_rows = next(tables), 0
    # Dictionaries of floats rarely pay, and trying them costs more than the rest of the writing.
    repetitive = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
    with pq.ParquetWriter(path, first.schema, use_dictionary=repetitive) as writer:
        for table in chain([first], tables):
            writer.write_table(table.cast(first.schema))
            n_rows += len(table)
    return n_rows


@dataclass(frozen=True)
class _CsvStyle:
    delimiter: str
    decimal: str
    bom: bool
    verbatim: bool


def _write_csv(path: Path, tables: Iterable[pa.Table], style: _CsvStyle, *, compressed: bool) -> tuple[int, int]:
    """The counts of rows written and of cells given an apostrophe.

    Arrow's own writer quotes all text or none, which would put quotes around every number kept as typed.
    """
    n_rows = n_escaped = 0
    with path.open("wb") as raw, gzip.GzipFile("", "wb", 4, raw, mtime=0) if compressed else raw as file:
        if style.bom:
            file.write("\ufeff".encode())
        for index, table in enumerate(tables):
            if index == 0:
                names, escaped = _cells(pa.array(table.column_names, pa.string()), style)
                file.write((style.delimiter.join(names.to_pylist()) + "\n").encode())
                n_escaped += escaped
            columns, counts = zip(*(_cells(whole(column), style) for column in table.columns), strict=True)
            lines = pc.binary_join_element_wise(*columns, style.delimiter, null_handling="replace")
            ended = pc.binary_join_element_wise(lines, "", "\n")
            file.write(pc.binary_join(pa.ListArray.from_arrays([0, len(ended)], ended), "")[0].as_buffer())
            n_rows, n_escaped = n_rows + len(table), n_escaped + sum(counts)
    return n_rows, n_escaped


def _cells(column: pa.Array, style: _CsvStyle) -> tuple[pa.Array, int]:
    text = any_as_text(column)
    if pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
        return text if style.decimal == "." else pc.replace_substring(text, ".", style.decimal), 0
    if pa.types.is_integer(column.type) or (is_text(column.type) and plain_numbers(text) is not None):
        return text, 0
    encoded = text.dictionary_encode()
    values = encoded.dictionary
    risky = pa.array(np.zeros(len(values), bool) if style.verbatim else _are_formulas(values))
    values = pc.if_else(risky, pc.binary_join_element_wise("'", values, ""), values)
    in_quotes = pc.binary_join_element_wise('"', pc.replace_substring(values, '"', '""'), '"', "")
    # Any likely delimiter is quoted, or a spreadsheet set for another would start a new cell at it.
    special = r'["\r\n\t;]' if style.delimiter == ";" else r'["\r\n\t;,]'
    values = pc.if_else(pc.match_substring_regex(values, special + r"|,\s*[-=+@]"), in_quotes, values)
    return values.take(encoded.indices), pc.sum(risky.take(encoded.indices)).as_py() or 0


def _are_formulas(values: pa.Array) -> np.ndarray:
    risky = flags(pc.match_substring_regex(values, _FORMULA_START)).copy()
    if risky.any():
        suspects = trimmed(values.filter(risky))
        fits = Numerals.split(suspects).fits
        risky[risky] = ~(fits["."] | fits[","] | matches(suspects, _PHONE) | is_marker(suspects))
    return risky


def _refuse_too_many_rows(n_rows: int) -> None:
    if n_rows > _MOST_ROWS:
        raise InputError(f"A sheet holds at most {_MOST_ROWS:,} rows, and the table has more. {_OTHER_FORMATS}")


def _write_xlsx(path: Path, tables: Iterable[pa.Table]) -> int:
    # Imported here, so that a small job that writes CSV starts sooner.
    import xlsxwriter
    from xlsxwriter.exceptions import FileCreateError

    with TemporaryDirectory(prefix="winnable-") as scratch:
        try:
            with xlsxwriter.Workbook(path, {"constant_memory": True, "tmpdir": scratch, "use_zip64": True}) as book:
                return _Sheet(book).fill(tables)
        except FileCreateError as error:
            raise OSError(str(error)) from error


class _Sheet:
    def __init__(self, book: Any) -> None:
        self._sheet = book.add_worksheet()
        self._bold = book.add_format({"bold": True})
        self._whole = book.add_format({"num_format": "0"})
        self._day = book.add_format({"num_format": "yyyy-mm-dd"})
        self._moment = book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"})

    def fill(self, tables: Iterable[pa.Table]) -> int:
        n_rows = 0
        for table in tables:
            _refuse_too_many_rows(n_rows + len(table))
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
