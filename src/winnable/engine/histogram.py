"""Sums by feature and bin, which are all that a split needs to know about a node's rows.

A histogram has the shape (features, bins, cells, 4). A cell is an arm, or, for an outcome of several classes,
class * n_arms + arm. Its four moments are the count of rows and the sums of w, w * target and w * target ** 2.
Histograms of separate rows add up.
"""

import numpy as np

from winnable.arrays import Array, Floats, Integers
from winnable.engine.intrinsics import add_four, prefetch
from winnable.engine.jit import inner_kernel

COUNT, WEIGHT, SUM, SQUARES = range(4)

# What a tree knows of a row. It moves with the row when a node is divided, so a node reads it in order.
ENTRY = np.dtype([("row", np.uint32), ("cell", np.uint32), ("weight", np.float32), ("target", np.float32)], align=True)

# More features than this in one pass over the rows would push their histograms out of the cache.
_FEATURES_A_PASS = 24
PREFETCH_ROWS = 16


def empty_histograms(*shape: int) -> Floats:
    """Aligned so that no cell's four moments straddle two cache lines."""
    size = int(np.prod(shape)) * 4
    memory = np.empty(size + 8)
    skip = -memory.ctypes.data % 64 // 8
    return memory[skip : skip + size].reshape(*shape, 4)


@inner_kernel
def fill_histogram(histogram: Floats, X_binned: Array, entries: Array, features: Integers, n_arms: int) -> None:
    _, n_bins, n_cells, _ = histogram.shape
    bin_size = n_cells * 4
    feature_size = n_bins * bin_size
    flat = histogram.ravel()
    for index in range(len(features) * feature_size):
        flat[index] = 0.0
    last = len(entries) - 1
    for first in range(0, len(features), _FEATURES_A_PASS):
        some = features[first : first + _FEATURES_A_PASS]
        for index in range(len(entries)):
            upcoming = np.intp(entries[np.uintp(min(index + PREFETCH_ROWS, last))].row)
            prefetch(X_binned, upcoming * X_binned.shape[1] + some[0])
            entry = entries[index]
            row, weight, target = entry.row, np.float64(entry.weight), np.float64(entry.target)
            moments = (1.0, weight, weight * target, weight * target * target)
            offset = first * feature_size + np.intp(entry.cell) * 4
            for position in range(len(some)):
                add_four(histogram, offset + np.intp(X_binned[row, some[position]]) * bin_size, moments)
                offset += feature_size
    if n_cells > n_arms:
        _compare_classes_with_the_rest(histogram, len(features), n_arms)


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
