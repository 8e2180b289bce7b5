"""Sums by feature and bin, which are all that a split needs to know about a node's rows.

A histogram has the shape (features, bins, cells, 4). A cell is an arm, or, for an outcome of several classes,
class * n_arms + arm. Its four moments are the count of rows and the sums of w, w * target and w * target ** 2.
Histograms of separate rows add up.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from winnable.arrays import Array, Floats, Integers
from winnable.engine.intrinsics import (
    INT32,
    INT64,
    instructions,
    keep_loops_plain,
    load,
    minus,
    pack,
    plus,
    require_contiguous,
    store,
    write_vector,
)
from winnable.engine.jit import in_place_kernel, inner_kernel

COUNT, WEIGHT, SUM, SQUARES = range(4)
CELL_BYTES = 32

# What a tree knows of a row. A sample keeps the first three fields, and puts the row's bins in place of its number.
ENTRY = np.dtype([("cell", np.uint32), ("weight", np.float32), ("target", np.float32), ("row", np.uint32)], align=True)
FIRST_BIN = 12

# A run of rows stays in the cache while each group of features is counted over it.
RUN = 2048
# The addresses of more features would not fit in registers.
GROUP = 5


def empty_histograms(*shape: int) -> Floats:
    """Aligned so that no cell's four moments straddle two cache lines."""
    size = math.prod(shape) * 4
    memory = np.empty(size + 8)
    skip = -memory.ctypes.data % 64 // 8
    return memory[skip : skip + size].reshape(*shape, 4)


def empty_sample(n_rows: int, n_features: int) -> Array:
    return empty_histograms(n_rows, math.ceil((FIRST_BIN + n_features) / CELL_BYTES)).view(np.uint8)


def sample_of(entries: Array, X_binned: Array, features: Integers | None = None, out: Array | None = None) -> Array:
    """A tree's own copy of its rows, as bytes of the shape (rows, pieces, 32): an entry's fields, then its bins.

    A row moves whole when its node is divided, so a node reads its rows in order. Looking each one up in `X_binned`
    instead takes nearly twice as long, and five times as long once that outgrows the cache.
    """
    everything = np.arange(X_binned.shape[1])
    features = everything if features is None else features
    sample = empty_sample(len(entries), len(features)) if out is None else out[: len(entries)]
    _fill_sample(
        sample,
        sample.view(np.uint32),
        entries.view(np.uint32).reshape(-1, 4),
        np.ascontiguousarray(X_binned).reshape(-1, 1),
        X_binned.shape[1],
        features.astype(np.uint16),
        np.array_equal(features, everything),
    )
    return sample


@in_place_kernel
def _fill_sample(
    sample: Array, words: Array, entries: Array, bins: Array, n_columns: int, features: Integers, takes_all: bool
) -> None:
    keep_loops_plain()
    for index in range(len(entries)):
        start = entries[index, 3] * n_columns - FIRST_BIN
        # Whole pieces take in some bytes on either side of a row, which the first and last rows do not have.
        if takes_all & (start >= 0) & (start + sample.strides[0] <= len(bins)):
            window = bins[np.uintp(start) :]
            for piece in range(sample.shape[1]):
                store(sample, index, piece, load(window, 0, piece))
        else:
            for position in range(len(features)):
                sample[index, 0, FIRST_BIN + position] = bins[np.uintp(start + FIRST_BIN + features[position]), 0]
        for field in range(3):
            words[index, 0, field] = entries[index, field]


@inner_kernel
def fill_histogram(histogram: Floats, sample: Array, features: Integers, n_arms: int) -> None:
    """Overwrite the first histograms with the sums of a sample's rows, one for each of `features`."""
    keep_loops_plain()
    n_features, (_, n_bins, n_cells, _) = len(features), histogram.shape
    for cell in range(n_features * n_bins * n_cells):
        store(histogram, 0, cell, pack(0.0, 0.0, 0.0, 0.0))
    n_groups = (n_features + GROUP - 1) // GROUP
    for start in range(0, len(sample), RUN):
        for group in range(n_groups):
            first, last = group * n_features // n_groups, (group + 1) * n_features // n_groups
            _count_group(histogram[first:last], sample[start : start + RUN], features[first:last])
    if n_cells > n_arms:
        for feature in range(n_features):
            _compare_classes_with_the_rest(histogram[feature], n_arms)


@instructions
def _count_group(_typing: Any, histogram: Any, sample: Any, features: Any) -> Any:
    """Add rows to the histograms of up to `GROUP` features.

    A forest spends most of its time here, bound by the number of instructions. So each number of features gets a
    loop of its own, which keeps everything in registers. In Python it would be:

        for cell, w, target, bins in sample:
            for position, feature in enumerate(features):
                histogram[position, bins[feature], cell] += (1, w, w * target, w * target * target)
    """
    require_contiguous(histogram, sample, features)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        arrays = [
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, arguments, strict=True)
        ]
        for count in range(1, GROUP + 1):
            with builder.if_then(builder.icmp_signed("==", arrays[2].nitems, INT64(count))):
                _write_counting_loop(builder, arrays, count)

    return types.void(histogram, sample, features), generate


def _write_counting_loop(builder: Any, arrays: list[Any], count: int) -> None:
    histogram, sample, features = arrays
    feature_bytes, bin_bytes = cgutils.unpack_tuple(builder, histogram.strides)[:2]
    n_rows, row_bytes = builder.extract_value(sample.shape, 0), builder.extract_value(sample.strides, 0)

    def read(array: Any, index: Any) -> Any:
        return builder.zext(builder.load(builder.gep(array, [index])), INT64)

    columns = [read(features.data, INT64(position)) for position in range(count)]
    with cgutils.for_range(builder, n_rows) as loop:
        row = builder.gep(sample.data, [builder.mul(loop.index, row_bytes)])
        cell, bins = read(builder.bitcast(row, INT32.as_pointer()), INT64(0)), builder.gep(row, [INT64(FIRST_BIN)])
        floats = builder.bitcast(row, ir.FloatType().as_pointer())
        weight, target = (
            builder.fpext(builder.load(builder.gep(floats, [INT64(at)])), ir.DoubleType()) for at in (1, 2)
        )
        total = builder.fmul(weight, target)
        moments = write_vector(builder, [ir.DoubleType()(1), weight, total, builder.fmul(total, target)])
        first_bin = builder.gep(builder.bitcast(histogram.data, row.type), [builder.mul(cell, INT64(CELL_BYTES))])
        for column in columns:
            offset = builder.mul(read(bins, column), bin_bytes)
            sums = builder.bitcast(builder.gep(first_bin, [offset]), moments.type.as_pointer())
            builder.store(builder.fadd(builder.load(sums, align=8), moments), sums, align=8)
            first_bin = builder.gep(first_bin, [feature_bytes])


@inner_kernel
def _compare_classes_with_the_rest(by_bin: Floats, n_arms: int) -> None:
    """Give each class its whole arm's count and weight. It then reads like a 0/1 outcome of its own."""
    keep_loops_plain()
    n_bins, n_cells, _ = by_bin.shape
    for bin_ in range(n_bins):
        for arm in range(n_arms):
            count = weight = 0.0
            for cell in range(arm, n_cells, n_arms):
                count, weight = count + by_bin[bin_, cell, COUNT], weight + by_bin[bin_, cell, WEIGHT]
            for cell in range(arm, n_cells, n_arms):
                by_bin[bin_, cell, COUNT], by_bin[bin_, cell, WEIGHT] = count, weight


@inner_kernel
def subtract_histogram(parent: Floats, child: Floats) -> None:
    """Turn a node's histogram into that of the child's sibling."""
    keep_loops_plain()
    for cell in range(parent.size // 4):
        store(parent, 0, cell, minus(load(parent, 0, cell), load(child, 0, cell)))


@inner_kernel
def sum_branches(by_bin: Floats, bins: Integers, branch_of_bin: Array, sums: Floats) -> None:
    """Add up the `bins` of one feature's histogram into `sums`, of shape (branches, cells, 4)."""
    keep_loops_plain()
    for cell in range(sums.size // 4):
        store(sums, 0, cell, pack(0.0, 0.0, 0.0, 0.0))
    for position in range(len(bins)):
        bin_ = bins[position]
        branch = branch_of_bin[bin_]
        for cell in range(by_bin.shape[1]):
            store(sums, branch, cell, plus(load(sums, branch, cell), load(by_bin, bin_, cell)))
