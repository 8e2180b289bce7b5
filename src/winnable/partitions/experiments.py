"""The checked experiment, in partitions, with a bounded sample of it on one worker."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from winnable.arrays import Array, Floats, Integers
from winnable.backend import Parts, Remote
from winnable.data.arms import Arms
from winnable.data.columns import kind_of, label_text, refuse_blanks, to_complete_numbers, to_labels
from winnable.data.experiment import Experiment, propensity_rows, require_fittable, resolve_columns
from winnable.data.frames import as_series
from winnable.data.outcomes import Outcome
from winnable.data.sampling import encode_weights, read_propensity, refuse_wrong_order
from winnable.data.schema import Features, Schema
from winnable.engine.sampling import as_units
from winnable.errors import InputError, counted
from winnable.limits import MIN_ARM_ROWS
from winnable.partitions.tables import (
    SAMPLE_ROWS,
    SAMPLE_SEED,
    ColumnSurvey,
    Place,
    find_places,
    fingerprint,
    sample_size,
    sampled,
    schema_of,
)

_FEWEST_SAMPLED_IN_ARM = 50
_MOST_OUTCOME_VALUES = 1_000


@dataclass(frozen=True, eq=False)
class Part(Experiment):
    """Some rows of an experiment. They may all be in one arm, so they carry the arms' shares of the whole."""

    row: Integers = field(kw_only=True)  # each one's number among all the rows
    unit_hash: Integers | None = field(kw_only=True)
    shares: Floats = field(kw_only=True)

    def arm_shares(self) -> Floats:
        return self.shares

    def take(self, rows: Array | slice) -> "Part":
        unit_hash = None if self.unit_hash is None else self.unit_hash[rows]
        return replace(super().take(rows), row=self.row[rows], unit_hash=unit_hash)  # type: ignore[call-arg,return-value]

    @property
    def lots(self) -> Integers:
        """What each row is drawn by. It is the same however the rows are divided."""
        return self.row if self.unit_hash is None else as_units(self.unit_hash)

    def alone(self) -> Experiment:
        """These rows as an experiment of their own."""
        return Experiment(**{name: getattr(self, name) for name in Experiment.__dataclass_fields__})


@dataclass(frozen=True, eq=False)
class Spread:
    """An experiment on a cluster. Every row is equally likely to be in `sample`, which is all of a small table."""

    parts: Parts[Part]
    sample: Remote[Part]
    schema: Schema
    arms: Arms
    outcome: Outcome
    n_rows: int
    sampled_rows: int
    has_propensity: bool


@dataclass(frozen=True, eq=False)
class Reading:
    """How to read an experiment's labels, and what is wanted of it."""

    control: Any = None
    positive: Any = None
    takes_classes: bool = False
    for_fitting: bool = True
    sample_rows: int = SAMPLE_ROWS


@dataclass(frozen=True, eq=False)
class _Columns:
    """A partition's columns by role, without the rows of weight 0."""

    features: pd.DataFrame
    y: pd.Series
    treatment: pd.Series
    weight: Floats | None
    propensity: Any
    unit: pd.Series | None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "_Columns":
        frame, names, values = resolve_columns(given["X"], {role: given[role] for role in given if role != "X"})
        kept: Array | slice = slice(None)
        weight = None
        if values.get("sample_weight") is not None:
            column = as_series(values["sample_weight"], "sample_weight")
            weight = to_complete_numbers(column, "weight")
            kept = np.flatnonzero(encode_weights(column) if weight.any() else weight)
        return cls(
            frame[names].iloc[kept],
            as_series(values["y"], "outcome").iloc[kept],
            as_series(values["treatment"], "treatment").iloc[kept],
            None if weight is None else weight[kept],
            None if values.get("propensity") is None else propensity_rows(values["propensity"], kept),
            None if values.get("unit") is None else as_series(values["unit"], "unit").iloc[kept],
        )

    def all(self) -> list[pd.DataFrame | pd.Series]:
        weight = None if self.weight is None else pd.Series(self.weight)
        columns = (self.features, self.y, self.treatment, weight, self.propensity, self.unit)
        return [column for column in columns if isinstance(column, pd.DataFrame | pd.Series)]

    def survey(self) -> list[ColumnSurvey]:
        """The arms, the outcome, and then each feature. A few of an amount's values show that it is one."""
        y = self.y if kind_of(self.y) == "category" else self.y.drop_duplicates().head(_MOST_OUTCOME_VALUES)
        outcome = replace(ColumnSurvey.of(y, as_labels=True), blanks=ColumnSurvey.of(self.y).blanks)
        features = (ColumnSurvey.of(column) for _, column in self.features.items())
        return [ColumnSurvey.of(self.treatment, as_labels=True), _OutcomeSurvey(**vars(outcome)), *features]

    def weigh_arms(self, arms: Arms) -> Floats:
        return np.bincount(arms.encode(self.treatment), self.weight, minlength=len(arms)).astype(float)

    def encode(self, place: Place, schema: Schema, arms: Arms, outcome: Outcome, shares: Floats) -> Part:
        place.confirm(self.all())
        return Part(
            features=schema.encode(self.features),
            outcome=outcome,
            arms=arms,
            y=outcome.encode(self.y),
            arm=arms.encode(self.treatment),
            weight=self.weight,
            propensity=None if self.propensity is None else read_propensity(self.propensity, arms, place.n_rows),
            y_class=outcome.encode_classes(self.y) if outcome.kind == "classes" else None,
            row=place.rows(),
            unit_hash=None if self.unit is None else _hash_units(self.unit),
            shares=shares,
        )


class _OutcomeSurvey(ColumnSurvey):
    def __add__(self, other: ColumnSurvey) -> ColumnSurvey:
        if len(self.counts) >= _MOST_OUTCOME_VALUES:
            other = ColumnSurvey(other.name, other.kinds, other.blanks)
        return _OutcomeSurvey(**vars(super().__add__(other)))


def check_spread(given: Parts[dict[str, Any]], reading: Reading) -> Spread:
    """Each part of `given` has X, and the arguments of `fit` as that partition's values or as names."""
    columns = given.map(_Columns.of)
    places, n_rows = find_places(columns.map(lambda part: fingerprint(part.all())))
    treatment, y, *features = columns.map(_Columns.survey).sum().get()
    labels, sizes = treatment.distinct("arm")
    arms, codes = Arms.learn(labels, reading.control, sizes)
    if reading.for_fitting:
        arms.require_rows(codes, MIN_ARM_ROWS, sizes)
    outcome = Outcome.learn(y.distinct("outcome")[0], reading.positive, takes_classes=reading.takes_classes)
    schema, weights = schema_of(features), columns.map(_Columns.weigh_arms, arms).sum().get()
    parts = columns.map(_Columns.encode, places, schema, arms, outcome, weights / weights.sum())
    rate = sample_size(reading.sample_rows, len(schema)) / n_rows
    sample = draw_sample(parts, rate)
    facts = sample.ask(_check_sample, n_rows, reading.for_fitting)
    return Spread(parts, sample, schema, arms, outcome, n_rows, *facts)


def draw_sample(parts: Parts[Part], rate: float, seed: int = SAMPLE_SEED) -> Remote[Part]:
    return together(parts.map(lambda part: part.take(sampled(part.row, rate, seed))))


def together(parts: Parts[Part]) -> Remote[Part]:
    """A bounded choice of each partition's rows, on one worker."""
    return parts.combine(_join).then(_number_units)


def _join(parts: list[Part]) -> Part:
    arrays = [name for name, value in vars(parts[0]).items() if isinstance(value, np.ndarray) and name != "shares"]
    joined: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in arrays}
    columns = tuple(map(np.concatenate, zip(*(part.features.columns for part in parts), strict=True)))
    return replace(parts[0], features=Features(parts[0].features.schema, columns, len(joined["y"])), **joined)


def _hash_units(column: pd.Series) -> Integers:
    codes, labels = to_labels(column)
    refuse_blanks(int(np.sum(codes < 0)), column, "unit")
    return pd.util.hash_array(np.array([label_text(label) for label in labels], dtype=object))[codes]


def _number_units(sample: Part) -> Part:
    if sample.unit_hash is None:
        return sample
    return replace(sample, unit=np.unique(sample.unit_hash, return_inverse=True)[1])


def _check_sample(sample: Part, n_rows: int, for_fitting: bool) -> tuple[int, bool]:
    sizes = np.bincount(sample.arm, minlength=sample.n_arms)
    if for_fitting and sample.n_rows < n_rows and sizes.min() < _FEWEST_SAMPLED_IN_ARM:
        raise InputError(
            f"Arm {sample.arms.labels[int(sizes.argmin())]!r} is too rare for a cluster: a sample of "
            f"{counted(sample.n_rows)} holds {sizes.min():,} of it. Leave it out, or thin the other arms at random."
        )
    if sample.propensity is not None:
        refuse_wrong_order(sample.propensity, sample.arms, sample.arm)
    if for_fitting:
        require_fittable(sample)
    return sample.n_rows, sample.propensity is not None
