"""Each arm's outcomes against the other arm's model (Kunzel, Sekhon, Bickel and Yu, 2019)."""

import numpy as np
from scipy.linalg import block_diag

from winnable.arrays import Floats
from winnable.data.experiment import Experiment
from winnable.data.schema import Features
from winnable.parameters import child_seeds
from winnable.storable import storable
from winnable.uplift.meta.base import TwoStageLearner, fit_each_arm, predict_each, propensity_in_pair
from winnable.uplift.meta.learner import BoostingLearner, Learner, MeanModel
from winnable.uplift.meta.models import ConstantMean, LinearCombination

# The effect on the treated, the effect on the controls, and the propensity.
_MODELS_PER_TREATMENT = 3


@storable("XLearner")
class XLearner(TwoStageLearner):
    """The X-learner (Kunzel, Sekhon, Bickel and Yu, 2019): regress effects imputed from the other arm's model.

    It regresses y - m0(x) on the treated and m1(x) - y on the controls, where m0 and m1 model each arm's outcome.
    The second regression has the propensity as its weight and the first has the rest, so the result relies most on
    the outcome model that had more rows to learn from. That suits arms of very different sizes.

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

    def _expected_outcomes(self, experiment: Experiment, learner: Learner, seed: int) -> Floats:
        if experiment.unit is not None:
            return super()._expected_outcomes(experiment, learner, seed)
        # Each model is used only on other arms' rows, which it has not seen, so no folds are needed.
        return predict_each(fit_each_arm(experiment, learner, seed), experiment.features)

    def _fit_effect(
        self, experiment: Experiment, expected: Floats, treatment: int, learner: Learner, seed: int
    ) -> list[MeanModel]:
        weight, seeds = experiment.balancing_weights(), child_seeds(seed, _MODELS_PER_TREATMENT)
        treated, controls = np.flatnonzero(experiment.arm == treatment), np.flatnonzero(experiment.arm == 0)
        imputed_for_treated = experiment.y[treated] - expected[treated, 0]
        imputed_for_controls = expected[controls, treatment] - experiment.y[controls]
        propensity = propensity_in_pair(experiment, treatment)
        return [
            learner.fit(experiment.take(treated), imputed_for_treated, weight[treated], seeds[0]),
            learner.fit(experiment.take(controls), imputed_for_controls, weight[controls], seeds[1]),
            # New rows come without a propensity, so one that varies has to be modelled.
            BoostingLearner(self.n_jobs).fit(experiment, propensity, experiment.weights(), seeds[2]),
        ]

    def _predict(self, features: Features) -> Floats:
        parts = predict_each(self.models_, features).reshape(features.n_rows, -1, _MODELS_PER_TREATMENT)
        from_treated, from_controls, propensity = np.moveaxis(parts, 2, 0)
        return np.asarray(from_treated + np.clip(propensity, 0.0, 1.0) * (from_controls - from_treated))

    def _linear_combination(self) -> LinearCombination | None:
        constants = [model.value for model in self.models_[2::_MODELS_PER_TREATMENT] if isinstance(model, ConstantMean)]
        if len(constants) < len(self.arms_.treatments):
            return None
        return LinearCombination(block_diag(*([1 - propensity, propensity, 0.0] for propensity in constants)))

    def _model_count(self) -> int:
        return _MODELS_PER_TREATMENT * len(self.arms_.treatments)
