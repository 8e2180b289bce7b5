"""Growing trees on rows in partitions: a level at a time, from histograms that the partitions fill and a worker adds.

This is the data-parallel scheme of PLANET (Panda and others 2009). Splits are chosen by the code of `growing`.
"""

from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol
from weakref import WeakKeyDictionary

import numpy as np

from winnable import progress
from winnable.arrays import Array, Booleans, Floats, Integers
from winnable.backend import Parts, States
from winnable.engine.binning import Binned, Binner
from winnable.engine.criteria import SplitParameters
from winnable.engine.growing import Columns, GrownTree, add_children, choose_split, partition
from winnable.engine.histogram import CELL_BYTES, COUNT, FIRST_BIN, empty_histograms, fill_histogram
from winnable.engine.intrinsics import bit_of, keep_loops_plain
from winnable.engine.jit import in_place_kernel, kernel
from winnable.engine.splitting import STRAYS_AT_ONCE, Splitter, is_large_enough

# The most histograms that one partition sends in a round. A worker that adds them holds several times this.
ROUND_BYTES = 8 * 1024**2


class TreeRows(Protocol):
    """One partition, as a method sees it."""

    @property
    def binned(self) -> Binned: ...

    def sample(self, draw: Any, /) -> Array:
        """The rows that choose the splits of the tree that `draw` stands for."""


class TreeRequest(NamedTuple):
    draw: Hashable
    seed: int
    features: Integers


class _OpenNode(NamedTuple):
    """One that may still split. `tried` counts the features, in its own order, that could not split it at all."""

    number: int
    depth: int
    features: Integers
    tried: int = 0


@dataclass(frozen=True, eq=False)
class _Question:
    """A tree so far, some of its leaves, and the features to count in each."""

    draw: Hashable
    shape: tuple[Integers, Integers, Array]
    nodes: Integers
    features: Integers


class _PartialTree:
    def __init__(self, request: TreeRequest, parameters: SplitParameters) -> None:
        self._request, self._max_depth = request, parameters.max_depth
        self._rng = np.random.default_rng(request.seed)
        self.per_node = min(parameters.max_features or len(request.features), len(request.features))
        self.tree = GrownTree.allocate(1, parameters.n_arms * parameters.n_classes)
        self.open = [self._opened(0, 0)]

    def _opened(self, number: int, depth: int) -> _OpenNode:
        features = self._request.features
        return _OpenNode(number, depth, self._rng.permutation(features) if self.per_node < len(features) else features)

    def question(self, most_nodes: int) -> _Question:
        nodes, tree, positions = self.open[:most_nodes], self.tree, np.arange(self.per_node)
        features = [node.features.take(node.tried + positions, mode="wrap") for node in nodes]
        return _Question(
            self._request.draw,
            (tree.feature, tree.left, tree.goes_right),
            np.array([node.number for node in nodes], dtype=np.int64),
            np.array(features, dtype=np.uint16).reshape(len(nodes), self.per_node),
        )

    def extend(self, stumps: GrownTree, may_split: Booleans) -> None:
        """For each node that was asked about, `stumps` has three: the node, and the children that it may have."""
        asked, self.open = self.open[: len(may_split) // 3], self.open[len(may_split) // 3 :]
        is_split = np.asarray(stumps.goes_right[::3].any(axis=1)) & (self._max_depth > 0)
        n_nodes, numbers = len(self.tree.left), np.array([node.number for node in asked])
        parents = 3 * np.flatnonzero(is_split)
        children = GrownTree.allocate(2 * len(parents), stumps.sums.shape[1])
        children.left[:] += n_nodes
        children.sums[::2], children.sums[1::2] = stumps.sums[parents + 1], stumps.sums[parents + 2]
        tree = self.tree = GrownTree(*map(np.concatenate, zip(self.tree, children, strict=True)))
        for name in ("feature", "gain", "score", "sums"):
            getattr(tree, name)[numbers] = getattr(stumps, name)[::3]
        tree.left[numbers[is_split]], tree.goes_right[numbers[is_split]] = (
            children.left[::2],
            stumps.goes_right[parents],
        )
        for index, node in enumerate(asked):
            if is_split[index] and node.depth + 1 < self._max_depth:
                sides = [side for side in (0, 1) if may_split[3 * index + 1 + side]]
                self.open += [self._opened(int(tree.left[node.number]) + side, node.depth + 1) for side in sides]
            elif not (is_split[index] or tree.gain[node.number]) and node.tried + self.per_node < len(node.features):
                self.open.append(node._replace(tried=node.tried + self.per_node))


def grow_levelwise(
    parts: Parts[TreeRows],
    requests: Sequence[TreeRequest],
    binner: Binner,
    parameters: SplitParameters,
    at_once: int = 1,
    advance: progress.Advance | None = None,
) -> list[GrownTree]:
    """Every request has as many features. Trees that grow at once share round trips, and each holds its sample."""
    parameters = parameters.typed()
    trees = [_PartialTree(request, parameters) for request in requests]
    waiting, growing = deque(trees[at_once:]), trees[:at_once]
    while growing:
        questions, room = [], _nodes_a_round(trees[0].per_node, binner, parameters)
        for tree in growing:
            questions.append(tree.question(room))
            room -= len(questions[-1].nodes)
        features = [question.features for question in questions if len(question.nodes)]
        columns = (binner.n_bins, binner.is_category)
        answers = parts.map(_count, questions, parameters).sum(_split, features, *columns, parameters).get()
        for tree, answer in zip(growing, answers, strict=False):
            tree.extend(*answer)
        n_finished = sum(not tree.open for tree in growing)
        growing = [tree for tree in growing if tree.open]
        growing += [waiting.popleft() for _ in range(min(n_finished, len(waiting)))]
        if advance and n_finished:
            advance(n_finished)
    return [tree.tree for tree in trees]


def grow_subtracting(
    states: States[TreeRows], request: TreeRequest, binner: Binner, parameters: SplitParameters
) -> GrownTree:
    """One tree with the same features at every node. A larger child's histogram is its parent's less its sibling's."""
    parameters = parameters.typed()
    growing, parents = _PartialTree(request, parameters), dict[int, Floats]()
    while growing.open:
        question, tree = growing.question(_nodes_a_round(growing.per_node, binner, parameters)), growing.tree
        nodes, derived = question.nodes.tolist(), dict[int, tuple[int, int]]()
        for parent in parents:
            if (left := int(tree.left[parent])) != parent:
                smaller, larger = sorted((left, left + 1), key=lambda child: tree.sums[child, 0, COUNT])
                derived |= {larger: (parent, smaller)} if larger in nodes else {}
        counted = sorted({derived[node][1] if node in derived else node for node in nodes})
        fewer = replace(question, nodes=np.array(counted), features=question.features[: len(counted)])
        sums = dict(zip(counted, states.map(_count, [fewer], parameters).sum().get(), strict=True))
        sums |= {node: parents[parent] - sums[sibling] for node, (parent, sibling) in derived.items()}
        parents = {node: sums[node] for node in nodes}
        histograms = np.stack(list(parents.values()))
        growing.extend(*_split(histograms, [question.features], binner.n_bins, binner.is_category, parameters)[0])
    return growing.tree


def _nodes_a_round(n_features: int, binner: Binner, parameters: SplitParameters) -> int:
    n_cells = n_features * int(binner.n_bins.max()) * parameters.n_arms * parameters.n_classes
    return max(ROUND_BYTES // (n_cells * CELL_BYTES), 1)


# By partition and draw: the samples of the trees being grown, sorted by node, and where each node's start and end.
# It only saves work. A worker that has lost it draws and divides the rows again, and gets the same sums.
_sorted_samples: WeakKeyDictionary[TreeRows, dict[Hashable, tuple[Array, Integers]]] = WeakKeyDictionary()


def _count(rows: TreeRows, questions: Sequence[_Question], parameters: SplitParameters) -> Floats:
    """A histogram for each node that is asked about."""
    n_bins = int(rows.binned.binner.n_bins.max())
    n_nodes, n_cells = sum(len(question.nodes) for question in questions), parameters.n_arms * parameters.n_classes
    histograms = empty_histograms(n_nodes, questions[0].features.shape[1], n_bins, n_cells)
    draws = {question.draw for question in questions}
    known = {draw: state for draw, state in _sorted_samples.pop(rows, {}).items() if draw in draws}
    start = 0
    for question in questions:
        if not len(question.nodes):
            continue
        spans = np.full((len(question.shape[0]), 2), -1, dtype=np.int64)
        if question.draw in known and len(known[question.draw][1]) <= len(spans):
            sample, earlier = known[question.draw]
            spans[: len(earlier)] = earlier
        else:
            sample = rows.sample(question.draw)
            spans[0] = 0, len(sample)
        own = histograms[start : start + len(question.nodes)]
        # Arrays may arrive read-only, for which Numba would compile the kernel again.
        asked = (array.copy() for array in (*question.shape, question.nodes, question.features))
        _fill_nodes(own, sample, spans, parameters.n_arms, *asked)
        known[question.draw], start = (sample, spans), start + len(own)
    _sorted_samples[rows] = known
    return histograms


def forget_entries(rows: TreeRows) -> None:
    """Free what the last trees held, where the rows themselves live on."""
    _sorted_samples.pop(rows, None)


@kernel
def _fill_nodes(
    histograms: Floats,
    sample: Array,
    spans: Integers,
    n_arms: int,
    feature: Integers,
    left: Integers,
    goes_right: Array,
    nodes: Integers,
    features: Integers,
) -> None:
    """Count each node's rows. Its ancestors' are divided just before, so that its rows are still in the cache."""
    parent, strays = np.zeros(len(left), dtype=np.intp), np.empty((2, STRAYS_AT_ONCE), dtype=np.intp)
    for node in range(len(left)):
        if left[node] != node:
            parent[left[node]] = parent[left[node] + 1] = node
    for index in range(len(nodes)):
        while spans[nodes[index], 0] < 0:
            node = nodes[index]
            while spans[node, 0] < 0:
                node = parent[node]
            child, start, end = np.intp(left[node]), spans[node, 0], spans[node, 1]
            middle, bits = end, goes_right[node]
            for row in range(start, end):
                middle -= np.intp(bit_of(bits, 0, sample[row, 0, FIRST_BIN + feature[node]]))
            partition(sample[start:end], feature[node], bits, middle - start, strays)
            spans[child, 0], spans[child, 1], spans[child + 1, 0], spans[child + 1, 1] = start, middle, middle, end
        rows = sample[spans[nodes[index], 0] : spans[nodes[index], 1]]
        fill_histogram(histograms[index], rows, features[index], n_arms)


def _split(
    histograms: Floats,
    features: Sequence[Integers],
    n_bins: Integers,
    is_category: Booleans,
    parameters: SplitParameters,
) -> list[tuple[GrownTree, Booleans]]:
    """For each question, its nodes' best splits, and which of their children are large enough to split in turn."""
    answers, start, splitter = [], 0, Splitter.of(parameters)
    no_rows = np.empty((0, 1, CELL_BYTES), dtype=np.uint8)
    for drawn in features:
        own = np.require(histograms[start : start + len(drawn)], requirements="W")
        stumps, may_split = GrownTree.allocate(3 * len(own), own.shape[3]), np.zeros(3 * len(own), dtype=bool)
        stumps.sums[::3] = own[:, 0].sum(axis=1)
        columns = Columns(n_bins.copy(), is_category.copy(), drawn.copy())
        _split_nodes(own, columns, no_rows, parameters, splitter, stumps, may_split)
        answers.append((stumps, may_split))
        start += len(own)
    return answers


@in_place_kernel
def _split_nodes(
    histograms: Floats,
    all_columns: Columns,
    no_rows: Array,
    parameters: SplitParameters,
    splitter: Splitter,
    stumps: GrownTree,
    may_split: Booleans,
) -> None:
    keep_loops_plain()
    n_bins, is_category, features = all_columns
    for index in range(len(histograms)):
        columns, node = Columns(n_bins, is_category, features[index]), 3 * index
        n_branches = choose_split(columns, no_rows, histograms[index], True, parameters, node, splitter, stumps, node)
        for branch in range(n_branches - 1):
            add_children(stumps, node, node + 1, branch, n_branches, splitter)
            for child in range(node + 1, node + 3):
                may_split[child] = is_large_enough(stumps.sums, child, 2.0, parameters)
