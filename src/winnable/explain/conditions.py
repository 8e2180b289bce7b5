"""The simple conditions from which profiles and policy rules are chosen. Each is a set of one feature's bins."""

import numpy as np

from winnable.arrays import Booleans, Floats
from winnable.engine.binning import MAX_BINS, MISSING_BIN, Binned

# A number is cut at up to 32 quantiles, which is as fine as a rule for people needs to be.
COARSE_BINS = 34
_MOST_CATEGORY_CUTS = 32


def candidate_conditions(binned: Binned, feature: int, weight: Floats, targets: Floats) -> Booleans:
    """As (conditions, bins): thresholds with missing values on either side, or categories by a target's mean."""
    bins, everything = binned.X_binned[:, feature], np.arange(MAX_BINS)
    sizes = np.bincount(bins, weight, MAX_BINS)
    occupied = np.flatnonzero(sizes)
    if not binned.binner.is_category[feature]:
        below = everything <= occupied[:-1, None]
        return np.vstack([below, below[1:] & (everything != MISSING_BIN)]) if sizes[MISSING_BIN] else below
    conditions = []
    cuts = np.unique(np.linspace(0, len(occupied) - 1, _MOST_CATEGORY_CUTS + 1).astype(int))[:-1]
    for target in targets.T:
        rank = np.full(MAX_BINS, -1)
        rank[occupied[np.argsort(np.bincount(bins, weight * target)[occupied] / sizes[occupied])]] = range(
            len(occupied)
        )
        chosen = (rank >= 0) & (rank <= cuts[:, None])
        # As in a tree, a category that was never seen goes with the larger side.
        conditions.append(chosen | ((rank < 0) & (chosen @ sizes > sizes.sum() / 2)[:, None]))
    return np.unique(np.vstack(conditions), axis=0)


def explained_by_bins(binned: Binned, weight: Floats, targets: Floats) -> Floats:
    """For each feature, how much of the targets' sum of squares its bins account for, beyond what chance would."""
    centred = targets - np.average(targets, axis=0, weights=weight)
    by_chance = np.sum(weight**2 @ centred**2) / weight.sum()
    explained = np.zeros(len(binned.binner))
    for feature, bins in enumerate(binned.X_binned.T):
        sizes = np.bincount(bins, weight)
        squares = sum(np.bincount(bins, weight * target) ** 2 for target in centred.T)
        explained[feature] = np.sum(np.asarray(squares)[sizes > 0] / sizes[sizes > 0] - by_chance)
    return explained
