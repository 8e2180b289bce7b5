"""A tree as people see it. The engine keeps a split of many branches as a chain of binary nodes and links."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from winnable.arrays import Array, Booleans, Integers
from winnable.engine.binning import MAX_BINS
from winnable.engine.growing import GrownTree
from winnable.engine.leaves import parents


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
