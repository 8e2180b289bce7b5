"""An order of rows that depends only on what they hold, so that no result depends on how a file was sorted."""

from collections.abc import Sequence

import numpy as np
from pandas.util import hash_array

from winnable.arrays import Array, Integers


def canonical_order(columns: Sequence[Array]) -> Integers:
    """By a hash of each row, which takes one sort however many columns there are. Only equal rows tie."""
    key = np.zeros(len(columns[0]), dtype=np.uint64)
    for column in columns:
        # Equal values must have equal bits: adding 0 mends -0, and every blank becomes the same NaN.
        values = np.add(column, 0.0, dtype=np.float64)
        values[np.isnan(values)] = np.nan
        key = hash_array(key ^ hash_array(values))
    return np.argsort(key)
