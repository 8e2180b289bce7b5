"""The target's distribution on each row of a block, given the row's predictors and whichever views it has."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri, roots_hermitenorm

from winnable.arrays import Floats
from winnable.wallet.latent.structure import Parameters
from winnable.wallet.latent.views import FAMILIES, GAUSSIAN, Family

_NODES, _WEIGHTS = (values[:, None] for values in roots_hermitenorm(13))
_GRID = np.linspace(-1, 1, 257)[:, None]


@dataclass(frozen=True, eq=False)
class Evidence:
    """What one view says about the target W. Arrays of targets have a column a row."""

    family: Family
    response: Floats
    offset: Floats
    loading: float
    variance: float

    @cached_property
    def has(self) -> Floats:
        return (~np.isnan(self.response)).astype(float)

    @cached_property
    def filled(self) -> Floats:
        return np.where(self.has, self.response, 0.0)

    def log_density(self, target: Floats) -> Floats:
        return self.has * self.family.log_density(self.filled, self.offset + self.loading * target, self.variance)

    def derivatives(self, target: Floats) -> tuple[Floats, Floats]:
        """In the view's linear predictor, and 0 on rows without the view."""
        slope, curvature = self.family.derivatives(self.filled, self.offset + self.loading * target, self.variance)
        return self.has * slope, self.has * curvature


class Posterior(ABC):
    """`nodes` and `weights` are (points, rows), and stand in for the distribution in any expectation."""

    nodes: Floats
    weights: Floats
    mode: Floats
    log_evidence: Floats

    @cached_property
    def mean(self) -> Floats:
        return np.sum(self.weights * self.nodes, axis=0)

    @cached_property
    def variance(self) -> Floats:
        return np.sum(self.weights * (self.nodes - self.mean) ** 2, axis=0)

    @abstractmethod
    def quantile(self, chance: float) -> Floats: ...

    def _weigh(self, log_weights: Floats) -> None:
        highest = log_weights.max(axis=0)
        weights = np.exp(log_weights - highest)
        total = weights.sum(axis=0)
        self.weights, self.log_evidence = weights / total, highest + np.log(total)


class NormalPosterior(Posterior):
    """A Gaussian target under Gaussian views, in closed form: precisions add, and weigh what each view says."""

    def __init__(self, prior: Floats, prior_variance: float, views: list[Evidence]) -> None:
        precision, pull = np.full(len(prior), 1 / prior_variance), np.zeros(len(prior))
        for view in views:
            slope, curvature = view.derivatives(prior)
            pull += view.loading * slope
            precision += view.loading**2 * curvature
        self.mean = self.mode = prior + pull / precision
        self.variance = 1 / precision
        self._prior, self._views, self._precision = (prior, prior_variance), views, precision

    # Only fitting needs these, and they would double the time that one row takes to predict.
    @cached_property
    def log_evidence(self) -> Floats:  # type: ignore[override]
        joint = GAUSSIAN.log_density(self.mean, *self._prior) + np.log(2 * np.pi / self._precision) / 2
        return sum((view.log_density(self.mean) for view in self._views), joint)

    @cached_property
    def nodes(self) -> Floats:  # type: ignore[override]
        return self.mean + np.sqrt(self.variance) * np.array([[-1.0], [1.0]])

    @cached_property
    def weights(self) -> Floats:  # type: ignore[override]
        return np.full_like(self.nodes, 0.5)

    def quantile(self, chance: float) -> Floats:
        return self.mean + ndtri(chance) * np.sqrt(self.variance)


class QuadraturePosterior(Posterior):
    """A normal distribution times other views, by Gauss-Hermite quadrature around each row's own mode."""

    def __init__(self, normal: NormalPosterior, views: list[Evidence]) -> None:
        self._normal, self._views = normal, views
        self.mode, self._width = self._find_mode()
        self.nodes = self.mode + self._width * _NODES
        self._weigh(self._log_density(self.nodes) + (np.log(_WEIGHTS) + _NODES**2 / 2))
        self.log_evidence += normal.log_evidence + np.log(self._width)

    def _log_density(self, target: Floats) -> Floats:
        normal = GAUSSIAN.log_density(target, self._normal.mean, self._normal.variance)
        return sum((view.log_density(target) for view in self._views), normal)

    def _find_mode(self) -> tuple[Floats, Floats]:
        """Newton's method, kept inside a bracket. The density is log-concave, so it has one mode."""
        mode = self._normal.mean
        slope, curvature = self._derivatives(mode)
        farthest = mode + slope * self._normal.variance
        low, high = np.minimum(mode, farthest), np.maximum(mode, farthest)
        last_move = np.full(len(mode), np.inf)
        for _ in range(100):
            move = slope / curvature
            settled = np.abs(slope * move) < 1e-18
            if settled.all():
                break
            trusted = (low <= mode + move) & (mode + move <= high) & (np.abs(move) <= last_move / 2)
            move = np.where(trusted | settled, move, (low + high) / 2 - mode)
            mode, last_move = mode + move, np.abs(move)
            slope, curvature = self._derivatives(mode)
            low, high = np.where(slope > 0, mode, low), np.where(slope > 0, high, mode)
        return mode, curvature**-0.5

    def _derivatives(self, target: Floats) -> tuple[Floats, Floats]:
        slope, curvature = (self._normal.mean - target) / self._normal.variance, 1 / self._normal.variance
        for view in self._views:
            own_slope, own_curvature = view.derivatives(target)
            slope, curvature = slope + view.loading * own_slope, curvature + view.loading**2 * own_curvature
        return slope, curvature

    @cached_property
    def _cumulative(self) -> tuple[Floats, Floats]:
        # The grid is fine at the mode and reaches past the normal factor's tails, which bound the density's.
        reach = np.arcsinh(7 * np.sqrt(self._normal.variance) / self._width)
        grid = self.mode + self._width * np.sinh(_GRID * reach)
        density = np.exp(self._log_density(grid) - self._log_density(self.mode))
        mass = np.cumsum((density[1:] + density[:-1]) * np.diff(grid, axis=0), axis=0)
        return grid, np.vstack([np.zeros_like(self.mode), mass / mass[-1]])

    def quantile(self, chance: float) -> Floats:
        grid, cumulative = self._cumulative
        above, rows = np.argmax(cumulative >= chance, axis=0), np.arange(grid.shape[1])
        part = (chance - cumulative[above - 1, rows]) / (cumulative[above, rows] - cumulative[above - 1, rows])
        return grid[above - 1, rows] + part * (grid[above, rows] - grid[above - 1, rows])


class DiscretePosterior(Posterior):
    """A target with a few values, summed over exactly."""

    def __init__(self, family: Family, prior: Floats, views: list[Evidence]) -> None:
        self._support = np.array(family.support)
        self.nodes = np.repeat(self._support[:, None], len(prior), axis=1)
        self._weigh(sum((view.log_density(self.nodes) for view in views), family.log_density(self.nodes, prior, 1.0)))
        self.mode = self._support[self.weights.argmax(axis=0)]

    def quantile(self, chance: float) -> Floats:
        return self._support[np.sum(np.cumsum(self.weights[:-1], axis=0) < chance, axis=0)]


def read_block(parameters: Parameters, matrix: Floats) -> tuple[Floats, Floats, list[Evidence]]:
    """From a `Sample.matrix`: the target's linear predictor, the known targets, and each view's evidence."""
    n_terms = parameters.coef.shape[1]
    linear, responses = parameters.coef @ matrix[:, :n_terms].T, matrix[:, n_terms:].T
    views = [
        Evidence(FAMILIES[family], responses[k], linear[k], parameters.loading[k], parameters.variance[k])
        for k, family in enumerate(parameters.families)
        if k
    ]
    return linear[0], responses[0], views


def posterior_of(parameters: Parameters, prior: Floats, views: list[Evidence]) -> Posterior:
    family = FAMILIES[parameters.families[0]]
    if family.support:
        return DiscretePosterior(family, prior, views)
    normal = NormalPosterior(prior, parameters.variance[0], [view for view in views if view.family is GAUSSIAN])
    others = [view for view in views if view.family is not GAUSSIAN and view.has.any()]
    return QuadraturePosterior(normal, others) if others else normal
