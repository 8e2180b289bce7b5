"""The level of the wallets, which spend alone cannot identify, from each kind of anchor.

A level c multiplies every wallet by exp(c).
"""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from winnable.arrays import Floats
from winnable.storable import require, storable

Anchor = Literal["average_share", "known_wallets", "upper_bound", "none"]
# A level orders "nearly as many" rows as the best if it orders this share of them.
NEARLY = 0.95


@storable("Level")
@dataclass(frozen=True)
class Level:
    """`low` and `high` are other levels that the anchor would allow. `variance` is the level's sampling variance."""

    anchor: Anchor
    value: float
    low: float
    high: float
    variance: float = 0.0

    def __post_init__(self) -> None:
        require(self.anchor in get_args(Anchor), "the level has an unknown anchor")
        require(np.isfinite([self.value, self.low, self.high]).all() and self.variance >= 0, "the level is no number")


def level_for_total(unscaled: Floats, floor: Floats, total: float) -> float:
    """The c for which sum max(exp(c) unscaled, floor) is `total`. The sum is convex in exp(c), so Newton is exact."""
    factor, n_floored = total / unscaled.sum(), 0
    while (count := np.count_nonzero(floored := factor * unscaled < floor)) > n_floored:
        factor, n_floored = (total - floor.sum(where=floored)) / unscaled.sum(where=~floored), int(count)
    return float(np.log(factor))


@dataclass(frozen=True)
class Ordering:
    """The `level` that lies in most rows' intervals, their `count`, and the range that lies in nearly as many."""

    level: float
    count: int
    best_intervals: tuple[tuple[float, float], ...]
    low: float
    high: float


def best_ordering(lower: Floats, upper: Floats) -> Ordering:
    """The midpoint of the widest best interval, the lowest of equals. Intervals are closed, and empty ones ignored."""
    possible = lower <= upper
    ends = np.concatenate([lower[possible], upper[possible]])
    # A stable sort puts an opening before a closing at the same point, as closed intervals need.
    order = np.argsort(ends, kind="stable")
    ends, depth = ends[order], np.cumsum(np.where(order < len(order) // 2, 1, -1))
    best = np.flatnonzero(depth == depth.max())
    widest = best[np.argmax(ends[best + 1] - ends[best])]
    near = np.flatnonzero(depth >= NEARLY * depth.max())
    return Ordering(
        level=float(ends[widest] + ends[widest + 1]) / 2,
        count=int(depth.max()),
        best_intervals=tuple(zip(ends[best].tolist(), ends[best + 1].tolist(), strict=True)),
        low=float(ends[near[0]]),
        high=float(ends[near[-1] + 1]),
    )
