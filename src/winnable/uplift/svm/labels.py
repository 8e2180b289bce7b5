"""An experiment becomes the signs z and the weights v of one treatment's SVM."""

import numpy as np

from winnable.arrays import Floats
from winnable.data.experiment import Experiment
from winnable.uplift.contrasts import inverse_chance_weights, midpoint_of_arms
from winnable.uplift.svm.problem import Problem


def pose_problem(experiment: Experiment, matrix: Floats, treatment: int, *, center: bool) -> Problem:
    """z = sign(psi) and v = |psi| / mean |psi|, for psi = (y - m) (t / q - (1 - t) / (1 - q)).

    With `center`, m is midway between the two arms' means. Without, it is 1/2 for a binary outcome, so that z is
    +1 for treated successes and control failures and v is N / (2 N_group), and it is 0 for an amount.
    """
    plain_origin = 0.5 if experiment.outcome.is_rate else 0.0
    origin = midpoint_of_arms(experiment, treatment) if center else plain_origin
    side = (experiment.arm == treatment).astype(np.int8) - (experiment.arm == 0)
    psi = (experiment.y - origin) * side * inverse_chance_weights(experiment)
    weight = np.abs(psi)
    if weight.any():
        weight *= experiment.weights().sum(where=side != 0) / weight.sum()
    return Problem(matrix, psi > 0, weight)
