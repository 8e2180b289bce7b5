"""Rows that are binned and dealt into folds once, for all the regressions of a fit, and their screening."""

import math
from dataclasses import dataclass, replace

import numpy as np

from winnable.arrays import Array, Booleans, Floats, Integers
from winnable.data.experiment import Experiment
from winnable.data.folds import assign_folds
from winnable.data.schema import Features
from winnable.engine.binning import MAX_BINS, Binned
from winnable.engine.intrinsics import keep_loops_plain, load, pack, plus, store
from winnable.engine.jit import in_place_kernel
from winnable.nuisance.regression.shapes import ShapesByFeature
from winnable.threads import row_blocks

N_FOLDS = 5
# A regression is fitted N_FOLDS + 1 times. Fit k leaves out fold k, so the last leaves out nothing.
N_FITS = N_FOLDS + 1
FULL_FIT = N_FOLDS

# A model can learn about one term for each this many rows, so on a wide table no more are worth fitting.
_ROWS_A_TERM, _FEWEST_TERMS = 40, 24
# What the best of a feature's cuts gains by chance, in squared standard errors, over a single test.
_COST_OF_A_CUT = 3.0
# In a smaller group, one large outcome would pass the screen.
_SMALLEST_SIDE = 0.05


@dataclass(frozen=True, eq=False)
class FoldedRows:
    all_features: Features
    positions: Integers  # of these rows in `all_features`, which is not copied
    binned: Binned
    shapes: ShapesByFeature
    fold: Integers
    unit: Integers | None

    @classmethod
    def of(cls, experiment: Experiment, seed: int, n_jobs: int | None) -> "FoldedRows":
        features = experiment.features
        binned = Binned.learn(features, int(np.clip(experiment.n_rows // 6, 16, MAX_BINS)), n_jobs)
        shapes, fold = ShapesByFeature(binned, features), assign_folds(experiment, N_FOLDS, seed)
        return cls(features, np.arange(len(fold)), binned, shapes, fold, experiment.unit)

    def __len__(self) -> int:
        return len(self.fold)

    def take(self, rows: Integers) -> "FoldedRows":
        """`rows` are distinct and ascending."""
        if len(rows) == len(self):
            return self
        unit = None if self.unit is None else self.unit[rows]
        return replace(
            self, positions=self.positions[rows], binned=self.binned.take(rows), fold=self.fold[rows], unit=unit
        )

    def features(self, block: slice) -> Features:
        return self.all_features.take(self.positions[block])

    def split(self, fit: int) -> tuple[Integers, Integers]:
        """The rows that a fit learns from, and those that it leaves out."""
        left_out = self.fold == fit
        return np.flatnonzero(~left_out).astype(np.uint32), np.flatnonzero(left_out).astype(np.uint32)

    def held_out(self, by_fit: Floats) -> Floats:
        """From (rows, fits), each row's value in the fit that left it out."""
        return by_fit[np.arange(len(self)), self.fold]

    def noise(self, gradients: Floats) -> float:
        """The variance of a sum of the rows' terms, which move together within a unit."""
        by_row = float(gradients @ gradients)
        return by_row if self.unit is None else max(by_row, float(np.sum(np.bincount(self.unit, gradients) ** 2)))

    def kept_in(self, values: Floats) -> Floats:
        """As (rows, fits): each row's value, or 0 in the fit that leaves it out."""
        return np.asarray(values[:, None] * (self.fold[:, None] != np.arange(N_FITS)))

    def sums_by_bin(self, features: Integers, multiplier: Floats, hessians: Floats, gradients: Floats) -> Floats:
        """The sums of multiplier^2 * hessian and of multiplier * gradient, as (features, bins, 2, fits)."""
        sums = np.zeros((len(features), self.binned.binner.n_bins[features].max(), 2, N_FITS))
        _sum_by_bin(self.binned.X_binned, features, multiplier, hessians, gradients, sums.reshape(len(sums), -1, 4))
        return sums

    @property
    def most_terms(self) -> int:
        """How many terms are kept where there are over twice as many to choose from."""
        return max(_FEWEST_TERMS, len(self) // _ROWS_A_TERM)

    def marginal_scores(self, multiplier: Floats, hessians: Floats, gradients: Floats) -> Floats:
        """How well each feature alone explains the gradients, in squared standard errors, as (fits, features).

        It is the score test of a trend, of the best cut, or of a category's levels: sure independence screening
        (Fan and Lv, 2008). A fit's scores use none of the rows that it leaves out.
        """
        scores = np.empty((len(self.shapes), N_FITS))
        dispersion = np.sum((multiplier[:, None] * gradients) ** 2, axis=0) / (multiplier**2 @ hessians + 1e-300)
        for block in row_blocks(len(self.shapes), 64):
            sums = self.sums_by_bin(np.arange(block.start, block.stop), multiplier, hessians, gradients)
            is_category = self.binned.binner.is_category[block].copy()
            _score_features(sums, is_category, dispersion, scores[block])
        return scores.T


def highest(scores: Floats, count: int) -> Booleans:
    """Marks the `count` highest of each fit's scores, which lie along the other axes."""
    flat = scores.reshape(len(scores), -1)
    marked = np.zeros(flat.shape, dtype=bool)
    np.put_along_axis(marked, np.argsort(-flat, axis=1, kind="stable")[:, :count], True, axis=1)
    return marked.reshape(scores.shape)


@in_place_kernel
def _sum_by_bin(
    X_binned: Array, features: Integers, multiplier: Floats, hessians: Floats, gradients: Floats, sums: Floats
) -> None:
    """A bin's sums for the six fits fill three cells of `sums`: the hessians, and then the gradients."""
    for index in range(len(features)):
        feature = np.uint64(features[index])
        for row in range(np.uint64(len(X_binned))):
            cell, h, g = 3 * np.intp(X_binned[row, feature]), hessians[row], gradients[row]
            once = multiplier[row]
            twice = once * once
            first = pack(twice * h[0], twice * h[1], twice * h[2], twice * h[3])
            second = pack(twice * h[4], twice * h[5], once * g[0], once * g[1])
            third = pack(once * g[2], once * g[3], once * g[4], once * g[5])
            store(sums, index, cell, plus(load(sums, index, cell), first))
            store(sums, index, cell + 1, plus(load(sums, index, cell + 1), second))
            store(sums, index, cell + 2, plus(load(sums, index, cell + 2), third))


@in_place_kernel
def _score_features(sums: Floats, is_category: Booleans, dispersion: Floats, scores: Floats) -> None:
    keep_loops_plain()
    for position in range(scores.size):
        feature, fit = position // N_FITS, position % N_FITS
        own, whole, whole_total = sums[feature], 1e-300, 0.0
        for bin_ in range(len(own)):
            whole, whole_total = whole + own[bin_, 0, fit], whole_total + own[bin_, 1, fit]
        below = total_below = trend = cut = levels = n_levels = 0.0
        for bin_ in range(len(own)):
            share = own[bin_, 0, fit] / whole
            if share > 0:
                total = own[bin_, 1, fit] - share * whole_total
                trend, below, total_below = trend + (below + share / 2) * total, below + share, total_below + total
                levels, n_levels = levels + total * total / share, n_levels + 1
                if below * (1 - below) > _SMALLEST_SIDE:
                    cut = max(cut, total_below * total_below / (below * (1 - below)))
        variance, freedom = whole * dispersion[fit] + 1e-300, max(n_levels - 1, 1.0)
        if is_category[feature]:
            scores[feature, fit] = 1 + (levels / variance - freedom) / math.sqrt(freedom)
        else:
            scores[feature, fit] = max(cut / variance - _COST_OF_A_CUT, 12 * trend * trend / variance)
