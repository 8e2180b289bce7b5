"""A tree's nodes as people see them, and what rows say about each: sizes, uplift and intervals.

The engine keeps a split of many branches as a chain of binary nodes and links.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from winnable.arrays import Array, Booleans, Floats, Integers
from winnable.data.experiment import Experiment
from winnable.engine.binning import MAX_BINS
from winnable.engine.growing import GrownTree
from winnable.engine.histogram import COUNT, SUM, WEIGHT
from winnable.engine.leaves import node_uplift, parents
from winnable.evaluation.contrast import Contrast
from winnable.evaluation.effects import effect_of
from winnable.storable import require, storable
from winnable.uplift.tree.classical import wilson_interval

LEVEL = 0.95


@dataclass(frozen=True, eq=False)
class Shape:
    """Nodes keep the engine's numbers. Links are never given out."""

    feature: Integers
    left: Integers
    goes_right: Array
    is_link: Booleans

    @classmethod
    def of(cls, grown: GrownTree) -> "Shape":
        return cls(grown.feature, grown.left, grown.goes_right, grown.is_link)

    def is_leaf(self, node: int) -> bool:
        return bool(self.left[node] == node)

    def parents(self) -> Integers:
        """Each node's nearest ancestor that is no link. The root is its own."""
        parent = parents(self.left)
        while (through_link := self.is_link[parent]).any():
            parent = np.where(through_link, parent[parent], parent)
        return parent

    def branches(self, node: int) -> dict[int, Booleans]:
        """A node's children, each with the bins of the node's feature that lead to it."""
        children: dict[int, Booleans] = {}
        remaining = np.ones(MAX_BINS, dtype=bool)
        while not self.is_leaf(node):
            right = np.unpackbits(self.goes_right[node], bitorder="little").view(bool)
            children[int(self.left[node])] = remaining & ~right
            node, remaining = int(self.left[node]) + 1, remaining & right
            if not self.is_link[node]:
                children[node] = remaining
                break
        return children

    def divide(self, node: int, X_binned: Array, rows: Integers) -> list[tuple[int, Integers]]:
        """A node's children, each with its part of `rows`."""
        if self.is_leaf(node):
            return []
        bins = X_binned[:, self.feature[node]][rows]
        return [(child, rows.compress(leads.take(bins))) for child, leads in self.branches(node).items()]

    def walk(self, X_binned: Array, rows: Integers) -> Iterator[tuple[int, Integers]]:
        """Every node, with those of `rows` that reach it."""
        waiting = [(0, rows)]
        while waiting:
            node, rows = waiting.pop()
            yield node, rows
            waiting += self.divide(node, X_binned, rows)


def cut(grown: GrownTree, splits: Booleans) -> GrownTree:
    """The tree that is left when only the nodes marked in `splits` keep their children."""
    splits = (splits | grown.is_link) & ~grown.is_leaf
    kept = np.zeros(len(splits), dtype=bool)
    kept[0] = True
    for node in np.flatnonzero(splits):
        kept[grown.left[node] : grown.left[node] + 2] = kept[node]
    number = (np.cumsum(kept) - 1).astype(np.uint32)
    trimmed = grown._replace(
        left=np.where(splits, number[grown.left], number), goes_right=grown.goes_right * splits[:, None]
    )
    return GrownTree._make(array[kept] for array in trimmed)


@storable("NodeFigures")
@dataclass(frozen=True, eq=False)
class NodeFigures:
    """What a tree keeps beside its model, with an entry for each of the model's nodes."""

    is_link: Booleans
    gain: Floats
    ratio: Floats
    rows: Integers  # (nodes, arms), among those that fill the leaves
    interval: Floats  # (nodes, the model's outputs, 2); NaN where there is no evidence
    honest: bool
    has_control: bool

    def check(self, left: Integers, n_arms: int, n_outputs: int) -> None:
        n_nodes = len(left)
        shapes = [array.shape for array in (self.is_link, self.gain, self.ratio, self.rows, self.interval)]
        expected = [(n_nodes,)] * 3 + [(n_nodes, n_arms), (n_nodes, n_outputs, 2)]
        require(shapes == expected and self.is_link.dtype == np.bool_, "its nodes' figures are misshapen")
        inner = np.flatnonzero(left != np.arange(n_nodes))
        links = np.flatnonzero(self.is_link)
        require(np.isin(links, inner).all() and np.isin(links, left[inner] + 1).all(), "a link is out of place")


def uplift_by_node(sums: Floats, shape: Shape, fallback: Floats, control_mean: float | None = None) -> Floats:
    """As (nodes, classes, treatments). A node that lacks an arm takes the uplift of its parent, never of a link.

    `control_mean` stands in for an empty control group.
    """
    sums = sums.copy()
    if shape.is_link.any():
        sums[shape.is_link] = sums[shape.parents()[shape.is_link]]
    if control_mean is not None:
        sums[:, :, 0, [COUNT, WEIGHT, SUM]] = 1.0, 1.0, control_mean
    return node_uplift(sums, shape.left, fallback)


def intervals_by_node(shape: Shape, X_binned: Array, rows: Integers, experiment: Experiment) -> Floats:
    """Intervals from `rows` alone, clustered by unit, as (nodes, classes * treatments, 2)."""
    intervals = []
    for outcome in _by_class(experiment):
        for arm in range(1, experiment.n_arms):
            interval = np.full((len(shape.left), 2), np.nan)
            contrast = None if experiment.arm.all() else Contrast.of(outcome, arm)
            for node, reached in shape.walk(X_binned, rows):
                if contrast is None:
                    interval[node] = wilson_interval(outcome, reached, LEVEL)
                elif (effect := effect_of(contrast.take(reached), level=LEVEL)).dof > 0:
                    interval[node] = effect.lower, effect.upper
            intervals.append(interval)
    stacked = np.stack(intervals, axis=1)
    return np.clip(stacked, -1.0, 1.0) if experiment.outcome.is_rate else stacked


def _by_class(experiment: Experiment) -> Iterator[Experiment]:
    if experiment.y_class is None:
        yield experiment
        return
    for position in range(len(experiment.outcome.labels)):
        yield replace(experiment, y=(experiment.y_class == position).astype(float))


def importance_by_feature(shape: Shape, value: Floats, cover: Floats, n_features: int) -> Floats:
    """Each feature's share of the variance in predicted uplift that the splits make."""
    parent = shape.parents()
    steps = value - value[parent]
    steps /= np.abs(steps).max() or 1.0
    explained = np.bincount(shape.feature[parent], cover * (steps**2).sum(axis=1) * ~shape.is_link, n_features)
    return np.asarray(explained / (explained.sum() or 1.0))
