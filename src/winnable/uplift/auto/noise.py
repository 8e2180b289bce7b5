"""How noisy each row's outcome is, so that quiet rows can count for more."""

import numpy as np

from winnable.arrays import Floats
from winnable.data.experiment import Experiment
from winnable.engine.losses import Objective, inverse_link, variance_at
from winnable.uplift.outcome_model import OutcomeModel
from winnable.uplift.regression.additive import fit_additive
from winnable.uplift.regression.rows import FoldedRows

_KEPT_QUANTILE = 0.995
# Weights of exactly 1 / variance would let the quietest rows speak for everyone.
_VARIANCE_FLOOR = 0.25


def precision_of(variance: Floats, typical: float | None = None) -> Floats:
    return np.asarray(1 / (variance / (typical or variance.mean()) + _VARIANCE_FLOOR))


def relative_variance(experiment: Experiment, rows: FoldedRows, outcomes: OutcomeModel) -> Floats:
    """The cross-fitted variance of the outcome, up to a factor. It never depends on the arm that a row got."""
    loss = outcomes.scale.loss
    variance: Floats = variance_at(loss, outcomes.held_out) @ experiment.arm_shares()
    if loss != "logistic":
        squares = (experiment.y - outcomes.held_out[np.arange(len(rows)), experiment.arm]) ** 2
        squares = np.minimum(squares, variance * np.quantile(squares / variance, _KEPT_QUANTILE))
        if squares.any():
            offset = np.log(variance / variance.mean())
            objective = Objective.of("poisson", squares / squares.mean(), experiment.weight, offset=offset)
            (additive,) = fit_additive(rows, objective)
            variance = inverse_link("poisson", offset + rows.held_out(additive.scores(rows.binned.X_binned)))
    return np.asarray(variance)
