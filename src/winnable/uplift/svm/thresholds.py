"""Where the two planes belong, once their direction is fixed."""

from collections.abc import Callable

import numpy as np

from winnable.arrays import Floats
from winnable.uplift.svm.problem import Penalty, Problem

_HALVINGS = 56
# Sums of weights that are equal on paper must count as equal, or the midpoint rule would turn on rounding.
_TIE = 1e-11


class _Ramps:
    """The slope in b of sum v max(0, b - knot)^power, up to the factor `power`, in O(log n) a call."""

    def __init__(self, knots: Floats, weight: Floats) -> None:
        order = np.argsort(knots)
        self.knots, weight = knots[order], weight[order]
        self.mass = np.concatenate([[0.0], np.cumsum(weight)])
        self.moment = np.concatenate([[0.0], np.cumsum(weight * self.knots)])

    def slope(self, b: float, power: int) -> float:
        passed = self.knots.searchsorted(b)
        return float(self.mass[passed] if power == 1 else b * self.mass[passed] - self.moment[passed])


class ThresholdFinder:
    """The best (b1, b2) for given scores w.x, under any penalty. Where an interval is best, its midpoint."""

    def __init__(self, problem: Problem, scores: Floats) -> None:
        favours, opposes = problem.favours, ~problem.favours
        self._favouring = _Ramps(scores[favours] - 1, problem.weight[favours])
        self._opposing = _Ramps(-scores[opposes] - 1, problem.weight[opposes])
        self._span = float(scores.min()) - 2, float(scores.max()) + 2

    def thresholds(self, penalty: Penalty) -> tuple[float, float]:
        upper, lower = (self._best(*costs, penalty.power) for costs in penalty.by_plane)
        return upper, lower

    def _best(self, cost_favouring: float, cost_opposing: float, power: int) -> float:
        def rises(b: float, slack: float) -> bool:
            up = cost_favouring * self._favouring.slope(b, power)
            down = cost_opposing * self._opposing.slope(-b, power)
            return up - down > slack * (up + down) or (slack < 0 and up == down)

        first = first_true(lambda b: rises(b, -_TIE), *self._span)
        last = first_true(lambda b: rises(b, _TIE), *self._span)
        return (first + last) / 2


def first_true(holds: Callable[[float], bool], low: float, high: float, halvings: int = _HALVINGS) -> float:
    """The point at which a condition starts to hold, by bisection."""
    for _ in range(halvings):
        middle = (low + high) / 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high
