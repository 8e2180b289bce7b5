"""The stored description of a model's features, and the typed columns that it produces."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args

import numpy as np
import pandas as pd

from winnable.arrays import Array, Booleans
from winnable.data.columns import Kind, kind_of, label_text, numbers_and_blanks, to_days, to_labels, to_numbers
from winnable.data.frames import as_frame, has_column_names, require_columns
from winnable.data.packing import Levels, PackedColumns
from winnable.errors import InputError, counted, warn
from winnable.limits import MAX_CATEGORIES
from winnable.storable import require, storable

BLANK_CODE = -1
UNSEEN_CODE = -2


@storable("Feature")
@dataclass(frozen=True)
class Feature:
    """One column. `categories` holds text, commonest first, so the order of rows or levels never matters."""

    name: str
    kind: Kind
    categories: tuple[str, ...] = ()
    has_blanks: bool = False

    def __post_init__(self) -> None:
        require(self.kind in get_args(Kind), "a feature is of an unknown kind")
        require(all(isinstance(text, str) for text in (self.name, *self.categories)), "a name is not text")

    @classmethod
    def learn(cls, column: pd.Series) -> tuple["Feature", Array]:
        name, kind = str(column.name), kind_of(column)
        if kind != "category":
            values, has_blanks = numbers_and_blanks(column) if kind == "number" else (to_days(column), column.hasnans)
            return cls(name, kind, has_blanks=has_blanks), values
        codes, labels = to_labels(column)
        blanks, *counts = np.bincount(codes + 1, minlength=len(labels) + 1).tolist()
        feature = cls.of_categories(name, labels, counts, has_blanks=blanks > 0)
        return feature, feature._recode(codes, labels)

    @classmethod
    def of_categories(cls, name: str, labels: Sequence[Any], counts: Sequence[int], *, has_blanks: bool) -> "Feature":
        if len(labels) > MAX_CATEGORIES:
            raise InputError(
                f"Column {name!r} has {len(labels):,} categories, over the limit of {MAX_CATEGORIES:,}. "
                "If it is an id or free text, leave it out[[| with --ignore]]."
            )
        ranked = sorted(zip(counts, map(label_text, labels), strict=True), key=lambda pair: (-pair[0], pair[1]))
        return cls(name, "category", tuple(text for _, text in ranked), has_blanks)

    def encode(self, column: pd.Series) -> Array:
        """Floats with NaN for a number or a date (in days); int32 positions in `categories` otherwise."""
        if self.kind == "category":
            return self._recode(*to_labels(column))
        return to_days(column) if self.kind == "date" else to_numbers(column)

    def is_blank(self, values: Array) -> Booleans:
        return np.asarray(values == BLANK_CODE if self.kind == "category" else np.isnan(values))

    def _recode(self, codes: Array, labels: Sequence[Any]) -> Array:
        positions = [self.positions.get(label_text(label), UNSEEN_CODE) for label in labels]
        return np.array([*positions, BLANK_CODE], dtype=np.int32)[codes]

    @cached_property
    def positions(self) -> dict[str, int]:
        """Spreadsheets and `read_csv` turn the code 007 into 7, so that spelling counts too, if it fits only one."""
        own = {text: position for position, text in enumerate(self.categories)}
        bare = {text: text.lstrip("0") or "0" for text in own if text.isdecimal()}
        claims = Counter(bare.values())
        return own | {short: own[text] for text, short in bare.items() if claims[short] == 1}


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
        frame = as_frame(table, self.names if self.named else None)
        if has_column_names(table) and (self.named or set(self.names) <= set(frame.columns)):
            require_columns(frame.columns, self.names, "the model's features")
        elif frame.shape[1] == len(self):
            frame = frame.set_axis(self.names, axis="columns")
        else:
            raise InputError(
                f"X has {frame.shape[1]} features, but the model is expecting {len(self)} features as input. "
                "Without names, pass exactly the columns that it was fitted on, in the same order."
            )
        return Features(self, tuple(feature.encode(frame[feature.name]) for feature in self.features), len(frame))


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
        n_rows = len(np.broadcast_to(False, self.n_rows)[rows])
        if isinstance(self.columns, PackedColumns):
            return Features(self.schema, self.columns.take(rows), n_rows)
        return Features(self.schema, tuple(column[rows] for column in self.columns), n_rows)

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
            if feature.kind == "category":
                counts[f"a new category in {feature.name!r}"] = int(np.sum(values == UNSEEN_CODE))
            if not feature.has_blanks:
                counts[f"a blank in {feature.name!r}"] = int(feature.is_blank(values).sum())
        return {what: count for what, count in counts.items() if count}


def warn_of_novelties(counts: dict[str, int]) -> None:
    if counts:
        found = "; ".join(f"{counted(count)} with {what}" for what, count in counts.items())
        warn(f"Some values were never seen in fitting: {found}. Each is scored as a typical value would be.")
