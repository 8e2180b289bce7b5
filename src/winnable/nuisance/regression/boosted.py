"""Boosted trees in every fold, stopped together where the held-out loss is lowest."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from winnable.arrays import Floats, Integers
from winnable.engine.boosting import Boosting, BoostingRun, average_runs, boost_together
from winnable.engine.losses import Objective
from winnable.engine.trees import TreeModel
from winnable.nuisance.regression.rows import FoldedRows
from winnable.parameters import child_seeds


@dataclass(frozen=True, eq=False)
class Boosted:
    runs: list[BoostingRun]
    rounds: int

    def held_out(self, rows: FoldedRows) -> Floats:
        scores = np.zeros(len(rows))
        for run in self.runs:
            scores[run.held_out] = run.model(self.rounds).predict_binned(rows.binned.take(run.held_out).X_binned)[:, 0]
        return scores

    def model(self, most_nodes: int) -> TreeModel:
        """The average of as many folds' trees as `most_nodes` allows, and of one at least."""
        nodes = np.cumsum([sum(len(tree.left) for tree in run.trees[: self.rounds]) for run in self.runs])
        return average_runs(self.runs[: max(1, int(np.sum(nodes <= most_nodes)))], self.rounds)


def fit_boosted(
    rows: FoldedRows,
    objective: Objective,
    settings: Boosting,
    seed: int,
    n_jobs: int | None,
    *,
    start: Floats | None = None,
    features: Sequence[Integers] | None = None,
) -> Boosted:
    """`start` holds each fit's scores to improve on, as (rows, fits), and `features` those that each may use."""
    folds = np.unique(rows.fold).tolist()
    runs = [
        BoostingRun(
            rows.binned,
            objective,
            settings,
            *rows.split(fold),
            fold_seed,
            start=None if start is None else start[:, fold],
            features=None if features is None else features[fold],
        )
        for fold, fold_seed in zip(folds, child_seeds(seed, len(folds)), strict=True)
    ]
    return Boosted(runs, boost_together(runs, settings, n_jobs))


def rows_in_leaf(n_rows: int, factor: float) -> int:
    return max(3, round(factor * math.sqrt(n_rows)))
