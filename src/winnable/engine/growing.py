"""Growing one tree, depth first, without the GIL."""

from typing import NamedTuple

import numpy as np

from winnable.arrays import Array, Booleans, Floats, Integers
from winnable.engine.binning import MAX_BINS, Binned
from winnable.engine.criteria import SplitParameters
from winnable.engine.histogram import (
    CELL_BYTES,
    COUNT,
    FIRST_BIN,
    GROUP,
    RUN,
    empty_histograms,
    fill_histogram,
    sample_of,
    subtract_histogram,
)
from winnable.engine.intrinsics import bit_of, keep_loops_plain, load, plus, store
from winnable.engine.jit import in_place_kernel, inlined, inner_kernel
from winnable.engine.sampling import N_DRAWS, draw
from winnable.engine.splitting import NO_SPLIT, Splitter, has_positive_gain, is_large_enough, split_feature
from winnable.threads import stop_if_abandoned

# Waiting histograms may take half as much memory as the binned rows, within these bounds.
_BYTES_FOR_SUBTRACTION = 4 * 1024**2, 16 * 1024**2
# A large tree is grown in turns of about this many values, so that Ctrl-C need not wait for all of it.
_VALUES_A_TURN = 50_000_000
_START, _END, _DEPTH = range(3)


class GrownTree(NamedTuple):
    """A tree's shape, as arrays by node, with parents before children. The right child follows the left.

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
    n_bins: Integers
    is_category: Booleans
    features: Integers  # in the order in which they were last drawn


class _Frontier(NamedTuple):
    """How far a tree has got."""

    spans: Integers  # by node: where its rows start and end in the sample, and its depth
    waiting: Integers  # nodes yet to be split. With subtraction, each one's histogram has the same position
    counts: Integers  # of the waiting nodes, and of all nodes

    @classmethod
    def at_root(cls, n_nodes: int, n_rows: int) -> "_Frontier":
        spans = np.zeros((n_nodes, 3), np.int64)
        spans[0, _END] = n_rows
        return cls(spans, np.zeros(n_nodes, np.int64), np.array([1, 1], np.int64))


class Grower:
    """Grows trees one after another under the same parameters. It holds working memory, so each thread has its own."""

    def __init__(self, binned: Binned, parameters: SplitParameters) -> None:
        self._binned, self._parameters = binned, parameters.typed()
        self._n_cells = parameters.n_arms * parameters.n_classes
        self._splitter = Splitter.of(self._parameters)
        self._allowance = int(np.clip(binned.X_binned.nbytes // 2, *_BYTES_FOR_SUBTRACTION))
        self._histograms: Floats = np.empty(0)

    def grow(self, entries: Array, seed: int, features: Integers | None = None) -> GrownTree:
        """Grow a tree on `entries`, from some of the features or from all."""
        binner, parameters = self._binned.binner, self._parameters
        usable = np.arange(len(binner), dtype=np.uint16) if features is None else features.astype(np.uint16)
        most_leaves = max(len(entries) // parameters.min_rows_leaf, 1)
        if not parameters.multiway:
            most_leaves = min(most_leaves, 2 ** min(parameters.max_depth, 40))
        tree = GrownTree.allocate(2 * most_leaves - 1, self._n_cells)
        columns = Columns(binner.n_bins[usable], binner.is_category[usable], np.arange(len(usable), dtype=np.uint16))
        histograms = self._histograms_for(len(usable), most_leaves)
        frontier = _Frontier.at_root(len(tree.left), len(entries))
        sample = sample_of(entries, self._binned.X_binned, usable)
        del entries
        while frontier.counts[0]:
            stop_if_abandoned()
            _grow(columns, sample, parameters, seed, histograms, self._splitter, frontier, tree, _VALUES_A_TURN)
        tree.feature[:] = usable[tree.feature]
        return GrownTree._make(array[: frontier.counts[1]].copy() for array in tree)

    def _histograms_for(self, n_features: int, most_leaves: int) -> Floats:
        """One histogram or, where a child's can be had by subtraction, one for each node that may wait its turn."""
        parameters, n_bins = self._parameters, int(self._binned.binner.n_bins.max())
        per_node = min(parameters.max_features or n_features, n_features)
        n_waiting = min(parameters.max_depth, most_leaves.bit_length() + int(parameters.min_rows_leaf).bit_length()) + 1
        too_large = n_waiting * per_node * n_bins * self._n_cells * CELL_BYTES > self._allowance
        shape = (
            1 if per_node < n_features or parameters.multiway or too_large else n_waiting,
            per_node,
            n_bins,
            self._n_cells,
        )
        if self._histograms.shape[:-1] != shape:
            self._histograms = empty_histograms(*shape)
        return self._histograms


@in_place_kernel
def _grow(
    columns: Columns,
    sample: Array,
    parameters: SplitParameters,
    seed: int,
    histograms: Floats,
    splitter: Splitter,
    frontier: _Frontier,
    tree: GrownTree,
    budget: int,
) -> None:
    """Split waiting nodes until none is left, or until more than `budget` values have been counted."""
    keep_loops_plain()
    features, subtracts = columns.features, len(histograms) > 1
    spans, waiting, counts = frontier
    n_waiting, n_nodes = counts[0], counts[1]
    if n_nodes == 1 and (subtracts or not parameters.max_depth):
        fill_histogram(histograms[0], sample, features if subtracts else features[:1], parameters.n_arms)
        _sum_root(tree.sums, histograms[0, 0])

    while n_waiting and budget >= 0:
        n_waiting -= 1
        node = waiting[n_waiting]
        # The root's sums may not be known until its first histogram is.
        if not (_may_split(tree.sums, spans, node, parameters) if node else parameters.max_depth > 0):
            continue
        rows = sample[spans[node, _START] : spans[node, _END]]
        histogram = histograms[n_waiting if subtracts else 0]
        budget -= len(rows) * len(histogram)
        n_branches = choose_split(columns, rows, histogram, subtracts, parameters, seed, splitter, tree, node)
        if not n_branches:
            continue
        goes_on = False
        for branch in range(n_branches - 1):
            add_children(tree, node, n_nodes, branch, n_branches, splitter)
            start, middle, end = _divide_span(spans, tree, node, parameters.n_arms)
            goes_on = _may_split(tree.sums, spans, n_nodes, parameters) or _may_split(
                tree.sums, spans, n_nodes + 1, parameters
            )
            if goes_on:
                partition(sample[start:end], tree.feature[node], tree.goes_right[node], middle - start, splitter.strays)
            waiting[n_waiting] = n_nodes
            node, n_waiting, n_nodes = n_nodes + 1, n_waiting + 1, n_nodes + 2
        waiting[n_waiting] = node
        n_waiting += 1
        if subtracts and goes_on:
            # The smaller child is counted and grown first, which bounds how many nodes wait.
            if spans[node, _END] - spans[node, _START] > spans[node - 1, _END] - spans[node - 1, _START]:
                waiting[n_waiting - 2], waiting[n_waiting - 1] = node, node - 1
            smaller = waiting[n_waiting - 1]
            rows = sample[spans[smaller, _START] : spans[smaller, _END]]
            fill_histogram(histograms[n_waiting - 1], rows, features, parameters.n_arms)
            subtract_histogram(histogram, histograms[n_waiting - 1])
    counts[0], counts[1] = n_waiting, n_nodes


@inner_kernel
def _sum_root(sums: Floats, by_bin: Floats) -> None:
    """Any feature's histogram adds up to the root's sums."""
    keep_loops_plain()
    for bin_ in range(len(by_bin)):
        for cell in range(by_bin.shape[1]):
            store(sums, 0, cell, plus(load(sums, 0, cell), load(by_bin, bin_, cell)))


@inlined
def _may_split(sums: Floats, spans: Integers, node: int, parameters: SplitParameters) -> bool:
    return bool(is_large_enough(sums, node, 2.0, parameters) & (spans[node, _DEPTH] < parameters.max_depth))


@inner_kernel
def choose_split(
    columns: Columns,
    rows: Array,
    histogram: Floats,
    is_filled: bool,
    parameters: SplitParameters,
    seed: int,
    splitter: Splitter,
    tree: GrownTree,
    node: int,
) -> int:
    """Note the node's best split in the tree and in `splitter`. Returns its number of branches, or 0 for none."""
    keep_loops_plain()
    features, per_node = columns.features, len(histogram)
    best, best_feature, sums = (NO_SPLIT, 0.0, 0.0, 0), features[0], tree.sums[node : node + 1]
    # One run of rows stays in the cache, so a few features at a time are counted and searched while they are there too.
    at_once = GROUP if len(rows) <= RUN and not is_filled else per_node
    # More features are drawn only if none so far can be split at all, as when they are constant here.
    for first in range(0, len(features), per_node):
        drawn = features[first : first + per_node]
        if per_node < len(features):
            for position in range(first, first + len(drawn)):
                other = position + int(
                    draw(seed, node * len(features) + position) / N_DRAWS * (len(features) - position)
                )
                features[position], features[other] = features[other], features[position]
        for position in range(len(drawn)):
            feature, slot = drawn[position], position % at_once
            if slot == 0 and not is_filled:
                fill_histogram(histogram, rows, drawn[position : position + at_once], parameters.n_arms)
                if node + first + position == 0:
                    _sum_root(sums, histogram[0])
            by_bin = histogram[slot][: columns.n_bins[feature]]
            split = split_feature(by_bin, columns.is_category[feature], sums, parameters, best[0], splitter)
            if split[0] > best[0]:
                best, best_feature = split, feature
        if best[0] > NO_SPLIT:
            break
    penalized_score, gain, score, n_branches = best
    tree.feature[node], tree.gain[node], tree.score[node] = best_feature, gain, score
    if penalized_score > NO_SPLIT and has_positive_gain(
        penalized_score, gain, n_branches, sums, parameters.n_arms, splitter
    ):
        return n_branches
    return 0


@inner_kernel
def add_children(tree: GrownTree, node: int, left: int, branch: int, n_branches: int, splitter: Splitter) -> None:
    """Send one branch left, and all later ones right."""
    keep_loops_plain()
    tree.left[node] = left
    for byte in range(MAX_BINS // 8):
        bits = 0
        for bit in range(8):
            bits |= (splitter.branch_of_bin[8 * byte + bit] > branch) << bit
        tree.goes_right[node, byte] = bits
    for later in range(branch, n_branches):
        child = left + (later > branch)
        for cell in range(tree.sums.shape[1]):
            store(tree.sums, child, cell, plus(load(tree.sums, child, cell), load(splitter.branch_sums, later, cell)))
    if branch < n_branches - 2:
        tree.is_link[left + 1], tree.feature[left + 1] = True, tree.feature[node]


@inner_kernel
def _divide_span(spans: Integers, tree: GrownTree, node: int, n_arms: int) -> tuple[int, int, int]:
    """Note where each child's rows will lie. Returns where the left ones start, and the right ones start and end."""
    keep_loops_plain()
    left, start, end = np.intp(tree.left[node]), spans[node, _START], spans[node, _END]
    middle = start
    for arm in range(n_arms):
        middle += int(tree.sums[left, arm, COUNT])
    for side in range(2):
        spans[left + side, _START], spans[left + side, _END] = (middle, end) if side else (start, middle)
        spans[left + side, _DEPTH] = spans[node, _DEPTH] + (not tree.is_link[node])
    return start, middle, end


@inner_kernel
def partition(sample: Array, feature: int, goes_right: Array, n_left: int, strays: Integers) -> None:
    """Swap the rows that lie on the wrong side of `n_left`. Most splits are lopsided, so most rows stay put.

    Listing a block's strays first leaves no branch that cannot be predicted (Edelkamp and Weiss, 2016).
    """
    keep_loops_plain()
    column, one = np.uintp(FIRST_BIN + feature), np.uintp(1)
    left, right = np.uintp(0), np.uintp(n_left)
    while left < np.uintp(n_left):
        n_strays = n_partners = np.uintp(0)
        stop = min(left + np.uintp(strays.shape[1]), np.uintp(n_left))
        while left < stop:
            strays[0, n_strays] = left
            n_strays, left = n_strays + bit_of(goes_right, 0, sample[left, 0, column]), left + one
        while n_partners < n_strays:
            strays[1, n_partners] = right
            n_partners, right = n_partners + one - bit_of(goes_right, 0, sample[right, 0, column]), right + one
        for index in range(n_strays):
            stray, partner = strays[0, index], strays[1, index]
            for piece in range(sample.shape[1]):
                held = load(sample, stray, piece)
                store(sample, stray, piece, load(sample, partner, piece))
                store(sample, partner, piece, held)
