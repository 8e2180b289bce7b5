"""Samples of a large experiment, for the steps that more rows would slow but hardly improve."""

from dataclasses import replace

import numpy as np

from winnable.arrays import Booleans, Floats, Integers
from winnable.data.experiment import Experiment

# An arm of few units, or with few rows, could be missed by a sample.
_FEWEST_UNITS = 50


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
