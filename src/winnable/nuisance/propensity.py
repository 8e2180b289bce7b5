"""Each row's probability of each arm: its stratum's shares, a cross-fitted model, or both."""

import numpy as np

from winnable import progress
from winnable.arrays import Floats, Integers
from winnable.data.experiment import Experiment
from winnable.engine.losses import Objective
from winnable.formula import Sum
from winnable.nuisance.cross_fitting import cross_fit_folded, fit_link, predictors_of
from winnable.nuisance.outcome_model import Scale
from winnable.nuisance.regression.rows import FoldedRows
from winnable.threads import map_in_threads

# A propensity is never taken to be below this share of its arm's, so that no one row decides a result.
_SMALLEST_RATIO = 0.02
_RAKING_ROUNDS = 30


def cross_fit_propensity(experiment: Experiment, seed: int, n_jobs: int | None) -> Floats:
    """As (rows, arms). Where no column predicts the arm, it is all but constant.

    With strata, `experiment.propensity` holds their shares, which the result keeps within each stratum.
    """
    with progress.task("Estimating propensities"):
        fitted = cross_fit_folded(experiment, fit_propensity, predictors_of(experiment), seed, n_jobs)
    propensity = as_propensity(fitted.astype(np.float64), experiment)
    return propensity if experiment.stratum is None else _rake(propensity, experiment, experiment.stratum)


def fit_propensity(experiment: Experiment, rows: FoldedRows, seed: int, n_jobs: int | None) -> tuple[Floats, list[Sum]]:
    """Each arm against the rest. Of two arms, the treatment says it all."""

    def fit_arm(arm: int) -> tuple[Floats, Sum]:
        objective = Objective.of("logistic", experiment.arm == arm, experiment.weight)
        return fit_link(rows, objective, Scale("logistic"), seed, n_jobs)

    arms = range(1, 2) if experiment.n_arms == 2 else range(experiment.n_arms)
    held_out, models = zip(*map_in_threads(fit_arm, arms, n_jobs), strict=True)
    return np.column_stack(held_out), list(models)


def as_propensity(predicted: Floats, experiment: Experiment) -> Floats:
    """From what the models of `fit_propensity` predict for the experiment's rows."""
    propensity = np.hstack([1 - predicted, predicted]) if predicted.shape[1] == 1 else predicted
    np.maximum(propensity, _SMALLEST_RATIO * experiment.arm_shares(), out=propensity)
    propensity /= propensity.sum(axis=1, keepdims=True)
    return propensity


def arm_totals(experiment: Experiment, stratum: Integers, weight: Floats | None) -> Floats:
    """As (strata, arms)."""
    cells = stratum * np.int64(experiment.n_arms) + experiment.arm
    totals = np.bincount(cells, weight, (int(stratum.max()) + 1) * experiment.n_arms)
    return np.asarray(totals.reshape(-1, experiment.n_arms), dtype=float)


def stratum_shares(experiment: Experiment, stratum: Integers) -> Floats:
    totals = arm_totals(experiment, stratum, experiment.weight)[stratum]
    return np.asarray(totals / totals.sum(axis=1, keepdims=True))


def stratum_leverage(experiment: Experiment, stratum: Integers) -> Floats:
    """The share of its stratum's weight that a row, or its unit, holds."""
    weight = own = experiment.weights()
    if experiment.unit is not None:
        cell = np.unique(stratum * np.int64(experiment.unit.max() + 1) + experiment.unit, return_inverse=True)[1]
        own = np.asarray(np.bincount(cell, weight)[cell], dtype=float)
    share = own / np.bincount(stratum, weight)[stratum]
    # A unit that is a whole stratum has the same total with or without the stratum's mean.
    return np.where(share < 1 - 1e-9, share, 0.0)


def _rake(propensity: Floats, experiment: Experiment, stratum: Integers) -> Floats:
    """Iterative proportional fitting: an intercept for each stratum and arm, with no shrinkage."""
    weight, wanted = experiment.weights(), arm_totals(experiment, stratum, experiment.weight)
    for _ in range(_RAKING_ROUNDS):
        expected = np.column_stack([np.bincount(stratum, weight * column) for column in propensity.T])
        propensity *= wanted[stratum] / expected[stratum]
        propensity /= propensity.sum(axis=1, keepdims=True)
    return as_propensity(propensity, experiment)
