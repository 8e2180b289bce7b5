"""What the tree and the forest share once they are fitted."""

from typing import Any, ClassVar

import numpy as np

from winnable.arrays import Array, Floats
from winnable.data.schema import Features
from winnable.engine.trees import TreeModel
from winnable.errors import InputError
from winnable.storage.registry import require
from winnable.uplift.base import UpliftEstimator
from winnable.uplift.formula import Formula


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
        """The change in each class's chance, in the order of `classes_`: (n, classes), or (n, treatments, classes)."""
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
