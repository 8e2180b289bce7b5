"""Cross-fitted outcomes and propensities: not the answer, but what makes it sharper and unbiased."""

import math

import numpy as np

from winnable.arrays import Floats
from winnable.data.experiment import Experiment
from winnable.data.schema import Features
from winnable.engine.binning import Binned
from winnable.engine.boosting import Boosting, boost
from winnable.engine.losses import Objective, inverse_link
from winnable.parameters import child_seeds
from winnable.uplift.cross_fitting import Predict, cross_fit

_MOST_ROWS = 200_000
_SMALLEST_PROPENSITY_RATIO = 0.02


def cross_fit_outcomes(experiment: Experiment, seed: int, n_jobs: int | None) -> Floats:
    """Each row's expected outcome under each arm, as (rows, arms)."""
    return cross_fit(experiment, _fit_outcomes, seed, n_jobs, n_folds=4, most_rows=_MOST_ROWS)


def cross_fit_propensity(experiment: Experiment, seed: int, n_jobs: int | None) -> Floats:
    """Each row's chance of each arm, as (rows, arms), kept away from 0 so that no row's weight explodes."""
    chances = cross_fit(experiment, _fit_propensity, seed, n_jobs, most_rows=_MOST_ROWS)
    chances = np.maximum(chances, _SMALLEST_PROPENSITY_RATIO * experiment.arm_shares())
    return np.asarray(chances / chances.sum(axis=1, keepdims=True))


def _settings(n_rows: int) -> Boosting:
    return Boosting(learning_rate=0.15, min_rows_leaf=int(np.clip(math.sqrt(n_rows) / 3, 3, 200)), patience=10)


def _fit_outcomes(experiment: Experiment, seed: int) -> Predict:
    """One model of what the arms share, and then one for each arm of how it departs from that."""
    binned, loss = Binned.learn(experiment.features), "logistic" if experiment.outcome.is_rate else "squared"
    shared_seed, arm_seed = child_seeds(seed, 2)
    objective = Objective.of(loss, experiment.y, experiment.weight)
    shared = boost(binned, objective, _settings(experiment.n_rows), shared_seed, unit=experiment.unit)
    offset = shared.predict_binned(binned.X_binned)[:, 0]
    departures = {}
    for arm in np.unique(experiment.arm):
        rows = np.flatnonzero(experiment.arm == arm)
        objective = Objective.of(loss, experiment.y[rows], experiment.weights()[rows], offset=offset[rows])
        unit = None if experiment.unit is None else experiment.unit[rows]
        departures[arm] = boost(binned.take(rows), objective, _settings(len(rows)), arm_seed, unit=unit)

    def predict(features: Features) -> Floats:
        X_binned = binned.binner.transform(features)
        link = np.repeat(shared.predict_binned(X_binned), experiment.n_arms, axis=1)
        for arm, departure in departures.items():
            link[:, arm] += departure.predict_binned(X_binned)[:, 0]
        return inverse_link(loss, link)

    return predict


def _fit_propensity(experiment: Experiment, seed: int) -> Predict:
    binned, settings = Binned.learn(experiment.features), _settings(experiment.n_rows)
    arms = range(1, 2) if experiment.n_arms == 2 else range(experiment.n_arms)
    objectives = [Objective.of("logistic", experiment.arm == arm, experiment.weight) for arm in arms]
    models = [boost(binned, objective, settings, seed, unit=experiment.unit) for objective in objectives]

    def predict(features: Features) -> Floats:
        X_binned = binned.binner.transform(features)
        chances = inverse_link("logistic", np.hstack([model.predict_binned(X_binned) for model in models]))
        return np.hstack([1 - chances, chances]) if len(models) == 1 else chances / chances.sum(axis=1, keepdims=True)

    return predict
