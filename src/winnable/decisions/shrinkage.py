"""From a model's scores to the uplift that is expected, given how much signal held-out rows showed.

    expected uplift = effect + slope x (score - centre)

Both the effect and the slope are shrunk towards 0 by their own errors, so weak evidence counts a little, and
no threshold flips a list.
"""

import math
from dataclasses import dataclass

import numpy as np

from winnable.arrays import Floats
from winnable.evaluation.estimate import Estimate
from winnable.storable import require, storable

_SLOPES = np.linspace(0, 3, 601)
# The prior has three cases: the scores are noise (a slope of 0), they overstate real differences (any slope up to 1),
# or they are about right (1, give or take 0.2). With this much on noise, a chance pattern seldom keeps a useful
# treatment from anyone, and a signal of three standard errors is believed in full.
_CASE_PROBABILITIES, _ABOUT_RIGHT = (0.6, 0.1, 0.3), 0.2


@storable("Shrinkage")
@dataclass(frozen=True)
class Shrinkage:
    """One line for each treatment. `centres` are the model's mean scores in the experiment."""

    effects: tuple[float, ...]
    slopes: tuple[float, ...]
    centres: tuple[float, ...]

    def __post_init__(self) -> None:
        is_sound = all(map(math.isfinite, (*self.effects, *self.slopes, *self.centres)))
        require(is_sound and len(self.effects) == len(self.slopes) == len(self.centres), "its shrinkage is malformed")

    @classmethod
    def none(cls, n_treatments: int) -> "Shrinkage":
        """Scores taken on trust."""
        return cls((0.0,) * n_treatments, (1.0,) * n_treatments, (0.0,) * n_treatments)

    def only(self, position: int) -> "Shrinkage":
        return Shrinkage((self.effects[position],), (self.slopes[position],), (self.centres[position],))

    def apply(self, scores: Floats) -> Floats:
        """`scores` is (rows, treatments)."""
        return np.asarray((scores - self.centres) * self.slopes + self.effects)


def shrunk(estimate: Estimate) -> float:
    """The estimate times z^4 / (1 + z^4): half of it at one standard error from 0, and 94% at two.

    That is the shape of a posterior mean whose prior is peaked at 0 and has heavy tails. The sign is always kept.
    """
    if not (estimate.dof > 0 and estimate.value):
        return 0.0
    noise = estimate.variance / estimate.value / estimate.value
    return estimate.value / (1 + noise * noise)


def slope_of_model(signal: Estimate, tested_spread: float, saved_spread: float) -> float:
    """The posterior mean of the calibration slope, for scores that are meant as uplift.

    `signal` is the held-out rise in uplift for one standard deviation of score. The spreads are the standard
    deviations of the tested copies' scores and of the saved model's.
    """
    if not (signal.dof > 0 and signal.variance > 0 and tested_spread > 0 and saved_spread > 0):
        return 0.0
    cases = [_SLOPES == 0, _SLOPES <= 1, np.exp(-0.5 * ((_SLOPES - 1) / _ABOUT_RIGHT) ** 2)]
    prior = sum(share * case / case.sum() for share, case in zip(_CASE_PROBABILITIES, cases, strict=True))
    misfit = (signal.value - _SLOPES * tested_spread) ** 2 / (2 * signal.variance)
    posterior = prior * np.exp(misfit.min() - misfit)
    slope = float(posterior @ _SLOPES / posterior.sum())
    # Copies that learned from fewer rows are often more timid. The saved model is not stretched beyond their signal.
    return min(slope, max(1.0, slope * tested_spread / saved_spread))


def slope_of_ranking(signal: Estimate, spread: float) -> float:
    """The same for scores on any scale, about whose slope nothing is known beforehand."""
    return max(shrunk(signal), 0.0) / spread if spread > 0 else 0.0
