"""Limits on a campaign, and the linear program that meets any number of them at once.

The program has a variable for each row and treatment, which is too many for a solver. So it is solved for groups of
rows, and each group whose rows would choose differently at the resulting shadow prices is split, until none would
(the adaptive partition method of Song and Luedtke 2015). Rows that tie stay in one group, and share its treatments.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from winnable.arrays import Floats, Integers, Label
from winnable.data.columns import find_label
from winnable.decisions.knapsack import Knapsack, Plan
from winnable.errors import InputError, quoted
from winnable.parameters import check_integer, check_number
from winnable.threads import stop_if_abandoned

_CONTACTS = "[[max_contacts|--max-contacts]]"
# The search stops when no plan can gain more than this share of the profit, or after this many rounds.
_GAP_TOLERANCE, _MAX_ROUNDS = 1e-9, 100
# With more variables than this, groups that got the same treatment are merged again, which keeps the solver quick.
_MOST_VARIABLES = 20_000
# The solver's own tolerance is 1e-7.
_WHOLE = 1e-6
# As in the knapsack: costs that add up to the budget as decimals may pass it by this share in binary.
_ROUNDING = 1e-14
_PATH_POINTS = 17


@dataclass(frozen=True, eq=False)
class Constraint:
    """What treated rows use must add up to at most `bound`. `usage` is (rows, treatments), or (1, treatments)."""

    usage: Floats
    bound: float


@dataclass(frozen=True)
class Limits:
    """`max_contacts` counts all treatments together, and `caps` has the most rows for single treatments."""

    budget: float | None = None
    max_contacts: int | None = None
    caps: Mapping[Label, int] = field(default_factory=dict)

    @classmethod
    def check(cls, budget: Any, max_contacts: Any) -> "Limits":
        """`max_contacts` is a number, or a mapping by treatment where the key None, or "", stands for all together."""
        given = max_contacts if isinstance(max_contacts, Mapping) else {None: max_contacts}
        caps: dict[Any, int] = {
            None if arm == "" else arm: check_integer(_CONTACTS, cap, 0)
            for arm, cap in given.items()
            if cap is not None
        }
        budget = None if budget is None else check_number("[[budget|--budget]]", budget, 0)
        return cls(budget, caps.pop(None, None), caps)

    def __bool__(self) -> bool:
        return self.budget is not None or self.max_contacts is not None or bool(self.caps)

    def for_treatments(self, treatments: Sequence[Label]) -> "Limits":
        """With each cap under its treatment's own label."""
        caps: dict[Label, int] = {}
        for name, cap in self.caps.items():
            if (label := find_label(name, treatments)) is None:
                raise InputError(f"{_CONTACTS} has a cap for {name!r}, but the treatments are {quoted(treatments)}.")
            if label in caps:
                raise InputError(f"{_CONTACTS} has two caps for {label!r}. Give one.")
            caps[label] = cap
        return replace(self, caps=caps)

    def constraints(self, cost: Floats, treatments: Sequence[Label]) -> list[Constraint]:
        counted = np.eye(len(treatments))
        limits = [(cost, self.budget), (counted.sum(axis=0, keepdims=True), self.max_contacts)]
        caps = self.for_treatments(treatments).caps
        limits += [(counted[[position]], caps.get(label)) for position, label in enumerate(treatments)]
        return [Constraint(usage, bound) for usage, bound in limits if bound is not None]


@dataclass(frozen=True, eq=False)
class Shares:
    """A plan that may treat a row in part. `by_group` is (groups, treatments): the share of a group that gets each."""

    group: Integers
    by_group: Floats

    @classmethod
    def of_choice(cls, choice: Integers, n_treatments: int) -> "Shares":
        """`choice` holds arm codes, with 0 for the control."""
        return cls(choice, np.eye(n_treatments + 1)[:, 1:])

    def of(self, position: int) -> Floats | float:
        """Each row's probability of one treatment."""
        return self.by_group[self.group, position] if self.by_group[:, position].any() else 0.0

    def totals(self, weight: Floats) -> Floats:
        """The weight that each treatment gets."""
        return np.asarray(np.bincount(self.group, weight, len(self.by_group)) @ self.by_group)

    def use(self, usage: Floats, weight: Floats) -> float:
        return float(np.sum(self.by_group * _sums(usage, self.group, weight, len(self.by_group))))


def best_shares(gain: Floats, constraints: Sequence[Constraint], weight: Floats) -> Shares:
    """The plan with the most gain, where each row counts `weight` times. Nobody is treated at a loss."""
    n_treatments = gain.shape[1]
    open_gain = np.where(gain > 0, gain, -np.inf)
    plan = Shares.of_choice(_best_response(open_gain, [], [])[0], n_treatments)
    if all(plan.use(one.usage, weight) <= one.bound * (1 + _ROUNDING) for one in constraints):
        return plan
    group = _renumbered(plan.group)
    for _ in range(_MAX_ROUNDS):
        stop_if_abandoned()
        plan, profit, prices = _solve_groups(gain, constraints, weight, group)
        choice, surplus = _best_response(open_gain, constraints, prices)
        ceiling = weight @ surplus + prices @ [one.bound for one in constraints]
        group = _renumbered(plan.group * (n_treatments + 1) + choice)
        if ceiling - profit <= _GAP_TOLERANCE * ceiling or group.max() == plan.group.max():
            break
        if group.max() * n_treatments > _MOST_VARIABLES:
            alike = np.unique(plan.by_group.round(9), axis=0, return_inverse=True)[1].ravel()
            group = _renumbered(alike[plan.group] * (n_treatments + 1) + choice)
    return plan


@dataclass(frozen=True, eq=False)
class CappedKnapsack:
    """The knapsack with a cap for single treatments too. Among equal rows, earlier ones are treated first."""

    knapsack: Knapsack
    limits: Limits
    treatments: Sequence[Label]

    def solve(self, budget: float) -> Plan:
        gain, cost = self.knapsack.gain, self.knapsack.cost
        constraints = self._constraints(budget)
        plan = self.knapsack.solve(budget)
        if np.all(_room(plan.choice, constraints) >= 0):
            return plan
        choice = whole_rows(np.where(cost <= budget, gain, 0.0), constraints)
        return Plan(choice, chosen(gain, choice), chosen(cost, choice))

    @cached_property
    def path(self) -> tuple[Floats, Floats]:
        """The best profit at evenly spaced budgets, up to all that can be spent."""
        gain, weight = self.knapsack.gain, np.ones(len(self.knapsack.gain))
        budgets = np.linspace(0, self.solve(math.inf).spend, _PATH_POINTS)
        plans = (best_shares(gain, self._constraints(budget), weight) for budget in budgets)
        return budgets, np.array([plan.use(gain, weight) for plan in plans])

    def _constraints(self, budget: float) -> list[Constraint]:
        limits = replace(self.limits, budget=budget if math.isfinite(budget) else None)
        return limits.constraints(self.knapsack.cost, self.treatments)


def whole_rows(gain: Floats, constraints: Sequence[Constraint]) -> Integers:
    """Each row's treatment, or -1: the linear program's plan, rounded down and then filled up again."""
    plan = best_shares(gain, constraints, np.ones(len(gain)))
    sizes, order = np.bincount(plan.group, minlength=len(plan.by_group)), np.argsort(plan.group, kind="stable")
    counts = np.floor(plan.by_group * sizes[:, None] + _WHOLE).astype(np.int64)
    counts = np.column_stack([counts, sizes - counts.sum(axis=1)])
    choice = np.empty(len(gain), dtype=np.int32)
    choice[order] = np.repeat(np.tile([*range(gain.shape[1]), -1], len(sizes)), counts.ravel())
    choice[chosen(gain, choice) <= 0] = -1
    for one in constraints:
        # The rows that are taken from a divided group may use more than its average.
        if (excess := -_room(choice, [one])[0]) > 0:
            used = chosen(one.usage, choice)
            rows = np.flatnonzero(used > 0)
            rows = rows[np.argsort(chosen(gain, choice)[rows] / used[rows], kind="stable")]
            choice[rows[: np.searchsorted(np.cumsum(used[rows]), excess) + 1]] = -1
    # Rounding frees about a row for each constraint.
    for _ in range(2 * len(constraints)):
        better = gain - chosen(gain, choice)[:, None]
        for one, room in zip(constraints, _room(choice, constraints), strict=True):
            better[one.usage - chosen(one.usage, choice)[:, None] > room] = 0
        row, position = np.unravel_index(better.argmax(), better.shape)
        if better[row, position] <= 0:
            break
        choice[row] = position
    return choice


def _solve_groups(
    gain: Floats, constraints: Sequence[Constraint], weight: Floats, group: Integers
) -> tuple[Shares, float, Floats]:
    """The best plan that treats each group's rows alike, its profit, and each constraint's shadow price."""
    sizes = np.maximum(np.bincount(group, weight), np.finfo(float).tiny)[:, None]
    gains, *usages = (
        _sums(table, group, weight, len(sizes)) / sizes for table in (gain, *(one.usage for one in constraints))
    )
    # The solver's tolerances are absolute, so each line of the program is brought to a size of 1.
    unit, units = gains.max(), np.array([np.abs(usage[gains > 0]).max() or 1.0 for usage in usages])
    one_each = sparse.kron(sparse.eye(len(sizes)), np.ones((1, gain.shape[1])))
    result = linprog(
        -np.maximum(gains, 0).ravel() / unit,
        sparse.vstack(
            [sparse.csr_array([(usage * (gains > 0)).ravel() for usage in usages] / units[:, None]), one_each]
        ),
        np.r_[[one.bound for one in constraints] / units, sizes.ravel()],
        bounds=np.column_stack([np.zeros(gains.size), np.where(gains > 0, np.inf, 0).ravel()]),
        method="highs-ds",
    )
    shares = np.clip(result.x.reshape(gains.shape) / sizes, 0, 1)
    return Shares(group, shares), -result.fun * unit, -result.ineqlin.marginals[: len(units)] * unit / units


def _best_response(gain: Floats, constraints: Sequence[Constraint], prices: Any) -> tuple[Integers, Floats]:
    """Each row's arm code, and its surplus, if it had to pay for what it uses."""
    charges = [price * one.usage for price, one in zip(prices, constraints, strict=True) if price]
    surplus = gain - sum(sorted(charges, key=len))
    best = surplus.max(axis=1)
    return np.where(best > 0, surplus.argmax(axis=1) + 1, 0), np.maximum(best, 0)


def _sums(table: Floats, group: Integers, weight: Floats, n_groups: int) -> Floats:
    if len(table) == 1:
        return np.bincount(group, weight, n_groups)[:, None] * table
    return np.column_stack([np.bincount(group, weight * column, n_groups) for column in table.T])


def _renumbered(codes: Integers) -> Integers:
    return np.asarray((np.cumsum(np.bincount(codes) > 0) - 1)[codes])


def chosen(table: Floats, choice: Integers) -> Floats:
    rows = np.arange(len(choice)) if len(table) > 1 else 0
    return np.where(choice >= 0, table[rows, choice], 0.0)


def _room(choice: Integers, constraints: Sequence[Constraint]) -> Floats:
    return np.array([one.bound * (1 + _ROUNDING) - chosen(one.usage, choice).sum() for one in constraints])
