"""The expected outcome under each arm: a blend of an additive and a linear model, and boosted trees for the rest."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from winnable.arrays import Floats
from winnable.data.experiment import Experiment
from winnable.engine.boosting import Boosting
from winnable.engine.losses import Objective, inverse_link, variance_at
from winnable.formula import LINK_OF_LOSS, Sum
from winnable.nuisance.regression.additive import fit_additive
from winnable.nuisance.regression.boosted import divide_by_arm, fit_boosted, held_out_by_arm, rows_in_leaf, with_arm
from winnable.nuisance.regression.ridge import MOST_TERMS, design_for, fit_ridge
from winnable.nuisance.regression.rows import N_FITS, FoldedRows
from winnable.threads import map_in_threads

# Averaging more folds' trees would lengthen the formula and hardly change it.
_MOST_NODES = 10_000
# An amount that is never negative may follow the log scale if its deviation is at least this share of its mean.
_SKEWED = 0.3
_CAP_QUANTILE = 0.75
# With more rows than this for each term, the additive model finds every slope by itself.
_ROWS_A_LINEAR_TERM = 300
# A smaller share of the blend is not worth its place in the formula.
_SMALLEST_LINEAR_SHARE = 0.15
# A linear model is held within the range of its predictions, less the rarest and plus a margin.
_LINEAR_TAIL, _LINEAR_MARGIN = 0.0005, 0.1


@dataclass(frozen=True, eq=False)
class Links:
    """A model of every arm's outcome on the scale of a link."""

    held_out: Floats  # (rows, arms)
    by_arm: list[Sum]


@dataclass(frozen=True, eq=False)
class Scale:
    """The loss that suits the outcome, and the highest mean that a model on the log scale may give."""

    loss: str
    log_ceiling: float = math.inf

    def mean(self, link: Floats) -> Floats:
        return inverse_link(self.loss, np.minimum(link, self.log_ceiling))

    def mean_of(self, link: Sum) -> Sum:
        return link.linked(LINK_OF_LOSS[self.loss], high=self.log_ceiling)


@dataclass(frozen=True, eq=False)
class OutcomeModel:
    """E[outcome | features, arm], cross-fitted. It is one model of all arms, as in an S-learner."""

    scale: Scale
    parts: dict[str, Links]  # the additive model and, where it was fitted, the linear one
    full: Links

    @classmethod
    def fit(cls, experiment: Experiment, rows: FoldedRows, seed: int, n_jobs: int | None) -> "OutcomeModel":
        fits = map_in_threads(lambda scale: _additive(experiment, rows, scale), _scales(experiment), n_jobs)
        fit = fits[0] if len(fits) == 1 or not _clearly_better(fits[1], fits[0], experiment, rows) else fits[1]
        parts = {"additive": fit.links}
        if linear := _linear(experiment, rows, fit):
            parts["linear"], fit = linear.links, _blended(experiment, rows, fit, linear)
        objective, n_arms = Objective.of(fit.scale.loss, experiment.y, experiment.weight), experiment.n_arms
        wider = with_arm(rows, experiment.arm, n_arms)
        boosted = fit_boosted(wider, objective, outcome_boosting(len(rows)), seed, n_jobs, start=fit.own_links)
        shared, own = divide_by_arm(boosted.model(_MOST_NODES), rows.binned.binner, n_arms)
        by_arm = [link + Sum.of(shared) + Sum.of(trees) for link, trees in zip(fit.links.by_arm, own, strict=True)]
        return cls(fit.scale, parts, Links(fit.links.held_out + held_out_by_arm(boosted, wider, n_arms), by_arm))

    @cached_property
    def held_out(self) -> Floats:
        """Means, as (rows, arms)."""
        return self.scale.mean(self.full.held_out)

    @cached_property
    def means(self) -> list[Sum]:
        return [self.scale.mean_of(link) for link in self.full.by_arm]


def outcome_boosting(n_rows: int) -> Boosting:
    rate = 0.1 if n_rows < 20_000 else 0.15
    return Boosting(rate, max_rounds=300, max_depth=4, min_rows_leaf=rows_in_leaf(n_rows, 0.25), patience=15)


def capped_amounts(y: Floats) -> Floats | None:
    """Where most amounts are zero: with the largest cut down (winsorized), and then all scaled back to their mean."""
    if not 0 < np.mean(y > 0) < 0.5:
        return None
    capped = np.minimum(y, np.quantile(y[y > 0], _CAP_QUANTILE))
    return np.asarray(capped * (y.mean() / capped.mean()))


def linear_range(predictions: Floats) -> tuple[float, float]:
    """The bounds that keep a linear model sane on rows far outside those that it was fitted to."""
    low, high = np.quantile(predictions, [_LINEAR_TAIL, 1 - _LINEAR_TAIL])
    return float(low - _LINEAR_MARGIN * (high - low)), float(high + _LINEAR_MARGIN * (high - low))


@dataclass(frozen=True, eq=False)
class _Fit:
    scale: Scale
    links: Links
    own_links: Floats  # (rows, fits), under the arm that each row got


def _scales(experiment: Experiment) -> list[Scale]:
    y = experiment.y
    if experiment.outcome.is_rate:
        return [Scale("logistic")]
    if y.min() >= 0 and y.std() > _SKEWED * y.mean():
        return [Scale("poisson", math.log(2 * y.max())), Scale("squared")]
    return [Scale("squared")]


def _clearly_better(challenger: _Fit, holder: _Fit, experiment: Experiment, rows: FoldedRows) -> bool:
    errors = [fit.scale.mean(rows.held_out(fit.own_links)) - experiment.y for fit in (holder, challenger)]
    gain = experiment.weights() * (errors[0] ** 2 - errors[1] ** 2)
    return bool(gain.sum() > math.sqrt(rows.noise(gain)))


def _additive(experiment: Experiment, rows: FoldedRows, scale: Scale) -> _Fit:
    coding, capped = _coding(experiment), capped_amounts(experiment.y) if scale.loss == "poisson" else None
    contrasts = [by_arm[experiment.arm] for by_arm in coding[1:]]
    # Capped amounts show who buys far more clearly. The real ones then add what they can show beyond that.
    targets = [experiment.y] if capped is None else [capped, experiment.y]
    own_links, held_out = np.zeros((len(rows), N_FITS)), np.zeros((len(rows), experiment.n_arms))
    models = [Sum()] * len(coding)
    for stage, target in enumerate(targets):
        objective = Objective.of(scale.loss, target, experiment.weight)
        for index, component in enumerate(fit_additive(rows, objective, contrasts, own_links if stage else None)):
            scores = component.scores(rows.binned.X_binned)
            own_links += coding[index, experiment.arm, None] * scores
            held_out += np.outer(rows.held_out(scores), coding[index])
            models[index] += Sum.of(component.model(rows))
    return _Fit(scale, Links(held_out, combine(models, coding)), own_links)


def _linear(experiment: Experiment, rows: FoldedRows, around: _Fit) -> _Fit | None:
    """A generalized linear model, by Newton steps from another model's held-out links. None where it cannot pay."""
    coding, scale, design = _coding(experiment), around.scale, design_for(rows, experiment.weight)
    if design is None or not len(rows) / _ROWS_A_LINEAR_TERM <= len(coding) * len(design) <= MOST_TERMS:
        return None
    capped = capped_amounts(experiment.y) if scale.loss == "poisson" else None
    y, multipliers, own_links = experiment.y if capped is None else capped, coding.T[experiment.arm], around.own_links
    for _ in range(1 if scale.loss == "squared" else 2):
        link = rows.held_out(own_links)
        residual, variance = y - scale.mean(link), variance_at(scale.loss, scale.mean(link))
        hessians = experiment.weights() * variance
        dispersion = max(rows.noise(experiment.weights() * residual) / hessians.sum(), 1e-6 * link.var(), 1e-300)
        ridge = fit_ridge(rows, design, link + residual / variance, hessians / dispersion, multipliers)
        scores = ridge.scores(rows)
        bounds = [linear_range(column) for column in rows.held_out(scores).T]
        scores = np.clip(scores, *np.transpose(bounds))
        own_links = np.einsum("rfc,rc->rf", scores, multipliers)
    models = [Sum.of(ridge.model(index)).linked(low=low, high=high) for index, (low, high) in enumerate(bounds)]
    return _Fit(scale, Links(rows.held_out(scores) @ coding, combine(models, coding)), own_links)


def _blended(experiment: Experiment, rows: FoldedRows, additive: _Fit, linear: _Fit) -> _Fit:
    """The mixture of the two links with the lowest held-out loss."""
    base = rows.held_out(additive.own_links)
    step = rows.held_out(linear.own_links) - base
    objective = Objective.of(additive.scale.loss, experiment.y, experiment.weight, offset=base, multiplier=step)
    share = min(objective.best_constant(np.arange(len(rows), dtype=np.uint32))[0], 1.0)
    if share < _SMALLEST_LINEAR_SHARE:
        return additive
    by_arm = [a * (1 - share) + b * share for a, b in zip(additive.links.by_arm, linear.links.by_arm, strict=True)]
    links = Links((1 - share) * additive.links.held_out + share * linear.links.held_out, by_arm)
    return _Fit(additive.scale, links, (1 - share) * additive.own_links + share * linear.own_links)


def combine(models: list[Sum], loadings: Floats) -> list[Sum]:
    """models @ loadings, where `loadings` is (models, outputs)."""
    return [
        sum((model * factor for model, factor in zip(models, column, strict=True) if factor), Sum())
        for column in loadings.T
    ]


def treatments_as_they_appear(experiment: Experiment) -> Floats:
    """The identity over treatments, with its rows in an order that their names do not change."""
    first_rows = [np.argmax(experiment.arm == arm) for arm in range(1, experiment.n_arms)]
    return np.asarray(np.eye(experiment.n_arms - 1)[np.argsort(first_rows)])


def _coding(experiment: Experiment) -> Floats:
    """As (components, arms): what all arms share, what all treatments share, and how each departs from the others."""
    shares = experiment.arm_shares()
    treated = np.arange(len(shares)) > 0
    own = np.pad(treatments_as_they_appear(experiment), ((0, 0), (1, 0)))
    departures = own - np.outer(own @ shares / max(shares[1:].sum(), 1e-12), treated)
    # Of two treatments, each one's departure is the other's reversed.
    departures = departures if len(departures) > 2 else departures[1:]
    return np.vstack([np.ones(len(shares)), treated - shares[1:].sum(), departures])
