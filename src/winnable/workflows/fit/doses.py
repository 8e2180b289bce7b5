"""The average effect as a smooth curve in the dose, from each level's own estimate."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from winnable.arrays import Floats
from winnable.data.arms import Arms
from winnable.data.doses import Doses
from winnable.evaluation.estimate import Estimate, critical_value
from winnable.uplift.auto.pooling import Pooling


@dataclass(frozen=True, eq=False)
class DoseResponse:
    """The posterior of the levels' effects, under a Gaussian process over the dose."""

    doses: Doses
    levels: Floats
    effects: Floats
    covariance: Floats
    dof: float

    @classmethod
    def of(cls, arms: Arms, estimates: Sequence[Estimate], rows_by_arm: Floats) -> "DoseResponse | None":
        """None unless the arms are doses, and every level's effect has an interval."""
        if arms.doses is None or not all(one.dof > 0 and one.variance > 0 for one in estimates):
            return None
        values, errors = np.array([(one.value, one.standard_error) for one in estimates]).T
        # Every estimate has the control's noise in it, in a share that goes by the arms' sizes.
        shared = errors * np.sqrt(rows_by_arm[1:] / (rows_by_arm[1:] + rows_by_arm[0]))
        covariance = np.outer(shared, shared) + np.diag(errors**2 - shared**2)
        effects, covariance = Pooling.of(arms, np.eye(len(values))).averages(values, covariance)
        levels = np.array(arms.treatments, dtype=np.float64)
        return cls(arms.doses, levels, effects, covariance, min(one.dof for one in estimates))

    def at(self, doses: Floats, level: float = 0.95) -> tuple[Floats, Floats, Floats]:
        """The effect at each dose, and the ends of its pointwise band."""
        weights = self.doses.interpolation(doses, self.levels)
        effects, variances = weights @ self.effects, np.sum(weights @ self.covariance * weights, axis=1)
        margin = critical_value(level, self.dof) * np.sqrt(np.maximum(variances, 0.0))
        return effects, effects - margin, effects + margin

    def expected_effects(self) -> Floats:
        """Shrunk towards 0 by one factor, as a single effect is, so that the curve keeps its shape."""
        noise, size = np.trace(self.covariance), self.effects @ self.effects
        return np.asarray(self.effects * size / (size + noise))
