"""A prediction of the outcome, learned from some rows for others. Subtracting it narrows errors without bias."""

import math

import numpy as np

from winnable.data.experiment import Experiment
from winnable.engine.binning import Binned
from winnable.engine.boosting import Boosting, boost
from winnable.engine.losses import Objective
from winnable.formula import write_formula
from winnable.nuisance.cross_fitting import Predict
from winnable.nuisance.outcome_model import OutcomeModel
from winnable.nuisance.regression.rows import FoldedRows

_MOST_ROWS = 100_000
_FEWEST_ROWS = 50


def learn_baseline(experiment: Experiment, seed: int, n_jobs: int | None) -> Predict:
    """A function from features to the expected outcome under each arm, as (rows, arms)."""
    if experiment.n_rows > _MOST_ROWS:
        experiment = experiment.take(np.random.default_rng(seed).choice(experiment.n_rows, _MOST_ROWS, replace=False))
    if experiment.n_rows < _FEWEST_ROWS or not np.ptp(experiment.y):
        mean, n_arms = float(np.average(experiment.y, weights=experiment.weight)), experiment.n_arms
        return lambda features: np.full((features.n_rows, n_arms), mean)
    if experiment.propensity is None:
        return _pooled(experiment, seed, n_jobs)
    # Here the prediction also mends errors in the propensities, so it is worth the best model.
    formula = write_formula(OutcomeModel.fit(experiment, FoldedRows.of(experiment, seed, n_jobs), seed, n_jobs).means)
    return lambda features: formula.predict(features, n_jobs)


def _pooled(experiment: Experiment, seed: int, n_jobs: int | None) -> Predict:
    """In a randomized experiment any prediction is safe, so one quick model serves every arm."""
    rows_leaf, n_arms = int(np.clip(math.sqrt(experiment.n_rows) / 2, 5, 200)), experiment.n_arms
    settings = Boosting(learning_rate=0.15, max_rounds=150, min_rows_leaf=rows_leaf, patience=8)
    objective = Objective.of("squared", experiment.y, experiment.weight)
    model = boost(Binned.learn(experiment.features), objective, settings, seed, unit=experiment.unit)
    return lambda features: np.repeat(model.predict(features, n_jobs), n_arms, axis=1)
