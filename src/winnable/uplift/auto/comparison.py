"""One treatment against the control, with all that its candidates and their weighing need."""

from dataclasses import dataclass

import numpy as np

from winnable.arrays import Floats
from winnable.data.design import Design
from winnable.data.experiment import Experiment
from winnable.engine.losses import Objective, inverse_link, variance_at
from winnable.nuisance.outcome_model import Links, OutcomeModel, Scale
from winnable.nuisance.regression.additive import fit_additive
from winnable.nuisance.regression.rows import FoldedRows
from winnable.nuisance.residuals import Residuals

_MOST_INDICATORS = 30
_MOST_LINEAR_TERMS = 500

_KEPT_QUANTILE = 0.995
# Weights of exactly 1 / variance would let the quietest rows speak for everyone.
_VARIANCE_FLOOR = 0.25


@dataclass(frozen=True, eq=False)
class Comparison:
    """Everything here covers the rows of the two arms alone, and the control comes first."""

    rows: FoldedRows
    y: Floats
    residuals: Residuals
    precision: Floats  # how much each row should count for its noise
    scale: Scale
    additive_outcomes: Links
    outcomes: Links
    design: Design | None  # None where there are too many terms for a linear candidate

    @property
    def weight(self) -> Floats:
        return self.residuals.weight * self.precision


def comparisons_of(experiment: Experiment, rows: FoldedRows, outcomes: OutcomeModel) -> list[Comparison]:
    precision = precision_of(relative_variance(experiment, rows, outcomes))
    design = None
    if len(experiment.features.schema) <= _MOST_LINEAR_TERMS:
        design = Design.learn(experiment.features, experiment.weight, max_indicators=_MOST_INDICATORS)

    def compare(arm: int) -> Comparison:
        residuals = Residuals.of(experiment, arm, outcomes.held_out)
        pair = residuals.rows
        additive, full = (
            Links(links.held_out[pair[:, None], [0, arm]], [links.by_arm[0], links.by_arm[arm]])
            for links in (outcomes.additive, outcomes.full)
        )
        terms = design if design and len(design) <= _MOST_LINEAR_TERMS else None
        return Comparison(
            rows.take(pair), experiment.y[pair], residuals, precision[pair], outcomes.scale, additive, full, terms
        )

    return [compare(arm) for arm in range(1, experiment.n_arms)]


def precision_of(variance: Floats, typical: float | None = None) -> Floats:
    return np.asarray(1 / (variance / (typical or variance.mean()) + _VARIANCE_FLOOR))


def relative_variance(experiment: Experiment, rows: FoldedRows, outcomes: OutcomeModel) -> Floats:
    """The cross-fitted variance of the outcome, up to a factor. It never depends on the arm that a row got."""
    loss = outcomes.scale.loss
    variance: Floats = variance_at(loss, outcomes.held_out) @ experiment.arm_shares()
    if loss != "logistic":
        squares = (experiment.y - outcomes.held_out[np.arange(len(rows)), experiment.arm]) ** 2
        squares = np.minimum(squares, variance * np.quantile(squares / variance, _KEPT_QUANTILE))
        if squares.any():
            offset = np.log(variance / variance.mean())
            objective = Objective.of("poisson", squares / squares.mean(), experiment.weight, offset=offset)
            (additive,) = fit_additive(rows, objective)
            variance = inverse_link("poisson", offset + rows.held_out(additive.scores(rows.binned.X_binned)))
    return np.asarray(variance)
