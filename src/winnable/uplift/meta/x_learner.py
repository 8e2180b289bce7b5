"""Each arm's outcomes against the other arm's model (Kunzel, Sekhon, Bickel and Yu, 2019)."""

import numpy as np
from scipy.linalg import block_diag

from winnable.arrays import Floats
from winnable.data.experiment import Experiment
from winnable.data.schema import Features
from winnable.parameters import child_seeds
from winnable.storable import storable
from winnable.uplift.meta.base import fit_each_arm, predict_each
from winnable.uplift.meta.learner import BoostingLearner, Learner
from winnable.uplift.meta.models import Blend, ConstantMean, MeanModel
from winnable.uplift.meta.two_stage import TwoStageLearner

_MODELS_PER_TREATMENT = 3


@storable("XLearner")
class XLearner(TwoStageLearner):
    """Regress y - control model on the treated, and treated model - y on the controls, and blend the two.

    The second counts for the propensity, so the blend leans on whichever outcome model had more rows to learn
    from. That suits arms of very different sizes. `estimator` is any scikit-learn classifier, regressor or
    pipeline, and by default winnable's booster. `effect_estimator` replaces it in the second stage.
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
        gained = experiment.y[treated] - expected[treated, 0]
        forgone = expected[controls, treatment] - experiment.y[controls]
        chances = experiment.chances()
        propensity = chances[:, treatment] / (chances[:, 0] + chances[:, treatment])
        return [
            learner.fit(experiment.take(treated), gained, weight[treated], seeds[0]),
            learner.fit(experiment.take(controls), forgone, weight[controls], seeds[1]),
            # New rows come without a propensity, so one that varies has to be modelled.
            BoostingLearner(self.n_jobs).fit(experiment, propensity, experiment.weights(), seeds[2]),
        ]

    def _predict(self, features: Features) -> Floats:
        parts = predict_each(self.models_, features).reshape(features.n_rows, -1, _MODELS_PER_TREATMENT)
        from_treated, from_controls, propensity = np.moveaxis(parts, 2, 0)
        return np.asarray(from_treated + np.clip(propensity, 0.0, 1.0) * (from_controls - from_treated))

    def _blend(self) -> Blend | None:
        chances = [model.value for model in self.models_[2::_MODELS_PER_TREATMENT] if isinstance(model, ConstantMean)]
        if len(chances) < len(self.arms_.treatments):
            return None
        return Blend(block_diag(*([1 - chance, chance, 0.0] for chance in chances)))

    def _model_count(self) -> int:
        return _MODELS_PER_TREATMENT * len(self.arms_.treatments)
