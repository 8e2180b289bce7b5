"""Doubly robust scores (augmented inverse probability weighting), their weights, and Robinson's residuals.

    G_i(a) = m_a(x_i) + 1{A_i = a} (y_i - m_a(x_i)) / e_a(x_i)

m is the cross-fitted outcome and e the propensity. A missing or censored y has been completed in the same way.
"""

from dataclasses import dataclass, replace

import numpy as np

from winnable.arrays import Floats, Integers
from winnable.data.experiment import Experiment
from winnable.nuisance.outcomes import own_arm


def inverse_propensity_weights(experiment: Experiment) -> Floats:
    """Each row's weight over its probability of the arm that it got, so that every arm stands for all rows."""
    return np.asarray(experiment.balancing_weights() / experiment.arm_shares()[experiment.arm])


def arm_means(experiment: Experiment) -> Floats:
    """What the mean outcome would be with every row in each arm."""
    weight = experiment.balancing_weights()
    return np.asarray(np.bincount(experiment.arm, weight * experiment.y) / np.bincount(experiment.arm, weight))


def midpoint_of_arms(experiment: Experiment, treatment: int) -> float:
    return float(arm_means(experiment)[[0, treatment]].mean())


def arm_scores(experiment: Experiment, expected: Floats, arm: int) -> Floats:
    """G(arm) for each row. `expected` is the outcome predicted under each arm, as (arms,) or held-out (rows, arms).

    The arm's inverse propensities are scaled to add up to the whole population (Hajek's normalization).
    """
    predicted = np.broadcast_to(expected[..., arm], experiment.n_rows)
    scores, rows = predicted_in_population(experiment, predicted), np.flatnonzero(experiment.arm == arm)
    if len(rows):
        weight = None if experiment.weight is None else experiment.weight[rows]
        inverse = (
            np.broadcast_to(1.0, len(rows)) if experiment.propensity is None else 1 / experiment.propensity[rows, arm]
        )
        whole = experiment.n_rows if experiment.weight is None else experiment.weight.sum()
        total = inverse.sum() if weight is None else weight @ inverse
        scores[rows] += (experiment.y[rows] - predicted[rows]) * (inverse * (whole / total))
    return scores


def doubly_robust_uplift(experiment: Experiment, expected: Floats, treatment: int) -> Floats:
    """A value a row whose mean, among any rows picked by their features, is their uplift."""
    scores = arm_scores(experiment, expected, treatment)
    scores -= arm_scores(experiment, expected, 0)
    return scores


def predicted_in_population(experiment: Experiment, predicted: Floats) -> Floats:
    """A copy whose weighted mean is over the population's own rows, and so does not rest on the propensity."""
    if experiment.tilt is None or not experiment.tilt.any():
        return predicted.astype(np.float64)
    tilt = experiment.tilt / np.average(experiment.tilt, weights=experiment.weight)
    mean = np.average(tilt * predicted, weights=experiment.weight)
    return np.asarray(mean + tilt * (predicted - mean))


def overlap_weights(propensity: Floats) -> Floats:
    """How much each row can say about the arms' differences: e(1 - e), for two (Li, Morgan and Zaslavsky 2018)."""
    return np.asarray(1 / np.sum(1 / propensity, axis=1))


def population_share(experiment: Experiment) -> Floats:
    """How much each row counts in the experiment's population."""
    if experiment.population == "all" or experiment.propensity is None:
        return np.broadcast_to(1.0, experiment.n_rows)
    if experiment.population == "treated":
        return np.asarray(1 - experiment.propensity[:, 0])
    return overlap_weights(experiment.propensity)


def weigh_population(experiment: Experiment) -> Experiment:
    """With weights under which the rows stand for the treated, or for the overlap population, if one was asked for."""
    if experiment.population == "all" or experiment.propensity is None or experiment.tilt is not None:
        return experiment
    share = population_share(experiment)
    # Given the columns, each tilt averages to 1. These are the ones under which errors in the propensity cancel.
    if experiment.population == "treated":
        tilt = (experiment.arm > 0) / share
    else:
        tilt = share / own_arm(experiment.propensity, experiment.arm) ** 2
    return replace(experiment, weight=experiment.weights() * share, tilt=tilt)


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

    def less(self, uplift: Floats | float) -> "Residuals":
        """What is left to explain once `uplift` is taken as known."""
        return replace(self, outcome=self.outcome - self.treatment * uplift)
