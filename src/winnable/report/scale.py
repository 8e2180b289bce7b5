"""How an outcome and changes in it are put into words."""

from dataclasses import dataclass

from winnable.evaluation.estimate import Estimate
from winnable.report.numbers import MISSING, amount, percent
from winnable.workflows.findings import Description


@dataclass(frozen=True)
class Scale:
    """A change in a rate is given in percentage points, and one in an amount in the amount's own units."""

    subject: str  # such as "the rate of visit"
    is_rate: bool
    minimize: bool

    @classmethod
    def of(cls, data: Description) -> "Scale":
        outcome = data.outcome
        if data.survival is not None:
            is_rate = data.roles.measure == "survival"
            return cls(outcome.name if is_rate else f"the mean {outcome.name}", is_rate, outcome.minimize)
        if not outcome.is_rate:
            return cls(f"the mean of {outcome.name}", False, outcome.minimize)
        label = "" if str(outcome.positive).lower() in ("1", "true", "yes", "y") else f" = {outcome.positive}"
        return cls(f"the rate of {outcome.name}{label}", True, outcome.minimize)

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
        return what.capitalize() + ", in points" * self.is_rate

    def level(self, value: float) -> str:
        return percent(value, 1 if abs(value) >= 0.02 else 2) if self.is_rate else amount(value, 4)

    def number(self, change: float) -> str:
        value = change * self.factor
        return amount(value, 2 if self.is_rate and abs(value) < 10 else 3, signed=True)

    def change(self, change: float) -> str:
        return self.number(change) + " points" * self.is_rate

    def interval(self, estimate: Estimate) -> str:
        return f"{self.number(estimate.lower)} to {self.number(estimate.upper)}" if estimate.dof > 0 else MISSING

    def stated(self, estimate: Estimate) -> str:
        detail = f"95% interval {self.interval(estimate)}" if estimate.dof > 0 else estimate.note or "no interval"
        return f"{self.change(estimate.value)} ({detail})"
