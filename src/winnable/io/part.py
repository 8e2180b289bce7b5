"""One file of a table, or one result from a database: parsed once, whatever its format, and then read by column."""

import errno
import io
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path
from tempfile import gettempdir

import pyarrow as pa
import pyarrow.compute as pc

from winnable.errors import InputError
from winnable.io.cells import as_text, trimmed
from winnable.threads import stop_if_abandoned

DATE_ORDERS = ("dmy", "mdy", "ymd")
_MARK_NAMES = {"point": ".", "dot": ".", "comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "pipe": "|"}
# A batch is large enough to hide the cost of a call to Arrow, and small enough for a few of them to fit in any memory.
_BATCH_CELLS = 2**21
_MOST_BATCH_ROWS = 2**16


@dataclass(frozen=True)
class ReadOptions:
    """None leaves a setting to the file.

    `decimal` is "." or ",", and `date_order` is "dmy", "mdy" or "ymd". `sheet` is a name, or a position from 1.
    `header_row` counts lines from 1. `categories` names columns that hold labels, whatever they look like.
    """

    encoding: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    sheet: str | int | None = None
    delimiter: str | None = None
    header_row: int | None = None
    categories: Sequence[str] = ()

    def __post_init__(self) -> None:
        for setting in ("decimal", "delimiter", "date_order"):
            if (value := getattr(self, setting)) is not None:
                object.__setattr__(self, setting, _MARK_NAMES.get(str(value).lower(), str(value).lower()))
        names = [self.categories] if isinstance(self.categories, str) else self.categories or ()
        object.__setattr__(self, "categories", tuple(names))
        if self.decimal not in (None, ".", ","):
            raise InputError(f"[[decimal|--decimal]] is {self.decimal!r}. Use point or comma.")
        if self.date_order not in (None, *DATE_ORDERS):
            raise InputError(f"[[date_order|--date-order]] is {self.date_order!r}. Use dmy, mdy or ymd.")
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n\0'):
            raise InputError(f"[[delimiter|--delimiter]] is {self.delimiter!r}. Use one character, or the word tab.")
        if self.header_row is not None and not (isinstance(self.header_row, int) and self.header_row >= 1):
            raise InputError(f"[[header_row|--header-row]] is {self.header_row!r}. Use a line number, from 1.")
        try:
            io.TextIOWrapper(io.BytesIO(), encoding=self.encoding or "utf-8")
        except LookupError as error:
            raise InputError(
                f"[[encoding|--encoding]] is {self.encoding!r}, which is unknown. Use a name such as utf-8 or cp1250."
            ) from error


class Part(ABC):
    """The parsed rows are kept in Arrow files in `scratch`, a folder of the part's own.

    Every later pass therefore costs no parsing, touches only the columns that it wants, and meets the same rows in the
    same order, which a database does not promise. `delimiter` and `needs_bom` say how to write text for whoever saved
    the file.
    """

    names: list[str]
    delimiter = ","
    needs_bom = False

    def __init__(self, name: str, scratch: Path) -> None:
        self.name, self._scratch = name, scratch
        self.notes: list[str] = []

    @abstractmethod
    def parse(self) -> Iterator[pa.Table]:
        """Every row that is not empty, as typed and in order. A column's type may differ between batches."""

    @property
    def batch_rows(self) -> int:
        return min(_MOST_BATCH_ROWS, max(2048, _BATCH_CELLS // len(self.names)))

    @property
    def schemas(self) -> list[pa.Schema]:
        return [schema for _, schema, _ in self._stored]

    @property
    def n_rows(self) -> int:
        return sum(sum(sizes) for _, _, sizes in self._stored)

    def scan(self, names: Sequence[str], start: int = 0) -> Iterator[pa.Table]:
        """Some columns of the rows from position `start` on."""
        for path, schema, sizes in self._stored:
            columns = pa.ipc.IpcReadOptions(included_fields=list(map(schema.get_field_index, names)), use_threads=False)
            with pa.OSFile(str(path)) as file:
                stored = pa.ipc.open_file(file, options=columns)
                for index, size in enumerate(sizes):
                    if start < size:
                        yield pa.Table.from_batches([stored.get_batch(index)]).select(list(names))[max(start, 0) :]
                    start -= size

    def find(self, name: str, value: str) -> int:
        """The position of the first row that has a value in a column, or -1."""
        start = 0
        for table in self.scan([name]):
            if (row := pc.index(trimmed(as_text(table[name])), value).as_py()) >= 0:
                return int(start + row)
            start += len(table)
        return -1

    def place(self, row: int) -> str:
        """What the owner of the file calls the row at a position."""
        return f"row {row + 1}"

    @cached_property
    def _stored(self) -> list[tuple[Path, pa.Schema, list[int]]]:
        """A file for each run of batches with the same types, and the number of rows in each batch."""
        batches = (batch for table in self.parse() for batch in table.to_batches(self.batch_rows) if len(batch))
        stored: list[tuple[Path, pa.Schema, list[int]]] = []
        for index, (schema, run) in enumerate(groupby(batches, lambda batch: batch.schema)):
            path, sizes = self._scratch / f"{index}.arrow", []
            with in_temporary_folder(), pa.OSFile(str(path), "wb") as file, pa.ipc.new_file(file, schema) as writer:
                for batch in run:
                    stop_if_abandoned()
                    writer.write_batch(batch)
                    sizes.append(len(batch))
            stored.append((path, schema, sizes))
        return stored


@contextmanager
def in_temporary_folder() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise InputError(
            f"The temporary folder {gettempdir()} has no room for a copy of the table. Free some space, or set the "
            "environment variable TMPDIR to a folder on a larger disk."
        ) from error
