"""Which terms each equation uses: redundant ones are dropped, ties are refused, and BIC may select among the rest."""

import math
from collections.abc import Callable
from operator import itemgetter

import numpy as np

from winnable.arrays import Booleans, Floats, Integers
from winnable.errors import InputError, counted, quoted
from winnable.threads import stop_if_abandoned
from winnable.wallet.latent import gram
from winnable.wallet.latent.basis import Basis
from winnable.wallet.latent.views import Roles


def usable_terms(basis: Basis, roles: Roles, sums: Floats) -> tuple[Booleans, list[str]]:
    """A mask of (equations, terms) without the constant, and a note on each equation that lost terms."""
    asked = np.array([basis.columns_of(roles.predictors_of(equation)) for equation in range(len(sums))])
    for view in range(1, len(sums)):
        _refuse_too_few_rows(basis, roles.responses[view - 1], asked[0] | asked[view], int(sums[view, 0, 0]))
    usable = np.zeros_like(asked)
    notes = []
    for equation, wanted in enumerate(asked):
        kept = gram.independent(sums[equation], with_constant(basis, wanted))
        usable[equation, kept[kept > 0]] = True
        if len(dropped := np.flatnonzero(wanted & ~usable[equation])):
            whose = f"indirect predictors of {roles.responses[equation - 1]!r}" if equation else "direct predictors"
            reasons = [_redundancy(basis, sums[equation], kept, column) for column in dropped[:6]]
            more = "; and more" if len(dropped) > len(reasons) else ""
            notes.append(
                f"Dropped {counted(len(dropped), 'redundant term')} from the {whose}: {'; '.join(reasons)}{more}."
            )
    for view in range(1, len(sums)):
        _refuse_ties(basis, roles.responses[view - 1], sums[view], usable[0], usable[view])
    return usable, notes


def with_own_slopes(basis: Basis, reference: int, sums: Floats, usable: Booleans) -> Booleans:
    """Each other view also gets the direct terms that both it and the reference view can measure."""
    widened = usable.copy()
    measured = gram.independent(sums[reference], with_constant(basis, usable[0]))
    for view in range(1, len(sums)):
        if view != reference:
            widened[view, gram.independent(sums[view], measured)] = True
    return widened


def with_constant(basis: Basis, terms: Booleans) -> Integers:
    """The positions of `terms`, after the constant if the model has one."""
    positions = np.flatnonzero(terms)
    return np.union1d([0], positions) if basis.has_intercept else positions


def _redundancy(basis: Basis, sums: Floats, kept: Integers, column: int) -> str:
    others = basis.features_of(gram.spanning(sums, kept, column))
    return f"{basis.names[column]!r} is " + (f"collinear with {quoted(others)}" if others else "constant")


def _refuse_too_few_rows(basis: Basis, response: str, terms: Booleans, n_rows: int) -> None:
    needed = len(with_constant(basis, terms)) + 2
    if n_rows < needed:
        widest = f" The widest predictors are {basis.widest(np.flatnonzero(terms))}." if terms.any() else ""
        raise InputError(
            f"Column {response!r} is usable in {counted(n_rows)}, and its equation needs at least {needed:,}.{widest} "
            "Use more rows or fewer predictors."
        )


def _refuse_ties(basis: Basis, response: str, sums: Floats, direct: Booleans, indirect: Booleans) -> None:
    first = gram.independent(sums, with_constant(basis, direct))
    joint = gram.independent(sums, np.concatenate([first, np.flatnonzero(indirect)]))
    if len(tied := np.setdiff1d(np.flatnonzero(indirect), joint)):
        parts = np.concatenate([tied[:1], gram.spanning(sums, joint, tied[0])])
        raise InputError(
            f"On the rows with {response!r}, the indirect predictor {quoted(basis.features_of(parts[indirect[parts]]))}"
            f" is collinear with the direct predictor {quoted(basis.features_of(parts[direct[parts]]))} (through "
            f"{basis.names[tied[0]]!r}). The data cannot tell which of them acts, so the target would be arbitrary. "
            "Leave one of them out."
        )


def select_terms(method: str, basis: Basis, sums: Floats, usable: Booleans) -> Booleans:
    """Choose for each view by BIC. A direct predictor stays if any view keeps it."""
    chosen = np.zeros_like(usable)
    for view in range(1, len(sums)):
        kept = SELECTORS[method](basis, sums[view], usable[0] | usable[view], len(basis) + view)
        chosen[[0, view]] |= usable[[0, view]] & kept
    return chosen


class _Selection:
    """The regression on some of the candidates, which starts with them all."""

    def __init__(self, basis: Basis, sums: Floats, candidates: Booleans, response: int) -> None:
        self.columns = with_constant(basis, candidates)
        self.sweep, self.owner = gram.Sweep(sums, self.columns, response), basis.owner[self.columns]
        self._n_terms, self._n_rows = len(basis), float(sums[0, 0])
        self._least_rss = max(1e-14 * sums[response, response], 1e-300)

    def bic(self, rss: float, n_terms: int) -> float:
        return self._n_rows * math.log(max(rss, self._least_rss)) + n_terms * math.log(self._n_rows)

    @property
    def terms(self) -> Booleans:
        terms = np.zeros(self._n_terms, dtype=bool)
        terms[self.columns] = self.sweep.included & (self.owner >= 0)
        return terms


def _stepwise(basis: Basis, sums: Floats, candidates: Booleans, response: int) -> Booleans:
    """From the full model, drop or restore the predictor that lowers BIC most, until none does."""
    selection = _Selection(basis, sums, candidates, response)
    sweep = selection.sweep
    predictors = [np.flatnonzero(selection.owner == owner) for owner in np.unique(basis.owner[candidates])]
    while True:
        stop_if_abandoned()
        moves = [
            selection.bic(sweep.rss_if_toggled(terms), -len(terms) if sweep.included[terms[0]] else len(terms))
            for terms in predictors
        ]
        # By a margin, so that rounding cannot send one predictor in and out for ever.
        if min(moves, default=np.inf) >= selection.bic(sweep.rss, 0) - 1e-6:
            return selection.terms
        sweep.toggle(predictors[int(np.argmin(moves))])


def _lasso(basis: Basis, sums: Floats, candidates: Booleans, response: int) -> Booleans:
    """Among the sets of predictors on the lasso path, the one whose least-squares refit has the lowest BIC."""
    # Imported here, since scoring has no use for it and would start a tenth of a second later.
    from sklearn.linear_model import lars_path_gram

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
    selection = _Selection(basis, sums, candidates, response)
    sweep, best = selection.sweep, (np.inf, candidates)
    for coef in path.T[::-1]:
        stop_if_abandoned()
        wanted = np.isin(selection.owner, [-1, *basis.owner[columns[coef != 0]]])
        sweep.toggle(np.flatnonzero(wanted != sweep.included))
        best = min(best, (selection.bic(sweep.rss, int(wanted.sum())), selection.terms), key=itemgetter(0))
    return best[1]


SELECTORS: dict[str, Callable[[Basis, Floats, Booleans, int], Booleans]] = {"stepwise": _stepwise, "lasso": _lasso}
