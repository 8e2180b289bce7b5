"""Which arm each row was in. Code 0 is the control, and code k is the k-th treatment."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from winnable.arrays import Integers, Label
from winnable.data.columns import (
    find_label,
    refuse_missing,
    refuse_mixed_spellings,
    sorted_labels,
    to_labels,
)
from winnable.data.doses import Doses
from winnable.data.values import LabelLookup, plain_label, spelling_key
from winnable.errors import InputError, counted, quoted
from winnable.limits import MAX_ARMS
from winnable.storable import require, storable


@storable("Arms")
@dataclass(frozen=True)
class Arms:
    name: str
    control: Label
    treatments: tuple[Label, ...]
    doses: Doses | None = None  # where the arms are amounts of one treatment

    def __post_init__(self) -> None:
        require(0 < len(self.treatments) < MAX_ARMS, "the list of treatments is malformed")
        require(isinstance(self.doses, Doses | None), "its doses are malformed")

    def __len__(self) -> int:
        return 1 + len(self.treatments)

    @property
    def labels(self) -> tuple[Label, ...]:
        return (self.control, *self.treatments)

    @classmethod
    def learn(
        cls, column: pd.Series, control: Any, repeats: Integers | None = None, *, dose: bool = False
    ) -> tuple["Arms", Integers]:
        """With `repeats`, each entry of `column` stands for that many rows. With `dose`, the entries are amounts."""
        if dose:
            doses = Doses.learn(column, control, repeats)
            arms, arm = cls.learn(doses.level_of(column), plain_label(doses.control), repeats)
            return replace(arms, doses=doses), arm
        codes, labels = _read_arms(column)
        refuse_mixed_spellings(labels, column, "arm")
        found = _describe(labels, np.bincount(codes, repeats, minlength=len(labels)).astype(int))
        where = f"The arms in {column.name!r} are {found}."
        if control is None:
            keys = {spelling_key(label): label for label in labels}
            if not (keys.keys() <= {"0", "1"} or keys.keys() <= {"false", "true"}):
                raise InputError(f"Say which arm is the control with [[control=|--control]]. {where}")
            control = keys.get("0", keys.get("false", 0))
        control_label = find_label(control, labels)
        if control_label is None:
            raise InputError(
                f"No row is in the control arm {control!r}. {where} Uplift needs a control group: name one of "
                "these with [[control=|--control]], or add the control rows."
            )
        treatments = tuple(sorted_labels(label for label in labels if label != control_label))
        if not treatments:
            raise InputError(f"Nobody was treated. {where} Add the treated rows.")
        arms = cls(str(column.name), control_label, treatments)
        return arms, arms._recode(codes, labels, column)

    def encode(self, column: pd.Series) -> Integers:
        column = column if self.doses is None else self.doses.level_of(column)
        return self._recode(*_read_arms(column), column)

    def require_rows(self, arm: Integers, fewest: int, repeats: Integers | None = None) -> None:
        sizes = np.bincount(arm, repeats, minlength=len(self)).astype(int)
        if sizes.min() < fewest:
            raise InputError(
                f"Arm {self.labels[int(sizes.argmin())]!r} is too small: each arm needs at least "
                f"{counted(fewest)}. The arms in {self.name!r} are {_describe(list(self.labels), sizes)}. "
                "Correct a mistyped label, merge arms, or leave the small one out."
            )

    def _recode(self, codes: Integers, labels: list[Label], column: pd.Series) -> Integers:
        known = list(map(LabelLookup(self.labels).find, labels))
        if unknown := [label for label, code in zip(labels, known, strict=True) if code < 0]:
            raise InputError(
                f"Column {column.name!r} has {quoted(unknown)}, but the arms are {quoted(self.labels)}. "
                "Correct those rows, or leave them out."
            )
        return np.array(known, dtype=np.uint8)[codes]


@dataclass(frozen=True)
class Factors:
    """Two treatments that were crossed, so that each combination of their levels (a cell) is an arm."""

    arms: tuple[Arms, Arms]

    @classmethod
    def cross(cls, table: pd.DataFrame, control: Any) -> tuple["Factors", pd.Series]:
        """From the two columns, and one control label or a pair. Also gives each row's cell."""
        controls = list(control) if isinstance(control, list | tuple) else [control]
        if len(controls) not in (1, 2):
            raise InputError(f"[[control|--control]] is {control!r}. Give one label for both treatments, or one each.")
        (first, row), (second, column) = map(Arms.learn, (table.iloc[:, 0], table.iloc[:, 1]), controls * 2)
        factors, cell = cls((first, second)), row * np.int32(len(second)) + column
        labels = [factors.label(a, b) for a in range(len(first)) for b in range(len(second))]
        sizes = np.bincount(cell, minlength=len(labels))
        if empty := [label for label, size in zip(labels, sizes, strict=True) if not size]:
            raise InputError(
                f"The cell {quoted(empty)} of the factorial design is empty, so the two treatments' effects cannot be "
                "told apart. Put the combinations that were used in one column, and name that as the treatment."
            )
        name = f"{first.name} and {second.name}"
        return factors, pd.Series(pd.Categorical.from_codes(cell, labels), table.index, name=name)

    def label(self, first: int, second: int) -> str:
        levels = zip(self.arms, (first, second), strict=True)
        return " + ".join(f"{arms.name} {arms.labels[code]}" for arms, code in levels)


def _read_arms(column: pd.Series) -> tuple[Integers, list[Label]]:
    codes, labels = to_labels(column)
    refuse_missing(int(np.sum(codes < 0)), column, "arm")
    if len(labels) > MAX_ARMS:
        raise InputError(
            f"Column {column.name!r} has {len(labels):,} different values, over the limit of {MAX_ARMS} arms. "
            "Name the column that holds each row's arm, or pass [[dose=True|--dose]] if it is an amount."
        )
    return codes, labels


def _describe(labels: list[Label], sizes: Integers) -> str:
    size_of = dict(zip(labels, sizes.tolist(), strict=True))
    return ", ".join(f"{label!r} ({counted(size_of[label])})" for label in sorted_labels(labels)) or "none"
