"""A rough, quick prediction of the outcome, which a forest subtracts so that its trees see less noise."""

import numpy as np

from winnable.arrays import Floats
from winnable.data.experiment import Experiment
from winnable.engine.binning import Binned
from winnable.engine.boosting import Boosting, boost
from winnable.engine.losses import Objective
from winnable.engine.sampling import as_units, sample_rows
from winnable.parameters import child_seeds
from winnable.threads import map_in_threads, row_blocks

_FEWEST_ROWS = 100
_MOST_ROWS_A_HALF = 15_000
_SETTINGS = Boosting(learning_rate=0.25, max_rounds=40, min_rows_leaf=15, row_share=0.7, patience=10)


def quick_baseline(experiment: Experiment, binned: Binned, seed: int, n_jobs: int | None) -> Floats | None:
    """Each half of the units is predicted from the other. None where there is too little to learn from."""
    halving_seed, sample_seed, boost_seed = child_seeds(seed, 3)
    everyone, unit = np.arange(experiment.n_rows, dtype=np.uint32), as_units(experiment.unit)
    halves = [sample_rows(everyone, unit, halving_seed, low, low + 0.5) for low in (0.0, 0.5)]
    if min(map(len, halves)) < _FEWEST_ROWS:
        return None
    baseline = np.empty(experiment.n_rows)

    def predict_other_half(half: int) -> None:
        rows = sample_rows(halves[half], as_units(None), sample_seed, 0.0, _MOST_ROWS_A_HALF / len(halves[half]))
        weight, units = (None if values is None else values[rows] for values in (experiment.weight, experiment.unit))
        objective = Objective.of("squared", experiment.y[rows], weight)
        model = boost(binned.take(rows), objective, _SETTINGS, boost_seed, unit=units)
        for block in row_blocks(len(others := halves[1 - half])):
            baseline[others[block]] = model.predict_binned(binned.take(others[block]).X_binned)[:, 0]

    map_in_threads(predict_other_half, (0, 1), n_jobs)
    return baseline
