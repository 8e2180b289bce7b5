"""Where a table's batches are worked on: here, unless a cluster offers to."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pandas as pd

from winnable.data.files import Rows

Work = Callable[[pd.DataFrame], Any]
Batches = Iterable[tuple[Rows, pd.DataFrame]]
Runner = Callable[[Work, Batches], Iterator[tuple[Rows, Any]]]


def run_here(work: Work, batches: Batches) -> Iterator[tuple[Rows, Any]]:
    """Each batch's rows with the result for its frame, in order."""
    return ((rows, work(typed)) for rows, typed in batches)
