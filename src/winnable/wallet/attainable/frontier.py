"""Two ways to find attainable spend: a stochastic frontier, and linear quantile regression.

The frontier is log S = log A - u, where A is attainable spend and the shortfall u is never negative.

e is log S less the frontier's linear predictor, sd is that of log A about it, and `scale` is that of u.
"""

from abc import ABC, abstractmethod

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_ndtr

from winnable.arrays import Floats
from winnable.threads import stop_if_abandoned

_STEP = 1e-5


class Shortfall(ABC):
    """Given e, u is a normal distribution cut off at zero."""

    @abstractmethod
    def log_density(self, e: Floats, sd: Floats, scale: Floats) -> Floats: ...

    @abstractmethod
    def before_cut(self, e: Floats, sd: Floats, scale: Floats) -> tuple[Floats, Floats]:
        """That normal distribution's mean and standard deviation."""

    def expected_log_ratio(self, e: Floats, sd: Floats, scale: Floats) -> Floats:
        """E[u | e] (Jondrow, Lovell, Materov and Schmidt)."""
        mu, t = self.before_cut(e, sd, scale)
        return mu + t * np.exp(-((mu / t) ** 2) / 2 - log_ndtr(mu / t)) / np.sqrt(2 * np.pi)

    def expected_ratio(self, e: Floats, sd: Floats, scale: Floats) -> Floats:
        """E[exp(u) | e], which is attainable over actual spend."""
        mu, t = self.before_cut(e, sd, scale)
        return np.exp(mu + t**2 / 2 + log_ndtr(mu / t + t) - log_ndtr(mu / t))


class Exponential(Shortfall):
    def log_density(self, e: Floats, sd: Floats, scale: Floats) -> Floats:
        return -np.log(scale) + e / scale + sd**2 / (2 * scale**2) + log_ndtr(-e / sd - sd / scale)

    def before_cut(self, e: Floats, sd: Floats, scale: Floats) -> tuple[Floats, Floats]:
        return -e - sd**2 / scale, sd


class HalfNormal(Shortfall):
    def log_density(self, e: Floats, sd: Floats, scale: Floats) -> Floats:
        total = np.hypot(sd, scale)
        return np.log(2 / np.pi) / 2 - np.log(total) - (e / total) ** 2 / 2 + log_ndtr(-e * scale / (sd * total))

    def before_cut(self, e: Floats, sd: Floats, scale: Floats) -> tuple[Floats, Floats]:
        total = np.hypot(sd, scale)
        return -e * (scale / total) ** 2, sd * scale / total


SHORTFALLS: dict[str, Shortfall] = {"exponential": Exponential(), "half_normal": HalfNormal()}


def scales(log_scale: Floats) -> Floats:
    """Kept to where the densities can be computed. Outside it, a shortfall is nothing or everything anyway."""
    return np.exp(np.clip(log_scale, -7, 5))


def fit_frontier(
    shortfall: Shortfall, direct: Floats, indirect: Floats, log_spend: Floats
) -> tuple[Floats, Floats, float, bool]:
    """Maximum likelihood. Both matrices start with a constant, and `indirect` predicts the log of the scale.

    Returns the coefficients of each, sd, and whether the search converged.
    """
    n_direct = direct.shape[1]

    def density(e: Floats, log_scale: Floats, log_sd: Floats) -> Floats:
        return shortfall.log_density(e, scales(log_sd), scales(log_scale))

    def loss(packed: Floats) -> tuple[float, Floats]:
        stop_if_abandoned()
        point = [log_spend - direct @ packed[:n_direct], indirect @ packed[n_direct:-1], packed[-1:]]
        # A row's density depends on three numbers, so three central differences give the whole gradient.
        by_e, by_scale, by_sd = (
            (density(*map(np.add, point, nudge)) - density(*map(np.subtract, point, nudge))) / (2 * _STEP)
            for nudge in _STEP * np.eye(3)
        )
        gradient = np.r_[-by_e @ direct, by_scale @ indirect, by_sd.sum()]
        return -float(density(*point).mean()), -gradient / len(log_spend)

    coef = np.linalg.lstsq(direct, log_spend)[0]
    part = 0.7 * np.std(log_spend - direct @ coef)
    start = np.r_[coef[0] + part, coef[1:], np.log(part), np.zeros(indirect.shape[1] - 1), np.log(part)]
    found = minimize(loss, start, jac=True, method="BFGS", options={"gtol": 1e-6, "maxiter": 1_000})
    converged = bool(np.abs(found.jac).max() < 1e-4)
    return found.x[:n_direct], found.x[n_direct:-1], float(scales(found.x[-1])), converged


def fit_quantile(matrix: Floats, response: Floats, quantile: float) -> Floats:
    """Minimize sum max(q r, (q - 1) r) over the residuals r. The matrix starts with a constant.

    The loss's corner is rounded, less at each stage, so Newton's method applies and the cost is linear in rows.
    """
    coef = np.linalg.lstsq(matrix, response)[0]
    residual = response - matrix @ coef
    coef[0] += np.quantile(residual, quantile)

    def loss(coef: Floats, width: float) -> tuple[float, Floats]:
        stop_if_abandoned()
        residual = response - matrix @ coef
        value = np.mean(quantile * residual + width * np.logaddexp(0, -residual / width))
        return float(value), (expit(-residual / width) - quantile) @ matrix / len(matrix)

    def curvature(coef: Floats, width: float) -> Floats:
        below = expit((matrix @ coef - response) / width)
        return (matrix.T * (below * (1 - below))) @ matrix / (width * len(matrix))

    for width in max(residual.std(), 1e-6) * np.array([0.1, 0.01, 0.001]):
        coef = minimize(loss, coef, (width,), "trust-exact", jac=True, hess=curvature, options={"gtol": 1e-7}).x
    return coef
