"""One model of a transformed outcome (Jaskowski and Jaroszewicz, 2012)."""

from dataclasses import replace

import numpy as np

from winnable.arrays import Floats
from winnable.data.experiment import Experiment
from winnable.data.schema import Features
from winnable.nuisance.scores import arm_means, doubly_robust_uplift, inverse_propensity_weights, midpoint_of_arms
from winnable.parameters import child_seeds
from winnable.storable import storable
from winnable.uplift.meta.base import MetaLearner, predict_each, rows_of_pair
from winnable.uplift.meta.learner import Learner, MeanModel, SklearnLearner
from winnable.uplift.meta.models import LinearCombination, is_probabilistic, link_of


@storable("ClassTransformation")
class ClassTransformation(MetaLearner):
    """The class variable transformation (Jaskowski and Jaroszewicz, 2012): uplift from one classifier.

    The class z is 1 for treated successes and control failures, and uplift is 2 P(z = 1) - 1. Rows are weighted so
    that both arms count equally, without which unequal arms would read as uplift.

    A regressor gets z = 1/2 + (y - m) for the treated and 1/2 - (y - m) for controls, where m is midway between the
    arms' means. That has the same expectation and less noise, and it serves amounts too.

    Parameters
    ----------
    estimator : scikit-learn classifier, regressor or pipeline, optional
        The model of z. It is copied, never changed. The default is winnable's own booster.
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
        seeds = child_seeds(seed, experiment.n_arms - 1)
        return [_fit_pair(experiment, treatment, learner, seed) for treatment, seed in enumerate(seeds, start=1)]

    def _predict(self, features: Features) -> Floats:
        return 2 * predict_each(self.models_, features) - 1

    def _linear_combination(self) -> LinearCombination:
        return LinearCombination(2 * np.eye(len(self.models_)), -1.0)

    def _linear_scores(self, features: Features) -> Floats:
        """The log odds of z from a logistic regression, and uplift itself from a regressor."""
        links = np.column_stack([link_of(model, features) for model in self.models_])
        return links if is_probabilistic(self.estimator) else 2 * links - 1


def _fit_pair(experiment: Experiment, treatment: int, learner: Learner, seed: int) -> MeanModel:
    rows = rows_of_pair(experiment, treatment)
    pair, weight = experiment.take(rows), inverse_propensity_weights(experiment)[rows]
    weight *= pair.weights().sum() / weight.sum()
    classifies = isinstance(learner, SklearnLearner) and is_probabilistic(learner.estimator)
    origin = 0.5 if classifies else midpoint_of_arms(experiment, treatment)
    z = 0.5 + np.where(pair.arm == treatment, 1, -1) * (pair.y - origin)
    model = learner.fit(pair, z, weight, seed)
    if isinstance(learner, SklearnLearner) and np.ptp(weight) and _misses_average_effect(model, experiment, treatment):
        return replace(learner, thin=True).fit(pair, z, weight, seed)
    return model


def _misses_average_effect(model: MeanModel, experiment: Experiment, treatment: int) -> bool:
    """Whether mean uplift is over a standard error from the average effect.

    A model that all but memorizes rows, as a deep forest does, accepts weights and is hardly moved by them.
    """
    pseudo_outcome = doubly_robust_uplift(experiment, arm_means(experiment), treatment)
    share = experiment.weights() / experiment.weights().sum()
    effect = share @ pseudo_outcome
    error = np.linalg.norm(share * (pseudo_outcome - effect))
    return bool(abs(2 * share @ model.predict(experiment.features) - 1 - effect) > error)
