"""An open table: its columns, facts about them, and its rows as typed values."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self, TypedDict, Unpack

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import union_categoricals

from winnable.data.columns import spelling_key
from winnable.data.frames import require_columns
from winnable.data.schema import Schema
from winnable.errors import InputError, quoted
from winnable.io.cells import whole
from winnable.io.census import Census, ColumnFacts
from winnable.io.conventions import Conventions
from winnable.io.options import ReadOptions
from winnable.io.readers import Reader, Readers, Role
from winnable.io.stack import Stack
from winnable.progress import Advance, task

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
    conventions: Conventions

    def __len__(self) -> int:
        return len(self.cells)


class TableSource:
    """A table in one or more files. The package's docstring explains the arguments of `read`."""

    def __init__(self, path: str | os.PathLike[str], options: ReadOptions) -> None:
        self._scratch = TemporaryDirectory(prefix="winnable-")
        try:
            stack = Stack(path, options, Path(self._scratch.name))
            self.name: str = stack.name
            self.columns: list[str] = stack.schema.names
            categories = {self.resolve(name, "[[categories|--categories]]") for name in options.categories}
        except BaseException:
            self.close()
            raise
        self._census = Census(stack, categories)
        self._conventions = Conventions(self._census, options)
        self._readers = Readers(self._census, self._conventions)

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
        frames = self.frames(columns, **roles)
        with task(f"Reading {self.name}", self.n_rows) as advance:
            return join_frames(frames, self.n_rows, advance)

    def frames(self, columns: Iterable[str] | None = None, **roles: Unpack[Roles]) -> Iterator[pd.DataFrame]:
        """What `read` gives, in batches."""
        plan = self._plan(columns, **roles)
        return (_frame(_typed(table, plan), len(table)) for table in self._scan_for(plan))

    def batches(
        self, columns: Iterable[str] | None = None, **roles: Unpack[Roles]
    ) -> Iterator[tuple[Rows, pd.DataFrame]]:
        """What `frames` gives, each with its rows as typed. A fault in a column is raised before the first."""
        plan = self._plan(columns, **roles)
        tables = self._census.scan(self.columns)
        return ((Rows(table, self._conventions), _frame(_typed(table, plan), len(table))) for table in tables)

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for name in self.columns:
            spellings.setdefault(_name_key(name), []).append(name)
        return spellings

    def _plan(
        self,
        columns: Iterable[str] | None,
        *,
        labels: Iterable[str] = (),
        ids: Iterable[str] = (),
        numbers: Iterable[str] = (),
        schema: Schema | None = None,
    ) -> _Plan:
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
        own = {name: self.resolve(name) for name in roles}
        readers = self._readers.choose([(own[name], role) for name, role in roles.items()])
        return {name: (own[name], read) for name, read in zip(roles, readers, strict=True)}

    def _scan_for(self, plan: _Plan) -> Iterator[pa.Table]:
        return self._census.scan(list(dict.fromkeys(column for column, _ in plan.values())))


def _name_key(name: str) -> str:
    return spelling_key(str(name).replace("_", " "))


def _typed(table: pa.Table, plan: _Plan) -> dict[str, Any]:
    return {name: read(whole(table[column])) for name, (column, read) in plan.items()}


def _frame(columns: dict[str, Any], n_rows: int) -> pd.DataFrame:
    return pd.DataFrame(columns, pd.RangeIndex(n_rows), copy=False)


def join_frames(frames: Iterable[pd.DataFrame], n_rows: int, advance: Advance | None = None) -> pd.DataFrame:
    """Batches of `n_rows` rows in all as one frame, without holding their numbers twice."""
    filled: dict[Any, Any] = {}
    start = 0
    for frame in frames:
        for name, column in frame.items():
            if not isinstance(column.dtype, np.dtype):
                filled.setdefault(name, []).append(column.array)
                continue
            if name not in filled:
                filled[name] = np.empty(n_rows, column.dtype)
            filled[name][start : start + len(frame)] = column.to_numpy()
        start += len(frame)
        if advance is not None:
            advance(len(frame))
    pa.default_memory_pool().release_unused()
    return _frame({name: _joined(pieces) for name, pieces in filled.items()}, start)


def _joined(pieces: Any) -> Any:
    if isinstance(pieces, np.ndarray):
        return pieces
    if isinstance(pieces[0], pd.Categorical):
        # A batch of blanks has no categories, and so may differ from the others in their type.
        kind = next((piece.categories.dtype for piece in pieces if len(piece.categories)), object)
        return union_categoricals([piece.rename_categories(piece.categories.astype(kind)) for piece in pieces])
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
