"""Parquet files, whose columns keep their exact types."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from winnable.errors import InputError
from winnable.io.header import refuse_repeated_names, refuse_too_wide
from winnable.io.part import Part

_BUFFER_BYTES = 2**18


class ParquetPart(Part):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with self._open() as file:
            self.schema = file.schema_arrow.remove_metadata()
            self.n_rows = file.metadata.num_rows
        if not len(self.schema):
            raise InputError(f"{path.name} is empty. Give a file with columns and rows of data.")
        refuse_too_wide(len(self.schema), path.name)
        refuse_repeated_names(self.schema.names, path.name)

    def scan(self, names: Sequence[str]) -> Iterator[pa.Table]:
        with self._open() as file:
            for batch in file.iter_batches(self.batch_rows, columns=list(names), use_threads=False):
                yield pa.Table.from_batches([batch]).select(list(names))

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        try:
            # With these settings Arrow holds a page of each column at a time, however large the row groups are.
            with pq.ParquetFile(self.path, pre_buffer=False, buffer_size=_BUFFER_BYTES) as file:
                yield file
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{self.path.name} is cut off, damaged or not Parquet. Get a new copy.") from error
