"""A column cut into cells, and whether shuffling the arms could have given its table of counts.

The assignment test works near 1e-6, where the usual chi-square and t tests are wrong by orders of magnitude
on rare values and unequal arms. The p-values here are bounds, or close to exact, that far out.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import gammaln, ndtr, rel_entr

from winnable.arrays import Array, Floats, Integers
from winnable.data.schema import Features

_MOST_DISTINCT = 64
_TAILS = np.array([0.001, 0.01, 0.03])
_QUANTILES = np.concatenate([_TAILS, np.arange(1, 16) / 16, 1 - _TAILS])
# With this many rows expected on its rarer side, a cell's deviance is as good as chi-square.
_LARGE_CELL = 30
_TILTS = 0.5 / (1 + np.geomspace(0.02, 200, 24))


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


def smallest_of(p_values: Sequence[float]) -> float:
    """Bonferroni's p-value for the claim that any of several tests has found something."""
    return min(1.0, min(p_values, default=1.0) * max(len(p_values), 1))


class ShuffleTest:
    """Tests columns against one assignment, in which every row was as likely as any other to get each arm."""

    def __init__(self, arm: Integers) -> None:
        self._members = [np.flatnonzero(arm == code) for code in _arms_to_test(np.bincount(arm))]

    def p_value(self, values: Array) -> float:
        cells = Cells.learn(values)
        if np.count_nonzero(cells.sizes) < 2:
            return 1.0
        return smallest_of([_arm_p_value(cells, cells.count(values[rows])) for rows in self._members])


def p_value_of_counts(cells: Cells, counts: Integers) -> float:
    """The same test, from the rows in each cell as (arms, cells)."""
    cells = Cells(counts.sum(axis=0), cells.starts)
    if np.count_nonzero(cells.sizes) < 2:
        return 1.0
    return smallest_of([_arm_p_value(cells, counts[code]) for code in _arms_to_test(counts.sum(axis=1))])


def _arms_to_test(sizes: Integers) -> Integers:
    present = np.flatnonzero(sizes)
    # With two arms, one against the rest is the same test either way round.
    return present if len(present) > 2 else present[np.argsort(sizes[present])][:-1]


def _arm_p_value(cells: Cells, in_arm: Integers) -> float:
    filled = cells.sizes > 0
    sizes, counts = cells.sizes[filled], in_arm[filled]
    n_rows, n_arm = int(sizes.sum()), int(counts.sum())
    by_cell = two_by_two_p_values(counts, sizes, n_arm, n_rows)
    if len(sizes) == 2:
        return float(by_cell[0])
    p_values = [float(by_cell.min()) * len(sizes), _scatter_p_value(counts, sizes)]
    if cells.starts is not None:
        by_cut = two_by_two_p_values(np.cumsum(in_arm[1:]), np.cumsum(cells.sizes[1:]), n_arm, n_rows)
        p_values += [float(by_cut.min()) * len(by_cut), _trend_p_value(cells.ranks()[filled], counts, sizes)]
    return smallest_of(p_values)


def two_by_two_p_values(counts: Array, sizes: Array, n_arm: int, n_rows: int) -> Floats:
    """Twice Fisher's exact tail, nearly: the likelihood ratio, with each count moved half a row inwards."""
    expected = sizes * (n_arm / n_rows)
    excess = np.sign(counts - expected) * np.maximum(np.abs(counts - expected) - 0.5, 0)
    rest = n_rows - sizes
    corners = np.array([expected, sizes - expected, rest * (n_arm / n_rows), rest * (1 - n_arm / n_rows)])
    deviance = 2 * rel_entr(corners + np.outer([1, -1, -1, 1], excess), corners).sum(axis=0)
    return np.asarray(2 * ndtr(-np.sqrt(np.maximum(deviance, 0))))


def _trend_p_value(ranks: Floats, counts: Integers, sizes: Integers) -> float:
    """Wilcoxon's test, with the variance widened as in Bernstein's inequality in case few rows decide it."""
    n_rows, share = sizes.sum(), counts.sum() / sizes.sum()
    centred = ranks - ranks @ sizes / n_rows
    total = abs(centred @ counts)
    variance = share * (1 - share) * (centred**2 @ sizes) * n_rows / (n_rows - 1)
    widened = variance + np.abs(centred).max() * abs(1 - 2 * share) * total / 3
    return float(2 * ndtr(-total / np.sqrt(widened))) if widened > 0 else 1.0


def _scatter_p_value(counts: Integers, sizes: Integers) -> float:
    """Chernoff's bound on the deviance summed over cells, which finds small departures in many of them."""
    if 2 * counts.sum() > sizes.sum():
        counts = sizes - counts
    share = counts.sum() / sizes.sum()
    large = sizes * share >= _LARGE_CELL
    williams = np.where(large, 1 + (1 / (share * (1 - share)) - 1) / (6 * sizes), 1)
    observed = np.sum(_deviance(counts, sizes, share) / williams)
    cumulants = -0.5 * np.log1p(-2 * _TILTS) * large.sum()
    for size, repeats in zip(*np.unique(sizes[~large], return_counts=True), strict=True):
        cumulants += repeats * _small_cell_cumulants(size, share)
    return float(np.exp(min(0.0, np.min(cumulants - _TILTS * observed))))


@lru_cache(maxsize=256)  # the columns of a wide table mostly have cells of the same sizes
def _small_cell_cumulants(size: int, share: float) -> Floats:
    counts = np.arange(min(size, 6 * _LARGE_CELL) + 1)
    ways = gammaln(size + 1) - gammaln(counts + 1) - gammaln(size - counts + 1)
    log_chances = ways + counts * np.log(share) + (size - counts) * np.log1p(-share)
    # No term overflows: a count's chance is at most exp(-deviance / 2), and every tilt is below 1/2.
    return np.asarray(np.log(np.exp(log_chances + np.outer(_TILTS, _deviance(counts, size, share))).sum(axis=1)))


def _deviance(counts: Array, sizes: Array | int, share: float) -> Floats:
    return np.asarray(2 * (rel_entr(counts, sizes * share) + rel_entr(sizes - counts, sizes * (1 - share))))
