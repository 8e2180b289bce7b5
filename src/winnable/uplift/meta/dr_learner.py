"""A regression of doubly robust scores (Kennedy, 2023)."""

from winnable.arrays import Floats
from winnable.data.experiment import Experiment
from winnable.nuisance.scores import doubly_robust_uplift
from winnable.storable import storable
from winnable.uplift.meta.learner import Learner
from winnable.uplift.meta.models import MeanModel
from winnable.uplift.meta.two_stage import TwoStageLearner


@storable("DRLearner")
class DRLearner(TwoStageLearner):
    """Regress m1 - m0 + t (y - m1) / e - (1 - t) (y - m0) / (1 - e) on the features.

    The arms' outcomes m are cross-fitted, and e is the propensity. The target's mean is the uplift if either is
    right. `estimator` is any scikit-learn classifier, regressor or pipeline, and by default winnable's booster.
    `effect_estimator` replaces it in the second stage.
    """

    def _fit_effect(
        self, experiment: Experiment, expected: Floats, treatment: int, learner: Learner, seed: int
    ) -> list[MeanModel]:
        target = doubly_robust_uplift(experiment, expected, treatment)
        return [learner.fit(experiment, target, experiment.weights(), seed)]
