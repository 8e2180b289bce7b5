"""One estimated number, with its interval and its tests."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from winnable.arrays import Floats

TOO_FEW_UNITS = "an arm has only one row or unit, so the error is unknown"
# The lean is a straight line, so it is trusted to take away no more than this leaves.
_LEAST_VARIANCE = 0.5


@dataclass(frozen=True, repr=False)
class Estimate:
    """A value, and what is known of its error. `note` says why, where either could not be had.

    Two things keep intervals and tests honest where outcomes are rare or skewed. `floor` is the least variance
    that they assume, for outcomes too rare to have been seen. `lean` is how fast the variance grows with the true
    value, as in Wilson's interval: a small arm that missed its share of large outcomes also looks too steady.
    """

    value: float
    standard_error: float
    dof: float = math.inf  # of the t reference; 0 where the error is unknown
    floor: float = 0.0
    lean: float = 0.0
    level: float = 0.95
    note: str = ""
    limit: float = math.inf  # the truth cannot be further than this from 0: 1, for a difference of chances

    @property
    def variance(self) -> float:
        """As intervals and tests take it."""
        return max(self.standard_error**2, self.floor)

    @property
    def lower(self) -> float:
        return float(interval_end(self.value, -margin(self.variance, -self.lean, self.level, self.dof), self.limit))

    @property
    def upper(self) -> float:
        return float(interval_end(self.value, margin(self.variance, self.lean, self.level, self.dof), self.limit))

    @property
    def p_value(self) -> float:
        """Two-sided, against zero."""
        return min(1.0, 2 * self._tail(abs(self.value)))

    @property
    def p_above_zero(self) -> float:
        """One-sided: small only where the value is above zero."""
        return self._tail(self.value)

    def _tail(self, value: float) -> float:
        if not (self.dof > 0 and self.variance > 0):
            return 1.0
        return float(special.stdtr(self.dof, -value / math.sqrt(self.variance_if(0.0))))

    def variance_if(self, truth: float) -> float:
        """The variance that the estimate would have if this were the true value."""
        return max(self.variance + self.lean * (truth - self.value), _LEAST_VARIANCE * self.variance)

    def scaled(self, factor: float) -> "Estimate":
        return replace(
            self,
            value=self.value * factor,
            standard_error=self.standard_error * abs(factor),
            floor=self.floor * factor**2,
            lean=self.lean * factor,
            limit=self.limit * abs(factor),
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


def estimate_from(value: float, variance: float, dof: float, *, floor: float, lean: float, level: float) -> Estimate:
    if dof <= 0:
        return Estimate(float(value), math.inf, dof=0.0, level=level, note=TOO_FEW_UNITS)
    return Estimate(float(value), math.sqrt(max(variance, 0.0)), float(dof), float(floor), float(lean), level)


def no_estimate(reason: str, level: float) -> Estimate:
    return Estimate(math.nan, math.inf, dof=0.0, level=level, note=reason)


def critical_value(level: float, dof: float) -> float:
    return float(special.stdtrit(dof, (1 + level) / 2))


def margin(variance: Floats | float, lean: Floats | float, level: float, dof: float) -> Floats:
    """How far an interval reaches upwards: the m for which m^2 = critical^2 (variance + lean m)."""
    if dof <= 0:
        return np.full(np.shape(variance), np.inf)
    square = critical_value(level, dof) ** 2
    shift = square * lean / 2
    return np.maximum(shift + np.sqrt(shift**2 + square * variance), np.sqrt(square * _LEAST_VARIANCE * variance))


def interval_end(value: Floats | float, reach: Floats, limit: Floats | float) -> Floats:
    """An interval stops at what is possible, but always holds its own estimate."""
    return np.asarray(np.clip(value + reach, np.minimum(-limit, value), np.maximum(limit, value)))


def weighted_sum(parts: Sequence[Estimate], weights: Sequence[float]) -> Estimate:
    """Combine estimates whose errors are uncorrelated, as those of folds scored from earlier folds are."""
    scaled = [part.scaled(weight) for part, weight in zip(parts, weights, strict=True)]
    noisy = [index for index, part in enumerate(scaled) if part.variance > 0] or range(len(scaled))
    return estimate_from(
        sum(part.value for part in scaled),
        sum(part.standard_error**2 for part in scaled),
        pooled_dof([scaled[index].dof for index in noisy], [weights[index] for index in noisy]),
        # An outcome that went unseen would have fallen in one fold, not in each.
        floor=max(part.floor for part in scaled),
        lean=float(np.mean([scaled[index].lean for index in noisy])),
        level=parts[0].level,
    )


def pooled_dof(dofs: Sequence[float], shares: Sequence[float]) -> float:
    """Satterthwaite's degrees of freedom for a sum whose terms' variances are in proportion to `shares`."""
    if min(dofs) <= 0:
        return 0.0
    return sum(shares) ** 2 / sum(share**2 / dof for share, dof in zip(shares, dofs, strict=True))


@dataclass(frozen=True, repr=False)
class Interval:
    """A value whose interval does not come from a standard error, such as a ratio's. An end may be infinite."""

    value: float
    lower: float
    upper: float
    note: str = ""

    def __repr__(self) -> str:
        return (
            f"Interval({self.value:.4g}, from {self.lower:.4g} to {self.upper:.4g}{f'; {self.note}' * bool(self.note)})"
        )
