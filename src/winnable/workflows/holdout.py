"""Scores for rows that the scoring model never saw.

Ordinary cross-validation would not do: each fold's model has seen the other folds' outcomes, so their errors move
together, and noise passes for signal several times too often. Here each fold is scored from the folds before it,
and so is the baseline that narrows its errors. Given the past, each fold is then a fresh experiment.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import numpy as np
from sklearn.base import clone

from winnable import progress
from winnable.arrays import Floats, Integers
from winnable.data.experiment import Experiment, require_fittable
from winnable.data.folds import assign_folds
from winnable.errors import InputError, WinnableWarning
from winnable.evaluation.contrast import Contrast
from winnable.parameters import child_seeds
from winnable.threads import map_in_threads, row_blocks
from winnable.uplift.base import UpliftEstimator
from winnable.workflows.baseline import learn_baseline
from winnable.workflows.study import Study

FEWEST_TO_HOLD_OUT = 10  # rows or units, in each arm
_MOST_FOLDS = 5
_SMALL_TRIAL_ROWS, _REPEATS = 1_000, 5
_LARGE_ROWS = 1_000_000
_BLOCK_ROWS = 262_144


@dataclass(frozen=True, eq=False)
class HeldOut:
    """One split of the rows. Those in fold -1 were only learned from, and have neither score nor baseline.

    `early_model` learned from none of the folds from `early_fold` on, so what it picks can be measured on them.
    """

    experiment: Experiment
    fold: Integers
    uplift: Floats  # (rows, treatments)
    outcomes: Floats  # (rows, arms): the expected outcome under each
    early_model: UpliftEstimator | None
    early_fold: int


def hold_out(study: Study, model: UpliftEstimator, seed: int, n_jobs: int | None) -> list[HeldOut]:
    """One split, several for a small trial, or none where an arm is too small to divide."""
    experiment = study.experiment
    smallest = _smallest_arm(experiment)
    if smallest < FEWEST_TO_HOLD_OUT:
        return []
    n_folds = int(np.clip(smallest // FEWEST_TO_HOLD_OUT, 2, _MOST_FOLDS))
    seeds = child_seeds(seed, _REPEATS if experiment.n_rows < _SMALL_TRIAL_ROWS else 1)
    folds = [_assign(experiment, n_folds, split_seed) for split_seed in seeds]
    with progress.task("Testing on held-out rows", sum(int(fold.max()) + 1 for fold in folds)) as advance:
        return [
            _score_folds(study.within_folds(fold), fold, _Fitter(model, split_seed, n_jobs, advance))
            for fold, split_seed in zip(folds, seeds, strict=True)
        ]


def benefit_contrast(experiment: Experiment, code: int, outcomes: Floats | None) -> Contrast:
    """One treatment against the control, signed so that more is better. `outcomes` are held-out predictions."""
    baseline = outcomes
    if outcomes is not None and experiment.propensity is None:
        baseline = (outcomes[:, 0] + outcomes[:, code]) / 2
    contrast = Contrast.of(experiment, code, baseline)
    return contrast.negated() if experiment.outcome.minimize else contrast


def benefit_sign(experiment: Experiment) -> float:
    return -1.0 if experiment.outcome.minimize else 1.0


def _smallest_arm(experiment: Experiment) -> int:
    if experiment.unit is None:
        return int(np.bincount(experiment.arm).min())
    return min(len(np.unique(experiment.unit[experiment.arm == code])) for code in range(experiment.n_arms))


def _assign(experiment: Experiment, n_folds: int, seed: int) -> Integers:
    fold = assign_folds(experiment, n_folds, seed) - 1
    if experiment.n_rows > _LARGE_ROWS and n_folds == _MOST_FOLDS:
        # With this many rows, one model on two fifths of them is nearly as good, for a fifth of the work.
        return np.where(fold < 1, -1, 0).astype(fold.dtype)
    return fold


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
            return clone(self.model).fit_experiment(earlier, self.seed)
        except InputError:
            return None


def _score_folds(experiment: Experiment, fold: Integers, fitter: _Fitter) -> HeldOut:
    uplift, outcomes = (np.zeros((experiment.n_rows, experiment.n_arms - extra)) for extra in (1, 0))
    last = int(fold.max())
    early_fold = last // 2

    def score(code: int) -> UpliftEstimator | None:
        earlier, rows = experiment.take(np.flatnonzero(fold < code)), np.flatnonzero(fold == code)
        model = fitter.learn_uplift(earlier)
        predict_outcomes = learn_baseline(earlier, fitter.seed, fitter.n_jobs)
        for block in row_blocks(len(rows), _BLOCK_ROWS):
            features = experiment.features.take(rows[block])
            outcomes[rows[block]] = predict_outcomes(features)
            if model is not None:
                uplift[rows[block]] = model.predict_features(features)
        fitter.advance(1)
        return model if code == early_fold else None

    with _unannounced():
        # The largest fit goes first, so that the threads finish together.
        models = map_in_threads(score, range(last, -1, -1), fitter.n_jobs)[::-1]
    return HeldOut(experiment, fold, uplift, outcomes, models[early_fold], early_fold)


@contextmanager
def _unannounced() -> Iterator[None]:
    """What a model says of a part of the rows would be taken as said of the saved model."""
    with warnings.catch_warnings(), progress.reporting_to(lambda *_: nullcontext(lambda _steps: None)):
        warnings.simplefilter("ignore", WinnableWarning)
        yield
