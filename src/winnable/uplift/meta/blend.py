"""A sum of boosters as a formula, so that a default meta-learner can be explained and exported."""

from collections.abc import Sequence
from dataclasses import dataclass

from winnable.arrays import Floats
from winnable.engine.boosting import Booster
from winnable.uplift.formula import Formula, Step
from winnable.uplift.meta.models import ConstantMean, MeanModel


@dataclass(frozen=True, eq=False)
class Blend:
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
