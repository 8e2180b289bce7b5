"""What was measured on each row: a success, an amount, or one of several classes."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from winnable.arrays import Floats, Integers, Label
from winnable.data.columns import (
    find_label,
    kind_of,
    refuse_missing,
    refuse_mixed_spellings,
    sorted_labels,
    to_complete_numbers,
    to_labels,
)
from winnable.data.values import plain_label, spelling_key
from winnable.errors import InputError, quoted
from winnable.limits import MAX_OUTCOME_CLASSES
from winnable.storable import require, storable

# (failure, success) pairs that need no explaining.
_PLAIN_PAIRS = (("0", "1"), ("false", "true"), ("no", "yes"), ("n", "y"))
_NAME_THE_SUCCESS = "Name the one that counts as a success with [[positive=|--positive]]"


@storable("Outcome")
@dataclass(frozen=True)
class Outcome:
    """`labels` are the classes, unless the outcome is numeric. `minimize` marks a harm.

    Uplift is treated minus control either way: `minimize` changes only who is worth treating.
    """

    name: str
    kind: Literal["binary", "numeric", "classes"]
    labels: tuple[Label, ...] = ()
    positive: Label | None = None
    minimize: bool = False
    span: float = math.inf  # for an amount whose mean is bounded, such as survival to a horizon: its range

    def __post_init__(self) -> None:
        require(self.kind in ("binary", "numeric", "classes"), "the outcome is of an unknown kind")
        require(self.span > 0, "the outcome's range is not positive")

    @property
    def is_rate(self) -> bool:
        """Whether uplift is a difference of chances, which lies within -1 and 1."""
        return self.kind != "numeric"

    @property
    def largest_uplift(self) -> float:
        return 1.0 if self.is_rate else self.span

    @classmethod
    def learn(cls, column: pd.Series, positive: Any = None, *, takes_classes: bool = False) -> "Outcome":
        name, kind = str(column.name), kind_of(column)
        if kind == "date":
            raise InputError(f"The outcome ({name!r}) holds dates. Use a number, or a yes or no.")
        if kind == "number":
            distinct = pd.unique(to_complete_numbers(column, "outcome"))
            if positive is None and not (len(distinct) <= 2 and set(distinct) in ({0}, {1}, {0, 1}, {1, 2})):
                return cls(name, "numeric")
            if len(distinct) > MAX_OUTCOME_CLASSES:
                raise InputError(
                    f"The outcome ({name!r}) is an amount, with {len(distinct):,} different values, so it has "
                    "no success label. Leave out [[positive=|--positive]]."
                )
        labels = _distinct_labels(column)
        success = _success_label(labels, positive, name)
        if len(labels) > 2 and takes_classes:
            return cls(name, "classes", labels, success)
        if success is None:
            raise InputError(f"The outcome ({name!r}) has the labels {quoted(labels)}. {_NAME_THE_SUCCESS}.")
        return cls(name, "binary", labels, success)

    def encode(self, column: pd.Series) -> Floats:
        """The amount, or 1 for the success label and 0 for any other."""
        if self.kind == "numeric":
            return to_complete_numbers(column, "outcome")
        return np.array([label == self.positive for label in self.labels], float)[self.encode_classes(column)]

    def encode_classes(self, column: pd.Series) -> Integers:
        codes, labels = to_labels(column)
        refuse_missing(int(np.sum(codes < 0)), column, "outcome")
        known = [find_label(label, self.labels) for label in labels]
        if unknown := [label for label, match in zip(labels, known, strict=True) if match is None]:
            raise InputError(
                f"The outcome ({column.name!r}) has {quoted(unknown)}, but its labels are {quoted(self.labels)}. "
                "Correct those rows, or leave them out."
            )
        return np.array([self.labels.index(label) for label in known], dtype=np.uint8)[codes]

    def require_positive(self) -> None:
        if self.kind == "classes" and self.positive is None:
            raise InputError(
                f"The outcome ({self.name!r}) has the classes {quoted(self.labels)}, so there is no single "
                f"uplift. {_NAME_THE_SUCCESS}[[, or call predict_class_uplift|]]."
            )


def _distinct_labels(column: pd.Series) -> tuple[Label, ...]:
    codes, labels = to_labels(column)
    refuse_missing(int(np.sum(codes < 0)), column, "outcome")
    if len(labels) > MAX_OUTCOME_CLASSES:
        raise InputError(
            f"The outcome ({column.name!r}) is text with {len(labels):,} different values, such as "
            f"{quoted(labels[:3])}, over the limit of {MAX_OUTCOME_CLASSES} classes. If they are amounts, "
            "convert the column to numbers."
        )
    if _plain_success(labels) is not None:
        labels = list({spelling_key(label): label for label in sorted_labels(labels)}.values())
    refuse_mixed_spellings(labels, column, "outcome")
    return tuple(sorted_labels(labels))


def _plain_success(labels: list[Label] | tuple[Label, ...]) -> str | None:
    keys = {spelling_key(label) for label in labels}
    return next((success for failure, success in _PLAIN_PAIRS if keys <= {failure, success}), None)


def _success_label(labels: tuple[Label, ...], positive: Any, name: str) -> Label | None:
    wanted = _plain_success(labels) if positive is None else plain_label(positive)
    if wanted is None:
        return None
    found = find_label(wanted, labels)
    if found is None and len(labels) > 1:
        raise InputError(
            f"The outcome ({name!r}) is never {positive!r}: its labels are {quoted(labels)}. {_NAME_THE_SUCCESS}."
        )
    # A slice of rows can hold failures alone.
    return wanted if found is None else found
