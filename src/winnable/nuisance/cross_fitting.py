"""Cross-fitting: predictions for each row from a model that never saw that row, nor its unit.

The folds share only a few overall settings, such as when boosting stops.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from winnable.arrays import Booleans, Floats, Integers
from winnable.data.experiment import Experiment
from winnable.data.folds import assign_folds, has_small_strata, sample_units
from winnable.data.schema import Feature, Features, Schema
from winnable.engine.losses import Objective
from winnable.formula import Sum, write_formula
from winnable.nuisance.outcome_model import Scale, outcome_boosting
from winnable.nuisance.regression.additive import fit_additive
from winnable.nuisance.regression.boosted import fit_boosted
from winnable.nuisance.regression.rows import FoldedRows
from winnable.parameters import child_seeds
from winnable.threads import stop_if_abandoned

# Beyond this, more rows hardly improve a nuisance model.
MOST_ROWS = 200_000
# A model of fewer rows is no better than their mean.
FEWEST_ROWS = 20
_N_FOLDS = 5
_FEWEST_IN_CELL = 4
_MOST_NODES = 3_000

Predict = Callable[[Features], Floats]
# Returns held-out predictions as (rows, columns), and for each column a model of all the rows.
FoldedFit = Callable[[Experiment, FoldedRows, int, int | None], tuple[Floats, list[Sum]]]


def cross_fit(experiment: Experiment, fit: Callable[[Experiment, int], Predict], seed: int) -> Floats:
    """For any learner. `fit(training rows, seed)` returns a function that predicts an entry or a row for each row."""
    fold_seed, *seeds = child_seeds(seed, _N_FOLDS + 1)
    fold = assign_folds(experiment, _N_FOLDS, fold_seed)
    positions, predictions = [], []
    for index in np.flatnonzero(np.bincount(fold)):
        stop_if_abandoned()
        predict = fit(experiment.take(np.flatnonzero(fold != index)), seeds[index])
        positions.append(np.flatnonzero(fold == index))
        predictions.append(predict(experiment.features.take(positions[-1])))
    out = np.empty((experiment.n_rows, *predictions[0].shape[1:]))
    for rows, prediction in zip(positions, predictions, strict=True):
        out[rows] = prediction
    return out


def cross_fit_folded(
    experiment: Experiment,
    fit: FoldedFit,
    predictors: Callable[[Experiment], Features],
    seed: int,
    n_jobs: int | None,
    *,
    among: Booleans | None = None,
) -> Floats:
    """For our own models, which fit all folds at once, from the columns that `predictors` gives.

    They learn only from the rows `among`, and from a sample of very many. Their full fit predicts the others.
    """
    sample_seed, fold_seed, fit_seed = child_seeds(seed, 3)
    used = sample_units(experiment, MOST_ROWS, sample_seed)
    used = used if among is None else used & among
    sample = experiment if used.all() else experiment.take(used)
    sample = replace(sample, features=predictors(sample))
    held_out, models = fit(sample, FoldedRows.of(sample, fold_seed, n_jobs), fit_seed, n_jobs)
    if used.all():
        return held_out
    # Single precision halves what millions of rows need, and is far finer than the model.
    precision = np.float32 if experiment.n_rows > MOST_ROWS else np.float64
    formula, predictions = write_formula(models), np.empty((experiment.n_rows, len(models)), precision)
    for start in range(0, experiment.n_rows, MOST_ROWS):
        block = slice(start, start + MOST_ROWS)
        predictions[block] = formula.predict(predictors(experiment.take(block)), n_jobs)
    predictions[used] = held_out
    return predictions


def fit_link(rows: FoldedRows, objective: Objective, scale: Scale, seed: int, n_jobs: int | None) -> tuple[Floats, Sum]:
    """An additive model, and boosted trees for what it misses: held-out means, and the model of all rows."""
    (additive,) = fit_additive(rows, objective)
    scores = additive.scores(rows.binned.X_binned)
    boosted = fit_boosted(rows, objective, outcome_boosting(len(rows)), seed, n_jobs, start=scores)
    link = Sum.of(additive.model(rows)) + Sum.of(boosted.model(_MOST_NODES))
    return scale.mean(rows.held_out(scores) + boosted.held_out(rows)), scale.mean_of(link)


def cross_fit_mean(experiment: Experiment, scale: Scale, seed: int, n_jobs: int | None) -> Floats:
    """Each row's expected `y`, whatever its arm, given all that was known before treatment."""
    weight, predictors = experiment.weights(), predictors_of(experiment)
    learns = (weight > 0).sum() >= FEWEST_ROWS and np.ptp(experiment.y) > 0
    if not (learns and len(predictors(experiment.take(slice(1))).schema)):
        return np.full(experiment.n_rows, np.average(experiment.y, weights=weight))

    def fit(sample: Experiment, rows: FoldedRows, seed: int, n_jobs: int | None) -> tuple[Floats, list[Sum]]:
        held_out, model = fit_link(rows, Objective.of(scale.loss, sample.y, sample.weight), scale, seed, n_jobs)
        return held_out[:, None], [model]

    return cross_fit_folded(experiment, fit, predictors, seed, n_jobs, among=weight > 0)[:, 0].astype(np.float64)


def calibration_cells(rows: Experiment) -> Integers:
    """Within one arm: the strata, if they hold rows enough to say who was lost in each, and else a single cell."""
    stratum = rows.stratum
    if stratum is None or rows.n_rows < _FEWEST_IN_CELL * np.count_nonzero(np.bincount(stratum)):
        return np.zeros(rows.n_rows, dtype=np.intp)
    return stratum


def predictors_of(experiment: Experiment) -> Callable[[Experiment], Features]:
    """Gives, for any of these rows, the features, the covariates, a large stratum and the propensity.

    An outcome model's errors bias an effect only where they follow the propensity, so it is shown that.
    """
    # In the order in which the arms appear, so that their names change nothing.
    _, *arms = np.argsort([np.argmax(experiment.arm == arm) for arm in range(experiment.n_arms)])
    is_shown = not (
        set(experiment.strata_names) <= set(experiment.features.schema.names) or has_small_strata(experiment)
    )
    sizes = np.bincount(experiment.stratum) if is_shown and experiment.stratum is not None else np.zeros(0, dtype=int)
    # Categories count from the commonest.
    code = np.argsort(np.argsort(-sizes, kind="stable")).astype(np.int32)
    stratum = Schema((Feature("(stratum)", "category", tuple(map(str, range(len(sizes))))),))

    def predictors(rows: Experiment) -> Features:
        columns = rows.columns_before_treatment()
        if len(sizes):
            columns = columns.beside(Features(stratum, (code[rows.stratum],), rows.n_rows))
        return columns if rows.propensity is None else columns.beside(propensity_columns(rows.propensity, arms))

    return predictors


def propensity_columns(propensity: Floats, arms: Iterable[int]) -> Features:
    columns = tuple(propensity[:, arm] for arm in arms)
    schema = Schema(tuple(Feature(f"(propensity {index})", "number") for index in range(len(columns))))
    return Features(schema, columns, len(propensity))
