"""EM iterations, with Anderson acceleration, from several starts."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from winnable.arrays import Floats
from winnable.progress import task
from winnable.threads import stop_if_abandoned

# From packed parameters to the objective there, and the parameters after one EM step.
Step = Callable[[Floats], tuple[float, Floats]]

_SCREENING_TOLERANCE = 1e-3
_SCREENING_ITERATIONS = 50
_MEMORY = 9
_LONGEST_LEAP = 4.0
_HALVINGS = 12


@dataclass(frozen=True)
class Stopping:
    """EM has converged when a step moves no packed parameter by more than `tolerance`.

    `slack` is the relative error in the objective, so a smaller fall is no reason to refuse a step.
    """

    tolerance: float
    max_iter: int
    slack: float


@dataclass(frozen=True, eq=False)
class Climb:
    packed: Floats
    trace: list[float]
    converged: bool


def best_climb(step: Step, starts: Sequence[Floats], stopping: Stopping, screen: Step | None = None) -> Climb:
    """Climb most of the way from every start, then all the way from the best. `screen` is a cheaper `step`."""
    rough = Stopping(_SCREENING_TOLERANCE, min(_SCREENING_ITERATIONS, stopping.max_iter // 2), stopping.slack)
    with task("Fitting by EM", len(starts) + 1) as advance:
        climbs = []
        for start in starts:
            climbs.append(climb(screen or step, start, rough))
            advance(1)
        # Rounded, so that the last digits of the sums cannot change which start is followed.
        best = max(climbs, key=lambda found: round(found.trace[-1], 3))
        before = [] if screen else best.trace[:-1]
        rest = Stopping(stopping.tolerance, stopping.max_iter - len(before), stopping.slack)
        final = climb(step, best.packed, rest)
        advance(1)
    return Climb(final.packed, before + final.trace, final.converged)


def climb(step: Step, start: Floats, stopping: Stopping) -> Climb:
    """Leap to where the last few EM steps point, and fall back on a plain step if the objective is lower there."""
    point = start
    value, proposal = step(point)
    trace, reach = [value], _LONGEST_LEAP
    history: deque[tuple[Floats, Floats]] = deque(maxlen=_MEMORY)
    while (moved := np.abs(proposal - point).max(initial=0)) > stopping.tolerance and len(trace) <= stopping.max_iter:
        stop_if_abandoned()
        lowest = value - stopping.slack * (abs(value) + 1)
        history.append((proposal, proposal - point))
        landing = None
        if length := np.abs(leap := _leap(history)).max():
            landing = _land(step, proposal + leap * min(1, reach / length), lowest)
            length = min(length, reach)
            reach = min(max(reach, 2 * length), _LONGEST_LEAP) if landing else length / 4
        point, value, proposal = landing or _ascend(step, point, proposal, lowest)
        trace.append(value)
    return Climb(point, trace, bool(moved <= stopping.tolerance))


def _leap(history: Sequence[tuple[Floats, Floats]]) -> Floats:
    """From the last proposal to the mix of proposals whose steps most nearly cancel."""
    proposals, moves = (np.array(column) for column in zip(*history, strict=True))
    if len(history) == 1:
        return np.zeros_like(moves[0])
    leap = -np.linalg.lstsq(np.diff(moves, axis=0).T, moves[-1], rcond=1e-8)[0] @ np.diff(proposals, axis=0)
    # Where the steps are growing, they cancel at the saddle that EM is leaving, so go the other way.
    backwards = leap @ moves[-1] < 0 and np.linalg.norm(leap) > np.linalg.norm(moves[-1])
    return -leap if backwards else leap


def _ascend(step: Step, point: Floats, proposal: Floats, lowest: float) -> tuple[Floats, float, Floats]:
    """An M-step by Newton's method can overshoot, so go back towards `point` until the objective holds."""
    for _ in range(_HALVINGS):
        value, onward = step(proposal)
        if value >= lowest:
            return proposal, value, onward
        proposal = (point + proposal) / 2
    return proposal, *step(proposal)


def _land(step: Step, point: Floats, lowest: float) -> tuple[Floats, float, Floats] | None:
    """None if the objective is too low at `point`, or the numbers break down there."""
    try:
        with np.errstate(all="ignore"):
            value, onward = step(point)
    except np.linalg.LinAlgError:
        return None
    return (point, value, onward) if value >= lowest and np.isfinite(onward).all() else None
