"""Whom to treat, and with what."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from winnable.arrays import Array, Floats, Integers, Label
from winnable.data.frames import as_frame, check_aligned, has_column_names
from winnable.data.values import plain_label
from winnable.decisions.constraints import CappedKnapsack, Limits
from winnable.decisions.knapsack import Knapsack, Plan
from winnable.decisions.prices import Prices, pandas_by_row, read_by_arm, read_numbers
from winnable.errors import InputError, counted, quoted
from winnable.limits import MAX_ARMS
from winnable.parameters import check_integer
from winnable.plotting import BLUE, ORANGE, add_legend, prepare_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Allocation:
    """`choice` is each row's position in `treatments`, or -1. `net_gain` and `cost` are each row's, as expected.

    The money is what the given uplift predicts. `policy_value` measures it on an experiment.
    """

    choice: Integers
    net_gain: Floats
    cost: Floats
    treatments: tuple[Label, ...]
    budget: float | None
    _problem: Knapsack | CappedKnapsack

    @property
    def profit(self) -> float:
        return float(self.net_gain.sum())

    @property
    def total_cost(self) -> float:
        """As people count it: three costs of 0.1 make 0.3. The digits that are dropped hold only binary rounding."""
        total = float(f"{self.cost.sum():.14g}")
        return self.budget if self.budget and math.isclose(total, self.budget, rel_tol=1e-13) else total

    @property
    def contacts(self) -> int:
        return int(np.count_nonzero(self.choice >= 0))

    def actions(self, control: Label) -> Array:
        """Each row's arm by its label, as `policy_value` takes it."""
        return np.array([*self.treatments, control], dtype=object)[self.choice]

    def totals(self) -> pd.DataFrame:
        """A row a treatment."""
        sums = {"rows": None, "cost": self.cost, "net_gain": self.net_gain}
        arm, n_arms = self.choice + 1, len(self.treatments) + 1
        table = {name: np.bincount(arm, values, minlength=n_arms)[1:] for name, values in sums.items()}
        return pd.DataFrame(table, index=pd.Index(self.treatments, name="treatment"))

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame({"choice": self.choice, "net_gain": self.net_gain, "cost": self.cost})

    def path(self, points: int | None = None) -> pd.DataFrame:
        """The best profit at every budget that could be of use: each corner, or `points` evenly spaced budgets."""
        budget, profit = self._problem.path
        if points is not None:
            grid = np.linspace(0, budget[-1], check_integer("points", points, 2, 10_000_000))
            budget, profit = grid, np.interp(grid, budget, profit)
        return pd.DataFrame({"budget": budget, "profit": profit})

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Profit against budget, with this allocation marked."""
        ax, path = prepare_axes(ax, xlabel="Budget", ylabel="Predicted profit"), self.path(501)
        ax.plot(path["budget"], path["profit"], color=BLUE, label="Best use of the budget")
        ax.plot([self.total_cost], [self.profit], "o", color=ORANGE, label=f"{counted(self.contacts)} treated")
        add_legend(ax)
        return ax

    def __repr__(self) -> str:
        of_budget = "" if self.budget is None else f" of {self.budget:,.2f}"
        return (
            f"Allocation: treat {self.contacts:,} of {counted(len(self.choice))} at a cost of {self.total_cost:,.2f}"
            f"{of_budget}, for a predicted profit of {self.profit:,.2f}\n"
            + self.totals().to_string(float_format="{:,.2f}".format)
        )


def allocate(
    uplift: Any,
    *,
    value: Any,
    cost: Any,
    budget: float | None = None,
    max_contacts: int | Mapping[Label | None, int] | None = None,
    conversion_cost: Any = None,
    treated_outcome: Any = None,
    treatments: Sequence[Label] | None = None,
) -> Allocation:
    """Give each row at most one treatment, to maximize the sum of uplift x value - cost.

    Parameters
    ----------
    uplift : array of shape (n,) or (n, k)
        Each row's predicted uplift, with a column for each treatment.
    value : number or array of shape (n,)
        The worth of one unit of the outcome. It is negative for a harm.
    cost : number, array of shape (k,) or (n, k), or mapping by treatment
        What is paid for each row that is treated.
    budget : number, optional
        The most that may be spent. Costs add up as decimals do, so 1,000 costs of 0.1 fit a budget of 100.
    max_contacts : int or mapping by treatment, optional
        The most rows that may be treated. A mapping caps single treatments, and its key None all of them together.
    conversion_cost : as `cost`, optional
        Paid only when a treated row converts, as a coupon is. The budget counts its expected amount.
    treated_outcome : as `uplift`, optional
        The predicted outcome under each treatment, which `conversion_cost` needs.
    treatments : labels, optional
        Such as a model's `treatments_`. By default the names of the uplift's columns, or their positions.

    Returns
    -------
    Allocation
        Each row's treatment, cost and expected net gain, and the profit at other budgets.
    """
    numbers = _as_columns(read_numbers(uplift, "uplift"))
    labels = _treatment_labels(uplift, numbers.shape[1], treatments)
    by_row = {"value": value, "cost": cost, "conversion_cost": conversion_cost, "treated_outcome": treated_outcome}
    check_aligned(uplift=uplift, **pandas_by_row(by_row, len(numbers), labels))
    prices = Prices.check(value, cost, conversion_cost, n_rows=len(numbers), treatments=labels)
    costs = prices.expected_cost(_read_treated_outcome(treated_outcome, prices, labels))
    limits = Limits.check(budget, max_contacts).for_treatments(labels)
    gain = np.multiply(numbers, prices.value[:, None], order="C")
    gain -= costs
    # The path is worked out later, and must not follow changes to the caller's array.
    costs = costs.copy() if costs.strides[0] else np.broadcast_to(costs[:1].copy(), gain.shape)
    plan = solve_within(gain, costs, limits, labels)
    return Allocation(plan.choice, plan.gain, plan.cost, labels, limits.budget, _problem(gain, costs, limits, labels))


def solve_within(net_gain: Floats, cost: Floats, limits: Limits, treatments: Sequence[Label]) -> Plan:
    """The best plan of whole rows, from checked (rows, treatments) arrays."""
    return _problem(net_gain, cost, limits, treatments).solve(math.inf if limits.budget is None else limits.budget)


def _problem(net_gain: Floats, cost: Floats, limits: Limits, treatments: Sequence[Label]) -> Knapsack | CappedKnapsack:
    knapsack = Knapsack(net_gain, cost, len(net_gain) if limits.max_contacts is None else limits.max_contacts)
    return CappedKnapsack(knapsack, limits, treatments) if limits.caps else knapsack


def _as_columns(numbers: Floats) -> Floats:
    if numbers.ndim == 0 or (numbers.ndim == 2 and not 0 < numbers.shape[1] < MAX_ARMS):
        raise InputError(
            f"The uplift has shape {numbers.shape}. Give a row a customer, and a column for each of up to "
            f"{MAX_ARMS - 1} treatments."
        )
    return numbers[:, None] if numbers.ndim == 1 else numbers


def _treatment_labels(uplift: Any, count: int, treatments: Sequence[Label] | None) -> tuple[Label, ...]:
    if treatments is None:
        return tuple(as_frame(uplift).columns if has_column_names(uplift) else range(count))
    labels = tuple(map(plain_label, np.atleast_1d(np.asarray(treatments, dtype=object))))
    if len(labels) != count or len(set(labels)) != count:
        raise InputError(
            f"The treatments are {quoted(labels)}, but the uplift has {counted(count, 'column')}. Give each "
            "column its own label, and leave out the control."
        )
    return labels


def _read_treated_outcome(treated_outcome: Any, prices: Prices, labels: Sequence[Label]) -> Floats | None:
    if treated_outcome is None:
        return None
    if prices.conversion_cost is None:
        raise InputError("treated_outcome only prices a conversion_cost. Give both, or neither.")
    outcome = read_by_arm(treated_outcome, "treated outcome", labels)
    outcome = outcome[:, None] if outcome.ndim == 1 else outcome
    if outcome.shape != prices.cost.shape:
        raise InputError(f"treated_outcome has shape {outcome.shape}. Give it the uplift's, {prices.cost.shape}.")
    return outcome
