"""The models of uplift that compete for weight, in families that can be fitted side by side.

An effect that is simple on one scale is intricate on another: the same odds ratio for all is a different uplift for
each. So effects are sought both in the outcome's units and on the scale of its link.
"""

from dataclasses import replace

import numpy as np

from winnable.arrays import Floats
from winnable.engine.losses import Objective, variance_at
from winnable.formula import Sum
from winnable.nuisance.outcome_model import capped_amounts
from winnable.uplift.auto.comparison import Comparison, precision_of
from winnable.uplift.auto.regressions import Candidate, Regressions

_SCALE_NAMES = {"logistic": "logit scale", "poisson": "log scale"}
_HEAVY_KURTOSIS = 6.0
_CAP_DEVIATIONS = 1.5
_CAPPED_PRIOR = 2.0


def in_outcome_units(comparison: Comparison, seed: int, n_jobs: int | None) -> list[Candidate]:
    fits = Regressions(comparison, comparison.residuals.r_loss(comparison.precision), seed, n_jobs)
    return [*fits.simple(), fits.additive_with_trees(), fits.focused_trees(), fits.trees()]


def on_link_scale(comparison: Comparison, seed: int, n_jobs: int | None) -> list[Candidate]:
    if comparison.scale.loss == "squared":
        return [_proportional(comparison)]
    link = _LinkScale(comparison)
    objective = link.objective(comparison.y)
    constant, _ = objective.best_constant(np.arange(len(comparison.y), dtype=np.uint32))
    fits = Regressions(comparison, objective, seed, n_jobs)
    same_for_all = Candidate("constant", np.full(len(comparison.y), constant), Sum(bias=constant))
    return [link.as_uplift(effect) for effect in (same_for_all, *fits.simple(), fits.additive_with_trees())]


def with_tails_capped(comparison: Comparison, seed: int, n_jobs: int | None) -> list[Candidate]:
    """Where a few outcomes hold most of the noise, capping them may show the effect's shape far more clearly.

    It may also distort it. These candidates are judged on the outcomes as they are, like all others.
    """
    loss = comparison.scale.loss
    if loss == "poisson" and (capped := capped_amounts(comparison.y)) is not None:
        link = _LinkScale(comparison)
        fits = Regressions(comparison, link.objective(capped), seed, n_jobs)
        found = [link.as_uplift(effect) for effect in (*fits.simple(), fits.additive_with_trees())]
    elif loss == "squared" and (objective := _capped_r_loss(comparison)):
        fits = Regressions(comparison, objective, seed, n_jobs)
        found = [*fits.simple(), fits.additive_with_trees()]
    else:
        found = []
    return [replace(one, name=f"{one.name}, tails capped", prior=one.prior * _CAPPED_PRIOR) for one in found]


def from_outcome_model(comparison: Comparison, _seed: int, _n_jobs: int | None) -> list[Candidate]:
    """The outcome predicted with treatment minus that without, as in an S-learner."""
    scale, found = comparison.scale, []
    models = {"additive outcome model": comparison.additive_outcomes, "outcome model": comparison.outcomes}
    for name, links in models.items():
        control, treated = map(scale.mean_of, links.by_arm)
        found.append(Candidate(name, np.diff(scale.mean(links.held_out))[:, 0], treated - control))
    return found


FAMILIES = (in_outcome_units, on_link_scale, with_tails_capped, from_outcome_model)


def _proportional(comparison: Comparison) -> Candidate:
    """Uplift as a straight line in the expected outcome."""
    residuals, (control, treated) = comparison.residuals, comparison.outcomes.by_arm
    share = float(residuals.treated_chance.mean())
    expected = comparison.outcomes.held_out @ [1 - share, share]
    centre, fold = expected.mean(), comparison.rows.fold
    lever = residuals.treatment * (expected - centre)
    unexplained = residuals.less(residuals.constant_uplift()).outcome
    totals, information = (np.bincount(fold, comparison.weight * lever * values) for values in (unexplained, lever))
    slopes = (totals.sum() - totals) / np.maximum(information.sum() - information, 1e-300)
    model = (control * (1 - share) + treated * share + -centre) * slopes.mean()
    return Candidate("proportional to the outcome", slopes[fold] * (expected - centre), model)


def _capped_r_loss(comparison: Comparison) -> Objective | None:
    """None unless the tails are heavy."""
    residuals = comparison.residuals.less(comparison.residuals.constant_uplift())
    deviation = np.sqrt(np.mean(residuals.outcome**2 * comparison.precision) / comparison.precision)
    if not deviation.all() or np.mean((residuals.outcome / deviation) ** 4) < _HEAVY_KURTOSIS:
        return None
    capped = np.clip(residuals.outcome, -_CAP_DEVIATIONS * deviation, _CAP_DEVIATIONS * deviation)
    # Only the rows within the cap move with the effect.
    return replace(residuals, outcome=capped / np.mean(capped == residuals.outcome)).r_loss(comparison.precision)


class _LinkScale:
    """Effects as log odds ratios or log ratios, around the outcome model's link."""

    def __init__(self, comparison: Comparison) -> None:
        self._comparison, self._scale = comparison, comparison.scale
        self._variances = variance_at(self._scale.loss, self._scale.mean(comparison.outcomes.held_out))
        chance = comparison.residuals.treated_chance
        control, treated = (1 - chance) * self._variances[:, 0], chance * self._variances[:, 1]
        # Centred on this, the arm says nothing of errors in the outcome model, to first order.
        self._centre = treated / (control + treated)

    def objective(self, y: Floats) -> Objective:
        comparison, (control, treated) = self._comparison, self._comparison.outcomes.held_out.T
        # The loss already allows for the variance that it supposes. The weights add only the rest.
        weight = comparison.weight / precision_of(self._variances.mean(axis=1))
        offset = control + self._centre * (treated - control)
        multiplier = (comparison.residuals.treatment > 0) - self._centre
        return Objective.of(self._scale.loss, y, weight, offset=offset, multiplier=multiplier)

    def as_uplift(self, effect: Candidate) -> Candidate:
        scale, links, share = self._scale, self._comparison.outcomes, float(self._centre.mean())
        middle = links.held_out @ [1 - share, share]
        held_out = scale.mean(middle + (1 - share) * effect.held_out) - scale.mean(middle - share * effect.held_out)
        model = links.by_arm[0] * (1 - share) + links.by_arm[1] * share
        uplift = scale.mean_of(model + effect.model * (1 - share)) - scale.mean_of(model - effect.model * share)
        return Candidate(f"{effect.name}, {_SCALE_NAMES[scale.loss]}", held_out, uplift, effect.prior)
