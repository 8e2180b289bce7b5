"""How an outcome, changes in it and answers about it are put into words."""

import math
from dataclasses import dataclass
from typing import Literal

from winnable.arrays import Label
from winnable.decisions.price_list import is_money
from winnable.evaluation.estimate import Estimate
from winnable.report.numbers import MISSING, amount, cents, percent
from winnable.workflows.fit.findings import Description

# The smallest shares hold too few rows ever to be ruled out.
_NEXT_TO_NOBODY = 0.1


@dataclass(frozen=True)
class Scale:
    """A change in a rate is given in percentage points, and one in an amount in the amount's own units."""

    subject: str  # such as "the rate of visit"
    is_rate: bool
    minimize: bool
    currency: str = ""

    @classmethod
    def of(cls, data: Description) -> "Scale":
        outcome = data.outcome
        if data.survival is not None:
            is_rate = data.roles.measure == "survival"
            return cls(outcome.name if is_rate else f"the mean {outcome.name}", is_rate, outcome.minimize)
        if not outcome.is_rate:
            currency = (data.roles.currency or "") * is_money(outcome)
            return cls(f"the mean of “{outcome.name}”", False, outcome.minimize, currency)
        label = "" if str(outcome.positive).lower() in ("1", "true", "yes", "y") else f" = {outcome.positive}"
        noun = "risk" if outcome.minimize else "rate"
        return cls(f"the {noun} of “{outcome.name}{label}”", True, outcome.minimize)

    @classmethod
    def of_money(cls, data: Description) -> "Scale":
        return cls("profit", False, False, data.roles.currency or "")

    @property
    def factor(self) -> float:
        return 100.0 if self.is_rate else 1.0

    @property
    def gain(self) -> str:
        return "harm avoided" if self.minimize else "gain"

    @property
    def uplift(self) -> str:
        return "harm avoided" if self.minimize else "uplift"

    def axis(self, what: str) -> str:
        return what.capitalize() + ", in points" * self.is_rate + f", in {self.currency}" * bool(self.currency)

    def level(self, value: float) -> str:
        return percent(value, 1 if abs(value) >= 0.02 else 2) if self.is_rate else self._in_currency(amount(value, 4))

    def price(self, value: float) -> str:
        """As the user gave it."""
        exact = f"{value:,.12g}"
        return self._in_currency(cents(value) if value % 1 and round(value, 2) == value else exact)

    def total(self, value: float) -> str:
        return self._in_currency(f"{value:,.0f}" if value >= 100 or not value else cents(value))

    @property
    def unit(self) -> str:
        return " points" * self.is_rate

    def size(self, value: float) -> str:
        return amount(value * self.factor, 2) + self.unit

    def number(self, estimate: Estimate) -> str:
        return self._in_currency(self._rounded(estimate.value, estimate))

    def change(self, estimate: Estimate) -> str:
        return self.number(estimate) + self.unit

    def interval(self, estimate: Estimate) -> str:
        # A code such as EUR is said once, with the estimate.
        priced = str if self.currency.isalpha() else self._in_currency
        ends = (priced(self._rounded(end, estimate)) for end in (estimate.lower, estimate.upper))
        return " to ".join(ends) if estimate.dof > 0 else MISSING

    def stated(self, estimate: Estimate) -> str:
        detail = f"95% interval {self.interval(estimate)}" if estimate.dof > 0 else estimate.note or "no interval"
        return f"{self.change(estimate)} ({detail})"

    def _in_currency(self, number: str) -> str:
        """A sign goes before the digits, as in +£5, and a code after them, as in +5 EUR."""
        if self.currency.isalpha():
            return f"{number}\u00a0{self.currency}"
        digits = number.lstrip("+−")
        return number.removesuffix(digits) + self.currency + digits

    def _rounded(self, value: float, estimate: Estimate) -> str:
        """To the second digit of the interval's width, so that an estimate and its ends are rounded alike."""
        width = (estimate.upper - estimate.lower) * self.factor
        if not 1e-6 < width < 1e12:
            return amount(value * self.factor, signed=True)
        decimals = max(1 - math.floor(math.log10(width)), int(self.is_rate))
        decimals += decimals == 1 and bool(self.currency)
        if (size := abs(value * self.factor)) < 1e-9 * width:
            return f"{0:.{decimals}f}"
        if not round(size, decimals):
            # A small loss or gain keeps its sign and its first digit.
            decimals = -math.floor(math.log10(size))
        return f"{value * self.factor:+,.{decimals}f}".replace("-", "−")


def arm_name(data: Description, label: Label) -> str:
    """A code such as 1 means nothing without its column's name."""
    return f"{data.arms.name} = {label}" if _is_code(label) or data.arms.doses else str(label)


def _is_code(label: Label | None) -> bool:
    return str(label).isdigit() or str(label).lower() in ("true", "false", "yes", "no", "y", "n")


@dataclass(frozen=True)
class Answer:
    question: str
    verdict: str
    detail: str
    tone: Literal["yes", "no", "unsure"] = "unsure"


def nobody(question: str, detail: str, highest: float) -> Answer:
    """The gain peaks at treating nobody. Shares up to `highest` were not shown to do worse."""
    if highest <= _NEXT_TO_NOBODY:
        return Answer(question, "Nobody", detail, "no")
    return Answer(question, "Perhaps nobody", f"{detail} Any share up to {percent(highest)} may be as good.")
