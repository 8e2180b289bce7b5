"""The two hyperplanes, for a given C2 or a wanted neutral share, and how the three shares move with C2/C1."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from winnable.arrays import Floats, Integers, Label
from winnable.data.columns import find_label
from winnable.errors import InputError, quoted, warn
from winnable.plotting import BLUE, GREY, VERMILION, add_legend, prepare_axes, show_percent
from winnable.uplift.svm.problem import Penalty, Problem
from winnable.uplift.svm.solver import Solution, solve

# Enough for bisection to use up a float's 53 bits.
_HALVINGS = 56
# Sums of weights that are equal on paper must count as equal, or the midpoint rule would turn on rounding.
_TIE = 1e-11

# Half a point, which a share in whole percent does not show.
SHARE_TOLERANCE = 0.005
# Each round is a solve. The search usually ends in a few, and bisection needs no more than this.
_MAX_ROUNDS = 16
# The search runs over the band (C2 - C1) / (C2 + C1), which goes from 0 to 1. This end is C2/C1 = 10,000.
_WIDEST_BAND = 0.9998

# A smaller duality gap moves the planes far less than sampling error does.
_GAP_TO_WARN_OF = 1e-3
# Ten times the tolerance, so that a near miss raises no warning.
_MISS_TO_WARN_OF = 0.05


if TYPE_CHECKING:
    from matplotlib.axes import Axes

REGIONS = ("positive", "neutral", "negative")
_STYLES = ((BLUE, "^"), (GREY, "o"), (VERMILION, "v"))


class _HingeSum:
    """The slope in b of sum v max(0, b - knot)^power, up to the factor `power`, in O(log n) a call."""

    def __init__(self, knots: Floats, weight: Floats) -> None:
        order = np.argsort(knots)
        self.knots, weight = knots[order], weight[order]
        self.mass = np.concatenate([[0.0], np.cumsum(weight)])
        self.moment = np.concatenate([[0.0], np.cumsum(weight * self.knots)])

    def slope(self, b: float, power: int) -> float:
        passed = self.knots.searchsorted(b)
        return float(self.mass[passed] if power == 1 else b * self.mass[passed] - self.moment[passed])


class ThresholdFinder:
    """The best (b1, b2) for given scores w.x, under any penalty. Where an interval is best, its midpoint."""

    def __init__(self, problem: Problem, scores: Floats) -> None:
        is_positive, is_negative = problem.is_positive, ~problem.is_positive
        self._positive = _HingeSum(scores[is_positive] - 1, problem.weight[is_positive])
        self._negative = _HingeSum(-scores[is_negative] - 1, problem.weight[is_negative])
        self._span = float(scores.min()) - 2, float(scores.max()) + 2

    def thresholds(self, penalty: Penalty) -> tuple[float, float]:
        upper, lower = (self._best(*costs, penalty.power) for costs in penalty.by_plane)
        return upper, lower

    def _best(self, cost_positive: float, cost_negative: float, power: int) -> float:
        def rises(b: float, tolerance: float) -> bool:
            up = cost_positive * self._positive.slope(b, power)
            down = cost_negative * self._negative.slope(-b, power)
            return up - down > tolerance * (up + down) or (tolerance < 0 and up == down)

        first = first_true(lambda b: rises(b, -_TIE), *self._span)
        last = first_true(lambda b: rises(b, _TIE), *self._span)
        return (first + last) / 2


def first_true(holds: Callable[[float], bool], low: float, high: float, halvings: int = _HALVINGS) -> float:
    """The point at which a condition starts to hold, by bisection."""
    for _ in range(halvings):
        middle = (low + high) / 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high


def effects(scores: Floats, upper: Floats | float, lower: Floats | float) -> Integers:
    """+1 above the upper plane, -1 on or below the lower, and 0 between them."""
    return np.asarray((scores > upper).astype(np.int64) - (scores <= lower))


@dataclass(frozen=True, eq=False)
class Planes:
    """`shares` are those of the positive, neutral and negative rows."""

    penalty: Penalty
    solution: Solution
    thresholds: tuple[float, float]
    shares: Floats


def planes_for_penalty(problem: Problem, penalty: Penalty, population: Floats | None) -> Planes:
    """`population` weights the rows when shares are counted."""
    return _place(problem, penalty, population, None)[0]


def planes_for_share(problem: Problem, penalty: Penalty, population: Floats | None, share: float) -> Planes:
    """The planes whose neutral share is nearest to `share`. Only `penalty`'s C2 is changed.

    w barely turns as C2 grows, so each round asks which band the current scores would need, and solves there.
    A bracket takes over where that fails, as it does when scores are tied or the hinge collapses.
    """

    def miss(planes: Planes) -> tuple[bool, float]:
        return planes.solution.collapsed, abs(planes.shares[1] - share)

    band, low, high = 0.0, 0.0, _WIDEST_BAND
    best, start = None, None
    for _ in range(_MAX_ROUNDS):
        planes, proposal = _try_band(problem, _with_band(penalty, band), population, start, share)
        best = planes if best is None else min(best, planes, key=miss)
        if proposal is None:
            break
        low, high = (band, high) if planes.shares[1] < share else (low, band)
        band, start = proposal if low < proposal < high else (low + high) / 2, planes.solution.unknowns
    return best or planes


def _try_band(
    problem: Problem, penalty: Penalty, population: Floats | None, start: Floats | None, share: float
) -> tuple[Planes, float | None]:
    """The planes, and the band to try next: None if these are near enough, and 0 if they give no hint."""
    planes, finder = _place(problem, penalty, population, start)
    if abs(planes.shares[1] - share) <= SHARE_TOLERANCE:
        return planes, None
    return planes, 0.0 if finder is None else _band_for_share(finder, planes, population, share)


def _place(
    problem: Problem, penalty: Penalty, population: Floats | None, start: Floats | None
) -> tuple[Planes, ThresholdFinder | None]:
    solution = solve(problem, penalty, start)
    finder = None if solution.collapsed else ThresholdFinder(problem, solution.scores)
    upper, lower = solution.unknowns[-2:].tolist() if finder is None else finder.thresholds(penalty)
    counts = np.bincount(1 - effects(solution.scores, upper, lower), population, minlength=3)
    return Planes(penalty, solution, (upper, lower), counts / counts.sum()), finder


def _with_band(penalty: Penalty, band: float) -> Penalty:
    return replace(penalty, c2=penalty.c1 * (1 + band) / (1 - band))


def _band_for_share(finder: ThresholdFinder, planes: Planes, population: Floats | None, share: float) -> float:
    scores = planes.solution.scores
    total = len(scores) if population is None else population.sum()

    def is_wide_enough(band: float) -> bool:
        upper, lower = finder.thresholds(_with_band(planes.penalty, band))
        neutral = (scores > lower) & (scores <= upper)
        return bool((np.count_nonzero(neutral) if population is None else population @ neutral) >= share * total)

    return first_true(is_wide_enough, 0.0, _WIDEST_BAND, halvings=20)


def warn_of_missed_share(planes: Planes, treatment: Label, share: float) -> None:
    """Tied scores explain a miss on their own. The hinge's sudden collapse, as C2 grows, does not."""
    if planes.penalty.power == 1 and not planes.solution.collapsed and abs(planes.shares[1] - share) > _MISS_TO_WARN_OF:
        warn(
            f"The SVM for treatment {treatment!r} leaves {planes.shares[1]:.0%} of rows neutral, not the {share:.0%} "
            "asked for: under the hinge, no C2 that was tried comes nearer. loss='squared_hinge' moves smoothly."
        )


def warn_of_failed_solve(planes: Planes, treatment: Label) -> None:
    if planes.solution.collapsed:
        hinge = " The hinge does this on rare outcomes and on effects of one sign: use loss='squared_hinge'."
        warn(
            f"The SVM for treatment {treatment!r} collapsed: no direction does better than w = 0, so every row "
            f"gets the average effect.{hinge if planes.penalty.power == 1 else ''}"
        )
    elif planes.solution.gap > _GAP_TO_WARN_OF:
        warn(
            f"The SVM for treatment {treatment!r} did not converge: its objective may be {planes.solution.gap:.1%} "
            "above the least. Lower C1, or use standardize=True."
        )


@dataclass(frozen=True, eq=False)
class SharePath:
    """`table` has a row for each treatment and ratio: the three shares, and whether the SVM collapsed."""

    table: pd.DataFrame

    def to_frame(self) -> pd.DataFrame:
        return self.table.copy()

    def __repr__(self) -> str:
        return str(self.table.to_string(index=False, float_format="{:.3f}".format))

    def plot(self, ax: "Axes | None" = None, *, treatment: Label | None = None) -> "Axes":
        """Draw the three shares against C2/C1, for the named treatment or else the first."""
        labels = self.table["treatment"].unique().tolist()
        label = labels[0] if treatment is None else find_label(treatment, labels)
        if label is None:
            raise InputError(f"There is no treatment {treatment!r}. Use one of {quoted(labels)}.")
        rows = self.table[self.table["treatment"] == label]
        title = str(label) if len(labels) > 1 else ""
        ax = prepare_axes(ax, xlabel="C2 / C1", ylabel="Share of rows", title=title)
        for region, (colour, marker) in zip(REGIONS, _STYLES, strict=True):
            ax.plot(rows["ratio"], rows[region], color=colour, marker=marker, markersize=4, label=region)
        ax.set_ylim(-0.02, 1.02)
        show_percent(ax.yaxis)
        add_legend(ax)
        return ax
