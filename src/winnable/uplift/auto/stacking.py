"""Weights for the candidates."""

import numpy as np
from scipy.optimize import nnls

from winnable.arrays import Floats
from winnable.uplift.auto.candidates import Candidate, Comparison


def stack(comparison: Comparison, candidates: list[Candidate]) -> tuple[Floats, Floats, float]:
    residuals, fold = comparison.residuals, comparison.rows.fold
    held_out = np.column_stack([candidate.held_out for candidate in candidates])
    for index in np.unique(fold):
        held_out[fold == index] -= held_out[fold == index].mean(axis=0)
    root = np.sqrt(residuals.weight)
    lever = root * residuals.treatment
    constant = lever @ (root * residuals.outcome) / (lever @ lever)
    target = root * residuals.outcome - constant * lever
    errors = np.column_stack([target, target[:, None] - lever[:, None] * held_out]) / np.linalg.norm(target)
    weights = nnls(np.vstack([errors, np.ones(errors.shape[1])]), np.append(np.zeros(len(errors)), 1.0))[0]
    losses = ((target[:, None] - lever[:, None] * held_out) ** 2).mean(axis=0)
    return weights[1:] / weights.sum(), losses, float(constant)
