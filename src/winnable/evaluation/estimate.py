"""One estimated number, with its interval and its tests."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

TOO_FEW_UNITS = "an arm has only one row or unit, so the error is unknown"


@dataclass(frozen=True, repr=False)
class Estimate:
    """A value, and what is known of its error. `note` says why, where either could not be had.

    `allowance` is variance for outcomes too rare to have been seen. It widens intervals and tests where
    successes are few, and fades as they grow. `dof` is the degrees of freedom of the t reference.
    """

    value: float
    standard_error: float
    dof: float = math.inf
    allowance: float = 0.0
    level: float = 0.95
    note: str = ""

    @property
    def spread(self) -> float:
        """The standard error that intervals and tests use."""
        return math.sqrt(self.standard_error**2 + self.allowance)

    @property
    def margin(self) -> float:
        return critical_value(self.level, self.dof) * self.spread if self.dof > 0 else math.inf

    @property
    def lower(self) -> float:
        return self.value - self.margin

    @property
    def upper(self) -> float:
        return self.value + self.margin

    @property
    def p_value(self) -> float:
        """Two-sided, against zero."""
        return min(1.0, 2 * self._tail(abs(self.value)))

    @property
    def p_above_zero(self) -> float:
        """One-sided: small only where the value is above zero."""
        return self._tail(self.value)

    def _tail(self, value: float) -> float:
        if not (self.dof > 0 and self.spread > 0):
            return 1.0
        return float(special.stdtr(self.dof, -value / self.spread))

    def scaled(self, factor: float) -> "Estimate":
        return replace(
            self,
            value=self.value * factor,
            standard_error=self.standard_error * abs(factor),
            allowance=self.allowance * factor**2,
        )

    def to_dict(self) -> dict[str, Any]:
        names = ("value", "standard_error", "lower", "upper", "p_value", "note")
        return {name: getattr(self, name) for name in names}

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame([self.to_dict()])

    def __float__(self) -> float:
        return self.value

    def describe(self) -> str:
        if math.isnan(self.value):
            return f"unknown: {self.note}"
        detail = self.note or f"{100 * self.level:g}% interval {self.lower:.4g} to {self.upper:.4g}"
        return f"{self.value:.4g} ({detail})"

    def __repr__(self) -> str:
        return f"Estimate({self.describe()})"


def estimate_from(value: float, variance: float, dof: float, allowance: float, level: float) -> Estimate:
    if dof <= 0:
        return Estimate(float(value), math.inf, 0.0, 0.0, level, TOO_FEW_UNITS)
    return Estimate(float(value), math.sqrt(max(variance, 0.0)), float(dof), float(allowance), level)


def no_estimate(reason: str, level: float) -> Estimate:
    return Estimate(math.nan, math.inf, 0.0, 0.0, level, reason)


def critical_value(level: float, dof: float) -> float:
    return float(special.stdtrit(dof, (1 + level) / 2)) if dof > 0 else math.inf


def weighted_sum(parts: Sequence[Estimate], weights: Sequence[float]) -> Estimate:
    """Combine estimates whose errors are uncorrelated, as those of folds scored from earlier folds are."""
    scaled = [part.scaled(weight) for part, weight in zip(parts, weights, strict=True) if weight]
    return estimate_from(
        sum(part.value for part in scaled),
        sum(part.standard_error**2 for part in scaled),
        pooled_dof([part.dof for part in scaled], [weight for weight in weights if weight]),
        # One outcome that went unseen would have fallen in one fold, not in each.
        float(np.mean([part.allowance for part in scaled])),
        parts[0].level,
    )


def pooled_dof(dofs: Sequence[float], shares: Sequence[float]) -> float:
    """Satterthwaite's degrees of freedom for a sum whose terms' variances are in proportion to `shares`."""
    if min(dofs) <= 0:
        return 0.0
    return sum(shares) ** 2 / sum(share**2 / dof for share, dof in zip(shares, dofs, strict=True))
