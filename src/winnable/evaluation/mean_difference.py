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
        self._unit = unit
        self._shares = [weight * side / (weight @ side) for side in (first, second)]
        self._signed = self._shares[1] - self._shares[0]
        # Kish's effective number of independent units on each side.
        self._counts = [1 / self._sum_of_squares(share) for share in self._shares]

    def compare(self, values: Floats) -> MeanDifference:
        means = [float(share @ values) for share in self._shares]
        deviations = [values - mean for mean in means]
        influences = [share * deviation for share, deviation in zip(self._shares, deviations, strict=True)]
        spread = np.sqrt((influences[0] @ deviations[0] + influences[1] @ deviations[1]) / 2)
        free = [max(count - 1, 1e-9) for count in self._counts]
        for influence, count, degrees in zip(influences, self._counts, free, strict=True):
            influence *= np.sqrt(count / degrees)
        variance = self._sum_of_squares(influences[1] - influences[0])
        pooled = self._pooled_variance(values - np.average(means, weights=self._counts))
        return MeanDifference((means[0], means[1]), float(spread), variance, pooled, max(min(free), 1.0))

    def _pooled_variance(self, centred: Floats) -> float:
        unsigned = np.abs(self._signed)
        by_row = float(self._signed @ self._signed) * float(np.mean(centred[unsigned > 0] ** 2))
        return max(by_row, self._sum_of_squares(self._signed * centred))

    def _sum_of_squares(self, terms: Floats) -> float:
        totals = terms if self._unit is None else np.bincount(self._unit, terms)
        return float(totals @ totals)
