"""Cross-fitted outcomes and propensities: not the answer, but what makes it sharper and unbiased.

No row's outcome or arm is among those that its own prediction is fitted to. The folds share only a few overall
settings, such as when boosting stops.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from winnable import progress
from winnable.arrays import Floats
from winnable.data.experiment import Experiment
from winnable.data.schema import Feature, Features, Schema
from winnable.data.subsampling import sample_units
from winnable.engine.losses import Objective
from winnable.formula import Sum, write_formula
from winnable.nuisance.outcome_model import OutcomeModel, Scale, outcome_boosting
from winnable.nuisance.regression.additive import fit_additive
from winnable.nuisance.regression.boosted import fit_boosted
from winnable.nuisance.regression.rows import FoldedRows
from winnable.nuisance.smooth_pairs import add_smooth_pairs
from winnable.parameters import child_seeds
from winnable.threads import map_in_threads

_MOST_ROWS = 200_000
_MOST_NODES = 3_000
_SMALLEST_PROPENSITY_RATIO = 0.02

# Returns held-out predictions as (rows, columns), and a model for each column.
_Fit = Callable[[Experiment, FoldedRows, int, int | None], tuple[Floats, list[Sum]]]


def cross_fit_outcomes(experiment: Experiment, seed: int, n_jobs: int | None) -> Floats:
    """Each row's expected outcome under each arm, as (rows, arms)."""
    with progress.task("Predicting outcomes"):
        outcomes = _cross_fit(with_propensity_as_features(experiment), fit_outcomes, seed, n_jobs)
        # In a randomized experiment a rough prediction costs a little precision, and never biases.
        return outcomes if experiment.propensity is None else add_smooth_pairs(experiment, outcomes, seed)


def cross_fit_propensity(experiment: Experiment, seed: int, n_jobs: int | None) -> Floats:
    """Each row's chance of each arm, as (rows, arms), kept away from 0 so that no row's weight explodes.

    Where no feature predicts the arm, the chances are all but constant.
    """
    with progress.task("Estimating propensities"):
        chances = _cross_fit(experiment, fit_propensity, seed, n_jobs)
    return as_chances(chances, experiment)


def as_chances(chances: Floats, experiment: Experiment) -> Floats:
    """From what the models of `fit_propensity` predict for the experiment's rows."""
    if experiment.n_arms == 2:
        chances = np.hstack([1 - chances, chances])
    np.maximum(chances, _SMALLEST_PROPENSITY_RATIO * experiment.arm_shares(), out=chances)
    chances /= chances.sum(axis=1, keepdims=True)
    return chances


def with_propensity_as_features(experiment: Experiment, arms: Iterable[int] | None = None) -> Experiment:
    """An outcome model's errors bias an effect only where they follow the propensity, so it is shown that."""
    if experiment.propensity is None:
        return experiment
    if arms is None:
        # In the order in which the arms appear, so that their names change nothing.
        _, *arms = np.argsort([np.argmax(experiment.arm == arm) for arm in range(experiment.n_arms)])
    features, chances = experiment.features, tuple(experiment.propensity[:, arm] for arm in arms)
    schema = Schema(features.schema.features + (Feature("propensity", "number"),) * len(chances))
    return replace(experiment, features=Features(schema, (*features.columns, *chances), features.n_rows))


def _cross_fit(experiment: Experiment, fit: _Fit, seed: int, n_jobs: int | None) -> Floats:
    """On many rows, a sample of the units is cross-fitted, and its model predicts the others."""
    sample_seed, fold_seed, fit_seed = child_seeds(seed, 3)
    sampled = sample_units(experiment, _MOST_ROWS, sample_seed)
    sample = experiment if sampled.all() else experiment.take(sampled)
    held_out, models = fit(sample, FoldedRows.of(sample, fold_seed, n_jobs), fit_seed, n_jobs)
    if sample is experiment:
        return held_out
    predictions = write_formula(models).predict(experiment.features, n_jobs)
    predictions[sampled] = held_out
    return predictions


def fit_outcomes(experiment: Experiment, rows: FoldedRows, seed: int, n_jobs: int | None) -> tuple[Floats, list[Sum]]:
    model = OutcomeModel.fit(experiment, rows, seed, n_jobs)
    return model.held_out, model.means


def fit_propensity(experiment: Experiment, rows: FoldedRows, seed: int, n_jobs: int | None) -> tuple[Floats, list[Sum]]:
    """Each arm against the rest. Of two arms, the treatment says it all."""
    scale = Scale("logistic")

    def fit_arm(arm: int) -> tuple[Floats, Sum]:
        objective = Objective.of(scale.loss, experiment.arm == arm, experiment.weight)
        (additive,) = fit_additive(rows, objective)
        scores = additive.scores(rows.binned.X_binned)
        boosted = fit_boosted(rows, objective, outcome_boosting(len(rows)), seed, n_jobs, start=scores)
        link = Sum.of(additive.model(rows)) + Sum.of(boosted.model(_MOST_NODES))
        return scale.mean(rows.held_out(scores) + boosted.held_out(rows)), scale.mean_of(link)

    arms = range(1, 2) if experiment.n_arms == 2 else range(experiment.n_arms)
    held_out, models = zip(*map_in_threads(fit_arm, arms, n_jobs), strict=True)
    return np.column_stack(held_out), list(models)
