"""Row-level arithmetic for comparing a treatment with the control."""

import numpy as np

from winnable.arrays import Floats
from winnable.data.experiment import Experiment


def inverse_chance_weights(experiment: Experiment) -> Floats:
    """Each row's weight over its chance of the arm that it got, so that every arm stands for all rows."""
    return np.asarray(experiment.balancing_weights() / experiment.arm_shares()[experiment.arm])


def arm_means(experiment: Experiment) -> Floats:
    """What the mean outcome would be with every row in each arm."""
    weight = experiment.balancing_weights()
    return np.asarray(np.bincount(experiment.arm, weight * experiment.y) / np.bincount(experiment.arm, weight))


def midpoint_of_arms(experiment: Experiment, treatment: int) -> float:
    return float(arm_means(experiment)[[0, treatment]].mean())


def doubly_robust_uplift(experiment: Experiment, expected: Floats, treatment: int) -> Floats:
    """A value a row whose mean, among any rows picked by their features, is their uplift.

    `expected` is the outcome that is predicted under each arm, as (arms,) or as out-of-fold (rows, arms).
    """
    chances = experiment.chances()

    def outcome_under(arm: int) -> Floats:
        guess = expected[..., arm]
        return np.asarray(guess + (experiment.arm == arm) * (experiment.y - guess) / chances[:, arm])

    return outcome_under(treatment) - outcome_under(0)
