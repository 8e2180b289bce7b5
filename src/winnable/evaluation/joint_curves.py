"""Curves for which both arms are ranked together: the jointly ranked uplift curve and the Qini curve.

With A an arm's outcome so far and B its weight so far, both over the arm's whole weight, either curve is
A_treated - ratio * A_control. The ratio is 1, or for the Qini curve B_treated / B_control.
"""

from dataclasses import replace

import numpy as np

from winnable.arrays import Floats, Integers
from winnable.evaluation.bands import GRID, Band, Sensitivity, cut_into_cells, grid_covariance
from winnable.evaluation.contrast import OTHER, TREATED, Contrast, Side, split_folds
from winnable.evaluation.curve import Curve, join_folds
from winnable.evaluation.effects import effect_of
from winnable.evaluation.ranking import Line, rank_blocks, running_total
from winnable.evaluation.uplift_curves import area_of, curve_of, one_arm_share, overlap_area_of

# The area above random, as a weighted sum of a curve's heights on the grid.
_AREA_WEIGHTS = np.convolve(np.diff(GRID), [0.5, 0.5]) - 0.5 * (GRID == 1)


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
        curves.append(_fold_curve(part.contrast.take(compared), score[part.rows][compared], level, qini))
    return join_folds(curves, [part.share for part in folds])


def _fold_curve(contrast: Contrast, score: Floats, level: float, qini: bool) -> Curve:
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
