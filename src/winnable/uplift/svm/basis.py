"""The SVM's feature space: the design matrix, or the Nystroem map of an RBF kernel (Williams and Seeger, 2001)."""

from dataclasses import dataclass, replace

import numpy as np

from winnable.arrays import Floats
from winnable.data.design import Design
from winnable.data.schema import Features, Schema
from winnable.errors import InputError
from winnable.limits import MAX_SVM_TERMS
from winnable.storable import require, storable
from winnable.threads import map_in_threads, row_blocks

# Uplift is faint beside the noise in an outcome. With the kernel this small, C1 = 1 smooths about enough.
KERNEL_HEIGHT = 0.03
# A landmark is a mean of several rows, so that a saved model holds nobody's own values.
ROWS_PER_LANDMARK = 5
_FEWEST_ROWS_AVERAGED = 3

# Not a power of two, at which the columns of a block would compete for the same cache lines.
_BLOCK_ROWS = 10_000
# This many rows give a column's mean to a third of a percent of its standard deviation.
_SCALING_SAMPLE = 100_000
# 16 MB. A larger matrix does not fit the cache, and each pass over it is bound by memory.
_MOST_FLOAT64_CELLS = 2_000_000
# A hundred rows for each of the default 200 landmarks.
_LANDMARK_SAMPLE = 20_000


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


@storable("SVMBasis")
@dataclass(frozen=True)
class SVMBasis:
    design: Design
    kernel_map: NystroemMap | None = None

    @classmethod
    def learn(cls, features: Features, weight: Floats | None, *, standardize: bool) -> "SVMBasis":
        """Columns are centred either way: the thresholds absorb it, and the solver is the steadier."""
        # Means and scales only shape the penalty, which is slight beside this many rows.
        rows = slice(None, None, max(1, features.n_rows // _SCALING_SAMPLE))
        design = Design.learn(features.take(rows), None if weight is None else weight[rows])
        if len(design) > MAX_SVM_TERMS:
            raise InputError(
                f"The features make {len(design):,} columns once categories are spelled out, over the SVM's "
                f"limit of {MAX_SVM_TERMS:,}. Select fewer features, or use a forest."
            )
        return cls(design if standardize else Design(tuple(replace(term, scale=1.0) for term in design.terms)))

    def with_rbf(self, features: Features, n_components: int, gamma: float | None, seed: int) -> "SVMBasis":
        rows = np.random.default_rng(seed).choice(features.n_rows, min(features.n_rows, _LANDMARK_SAMPLE), False)
        sample = self.design.matrix(features.take(rows))
        return replace(self, kernel_map=NystroemMap.learn(sample, n_components, gamma))

    @property
    def width(self) -> int:
        return len(self.design) if self.kernel_map is None else self.kernel_map.width

    def matrix(self, features: Features, n_jobs: int | None) -> Floats:
        """Stored by row. A large one is float32: its columns are centred, so rounding is far below sampling error."""
        narrow = features.n_rows * self.width > _MOST_FLOAT64_CELLS
        matrix = np.empty((features.n_rows, self.width), dtype=np.float32 if narrow else np.float64)

        def fill(rows: slice) -> None:
            matrix[rows] = self._columns(features.take(rows))

        map_in_threads(fill, row_blocks(features.n_rows, _BLOCK_ROWS), n_jobs)
        return matrix

    def scores(self, features: Features, coefficients: Floats) -> Floats:
        """(rows, treatments), for coefficients that are (treatments, width)."""
        scores = np.empty((features.n_rows, len(coefficients)))
        for rows in row_blocks(features.n_rows, _BLOCK_ROWS):
            scores[rows] = self._columns(features.take(rows)) @ coefficients.T
        return scores

    def in_own_units(self, w: Floats) -> tuple[Floats, float]:
        """The same direction for `unscaled()`, and how much higher its scores are there."""
        if self.kernel_map is not None:
            return w, 0.0
        coefficients = w / np.array([term.scale for term in self.design.terms])
        return coefficients, float(coefficients @ [term.center for term in self.design.terms])

    def unscaled(self) -> "SVMBasis":
        if self.kernel_map is not None:
            return self
        return SVMBasis(Design(tuple(replace(term, center=0.0, scale=1.0) for term in self.design.terms)))

    def check(self, schema: Schema) -> None:
        self.design.check(schema)
        if self.kernel_map is not None:
            require(self.kernel_map.landmarks.shape[1] == len(self.design), "the kernel map fits other features")

    def _columns(self, features: Features) -> Floats:
        terms = self.design.matrix(features)
        return terms if self.kernel_map is None else self.kernel_map.transform(terms)
