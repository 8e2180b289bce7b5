"""Fitted trees in the one flat format that saving, explanations and SQL read, and prediction from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from winnable.arrays import Array, Booleans, Floats, Integers
from winnable.data.schema import Features, Schema
from winnable.engine.binning import MAX_BINS, Binner
from winnable.engine.growing import GrownTree
from winnable.engine.intrinsics import bit_of, keep_loops_plain
from winnable.engine.jit import in_place_kernel
from winnable.storable import require, storable
from winnable.threads import map_in_threads, row_blocks

_NODE_FIELDS = ("feature", "left", "goes_right", "value", "cover")
# Rows go down a tree in runs, a level at a time, so that one row's wait for memory hides another's.
_RUN = 256


@storable("Trees")
@dataclass(frozen=True, eq=False)
class Trees:
    """Trees whose leaf values add up. Tree t has the nodes from starts[t] to starts[t + 1], its root first.

    A row in bin b of a node's feature goes to node `left`, counted from the root, plus bit b of `goes_right`.
    """

    starts: Integers
    feature: Integers
    left: Integers  # a leaf points to itself
    goes_right: Array  # (nodes, 32) bytes, lowest bit first
    value: Floats  # (nodes, outputs)
    cover: Floats  # the weight of the rows that reached each node in fitting

    def __post_init__(self) -> None:
        n_nodes = len(self.left)
        layout = {
            "starts": (np.int64, (len(self.starts),)),
            "feature": (np.uint16, (n_nodes,)),
            "left": (np.uint32, (n_nodes,)),
            "goes_right": (np.uint8, (n_nodes, MAX_BINS // 8)),
            "value": (np.float64, (n_nodes, self.value.shape[-1])),
            "cover": (np.float64, (n_nodes,)),
        }
        for name, (dtype, shape) in layout.items():
            array = getattr(self, name)
            require(array.dtype == dtype and array.shape == shape, f"its trees' {name} has the wrong shape or type")
        sizes = np.diff(self.starts)
        require(self.starts[0] == 0 and self.starts[-1] == n_nodes and np.all(sizes > 0), "its trees overlap")
        root, is_leaf = np.repeat(self.starts[:-1], sizes), self.is_leaf
        left = (self.left + root)[~is_leaf]
        require(np.all(left > np.flatnonzero(~is_leaf)), "a tree has a cycle")
        require(np.all(self.left + 1.0 < np.repeat(sizes, sizes), where=~is_leaf), "a child is out of range")
        parents = np.bincount(np.concatenate([self.starts[:-1], left, left + 1]), minlength=n_nodes)
        require(np.all(parents == 1) and not self.goes_right[is_leaf].any(), "a tree's nodes are tangled")
        require(
            np.isfinite(self.value).all() and np.isfinite(self.cover).all(), "a tree holds a value that is no number"
        )

    @classmethod
    def gather(cls, trees: Sequence["ValuedTree"], n_outputs: int) -> "Trees":
        nothing = ValuedTree.of(GrownTree.allocate(0, 1), np.empty((0, n_outputs)), np.empty(0))
        starts = np.cumsum([0, *(len(tree.left) for tree in trees)], dtype=np.int64)
        return cls(
            starts, *(np.concatenate([getattr(tree, name) for tree in (nothing, *trees)]) for name in _NODE_FIELDS)
        )

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, index: int) -> "ValuedTree":
        nodes = slice(self.starts[index], self.starts[index + 1])
        return ValuedTree(*(getattr(self, name)[nodes] for name in _NODE_FIELDS))

    @property
    def is_leaf(self) -> Booleans:
        return np.asarray(self.left + np.repeat(self.starts[:-1], np.diff(self.starts)) == np.arange(len(self.left)))

    def predict_binned(self, X_binned: Array, first: int = 0, last: int | None = None) -> Floats:
        """The summed leaf values of the trees from `first` up to `last`, as (rows, outputs)."""
        out = np.zeros((len(X_binned), self.value.shape[1]))
        starts = self.starts[first : None if last is None else last + 1]
        rows, at = np.arange(_RUN, dtype=np.uint32), np.empty(_RUN, dtype=np.uint32)
        _add_leaf_values(X_binned, rows, at, starts, self.feature, self.left, self.goes_right, self.value, out)
        return out


@dataclass(frozen=True, eq=False)
class ValuedTree:
    """One tree of `Trees`."""

    feature: Integers
    left: Integers
    goes_right: Array
    value: Floats
    cover: Floats

    @classmethod
    def of(cls, grown: GrownTree, value: Floats, cover: Floats) -> "ValuedTree":
        return cls(grown.feature, grown.left, grown.goes_right, value, cover)

    def scaled(self, factor: float) -> "ValuedTree":
        return replace(self, value=self.value * factor)

    def leaves(self, X_binned: Array, rows: Integers) -> Integers:
        return find_leaves(X_binned, rows, self.feature, self.left, self.goes_right)


@storable("TreeModel")
@dataclass(frozen=True, eq=False)
class TreeModel:
    """intercept + the sum of the trees' leaf values, for rows in their own units."""

    binner: Binner
    trees: Trees
    intercept: Floats  # (outputs,)

    def __post_init__(self) -> None:
        require(isinstance(self.binner, Binner) and isinstance(self.trees, Trees), "its trees are malformed")
        require(np.all(self.trees.feature < len(self.binner)), "a tree splits on a feature that does not exist")
        require(self.intercept.shape == self.trees.value.shape[1:], "its intercept has the wrong shape")
        require(np.isfinite(self.intercept).all(), "its intercept is no number")

    def predict(self, features: Features, n_jobs: int | None = 1) -> Floats:
        """As (rows, outputs)."""
        if features.n_rows == 1:
            return self.predict_binned(self.binner.transform(features))
        out = np.empty((features.n_rows, len(self.intercept)))
        asked = np.flatnonzero(np.bincount(self.trees.feature)).tolist()

        def predict_block(block: slice) -> None:
            out[block] = self.predict_binned(self.binner.transform(features.take(block), only=asked))

        map_in_threads(predict_block, row_blocks(features.n_rows, 8_192), n_jobs)
        return out

    def predict_binned(self, X_binned: Array) -> Floats:
        return self.intercept + self.trees.predict_binned(X_binned)

    def check(self, schema: Schema, n_outputs: int) -> None:
        self.binner.check(schema)
        require(len(self.intercept) == n_outputs, "its trees have the wrong number of outputs")


def find_leaves(X_binned: Array, rows: Integers, feature: Integers, left: Integers, goes_right: Array) -> Integers:
    """The leaf of each of `rows` in one tree."""
    leaves = np.empty(len(rows), dtype=np.uint32)
    _descend(X_binned, rows, feature, left, goes_right, leaves)
    return leaves


@in_place_kernel
def _descend(
    X_binned: Array, rows: Integers, feature: Integers, left: Integers, goes_right: Array, leaves: Integers
) -> None:
    """A leaf leads to itself, so no row needs a test of its own. Unsigned positions need no test of their sign."""
    keep_loops_plain()
    first_child, first_feature = left[0], feature[0]
    for start in range(0, len(rows), _RUN):
        run, at, settled = rows[start : start + _RUN], leaves[start : start + _RUN], np.uintp(0)
        n_rows = np.uintp(len(run))
        # Every row starts at the root, so the first two levels need less looking up.
        for index in range(n_rows):
            row = run[index]
            node = first_child + bit_of(goes_right, 0, X_binned[row, first_feature])
            at[index] = left[node] + bit_of(goes_right, node, X_binned[row, feature[node]])
        while settled < n_rows:
            for index in range(settled, n_rows):
                row, node = run[index], np.uintp(at[index])
                # Two levels at a time halve the work of picking a row up and putting it down.
                node = left[node] + bit_of(goes_right, node, X_binned[row, feature[node]])
                at[index] = left[node] + bit_of(goes_right, node, X_binned[row, feature[node]])
            while settled < n_rows and left[at[settled]] == at[settled]:
                settled += np.uintp(1)


@in_place_kernel
def _add_leaf_values(
    X_binned: Array,
    rows: Integers,
    at: Integers,
    starts: Integers,
    feature: Integers,
    left: Integers,
    goes_right: Array,
    value: Floats,
    out: Floats,
) -> None:
    """Add to `out`, of shape (rows, outputs), each row's leaf value in each tree. `rows` counts up through one run."""
    keep_loops_plain()
    for tree in range(len(starts) - 1):
        low, high = starts[tree], starts[tree + 1]
        values = value[low:high]
        for start in range(0, len(X_binned), _RUN):
            run, totals = X_binned[start : start + _RUN], out[start : start + _RUN]
            _descend(run, rows[: len(run)], feature[low:high], left[low:high], goes_right[low:high], at)
            for output in range(values.shape[1]):
                for index in range(len(run)):
                    totals[index, output] += values[at[index], output]
