"""One model for each arm."""

import numpy as np

from winnable.arrays import Floats
from winnable.data.experiment import Experiment
from winnable.data.schema import Features
from winnable.storable import storable
from winnable.uplift.meta.base import OutcomeLearner, fit_each_arm, predict_each
from winnable.uplift.meta.learner import Learner, MeanModel
from winnable.uplift.meta.models import LinearCombination, link_of


@storable("TwoModel")
class TwoModel(OutcomeLearner):
    """The T-learner: fit the outcome in each arm on its own, and subtract the control's prediction.

    Each model spends its effort on the outcome, so a weak uplift can drown in the difference of their errors.
    The name T-learner is from Kunzel, Sekhon, Bickel and Yu (2019).

    Parameters
    ----------
    estimator : scikit-learn classifier, regressor or pipeline, optional
        The model of each arm's outcome. It is copied, never changed. The default is winnable's own booster.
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

    def _fit_models(self, experiment: Experiment, learner: Learner, seed: int) -> list[MeanModel]:
        return fit_each_arm(experiment, learner, seed)

    def _outcomes(self, features: Features) -> Floats:
        return predict_each(self.models_, features)

    def _linear_combination(self) -> LinearCombination:
        each = np.eye(len(self.models_))
        return LinearCombination(each[1:] - each[0])

    def _linear_scores(self, features: Features) -> Floats:
        return np.column_stack([link_of(model, features) for model in self.models_])

    def _model_count(self) -> int:
        return len(self.arms_)
