"""The models of uplift that compete for weight.

An effect that is simple on one scale is intricate on another: the same odds ratio for all is a different uplift for
each. So effects are sought both in the outcome's units and on the scale of its link.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from winnable import progress
from winnable.arrays import Floats, Integers
from winnable.data.design import Design
from winnable.data.experiment import Experiment
from winnable.engine.losses import Objective, variance_at
from winnable.formula import LinkedSum, Sum
from winnable.nuisance.outcome_model import Links, OutcomeModel, capped_amounts, combine, linear_range
from winnable.nuisance.regression.additive import fit_additive
from winnable.nuisance.regression.products import fit_products
from winnable.nuisance.regression.ridge import MOST_TERMS, Ridge, design_for, fit_ridge
from winnable.threads import map_in_threads, row_blocks
from winnable.uplift.auto.comparison import Comparison
from winnable.uplift.auto.pooling import Pooling

_SCALE_NAMES = {"logistic": "logit scale", "poisson": "log scale"}
# Twice that of the normal distribution.
_HEAVY_KURTOSIS = 6.0
# Huber's usual choice, which costs little if the tails are light after all.
_CAP_DEVIATIONS = 1.5
# How much weight a candidate may expect before it is judged, as found on simulations. The sampled products already
# average over many models, and a linear model is the one kind that they cannot imitate.
_PRODUCTS_PRIOR, _LINEAR_PRIOR, _ADDITIVE_PRIOR, _OTHER_PRIOR = 9.0, 2.0, 1.2, 0.6
_LINEAR_OUTCOME_PRIOR = 3.0
# With this many rows the products have half of that, since fewer rows can show only simple effects.
_ROWS_FOR_PRODUCTS = 1_000
# An effect is more often simple on the link's scale, and clearer with heavy tails capped.
_LINK_FACTOR, _CAPPED_FACTOR = 2.0, 2.0
# Neighbouring doses seldom act on different people.
_SEPARATE_DOSES_PRIOR = 0.25
# Many small arms can show no shapes of their own, and each would take as long as a large one.
_FEW_TREATMENTS, _ROWS_FOR_OWN_SHAPES = 8, 500
# The posterior variance is measured on this many rows, which is enough to learn how it depends on the features.
_PROBED_ROWS = 4_000


@dataclass(frozen=True, eq=False)
class Candidate:
    name: str
    held_out: Floats  # (rows, treatments): each row's prediction without that row
    models: Callable[[], list[Sum]]  # by treatment; written out only if the candidate gets weight
    prior: float = _OTHER_PRIOR
    variance: Floats | None = None  # (probed rows, treatments): the posterior variance, where there is one
    is_pooled: bool = False


def probed_rows(n_rows: int) -> Integers:
    return np.sort(np.random.default_rng(0).choice(n_rows, min(n_rows, _PROBED_ROWS), replace=False))


def fit_candidates(
    experiment: Experiment,
    plain: Comparison,
    outcomes: OutcomeModel,
    pooling: Pooling,
    seed: int,
    n_jobs: int | None,
) -> list[Candidate]:
    """`plain` is the comparison in the outcome's units."""
    design = design_for(plain.rows, experiment.weight)
    scales = _scales(experiment, plain, outcomes)
    found = _from_outcome_model(plain, outcomes)
    with progress.task("Trying models of uplift", 2 * len(scales)) as advance:
        for scale in scales:
            comparison = scale.comparison
            jobs = _regressions(comparison, design, pooling)
            effects = map_in_threads(lambda job: job(), jobs, n_jobs)
            advance(1)
            effects += _products(comparison, pooling, seed, n_jobs) if scale.samples_products else []
            found += scale.as_uplifts(effects)
            advance(1)
    if pooling.doses is not None and plain.n_treatments > 1:
        return [one if one.is_pooled else replace(one, prior=one.prior * _SEPARATE_DOSES_PRIOR) for one in found]
    return found


@dataclass(frozen=True, eq=False)
class _Scale:
    comparison: Comparison
    link: OutcomeModel | None = None  # None for the outcome's own units
    is_capped: bool = False
    samples_products: bool = True  # the costliest candidate is tried on two scales at most

    def as_uplifts(self, effects: list[Candidate]) -> list[Candidate]:
        """`effects` are on this scale, and leave out the constant effects."""
        if self.link is not None:
            zeros = [Sum()] * self.comparison.n_treatments
            constant = Candidate(
                "constant", np.zeros_like(self.comparison.arm_residuals), lambda: zeros, is_pooled=True
            )
            shares = self.comparison.propensity.mean(axis=0)
            middle = _once(combine(self.link.full.by_arm, shares[:, None])[0])
            effects = [self._through_link(self.link, one, shares, middle) for one in (constant, *effects)]
        if self.is_capped:
            return [replace(one, name=f"{one.name}, tails capped", prior=one.prior * _CAPPED_FACTOR) for one in effects]
        return effects

    def _through_link(self, outcomes: OutcomeModel, effect: Candidate, shares: Floats, middle: Sum) -> Candidate:
        """The effects set the arms apart around the outcome model's average link."""
        scale, constants = outcomes.scale, self.comparison.constant_effects
        effects = effect.held_out + constants
        control = outcomes.full.held_out @ shares - effects @ shares[1:]
        means = scale.mean(np.column_stack([control, control[:, None] + effects]))

        def models() -> list[Sum]:
            own = [_once(model + constant) for model, constant in zip(effect.models(), constants, strict=True)]
            link = _once(middle - combine(own, shares[1:, None])[0])
            untreated = scale.mean_of(link)
            return [scale.mean_of(link + model) - untreated for model in own]

        variance = None
        if effect.variance is not None:
            slopes = variance_at(scale.loss, means[probed_rows(len(means))])
            variance = effect.variance * ((1 - shares[1:]) * slopes[:, 1:] + shares[1:] * slopes[:, :1]) ** 2
        name = f"{effect.name}, {_SCALE_NAMES[scale.loss]}"
        uplift, prior = means[:, 1:] - means[:, :1], effect.prior * _LINK_FACTOR
        return Candidate(name, uplift, cache(models), prior, variance, effect.is_pooled)


def _once(total: Sum) -> Sum:
    """The same sum as a step of its own, so that a formula computes it once however often it is used."""
    return Sum.of(LinkedSum(total)) if len(total.weights) > 1 else total


def _scales(experiment: Experiment, plain: Comparison, outcomes: OutcomeModel) -> list[_Scale]:
    """Where a few outcomes hold most of the noise, capping them may show the effect's shape far more clearly.

    It may also distort it. These candidates are judged on the outcomes as they are, like all others.
    """
    loss = outcomes.scale.loss
    if loss == "squared":
        deviation = np.sqrt(np.mean(plain.residual**2 * plain.weight) / plain.weight)
        if not deviation.all() or np.mean((plain.residual / deviation) ** 4) < _HEAVY_KURTOSIS:
            return [_Scale(plain)]
        capped = np.clip(plain.residual, -_CAP_DEVIATIONS * deviation, _CAP_DEVIATIONS * deviation)
        # Only the rows within the cap move with the effect.
        capped /= np.mean(capped == plain.residual)
        return [_Scale(plain), _Scale(plain.with_residual(capped), is_capped=True)]
    amounts = capped_amounts(experiment.y) if loss == "poisson" else None
    linked = _Scale(plain.on_link_scale(outcomes, experiment.y), outcomes, samples_products=amounts is None)
    if amounts is None:
        return [_Scale(plain), linked]
    return [_Scale(plain), linked, _Scale(plain.on_link_scale(outcomes, amounts), outcomes, is_capped=True)]


def _regressions(comparison: Comparison, design: Design | None, pooling: Pooling) -> list[Callable[[], Candidate]]:
    """The linear and additive models: one for each treatment and, where there are several, one for all."""
    jobs, n_treatments = [], comparison.n_treatments
    if n_treatments <= _FEW_TREATMENTS or len(comparison.arm) >= _ROWS_FOR_OWN_SHAPES * n_treatments:
        jobs.append(partial(_additive, comparison))
    if design is not None:
        jobs.append(partial(_linear, comparison, design))
    if n_treatments > 1:
        loadings = pooling.components(comparison.constant_effects, comparison.covariance)
        jobs.append(partial(_pooled_additive, comparison, loadings))
        if design is not None and len(loadings) * len(design) <= MOST_TERMS:
            jobs.append(partial(_pooled_linear, comparison, design, loadings))
    return list(jobs)


def _additive(comparison: Comparison) -> Candidate:
    rows, held_out, models = comparison.rows, np.empty_like(comparison.arm_residuals), []
    for index in range(comparison.n_treatments):
        _, pair = comparison.pair(index + 1)
        objective = Objective.of("squared", pair.target, pair.weight, multiplier=pair.arm_residuals[:, 0])
        (additive,) = fit_additive(pair.rows, objective)
        held_out[:, index] = rows.held_out(additive.scores(rows.binned.X_binned))
        models.append(partial(additive.model, rows))
    return Candidate("additive", held_out, cache(lambda: [Sum.of(model()) for model in models]), _ADDITIVE_PRIOR)


def _pooled_additive(comparison: Comparison, loadings: Floats) -> Candidate:
    rows, (first, *others) = comparison.rows, loadings @ comparison.arm_residuals.T
    parts = fit_additive(rows, Objective.of("squared", comparison.target, comparison.weight, multiplier=first), others)
    held_out = np.column_stack([rows.held_out(part.scores(rows.binned.X_binned)) for part in parts]) @ loadings
    models = cache(lambda: combine([Sum.of(part.model(rows)) for part in parts], loadings))
    return Candidate("additive, pooled", held_out, models, _ADDITIVE_PRIOR, is_pooled=True)


def _linear(comparison: Comparison, design: Design) -> Candidate:
    pairs = (comparison.pair(index + 1)[1] for index in range(comparison.n_treatments))
    fits = [fit_ridge(pair.rows, design, pair.target, pair.precision, pair.arm_residuals) for pair in pairs]
    ridge = Ridge(design, np.concatenate([fit.coefficients for fit in fits], axis=2))
    return _bounded("linear", comparison, ridge, np.eye(len(fits)))


def _pooled_linear(comparison: Comparison, design: Design, loadings: Floats) -> Candidate:
    multipliers = comparison.arm_residuals @ loadings.T
    ridge = fit_ridge(comparison.rows, design, comparison.target, comparison.precision, multipliers)
    return replace(_bounded("linear, pooled", comparison, ridge, loadings), is_pooled=True)


def _bounded(name: str, comparison: Comparison, ridge: Ridge, loadings: Floats) -> Candidate:
    rows = comparison.rows
    blocks = [rows.take(np.arange(block.start, block.stop)) for block in row_blocks(len(rows))]
    scores = np.vstack([block.held_out(ridge.scores(block)) for block in blocks])
    bounds = [linear_range(column) for column in scores.T]
    parts = [Sum.of(ridge.model(index)).linked(low=low, high=high) for index, (low, high) in enumerate(bounds)]
    held_out = np.clip(scores, *np.transpose(bounds)) @ loadings
    return Candidate(name, held_out, cache(lambda: combine(parts, loadings)), _LINEAR_PRIOR)


def _products(comparison: Comparison, pooling: Pooling, seed: int, n_jobs: int | None) -> list[Candidate]:
    """Each term chooses for itself whether it belongs to one treatment or to all."""
    loadings: Floats = np.ones((1, 1))
    priors: Floats = np.ones(1)
    rows = comparison.rows
    if comparison.n_treatments > 1:
        loadings, priors = pooling.patterns(pooling.components(comparison.constant_effects, comparison.covariance)[0])
    multipliers = comparison.arm_residuals @ loadings.T
    products = fit_products(rows, comparison.target, comparison.precision, multipliers, priors, seed, n_jobs)
    if products is None:
        return []
    models = cache(lambda: combine(products.models(), loadings))
    prior = _PRODUCTS_PRIOR * len(rows) / (len(rows) + _ROWS_FOR_PRODUCTS)
    variance = products.variance(probed_rows(len(rows)), loadings)
    return [Candidate("steps and curves", products.held_out() @ loadings, models, prior, variance, True)]


def _from_outcome_model(plain: Comparison, outcomes: OutcomeModel) -> list[Candidate]:
    """The outcome predicted with treatment minus that without, as in an S-learner."""
    scale = outcomes.scale

    def difference(name: str, links: Links) -> Candidate:
        means, (control, *treated) = scale.mean(links.held_out), map(scale.mean_of, links.by_arm)
        prior = _LINEAR_OUTCOME_PRIOR if links is outcomes.parts.get("linear") else _OTHER_PRIOR
        return Candidate(name, means[:, 1:] - means[:, :1], lambda: [model - control for model in treated], prior)

    found = [difference(f"{name} outcome model", links) for name, links in outcomes.parts.items()]
    found.append(difference("outcome model", outcomes.full))
    return [*found, _proportional(plain, outcomes.full)] if scale.loss == "squared" else found


def _proportional(plain: Comparison, links: Links) -> Candidate:
    """Uplift as a straight line in the expected outcome."""
    shares, fold = plain.propensity.mean(axis=0), plain.rows.fold
    expected = links.held_out @ shares
    centre = float(expected.mean())
    columns = plain.arm_residuals * (expected - centre)[:, None]
    slopes = np.zeros((fold.max() + 1, plain.n_treatments))
    for index in np.unique(fold):
        weighted = columns.T * (plain.weight * (fold != index))
        slopes[index] = np.linalg.pinv(weighted @ columns) @ weighted @ plain.target
    level = _once(combine(links.by_arm, shares[:, None])[0] + -centre)
    models = [level * slope for slope in slopes.mean(axis=0)]
    return Candidate("proportional to the outcome", slopes[fold] * (expected - centre)[:, None], lambda: models)
