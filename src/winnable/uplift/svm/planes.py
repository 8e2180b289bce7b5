"""The two planes: for a given C2, or for the C2 that leaves a wanted share of rows neutral."""

from dataclasses import dataclass, replace

import numpy as np

from winnable.arrays import Floats, Integers
from winnable.uplift.svm.problem import Penalty, Problem
from winnable.uplift.svm.solver import Solution, solve
from winnable.uplift.svm.thresholds import ThresholdFinder, first_true

SHARE_TOLERANCE = 0.005
_MAX_ROUNDS = 16
# The search runs over the band (C2 - C1) / (C2 + C1), which goes from 0 to 1. This end is C2/C1 = 10,000.
_WIDEST_BAND = 0.9998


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
