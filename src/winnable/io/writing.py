"""Rows as typed, plus added columns, to a file that appears whole or not at all."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from winnable.data.columns import spelling_key
from winnable.errors import InputError, counted, quoted
from winnable.io.atomic import atomic_path
from winnable.io.cells import as_text, is_text
from winnable.io.csv_output import CsvStyle, write_csv
from winnable.io.source import Rows, TableSource
from winnable.io.xlsx_output import refuse_too_many_rows, write_xlsx

Added: TypeAlias = Mapping[str, Any] | pd.DataFrame
Batch: TypeAlias = tuple[Rows | pd.DataFrame, Added]

_EXTENSIONS = (".csv", ".csv.gz", ".tsv", ".parquet", ".xlsx")


@dataclass(frozen=True)
class Written:
    """`n_escaped` counts the cells that got an apostrophe because a spreadsheet would run them as formulas."""

    path: Path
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


def check_output(path: str | os.PathLike[str], source: TableSource | None = None, added: Iterable[str] = ()) -> None:
    """Refuse, before the work starts, a bad extension, too many rows for a sheet, or a name that is taken."""
    extension = _extension(path)
    if Path(path).is_dir():
        raise InputError(f"Cannot write {path}: it is a folder. Name a file.")
    if source is not None:
        _refuse_taken_names(source.columns, added)
        if extension == ".xlsx":
            refuse_too_many_rows(source.n_rows)


def write_table(path: str | os.PathLike[str], batches: Iterable[Batch], verbatim: bool = False) -> Written:
    """Write pairs of rows and the columns to add to them, in the format that the extension names.

    The rows come from `TableSource.batches`, or are a data frame.
    """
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
        return (_write_parquet if extension == ".parquet" else write_xlsx)(path, tables), 0
    delimiter, decimal, bom = first[0].conventions.csv_style if isinstance(first[0], Rows) else (",", ".", False)
    delimiter = "\t" if extension == ".tsv" else delimiter
    style = CsvStyle(delimiter, decimal, bom, verbatim)
    return write_csv(path, tables, style, compressed=extension == ".csv.gz")


def _extension(path: str | os.PathLike[str]) -> str:
    for extension in _EXTENSIONS:
        if Path(path).name.lower().endswith(extension):
            return extension
    raise InputError(f"Cannot tell what format {Path(path).name!r} should have. End it with {quoted(_EXTENSIONS)}.")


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
