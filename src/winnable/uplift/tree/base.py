"""What the tree and the forest share: their inputs to the engine, and prediction from their fitted trees."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from winnable.arrays import Array, Floats
from winnable.data.experiment import Experiment
from winnable.data.schema import Features
from winnable.engine.criteria import DIVERGENCES, UNLIMITED_DEPTH, UPLIFT_CRITERIA, SplitParameters
from winnable.engine.leaves import Responses
from winnable.engine.trees import TreeModel
from winnable.errors import InputError
from winnable.formula import Formula
from winnable.parameters import check_choice, check_flag, check_integer, check_number
from winnable.storable import require
from winnable.uplift.base import UpliftEstimator


class ClassUpliftTrees(UpliftEstimator):
    """`model_` has an output for each treatment or, with several classes, for each class and treatment."""

    _takes_classes: ClassVar[bool] = True

    model_: TreeModel

    @property
    def classes_(self) -> Array:
        if not self.outcome_.is_rate:
            raise AttributeError("A numeric outcome has no classes.")
        return np.array(self.outcome_.labels, dtype=object)

    def predict_class_uplift(self, X: Any) -> Floats:
        """The change that treatment makes in each class's probability.

        Parameters
        ----------
        X : table or array
            Rows with the features that the model was fitted on.

        Returns
        -------
        ndarray
            Of the shape (rows, classes), or (rows, treatments, classes), in the order of `classes_`.
        """
        features, outcome = self._encode(X), self.outcome_
        if not outcome.is_rate:
            raise InputError(f"The outcome ({outcome.name!r}) is an amount. Use predict, or pass classes as text.")
        by_class = self._predict_by_class(features).transpose(0, 2, 1)
        if outcome.kind == "binary":
            by_class = by_class * [1.0 if label == outcome.positive else -1.0 for label in outcome.labels]
        return self._as_returned(np.clip(by_class, -1.0, 1.0))

    def _formula(self) -> Formula:
        return Formula.of(self.model_, self._uplift_outputs())

    def _uplift_outputs(self) -> slice:
        self.outcome_.require_positive()
        n_treatments = len(self.arms_.treatments)
        position = self.outcome_.labels.index(self.outcome_.positive) if self.outcome_.kind == "classes" else 0
        return slice(position * n_treatments, (position + 1) * n_treatments)

    def _predict(self, features: Features) -> Floats:
        return self.model_.predict(features, getattr(self, "n_jobs", None))[:, self._uplift_outputs()]

    def _predict_by_class(self, features: Features) -> Floats:
        outputs = self.model_.predict(features, getattr(self, "n_jobs", None))
        return outputs.reshape(features.n_rows, self._n_classes, len(self.arms_.treatments))

    @property
    def _n_classes(self) -> int:
        return len(self.outcome_.labels) if self.outcome_.kind == "classes" else 1

    def _check_learned(self) -> None:
        require(isinstance(self.model_, TreeModel), "its trees are missing")
        self.model_.check(self.schema_, self._n_classes * len(self.arms_.treatments))


class Scales(NamedTuple):
    """Splits are chosen in single precision, which an outcome such as 1e9 + noise would defeat."""

    weight: float
    center: float = 0.0
    spread: float = 1.0

    @classmethod
    def of(cls, experiment: Experiment, baseline: Floats | None) -> "Scales":
        weight = float(experiment.balancing_weights().mean()) if experiment.is_weighted else 1.0
        if experiment.outcome.is_rate:
            return cls(weight)
        target = experiment.y if baseline is None else experiment.y - baseline
        return cls(weight, float(target.mean()), float(target.std()) or 1.0)


@dataclass(frozen=True, eq=False)
class TreeInputs:
    """`splitting` chooses the splits, and `estimating` fills the leaves. Their targets are in units of `scale`."""

    splitting: Responses
    estimating: Responses
    split_classes: int
    leaf_classes: int
    scale: float

    @classmethod
    def of(
        cls, experiment: Experiment, criterion: str, baseline: Floats | None = None, scales: Scales | None = None
    ) -> "TreeInputs":
        """`baseline` is a prediction of the outcome that ignores the arm. Subtracting it leaves less noise.

        Rows whose sums are to be added to others' must share their `scales`.
        """
        scales = scales or Scales.of(experiment, baseline)
        weight = experiment.balancing_weights() / scales.weight if experiment.is_weighted else None
        outcome = experiment.outcome
        if experiment.y_class is not None:
            n_classes = len(outcome.labels)
            cell = experiment.y_class.astype(np.uint16) * experiment.n_arms + experiment.arm
            by_class = Responses.of(cell, weight, np.ones(experiment.n_rows))
            if criterion in DIVERGENCES or outcome.positive is None:
                return cls(by_class, by_class, n_classes, n_classes, 1.0)
            return cls(Responses.of(experiment.arm, weight, experiment.y), by_class, 1, n_classes, 1.0)

        target = experiment.y if baseline is None else experiment.y - baseline
        if not outcome.is_rate:
            target = (target - scales.center) / scales.spread
        centred = Responses.of(experiment.arm, weight, target)
        needs_raw = criterion in DIVERGENCES and baseline is not None
        return cls(
            Responses.of(experiment.arm, weight, experiment.y) if needs_raw else centred, centred, 1, 1, scales.spread
        )


def split_parameters(
    experiment: Experiment, criterion: str, *, gain_ratio: bool, smoothing: float, max_depth: int | None
) -> SplitParameters:
    """Check the settings that the tree and the forest share. The gain ratio and smoothing serve the divergences."""
    check_choice("criterion", criterion, UPLIFT_CRITERIA)
    check_flag("gain_ratio", gain_ratio)
    if criterion in DIVERGENCES and not experiment.outcome.is_rate:
        raise InputError(
            f"The criterion {criterion!r} compares chances of classes, but the outcome ({experiment.outcome.name!r}) "
            "is an amount. Use 'variance', 'significance' or 'ddp'. If its values are classes, pass them as text."
        )
    return SplitParameters(
        UPLIFT_CRITERIA[criterion],
        n_arms=experiment.n_arms,
        max_depth=UNLIMITED_DEPTH if max_depth is None else check_integer("max_depth", max_depth, 0, UNLIMITED_DEPTH),
        smoothing=check_number("smoothing", smoothing, 0),
        gain_ratio=gain_ratio,
    )
