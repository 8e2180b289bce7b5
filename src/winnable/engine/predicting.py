"""Sending rows down trees: a run of rows a level at a time, so that one row's wait for memory hides another's."""

import numpy as np

from winnable.arrays import Array, Floats, Integers
from winnable.engine.jit import inner_kernel, kernel

_RUN = 256


@inner_kernel
def _descend(
    X_binned: Array, rows: Integers, feature: Integers, left: Integers, goes_right: Array, at: Integers
) -> None:
    """Leave in `at` the leaf of each of `rows`. A leaf leads to itself, so no row needs a test of its own."""
    for index in range(len(rows)):
        at[index] = 0
    moved = np.uint32(1)
    while moved:
        moved = np.uint32(0)
        for index in range(len(rows)):
            node = at[index]
            bin_ = X_binned[rows[index], feature[node]]
            at[index] = child = np.uint32(left[node] + ((goes_right[node, bin_ >> 3] >> (bin_ & 7)) & 1))
            moved = np.uint32(moved | (child ^ left[child]))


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
