"""Splitting rows into folds."""

import numpy as np

from winnable.arrays import Integers
from winnable.data.experiment import Experiment

# So many strata, of fewer rows or units than this, are small. In a larger one a row hardly moves the mean.
_SMALL_STRATA = ((20, 50), (10, 12))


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
    """Units, or else small strata, within which one row's arm tells of the others'."""
    stratum, unit = experiment.stratum, experiment.unit
    if stratum is None or not has_small_strata(experiment):
        return unit
    if unit is None:
        return stratum
    of_unit = np.empty(unit.max() + 1, dtype=stratum.dtype)
    of_unit[unit] = stratum
    return stratum if np.array_equal(of_unit[unit], stratum) else unit


def has_small_strata(experiment: Experiment) -> bool:
    if experiment.stratum is None:
        return False
    n_strata, unit = np.count_nonzero(np.bincount(experiment.stratum)), experiment.unit
    size = (experiment.n_rows if unit is None else np.count_nonzero(np.bincount(unit))) / n_strata
    return any(n_strata >= fewest and size < largest for fewest, largest in _SMALL_STRATA)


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
