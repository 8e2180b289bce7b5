"""What the reader needs from one file, whatever its format."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from winnable.io.cells import as_text, trimmed

_BATCH_CELLS = 2**20
_MOST_BATCH_ROWS = 2**16


class Part(ABC):
    """One file of a table. `delimiter` and `needs_bom` say how to write text for whoever saved it."""

    schema: pa.Schema
    n_rows: int | None = None
    delimiter = ","
    needs_bom = False

    def __init__(self, path: Path) -> None:
        self.path = path
        self.notes: list[str] = []

    @property
    def batch_rows(self) -> int:
        return min(_MOST_BATCH_ROWS, max(2048, _BATCH_CELLS // len(self.schema)))

    @abstractmethod
    def scan(self, names: Sequence[str]) -> Iterator[pa.Table]:
        """Some columns of every row that is not empty, as typed and in order."""

    def place_of(self, name: str, value: str) -> str | None:
        """Where a value first stands in a column, such as "row 12"."""
        passed = 0
        for table in self.scan([name]):
            if (row := pc.index(trimmed(as_text(table[name])), value).as_py()) >= 0:
                return self._place(passed + row)
            passed += len(table)
        return None

    def _place(self, row: int) -> str:
        return f"row {row + 1}"
