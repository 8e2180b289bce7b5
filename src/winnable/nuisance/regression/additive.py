"""A sparse Bayesian additive model: link = offset + the sum over components of multiplier * (sum of shapes).

Each feature in turn takes the posterior mean of its shape, given the others (variational backfitting, after
Carbonetto and Stephens, 2012). Nothing is tuned: the prior is learned as it goes. All the fits advance together, so
that one pass over the rows serves them all. Gradients here are those of the log likelihood.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from winnable.arrays import Array, Booleans, Floats, Integers
from winnable.engine.binning import MAX_BINS, MISSING_BIN
from winnable.engine.jit import in_place_kernel
from winnable.engine.losses import Objective, inverse_link, variance_at
from winnable.engine.trees import TreeModel, Trees, ValuedTree
from winnable.nuisance.regression.rows import FULL_FIT, N_FITS, FoldedRows, highest
from winnable.nuisance.regression.shapes import LEVELS, ShapePrior, Shapes, Spectrum, weigh_levels
from winnable.threads import stop_if_abandoned

_MOST_SWEEPS = 12
# Changes are measured in squared standard errors.
_SETTLED_SWEEP = 0.3
_NEGLIGIBLE_CHANGE = 0.002
# On the logit and log scales, Newton's step is trusted only so far, and its curvature not even so far.
_LONGEST_STEP = 1.5
_STALE_STEP = 0.4
# A feature's bases are diagonalized again once its bins' shares of the precision have moved this much in all.
_STALE_SHARES = 0.02
# The second screening finds the features that the strongest ones had hidden.
_SCREENING_SWEEPS = (0, 2)
# Where terms are many, a further contrast that rests on fewer rows, as a small arm's does, gets only a constant.
_FEWEST_ROWS_TO_SCREEN = 200
# A split of a term's tree must be worth this many squared standard errors, and this share of the term's variance.
_SMALLEST_GAIN = 0.004
_SMALLEST_SHARE = 1e-5


@dataclass(frozen=True, eq=False)
class Additive:
    """One component, in every fit."""

    constant: Floats  # (fits,)
    tables: dict[int, Floats]  # by feature, (bins, fits)
    precision: Floats  # (fits,): with which the component's mean is known

    def scores(self, X_binned: Array) -> Floats:
        """As (rows, fits)."""
        scores = np.tile(self.constant, (len(X_binned), 1))
        for feature, table in sorted(self.tables.items()):
            if table.any():
                scores += table.take(X_binned[:, feature], axis=0)
        return scores

    def model(self, rows: FoldedRows) -> TreeModel:
        """The fit on all rows."""
        tables = {feature: own[:, FULL_FIT] for feature, own in sorted(self.tables.items()) if own[:, FULL_FIT].any()}
        return tables_as_trees(rows, tables, self.constant[FULL_FIT], self.precision[FULL_FIT])


def fit_additive(
    rows: FoldedRows, objective: Objective, contrasts: Sequence[Floats] = (), start: Floats | None = None
) -> list[Additive]:
    """The first component has the objective's multiplier, and one more follows for each of `contrasts`.

    With `start`, each fit's link from another model as (rows, fits), it learns only what that model missed.
    """
    first = objective.multiplier if len(objective.multiplier) else np.ones(len(rows))
    constant = objective.best_constant(np.arange(len(rows), dtype=np.uint32))[0] if start is None else 0.0
    link = constant * first + (objective.offset if len(objective.offset) else 0.0)
    state = _Residuals(rows, objective, link[:, None] + (np.zeros(N_FITS) if start is None else start))
    components = [_Component(rows, first, constant), *(_Component(rows, contrast, 0.0) for contrast in contrasts)]
    for component in reversed(components):
        component.fit_constant(state)
    for sweep in range(_MOST_SWEEPS):
        if sweep in _SCREENING_SWEEPS:
            _screen(rows, state, components)
        change = sum(component.sweep(state, sweep) for component in components)
        if sweep and change < _SETTLED_SWEEP * len(components):
            break
    for component in components:
        component.fit_constant(state)
    return [component.fitted for component in components]


def _screen(rows: FoldedRows, state: "_Residuals", components: Sequence["_Component"]) -> None:
    """Admit every term to each fit or, where there are many, those that would now improve that fit most."""
    admitted = np.ones((N_FITS, len(components), len(rows.shapes)), dtype=bool)
    if admitted[0].size > 2 * rows.most_terms:
        scores = np.zeros(admitted.shape)
        for index, one in enumerate(components):
            squares = one.multiplier**2
            if index < 2 or squares.sum() ** 2 >= _FEWEST_ROWS_TO_SCREEN * (squares @ squares):
                scores[:, index] = rows.marginal_scores(one.multiplier, state.hessians, state.gradients)
        # Among so many, a weaker term could not overcome its prior odds.
        weakest = 1.2 + 2.5 * math.log(admitted[0].size / rows.most_terms)
        admitted = highest(scores, rows.most_terms) & (scores > weakest)
    for index, component in enumerate(components):
        component.admitted |= admitted[:, index]


class _Residuals:
    """Every fit's link, and the quadratic that stands in for its loss, as (rows, fits)."""

    def __init__(self, rows: FoldedRows, objective: Objective, link: Floats) -> None:
        self._rows, self._objective = rows, objective
        self.is_quadratic = objective.loss_name == "squared"
        self._link = link
        self.gradients, self.hessians = np.empty_like(self._link), np.empty_like(self._link)
        self._refresh()

    def dispersion(self, multiplier: Floats) -> float:
        """The held-out noise, over what the loss's curvature supposes. Heavy tails, weights and units raise it."""
        if not self.is_quadratic:
            self._refresh()
        _, y, weight, *_ = self._objective
        mean = inverse_link(self._objective.loss_name, self._rows.held_out(self._link))
        supposed = float(weight * multiplier**2 @ variance_at(self._objective.loss_name, mean))
        noise = self._rows.noise(weight * multiplier * (y - mean))
        return max(noise / supposed, 1e-6 * self._objective.scale**2) if supposed > 0 else 1.0

    def sums(self, feature: int, multiplier: Floats) -> tuple[Floats, Floats]:
        """Hessians and gradients, each as (fits, bins)."""
        sums = self._rows.sums_by_bin(np.array([feature]), multiplier, self.hessians, self.gradients)[0]
        return sums[:, 0].T, sums[:, 1].T

    def move(self, feature: int, multiplier: Floats, change: Floats) -> Floats:
        """Add as much of `change`, of shape (bins, fits), as is safe, and return that."""
        change = np.array(change if self.is_quadratic else np.clip(change, -_LONGEST_STEP, _LONGEST_STEP), order="C")
        _move(self._rows.binned.X_binned, feature, multiplier, change, self.hessians, self.gradients, self._link)
        if not self.is_quadratic and np.abs(change).max() > _STALE_STEP:
            self._refresh()
        return change

    def _refresh(self) -> None:
        loss, (_, y, weight, *_) = self._objective.loss_name, self._objective
        mean = inverse_link(loss, self._link)
        np.multiply(y[:, None] - mean, weight[:, None], out=self.gradients)
        np.multiply(variance_at(loss, mean), weight[:, None], out=self.hessians)
        left_out = np.arange(len(y)), self._rows.fold
        self.gradients[left_out] = self.hessians[left_out] = 0.0


class _Component:
    def __init__(self, rows: FoldedRows, multiplier: Floats, constant: float) -> None:
        self._shapes, self.multiplier = rows.shapes, np.array(multiplier, dtype=np.float64)
        n_features = len(rows.shapes)
        self.fitted = Additive(np.full(N_FITS, constant), {}, np.zeros(N_FITS))
        self.admitted = np.zeros((N_FITS, n_features), dtype=bool)
        self._prior = ShapePrior(N_FITS)
        self._spectra: dict[int, tuple[Floats, dict[int, Spectrum]]] = {}
        self._changes, self._visited = np.zeros(n_features), np.zeros(n_features, dtype=bool)

    def fit_constant(self, state: _Residuals) -> None:
        hessians, gradients = state.sums(0, self.multiplier)
        step = np.broadcast_to(_mean(gradients, hessians).T, hessians.T.shape)
        self.fitted.constant[:] += state.move(0, self.multiplier, step)[0]

    def sweep(self, state: _Residuals, number: int) -> float:
        """Refit the features once, and return how much they changed."""
        admitted = self._shapes.varies & self.admitted.any(axis=0)
        # Features that have settled are looked at again only now and then.
        settled = (self._changes < _NEGLIGIBLE_CHANGE) & (number % 3 == 2 or number % 3 == 0 < number)
        due = np.flatnonzero(admitted & ~(settled & self._visited)).tolist()
        if not due:
            return 0.0
        dispersion = state.dispersion(self.multiplier)
        self._visited[due] = True
        for feature in due:
            stop_if_abandoned()
            self._changes[feature] = self._refit(state, feature, dispersion)
        self._prior.learn(int(np.sum(self._shapes.varies & ~admitted)))
        return float(self._changes.sum())

    def _refit(self, state: _Residuals, feature: int, dispersion: float) -> float:
        precision, gradients = (sums / dispersion for sums in state.sums(feature, self.multiplier))
        self.fitted.precision[:] = precision.sum(axis=1)
        table = self.fitted.tables.setdefault(feature, np.zeros(precision.T.shape))
        total = gradients + precision * table.T
        change = (self._posterior_mean(feature, precision, total) + _mean(total, precision)).T - table
        size = float((precision * change.T**2).sum(axis=1).mean())
        if size >= _NEGLIGIBLE_CHANGE:
            table += state.move(feature, self.multiplier, change)
        return size

    def _spectra_of(self, feature: int, precision: Floats) -> dict[int, Spectrum]:
        share = precision[FULL_FIT] / (precision[FULL_FIT].sum() + 1e-300)
        if feature not in self._spectra or np.abs(share - self._spectra[feature][0]).sum() > _STALE_SHARES:
            self._spectra[feature] = share, self._shapes[feature].diagonalize(precision)
        return self._spectra[feature][1]

    def _posterior_mean(self, feature: int, precision: Floats, total: Floats) -> Floats:
        """A number's known values have one shape, and being missing is a term of its own."""
        shapes, values, admitted = self._shapes[feature], np.zeros_like(total), self.admitted[:, feature]
        known = slice(0 if shapes.is_category else 1, None)
        spectra = self._spectra_of(feature, precision[:, known])
        if evidence := shapes.weigh(precision[:, known], _centred(total[:, known], precision[:, known]), spectra):
            shape = self._prior.posterior_mean(2 * feature, evidence, admitted)
            values[:, known] = shape - _mean(shape * precision[:, known], precision[:, known])
        if shapes.has_missing_term:
            in_two, total_in_two = (np.add.reduceat(sums, [0, 1], axis=1) for sums in (precision, total))
            evidence = {LEVELS: weigh_levels(in_two, _centred(total_in_two, in_two))}
            of_two = self._prior.posterior_mean(2 * feature + 1, evidence, admitted)
            values += np.repeat(of_two, [1, values.shape[1] - 1], axis=1)
        return np.asarray(values - _mean(values * precision, precision))


def _mean(total: Floats, precision: Floats) -> Floats:
    return np.asarray(total.sum(axis=1, keepdims=True) / np.maximum(precision.sum(axis=1, keepdims=True), 1e-300))


def _centred(total: Floats, precision: Floats) -> Floats:
    return total - precision * _mean(total, precision)


@in_place_kernel
def _move(
    X_binned: Array, feature: int, multiplier: Floats, change: Floats, hessians: Floats, gradients: Floats, link: Floats
) -> None:
    for row in range(len(X_binned)):
        bin_, factor = X_binned[row, feature], multiplier[row]
        for fit in range(N_FITS):
            step = factor * change[bin_, fit]
            link[row, fit] += step
            gradients[row, fit] -= step * hessians[row, fit]


def tables_as_trees(rows: FoldedRows, tables: dict[int, Floats], constant: float, precision: float) -> TreeModel:
    """constant + a value for each bin of some features. `precision` is that of a mean over all rows."""
    trees = [_lookup_tree(feature, rows.shapes[feature], table, precision) for feature, table in tables.items()]
    intercept = constant + sum(tree.value[0] for tree in trees if len(tree.left) == 1)
    kept = [tree for tree in trees if len(tree.left) > 1]
    return TreeModel(rows.binned.binner, Trees.gather(kept, 1), np.atleast_1d(intercept))


def _lookup_tree(feature: int, shapes: Shapes, values: Floats, precision: float) -> ValuedTree:
    """A value for each bin, as a tree with no more leaves than the data can tell apart."""
    counts = shapes.counts
    share = counts / counts.sum()
    smallest_gain = max(
        _SMALLEST_GAIN / max(precision, 1e-300), _SMALLEST_SHARE * share @ (values - share @ values) ** 2
    )
    order = np.argsort(values, kind="stable") if shapes.is_category else np.arange(len(values))
    spans, left, goes_right = [order[counts[order] > 0]], [], []
    for node, bins in enumerate(spans):
        cut = _best_cut(share[bins], values[bins], smallest_gain)
        left.append(len(spans) if cut else node)
        goes_right.append(_right_bins(shapes, values, bins[cut]) if cut else np.zeros(MAX_BINS, dtype=bool))
        if cut:
            spans += [bins[:cut], bins[cut:]]
    children = np.array(left, dtype=np.uint32)
    return ValuedTree(
        feature=np.where(children == np.arange(len(spans)), 0, feature).astype(np.uint16),
        left=children,
        goes_right=np.packbits(goes_right, axis=1, bitorder="little"),
        value=np.array([[counts[bins] @ values[bins] / counts[bins].sum()] for bins in spans]),
        cover=np.array([counts[bins].sum() for bins in spans]),
    )


def _best_cut(share: Floats, values: Floats, smallest_gain: float) -> int:
    """How many bins go left, or 0 for no split."""
    if len(share) < 2:
        return 0
    whole = share.sum()
    squares = share * (values - share @ values / whole)
    below = np.cumsum(share)[:-1]
    gains = np.cumsum(squares)[:-1] ** 2 * whole / (below * (whole - below))
    return int(gains.argmax()) + 1 if gains.max() > smallest_gain else 0


def _right_bins(shapes: Shapes, values: Floats, first_right: Integers) -> Booleans:
    right = np.zeros(MAX_BINS, dtype=bool)
    if shapes.is_category:
        right[: len(values)] = values >= values[first_right]
    else:
        right[first_right:] = True
        if not shapes.counts[MISSING_BIN]:
            # A missing value that fitting never saw goes the way of the median.
            right[MISSING_BIN] = right[np.searchsorted(np.cumsum(shapes.counts), shapes.counts.sum() / 2)]
    return right
