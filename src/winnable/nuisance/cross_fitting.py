"""Predictions for each row from a model that never saw that row, nor its unit."""

from collections.abc import Callable

import numpy as np

from winnable.arrays import Floats
from winnable.data.experiment import Experiment
from winnable.data.folds import assign_folds
from winnable.data.schema import Features
from winnable.parameters import child_seeds
from winnable.threads import stop_if_abandoned

_N_FOLDS = 5

Predict = Callable[[Features], Floats]
Fit = Callable[[Experiment, int], Predict]


def cross_fit(experiment: Experiment, fit: Fit, seed: int) -> Floats:
    """`fit(training rows, seed)` returns a function that predicts, with one entry or one row for each row."""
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
