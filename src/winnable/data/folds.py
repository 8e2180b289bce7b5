"""Splitting rows into folds."""

import numpy as np

from winnable.arrays import Integers
from winnable.data.experiment import Experiment


def assign_folds(experiment: Experiment, n_folds: int, seed: int) -> Integers:
    """Each row's fold. A randomized group stays whole, and every arm is spread evenly over the folds.

    Folds never depend on outcomes, nor on what the arms are called.
    """
    rng = np.random.default_rng(seed)
    if experiment.unit is None:
        return _deal(experiment.arm, n_folds, rng)
    _, unit = np.unique(experiment.unit, return_inverse=True)
    lowest = np.full(unit.max() + 1, experiment.n_arms, dtype=np.uint8)
    highest = np.zeros_like(lowest)
    np.minimum.at(lowest, unit, experiment.arm)
    np.maximum.at(highest, unit, experiment.arm)
    # Groups that hold several arms form a stratum of their own.
    return _deal(np.where(lowest == highest, lowest, experiment.n_arms), n_folds, rng)[unit]


def _deal(stratum: Integers, n_folds: int, rng: np.random.Generator) -> Integers:
    shuffled = rng.permutation(len(stratum))
    shuffled_stratum = stratum[shuffled]
    fold = np.empty(len(stratum), dtype=np.int16)
    for code in np.flatnonzero(np.bincount(stratum)):
        places = np.flatnonzero(shuffled_stratum == code)
        fold[shuffled[places]] = (places[0] + np.arange(len(places))) % n_folds
    return fold
