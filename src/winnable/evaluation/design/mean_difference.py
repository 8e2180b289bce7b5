"""The difference in a column's weighted mean between two sets of rows, with errors clustered by unit."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from winnable.arrays import Booleans, Floats, Integers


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
