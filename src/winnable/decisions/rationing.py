"""Whole rows under at most one limit, by steps that `export/decision.py` repeats in SQL, so that the lists are equal.

It is the greedy solution of the multiple-choice knapsack (Sinha and Zoltners 1979). A search finds two close shadow
prices, at which the rows' own choices use too much and too little. Rows then move from the second plan to the first,
best return first, while the limit lasts. What is left is spent on the upgrades that still fit.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from winnable.arrays import Floats, Integers, Label
from winnable.decisions.constraints import Limits
from winnable.engine.jit import kernel
from winnable.threads import stop_if_abandoned

# A cost counts this much more than itself, so that of two equal gains the cheaper wins, whatever their last bits are.
COST_NUDGE = 1e-12
# Shadow prices are exp(x), for x on a grid from -64 to 64 in 8^6 steps. At the highest, nothing that counts is used.
LOWEST_LEVEL, BRANCHES, ROUNDS = -64.0, 8, 6
# Returns that agree to nine digits are a tie, since engines differ in the last ones.
RETURN_SCALE = 1e9
# Each costs a query two passes. A third added 0.001% to the profit of lists of 400 rows.
FILLS = 2
# Amounts are rounded up to whole units, whose sums are exact in any order. This much is only binary rounding.
SLACK = 1e-15
# The digits of a budget, and of one row's share of a guardrail's cap, in units. A double holds 15.
_BUDGET_DIGITS, _SHARE_DIGITS = 12, 6
_TINY = 1e-100


@dataclass(frozen=True)
class Ration:
    """One limit, in whole units. What it counts is the `rows` that get `arms`, their `cost`, or a guardrail's `rise`.

    An amount of 1 is `scale` units. For a rise, each row of the list brings `units`.
    """

    counts: str
    units: int
    scale: float = 1.0
    arms: frozenset[int] = frozenset()

    @classmethod
    def of_amount(cls, counts: str, amount: float, digits: int) -> "Ration":
        scale = 10.0 ** (digits - math.floor(math.log10(max(amount, _TINY))))
        return cls(counts, math.floor(amount * scale * (1 + SLACK)), scale)

    def in_units(self, amounts: Floats | float) -> Floats:
        return np.ceil(np.multiply(amounts, self.scale * (1 - SLACK)))


UNLIMITED = Ration("rows", 0)


def rations_of(
    limits: Limits, treatments: Sequence[Label], costs: Sequence[float | None], rises: Sequence[float]
) -> list[Ration]:
    """The limits, with those that count the same rows as one. A treatment's cost is None if it differs by row."""
    caps = [({treatments.index(label) + 1}, cap) for label, cap in limits.for_treatments(treatments).caps.items()]
    if limits.max_contacts is not None:
        caps.append((set(range(1, len(treatments) + 1)), limits.max_contacts))
    rations = [Ration.of_amount("rise", rise, _SHARE_DIGITS) for rise in rises]
    paid = {code: cost for code, cost in enumerate(costs, start=1) if cost != 0}
    if limits.budget is not None and paid:
        cost, *others = set(paid.values())
        if others or cost is None:
            rations.append(Ration.of_amount("cost", limits.budget, _BUDGET_DIGITS))
        else:
            caps.append((set(paid), math.floor(min(limits.budget / cost * (1 + SLACK), 10**_BUDGET_DIGITS))))
    least = {frozenset(arms): cap for arms, cap in sorted(caps, key=lambda pair: -pair[1])}
    return rations + [Ration("rows", cap, arms=arms) for arms, cap in least.items()]


@kernel
def _best_arms(gain: Floats, use: Floats, price: float) -> Integers:
    """Each row's arm code, if a unit had this price. Among equals it is the first."""
    arms = np.empty(len(gain), dtype=np.int32)
    for row in range(len(gain)):
        arm, top = 0, 0.0
        for position in range(gain.shape[1]):
            surplus = gain[row, position] - price * use[row, position]
            arm, top = position + 1 if surplus > top else arm, max(top, surplus)
        arms[row] = arm
    return arms


def of_arm(table: Floats, arm: Integers, rows: Integers | None = None) -> Floats:
    """The entry for each row's arm code, and 0 for the control."""
    arm, rows = (arm, np.arange(len(arm))) if rows is None else (arm[rows], rows)
    return np.where(arm > 0, table[rows, arm - 1], 0.0)


def share_out(gain: Floats, use: Floats, bound: float, *, is_even: bool) -> Integers:
    """Each row's arm code, with earlier rows first among equals. `is_even` says that every use is 0 or 1."""
    gain = np.where(use <= bound, gain, 0.0)
    over, under = (_best_arms(gain, use, math.exp(level)) for level in (LOWEST_LEVEL, -LOWEST_LEVEL))
    if not is_even and gain.shape[1] > 1:
        _narrow(gain, use, bound, over, under)
    arm = _move(gain, use, bound, under, over)
    for _ in range(0 if is_even else FILLS):
        arm = _move(gain, use, bound, arm, _best_upgrades(gain, use, bound, arm))
    return arm


def _narrow(gain: Floats, use: Floats, bound: float, over: Integers, under: Integers) -> None:
    """By bisection, in place. A row that chooses alike at both ends does so between them, and is set aside."""
    low, step, rows, used = LOWEST_LEVEL, -2 * LOWEST_LEVEL, np.arange(len(gain)), of_arm(use, under)
    for _ in range(round(ROUNDS * math.log2(BRANCHES))):
        stop_if_abandoned()
        if (is_open := over[rows] != under[rows]).sum() < len(rows) / 2:
            bound -= used[~is_open].sum()
            rows, gain, use = rows[is_open], gain[is_open], use[is_open]
        step /= 2
        arm = _best_arms(gain, use, math.exp(low + step))
        if (used := of_arm(use, arm)).sum() > bound:
            over[rows], low = arm, low + step
        else:
            under[rows] = arm


def _returns(gain: Floats, use: Floats) -> Floats:
    """What upgrades are ranked by, or -inf for a change that is none."""
    is_upgrade, ranks = (gain > 0) & (use > 0), np.full(len(gain), -np.inf)
    ranks[is_upgrade] = np.floor(np.log(gain[is_upgrade] / use[is_upgrade]) * RETURN_SCALE + 0.5)
    return ranks


def _move(gain: Floats, use: Floats, bound: float, arm: Integers, wanted: Integers) -> Integers:
    """Give rows the arm that they want, best return first, until one does not fit."""
    rows, left = np.flatnonzero(wanted != arm), bound - of_arm(use, arm).sum()
    more_gain, more_use = (of_arm(table, wanted, rows) - of_arm(table, arm, rows) for table in (gain, use))
    ranks = _returns(more_gain, more_use)
    order = np.argsort(-ranks, kind="stable")[: np.isfinite(ranks).sum()]
    rows = rows[order[np.cumsum(more_use[order]) <= left]]
    arm[rows] = wanted[rows]
    return arm


def _best_upgrades(gain: Floats, use: Floats, bound: float, arm: Integers) -> Integers:
    """Each row's best return among the changes that would fit if they were the only one."""
    gained, used, wanted, top = of_arm(gain, arm), of_arm(use, arm), arm.copy(), np.full(len(arm), -np.inf)
    left = bound - used.sum()
    for position in range(gain.shape[1]):
        more_use = use[:, position] - used
        rows = np.flatnonzero((more_use <= left) & (gain[:, position] > gained))
        ranks = _returns(gain[rows, position] - gained[rows], more_use[rows])
        wanted[rows[ranks > top[rows]]] = position + 1
        top[rows] = np.maximum(top[rows], ranks)
    return wanted
