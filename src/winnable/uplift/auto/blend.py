"""From an experiment to each treatment's blend of candidates."""

from dataclasses import dataclass

import numpy as np

from winnable import progress
from winnable.arrays import Floats
from winnable.data.experiment import Experiment
from winnable.engine.binning import Binned, Binner
from winnable.engine.boosting import boost
from winnable.engine.losses import variance_at
from winnable.formula import Sum, write_formula
from winnable.nuisance.outcome_model import OutcomeModel
from winnable.nuisance.regression.rows import FoldedRows
from winnable.nuisance.residuals import Residuals
from winnable.parameters import child_seeds
from winnable.threads import map_in_threads, row_blocks
from winnable.uplift.auto.candidates import FAMILIES
from winnable.uplift.auto.comparison import Comparison, comparisons_of, precision_of
from winnable.uplift.auto.regressions import Candidate, effect_boosting
from winnable.uplift.auto.stacking import Stack, stack


@dataclass(frozen=True, eq=False)
class Blend:
    uplift: Sum
    deviation: float  # of the predicted uplift, over the rows
    names: list[str]
    stack: Stack


@dataclass(frozen=True, eq=False)
class Blends:
    by_treatment: list[Blend]
    outcomes: list[Sum]  # by arm
    binner: Binner


def fit_blends(experiment: Experiment, seed: int, n_jobs: int | None) -> Blends:
    fold_seed, outcome_seed, effect_seed = child_seeds(seed, 3)
    with progress.task("Predicting outcomes"):
        rows = FoldedRows.of(experiment, fold_seed, n_jobs)
        outcomes = OutcomeModel.fit(experiment, rows, outcome_seed, n_jobs)
        comparisons = comparisons_of(experiment, rows, outcomes)

    def blend_treatment(comparison: Comparison) -> Blend:
        def fit_family(index: int) -> list[Candidate]:
            # Every treatment has the same seed, so that their order changes nothing.
            found = FAMILIES[index](comparison, effect_seed, n_jobs)
            advance(1)
            return found

        families = map_in_threads(fit_family, range(len(FAMILIES)), n_jobs)
        return _blend(comparison, [candidate for family in families for candidate in family], n_jobs)

    with progress.task("Trying models of uplift", len(comparisons) * len(FAMILIES)) as advance:
        blends = map_in_threads(blend_treatment, comparisons, n_jobs)
    return Blends(blends, outcomes.means, rows.binned.binner)


def _blend(comparison: Comparison, candidates: list[Candidate], n_jobs: int | None) -> Blend:
    stacked, rows = stack(comparison, candidates), comparison.rows
    varying = sum((one.model * weight for one, weight in zip(candidates, stacked.weights, strict=True)), Sum())
    formula = write_formula([varying])
    blocks = map_in_threads(lambda block: formula.predict(rows.features(block)), row_blocks(len(rows), 8_192), n_jobs)
    predicted, weight = np.concatenate(blocks)[:, 0], comparison.residuals.weight
    mean = np.average(predicted, weights=weight)
    deviation = float(np.sqrt(np.average((predicted - mean) ** 2, weights=weight)))
    return Blend(varying + (stacked.average - mean), deviation, [one.name for one in candidates], stacked)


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
