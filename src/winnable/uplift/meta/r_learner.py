"""Outcome residuals against treatment residuals (Nie and Wager, 2021)."""

from dataclasses import replace

import numpy as np

from winnable.arrays import Floats
from winnable.data.experiment import Experiment
from winnable.storable import storable
from winnable.uplift.meta.base import rows_of_pair
from winnable.uplift.meta.learner import Learner
from winnable.uplift.meta.models import ForeignMean, MeanModel
from winnable.uplift.meta.two_stage import TwoStageLearner


@storable("RLearner")
class RLearner(TwoStageLearner):
    """Minimize sum (y - m(x) - (t - e(x)) uplift(x))^2, for a cross-fitted mean outcome m and the propensity e.

    Rows whose arm was nearly certain count for little, so it is steady where overlap is poor. Each treatment is
    fitted on its own rows and the control's. `estimator` is any scikit-learn classifier, regressor or pipeline,
    and by default winnable's booster. `effect_estimator` replaces it in the second stage.
    """

    def _fit_effect(
        self, experiment: Experiment, expected: Floats, treatment: int, learner: Learner, seed: int
    ) -> list[MeanModel]:
        rows = rows_of_pair(experiment, treatment)
        pair, chances, expected = experiment.take(rows), experiment.chances()[rows], expected[rows]
        propensity = chances[:, treatment] / (chances[:, 0] + chances[:, treatment])
        outcome_residual = pair.y - propensity * expected[:, treatment] - (1 - propensity) * expected[:, 0]
        treatment_residual = (pair.arm == treatment) - propensity
        weight = pair.weights() * treatment_residual**2
        weight *= pair.weights().sum() / weight.sum()
        target = outcome_residual / treatment_residual
        model = learner.fit(pair, target, weight, seed)
        if isinstance(model, ForeignMean) and np.ptp(weight):
            # The larger arm's rows are light, with huge targets. An estimator that samples rows by weight, as a
            # forest does, sees few of them and misses the level, which is known from all.
            overlap = pair.weights() * propensity * (1 - propensity)
            gap = np.average(target, weights=weight) - np.average(model.predict(pair.features), weights=overlap)
            model = replace(model, low=model.low + float(gap))
        return [model]
