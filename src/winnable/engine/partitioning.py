"""Dividing a node's rows between its children."""

import numpy as np

from winnable.arrays import Array
from winnable.engine.histogram import PREFETCH_ROWS
from winnable.engine.intrinsics import prefetch
from winnable.engine.jit import inner_kernel

_RUN = 1024


@inner_kernel
def partition(X_binned: Array, entries: Array, feature: int, goes_right: Array, spare: Array) -> None:
    """Put the entries that go left before those that go right, each in their order."""
    sides = np.empty(_RUN, dtype=np.uint8)
    n_left = n_right = np.uintp(0)
    for start in range(0, len(entries), _RUN):
        run = entries[start : start + _RUN]
        # Looking up the sides first keeps the slow reads of X out of the chain of moves.
        for index in range(len(run)):
            upcoming = np.intp(run[np.uintp(min(index + PREFETCH_ROWS, len(run) - 1))].row)
            prefetch(X_binned, upcoming * X_binned.shape[1] + feature)
            bin_ = X_binned[run[index].row, feature]
            sides[index] = (goes_right[bin_ >> 3] >> (bin_ & 7)) & 1
        # Writing to both sides and advancing one is quicker than a branch that cannot be predicted.
        for index in range(len(run)):
            is_right = np.uintp(sides[index])
            spare[n_right] = run[index]
            entries[n_left] = run[index]
            n_right += is_right
            n_left += np.uintp(1) - is_right
    right = entries[n_left:]
    for index in range(len(right)):
        right[index] = spare[index]
