"""Robinson's decomposition: outcome - its expectation = (treated - its chance) * uplift + noise."""

from dataclasses import dataclass

import numpy as np

from winnable.arrays import Floats, Integers
from winnable.data.experiment import Experiment
from winnable.engine.losses import Objective


@dataclass(frozen=True, eq=False)
class Residuals:
    """The rows of the control and of some treatments, as if no other arm existed."""

    rows: Integers
    outcome: Floats
    treatment: Floats
    weight: Floats

    @classmethod
    def of(cls, experiment: Experiment, arms: list[int], expected: Floats) -> "Residuals":
        """`expected` holds cross-fitted outcomes, as (rows, arms)."""
        members = [0, *arms]
        rows = np.flatnonzero(np.isin(experiment.arm, members))
        chances = experiment.chances()[rows][:, members]
        chances /= chances.sum(axis=1, keepdims=True)
        mean = (chances * expected[rows][:, members]).sum(axis=1)
        treatment = np.where(experiment.arm[rows] > 0, chances[:, 0], -chances[:, 1:].sum(axis=1))
        return cls(rows, experiment.y[rows] - mean, treatment, experiment.weights()[rows])

    @property
    def treated_chance(self) -> Floats:
        return np.asarray((self.treatment > 0) - self.treatment)

    def r_loss(self) -> Objective:
        return Objective.of("squared", self.outcome, self.weight, multiplier=self.treatment)
