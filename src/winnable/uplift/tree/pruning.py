"""Cost-complexity pruning, with the size chosen by cross-validation (Breiman, Friedman, Olshen and Stone, 1984).

A penalty on each split gives a sequence of nested subtrees. The whole tree is grown again without each fold, and
its subtree at each penalty is scored on that fold. The smallest subtree within a standard error of the best wins.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from winnable.arrays import Booleans, Floats, Integers
from winnable.engine.binning import Binned
from winnable.engine.criteria import SplitParameters
from winnable.engine.growing import Grower, GrownTree
from winnable.engine.histogram import COUNT, SUM, WEIGHT
from winnable.engine.leaves import Responses, sum_by_node
from winnable.engine.trees import find_leaves
from winnable.threads import map_in_threads, row_blocks
from winnable.uplift.tree.nodes import Shape, uplift_by_node

# Subtrees are looked for at this many penalties, which lie evenly on the log scale.
_N_PENALTIES = 48
# The best of many cuts reaches this squared test statistic by chance alone, so no lower penalty is tried.
_WEAKEST_TEST = 6.0
# By how many standard errors some subtree must beat the root. Noise then gets past about one time in 15.
_ROOT_MARGIN = 2.0
# An honest tree fills its leaves from other rows, so it pays little for the way in which chosen splits overstate
# themselves (Athey and Imbens, 2016). Its folds' estimates are scored at this share of their distance from the root.
HONEST_SHRINKAGE = 0.05

# From training uplift u, as (nodes, classes, treatments), the slope and cost in: score = slope * v - cost.
Rule = Callable[[Floats], tuple[Floats, Floats]]


def squared_error_rule(uplift: Floats) -> tuple[Floats, Floats]:
    """2uv - u^2, which is minus the squared error of u, up to a constant."""
    return 2 * uplift, uplift**2


def sign_rule(uplift: Floats) -> tuple[Floats, Floats]:
    """The validation uplift of the class that moved most in training, times the sign of that move."""
    moved_most = np.arange(uplift.shape[1])[:, None] == np.abs(uplift).argmax(axis=1, keepdims=True)
    return np.sign(uplift) * moved_most, np.zeros_like(uplift)


PRUNING_RULES: dict[str, Rule] = {"squared_error": squared_error_rule, "sign": sign_rule}


def score_nodes(rule: Rule, trained: Floats, validated: Floats) -> Floats:
    """Each node's score for each of its validation rows."""
    slope, cost = rule(trained)
    return np.asarray((slope * validated - cost).sum(axis=(1, 2)))


@dataclass(frozen=True, eq=False)
class Pruner:
    """`fold` and `unit` have an entry for every binned row. Trees grow on `splitting`, and are scored on `scoring`."""

    binned: Binned
    splitting: Responses
    scoring: Responses
    parameters: SplitParameters
    rule: Rule
    shrinkage: float
    gain_is_test: bool  # whether the criterion's gains are squared test statistics, and so comparable between nodes
    fold: Integers
    unit: Integers | None

    def splits_to_keep(self, grown: GrownTree, rows: Integers, n_jobs: int | None) -> Booleans:
        gains = self._gains(grown)
        weakest = _WEAKEST_TEST if self.gain_is_test else gains[gains > 0].min(initial=np.inf) / 9
        if gains.max() <= weakest:
            return np.zeros(len(gains), dtype=bool)
        penalties = _penalties(grown, gains, weakest)
        folds = np.unique(self.fold[rows]).tolist()
        by_fold = map_in_threads(lambda fold: self._validate(rows, fold, penalties), folds, n_jobs)
        scores, covariance = (np.sum(parts, axis=0) for parts in zip(*by_fold, strict=True))
        best = int(np.argmax(scores))
        errors = np.sqrt(np.maximum(np.diag(covariance) - 2 * covariance[best] + covariance[best, best], 0.0))
        near_best = scores >= scores[best] - errors
        near_best[0] = not np.any(scores > _ROOT_MARGIN * np.sqrt(np.diag(covariance)))
        chosen = int(np.argmax(near_best))
        return np.asarray(_subtrees(grown, gains, penalties[chosen : chosen + 1])[:, 0])

    def _gains(self, grown: GrownTree) -> Floats:
        """How strong each split is on the rows that chose it: its test, or else what it adds to the tree's score."""
        if self.gain_is_test:
            return np.asarray(grown.gain * ~(grown.is_leaf | grown.is_link))
        shape, sums = Shape.of(grown), self._by_cell(grown.sums)
        uplift, weight = self._uplift(sums, shape), _weights(sums)
        parent = shape.parents()
        over_parent = score_nodes(self.rule, uplift, uplift) - score_nodes(self.rule, uplift[parent], uplift)
        return np.bincount(parent, over_parent * weight * ~grown.is_link / weight[0], len(parent)).astype(np.float64)

    def _validate(self, rows: Integers, fold: int, penalties: Floats) -> tuple[Floats, Floats]:
        """How much better than the root each penalty's subtree scores on one fold, and the covariance of that."""
        train, held_out = (rows.compress((self.fold[rows] == fold) == side) for side in (False, True))
        grown, X_binned = (
            Grower(self.binned, self.parameters).grow(self.splitting.entries(train), 0),
            self.binned.X_binned,
        )
        shape, cells = Shape.of(grown), (self.parameters.n_classes, self.parameters.n_arms)
        training, validation = (sum_by_node(grown, X_binned, own, self.scoring, cells) for own in (train, held_out))
        trained = self._uplift(training, shape)
        trained = trained[0] + self.shrinkage * (trained - trained[0])
        validated, weight = self._uplift(validation, shape, trained[0]), _weights(validation)
        node_scores = weight * (
            score_nodes(self.rule, trained, validated) - score_nodes(self.rule, trained[:1], validated)
        )
        slope = self.rule(trained)[0] - self.rule(trained[:1])[0]

        # A test statistic grows with the number of rows.
        gains = self._gains(grown) * (len(rows) / len(train) if self.gain_is_test else 1.0)
        ends = _ends(shape, _subtrees(grown, gains, penalties))
        is_leaf = [np.bincount(own[grown.is_leaf], minlength=len(ends)) > 0 for own in ends.T]
        by_arm = np.concatenate([-slope.sum(axis=2, keepdims=True), slope], axis=2) * weight[:, None, None]
        leaf = find_leaves(X_binned, held_out, grown.feature, grown.left, grown.goes_right)
        covariance = self._covariance(held_out, leaf, ends, _per_weight(by_arm, validation), training)
        return np.array([node_scores[own].sum() for own in is_leaf]), covariance

    def _covariance(self, rows: Integers, leaf: Integers, ends: Integers, pull: Floats, training: Floats) -> Floats:
        """Of the subtrees' scores, clustered by unit. `pull` is what a row's target adds, by node, class and arm.

        Residuals are taken from the training means: a leaf's validation rows can be too few to show their spread.
        """
        expected = (pull * _per_weight(training[..., SUM], training)).sum(axis=1, keepdims=True)
        expected, covariance = np.broadcast_to(expected, pull.shape).ravel(), np.zeros((ends.shape[1],) * 2)
        for block in row_blocks(len(rows)) if self.unit is None else [slice(None)]:
            cell, weight, target = (values[:, None] for values in self.scoring.at(rows[block]))
            at = ends[leaf[block]] * pull[0].size + cell
            influence = weight * (pull.take(at) * target - expected.take(at))
            if self.unit is not None:
                unit = np.unique(self.unit[rows], return_inverse=True)[1]
                influence = np.column_stack([np.bincount(unit, column) for column in influence.T])
            covariance += influence.T @ influence
        return covariance

    def _by_cell(self, sums: Floats) -> Floats:
        return sums.reshape(-1, self.parameters.n_classes, self.parameters.n_arms, 4)

    def _uplift(self, sums: Floats, shape: Shape, fallback: Floats | float = 0.0) -> Floats:
        # An empty control group counts as having every class equally often.
        control_mean = None if self.parameters.needs_control else 1 / max(self.parameters.n_classes, 2)
        return uplift_by_node(sums, shape, np.asarray(fallback), control_mean)


def _penalties(grown: GrownTree, gains: Floats, weakest: float) -> Floats:
    """One for each subtree, the root first: the geometric middle of the penalties that give it."""
    grid = np.geomspace(gains.max(), weakest, _N_PENALTIES)
    ends = _ends(Shape.of(grown), _subtrees(grown, gains, grid))[grown.is_leaf]
    sizes = np.array([len(np.unique(column)) for column in ends.T])
    return np.array([np.inf, *(np.exp(np.log(grid[sizes == size]).mean()) for size in np.unique(sizes[sizes > 1]))])


def _subtrees(grown: GrownTree, gains: Floats, penalties: Floats) -> Booleans:
    """As (nodes, penalties): whether a node's subtree, at its best, gains more than its splits cost."""
    worth = np.zeros((len(gains), len(penalties)))
    for node in np.flatnonzero(~grown.is_leaf)[::-1].tolist():
        below = worth[grown.left[node]] + worth[grown.left[node] + 1]
        worth[node] = below if grown.is_link[node] else np.maximum(gains[node] - penalties + below, 0.0)
    return worth > 0


def _ends(shape: Shape, splits: Booleans) -> Integers:
    """As (nodes, penalties): the node itself, or else the ancestor that is a leaf of that penalty's subtree."""
    ends = np.zeros(splits.shape, dtype=np.intp)
    for node, parent in enumerate(shape.parents().tolist()):
        ends[node] = np.where(splits[parent] & (ends[parent] == parent), node, ends[parent])
    return ends


def _weights(sums: Floats) -> Floats:
    return np.asarray(sums[:, 0, :, WEIGHT].sum(axis=1))


def _per_weight(values: Floats, sums: Floats) -> Floats:
    return np.divide(values, sums[..., WEIGHT], out=np.zeros(values.shape), where=sums[..., COUNT] > 0)
