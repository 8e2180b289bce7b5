"""One model for each arm."""

import numpy as np

from winnable.arrays import Floats
from winnable.data.experiment import Experiment
from winnable.data.schema import Features
from winnable.storable import storable
from winnable.uplift.meta.base import OutcomeLearner, fit_each_arm, predict_each
from winnable.uplift.meta.learner import Learner
from winnable.uplift.meta.models import Blend, MeanModel, link_of


@storable("TwoModel")
class TwoModel(OutcomeLearner):
    """Fit the outcome in each arm on its own, and subtract the control's prediction: the T-learner.

    Each model spends its effort on the outcome, so a weak uplift can drown in the difference of their errors.
    `estimator` is any scikit-learn classifier, regressor or pipeline, and by default winnable's booster.
    """

    def _fit_models(self, experiment: Experiment, learner: Learner, seed: int) -> list[MeanModel]:
        return fit_each_arm(experiment, learner, seed)

    def _outcomes(self, features: Features) -> Floats:
        return predict_each(self.models_, features)

    def _blend(self) -> Blend:
        each = np.eye(len(self.models_))
        return Blend(each[1:] - each[0])

    def _linear_scores(self, features: Features) -> Floats:
        return np.column_stack([link_of(model, features) for model in self.models_])

    def _model_count(self) -> int:
        return len(self.arms_)
