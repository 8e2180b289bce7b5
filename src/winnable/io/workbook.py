"""One sheet of an Excel or OpenDocument workbook."""

import re
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Any

import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from winnable.data.columns import spelling_key
from winnable.errors import InputError, counted, quoted
from winnable.io.header import HEAD_ROWS, Line, find_header, refuse_too_wide, unnamed_column
from winnable.io.options import ReadOptions
from winnable.io.part import Part

_LARGEST_EXACT = 2**53


class WorkbookPart(Part):
    """A column of one type of cell keeps that type. A mixed one becomes text, and is then read as CSV would be."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path)
        rows = self._read_sheet(options.sheet)
        used = [(number, row) for number, row in enumerate(rows, 1) if any(map(_is_filled, row))]
        head = [Line(number, list(map(_text, row))) for number, row in used[: (options.header_row or 1) + HEAD_ROWS]]
        header = find_header(head, path.name, options.header_row)
        self.notes += header.notes
        self._row_numbers = [number for number, _ in used if number > header.line]
        if self._row_numbers and (n_empty := self._row_numbers[-1] - header.line - len(self._row_numbers)):
            self.notes.append(f"Skipped {counted(n_empty, 'empty row')} in {path.name}.")
        columns = {}
        for position, name in enumerate(header.names):
            cells = [rows[number - 1][position] for number in self._row_numbers]
            if name:
                columns[name] = _column(cells)
            elif (row := next((row for row, cell in enumerate(cells) if _is_filled(cell)), None)) is not None:
                raise unnamed_column(position, cells[row], self._place(row), path.name)
        self._table = pa.table(columns)
        self.schema, self.n_rows = self._table.schema, len(self._table)

    def scan(self, names: Sequence[str]) -> Iterator[pa.Table]:
        for start in range(0, len(self._table), self.batch_rows):
            yield self._table.select(list(names)).slice(start, self.batch_rows)

    def _place(self, row: int) -> str:
        return f"row {self._row_numbers[row]}"

    def _read_sheet(self, wanted: str | int | None) -> list[list[Any]]:
        try:
            with self.path.open("rb") as file:
                book = CalamineWorkbook.from_filelike(file)
            sheet = self._fullest_sheet(book) if wanted is None else self._named_sheet(book, wanted)
            refuse_too_wide(sheet.width, self.path.name)
            return sheet.to_python(skip_empty_area=False)
        except CalamineError as error:
            raise InputError(
                f"{self.path.name} is damaged, locked with a password, or not a workbook. Save it as .xlsx or CSV."
            ) from error

    def _named_sheet(self, book: CalamineWorkbook, wanted: str | int) -> CalamineSheet:
        names = {str(position): name for position, name in enumerate(book.sheet_names, 1)}
        if isinstance(wanted, str):
            names |= {spelling_key(name): name for name in book.sheet_names}
        if spelling_key(wanted) not in names:
            raise InputError(
                f"{self.path.name} has no sheet {wanted!r}. Set [[sheet|--sheet]] to one of {quoted(book.sheet_names)}."
            )
        return book.get_sheet_by_name(names[spelling_key(wanted)], load_merged_cells=False)

    def _fullest_sheet(self, book: CalamineWorkbook) -> CalamineSheet:
        """The only sheet that holds a table. Notes and summaries beside it are far smaller."""
        sheets = [
            book.get_sheet_by_name(about.name, load_merged_cells=False)
            for about in book.sheets_metadata
            if about.typ == SheetTypeEnum.WorkSheet and about.visible == SheetVisibleEnum.Visible
        ]
        sheets.sort(key=lambda sheet: -sheet.height * sheet.width)
        tables = [sheet for sheet in sheets if min(sheet.height, sheet.width) > 1] or sheets[:1]
        rivals = [sheet.name for sheet in tables if sheet.height > min(30, tables[0].height / 4)]
        if len(rivals) > 1 or not tables:
            raise InputError(
                f"{self.path.name} has the sheets {quoted(book.sheet_names)}. Choose one with [[sheet=|--sheet]]."
            )
        if len(sheets) > 1 and sheets[1].height:
            self.notes.append(f"Read the sheet {tables[0].name!r} of {self.path.name}, which holds the most data.")
        return tables[0]


def _is_filled(cell: Any) -> bool:
    return not isinstance(cell, str) or bool(cell.strip())


def _column(cells: list[Any]) -> pa.Array:
    values = [None if cell == "" else cell for cell in cells]
    types = set(map(type, values)) - {type(None)}
    if types and types <= {int, float}:
        exact = all(value is None or (value % 1 == 0 and abs(value) <= _LARGEST_EXACT) for value in values)
        return pa.array(values, pa.float64()).cast(pa.int64() if exact else pa.float64())
    if types == {date, datetime}:
        return pa.array([datetime.combine(value, time()) if type(value) is date else value for value in values])
    if len(types) == 1 and types <= {str, bool, date, datetime, time, timedelta}:
        return pa.array(values)
    texts = [None if value is None else _text(value) for value in values]
    if any(isinstance(value, str) and "," in value for value in values):
        # Beside text with decimal commas, the number 1.234 must not pass for a thousand.
        texts = [
            re.sub(r"(\.\d{3})$", r"\g<1>0", text) if text and isinstance(value, float) else text
            for value, text in zip(values, texts, strict=True)
        ]
    return pa.array(texts, pa.string())


def _text(cell: Any) -> str:
    if isinstance(cell, bool):
        return str(cell).upper()
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
