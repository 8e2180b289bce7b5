"""Newton's method on the d + 2 primal unknowns (w, b1, b2).

    min |w|^2 / 2 + sum over rows i and planes j of c_ij max(0, 1 - z_i (w.x_i - b_j))^p

The squared hinge is piecewise quadratic, so a few steps solve it exactly. The hinge is smoothed over a width
that shrinks tenfold a stage, until the duality gap proves that the unsmoothed problem is solved.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve, pinvh
from scipy.optimize import brentq

from winnable.arrays import Floats
from winnable.threads import row_blocks, stop_if_abandoned
from winnable.uplift.svm.problem import Penalty, Problem

# As a share of the objective. The error in w goes as its square root, so w is right to about four digits.
GAP_TOLERANCE = 1e-8
# The last width is far enough below the tolerance that smoothing cannot hold the gap open.
_SMOOTHING_WIDTHS = 10.0 ** -np.arange(11)
# Only a guard against a loop without end: Newton's method settles long before.
_MAX_STEPS = 200
# As a share of the total cost, a smaller Newton decrement is rounding.
_DECREMENT_TOLERANCE = 1e-14
# A full step that leaves this share of the slope is taken without a line search, which costs passes over the rows.
_NEARLY_EXACT_STEP = 0.01


@dataclass(frozen=True, eq=False)
class Solution:
    """`unknowns` is (w, b1, b2). `gap` bounds how far `objective` is above the least, as a share of it."""

    unknowns: Floats
    scores: Floats
    objective: float
    gap: float
    collapsed: bool

    @property
    def w(self) -> Floats:
        return self.unknowns[:-2]


def solve(problem: Problem, penalty: Penalty, start: Floats | None = None) -> Solution:
    """Where no direction beats w = 0, the solution is exactly that, and is marked as collapsed."""
    flat = _flat_solution(problem, penalty)
    if not problem.has_both_classes:
        return flat
    newton = _Newton(problem, penalty, flat.unknowns if start is None else start)
    objective, bound = newton.minimize_squared_hinge() if penalty.power == 2 else newton.minimize_hinge()
    if flat.objective - objective <= GAP_TOLERANCE * objective:
        return flat
    return Solution(newton.unknowns, newton.scores, objective, 1 - bound / objective, collapsed=False)


def _flat_solution(problem: Problem, penalty: Penalty) -> Solution:
    unknowns, objective = np.zeros(problem.width + 2), 0.0
    masses = np.bincount(problem.is_positive, problem.weight, minlength=2)[::-1]
    for plane, costs in enumerate(penalty.by_plane):
        positive, negative = masses * costs
        if not masses.any():
            b = 1.0 if plane == 0 else -1.0
        elif penalty.power == 1:
            b = np.sign(negative - positive)
        else:
            b = (negative - positive) / (negative + positive)
        unknowns[plane - 2] = b
        objective += positive * (1 + b) ** penalty.power + negative * (1 - b) ** penalty.power
    return Solution(unknowns, np.broadcast_to(0.0, len(problem.matrix)), float(objective), 0.0, collapsed=True)


class _Newton:
    """The solver's state. Row terms are made a block at a time, so that few n-long arrays are held."""

    def __init__(self, problem: Problem, penalty: Penalty, start: Floats) -> None:
        self.problem, self.penalty = problem, penalty
        self.width = 1.0
        self._move_to(start)

    def minimize_squared_hinge(self) -> tuple[float, float]:
        """The objective that was reached, and a lower bound on the least."""
        left_to_gain = self._descend()
        objective = self._objective()
        return objective, objective - left_to_gain

    def minimize_hinge(self) -> tuple[float, float]:
        bound, earlier = 0.0, None
        for self.width in _SMOOTHING_WIDTHS:
            latest = self.unknowns
            if earlier is not None:
                # The smoothed solution is piecewise linear in the width, so the last two predict the next.
                self._move_to(latest + (latest - earlier) / 10)
            earlier = latest if self.width < 1 else None
            self._descend()
            objective, bound = self._objective(), max(bound, self._hinge_dual())
            if objective - bound <= GAP_TOLERANCE * objective:
                break
        return objective, bound

    def _move_to(self, unknowns: Floats) -> None:
        self.unknowns, self.scores = unknowns, self.problem.scores(unknowns[:-2])

    def _descend(self) -> float:
        """Step until the Newton decrement, which is returned, is lost in rounding."""
        scale = self.penalty.c1 * self.problem.weight.sum()
        for _ in range(_MAX_STEPS):
            stop_if_abandoned()
            gradient = self._gradient()
            direction = -_solve_symmetric(self._hessian(), gradient)
            decrement = float(-gradient @ direction)
            if decrement <= _DECREMENT_TOLERANCE * scale * self.width:
                break
            change = self.problem.scores(direction[:-2])
            length = self._step_length(direction, change, decrement)
            self.unknowns = self.unknowns + length * direction
            self.scores += length * change
            if length * decrement <= _DECREMENT_TOLERANCE * scale * self.width:
                break
        return decrement

    def _terms(self, rows: slice, scores: Floats, thresholds: Floats) -> Iterator[tuple[Floats, Floats]]:
        """For each plane, the rows' costs c, signed by z, and their slacks 1 - z (w.x - b)."""
        z = self.problem.is_positive[rows] * 2.0 - 1.0
        for (positive, negative), b in zip(self.penalty.by_plane, thresholds, strict=True):
            signed_cost = z * ((positive + negative) / 2) + (positive - negative) / 2
            yield signed_cost * self.problem.weight[rows], 1 - z * (scores - b)

    def _duals(self, rows: slice, scores: Floats, thresholds: Floats) -> list[Floats]:
        """For each plane, z times the loss's slope in the slack: the dual's z alpha."""
        terms = self._terms(rows, scores, thresholds)
        if self.penalty.power == 2:
            return [2 * cost * np.maximum(slack, 0) for cost, slack in terms]
        return [cost * np.clip(slack / self.width, 0, 1) for cost, slack in terms]

    @property
    def _term_blocks(self) -> list[slice]:
        return row_blocks(len(self.scores), 16_384)

    def _gradient(self) -> Floats:
        gradient = np.concatenate([self.unknowns[:-2], [0.0, 0.0]])
        dual = np.empty(len(self.scores))
        for rows in self._term_blocks:
            upper, lower = self._duals(rows, self.scores[rows], self.unknowns[-2:])
            dual[rows] = upper + lower
            gradient[-2:] += upper.sum(), lower.sum()
        gradient[:-2] -= self.problem.weighted_sum(dual)
        return gradient

    def _hessian(self) -> Floats:
        d, squared = self.problem.width, self.penalty.power == 2
        curved = np.empty((2, len(self.scores)), dtype=bool)
        for rows in self._term_blocks:
            for plane, (_, slack) in enumerate(self._terms(rows, self.scores[rows], self.unknowns[-2:])):
                curved[plane, rows] = slack > 0 if squared else (slack >= 0) & (slack <= self.width)
        hessian = np.diag(np.concatenate([np.ones(d), [0.0, 0.0]]))
        for plane, costs in enumerate(self.penalty.by_plane):
            own = np.ix_(*[[*range(d), d + plane]] * 2)
            for is_positive, cost in zip((True, False), costs, strict=True):
                curvature = 2 * cost if squared else cost / self.width
                hessian[own] += curvature * self.problem.class_gram(is_positive, curved[plane])
            # A plane with no row on its margin has no curvature. The line search then sets how far it moves.
            hessian[d + plane, d + plane] = hessian[d + plane, d + plane] or 1.0
        return hessian

    def _step_length(self, direction: Floats, change: Floats, decrement: float) -> float:
        """The root of the objective's slope along `direction`, which changes the scores by `change`."""

        def slope(length: float) -> float:
            at = self.unknowns + length * direction
            total = at[:-2] @ direction[:-2]
            for rows in self._term_blocks:
                duals = self._duals(rows, self.scores[rows] + length * change[rows], at[-2:])
                total -= sum(dual @ (change[rows] - shift) for dual, shift in zip(duals, direction[-2:], strict=True))
            return float(total)

        low, high, at_high = 0.0, 1.0, slope(1.0)
        if abs(at_high) <= _NEARLY_EXACT_STEP * decrement:
            return 1.0
        while at_high < 0 and high < 1e12:
            low, high, at_high = high, 4 * high, slope(4 * high)
        if at_high < 0 or slope(low) >= 0:
            return low
        return float(brentq(slope, low, high, xtol=1e-15, rtol=1e-4, disp=False))

    def _objective(self) -> float:
        total = self.unknowns[:-2] @ self.unknowns[:-2] / 2
        for rows in self._term_blocks:
            for cost, slack in self._terms(rows, self.scores[rows], self.unknowns[-2:]):
                total += np.abs(cost) @ np.maximum(slack, 0) ** self.penalty.power
        return float(total)

    def _hinge_dual(self) -> float:
        """sum alpha - |sum z alpha x|^2 / 2, once each plane's heavier side is scaled to make sum z alpha = 0."""
        total, combined = 0.0, np.zeros(len(self.scores))
        for dual in self._duals(slice(None), self.scores, self.unknowns[-2:]):
            masses = np.bincount(self.problem.is_positive, np.abs(dual), minlength=2)
            if masses.all():
                combined += dual * (masses.min() / masses)[self.problem.is_positive.view(np.uint8)]
                total += 2 * masses.min()
        w = self.problem.weighted_sum(combined)
        return float(total - w @ w / 2)


def _solve_symmetric(hessian: Floats, gradient: Floats) -> Floats:
    unit = 1 / np.sqrt(np.abs(np.diag(hessian)))
    balanced = hessian * unit * unit[:, None]
    try:
        return np.asarray(unit * cho_solve(cho_factor(balanced), unit * gradient))
    except LinAlgError:
        # Huge curvature along some columns can round the ridge away, and leave collinear ones singular.
        return np.asarray(unit * (pinvh(balanced) @ (unit * gradient)))
