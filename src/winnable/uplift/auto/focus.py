"""The few features on which uplift seems to depend. Trees that may split on no others fit far less noise."""

import math

import numpy as np

from winnable.arrays import Booleans, Floats, Integers
from winnable.threads import row_blocks
from winnable.uplift.regression.additive import Additive
from winnable.uplift.regression.rows import N_FOLDS, FoldedRows
from winnable.uplift.regression.shapes import LINE

_FEWEST_FEATURES = 2
# In squared standard errors: what a shape must reach, and by how much a pair must beat the best of the noise.
_SMALLEST_STRENGTH = 1.0
_PAIR_MARGIN = 2.0
_MOST_PAIRED_FEATURES = 300


def focus_of(rows: FoldedRows, additive: Additive, descent: Floats) -> list[Integers]:
    """For each fold, chosen without its rows. `descent` is what the additive model left unexplained."""
    strengths = additive.strengths(rows.shapes)[:N_FOLDS]
    varies = [shapes.varies for shapes in rows.shapes]
    chosen = (strengths > _SMALLEST_STRENGTH) | _in_a_strong_pair(rows, descent)
    for fold in range(N_FOLDS):
        chosen[fold, np.lexsort((strengths[fold], varies, chosen[fold]))[-_FEWEST_FEATURES:]] = True
    return [np.flatnonzero(own) for own in chosen]


def _in_a_strong_pair(rows: FoldedRows, descent: Floats) -> Booleans:
    """Two numbers may matter only together, which shows in their product. As (folds, features)."""
    found = np.zeros((N_FOLDS, len(rows.shapes)), dtype=bool)
    numbers = [feature for feature, shapes in enumerate(rows.shapes) if shapes.bases]
    if not 2 <= len(numbers) <= _MOST_PAIRED_FEATURES or not descent.any():
        return found
    lines = [np.append(0.0, rows.shapes[feature].bases[LINE]) for feature in numbers]
    descent = descent / np.abs(descent).max()
    totals, noise = np.zeros((2, N_FOLDS, len(numbers), len(numbers)))
    for fold in range(N_FOLDS):
        _, members = rows.split(fold)
        for block in row_blocks(len(members), 4_096):
            X_binned = rows.binned.take(members[block]).X_binned
            values = np.array([line[X_binned[:, feature]] for feature, line in zip(numbers, lines, strict=True)])
            terms = values * descent[members[block]]
            totals[fold] += terms @ values.T
            noise[fold] += terms**2 @ (values**2).T
    squares = (totals.sum(axis=0) - totals) ** 2 / np.maximum(noise.sum(axis=0) - noise, 1e-12)
    strong = squares * (1 - np.eye(len(numbers))) > 2 * math.log(math.comb(len(numbers), 2)) + _PAIR_MARGIN
    found[:, numbers] = strong.any(axis=2)
    return found
