"""Splitting an experiment's rows into folds, and sampling them for steps that more rows would only slow."""

from dataclasses import replace

import numpy as np

from winnable.arrays import Booleans, Floats, Integers
from winnable.data.experiment import Experiment

# So many strata, of fewer rows or units than this, are small. In a larger one a row hardly moves the mean.
_SMALL_STRATA = ((20, 50), (10, 12))
# An arm of few units, or with few rows, could be missed by a sample.
_FEWEST_UNITS = 50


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


def units_by_arm(experiment: Experiment) -> Integers:
    """How many independent things each arm holds: its units, or else its rows."""
    unit, arm = experiment.unit, experiment.arm
    if unit is None:
        return np.bincount(arm)
    return np.array([np.count_nonzero(np.bincount(unit[arm == code])) for code in range(experiment.n_arms)])


def sample_units(experiment: Experiment, most_rows: int, seed: int) -> Booleans:
    """About `most_rows` rows, in whole units. Everything, if an arm would be left with hardly a unit."""
    if experiment.n_rows <= most_rows:
        return np.ones(experiment.n_rows, dtype=bool)
    unit, fewest = experiment.unit, units_by_arm(experiment).min()
    lots = np.random.default_rng(seed).random(experiment.n_rows if unit is None else unit.max() + 1, dtype=np.float32)
    drawn = lots < max(most_rows / experiment.n_rows, _FEWEST_UNITS / fewest)
    return np.asarray(drawn if unit is None else drawn[unit])


def sample_arms_evenly(experiment: Experiment, most_rows: int, seed: int) -> Experiment:
    """At most about `most_rows` rows, with small arms kept whole, since their rows say most about uplift.

    With the same seed, a larger sample holds every row of a smaller one.
    """
    sizes = np.bincount(experiment.arm, minlength=experiment.n_arms)
    if sizes.sum() <= most_rows:
        return experiment
    lots = np.random.default_rng(seed).random(experiment.n_rows, dtype=np.float32)
    return thin_arms(experiment, sizes, most_rows, lots)


def thin_arms(experiment: Experiment, sizes: Integers, most_rows: int, lots: Floats) -> Experiment:
    """The rows whose lot is below their arm's rate. `sizes` may be those of a whole that these rows are part of."""
    ascending = np.sort(sizes)
    # The size to which the large arms are cut, so that they fill what the small ones leave.
    largest = np.max((most_rows - np.cumsum(ascending) + ascending) / np.arange(len(sizes), 0, -1))
    rates = np.minimum(largest / sizes, 1.0)
    sample = experiment.take(np.flatnonzero(lots < rates.astype(np.float32)[experiment.arm]))
    if sample.propensity is not None:
        chances = sample.propensity * rates
        sample = replace(sample, propensity=chances / chances.sum(axis=1, keepdims=True))
    return sample
