"""Sums by feature and bin, which are all that a split needs to know about a node's rows.

A histogram has the shape (features, bins, cells, 4). A cell is an arm, or, for an outcome of several classes,
class * n_arms + arm. Its four moments are the count of rows and the sums of w, w * target and w * target ** 2.
Histograms of separate rows add up.
"""

import numpy as np

from winnable.arrays import Array, Floats, Integers
from winnable.engine.jit import add_four, inner_kernel, prefetch

COUNT, WEIGHT, SUM, SQUARES = range(4)

# What a tree knows of a row. It moves with the row when a node is divided, so a node reads it in order.
ENTRY = np.dtype([("row", np.uint32), ("cell", np.uint32), ("weight", np.float32), ("target", np.float32)], align=True)

# A run of rows stays in the cache while each group of features is counted over it.
_RUN, _GROUP = 2048, 6
PREFETCH_ROWS = 16


def empty_histograms(*shape: int) -> Floats:
    """Aligned so that no cell's four moments straddle two cache lines."""
    size = int(np.prod(shape)) * 4
    memory = np.empty(size + 8)
    skip = -memory.ctypes.data % 64 // 8
    return memory[skip : skip + size].reshape(*shape, 4)


@inner_kernel
def fill_histogram(histogram: Floats, X_binned: Array, entries: Array, features: Integers, n_arms: int) -> None:
    flat = histogram[: len(features)].ravel()
    for index in range(len(flat)):
        flat[index] = 0.0
    n_groups = (len(features) + _GROUP - 1) // _GROUP
    for start in range(0, len(entries), _RUN):
        for group in range(n_groups):
            first, last = group * len(features) // n_groups, (group + 1) * len(features) // n_groups
            _count_group(histogram[first:last], X_binned, entries[start : start + _RUN], features[first:last])
    if histogram.shape[2] > n_arms:
        _compare_classes_with_the_rest(histogram, len(features), n_arms)


@inner_kernel
def _count_group(histogram: Floats, X_binned: Array, entries: Array, features: Integers) -> None:
    """Add rows to the histograms of up to six features.

    All of a row's bins are read before any sum is written. A processor holds back a read until it knows where
    the earlier writes go, so a plain loop over the features takes twice as long.
    """
    count, bin_size = len(features), histogram.shape[2] * 4
    size, last = histogram.shape[1] * bin_size, count - 1
    f0, f1, f2 = features[0], features[min(1, last)], features[min(2, last)]
    f3, f4, f5 = features[min(3, last)], features[min(4, last)], features[last]
    for index in range(len(entries)):
        upcoming = np.intp(entries[np.uintp(min(index + PREFETCH_ROWS, len(entries) - 1))].row)
        prefetch(X_binned, upcoming * X_binned.shape[1] + f0)
        entry = entries[index]
        row, cell, weight, target = entry.row, np.intp(entry.cell) * 4, np.float64(entry.weight), entry.target
        moments = (1.0, weight, weight * target, weight * target * target)
        b0, b1, b2 = X_binned[row, f0], X_binned[row, f1], X_binned[row, f2]
        b3, b4, b5 = X_binned[row, f3], X_binned[row, f4], X_binned[row, f5]
        add_four(histogram, cell + b0 * bin_size, moments)
        if count > 1:
            add_four(histogram, cell + b1 * bin_size + size, moments)
        if count > 2:
            add_four(histogram, cell + b2 * bin_size + 2 * size, moments)
        if count > 3:
            add_four(histogram, cell + b3 * bin_size + 3 * size, moments)
        if count > 4:
            add_four(histogram, cell + b4 * bin_size + 4 * size, moments)
        if count > 5:
            add_four(histogram, cell + b5 * bin_size + 5 * size, moments)


@inner_kernel
def _compare_classes_with_the_rest(histogram: Floats, n_features: int, n_arms: int) -> None:
    """Give each class its whole arm's count and weight. It then reads like a 0/1 outcome of its own."""
    _, n_bins, n_cells, _ = histogram.shape
    for feature in range(n_features):
        for bin_ in range(n_bins):
            for cell in range(n_arms, n_cells):
                histogram[feature, bin_, cell % n_arms, COUNT] += histogram[feature, bin_, cell, COUNT]
                histogram[feature, bin_, cell % n_arms, WEIGHT] += histogram[feature, bin_, cell, WEIGHT]
            for cell in range(n_arms, n_cells):
                histogram[feature, bin_, cell, COUNT] = histogram[feature, bin_, cell % n_arms, COUNT]
                histogram[feature, bin_, cell, WEIGHT] = histogram[feature, bin_, cell % n_arms, WEIGHT]


@inner_kernel
def subtract_histogram(parent: Floats, child: Floats) -> None:
    """Turn a node's histogram into that of the child's sibling."""
    whole, part = parent.ravel(), child.ravel()
    for index in range(len(whole)):
        whole[index] -= part[index]


@inner_kernel
def sum_branches(by_bin: Floats, bins: Integers, branch_of_bin: Array, sums: Floats) -> None:
    """Add up the `bins` of one feature's histogram into `sums`, of shape (branches, cells, 4)."""
    n_cells, flat = by_bin.shape[1], sums.ravel()
    for index in range(len(flat)):
        flat[index] = 0.0
    for position in range(len(bins)):
        bin_ = bins[position]
        for cell in range(n_cells):
            moments = (by_bin[bin_, cell, 0], by_bin[bin_, cell, 1], by_bin[bin_, cell, 2], by_bin[bin_, cell, 3])
            add_four(sums, (np.intp(branch_of_bin[bin_]) * n_cells + cell) * 4, moments)
