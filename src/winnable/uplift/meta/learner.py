"""The one adapter that fits a mean with a user's estimator, or by default with winnable's booster."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from winnable.arrays import Array, Floats
from winnable.data.experiment import Experiment
from winnable.data.outcomes import Outcome
from winnable.data.schema import Features
from winnable.engine.boosting import fit_booster
from winnable.errors import InputError, warn
from winnable.threads import stop_if_abandoned
from winnable.uplift.meta.adapters import (
    as_regressor,
    has_robust_loss,
    is_hinge_classifier,
    labelled_samples,
    pooled_over_ties,
    recalibrated,
    thinned_samples,
    with_balanced_classes,
)
from winnable.uplift.meta.inputs import EstimatorInputs
from winnable.uplift.meta.models import ConstantMean, MeanModel, SklearnMean, is_probabilistic

_NEIGHBOURS = (KNeighborsClassifier, KNeighborsRegressor)


@dataclass(frozen=True)
class BoostingLearner:
    n_jobs: int | None

    def fit(self, rows: Experiment, target: Floats, weight: Floats, seed: int) -> MeanModel:
        """A model of the target's weighted mean, given the features of `rows`."""
        if target.min() == target.max():
            return ConstantMean(float(target[0]))
        loss = "logistic" if _is_binary(target) else "squared"
        return fit_booster(rows.features, target, weight, loss=loss, seed=seed, unit=rows.unit, n_jobs=self.n_jobs)


@dataclass(frozen=True)
class SklearnLearner:
    """With `thin`, weights are met by sampling even if the estimator would take them."""

    estimator: Any
    inputs: EstimatorInputs
    thin: bool = False

    def fit(self, rows: Experiment, target: Floats, weight: Floats, seed: int) -> MeanModel:
        features, learner = rows.features, self
        if _reads_row_order(self.estimator):
            order = np.random.default_rng(seed).permutation(len(target))
            features, target, weight = features.take(order), target[order], weight[order]
        if isinstance(_final_step(self.estimator), _NEIGHBOURS):
            learner = replace(self, estimator=as_regressor(self.estimator))
            target = pooled_over_ties(features, target, weight)
        if target.min() == target.max():
            return ConstantMean(float(target[0]))
        model = learner._mean(features, target, weight, seed)
        # Each of several members has seen only some of the rows, so its errors on all of them are no test.
        return recalibrated(model, features, target, weight) if len(model.members) == 1 else model

    def _mean(self, features: Features, target: Floats, weight: Floats, seed: int) -> SklearnMean:
        if not is_probabilistic(self.estimator):
            return SklearnMean(self.inputs, self._regressors(features, target, weight, seed))
        low, span = float(target.min()), float(np.ptp(target))
        return SklearnMean(self.inputs, self._classifiers(features, (target - low) / span, weight, seed), low, span)

    def _regressors(self, features: Features, target: Floats, weight: Floats, seed: int) -> tuple[Any, ...]:
        if self._keyword is not None or not np.ptp(weight):
            return (self._member(features, target, weight, seed),)
        samples = thinned_samples(target, weight, seed)
        return tuple(self._member(features.take(rows), target[rows], None, seed) for rows in samples)

    def _classifiers(self, features: Features, share: Floats, weight: Floats, seed: int) -> tuple[Any, ...]:
        """A row counts as `share` of a success, and the rest of a failure, so a classifier can do a regression."""
        if self._keyword is not None or (_is_binary(share) and not np.ptp(weight)):
            parts = np.column_stack([1 - share, share]) * weight[:, None]
            source, label = np.nonzero(parts)
            return (self._member(features.take(source), label, parts[source, label], seed),)
        samples = labelled_samples(share, weight, seed)
        return tuple(self._member(features.take(rows), label, None, seed) for rows, label in samples)

    def _member(self, features: Features, target: Array, weight: Floats | None, seed: int) -> Any:
        if not np.ptp(target):
            return float(target[0])
        weighted = {} if self._keyword is None or weight is None or (weight == 1).all() else {self._keyword: weight}
        return fit_copy(self.estimator, self.inputs.of(features), target, seed, **weighted)

    @property
    def _keyword(self) -> str | None:
        return None if self.thin else _weight_keyword(self.estimator)


Learner = BoostingLearner | SklearnLearner


def fit_copy(estimator: Any, X: Any, target: Any, seed: int, **arguments: Floats) -> Any:
    """Every `random_state` that the user has not fixed, however deep, follows `seed`."""
    stop_if_abandoned()
    copy = clone(estimator)
    unfixed = [name for name, value in _settings_called("random_state", copy).items() if value is None]
    if unfixed:
        copy.set_params(**dict.fromkeys(unfixed, seed))
    # The weights are addressed to one step by name, which routing would refuse.
    with config_context(enable_metadata_routing=False):
        copy.fit(X, target, **arguments)
    return copy


def check_estimator(setting: str, estimator: Any, outcome: Outcome) -> Any:
    """The estimator to use, which gives means or true probabilities."""
    if isinstance(estimator, type) or not all(hasattr(estimator, name) for name in ("fit", "predict", "get_params")):
        raise InputError(
            f"{setting} is {estimator!r}. Pass an instance of a scikit-learn classifier or regressor, such as "
            "LogisticRegression(), or None for the default."
        )
    name = type(_final_step(estimator)).__name__
    if is_probabilistic(estimator):
        if not outcome.is_rate:
            raise InputError(
                f"{name} is a classifier, but the outcome ({outcome.name!r}) is an amount. Pass a regressor as "
                f"{setting}, or None for the default."
            )
    elif hasattr(estimator, "decision_function") or (isinstance(estimator, BaseEstimator) and is_classifier(estimator)):
        raise InputError(
            f"{name} has no predict_proba, and uplift is a difference of probabilities, not of labels. Use a "
            "classifier that gives them, or wrap this one in CalibratedClassifierCV."
        )
    elif outcome.is_rate and has_robust_loss(_final_step(estimator)):
        raise InputError(
            f"{name} does not fit a mean, and the median of a yes/no outcome ({outcome.name!r}) says nothing of its "
            f"chance. Pass a classifier, or a regressor with a squared loss, as {setting}."
        )
    class_weighted = [key for key, value in _settings_called("class_weight", estimator).items() if value is not None]
    usable = with_balanced_classes(
        clone(estimator).set_params(**dict.fromkeys(class_weighted)) if class_weighted else estimator
    )
    if any(usable.get_params()[key] is None for key in class_weighted):
        warn(f"class_weight would distort the probabilities of {name}, and so the uplift. It is fitted without.")
    return usable


def _reads_row_order(estimator: Any) -> bool:
    """Order picks among neighbours that are equally near, and makes the folds of a `cv` that is only a number."""
    folds = _settings_called("cv", estimator).values()
    return isinstance(_final_step(estimator), _NEIGHBOURS) or any(isinstance(cv, int | None) for cv in folds)


def _is_binary(target: Floats) -> bool:
    return bool(((target == 0) | (target == 1)).all())


def _settings_called(name: str, estimator: Any) -> dict[str, Any]:
    return {key: value for key, value in estimator.get_params().items() if key.rpartition("__")[2] == name}


def _final_step(estimator: Any) -> Any:
    return _final_step(estimator[-1]) if isinstance(estimator, Pipeline) else estimator


def _weight_keyword(estimator: Any) -> str | None:
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        inner = _weight_keyword(last)
        return None if inner is None else f"{name}__{inner}"
    if is_hinge_classifier(estimator):
        # It accepts weights, but fits its probabilities without them.
        return None
    # A wrapper may accept weights, and then drop them for want of an inner estimator that does.
    inner_estimator = estimator.get_params(deep=False).get("estimator")
    if inner_estimator is not None and _weight_keyword(inner_estimator) != "sample_weight":
        return None
    return "sample_weight" if has_fit_parameter(estimator, "sample_weight") else None
