"""An open table: its columns, facts about them, and its rows as typed values."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import union_categoricals

from winnable.data.columns import Kind, spelling_key
from winnable.data.files import kinds
from winnable.data.files.cells import as_text, is_text, trimmed, whole
from winnable.data.files.options import ReadOptions
from winnable.data.files.readers import Reader, Readers, for_survey, is_single_value, native_kind, parse_numbers
from winnable.data.files.stack import Stack
from winnable.data.files.survey import Form, Survey
from winnable.data.frames import require_columns
from winnable.data.schema import Feature, Schema
from winnable.errors import InputError, quoted
from winnable.progress import task

_Role = Literal["any", "label", "id", "number"] | Feature
_TOTAL = re.compile(r"(?i)(?:grand |sub)?(?:totals?|sum|summe|gesamt|totaal|totale|average):?")


@dataclass(frozen=True)
class ColumnFacts:
    """`n_distinct` leaves out blanks. It is exact up to 100,000, and within 1% beyond."""

    name: str
    kind: Kind
    n_distinct: int
    n_blank: int
    whole_numbers: bool
    leading_zeros: bool


@dataclass(frozen=True)
class Rows:
    """A batch of rows exactly as typed, with every column, on its way to `write_table`."""

    cells: pa.Table
    source: "TableSource"

    def __len__(self) -> int:
        return len(self.cells)


class TableSource:
    """A table in one or more files. The package's docstring explains the arguments of `read`."""

    def __init__(self, path: str | os.PathLike[str], options: ReadOptions) -> None:
        self._scratch = TemporaryDirectory(prefix="winnable-")
        try:
            self._stack = Stack(path, options, Path(self._scratch.name))
            self.name: str = self._stack.name
            self.columns: list[str] = self._stack.schema.names
            self._categories = {self.resolve(name, "[[categories|--categories]]") for name in options.categories}
        except BaseException:
            self.close()
            raise
        self._options = options
        self._readers = Readers(self._stack, options)
        self._surveys: dict[str, Survey] = {}
        self._n_rows: int | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<TableSource {self.name!r}, with the columns {quoted(self.columns)}>"

    def close(self) -> None:
        self._scratch.cleanup()

    @property
    def n_rows(self) -> int:
        self._survey([])
        return self._n_rows or 0

    @property
    def notes(self) -> list[str]:
        """What has been done so far to read the table, in plain sentences."""
        return list(dict.fromkeys([*(note for part in self._stack.parts for note in part.notes), *self._readers.notes]))

    def resolve(self, name: str, purpose: str = "this job") -> str:
        """The table's spelling of a name: exact, or else the only one that differs just in case and spaces."""
        alike = self._spellings.get(spelling_key(name), [])
        if len(alike) > 1 and name not in alike:
            raise InputError(f"{name!r} could be any of the columns {quoted(alike)}. Spell it exactly.")
        if not alike:
            require_columns(self.columns, [name], purpose)
        return name if name in alike else alike[0]

    def facts(self, columns: Iterable[str] | None = None) -> dict[str, ColumnFacts]:
        """Facts about columns, all of them by default, from one pass. A messy column raises no error here."""
        names = self.columns if columns is None else [self.resolve(name) for name in columns]
        self._survey([name for name in names if is_single_value(self._type(name))])
        return {name: self._facts(name, self._surveys.get(name, Survey())) for name in names}

    def read(self, columns: Iterable[str] | None = None, **roles: Any) -> pd.DataFrame:
        """The typed columns of every row. `roles` are `labels`, `ids`, `numbers` and `schema`."""
        readers = self._choose_readers(columns, **roles)
        filled: dict[str, Any] = {}
        start = 0
        with task(f"Reading {self.name}", self.n_rows) as advance:
            for table in self._scan_for(readers):
                for name, (column, read) in readers.items():
                    values = read(whole(table[column]))
                    if not isinstance(values, np.ndarray):
                        filled.setdefault(name, []).append(values)
                        continue
                    if name not in filled:
                        filled[name] = np.empty(self.n_rows, values.dtype)
                    filled[name][start : start + len(table)] = values
                start += len(table)
                advance(len(table))
        return pd.DataFrame({name: _joined(filled[name]) for name in readers}, pd.RangeIndex(start), copy=False)

    def frames(self, columns: Iterable[str] | None = None, **roles: Any) -> Iterator[pd.DataFrame]:
        """What `read` gives, in batches."""
        readers = self._choose_readers(columns, **roles)
        return (_typed(table, readers) for table in self._scan_for(readers))

    def batches(self, columns: Iterable[str] | None = None, **roles: Any) -> Iterator[tuple[Rows, pd.DataFrame]]:
        """What `frames` gives, each with its rows as typed. A fault in the table is raised before the first."""
        readers = self._choose_readers(columns, **roles)
        return ((Rows(table, self), _typed(table, readers)) for table in self._scan(self.columns))

    @cached_property
    def text_style(self) -> tuple[str, str, bool]:
        """The delimiter, the decimal mark and the need for a byte-order mark of CSV that suits this table's owner."""
        first = self._stack.parts[0]
        marks = {self._options.decimal} if self._options.decimal else self._readers.marks_elsewhere()
        return ";" if first.delimiter == ";" else ",", "," if marks == {","} else ".", first.needs_bom

    def with_numbers(self, cells: pa.Table) -> pa.Table:
        """Rows as typed, but with numbers for the text columns that are plain numbers throughout."""
        columns = dict(zip(cells.column_names, cells.columns, strict=True))
        for name, (mark, kind) in self._plain_number_columns.items():
            columns[name] = parse_numbers(as_text(columns[name]), mark).cast(kind)
        return pa.table(columns)

    @cached_property
    def _plain_number_columns(self) -> dict[str, tuple[str, pa.DataType]]:
        # Text in Parquet or a workbook was made text on purpose.
        if not self._stack.is_all_text:
            return {}
        self._survey(self.columns)
        found = {}
        for name in set(self.columns) - self._categories:
            survey = self._surveys[name]
            if mark := self._readers.plain_mark(survey):
                found[name] = (mark, pa.float64() if survey[Form.MARKED] else pa.int64())
        return found

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for name in self.columns:
            spellings.setdefault(spelling_key(name), []).append(name)
        return spellings

    def _type(self, name: str) -> pa.DataType:
        return self._stack.schema.field(name).type

    def _kind(self, name: str) -> Kind:
        if name in self._categories:
            return "category"
        return native_kind(self._type(name)) or kinds.kind_shown(self._surveys[name])

    def _facts(self, name: str, survey: Survey) -> ColumnFacts:
        kind, markers = self._kind(name), survey[Form.MARKER]
        n_blank = survey[Form.BLANK].rows + (markers.rows if kind != "category" else 0)
        n_distinct = min(survey.n_distinct - (markers.distinct if kind != "category" else 0), self.n_rows - n_blank)
        counts = kind != "date" and survey[Form.NUMBER] and not pa.types.is_boolean(self._type(name))
        is_whole = bool(counts) and not any(survey[form] for form in (Form.FRACTION, Form.WORD, Form.TRUTH))
        return ColumnFacts(name, kind, n_distinct, n_blank, is_whole, bool(survey[Form.PADDED]))

    def _choose_readers(
        self,
        columns: Iterable[str] | None,
        *,
        labels: Iterable[str] = (),
        ids: Iterable[str] = (),
        numbers: Iterable[str] = (),
        schema: Schema | None = None,
    ) -> dict[str, tuple[str, Reader]]:
        """For each name asked for, the table's own name and the reader."""
        if columns is None:
            columns = () if schema else self.columns
        roles: dict[str, _Role] = dict.fromkeys(columns, "any")
        roles.update(dict.fromkeys(numbers, "number"))
        roles.update(dict.fromkeys(ids, "id"))
        roles.update(dict.fromkeys(labels, "label"))
        if schema:
            missing = [name for name in schema.names if spelling_key(name) not in self._spellings]
            require_columns(self.columns, missing, "the model's features")
            roles.update({feature.name: feature for feature in schema.features})
        own = {name: self.resolve(name) for name in roles}
        for column in own.values():
            if not is_single_value(self._type(column)):
                raise InputError(f"Column {column!r} holds {self._type(column)}, not one value a row. Leave it out.")
        self._survey([own[name] for name, role in roles.items() if self._needs_survey(own[name], role)])
        return {name: (own[name], self._reader(own[name], role)) for name, role in roles.items()}

    def _needs_survey(self, name: str, role: _Role) -> bool:
        as_labels = role.kind == "category" if isinstance(role, Feature) else role in ("label", "id")
        return as_labels or name in self._categories or native_kind(self._type(name)) in (None, "category")

    def _reader(self, name: str, role: _Role) -> Reader:
        readers, feature = self._readers, role if isinstance(role, Feature) else None
        if role == "id":
            return readers.of_ids(name, self._surveys[name])
        kind = feature.kind if feature else self._kind(name) if role == "any" else role
        if kind in ("category", "label"):
            if role == "any" and name not in self._categories:
                readers.note_category(name, self._surveys[name])
            return readers.of_labels(name, self._surveys[name], feature)
        held = native_kind(self._type(name))
        if held in ("number", "date") and held != kind and not self._is_all_blank(name):
            raise InputError(f"Column {name!r} should hold {kind}s, but holds {held}s. Convert it to {kind}s.")
        survey = None if held == kind else self._surveys[name]
        try:
            choose = readers.of_numbers if kind == "number" else readers.of_dates
            return choose(name, survey, chosen=role != "any")
        except kinds.CellError as fault:
            place = self._stack.place_of(name, fault.value)
            raise InputError(f"Column {name!r} has {quoted([fault.value])} {place}, {fault.complaint}") from None

    def _is_all_blank(self, name: str) -> bool:
        return self.facts([name])[name].n_blank == self.n_rows

    def _scan_for(self, readers: dict[str, tuple[str, Reader]]) -> Iterator[pa.Table]:
        return self._scan(list(dict.fromkeys(column for column, _ in readers.values())) or self.columns[:1])

    def _scan(self, names: Sequence[str]) -> Iterator[pa.Table]:
        n_rows = 0
        for table in self._stack.scan(names):
            n_rows += len(table)
            if n_rows > self.n_rows:
                break
            yield table
        if n_rows != self.n_rows:
            raise InputError(f"{self.name} changed while it was being read. Try again when it is complete.")

    def _survey(self, names: Iterable[str]) -> None:
        """One pass for the columns not yet surveyed. The first pass also counts and checks the rows."""
        surveys = {name: Survey() for name in names if name not in self._surveys}
        if not surveys and self._n_rows is not None:
            return
        # A row of totals is named in one of the first columns.
        leading = [name for name in self.columns[:3] if is_text(self._type(name)) and self._n_rows is None]
        n_rows, last = 0, None
        with task(f"Checking {self.name}", self._n_rows) as advance:
            for last in self._stack.scan(list(dict.fromkeys([*surveys, *leading])) or self.columns[:1]):
                for name, survey in surveys.items():
                    survey.add(for_survey(last[name]))
                n_rows += len(last)
                advance(len(last))
        if last is None:
            raise InputError(f"{self.name} has column names but no rows. Give a file with rows of data.")
        for name in leading:
            self._refuse_totals(name, trimmed(as_text(last[name][-1:]))[0].as_py())
        self._n_rows = n_rows
        self._surveys |= {name: survey.finish() for name, survey in surveys.items()}

    def _refuse_totals(self, name: str, value: str) -> None:
        if _TOTAL.fullmatch(value) and name not in self._categories:
            alike = (pc.sum(pc.equal(trimmed(as_text(table[name])), value)) for table in self._stack.scan([name]))
            if sum(count.as_py() for count in alike) <= len(self._stack.parts):
                raise InputError(
                    f"Column {name!r} has {value!r} {self._stack.place_of(name, value)}, which looks like a row of "
                    "totals. Remove the row or, if it is data, name the column in [[categories=|--categories]]."
                )


def _typed(table: pa.Table, readers: dict[str, tuple[str, Reader]]) -> pd.DataFrame:
    values = {name: read(whole(table[column])) for name, (column, read) in readers.items()}
    return pd.DataFrame(values, pd.RangeIndex(len(table)), copy=False)


def _joined(pieces: Any) -> Any:
    if isinstance(pieces, np.ndarray):
        return pieces
    if isinstance(pieces[0], pd.Categorical):
        return union_categoricals(pieces)
    return pd.concat(map(pd.Series, pieces), ignore_index=True)


def open_table(path: str | os.PathLike[str], options: ReadOptions | None = None) -> TableSource:
    """Open a file, a folder or a glob of files as one table. Use it in a `with` block."""
    return TableSource(path, options or ReadOptions())


def read_table(path: str | os.PathLike[str], columns: Iterable[str] | None = None, **options: Any) -> pd.DataFrame:
    """Read CSV, Parquet or a workbook as the command line does, into numbers, dates and categories.

    `options` are `encoding`, `decimal`, `date_order`, `sheet`, `delimiter`, `header_row` and `categories`, and are
    needed only when a message asks for one. The frame's `attrs["notes"]` says what was done.
    """
    with open_table(path, ReadOptions(**options)) as table:
        frame = table.read([columns] if isinstance(columns, str) else columns)
        frame.attrs["notes"] = table.notes
    return frame
