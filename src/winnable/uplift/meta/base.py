"""What the meta-learners share. Some subtract models of the outcome, and others regress a pseudo-outcome.

Asking the model, rather than opening it, undoes whatever scaling and encoding a pipeline does on the way.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from winnable.arrays import Array, Floats, Label
from winnable.data.design import Design, Term
from winnable.data.experiment import Experiment
from winnable.data.schema import Features, Schema
from winnable.data.values import MISSING_CODE
from winnable.errors import InputError
from winnable.formula import Formula
from winnable.nuisance.cross_fitting import Predict, cross_fit
from winnable.nuisance.outcomes import cross_fit_outcomes
from winnable.parameters import RandomState, child_seeds
from winnable.progress import task
from winnable.storable import require
from winnable.threads import thread_count
from winnable.uplift.base import UpliftEstimator
from winnable.uplift.meta.adapters import as_regressor, smoothed
from winnable.uplift.meta.inputs import EstimatorInputs
from winnable.uplift.meta.learner import BoostingLearner, Learner, MeanModel, SklearnLearner, check_estimator
from winnable.uplift.meta.models import ConstantMean, LinearCombination, SklearnMean, check_models

NOT_LINEAR = (
    "The model is not linear in the columns, so it has no coefficients. Fit it with a linear estimator: "
    "LogisticRegression or Ridge for outcomes, and a regressor such as Ridge for a stage that models the effect."
)
# Random rows on which linearity is checked. A model that is not linear fails on almost any one of them.
_CHECK_ROWS = 64


class MetaLearner(UpliftEstimator):
    """An uplift estimator built from models of a conditional mean, which it keeps in `models_`."""

    models_: tuple[MeanModel, ...]
    design_: Design | None

    def __init__(
        self,
        estimator: Any = None,
        *,
        control: Label | None = None,
        positive: Label | None = None,
        assignment: str = "check",
        vouch: Sequence[str] = (),
        random_state: RandomState = None,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.control = control
        self.positive = positive
        self.assignment = assignment
        self.vouch = vouch
        self.random_state = random_state
        self.n_jobs = n_jobs

    @abstractmethod
    def _fit_models(self, experiment: Experiment, learner: Learner, seed: int) -> list[MeanModel]: ...

    def coefficients(self) -> pd.DataFrame:
        """A linear estimator's intercept and coefficients, by column name and in the columns' own units.

        Returns
        -------
        pandas.DataFrame
            A row for each term. A model of each arm's outcome has a column for each arm, and a model of uplift has one
            for each treatment. Values are log odds for a logistic regression, and otherwise in the outcome's units.
        """
        check_is_fitted(self, "models_")
        if self.design_ is None:
            raise InputError(NOT_LINEAR)
        return linear_coefficients(self._linear_scores, self.design_, self.schema_, self._linear_labels())

    def _linear_scores(self, features: Features) -> Floats:
        return self._predict(features)

    def _linear_labels(self) -> Sequence[Label]:
        return self.arms_.treatments

    def _fit(self, experiment: Experiment, seed: int) -> None:
        thread_count(self.n_jobs)
        self.design_ = None
        with task(f"Fitting {type(self).__name__}"):
            self.models_ = tuple(self._fit_models(experiment, self._learner("estimator", experiment), seed))

    def _learner(self, setting: str, experiment: Experiment) -> Learner:
        if (estimator := getattr(self, setting)) is None:
            return BoostingLearner(self.n_jobs)
        estimator = check_estimator(setting, estimator, experiment.outcome)
        if self.design_ is None:
            self.design_ = Design.learn(experiment.features, experiment.weight)
        return SklearnLearner(estimator, EstimatorInputs.suited_to(estimator, self.design_))

    def _predict(self, features: Features) -> Floats:
        return predict_each(self.models_, features)

    def _linear_combination(self) -> LinearCombination | None:
        """How `models_` add up to uplift, or None if they do not simply add."""
        return LinearCombination(np.eye(len(self.models_)))

    def _formula(self) -> Formula:
        combination = self._linear_combination()
        if combination is None or any(isinstance(model, SklearnMean) for model in self.models_):
            return super()._formula()
        return combination.formula(self.models_)

    def _check_learned(self) -> None:
        check_models(self.models_, self._model_count(), self.schema_, len(self.arms_))
        self._check_design()

    def _check_design(self) -> None:
        require(isinstance(self.design_, Design | None), "the design is malformed")
        if self.design_ is not None:
            self.design_.check(self.schema_)

    def _model_count(self) -> int:
        return len(self.arms_.treatments)


class OutcomeLearner(MetaLearner):
    """Predicts the outcome under each arm, and subtracts."""

    @abstractmethod
    def _outcomes(self, features: Features) -> Floats:
        """(rows, arms), control first."""

    def predict_outcomes(self, X: Any) -> pd.DataFrame:
        """Each row's expected outcome under each arm.

        Parameters
        ----------
        X : table or array
            Rows with the features that the model was fitted on.

        Returns
        -------
        pandas.DataFrame
            A column for each arm, with the control first.
        """
        return self._outcome_frame(X, self._outcomes(self._encode(X)))

    def _predict(self, features: Features) -> Floats:
        outcomes = self._outcomes(features)
        outcomes = np.clip(outcomes, 0.0, 1.0) if self.outcome_.is_rate else outcomes
        return np.asarray(outcomes[:, 1:] - outcomes[:, :1])

    def _linear_labels(self) -> Sequence[Label]:
        return self.arms_.labels


def predict_each(models: Sequence[MeanModel], features: Features) -> Floats:
    return np.column_stack([model.predict(features) for model in models])


def fit_each_arm(experiment: Experiment, learner: Learner, seed: int) -> list[MeanModel]:
    """A model of the outcome in each arm, weighted to resemble all rows. A fold can lack an arm that is one unit."""
    weight, models = experiment.balancing_weights(), []
    for arm, arm_seed in enumerate(child_seeds(seed, experiment.n_arms)):
        rows = np.flatnonzero(experiment.arm == arm)
        if len(rows):
            models.append(learner.fit(experiment.take(rows), experiment.y[rows], weight[rows], arm_seed))
        else:
            models.append(ConstantMean(float(np.average(experiment.y, weights=weight))))
    return models


def propensity_in_pair(experiment: Experiment, treatment: int) -> Floats:
    """Each row's probability of one treatment, given that it has either that or the control."""
    by_arm = experiment.chances()
    return np.asarray(by_arm[:, treatment] / (by_arm[:, 0] + by_arm[:, treatment]))


def rows_of_pair(experiment: Experiment, treatment: int) -> Any:
    """The rows of one treatment and of the control."""
    return slice(None) if experiment.n_arms == 2 else np.flatnonzero(np.isin(experiment.arm, (0, treatment)))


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
        if not isinstance(learner, SklearnLearner):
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


def linear_coefficients(
    score: Callable[[Features], Floats], design: Design, schema: Schema, labels: Sequence[Label]
) -> pd.DataFrame:
    """A column for each of `labels`. The reference is the commonest category, or a number's mean if it is missing."""
    probes = np.vstack([np.zeros(len(design)), np.eye(len(design)), _mixed_steps(design)])
    scores = score(_rows_at(probes, design, schema))
    base, changes = scores[0], scores[1 : 1 + len(design)] - scores[0]
    if np.abs(base + probes @ changes - scores).max() > 1e-5 * np.abs(scores).max():
        raise InputError(NOT_LINEAR)
    slopes = changes / np.array([term.scale for term in design.terms])[:, None]
    intercept = base - [term.center if term.kind == "value" else 0.0 for term in design.terms] @ slopes
    index = pd.Index(["(intercept)", *design.names], name="term")
    return pd.DataFrame(np.vstack([intercept, slopes]), index=index, columns=list(labels))


def _mixed_steps(design: Design) -> Floats:
    """Rows in which every feature moves at once, each along one of its terms, to expose curvature or interactions."""
    rng, steps = np.random.default_rng(0), np.zeros((_CHECK_ROWS, len(design)))
    owners = np.array([term.feature for term in design.terms])
    is_value = np.array([term.kind == "value" for term in design.terms])
    for feature in np.unique(owners):
        chosen = rng.choice(np.flatnonzero(owners == feature), _CHECK_ROWS)
        steps[np.arange(_CHECK_ROWS), chosen] = np.where(is_value[chosen], rng.normal(size=_CHECK_ROWS), 1.0)
    return steps


def _rows_at(steps: Floats, design: Design, schema: Schema) -> Features:
    columns: list[Array] = [
        np.zeros(len(steps), np.int32 if feature.kind == "category" else np.float64) for feature in schema.features
    ]
    for term, step in zip(design.terms, steps.T, strict=True):
        _move(columns[term.feature], term, step)
    return Features(schema, tuple(columns), len(steps))


def _move(column: Array, term: Term, step: Floats) -> None:
    if term.kind == "value":
        column[:] = term.center + term.scale * step
    elif term.kind == "category":
        column[step != 0] = term.code
    else:
        column[step != 0] = np.nan if column.dtype == np.float64 else MISSING_CODE
