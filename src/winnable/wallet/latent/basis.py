"""Predictors as the columns of a regression: a constant, the design's terms, then spline terms."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import stats

from winnable.arrays import Booleans, Floats, Integers
from winnable.data.design import MAX_INDICATORS, Design, Term
from winnable.data.frames import Table, require_columns
from winnable.data.schema import Feature, Features, Schema
from winnable.data.values import UNSEEN_CODE
from winnable.errors import InputError, counted, quoted
from winnable.limits import MAX_WALLET_TERMS
from winnable.storable import require, storable

SCALING_ROWS = 200_000
# Harrell's places for five knots (Regression Modeling Strategies).
KNOT_QUANTILES = (0.05, 0.275, 0.5, 0.725, 0.95)


@storable("Bend")
@dataclass(frozen=True)
class SplineTerm:
    """A term of a natural cubic spline in the design's column `term`: 0 before `knot`, and straight after `last`."""

    term: int
    knot: float
    next_to_last: float
    last: float

    def values(self, x: Floats) -> Floats:
        def cubic(knot: float) -> Floats:
            return (np.maximum(x - knot, 0) ** 3 - np.maximum(x - self.last, 0) ** 3) / (self.last - knot)

        return (cubic(self.knot) - cubic(self.next_to_last)) / (self.last - self.knot)


@storable("Basis", stored_as={"spline_terms": "bends"})
@dataclass(frozen=True)
class Basis:
    """Column 0 is the constant, whether or not an equation uses it.

    A predictor in `logs` reaches the design as log(max(value, floor)), with the floor that is stored under its name.
    """

    schema: Schema
    design: Design
    spline_terms: tuple[SplineTerm, ...] = ()
    has_intercept: bool = True
    logs: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.design.check(self.schema)
        require(all(0 <= spline.term < len(self.design) for spline in self.spline_terms), "a spline names no term")
        require(all(floor > 0 for floor in self.logs.values()), "a log has no floor")

    @classmethod
    def learn(cls, features: Features, splines: Sequence[str], logs: dict[str, float], intercept: bool) -> "Basis":
        schema, features = features.schema, _with_logs(features, logs)
        _refuse_identifiers(features)
        # Centres and scales serve only to keep the sums well conditioned, so evenly spaced rows are enough.
        terms = Design.learn(features.take(slice(None, None, features.n_rows // SCALING_ROWS + 1))).terms
        if intercept:
            terms = tuple(term for term in terms if not _is_baseline(term, schema.features[term.feature]))
        else:
            terms = tuple(replace(term, center=0.0) for term in terms)
        spline_terms = tuple(spline for name in splines for spline in _spline_terms(name, features, terms))
        basis = cls(schema, Design(terms), spline_terms, intercept, logs)
        if len(basis) > MAX_WALLET_TERMS:
            raise InputError(
                f"The predictors make {len(basis):,} terms, over the limit of {MAX_WALLET_TERMS:,}. The widest are "
                f"{basis.widest(np.arange(len(basis)))}. Use fewer columns, or merge categories."
            )
        return basis

    def __len__(self) -> int:
        return 1 + len(self.design) + len(self.spline_terms)

    @cached_property
    def names(self) -> list[str]:
        logged = [term.kind == "value" and term.name in self.logs for term in self.design.terms]
        names = [f"log({name})" if is_log else name for name, is_log in zip(self.design.names, logged, strict=True)]
        sources = [spline.term for spline in self.spline_terms]
        spline_terms = [f"{names[term]} (bend {sources[: at + 1].count(term)})" for at, term in enumerate(sources)]
        return ["intercept", *names, *spline_terms]

    @cached_property
    def owner(self) -> Integers:
        """The position in the schema of each column's feature, and -1 for the constant."""
        terms = self.design.terms
        return np.array(
            [-1, *(term.feature for term in terms), *(terms[spline.term].feature for spline in self.spline_terms)]
        )

    @cached_property
    def scale(self) -> Floats:
        """A coefficient divided by this is in its column's own units."""
        return np.array([1.0, *(term.scale for term in self.design.terms), *[1.0] * len(self.spline_terms)])

    @cached_property
    def origin(self) -> Floats:
        """The row at which numbers are 0, categories are the commonest, and dates are their mean."""
        is_date = [feature.kind == "date" for feature in self.schema.features]
        zeros = [0.0 if is_date[term.feature] else -term.center / term.scale for term in self.design.terms]
        return np.array([1.0, *zeros, *[0.0] * len(self.spline_terms)])

    @cached_property
    def blank_row(self) -> Floats:
        """The row of a customer for whom the table has no predictor at all."""
        return self.matrix(self.encode(pd.DataFrame(index=[0]), ())[0])[0]

    def columns_of(self, names: Collection[str]) -> Booleans:
        return np.isin(self.owner, [position for position, name in enumerate(self.schema.names) if name in names])

    def in_own_units(self, coef: Floats, names: Collection[str]) -> pd.Series:
        """The coefficients of some predictors, by the name of the term."""
        columns = np.flatnonzero(self.columns_of(names))
        return pd.Series((coef / self.scale)[columns], index=[self.names[column] for column in columns])

    def features_of(self, columns: Integers) -> list[str]:
        names = self.schema.names
        return [names[position] for position in dict.fromkeys(self.owner[columns].tolist()) if position >= 0]

    def widest(self, columns: Integers) -> str:
        """The features with most terms among `columns`, for a message."""
        counts = np.bincount(self.owner[columns] + 1)[1:]
        widest = [position for position in np.argsort(-counts, kind="stable")[:4] if counts[position]]
        return ", ".join(f"{self.schema.names[at]!r} ({counted(int(counts[at]), 'term')})" for at in widest)

    def matrix(self, features: Features, spare: int = 0) -> Floats:
        """A block of rows, stored by column, with `spare` more columns left for the caller to fill."""
        matrix = np.empty((features.n_rows, len(self) + spare), order="F")
        matrix[:, 0] = 1
        matrix[:, 1 : 1 + len(self.design)] = self.design.matrix(_with_logs(features, self.logs))
        for column, spline in enumerate(self.spline_terms, start=1 + len(self.design)):
            # NumPy is several times quicker on one number than on an array of one.
            matrix[:, column] = spline.values(matrix[0 if features.n_rows == 1 else slice(None), 1 + spline.term])
        return matrix

    def encode(self, frame: Table, needed: Collection[str]) -> tuple[Features, dict[str, int]]:
        """New rows, and their values that fitting never saw. A feature that is not `needed` may be absent."""
        used = Schema(tuple(feature for feature in self.schema.features if feature.name in needed))
        require_columns(frame.columns, used.names, "the model's predictors")
        found = {feature.name: feature.encode(frame[feature.name]) for feature in used.features}
        columns = tuple(
            found[feature.name]
            if feature.name in found
            else np.broadcast_to(UNSEEN_CODE if feature.kind == "category" else np.nan, len(frame))
            for feature in self.schema.features
        )
        novelties = Features(used, tuple(found.values()), len(frame)).count_novelties()
        return Features(self.schema, columns, len(frame)), novelties


def _with_logs(features: Features, floors: Mapping[str, float]) -> Features:
    if not floors:
        return features
    columns = (
        np.log(np.maximum(values, floors[name], dtype=np.float64)) if name in floors else values
        for name, values in zip(features.schema.names, features.columns, strict=True)
    )
    return replace(features, columns=tuple(columns))


def _is_baseline(term: Term, feature: Feature) -> bool:
    # Past the limit, the rare categories have no terms, and together are the baseline.
    return term.kind == "category" and term.code == 0 and len(feature.categories) <= MAX_INDICATORS


def _refuse_identifiers(features: Features) -> None:
    most = max(20, 0.9 * features.n_rows)
    if names := [feature.name for feature in features.schema.features if len(feature.categories) > most]:
        raise InputError(
            f"{quoted(names)} has different text on nearly every row, like an id, so it predicts nothing. "
            "Leave it out or, if it holds numbers, convert it."
        )


def _spline_terms(name: str, features: Features, terms: Sequence[Term]) -> list[SplineTerm]:
    numeric = {term.name: position for position, term in enumerate(terms) if term.kind == "value"}
    if name not in numeric:
        raise InputError(
            f"[[splines|--splines]] names {name!r}, which is not a numeric predictor. Those are {quoted(numeric)}."
        )
    term = terms[numeric[name]]
    values = features.columns[term.feature]
    values = values[~np.isnan(values)]
    knots = np.unique(np.quantile(values, KNOT_QUANTILES, method="nearest")) if len(values) else values
    if len(knots) < 3:
        raise InputError(
            f"Column {name!r} has too few distinct values for a spline. Drop it from [[splines|--splines]]."
        )
    *inner, next_to_last, last = ((knots.astype(float) - term.center) / term.scale).tolist()
    return [SplineTerm(numeric[name], knot, next_to_last, last) for knot in inner]


AUTO = "auto"
_SKEWED = 2.0
JUDGED_ROWS = 50_000


def choose_logs(features: Features, wanted: Sequence[str], log_spends: Sequence[Floats]) -> dict[str, float]:
    """For each predictor to be logged, its least positive value, which stands in for anything lower.

    Taken as it is, an amount such as revenue makes the wallet exponential in it, and one firm gets most of the total.
    """
    named = zip(features.schema.features, features.columns, strict=True)
    numbers = {feature.name: values for feature, values in named if feature.kind == "number"}
    if tuple(wanted) == (AUTO,):
        rows = slice(None, None, features.n_rows // JUDGED_ROWS + 1)
        spends = [spend[rows] for spend in log_spends]
        wanted = [name for name, values in numbers.items() if _fits_better_as_log(values[rows], spends)]
    if unfit := [name for name in wanted if name not in numbers or not (numbers[name] > 0).any()]:
        raise InputError(f"[[log|--log]] names {quoted(unfit)}, which is not a predictor with numbers above zero.")
    return {name: least_positive(numbers[name]) for name in wanted}


def note_on_logs(names: Sequence[str], wanted: Sequence[str]) -> list[str]:
    if not names or tuple(wanted) != (AUTO,):
        return []
    return [
        f"Took the log of {quoted(names, most=30)}, which is skewed and explains spend better that way. "
        "To choose for yourself, set [[log|--log]]."
    ]


def least_positive(values: Floats) -> float:
    return float(values.min(where=values > 0, initial=np.inf))


def _fits_better_as_log(values: Floats, log_spends: Sequence[Floats]) -> bool:
    known = values[~np.isnan(values)].astype(np.float64)
    if len(known) < 3 or known.min() < 0 or np.median(known) <= 0 or np.ptp(known) <= 1e-6 * known.max():
        return False
    if stats.skew(known) <= _SKEWED:
        return False
    logs = np.log(np.maximum(values, least_positive(known)))
    return sum(_explained(logs, spend) - _explained(values, spend) for spend in log_spends) > 0


def _explained(predictor: Floats, response: Floats) -> float:
    """The sum of squares that a straight line explains, to within rounding of a tie."""
    both = ~np.isnan(predictor) & ~np.isnan(response)
    if both.sum() < 3 or np.ptp(predictor[both]) == 0:
        return 0.0
    (spread, together), _ = np.cov(predictor[both], response[both])
    return round(float(both.sum() * together**2 / spread), 6)
