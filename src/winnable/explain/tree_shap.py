"""Exact Shapley values of trees, with a feature that is left out following the fitted rows (path-dependent TreeSHAP).

The values are those of Lundberg, Erion and Lee (2018), found here by quadrature.

On the way to a leaf of value v, let z_j be the share of the cover that passes feature j's conditions, and o_j be 1
if the row passes them. Feature i's Shapley value is the sum over leaves of

    v * integral from 0 to 1 of h_i(t) prod_j g_j(t) dt,      g_j = z_j (1 - t) + o_j t,      h_i = (o_i - z_i) / g_i

The integrand is a polynomial, so Gauss-Legendre quadrature is exact with half as many points as the path has
features. One walk then serves all the leaves: products go down the tree, and their sums come back up. Every row
takes the same walk, so a run of rows takes it together, in vector instructions.
"""

from typing import NamedTuple

import numpy as np

from winnable.arrays import Array, Floats, Integers
from winnable.engine.jit import inner_kernel, kernel
from winnable.engine.trees import TreeModel

# Few enough rows that a path's products stay in the cache.
_RUN = 256


class _Ensemble(NamedTuple):
    starts: Integers
    feature: Integers
    left: Integers
    goes_right: Array
    share: Floats  # of the parent's cover
    n_points: Integers  # by tree
    points: Floats  # row q - 1 holds the q points of a quadrature on (0, 1)
    weights: Floats
    depth: int


class _Path(NamedTuple):
    """The way from the root to the current node, an entry a level. Level 0, the root, has no condition."""

    node: Integers
    earlier: Integers  # the last level above with a condition on the same feature, or 0
    share: Floats  # z of the level's feature so far
    passes: Floats  # (levels, rows): o of the level's feature so far
    product: Floats  # (levels, points, rows)
    total: Floats  # (levels, points, rows): value times product, summed over the leaves seen under the node


class TreeExplainer:
    def __init__(self, model: TreeModel) -> None:
        trees = model.trees
        root = np.repeat(trees.starts[:-1], np.diff(trees.starts))
        is_leaf, left = trees.is_leaf, trees.left + root
        share, reach, depth = np.ones(len(root)), np.ones(len(root)), np.zeros(len(trees), dtype=np.int64)
        nodes = trees.starts[:-1]
        while len(nodes := nodes[~is_leaf[nodes]]):
            depth[np.searchsorted(trees.starts, root[nodes])] += 1
            children = left[nodes] + np.arange(2)[:, None]
            cover = np.maximum(trees.cover[children], np.finfo(float).tiny)
            share[children] = cover / cover.sum(axis=0)
            reach[children] = reach[nodes] * share[children]
            nodes = children.ravel()
        n_points = (np.minimum(depth, len(np.unique(trees.feature[~is_leaf]))) + 1) // 2
        points, weights = _quadratures(int(n_points.max(initial=1)))
        self._model = model
        self._ensemble = _Ensemble(
            trees.starts,
            trees.feature,
            trees.left,
            trees.goes_right,
            share,
            n_points,
            points,
            weights,
            int(depth.max(initial=0)),
        )
        self.baseline: Floats = model.intercept + (reach * is_leaf) @ trees.value

    def contributions(self, X_binned: Array, output: int) -> Floats:
        """As (rows, features). With the baseline, a row's add up to its prediction."""
        n_rows, n_features = X_binned.shape
        levels, n_points = self._ensemble.depth + 1, len(self._ensemble.points)
        node, earlier = np.zeros((2, levels), dtype=np.int64)
        product, total = np.ones((2, levels, n_points, _RUN))
        path = _Path(node, earlier, np.ones(levels), np.ones((levels, _RUN)), product, total)
        value = self._model.trees.value[:, output].copy()
        out = np.empty(X_binned.shape)
        for start in range(0, n_rows, _RUN):
            rows = X_binned[start : start + _RUN]
            bins, shapley = np.zeros((n_features, _RUN), dtype=np.uint8), np.zeros((n_features, _RUN))
            bins[:, : len(rows)] = rows.T
            _walk_trees(self._ensemble, value, bins, path, shapley)
            out[start : start + _RUN] = shapley.T[: len(rows)]
        return out


def _quadratures(most: int) -> tuple[Floats, Floats]:
    points, weights = np.zeros((2, most, most))
    for count in range(1, most + 1):
        nodes, masses = np.polynomial.legendre.leggauss(count)
        points[count - 1, :count], weights[count - 1, :count] = (nodes + 1) / 2, masses / 2
    return points, weights


@kernel
def _walk_trees(ensemble: _Ensemble, value: Floats, bins: Array, path: _Path, shapley: Floats) -> None:
    """Depth first: down to a leaf, then back up to the nearest left turn, whose right side is next."""
    starts, feature, left, goes_right, edge_share, n_points, points, weights, _ = ensemble
    nodes, earlier, share, passes, product, total = path
    for tree in range(len(starts) - 1):
        root, count = starts[tree], n_points[tree]
        nodes[0], level = root, 0
        node = root + left[root]
        while node != root:
            level += 1
            parent = nodes[level - 1]
            column, is_right = feature[parent], node != root + left[parent]
            if is_right:
                for row in range(_RUN):
                    passes[level, row] = passes[earlier[level], row] - passes[level, row]
            else:
                above = level - 1
                while above > 0 and feature[nodes[above - 1]] != column:
                    above -= 1
                earlier[level] = above
                _pass_left(goes_right, parent, bins, column, passes, above, level)
            nodes[level], share[level] = node, share[earlier[level]] * edge_share[node]
            is_leaf = root + left[node] == node
            for point in range(count):
                t, leaf_value = points[count - 1, point], value[node] if is_leaf else 0.0
                _go_down(share, passes, product, total, level, earlier[level], point, t, edge_share[node], leaf_value)
            if not is_leaf:
                node = root + left[node]
                continue
            node = root
            while level > 0 and node == root:
                parent = nodes[level - 1]
                for point in range(count):
                    t, weight = points[count - 1, point], weights[count - 1, point]
                    _go_up(share, passes, total, shapley, level, earlier[level], point, t, weight, feature[parent])
                if nodes[level] == root + left[parent]:
                    node = nodes[level] + 1
                level -= 1


@inner_kernel
def _pass_left(goes_right: Array, node: int, bins: Array, column: int, passes: Floats, above: int, level: int) -> None:
    for row in range(_RUN):
        bin_ = bins[column, row]
        passes[level, row] = passes[above, row] * (1 - ((goes_right[node, bin_ >> 3] >> (bin_ & 7)) & 1))


@inner_kernel
def _go_down(
    share: Floats,
    passes: Floats,
    product: Floats,
    total: Floats,
    level: int,
    above: int,
    point: int,
    t: float,
    edge_share: float,
    leaf_value: float,
) -> None:
    """Replace the feature's g in the product. A row failed the feature before, fails it here, or still passes."""
    per_earlier = 1 / (share[above] * (1 - t) + t)
    if_passed_before = share[level] * (1 - t) * per_earlier - edge_share
    if_still_passes = t * per_earlier
    for row in range(_RUN):
        factor = edge_share + passes[above, row] * if_passed_before + passes[level, row] * if_still_passes
        product[level, point, row] = reached = product[level - 1, point, row] * factor
        total[level, point, row] = reached * leaf_value


@inner_kernel
def _go_up(
    share: Floats,
    passes: Floats,
    total: Floats,
    shapley: Floats,
    level: int,
    above: int,
    point: int,
    t: float,
    weight: float,
    column: int,
) -> None:
    """Credit the feature with the change in its h at this level, so that over a path the changes add up to h."""
    before = weight * ((1 - share[above]) / (share[above] * (1 - t) + t) + 1 / (1 - t))
    here = weight * ((1 - share[level]) / (share[level] * (1 - t) + t) + 1 / (1 - t))
    for row in range(_RUN):
        shapley[column, row] += total[level, point, row] * (passes[level, row] * here - passes[above, row] * before)
    for row in range(_RUN):
        total[level - 1, point, row] += total[level, point, row]
