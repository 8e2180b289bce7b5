"""Bayesian ridge regression, whose penalty is averaged over by its marginal likelihood (MacKay, 1992).

The model is target = the sum over components of multiplier * (constant + slopes @ terms). Each component has a
penalty of its own, so an effect can be shrunk harder than the outcome.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from winnable.arrays import Floats
from winnable.data.design import Design
from winnable.formula import LinearModel
from winnable.nuisance.regression.rows import FULL_FIT, N_FITS, N_FOLDS, FoldedRows
from winnable.nuisance.regression.shapes import weigh_directions
from winnable.threads import row_blocks, stop_if_abandoned

# A slope's prior variance, in squared standard errors of a mean.
_SIZES = 2.0 ** np.arange(-4, 22)
_BLOCK_ROWS = 4_096
# Components are nearly orthogonal, so backfitting settles in a few rounds.
_BACKFITTING_ROUNDS = 5
# Rarer categories would each add a term that the rows can hardly fill.
_MOST_INDICATORS = 30
# The cost grows with the cube of the number of terms, in all components together.
MOST_TERMS = 500


@dataclass(frozen=True, eq=False)
class Ridge:
    design: Design
    coefficients: Floats  # (fits, 1 + terms, components), with the constant first

    def scores(self, rows: FoldedRows) -> Floats:
        """As (rows, fits, components)."""
        slopes = np.hstack(list(self.coefficients[:, 1:]))
        blocks = [self.design.matrix(rows.features(block)) @ slopes for block in row_blocks(len(rows), _BLOCK_ROWS)]
        return np.asarray(np.vstack(blocks).reshape(len(rows), N_FITS, -1) + self.coefficients[:, 0])

    def model(self, component: int) -> LinearModel:
        """The fit on all rows."""
        full = self.coefficients[FULL_FIT, :, component]
        return LinearModel(self.design, full[1:, None].copy(), full[:1].copy())


def design_for(rows: FoldedRows, weight: Floats | None) -> Design | None:
    """None where there are too many terms."""
    if len(rows.shapes) > MOST_TERMS:
        return None
    design = Design.learn(rows.all_features, weight, max_indicators=_MOST_INDICATORS)
    return design if len(design) <= MOST_TERMS else None


def fit_ridge(rows: FoldedRows, design: Design, target: Floats, precision: Floats, multipliers: Floats) -> Ridge:
    """`precision` is 1 over the variance of each row's noise, and `multipliers` is (rows, components)."""
    gram, total = _cross_products(rows, design, target, precision, multipliers)
    size = len(design) + 1
    spans = [slice(start, start + size) for start in range(0, total.shape[1], size)]
    blocks = [_Block(gram[:, span, span]) for span in spans]
    coefficients = np.zeros_like(total)
    for _ in range(_BACKFITTING_ROUNDS if len(spans) > 1 else 1):
        for span, block in zip(spans, blocks, strict=True):
            coefficients[:, span] = 0.0
            explained = (gram[:, span] @ coefficients[:, :, None])[:, :, 0]
            coefficients[:, span] = block.posterior_mean(total[:, span] - explained)
    return Ridge(design, coefficients.reshape(N_FITS, len(spans), size).mT)


def _cross_products(
    rows: FoldedRows, design: Design, target: Floats, precision: Floats, multipliers: Floats
) -> tuple[Floats, Floats]:
    """Each fit's weighted cross-products: one component after another, each with its constant first."""
    size, root = multipliers.shape[1] * (len(design) + 1), np.sqrt(precision)
    gram, totals = np.zeros((N_FITS, size, size)), np.zeros((N_FITS, size))
    for block in row_blocks(len(rows), _BLOCK_ROWS):
        stop_if_abandoned()
        features = rows.features(block)
        matrix = np.column_stack([np.ones(features.n_rows), design.matrix(features)])
        weighted, weighted_target = multipliers[block] * root[block, None], target[block] * root[block]
        for fold in range(N_FOLDS):
            members = rows.fold[block] == fold
            part = (weighted[members, :, None] * matrix[members, None]).reshape(-1, size)
            totals[fold] += weighted_target[members] @ part
            gram[fold] += part.T @ part
    return gram.sum(axis=0) - gram, totals.sum(axis=0) - totals


class _Block:
    """One component's cross-products, centred and diagonalized. The constant has no penalty."""

    def __init__(self, gram: Floats) -> None:
        self._precision = np.maximum(gram[:, :1, 0], 1e-300)
        self._means = gram[:, 0, 1:] / self._precision
        self._information, self._rotation = np.linalg.eigh(gram[:, 1:, 1:] - self._means[:, :, None] * gram[:, :1, 1:])

    def posterior_mean(self, total: Floats) -> Floats:
        """As (fits, 1 + terms)."""
        projected = ((total[:, 1:] - self._means * total[:, :1])[:, None] @ self._rotation)[:, 0]
        variances = _SIZES[:, None] / self._precision[:, None]
        log_factors, by_size = weigh_directions(variances, self._information, projected)
        slopes = (softmax(log_factors.sum(axis=2), axis=1)[:, None] @ by_size @ self._rotation.mT)[:, 0]
        return np.hstack([total[:, :1] / self._precision - (self._means * slopes).sum(axis=1, keepdims=True), slopes])
