"""The kinds of regression that are tried for an effect, on whatever scale the objective sets."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from winnable.arrays import Booleans, Floats, Integers
from winnable.engine.boosting import Boosting
from winnable.engine.losses import Objective
from winnable.formula import Sum
from winnable.nuisance.regression.additive import Additive, fit_additive
from winnable.nuisance.regression.boosted import fit_boosted, rows_in_leaf
from winnable.nuisance.regression.derivatives import descent_and_curvature
from winnable.nuisance.regression.ridge import fit_ridge
from winnable.nuisance.regression.rows import FULL_FIT, N_FOLDS, FoldedRows
from winnable.nuisance.regression.shapes import LINE
from winnable.threads import row_blocks
from winnable.uplift.auto.comparison import Comparison

_MOST_NODES = 3_000
# A linear model is held within the range of its predictions, less the rarest and plus a margin.
_LINEAR_TAIL = 0.0005
_LINEAR_MARGIN = 0.1
# Where the held-out rows cannot tell, the simpler kinds are the better bet.
_LINEAR_PRIOR, _TREES_PRIOR = 2.5, 0.4

_FEWEST_FEATURES = 2
# In squared standard errors: what a shape must reach, and by how much a pair must beat the best of the noise.
_SMALLEST_STRENGTH = 1.0
_PAIR_MARGIN = 2.0
_MOST_PAIRED_FEATURES = 300


@dataclass(frozen=True, eq=False)
class Candidate:
    name: str
    held_out: Floats  # each row's prediction by the fit that left it out
    model: Sum
    prior: float = 1.0  # how much weight it may expect before it is judged, relative to the others


class Regressions:
    def __init__(self, comparison: Comparison, objective: Objective, seed: int, n_jobs: int | None) -> None:
        self._rows, self._design, self._objective = comparison.rows, comparison.design, objective
        self._seed, self._n_jobs = seed, n_jobs
        (self._additive,) = fit_additive(self._rows, objective)
        self._scores = self._additive.scores(self._rows.binned.X_binned)
        self.additive = Candidate(
            "additive", self._rows.held_out(self._scores), Sum.of(self._additive.model(self._rows))
        )

    def simple(self) -> list[Candidate]:
        """The additive model and, where there is a design, the linear one."""
        if self._design is None:
            return [self.additive]
        held_out, linear = fit_ridge(self._rows, self._design, self._objective, self._scores[:, FULL_FIT])
        low, high = np.quantile(held_out, [_LINEAR_TAIL, 1 - _LINEAR_TAIL])
        low, high = low - _LINEAR_MARGIN * (high - low), high + _LINEAR_MARGIN * (high - low)
        bounded = Sum.of(linear).linked(low=low, high=high)
        return [self.additive, Candidate("linear", np.clip(held_out, low, high), bounded, _LINEAR_PRIOR)]

    def trees(self) -> Candidate:
        return self._boost("trees", None, None)

    def focused_trees(self) -> Candidate:
        return self._boost("trees on a few features", None, self._focus)

    def additive_with_trees(self) -> Candidate:
        trees = self._boost("additive with trees", self._scores, self._focus)
        return replace(trees, held_out=self.additive.held_out + trees.held_out, model=self.additive.model + trees.model)

    @cached_property
    def _focus(self) -> list[Integers]:
        descent, _ = descent_and_curvature(self._objective, self._scores[:, FULL_FIT])
        return focus_of(self._rows, self._additive, descent)

    def _boost(self, name: str, start: Floats | None, features: list[Integers] | None) -> Candidate:
        rows, settings = self._rows, effect_boosting(len(self._rows))
        boosted = fit_boosted(rows, self._objective, settings, self._seed, self._n_jobs, start=start, features=features)
        return Candidate(name, boosted.held_out(rows), Sum.of(boosted.model(_MOST_NODES)), _TREES_PRIOR)


def effect_boosting(n_rows: int) -> Boosting:
    leaf = rows_in_leaf(n_rows, 0.7)
    return Boosting(0.07, max_rounds=200, max_depth=3, min_rows_leaf=leaf, ridge_rows=20.0, row_share=0.5, patience=20)


def focus_of(rows: FoldedRows, additive: Additive, descent: Floats) -> list[Integers]:
    """For each fold, chosen without its rows. `descent` is what the additive model left unexplained."""
    strengths = additive.strengths(rows.shapes)[:N_FOLDS]
    varies = [shapes.varies for shapes in rows.shapes]
    chosen = (strengths > _SMALLEST_STRENGTH) | _in_a_strong_pair(rows, descent)
    for fold in range(N_FOLDS):
        chosen[fold, np.lexsort((strengths[fold], varies, chosen[fold]))[-_FEWEST_FEATURES:]] = True
    return [np.flatnonzero(own) for own in chosen]


def _in_a_strong_pair(rows: FoldedRows, descent: Floats) -> Booleans:
    """Two numbers may matter only together, which shows in their product. As (folds, features)."""
    found = np.zeros((N_FOLDS, len(rows.shapes)), dtype=bool)
    numbers = [feature for feature, shapes in enumerate(rows.shapes) if shapes.bases]
    if not 2 <= len(numbers) <= _MOST_PAIRED_FEATURES or not descent.any():
        return found
    lines = [np.append(0.0, rows.shapes[feature].bases[LINE]) for feature in numbers]
    descent = descent / np.abs(descent).max()
    totals, noise = np.zeros((2, N_FOLDS, len(numbers), len(numbers)))
    for fold in range(N_FOLDS):
        _, members = rows.split(fold)
        for block in row_blocks(len(members), 4_096):
            X_binned = rows.binned.take(members[block]).X_binned
            values = np.array([line[X_binned[:, feature]] for feature, line in zip(numbers, lines, strict=True)])
            terms = values * descent[members[block]]
            totals[fold] += terms @ values.T
            noise[fold] += terms**2 @ (values**2).T
    squares = (totals.sum(axis=0) - totals) ** 2 / np.maximum(noise.sum(axis=0) - noise, 1e-12)
    strong = squares * (1 - np.eye(len(numbers))) > 2 * math.log(math.comb(len(numbers), 2)) + _PAIR_MARGIN
    found[:, numbers] = strong.any(axis=2)
    return found
