"""A regression of doubly robust scores (Kennedy, 2023)."""

from winnable.arrays import Floats
from winnable.data.experiment import Experiment
from winnable.nuisance.scores import doubly_robust_uplift
from winnable.storable import storable
from winnable.uplift.meta.base import TwoStageLearner
from winnable.uplift.meta.learner import Learner, MeanModel


@storable("DRLearner")
class DRLearner(TwoStageLearner):
    """The DR-learner (Kennedy, 2023): regress doubly robust (AIPW) scores on the features.

    A row's score is m1 - m0 + t (y - m1) / e - (1 - t) (y - m0) / (1 - e), for the arms' cross-fitted outcomes m0 and
    m1 and the propensity e. Its expectation is the uplift if either the outcome models or the propensity is right.

    Parameters
    ----------
    estimator : scikit-learn classifier, regressor or pipeline, optional
        The model of each arm's outcome. It is copied, never changed. The default is winnable's own booster.
    effect_estimator : scikit-learn classifier, regressor or pipeline, optional
        The second stage, which models the effect. The default is `estimator`, or its regressor counterpart.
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

    def _fit_effect(
        self, experiment: Experiment, expected: Floats, treatment: int, learner: Learner, seed: int
    ) -> list[MeanModel]:
        target = doubly_robust_uplift(experiment, expected, treatment)
        return [learner.fit(experiment, target, experiment.weights(), seed)]
