"""The count of distinct values in a column too large to keep, from its smallest hashes."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from winnable.io.cells import is_text, matches

# The standard error is one over the root of this: 0.3%.
_SIZE = 2**17
_LARGEST_EXACT = 1e15


class DistinctSketch:
    def __init__(self) -> None:
        self._smallest = np.empty(0, np.uint64)

    @property
    def count(self) -> int:
        if len(self._smallest) < _SIZE:
            return len(self._smallest)
        return round((_SIZE - 1) * 2.0**64 / float(self._smallest[-1]))

    def add(self, values: pa.Array, numbers: pa.Array | None = None) -> None:
        """`numbers` are the same values as floats, if they are at hand: floats hash far faster than text."""
        if numbers is not None and (pc.max(pc.abs(numbers)).as_py() or 0) < _LARGEST_EXACT:
            values = numbers
        elif is_text(values.type):
            plain = matches(values, r"-?\d{1,15}(?:\.\d+)?(?:[eE]-\d+)?")
            self._merge(values.filter(plain).cast(pa.float64()))
            values = values.filter(~plain)
        self._merge(values)

    def _merge(self, values: pa.Array) -> None:
        hashes = pd.util.hash_array(values.drop_null().to_numpy(zero_copy_only=False), categorize=False)
        if len(self._smallest) == _SIZE:
            hashes = hashes[hashes < self._smallest[-1]]
        if len(hashes):
            merged = np.sort(np.concatenate([self._smallest, np.sort(hashes)]), kind="stable")
            self._smallest = merged[np.r_[True, merged[1:] != merged[:-1]]][:_SIZE]
