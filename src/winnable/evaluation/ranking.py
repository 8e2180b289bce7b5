"""One side ranked by score: its line of outcome so far against share so far, and that line's errors."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from winnable.arrays import Array, Floats, Integers
from winnable.evaluation.contrast import Side


@dataclass(frozen=True, eq=False)
class Line:
    """Corners from (0, 0), one after each block of equal scores, best first. It needs only the blocks' sums."""

    share: Floats
    total: Floats

    @classmethod
    def from_blocks(cls, weight: Array, weighted_value: Array) -> "Line":
        share, total = running_total(weight), running_total(weighted_value)
        total /= share[-1]
        share /= share[-1]
        return cls(share, total)

    @property
    def mean(self) -> float:
        return float(self.total[-1])

    def at(self, fraction: Floats) -> Floats:
        return np.asarray(np.interp(fraction, self.share, self.total))

    def lift(self) -> Floats:
        """For each block, the height of its middle above the straight line to the end."""
        return midpoints(self.total - self.mean * self.share)

    @cached_property
    def area_above_random(self) -> float:
        return float(np.diff(self.share) @ self.lift())

    def block_at(self, fraction: Floats) -> Integers:
        return np.clip(np.searchsorted(self.share, fraction - 1e-12) - 1, 0, len(self.share) - 2)

    def slope(self, fraction: Floats, n_rows: int) -> Floats:
        """The mean value of rows at each cut-off: that of a wide block there, or else of the rows nearby."""
        block = self.block_at(fraction)
        start, end = self.share[block], self.share[block + 1]
        reach = 0.5 * n_rows ** (-1 / 3)
        is_wide = end - start >= reach
        start = np.where(is_wide, start, np.maximum(fraction - reach, 0))
        end = np.where(is_wide, end, np.minimum(fraction + reach, 1))
        return np.asarray((self.at(end) - self.at(start)) / (end - start))


@dataclass(frozen=True, eq=False)
class RankedSide:
    side: Side
    block: Integers  # for each row; 0 has the highest score
    line: Line

    @classmethod
    def of(cls, side: Side, score: Floats) -> "RankedSide":
        """`score` has an entry for each row of the contrast."""
        block = rank_blocks(score[side.rows])
        # Equal weights become exactly 1, so that the arms' corners coincide wherever they should.
        weight = side.weight / side.weight.max()
        return cls(side, block, Line.from_blocks(np.bincount(block, weight), np.bincount(block, weight * side.value)))

    def area_influence(self, rank: Floats) -> Floats:
        """Each row's part in the error of the area above random, given its `centred_rank`.

        A row counts through its own value times its rank, and through the rows that it pushes down the ranking.
        """
        line, side = self.line, self.side
        influence = (line.lift() - 2 * line.area_above_random)[self.block]
        influence += rank * (side.value - line.mean)
        influence *= side.inflation(rank)
        influence *= side.sign * side.weight
        return influence

    def centred_rank(self) -> Floats:
        """From 1/2 for the best row to -1/2 for the worst."""
        return (0.5 - midpoints(self.line.share))[self.block]


def rank_blocks(score: Floats) -> Integers:
    """For each row, how many distinct scores are higher than its own."""
    order = np.argsort(score)[::-1]
    ordered = score[order]
    block = np.zeros(len(score), dtype=np.min_scalar_type(-len(score) - 1))
    block[order[1:]] = np.cumsum(ordered[1:] != ordered[:-1], dtype=block.dtype)
    return block


def running_total(values: Array) -> Floats:
    total = np.zeros(len(values) + 1)
    np.cumsum(values, out=total[1:])
    return total


def midpoints(values: Floats) -> Floats:
    return np.asarray((values[1:] + values[:-1]) / 2)
