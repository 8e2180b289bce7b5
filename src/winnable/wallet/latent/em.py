"""EM for the latent target model: its steps on cross-products or on rows, and their Anderson acceleration."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from winnable.arrays import Floats
from winnable.progress import task
from winnable.threads import stop_if_abandoned
from winnable.wallet.latent import gram
from winnable.wallet.latent.posterior import Evidence, posterior_of, read_block
from winnable.wallet.latent.sample import CrossProducts, Sample
from winnable.wallet.latent.structure import Parameters, Structure
from winnable.wallet.latent.views import FAMILIES, GAUSSIAN

# From packed parameters to the objective there, and the parameters after one EM step.
Step = Callable[[Floats], tuple[float, Floats]]

_SCREENING_TOLERANCE = 1e-3
_SCREENING_ITERATIONS = 50
_MEMORY = 9
_LONGEST_LEAP = 4.0
_HALVINGS = 12
# With more coefficients than this, a factorization at every step would cost more than reading the rows did.
_MOST_SOLVED_DIRECTLY = 300


@dataclass(frozen=True)
class Stopping:
    """EM has converged when a step moves no packed parameter by more than `tolerance`.

    `slack` is the relative error in the objective, so a smaller fall is no reason to refuse a step.
    """

    tolerance: float
    max_iter: int
    slack: float


@dataclass(frozen=True, eq=False)
class EMState:
    packed: Floats
    trace: list[float]
    converged: bool


def best_of_starts(step: Step, starts: Sequence[Floats], stopping: Stopping, screen: Step | None = None) -> EMState:
    """Climb most of the way from every start, then all the way from the best. `screen` is a cheaper `step`."""
    rough = Stopping(_SCREENING_TOLERANCE, min(_SCREENING_ITERATIONS, stopping.max_iter // 2), stopping.slack)
    with task("Fitting by EM", len(starts) + 1) as advance:
        runs = []
        for start in starts:
            runs.append(run_em(screen or step, start, rough))
            advance(1)
        # Rounded, so that the last digits of the sums cannot change which start is followed.
        best = max(runs, key=lambda found: round(found.trace[-1], 3))
        before = [] if screen else best.trace[:-1]
        rest = Stopping(stopping.tolerance, stopping.max_iter - len(before), stopping.slack)
        final = run_em(step, best.packed, rest)
        advance(1)
    return EMState(final.packed, before + final.trace, final.converged)


def run_em(step: Step, start: Floats, stopping: Stopping) -> EMState:
    """Leap to where the last few EM steps point, and fall back on a plain step if the objective is lower there."""
    point = start
    value, proposal = step(point)
    trace, reach = [value], _LONGEST_LEAP
    history: deque[tuple[Floats, Floats]] = deque(maxlen=_MEMORY)
    while (moved := np.abs(proposal - point).max(initial=0)) > stopping.tolerance and len(trace) <= stopping.max_iter:
        stop_if_abandoned()
        lowest = value - stopping.slack * (abs(value) + 1)
        history.append((proposal, proposal - point))
        landing = None
        if length := np.abs(leap := _leap(history)).max():
            landing = _land(step, proposal + leap * min(1, reach / length), lowest)
            length = min(length, reach)
            reach = min(max(reach, 2 * length), _LONGEST_LEAP) if landing else length / 4
        point, value, proposal = landing or _ascend(step, point, proposal, lowest)
        trace.append(value)
    return EMState(point, trace, bool(moved <= stopping.tolerance))


def _leap(history: Sequence[tuple[Floats, Floats]]) -> Floats:
    """From the last proposal to the mix of proposals whose steps most nearly cancel."""
    proposals, moves = (np.array(column) for column in zip(*history, strict=True))
    if len(history) == 1:
        return np.zeros_like(moves[0])
    leap = -np.linalg.lstsq(np.diff(moves, axis=0).T, moves[-1], rcond=1e-8)[0] @ np.diff(proposals, axis=0)
    # Where the steps are growing, they cancel at the saddle that EM is leaving, so go the other way.
    backwards = leap @ moves[-1] < 0 and np.linalg.norm(leap) > np.linalg.norm(moves[-1])
    return -leap if backwards else leap


def _ascend(step: Step, point: Floats, proposal: Floats, lowest: float) -> tuple[Floats, float, Floats]:
    """An M-step by Newton's method can overshoot, so go back towards `point` until the objective holds."""
    for _ in range(_HALVINGS):
        value, onward = step(proposal)
        if value >= lowest:
            return proposal, value, onward
        proposal = (point + proposal) / 2
    return proposal, *step(proposal)


def _land(step: Step, point: Floats, lowest: float) -> tuple[Floats, float, Floats] | None:
    """None if the objective is too low at `point`, or the numbers break down there."""
    try:
        with np.errstate(all="ignore"):
            value, onward = step(point)
    except np.linalg.LinAlgError:
        return None
    return (point, value, onward) if value >= lowest and np.isfinite(onward).all() else None


class GaussianEM:
    """EM for a Gaussian target with Gaussian views. It works on cross-products, so no step touches a row.

    Given the predictors, a row's responses are jointly normal with covariance var_w lam lam' + diag(d). A known target
    is one more response, with a loading of 1 and no noise.
    """

    def __init__(self, products: CrossProducts, structure: Structure) -> None:
        self.structure = structure
        self.n_equations, self.n_terms = structure.free.shape
        self.has, self.sums = products.stacked(self.n_equations)
        self.counts = self.sums[:, 0, 0]
        self.by_equation = products.by_equation(self.n_equations)
        self.columns = [np.flatnonzero(free) for free in structure.free]
        self._is_wide = structure.free.sum() > _MOST_SOLVED_DIRECTLY

    @cached_property
    def _inverses(self) -> list[Floats]:
        """Of each equation's cross-products, which no step changes."""
        own = (sums[np.ix_(columns, columns)] for sums, columns in zip(self.by_equation, self.columns, strict=True))
        return [gram.inverse(sums) if len(sums) else sums for sums in own]

    def _solve(self, equation: int, right: Floats) -> Floats:
        if self._is_wide:
            return self._inverses[equation] @ right
        columns = self.columns[equation]
        return gram.solve(self.by_equation[equation][np.ix_(columns, columns)], right)

    def step(self, packed: Floats) -> tuple[float, Floats]:
        """The penalized log likelihood, and the parameters after one step."""
        parameters = self.structure.unpack(packed)
        precision, log_determinant = self._precision(parameters)
        residual = self._residual(parameters)
        with_residual = self.sums @ residual
        squares = np.sum(precision * (residual.T @ with_residual))
        constant = self.counts @ (log_determinant + self.has.sum(axis=1) * np.log(2 * np.pi))
        improved = self._maximize(parameters, precision, residual)
        if self.n_equations > 2 or self.has[:, 0].any():
            # EM alone crawls where a variance is small or few targets are known (Liu and Rubin's ECME).
            improved = self._with_best_coefficients(improved)
        return float(-(constant + squares) / 2 - self.structure.penalty(parameters)), self.structure.pack(improved)

    def _precision(self, parameters: Parameters) -> tuple[Floats, Floats]:
        """For each pattern, the inverse covariance of its responses, padded with zeros, and its log determinant."""
        noise = np.r_[0.0, parameters.variance[1:]]
        covariance = parameters.variance[0] * np.outer(parameters.loading, parameters.loading) + np.diag(noise)
        both = self.has[:, :, None] & self.has[:, None, :]
        padded = np.where(both, covariance, np.eye(self.n_equations))
        return np.linalg.inv(padded) * both, np.linalg.slogdet(padded)[1]

    def _residual(self, parameters: Parameters) -> Floats:
        """A row of the sample's matrix times this is each response minus its mean."""
        mean = np.outer(parameters.loading, parameters.coef[0])
        mean[1:] += parameters.coef[1:]
        return np.vstack([-mean.T, np.eye(self.n_equations)])

    def _maximize(self, parameters: Parameters, precision: Floats, residual: Floats) -> Parameters:
        """The E-step fills in the target's cross-products, and the M-step is then a regression an equation."""
        gain = parameters.variance[0] * precision @ parameters.loading
        mean = gain @ residual.T
        mean[:, : self.n_terms] += parameters.coef[0]
        with_target = np.einsum("pij,pj->pi", self.sums, mean)
        uncertainty = self.counts * parameters.variance[0] * (1 - gain @ parameters.loading)
        target_squares = np.sum(with_target * mean, axis=1) + uncertainty

        coef, loading = np.zeros_like(parameters.coef), parameters.loading.copy()
        squares = np.empty(self.n_equations)
        target = self.n_terms
        for k, columns in enumerate(self.columns):
            rows = self.has[:, k] if k else slice(None)
            # The columns of the target and of this equation's response, which for the target are one.
            sums = self.by_equation[k][:, [target, target + k]]
            sums[:, 0] = with_target[rows].sum(axis=0)
            sums[target] = target_squares[rows].sum(), sums[target + k, 0]
            if k:
                loading[k], coef[k, columns], squares[k] = self._view_regression(k, sums, parameters.variance[k])
            else:
                coef[0, columns] = self._solve(0, sums[columns, 0])
                squares[0] = max(sums[target, 0] - coef[0, columns] @ sums[columns, 0], 0.0)
        variance = self.structure.variances(squares, self.by_equation[:, 0, 0])
        return Parameters(parameters.families, coef, loading, variance)

    def _view_regression(self, view: int, sums: Floats, variance: float) -> tuple[float, Floats, float]:
        """The loading, the coefficients and the squared noise, with the indirect predictors partialled out first."""
        structure, columns, pair = self.structure, self.columns[view], [self.n_terms, self.n_terms + view]
        slopes = self._solve(view, sums[columns])
        left = sums[pair] - sums[columns].T @ slopes
        loading = structure.fixed_loading[view]
        if structure.free_loading[view]:
            pull = structure.loading_precision[view] * variance
            loading = (left[0, 1] + pull * structure.loading_center[view]) / (left[0, 0] + pull)
        noise = np.array([-loading, 1.0])
        return float(loading), slopes @ noise, float(noise @ left @ noise)

    def _with_best_coefficients(self, parameters: Parameters) -> Parameters:
        """Generalized least squares: the exact maximum for these loadings and variances."""
        precision, _ = self._precision(parameters)
        directions = self._directions(parameters)
        with_residual = self.sums[:, : self.n_terms] @ self._residual(parameters)
        slope = ((with_residual @ precision).sum(axis=0) @ directions).T
        coef, free = parameters.coef.copy(), self.structure.free
        if self._is_wide:
            coef[free] += self._solve_iteratively(directions.T @ precision @ directions, slope[free])
        else:
            coef[free] += gram.solve(self._information(precision, directions), slope[free])
        return replace(parameters, coef=coef)

    def _solve_iteratively(self, weight: Floats, slope: Floats) -> Floats:
        """By conjugate gradients, preconditioned by each equation alone. Any step of them goes uphill."""
        free, terms = self.structure.free, slice(self.n_terms)
        size = np.einsum("p,pkk->k", self.counts, weight) / self.by_equation[:, 0, 0]

        def times_information(move: Floats) -> Floats:
            spread = np.zeros(free.shape)
            spread[free] = move
            return np.asarray((self.sums[:, terms, terms] @ spread.T @ weight).sum(axis=0).T[free])

        def precondition(residual: Floats) -> Floats:
            parts = np.split(residual, np.cumsum(free.sum(axis=1))[:-1])
            return np.concatenate([self._solve(k, part) / size[k] for k, part in enumerate(parts)])

        information, guess = (
            LinearOperator((len(slope),) * 2, one, dtype=float) for one in (times_information, precondition)
        )
        return np.asarray(cg(information, slope, rtol=1e-3, maxiter=20, M=guess)[0])

    def _directions(self, parameters: Parameters) -> Floats:
        """Column k is how the responses move with equation k's predictor."""
        directions = np.eye(self.n_equations)
        directions[:, 0] = parameters.loading
        return directions

    def _information(self, precision: Floats, directions: Floats) -> Floats:
        weight = directions.T @ precision @ directions
        return np.block(
            [
                [
                    np.tensordot(weight[:, i, j], self.sums[:, rows[:, None], columns], axes=1)
                    for j, columns in enumerate(self.columns)
                ]
                for i, rows in enumerate(self.columns)
            ]
        )

    def standard_errors(self, parameters: Parameters) -> Floats:
        """Of the coefficients, from Fisher's information, allowing for the fitted loadings and variances."""
        structure, terms = self.structure, slice(self.n_terms)
        precision, _ = self._precision(parameters)
        directions, views = self._directions(parameters), np.flatnonzero(structure.free_loading)
        # A loading moves its view's mean in proportion to the target's predictor.
        with_prior = self.sums[:, terms, terms] @ parameters.coef[0]
        crossed = np.einsum("pkv,pt->ktv", (directions.T @ precision)[:, :, views], with_prior)[structure.free]
        own = np.tensordot(with_prior @ parameters.coef[0], precision, axes=1)[np.ix_(views, views)]
        own += np.diag(structure.loading_precision[views])

        moved = np.einsum("pij,ajk->paik", precision, self._covariance_slopes(parameters))
        information = np.einsum("p,paij,pbji->ab", self.counts / 2, moved, moved, optimize=True)
        information[: len(views), : len(views)] += own
        crossed = np.pad(crossed, ((0, 0), (0, len(information) - len(views))))
        whole = np.block([[self._information(precision, directions), crossed], [crossed.T, information]])
        errors = np.full(structure.free.shape, np.nan)
        errors[structure.free] = np.sqrt(np.abs(np.diagonal(gram.solve(whole, np.eye(len(whole))))))[: len(crossed)]
        return errors

    def _covariance_slopes(self, parameters: Parameters) -> Floats:
        """How the responses' covariance moves with each free loading, then with each free log variance."""
        structure, loading, axes = self.structure, parameters.loading, np.eye(self.n_equations)
        by_loading = [np.outer(axis, loading) + np.outer(loading, axis) for axis in axes[structure.free_loading]]
        by_variance = [np.outer(axis, axis) for axis in (loading, *axes[1:])] * parameters.variance[:, None, None]
        if structure.split is not None:
            by_variance[0] += by_variance[structure.reference]
            by_variance = np.delete(by_variance, structure.reference, axis=0)
        return np.array([*(parameters.variance[0] * slope for slope in by_loading), *by_variance])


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
    """EM for any mix of families. A step is one pass over the rows, and its M-step is one Newton step an equation."""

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
