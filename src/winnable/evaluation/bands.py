"""The covariance of a curve on a fixed grid, from sums over a few hundred cells of rows.

Within a cell every row is on the same side of every cut-off. So a row's part in the error at any cut-off is
linear in its weight w and its weighted value wy, with coefficients that depend on its cell alone. Without
units, all that is needed of the rows is each cell's sums of w^2, w^2 y and w^2 y^2, which add over partitions.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from winnable.arrays import Array, Floats, Integers
from winnable.evaluation.contrast import Side
from winnable.evaluation.estimate import Estimate, estimate_from, interval_end, margin, pooled_dof
from winnable.evaluation.ranking import Line, RankedSide

GRID = np.concatenate([[0.0, 0.001, 0.002, 0.005], np.arange(1, 101) / 100])
_DENSE_ENTRIES = 2_000_000


@dataclass(frozen=True, eq=False)
class Band:
    """A curve's errors on the grid. The last four fields are as in an `Estimate`; `limit` is at the end."""

    covariance: Floats
    floor: Floats
    lean: Floats
    dof: float
    limit: float

    @classmethod
    def of(cls, covariance: Floats, effect: Estimate, first_corner: float) -> "Band":
        """An outcome moves the curve as it moves the overall effect, once its block is wholly above the cut-off."""
        reached = np.minimum(GRID / first_corner, 1)
        return cls(covariance, effect.floor * reached**2, effect.lean * reached, effect.dof, effect.limit)

    @classmethod
    def of_sum(cls, bands: Sequence["Band"], weights: Sequence[float]) -> "Band":
        """For a weighted sum of curves whose errors are uncorrelated."""
        scaled = [band.scaled(weight) for band, weight in zip(bands, weights, strict=True)]
        return cls(
            np.sum([band.covariance for band in scaled], axis=0),
            np.max([band.floor for band in scaled], axis=0),
            np.mean([band.lean for band in scaled], axis=0),
            pooled_dof([band.dof for band in bands], weights),
            sum(band.limit for band in scaled),
        )

    def scaled(self, factor: float) -> "Band":
        return Band(
            self.covariance * factor**2, self.floor * factor**2, self.lean * factor, self.dof, self.limit * factor
        )

    def edge(self, fraction: Floats, gain: Floats, direction: int, level: float) -> Floats:
        """The band's upper (+1) or lower (-1) edge."""
        variance = np.interp(fraction, GRID, np.maximum(np.diag(self.covariance), self.floor))
        distance = margin(variance, direction * np.interp(fraction, GRID, self.lean), level, self.dof)
        return np.where(fraction > 0, interval_end(gain, direction * distance, self._limit_at(fraction)), gain)

    def at(self, fraction: float, gain: float, level: float) -> Estimate:
        variance, floor, lean = (
            float(np.interp(fraction, GRID, values)) for values in (np.diag(self.covariance), self.floor, self.lean)
        )
        estimate = estimate_from(gain, variance, self.dof, floor=floor, lean=lean, level=level)
        return replace(estimate, limit=float(self._limit_at(fraction)))

    def _limit_at(self, fraction: Floats | float) -> Floats | float:
        return self.limit * fraction if np.isfinite(self.limit) else self.limit

    def between(self, point: int, other: int, rise: float, level: float) -> Estimate:
        """For the gain at one point of the grid less that at another."""
        variance = self.covariance[point, point] + self.covariance[other, other] - 2 * self.covariance[point, other]
        further = max(point, other) if point != other else 0
        lean = np.sign(point - other) * self.lean[further]
        return estimate_from(rise, variance, self.dof, floor=self.floor[further], lean=lean, level=level)


@dataclass(frozen=True, eq=False)
class Sensitivity:
    """How a curve on the grid moves with a side's sums of w and of wy, as (cells, grid) arrays."""

    side: Side
    cell: Integers
    to_weight: Floats
    to_value: Floats

    def row_terms(self) -> tuple[Floats, Floats, Floats]:
        """Each row's w and wy, and the coefficients of both. y is centred, so that no digits are lost."""
        mean = self.side.weight @ self.side.value
        weight = self.side.weight * self.side.inflation()
        coefficients = np.vstack([self.to_weight + mean * self.to_value, self.to_value])
        return weight, weight * (self.side.value - mean), coefficients


def cut_into_cells(line: Line) -> tuple[Integers, Floats]:
    """Each block's cell, and the part of each cell that lies above each cut-off of the grid."""
    cut = line.block_at(GRID)
    edges = np.unique(np.concatenate([[0, len(line.share) - 1], cut, cut + 1]))
    start, width = line.share[edges[:-1], None], np.diff(line.share[edges])[:, None]
    inside = np.clip((GRID - start) / np.maximum(width, 1e-300), 0, 1)
    return np.repeat(np.arange(len(edges) - 1, dtype=np.int16), np.diff(edges)), inside


def line_coefficients(line: Line, n_rows: int) -> tuple[Integers, Floats, Floats]:
    """Each block's cell, and how the line moves with each cell's sums of w and of wy.

    A row above the cut-off adds its value, and pushes out a row at the cut-off: the ranking's own noise.
    """
    cell, inside = cut_into_cells(line)
    return cell, line.slope(GRID, n_rows) * (GRID - inside) - line.at(GRID), inside


def line_sensitivity(ranked: RankedSide) -> Sensitivity:
    side = ranked.side
    cell, to_weight, to_value = line_coefficients(ranked.line, len(side.rows))
    return Sensitivity(side, cell[ranked.block], side.sign * to_weight, side.sign * to_value)


def grid_covariance(parts: Sequence[Sensitivity]) -> Floats:
    if parts[0].side.unit is None:
        return np.asarray(sum(_covariance_of_rows(part) for part in parts))
    return _covariance_of_units(parts)


def _covariance_of_rows(part: Sensitivity) -> Floats:
    weight, value, coefficients = part.row_terms()
    on_weight, on_value = np.split(coefficients, 2)
    pairs = (weight, weight), (weight, value), (value, value)
    sums = (np.bincount(part.cell, first * second, minlength=len(on_value)) for first, second in pairs)
    return covariance_of_cells(on_weight, on_value, *sums)


def covariance_of_cells(on_weight: Floats, on_value: Floats, ww: Array, wv: Array, vv: Array) -> Floats:
    """From each cell's sums of the products of its rows' w and v = wy."""
    cross = (on_weight.T * wv) @ on_value
    return np.asarray((on_weight.T * ww) @ on_weight + cross + cross.T + (on_value.T * vv) @ on_value)


def _covariance_of_units(parts: Sequence[Sensitivity]) -> Floats:
    units = [np.asarray(part.side.unit) for part in parts]
    n_units = 1 + max(int(unit.max()) for unit in units)
    columns, coefficients = [], []
    for part, unit in zip(parts, units, strict=True):
        *terms, on_terms = part.row_terms()
        shape = (n_units, len(part.to_value))
        columns += [sparse.csr_array((term, (unit, part.cell)), shape=shape) for term in terms]
        coefficients.append(on_terms)
    sums, on_sums = sparse.hstack(columns, format="csr"), np.vstack(coefficients)
    if sums.nnz < 8 * n_units and n_units > len(on_sums):
        return np.asarray(on_sums.T @ ((sums.T @ sums) @ on_sums))
    # Units that touch many cells would make that product slow, so their errors are formed a batch at a time.
    covariance, batch = np.zeros((len(GRID), len(GRID))), _DENSE_ENTRIES // len(GRID)
    for start in range(0, n_units, batch):
        errors = sums[start : start + batch] @ on_sums
        covariance += errors.T @ errors
    return covariance
