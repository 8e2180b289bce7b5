"""Features become one byte a value, stored by row, so that a row's features share a cache line.

Bin 0 holds missing values. A number x is in bin 1 + (how many edges lie below x). Of a category's bins, 1 pools
the rare and the unseen, and the commonest categories follow in the schema's order.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from winnable.arrays import Array, Booleans, Floats, Integers
from winnable.data.schema import Features, Schema
from winnable.data.values import MISSING_CODE
from winnable.engine.intrinsics import count_below, keep_loops_plain
from winnable.engine.jit import in_place_kernel
from winnable.storable import require, storable
from winnable.threads import map_in_threads, row_blocks

MAX_BINS = 256
MISSING_BIN = 0
OTHER_BIN = 1
FIRST_CATEGORY_BIN = 2

# About 400 rows a bin, which places each edge to a small part of a bin. Half as many bins need half of them.
_SAMPLE_ROWS = 100_000
# A category of one row says nothing that holds for another row.
_MIN_CATEGORY_ROWS = 2


@storable("Binner")
@dataclass(frozen=True, eq=False)
class Binner:
    edges: Floats  # every number's ascending edges, one feature after another
    n_bins: Integers  # by feature, with the bin for missing values
    is_category: Booleans

    def __post_init__(self) -> None:
        require(self.n_bins.dtype == np.int64 and self.is_category.dtype == np.bool_, "its bins are malformed")
        require(self.n_bins.ndim == 1 and self.n_bins.shape == self.is_category.shape, "its bins are malformed")
        require(np.all((self.n_bins >= 2) & (self.n_bins <= MAX_BINS)), "a count of bins is out of range")
        require(self.edges.dtype == np.float64 and self.edges.shape == (self._starts[-1],), "its edges are malformed")
        ascending = np.isin(np.flatnonzero(np.diff(self.edges) <= 0) + 1, self._starts).all()
        require(ascending and np.isfinite(self.edges).all(), "its edges are out of order")

    @classmethod
    def learn(cls, features: Features, max_bins: int = MAX_BINS, n_jobs: int | None = 1) -> "Binner":
        """`max_bins` limits numbers alone. Edges depend on no outcome and on no seed."""
        rows: Array | slice = slice(None)
        n_sampled = _SAMPLE_ROWS if max_bins > MAX_BINS // 2 else _SAMPLE_ROWS // 2
        if features.n_rows > n_sampled:
            rows = np.sort(np.random.default_rng(0).choice(features.n_rows, n_sampled, replace=False, shuffle=False))
        is_category = np.array([feature.kind == "category" for feature in features.schema.features], dtype=bool)

        def learn_feature(feature: int) -> tuple[Floats, int]:
            if is_category[feature]:
                return np.empty(0), _count_category_bins(features.columns[feature])
            edges = find_edges(features.values_at(feature, rows), max_bins - 1)
            if (levels := features.levels_of(feature)) is not None:
                # An edge inside a level would send its raw values both ways, though fitting saw them as one.
                edges = _halfway(*levels.between(edges))
            return edges, len(edges) + 2

        learned = map_in_threads(learn_feature, range(len(is_category)), n_jobs)
        edges = np.concatenate([np.empty(0), *(own for own, _ in learned)])
        return cls(edges, np.array([n_bins for _, n_bins in learned], dtype=np.int64), is_category)

    def __len__(self) -> int:
        return len(self.n_bins)

    def edges_of(self, feature: int) -> Floats:
        return self.edges[self._starts[feature] : self._starts[feature + 1]]

    def transform(self, features: Features, n_jobs: int | None = 1, only: Sequence[int] | None = None) -> Array:
        """With `only`, the bins of other features may be anything."""
        if features.n_rows == 1:
            return features.of_only_row(self._key, self._bin_only_row)
        X_binned = np.empty((features.n_rows, len(self)), dtype=np.uint8)

        def bin_block(block: slice) -> None:
            own = X_binned[block]
            for feature in range(len(self)) if only is None else only:
                column = features.values_at(feature, block)
                if self.is_category[feature]:
                    own[:, feature] = _bin_categories(column, self.n_bins[feature])
                else:
                    # The copy gives the kernel one type to compile for, whatever the user's column is.
                    values = np.array(column, dtype=np.float64)
                    bin_numbers(values, self._edge_tables[feature], own, feature)

        map_in_threads(bin_block, row_blocks(features.n_rows, 20_000), n_jobs)
        return X_binned

    def _bin_only_row(self, values: list[float]) -> Array:
        bins = []
        for value, (edges, n_bins) in zip(values, self._as_lists, strict=True):
            if edges is not None:
                bins.append(MISSING_BIN if value != value else 1 + bisect_left(edges, value))
            elif 0 <= value < n_bins - FIRST_CATEGORY_BIN:
                bins.append(int(value) + FIRST_CATEGORY_BIN)
            else:
                bins.append(MISSING_BIN if value == MISSING_CODE else OTHER_BIN)
        return np.array([bins], dtype=np.uint8)

    @cached_property
    def _as_lists(self) -> list[tuple[list[float] | None, int]]:
        """Each feature's edges, or None for a category, and its count of bins."""
        counts = enumerate(self.n_bins.tolist())
        return [(None if self.is_category[at] else self.edges_of(at).tolist(), count) for at, count in counts]

    @cached_property
    def _key(self) -> bytes:
        """Equal for equal binners."""
        return self.n_bins.tobytes() + self.edges.tobytes()

    def check(self, schema: Schema) -> None:
        n_categories = np.array([len(feature.categories) for feature in schema.features])
        kinds = [feature.kind == "category" for feature in schema.features]
        require(self.is_category.tolist() == kinds, "its bins do not fit its features")
        require(np.all((self.n_bins <= n_categories + FIRST_CATEGORY_BIN)[kinds]), "a bin has no category")

    @cached_property
    def _starts(self) -> Integers:
        return np.concatenate([[0], np.cumsum(np.where(self.is_category, 0, self.n_bins - 2))])

    @cached_property
    def _edge_tables(self) -> Floats:
        """Each feature's edges in 16 lines of 16, padded with infinity, and then a line of those lines' last edges."""
        padded = np.full((len(self), MAX_BINS + 16), np.inf)
        padded[np.arange(MAX_BINS + 16) < np.diff(self._starts)[:, None]] = self.edges
        padded[:, MAX_BINS:] = padded[:, 15:MAX_BINS:16]
        return padded.reshape(-1, 17, 16)


@dataclass(frozen=True, eq=False)
class Binned:
    """Rows that are ready to grow trees on."""

    binner: Binner
    X_binned: Array

    @classmethod
    def learn(cls, features: Features, max_bins: int = MAX_BINS, n_jobs: int | None = 1) -> "Binned":
        binner = Binner.learn(features, max_bins, n_jobs)
        return cls(binner, binner.transform(features, n_jobs))

    @property
    def n_rows(self) -> int:
        return len(self.X_binned)

    def take(self, rows: Integers) -> "Binned":
        return Binned(self.binner, self.X_binned.take(rows, axis=0))


def find_edges(values: Floats, n_bins: int) -> Floats:
    """Edges halfway between neighbouring values, which give at most `n_bins` bins of about equal size."""
    ordered, edges = np.sort(values).astype(np.float64, copy=False), np.empty(n_bins)
    return edges[: _place_edges(ordered[: ordered.searchsorted(np.nan)], edges)]


@in_place_kernel
def _place_edges(ordered: Floats, edges: Floats) -> int:
    """Returns how many. A very common value, such as zero spend, gets a bin and leaves the rest to other values."""
    keep_loops_plain()
    n_bins, n_values, n_edges, whole = len(edges), 0, 0, 0.0
    most = 2 * len(ordered) / n_bins
    # The first pass only adds up the values and their masses.
    for is_placing in range(2):
        start, mass_below, last_bin = 0, 0.0, 0.0
        for end in range(1, len(ordered) + 1):
            if end < len(ordered) and ordered[end] == ordered[start]:
                continue
            mass = min(end - start, most)
            if is_placing:
                own_bin = np.floor((mass_below + mass / 2) * n_bins / whole)
                if start and (own_bin > last_bin or n_values <= n_bins):
                    below, above = ordered[start - 1], ordered[start]
                    halfway = below / 2 + above / 2
                    edges[n_edges] = halfway if below <= halfway < above else below
                    n_edges += 1
                last_bin = own_bin
            start, mass_below, n_values = end, mass_below + mass, n_values + 1 - is_placing
        whole = mass_below
    return n_edges


def _halfway(below: Floats, above: Floats) -> Floats:
    below, above = below.astype(np.float64), above.astype(np.float64)
    halfway = below / 2 + above / 2
    return np.where((below <= halfway) & (halfway < above), halfway, below)


@in_place_kernel
def bin_numbers(values: Floats, edge_table: Floats, X_binned: Array, feature: int) -> None:
    """A search in two steps of 16 edges at once, since the eight steps of a binary search each wait for the last."""
    keep_loops_plain()
    column = X_binned[:, feature]
    for row in range(len(values)):
        column[row] = count_below(edge_table, 16, values[row])
    for row in range(len(values)):
        value, line = values[row], column[row]
        column[row] = MISSING_BIN if math.isnan(value) else 1 + 16 * line + count_below(edge_table, line, value)


def _count_category_bins(codes: Integers) -> int:
    most = MAX_BINS - FIRST_CATEGORY_BIN
    common = np.flatnonzero(np.bincount(codes[(codes >= 0) & (codes < most)]) >= _MIN_CATEGORY_ROWS)
    return FIRST_CATEGORY_BIN + (int(common[-1]) + 1 if len(common) else 0)


def _bin_categories(codes: Integers, n_bins: int) -> Integers:
    bins = codes + FIRST_CATEGORY_BIN
    return np.where((codes >= 0) & (bins < n_bins), bins, np.where(codes == MISSING_CODE, MISSING_BIN, OTHER_BIN))
