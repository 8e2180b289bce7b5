"""An open table: its columns, facts about them, and its rows as typed values."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self, TypedDict, Unpack

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import union_categoricals

from winnable.arrays import Booleans
from winnable.data.columns import PERCENT_COLUMNS, is_in_percent
from winnable.data.frames import require_columns
from winnable.data.schema import Schema
from winnable.data.values import spelling_key
from winnable.errors import InputError, quoted
from winnable.io.cells import whole
from winnable.io.census import Census, ColumnFacts, Result
from winnable.io.part import ReadOptions
from winnable.io.readers import Reader, Readers, Role
from winnable.io.stack import Stack

# For each name that was asked for, the table's own name and the reader.
_Plan = dict[str, tuple[str, Reader]]


class Roles(TypedDict, total=False):
    labels: Iterable[str]
    ids: Iterable[str]
    numbers: Iterable[str]
    schema: Schema | None


@dataclass(frozen=True)
class Rows:
    """A batch of rows exactly as typed, with every column, on its way to `write_table`."""

    cells: pa.Table
    conventions: Census

    def __len__(self) -> int:
        return len(self.cells)


class TableSource:
    """A table in one or more files. The package's docstring explains the arguments of `read`."""

    def __init__(self, path: str | os.PathLike[str], options: ReadOptions, n_jobs: int | None = None) -> None:
        self._scratch = TemporaryDirectory(prefix="winnable-")
        try:
            stack = Stack(path, options, Path(self._scratch.name))
            self.name: str = stack.name
            self.columns: list[str] = stack.columns
            self.files: list[Path] = stack.files
            self.options = options
            categories = {self.resolve(name, "[[categories|--categories]]") for name in options.categories}
        except BaseException:
            self.close()
            raise
        self._census = Census(stack, options, categories, n_jobs)
        self._readers = Readers(self._census)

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
        return self._census.n_rows

    @property
    def notes(self) -> list[str]:
        """What has been done so far to read the table, in plain sentences."""
        of_files = [note for part in self._census.stack.parts for note in part.notes]
        return list(dict.fromkeys(of_files + self._readers.notes))

    def sha256(self) -> str:
        """Of the files' bytes, one file after another, or of a database table's cells."""
        digest = hashlib.sha256()
        for path in self.files:
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
        for batch in () if self.files else self._census.stack.scan(self.columns):
            digest.update(pd.util.hash_pandas_object(batch.to_pandas(), index=False, categorize=False).to_numpy().data)
        return digest.hexdigest()

    def resolve(self, name: str, purpose: str = "this job") -> str:
        """The table's spelling of a name: exact, or else the only one that differs just in case and spaces."""
        alike = self._spellings.get(_name_key(name), [])
        if len(alike) > 1 and name not in alike:
            raise InputError(f"{name!r} could be any of the columns {quoted(alike)}. Spell it exactly.")
        if not alike:
            require_columns(self.columns, [name], purpose)
        return name if name in alike else alike[0]

    def facts(self, columns: Iterable[str] | None = None) -> dict[str, ColumnFacts]:
        """Facts about columns, all of them by default, from one pass. A messy column raises no error here."""
        names = self.columns if columns is None else [self.resolve(name) for name in columns]
        self._census.survey(names)
        return {name: self._census.facts(name) for name in names}

    def read(self, columns: Iterable[str] | None = None, **roles: Unpack[Roles]) -> pd.DataFrame:
        """The typed columns of every row."""
        typed = self.map_columns(lambda column: column, columns, **roles)
        frame = _frame(typed, self.n_rows)
        for name, column in typed.items():
            self._readers.note_day_numbers(name, column)
        if in_percent := [name for name, column in typed.items() if is_in_percent(column)]:
            frame.attrs[PERCENT_COLUMNS] = in_percent
        return frame

    def map_columns(
        self,
        work: Callable[[pd.Series], Result],
        columns: Iterable[str] | None = None,
        rows: Booleans | None = None,
        **roles: Unpack[Roles],
    ) -> dict[str, Result]:
        """The result of `work` for each column that `read` would give, with only a few in memory at once.

        `rows` chooses some of the rows.
        """
        wanted = self._roles(columns, **roles)
        numbers = [name for name, role in wanted.items() if role in ("any", "number") and rows is None]
        results = self.map_plain_numbers(work, numbers)
        plan = self._plan({name: role for name, role in wanted.items() if name not in results})

        def of_group(names: Sequence[str]) -> dict[str, Result]:
            own, start = {name: plan[name] for name in names}, 0
            pieces: dict[str, list[Any]] = {name: [] for name in names}
            for table in self._scan(own):
                chosen = table if rows is None else table.filter(rows[start : (start := start + len(table))])
                for name, typed in _typed(chosen, own).items():
                    pieces[name].append(typed)
            frame = pd.DataFrame({name: _joined(pieces.pop(name)) for name in names}, copy=False)
            self._mark_percentages(frame, plan)
            return {name: work(frame[name]) for name in names}

        results |= self._census.by_groups("Reading", of_group, list(plan))
        pa.default_memory_pool().release_unused()
        return {name: results[name] for name in wanted}

    def map_plain_numbers(self, work: Callable[[pd.Series], Result], columns: Iterable[str]) -> dict[str, Result]:
        """The same for just those of the columns that are text of plain numbers throughout, which takes one pass."""

        def of_group(names: Sequence[str]) -> dict[str, Result]:
            own = {name: self.resolve(name) for name in names}
            found = self._census.plain_columns(own.values())
            return {
                name: work(pd.Series(found[own[name]], name=name, copy=False)) for name in own if own[name] in found
            }

        return self._census.by_groups("Reading", of_group, list(columns))

    def frames(self, columns: Iterable[str] | None = None, **roles: Unpack[Roles]) -> Iterator[pd.DataFrame]:
        """What `read` gives, in batches."""
        plan = self._plan(self._roles(columns, **roles))
        return (self._mark_percentages(_frame(_typed(table, plan), len(table)), plan) for table in self._scan(plan))

    def batches(
        self, columns: Iterable[str] | None = None, **roles: Unpack[Roles]
    ) -> Iterator[tuple[Rows, pd.DataFrame]]:
        """What `frames` gives, each with its rows as typed. A fault in a column is raised before the first."""
        plan = self._plan(self._roles(columns, **roles))
        tables = self._census.stack.scan(self.columns)
        frames = ((Rows(table, self._census), _frame(_typed(table, plan), len(table))) for table in tables)
        return ((rows, self._mark_percentages(frame, plan)) for rows, frame in frames)

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for name in self.columns:
            spellings.setdefault(_name_key(name), []).append(name)
        return spellings

    def _roles(
        self,
        columns: Iterable[str] | None,
        *,
        labels: Iterable[str] = (),
        ids: Iterable[str] = (),
        numbers: Iterable[str] = (),
        schema: Schema | None = None,
    ) -> dict[str, Role]:
        if columns is None:
            columns = () if schema else self.columns
        roles: dict[str, Role] = dict.fromkeys(columns, "any")
        roles.update(dict.fromkeys(numbers, "number"))
        roles.update(dict.fromkeys(ids, "id"))
        roles.update(dict.fromkeys(labels, "label"))
        if schema:
            missing = [name for name in schema.names if _name_key(name) not in self._spellings]
            require_columns(self.columns, missing, "the model's features")
            roles.update({feature.name: feature for feature in schema.features})
        return roles

    def _plan(self, roles: dict[str, Role]) -> _Plan:
        own = {name: self.resolve(name) for name in roles}
        readers = self._readers.choose([(own[name], role) for name, role in roles.items()])
        return {name: (own[name], read) for name, read in zip(roles, readers, strict=True)}

    def _mark_percentages(self, frame: pd.DataFrame, plan: _Plan) -> pd.DataFrame:
        """A model must know which fractions were written as 45%, to refuse a later 45."""
        if in_percent := [name for name, (column, _) in plan.items() if column in self._readers.in_percent]:
            frame.attrs[PERCENT_COLUMNS] = in_percent
        return frame

    def _scan(self, plan: _Plan) -> Iterator[pa.Table]:
        return self._census.stack.scan(list(dict.fromkeys(column for column, _ in plan.values())))


def _name_key(name: str) -> str:
    return spelling_key(str(name).replace("_", " "))


def _typed(table: pa.Table, plan: _Plan) -> dict[str, Any]:
    return {name: read(whole(table[column])) for name, (column, read) in plan.items()}


def _frame(columns: dict[str, Any], n_rows: int) -> pd.DataFrame:
    return pd.DataFrame(columns, pd.RangeIndex(n_rows), copy=False)


def _joined(pieces: list[Any]) -> Any:
    if isinstance(pieces[0], np.ndarray):
        return np.concatenate(pieces)
    if isinstance(pieces[0], pd.Categorical) and len({id(piece.dtype) for piece in pieces}) > 1:
        # A batch of blanks has no categories, and so may differ from the others in their type.
        kind = next((piece.categories.dtype for piece in pieces if len(piece.categories)), object)
        return union_categoricals([piece.rename_categories(piece.categories.astype(kind)) for piece in pieces])
    return pd.concat(map(pd.Series, pieces), ignore_index=True)


def open_table(
    path: str | os.PathLike[str], options: ReadOptions | None = None, n_jobs: int | None = None
) -> TableSource:
    """Open a file, a folder or a glob of files as one table. Use it in a `with` block."""
    return TableSource(path, options or ReadOptions(), n_jobs)


def read_table(
    path: str | os.PathLike[str],
    columns: Iterable[str] | None = None,
    *,
    encoding: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    sheet: str | int | None = None,
    delimiter: str | None = None,
    header_row: int | None = None,
    categories: Sequence[str] = (),
) -> pd.DataFrame:
    """Read a table as the command line does, into numbers, dates and categories.

    The keywords are needed only when a message asks for one.

    Parameters
    ----------
    path : str or path
        A file of delimited text, JSON Lines, Parquet, a workbook, or a Stata, SPSS or SAS file, zipped or not. Also a
        folder or a glob of such files, or a database's URL followed by ``#`` and a table or a query.
    columns : list of str, optional
        The columns to read. By default, all of them.
    encoding : str, optional
        The encoding of text that is not UTF-8, UTF-16 or Windows-1252, such as ``"cp1250"``.
    decimal : {".", ","}, optional
        The decimal mark.
    date_order : {"dmy", "mdy", "ymd"}, optional
        The order of day, month and year.
    sheet : str or int, optional
        A workbook's sheet, by name or by position from 1.
    delimiter : str, optional
        The character between cells.
    header_row : int, optional
        The line that has the column names, from 1.
    categories : list of str, optional
        Columns that hold labels, whatever they look like.

    Returns
    -------
    pandas.DataFrame
        The typed columns. Its ``attrs["notes"]`` lists what was skipped, merged or read as blank.
    """
    with open_table(
        path, ReadOptions(encoding, decimal, date_order, sheet, delimiter, header_row, categories)
    ) as table:
        frame = table.read([columns] if isinstance(columns, str) else columns)
        frame.attrs["notes"] = table.notes
    return frame
