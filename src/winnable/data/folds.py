"""Splitting rows into folds."""

import numpy as np

from winnable.arrays import Integers
from winnable.data.experiment import Experiment

# Fewer strata could not fill the folds evenly, and in a larger one a row hardly moves the mean.
_FEWEST_SMALL_STRATA, _SMALL_STRATUM_ROWS = 20, 50


def assign_folds(experiment: Experiment, n_folds: int, seed: int) -> Integers:
    """Each row's fold. A randomized group stays whole, and every arm is spread evenly over the folds.

    Folds never depend on outcomes, nor on what the arms are called.
    """
    rng = np.random.default_rng(seed)
    if (whole := kept_together(experiment)) is None:
        return _deal(experiment.arm, n_folds, rng)
    _, unit = np.unique(whole, return_inverse=True)
    lowest = np.full(unit.max() + 1, experiment.n_arms, dtype=np.uint8)
    highest = np.zeros_like(lowest)
    np.minimum.at(lowest, unit, experiment.arm)
    np.maximum.at(highest, unit, experiment.arm)
    # Groups that hold several arms form a stratum of their own.
    return _deal(np.where(lowest == highest, lowest, experiment.n_arms), n_folds, rng)[unit]


def kept_together(experiment: Experiment) -> Integers | None:
    """Units, or else small strata: a row is set against its stratum's mean, so its neighbours are no news to it."""
    stratum, unit = experiment.stratum, experiment.unit
    if stratum is None or not has_small_strata(experiment):
        return unit
    if unit is None:
        return stratum
    of_unit = np.empty(unit.max() + 1, dtype=stratum.dtype)
    of_unit[unit] = stratum
    return stratum if np.array_equal(of_unit[unit], stratum) else unit


def has_small_strata(experiment: Experiment) -> bool:
    n_strata = 0 if experiment.stratum is None else np.count_nonzero(np.bincount(experiment.stratum))
    return bool(n_strata >= _FEWEST_SMALL_STRATA and experiment.n_rows < _SMALL_STRATUM_ROWS * n_strata)


def _deal(stratum: Integers, n_folds: int, rng: np.random.Generator) -> Integers:
    shuffled = np.arange(len(stratum), dtype=np.min_scalar_type(len(stratum)))
    rng.shuffle(shuffled)
    shuffled_stratum = stratum[shuffled]
    fold = np.empty(len(stratum), dtype=np.int16)
    for code in np.flatnonzero(np.bincount(stratum)):
        members = shuffled_stratum == code
        turns = np.roll(np.arange(n_folds, dtype=fold.dtype), -members.argmax())
        rows = shuffled[members]
        fold[rows] = np.tile(turns, len(rows) // n_folds + 1)[: len(rows)]
    return fold
