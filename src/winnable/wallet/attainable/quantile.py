"""Linear quantile regression."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from winnable.arrays import Floats
from winnable.threads import stop_if_abandoned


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
