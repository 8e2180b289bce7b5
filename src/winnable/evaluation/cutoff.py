"""What share is worth treating, and a gain from it that does not profit from having picked the best cut-off."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from winnable.arrays import Floats, Integers
from winnable.evaluation.bands import GRID
from winnable.evaluation.contrast import Contrast, split_folds
from winnable.evaluation.curve import Curve, join_folds
from winnable.evaluation.estimate import Estimate, weighted_sum
from winnable.evaluation.uplift_curves import curve_of

_NOBODY, _EVERYONE = 0, len(GRID) - 1
_WHOLE_PERCENTS = np.flatnonzero(np.isin(GRID, np.arange(101) / 100))


@dataclass(frozen=True, eq=False, repr=False)
class Cutoff:
    """`share` is where the held-out gain, net of cost, peaks. Shares from `lower` to `upper` may be as good.

    `gain` is the net gain per head, against treating nobody, of picking the share in this way: each fold is
    treated to the share that was best on the folds before it. `gain_over_all` sets that against treating everyone.
    """

    curve: Curve
    cost: float
    gain: Estimate
    gain_over_all: Estimate

    @property
    def share(self) -> float:
        return float(GRID[_peak(self.curve, self.cost)])

    @property
    def lower(self) -> float:
        return float(self._plausible.min())

    @property
    def upper(self) -> float:
        return float(self._plausible.max())

    @cached_property
    def _plausible(self) -> Floats:
        return plausible_shares(self.curve, self.cost)

    def to_frame(self) -> pd.DataFrame:
        """A row each for `share`, `gain` and `gain_over_all`."""
        share = {"value": self.share, "lower": self.lower, "upper": self.upper}
        rows = [share, self.gain.to_dict(), self.gain_over_all.to_dict()]
        return pd.DataFrame(rows, index=["share", "gain", "gain_over_all"])

    def __repr__(self) -> str:
        return (
            f"Cutoff(treat {self.share:.0%}, or from {self.lower:.0%} to {self.upper:.0%}; "
            f"held-out gain per head {self.gain.describe()})"
        )


def cutoff_of(
    contrast: Contrast, score: Floats, *, fold: Integers | None = None, cost: float = 0.0, level: float = 0.95
) -> Cutoff:
    """`cost` is that of treating one row, in the outcome's units.

    The first fold has none before it, so it is treated where the score, read as uplift, exceeds the cost.
    Without folds, the scores must all be held out, and the rows are split at random.
    """
    if fold is None:
        cutoff = cutoff_of(contrast, score, fold=_random_folds(contrast, score), cost=cost, level=level)
        return replace(cutoff, curve=curve_of(contrast, score, level=level))
    folds = split_folds(contrast, fold)
    shares = [part.share for part in folds]
    curves = [curve_of(part.contrast, score[part.rows], level=level) for part in folds]
    promising = np.average(score[folds[0].rows] > cost, weights=folds[0].contrast.population_weight())
    picks = [int(np.abs(GRID - promising).argmin())]
    earlier = np.cumsum([share * _net_gain(curve, cost) for curve, share in zip(curves, shares, strict=True)], axis=0)
    picks += [_best(net) for net in earlier[:-1]]

    def held_out_gain(rival: int) -> Estimate:
        gains = [_gain_between(curve, cost, pick, rival) for curve, pick in zip(curves, picks, strict=True)]
        return weighted_sum(gains, shares)

    return Cutoff(join_folds(curves, shares), cost, held_out_gain(_NOBODY), held_out_gain(_EVERYONE))


def plausible_shares(curve: Curve, cost: float = 0.0) -> Floats:
    """The shares whose gain is not clearly below the peak's."""
    peak, net = _peak(curve, cost), _net_gain(curve, cost)
    # The peak is the best of many rivals. Neighbours move together, so they count as about ten.
    level = 1 - (1 - curve.level) / 5
    gaps = [curve.band.between(int(point), peak, net[point] - net[peak], level) for point in _WHOLE_PERCENTS]
    return GRID[_WHOLE_PERCENTS[[gap.upper >= 0 for gap in gaps]]]


def _random_folds(contrast: Contrast, score: Floats) -> Integers:
    """Drawn over the rows in sorted order, so that their given order does not matter."""
    n_folds = int(np.clip(contrast.dof // 10, 1, 5))
    rng = np.random.default_rng(0)
    if contrast.unit is not None:
        return (rng.permutation(int(contrast.unit.max()) + 1) % n_folds)[contrast.unit]
    weights = [] if contrast.balanced_weight is None else [contrast.balanced_weight]
    fold = np.empty(len(contrast), dtype=np.int16)
    fold[np.lexsort([*weights, contrast.value, contrast.role, score])] = rng.permutation(len(contrast)) % n_folds
    return fold


def _net_gain(curve: Curve, cost: float) -> Floats:
    return np.asarray(np.interp(GRID, curve.fraction, curve.gain) - cost * GRID)


def _peak(curve: Curve, cost: float) -> int:
    return _best(_net_gain(curve, cost))


def _best(net: Floats) -> int:
    """The smallest whole percentage whose gain is, rounding aside, the highest."""
    candidates = net[_WHOLE_PERCENTS]
    return int(_WHOLE_PERCENTS[np.argmax(candidates >= candidates.max() - 1e-9 * np.abs(candidates).max())])


def _gain_between(curve: Curve, cost: float, pick: int, rival: int) -> Estimate:
    net = _net_gain(curve, cost)
    return curve.band.between(pick, rival, net[pick] - net[rival], curve.level)
