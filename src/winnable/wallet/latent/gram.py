"""Least squares from a matrix of cross-products."""

import numpy as np
from scipy.linalg import blas, cho_factor, lapack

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
    factor, _ = cho_factor(gram / np.outer(size, size) + 1e-12 * np.eye(len(gram)), lower=True)
    lower = np.tril(lapack.dpotri(factor, lower=True)[0])
    return np.asarray((lower + np.tril(lower, -1).T) / np.outer(size, size))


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


class Sweep:
    """A regression that terms enter and leave at a cost of p^2 each, by the sweep operator (Goodnight, 1979)."""

    def __init__(self, sums: Floats, columns: Integers, response: int) -> None:
        """It starts with all of `columns`. Terms are then known by their positions among them."""
        own, with_response = sums[np.ix_(columns, columns)], sums[columns, response]
        covariance = inverse(own + 1e-300 * np.eye(len(own))) if len(own) else own
        coef = covariance @ with_response
        rss = sums[response, response] - coef @ with_response
        self._swept = np.asfortranarray(np.block([[-covariance, coef[:, None]], [coef, rss]]))
        self.included = np.ones(len(columns), dtype=bool)

    @property
    def rss(self) -> float:
        return float(self._swept[-1, -1])

    def rss_if_toggled(self, terms: Integers) -> float:
        """For terms that are all in the regression, or all out of it."""
        cross = self._swept[terms, -1]
        if len(terms) == 1:
            return self.rss - float(cross[0] ** 2 / self._swept[terms[0], terms[0]])
        return self.rss - float(cross @ np.linalg.solve(self._swept[np.ix_(terms, terms)], cross))

    def toggle(self, terms: Integers) -> None:
        for term in terms:
            column = self._swept[:, term].copy()
            pivot = column[term]
            self._swept = blas.dger(-1 / pivot, column, column, a=self._swept, overwrite_a=True)
            self._swept[term] = self._swept[:, term] = column / pivot * (-1 if self.included[term] else 1)
            self._swept[term, term] = -1 / pivot
        self.included[terms] ^= True
