"""The multiple-choice knapsack: at most one treatment a row, within a budget and a cap on contacts.

Put a price on the budget, and each row can choose alone. The price at which spending crosses the budget solves
the linear program, and all that remains is to round it well.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from winnable.arrays import Booleans, Floats, Integers
from winnable.decisions.allocation_rounding import Plan, blend, fill, search_margin
from winnable.engine.jit import kernel
from winnable.threads import stop_if_abandoned

_ROUNDING = 1e-12
_SETTLED = 1e-10
_MOST_PRICES = 200
_FEW_ROWS = 500
_CLOSE_ENOUGH = 1e-5
_CAPPED_PATH_POINTS = 65


@dataclass(frozen=True, eq=False)
class _Bracket:
    """Two plans, within the budget and beyond it, that are both best at these prices."""

    under: Plan
    over: Plan
    price: float
    contact_price: float


@dataclass(frozen=True, eq=False)
class Knapsack:
    """`gain` is net of `cost`, and both are (rows, treatments). `cap` is the most rows that may be treated."""

    gain: Floats
    cost: Floats
    cap: int

    def solve(self, budget: float) -> Plan:
        # Many equal costs can add up to the budget but for rounding. They stand if the sums agree that they fit.
        plan = self._solve_within(budget * (1 + _ROUNDING))
        if plan.spend > budget * (1 - _ROUNDING):
            paid = plan.cost[plan.choice >= 0]
            if max(plan.spend, paid.sum(), math.fsum(paid)) > budget:
                return self._solve_within(budget * (1 - _ROUNDING))
        return plan

    def at_price(self, price: float, dearest: float = math.inf) -> Plan:
        """The best plan if a unit of budget cost `price` more. Among equals, earlier rows are treated first."""
        stop_if_abandoned()
        n_rows = len(self.gain)
        plan = Plan(np.empty(n_rows, dtype=np.int32), np.empty(n_rows), np.empty(n_rows), price=price)
        _choose(self.gain, self.cost, price, dearest, plan.choice, plan.gain, plan.cost)
        if self.cap >= n_rows or plan.contacts <= self.cap:
            return plan
        surplus = plan.gain - price * plan.cost
        bar = float(np.partition(surplus, n_rows - self.cap - 1)[n_rows - self.cap - 1])
        kept = surplus > bar
        kept[np.flatnonzero(surplus == bar)[: self.cap - np.count_nonzero(kept)]] = True
        return Plan(np.where(kept, plan.choice, np.int32(-1)), plan.gain * kept, plan.cost * kept, bar, price)

    def _solve_within(self, budget: float) -> Plan:
        over = self.at_price(0.0, budget)
        if over.spend <= budget:
            return over
        under = Plan(np.full_like(over.choice, -1), np.zeros_like(over.gain), np.zeros_like(over.cost))
        bracket = self._narrow(under, over, budget, dearest=budget)
        start = replace(blend(bracket.under, bracket.over, budget), contact_price=bracket.contact_price)
        plan = fill(start, self.gain, self.cost, budget, self.cap)
        if bracket.price * (budget - start.spend) <= _CLOSE_ENOUGH * start.profit:
            return plan
        searched = search_margin(start, self.gain, self.cost, budget, self.cap, bracket.price)
        return max(plan, fill(searched, self.gain, self.cost, budget, self.cap), key=lambda rival: rival.profit)

    def _narrow(self, under: Plan, over: Plan, budget: float, dearest: float) -> _Bracket:
        for _ in range(_MOST_PRICES):
            # The price at which the two plans are equally good. If no plan beats them there, it is the one.
            price = max((over.profit - under.profit) / (over.spend - under.spend), 0.0)
            best = self.at_price(price, dearest)
            if best.profit - over.profit - price * (best.spend - over.spend) <= _SETTLED * over.profit:
                break
            over, under = (best, under) if best.spend > budget else (over, best)
            if len(self.gain) > _FEW_ROWS:
                undecided = self._undecided(under, over)
                if np.count_nonzero(undecided) < len(undecided) / 3:
                    return self._narrow_rows(np.flatnonzero(undecided), under, over, budget, dearest)
        return _Bracket(under, over, price, best.contact_price)

    def _undecided(self, under: Plan, over: Plan) -> Booleans:
        """The rows whose choice may still change at a price between those of the two plans."""
        undecided = under.choice != over.choice
        if self.cap >= len(self.gain) or np.count_nonzero(undecided) >= len(undecided) / 3:
            return np.asarray(undecided)
        # A row's surplus and the bar that the cap sets both fall as the price rises. So a row stays in if its least
        # surplus beats the highest bar, and stays out if its greatest misses the lowest.
        stays_in = under.gain - under.price * under.cost > over.contact_price
        greatest = replace(self, cap=len(self.gain)).at_price(over.price)
        stays_out = (greatest.choice < 0) | (greatest.gain - over.price * greatest.cost < under.contact_price)
        return np.asarray(undecided | ~(stays_in | stays_out))

    def _narrow_rows(self, rows: Integers, under: Plan, over: Plan, budget: float, dearest: float) -> _Bracket:
        """Go on with these rows alone, and with the budget and the contacts that the others leave."""
        low, high = under.take(rows), over.take(rows)
        cap = self.cap - (under.contacts - low.contacts)
        rest = Knapsack(self.gain.take(rows, axis=0), _take_rows(self.cost, rows), cap)
        inner = rest._narrow(low, high, low.spend + (budget - under.spend), dearest)
        under, over = (under.changed(rows, plan.choice, plan.gain, plan.cost) for plan in (inner.under, inner.over))
        return replace(inner, under=under, over=over)

    @cached_property
    def path(self) -> tuple[Floats, Floats]:
        """The corners of the best profit against the budget, if a row could be treated in part."""
        if self.cap < len(self.gain) and np.count_nonzero((self.gain > 0).any(axis=1)) > self.cap:
            return self._capped_path()
        extra_cost, extra_gain = self._upgrades()
        order = np.argsort(extra_cost / extra_gain)
        free = self._free_plan().profit
        return np.cumsum(np.r_[0.0, extra_cost[order]]), np.cumsum(np.r_[free, extra_gain[order]])

    def _free_plan(self) -> Plan:
        return self.at_price(0.0, dearest=0.0)

    def _upgrades(self) -> tuple[Floats, Floats]:
        extra_cost, extra_gain = np.empty(self.gain.size), np.empty(self.gain.size)
        count = _climb(self.gain, self.cost, extra_cost, extra_gain)
        return extra_cost[:count], extra_gain[:count]

    def _capped_path(self) -> tuple[Floats, Floats]:
        """Under a cap rows displace each other, so the longest stretch of the path is split, again and again."""
        points = {(plan.spend, plan.profit) for plan in (self._free_plan(), self.at_price(0.0))}
        straight: set[tuple[tuple[float, float], ...]] = set()
        for _ in range(_CAPPED_PATH_POINTS):
            corners = sorted(points)
            stretches = [pair for pair in pairwise(corners) if pair not in straight and pair[1][0] > pair[0][0]]
            if not stretches:
                break
            low, high = max(stretches, key=lambda pair: (pair[1][0] - pair[0][0]) * (pair[1][1] - pair[0][1]))
            plan = self.at_price((high[1] - low[1]) / (high[0] - low[0]))
            if low[0] < plan.spend < high[0]:
                points.add((plan.spend, plan.profit))
            else:
                straight.add((low, high))
        spend, profit = np.array(sorted(points)).T
        return spend, profit


def _take_rows(cost: Floats, rows: Integers) -> Floats:
    return cost.take(rows, axis=0) if cost.strides[0] else cost[: len(rows)]


@kernel
def _choose(
    gain: Floats, cost: Floats, price: float, dearest: float, choice: Integers, gained: Floats, paid: Floats
) -> None:
    for row in range(gain.shape[0]):
        best, best_surplus, best_gain, best_cost = -1, 0.0, 0.0, 0.0
        for arm in range(gain.shape[1]):
            arm_gain, arm_cost = gain[row, arm], cost[row, arm]
            surplus = arm_gain - price * arm_cost
            better = (surplus > best_surplus) | ((surplus == best_surplus) & (arm_cost < best_cost))
            better &= arm_cost <= dearest
            # Selections, because a branch here would be mispredicted half the time.
            best = arm if better else best
            best_surplus = surplus if better else best_surplus
            best_gain = arm_gain if better else best_gain
            best_cost = arm_cost if better else best_cost
        choice[row], gained[row], paid[row] = best, best_gain, best_cost


@kernel
def _climb(gain: Floats, cost: Floats, extra_cost: Floats, extra_gain: Floats) -> int:
    """Walk each row's upper convex hull of (cost, gain) from its best free option, and record the steps."""
    count = 0
    for row in range(gain.shape[0]):
        at_gain, at_cost = 0.0, 0.0
        for arm in range(gain.shape[1]):
            if cost[row, arm] == 0:
                at_gain = max(at_gain, gain[row, arm])
        while True:
            best, best_rise, best_run = -1, 0.0, 1.0
            for arm in range(gain.shape[1]):
                rise, run = gain[row, arm] - at_gain, cost[row, arm] - at_cost
                if (run > 0) & (rise * best_run > best_rise * run):
                    best, best_rise, best_run = arm, rise, run
            if best < 0:
                break
            extra_cost[count], extra_gain[count] = best_run, best_rise
            at_gain, at_cost, count = gain[row, best], cost[row, best], count + 1
    return count
