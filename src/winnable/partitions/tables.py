"""A Dask table as pandas partitions, and what merged counts say of its columns."""

import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from winnable.arrays import Integers
from winnable.backend import Parts, Remote, stack_frames
from winnable.data.columns import Kind, is_in_percent, kind_of, measure_numbers, refuse_missing, to_labels
from winnable.data.experiment import names_columns, resolve_columns
from winnable.data.frames import backend_of, is_dask
from winnable.data.schema import Feature, Schema
from winnable.data.values import label_text
from winnable.engine.sampling import sample_rows
from winnable.errors import ClusterError, InputError, quoted
from winnable.limits import MAX_CATEGORIES, MAX_CLUSTER_ROWS

SAMPLE_ROWS = 200_000
_MOST_SAMPLED_CELLS = 37_500_000
SAMPLE_SEED = 2**32  # which no seed of a fit can equal

# The table X and the other arguments of `fit`, as values or as names of columns.
Given = dict[str, Any]


def resolve_roles(given: Given) -> tuple[pd.DataFrame, list[str], dict[str, Any]]:
    """The table, the names of its features, and each argument's values."""
    return resolve_columns(
        given["X"], {role: value for role, value in given.items() if role not in ("X", "population")}
    )


def hash_labels(labels: pd.Series | pd.DataFrame) -> Integers:
    """A number for each row's labels that is the same in every partition, whatever type they have there."""
    hashes = np.zeros(len(labels), dtype=np.uint64)
    for _, column in pd.DataFrame(labels).items():
        codes, distinct = to_labels(column)
        own = pd.util.hash_array(np.array([*map(label_text, distinct), ""], dtype=object))
        hashes = pd.util.hash_array(hashes) ^ own[codes]
    return hashes


def sample_size(most_rows: int, n_columns: int) -> int:
    """A wide table's sample is smaller, so that it still fits on one worker."""
    return min(most_rows, _MOST_SAMPLED_CELLS // max(n_columns, 1))


def sampled(row: Integers, rate: float, seed: int = SAMPLE_SEED) -> Integers:
    """Where among some rows, known by their numbers among all, are those that a random sample at this rate holds."""
    return sample_rows(np.arange(len(row), dtype=np.uint32), np.array(row, dtype=np.uint32), seed, 0.0, rate)


def partitions_of(given: Mapping[str, Any]) -> Parts[Given]:
    """`given`, once for each partition, with every Dask collection in it replaced by that partition."""
    lazy = {role: value for role, value in given.items() if is_dask(value)}
    plain = {role: value for role, value in given.items() if role not in lazy}
    for role, value in given.items():
        is_plain = value is None or names_columns(role, value) or (role == "propensity" and isinstance(value, Real))
        if not (is_plain or (role in lazy and hasattr(value, "dtypes" if value.ndim == 2 else "divisions"))):
            raise InputError(
                f"On Dask, {role} must be a Dask series or frame, or the name of a column, but its type is "
                f"{type(value).__name__}. Add it to the table."
            )
    if len({value.npartitions for value in lazy.values()}) > 1:
        sizes = ", ".join(f"{role} has {value.npartitions:,}" for role, value in lazy.items())
        raise InputError(f"The inputs differ in partitions: {sizes}. Take them from one Dask data frame.")
    first, *others = backend_of(*lazy.values()).partitions(list(lazy.values()))
    roles = list(lazy)
    return first.map(lambda *values: plain | dict(zip(roles, values, strict=True)), *others)


@dataclass
class ColumnSurvey:
    """`counts` maps each label's text to its rows, and `labels` to the label. Numbers are not counted."""

    name: str
    kinds: set[Kind] = field(default_factory=set)
    blanks: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    labels: dict[str, Any] = field(default_factory=dict)
    largest: float = 0.0
    in_percent: bool = False

    @classmethod
    def of(cls, column: pd.Series, *, as_labels: bool = False) -> "ColumnSurvey":
        survey, kind = cls(str(column.name), blanks=int(column.isna().sum())), kind_of(column)
        # A partition of blanks alone says nothing of its column's kind.
        if survey.blanks < len(column):
            survey.kinds.add(kind)
        if kind == "category" or as_labels:
            codes, labels = to_labels(column)
            survey.blanks, *counts = np.bincount(codes + 1, minlength=len(labels) + 1).tolist()
            survey.labels = {label_text(label): label for label in labels}
            survey.counts = Counter(dict(zip(survey.labels, counts, strict=True)))
            survey._refuse_too_many()
        elif kind == "number":
            survey.largest, survey.in_percent = measure_numbers(column)[1], is_in_percent(column)
        return survey

    def __add__(self, other: "ColumnSurvey") -> "ColumnSurvey":
        kinds, blanks = self.kinds | other.kinds, self.blanks + other.blanks
        total = ColumnSurvey(self.name, kinds, blanks, self.counts + other.counts, other.labels | self.labels)
        total.largest, total.in_percent = max(self.largest, other.largest), self.in_percent or other.in_percent
        total._refuse_too_many()
        return total

    def _refuse_too_many(self) -> None:
        if len(self.counts) > MAX_CATEGORIES:
            raise InputError(
                f"Column {self.name!r} has more than the limit of {MAX_CATEGORIES:,} categories. "
                "If it is an id or free text, leave it out[[| with --ignore]]."
            )

    @property
    def kind(self) -> Kind:
        if len(self.kinds) > 1:
            raise InputError(
                f"Column {self.name!r} is of different kinds in different partitions: {quoted(sorted(self.kinds))}. "
                "Convert it to one type."
            )
        return next(iter(self.kinds), "number")

    def feature(self) -> Feature:
        if self.kind != "category":
            return Feature(self.name, self.kind, (), self.blanks > 0, self.largest, self.in_percent)
        return Feature.of_categories(self.name, *zip(*self.counts.items(), strict=True), has_missing=self.blanks > 0)

    def distinct(self, role: str) -> tuple[pd.Series, Integers]:
        """Each label once, and its rows, for a column that may not be blank."""
        values = pd.Series([self.labels[text] for text in self.counts], name=self.name)
        refuse_missing(self.blanks, values, role)
        return values.astype("category") if self.kind == "category" else values, np.array([*self.counts.values()])


def schema_of(surveys: Iterable[ColumnSurvey]) -> Schema:
    return Schema(tuple(survey.feature() for survey in surveys))


@dataclass(frozen=True)
class Place:
    """Where a partition lies among all the rows, and what it held when it was first read."""

    start: int
    n_rows: int
    checksum: int

    def confirm(self, frames: Sequence[pd.DataFrame | pd.Series]) -> None:
        """A partition that is computed again, after a worker is lost, must be what it was."""
        if fingerprint(frames) != (self.n_rows, self.checksum):
            raise ClusterError(
                "A partition had to be computed again, and came out different. Its file changed, or the table "
                "comes from a shuffle or from unseeded chance. Write it to Parquet, and fit on that."
            )

    def rows(self) -> Integers:
        return np.arange(self.start, self.start + self.n_rows, dtype=np.uint32)


def fingerprint(frames: Sequence[pd.DataFrame | pd.Series]) -> tuple[int, int]:
    """The number of rows, and a checksum of their values in order."""
    checksum = 0
    for frame in frames:
        for _, column in frame.items() if isinstance(frame, pd.DataFrame) else [(None, frame)]:
            is_plain = isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf"
            values = column if is_plain else pd.util.hash_pandas_object(column, index=False)
            checksum = zlib.crc32(np.ascontiguousarray(values).data, checksum)
    return len(frames[0]), checksum


def find_places(fingerprints: Parts[tuple[int, int]]) -> tuple[Parts[Place], int]:
    """Each partition's place, and the number of rows in all."""
    places, n_rows = [], 0
    for size, checksum in fingerprints.get():
        places.append(Place(n_rows, size, checksum))
        n_rows += size
    if not n_rows:
        raise InputError("The table has no rows, or none with a weight above 0. Check the filter that made it.")
    if n_rows > MAX_CLUSTER_ROWS:
        raise InputError(f"The table has {n_rows:,} rows, over the limit of {MAX_CLUSTER_ROWS:,}. Use a sample.")
    return fingerprints.beside(places), n_rows


@dataclass(frozen=True, eq=False)
class Frames:
    """A table's partitions, each indexed by its rows' numbers among all."""

    parts: Parts[pd.DataFrame]
    n_rows: int

    @classmethod
    def of(cls, frames: Parts[pd.DataFrame]) -> "Frames":
        places, n_rows = find_places(frames.map(lambda frame: fingerprint([frame])))
        return cls(frames.map(_numbered, places), n_rows)

    def schema(self, names: Sequence[str]) -> Schema:
        return schema_of(self.parts.map(lambda frame: [ColumnSurvey.of(frame[name]) for name in names]).sum().get())

    def select(self, choose: Callable[[pd.DataFrame], pd.DataFrame]) -> Remote[pd.DataFrame]:
        """A bounded choice of each partition's rows, together on one worker."""
        return self.parts.map(choose).combine(stack_frames)

    def sample(self, most_rows: int) -> Remote[pd.DataFrame]:
        rate = most_rows / self.n_rows
        return self.select(lambda frame: frame.iloc[sampled(frame.index.to_numpy(), rate)])


def _numbered(frame: pd.DataFrame, place: Place) -> pd.DataFrame:
    place.confirm([frame])
    return frame.set_axis(pd.RangeIndex(place.start, place.start + place.n_rows))
