"""All the nuisance models of one job, fitted once. Every effect, curve and policy value is computed from them."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp

from winnable.arrays import Array, Floats
from winnable.data.experiment import Experiment
from winnable.data.folds import kept_together
from winnable.data.outcomes import Outcome
from winnable.nuisance.censoring import complete_censored
from winnable.nuisance.cross_fitting import calibration_cells, cross_fit_mean
from winnable.nuisance.outcome_model import Scale
from winnable.nuisance.outcomes import adjust_outcomes, can_predict_outcomes, cross_fit_outcomes, own_arm
from winnable.nuisance.scores import arm_means, weigh_population
from winnable.parameters import child_seeds

# A row's probability of being seen is never taken to be below this share of its arm's.
_LEAST_RESPONSE = 0.05
# Weights move by at most this factor, in logs, for each standard deviation of the predicted outcome.
_LARGEST_TILT = 1.0


@dataclass(frozen=True, eq=False)
class Nuisances:
    """`experiment` has the population's weights, and its missing or censored outcomes are completed."""

    experiment: Experiment
    outcomes: Floats | None  # (rows, arms), held out; None where there is nothing to predict them from
    response: Floats | None  # the probability that each row's outcome is seen, where some are missing
    training: Experiment  # the same rows for an uplift model, in which those with a missing outcome have weight 0

    @property
    def by_arm(self) -> Floats:
        """`outcomes`, or each arm's mean where there are none."""
        shape = self.experiment.n_rows, self.experiment.n_arms
        return np.broadcast_to(arm_means(self.experiment), shape) if self.outcomes is None else self.outcomes

    def training_rows(self, rows: Array | slice = slice(None)) -> Experiment:
        taken = self.training if isinstance(rows, slice) and rows == slice(None) else self.training.take(rows)
        return taken if self.response is None else taken.keep(taken.weights() > 0)


def fit_nuisances(experiment: Experiment, seed: int, n_jobs: int | None, baseline: Floats | None = None) -> Nuisances:
    """The experiment's propensities have been settled. `baseline` is a user's own held-out (rows, arms) prediction."""
    # Small strata get no level of their own. It cancels within each, and errors that are clustered by them show that.
    experiment = replace(experiment, unit=kept_together(experiment))
    censoring_seed, outcome_seed, stacking_seed, response_seed = child_seeds(seed, 4)
    if experiment.censored is not None:
        experiment = replace(experiment, y=complete_censored(experiment, experiment.censored, censoring_seed, n_jobs))
    predictions = [] if baseline is None else [baseline]
    if can_predict_outcomes(experiment):
        predictions.append(cross_fit_outcomes(experiment, outcome_seed, n_jobs))
    seen, weighted = ~np.isnan(experiment.y), weigh_population(experiment)
    is_adjusted = bool(predictions) or experiment.stratum is not None
    if seen.all():
        outcomes = adjust_outcomes(weighted, predictions, stacking_seed) if is_adjusted else None
        return Nuisances(weighted, outcomes, None, _for_learning(weighted, outcomes))
    outcomes = adjust_outcomes(weighted, predictions, stacking_seed)
    response, expected = _response(experiment, response_seed, n_jobs), own_arm(outcomes, experiment.arm)
    y = np.where(seen, experiment.y, expected)
    training = _for_learning(replace(weighted, y=y, weight=weighted.weights() * seen / response), outcomes, weighted)
    completed = replace(weighted, y=expected + (y - expected) / response)
    return Nuisances(completed, outcomes if is_adjusted else None, response, training)


def fit_other_outcome(experiment: Experiment, outcome: Outcome, y: Floats, seed: int, n_jobs: int | None) -> Nuisances:
    """For something else that was measured on the same rows, under the same design."""
    return fit_nuisances(replace(experiment, outcome=outcome, y=y, y_class=None, censored=None), seed, n_jobs)


def training_rows(experiment: Experiment, seed: int, n_jobs: int | None) -> Experiment:
    """What an uplift model learns from. It fits only the nuisance models that this needs."""
    if experiment.covariates is not None:
        return fit_nuisances(experiment, seed, n_jobs).training_rows()
    return _for_learning(weigh_population(experiment), None)


def _for_learning(experiment: Experiment, outcomes: Floats | None, whole: Experiment | None = None) -> Experiment:
    """An uplift model sees neither strata nor covariates, so weights make the arms alike in them.

    `whole` has the population's weights, where those of `experiment` allow for missing outcomes.
    """
    plain = replace(experiment, covariates=None, censored=None, stratum=None, strata_names=(), leverage=None, tilt=None)
    plain = replace(plain, population="all")
    if experiment.covariates is None and (experiment.stratum is None or experiment.propensity is None):
        return plain
    weight = experiment.balancing_weights().copy()
    if experiment.covariates is not None and outcomes is not None:
        whole = experiment if whole is None else whole
        population = whole.weights() if whole.tilt is None else whole.weights() * whole.tilt
        for arm in range(experiment.n_arms):
            rows = np.flatnonzero((experiment.arm == arm) & (weight > 0))
            weight[rows] = _balanced(
                weight[rows], outcomes[rows, arm] - np.average(outcomes[:, arm], weights=population)
            )
    return replace(plain, weight=weight, propensity=None)


def _balanced(weight: Floats, gap: Floats) -> Floats:
    """Entropy balancing (Hainmueller 2012): the nearest weights under which `gap` averages to 0.

    With the predicted outcome balanced, a weighted mean is doubly robust.
    """
    if not (spread := float(np.std(gap))) > 1e-9 * np.abs(gap).max():
        return weight
    gap = gap / spread
    tilt = minimize_scalar(lambda tilt: logsumexp(tilt * gap, b=weight), bounds=(-_LARGEST_TILT, _LARGEST_TILT)).x
    tilted = weight * np.exp(tilt * np.clip(gap, -10, 10))
    return np.asarray(tilted * (weight.sum() / tilted.sum()))


def _response(experiment: Experiment, seed: int, n_jobs: int | None) -> Floats:
    """Modelled in each arm, and scaled so that the rows that were seen stand for their stratum and that arm."""
    response, balance = np.ones(experiment.n_rows), experiment.balancing_weights()
    is_seen = replace(experiment, y=(~np.isnan(experiment.y)).astype(np.float64))
    for arm in np.unique(experiment.arm[is_seen.y == 0]):
        rows = np.flatnonzero(experiment.arm == arm)
        fitted = cross_fit_mean(own := is_seen.take(rows), Scale("logistic"), seed, n_jobs)
        fitted = np.maximum(fitted, _LEAST_RESPONSE * own.y.mean())
        cell = calibration_cells(own)
        stand_for, wanted = (np.bincount(cell, balance[rows] * part) for part in (own.y / fitted, np.ones(len(rows))))
        fitted *= np.divide(stand_for, wanted, out=np.ones(len(wanted)), where=stand_for > 0)[cell]
        response[rows] = fitted * np.average(own.y / fitted, weights=balance[rows])
    return response
