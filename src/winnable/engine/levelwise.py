"""Growing many trees a level at a time, from histograms that the partitions fill and a worker adds up."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from winnable import progress
from winnable.arrays import Array, Booleans, Floats, Integers
from winnable.backend import Parts
from winnable.engine.binning import Binned, Binner
from winnable.engine.criteria import SplitParameters
from winnable.engine.growing import Columns, GrownTree, add_children, choose_split
from winnable.engine.histogram import ENTRY, empty_histograms, fill_histogram
from winnable.engine.jit import kernel
from winnable.engine.splitting import Scratch, is_large_enough
from winnable.engine.trees import find_leaves

# The most histograms that one partition sends in a round.
ROUND_BYTES = 32 * 1024**2


class Rows(Protocol):
    """One partition, as a method sees it."""

    @property
    def binned(self) -> Binned: ...

    def entries(self, key: Any) -> Array:
        """The rows that choose the splits of the tree that `key` stands for."""


class Order(NamedTuple):
    """A tree to grow."""

    key: Any
    seed: int
    features: Integers


class _Node(NamedTuple):
    """One that may still split. `tried` counts the features that could not split it at all."""

    number: int
    depth: int = 0
    tried: int = 0


@dataclass(frozen=True, eq=False)
class _Request:
    """A tree so far, some of its leaves, and the features to count in each."""

    key: Any
    shape: tuple[Integers, Integers, Array]
    nodes: Integers
    features: Integers


class _Sapling:
    def __init__(self, order: Order, parameters: SplitParameters) -> None:
        self._order, self._parameters = order, parameters
        self.tree = GrownTree.allocate(1, parameters.n_arms * parameters.n_classes)
        self.waiting = [_Node(0)]
        self.per_node = min(parameters.max_features or len(order.features), len(order.features))

    def request(self, most_nodes: int) -> _Request:
        nodes, tree = self.waiting[:most_nodes], self.tree
        features = np.array([self._features_of(node) for node in nodes], dtype=np.uint16)
        indices = np.array([node.number for node in nodes])
        return _Request(self._order.key, (tree.feature, tree.left, tree.goes_right), indices, features)

    def _features_of(self, node: _Node) -> Integers:
        features = self._order.features
        if self.per_node == len(features):
            return features
        shuffled = np.random.default_rng([self._order.seed, node.number]).permutation(features)
        return shuffled.take(np.arange(node.tried, node.tried + self.per_node), mode="wrap")

    def graft(self, stumps: GrownTree, may_split: Booleans) -> None:
        """For each node that was asked about, `stumps` has three: the node, and the children that it may have."""
        asked, self.waiting = self.waiting[: len(may_split) // 3], self.waiting[len(may_split) // 3 :]
        splits = np.asarray(stumps.goes_right[::3].any(axis=1)) & (self._parameters.max_depth > 0)
        left = len(self.tree.left)
        buds = GrownTree.allocate(2 * int(splits.sum()), stumps.sums.shape[1])
        tree = self.tree = GrownTree(*map(np.concatenate, zip(self.tree, buds, strict=True)))
        tree.left[left:] += left
        for stump, node, is_split in zip(range(0, len(may_split), 3), asked, splits, strict=True):
            for name in ("feature", "gain", "score", "sums"):
                getattr(tree, name)[node.number] = getattr(stumps, name)[stump]
            if is_split:
                tree.left[node.number], tree.goes_right[node.number] = left, stumps.goes_right[stump]
                tree.sums[left : left + 2] = stumps.sums[stump + 1 : stump + 3]
                if node.depth + 1 < self._parameters.max_depth:
                    self.waiting += [_Node(left + at, node.depth + 1) for at in (0, 1) if may_split[stump + 1 + at]]
                left += 2
            elif not stumps.gain[stump] and node.tried + self.per_node < len(self._order.features):
                self.waiting.append(node._replace(tried=node.tried + self.per_node))


def grow_trees(
    parts: Parts[Any],
    orders: Sequence[Order],
    binner: Binner,
    parameters: SplitParameters,
    advance: progress.Advance | None = None,
) -> list[GrownTree]:
    """`parts` hold `Rows`. Every order has as many features."""
    parameters = parameters.typed()
    saplings = [_Sapling(order, parameters) for order in orders]
    node_bytes = saplings[0].per_node * int(binner.n_bins.max()) * parameters.n_arms * parameters.n_classes * 32
    while growing := [sapling for sapling in saplings if sapling.waiting]:
        requests, room = [], max(ROUND_BYTES // node_bytes, 1)
        for sapling in growing:
            if room:
                requests.append(sapling.request(room))
                room -= len(requests[-1].nodes)
        features = [request.features for request in requests]
        answers = parts.map(_count, requests, parameters).sum().then(_split, features, binner, parameters).get()
        for sapling, answer in zip(growing, answers, strict=False):
            sapling.graft(*answer)
            if advance and not sapling.waiting:
                advance(1)
    return [sapling.tree for sapling in saplings]


def _count(rows: Rows, requests: Sequence[_Request], parameters: SplitParameters) -> Floats:
    """A histogram for each node that is asked about."""
    X_binned, n_bins = rows.binned.X_binned, int(rows.binned.binner.n_bins.max())
    n_nodes = sum(len(request.nodes) for request in requests)
    histograms = empty_histograms(
        n_nodes, requests[0].features.shape[1], n_bins, parameters.n_arms * parameters.n_classes
    )
    start = 0
    for request in requests:
        entries = rows.entries(request.key)
        slots = np.full(len(request.shape[0]), len(request.nodes))
        slots[request.nodes] = np.arange(len(request.nodes))
        slot = slots[find_leaves(X_binned, entries["row"].copy(), *request.shape)]
        own = histograms[start : start + len(request.nodes)]
        _fill_nodes(own, X_binned, entries, np.empty_like(entries), slot, request.features.copy(), parameters.n_arms)
        start += len(own)
    return histograms


@kernel
def _fill_nodes(
    histograms: Floats, X_binned: Array, entries: Array, spare: Array, slot: Integers, features: Integers, n_arms: int
) -> None:
    """Sort the entries by slot, and count each slot's. The last slot, which has no histogram, takes the rest."""
    ends = np.zeros(len(histograms) + 2, dtype=np.int64)
    for index in range(len(entries)):
        ends[slot[index] + 1] += 1
    for node in range(len(histograms)):
        ends[node + 1] += ends[node]
    for index in range(len(entries)):
        spare[ends[slot[index]]] = entries[index]
        ends[slot[index]] += 1
    for node in range(len(histograms)):
        rows = spare[ends[node - 1] if node else 0 : ends[node]]
        fill_histogram(histograms[node], X_binned, rows, features[node], n_arms)


def _split(
    histograms: Floats, features: Sequence[Integers], binner: Binner, parameters: SplitParameters
) -> list[tuple[GrownTree, Booleans]]:
    """For each request, its nodes' best splits, and which of their children are large enough to split in turn."""
    answers, start, scratch = [], 0, Scratch.allocate(histograms.shape[3])
    no_rows = Columns(np.empty((0, 0), dtype=np.uint8), binner.n_bins.copy(), binner.is_category.copy(), features[0])
    for drawn in features:
        own = np.require(histograms[start : start + len(drawn)], requirements="W")
        stumps, may_split = GrownTree.allocate(3 * len(own), own.shape[3]), np.zeros(3 * len(own), dtype=bool)
        stumps.sums[::3] = own[:, 0].sum(axis=1)
        _split_nodes(
            own, no_rows._replace(features=drawn.copy()), np.empty(0, ENTRY), parameters, scratch, stumps, may_split
        )
        answers.append((stumps, may_split))
        start += len(own)
    return answers


@kernel
def _split_nodes(
    histograms: Floats,
    all_columns: Columns,
    no_rows: Array,
    parameters: SplitParameters,
    scratch: Scratch,
    stumps: GrownTree,
    may_split: Booleans,
) -> None:
    X_binned, n_bins, is_category, features = all_columns
    for index in range(len(histograms)):
        columns, node = Columns(X_binned, n_bins, is_category, features[index]), 3 * index
        n_branches = choose_split(columns, no_rows, histograms[index], True, parameters, node, scratch, stumps, node)
        for branch in range(n_branches - 1):
            add_children(stumps, node, node + 1, branch, n_branches, scratch)
            for child in range(node + 1, node + 3):
                fewest_rows, fewest_in_arm = 2.0 * parameters.min_rows_leaf, 2.0 * parameters.min_rows_arm
                may_split[child] = is_large_enough(stumps.sums, child, fewest_rows, fewest_in_arm, parameters)
