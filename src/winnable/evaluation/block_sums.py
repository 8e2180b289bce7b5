"""The effect and the uplift curve of independent rows, from sums alone. Sums of separate rows add up.

They are those of `effects` and `uplift_curves` for rows whose scores are equal within each block, but for the
small-sample correction, which here is the same for all of an arm's rows.
"""

from dataclasses import dataclass, replace
from math import comb

import numpy as np

from winnable.arrays import Floats, Integers, Label
from winnable.data.experiment import Experiment
from winnable.evaluation.bands import Band, covariance_of_cells, line_coefficients
from winnable.evaluation.contrast import TEST_FLOOR_SHARE, Contrast, lean_of, least_variance, welch_dof
from winnable.evaluation.curve import Curve, add_lines
from winnable.evaluation.estimate import Estimate, estimate_from
from winnable.evaluation.ranking import Line, midpoints

_SIGNS = (-1.0, 1.0)


@dataclass(frozen=True, eq=False)
class BlockSums:
    """`sums[side, j, k, block]` is the sum of w^j (y - center)^k. The control is side 0, and block 0 scores highest."""

    treatment: Label
    outcome: str
    is_rate: bool
    jump: float
    center: float
    sums: Floats

    @classmethod
    def empty(cls, sample: Contrast) -> "BlockSums":
        """Sums of no rows, with the outcome's level and its typical jump taken from a sample."""
        return cls(sample.treatment, sample.outcome, sample.is_rate, sample.jump, sample.value.mean(), np.zeros(0))

    def of_rows(self, experiment: Experiment, arm: int, block: Integers, n_blocks: int) -> "BlockSums":
        sums, weight = np.zeros((2, 4, 4, n_blocks)), experiment.balancing_weights()
        for side, code in enumerate((0, arm)):
            rows = np.flatnonzero(experiment.arm == code)
            own, y = block[rows], experiment.y[rows] - self.center
            for j in range(4):
                terms = weight[rows] ** j
                for k in range(j + 1):
                    sums[side, j, k] = np.bincount(own, terms, n_blocks)
                    terms *= y
        return replace(self, sums=sums)

    def __add__(self, other: "BlockSums") -> "BlockSums":
        return replace(self, sums=self.sums + other.sums)


class _Side:
    """One arm's blocks that hold any of its rows, with weights that add up to 1."""

    def __init__(self, sums: Floats) -> None:
        self.first_block = int(np.argmax(sums[0, 0] > 0))
        sums = sums[..., sums[0, 0] > 0]
        self.sums = sums / sums[1, 0].sum() ** np.arange(4)[:, None, None]
        self.line = Line.from_blocks(sums[1, 0], sums[1, 1])
        self.n_rows, self.effective_rows = int(sums[0, 0].sum()), float(1 / self.sums[2, 0].sum())
        self.rank = 0.5 - midpoints(self.line.share)

    def inflation(self) -> float:
        return float(self.effective_rows / max(self.effective_rows - 1, 1e-3)) ** 0.5

    def power_sum(self, power: int, constant: Floats | float, slope: Floats | float) -> float:
        """The sum of the rows' influences to a power, where an influence is w (constant + slope (y - mean))."""
        constant = constant - slope * self.line.mean
        terms = (comb(power, k) * constant ** (power - k) * slope**k * self.sums[power, k] for k in range(power + 1))
        return float(sum(map(np.sum, terms)) * self.inflation() ** power)

    def covariance(self) -> Floats:
        cell, to_weight, to_value = line_coefficients(self.line, self.n_rows)
        squares = (np.bincount(cell, own) * self.inflation() ** 2 for own in self.sums[2, :3])
        return covariance_of_cells(to_weight, to_value, *squares)


def effect_from_sums(blocks: BlockSums, level: float) -> Estimate:
    sides = [_Side(sums) for sums in blocks.sums]
    effect = sides[1].line.mean - sides[0].line.mean
    estimate = _estimate(blocks, sides, effect, [(0.0, 1.0)] * 2, level, 1.0)
    return replace(estimate, limit=1.0) if blocks.is_rate else estimate


def curve_from_sums(blocks: BlockSums, level: float) -> Curve:
    sides, effect = [_Side(sums) for sums in blocks.sums], effect_from_sums(blocks, level)
    lines = [side.line for side in sides]
    influences = [(side.line.lift() - 2 * side.line.area_above_random, side.rank) for side in sides]
    weights = blocks.sums[:, 1, 0]
    rank_variance = np.average([side.sums[1, 0] @ side.rank**2 for side in sides], weights=weights.sum(axis=1))
    area = lines[1].area_above_random - lines[0].area_above_random
    auuc = _estimate(blocks, sides, area, influences, level, TEST_FLOOR_SHARE * rank_variance)
    fraction, gain = add_lines([line.share for line in lines], [line.total for line in lines], _SIGNS)
    band = Band.of(sides[0].covariance() + sides[1].covariance(), effect, first_corner=fraction[1])
    one_arm = weights[:, : max(side.first_block for side in sides)].sum() / weights.sum()
    measure = f"Gain in {blocks.outcome} per head"
    return Curve("uplift curve", measure, blocks.treatment, fraction, gain, auuc, band, float(one_arm))


def _estimate(
    blocks: BlockSums, sides: list[_Side], value: float, influences: list, level: float, floor_share: float
) -> Estimate:
    """`influences` holds each side's constant and slope."""
    squares, cubes = (
        np.array([side.power_sum(power, *own) for side, own in zip(sides, influences, strict=True)]) for power in (2, 3)
    )
    counts = [side.effective_rows for side in sides]
    lean = lean_of(squares @ np.square(counts), cubes @ np.power(counts, 3), _SIGNS @ np.reciprocal(counts))
    floor = floor_share * least_variance(blocks.jump, counts, abs(blocks.center))
    variance = squares.sum() if floor_share else 0.0
    return estimate_from(value, variance, welch_dof(counts), floor=floor, lean=lean, level=level)
