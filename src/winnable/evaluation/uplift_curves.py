"""The uplift curve and its area, the difference of two areas, and the jointly ranked and Qini curves.

With A an arm's outcome so far and B its weight so far, both over the arm's whole weight, either curve is
A_treated - ratio * A_control. The ratio is 1, or for the Qini curve B_treated / B_control.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd

from winnable.arrays import Floats, Integers
from winnable.evaluation.bands import GRID, Band, Sensitivity, cut_into_cells, grid_covariance, line_sensitivity
from winnable.evaluation.contrast import CONTROL, OTHER, TEST_FLOOR_SHARE, TREATED, Contrast, Side, split_folds
from winnable.evaluation.curve import Curve, add_lines, join_folds
from winnable.evaluation.effects import effect_of
from winnable.evaluation.estimate import Estimate, weighted_sum
from winnable.evaluation.ranking import Line, RankedSide, rank_blocks, running_total

# The area above random, as a weighted sum of a curve's heights on the grid.
_AREA_WEIGHTS = np.convolve(np.diff(GRID), [0.5, 0.5]) - 0.5 * (GRID == 1)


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


def joint_curve_of(contrast: Contrast, score: Floats, *, fold: Integers | None = None, level: float = 0.95) -> Curve:
    """The gain per head, with each outcome weighted by the inverse of its arm's share."""
    return replace(_joint_curve(contrast, score, fold, level, qini=False), name="jointly ranked curve")


def qini_curve_of(contrast: Contrast, score: Floats, *, fold: Integers | None = None, level: float = 0.95) -> Curve:
    """The treated rows' outcome so far, less what they would have had at the controls' rate so far."""
    curve, treated = _joint_curve(contrast, score, fold, level, qini=True), 0.0
    for part in split_folds(contrast, fold):
        treated += float(part.contrast.population_weight() @ (part.contrast.role == TREATED))
    return replace(
        curve,
        name="Qini curve",
        measure=f"Gain in {contrast.outcome}, in all, among the treated",
        gain=curve.gain * treated,
        auuc=curve.auuc.scaled(treated),
        band=curve.band.scaled(treated),
    )


def _joint_curve(contrast: Contrast, score: Floats, fold: Integers | None, level: float, *, qini: bool) -> Curve:
    if contrast.doubly_robust:
        # Pseudo-outcomes are ranked together in any case.
        return curve_of(contrast, score, fold=fold, level=level)
    folds, curves = split_folds(contrast, fold), []
    for part in folds:
        compared = part.contrast.role != OTHER
        curves.append(_joint_fold_curve(part.contrast.take(compared), score[part.rows][compared], level, qini))
    return join_folds(curves, [part.share for part in folds])


def _joint_fold_curve(contrast: Contrast, score: Floats, level: float, qini: bool) -> Curve:
    block = rank_blocks(score)
    weight = np.ones(len(contrast)) if contrast.balanced_weight is None else contrast.balanced_weight
    ranking = Line.from_blocks(np.bincount(block, weight), np.zeros(block.max() + 1))
    sides = list(contrast.sides())
    (treated_a, treated_b), (control_a, control_b) = sums = [_sums_so_far(side, block) for side in sides]
    # Until a control is reached there is no control rate, so the Qini curve runs straight to that point.
    corners = (control_b > 0) | (ranking.share == 0) if qini else slice(None)
    ratio = _quotient(treated_b, control_b, 1.0) if qini else 1.0
    line = Line(ranking.share[corners], (treated_a - ratio * control_a)[corners])

    on_grid = [[np.interp(GRID, ranking.share, so_far) for so_far in pair] for pair in sums]
    cell, inside = cut_into_cells(ranking)
    slope, parts = line.slope(GRID, len(contrast)), []
    for side, (a, b), (by_a, by_b) in zip(sides, on_grid, _derivatives(on_grid, qini), strict=True):
        # A row above the cut-off also pushes others below it.
        by_b = by_b - slope * weight[side.rows].sum() / weight.sum()
        parts.append(Sensitivity(side, cell[block[side.rows]], by_b * (inside - b) - by_a * a, by_a * inside))
    covariance = grid_covariance(parts)
    # The floor and the lean are those of the separately ranked area, which weighs each outcome alike.
    auuc = replace(area_of(contrast, score, level), value=line.area_above_random)
    if auuc.dof > 0 and auuc.variance > 0:
        auuc = replace(auuc, standard_error=float(np.sqrt(max(_AREA_WEIGHTS @ covariance @ _AREA_WEIGHTS, 0))))
    return Curve(
        name="",
        measure=f"Gain in {contrast.outcome} per head",
        treatment=contrast.treatment,
        fraction=line.share,
        gain=line.total,
        auuc=auuc,
        band=Band.of(covariance, effect_of(contrast), first_corner=line.share[1]),
        overlap_auuc=overlap_area_of(contrast, score, level),
        one_arm_until=one_arm_share(contrast, score),
    )


def _sums_so_far(side: Side, block: Integers) -> tuple[Floats, Floats]:
    own, n_blocks = block[side.rows], block.max() + 1
    return (
        running_total(np.bincount(own, side.weight * side.value, minlength=n_blocks)),
        running_total(np.bincount(own, side.weight, minlength=n_blocks)),
    )


def _derivatives(on_grid: list[list[Floats]], qini: bool) -> list[tuple[Floats, Floats]]:
    """Of the curve by A and by B, for the treated and then the controls."""
    one, zero = np.ones(len(GRID)), np.zeros(len(GRID))
    if not qini:
        return [(one, zero), (-one, zero)]
    (_, treated_b), (control_a, control_b) = on_grid
    ratio, rate = _quotient(treated_b, control_b, 1.0), _quotient(control_a, control_b, control_a[-1])
    return [(one, -rate), (-ratio, rate * ratio)]


def _quotient(top: Floats, bottom: Floats, otherwise: float) -> Floats:
    return np.asarray(np.divide(top, bottom, out=np.full(len(top), otherwise), where=bottom > 0))
