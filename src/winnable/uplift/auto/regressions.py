"""The kinds of regression that are tried for an effect, on whatever scale the objective sets."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from winnable.arrays import Floats, Integers
from winnable.engine.boosting import Boosting
from winnable.engine.losses import Objective
from winnable.uplift.auto.comparison import Comparison
from winnable.uplift.auto.focus import focus_of
from winnable.uplift.expression import Sum
from winnable.uplift.regression.additive import fit_additive
from winnable.uplift.regression.boosted import fit_boosted, rows_in_leaf
from winnable.uplift.regression.derivatives import descent_and_curvature
from winnable.uplift.regression.ridge import fit_ridge
from winnable.uplift.regression.rows import FULL_FIT

_MOST_NODES = 3_000
# A linear model is held within the range of its predictions, less the rarest and plus a margin.
_LINEAR_TAIL = 0.0005
_LINEAR_MARGIN = 0.1
# Where the held-out rows cannot tell, the simpler kinds are the better bet.
_LINEAR_PRIOR, _TREES_PRIOR = 2.5, 0.4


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
        bounded = Sum.of(linear).squashed(low=low, high=high)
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
