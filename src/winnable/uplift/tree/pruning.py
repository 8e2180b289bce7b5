"""Pruning: a subtree stays only if, on rows that did not choose it, it beats its root by a standard error.

One set of validation rows would halve what a small experiment has both to grow on and to judge by. So every
split is cross-validated: it is chosen again without each fold of its node's rows, and scored on that fold. A
subtree's advantage over its root is the sum of its splits' advantages.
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
from winnable.threads import stop_if_abandoned
from winnable.uplift.tree.estimates import uplift_by_node
from winnable.uplift.tree.structure import Shape

# Nothing is looked for below this many splits in a row that did no better than no split.
_MOST_FAILURES = 4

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


def score_leaves(rule: Rule, trained: Floats, validated: Floats, share: Floats) -> float:
    """The leaves' scores, weighted by their shares of the validation rows."""
    slope, cost = rule(trained)
    return float(share @ (slope * validated - cost).sum(axis=(1, 2)))


@dataclass(frozen=True, eq=False)
class Pruner:
    """`fold` and `unit` have an entry for every binned row."""

    binned: Binned
    responses: Responses
    parameters: SplitParameters
    rule: Rule
    fold: Integers
    unit: Integers | None

    def splits_to_keep(self, grown: GrownTree, rows: Integers) -> Booleans:
        shape = Shape.of(grown)
        advantage, variance = self._validate_splits(shape, self._uplift(grown.sums, shape), rows)
        keep, parent = np.zeros(len(grown.left), dtype=bool), shape.parents()
        for node in np.flatnonzero(~grown.is_leaf & ~grown.is_link)[::-1]:
            keep[node] = advantage[node] > np.sqrt(variance[node])
            if keep[node] and node:
                advantage[parent[node]] += advantage[node]
                variance[parent[node]] += variance[node]
        return keep

    def _validate_splits(self, shape: Shape, trained: Floats, rows: Integers) -> tuple[Floats, Floats]:
        advantage, variance = np.zeros((2, len(shape.left)))
        grower = Grower(self.binned, self.parameters._replace(max_depth=1))
        slope, waiting = self.rule(trained)[0], [(0, rows, 0)]
        while waiting:
            node, rows, failures = waiting.pop()
            if shape.is_leaf(node) or failures == _MOST_FAILURES:
                continue
            stop_if_abandoned()
            # Branches that say what their parent says, as with one sign throughout, tie with it on any rows.
            if np.any(slope[list(shape.branches(node))] != slope[node]):
                advantage[node], variance[node] = self._cross_validate(grower, rows)
            failures = failures + 1 if advantage[node] <= 0 else 0
            waiting += [(child, part, failures) for child, part in shape.divide(node, self.binned.X_binned, rows)]
        return advantage, variance

    def _cross_validate(self, grower: Grower, rows: Integers) -> tuple[float, float]:
        advantage = variance = 0.0
        fold = self.fold[rows]
        for index in np.flatnonzero(np.bincount(fold)):
            held_out = fold == index
            stump = grower.grow(self.responses.entries(rows.compress(~held_out)), 0)
            if len(stump.left) > 1:
                gained, noise = self._validate(stump, rows.compress(held_out))
                advantage, variance = advantage + gained, variance + noise
        return advantage, variance

    def _validate(self, stump: GrownTree, rows: Integers) -> tuple[float, float]:
        """How much better a single split scores on `rows` than no split, and the variance of that."""
        cells = (self.parameters.n_classes, self.parameters.n_arms)
        training = stump.sums.reshape(-1, *cells, 4)
        validation = sum_by_node(stump, self.binned.X_binned, rows, self.responses, cells)
        trained = self._uplift(training, Shape.of(stump))
        validated = self._uplift(validation, Shape.of(stump), trained[0])
        weight = validation[:, 0, :, WEIGHT].sum(axis=1) * stump.is_leaf
        split, unsplit = (score_leaves(self.rule, u, validated, weight) for u in (trained, trained[:1]))
        slope = (self.rule(trained)[0] - self.rule(trained[:1])[0]) * weight[:, None, None]
        return split - unsplit, self._variance(stump, rows, slope, training, validation)

    def _uplift(self, sums: Floats, shape: Shape, fallback: Floats | float = 0.0) -> Floats:
        # An empty control group counts as having every class equally often.
        control_mean = None if self.parameters.needs_control else 1 / max(self.parameters.n_classes, 2)
        by_cell = sums.reshape(-1, self.parameters.n_classes, self.parameters.n_arms, 4)
        return uplift_by_node(by_cell, shape, np.asarray(fallback), control_mean)

    def _variance(self, stump: GrownTree, rows: Integers, slope: Floats, training: Floats, validation: Floats) -> float:
        """Of the sum of slope * validation uplift, clustered by unit.

        Residuals are taken from the training means: a leaf's validation rows can be too few to show their spread.
        """
        by_arm = np.concatenate([-slope.sum(axis=2, keepdims=True), slope], axis=2)
        pull = _per_weight(by_arm, validation)
        expected = (pull * _per_weight(training[..., SUM], training)).sum(axis=1, keepdims=True)
        leaf = find_leaves(self.binned.X_binned, rows, stump.feature, stump.left, stump.goes_right)
        cell, weight, target = self.responses.at(rows)
        at = leaf.astype(np.intp) * pull[0].size + cell
        influence = weight * (pull.take(at) * target - np.broadcast_to(expected, pull.shape).take(at))
        if self.unit is not None:
            influence = np.bincount(np.unique(self.unit[rows], return_inverse=True)[1], influence)
        return float(np.sum(influence**2))


def _per_weight(values: Floats, sums: Floats) -> Floats:
    return np.divide(values, sums[..., WEIGHT], out=np.zeros(values.shape), where=sums[..., COUNT] > 0)
