"""Rows that are binned and dealt into folds once, for all the regressions of a fit."""

from dataclasses import dataclass, replace

import numpy as np

from winnable.arrays import Floats, Integers
from winnable.data.experiment import Experiment
from winnable.data.folds import assign_folds
from winnable.data.schema import Features
from winnable.engine.binning import MAX_BINS, Binned
from winnable.nuisance.regression.shapes import Shapes

N_FOLDS = 5
# A regression is fitted N_FOLDS + 1 times. Fit k leaves out fold k, so the last leaves out nothing.
N_FITS = N_FOLDS + 1
FULL_FIT = N_FOLDS


@dataclass(frozen=True, eq=False)
class FoldedRows:
    all_features: Features
    positions: Integers  # of these rows in `all_features`, which is not copied
    binned: Binned
    shapes: tuple[Shapes, ...]  # by feature
    fold: Integers
    unit: Integers | None

    @classmethod
    def of(cls, experiment: Experiment, seed: int, n_jobs: int | None) -> "FoldedRows":
        features = experiment.features
        binned = Binned.learn(features, int(np.clip(experiment.n_rows // 6, 16, MAX_BINS)), n_jobs)
        shapes = tuple(Shapes.of(binned, index, values) for index, values in enumerate(features.columns))
        fold = assign_folds(experiment, N_FOLDS, seed)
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

    def noise(self, descent: Floats) -> float:
        """The variance of a sum of the rows' terms, which move together within a unit."""
        by_row = float(descent @ descent)
        return by_row if self.unit is None else max(by_row, float(np.sum(np.bincount(self.unit, descent) ** 2)))
