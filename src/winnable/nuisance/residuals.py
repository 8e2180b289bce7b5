"""Robinson's decomposition: outcome - its expectation = (treated - its chance) * uplift + noise."""

from dataclasses import dataclass, replace

import numpy as np

from winnable.arrays import Floats, Integers
from winnable.data.experiment import Experiment
from winnable.engine.losses import Objective


@dataclass(frozen=True, eq=False)
class Residuals:
    """The rows of the control and of one treatment, as if no other arm existed."""

    rows: Integers
    outcome: Floats
    treatment: Floats
    weight: Floats

    @classmethod
    def of(cls, experiment: Experiment, arm: int, expected: Floats) -> "Residuals":
        """`expected` holds cross-fitted outcomes, as (rows, arms)."""
        rows = np.flatnonzero((experiment.arm == 0) | (experiment.arm == arm))
        chances = experiment.chances()
        control, treated = chances[rows, 0], chances[rows, arm]
        control, treated = control / (control + treated), treated / (control + treated)
        mean = control * expected[rows, 0] + treated * expected[rows, arm]
        treatment = np.where(experiment.arm[rows] > 0, control, -treated)
        return cls(rows, experiment.y[rows] - mean, treatment, experiment.weights()[rows])

    @property
    def treated_chance(self) -> Floats:
        return np.asarray((self.treatment > 0) - self.treatment)

    def r_loss(self, precision: Floats | float = 1.0) -> Objective:
        return Objective.of("squared", self.outcome, self.weight * precision, multiplier=self.treatment)

    def constant_uplift(self) -> float:
        lever = self.weight * self.treatment
        return float(lever @ self.outcome / (lever @ self.treatment))

    def less(self, uplift: Floats | float) -> "Residuals":
        """What is left to explain once `uplift` is taken as known."""
        return replace(self, outcome=self.outcome - self.treatment * uplift)
