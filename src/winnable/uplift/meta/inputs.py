"""Features in the form that a user's own estimator expects."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder

from winnable.arrays import Array, Floats
from winnable.data.design import Design
from winnable.data.schema import Feature, Features, Schema
from winnable.data.values import MISSING_CODE
from winnable.storable import require, storable

Layout = Literal["array", "terms", "table"]

_ENCODERS = (ColumnTransformer, OneHotEncoder, OrdinalEncoder, TargetEncoder)


def encodes_for_itself(estimator: Any) -> bool:
    """Whether an estimator, or a part of it, picks columns or encodes categories."""
    settings = estimator.get_params() if hasattr(estimator, "get_params") else {}
    return any(isinstance(part, _ENCODERS) for part in (estimator, *settings.values())) or any(
        name.endswith("categorical_features") and isinstance(value, list | tuple | np.ndarray)
        for name, value in settings.items()
    )


@storable("EstimatorInputs")
@dataclass(frozen=True, eq=False)
class EstimatorInputs:
    """`layout` is the design's terms as an "array" or as a frame of named "terms", or the user's own "table".

    With `n_arms`, the last feature is the arm. It adds an indicator for each arm, and that indicator
    times every other column, after `encoder` (the fitted head of a pipeline) has turned a table into numbers.
    """

    design: Design
    layout: Layout
    n_arms: int = 0
    encoder: Any = None

    def __post_init__(self) -> None:
        require(isinstance(self.design, Design) and self.layout in get_args(Layout), "the inputs are malformed")

    @classmethod
    def suited_to(cls, estimator: Any, design: Design) -> "EstimatorInputs":
        if encodes_for_itself(estimator):
            return cls(design, "table")
        # A pipeline's steps may pick columns by name, whereas LightGBM and its like refuse many names.
        return cls(design, "terms" if isinstance(estimator, Pipeline) else "array")

    def of(self, features: Features) -> Any:
        if self.layout == "table":
            table = self._table(features)
            return self._crossed(self._encoded(table), features) if self.n_arms else table
        matrix = self._in_own_units(features.schema).matrix(features)
        if self.n_arms:
            matrix = self._crossed(matrix, features)
        if self.layout == "array":
            return matrix
        names = self.design.names
        crossed = [f"arm {arm}{suffix}" for arm in range(self.n_arms) for suffix in ("", *(f": {n}" for n in names))]
        return pd.DataFrame(matrix, columns=[*names, *crossed], copy=False)

    def check(self, schema: Schema, n_arms: int) -> None:
        self.design.check(schema)
        require(self.n_arms in (0, n_arms), "the inputs fit other arms")

    def _in_own_units(self, schema: Schema) -> Design:
        """Numbers go in as they are. Dates stay standardized, since days from 1970 would stall most solvers."""
        kinds = tuple(feature.kind for feature in schema.features)
        if kinds not in self._designs:
            terms = self.design.terms
            own = (term if kinds[term.feature] == "date" else replace(term, center=0.0, scale=1.0) for term in terms)
            self._designs[kinds] = Design(tuple(own))
        return self._designs[kinds]

    @cached_property
    def _designs(self) -> dict[tuple[str, ...], Design]:
        return {}

    def _table(self, features: Features) -> pd.DataFrame:
        own = list(zip(features.schema.features, features.columns, strict=True))[: -1 if self.n_arms else None]
        return pd.DataFrame(
            {
                feature.name: _column(feature, values, self._means.get(at, 0.0))
                for at, (feature, values) in enumerate(own)
            }
        )

    @cached_property
    def _means(self) -> dict[int, float]:
        return {term.feature: term.fill for term in self.design.terms if term.kind == "value"}

    def _encoded(self, table: pd.DataFrame) -> Floats:
        encoded = self.encoder.transform(table)
        return np.asarray(encoded.toarray() if sparse.issparse(encoded) else encoded, dtype=np.float64)

    def _crossed(self, matrix: Floats, features: Features) -> Floats:
        """Without the products, a linear model could give only one uplift for everybody."""
        indicators = [(features.columns[-1] == arm)[:, None] for arm in range(self.n_arms)]
        return np.hstack([matrix, *(part for indicator in indicators for part in (indicator, indicator * matrix))])


def _column(feature: Feature, values: Array, mean: float) -> pd.Series:
    """What fitting never saw becomes the mean, or the commonest category."""
    if feature.kind == "category":
        labels = np.array([*feature.categories, np.nan], dtype=object)
        seen = values >= (MISSING_CODE if feature.has_missing else 0)
        return pd.Series(labels[np.where(seen, values, 0)], dtype=object)
    numbers = pd.Series(values if feature.has_missing else np.where(np.isnan(values), mean, values))
    return pd.to_datetime((numbers * 86_400).round(), unit="s") if feature.kind == "date" else numbers
