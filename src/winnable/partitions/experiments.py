"""The checked experiment, in partitions, with a bounded sample of it on one worker."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from winnable.arrays import Array, Floats, Integers
from winnable.backend import Partitioned, Parts, Remote
from winnable.data.arms import Arms
from winnable.data.columns import is_blank, kind_of, refuse_missing, to_complete_numbers
from winnable.data.experiment import Experiment, require_fittable
from winnable.data.folds import assign_folds
from winnable.data.frames import as_series
from winnable.data.outcomes import Outcome
from winnable.data.sampling import encode_weights
from winnable.data.schema import Features, Schema
from winnable.engine.sampling import as_units
from winnable.errors import InputError, counted
from winnable.limits import MIN_ARM_ROWS
from winnable.partitions.tables import (
    SAMPLE_ROWS,
    SAMPLE_SEED,
    ColumnSurvey,
    Given,
    Place,
    find_places,
    fingerprint,
    hash_labels,
    resolve_roles,
    sample_size,
    sampled,
    schema_of,
)
from winnable.threads import row_blocks

_FEWEST_SAMPLED_IN_ARM = 50
_MOST_OUTCOME_VALUES = 1_000
_CHUNK_ROWS = 2**15


@dataclass(frozen=True, eq=False)
class Partition(Experiment):
    """Some rows of an experiment. They may all be in one arm, so they carry the arms' shares of the whole."""

    row: Integers = field(kw_only=True)  # each one's number among all the rows
    unit_hash: Integers | None = field(kw_only=True)
    shares: Floats = field(kw_only=True)

    def arm_shares(self) -> Floats:
        return self.shares

    def take(self, rows: Array | slice) -> "Partition":
        unit_hash = None if self.unit_hash is None else self.unit_hash[rows]
        return replace(super().take(rows), row=self.row[rows], unit_hash=unit_hash)  # type: ignore[call-arg,return-value]

    def alone(self) -> Experiment:
        """These rows as an experiment of their own."""
        return Experiment(**{name: getattr(self, name) for name in Experiment.__dataclass_fields__})


def row_keys(rows: Experiment) -> Integers:
    """What `sample_rows` draws single rows by. It is the same however the rows are divided."""
    return rows.row if isinstance(rows, Partition) else as_units(None)


def unit_keys(rows: Experiment) -> Integers:
    """What `sample_rows` draws whole units by."""
    if isinstance(rows, Partition):
        return rows.row if rows.unit_hash is None else as_units(rows.unit_hash)
    return as_units(rows.unit)


def chunks_of(rows: Experiment) -> list[slice]:
    """For work that makes many temporary columns. Only a partition's chunks know the arms' shares of the whole."""
    return row_blocks(rows.n_rows, _CHUNK_ROWS) if isinstance(rows, Partition) else [slice(None)]


def folds_of(rows: Experiment, n_folds: int, seed: int) -> Integers:
    """Each row's fold. Partitions cannot deal their units in turn, so there it is a hash of the unit."""
    if not isinstance(rows, Partition):
        return assign_folds(rows, n_folds, seed)
    return (pd.util.hash_array(unit_keys(rows) + np.uint64(seed << 32)) % n_folds).astype(np.int16)


@dataclass(frozen=True, eq=False)
class Reading:
    """How to read an experiment's labels."""

    control: Any = None
    positive: Any = None
    takes_classes: bool = False
    dose: bool = False


@dataclass(frozen=True, eq=False)
class _Columns:
    """A partition's columns by role, without the rows of weight 0."""

    features: pd.DataFrame
    y: pd.Series
    treatment: pd.Series
    weight: Floats | None
    unit: pd.Series | None

    @classmethod
    def of(cls, given: Given) -> "_Columns":
        frame, names, values = resolve_roles(given)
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
            None if values.get("unit") is None else as_series(values["unit"], "unit").iloc[kept],
        )

    def all(self) -> list[pd.DataFrame | pd.Series]:
        weight = None if self.weight is None else pd.Series(self.weight)
        columns = (self.features, self.y, self.treatment, weight, self.unit)
        return [column for column in columns if isinstance(column, pd.DataFrame | pd.Series)]

    def survey(self) -> list[ColumnSurvey]:
        """The arms, the outcome, and then each feature. A few of an amount's values show that it is one."""
        y = self.y if kind_of(self.y) == "category" else self.y.drop_duplicates().head(_MOST_OUTCOME_VALUES)
        outcome = replace(ColumnSurvey.of(y, as_labels=True), blanks=ColumnSurvey.of(self.y).blanks)
        features = (ColumnSurvey.of(column) for _, column in self.features.items())
        return [ColumnSurvey.of(self.treatment, as_labels=True), _OutcomeSurvey(**vars(outcome)), *features]

    def weigh_arms(self, arms: Arms) -> Floats:
        return np.bincount(arms.encode(self.treatment), self.weight, minlength=len(arms)).astype(float)

    def encode(self, place: Place, schema: Schema, arms: Arms, outcome: Outcome, shares: Floats) -> Partition:
        place.confirm(self.all())
        return Partition(
            features=schema.encode(self.features),
            outcome=outcome,
            arms=arms,
            y=outcome.encode(self.y),
            arm=arms.encode(self.treatment),
            weight=self.weight,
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


def check_partitions(given: Parts[Given], reading: Reading) -> Partitioned[Experiment]:
    """`check_experiment` for rows that stay where they are: arms, outcome and schema are learned from merged counts."""
    columns = given.map(_Columns.of)
    places, n_rows = find_places(columns.map(lambda part: fingerprint(part.all())))
    treatment, y, *features = columns.map(_Columns.survey).sum().get()
    labels, sizes = treatment.distinct("arm")
    arms, codes = Arms.learn(labels, reading.control, sizes, dose=reading.dose)
    arms.require_rows(codes, MIN_ARM_ROWS, sizes)
    outcome = Outcome.learn(y.distinct("outcome")[0], reading.positive, takes_classes=reading.takes_classes)
    schema, weights = schema_of(features), columns.map(_Columns.weigh_arms, arms).sum().get()
    parts = columns.map(_Columns.encode, places, schema, arms, outcome, weights / weights.sum())
    rows = with_sample(parts, n_rows)
    rows.sample.ask(_check_sample, n_rows)
    return rows


def with_sample(parts: Parts[Experiment], n_rows: int) -> Partitioned[Experiment]:
    n_features = parts.first().ask(lambda part: len(part.features.schema))
    return Partitioned(parts, draw_rows(parts, sample_size(SAMPLE_ROWS, n_features) / n_rows), n_rows)


def draw_rows(parts: Parts[Experiment], rate: float, seed: int = SAMPLE_SEED) -> Remote[Partition]:
    """A random sample of the rows, on one worker."""
    return together(parts.map(lambda part: part.take(sampled(part.row, rate, seed))))


def together(parts: Parts[Experiment]) -> Remote[Partition]:
    """A bounded choice of each partition's rows, on one worker."""
    return parts.combine(_join, _number_units)


def _join(parts: list[Partition]) -> Partition:
    arrays = [name for name, value in vars(parts[0]).items() if isinstance(value, np.ndarray) and name != "shares"]
    joined: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in arrays}
    columns = tuple(map(np.concatenate, zip(*(part.features.columns for part in parts), strict=True)))
    return replace(parts[0], features=Features(parts[0].features.schema, columns, len(joined["y"])), **joined)


def _hash_units(column: pd.Series) -> Integers:
    refuse_missing(int(is_blank(column).sum()), column, "unit")
    return hash_labels(column)


def _number_units(sample: Partition) -> Partition:
    if sample.unit_hash is None:
        return sample
    return replace(sample, unit=np.unique(sample.unit_hash, return_inverse=True)[1])


def _check_sample(sample: Partition, n_rows: int) -> None:
    sizes = np.bincount(sample.arm, minlength=sample.n_arms)
    if sample.n_rows < n_rows and sizes.min() < _FEWEST_SAMPLED_IN_ARM:
        raise InputError(
            f"Arm {sample.arms.labels[int(sizes.argmin())]!r} is too rare for a cluster: a sample of "
            f"{counted(sample.n_rows)} holds {sizes.min():,} of it. Leave it out, or thin the other arms at random."
        )
    require_fittable(sample)
