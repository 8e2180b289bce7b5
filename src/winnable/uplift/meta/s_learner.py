"""One model of the outcome, with the arm among its features."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.pipeline import Pipeline

from winnable.arrays import Floats, Integers
from winnable.data.experiment import Experiment
from winnable.data.schema import Feature, Features, Schema
from winnable.errors import InputError
from winnable.storable import require, storable
from winnable.uplift.meta.base import OutcomeLearner
from winnable.uplift.meta.inputs import encodes_for_itself
from winnable.uplift.meta.learner import Learner, MeanModel, SklearnLearner, fit_copy
from winnable.uplift.meta.models import check_models, is_probabilistic, link_of


@storable("SLearner")
class SLearner(OutcomeLearner):
    """The S-learner (Kunzel, Sekhon, Bickel and Yu, 2019): one model of the outcome, with the arm as a feature.

    Uplift is the difference between its predictions under two arms. A penalized model tends to drop the arm, and so
    to pull every uplift to zero. Each arm's mean residual, kept in `offsets_`, is added back, so that it pulls
    towards the average effect instead.

    Parameters
    ----------
    estimator : scikit-learn classifier, regressor or pipeline, optional
        The model of the outcome. It is copied, never changed. The default is winnable's own booster.
    control : label, optional
        The control arm. It may be left out only for 0/1 or boolean arms.
    positive : label, optional
        The outcome that counts as a success, where that is not 1, True or "yes".
    assignment : {"check", "random", "observational"}, default "check"
        Stop if a feature predicts the arm, trust the randomization, or correct with estimated propensities.
    vouch : sequence of str, default ()
        Columns that all but restate the outcome, and that you know were measured before treatment.
    random_state : int, optional
        Fixes the result, on any number of threads.
    n_jobs : int, optional
        Threads for the default booster, which otherwise uses every core. Your own estimator keeps its own setting.
    """

    offsets_: Floats

    def _fit_models(self, experiment: Experiment, learner: Learner, seed: int) -> list[MeanModel]:
        if isinstance(learner, SklearnLearner):
            learner = _crossed_with_arm(learner, experiment, seed)
        features, weight = self._with_arm(experiment.features, experiment.arm), experiment.balancing_weights()
        model = learner.fit(replace(experiment, features=features), experiment.y, weight, seed)
        residual = experiment.y - model.predict(features)
        self.offsets_ = np.bincount(experiment.arm, weight * residual) / np.bincount(experiment.arm, weight)
        return [model]

    def _outcomes(self, features: Features) -> Floats:
        return np.asarray(self._under_each_arm(self.models_[0].predict, features) + self.offsets_)

    def _linear_combination(self) -> None:
        return None

    def _linear_scores(self, features: Features) -> Floats:
        if is_probabilistic(self.estimator):
            return self._under_each_arm(partial(link_of, self.models_[0]), features)
        return self._outcomes(features)

    def _under_each_arm(self, predict: Callable[[Features], Floats], features: Features) -> Floats:
        arms = range(len(self.arms_))
        return np.column_stack([predict(self._with_arm(features, np.full(features.n_rows, arm))) for arm in arms])

    def _with_arm(self, features: Features, arm: Integers) -> Features:
        return Features(self._schema_with_arm(), (*features.columns, arm.astype(np.int32)), features.n_rows)

    def _schema_with_arm(self) -> Schema:
        arm = Feature(self.arms_.name, "category", tuple(map(str, self.arms_.labels)))
        return replace(self.schema_, features=(*self.schema_.features, arm))

    def _check_learned(self) -> None:
        check_models(self.models_, 1, self._schema_with_arm(), len(self.arms_))
        require(self.offsets_.shape == (len(self.arms_),), "the offsets do not fit the arms")
        self._check_design()


def _crossed_with_arm(learner: SklearnLearner, experiment: Experiment, seed: int) -> SklearnLearner:
    """The arm joins after a pipeline's own encoding, which would otherwise drop it as a column it does not know."""
    estimator, inputs = learner.estimator, replace(learner.inputs, n_arms=experiment.n_arms)
    if inputs.layout != "table":
        return replace(learner, inputs=inputs)
    if not isinstance(estimator, Pipeline) or encodes_for_itself(estimator[-1]):
        raise InputError(
            f"SLearner adds the arm as a column, which this {type(estimator).__name__} may drop, since it picks its "
            "own columns. Pass a Pipeline that encodes first and has the model as its last step, or use TwoModel."
        )
    cut = 1 + max(position for position, (_, step) in enumerate(estimator.steps) if encodes_for_itself(step))
    encoder = fit_copy(estimator[:cut], learner.inputs.of(experiment.features), experiment.y, seed)
    return SklearnLearner(estimator[cut:], replace(inputs, encoder=encoder))
