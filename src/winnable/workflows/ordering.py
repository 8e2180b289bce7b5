"""An order of rows that depends only on what they hold, so that no result depends on how a file was sorted."""

from collections.abc import Iterable

import numpy as np
from pandas.util import hash_array

from winnable.arrays import Array, Integers
from winnable.threads import row_blocks


def canonical_order(columns: Iterable[Array], n_rows: int) -> Integers:
    """By a hash of each row, which takes one sort however many columns there are. Only equal rows tie."""
    key = np.zeros(n_rows, dtype=np.uint64)
    for column in columns:
        for block in row_blocks(n_rows):
            # Equal values must have equal bits: adding 0 mends -0, and every blank becomes the same NaN.
            values = np.add(column[block], 0.0, dtype=np.float64)
            values[np.isnan(values)] = np.nan
            key[block] = hash_array(key[block] ^ hash_array(values))
    return np.argsort(key)
