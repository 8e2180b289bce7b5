"""The multiple-choice knapsack: at most one treatment a row, within a budget and a cap on contacts.

It is solved by Lagrangian relaxation. Put a price (the multiplier) on the budget, and each row can choose alone. The
price at which spending crosses the budget solves the linear program, which splits a row or two. That solution is then
rounded to whole rows: greedily, and by dynamic programming over the core, the rows whose choice was closest.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from winnable.arrays import Array, Booleans, Floats, Integers
from winnable.engine.jit import kernel
from winnable.threads import stop_if_abandoned

# Binary floats cannot hold 0.1, so costs that add up to the budget can pass it by a few parts in 1e16. This allows for
# that and for the rounding of their sum, and is under a cent on any budget below 1e12.
_ROUNDING = 1e-14
# The search for the price stops when no plan gains more than this share of the profit, or after this many steps.
_DUAL_TOLERANCE, _MAX_ITERATIONS = 1e-10, 200
# With fewer rows, setting the decided ones aside costs more than it saves.
_FEW_ROWS = 500
# The core is searched only if the linear program's bound is above the rounded plan by this share of the profit.
_GAP_TOLERANCE = 1e-5
# These two bound the work of the dynamic program, however large the table is.
_CORE_ROWS, _BEAM_WIDTH = 96, 1_000
# Enough for a smooth plot. Each point costs a pass over the rows.
_CAPPED_PATH_POINTS = 65


@dataclass(frozen=True, eq=False)
class Plan:
    """Each row's treatment, or -1, with its net gain and its cost.

    `contact_price` is what the cap holds back, and `price` is that of the budget at which the plan was best.
    """

    choice: Integers
    gain: Floats
    cost: Floats
    contact_price: float = 0.0
    price: float = 0.0

    @cached_property
    def profit(self) -> float:
        return float(self.gain.sum())

    @cached_property
    def spend(self) -> float:
        return float(self.cost.sum())

    @property
    def contacts(self) -> int:
        return int(np.count_nonzero(self.choice >= 0))

    def take(self, rows: Integers) -> "Plan":
        return Plan(self.choice[rows], self.gain[rows], self.cost[rows], self.contact_price, self.price)

    def changed(self, rows: Integers, choice: Integers, gain: Floats, cost: Floats) -> "Plan":
        plan = Plan(self.choice.copy(), self.gain.copy(), self.cost.copy(), self.contact_price)
        plan.choice[rows], plan.gain[rows], plan.cost[rows] = choice, gain, cost
        return plan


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

    def at_price(self, price: float, max_cost: float = math.inf) -> Plan:
        """The best plan if a unit of budget cost `price` more. Among equals, earlier rows are treated first."""
        stop_if_abandoned()
        n_rows = len(self.gain)
        plan = Plan(np.empty(n_rows, dtype=np.int32), np.empty(n_rows), np.empty(n_rows), price=price)
        _choose(self.gain, self.cost, price, max_cost, plan.choice, plan.gain, plan.cost)
        if self.cap >= n_rows or plan.contacts <= self.cap:
            return plan
        surplus = plan.gain - price * plan.cost
        threshold = float(np.partition(surplus, n_rows - self.cap - 1)[n_rows - self.cap - 1])
        kept = surplus > threshold
        kept[np.flatnonzero(surplus == threshold)[: self.cap - np.count_nonzero(kept)]] = True
        return Plan(np.where(kept, plan.choice, np.int32(-1)), plan.gain * kept, plan.cost * kept, threshold, price)

    def solve(self, budget: float) -> Plan:
        """A plan of whole rows whose costs, added as decimals, are within the budget."""
        budget *= 1 + _ROUNDING
        over = self.at_price(0.0, budget)
        if over.spend <= budget:
            return over
        under = Plan(np.full_like(over.choice, -1), np.zeros_like(over.gain), np.zeros_like(over.cost))
        bracket = self._narrow(under, over, budget, max_cost=budget)
        start = replace(_blend(bracket.under, bracket.over, budget), contact_price=bracket.contact_price)
        plan = _fill_greedily(start, self.gain, self.cost, budget, self.cap)
        if bracket.price * (budget - start.spend) <= _GAP_TOLERANCE * start.profit:
            return plan
        searched = _search_core(start, self.gain, self.cost, budget, self.cap, bracket.price)
        return max(
            plan, _fill_greedily(searched, self.gain, self.cost, budget, self.cap), key=lambda rival: rival.profit
        )

    def _narrow(self, under: Plan, over: Plan, budget: float, max_cost: float) -> _Bracket:
        for _ in range(_MAX_ITERATIONS):
            # The price at which the two plans are equally good. If no plan beats them there, it is the one.
            price = max((over.profit - under.profit) / (over.spend - under.spend), 0.0)
            best = self.at_price(price, max_cost)
            if best.profit - over.profit - price * (best.spend - over.spend) <= _DUAL_TOLERANCE * over.profit:
                break
            over, under = (best, under) if best.spend > budget else (over, best)
            if len(self.gain) > _FEW_ROWS:
                undecided = self._undecided(under, over)
                if np.count_nonzero(undecided) < len(undecided) / 3:
                    return self._narrow_rows(np.flatnonzero(undecided), under, over, budget, max_cost)
        return _Bracket(under, over, price, best.contact_price)

    def _undecided(self, under: Plan, over: Plan) -> Booleans:
        """The rows whose choice may still change at a price between those of the two plans."""
        undecided = under.choice != over.choice
        if self.cap >= len(self.gain) or np.count_nonzero(undecided) >= len(undecided) / 3:
            return np.asarray(undecided)
        # A row's surplus and the threshold that the cap sets both fall as the price rises. So a row stays in if its
        # least surplus beats the highest threshold, and stays out if its greatest misses the lowest.
        stays_in = under.gain - under.price * under.cost > over.contact_price
        greatest = replace(self, cap=len(self.gain)).at_price(over.price)
        stays_out = (greatest.choice < 0) | (greatest.gain - over.price * greatest.cost < under.contact_price)
        return np.asarray(undecided | ~(stays_in | stays_out))

    def _narrow_rows(self, rows: Integers, under: Plan, over: Plan, budget: float, max_cost: float) -> _Bracket:
        """Go on with these rows alone, and with the budget and the contacts that the others leave."""
        low, high = under.take(rows), over.take(rows)
        cap = self.cap - (under.contacts - low.contacts)
        rest = Knapsack(self.gain.take(rows, axis=0), _take_rows(self.cost, rows), cap)
        inner = rest._narrow(low, high, low.spend + (budget - under.spend), max_cost)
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
        return self.at_price(0.0, max_cost=0.0)

    def _upgrades(self) -> tuple[Floats, Floats]:
        extra_cost, extra_gain = np.empty(self.gain.size), np.empty(self.gain.size)
        count = _walk_convex_hulls(self.gain, self.cost, extra_cost, extra_gain)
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


def _blend(under: Plan, over: Plan, budget: float) -> Plan:
    """Move from a plan within the budget towards one beyond it, as far as the budget allows."""
    rows = np.flatnonzero(under.choice != over.choice)
    # A row that enters is paired with one that leaves, so that the contacts never exceed both plans'.
    move = np.arange(len(rows))
    entering, leaving = move[under.choice[rows] < 0], move[over.choice[rows] < 0]
    pairs = min(len(entering), len(leaving))
    move[leaving[:pairs]] = entering[:pairs]
    extra_cost = np.bincount(move, over.cost[rows] - under.cost[rows], minlength=len(rows))
    extra_gain = np.bincount(move, over.gain[rows] - under.gain[rows], minlength=len(rows))
    returns = np.divide(extra_gain, extra_cost, out=np.full(len(rows), np.inf), where=extra_cost > 0)
    order = np.argsort(-returns, kind="stable")
    made = np.zeros(len(rows), dtype=bool)
    made[order[: _count_within(extra_cost[order], budget - under.spend)]] = True
    rows = rows[made[move]]
    return under.changed(rows, over.choice[rows], over.gain[rows], over.cost[rows])


def _fill_greedily(plan: Plan, gain: Floats, cost: Floats, budget: float, cap: int) -> Plan:
    """Spend what is left on the upgrades that still fit, best return first."""
    while True:
        left, places = budget - plan.spend, cap - plan.contacts
        fits = (gain > plan.gain[:, None]) & (cost <= (plan.cost + left)[:, None])
        if places <= 0:
            fits &= (plan.choice >= 0)[:, None]
        rows, arms = np.divmod(np.flatnonzero(fits), gain.shape[1])
        extra_cost = cost[rows, arms] - plan.cost[rows]
        order = np.argsort(extra_cost / (gain[rows, arms] - plan.gain[rows]), kind="stable")
        order = order[extra_cost[order] <= left]
        order = order[np.sort(np.unique(rows[order], return_index=True)[1])]
        count = min(_count_within(extra_cost[order], left), _count_within(plan.choice[rows[order]] < 0, places))
        if not count:
            return plan
        rows, arms = rows[order[:count]], arms[order[:count]]
        plan = plan.changed(rows, arms, gain[rows, arms], cost[rows, arms])


def _search_core(plan: Plan, gain: Floats, cost: Floats, budget: float, cap: int, price: float) -> Plan:
    """Choose again for the rows whose choice was closest, trying their combinations by dynamic programming."""
    rows = _core_rows(plan, gain - price * cost - plan.contact_price)
    # The last column is no treatment, which a choice of -1 finds.
    gains, costs = (np.pad(table[rows], ((0, 0), (0, 1))) for table in (gain, cost))
    contacts = np.r_[np.ones(gain.shape[1]), 0] * (cap < len(gain))
    prices = np.array([1, -price, -plan.contact_price])
    totals, history = np.zeros((1, 3)), []
    for row_gains, row_costs, now in zip(gains, costs, plan.choice[rows], strict=True):
        # Staying comes first, so the plan in hand is always the first state.
        arms = np.r_[now, np.flatnonzero(row_gains > 0), -1]
        options = np.column_stack([row_gains, row_costs, contacts])
        totals = (totals[:, None] + (options[arms] - options[now])).reshape(-1, 3)
        kept = _undominated_states(totals, prices)
        totals = totals[kept]
        history.append((kept // len(arms), arms[kept % len(arms)]))
    fits = (totals[:, 1] <= max(budget - plan.spend, 0)) & (totals[:, 2] <= cap - plan.contacts)
    state, choice = np.argmax(np.where(fits, totals[:, 0], -np.inf)), np.empty(len(rows), dtype=np.intp)
    for position, (parents, arms) in reversed(list(enumerate(history))):
        state, choice[position] = parents[state], arms[state]
    places = np.arange(len(rows))
    return plan.changed(rows, choice, gains[places, choice], costs[places, choice])


def _core_rows(plan: Plan, surplus: Floats) -> Integers:
    """The rows that would lose least by another choice, some from each arm so that there is something to swap."""
    surplus, everyone = np.pad(surplus, ((0, 0), (0, 1))), np.arange(len(surplus))
    loss = surplus[everyone, plan.choice]
    surplus[everyone, plan.choice] = -np.inf
    loss -= surplus.max(axis=1)
    groups = [np.flatnonzero(plan.choice == arm) for arm in np.unique(plan.choice)]
    each = max(_CORE_ROWS // len(groups), 4)
    rows = np.concatenate([group[np.argsort(loss[group], kind="stable")[:each]] for group in groups])
    return rows[np.argsort(loss[rows], kind="stable")]


def _undominated_states(totals: Floats, prices: Floats) -> Integers:
    """The first state, and the best of those that no state with as many contacts beats on both gain and cost."""
    gain, cost, contacts = totals.T
    order = np.lexsort((-gain, cost, contacts))
    standing = (np.unique(gain, return_inverse=True)[1] + len(gain) * (contacts - contacts.min()))[order]
    undominated = order[np.r_[True, standing[1:] > np.maximum.accumulate(standing)[:-1]]]
    return np.union1d(0, undominated[np.argsort(-totals[undominated] @ prices, kind="stable")[:_BEAM_WIDTH]])


def _count_within(amounts: Array, limit: float) -> int:
    """How many can be taken from the front before their total first passes the limit."""
    # Extended precision, since a million equal costs may have to meet the budget exactly.
    beyond = np.cumsum(amounts, dtype=np.longdouble) > limit
    return int(beyond.argmax()) if beyond.any() else len(amounts)


def _take_rows(cost: Floats, rows: Integers) -> Floats:
    return cost.take(rows, axis=0) if cost.strides[0] else cost[: len(rows)]


@kernel
def _choose(
    gain: Floats, cost: Floats, price: float, max_cost: float, choice: Integers, gained: Floats, paid: Floats
) -> None:
    for row in range(gain.shape[0]):
        best, best_surplus, best_gain, best_cost = -1, 0.0, 0.0, 0.0
        for arm in range(gain.shape[1]):
            arm_gain, arm_cost = gain[row, arm], cost[row, arm]
            surplus = arm_gain - price * arm_cost
            better = (surplus > best_surplus) | ((surplus == best_surplus) & (arm_cost < best_cost))
            better &= arm_cost <= max_cost
            # Selections, because a branch here would be mispredicted half the time.
            best = arm if better else best
            best_surplus = surplus if better else best_surplus
            best_gain = arm_gain if better else best_gain
            best_cost = arm_cost if better else best_cost
        choice[row], gained[row], paid[row] = best, best_gain, best_cost


@kernel
def _walk_convex_hulls(gain: Floats, cost: Floats, extra_cost: Floats, extra_gain: Floats) -> int:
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
