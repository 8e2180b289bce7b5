"""Sending rows down trees: a run of rows a level at a time, so that one row's wait for memory hides another's."""

import numpy as np

from winnable.arrays import Array, Floats, Integers
from winnable.engine.binning import MAX_BINS
from winnable.engine.jit import inner_kernel, kernel

_RUN = 256
_BYTES_A_NODE = MAX_BINS // 8


@inner_kernel
def _descend(
    X_binned: Array, rows: Integers, feature: Integers, left: Integers, goes_right: Array, at: Integers
) -> None:
    """Leave in `at` the leaf of each of `rows`. A leaf leads to itself, so no row needs a test of its own."""
    # Flat arrays and unsigned positions spare the inner loop its multiplications and sign checks.
    values, bits, unsigned = X_binned.ravel(), goes_right.ravel(), np.uintp
    starts = np.empty(len(rows), dtype=np.uintp)
    for index in range(len(rows)):
        starts[index], at[index] = rows[index] * X_binned.shape[1], 0
    settled = 0
    while settled < len(rows):
        for index in range(len(rows)):
            node = unsigned(at[index])
            bin_ = unsigned(values[starts[index] + feature[node]])
            byte = bits[node * unsigned(_BYTES_A_NODE) + (bin_ >> unsigned(3))]
            at[index] = left[node] + ((byte >> (bin_ & unsigned(7))) & unsigned(1))
        while settled < len(rows) and left[at[unsigned(settled)]] == at[unsigned(settled)]:
            settled += 1


@kernel
def find_leaves(X_binned: Array, rows: Integers, feature: Integers, left: Integers, goes_right: Array) -> Integers:
    """The leaf of each of `rows` in one tree."""
    leaves = np.empty(len(rows), dtype=np.uint32)
    for start in range(0, len(rows), _RUN):
        _descend(X_binned, rows[start : start + _RUN], feature, left, goes_right, leaves[start : start + _RUN])
    return leaves


@kernel
def add_leaf_values(
    X_binned: Array, starts: Integers, feature: Integers, left: Integers, goes_right: Array, value: Floats, out: Floats
) -> None:
    """Add to `out`, of shape (rows, outputs), the value of each row's leaf in each tree."""
    at, rows = np.empty(_RUN, dtype=np.uint32), np.empty(_RUN, dtype=np.uint32)
    for index in range(_RUN):
        rows[index] = index
    for tree in range(len(starts) - 1):
        low, high = starts[tree], starts[tree + 1]
        values = value[low:high]
        for start in range(0, len(X_binned), _RUN):
            run, totals = X_binned[start : start + _RUN], out[start : start + _RUN]
            _descend(run, rows[: len(run)], feature[low:high], left[low:high], goes_right[low:high], at)
            for output in range(values.shape[1]):
                for index in range(len(run)):
                    totals[index, output] += values[at[index], output]
