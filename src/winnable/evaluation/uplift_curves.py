"""The uplift curve, for which each arm is ranked separately, its area, and the difference of two areas."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from winnable.arrays import Floats, Integers
from winnable.evaluation.bands import Band, grid_covariance, line_sensitivity
from winnable.evaluation.contrast import CONTROL, TEST_FLOOR_SHARE, TREATED, Contrast, split_folds
from winnable.evaluation.curve import Curve, add_lines, join_folds
from winnable.evaluation.effects import effect_of
from winnable.evaluation.estimate import Estimate, weighted_sum
from winnable.evaluation.ranking import RankedSide


def curve_of(contrast: Contrast, score: Floats, *, fold: Integers | None = None, level: float = 0.95) -> Curve:
    """Rows are ranked within their fold, and those with a negative fold are left out.

    The band and the test hold if each fold's scores come from a model that saw only earlier folds.
    """
    folds = split_folds(contrast, fold)
    curves = [_fold_curve(part.contrast, score[part.rows], level) for part in folds]
    return join_folds(curves, [part.share for part in folds])


def auuc_of(contrast: Contrast, score: Floats, *, fold: Integers | None = None) -> float:
    """The area above random alone, without the cost of its errors."""
    return sum(part.share * _area(_rank(part.contrast, score[part.rows])) for part in split_folds(contrast, fold))


@dataclass(frozen=True, repr=False)
class Comparison:
    """Two scores' areas above random on the same rows. `p_value` is two-sided, against no difference."""

    first: Estimate
    second: Estimate
    difference: Estimate

    @property
    def lower(self) -> float:
        return self.difference.lower

    @property
    def upper(self) -> float:
        return self.difference.upper

    @property
    def p_value(self) -> float:
        return self.difference.p_value

    def to_frame(self) -> pd.DataFrame:
        names = ["first", "second", "difference"]
        return pd.DataFrame([getattr(self, name).to_dict() for name in names], index=names)

    def __repr__(self) -> str:
        return (
            f"Comparison(AUUC {self.first.value:.4g} against {self.second.value:.4g}: "
            f"difference {self.difference.describe()}, p = {self.p_value:.2g})"
        )


def comparison_of(
    contrast: Contrast, first: Floats, second: Floats, *, fold: Integers | None = None, level: float = 0.95
) -> Comparison:
    folds = split_folds(contrast, fold)
    by_fold = []
    for part in folds:
        areas = [_Area.of(part.contrast, _rank(part.contrast, score[part.rows])) for score in (first, second)]
        by_fold.append([area.estimate(part.contrast, level) for area in (*areas, areas[0] - areas[1])])
    shares = [part.share for part in folds]
    return Comparison(*(weighted_sum(estimates, shares) for estimates in zip(*by_fold, strict=True)))


def comparisons_of(contrast: Contrast, scores: Sequence[Floats], level: float = 0.95) -> list[Comparison]:
    """Every pair of scores, in the order of `itertools.combinations`. Each score is ranked only once."""
    areas = [_Area.of(contrast, _rank(contrast, score)) for score in scores] if len(scores) > 1 else []
    ranked = [(area, area.estimate(contrast, level)) for area in areas]
    return [
        Comparison(own, rivals, (first - second).estimate(contrast, level))
        for (first, own), (second, rivals) in combinations(ranked, 2)
    ]


def area_of(contrast: Contrast, score: Floats, level: float) -> Estimate:
    """The area above random of rows that are all in one fold."""
    return _Area.of(contrast, _rank(contrast, score)).estimate(contrast, level)


def overlap_area_of(contrast: Contrast, score: Floats, level: float) -> Estimate | None:
    in_overlap = contrast.in_overlap()
    return None if in_overlap is None else area_of(in_overlap, score, level)


def one_arm_share(contrast: Contrast, score: Floats) -> float:
    """The share of the rows that rank above every row of one of the arms."""
    both_from = min(score[contrast.role == role].max() for role in (CONTROL, TREATED))
    weight = contrast.population_weight()
    return float(weight[score > both_from].sum() / weight.sum())


@dataclass(frozen=True, eq=False)
class _Area:
    value: float
    influence: Floats
    rank: Floats  # how much each row's outcome counts

    @classmethod
    def of(cls, contrast: Contrast, sides: Sequence[RankedSide]) -> "_Area":
        influence, rank = np.zeros(len(contrast)), np.zeros(len(contrast), dtype=np.float32)
        for ranked in sides:
            rank[ranked.side.rows] = own_rank = ranked.centred_rank()
            influence[ranked.side.rows] = ranked.area_influence(own_rank)
        return cls(_area(sides), influence, rank)

    def __sub__(self, other: "_Area") -> "_Area":
        return _Area(self.value - other.value, self.influence - other.influence, self.rank - other.rank)

    def estimate(self, contrast: Contrast, level: float) -> Estimate:
        rank_variance = float(np.average(self.rank**2, weights=contrast.population_weight()))
        # Where no row is ranked above another there is no error, though rounding leaves a trace.
        influence = self.influence if rank_variance else np.zeros(len(contrast))
        return contrast.estimate(self.value, influence, level, TEST_FLOOR_SHARE * rank_variance)


def _rank(contrast: Contrast, score: Floats) -> list[RankedSide]:
    return [RankedSide.of(side, score) for side in contrast.sides()]


def _area(sides: Sequence[RankedSide]) -> float:
    return sum(ranked.side.sign * ranked.line.area_above_random for ranked in sides)


def _fold_curve(contrast: Contrast, score: Floats, level: float) -> Curve:
    effect, one_arm_until = effect_of(contrast), one_arm_share(contrast, score)
    sides = _rank(contrast, score)
    auuc = _Area.of(contrast, sides).estimate(contrast, level)
    covariance = grid_covariance([line_sensitivity(ranked) for ranked in sides])
    lines, signs = [ranked.line for ranked in sides], [ranked.side.sign for ranked in sides]
    del sides  # the rows are no longer needed, and may be millions
    fraction, gain = add_lines([line.share for line in lines], [line.total for line in lines], signs)
    return Curve(
        name="uplift curve",
        measure=f"Gain in {contrast.outcome} per head",
        treatment=contrast.treatment,
        fraction=fraction,
        gain=gain,
        auuc=auuc,
        band=Band.of(covariance, effect, first_corner=fraction[1]),
        one_arm_until=one_arm_until,
        overlap_auuc=overlap_area_of(contrast, score, level),
    )
