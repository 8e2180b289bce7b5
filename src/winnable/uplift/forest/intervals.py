"""Intervals for a forest's uplift, from how much its honest trees disagree.

Sampling variance comes from the bootstrap of little bags (Athey, Tibshirani and Wager, 2019): two trees that share a
half-sample covary by the variance of the whole forest. Row by row that estimate needs thousands of trees, so it is
taken as a share of the trees' spread, pooled over many rows. A forest also has a smoothing bias, which no resampling
shows, and intervals that ignore this cover far too rarely. They therefore include an allowance for it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from winnable.arrays import Array, Floats
from winnable.engine.trees import Trees, ValuedTree
from winnable.storable import require, storable
from winnable.uplift.forest.calibration import Calibration

# Ten pairs. Fewer say too little about the trees' spread.
FEWEST_TREES = 20

# The shares are pooled over this many rows. Beyond it, the number of trees limits their precision.
_ROWS = 1_000
# The allowance for smoothing, as shares of the trees' spread, and of the part of it that leaf noise does not explain.
# Both were set by simulation, to cover at the stated level on average over rows.
_SHARE_OF_SPREAD, _SHARE_OF_DISAGREEMENT = 0.09, 0.25
# Trees can all agree just because a rare outcome never occurred in some region.
_LEAST_SPREAD = 0.1


@storable("ForestErrors")
@dataclass(frozen=True, eq=False)
class ForestErrors:
    """variance = spread_share * max(trees' variance, least_spread) + stretch_variance * (uplift - center) ** 2."""

    spread_share: Floats
    least_spread: Floats
    center: Floats
    stretch_variance: float

    def __post_init__(self) -> None:
        require(self.spread_share.shape == self.least_spread.shape == self.center.shape, "its errors are misshapen")
        variances = np.concatenate([self.spread_share, self.least_spread, [self.stretch_variance]])
        require(np.all(variances >= 0) and np.isfinite(self.center).all(), "its errors are no variances")

    @classmethod
    def learn(
        cls, trees: Sequence[ValuedTree], leaf_noise: Floats, calibration: Calibration, X_binned: Array
    ) -> "ForestErrors":
        """From the trees before calibration, in bags of two, and the average variance of a leaf's uplift."""
        rows = np.linspace(0, len(X_binned) - 1, min(_ROWS, len(X_binned))).astype(np.uint32)
        departures = np.array([tree.value[tree.leaves(X_binned, rows)] for tree in trees[: len(trees) // 2 * 2]])
        departures -= departures.mean(axis=0)
        spread = np.maximum(np.mean(departures**2, axis=(0, 1)), np.finfo(float).tiny)
        sampling = np.maximum(np.mean(departures[::2] * departures[1::2], axis=(0, 1)) / spread, 0.0)
        too_few_trees = 2 / len(trees)
        smoothing = _SHARE_OF_SPREAD + _SHARE_OF_DISAGREEMENT * np.maximum(spread - leaf_noise, 0.0) / spread
        slope = calibration.slope
        return cls(
            # Drawing predictions together narrows the trees' spread, but makes the truth no more certain.
            spread_share=(sampling + too_few_trees + smoothing) / min(slope, 1.0) ** 2,
            least_spread=_LEAST_SPREAD * spread * slope**2,
            center=calibration.center,
            stretch_variance=calibration.slope_variance / slope**2,
        )

    def predict(self, trees: Trees, X_binned: Array) -> tuple[Floats, Floats]:
        """Uplift and its standard error, each as (rows, outputs). The trees' values add up to the uplift."""
        uplift, squares = np.zeros((2, len(X_binned), len(self.center)))
        for index in range(len(trees)):
            share = trees.predict_binned(X_binned, index, index + 1)
            uplift += share
            squares += share**2
        spread = np.maximum(len(trees) * squares - uplift**2, self.least_spread)
        return uplift, np.sqrt(self.spread_share * spread + self.stretch_variance * (uplift - self.center) ** 2)
