"""Files whose cells have types of their own: Parquet, workbooks, and the files of Stata, SPSS and SAS."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from winnable.data.values import spelling_key
from winnable.errors import InputError, counted, quoted
from winnable.io import layout
from winnable.io.cells import cell_text, column_of
from winnable.io.layout import Line
from winnable.io.part import Part, ReadOptions

# Each extension's reader in pyreadstat.
STATISTICAL = {
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}
_PARQUET: dict[str, Any] = {
    # With these two, Arrow holds a page of each column at a time, however large the row groups are.
    "pre_buffer": False,
    "buffer_size": 2**18,
    # Spark's timestamps are otherwise read as nanoseconds, which wrap around outside the years 1678 to 2262.
    "coerce_int96_timestamp_unit": "us",
}


class ParquetPart(Part):
    """Parquet is quick to read by column as it stands, so nothing is kept."""

    def __init__(self, path: Path, name: str, scratch: Path) -> None:
        super().__init__(name, scratch)
        self._path = path
        with self._open() as file:
            self._schema, self._n_rows = file.schema_arrow.remove_metadata(), file.metadata.num_rows
        self.names = layout.checked_names(self._schema.names, name)

    @property
    def schemas(self) -> list[pa.Schema]:
        return [self._schema]

    @property
    def n_rows(self) -> int:
        return int(self._n_rows)

    def parse(self) -> Iterator[pa.Table]:
        return self.scan(self.names)

    def scan(self, names: Sequence[str], start: int = 0) -> Iterator[pa.Table]:
        with self._open() as file:
            if file.metadata.num_rows != self._n_rows:
                raise InputError(f"{self.name} changed while it was being read. Try again when it is complete.")
            groups = list(range(file.num_row_groups))
            while groups and start >= (size := file.metadata.row_group(groups[0]).num_rows):
                groups, start = groups[1:], start - size
            for batch in file.iter_batches(self.batch_rows, groups, list(names), use_threads=False) if groups else ():
                if start < len(batch):
                    yield pa.Table.from_batches([batch]).select(list(names))[max(start, 0) :]
                start -= len(batch)

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        try:
            with pq.ParquetFile(self._path, **_PARQUET) as file:
                yield file
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{self.name} is cut off, damaged or not Parquet. Get a new copy.") from error


class StatisticalPart(Part):
    """Values that the file declares missing are blank. A column whose values all have labels holds those labels."""

    def __init__(self, path: Path, name: str, reader: str, options: ReadOptions, scratch: Path) -> None:
        import pyreadstat

        super().__init__(name, scratch)
        encoding: dict[str, Any] = {"encoding": options.encoding.replace("_", "-")} if options.encoding else {}
        try:
            self._columns, about = getattr(pyreadstat, reader)(path, output_format="dict", **encoding)
            self._labels = about.variable_value_labels
            # SAS keeps its value labels in a catalog, which is called formats unless it is named after the data.
            catalogs = [path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")]
            if reader in ("read_sas7bdat", "read_xport") and (catalog := next(filter(Path.exists, catalogs), None)):
                formats = pyreadstat.read_sas7bcat(catalog, **encoding)[1].value_labels
                used = {
                    column: (kind or "").rstrip("0123456789.") for column, kind in about.original_variable_types.items()
                }
                self._labels = {column: formats[kind] for column, kind in used.items() if kind in formats}
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError, OverflowError) as error:
            raise InputError(
                f"{name} cannot be read ({error}). If its text is at fault, name the encoding with "
                "[[encoding=|--encoding]]. Otherwise get a new copy, or save it as CSV."
            ) from error
        self.names = layout.checked_names(list(self._columns), name)
        if not options.encoding and (about.file_encoding or "UTF-8") != "UTF-8":
            self.notes.append(f"Read {name} in the encoding {about.file_encoding}, which it declares.")

    def parse(self) -> Iterator[pa.Table]:
        yield pa.table({name: self._labelled(name, list(self._columns.pop(name))) for name in self.names})

    def _labelled(self, name: str, cells: list[Any]) -> pa.Array:
        column, labels = column_of(cells), self._labels.get(name, {})
        values = sorted(column.unique().drop_null().to_pylist()) if labels else []
        named = [value for value in values if labels.get(value)]
        if named and (named == values or isinstance(values[0], str)):
            return pa.array([labels.get(cell) or cell for cell in column.to_pylist()]).dictionary_encode()
        if named:
            examples = quoted([f"{cell_text(value)} = {labels[value]}" for value in named], most=3)
            self.notes.append(
                f"Only some values of {name!r} have labels ({examples}), so it was read as numbers. If those stand "
                f"for no answer, declare them missing in {self.name}."
            )
        return column


class WorkbookPart(Part):
    """One sheet of an Excel or OpenDocument workbook."""

    def __init__(self, path: Path, name: str, options: ReadOptions, scratch: Path) -> None:
        super().__init__(name, scratch)
        rows = self._read_sheet(path, options.sheet)
        used = [number for number, row in enumerate(rows, 1) if any(map(_is_filled, row))]
        head, tail = (
            [Line(number, list(map(cell_text, rows[number - 1]))) for number in numbers]
            for numbers in (used[: (options.header_row or 1) + layout.HEAD_ROWS], used[-layout.HEAD_ROWS :])
        )
        header = layout.find_header(head, name, options.header_row)
        footer, footnotes = layout.find_footer(tail, header, name)
        self.notes += header.notes + footnotes
        self._row_numbers = [number for number in used if header.line < number < (footer or len(rows) + 1)]
        if self._row_numbers and (n_empty := self._row_numbers[-1] - header.line - len(self._row_numbers)):
            self.notes.append(f"Skipped {counted(n_empty, 'empty row')} in {name}.")
        self._columns = {}
        for position, column in enumerate(header.names):
            cells = [rows[number - 1][position] for number in self._row_numbers]
            if column:
                self._columns[column] = column_of(cells)
            elif (row := next((row for row, cell in enumerate(cells) if _is_filled(cell)), None)) is not None:
                raise layout.unnamed_column(position, cells[row], self.place(row), name)
        self.names = list(self._columns)

    def parse(self) -> Iterator[pa.Table]:
        yield pa.table(self._columns)

    def place(self, row: int) -> str:
        return f"row {self._row_numbers[row]}"

    def _read_sheet(self, path: Path, wanted: str | int | None) -> list[list[Any]]:
        try:
            with path.open("rb") as file:
                book = CalamineWorkbook.from_filelike(file)
            sheet = self._fullest_sheet(book) if wanted is None else self._named_sheet(book, wanted)
            layout.refuse_too_wide(sheet.width, self.name)
            return sheet.to_python(skip_empty_area=False)
        except CalamineError as error:
            raise InputError(
                f"{self.name} is damaged, locked with a password, or not a workbook. Save it as .xlsx or CSV."
            ) from error

    def _named_sheet(self, book: CalamineWorkbook, wanted: str | int) -> CalamineSheet:
        names = {str(position): name for position, name in enumerate(book.sheet_names, 1)}
        if isinstance(wanted, str):
            names |= {spelling_key(name): name for name in book.sheet_names}
        if spelling_key(wanted) not in names:
            raise InputError(
                f"{self.name} has no sheet {wanted!r}. Set [[sheet|--sheet]] to one of {quoted(book.sheet_names)}."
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
                f"{self.name} has the sheets {quoted(book.sheet_names)}. Choose one with [[sheet=|--sheet]]."
            )
        if len(sheets) > 1 and sheets[1].height:
            self.notes.append(f"Read the sheet {tables[0].name!r} of {self.name}, which holds the most data.")
        return tables[0]


def _is_filled(cell: Any) -> bool:
    return not isinstance(cell, str) or bool(cell.strip())
