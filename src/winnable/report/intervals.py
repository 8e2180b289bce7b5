"""Estimates laid out on one axis, for interval bars that the page itself draws beside their labels."""

from collections.abc import Sequence
from dataclasses import dataclass

from winnable.evaluation.estimate import Estimate


@dataclass(frozen=True)
class Bar:
    """Places in percent of the axis."""

    zero: float
    lower: float
    value: float
    upper: float


def lay_out(estimates: Sequence[Estimate]) -> list[Bar | None]:
    """None for an estimate that has no interval. The axis always holds zero."""
    ends = [0.0, *(end for one in estimates if one.dof > 0 for end in (one.lower, one.upper))]
    low, span = min(ends), (max(ends) - min(ends)) or 1.0

    def bar(estimate: Estimate) -> Bar:
        values = (0.0, estimate.lower, estimate.value, estimate.upper)
        return Bar(*(round(4 + 92 * (value - low) / span, 1) for value in values))

    return [bar(estimate) if estimate.dof > 0 else None for estimate in estimates]
