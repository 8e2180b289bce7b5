"""The error of an area that is averaged over several splits of the same rows.

Given the error of a single split, the average would almost never be significant. To first order, a split's area
is a sum over pairs of rows, of which the earlier taught the model and the later was scored. Two splits share the
pairs that they put in the same order, and the covariance of rows' influences measures those. They share up to as
many again in the opposite order. Counting half of those keeps simulated tests just under their stated rate.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from winnable.arrays import Floats, Integers
from winnable.evaluation.contrast import Contrast, split_folds
from winnable.evaluation.estimate import Estimate, weighted_sum
from winnable.evaluation.ranking import RankedSide
from winnable.evaluation.repeats import combine_estimates
from winnable.evaluation.uplift_curves import area_of

_BOTH_ORDERS = 1.5


@dataclass(frozen=True, eq=False)
class Scored:
    """A score, and the contrast on which to judge it."""

    contrast: Contrast
    score: Floats
    fold: Integers | None = None

    @cached_property
    def area(self) -> Estimate:
        """Above random, without the cost of the curve's band."""
        folds = split_folds(self.contrast, self.fold)
        areas = [area_of(part.contrast, self.score[part.rows], 0.95) for part in folds]
        return weighted_sum(areas, [part.share for part in folds])

    @cached_property
    def influence(self) -> Floats:
        """Each row's or unit's part in the error of that area."""
        influence = np.zeros(len(self.contrast))
        for part in split_folds(self.contrast, self.fold):
            rows = np.arange(len(influence))[part.rows]
            for side in part.contrast.sides():
                ranked = RankedSide.of(side, self.score[rows])
                influence[rows[side.rows]] = part.share * ranked.area_influence(ranked.centred_rank())
        return np.asarray(influence if self.contrast.unit is None else np.bincount(self.contrast.unit, influence))


def mean_area(splits: Sequence[Scored]) -> Estimate:
    if len(splits) == 1:
        return splits[0].area
    return credit_repeats(combine_estimates([split.area for split in splits]), splits)


def credit_repeats(mean: Estimate, splits: Sequence[Scored]) -> Estimate:
    """`mean` is the splits' average area, with the average of their errors."""
    influence = np.array([split.influence for split in splits])
    covariance = influence @ influence.T
    deviation = np.sqrt(np.diag(covariance))
    if not (0 < mean.variance < np.inf and deviation.any()):
        return mean
    most = np.outer(deviation, deviation)
    kept = float(np.clip(_BOTH_ORDERS * covariance, 0, most).sum() / most.sum())
    return replace(mean, standard_error=mean.standard_error * kept**0.5, floor=mean.floor * kept, lean=mean.lean * kept)
