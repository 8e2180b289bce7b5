"""The comparison of arms on one scale, as a regression of the outcome's residuals on the arms' residuals.

This is Robinson's (1988) decomposition, on which the R-learner rests (Nie and Wager, 2021):

    outcome - its expectation = the sum over treatments of (in that arm - its propensity) * effect + noise

On the logit or log scale the outcome is linearized around the outcome model, as in reweighted least squares.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from winnable.arrays import Floats, Integers
from winnable.data.experiment import Experiment
from winnable.engine.losses import Objective, inverse_link, variance_at
from winnable.nuisance.outcome_model import OutcomeModel
from winnable.nuisance.regression.additive import fit_additive
from winnable.nuisance.regression.rows import FoldedRows

# The largest squared residuals are cut down, so that the model of the variance does not chase them.
_KEPT_QUANTILE = 0.995
# Weights of exactly 1 / variance would let the quietest rows speak for everyone.
_VARIANCE_FLOOR = 0.25


@dataclass(frozen=True, eq=False)
class Comparison:
    """Arrays with a column for each arm have the control first."""

    rows: FoldedRows
    arm: Integers
    fitted: Floats  # (rows, arms): the outcome model's held-out predictions, on this scale
    residual: Floats  # the outcome less the prediction for the row's own arm
    information: Floats  # (rows, arms): the propensity times the loss's curvature
    weight: Floats

    @classmethod
    def in_outcome_units(
        cls, experiment: Experiment, rows: FoldedRows, expected: Floats, precision: Floats | float
    ) -> "Comparison":
        residual = experiment.y - expected[np.arange(len(rows)), experiment.arm]
        return cls(rows, experiment.arm, expected, residual, experiment.chances(), experiment.weights() * precision)

    def on_link_scale(self, outcomes: OutcomeModel, y: Floats) -> "Comparison":
        """From the comparison in the outcome's units."""
        own = np.arange(len(y)), self.arm
        variances = variance_at(outcomes.scale.loss, self.fitted)
        # The loss already allows for the variance that it supposes. The weights add only the rest.
        weight = self.weight / precision_of(variances.mean(axis=1)) * variances[own]
        residual = (y - self.fitted[own]) / variances[own]
        return Comparison(self.rows, self.arm, outcomes.full.held_out, residual, self.information * variances, weight)

    def pair(self, treatment: int) -> tuple[Integers, "Comparison"]:
        """The rows of the control and of one treatment, and their comparison as if no other arm existed."""
        kept = np.flatnonzero((self.arm == 0) | (self.arm == treatment))
        if self.n_treatments == 1:
            return kept, self
        fitted, information = (values[kept[:, None], [0, treatment]] for values in (self.fitted, self.information))
        arm = np.minimum(self.arm[kept], 1)
        return kept, Comparison(self.rows.take(kept), arm, fitted, self.residual[kept], information, self.weight[kept])

    def with_residual(self, residual: Floats) -> "Comparison":
        return replace(self, residual=residual)

    @property
    def n_treatments(self) -> int:
        return int(self.fitted.shape[1] - 1)

    @property
    def balanced_rows(self) -> float:
        """How many rows two equal arms would need, to say as much about their difference."""
        return float(4 * np.sum(self.arm_residuals**2))

    @cached_property
    def propensity(self) -> Floats:
        """Centred on this, the arm says nothing of errors in the outcome model, to first order."""
        return np.asarray(self.information / self.information.sum(axis=1, keepdims=True))

    @cached_property
    def arm_residuals(self) -> Floats:
        """As (rows, treatments)."""
        return np.asarray((self.arm[:, None] == np.arange(1, self.n_treatments + 1)) - self.propensity[:, 1:])

    @cached_property
    def outcome_residual(self) -> Floats:
        own = self.fitted[np.arange(len(self.arm)), self.arm]
        return np.asarray(own - np.einsum("ij,ij->i", self.propensity, self.fitted) + self.residual)

    @cached_property
    def constant_effects(self) -> Floats:
        return self.regress(self.outcome_residual)

    @cached_property
    def target(self) -> Floats:
        """What is left for an effect that varies to explain."""
        return np.asarray(self.outcome_residual - self.arm_residuals @ self.constant_effects)

    @cached_property
    def precision(self) -> Floats:
        """The weights, scaled to be 1 over the variance of the noise. Heavy tails and units lower them."""
        leverage = np.sum(self.arm_residuals**2, axis=1)
        gradients = (self.weight * self.residual)[:, None] * self.arm_residuals
        dispersion = sum(map(self.rows.noise, gradients.T)) / (self.weight @ leverage)
        floor = 1e-4 * np.mean(self.weight * self.outcome_residual**2)
        return np.asarray(self.weight / (max(dispersion, floor) or 1.0))

    @cached_property
    def inverse_gram(self) -> Floats:
        return np.asarray(np.linalg.pinv(self.arm_residuals.T @ (self.weight[:, None] * self.arm_residuals)))

    @property
    def covariance(self) -> Floats:
        """Of the constant effects."""
        return np.asarray(self.inverse_gram * (self.weight.sum() / self.precision.sum()))

    def regress(self, values: Floats) -> Floats:
        """The constant effects that best explain `values`, which have an entry or a row for each row."""
        return np.asarray(self.inverse_gram @ ((self.weight[:, None] * self.arm_residuals).T @ values))

    def explained_by(self, effects: Floats) -> Floats:
        """The part of the outcome's residual that effects, as (rows, treatments), would give."""
        return np.asarray(np.einsum("ij,ij->i", self.arm_residuals, effects))


def precision_of(variance: Floats, typical: float | None = None) -> Floats:
    """How much each row should count for its noise."""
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
