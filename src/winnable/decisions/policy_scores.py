"""Doubly robust scores: for every row and arm, an unbiased guess at what the row would have brought in that arm."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from winnable.arrays import Array, Floats, Integers
from winnable.data.experiment import Experiment
from winnable.decisions.prices import Prices
from winnable.evaluation.contrast import LEAN_SHARE, UNSEEN_OUTCOMES, Contrast, Side
from winnable.evaluation.estimate import Estimate, estimate_from, pooled_dof
from winnable.nuisance.scores import predicted_in_population

# Given an arm's code, each row's chance of being put in that arm. A difference of two policies is one too.
Policy = Callable[[int], Array | float]


@dataclass(frozen=True, eq=False)
class _Arm:
    """`side.value` holds the residuals, whose weighted mean `offset` has been moved into the predictions."""

    side: Side
    offset: float
    dof: float


@dataclass(frozen=True)
class _Correction:
    """What one arm's residuals add to a policy's value. The moments are its error's, for residuals of size 1."""

    mean: float
    dof: float
    second_moment: float
    third_moment: float
    floor: float
    unmatched: float  # variance, where none of the rows chosen for the arm was in it


class ArmScores:
    """score = prediction + (outcome - prediction) / propensity for the arm that a row got, else its prediction.

    Each arm's inverse propensities are scaled to add up to the whole population. With `prices` the scores are
    money. Without `predictions`, which are (rows, arms) and cross-fitted, each arm's mean stands in.
    """

    def __init__(self, experiment: Experiment, predictions: Floats | None, prices: Prices | None) -> None:
        self._experiment, self._prices = experiment, prices
        shape = experiment.n_rows, experiment.n_arms
        self._predictions = np.broadcast_to(0.0, shape) if predictions is None else predictions
        self.weight = experiment.weights() / experiment.weights().sum()
        balanced = experiment.balancing_weights()
        self._arms = [self._arm(code, balanced) for code in range(experiment.n_arms)]
        # The size of one outcome that counts: a success, or a typical large amount.
        self.jump = Contrast.of(experiment, 1, predictions).jump
        residual = np.concatenate([arm.side.value for arm in self._arms])
        self._skew = float(residual**2 @ residual / (residual @ residual)) if residual.any() else 0.0

    def _arm(self, code: int, balanced: Floats) -> _Arm:
        experiment = self._experiment
        rows = np.flatnonzero(experiment.arm == code)
        share, unit = balanced[rows] / balanced[rows].sum(), None if experiment.unit is None else experiment.unit[rows]
        residual = experiment.y[rows] - self._predictions[rows, code]
        offset, by_unit = float(share @ residual), share if unit is None else np.bincount(unit, share)
        leverage = None if experiment.leverage is None else experiment.leverage[rows]
        dof = round(1 / float(by_unit @ by_unit) - 1, 9)
        return _Arm(Side(1.0, rows, residual - offset, share, unit, leverage), offset, dof)

    def predicted(self, code: int) -> Floats:
        """The outcome expected of each row in an arm."""
        return self._predictions[:, code] + np.float64(self._arms[code].offset)

    def worth(self, code: int) -> Floats:
        """What one unit of each row's outcome brings in an arm."""
        prices = self._prices
        if prices is None:
            return np.broadcast_to(1.0, len(self.weight))
        value = -prices.value if self._experiment.outcome.minimize else prices.value
        return value if not code or prices.conversion_cost is None else value - prices.conversion_cost[:, code - 1]

    def gain_of(self, choice: Integers) -> Floats:
        """Each row's score for its chosen arm, less its score for the control."""
        gain = np.zeros(len(choice))
        for code in np.union1d(0, np.flatnonzero(np.bincount(choice))):
            arm = self._arms[code]
            rows, score = arm.side.rows, self._expected(code)
            score[rows] += self.worth(code)[rows] * arm.side.value * arm.side.weight / self.weight[rows]
            gain += score * ((choice == code) - float(code == 0))
        return gain

    def estimate(self, policy: Policy, level: float) -> Estimate:
        """The mean score under a policy, with errors clustered by unit."""
        expected, influence, parts = np.zeros(len(self.weight)), np.zeros(len(self.weight)), []
        for code, arm in enumerate(self._arms):
            if np.any(chance := policy(code)):
                expected += chance * self._expected(code)
                influence[arm.side.rows], part = self._correction(arm, chance * self.worth(code))
                parts.append(part)
        if not parts:
            return Estimate(0.0, 0.0, level=level)
        mean, unit = float(self.weight @ expected), self._experiment.unit
        influence += self.weight * (expected - mean)
        noise = sum(part.second_moment for part in parts)
        dof = pooled_dof([part.dof for part in parts], [part.second_moment / noise if noise else 1 for part in parts])
        errors = influence if unit is None else np.bincount(unit, influence)
        if unit is not None:
            dof = min(dof, int(np.count_nonzero(np.bincount(unit))) - 1)
        return estimate_from(
            mean + sum(part.mean for part in parts),
            float(errors @ errors) + sum(part.unmatched for part in parts),
            dof,
            floor=sum(part.floor for part in parts),
            lean=LEAN_SHARE * self._skew * sum(part.third_moment for part in parts) / noise if noise else 0.0,
            level=level,
        )

    def _expected(self, code: int) -> Floats:
        expected = predicted_in_population(self._experiment, self.predicted(code)) * self.worth(code)
        return expected if not code or self._prices is None else expected - self._prices.cost[:, code - 1]

    def _correction(self, arm: _Arm, stake: Floats) -> tuple[Floats, _Correction]:
        """`stake` is what a unit of each row's outcome in the arm counts for. Gives the rows' errors too."""
        side, weight = arm.side, self.weight
        surprise = stake[side.rows] * side.value
        mean, one_row = float(side.weight @ surprise), float(side.weight @ side.weight)
        square, reach = float(weight @ stake**2), float(weight @ (stake != 0))
        correction = _Correction(
            mean=mean,
            dof=arm.dof,
            second_moment=square * one_row,
            third_moment=float(weight @ (stake**2 * stake)) * one_row**2,
            floor=UNSEEN_OUTCOMES * (self.jump * one_row) ** 2 * square / reach if reach else 0.0,
            unmatched=0.0 if stake[side.rows].any() else (self.jump * float(weight @ np.abs(stake))) ** 2,
        )
        return side.weight * side.inflation() * (surprise - mean), correction


def buyer_scores(predictions: Floats) -> Floats:
    """What a response model would rank by: the outcome expected of a row, whichever arm it is in."""
    return np.asarray(predictions.mean(axis=1))
