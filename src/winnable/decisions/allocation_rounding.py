"""From the linear program's answer, which splits a row or two, to whole rows that use the budget well."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from winnable.arrays import Array, Floats, Integers

_MARGIN_ROWS = 96
_BEAM = 1_000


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


def blend(under: Plan, over: Plan, budget: float) -> Plan:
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


def fill(plan: Plan, gain: Floats, cost: Floats, budget: float, cap: int) -> Plan:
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


def search_margin(plan: Plan, gain: Floats, cost: Floats, budget: float, cap: int, price: float) -> Plan:
    """Choose again for the rows whose choice was closest, trying their combinations by dynamic programming."""
    rows = _closest_calls(plan, gain - price * cost - plan.contact_price)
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
        kept = _promising(totals, prices)
        totals = totals[kept]
        history.append((kept // len(arms), arms[kept % len(arms)]))
    fits = (totals[:, 1] <= max(budget - plan.spend, 0)) & (totals[:, 2] <= cap - plan.contacts)
    state, choice = np.argmax(np.where(fits, totals[:, 0], -np.inf)), np.empty(len(rows), dtype=np.intp)
    for position, (parents, arms) in reversed(list(enumerate(history))):
        state, choice[position] = parents[state], arms[state]
    places = np.arange(len(rows))
    return plan.changed(rows, choice, gains[places, choice], costs[places, choice])


def _closest_calls(plan: Plan, surplus: Floats) -> Integers:
    """The rows that would lose least by another choice, some from each arm so that there is something to swap."""
    surplus, everyone = np.pad(surplus, ((0, 0), (0, 1))), np.arange(len(surplus))
    loss = surplus[everyone, plan.choice]
    surplus[everyone, plan.choice] = -np.inf
    loss -= surplus.max(axis=1)
    groups = [np.flatnonzero(plan.choice == arm) for arm in np.unique(plan.choice)]
    each = max(_MARGIN_ROWS // len(groups), 4)
    rows = np.concatenate([group[np.argsort(loss[group], kind="stable")[:each]] for group in groups])
    return rows[np.argsort(loss[rows], kind="stable")]


def _promising(totals: Floats, prices: Floats) -> Integers:
    """The first state, and the best of those that no state with as many contacts beats on both gain and cost."""
    gain, cost, contacts = totals.T
    order = np.lexsort((-gain, cost, contacts))
    standing = (np.unique(gain, return_inverse=True)[1] + len(gain) * (contacts - contacts.min()))[order]
    unbeaten = order[np.r_[True, standing[1:] > np.maximum.accumulate(standing)[:-1]]]
    return np.union1d(0, unbeaten[np.argsort(-totals[unbeaten] @ prices, kind="stable")[:_BEAM]])


def _count_within(amounts: Array, limit: float) -> int:
    """How many can be taken from the front before their total first passes the limit."""
    # Extended precision, since a million equal costs may have to meet the budget exactly.
    beyond = np.cumsum(amounts, dtype=np.longdouble) > limit
    return int(beyond.argmax()) if beyond.any() else len(amounts)
