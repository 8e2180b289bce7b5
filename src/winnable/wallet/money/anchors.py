"""The level of the wallets, which spend alone cannot identify, from each kind of anchor.

A level c multiplies the unseen part of every wallet by exp(c).
"""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from winnable.arrays import Floats
from winnable.backend import Parts
from winnable.errors import InputError
from winnable.storable import require, storable
from winnable.wallet.money.customers import Customers

Anchor = Literal["average_share", "known_wallets", "upper_bound", "none"]
# A level orders "nearly as many" rows as the best if it orders this share of them.
NEARLY = 0.95
# An average share is seldom known to better than this factor.
SHARE_DOUBT = 1.25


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


@dataclass(frozen=True)
class Anchors:
    """What the user gave. The first that is there sets the level."""

    average_share: float | None
    known_wallet: str | None
    upper_bound: str | None

    @property
    def kind(self) -> Anchor:
        if self.average_share is not None:
            return "average_share"
        if self.known_wallet is not None:
            return "known_wallets"
        return "none" if self.upper_bound is None else "upper_bound"


@dataclass(frozen=True, eq=False)
class Unscaled:
    """Wallets before their level c is set. Each is seen + max(exp(c) unseen, floor)."""

    customers: Customers
    unseen: Floats
    seen: Floats
    floor: Floats

    def wallets(self, level: float) -> Floats:
        """The expected wallet, or a known one."""
        known, estimated = self.customers.known, self.seen + np.fmax(np.exp(level) * self.unseen, self.floor)
        return np.where(np.isnan(known), estimated, known)


def level_from_share(share: float, parts: Parts[Unscaled]) -> Level:
    """The level at which total spend over total wallet is `share`. Rows with blank spend play no part."""

    def add_up(own: Unscaled) -> Floats:
        customers = own.customers
        has_spend, is_known = ~np.isnan(customers.spend), customers.is_known()
        estimated = has_spend & ~is_known
        fixed = customers.known.sum(where=has_spend & is_known) + own.seen[estimated].sum()
        return np.array([customers.spend.sum(where=has_spend), fixed, own.floor[estimated].sum(), estimated.sum()])

    def estimated_rows(own: Unscaled) -> tuple[Floats, Floats]:
        estimated = ~np.isnan(own.customers.spend) & ~own.customers.is_known()
        return own.unseen[estimated], own.floor[estimated]

    spend, fixed, floors, n_estimated = parts.map(add_up).sum().get()
    least = floors + 1e-9 * spend
    if not n_estimated or spend / share - fixed <= least:
        raise InputError(
            f"An [[average_share|--average-share]] of {share:g} cannot be met: the known wallets and the other "
            f"customers' spend already make it at most {spend / max(fixed + least, 1e-300):.3g}. Give a lower share."
        )
    totals = (max(spend / share * factor - fixed, least) for factor in (1, 1 / SHARE_DOUBT, SHARE_DOUBT))
    rows = parts.map(estimated_rows)
    return Level("average_share", *(_level_for_total(rows, total) for total in totals))


def _level_for_total(parts: Parts[tuple[Floats, Floats]], total: float) -> float:
    """The c for which sum max(exp(c) unseen, floor) is `total`. The sum is convex in exp(c), so Newton is exact."""

    def add_up(own: tuple[Floats, Floats], factor: float) -> Floats:
        unseen, floor = own
        floored = factor * unseen < floor
        return np.array([np.count_nonzero(floored), floor.sum(where=floored), unseen.sum(where=~floored)])

    factor, n_floored = total / parts.map(lambda own: own[0].sum()).sum().get(), 0
    while (sums := parts.map(add_up, factor).sum().get())[0] > n_floored:
        factor, n_floored = (total - sums[1]) / sums[2], sums[0]
    return float(np.log(factor))


def level_from_order(column: str, customers: Customers, unscaled: Floats) -> Level:
    """The ordering rule of Merugu, Rosset and Perlich: most rows have bound >= exp(c) unscaled >= spend."""
    usable = customers.can_be_ordered()
    if not usable.any():
        raise InputError(
            f"No row has positive spend at or below its upper bound ({column!r}). Check that both are in the same "
            "units and for the same period, or anchor the level with [[average_share|--average-share]]."
        )
    ordering = best_ordering(*(np.log(end[usable] / unscaled[usable]) for end in (customers.spend, customers.bound)))
    return Level("upper_bound", ordering.level, ordering.low, ordering.high)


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
