"""A column cut into cells, so that numbers, dates, categories and blanks are all tested alike."""

from dataclasses import dataclass

import numpy as np

from winnable.arrays import Array, Floats, Integers
from winnable.data.schema import Features

_MOST_DISTINCT = 64
_TAILS = np.array([0.001, 0.01, 0.03])
_QUANTILES = np.concatenate([_TAILS, np.arange(1, 16) / 16, 1 - _TAILS])


@dataclass(frozen=True, eq=False)
class Cells:
    """Cell 0 holds the blanks. Numbers follow in rising order, and categories commonest first."""

    sizes: Integers
    starts: Floats | None = None  # the lowest number of each cell after the blanks'; None for categories

    @classmethod
    def learn(cls, values: Array) -> "Cells":
        """`values` are floats with NaN for a blank, or category codes with -1."""
        if values.dtype.kind != "f":
            return cls(np.bincount(values + 1))
        ordered = np.sort(values)
        starts = _cell_starts(ordered[: np.searchsorted(ordered, ordered.dtype.type(np.nan))])
        return cls(_count_ordered(ordered, starts), starts)

    def count(self, values: Array) -> Integers:
        if self.starts is None:
            return np.bincount(values + 1, minlength=len(self.sizes))
        # Sorting the values is several times faster than looking each one up.
        return _count_ordered(np.sort(values), self.starts)

    def locate(self, values: Array) -> Integers:
        if self.starts is None:
            return values + 1
        return np.where(np.isnan(values), 0, np.searchsorted(self.starts, values, side="right"))

    def ranks(self) -> Floats:
        """Each cell's mid-rank, from -1/2 to 1/2. Blanks sit in the middle."""
        known = self.sizes[1:]
        return np.concatenate([[0.0], (np.cumsum(known) - known / 2) / max(known.sum(), 1) - 0.5])


def most_telling(columns: Features, target: Floats) -> list[str]:
    """Up to three columns whose cells explain most of `target`, each taken alone."""
    centred, explained = target - target.mean(), []
    for values in columns.columns:
        cell = Cells.learn(values).locate(values)
        explained.append(np.sum(np.bincount(cell, centred) ** 2 / np.maximum(np.bincount(cell), 1)))
    best = [index for index in np.argsort(explained)[::-1][:3] if explained[index] > max(explained) / 4]
    return [columns.schema.names[index] for index in best]


def _cell_starts(ordered: Floats) -> Floats:
    if not len(ordered):
        return ordered
    rises = ordered[1:] > ordered[:-1]
    if np.count_nonzero(rises) < _MOST_DISTINCT:
        return np.concatenate([ordered[:1], ordered[1:][rises]])
    marks = np.concatenate([ordered[:1], ordered[(_QUANTILES * len(ordered)).astype(int)]])
    # A common value, such as a spend of 0, gets a cell to itself.
    ends = np.searchsorted(ordered, marks, side="right")
    common = (ends - np.searchsorted(ordered, marks) > len(ordered) / 100) & (ends < len(ordered))
    return np.unique(np.concatenate([marks, ordered[ends[common]]]))


def _count_ordered(ordered: Floats, starts: Floats) -> Integers:
    n_known = np.searchsorted(ordered, ordered.dtype.type(np.nan))
    return np.concatenate([[len(ordered) - n_known], np.diff(np.searchsorted(ordered, starts), append=n_known)])
