"""Gradient boosting (Friedman, 2001) in every fold, stopped where the held-out loss is lowest.

Its trees may split on the arm as on any feature, and are then rewritten as plain trees for each arm.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from winnable.arrays import Floats, Integers
from winnable.engine.binning import FIRST_CATEGORY_BIN, Binned, Binner
from winnable.engine.boosting import Boosting, BoostingRun, average_runs, boost_together
from winnable.engine.losses import Objective, inverse_link, variance_at
from winnable.engine.trees import TreeModel, Trees, ValuedTree
from winnable.nuisance.regression.rows import FoldedRows, highest
from winnable.parameters import child_seeds


@dataclass(frozen=True, eq=False)
class Boosted:
    runs: list[BoostingRun]
    rounds: int

    def held_out(self, rows: FoldedRows) -> Floats:
        scores = np.zeros(len(rows))
        for run in self.runs:
            scores[run.held_out] = run.model(self.rounds).predict_binned(rows.binned.take(run.held_out).X_binned)[:, 0]
        return scores

    def model(self, most_nodes: int) -> TreeModel:
        """The average of as many folds' trees as `most_nodes` allows, and of one at least."""
        nodes = np.cumsum([sum(len(tree.left) for tree in run.trees[: self.rounds]) for run in self.runs])
        return average_runs(self.runs[: max(1, int(np.sum(nodes <= most_nodes)))], self.rounds)


def fit_boosted(
    rows: FoldedRows,
    objective: Objective,
    settings: Boosting,
    seed: int,
    n_jobs: int | None,
    *,
    start: Floats | None = None,
) -> Boosted:
    """`start` holds each fit's scores to improve on, as (rows, fits)."""
    folds, features = np.unique(rows.fold).tolist(), screened_features(rows, objective)
    runs = [
        BoostingRun(
            rows.binned,
            objective,
            settings,
            *rows.split(fold),
            fold_seed,
            start=None if start is None else start[:, fold],
            features=None if features is None else features[fold],
        )
        for fold, fold_seed in zip(folds, child_seeds(seed, len(folds)), strict=True)
    ]
    return Boosted(runs, boost_together(runs, settings, n_jobs))


def screened_features(rows: FoldedRows, objective: Objective) -> list[Integers] | None:
    """On a wide table, those that each fit may use. The arm, which has no shapes, is always among them."""
    if len(rows.shapes) <= 2 * rows.most_terms:
        return None
    _, y, weight, offset, multiplier, _ = objective
    multiplier = multiplier if len(multiplier) else np.ones(len(rows))
    constant, _ = objective.best_constant(np.arange(len(rows), dtype=np.uint32))
    mean = inverse_link(objective.loss_name, constant * multiplier + (offset if len(offset) else 0.0))
    hessians, gradients = weight * variance_at(objective.loss_name, mean), weight * (y - mean)
    scores = rows.marginal_scores(multiplier, rows.kept_in(hessians), rows.kept_in(gradients))
    arm = np.arange(len(rows.shapes), len(rows.binned.binner))
    return [np.append(np.flatnonzero(own), arm) for own in highest(scores, 2 * rows.most_terms)]


def rows_in_leaf(n_rows: int, factor: float) -> int:
    return max(3, round(factor * math.sqrt(n_rows)))


def with_arm(rows: FoldedRows, arm: Integers, n_arms: int) -> FoldedRows:
    """The arm becomes the last binned feature, for trees alone."""
    binner = rows.binned.binner
    wider = Binner(
        binner.edges, np.append(binner.n_bins, FIRST_CATEGORY_BIN + n_arms), np.append(binner.is_category, True)
    )
    X_binned = np.column_stack([rows.binned.X_binned, (arm + FIRST_CATEGORY_BIN).astype(np.uint8)])
    return replace(rows, binned=Binned(wider, X_binned))


def held_out_by_arm(boosted: Boosted, rows: FoldedRows, n_arms: int) -> Floats:
    """Each row's held-out score as if it had been in each arm, as (rows, arms). `rows` come from `with_arm`."""
    scores = np.zeros((len(rows), n_arms))
    for run in boosted.runs:
        model, X_binned = run.model(boosted.rounds), rows.binned.take(run.held_out).X_binned
        for arm in range(n_arms):
            X_binned[:, -1] = FIRST_CATEGORY_BIN + arm
            scores[run.held_out, arm] = model.predict_binned(X_binned)[:, 0]
    return scores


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
