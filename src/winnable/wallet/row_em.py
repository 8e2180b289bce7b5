"""EM for any mix of families. A step is one pass over the rows, and its M-step is one Newton step an equation."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from winnable.arrays import Floats
from winnable.wallet import gram
from winnable.wallet.families import FAMILIES, GAUSSIAN
from winnable.wallet.posterior import Evidence, posterior_of, read_block
from winnable.wallet.sample import Sample
from winnable.wallet.structure import Parameters, Structure

# Up to this size the blocks are kept between steps. Past it they are built again, so memory stays flat.
_KEPT_BYTES = 256 * 1024**2
_BLOCK_ROWS = 2_048
_SMALLEST_LOADING = 1e-3


@dataclass
class _Sums:
    """One equation's expected slope and curvature, in its free coefficients and then its loading."""

    columns: np.ndarray
    slope: Floats
    curvature: Floats
    rows: float = 0.0
    squares: float = 0.0

    @classmethod
    def empty(cls, free: np.ndarray) -> "_Sums":
        size = free.sum() + 1
        return cls(np.flatnonzero(free), np.zeros(size), np.zeros((size, size)))

    def add(self, matrix: Floats, nodes: Floats, slope: Floats, curvature: Floats) -> None:
        """`slope` and `curvature` are in the linear predictor, at each node, and already weighted."""
        terms, tilted = matrix[:, self.columns], curvature * nodes
        self.slope += np.r_[slope.sum(axis=0) @ terms, np.vdot(slope, nodes)]
        self.curvature[:-1, :-1] += (terms.T * curvature.sum(axis=0)) @ terms
        self.curvature[-1] += np.r_[tilted.sum(axis=0) @ terms, np.vdot(tilted, nodes)]
        self.curvature[:, -1] = self.curvature[-1]


class RowEM:
    def __init__(self, sample: Sample, structure: Structure) -> None:
        self.structure = structure
        self._sample = sample
        size = 8 * sample.n_rows * (len(sample.basis) + len(sample.responses))
        self._kept = list(self._build_blocks()) if size <= _KEPT_BYTES else None

    def _build_blocks(self) -> Iterable[Floats]:
        for matrix in self._sample.blocks(_BLOCK_ROWS):
            informative = ~np.isnan(matrix[:, len(self._sample.basis) :]).all(axis=1)
            yield np.asfortranarray(matrix[informative])

    def step(self, packed: Floats) -> tuple[float, Floats]:
        """The penalized log likelihood, and the parameters after one step."""
        parameters = self.structure.unpack(packed)
        sums = [_Sums.empty(free) for free in self.structure.free]
        likelihood = sum(_add_block(parameters, matrix, sums) for matrix in self._kept or self._build_blocks())
        coef, loading = parameters.coef.copy(), parameters.loading.copy()
        for equation, own in enumerate(sums):
            move = self._newton_step(parameters, equation, own)
            coef[equation, own.columns] += move[:-1]
            loading[equation] += move[-1]
        rows = np.array([max(own.rows, 1.0) for own in sums])
        variance = self.structure.variances(np.array([own.squares for own in sums]), rows)
        improved = Parameters(parameters.families, coef, loading, variance)
        return likelihood - self.structure.penalty(parameters), self.structure.pack(improved)

    def _newton_step(self, parameters: Parameters, equation: int, sums: _Sums) -> Floats:
        structure, loading = self.structure, parameters.loading[equation]
        pull = np.r_[structure.ridge[equation, sums.columns], structure.loading_precision[equation]]
        away = np.r_[parameters.coef[equation, sums.columns], loading - structure.loading_center[equation]]
        slope, curvature = sums.slope - pull * away, sums.curvature + np.diag(pull)
        loading_move = 0.0
        if structure.free_loading[equation]:
            loading_move = gram.solve(curvature, slope)[-1]
            if equation == structure.reference and FAMILIES[structure.families[0]].support:
                # The sign of this loading is all that tells a target of 1 from a target of 0.
                loading_move = max(loading_move, _SMALLEST_LOADING * structure.unit[equation] - loading)
        return np.r_[gram.solve(curvature[:-1, :-1], slope[:-1] - curvature[:-1, -1] * loading_move), loading_move]


def _add_block(parameters: Parameters, matrix: Floats, sums: list[_Sums]) -> float:
    """The E-step on one block. Returns its log likelihood."""
    prior, known, views = read_block(parameters, matrix)
    posterior = posterior_of(parameters, prior, views)
    target, is_known = FAMILIES[parameters.families[0]], ~np.isnan(known)
    nodes, likelihood = np.where(is_known, known, posterior.nodes), posterior.log_evidence
    if is_known.any():
        joint = target.log_density(nodes[0], prior, parameters.variance[0])
        likelihood = np.where(is_known, sum((view.log_density(nodes[0]) for view in views), joint), likelihood)
    # A Gaussian equation needs only the target's mean and variance, which two points carry.
    two_points = np.where(is_known, known, posterior.mean + np.sqrt(posterior.variance) * np.array([[-1.0], [1.0]]))

    points, weights = (two_points, 0.5) if target is GAUSSIAN else (nodes, posterior.weights)
    slope, curvature = target.derivatives(points, prior, parameters.variance[0])
    sums[0].add(matrix, points, weights * slope, weights * curvature)
    sums[0].rows += len(prior)
    sums[0].squares += float(np.sum(weights * (points - prior) ** 2))
    for view, own in zip(views, sums[1:], strict=True):
        _add_view(view, matrix, own, *((two_points, 0.5) if view.family is GAUSSIAN else (nodes, posterior.weights)))
    return float(likelihood.sum())


def _add_view(view: Evidence, matrix: Floats, sums: _Sums, nodes: Floats, weights: Floats | float) -> None:
    slope, curvature = view.derivatives(nodes)
    sums.add(matrix, nodes, weights * slope, weights * curvature)
    sums.rows += view.has.sum()
    if view.family is GAUSSIAN:
        sums.squares += float(np.sum(weights * slope**2)) * view.variance**2
