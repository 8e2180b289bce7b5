"""Columns held in one or two bytes a value, for tables too large to hold as they are.

A column of numbers is read twice: once to learn its levels, and once to note each row's level. With few enough
different values, each is a level and nothing is lost. Otherwise values that agree in their leading binary digits
share one, and as many digits are kept as will fit. The order of the rows plays no part.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from winnable.arrays import Array, Floats, Integers

# Far finer than any model's bins, and few enough to merge with each batch of rows.
MOST_LEVELS = 20_000


@dataclass(frozen=True, eq=False)
class Levels:
    """Ascending ranges of values that do not overlap. Each one's lowest value stands for it."""

    lowest: Floats
    highest: Floats
    dropped_bits: int = 0

    @classmethod
    def none(cls) -> "Levels":
        return cls(np.empty(0, np.float32), np.empty(0, np.float32))

    @property
    def largest(self) -> float:
        return float(max(-self.lowest.min(initial=0), self.highest.max(initial=0)))

    def including(self, values: Floats) -> "Levels":
        # Adding 0 turns -0 into 0.
        ordered = np.sort(np.concatenate([self.lowest, self.highest, values[~np.isnan(values)] + 0]))
        if not len(ordered):
            return self
        digits, dropped = _leading_digits(ordered, 0), self.dropped_bits
        differences = digits[1:] ^ digits[:-1]
        while np.count_nonzero(is_apart := differences >= 1 << dropped) >= MOST_LEVELS:
            dropped += 1
        return Levels(ordered[np.r_[True, is_apart]], ordered[np.r_[is_apart, True]], dropped)

    def encode(self, values: Floats) -> Integers:
        """Each value's level, or the code after the last for a blank."""
        codes = self._index.get_indexer(pd.Index(_leading_digits(values + 0, self.dropped_bits), copy=False))
        return np.where(codes < 0, len(self.lowest), codes).astype(np.min_scalar_type(len(self.lowest)))

    def between(self, edges: Floats) -> tuple[Floats, Floats]:
        """The values on either side of the gap that divides the levels as each edge divides their lowest values."""
        above = np.searchsorted(self.lowest, edges, side="right")
        return self.highest[above - 1], self.lowest[above]

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(_leading_digits(self.lowest, self.dropped_bits))


def _leading_digits(values: Floats, dropped_bits: int) -> Integers:
    return values.astype(np.float64).view(np.uint64) >> np.uint64(dropped_bits)


@dataclass(frozen=True, eq=False)
class Packed:
    """The column `values[codes]`."""

    codes: Integers
    values: Array
    levels: Levels | None = None

    @classmethod
    def of_numbers(cls, codes: Integers, levels: Levels) -> "Packed":
        return cls(codes, np.append(levels.lowest, levels.lowest.dtype.type(np.nan)), levels)

    @classmethod
    def of_categories(cls, positions: Integers) -> "Packed":
        values = np.arange(positions.min(), positions.max() + 1, dtype=positions.dtype)
        return cls((positions - values[0]).astype(np.min_scalar_type(len(values) - 1)), values)


@dataclass(frozen=True, eq=False)
class PackedColumns(Sequence[Array]):
    """A column is unpacked each time that it is asked for, so take the rows that are wanted first."""

    packed: tuple[Packed, ...]

    def __len__(self) -> int:
        return len(self.packed)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return PackedColumns(self.packed[index])
        return self.packed[index].values[self.packed[index].codes]

    def take(self, rows: Array | slice) -> "PackedColumns":
        return PackedColumns(tuple(replace(column, codes=column.codes[rows]) for column in self.packed))
