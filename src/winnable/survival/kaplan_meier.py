"""The Kaplan-Meier estimate for one group of rows, and each row's influence on it."""

import numpy as np

from winnable.arrays import Array, Booleans, Floats

MEASURES = ("survival", "rmst")


class KaplanMeier:
    """S(t) is the product, over times u <= t, of 1 - events(u) / at_risk(u).

    A row censored at u is still at risk at u. Every array but `step`, which places each row, runs over `times`.
    """

    def __init__(self, time: Floats, event: Booleans, weight: Floats) -> None:
        self.times, self.step = np.unique(time, return_inverse=True)
        self.event, self.weight = event, weight
        events, censored = np.bincount(self.step, weight * event), np.bincount(self.step, weight * ~event)
        self.at_risk = from_here_on(events + censored)
        # Summed, not subtracted, so that it is exactly 0 where the last rows all have the event.
        outlasting = censored + np.append(self.at_risk[1:], 0.0)
        self.survival = np.cumprod(outlasting / self.at_risk)
        self._hazard = events / self.at_risk
        self._per_outlasting = np.divide(1.0, outlasting, out=np.zeros_like(outlasting), where=outlasting > 0)

    def estimate(self, horizon: float, measure: str) -> tuple[float, Floats]:
        """Survival at the horizon, or the area under S up to it, and its derivative in each row's weight."""
        reached = int(self.times.searchsorted(horizon, side="right"))
        # What an event at each time puts at stake: S at the horizon, or the area from that time on.
        stake = np.zeros(len(self.times))
        if not reached:
            value = 1.0 if measure == "survival" else horizon
        elif measure == "survival":
            stake[:reached] = value = self.survival[reached - 1]
        else:
            stake[:reached] = from_here_on(self.survival[:reached] * np.diff(self.times[:reached], append=horizon))
            value = self.times[0] + stake[0]
        stake *= self._per_outlasting
        return float(value), np.cumsum(stake * self._hazard)[self.step] - self.event * stake[self.step]

    def pseudo_values(self, horizon: float, measure: str) -> Floats:
        """The infinitesimal jackknife: the estimate plus each row's influence. Their weighted mean is the estimate."""
        value, derivative = self.estimate(horizon, measure)
        return np.asarray(value + self.at_risk[0] * derivative)

    def variances(self) -> Floats:
        """Of S at each time, as the sum of the rows' squared influences. Without weights this is Greenwood's."""
        credit, squared = np.cumsum(self._hazard * self._per_outlasting), self.weight**2
        own = credit[self.step] - self.event * self._per_outlasting[self.step]
        ended = np.cumsum(np.bincount(self.step, squared * own**2))
        followed = np.append(from_here_on(np.bincount(self.step, squared))[1:], 0.0) * credit**2
        return np.asarray(self.survival**2 * (ended + followed))


def from_here_on(values: Array) -> Array:
    return np.cumsum(values[::-1])[::-1]
