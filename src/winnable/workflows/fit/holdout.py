"""Scores for rows that the scoring model never saw.

Ordinary cross-validation would not do: each fold's model has seen the other folds' outcomes, so their errors move
together, and noise passes for signal several times too often. Here each fold is scored from the folds before it.
Given the past, each fold is then a fresh experiment.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from scipy.special import ndtri
from sklearn.base import clone

from winnable import progress
from winnable.arrays import Booleans, Floats, Integers
from winnable.data.experiment import Experiment, require_fittable
from winnable.data.folds import assign_folds, units_by_arm
from winnable.decisions.profit import ScoredRows
from winnable.errors import InputError, without_warnings
from winnable.evaluation.contrast import Contrast
from winnable.nuisance.fitting import Nuisances
from winnable.parameters import child_seeds
from winnable.threads import map_in_threads, row_blocks
from winnable.uplift.base import UpliftEstimator
from winnable.workflows.fit.repeats import Scored, mean_area

FEWEST_TO_HOLD_OUT = 10  # rows or units, in each arm
_MOST_FOLDS = 5
# Splits are repeated up to this many times, and within a budget. A split spends its rows once for each treatment, and
# each feature takes about as long as two rows do.
_MOST_REPEATS, _REPEAT_BUDGET, _ROWS_A_FEATURE = 50, 60_000, 2
_SMALL_TRIAL_ROWS, _FEWEST_SMALL_REPEATS = 1_000, 3
# One split moves the test's z by about this much. With a deviation of 0.2 in log p, 20 seeds span a factor under 3.
_SPLIT_DEVIATION, _LOG_P_DEVIATION = 0.5, 0.2
# Below this p-value no other split would change the verdict, nor the figure that the report prints.
_SETTLED = 1e-5
_LARGE_ROWS = 1_000_000
_BLOCK_ROWS = 262_144


@dataclass(frozen=True, eq=False)
class HeldOut:
    """One split of the rows. Those in fold -1 were only learned from, and have no score.

    `early_model` learned from none of the folds from `early_fold` on, so what it picks can be measured on them.
    Of very many rows, one model scores every fold, and the folds only keep the work on each small.
    """

    experiment: Experiment
    fold: Integers
    uplift: Floats  # (rows, treatments)
    outcomes: Floats  # (rows, arms): the expected outcome under each
    early_model: UpliftEstimator | None
    early_fold: int
    n_models: int

    def scored(self, code: int) -> Scored:
        """One treatment's scores, signed so that more is better."""
        uplift = self.uplift[:, code - 1]
        benefit = -uplift if self.experiment.outcome.minimize else uplift
        return Scored(benefit_contrast(self.experiment, code, self.outcomes), benefit, self.fold)

    def scored_rows(self) -> ScoredRows:
        rows, sizes = np.flatnonzero(self.fold >= 0), np.bincount(self.fold + 1)
        learned_from = (np.cumsum(sizes) / len(self.fold))[:-1][sizes[1:] > 0]
        return ScoredRows(rows, self.uplift[rows], self.fold[rows], learned_from if self.n_models > 1 else None)


def hold_out(
    nuisances: Nuisances,
    model: UpliftEstimator,
    seed: int,
    n_jobs: int | None,
    by_date: Integers | None = None,
    repeats: int | None = None,
) -> list[HeldOut]:
    """One split, several for a small trial, or none where an arm is too small to divide.

    `by_date` gives folds in the order of time, in place of random ones. By default there are as many `repeats` as it
    takes for the verdict not to hang on the seed.
    """
    experiment = nuisances.experiment
    smallest = int(units_by_arm(experiment).min())
    if smallest < FEWEST_TO_HOLD_OUT:
        return []
    n_folds = int(np.clip(smallest // FEWEST_TO_HOLD_OUT, 2, _MOST_FOLDS))
    seeds = child_seeds(seed, _MOST_REPEATS)
    if by_date is not None:
        with progress.task("Testing on held-out rows", int(by_date.max()) + 1) as advance:
            split = _score_folds(nuisances, by_date, _Fitter(model, seeds[0], n_jobs, advance))
        for scores in split.uplift.T if experiment.n_rows > _LARGE_ROWS else ():
            _round_scores(scores, by_date >= 0)
        return [split]
    if experiment.n_rows > _LARGE_ROWS and n_folds == _MOST_FOLDS:
        with progress.task("Testing on held-out rows", 1) as advance:
            return [_hold_out_once(nuisances, smallest, _Fitter(model, seeds[0], n_jobs, advance))]
    splits: list[HeldOut] = []
    scored: list[list[Scored]] = [[] for _ in experiment.arms.treatments]
    wanted = repeats or (_FEWEST_SMALL_REPEATS if experiment.n_rows < _SMALL_TRIAL_ROWS else 1)
    affordable = _REPEAT_BUDGET // (experiment.n_rows * len(scored) + _ROWS_A_FEATURE * len(experiment.features.schema))
    while more := seeds[len(splits) : wanted]:
        with progress.task("Testing on held-out rows", len(more) * (n_folds - 1)) as advance:
            for own in more:
                fold = assign_folds(experiment, n_folds, own) - 1
                splits.append(_score_folds(nuisances, fold, _Fitter(model, own, n_jobs, advance)))
        most = min(_MOST_REPEATS, affordable, 3 * len(splits))
        if repeats is None and most > len(splits):
            for code, own_splits in enumerate(scored, start=1):
                own_splits += [split.scored(code) for split in splits[len(own_splits) :]]
            wanted = min(most, _repeats_needed(scored))
    return splits


def _repeats_needed(scored: list[list[Scored]]) -> int:
    """A small p-value moves more with z, so it needs more splits.

    Stopping early only ever leaves a large p-value standing, or one far beyond doubt, so the test keeps its level.
    """
    doubtful = [p for splits in scored if (p := mean_area(splits).p_above_zero) > _SETTLED]
    if not doubtful:
        return 0
    if (p_value := min(doubtful)) == 1:
        # No copy ranked anybody, as when trees are pruned to their roots. Another deal may well differ.
        return _FEWEST_SMALL_REPEATS
    steepness = math.exp(-(ndtri(p_value) ** 2) / 2) / math.sqrt(2 * math.pi) / p_value
    return math.ceil((steepness * _SPLIT_DEVIATION / _LOG_P_DEVIATION) ** 2)


def benefit_contrast(experiment: Experiment, code: int, outcomes: Floats | None) -> Contrast:
    """One treatment against the control, signed so that more is better. `outcomes` are held-out predictions."""
    contrast = Contrast.of(experiment, code, outcomes)
    return contrast.negated() if experiment.outcome.minimize else contrast


def benefit_sign(experiment: Experiment) -> float:
    return -1.0 if experiment.outcome.minimize else 1.0


@dataclass(frozen=True)
class _Fitter:
    model: UpliftEstimator
    seed: int
    n_jobs: int | None
    advance: progress.Advance

    def learn_uplift(self, earlier: Experiment) -> UpliftEstimator | None:
        """None where these rows are too few or too alike to learn from. The fold then has no ranking."""
        try:
            require_fittable(earlier)
            return cast(UpliftEstimator, clone(self.model)).fit_experiment(earlier, self.seed)
        except InputError:
            return None


def _hold_out_once(nuisances: Nuisances, smallest_arm: int, fitter: _Fitter) -> HeldOut:
    """With this many rows, one model on two fifths of them is nearly as good, for a fifth of the work."""
    experiment, most = nuisances.experiment, smallest_arm // (FEWEST_TO_HOLD_OUT * _MOST_FOLDS)
    folds_a_fifth = min(math.ceil(experiment.n_rows / (_MOST_FOLDS * _LARGE_ROWS)), most)
    fold = np.maximum(assign_folds(experiment, _MOST_FOLDS * folds_a_fifth, fitter.seed) - 2 * folds_a_fifth, -1)
    split = _score_folds(nuisances, np.minimum(fold, 0), fitter)
    for scores in split.uplift.T:
        _round_scores(scores, fold >= 0)
    return replace(split, fold=fold)


def _round_scores(scores: Floats, scored: Booleans) -> None:
    """To three digits of the distance from the mean, so that a curve has thousands of corners and not millions."""
    center, spread = scores.mean(where=scored), scores.std(where=scored)
    for block in row_blocks(len(scores)) if spread else ():
        distance = np.where(scored[block], (scores[block] - center) / spread, 0.0).astype(np.float16)
        scores[block] = np.where(scored[block], center + spread * distance.astype(np.float64), 0.0)


def _score_folds(nuisances: Nuisances, fold: Integers, fitter: _Fitter) -> HeldOut:
    experiment, last = nuisances.experiment, int(fold.max())
    uplift, early_fold = np.zeros((experiment.n_rows, experiment.n_arms - 1)), last // 2

    def score(code: int) -> UpliftEstimator | None:
        model = fitter.learn_uplift(nuisances.training_rows(np.flatnonzero(fold < code)))
        if model is not None:
            rows = np.flatnonzero(fold == code)
            for block in row_blocks(len(rows), _BLOCK_ROWS):
                uplift[rows[block]] = model.predict_features(experiment.features.take(rows[block]))
        fitter.advance(1)
        return model if code == early_fold else None

    with _unannounced():
        # The largest fit goes first, so that the threads finish together.
        models = map_in_threads(score, range(last, -1, -1), fitter.n_jobs)[::-1]
    return HeldOut(experiment, fold, uplift, nuisances.by_arm, models[early_fold], early_fold, last + 1)


@contextmanager
def _unannounced() -> Iterator[None]:
    """What a model says of a part of the rows would be taken as said of the saved model."""
    with without_warnings(), progress.reporting_to(lambda *_: nullcontext(lambda _steps: None)):
        yield
