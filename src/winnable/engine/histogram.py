"""Sums by feature and bin, which are all that a split needs to know about a node's rows.

A histogram has the shape (features, bins, cells, 4). A cell is an arm, or, for an outcome of several classes,
class * n_arms + arm. Its four moments are the count of rows and the sums of w, w * target and w * target ** 2.
Histograms of separate rows add up.
"""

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
    write_prefetch,
    write_vector,
)
from winnable.engine.jit import inner_kernel

COUNT, WEIGHT, SUM, SQUARES = range(4)
CELL_BYTES = 32

# What a tree knows of a row. It moves with the row when a node is divided, so a node reads it in order.
ENTRY = np.dtype([("row", np.uint32), ("cell", np.uint32), ("weight", np.float32), ("target", np.float32)], align=True)

# A run of rows stays in the cache while each group of features is counted over it.
RUN = 2048
# The addresses of more features would not fit in registers.
GROUP = 5
# Counting this many rows takes about as long as one read from memory.
_PREFETCH_ROWS = 32


def empty_histograms(*shape: int) -> Floats:
    """Aligned so that no cell's four moments straddle two cache lines."""
    size = int(np.prod(shape)) * 4
    memory = np.empty(size + 8)
    skip = -memory.ctypes.data % 64 // 8
    return memory[skip : skip + size].reshape(*shape, 4)


@inner_kernel
def fill_histogram(histogram: Floats, X_binned: Array, entries: Array, features: Integers, n_arms: int) -> None:
    """Overwrite the first histograms with the sums of `entries`, one for each of `features`."""
    keep_loops_plain()
    n_features, (_, n_bins, n_cells, _) = len(features), histogram.shape
    for cell in range(n_features * n_bins * n_cells):
        store(histogram, 0, cell, pack(0.0, 0.0, 0.0, 0.0))
    n_groups = (n_features + GROUP - 1) // GROUP
    start = 0
    while start < len(entries):
        # The last rows have none ahead of them.
        ahead = _PREFETCH_ROWS if len(entries) - start > _PREFETCH_ROWS else 0
        stop = min(start + RUN, len(entries) - ahead)
        for group in range(n_groups):
            first, last = group * n_features // n_groups, (group + 1) * n_features // n_groups
            _count_group(histogram[first:last], X_binned, entries[start:stop], features[first:last], ahead)
        start = stop
    if n_cells > n_arms:
        for feature in range(n_features):
            _compare_classes_with_the_rest(histogram[feature], n_arms)


@instructions
def _count_group(_typing: Any, histogram: Any, X_binned: Any, entries: Any, features: Any, _ahead: Any) -> Any:
    """Add rows to the histograms of up to `GROUP` features, and prefetch the row that lies `ahead` of each.

    A forest spends most of its time here, bound by the number of instructions. So each number of features gets a
    loop of its own, which keeps everything in registers. In Python it would be:

        for row, cell, w, target in entries:
            for position, feature in enumerate(features):
                histogram[position, X_binned[row, feature], cell] += (1, w, w * target, w * target * target)
    """
    require_contiguous(histogram, entries, features)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        arrays = [
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, arguments[:4], strict=False)
        ]
        for count in range(1, GROUP + 1):
            with builder.if_then(builder.icmp_signed("==", arrays[3].nitems, INT64(count))):
                _write_counting_loop(builder, arrays, arguments[4], count)

    return types.void(histogram, X_binned, entries, features, types.intp), generate


def _write_counting_loop(builder: Any, arrays: list[Any], ahead: Any, count: int) -> None:
    histogram, X_binned, entries, features = arrays
    entry_fields: Any = ENTRY.fields
    feature_bytes, bin_bytes = cgutils.unpack_tuple(builder, histogram.strides)[:2]
    row_bytes, column_bytes = cgutils.unpack_tuple(builder, X_binned.strides)

    def read(array: Any, index: Any) -> Any:
        return builder.zext(builder.load(builder.gep(array, [index])), INT64)

    def field(index: Any, name: str, kind: Any = INT32) -> Any:
        position = builder.add(builder.mul(index, INT64(ENTRY.itemsize // 4)), INT64(entry_fields[name][1] // 4))
        return builder.gep(builder.bitcast(entries.data, kind.as_pointer()), [position])

    def row_at(index: Any) -> Any:
        return builder.mul(read(field(index, "row"), INT64(0)), row_bytes)

    offsets = [builder.mul(read(features.data, INT64(position)), column_bytes) for position in range(count)]
    columns = [builder.gep(X_binned.data, [offset]) for offset in offsets]
    # A row can straddle two cache lines, so its first and its last byte in use are both fetched.
    ends = [columns[0], columns[0]]
    for column in columns[1:]:
        ends = [
            builder.select(builder.icmp_unsigned(keeps, end, column), end, column)
            for keeps, end in zip("<>", ends, strict=True)
        ]
    with cgutils.for_range(builder, entries.nitems) as loop:
        for end in ends[:count]:
            write_prefetch(builder, builder.gep(end, [row_at(builder.add(loop.index, ahead))]))
        row, cell = row_at(loop.index), read(field(loop.index, "cell"), INT64(0))
        weight, target = (
            builder.fpext(builder.load(field(loop.index, name, ir.FloatType())), ir.DoubleType())
            for name in ("weight", "target")
        )
        total = builder.fmul(weight, target)
        moments = write_vector(builder, [ir.DoubleType()(1), weight, total, builder.fmul(total, target)])
        first_bin = builder.gep(
            builder.bitcast(histogram.data, X_binned.data.type), [builder.mul(cell, INT64(CELL_BYTES))]
        )
        # Several bins are read before their sums are written, as some processors hold back a read behind a write.
        for start in range(0, count, 3):
            for offset in [builder.mul(read(column, row), bin_bytes) for column in columns[start : start + 3]]:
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
