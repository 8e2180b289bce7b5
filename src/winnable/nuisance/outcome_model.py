"""The expected outcome under each arm: an additive model, and boosted trees for what that misses."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from winnable.arrays import Floats
from winnable.data.experiment import Experiment
from winnable.engine.boosting import Boosting
from winnable.engine.losses import Objective, inverse_link
from winnable.formula import LINK_OF_LOSS, Sum
from winnable.nuisance.regression.additive import Additive, fit_additive
from winnable.nuisance.regression.arm_trees import divide_by_arm, with_arm
from winnable.nuisance.regression.boosted import Boosted, fit_boosted, rows_in_leaf
from winnable.nuisance.regression.rows import N_FITS, FoldedRows
from winnable.threads import map_in_threads

_MOST_NODES = 10_000
# An amount that is never negative may follow the log scale if its deviation is at least this share of its mean.
_SKEWED = 0.3
_CAP_QUANTILE = 0.75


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
    scale: Scale
    additive: Links  # without the trees
    full: Links

    @classmethod
    def fit(cls, experiment: Experiment, rows: FoldedRows, seed: int, n_jobs: int | None) -> "OutcomeModel":
        fits = map_in_threads(lambda scale: _AdditiveFit.of(experiment, rows, scale), _scales(experiment), n_jobs)
        fit = fits[0] if len(fits) == 1 or not _clearly_better(fits[1], fits[0], experiment) else fits[1]
        wider = with_arm(rows, experiment.arm, experiment.n_arms)
        boosted = fit_boosted(wider, fit.objective, outcome_boosting(len(rows)), seed, n_jobs, start=fit.own_links)
        additive = fit.links()
        shared, own = divide_by_arm(boosted.model(_MOST_NODES), rows.binned.binner, experiment.n_arms)
        by_arm = [link + Sum.of(shared) + Sum.of(trees) for link, trees in zip(additive.by_arm, own, strict=True)]
        return cls(fit.scale, additive, Links(additive.held_out + _under_each_arm(boosted, rows, len(own)), by_arm))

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
    """Where most amounts are zero: with the largest cut down, and then all scaled back to their mean."""
    if not 0 < np.mean(y > 0) < 0.5:
        return None
    capped = np.minimum(y, np.quantile(y[y > 0], _CAP_QUANTILE))
    return np.asarray(capped * (y.mean() / capped.mean()))


def _scales(experiment: Experiment) -> list[Scale]:
    y = experiment.y
    if experiment.outcome.is_rate:
        return [Scale("logistic")]
    if y.min() >= 0 and y.std() > _SKEWED * y.mean():
        return [Scale("poisson", math.log(2 * y.max())), Scale("squared")]
    return [Scale("squared")]


def _clearly_better(challenger: "_AdditiveFit", holder: "_AdditiveFit", experiment: Experiment) -> bool:
    errors = [fit.scale.mean(fit.rows.held_out(fit.own_links)) - experiment.y for fit in (holder, challenger)]
    gain = experiment.weights() * (errors[0] ** 2 - errors[1] ** 2)
    return bool(gain.sum() > math.sqrt(holder.rows.noise(gain)))


def _under_each_arm(boosted: Boosted, rows: FoldedRows, n_arms: int) -> Floats:
    return np.column_stack([boosted.held_out(with_arm(rows, np.full(len(rows), arm), n_arms)) for arm in range(n_arms)])


@dataclass(frozen=True, eq=False)
class _AdditiveFit:
    rows: FoldedRows
    scale: Scale
    objective: Objective
    coding: Floats  # (components, arms): each component's multiplier
    components: list[Additive]
    own_links: Floats  # (rows, fits), under the arm that each row got
    held_out: Floats  # (rows, arms)

    @classmethod
    def of(cls, experiment: Experiment, rows: FoldedRows, scale: Scale) -> "_AdditiveFit":
        coding, capped = _coding(experiment), capped_amounts(experiment.y) if scale.loss == "poisson" else None
        contrasts = [by_arm[experiment.arm] for by_arm in coding[1:]]
        # Capped amounts show who buys far more clearly. The real ones then add what they can show beyond that.
        targets = [experiment.y] if capped is None else [capped, experiment.y]
        own_links, held_out = np.zeros((len(rows), N_FITS)), np.zeros((len(rows), experiment.n_arms))
        components: list[Additive] = []
        for target in targets:
            objective = Objective.of(scale.loss, target, experiment.weight)
            components += fit_additive(rows, objective, contrasts, own_links if components else None)
            for by_arm, component in zip(coding, components[-len(coding) :], strict=True):
                scores = component.scores(rows.binned.X_binned)
                own_links += by_arm[experiment.arm, None] * scores
                held_out += np.outer(rows.held_out(scores), by_arm)
        return cls(rows, scale, objective, np.tile(coding, (len(targets), 1)), components, own_links, held_out)

    def links(self) -> Links:
        parts = [Sum.of(component.model(self.rows)) for component in self.components]
        by_arm = [sum((part * factor for part, factor in zip(parts, arm, strict=True)), Sum()) for arm in self.coding.T]
        return Links(self.held_out, by_arm)


def _coding(experiment: Experiment) -> Floats:
    """What all arms share, what all treatments share, and how each treatment departs from the others."""
    shares = experiment.arm_shares()
    treated = np.arange(len(shares)) > 0
    departures = np.eye(len(shares))[1:] - np.outer(shares[1:] / max(shares[1:].sum(), 1e-12), treated)
    # In the order in which the treatments appear, so that their names change nothing.
    departures = departures[np.argsort([np.argmax(experiment.arm == arm) for arm in range(1, len(shares))])]
    # Of two treatments, each one's departure is the other's reversed.
    departures = departures if len(departures) > 2 else departures[1:]
    return np.vstack([np.ones(len(shares)), treated - shares[1:].sum(), departures])
