"""Fitted models of a mean, whoever's estimator is inside."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from winnable.arrays import Floats
from winnable.data.schema import Features, Schema
from winnable.engine.boosting import Booster
from winnable.formula import Formula, Step
from winnable.storable import require, storable
from winnable.threads import row_blocks
from winnable.uplift.meta.inputs import EstimatorInputs


def is_probabilistic(estimator: Any) -> bool:
    return hasattr(estimator, "predict_proba")


@storable("ConstantMean")
@dataclass(frozen=True)
class ConstantMean:
    """For a target that never varies, such as an arm with no success, on which a classifier would fail."""

    value: float

    def predict(self, features: Features) -> Floats:
        return np.full(features.n_rows, self.value)


@storable("ForeignMean")
@dataclass(frozen=True, eq=False)
class SklearnMean:
    """The average of copies of a user's estimator. A classifier's probability p stands for low + span * p.

    A member is a plain number where its sample had one class.
    """

    inputs: EstimatorInputs
    members: tuple[Any, ...]
    low: float = 0.0
    span: float = 1.0

    def __post_init__(self) -> None:
        usable = [isinstance(member, float) or hasattr(member, "predict") for member in self.members]
        require(isinstance(self.inputs, EstimatorInputs) and usable and all(usable), "an inner model is malformed")

    def predict(self, features: Features) -> Floats:
        mean = np.zeros(features.n_rows)
        for rows in row_blocks(features.n_rows):
            X = self.inputs.of(features.take(rows))
            for member in self.members:
                mean[rows] += _prediction(member, X) / len(self.members)
        return self.low + self.span * mean

    def link(self, features: Features) -> Floats:
        """A regressor's prediction, or a classifier's own score, which is the log odds for a logistic one."""
        if not all(is_probabilistic(member) and hasattr(member, "decision_function") for member in self.members):
            return self.predict(features)
        X = self.inputs.of(features)
        return np.asarray(np.mean([member.decision_function(X) for member in self.members], axis=0))


MeanModel = Booster | ConstantMean | SklearnMean


def link_of(model: MeanModel, features: Features) -> Floats:
    return model.link(features) if isinstance(model, SklearnMean) else model.predict(features)


def check_models(models: Any, count: int, schema: Schema, n_arms: int) -> None:
    require(isinstance(models, tuple) and len(models) == count, "the inner models do not fit the arms")
    for model in models:
        require(isinstance(model, MeanModel), "an inner model is of an unknown kind")
        if isinstance(model, Booster):
            model.check(schema)
        elif isinstance(model, SklearnMean):
            model.inputs.check(schema, n_arms)


def _prediction(member: Any, X: Any) -> Floats | float:
    if isinstance(member, float):
        return member
    return np.asarray(member.predict_proba(X))[:, 1] if is_probabilistic(member) else np.ravel(member.predict(X))


@dataclass(frozen=True, eq=False)
class LinearCombination:
    """uplift = bias + weights @ the models' predictions, with a row of weights a treatment."""

    weights: Floats
    bias: float = 0.0

    def formula(self, models: Sequence[MeanModel]) -> Formula:
        """Each of `models` is a booster or a constant."""
        boosters = {position: model for position, model in enumerate(models) if isinstance(model, Booster)}
        steps = [
            Step((source,), (1.0,), link="logistic" if booster.loss == "logistic" else "identity")
            for source, booster in enumerate(boosters.values())
        ]
        value_of = {position: len(boosters) + step for step, position in enumerate(boosters)}
        constants = [model.value if isinstance(model, ConstantMean) else 0.0 for model in models]
        for row in self.weights:
            used = [position for position in boosters if row[position]]
            inputs = tuple(value_of[position] for position in used)
            steps.append(Step(inputs, tuple(row[used].tolist()), self.bias + float(row @ constants)))
        outputs = tuple(range(2 * len(boosters), len(boosters) + len(steps)))
        return Formula(tuple(booster.model for booster in boosters.values()), tuple(steps), outputs)
