"""Columns of money: their logs, their total, and a count of what could not be used."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from winnable.arrays import Floats
from winnable.data.columns import kind_of, to_numbers
from winnable.errors import InputError, counted, quoted
from winnable.storable import storable
from winnable.wallet.latent.sample import absent

_FEWEST_COMPARED, _COMPARED_ROWS = 50, 50_000


def amounts(frame: pd.DataFrame, name: str | None) -> Floats:
    """A column as float64, or all blank if the table lacks it."""
    if name not in frame.columns:
        return absent(len(frame))
    if frame[name].dtype.kind == "M" or (frame[name].dtype == object and kind_of(frame[name]) == "date"):
        raise InputError(f"Column {name!r} should hold amounts of money, but holds dates. Name another column.")
    return to_numbers(frame[name]).astype(np.float64, copy=False)


def log_of_positive(values: Floats) -> Floats:
    """NaN for zero, negative and blank amounts. Adding 1 first would make every slope depend on the currency."""
    return np.log(values, out=np.full(len(values), np.nan), where=values > 0)


def total_of(parts: Sequence[Floats]) -> Floats:
    """The sum of the parts that a row has, and never below zero. Blank where it has none."""
    total = np.full(len(parts[0]), np.nan)
    for part in parts:
        total = np.where(np.isnan(total), part, total + np.nan_to_num(part))
    return np.maximum(total, 0)


def notes_on_overlap(parts: Mapping[str, Floats]) -> list[str]:
    """For columns that are about to be added up: refuse a total among them, and note one that seems to hold another."""
    table = np.nan_to_num(np.column_stack([values[:_COMPARED_ROWS] for values in parts.values()]))
    names, largest = list(parts), int(np.argmax(table.sum(axis=0)))
    whole, rest = table[:, largest], np.delete(np.arange(len(names)), largest)
    inside = [at for at in rest if np.all(table[:, at] <= whole * 1.001)]
    if not inside or np.count_nonzero(whole > 0) < _FEWEST_COMPARED:
        return []
    remedy = f"set [[total_spend={names[largest]!r}|--total-spend to it]]"
    if np.allclose(table[:, inside].sum(axis=1), whole, rtol=0.001, atol=0.001 * whole.mean()):
        raise InputError(
            f"{names[largest]!r} is the total of {quoted(names[at] for at in inside)}, so adding up the views would "
            f"count that spend twice. Leave it out of the views, or {remedy}."
        )
    # A smaller kind of spend may never exceed a larger one either, but only a part piles up just below its whole.
    held = [names[at] for at in inside if np.mean(table[whole > 0, at] > 0.8 * whole[whole > 0]) > 0.02]
    if not held:
        return []
    return [
        f"{names[largest]!r} seems to include {quoted(held)}. If it does, total spend counts that part twice: use "
        f"views that do not overlap, or {remedy}."
    ]


@storable("SpendCounts")
@dataclass(frozen=True)
class SpendCounts:
    column: str
    positive: int
    zero: int
    negative: int
    blank: int

    @classmethod
    def of(cls, column: str, values: Floats) -> "SpendCounts":
        masks = (values > 0, values == 0, values < 0, np.isnan(values))
        return cls(column, *(int(np.count_nonzero(mask)) for mask in masks))

    @property
    def unusable(self) -> str:
        """Such as "zero in 3 rows and blank in 1 row", or empty."""
        kinds = {"zero": self.zero, "negative": self.negative, "blank": self.blank}
        return " and ".join(f"{kind} in {counted(count)}" for kind, count in kinds.items() if count)
