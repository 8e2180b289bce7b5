"""Growing one tree, depth first, without the GIL."""

from typing import NamedTuple

import numpy as np

from winnable.arrays import Array, Booleans, Floats, Integers
from winnable.engine.binning import MAX_BINS, Binned
from winnable.engine.criteria import SplitParameters, has_positive_gain
from winnable.engine.histogram import (
    COUNT,
    PREFETCH_ROWS,
    empty_histograms,
    fill_histogram,
    subtract_histogram,
    sum_branches,
)
from winnable.engine.jit import inner_kernel, kernel, prefetch
from winnable.engine.sampling import uniform
from winnable.engine.splitting import NO_SPLIT, Scratch, is_large_enough, split_feature
from winnable.threads import stop_if_abandoned

# Waiting histograms may take half as much memory as the binned rows, within these bounds.
_BYTES_FOR_SUBTRACTION = 4 * 1024**2, 16 * 1024**2
# A large tree is grown in turns of about this many values, so that Ctrl-C need not wait for all of it.
_VALUES_A_TURN = 50_000_000
_START, _END, _DEPTH = range(3)

_RUN = 1024


class GrownTree(NamedTuple):
    """A tree's shape, an entry a node, parents before children. The right child follows the left.

    A split with more than two branches is a chain of binary ones, joined by nodes marked `is_link`.
    """

    feature: Integers
    left: Integers  # a leaf points to itself
    goes_right: Array  # a bit for each bin
    gain: Floats  # at a leaf, of the best split that was turned down, or 0 if none was allowed
    score: Floats  # the gain ratio, where the parameters ask for it
    is_link: Booleans
    sums: Floats  # (nodes, cells, 4), of the rows that chose the splits

    @classmethod
    def allocate(cls, n_nodes: int, n_cells: int) -> "GrownTree":
        return cls(
            feature=np.zeros(n_nodes, dtype=np.uint16),
            left=np.arange(n_nodes, dtype=np.uint32),
            goes_right=np.zeros((n_nodes, MAX_BINS // 8), dtype=np.uint8),
            gain=np.zeros(n_nodes),
            score=np.zeros(n_nodes),
            is_link=np.zeros(n_nodes, dtype=bool),
            sums=np.zeros((n_nodes, n_cells, 4)),
        )

    @property
    def is_leaf(self) -> Booleans:
        return np.asarray(self.left == np.arange(len(self.left)))


class Columns(NamedTuple):
    X_binned: Array
    n_bins: Integers
    is_category: Booleans
    features: Integers  # those that this tree may use


class _Frontier(NamedTuple):
    """How far a tree has got."""

    spans: Integers  # by node: where its entries start and end, and its depth
    waiting: Integers  # nodes yet to be split. With subtraction, each one's histogram has the same position
    counts: Integers  # of the waiting nodes, and of all nodes

    @classmethod
    def allocate(cls, n_nodes: int) -> "_Frontier":
        return cls(np.empty((n_nodes, 3), np.int64), np.zeros(n_nodes, np.int64), np.array([1, 1], np.int64))


class Grower:
    """Grows trees one after another under the same parameters. It holds working memory, so each thread has its own."""

    def __init__(self, binned: Binned, parameters: SplitParameters) -> None:
        self._binned, self._parameters = binned, parameters.typed()
        self._n_cells = parameters.n_arms * parameters.n_classes
        self._scratch = Scratch.allocate(self._n_cells)
        self._histograms: Floats = np.empty(0)

    def grow(self, entries: Array, seed: int, features: Integers | None = None) -> GrownTree:
        """Grow a tree on `entries`, which it reorders, from some of the features or from all."""
        binner, parameters = self._binned.binner, self._parameters
        usable = np.arange(len(binner), dtype=np.uint16) if features is None else features.astype(np.uint16)
        most_leaves = max(len(entries) // parameters.min_rows_leaf, 1)
        if not parameters.multiway:
            most_leaves = min(most_leaves, 2 ** min(parameters.max_depth, 40))
        tree = GrownTree.allocate(2 * most_leaves - 1, self._n_cells)
        columns = Columns(self._binned.X_binned, binner.n_bins, binner.is_category, usable)
        histograms = self._histograms_for(len(usable), most_leaves)
        frontier, spare = _Frontier.allocate(len(tree.left)), np.empty_like(entries)
        while frontier.counts[0]:
            stop_if_abandoned()
            _grow(columns, entries, spare, parameters, seed, histograms, self._scratch, frontier, tree, _VALUES_A_TURN)
        return GrownTree._make(array[: frontier.counts[1]].copy() for array in tree)

    def _histograms_for(self, n_features: int, most_leaves: int) -> Floats:
        """One histogram or, where a child's can be had by subtraction, one for each node that may wait its turn."""
        parameters, n_bins = self._parameters, int(self._binned.binner.n_bins.max())
        per_node = min(parameters.max_features or n_features, n_features)
        n_waiting = min(parameters.max_depth, most_leaves.bit_length() + int(parameters.min_rows_leaf).bit_length()) + 1
        allowance = np.clip(self._binned.X_binned.nbytes // 2, *_BYTES_FOR_SUBTRACTION)
        too_large = n_waiting * per_node * n_bins * self._n_cells * 32 > allowance
        shape = (
            1 if per_node < n_features or parameters.multiway or too_large else n_waiting,
            per_node,
            n_bins,
            self._n_cells,
        )
        if self._histograms.shape[:-1] != shape:
            self._histograms = empty_histograms(*shape)
        return self._histograms


@kernel
def _grow(
    columns: Columns,
    entries: Array,
    spare: Array,
    parameters: SplitParameters,
    seed: int,
    histograms: Floats,
    scratch: Scratch,
    frontier: _Frontier,
    tree: GrownTree,
    budget: int,
) -> None:
    """Split waiting nodes until none is left, or until more than `budget` values have been counted."""
    X_binned, features, subtracts = columns.X_binned, columns.features, len(histograms) > 1
    spans, waiting, counts = frontier
    n_waiting, n_nodes = counts[0], counts[1]
    if n_nodes == 1:
        spans[0, _START], spans[0, _END], spans[0, _DEPTH] = 0, len(entries), 0
        fill_histogram(histograms[0], X_binned, entries, features if subtracts else features[:1], parameters.n_arms)
        for bin_ in range(MAX_BINS):
            scratch.order[bin_], scratch.branch_of_bin[bin_] = bin_, 0
        sum_branches(histograms[0, 0], scratch.order[: histograms.shape[2]], scratch.branch_of_bin, tree.sums[:1])

    while n_waiting and budget >= 0:
        n_waiting -= 1
        node = waiting[n_waiting]
        if not _may_split(tree.sums, spans, node, parameters):
            continue
        rows = entries[spans[node, _START] : spans[node, _END]]
        histogram = histograms[n_waiting if subtracts else 0]
        budget -= len(rows) * len(histogram)
        n_branches = choose_split(columns, rows, histogram, subtracts, parameters, seed, scratch, tree, node)
        if not n_branches:
            continue
        for branch in range(n_branches - 1):
            add_children(tree, node, n_nodes, branch, n_branches, scratch)
            _divide_rows(X_binned, entries, spare, spans, tree, node, parameters)
            waiting[n_waiting] = n_nodes
            node, n_waiting, n_nodes = n_nodes + 1, n_waiting + 1, n_nodes + 2
        waiting[n_waiting] = node
        n_waiting += 1
        if subtracts and (
            _may_split(tree.sums, spans, node - 1, parameters) or _may_split(tree.sums, spans, node, parameters)
        ):
            # The smaller child is counted and grown first, which bounds how many nodes wait.
            if spans[node, _END] - spans[node, _START] > spans[node - 1, _END] - spans[node - 1, _START]:
                waiting[n_waiting - 2], waiting[n_waiting - 1] = node, node - 1
            smaller = waiting[n_waiting - 1]
            rows = entries[spans[smaller, _START] : spans[smaller, _END]]
            fill_histogram(histograms[n_waiting - 1], X_binned, rows, features, parameters.n_arms)
            subtract_histogram(histogram, histograms[n_waiting - 1])
    counts[0], counts[1] = n_waiting, n_nodes


@inner_kernel
def _may_split(sums: Floats, spans: Integers, node: int | np.intp, parameters: SplitParameters) -> bool:
    large_enough = is_large_enough(
        sums, node, 2.0 * parameters.min_rows_leaf, 2.0 * parameters.min_rows_arm, parameters
    )
    return large_enough and spans[node, _DEPTH] < parameters.max_depth


@inner_kernel
def choose_split(
    columns: Columns,
    rows: Array,
    histogram: Floats,
    is_filled: bool,
    parameters: SplitParameters,
    seed: int,
    scratch: Scratch,
    tree: GrownTree,
    node: int,
) -> int:
    """Note the node's best split in the tree and in `scratch`. Returns its number of branches, or 0 for none."""
    features, per_node = columns.features, len(histogram)
    best, best_feature, sums = (NO_SPLIT, 0.0, 0.0, 0), features[0], tree.sums[node : node + 1]
    # More features are drawn only if none so far can be split at all, as when they are constant here.
    for first in range(0, len(features), per_node):
        drawn = features[first : first + per_node]
        if per_node < len(features):
            for position in range(first, first + len(drawn)):
                other = position + int(uniform(seed, node * len(features) + position) * (len(features) - position))
                features[position], features[other] = features[other], features[position]
        if not is_filled:
            fill_histogram(histogram, columns.X_binned, rows, drawn, parameters.n_arms)
        for position in range(len(drawn)):
            feature = drawn[position]
            by_bin = histogram[position, : columns.n_bins[feature]]
            split = split_feature(by_bin, columns.is_category[feature], sums, parameters, best[0], scratch)
            if split[0] > best[0]:
                best, best_feature = split, feature
        if best[0] > NO_SPLIT:
            break
    penalized_score, gain, score, n_branches = best
    tree.feature[node], tree.gain[node], tree.score[node] = best_feature, gain, score
    if penalized_score > NO_SPLIT and has_positive_gain(
        penalized_score, gain, scratch.branch_sums[:n_branches], sums, parameters
    ):
        return n_branches
    return 0


@inner_kernel
def add_children(tree: GrownTree, node: int, left: int, branch: int, n_branches: int, scratch: Scratch) -> None:
    """Send one branch left, and all later ones right."""
    goes_right, sums, branch_of_bin, branch_sums = (
        tree.goes_right,
        tree.sums,
        scratch.branch_of_bin,
        scratch.branch_sums,
    )
    tree.left[node] = left
    for bin_ in range(MAX_BINS):
        goes_right[node, bin_ >> 3] |= (branch_of_bin[bin_] > branch) << (bin_ & 7)
    for later in range(branch, n_branches):
        for cell in range(sums.shape[1]):
            for moment in range(4):
                sums[left + (later > branch), cell, moment] += branch_sums[later, cell, moment]
    if branch < n_branches - 2:
        tree.is_link[left + 1], tree.feature[left + 1] = True, tree.feature[node]


@inner_kernel
def _divide_rows(
    X_binned: Array,
    entries: Array,
    spare: Array,
    spans: Integers,
    tree: GrownTree,
    node: int,
    parameters: SplitParameters,
) -> None:
    """Note where each child's rows lie and, unless both are leaves, put them there."""
    left, start, end = np.intp(tree.left[node]), spans[node, _START], spans[node, _END]
    middle = start
    for arm in range(parameters.n_arms):
        middle += int(tree.sums[left, arm, COUNT])
    depth = spans[node, _DEPTH] + (not tree.is_link[node])
    spans[left, _START], spans[left, _END], spans[left, _DEPTH] = start, middle, depth
    spans[left + 1, _START], spans[left + 1, _END], spans[left + 1, _DEPTH] = middle, end, depth
    if not (_may_split(tree.sums, spans, left, parameters) or _may_split(tree.sums, spans, left + 1, parameters)):
        return
    partition(X_binned, entries[start:end], tree.feature[node], tree.goes_right[node], spare)


@inner_kernel
def partition(X_binned: Array, entries: Array, feature: int, goes_right: Array, spare: Array) -> int:
    """Put the entries that go left before those that go right, each in their order, and count the first."""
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
    return int(np.intp(n_left))
