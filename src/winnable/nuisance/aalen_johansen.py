"""The Aalen-Johansen estimate for one group of rows, and each row's influence on it.

Without competing events it is the Kaplan-Meier estimate.
"""

import numpy as np

from winnable.arrays import Array, Floats, Integers
from winnable.data.follow_up import CENSORED, COMPETING, EVENT, CensoredOutcome


class AalenJohansen:
    """The cumulative incidence F(t) sums S(u-) events(u) / at_risk(u) over u <= t, with S free of every event.

    A row censored at u is still at risk at u. Every array but `step`, which places each row, runs over `times`.
    """

    def __init__(self, time: Floats, status: Integers, weight: Floats) -> None:
        self.times, self.step = np.unique(time, return_inverse=True)
        self.status, self.weight = status, weight
        censored, events, rivals = (
            np.bincount(self.step, weight * (status == kind)) for kind in (CENSORED, EVENT, COMPETING)
        )
        self.at_risk = from_here_on(censored + events + rivals)
        # Summed, not subtracted, so that it is exactly 0 where the last rows all have an event.
        outlasting = censored + np.append(self.at_risk[1:], 0.0)
        free_of_all = np.cumprod(outlasting / self.at_risk)
        self._mass = np.append(1.0, free_of_all[:-1]) / self.at_risk
        self._hazards = events / self.at_risk, (events + rivals) / self.at_risk
        self._per_outlasting = np.divide(1.0, outlasting, out=np.zeros_like(outlasting), where=outlasting > 0)
        self._incidence = self._mass * events
        self.survival = np.where(np.cumsum(events) > 0, free_of_all + np.cumsum(self._mass * rivals), 1.0)  # 1 - F

    def estimate(self, horizon: float, measure: str) -> tuple[float, Floats]:
        """1 - F at the horizon, or the area under it up to there, and its derivative in each row's weight."""
        reached = int(self.times.searchsorted(horizon, side="right"))
        loss = (self.times <= horizon) * (1.0 if measure == "survival" else horizon - self.times)
        to_come = from_here_on(self._incidence * loss)
        value = horizon - to_come[0] if measure == "rmst" else self.survival[reached - 1] if reached else 1.0
        later = np.append(to_come[1:], 0.0) * self._per_outlasting
        return float(value), -self._martingale(self._mass * loss, -later)[0]

    def variances(self) -> Floats:
        """Of F at each time, as the sum of the rows' squared influences. Kaplan-Meier's is then Greenwood's."""
        incidence, squared = 1 - self.survival, self.weight**2
        # A row's influence on F(t) is first - F(t) second. Each stops changing when the row's follow-up ends.
        first = self._martingale(self._mass, incidence * self._per_outlasting)
        second = self._martingale(np.zeros(len(self.times)), self._per_outlasting)
        followed = np.append(from_here_on(np.bincount(self.step, squared))[1:], 0.0)

        def products(a: tuple[Floats, Floats], b: tuple[Floats, Floats]) -> Floats:
            return np.asarray(np.cumsum(np.bincount(self.step, squared * a[0] * b[0])) + followed * a[1] * b[1])

        total = products(first, first) - 2 * incidence * products(first, second)
        return np.maximum(total + incidence**2 * products(second, second), 0.0)

    def _martingale(self, on_event: Floats, on_any: Floats) -> tuple[Floats, Floats]:
        """Stakes times (events seen - events expected): each row's total, and that of a row still followed."""
        expected = np.cumsum(on_event * self._hazards[0] + on_any * self._hazards[1])
        seen = (self.status == EVENT) * on_event[self.step] + (self.status != CENSORED) * on_any[self.step]
        return seen - expected[self.step], -expected


def pseudo_values(outcome: CensoredOutcome, weight: Floats, groups: list[Integers]) -> Floats:
    """The infinitesimal jackknife: each group's estimate plus the row's influence, which averages to 0."""
    values = np.zeros(len(weight))
    for rows in groups:
        if (own := outcome.take(rows)).is_lost.any():
            curve = AalenJohansen(own.time, own.status, weight[rows])
            estimate, derivative = curve.estimate(own.horizon, own.measure)
            values[rows] = estimate + curve.at_risk[0] * derivative
        else:
            # Exactly 0 and 1, which rounding would spoil, so that the outcome is seen to be binary.
            values[rows] = own.span - own.loss()
    return values


def from_here_on(values: Array) -> Array:
    return np.cumsum(values[::-1])[::-1]
