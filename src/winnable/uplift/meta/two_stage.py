"""Meta-learners that model the outcome first, and then regress an estimate of each row's uplift."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from winnable.arrays import Floats, Label
from winnable.data.experiment import Experiment
from winnable.nuisance.cross_fitting import Predict, cross_fit
from winnable.nuisance.outcomes import cross_fit_outcomes
from winnable.parameters import RandomState, child_seeds
from winnable.uplift.meta.adapters import as_regressor, smoothed
from winnable.uplift.meta.base import MetaLearner, fit_each_arm, predict_each
from winnable.uplift.meta.learner import BoostingLearner, ForeignLearner, Learner
from winnable.uplift.meta.models import MeanModel


class TwoStageLearner(MetaLearner):
    """`estimator` models the outcome, and the effect too unless `effect_estimator` is given."""

    def __init__(
        self,
        estimator: Any = None,
        *,
        effect_estimator: Any = None,
        control: Label | None = None,
        positive: Label | None = None,
        assignment: str = "check",
        vouch: Sequence[str] = (),
        random_state: RandomState = None,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            estimator,
            control=control,
            positive=positive,
            assignment=assignment,
            vouch=vouch,
            random_state=random_state,
            n_jobs=n_jobs,
        )
        self.effect_estimator = effect_estimator

    @abstractmethod
    def _fit_effect(
        self, experiment: Experiment, expected: Floats, treatment: int, learner: Learner, seed: int
    ) -> list[MeanModel]:
        """The models of one treatment's uplift. `expected` is each row's outcome under each arm."""

    def _fit_models(self, experiment: Experiment, learner: Learner, seed: int) -> list[MeanModel]:
        effect_learner = self._effect_learner(experiment, learner)
        outcome_seed, *seeds = child_seeds(seed, experiment.n_arms)
        expected = self._expected_outcomes(experiment, learner, outcome_seed)
        return [
            model
            for treatment, effect_seed in enumerate(seeds, start=1)
            for model in self._fit_effect(experiment, expected, treatment, effect_learner, effect_seed)
        ]

    def _effect_learner(self, experiment: Experiment, outcome_learner: Learner) -> Learner:
        borrowed = self.effect_estimator is None
        learner = outcome_learner if borrowed else self._learner("effect_estimator", experiment)
        if not isinstance(learner, ForeignLearner):
            return learner
        regressor = as_regressor(learner.estimator)
        return replace(learner, estimator=smoothed(regressor, experiment) if borrowed else regressor)

    def _expected_outcomes(self, experiment: Experiment, learner: Learner, seed: int) -> Floats:
        if isinstance(learner, BoostingLearner):
            return cross_fit_outcomes(experiment, seed, self.n_jobs)

        def fit(train: Experiment, fold_seed: int) -> Predict:
            return partial(predict_each, fit_each_arm(train, learner, fold_seed))

        # One fold at a time: some estimators draw on a random generator that all threads share.
        return cross_fit(experiment, fit, seed)
