"""Adapting a user's estimator to fit a weighted conditional mean: regressor counterparts, calibration, resampling."""

import inspect
import math
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.linear_model import HuberRegressor, LogisticRegression, QuantileRegressor, Ridge
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC, SVR, NuSVC, NuSVR

from winnable.arrays import Floats, Integers
from winnable.data.experiment import Experiment
from winnable.data.schema import Features
from winnable.uplift.meta.models import SklearnMean, is_probabilistic

# A regressor counterpart has these settings too, but a classifier's values mean nothing to a regressor.
_CLASSIFIER_SETTINGS = {
    "criterion",
    "loss",
    "objective",
    "scoring",
    "eval_metric",
    "class_weight",
    "strategy",
    "base_score",
}
# These hold a part that may itself need classes, such as a test for choosing features.
_NESTED_SETTINGS = ("estimator", "estimators", "score_func", "init")
# scikit-learn's defaults for how many rows one prediction averages.
_ROWS_AVERAGED = {"min_samples_leaf": 1, "n_neighbors": 5}
# A leaf with this many rows of the smallest arm has under a quarter of one row's noise.
_ROWS_OF_SMALLEST_ARM = 20

# Ample for a slope and an intercept, and predicting more rows can be slow.
_CALIBRATION_ROWS = 20_000
# A sound model's slope on its own rows is about 1, or more if it is penalized or has memorized them.
_LEAST_SOUND_SLOPE = 0.95
# In standard errors: only a clear miss is corrected, so that a sound model is left as the user built it.
_SLOPE_ERRORS, _LEVEL_ERRORS = 2.0, 3.0
_ROBUST_LOSSES = {"absolute_error", "epsilon_insensitive", "huber", "quantile"}


# Each sample costs one more fit.
_MOST_SAMPLES = 10
# Its multiples, modulo 1, are spread more evenly than random draws.
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
# Only the rows that hold the heaviest twentieth of the weight can appear twice in a sample.
_MASS_NEVER_REPEATED = 0.95


def as_regressor(estimator: Any) -> Any:
    """RandomForestRegressor for RandomForestClassifier, and so on, with the settings that the user changed.

    Anything without such a counterpart comes back as it is. A classifier can still regress, but with more noise.
    """
    settings = estimator.get_params()
    is_nested = any(
        key.rpartition("__")[2] in _NESTED_SETTINGS and value is not None for key, value in settings.items()
    )
    if is_nested or not is_probabilistic(estimator):
        return estimator
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return clone(estimator).set_params(**{name: as_regressor(last)})
    kind = type(estimator)
    if kind is LogisticRegression:
        is_sparse = settings.get("penalty") == "l1" or settings["l1_ratio"]
        return estimator if is_sparse else Ridge(alpha=max(1 / settings["C"], 1e-3))
    counterpart = getattr(sys.modules[kind.__module__], kind.__name__.replace("Classifier", "Regressor"), kind)
    if counterpart is kind:
        return estimator
    defaults = {name: repr(parameter.default) for name, parameter in inspect.signature(kind).parameters.items()}
    regressor = counterpart()
    shared = (settings.keys() & regressor.get_params().keys()) - _CLASSIFIER_SETTINGS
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


def recalibrated(model: SklearnMean, features: Features, target: Floats, weight: Floats) -> SklearnMean:
    """A model that is plainly wrong about the rows that it was fitted on is put right by a straight line.

    Naive Bayes exaggerates differences, and a regressor of the median misses the level. Others come back as they are.
    """
    rows = np.random.default_rng(0).permutation(len(target))[:_CALIBRATION_ROWS]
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


def has_robust_loss(estimator: Any) -> bool:
    """Whether its loss passes over rare large values, which is all that a yes/no outcome has."""
    settings = estimator.get_params(deep=False)
    losses = {str(settings.get(name)) for name in ("loss", "criterion")}
    return isinstance(estimator, SVR | NuSVR | HuberRegressor | QuantileRegressor) or bool(losses & _ROBUST_LOSSES)


def is_hinge_classifier(estimator: Any) -> bool:
    return isinstance(estimator, SVC | NuSVC)


def with_balanced_classes(estimator: Any) -> Any:
    """A hinge learns only which side of a half a probability lies, so it is flat where every rate is below that.

    Balanced classes move that line to the base rate. Its probabilities come from a later, unweighted fit.
    """
    parts = {"": estimator} | {f"{key}__": part for key, part in estimator.get_params().items()}
    balanced = {f"{prefix}class_weight": "balanced" for prefix, part in parts.items() if is_hinge_classifier(part)}
    return clone(estimator).set_params(**balanced) if balanced else estimator


def thinned_samples(target: Floats, weight: Floats, seed: int, fewest: int = 1) -> Iterator[Integers]:
    """Positions of rows, each kept in proportion to its weight. Together the samples use nearly every row.

    Light rows are dropped, rather than heavy ones repeated, because a copy adds nothing to a nearest-neighbour
    rule or a deep tree. Only the heaviest few are repeated, so that one outlier cannot empty the sample.
    """
    rng = np.random.default_rng(seed)
    rate = weight / np.quantile(weight, _MASS_NEVER_REPEATED, weights=weight, method="inverted_cdf")
    # Sampling at even steps along this order keeps the classes' shares right in every sample.
    order = np.lexsort((rng.random(len(weight)), weight, target))
    reach = np.concatenate([[0.0], np.cumsum(rate[order])])
    n_samples = min(_MOST_SAMPLES, max(fewest, math.ceil(2 * len(weight) / reach[-1])))
    for offset in (np.arange(n_samples) + rng.random()) / n_samples:
        yield np.sort(np.repeat(order, np.diff(np.floor(reach + offset)).astype(np.intp)))


def labelled_samples(share: Floats, weight: Floats, seed: int) -> Iterator[tuple[Integers, Integers]]:
    """Thinned samples, with labels that are 1 for each row in about `share` of them."""
    fewest = _MOST_SAMPLES if (share % 1).any() else 1
    samples = list(thinned_samples(share, weight, seed, fewest))
    order = np.lexsort((np.random.default_rng([seed, 1]).random(len(share)), share))
    # Cut-offs spread evenly among rows of like share, and over each row's samples, add the least noise.
    cutoff = np.empty(len(share))
    cutoff[order] = np.arange(len(share)) * _GOLDEN_RATIO
    for index, rows in enumerate(samples):
        yield rows, ((cutoff[rows] + index / len(samples)) % 1 < share[rows]).astype(np.intp)
