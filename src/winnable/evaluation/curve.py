"""A curve of gain against the share treated, with its band and its test against random targeting."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from winnable.arrays import Floats, Label
from winnable.evaluation import plots
from winnable.evaluation.bands import Band
from winnable.evaluation.estimate import Estimate, weighted_sum
from winnable.parameters import check_integer, check_number

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Curve:
    """`fraction` and `gain` are the exact corners. The band holds for each fraction taken alone.

    `auuc` is the area above random with its interval, and `p_value` is one-sided: it is small only where the
    ranking beats random targeting and, if propensities differ, also does so with rows weighted by their overlap.
    """

    name: str
    measure: str  # what the gain counts
    treatment: Label
    fraction: Floats
    gain: Floats
    auuc: Estimate
    band: Band
    one_arm_until: float  # the best-scored rows, up to this share, are all in one arm
    overlap_auuc: Estimate | None = None

    @property
    def level(self) -> float:
        return self.auuc.level

    @property
    def area_above_random(self) -> float:
        return self.auuc.value

    @property
    def area(self) -> float:
        return self.auuc.value + float(self.gain[-1]) / 2

    @property
    def standard_error(self) -> float:
        """Of the area above random."""
        return self.auuc.standard_error

    @property
    def p_value(self) -> float:
        return max(area.p_above_zero for area in (self.auuc, self.overlap_auuc) if area is not None)

    @cached_property
    def lower(self) -> Floats:
        return self.band.edge(self.fraction, self.gain, -1, self.level)

    @cached_property
    def upper(self) -> Floats:
        return self.band.edge(self.fraction, self.gain, 1, self.level)

    def gain_at(self, fraction: float) -> Estimate:
        """The height of the curve."""
        fraction = check_number("fraction", fraction, 0, 1)
        estimate = self.band.at(fraction, float(np.interp(fraction, self.fraction, self.gain)), self.level)
        if 0 < fraction <= self.one_arm_until + 1e-12:
            note = f"the top {100 * fraction:g}% by score holds one arm only, so the rows compared are not alike"
            return replace(estimate, standard_error=np.inf, dof=0.0, note=note)
        return estimate

    def uplift_at(self, fraction: float) -> Estimate:
        """The gain over the fraction: on an uplift curve, the effect among the best-scored rows."""
        return self.gain_at(check_number("fraction", fraction, 0, 1, closed="right")).scaled(1 / fraction)

    def to_frame(self, points: int | None = None) -> pd.DataFrame:
        """Every corner or, for drawing, the curve at `points` evenly spaced fractions."""
        fraction, gain = self.fraction, self.gain
        if points is not None:
            fraction = np.linspace(0, 1, check_integer("points", points, 2))
            gain = np.interp(fraction, self.fraction, self.gain)
        lower, upper = (self.band.edge(fraction, gain, direction, self.level) for direction in (-1, 1))
        return pd.DataFrame({"fraction": fraction, "gain": gain, "lower": lower, "upper": upper})

    def plot(self, ax: "Axes | None" = None, *, label: str | None = None, color: Any = None) -> "Axes":
        """Draw the curve, its band and random targeting. Curves drawn on the same axes take different colours."""
        label = label or plots.treatment_name(self.treatment)
        return plots.draw_curve(self.to_frame(501), ax, self.measure, label, color)

    def __repr__(self) -> str:
        return (
            f"Curve({self.name} of {self.treatment!r}: area above random {self.auuc.describe()}, "
            f"p = {self.p_value:.2g}; gain {self.gain[-1]:.4g} if all are treated)"
        )


def add_lines(
    fractions: Sequence[Floats], heights: Sequence[Floats], factors: Sequence[float]
) -> tuple[Floats, Floats]:
    """The corners of a weighted sum of broken lines."""
    fraction = reduce(np.union1d, fractions)
    total = np.zeros(len(fraction))
    for corners, height, factor in zip(fractions, heights, factors, strict=True):
        total += factor * np.interp(fraction, corners, height)
    return fraction, total


def join_folds(curves: Sequence[Curve], weights: Sequence[float]) -> Curve:
    """The weighted sum of curves whose errors are uncorrelated."""
    if len(curves) == 1:
        return curves[0]
    in_overlap = [curve.overlap_auuc for curve in curves if curve.overlap_auuc is not None]
    fraction, gain = add_lines([curve.fraction for curve in curves], [curve.gain for curve in curves], weights)
    return replace(
        curves[0],
        fraction=fraction,
        gain=gain,
        auuc=weighted_sum([curve.auuc for curve in curves], weights),
        band=Band.of_sum([curve.band for curve in curves], weights),
        one_arm_until=min(curve.one_arm_until for curve in curves),
        overlap_auuc=weighted_sum(in_overlap, weights) if len(in_overlap) == len(curves) else None,
    )
