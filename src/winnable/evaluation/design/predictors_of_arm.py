"""The assignment test: does any feature predict the arm?"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from winnable.arrays import Array, Booleans, Floats, Integers
from winnable.data.experiment import Experiment
from winnable.evaluation.design.permutation import Cells, ShuffleTest, smallest_of
from winnable.threads import stop_if_abandoned

# The chance of stopping a clean experiment, over all its columns together.
ASSIGNMENT_LEVEL = 1e-4
_SUSPECT_CELLS = 3


@dataclass(frozen=True)
class MeanDifference:
    """`pooled_variance` is the difference's variance if both sides came from one population."""

    means: tuple[float, float]
    spread: float
    variance: float
    pooled_variance: float
    degrees: float

    @property
    def difference(self) -> float:
        return self.means[1] - self.means[0]

    def margin(self, level: float) -> float:
        return float(stdtrit(self.degrees, (1 + level) / 2) * np.sqrt(self.variance))

    def cautious_p_value(self) -> float:
        """A rare value makes one variance or the other far too small, but not both."""
        variance = max(self.variance, self.pooled_variance)
        return float(2 * stdtr(self.degrees, -abs(self.difference) / np.sqrt(variance))) if variance > 0 else 1.0


class Sides:
    """Two sets of rows to compare. Each must hold a row, and rows in neither are ignored."""

    def __init__(self, first: Booleans, second: Booleans, weight: Floats, unit: Integers | None) -> None:
        self._members, self._rows = (first, second), np.count_nonzero(first) + np.count_nonzero(second)
        self._units = None if unit is None else (unit[first], unit[second])
        self._n_units = 0 if unit is None else int(unit.max()) + 1
        self._shares = [weight[side] / weight.sum(where=side) for side in self._members]
        # Kish's effective number of independent units on each side.
        self._counts = [1 / _squared(self._totals(side, share)) for side, share in enumerate(self._shares)]

    def compare(self, values: Floats) -> MeanDifference:
        """A side at a time and in place, since a column may have millions of rows."""
        means = [float(share @ values[side]) for share, side in zip(self._shares, self._members, strict=True)]
        common = np.average(means, weights=self._counts)
        free = [max(count - 1, 1e-9) for count in self._counts]
        scales = [np.sqrt(count / degrees) for count, degrees in zip(self._counts, free, strict=True)]
        variance, _, spread = self._about(values, means, scales)
        by_unit, squares, _ = self._about(values, [common, common], [1.0, 1.0])
        by_row = sum(map(_squared, self._shares)) * squares / self._rows
        pooled = max(by_row, by_unit)
        return MeanDifference((means[0], means[1]), float(np.sqrt(spread / 2)), variance, pooled, max(min(free), 1.0))

    def _about(self, values: Floats, centers: list[float], scales: list[float]) -> tuple[float, float, float]:
        """With each side about a center: the difference's variance, and the plain and weighted sums of squares."""
        variance = squares = weighted = 0.0
        by_unit = np.zeros(self._n_units)
        for side, sign in enumerate((-1.0, 1.0)):
            terms = values[self._members[side]].astype(np.float64, copy=False)
            terms -= centers[side]
            squares += _squared(terms)
            weighted += float(np.einsum("i,i,i", self._shares[side], terms, terms))
            terms *= self._shares[side]
            if self._units is None:
                variance += scales[side] ** 2 * _squared(terms)
            else:
                by_unit += sign * scales[side] * self._totals(side, terms)
        return variance + _squared(by_unit), squares, weighted

    def _totals(self, side: int, terms: Floats) -> Floats:
        return terms if self._units is None else np.bincount(self._units[side], terms, self._n_units).astype(float)


def _squared(terms: Floats) -> float:
    return float(terms @ terms)


def arm_p_values(experiment: Experiment) -> Floats:
    """For each feature, a p-value against its having one distribution in every arm, after any weighting."""
    test = _choose_test(experiment)
    p_values = []
    for values in experiment.features.columns:
        stop_if_abandoned()
        p_values.append(test(values))
    return np.array(p_values)


def predicts_arm(p_values: Floats) -> Array:
    return p_values * len(p_values) < ASSIGNMENT_LEVEL


def _choose_test(experiment: Experiment) -> Callable[[Array], float]:
    arm, unit = experiment.arm, experiment.unit
    if _weights_matter(experiment):
        return _WeightedTest(experiment).p_value
    if unit is None:
        return ShuffleTest(arm).p_value
    _, first, unit = np.unique(unit, return_index=True, return_inverse=True)
    if len(first) == len(arm):
        return ShuffleTest(arm).p_value
    if np.array_equal(arm[first][unit], arm):
        return _UnitTest(arm, unit, arm[first]).p_value
    return _WeightedTest(experiment).p_value


def _weights_matter(experiment: Experiment) -> bool:
    """A weight that is the same throughout an arm changes none of that arm's means."""
    if experiment.weight is None and experiment.propensity is None:
        return False
    weight = experiment.balancing_weights()
    typical = np.empty(experiment.n_arms)
    typical[experiment.arm] = weight
    return not np.allclose(weight, typical[experiment.arm], rtol=1e-9, atol=0)


class _UnitTest:
    """Whole units were randomized, so summaries of each unit are tested as if they were rows."""

    def __init__(self, arm: Integers, unit: Integers, unit_arm: Integers) -> None:
        self._arm, self._unit, self._sizes = arm, unit, np.bincount(unit)
        self._shuffle = ShuffleTest(unit_arm)

    def p_value(self, values: Array) -> float:
        highest = np.full(len(self._sizes), np.nan if values.dtype.kind == "f" else -1, dtype=values.dtype)
        np.fmax.at(highest, self._unit, values)
        whole = self._shuffle.p_value(highest)
        if np.array_equal(highest[self._unit], values, equal_nan=True):
            return whole
        parts = [
            tries * self._shuffle.p_value(np.round(np.bincount(self._unit, score) / self._sizes, 12))
            for score, tries in _scores(values, self._arm, None)
        ]
        return smallest_of([whole, *parts])


class _WeightedTest:
    """Under weights, or where a unit holds several arms, rows cannot be shuffled: means are compared."""

    def __init__(self, experiment: Experiment) -> None:
        self._arm, self._unit, self._weight = experiment.arm, experiment.unit, experiment.balancing_weights()
        present = np.flatnonzero(np.bincount(self._arm))
        self._tested = present if len(present) > 2 else present[1:]

    def p_value(self, values: Array) -> float:
        scores = list(_scores(values, self._arm, self._weight))
        p_values = []
        for code in self._tested:
            sides = Sides(self._arm != code, self._arm == code, self._weight, self._unit)
            p_values += [tries * sides.compare(score).cautious_p_value() for score, tries in scores]
        return smallest_of(p_values)


def _scores(values: Array, arm: Integers, weight: Floats | None) -> Iterator[tuple[Array, float]]:
    """Bounded summaries of a column, each with the number of tries that choosing it stands for."""
    cells = Cells.learn(values)
    n_filled = np.count_nonzero(cells.sizes)
    if n_filled < 2:
        return
    cell = cells.locate(values)
    if n_filled == 2:
        yield cell == cell.max(), 1
        return
    ranks = cells.ranks()
    yield ranks[cell], 1
    if cells.starts is not None and np.ptp(np.abs(ranks[cells.sizes > 0])) > 1e-9:
        yield np.abs(ranks)[cell], 1
    suspects = _most_lopsided(cell, len(cells.sizes), arm, weight)[: min(_SUSPECT_CELLS, n_filled)]
    for suspect in suspects:
        yield cell == suspect, n_filled / len(suspects)


def _most_lopsided(cell: Integers, n_cells: int, arm: Integers, weight: Floats | None) -> Integers:
    n_arms = int(arm.max()) + 1
    table = np.bincount(cell * n_arms + arm, weight, minlength=n_cells * n_arms).reshape(n_cells, n_arms)
    expected = np.outer(table.sum(axis=1), table.sum(axis=0) / table.sum())
    misfit = np.divide((table - expected) ** 2, expected, out=np.full(table.shape, -1.0), where=expected > 0)
    return np.argsort(-misfit.max(axis=1), kind="stable")
