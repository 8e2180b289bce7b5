"""Least squares from a matrix of cross-products."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from winnable.arrays import Booleans, Floats, Integers

# A column counts as dependent when the columns before it leave less than this share of its sum of squares.
DEPENDENT = 1e-10
_PANEL = 64


def solve(gram: Floats, right: Floats) -> Floats:
    """gram^-1 right, on columns scaled alike. The nudge keeps a direction without information from overflowing."""
    size = np.sqrt(np.maximum(np.diagonal(gram), 1e-300))
    scaled = gram / np.outer(size, size) + 1e-14 * np.eye(len(gram))
    return (np.linalg.solve(scaled, (right.T / size).T).T / size).T


def inverse(gram: Floats) -> Floats:
    """Of a positive definite matrix, from its Cholesky factor, on columns scaled alike."""
    size = np.sqrt(np.diagonal(gram))
    factor = cho_factor(gram / np.outer(size, size) + 1e-12 * np.eye(len(gram)))
    return np.asarray(cho_solve(factor, np.eye(len(gram))) / np.outer(size, size))


def regress(sums: Floats, columns: Integers, response: int) -> tuple[Floats, float]:
    """The coefficients and the residual sum of squares of one column on others."""
    coef = solve(sums[np.ix_(columns, columns)], sums[columns, response])
    return coef, max(float(sums[response, response] - coef @ sums[columns, response]), 0.0)


def ordered_cholesky(gram: Floats, tolerance: float = DEPENDENT) -> tuple[Floats, Booleans]:
    """A Cholesky factor that passes over each column that those before it span, and the columns that it kept."""
    factor = np.zeros_like(gram)
    kept = np.zeros(len(gram), dtype=bool)
    for start in range(0, len(gram), _PANEL):
        stop = min(start + _PANEL, len(gram))
        panel = gram[start:, start:stop] - factor[start:, :start] @ factor[start:stop, :start].T
        for at in range(start, stop):
            left = panel[at - start :, at - start] - factor[at:, start:at] @ factor[at, start:at]
            if left[0] > tolerance * gram[at, at]:
                kept[at] = True
                factor[at:, at] = left / np.sqrt(left[0])
    return factor, kept


def independent(sums: Floats, columns: Integers) -> Integers:
    """Those of `columns` that the ones before them do not span."""
    return columns[ordered_cholesky(sums[np.ix_(columns, columns)])[1]]


def spanning(sums: Floats, columns: Integers, dependent: int) -> Integers:
    """Those of the independent `columns` that the column `dependent` is made of."""
    coef, _ = regress(sums, columns, dependent)
    return columns[coef**2 * np.diagonal(sums)[columns] > 1e-8 * sums[dependent, dependent]]
