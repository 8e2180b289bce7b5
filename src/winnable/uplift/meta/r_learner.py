"""Outcome residuals against treatment residuals (Nie and Wager, 2021)."""

from dataclasses import replace

import numpy as np

from winnable.arrays import Floats
from winnable.data.experiment import Experiment
from winnable.storable import storable
from winnable.uplift.meta.base import TwoStageLearner, propensity_in_pair, rows_of_pair
from winnable.uplift.meta.learner import Learner, MeanModel
from winnable.uplift.meta.models import SklearnMean


@storable("RLearner")
class RLearner(TwoStageLearner):
    """The R-learner (Nie and Wager, 2021): regress the outcome's residual on the treatment's residual.

    It minimizes sum (y - m(x) - (t - e(x)) uplift(x))^2, for a cross-fitted mean outcome m and the propensity e.
    Rows whose arm was nearly certain count for little, so it is steady where overlap is poor. Each treatment is
    fitted on its own rows and the control's.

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
        rows = rows_of_pair(experiment, treatment)
        pair, expected = experiment.take(rows), expected[rows]
        propensity = propensity_in_pair(experiment, treatment)[rows]
        outcome_residual = pair.y - propensity * expected[:, treatment] - (1 - propensity) * expected[:, 0]
        treatment_residual = (pair.arm == treatment) - propensity
        weight = pair.weights() * treatment_residual**2
        weight *= pair.weights().sum() / weight.sum()
        target = outcome_residual / treatment_residual
        model = learner.fit(pair, target, weight, seed)
        if isinstance(model, SklearnMean) and np.ptp(weight):
            # The larger arm's rows are light, with huge targets. An estimator that samples rows by weight, as a
            # forest does, sees few of them and misses the level, which is known from all.
            overlap = pair.weights() * propensity * (1 - propensity)
            gap = np.average(target, weights=weight) - np.average(model.predict(pair.features), weights=overlap)
            model = replace(model, low=model.low + float(gap))
        return [model]
