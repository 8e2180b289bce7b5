"""The stored description of a model's features, and the typed columns that it produces."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, get_args

import numpy as np
import pandas as pd

from winnable.arrays import Array, Booleans
from winnable.data.columns import (
    Column,
    Kind,
    factorize,
    is_in_percent,
    kind_of,
    measure_numbers,
    to_days,
    to_labels,
    to_numbers,
)
from winnable.data.frames import as_table, has_column_names, require_columns
from winnable.data.packing import Levels, PackedColumns
from winnable.data.values import MISSING_CODE, UNSEEN_CODE, LabelLookup, NumberRule, label_text
from winnable.errors import InputError, counted, warn
from winnable.limits import MAX_CATEGORIES
from winnable.storable import require, storable

# Shares seldom pass 200%, so a column with larger numbers is not one of fractions.
_LARGEST_FRACTION = 2.0


@storable("Feature", {"has_missing": "has_blanks"})
@dataclass(frozen=True)
class Feature:
    """One column, and how its values are read.

    `categories` holds text, commonest first, so the order of rows or levels never matters. For a number, `largest`
    is the greatest size seen in fitting, where that is known, and `in_percent` says that it was written as 45%.
    """

    name: str
    kind: Kind
    categories: tuple[str, ...] = ()
    has_missing: bool = False
    largest: float = field(default=0.0, compare=False)
    in_percent: bool = False

    def __post_init__(self) -> None:
        require(self.kind in get_args(Kind), "a feature is of an unknown kind")
        require(all(isinstance(text, str) for text in (self.name, *self.categories)), "a name is not text")
        require(0 <= self.largest < math.inf, "a feature's size is no number")

    @classmethod
    def learn(cls, column: pd.Series) -> tuple["Feature", Array]:
        name, kind = str(column.name), kind_of(column)
        if kind == "number":
            numbers, largest, has_missing = measure_numbers(column)
            return cls(name, kind, (), has_missing, largest, is_in_percent(column)), numbers
        if kind == "date":
            return cls(name, kind, has_missing=column.hasnans), to_days(column)
        codes, labels = to_labels(column)
        blanks, *counts = np.bincount(codes + 1, minlength=len(labels) + 1).tolist()
        feature = cls.of_categories(name, labels, counts, has_missing=blanks > 0)
        return feature, feature._recode(codes, labels)

    @classmethod
    def of_categories(cls, name: str, labels: Sequence[Any], counts: Sequence[int], *, has_missing: bool) -> "Feature":
        if len(labels) > MAX_CATEGORIES:
            raise InputError(
                f"Column {name!r} has {len(labels):,} categories, over the limit of {MAX_CATEGORIES:,}. "
                "If it is an id or free text, leave it out[[| with --ignore]]."
            )
        ranked = sorted(zip(counts, map(label_text, labels), strict=True), key=lambda pair: (-pair[0], pair[1]))
        return cls(name, "category", tuple(text for _, text in ranked), has_missing)

    def encode(self, column: Column) -> Array:
        """Floats with NaN for a number or a date (in days); int32 positions in `categories` otherwise."""
        if self.kind == "category":
            return self._recode(*factorize(column))
        return to_days(column) if self.kind == "date" else to_numbers(column, self.number_rule)

    def is_blank(self, values: Array) -> Booleans:
        return np.asarray(values == MISSING_CODE if self.kind == "category" else np.isnan(values))

    def _recode(self, codes: Array, values: Sequence[Any]) -> Array:
        return np.array([*map(self.lookup.find, values), MISSING_CODE], dtype=np.int32)[codes]

    @cached_property
    def lookup(self) -> LabelLookup:
        return LabelLookup(self.categories, knows_markers=self.has_missing)

    @cached_property
    def number_rule(self) -> NumberRule:
        # A percentage without its sign is 100 times too large. The limit lies between that and a merely high value.
        limit = max(2 * self.largest, min(10 * self.largest, _LARGEST_FRACTION)) or _LARGEST_FRACTION
        return NumberRule(
            takes_percent=self.in_percent or self.largest <= _LARGEST_FRACTION,
            takes_one_comma=self.largest >= 1_000,
            limit=limit if self.in_percent else math.inf,
        )


@storable("Schema")
@dataclass(frozen=True)
class Schema:
    """`named` is False for a model fitted on an array, whose columns can be matched only by position."""

    features: tuple[Feature, ...]
    named: bool = True

    def __post_init__(self) -> None:
        require(all(isinstance(feature, Feature) for feature in self.features), "the schema is malformed")

    def __len__(self) -> int:
        return len(self.features)

    @property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]

    def encode(self, table: Any) -> "Features":
        """New rows as typed columns. Columns are matched by name, and extra ones are ignored."""
        frame = as_table(table, self.names if self.named else None)
        names = self.names
        if has_column_names(table) and (self.named or set(names) <= set(frame.columns)):
            require_columns(frame.columns, names, "the model's features")
        elif len(frame.columns) == len(self):
            names = list(frame.columns)
        else:
            raise InputError(
                f"X has {len(frame.columns)} features, but the model is expecting {len(self)} features as input. "
                "Without names, pass exactly the columns that it was fitted on, in the same order."
            )
        columns = [feature.encode(frame[name]) for feature, name in zip(self.features, names, strict=True)]
        return Features(self, tuple(columns), len(frame))


@dataclass(frozen=True, eq=False)
class Features:
    """Typed columns, one array a feature, as `Feature.encode` gives them. They may be views of user data."""

    schema: Schema
    columns: Sequence[Array]
    n_rows: int

    @classmethod
    def learn(cls, frame: pd.DataFrame, names: Sequence[str], *, named: bool = True) -> "Features":
        learned = [Feature.learn(frame[name]) for name in names]
        schema = Schema(tuple(feature for feature, _ in learned), named)
        return cls(schema, tuple(values for _, values in learned), len(frame))

    def take(self, rows: Array | slice) -> "Features":
        """The rows at some positions, under a mask, or in a slice (which copies nothing)."""
        if isinstance(rows, slice) and rows == slice(0, self.n_rows):
            return self
        n_rows = len(np.broadcast_to(False, self.n_rows)[rows])
        if isinstance(self.columns, PackedColumns):
            return Features(self.schema, self.columns.take(rows), n_rows)
        return Features(self.schema, tuple(column[rows] for column in self.columns), n_rows)

    def select(self, indices: Sequence[int]) -> "Features":
        """Some of the columns."""
        schema = Schema(tuple(self.schema.features[index] for index in indices), self.schema.named)
        if isinstance(self.columns, PackedColumns):
            return Features(schema, PackedColumns(tuple(self.columns.packed[index] for index in indices)), self.n_rows)
        return Features(schema, tuple(self.columns[index] for index in indices), self.n_rows)

    def named(self, names: Sequence[str]) -> "Features":
        return self.select([self.schema.names.index(name) for name in names])

    def beside(self, other: "Features") -> "Features":
        """These columns, and then those of `other` that have another name."""
        other = other.select([index for index, name in enumerate(other.schema.names) if name not in self.schema.names])
        schema = Schema(self.schema.features + other.schema.features, self.schema.named)
        return Features(schema, (*self.columns, *other.columns), self.n_rows) if other.columns else self

    def of_only_row(self, key: Hashable, derive: Callable[[list[float]], Array]) -> Array:
        """An array made from the values of a table of one row, for which plain Python is far quicker than NumPy.

        It is made once for each `key`, because the parts of a model mostly ask for the same bins or terms.
        """
        if key not in self._derived:
            self._derived[key] = derive([column.item() for column in self.columns])
        return self._derived[key]

    @cached_property
    def _derived(self) -> dict[Hashable, Array]:
        return {}

    def values_at(self, feature: int, rows: Array | slice) -> Array:
        """Some rows of one column. Of a packed one, only these are unpacked."""
        if isinstance(self.columns, PackedColumns):
            return self.columns[feature : feature + 1].take(rows)[0]
        return self.columns[feature][rows]

    def levels_of(self, feature: int) -> Levels | None:
        """For a packed number or date, the ranges of values that its column stands for."""
        return self.columns.packed[feature].levels if isinstance(self.columns, PackedColumns) else None

    def count_novelties(self) -> dict[str, int]:
        """Rows with a value that fitting never saw, keyed by a phrase that says which column and what."""
        counts = {}
        for feature, values in zip(self.schema.features, self.columns, strict=True):
            if self.n_rows == 1 and values.item() >= (0 if feature.kind == "category" else -math.inf):
                continue
            if feature.kind == "category" and (count := np.count_nonzero(values == UNSEEN_CODE)):
                counts[f"a new category in {feature.name!r}"] = int(count)
            if not feature.has_missing and (count := np.count_nonzero(feature.is_blank(values))):
                counts[f"a blank in {feature.name!r}"] = int(count)
        return counts


def warn_of_novelties(counts: dict[str, int]) -> None:
    if counts:
        found = "; ".join(f"{counted(count)} with {what}" for what, count in counts.items())
        warn(f"Some values were never seen in fitting: {found}. Each is scored as a typical value would be.")
