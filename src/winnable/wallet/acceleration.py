"""EM iterations, accelerated by SQUAREM (Varadhan and Roland, 2008), from several starts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from winnable.arrays import Floats
from winnable.progress import task
from winnable.threads import stop_if_abandoned

# From packed parameters to the objective there, and the parameters after one EM step.
Step = Callable[[Floats], tuple[float, Floats]]

_SCREENING_TOLERANCE = 1e-3
_SCREENING_CYCLES = 25
_HALVINGS = 12


@dataclass(frozen=True)
class Stopping:
    """EM has converged when a step moves no packed parameter by more than `tolerance`.

    `slack` is the relative error in the objective, so a smaller fall is no reason to refuse a step.
    """

    tolerance: float
    max_cycles: int
    slack: float


@dataclass(frozen=True, eq=False)
class Climb:
    packed: Floats
    trace: list[float]
    converged: bool


def best_climb(step: Step, starts: Sequence[Floats], stopping: Stopping, screen: Step | None = None) -> Climb:
    """Climb most of the way from every start, then all the way from the best. `screen` is a cheaper `step`."""
    rough = Stopping(_SCREENING_TOLERANCE, min(_SCREENING_CYCLES, stopping.max_cycles // 2), stopping.slack)
    with task("Fitting by EM", len(starts) + 1) as advance:
        climbs = []
        for start in starts:
            climbs.append(climb(screen or step, start, rough))
            advance(1)
        # Rounded, so that the last digits of the sums cannot change which start is followed.
        best = max(climbs, key=lambda found: round(found.trace[-1], 3))
        before = [] if screen else best.trace[:-1]
        rest = Stopping(stopping.tolerance, stopping.max_cycles - len(before), stopping.slack)
        final = climb(step, best.packed, rest)
        advance(1)
    return Climb(final.packed, before + final.trace, final.converged)


def climb(step: Step, start: Floats, stopping: Stopping) -> Climb:
    """Each cycle takes two EM steps, leaps along their path, and keeps the leap unless the objective has fallen."""
    point = start
    value, proposal = step(point)
    trace = [value]
    longest_leap = 4.0
    while (moved := np.abs(proposal - point).max(initial=0)) > stopping.tolerance and len(trace) <= stopping.max_cycles:
        stop_if_abandoned()
        slack = stopping.slack * (abs(value) + 1)
        first, value, second = _ascend(step, point, proposal, value - slack)
        change, bend = first - point, second - 2 * first + point
        leap = float(np.clip(np.linalg.norm(change) / max(np.linalg.norm(bend), 1e-300), 1, longest_leap))
        landing, landed_value, onward = _land(step, point + 2 * leap * change + leap**2 * bend)
        if landed_value >= value - slack:
            point, value, proposal = landing, landed_value, onward
            longest_leap *= 4 if leap == longest_leap else 1
        else:
            point, proposal = first, second
            longest_leap = max(1.0, leap / 4)
        trace.append(value)
    return Climb(point, trace, bool(moved <= stopping.tolerance))


def _ascend(step: Step, point: Floats, proposal: Floats, lowest: float) -> tuple[Floats, float, Floats]:
    """An M-step by Newton's method can overshoot, so go back towards `point` until the objective holds."""
    for _ in range(_HALVINGS):
        value, onward = step(proposal)
        if value >= lowest:
            return proposal, value, onward
        proposal = (point + proposal) / 2
    return proposal, *step(proposal)


def _land(step: Step, leap: Floats) -> tuple[Floats, float, Floats]:
    """One EM step steadies a leap. A leap to where the numbers break down is simply refused."""
    try:
        with np.errstate(all="ignore"):
            _, landing = step(leap)
            value, onward = step(landing)
    except np.linalg.LinAlgError:
        return leap, -np.inf, leap
    return landing, value if np.isfinite(onward).all() else -np.inf, onward
