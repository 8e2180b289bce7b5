"""Predictions for each row from a model that never saw that row, nor its unit."""

from collections.abc import Callable

import numpy as np

from winnable.arrays import Floats
from winnable.data.experiment import Experiment
from winnable.data.folds import assign_folds
from winnable.data.schema import Features
from winnable.parameters import child_seeds
from winnable.row_samples import sampled_rows
from winnable.threads import map_in_threads

Predict = Callable[[Features], Floats]
Fit = Callable[[Experiment, int], Predict]


def cross_fit(
    experiment: Experiment,
    fit: Fit,
    seed: int,
    n_jobs: int | None = 1,
    *,
    n_folds: int = 5,
    most_rows: int | None = None,
) -> Floats:
    """`fit(training rows, seed)` returns a function that predicts, with one entry or one row for each row.

    With `most_rows`, each fit gets a random sample of at most about that many rows.
    """
    fold_seed, *seeds = child_seeds(seed, n_folds + 1)
    fold = assign_folds(experiment, n_folds, fold_seed)
    folds = np.flatnonzero(np.bincount(fold)).tolist()

    def predict_fold(index: int) -> Floats:
        train = np.flatnonzero(fold != index)
        if most_rows is not None:
            train = train[sampled_rows(len(train), most_rows, seeds[index])]
        return fit(experiment.take(train), seeds[index])(experiment.features.take(np.flatnonzero(fold == index)))

    predictions = map_in_threads(predict_fold, folds, n_jobs)
    out = np.empty((experiment.n_rows, *predictions[0].shape[1:]))
    for index, prediction in zip(folds, predictions, strict=True):
        out[fold == index] = prediction
    return out
