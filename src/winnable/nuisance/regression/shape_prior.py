"""How likely each look and size is, learned from all the features together (empirical Bayes).

Where few features matter the prior becomes sparse, and where many matter a little it becomes a ridge.
"""

import numpy as np

from winnable.arrays import Floats
from winnable.nuisance.regression.shapes import N_LOOKS, SIZES, Evidence

# Features imagined before any is seen: those that do nothing, those of each size, and those of each look.
_IMAGINED_IDLE = 3.0
_IMAGINED_SIZES = 0.4 * 0.75 ** np.arange(len(SIZES))
_IMAGINED_LOOKS = np.array([1.5, 0.75, 0.25, 1.0, 1.0, 0.5])
_ITERATIONS = 15
_IMPOSSIBLE = -1e30


class ShapePrior:
    """It remembers each part's latest evidence. Every fit has a prior of its own."""

    def __init__(self, n_parts: int, n_fits: int) -> None:
        self._log_factors = np.full((n_parts, n_fits, N_LOOKS, len(SIZES)), _IMPOSSIBLE)
        self._set(np.zeros((n_fits, N_LOOKS, len(SIZES))), n_parts=0)

    def posterior_mean(self, part: int, looks: dict[int, Evidence]) -> Floats:
        """The part's values as (fits, bins), averaged over all looks and sizes."""
        for look, evidence in looks.items():
            self._log_factors[part, :, look] = evidence.log_factor
        chances = self._chances(self._log_factors[part : part + 1])[0]
        return np.sum([(chances[:, None, look] @ evidence.mean)[:, 0] for look, evidence in looks.items()], axis=0)

    def learn(self) -> None:
        seen = self._log_factors[(self._log_factors > _IMPOSSIBLE).any(axis=(1, 2, 3))]
        for _ in range(_ITERATIONS):
            self._set(self._chances(seen).sum(axis=0), len(seen))

    def _set(self, counts: Floats, n_parts: int) -> None:
        sizes = counts.sum(axis=1) + _IMAGINED_SIZES
        self._size_odds = sizes / (n_parts - counts.sum(axis=(1, 2)) + _IMAGINED_IDLE)[:, None]
        self._looks = counts.sum(axis=2) + _IMAGINED_LOOKS

    def _chances(self, log_factors: Floats) -> Floats:
        """As (parts, fits, looks, sizes). What they lack of 1 is the chance that the part does nothing."""
        looks = self._looks * (log_factors[..., 0] > _IMPOSSIBLE)
        looks /= looks.sum(axis=2, keepdims=True)
        largest = np.maximum(log_factors.max(axis=(2, 3), keepdims=True), 0.0)
        odds = np.exp(np.maximum(log_factors - largest, -100.0)) * looks[..., None] * self._size_odds[:, None]
        return np.asarray(odds / (odds.sum(axis=(2, 3), keepdims=True) + np.exp(-largest)))
