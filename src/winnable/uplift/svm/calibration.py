"""From the SVM's score to uplift: a straight line, whose slope held-out rows have to support."""

from dataclasses import replace

import numpy as np

from winnable.arrays import Floats, Integers
from winnable.data.experiment import Experiment
from winnable.data.folds import assign_folds
from winnable.threads import map_in_threads
from winnable.uplift.svm.planes import Planes
from winnable.uplift.svm.problem import Problem
from winnable.uplift.svm.solver import solve

# A sliver of slope always stays, so that predictions rank rows as the scores do.
_LEAST_RELIABILITY = 0.01
# From here on, half of the rows fit nearly the same planes as all of them, so two folds do as well as five.
_MANY_ROWS = 100_000


def calibration_folds(experiment: Experiment, seed: int) -> Integers:
    return assign_folds(experiment, 5 if experiment.n_rows < _MANY_ROWS else 2, seed)


def calibrate(
    experiment: Experiment, scores: Floats, held_out_scores: Floats, pseudo_outcome: Floats
) -> tuple[float, float]:
    """The intercept and the slope of uplift on the score. `pseudo_outcome` is each row's doubly robust score.

    The least-squares slope on the fitted rows counts the noise that w has followed. It is cut to the part of the
    covariance that out-of-fold scores keep, and again by 1 - 1/z^2, for that covariance's z statistic.
    """
    population = experiment.weight
    effect = float(np.average(pseudo_outcome, weights=population))
    residual = pseudo_outcome - effect if population is None else (pseudo_outcome - effect) * population
    covariance = float(residual @ scores)
    if covariance <= 0:
        return effect, 0.0
    products = residual * held_out_scores
    if experiment.unit is not None:
        products = np.bincount(experiment.unit, products)
    kept, variance = products.sum(), len(products) * products.var()
    reliability = (kept - variance / kept) / covariance if kept > 0 else 0.0
    mean_score = float(np.average(scores, weights=population))
    spread = float(experiment.weights() @ (scores - mean_score) ** 2)
    slope = float(np.clip(reliability, _LEAST_RELIABILITY, 1.0)) * covariance / spread
    return effect - slope * mean_score, slope


def out_of_fold_scores(problem: Problem, planes: Planes, folds: Integers, n_jobs: int | None) -> Floats:
    """Each row's score, less its fold's mean, from planes that were fitted without that fold."""
    held_out_scores = np.zeros(len(folds))

    def score_fold(fold: int) -> None:
        held_out = folds == fold
        weight = np.where(held_out, 0.0, problem.weight)
        if weight.any():
            # The same total weight gives the same shrinkage, and so scores on the scale of the full fit's.
            weight *= problem.weight.sum() / weight.sum()
            scores = solve(replace(problem, weight=weight), planes.penalty, planes.solution.unknowns).scores[held_out]
            held_out_scores[held_out] = scores - scores.mean()

    if not planes.solution.collapsed:
        map_in_threads(score_fold, np.flatnonzero(np.bincount(folds)).tolist(), n_jobs)
    return held_out_scores
