"""The outcome that each row is expected to have under each arm, cross-fitted.

`cross_fit_outcomes` is the flexible model. `adjust_outcomes` makes it the best adjustment for an effect: in a small
trial a linear model is hard to beat (Lin 2013), so the two are stacked by their held-out errors, and each large
stratum then gets a level of its own.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import nnls

from winnable import progress
from winnable.arrays import Booleans, Floats, Integers
from winnable.data.design import Design
from winnable.data.experiment import Experiment
from winnable.data.folds import assign_folds, has_small_strata
from winnable.formula import Sum
from winnable.nuisance.cross_fitting import FEWEST_ROWS, MOST_ROWS, cross_fit_folded, predictors_of
from winnable.nuisance.outcome_model import OutcomeModel
from winnable.nuisance.propensity import arm_totals
from winnable.nuisance.regression.rows import FoldedRows
from winnable.nuisance.smooth_pairs import add_smooth_pairs

# With this many folds, a linear fit loses next to nothing by leaving one out.
_LINEAR_FOLDS = 20
# Rows times squared terms. Past it, there are rows enough for the flexible model to be as good.
_MOST_LINEAR_WORK = 1e9
# A ridge worth this many rows, so that a rare category or a repeated column leaves the fit determined.
_RIDGE_ROWS = 0.01


def cross_fit_outcomes(experiment: Experiment, seed: int, n_jobs: int | None) -> Floats:
    """Each row's expected outcome under each arm, as (rows, arms). Rows whose outcome is missing only get predicted."""
    seen, predictors = ~np.isnan(experiment.y), predictors_of(experiment)
    with progress.task("Predicting outcomes"):
        outcomes = cross_fit_folded(experiment, fit_outcomes, predictors, seed, n_jobs, among=seen)
        # In a randomized experiment a rough prediction costs a little precision, and never biases.
        if experiment.propensity is None:
            return outcomes
        known = replace(experiment, features=experiment.columns_before_treatment())
        if not seen.all():
            # A missing outcome is taken at its prediction, which leaves nothing for the pairs to learn from it.
            known = replace(known, y=np.where(seen, experiment.y, own_arm(outcomes, experiment.arm)))
        return add_smooth_pairs(known, outcomes, seed)


def fit_outcomes(experiment: Experiment, rows: FoldedRows, seed: int, n_jobs: int | None) -> tuple[Floats, list[Sum]]:
    model = OutcomeModel.fit(experiment, rows, seed, n_jobs)
    return model.held_out, model.means


def can_predict_outcomes(experiment: Experiment) -> bool:
    seen = experiment.y[~np.isnan(experiment.y)]
    has_columns = len(predictors_of(experiment)(experiment.take(slice(1))).schema)
    return bool(has_columns and len(seen) >= FEWEST_ROWS and np.ptp(seen))


def own_arm(by_arm: Floats, arm: Integers) -> Floats:
    return np.take_along_axis(by_arm, arm[:, None], axis=1)[:, 0]


def adjust_outcomes(experiment: Experiment, predictions: list[Floats], seed: int) -> Floats:
    """The best mixture of held-out `predictions`, linear fits and nothing at all, at each arm's and stratum's level."""
    if experiment.n_rows > MOST_ROWS and experiment.stratum is None and len(predictions) == 1:
        return predictions[0]
    seen = ~np.isnan(experiment.y)
    y, levels = np.where(seen, experiment.y, 0.0), _Levels(experiment, seen)
    shape = experiment.n_rows, experiment.n_arms
    candidates = [*predictions, *_linear_fits(experiment, y, levels, seed), np.broadcast_to(0.0, shape)]
    # An error counts in the effect by the inverse of the row's propensity.
    importance = np.sqrt(seen * experiment.balancing_weights() / experiment.arm_shares()[experiment.arm])
    errors = [importance * levels.residuals(y - own_arm(candidate, experiment.arm)) for candidate in candidates]
    outcomes = np.zeros(shape)
    for share, candidate in zip(_best_mixture(errors), candidates, strict=True):
        outcomes += share * candidate
    by_arm, by_stratum = levels.solve(y - own_arm(outcomes, experiment.arm))
    outcomes += by_arm
    # A small stratum's level would absorb part of each row's own uplift, and so flatten the differences between rows.
    is_small = has_small_strata(experiment)
    outcomes += (
        np.average(by_stratum[levels.stratum], weights=levels.weight) if is_small else by_stratum[levels.stratum, None]
    )
    return outcomes


class _Levels:
    """Least squares on the arm and the stratum alone (two-way fixed effects), among the rows with an outcome."""

    def __init__(self, experiment: Experiment, seen: Booleans) -> None:
        self.weight, self._arm = experiment.weights() * seen, experiment.arm
        self.stratum = np.zeros(len(seen), dtype=np.int8) if experiment.stratum is None else experiment.stratum
        self._table = arm_totals(experiment, self.stratum, self.weight)
        self._sizes = np.maximum(self._table.sum(axis=1), np.finfo(float).tiny)
        within = np.diag(self._table.sum(axis=0)) - self._table.T @ (self._table / self._sizes[:, None])
        # The control's level is 0, since the strata's levels already hold a constant.
        self._inverse = np.pad(np.linalg.pinv(within[1:, 1:], hermitian=True), (1, 0))

    def means(self, values: Floats) -> Floats:
        return np.asarray(np.bincount(self.stratum, self.weight * values) / self._sizes)

    def centred(self, values: Floats) -> Floats:
        return np.asarray(values - self.means(values)[self.stratum])

    def solve(self, values: Floats) -> tuple[Floats, Floats]:
        by_arm = self._inverse @ np.bincount(self._arm, self.weight * self.centred(values), len(self._inverse))
        return by_arm, self.means(values - by_arm[self._arm])

    def residuals(self, values: Floats) -> Floats:
        by_arm, by_stratum = self.solve(values)
        return np.asarray(values - by_arm[self._arm] - by_stratum[self.stratum])


def _best_mixture(errors: list[Floats]) -> Floats:
    """The shares, 0 or more and adding up to 1, whose mixed errors have the least sum of squares."""
    gram = np.array([[first @ second for second in errors] for first in errors])
    if not (least := gram.diagonal().min()) > 0:
        return np.eye(len(errors))[len(errors) - 1 - gram.diagonal()[::-1].argmin()]
    values, vectors = np.linalg.eigh(gram / least)
    root = np.sqrt(np.maximum(values, 0))[:, None] * vectors.T
    # The loss is homogeneous, so asking only that the sum be near 1 gives the same shares once they are rescaled.
    shares = nnls(np.vstack([root, np.ones(len(errors))]), np.append(np.zeros(len(errors)), 1.0))[0]
    return np.asarray(shares / shares.sum())


def _linear_fits(experiment: Experiment, y: Floats, levels: _Levels, seed: int) -> list[Floats]:
    """Held-out predictions with slopes that the arms share (ANCOVA), and with slopes for each arm (Lin 2013)."""
    if experiment.n_rows > MOST_ROWS:
        return []
    columns, n_arms = experiment.columns_before_treatment(), experiment.n_arms
    design = Design.learn(columns, experiment.weight)

    def is_affordable(n_terms: int) -> bool:
        return 0 < n_terms < len(y) / 2 and len(y) * n_terms**2 <= _MOST_LINEAR_WORK

    if not is_affordable(len(design)):
        return []
    terms, treatments = design.matrix(columns), np.eye(n_arms)[experiment.arm, 1:]
    with_slopes = range(1, n_arms) if is_affordable(len(design) * n_arms) else range(0)
    matrix = np.column_stack([treatments, terms, *(terms * treatments[:, [arm - 1]] for arm in with_slopes), y])
    weight = experiment.balancing_weights() * (levels.weight > 0)
    for column in matrix.T:
        column[:] = levels.centred(column) * np.sqrt(weight / weight.mean())
    fold = assign_folds(experiment, _LINEAR_FOLDS, seed)
    members = [np.flatnonzero(fold == code) for code in np.unique(fold)]
    whole = matrix.T @ matrix + _RIDGE_ROWS * np.eye(matrix.shape[1])
    n_slopes = [1, n_arms] if with_slopes else [1]
    fits: list[Floats] = [np.empty((len(y), n_arms)) for _ in n_slopes]
    for rows in members:
        gram = whole - matrix[rows].T @ matrix[rows]
        for fit, count in zip(fits, n_slopes, strict=True):
            size = n_arms - 1 + count * len(design)
            slopes = np.linalg.solve(gram[:size, :size], gram[:size, -1])[n_arms - 1 :].reshape(count, -1)
            slopes[1:] += slopes[0]
            fit[rows] = terms[rows] @ slopes.T
    return fits
