"""A rough, quick prediction of the outcome, which a forest subtracts so that its trees see less noise."""

from dataclasses import dataclass

import numpy as np

from winnable.arrays import Floats, Integers
from winnable.data.experiment import Experiment
from winnable.engine.binning import Binned
from winnable.engine.boosting import Boosting, boost
from winnable.engine.losses import Objective
from winnable.engine.sampling import as_units, sample_rows
from winnable.engine.trees import TreeModel
from winnable.parameters import child_seeds
from winnable.threads import map_in_threads, row_blocks

_FEWEST_ROWS = 100
_MOST_ROWS_A_HALF = 15_000
_SETTINGS = Boosting(learning_rate=0.25, max_rounds=40, min_rows_leaf=15, row_share=0.7, patience=10)


def halves_of(n_rows: int, unit: Integers, seed: int) -> list[Integers]:
    everyone = np.arange(n_rows, dtype=np.uint32)
    return [sample_rows(everyone, unit, seed, low, low + 0.5) for low in (0.0, 0.5)]


@dataclass(frozen=True, eq=False)
class QuickBaseline:
    """A model from each half of the units. A unit's half is a hash of it, so other rows can be predicted too."""

    models: list[TreeModel]
    halving_seed: int

    @classmethod
    def learn(
        cls, experiment: Experiment, binned: Binned, unit: Integers, seed: int, n_jobs: int | None
    ) -> "QuickBaseline | None":
        halving_seed, sample_seed, boost_seed = child_seeds(seed, 3)
        halves = halves_of(experiment.n_rows, unit, halving_seed)
        if min(map(len, halves)) < _FEWEST_ROWS:
            return None

        def learn_half(half: Integers) -> TreeModel:
            rows = sample_rows(half, as_units(None), sample_seed, 0.0, _MOST_ROWS_A_HALF / len(half))
            weight = None if experiment.weight is None else experiment.weight[rows]
            units = None if experiment.unit is None else experiment.unit[rows]
            objective = Objective.of("squared", experiment.y[rows], weight)
            return boost(binned.take(rows), objective, _SETTINGS, boost_seed, unit=units)

        return cls(map_in_threads(learn_half, halves, n_jobs), halving_seed)

    def predict(self, binned: Binned, unit: Integers, n_jobs: int | None) -> Floats:
        baseline, halves = np.empty(binned.n_rows), halves_of(binned.n_rows, unit, self.halving_seed)

        def predict_block(task: tuple[TreeModel, Integers]) -> None:
            model, rows = task
            baseline[rows] = model.predict_binned(binned.take(rows).X_binned)[:, 0]

        pairs = zip(self.models, halves[::-1], strict=True)
        tasks = [(model, others[block]) for model, others in pairs for block in row_blocks(len(others), 8_192)]
        map_in_threads(predict_block, tasks, n_jobs)
        return baseline
