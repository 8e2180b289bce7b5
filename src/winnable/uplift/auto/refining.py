"""For very large experiments: trees that correct a blend chosen on a sample, learned from many more rows."""

from winnable import progress
from winnable.arrays import Floats
from winnable.data.experiment import Experiment
from winnable.engine.binning import Binned, Binner
from winnable.engine.boosting import boost
from winnable.engine.losses import variance_at
from winnable.threads import map_in_threads
from winnable.uplift.auto.noise import precision_of
from winnable.uplift.auto.regressions import effect_boosting
from winnable.uplift.expression import Sum
from winnable.uplift.residuals import Residuals


def fit_corrections(
    experiment: Experiment, expected: Floats, binner: Binner, seed: int, n_jobs: int | None
) -> list[Sum]:
    """What to add to each treatment's uplift. `expected` holds the blend's outcomes, as (rows, arms)."""
    binned = Binned(binner, binner.transform(experiment.features, n_jobs))
    loss = "logistic" if experiment.outcome.is_rate else "squared"
    precision = precision_of(variance_at(loss, expected).mean(axis=1))

    def correct(arm: int) -> Sum:
        residuals = Residuals.of(experiment, arm, expected)
        rows = residuals.rows
        objective = residuals.less(expected[rows, arm] - expected[rows, 0]).r_loss(precision[rows])
        unit = None if experiment.unit is None else experiment.unit[rows]
        return Sum.of(boost(binned.take(rows), objective, effect_boosting(len(rows)), seed, unit=unit))

    with progress.task("Refining on more rows"):
        return map_in_threads(correct, range(1, experiment.n_arms), n_jobs)
