"""From an experiment to each treatment's blend of candidates, and what is said about it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from winnable import progress
from winnable.arrays import Floats, Label
from winnable.data.experiment import Experiment
from winnable.engine.binning import Binner
from winnable.engine.boosting import Boosting
from winnable.formula import Sum, write_formula
from winnable.nuisance.outcome_model import OutcomeModel, treatments_as_they_appear
from winnable.nuisance.regression.boosted import rows_in_leaf
from winnable.nuisance.regression.rows import FoldedRows
from winnable.parameters import child_seeds
from winnable.threads import map_in_threads, row_blocks
from winnable.uplift.auto.candidates import Candidate, fit_candidates
from winnable.uplift.auto.comparison import Comparison, precision_of, relative_variance
from winnable.uplift.auto.intervals import error_models, error_variance
from winnable.uplift.auto.pooling import Pooling
from winnable.uplift.auto.stacking import Stack, stack

CANDIDATE_COLUMNS = ["treatment", "candidate", "held_out_loss", "weight"]
_MOST_NAMED = 3
# A Bayes factor of 20 is "strong" on the scale of Kass and Raftery (1995).
_CLEAR_EVIDENCE = math.log(20)


@dataclass(frozen=True, eq=False)
class Blend:
    """Lists and arrays go by treatment, apart from `outcomes`, which goes by arm."""

    uplifts: list[Sum]
    standard_errors: list[Sum]
    outcomes: list[Sum]
    averages: Floats
    deviations: Floats  # of the predicted uplift, over the rows
    names: list[str]  # of the candidates
    stacks: list[Stack]
    binner: Binner

    def candidate_table(self, treatments: Sequence[Label]) -> pd.DataFrame:
        """Within each treatment, the heaviest first. The constant gets 1 less the other weights, or else 0."""
        rows = []
        for label, stacked in zip(treatments, self.stacks, strict=True):
            own = [("constant", stacked.constant_loss, max(1 - stacked.weights.sum(), 0.0))]
            own += zip(self.names, stacked.losses, stacked.weights, strict=True)
            rows += [(label, *row) for row in sorted(own, key=lambda row: (-row[2], row[1]))]
        return pd.DataFrame(rows, columns=CANDIDATE_COLUMNS)

    def reason(self, index: int, treatment: Label) -> str:
        stacked, opening = self.stacks[index], f"For {treatment!r}, uplift averages {self.averages[index]:+.3g}."
        if not stacked.weights.any():
            return f"{opening} No candidate clearly beat a constant on held-out rows, so everyone gets that score."
        spread = f"a standard deviation of {self.deviations[index]:.2g}"
        if stacked.log_evidence < _CLEAR_EVIDENCE:
            return (
                f"{opening} No candidate clearly beat a constant on held-out rows, so scores are held near that "
                f"average, with {spread}, and their differences may be noise."
            )
        heaviest = sorted(zip(stacked.weights, self.names, strict=True), reverse=True)[:_MOST_NAMED]
        named = "; ".join(f"{name} ({weight:.2f})" for weight, name in heaviest if weight)
        return (
            f"{opening} Scores vary around that with {spread}, since a blend beat a constant on held-out rows. "
            f"Most weight went to: {named}."
        )


def fit_blend(experiment: Experiment, seed: int, n_jobs: int | None) -> Blend:
    """Cross-fit the outcome, fit the candidates, weigh them, and measure the error of the result."""
    fold_seed, outcome_seed, effect_seed = child_seeds(seed, 3)
    with progress.task("Predicting outcomes"):
        rows = FoldedRows.of(experiment, fold_seed, n_jobs)
        outcomes = OutcomeModel.fit(experiment, rows, outcome_seed, n_jobs)
        precision = precision_of(relative_variance(experiment, rows, outcomes))
    plain = Comparison.in_outcome_units(experiment, rows, outcomes.held_out, precision)
    pooling = Pooling.of(experiment.arms, treatments_as_they_appear(experiment))

    candidates = [
        _centred(one, experiment, rows)
        for one in fit_candidates(experiment, plain, outcomes, pooling, effect_seed, n_jobs)
    ]
    stacks = stack(plain, candidates, together=pooling.doses is not None)
    weights = np.transpose([stacked.weights for stacked in stacks])
    held_out = np.asarray(sum(one.held_out * own for one, own in zip(candidates, weights, strict=True)))
    averages, covariance = pooling.averages(*_average_effects(replace(plain, weight=experiment.weights()), held_out))
    of_averages = np.diag(covariance)

    varying = _weighted_models(candidates, weights, n_jobs)
    means, deviations = _moments(varying, rows, experiment.weights(), n_jobs)
    return Blend(
        uplifts=[model + shift for model, shift in zip(varying, averages - means, strict=True)],
        standard_errors=error_models(
            rows, error_variance(candidates, weights, held_out, of_averages, plain.balanced_rows)
        ),
        outcomes=outcomes.means,
        averages=averages,
        deviations=deviations,
        names=[one.name for one in candidates],
        stacks=stacks,
        binner=rows.binned.binner,
    )


def _centred(candidate: Candidate, experiment: Experiment, rows: FoldedRows) -> Candidate:
    """Within folds, since a fit's level is low just where the fold that it left out is high."""
    weight, fold = experiment.weights(), rows.fold
    totals = np.column_stack([np.bincount(fold, weight * column) for column in candidate.held_out.T])
    means = totals / np.maximum(np.bincount(fold, weight), 1e-300)[:, None]
    candidate.held_out[:] -= means[fold]
    return candidate


def _average_effects(comparison: Comparison, departures: Floats) -> tuple[Floats, Floats]:
    """The constants that the departures leave to explain, and their sandwich covariance, clustered by unit."""
    left = comparison.outcome_residual - comparison.explained_by(departures)
    estimates, unit = comparison.regress(left), comparison.rows.unit
    residual = left - comparison.arm_residuals @ estimates
    influence = (comparison.weight * residual)[:, None] * comparison.arm_residuals @ comparison.inverse_gram
    if unit is not None:
        influence = np.column_stack([np.bincount(unit, column) for column in influence.T])
    n_independent = len(left) if unit is None else len(np.unique(unit))
    return estimates, influence.T @ influence * n_independent / max(n_independent - len(estimates) - 1, 1)


def _weighted_models(candidates: Sequence[Candidate], weights: Floats, n_jobs: int | None) -> list[Sum]:
    used = np.flatnonzero(weights.any(axis=1)).tolist()
    models = map_in_threads(lambda index: candidates[index].models(), used, n_jobs)
    return [
        sum((model[treatment] * weight for model, weight in zip(models, own[used], strict=True)), Sum())
        for treatment, own in enumerate(weights.T)
    ]


def _moments(models: list[Sum], rows: FoldedRows, weight: Floats, n_jobs: int | None) -> tuple[Floats, Floats]:
    """Each model's mean and standard deviation over the rows."""
    formula, blocks = write_formula(models), row_blocks(len(rows), 8_192)
    predicted = np.vstack(map_in_threads(lambda block: formula.predict(rows.features(block)), blocks, n_jobs))
    means = np.average(predicted, axis=0, weights=weight)
    return means, np.sqrt(np.average((predicted - means) ** 2, axis=0, weights=weight))


def effect_boosting(n_rows: int) -> Boosting:
    """Shallow trees with large leaves and a slow rate, since an effect is faint beside its noise."""
    leaf = rows_in_leaf(n_rows, 0.7)
    return Boosting(0.07, max_rounds=200, max_depth=3, min_rows_leaf=leaf, ridge_rows=20.0, row_share=0.5, patience=20)
