"""Features as a plain matrix, for linear models and for users' own estimators."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np

from winnable.arrays import Array, Floats
from winnable.data.schema import Feature, Features, Schema
from winnable.data.values import MISSING_CODE, UNSEEN_CODE
from winnable.storable import require, storable

MAX_INDICATORS = 100


@storable("Term")
@dataclass(frozen=True)
class Term:
    """One column of the matrix: (raw - center) / scale, where an unknown raw value counts as `fill`.

    raw is the feature's value, or 1 where it is blank, or 1 where it is the category at position `code`.
    A blank value is unknown. So is a category never seen, and a blank one where fitting saw none.
    """

    name: str
    feature: int
    kind: Literal["value", "blank", "category"]
    code: int = 0
    fill: float = 0.0
    center: float = 0.0
    scale: float = 1.0

    def __post_init__(self) -> None:
        require(math.isfinite(self.fill) and math.isfinite(self.center) and self.scale > 0, "a term is malformed")

    def raw(self, feature: Feature, values: Array) -> Floats:
        if self.kind == "value":
            return values.astype(np.float64)
        raw = (feature.is_blank(values) if self.kind == "blank" else values == self.code).astype(np.float64)
        if feature.kind == "category":
            raw[values == UNSEEN_CODE if feature.has_missing else values <= MISSING_CODE] = np.nan
        return raw

    def of_value(self, feature: Feature, value: float) -> float:
        """The matrix's entry for a single value."""
        if feature.kind == "category":
            is_unknown = value == UNSEEN_CODE or (value == MISSING_CODE and not feature.has_missing)
            raw = self.fill if is_unknown else value == (MISSING_CODE if self.kind == "blank" else self.code)
        else:
            raw = math.isnan(value) if self.kind == "blank" else self.fill if math.isnan(value) else value
        return (raw - self.center) / self.scale


@storable("Design")
@dataclass(frozen=True)
class Design:
    """Numbers and dates with blanks filled by the mean and flagged; the commonest categories one-hot coded."""

    terms: tuple[Term, ...]

    @classmethod
    def learn(
        cls,
        features: Features,
        weight: Floats | None = None,
        *,
        standardize: bool = True,
        max_indicators: int = MAX_INDICATORS,
    ) -> "Design":
        """`standardize` centres every column and gives values unit variance. Indicators stay a unit apart."""
        terms = []
        for index, (feature, values) in enumerate(zip(features.schema.features, features.columns, strict=True)):
            for term in _terms_of(index, feature, max_indicators):
                mean, deviation = _moments(term.raw(feature, values), weight)
                scale = deviation if standardize and term.kind == "value" and deviation > 0 else 1.0
                terms.append(Term(term.name, index, term.kind, term.code, mean, mean if standardize else 0.0, scale))
        return cls(tuple(terms))

    def __len__(self) -> int:
        return len(self.terms)

    @property
    def names(self) -> list[str]:
        return [term.name for term in self.terms]

    def matrix(self, features: Features, dtype: Any = np.float64) -> Floats:
        """Stored by column. Large jobs should pass `features.take(block)`, a block of rows at a time."""
        if features.n_rows == 1:
            return features.of_only_row(self._key, partial(self._only_row, features.schema)).astype(dtype)
        matrix = np.empty((features.n_rows, len(self)), dtype=dtype, order="F")
        for position, term in enumerate(self.terms):
            raw = term.raw(features.schema.features[term.feature], features.columns[term.feature])
            raw[np.isnan(raw)] = term.fill
            raw -= term.center
            np.divide(raw, term.scale, out=matrix[:, position], casting="same_kind")
        return matrix

    def _only_row(self, schema: Schema, values: list[float]) -> Floats:
        features = schema.features
        return np.array([[term.of_value(features[term.feature], values[term.feature]) for term in self.terms]])

    @cached_property
    def _key(self) -> str:
        """Equal for equal designs. Text, since its hash is computed only once."""
        return repr(self.terms)

    def check(self, schema: Schema) -> None:
        require(all(0 <= term.feature < len(schema) for term in self.terms), "a term names no feature")


def _terms_of(index: int, feature: Feature, max_indicators: int) -> list[Term]:
    if feature.kind == "category":
        labels = enumerate(feature.categories[:max_indicators])
        terms = [Term(f"{feature.name}={label}", index, "category", code) for code, label in labels]
    else:
        terms = [Term(feature.name, index, "value")]
    return [*terms, Term(f"{feature.name} is blank", index, "blank")] if feature.has_missing else terms


def _moments(raw: Floats, weight: Floats | None) -> tuple[float, float]:
    known = ~np.isnan(raw)
    if not known.all():
        raw, weight = raw[known], None if weight is None else weight[known]
    if not len(raw) or raw.min() == raw.max():
        return (float(raw[0]) if len(raw) else 0.0), 0.0
    mean = float(np.average(raw, weights=weight))
    return mean, float(np.sqrt(np.average((raw - mean) ** 2, weights=weight)))
