"""Columns added to a table a batch at a time."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from winnable import progress
from winnable.data.schema import warn_of_novelties
from winnable.io import Destination, Rows, Written, write_table

# A batch's new columns, and a count of its values that fitting never saw.
Added = tuple[dict[str, Any], Mapping[str, int]]


def write_with_columns(out: Destination, results: Iterable[tuple[Rows, Added]], n_rows: int, verbatim: bool) -> Written:
    """Rows keep their order and their own columns. Values that fitting never saw are told once, at the end."""
    novelties = Counter[str]()

    def extended(advance: progress.Advance) -> Iterator[tuple[Rows, dict[str, Any]]]:
        for rows, (columns, found) in results:
            novelties.update(found)
            yield rows, columns
            advance(len(rows))

    with progress.task("Adding columns", n_rows) as advance:
        written = write_table(out, extended(advance), verbatim)
    warn_of_novelties(novelties)
    return written
