"""An RBF kernel as a finite set of columns (Williams and Seeger, 2001)."""

from dataclasses import dataclass

import numpy as np

from winnable.arrays import Floats
from winnable.storage.registry import require, storable

# Uplift is faint beside the noise in an outcome. With the kernel this small, C1 = 1 smooths about enough.
KERNEL_HEIGHT = 0.03
ROWS_PER_LANDMARK = 5
_FEWEST_ROWS_AVERAGED = 3


@storable("NystroemMap")
@dataclass(frozen=True, eq=False)
class NystroemMap:
    """x becomes exp(-gamma |x - landmark|^2) @ whitening, whose inner products approximate the kernel."""

    landmarks: Floats
    gamma: float
    whitening: Floats

    def __post_init__(self) -> None:
        require(self.landmarks.ndim == self.whitening.ndim == 2, "the kernel map is malformed")
        require(len(self.landmarks) == len(self.whitening) and self.gamma > 0, "the kernel map is malformed")

    @classmethod
    def learn(cls, sample: Floats, n_components: int, gamma: float | None) -> "NystroemMap":
        """`sample` holds rows in random order. Landmarks are means of nearby rows, so no row is stored."""
        seeds = sample[: min(n_components, max(1, len(sample) // ROWS_PER_LANDMARK))]
        nearest = _squared_distances(sample, seeds).argmin(axis=1)
        cells = np.flatnonzero(np.bincount(nearest) >= _FEWEST_ROWS_AVERAGED)
        landmarks = np.array([sample[nearest == cell].mean(axis=0) for cell in cells])
        if gamma is None:
            gamma = 1 / (float(sample.var(axis=0).sum()) or 1.0)
        values, vectors = np.linalg.eigh(np.exp(-gamma * _squared_distances(landmarks, landmarks)))
        kept = values > 1e-8 * values[-1]
        return cls(landmarks, gamma, vectors[:, kept] * np.sqrt(KERNEL_HEIGHT / values[kept]))

    @property
    def width(self) -> int:
        return int(self.whitening.shape[1])

    def transform(self, matrix: Floats) -> Floats:
        return np.asarray(np.exp(-self.gamma * _squared_distances(matrix, self.landmarks)) @ self.whitening)


def _squared_distances(rows: Floats, landmarks: Floats) -> Floats:
    lengths = (rows**2).sum(axis=1)[:, None] + (landmarks**2).sum(axis=1)
    return np.asarray(np.maximum(lengths - 2 * rows @ landmarks.T, 0))
