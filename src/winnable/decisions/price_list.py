"""What the user says that an outcome is worth and that each treatment costs, before it meets a table."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from winnable.arrays import Label
from winnable.data.arms import Arms
from winnable.data.columns import find_label
from winnable.data.outcomes import Outcome
from winnable.decisions.prices import Prices
from winnable.errors import InputError, quoted
from winnable.parameters import check_number

Amount = float | str  # a number, or the name of a column
_VALUE = "[[value=|--value or --value-column]]"
# No file says what its units are, so an amount is taken for money by its name.
_MONEY = re.compile(
    r"(?<![a-z])spen[dt]|revenue|profit|margin|income|earning|turnover|umsatz|basket|price|cost|paid|payment|dollar|[$£€]"
    r"|(?<![a-z])(rev|gmv|ltv|clv|arpu|aov|usd|eur|gbp)(?![a-z])"
)
# These may count units, so they are taken for money only beside a column of values.
_PERHAPS_MONEY = re.compile("sales|amount|value")
_NOT_MONEY = re.compile(r"(?<![a-z])(n|num|number|count|units|quantity|qty|time|minutes|hours)(?![a-z])")
_WALLET = re.compile("headroom|wallet")
# A unit of money may be worth a few, counting later purchases or another currency. More than that is an amount.
_LARGEST_MULTIPLE = 3


@dataclass(frozen=True)
class PriceList:
    """Costs are by arm, and the key None stands for every treatment that is not named. `margin` scales the value.

    `value_per_unit` vouches that the value is for each unit of an outcome that is an amount.
    """

    value: Amount
    cost: Mapping[Label | None, Amount]
    conversion_cost: Mapping[Label | None, Amount]
    margin: float = 1.0
    value_per_unit: bool = False
    cost_per_dose: float | None = None  # what each unit of a dose, beyond the control's, adds to the cost
    conversion_cost_per_dose: float | None = None

    @classmethod
    def check(
        cls,
        value: Any,
        cost: Any,
        conversion_cost: Any,
        margin: float | None = None,
        value_per_unit: bool = False,
        cost_per_dose: float | None = None,
        conversion_cost_per_dose: float | None = None,
    ) -> "PriceList | None":
        """None if nothing was priced. A cost is one amount, or a mapping by arm."""
        cost, conversion_cost = _by_arm(cost, "[[cost|--cost]]"), _by_arm(conversion_cost, "The conversion cost")
        rates = {
            "[[cost_per_dose|--cost-per-dose]]": cost_per_dose,
            "The conversion cost per dose": conversion_cost_per_dose,
        }
        per_dose = [None if rate is None else check_number(name, rate, 0) for name, rate in rates.items()]
        has_costs = bool(cost or conversion_cost) or per_dose != [None, None]
        if value is None:
            if has_costs or margin is not None or value_per_unit:
                raise InputError(f"Say what one unit of the outcome is worth with {_VALUE}. Use 1 if it is money.")
            return None
        if not has_costs:
            raise InputError("Say what treating a row costs with [[cost=|--cost]]. Use 0 if it is free.")
        if not isinstance(value, str):
            value = check_number("[[value|--value]]", value, 0, closed="right")
        margin = 1.0 if margin is None else check_number("[[margin|--margin]]", margin, 0, 1, closed="right")
        return cls(value, cost, conversion_cost, margin, bool(value_per_unit), *per_dose)

    @property
    def columns(self) -> list[str]:
        amounts = (self.value, *self.cost.values(), *self.conversion_cost.values())
        return list(dict.fromkeys(amount for amount in amounts if isinstance(amount, str)))

    def resolved(self, resolve: Callable[[str], str]) -> "PriceList":
        """With each column as the table spells it."""

        def spell(amount: Amount) -> Amount:
            return resolve(amount) if isinstance(amount, str) else amount

        cost, on_conversion = (
            {arm: spell(amount) for arm, amount in costs.items()} for costs in (self.cost, self.conversion_cost)
        )
        return replace(self, value=spell(self.value), cost=cost, conversion_cost=on_conversion)

    def for_arms(self, arms: Arms) -> "PriceList":
        """With both costs for each treatment, under its own label. Every treatment must have been given one."""
        cost = _with_doses(_by_treatment(self.cost, arms), self.cost_per_dose, arms)
        on_conversion = _with_doses(_by_treatment(self.conversion_cost, arms), self.conversion_cost_per_dose, arms)
        if missing := [label for label in arms.treatments if label not in cost and label not in on_conversion]:
            raise InputError(
                f"There is no cost for {quoted(missing)}. Give each treatment one with [[cost=|--cost ARM=N]]: "
                "0 if it is free."
            )
        free: dict[Label | None, Amount] = dict.fromkeys(arms.treatments, 0.0)
        return PriceList(
            self.value, free | cost, free | on_conversion if on_conversion else {}, self.margin, self.value_per_unit
        )

    def read(self, frame: pd.DataFrame, arms: Arms, outcome: Outcome) -> Prices:
        """For each row of `frame`. The value is that of one more of the outcome or, of a harm, one fewer."""
        own = self.for_arms(arms)

        def look_up(amount: Amount) -> Any:
            return frame[amount] if isinstance(amount, str) else amount

        cost, on_conversion = (
            {label: look_up(amount) for label, amount in costs.items()} for costs in (own.cost, own.conversion_cost)
        )
        prices = Prices.check(
            look_up(self.value), cost, on_conversion or None, n_rows=len(frame), treatments=arms.treatments
        )
        if not (prices.value > 0).any():
            raise InputError(
                f"The value ({self.value!r}) is above 0 in no row. Give the worth of one more of the outcome or, if "
                "it is a harm, of one fewer."
            )
        self.check_units(outcome, float(prices.value.mean()))
        prices = prices if self.margin == 1 else replace(prices, value=prices.value * self.margin)
        return _paid_when_harm_is_avoided(prices, outcome) if outcome.minimize else prices

    def check_units(self, outcome: Outcome, typical_value: float | None) -> None:
        """Money times money is no profit. `typical_value` is None for a column that cannot be seen."""
        if self.value_per_unit or outcome.is_rate or np.isfinite(outcome.span):
            return
        column = self.value if isinstance(self.value, str) else ""
        is_large = typical_value is None or typical_value > _LARGEST_MULTIPLE
        in_money = is_money(outcome) or bool(column and _PERHAPS_MONEY.search(outcome.name.lower()))
        if is_large and (in_money or _WALLET.search(column.lower())):
            raise InputError(
                f"The outcome ({outcome.name!r}) is an amount{' of money' * in_money}, and the value "
                f"({self.value!r}) is money too, so their product would be no profit but money squared. If the "
                "outcome is revenue, give [[value=1|--value 1]], with [[margin=|--margin]] for the share that you "
                "keep. To value each customer by a column such as headroom, fit on a yes/no outcome, such as whether "
                f"they bought. If each unit of {outcome.name!r} really is worth that much, add "
                "[[value_per_unit=True|--value-per-unit]]."
            )


def is_money(outcome: Outcome) -> bool:
    return not outcome.is_rate and not np.isfinite(outcome.span) and _is_named_money(outcome.name)


def _is_named_money(name: str) -> bool:
    words = re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return bool(_MONEY.search(words) or _WALLET.search(words)) and not _NOT_MONEY.search(words)


def _paid_when_harm_is_avoided(prices: Prices, outcome: Outcome) -> Prices:
    """A reward for staying is paid to all, and taken back from those who leave."""
    if prices.conversion_cost is None:
        return prices
    if not outcome.is_rate:
        raise InputError(
            f"The outcome ({outcome.name!r}) is an amount of harm, so no row converts. Give the expected cost with "
            "[[cost=|--cost or --cost-column]]."
        )
    return Prices(prices.value, prices.cost + prices.conversion_cost, np.negative(prices.conversion_cost))


def _by_arm(costs: Any, name: str) -> dict[Label | None, Amount]:
    given = {} if costs is None else costs if isinstance(costs, Mapping) else {None: costs}
    return {arm: cost if isinstance(cost, str) else check_number(name, cost, 0) for arm, cost in given.items()}


def _with_doses(costs: dict[Label | None, Amount], rate: float | None, arms: Arms) -> dict[Label | None, Amount]:
    if rate is None:
        return costs
    if arms.doses is None:
        raise InputError(
            "A cost per dose needs arms that are amounts. Fit with [[dose=True|--dose]], or price each arm."
        )
    if any(isinstance(cost, str) for cost in costs.values()):
        raise InputError("A cost per dose cannot be added to a column of costs. Give one or the other.")
    if (lowest := min(arms.treatments)) < (control := arms.doses.control):  # type: ignore[operator]
        raise InputError(
            f"The dose {lowest!r} is below the control's ({control:g}), so its cost would be negative. Make the lowest "
            "dose the control, or give each dose its own cost."
        )
    return {label: float(costs.get(label, 0.0)) + rate * (float(label) - control) for label in arms.treatments}


def _by_treatment(costs: Mapping[Label | None, Amount], arms: Arms) -> dict[Label | None, Amount]:
    named: dict[Label | None, Amount] = {}
    for name, cost in costs.items():
        if name is None:
            continue
        if (label := find_label(name, arms.labels)) is None:
            raise InputError(f"There is a cost for {name!r}, but the treatments are {quoted(arms.treatments)}.")
        if label in named:
            raise InputError(f"There are two costs for {label!r}. Give one.")
        named[label] = cost
    if named.pop(arms.control, 0):
        raise InputError(f"{arms.control!r} is the control. Give each treatment's cost over and above the control's.")
    return (dict.fromkeys(arms.treatments, costs[None]) if None in costs else {}) | named
