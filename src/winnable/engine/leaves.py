"""What the rows that reach each node say about it. They need not be the rows that chose the splits."""

from typing import NamedTuple

import numpy as np

from winnable.arrays import Array, Floats, Integers
from winnable.engine.growing import GrownTree
from winnable.engine.histogram import COUNT, ENTRY, SUM, WEIGHT
from winnable.engine.intrinsics import keep_loops_plain, load, pack, plus, store
from winnable.engine.jit import in_place_kernel
from winnable.engine.trees import find_leaves


class Responses(NamedTuple):
    """Every row's cell, weight and target, as a histogram takes them but in full precision."""

    cell: Integers
    weight: Floats  # empty where every row weighs 1
    target: Floats

    @classmethod
    def of(cls, cell: Integers, weight: Floats | None, target: Floats) -> "Responses":
        """Arrays are copied only if their type differs from the one that the kernels are compiled for."""
        weight, target = (
            np.require(part, np.float64, ["C", "W"]) for part in (() if weight is None else weight, target)
        )
        return cls(cell.astype(np.uint16), weight, target)

    def at(self, rows: Integers) -> tuple[Integers, Floats, Floats]:
        return self.cell[rows], self.weight[rows] if len(self.weight) else np.ones(len(rows)), self.target[rows]

    def entries(self, rows: Integers) -> Array:
        """What a `Grower` takes."""
        entries = np.empty(len(rows), dtype=ENTRY)
        _fill_entries(self, rows, entries)
        return entries


@in_place_kernel
def _fill_entries(responses: Responses, rows: Integers, entries: Array) -> None:
    keep_loops_plain()
    cells, weights, targets = responses
    for index in range(len(rows)):
        row, entry = rows[index], entries[index]
        entry.row, entry.cell, entry.target = row, cells[row], targets[row]
        entry.weight = weights[row] if len(weights) else 1.0


def sum_by_node(
    tree: GrownTree, X_binned: Array, rows: Integers, responses: Responses, cells: tuple[int, int]
) -> Floats:
    """The moments of `rows` in every node, as (nodes, classes, arms, 4), where `cells` is (classes, arms)."""
    sums = np.zeros((len(tree.left), *cells, 4))
    leaves = find_leaves(X_binned, rows, tree.feature, tree.left, tree.goes_right)
    _add_up(leaves, rows, responses, tree.left, sums.reshape(len(sums), -1, 4))
    sums[..., :SUM] = sums[..., :SUM].sum(axis=1, keepdims=True)
    return sums


@in_place_kernel
def _add_up(leaves: Integers, rows: Integers, responses: Responses, left: Integers, sums: Floats) -> None:
    keep_loops_plain()
    cells, weights, targets = responses
    for index in range(len(rows)):
        row, leaf = rows[index], leaves[index]
        cell, weight, target = cells[row], weights[row] if len(weights) else 1.0, targets[row]
        moments = pack(1.0, weight, weight * target, weight * target * target)
        store(sums, leaf, cell, plus(load(sums, leaf, cell), moments))
    for node in range(len(left) - 1, -1, -1):
        if left[node] != node:
            for cell in range(sums.shape[1]):
                store(sums, node, cell, plus(load(sums, left[node], cell), load(sums, left[node] + 1, cell)))


def node_uplift(sums: Floats, left: Integers, fallback: Floats) -> Floats:
    """Treated minus control means from `sum_by_node`, as (nodes, classes, treatments).

    A node that lacks one of the two arms takes its parent's uplift, and such a root takes `fallback`.
    """
    weight = sums[..., WEIGHT]
    means = np.divide(sums[..., SUM], weight, out=np.full(weight.shape, np.nan), where=sums[..., COUNT] > 0)
    uplift = means[..., 1:] - means[..., :1]
    uplift[0] = np.where(np.isnan(uplift[0]), fallback, uplift[0])
    while (unknown := np.isnan(uplift)).any():
        uplift = np.where(unknown, uplift[parents(left)], uplift)
    return uplift


def parents(left: Integers) -> Integers:
    """Each node's parent. The root is its own."""
    parent = np.zeros(len(left), dtype=np.intp)
    inner = np.flatnonzero(left != np.arange(len(left)))
    parent[left[inner]] = parent[left[inner] + 1] = inner
    return parent
