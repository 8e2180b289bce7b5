"""Spend as a sum of purchases: a Tweedie (compound Poisson-gamma) variable about a log-normal expectation.

Money is measured in a unit at which one purchase is expected. A customer who is expected to spend exp(u) with us makes
Poisson(exp(q u)) purchases, each of a gamma amount with shape k = q / (1 - q). So larger customers buy both more often
and more at a time, and the Tweedie power is 2 - q (Jørgensen, The Theory of Dispersion Models, 1997). Given the
predictors, u is normal. For spend s that is seen over a fraction f of the views, the log likelihood of u is

    -f [exp(q u) + k s exp((q - 1) u)] + terms without u

which is concave, so Newton's method finds the posterior's mode and Laplace's approximation its spread.
"""

from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.special import gammaln, log_expit, logit, roots_hermitenorm

from winnable.arrays import Floats
from winnable.storable import require, storable
from winnable.threads import stop_if_abandoned

# A value for each customer: an array, or an expression of SQL that takes the same arithmetic (export/arithmetic.py).
# Code on these never branches on a value, and keeps both sides of each np.where finite.
Column = Any

# Exponential amounts have q = 0.5, and nearly equal ones (shape 19) have 0.95.
_COUNT_ELASTICITIES = (0.5, 0.95)
# A shelf price puts a sharp floor under spend. That reveals single purchases well, but makes their amounts seem more
# alike than they are. So a fit above this q (shape 2.3) is repeated at it, with purchases no smaller than were found.
_LARGEST_USED_ELASTICITY = 0.7
# From the start that `mode` takes, this many steps leave under 0.01 of a standard deviation.
_NEWTON_STEPS = 5
# PostgreSQL stops with an error where a product overflows or underflows, and three of these multiply safely.
_LARGEST_EXPONENT = 200.0
# Cells are a fifth of a standard deviation wide, which loses 0.3% of a variance, and reach 6 of them either way.
_CELLS_A_DEVIATION, _CELLS_EACH_WAY = 5, 30
_NODES, _WEIGHTS = (values[:, None] for values in roots_hermitenorm(9))
# Up to exp(2.5) = 12 expected purchases these terms are the whole series. Past it the saddlepoint's slope will do.
_LONGEST_SERIES, _COUNTS = 2.5, np.arange(1, 31)[:, None]


def bounded_exp(exponent: Column) -> Column:
    return np.exp(np.minimum(np.maximum(exponent, -_LARGEST_EXPONENT), _LARGEST_EXPONENT))


@storable("Buying")
@dataclass(frozen=True)
class Buying:
    """How customers buy. `log_unit` is the log of the unit of money, and `variance` is that of u given the predictors.

    `excess_zeros` are the odds that a customer who would buy from us does not, for a reason other than their size.
    """

    log_unit: float
    count_elasticity: float
    variance: float
    excess_zeros: float

    def __post_init__(self) -> None:
        sound = 0 < self.count_elasticity < 1 and self.variance > 0 and self.excess_zeros >= 0
        require(sound and np.isfinite(self.log_unit), "its purchases are malformed")

    @property
    def amount_shape(self) -> float:
        return self.count_elasticity / (1 - self.count_elasticity)

    def terms(self, u: Column, log_spend: Column, bought: Column, seen: Column) -> tuple[Column, Column]:
        """The two terms of minus the log likelihood: the count's and the amount's. `bought` is 0 or 1."""
        q = self.count_elasticity
        return seen * bounded_exp(q * u), seen * bought * self.amount_shape * bounded_exp(log_spend - (1 - q) * u)

    def mode(self, prior: Column, log_spend: Column, bought: Column, seen: Column) -> tuple[Column, Column]:
        """The posterior mode of u, and the curvature there. `prior` is its mean given the predictors alone."""
        q, precision = self.count_elasticity, 1 / self.variance
        weight = seen * bought * q * bounded_exp(q * log_spend)
        u = (precision * prior + weight * log_spend) / (precision + weight)
        # Newton's method comes down an exponential slowly, so start within the bounds that each term puts on the mode.
        base = np.maximum(bought * log_spend, 0)
        pull = precision * np.maximum(prior - base, 0) / (q * np.maximum(seen, 1e-100))
        u = np.minimum(u, np.log(bounded_exp(q * base) + pull) / q)
        pull = precision * np.maximum(log_spend - prior, 0) / np.maximum(weight, 1e-100)
        u = np.where(weight > 0, np.maximum(u, log_spend - np.log(1 + pull) / (1 - q)), u)
        for _ in range(_NEWTON_STEPS):
            count, amount = self.terms(u, log_spend, bought, seen)
            curvature = precision + q**2 * count + (1 - q) ** 2 * amount
            u = u + (precision * (prior - u) - q * count + (1 - q) * amount) / curvature
        return u, curvature

    def log_density(self, prior: Floats, log_spend: Floats) -> Floats:
        """Of the log of a positive spend, with u integrated out."""
        shape, log_count = self.amount_shape, self.count_elasticity * log_spend
        near = np.minimum(log_count, _LONGEST_SERIES)
        constants = _COUNTS * shape * np.log(shape) - gammaln(_COUNTS + 1) - gammaln(_COUNTS * shape)
        series = _log_sum_exp(constants + _COUNTS * (1 + shape) * near)
        at_spend = series - (1 + shape) * np.exp(near) + (log_count - near) / 2
        # Less the likelihood's value at u = log spend, written so that a million purchases lose no digits.
        u, log_weights = self._nodes(prior, log_spend, 1.0)
        gap, q = u - log_spend, self.count_elasticity
        deviance = np.exp(log_count) * (np.expm1(q * gap) + shape * np.expm1((q - 1) * gap))
        return at_spend + _log_sum_exp(log_weights - deviance)

    def log_zero_probability(self, prior: Floats) -> Floats:
        u, log_weights = self._nodes(prior, np.zeros_like(prior), 0.0)
        return np.minimum(_log_sum_exp(log_weights - np.exp(self.count_elasticity * u)), -1e-12)

    def _nodes(self, prior: Floats, log_spend: Floats, bought: float) -> tuple[Floats, Floats]:
        """Gauss-Hermite nodes about the posterior's mode, and the logs of their weights under the prior."""
        mode, curvature = self.mode(prior, log_spend, bought, 1.0)
        u = mode + _NODES / np.sqrt(curvature)
        log_prior = -((u - prior) ** 2 / self.variance + np.log(2 * np.pi * self.variance * curvature)) / 2
        return u, log_prior + np.log(_WEIGHTS) + _NODES**2 / 2


def _log_sum_exp(logs: Floats) -> Floats:
    # SciPy's takes several times as long on arrays this small.
    highest = logs.max(axis=0)
    return np.asarray(highest + np.log(np.exp(logs - highest).sum(axis=0)))


def sum_cells(index: Floats, residual: Floats, seen: Floats, spreads: tuple[float, float]) -> Floats:
    """Customers, pooled on a grid of predicted log spend by its residual, which is NaN for those who bought nothing.

    A cell has its weight and the weighted sums of both. Cells of separate rows add up, and are all that the fit needs.
    """
    width = 2 * _CELLS_EACH_WAY + 1
    row, column = (
        np.clip(np.rint(values * _CELLS_A_DEVIATION / max(spread, 1e-6)) + _CELLS_EACH_WAY, 0, width - 1)
        for values, spread in zip((index, residual), spreads, strict=True)
    )
    cell = (row * (width + 1) + np.nan_to_num(column, nan=width)).astype(int)
    sums = [np.bincount(cell, seen * values, width * (width + 1)) for values in (1, index, np.nan_to_num(residual))]
    return np.reshape(sums, (3, width, width + 1))


def fit_buying(cells: Floats, residual_variance: float) -> tuple[Buying, float, float]:
    """Maximum likelihood, with money relative to the typical buyer's. Also the line that turns the index into u's mean.

    The index comes from a regression among buyers, which is too flat where many buy nothing: the line's slope undoes
    that. A table may list every non-buyer, some, or none, so the part that it lists is fitted too.
    """
    weight, *sums = cells
    # Rounded, so that the order of adding up cannot send the search another way.
    index, residual = np.round(np.divide(sums, weight, out=np.zeros_like(sums), where=weight > 0), 7)
    weight, bought = np.round(weight, 4), np.arange(weight.shape[1]) < weight.shape[1] - 1
    buyers, zeros = (weight > 0) & bought, (weight > 0) & ~bought
    grid = np.linspace(index[weight > 0].min(), index[weight > 0].max() + 1e-6, 25)

    buyer_index, buyer_spend = index[buyers], (index + residual)[buyers]

    @lru_cache(maxsize=8)  # the differences that make a gradient in the zeros' own parameters need none of this again
    def of_purchases(
        intercept: float, slope: float, log_variance: float, unit: float, q: float
    ) -> tuple[float, Floats]:
        """The log likelihood of spend given that there is some, and the log odds of none along the grid."""
        buying = Buying(unit, q, float(np.exp(log_variance)), 0.0)
        log_zero = buying.log_zero_probability(intercept - unit + slope * grid)
        log_positive = np.log(-np.expm1(log_zero))
        density = buying.log_density(intercept - unit + slope * buyer_index, buyer_spend - unit)
        return weight[buyers] @ (density - np.interp(buyer_index, grid, log_positive)), log_zero - log_positive

    def objective(packed: Floats) -> float:
        stop_if_abandoned()
        *of_buying, listed, log_excess = packed.tolist()
        likelihood, zero_odds = of_purchases(*of_buying)
        zero_odds = np.logaddexp(log_expit(listed) + zero_odds, log_excess)
        likelihood += weight[buyers] @ np.interp(buyer_index, grid, log_expit(-zero_odds))
        likelihood += weight[zeros] @ np.interp(index[zeros], grid, log_expit(zero_odds))
        return float((np.sum(((packed - center) / deviation) ** 2) / 2 - likelihood) / weight.sum())

    log_variance = np.log(max(round(residual_variance, 7), 1e-6))
    # A table with hardly any zeros probably lists buyers alone, and one with a fifth or more probably lists everybody.
    zero_share = (weight[zeros].sum() + 0.01) / weight.sum()
    # The priors are weak, but without them a table of buyers could be the far tail of a huge unseen population.
    center, deviation, lowest, highest = np.transpose(
        [
            (0, 1, -5, 3),  # intercept
            (1, 0.5, 0.25, 4),  # slope
            (log_variance, 1, log_variance - 4, log_variance + 2),
            (-2, 5, -25, 3),  # log unit
            (np.mean(_COUNT_ELASTICITIES), 1, *_COUNT_ELASTICITIES),
            (logit(min(5 * zero_share, 0.95)), 3, -40, 20),  # log odds that a non-buyer is listed
            (np.log(zero_share / 10), 3, -40, 20),  # log odds of an excess zero
        ]
    )
    search = partial(minimize, objective, method="L-BFGS-B")
    # The second start takes the smallest spends for single purchases.
    lumpy, order = center.copy(), np.argsort(buyer_spend)
    lumpy[3:5] = buyer_spend[order][np.argmax(np.cumsum(weight[buyers][order]) >= 0.1 * weight[buyers].sum())], 0.9
    rough = {"bounds": Bounds(lowest, highest), "options": {"ftol": 1e-6, "maxiter": 30}}
    best = min((search(np.clip(one, lowest, highest), **rough) for one in (center, lumpy)), key=lambda run: run.fun).x
    if best[4] > _LARGEST_USED_ELASTICITY:
        lowest[3:5], highest[4] = (best[3], _LARGEST_USED_ELASTICITY), _LARGEST_USED_ELASTICITY
        best[3] += 1  # from above, since a fit without any lumps is often a second maximum
    best = search(np.clip(best, lowest, highest), bounds=Bounds(lowest, highest), options={"ftol": 1e-9}).x
    intercept, slope, log_variance, unit, elasticity, _, log_excess = best.tolist()
    return Buying(unit, elasticity, float(np.exp(log_variance)), float(np.exp(log_excess))), intercept, slope
