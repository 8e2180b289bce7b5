"""Smooth interactions of two features, added to cross-fitted outcomes.

Trees follow a smooth interaction only in steps. Where one drives both the arm and the outcome, the two models miss
the same thing, and a doubly robust effect is biased by more than its standard error. So the outcome's residuals get
a ridge regression on products of cosines, for the few pairs of features that earn it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from winnable.arrays import Booleans, Floats
from winnable.data.experiment import Experiment
from winnable.data.folds import assign_folds, sample_units
from winnable.parameters import child_seeds
from winnable.threads import row_blocks

_FEWEST_ROWS, _MOST_ROWS = 200, 20_000
_MOST_FEATURES, _MOST_PAIRS, _FOLDS = 10, 6, 10
_FREQUENCIES = np.arange(4)
# Faster waves are shrunk more.
_DAMPING = (1.0 + np.add.outer(_FREQUENCIES**2, _FREQUENCIES**2)).ravel() ** -0.5
_RIDGE_ROWS = 3.0
# A little more than Akaike's 2, since each pair is the best of many.
_COST_OF_A_COEFFICIENT = 2.5

_Pair = tuple[int, int]


def add_smooth_pairs(experiment: Experiment, outcomes: Floats, seed: int) -> Floats:
    """`outcomes` are held-out predictions as (rows, arms), and so is the result."""
    sample_seed, fold_seed = child_seeds(seed, 2)
    rows = np.flatnonzero(sample_units(experiment, _MOST_ROWS, sample_seed))
    if len(rows) < _FEWEST_ROWS:
        return outcomes
    sample = experiment.take(rows)
    expected = outcomes[rows, sample.arm]
    basis = _Basis.learn(sample, expected)
    regression = _Regression(basis.waves(sample), sample.arm > 0, sample.y - expected, sample.weights())
    pairs = regression.choose(list(combinations(basis.levels, 2)))
    if not pairs:
        return outcomes

    fold = assign_folds(experiment, _FOLDS, fold_seed)
    coefficients = np.array([regression.solve(pairs, fold[rows] != held_out)[0] for held_out in range(_FOLDS)])
    refined = outcomes.copy()
    for block in row_blocks(experiment.n_rows):
        waves, own = basis.waves(experiment.take(block)), coefficients[fold[block]]
        for treated, arms in ((False, slice(1)), (True, slice(1, None))):
            refined[block, arms] += np.sum(_terms(waves, pairs, np.full(len(own), treated)) * own, axis=1)[:, None]
    return np.clip(refined, 0.0, 1.0, out=refined) if experiment.outcome.is_rate else refined


@dataclass(frozen=True, eq=False)
class _Basis:
    levels: dict[int, Floats]  # by feature: its sorted values, which turn a value into a rank

    @classmethod
    def learn(cls, sample: Experiment, expected: Floats) -> "_Basis":
        """Of the numbers, those along which the expected outcome varies most."""
        levels, strength = {}, {}
        for index, feature in enumerate(sample.features.schema.features):
            if feature.kind != "category":
                values = np.asarray(sample.features.columns[index])
                levels[index] = np.sort(values[~np.isnan(values)])
                strength[index] = np.sum(((expected - expected.mean()) @ _cosines(values, levels[index])) ** 2)
        strongest = sorted(strength, key=strength.__getitem__, reverse=True)[:_MOST_FEATURES]
        return cls({index: levels[index] for index in sorted(strongest)})

    def waves(self, rows: Experiment) -> dict[int, Floats]:
        columns = rows.features.columns
        return {index: _cosines(np.asarray(columns[index]), levels) for index, levels in self.levels.items()}


@dataclass(frozen=True, eq=False)
class _Regression:
    waves: dict[int, Floats]
    treated: Booleans
    residual: Floats
    weight: Floats

    def choose(self, candidates: Sequence[_Pair]) -> list[_Pair]:
        """The pairs that are best alone, each kept if it also improves on those before it."""
        chosen: list[_Pair] = []
        best = self.solve(chosen)[1]
        for pair in sorted(candidates, key=lambda pair: self.solve([pair])[1])[:_MOST_PAIRS]:
            if (cost := self.solve([*chosen, pair])[1]) < best:
                chosen, best = [*chosen, pair], cost
        return chosen

    def solve(self, pairs: Sequence[_Pair], rows: Booleans | slice = slice(None)) -> tuple[Floats, float]:
        """The coefficients, and an information criterion that is lower for a better fit."""
        root_weight = np.sqrt(self.weight / self.weight.mean())[rows]
        terms = _terms(self.waves, pairs, self.treated)[rows] * root_weight[:, None]
        target, gram = self.residual[rows] * root_weight, terms.T @ terms
        inverse = np.linalg.inv(gram + _RIDGE_ROWS * np.eye(len(gram)))
        coefficients = inverse @ (terms.T @ target)
        error = max(float(np.mean((target - terms @ coefficients) ** 2)), np.finfo(float).tiny)
        return coefficients, len(target) * np.log(error) + _COST_OF_A_COEFFICIENT * np.sum(inverse * gram)


def _cosines(values: Floats, levels: Floats) -> Floats:
    """Of each value's mid-rank. A missing value sorts last."""
    rank = (np.searchsorted(levels, values, "left") + np.searchsorted(levels, values, "right")) / 2
    return np.cos(np.pi * np.outer(rank / max(len(levels), 1), _FREQUENCIES))


def _terms(waves: dict[int, Floats], pairs: Sequence[_Pair], treated: Booleans) -> Floats:
    """Each pair's products of waves: once for what the arms share, and once for how they differ."""
    products = [(waves[a][:, :, None] * waves[b][:, None, :]).reshape(len(treated), -1) * _DAMPING for a, b in pairs]
    shared = np.column_stack([np.ones(len(treated)), *products])
    return np.hstack([shared, shared * (treated[:, None] - 0.5)])
