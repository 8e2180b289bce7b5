"""Trees that may split on the arm as on any feature, and their rewriting as plain trees for each arm."""

from dataclasses import replace

import numpy as np

from winnable.arrays import Integers
from winnable.engine.binning import FIRST_CATEGORY_BIN, Binned, Binner
from winnable.engine.trees import TreeModel, Trees, ValuedTree
from winnable.nuisance.regression.rows import FoldedRows


def with_arm(rows: FoldedRows, arm: Integers, n_arms: int) -> FoldedRows:
    """The arm becomes the last binned feature, for trees alone."""
    binner = rows.binned.binner
    wider = Binner(
        binner.edges, np.append(binner.n_bins, FIRST_CATEGORY_BIN + n_arms), np.append(binner.is_category, True)
    )
    X_binned = np.column_stack([rows.binned.X_binned, (arm + FIRST_CATEGORY_BIN).astype(np.uint8)])
    return replace(rows, binned=Binned(wider, X_binned))


def divide_by_arm(model: TreeModel, binner: Binner, n_arms: int) -> tuple[TreeModel, list[TreeModel]]:
    """The trees that never ask for the arm, and the others as each arm sees them. `binner` lacks the arm."""
    trees = [model.trees[index] for index in range(len(model.trees))]
    shared = [tree for tree in trees if len(binner) not in tree.feature]
    asking = [tree for tree in trees if len(binner) in tree.feature]
    by_arm = ([_as_seen_by(tree, len(binner), FIRST_CATEGORY_BIN + arm) for tree in asking] for arm in range(n_arms))
    return (
        TreeModel(binner, Trees.gather(shared, 1), model.intercept),
        [TreeModel(binner, Trees.gather(own, 1), np.zeros(1)) for own in by_arm],
    )


def _as_seen_by(tree: ValuedTree, feature: int, bin_: int) -> ValuedTree:
    children, features = tree.left.tolist(), tree.feature.tolist()
    is_right = ((tree.goes_right[:, bin_ >> 3] >> (bin_ & 7)) & 1).tolist()
    kept, left, cover = [0], [], [float(tree.cover[0])]
    for position, node in enumerate(kept):
        while features[node] == feature and children[node] != node:
            node = children[node] + is_right[node]
        kept[position], child = node, children[node]
        left.append(position if child == node else len(kept))
        if child != node:
            kept += [child, child + 1]
            # The arm's own rows say how everyone would divide.
            cover += (cover[position] * tree.cover[child : child + 2] / tree.cover[node]).tolist()
    is_leaf = np.arange(len(kept)) == left
    return ValuedTree(
        np.where(is_leaf, 0, tree.feature[kept]).astype(np.uint16),
        np.array(left, dtype=np.uint32),
        tree.goes_right[kept],
        tree.value[kept],
        np.array(cover),
    )
