"""The columns in which the planes lie: the design's terms, or their Nystroem map."""

from dataclasses import dataclass, replace

import numpy as np

from winnable.arrays import Floats
from winnable.data.design import Design
from winnable.data.schema import Features, Schema
from winnable.errors import InputError
from winnable.limits import MAX_SVM_TERMS
from winnable.storage.registry import require, storable
from winnable.threads import map_in_threads, row_blocks
from winnable.uplift.svm.nystroem import NystroemMap

# Not a power of two, at which the columns of a block would compete for the same cache lines.
_BLOCK_ROWS = 10_000
_SCALING_SAMPLE = 100_000
_MOST_FLOAT64_CELLS = 2_000_000
_LANDMARK_SAMPLE = 20_000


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
