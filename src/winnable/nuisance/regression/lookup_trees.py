"""A value for each of one feature's bins, as a tree with no more leaves than the data can tell apart."""

import numpy as np

from winnable.arrays import Booleans, Floats, Integers
from winnable.engine.binning import MAX_BINS, MISSING_BIN
from winnable.engine.trees import ValuedTree
from winnable.nuisance.regression.shapes import Shapes

# A split must be worth this many squared standard errors, and this share of the values' variance.
_SMALLEST_GAIN = 0.004
_SMALLEST_SHARE = 1e-5


def lookup_tree(feature: int, shapes: Shapes, values: Floats, precision: float) -> ValuedTree:
    """`precision` is that of a mean over all rows."""
    counts = shapes.counts
    share = counts / counts.sum()
    smallest_gain = max(
        _SMALLEST_GAIN / max(precision, 1e-300), _SMALLEST_SHARE * share @ (values - share @ values) ** 2
    )
    order = np.argsort(values, kind="stable") if shapes.is_category else np.arange(len(values))
    spans, left, goes_right = [order[counts[order] > 0]], [], []
    for node, bins in enumerate(spans):
        cut = _best_cut(share[bins], values[bins], smallest_gain)
        left.append(len(spans) if cut else node)
        goes_right.append(_right_bins(shapes, values, bins[cut]) if cut else np.zeros(MAX_BINS, dtype=bool))
        if cut:
            spans += [bins[:cut], bins[cut:]]
    children = np.array(left, dtype=np.uint32)
    return ValuedTree(
        feature=np.where(children == np.arange(len(spans)), 0, feature).astype(np.uint16),
        left=children,
        goes_right=np.packbits(goes_right, axis=1, bitorder="little"),
        value=np.array([[counts[bins] @ values[bins] / counts[bins].sum()] for bins in spans]),
        cover=np.array([counts[bins].sum() for bins in spans]),
    )


def _best_cut(share: Floats, values: Floats, smallest_gain: float) -> int:
    """How many bins go left, or 0 for no split."""
    if len(share) < 2:
        return 0
    whole = share.sum()
    squares = share * (values - share @ values / whole)
    below = np.cumsum(share)[:-1]
    gains = np.cumsum(squares)[:-1] ** 2 * whole / (below * (whole - below))
    return int(gains.argmax()) + 1 if gains.max() > smallest_gain else 0


def _right_bins(shapes: Shapes, values: Floats, first_right: Integers) -> Booleans:
    right = np.zeros(MAX_BINS, dtype=bool)
    if shapes.is_category:
        right[: len(values)] = values >= values[first_right]
    else:
        right[first_right:] = True
        if not shapes.counts[MISSING_BIN]:
            # A blank that fitting never saw goes the way of the median.
            right[MISSING_BIN] = right[np.searchsorted(np.cumsum(shapes.counts), shapes.counts.sum() / 2)]
    return right
