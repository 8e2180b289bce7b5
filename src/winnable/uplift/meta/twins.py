"""An estimator that was chosen for outcomes, adapted to regress uplift."""

import inspect
import sys
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import Pipeline

from winnable.data.experiment import Experiment
from winnable.uplift.meta.models import is_probabilistic

# Both twins have these settings, but a classifier's values mean nothing to a regressor.
_ABOUT_CLASSES = {"criterion", "loss", "objective", "scoring", "eval_metric", "class_weight", "strategy", "base_score"}
# These hold a part that may itself need classes, such as a test for choosing features.
_HOLDS_PARTS = ("estimator", "estimators", "score_func", "init")
# scikit-learn's defaults for how many rows one prediction averages.
_ROWS_AVERAGED = {"min_samples_leaf": 1, "n_neighbors": 5}
_ROWS_OF_SMALLEST_ARM = 20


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
