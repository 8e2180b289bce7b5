"""A sparse Bayesian additive model: link = offset + the sum over components of multiplier * (sum of shapes).

Each feature in turn takes the posterior mean of its shape, given the others (variational backfitting). Nothing is
tuned: the prior is learned as it goes. All the fits advance together, so that one pass over the rows serves them all.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from winnable.arrays import Array, Floats, Integers
from winnable.engine.jit import kernel
from winnable.engine.losses import Objective, inverse_link, variance_at
from winnable.engine.trees import TreeModel, Trees
from winnable.nuisance.regression.lookup_trees import lookup_tree
from winnable.nuisance.regression.rows import FULL_FIT, N_FITS, FoldedRows
from winnable.nuisance.regression.shape_prior import ShapePrior
from winnable.nuisance.regression.shapes import LEVELS, Shapes, weigh_levels
from winnable.threads import stop_if_abandoned

_MOST_SWEEPS = 12
# Changes are measured in squared standard errors.
_SETTLED_SWEEP = 0.3
_NEGLIGIBLE_CHANGE = 0.002
# On the logit and log scales, Newton's step is trusted only so far, and its curvature not even so far.
_LONGEST_STEP = 1.5
_STALE_STEP = 0.4


@dataclass(frozen=True, eq=False)
class Additive:
    """One component, in every fit."""

    constant: Floats  # (fits,)
    tables: list[Floats]  # by feature, (bins, fits)
    precision: Floats  # (fits,): with which the component's mean is known

    def scores(self, X_binned: Array) -> Floats:
        """As (rows, fits)."""
        scores = np.tile(self.constant, (len(X_binned), 1))
        for feature, table in enumerate(self.tables):
            if table.any():
                scores += table.take(X_binned[:, feature], axis=0)
        return scores

    def strengths(self, shapes: Sequence[Shapes]) -> Floats:
        """The variance of each feature's shape in squared standard errors, as (fits, features)."""
        shares = (shape.counts / shape.counts.sum() for shape in shapes)
        variances = [share @ (table - share @ table) ** 2 for share, table in zip(shares, self.tables, strict=True)]
        return np.asarray(np.transpose(variances) * self.precision[:, None])

    def model(self, rows: FoldedRows) -> TreeModel:
        """The fit on all rows, as a tree for each feature that matters."""
        trees = [
            lookup_tree(feature, shapes, table[:, FULL_FIT], self.precision[FULL_FIT])
            for feature, (shapes, table) in enumerate(zip(rows.shapes, self.tables, strict=True))
        ]
        intercept = self.constant[FULL_FIT] + sum(tree.value[0] for tree in trees if len(tree.left) == 1)
        kept = [tree for tree in trees if len(tree.left) > 1]
        return TreeModel(rows.binned.binner, Trees.gather(kept, 1), np.atleast_1d(intercept))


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
        change = sum(component.sweep(state, sweep) for component in components)
        if sweep and change < _SETTLED_SWEEP * len(components):
            break
    for component in components:
        component.fit_constant(state)
    return [component.fitted for component in components]


class _Residuals:
    """Every fit's link, and the quadratic that stands in for its loss, as (rows, fits)."""

    def __init__(self, rows: FoldedRows, objective: Objective, link: Floats) -> None:
        self._rows, self._objective = rows, objective
        self.is_quadratic = objective.loss_name == "squared"
        self._link = link
        self._descent, self._curvature = np.empty_like(self._link), np.empty_like(self._link)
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
        """Curvature and descent, each as (fits, bins)."""
        sums = np.zeros((len(self._rows.shapes[feature].counts), 2, N_FITS))
        _sum_by_bin(self._rows.binned.X_binned, feature, multiplier, self._curvature, self._descent, sums)
        return sums[:, 0].T, sums[:, 1].T

    def move(self, feature: int, multiplier: Floats, change: Floats) -> Floats:
        """Add as much of `change`, of shape (bins, fits), as is safe, and return that."""
        change = np.array(change if self.is_quadratic else np.clip(change, -_LONGEST_STEP, _LONGEST_STEP), order="C")
        _move(self._rows.binned.X_binned, feature, multiplier, change, self._curvature, self._descent, self._link)
        if not self.is_quadratic and np.abs(change).max() > _STALE_STEP:
            self._refresh()
        return change

    def _refresh(self) -> None:
        loss, (_, y, weight, *_) = self._objective.loss_name, self._objective
        mean = inverse_link(loss, self._link)
        np.multiply(y[:, None] - mean, weight[:, None], out=self._descent)
        np.multiply(variance_at(loss, mean), weight[:, None], out=self._curvature)
        left_out = np.arange(len(y)), self._rows.fold
        self._descent[left_out] = self._curvature[left_out] = 0.0


class _Component:
    def __init__(self, rows: FoldedRows, multiplier: Floats, constant: float) -> None:
        self._shapes, self._multiplier = rows.shapes, np.array(multiplier, dtype=np.float64)
        tables: list[Floats] = [np.zeros((len(shapes.counts), N_FITS)) for shapes in rows.shapes]
        self.fitted = Additive(np.full(N_FITS, constant), tables, np.zeros(N_FITS))
        self._prior = ShapePrior(2 * len(tables), N_FITS)
        self._order: Integers = np.flatnonzero([shapes.varies for shapes in rows.shapes])
        self._changes = np.zeros(len(tables))

    def fit_constant(self, state: _Residuals) -> None:
        curvature, descent = state.sums(0, self._multiplier)
        step = np.broadcast_to(_mean(descent, curvature).T, curvature.T.shape)
        self.fitted.constant[:] += state.move(0, self._multiplier, step)[0]

    def sweep(self, state: _Residuals, number: int) -> float:
        """Refit the features once, and return how much they changed."""
        dispersion = state.dispersion(self._multiplier)
        # Features that have settled are looked at again only now and then.
        settled = (self._changes < _NEGLIGIBLE_CHANGE) & (number % 3 == 2 or number % 3 == 0 < number)
        for feature in self._order[~settled[self._order]].tolist():
            stop_if_abandoned()
            self._changes[feature] = self._refit(state, feature, dispersion)
        self._prior.learn()
        return float(self._changes.sum())

    def _refit(self, state: _Residuals, feature: int, dispersion: float) -> float:
        precision, descent = (sums / dispersion for sums in state.sums(feature, self._multiplier))
        self.fitted.precision[:] = precision.sum(axis=1)
        table = self.fitted.tables[feature]
        total = descent + precision * table.T
        change = (self._posterior_mean(feature, precision, total) + _mean(total, precision)).T - table
        size = float((precision * change.T**2).sum(axis=1).mean())
        if size >= _NEGLIGIBLE_CHANGE:
            table += state.move(feature, self._multiplier, change)
        return size

    def _posterior_mean(self, feature: int, precision: Floats, total: Floats) -> Floats:
        """A number's known values have one shape, and being blank is a part of its own."""
        shapes, values = self._shapes[feature], np.zeros_like(total)
        known = slice(0 if shapes.is_category else 1, None)
        if looks := shapes.weigh(precision[:, known], _centred(total[:, known], precision[:, known])):
            shape = self._prior.posterior_mean(2 * feature, looks)
            values[:, known] = shape - _mean(shape * precision[:, known], precision[:, known])
        if shapes.has_blank_part:
            in_two, total_in_two = (np.add.reduceat(sums, [0, 1], axis=1) for sums in (precision, total))
            looks = {LEVELS: weigh_levels(in_two, _centred(total_in_two, in_two))}
            values += np.repeat(self._prior.posterior_mean(2 * feature + 1, looks), [1, values.shape[1] - 1], axis=1)
        return np.asarray(values - _mean(values * precision, precision))


def _mean(total: Floats, precision: Floats) -> Floats:
    return np.asarray(total.sum(axis=1, keepdims=True) / np.maximum(precision.sum(axis=1, keepdims=True), 1e-300))


def _centred(total: Floats, precision: Floats) -> Floats:
    return total - precision * _mean(total, precision)


@kernel
def _sum_by_bin(
    X_binned: Array, feature: int, multiplier: Floats, curvature: Floats, descent: Floats, sums: Floats
) -> None:
    for row in range(len(X_binned)):
        bin_, factor = X_binned[row, feature], multiplier[row]
        for fit in range(N_FITS):
            sums[bin_, 0, fit] += factor * factor * curvature[row, fit]
            sums[bin_, 1, fit] += factor * descent[row, fit]


@kernel
def _move(
    X_binned: Array, feature: int, multiplier: Floats, change: Floats, curvature: Floats, descent: Floats, link: Floats
) -> None:
    for row in range(len(X_binned)):
        bin_, factor = X_binned[row, feature], multiplier[row]
        for fit in range(N_FITS):
            step = factor * change[bin_, fit]
            link[row, fit] += step
            descent[row, fit] -= step * curvature[row, fit]
