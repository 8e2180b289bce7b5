"""Observed uplift set against the score: by bin, and as a slope."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from winnable.arrays import Floats, Integers
from winnable.evaluation import plots
from winnable.evaluation.contrast import CONTROL, TEST_FLOOR_SHARE, TREATED, Contrast, Fold, split_folds
from winnable.evaluation.effects import GroupEffects, group_effects_of
from winnable.evaluation.estimate import Estimate, no_estimate, weighted_sum
from winnable.evaluation.ranking import midpoints, rank_blocks, running_total

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NO_SLOPE = "the scores do not vary within both arms"


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """`slope` is 1 where differences in predicted uplift are of the right size, and less where they overstate."""

    bins: GroupEffects
    slope: Estimate

    def to_frame(self) -> pd.DataFrame:
        return self.bins.to_frame().rename(columns={"mean_score": "predicted", "effect": "observed"})

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        return plots.draw_calibration(self.to_frame(), ax)

    def __repr__(self) -> str:
        table = self.to_frame().to_string(index=False, float_format="{:.4g}".format, max_rows=40)
        return f"Calibration of {self.bins.treatment!r}: slope {self.slope.describe()}\n{table}"


@dataclass(frozen=True, repr=False)
class Heterogeneity:
    """`slope` is the rise in uplift for one standard deviation of the score. `p_value` is one-sided."""

    slope: Estimate
    overlap_slope: Estimate | None = None  # with rows weighted by their overlap, where propensities differ

    @property
    def p_value(self) -> float:
        return max(slope.p_above_zero for slope in (self.slope, self.overlap_slope) if slope is not None)

    def to_frame(self) -> pd.DataFrame:
        """One row: the slope and its interval, with the one-sided `p_value`."""
        return pd.DataFrame([self.slope.to_dict() | {"p_value": self.p_value}], index=["slope"])

    def __repr__(self) -> str:
        return f"Heterogeneity(p = {self.p_value:.2g}; uplift per deviation of score {self.slope.describe()})"


def deciles_of(
    contrast: Contrast, score: Floats, *, fold: Integers | None = None, bins: int = 10, level: float = 0.95
) -> GroupEffects:
    """Effects in bins of equal weight, cut within each fold. Bin 1 has the highest scores.

    Equal scores stay in one bin, so bins may be uneven, and those left empty are not listed.
    """
    place, totals, score_totals = _place_in_bins(contrast, score, fold, bins)
    filled = np.flatnonzero(totals)
    # The extra entry keeps a place of -1 as it is.
    position = np.append(np.searchsorted(filled, np.arange(bins)), -1).astype(np.int16)
    effects = group_effects_of(contrast, position[place], (filled + 1).tolist(), level=level)
    details = effects.details.rename(columns={"group": "bin"}).assign(
        share=totals[filled] / totals.sum(),
        mean_score=score_totals[filled] / totals[filled],
    )
    return replace(effects, details=details)


def _place_in_bins(
    contrast: Contrast, score: Floats, fold: Integers | None, bins: int
) -> tuple[Integers, Floats, Floats]:
    """Each row's bin, or -1 for none, and each bin's weight and weighted sum of scores."""
    folds = split_folds(contrast, fold)
    place, totals, score_totals = np.full(len(contrast), -1, dtype=np.int16), np.zeros(bins), np.zeros(bins)
    for part in [part for part in folds if np.ptp(score[part.rows]) > 0] or folds:
        weight, block = part.contrast.population_weight(), rank_blocks(score[part.rows])
        middle = midpoints(running_total(np.bincount(block, weight))) / weight.sum()
        own = np.minimum(np.floor(middle * bins + 1e-9), bins - 1).astype(np.int16)[block]
        place[part.rows] = np.where(weight > 0, own, -1)
        totals += np.bincount(own, weight, bins)
        score_totals += np.bincount(own, weight * score[part.rows], bins)
    return place, totals, score_totals


def calibration_of(
    contrast: Contrast, score: Floats, *, fold: Integers | None = None, bins: int = 10, level: float = 0.95
) -> Calibration:
    """The slope is that of the best straight line from score to uplift, with an intercept for each fold."""
    slopes, shares, deviations = _fold_slopes(contrast, score, fold, level)
    slope = no_estimate(_NO_SLOPE, level)
    if slopes:
        # Folds count by their scores' deviation. Counting by its square lets one lucky fold take over.
        slope = weighted_sum(slopes, (shares / (shares @ deviations)).tolist())
    return Calibration(deciles_of(contrast, score, fold=fold, bins=bins, level=level), slope)


def heterogeneity_of(
    contrast: Contrast, score: Floats, *, fold: Integers | None = None, level: float = 0.95
) -> Heterogeneity:
    """If uplift is the same for everyone, no held-out score has a slope. A slope above 0 shows that it varies."""
    slopes, shares, _ = _fold_slopes(contrast, score, fold, level)
    if not slopes:
        return Heterogeneity(no_estimate(_NO_SLOPE, level))
    in_overlap = contrast.in_overlap()
    overlap_slope = None if in_overlap is None else heterogeneity_of(in_overlap, score, fold=fold, level=level).slope
    return Heterogeneity(weighted_sum(slopes, (shares / shares.sum()).tolist()), overlap_slope)


def spread_of(contrast: Contrast, score: Floats, fold: Integers | None) -> float:
    """The score's standard deviation, averaged over the folds in which it has a slope. 0 if there are none."""
    _, shares, deviations = _fold_slopes(contrast, score, fold, 0.95)
    return float(np.average(deviations, weights=shares)) if len(shares) else 0.0


def _fold_slopes(
    contrast: Contrast, score: Floats, fold: Integers | None, level: float
) -> tuple[list[Estimate], Floats, Floats]:
    """For each fold whose scores vary: the slope on its standardized score, its share, and the deviation."""
    slopes, shares, deviations = [], [], []
    for part in split_folds(contrast, fold):
        if _varies_in_both_arms(part, score):
            weight = part.contrast.population_weight()
            centred = score[part.rows] - np.average(score[part.rows], weights=weight)
            deviations.append(float(np.sqrt(np.average(centred**2, weights=weight))))
            slopes.append(_slope(part.contrast, centred / deviations[-1], level))
            shares.append(part.share)
    return slopes, np.array(shares), np.array(deviations)


def _varies_in_both_arms(part: Fold, score: Floats) -> bool:
    return all(np.ptp(score[part.rows][part.contrast.role == role]) > 0 for role in (CONTROL, TREATED))


def _slope(contrast: Contrast, standardized: Floats, level: float) -> Estimate:
    """The treated rows' least-squares slope less the controls'."""
    slope, influence = 0.0, np.zeros(len(contrast))
    for side in contrast.sides():
        centred = standardized[side.rows] - side.weight @ standardized[side.rows]
        pull = side.weight * centred / (side.weight @ centred**2)
        residual = side.value - side.weight @ side.value
        own_slope = float(pull @ residual)
        residual -= own_slope * centred
        # A few extreme scores can carry a slope, so their pull is corrected for twice, as the jackknife does.
        influence[side.rows] = side.sign * pull * residual * side.inflation(centred) ** 2 / side.inflation()
        slope += side.sign * own_slope
    return contrast.estimate(slope, influence, level, TEST_FLOOR_SHARE)
