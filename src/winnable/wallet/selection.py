"""Choosing predictors for a least-squares fit. A category or a spline stays or goes as a whole."""

from collections.abc import Callable

import numpy as np
from sklearn.linear_model import lars_path_gram

from winnable.arrays import Booleans, Floats
from winnable.wallet import gram
from winnable.wallet.basis import Basis
from winnable.wallet.terms import with_constant


def select_terms(method: str, basis: Basis, sums: Floats, usable: Booleans) -> Booleans:
    """Choose for each view by BIC. A direct predictor stays if any view keeps it."""
    chosen = np.zeros_like(usable)
    for view in range(1, len(sums)):
        kept = SELECTORS[method](basis, sums[view], usable[0] | usable[view], len(basis) + view)
        chosen[[0, view]] |= usable[[0, view]] & kept
    return chosen


def _bic(basis: Basis, sums: Floats, terms: Booleans, response: int) -> float:
    n_rows = sums[0, 0]
    _, rss = gram.regress(sums, with_constant(basis, terms), response)
    return float(n_rows * np.log(max(rss, 1e-14 * sums[response, response], 1e-300)) + terms.sum() * np.log(n_rows))


def _stepwise(basis: Basis, sums: Floats, candidates: Booleans, response: int) -> Booleans:
    """From the full model, drop or restore the predictor that lowers BIC most, until none does."""
    predictors = [candidates & (basis.owner == owner) for owner in np.unique(basis.owner[candidates])]
    current = candidates
    while True:
        moves = [current, *(current ^ predictor for predictor in predictors)]
        best = int(np.argmin([_bic(basis, sums, terms, response) for terms in moves]))
        if best == 0:
            return current
        current = moves[best]


def _lasso(basis: Basis, sums: Floats, candidates: Booleans, response: int) -> Booleans:
    """Among the sets of predictors on the lasso path, the one whose least-squares refit has the lowest BIC."""
    columns = np.flatnonzero(candidates)
    if not len(columns):
        return candidates
    centred = sums - np.outer(sums[0], sums[0]) / sums[0, 0] if basis.has_intercept else sums
    size = np.sqrt(np.maximum(np.diagonal(centred), 1e-300))
    correlation = centred / np.outer(size, size)
    *_, path = lars_path_gram(
        correlation[columns, response],
        correlation[np.ix_(columns, columns)],
        n_samples=1,
        method="lasso",
        max_iter=4 * len(columns),
    )
    sets = np.unique([candidates & np.isin(basis.owner, basis.owner[columns[coef != 0]]) for coef in path.T], axis=0)
    return sets[np.argmin([_bic(basis, sums, terms, response) for terms in sets])]


SELECTORS: dict[str, Callable[[Basis, Floats, Booleans, int], Booleans]] = {"stepwise": _stepwise, "lasso": _lasso}
