"""Adapting a user's estimator so that it estimates a conditional mean: regressor counterparts and calibration."""

import inspect
import sys
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.linear_model import HuberRegressor, LogisticRegression, QuantileRegressor, Ridge
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC, SVR, NuSVC, NuSVR

from winnable.arrays import Floats
from winnable.data.experiment import Experiment
from winnable.data.schema import Features
from winnable.uplift.meta.models import ForeignMean, is_probabilistic

# Both twins have these settings, but a classifier's values mean nothing to a regressor.
_ABOUT_CLASSES = {"criterion", "loss", "objective", "scoring", "eval_metric", "class_weight", "strategy", "base_score"}
# These hold a part that may itself need classes, such as a test for choosing features.
_HOLDS_PARTS = ("estimator", "estimators", "score_func", "init")
# scikit-learn's defaults for how many rows one prediction averages.
_ROWS_AVERAGED = {"min_samples_leaf": 1, "n_neighbors": 5}
_ROWS_OF_SMALLEST_ARM = 20

_JUDGED_ROWS = 20_000
# A sound model's slope on its own rows is about 1, or more if it is penalized or has memorized them.
_LEAST_SOUND_SLOPE = 0.95
_SLOPE_ERRORS, _LEVEL_ERRORS = 2.0, 3.0
_ROBUST_LOSSES = {"absolute_error", "epsilon_insensitive", "huber", "quantile"}


def as_regressor(estimator: Any) -> Any:
    """RandomForestRegressor for RandomForestClassifier, and so on, with the settings that the user changed.

    Anything without such a twin comes back as it is. A classifier can still regress, but with more noise.
    """
    settings = estimator.get_params()
    holds_parts = any(key.rpartition("__")[2] in _HOLDS_PARTS and value is not None for key, value in settings.items())
    if holds_parts or not is_probabilistic(estimator):
        return estimator
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return clone(estimator).set_params(**{name: as_regressor(last)})
    kind = type(estimator)
    if kind is LogisticRegression:
        is_sparse = settings.get("penalty") == "l1" or settings["l1_ratio"]
        return estimator if is_sparse else Ridge(alpha=max(1 / settings["C"], 1e-3))
    twin = getattr(sys.modules[kind.__module__], kind.__name__.replace("Classifier", "Regressor"), kind)
    if twin is kind:
        return estimator
    defaults = {name: repr(parameter.default) for name, parameter in inspect.signature(kind).parameters.items()}
    regressor = twin()
    shared = (settings.keys() & regressor.get_params().keys()) - _ABOUT_CLASSES
    return regressor.set_params(**{key: settings[key] for key in shared if repr(settings[key]) != defaults.get(key)})


def smoothed(estimator: Any, experiment: Experiment) -> Any:
    """Leaves and neighbourhoods that were left at their default size grow to hold some rows of every arm.

    One row's estimate of its uplift can be ten times the outcome's range. A tree grown to single rows repeats
    that noise, and holding it within -1 and 1 would then move even the mean.
    """
    smallest_arm = int(np.bincount(experiment.arm).min())
    rows = min(_ROWS_OF_SMALLEST_ARM * experiment.n_rows // smallest_arm, smallest_arm // 4)
    grown = {
        key: max(value, rows)
        for key, value in estimator.get_params().items()
        if isinstance(value, int) and value == _ROWS_AVERAGED.get(key.rpartition("__")[2])
    }
    return clone(estimator).set_params(**grown) if grown else estimator


def recalibrated(model: ForeignMean, features: Features, target: Floats, weight: Floats) -> ForeignMean:
    """A model that is plainly wrong about the rows that it was fitted on is put right by a straight line.

    Naive Bayes exaggerates differences, and a regressor of the median misses the level. Others come back as they are.
    """
    rows = np.random.default_rng(0).permutation(len(target))[:_JUDGED_ROWS]
    predicted, target, share = model.predict(features.take(rows)), target[rows], weight[rows] / weight[rows].sum()
    center, mean = float(share @ predicted), float(share @ target)
    predicted, target, slope = predicted - center, target - mean, 1.0
    if (spread := share @ predicted**2) > 1e-12 * (share @ target**2):
        fitted = float(share @ (predicted * target) / spread)
        error = np.linalg.norm(share * predicted * (target - fitted * predicted)) / spread
        slope = max(fitted, 0.0) if fitted + _SLOPE_ERRORS * error < _LEAST_SOUND_SLOPE else 1.0
    # Under weights, the residuals of a model that memorizes rows say nothing of its level on new ones.
    misses_level = not np.ptp(weight) and abs(mean - center) > _LEVEL_ERRORS * np.linalg.norm(share * target)
    if slope == 1 and not misses_level:
        return model
    return replace(model, low=mean + slope * (model.low - center), span=slope * model.span)


def pooled_over_ties(features: Features, target: Floats, weight: Floats) -> Floats:
    """Each row's target, as the mean of all rows with the same features.

    Of many equally near rows, a nearest-neighbour rule reads the first few, and so follows the order of the table.
    """
    table = pd.DataFrame(dict(enumerate(features.columns)))
    cell = table.groupby(list(table), dropna=False, sort=False).ngroup().to_numpy()
    return np.asarray(np.bincount(cell, weight * target) / np.bincount(cell, weight))[cell]


def fits_no_mean(estimator: Any) -> bool:
    """Whether its loss passes over rare large values, which is all that a yes/no outcome has."""
    settings = estimator.get_params(deep=False)
    losses = {str(settings.get(name)) for name in ("loss", "criterion")}
    return isinstance(estimator, SVR | NuSVR | HuberRegressor | QuantileRegressor) or bool(losses & _ROBUST_LOSSES)


def is_hinge_classifier(estimator: Any) -> bool:
    return isinstance(estimator, SVC | NuSVC)


def with_balanced_hinges(estimator: Any) -> Any:
    """A hinge learns only which side of a half a chance lies, so it is flat where every rate is below that.

    Balanced classes move that line to the base rate. Its probabilities come from a later, unweighted fit.
    """
    parts = {"": estimator} | {f"{key}__": part for key, part in estimator.get_params().items()}
    balanced = {f"{prefix}class_weight": "balanced" for prefix, part in parts.items() if is_hinge_classifier(part)}
    return clone(estimator).set_params(**balanced) if balanced else estimator
