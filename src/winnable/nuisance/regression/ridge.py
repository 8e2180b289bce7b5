"""Ridge regression, averaged over its penalties by their evidence. It suits many weak, correlated features."""

import numpy as np
from scipy.special import softmax

from winnable.arrays import Floats
from winnable.data.design import Design
from winnable.engine.losses import Objective
from winnable.formula import LinearModel
from winnable.nuisance.regression.derivatives import descent_and_curvature
from winnable.nuisance.regression.rows import FULL_FIT, N_FITS, N_FOLDS, FoldedRows
from winnable.nuisance.regression.shapes import weigh_directions
from winnable.threads import row_blocks, stop_if_abandoned

# A coefficient's prior variance, in squared standard errors of a mean.
_SIZES = 2.0 ** np.arange(-4, 22)
_BLOCK_ROWS = 4_096


def fit_ridge(rows: FoldedRows, design: Design, objective: Objective, around: Floats) -> tuple[Floats, LinearModel]:
    """One Newton step from the scores `around`. Returns held-out scores and the fit on all rows."""
    descent, curvature = descent_and_curvature(objective, around)
    dispersion = max(rows.noise(descent) / curvature.sum(), 1e-6 * objective.scale**2)
    gram, total = _cross_products(rows, design, curvature / dispersion, (descent + curvature * around) / dispersion)
    coefficients = _posterior_mean(gram, total)
    held_out = np.empty(len(rows))
    for block in row_blocks(len(rows), _BLOCK_ROWS):
        own = coefficients[rows.fold[block]]
        held_out[block] = own[:, 0] + np.einsum("ij,ij->i", design.matrix(rows.features(block)), own[:, 1:])
    full = coefficients[FULL_FIT]
    return held_out, LinearModel(design, full[1:, None].copy(), full[:1].copy())


def _cross_products(rows: FoldedRows, design: Design, precision: Floats, total: Floats) -> tuple[Floats, Floats]:
    """Each fit's weighted cross-products, with the constant first."""
    gram, totals = np.zeros((N_FITS, len(design) + 1, len(design) + 1)), np.zeros((N_FITS, len(design) + 1))
    for block in row_blocks(len(rows), _BLOCK_ROWS):
        stop_if_abandoned()
        features = rows.features(block)
        matrix = np.column_stack([np.ones(features.n_rows), design.matrix(features)])
        for fold in range(N_FOLDS):
            members = rows.fold[block] == fold
            part = matrix[members]
            totals[fold] += total[block][members] @ part
            part *= np.sqrt(precision[block][members, None])
            gram[fold] += part.T @ part
    return gram.sum(axis=0) - gram, totals.sum(axis=0) - totals


def _posterior_mean(gram: Floats, total: Floats) -> Floats:
    """As (fits, 1 + terms). The constant has no penalty."""
    precision = np.maximum(gram[:, :1, 0], 1e-12)
    means = gram[:, 0, 1:] / precision
    information, rotation = np.linalg.eigh(gram[:, 1:, 1:] - means[:, :, None] * gram[:, :1, 1:])
    projected = ((total[:, 1:] - means * total[:, :1])[:, None] @ rotation)[:, 0]
    log_factors, by_size = weigh_directions(_SIZES[:, None] / precision[:, None], information, projected)
    slopes = (softmax(log_factors.sum(axis=2), axis=1)[:, None] @ by_size @ rotation.mT)[:, 0]
    return np.hstack([total[:, :1] / precision - (means * slopes).sum(axis=1, keepdims=True), slopes])
