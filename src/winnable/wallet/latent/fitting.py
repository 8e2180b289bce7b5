"""From a checked sample to fitted equations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import stats

from winnable.arrays import Booleans, Floats, sampled_rows
from winnable.errors import InputError, quoted
from winnable.storable import require, storable
from winnable.wallet.latent import gram
from winnable.wallet.latent.basis import Basis
from winnable.wallet.latent.em import EMState, GaussianEM, RowEM, Step, Stopping, best_of_starts
from winnable.wallet.latent.least_squares import LeastSquares, ViewRegression, inference
from winnable.wallet.latent.sample import CrossProducts, Sample, sums_by_equation
from winnable.wallet.latent.structure import (
    Coverage,
    Options,
    Parameters,
    Structure,
    build_structure,
    random_start,
    regression_start,
)
from winnable.wallet.latent.terms import select_terms, usable_terms, with_constant, with_own_slopes
from winnable.wallet.latent.views import Roles

# With more patterns of missing views than this, a pass over the rows is cheaper than one over their cross-products.
_MOST_PATTERNS = 512
_SCREENING_ROWS = 5_000


@storable("LatentFit")
@dataclass(frozen=True, eq=False)
class LatentFit:
    """The fitted equations, on responses as they were given, and how the fit went."""

    roles: Roles
    basis: Basis
    parameters: Parameters
    terms: Booleans
    standard_errors: Floats
    least_squares: LeastSquares | None
    rows: int
    log_likelihood: float
    trace: Floats
    converged: bool
    assumed_split: float | None
    collapsed: tuple[int, ...]
    notes: tuple[str, ...]

    def __post_init__(self) -> None:
        shape = (len(self.roles.families), len(self.basis))
        require(self.parameters.families == self.roles.families, "its equations do not match its views")
        require(self.parameters.coef.shape == self.terms.shape == self.standard_errors.shape == shape, "terms differ")
        require(self.parameters.is_sound(), "a coefficient or a variance is not a usable number")

    @property
    def residual_df(self) -> int:
        return max(self.rows - int(self.terms.any(axis=0).sum()), 1)

    @property
    def widening(self) -> float:
        """What a variance is multiplied by to allow for the fitted coefficients: (n + p) / (n - p)."""
        return 2 * self.rows / self.residual_df - 1

    def coef_of(self, equation: int) -> pd.Series:
        """In the columns' own units. A term that was dropped has 0."""
        return self.basis.in_own_units(self.parameters.coef[equation], self.roles.predictors_of(equation))

    def stretched(self, factor: float) -> "LatentFit":
        """The same fit, for the Gaussian target factor * W."""
        errors = self.standard_errors.copy()
        errors[0] *= factor
        return replace(self, parameters=self.parameters.stretched(factor), standard_errors=errors)

    def coefficients(self, level: float = 0.95, target: str = "target") -> pd.DataFrame:
        """A row a fitted slope, in its column's own units. Only Gaussian models have standard errors."""
        named = [self.basis.columns_of(self.roles.predictors_of(equation)) for equation in range(len(self.terms))]
        equations, columns = np.nonzero(self.terms & named)
        estimate, error = (
            (values / self.basis.scale)[equations, columns] for values in (self.parameters.coef, self.standard_errors)
        )
        table = inference(estimate, error, self.residual_df, level)
        table.insert(0, "term", [self.basis.names[column] for column in columns])
        table.insert(0, "equation", [(target, *self.roles.responses)[equation] for equation in equations])
        return table


Fitter = Callable[[Roles, Options], LatentFit]


def fitter_for(sample: Sample, roles: Roles) -> Fitter:
    """Fits the sample under any loadings and options. A Gaussian model's rows are read here, once for all its fits."""
    if set(roles.families) == {"gaussian"} and len(pd.unique(sample.patterns())) <= _MOST_PATTERNS:
        return partial(fit_cross_products, CrossProducts.of(sample), sample.basis, sample.centers)
    return partial(fit_rows, sample)


def fit_rows(sample: Sample, roles: Roles, options: Options) -> LatentFit:
    patterns = sample.patterns()
    sums, target = sums_by_equation(sample), len(sample.basis)
    overlapping = int(np.sum(np.bitwise_count(patterns >> 1) > 1))
    coverage = Coverage(int(np.sum(patterns & 1)), overlapping, sums[0, target, target])
    problem = _Problem(sample.basis, roles, sums, coverage, options)
    screen = None
    rarest = min(coverage.known or sample.n_rows, *sums[1:, 0, 0])
    if sample.n_rows > 2 * _SCREENING_ROWS and rarest > sample.n_rows / 10:
        screen = RowEM(sample.take(sampled_rows(sample.n_rows, _SCREENING_ROWS, options.seed)), problem.structure).step
    found = problem.run_em(RowEM(sample, problem.structure).step, Stopping(1e-6, options.max_iter, 1e-8), screen)
    return problem.finish(found, sample.centers, np.full(problem.structure.free.shape, np.nan))


def fit_cross_products(
    products: CrossProducts, basis: Basis, centers: Floats, roles: Roles, options: Options
) -> LatentFit:
    """Fit a Gaussian model from sums alone, which may have been added up over many parts of a table."""
    n_equations = len(roles.families)
    has, sums = products.stacked(n_equations)
    counts, known_squares = sums[:, 0, 0], sums[:, len(basis), len(basis)].sum()
    coverage = Coverage(int(counts @ has[:, 0]), int(counts @ (has[:, 1:].sum(axis=1) > 1)), known_squares)
    problem = _Problem(basis, roles, products.by_equation(n_equations), coverage, options)
    engine, structure = GaussianEM(products, problem.structure), problem.structure
    is_regression = n_equations == 2 and not coverage.known
    if is_regression and options.solver == "auto":
        packed = structure.pack(problem.start)
        found = EMState(packed, [engine.step(packed)[0]], converged=True)
    else:
        found = problem.run_em(engine.step, Stopping(1e3 * problem.rounding, options.max_iter, 10 * problem.rounding))
    errors = np.full(structure.free.shape, np.nan)
    if options.standard_errors:
        errors = engine.standard_errors(structure.unpack(found.packed))
    fit = problem.finish(found, centers, errors)
    if not is_regression:
        return fit
    regression = LeastSquares.of(basis, problem.sums[1], structure.free[0] | structure.free[1], float(centers[1]))
    unbiased = fit.standard_errors * np.sqrt(regression.rows / regression.residual_df)
    return replace(fit, least_squares=regression, standard_errors=unbiased)


class _Problem:
    """What both ways of fitting share, before and after the iterations."""

    def __init__(self, basis: Basis, roles: Roles, sums: Floats, coverage: Coverage, options: Options) -> None:
        self.basis, self.roles, self.sums, self.coverage, self.options = basis, roles, sums, coverage, options
        terms, self.notes = usable_terms(basis, roles, sums)
        if options.select is not None:
            terms = self._selected(terms, options.select)
        regressions = [
            ViewRegression.of(basis, sums[view], terms[0] | terms[view], view, response)
            for view, response in enumerate(roles.responses, start=1)
        ]
        # Noise is found as a difference of sums, so the closer the fit, the fewer digits it has.
        squares = np.diagonal(sums[0])[len(basis) + 1 :] / sums[1:, 0, 0]
        self.rounding = 1e-14 * max(1.0, *(squares / [100 * regression.variance for regression in regressions]))
        if options.own_slopes:
            terms = with_own_slopes(basis, roles.reference, sums, terms)
        terms[:, 0] = basis.has_intercept
        self.structure = build_structure(roles, terms, regressions, coverage, options)
        self.start = regression_start(self.structure, regressions, sums[0, : len(basis), : len(basis)])

    def _selected(self, usable: Booleans, method: str) -> Booleans:
        if set(self.roles.families) != {"gaussian"}:
            raise InputError("select works by least squares, so every family must be 'gaussian'. Use select=None.")
        chosen = select_terms(method, self.basis, self.sums, usable)
        if left_out := self.basis.features_of(np.flatnonzero(usable.any(axis=0) & ~chosen.any(axis=0))):
            self.notes.append(
                f"Selection ({method}) left out {quoted(left_out, most=30)}. Standard errors do not allow for it."
            )
        return chosen

    def run_em(self, step: Step, stopping: Stopping, screen: Step | None = None) -> EMState:
        rng = np.random.default_rng(self.options.seed)
        starts = [random_start(self.structure, self.start, rng) for _ in range(self.options.n_starts)]
        if self.options.solver == "auto":
            flat = replace(self.start, coef=self.start.coef * (np.arange(len(self.start.coef)) > 0)[:, None])
            starts = [self.start, flat, *starts][: len(starts)]
        return best_of_starts(step, [self.structure.pack(start) for start in starts], stopping, screen)

    def finish(self, found: EMState, centers: Floats, standard_errors: Floats) -> LatentFit:
        structure = self.structure
        parameters = structure.unpack(found.packed)
        collapsed = structure.collapsed(parameters)
        notes = [*self.notes, *self._warnings(found, collapsed)]
        return LatentFit(
            self.roles,
            self.basis,
            _uncentered(parameters, structure, self.basis, centers, self.coverage),
            structure.free,
            standard_errors,
            least_squares=None,
            rows=int(self.sums[0, 0, 0]),
            log_likelihood=found.trace[-1] + structure.penalty(parameters),
            trace=np.array(found.trace),
            converged=found.converged,
            assumed_split=structure.split,
            collapsed=tuple(collapsed),
            notes=tuple(notes),
        )

    def _warnings(self, found: EMState, collapsed: Sequence[int]) -> list[str]:
        responses, doubts = self.roles.responses, []
        if not found.converged:
            doubts.append(
                f"EM had not converged after {len(found.trace) - 1:,} iterations, so the estimates may still move. "
                "The views may say too little about the target.[[ Raise max_iter, or add a view.|]]"
            )
        if 0 in collapsed:
            doubts.append(
                f"The target's variance collapsed to zero: beyond the predictors, {quoted(responses)} have nothing in "
                "common. A loading may be wrongly fixed, or their noise may pull in opposite directions."
            )
        if noiseless := [responses[view - 1] for view in collapsed if view]:
            doubts.append(
                f"The noise variance of {quoted(noiseless)} collapsed to zero. It may share its noise with another "
                "view, as a total does with its parts, or a loading may be wrongly fixed. Use separate views."
            )
        if self._loading_is_unidentified():
            doubts.append(
                f"With two views, only the direct predictors can tell the loading of {responses[-1]!r} from the "
                "target's variance, and they explain almost nothing. Fix it with View(loading=), or add a third view."
            )
        return doubts

    def _loading_is_unidentified(self) -> bool:
        structure, sums = self.structure, self.sums[self.structure.reference]
        exposed = structure.is_gaussian[0] and len(self.roles.views) == 2 and structure.free_loading.any()
        if not exposed or self.coverage.known or self.options.loading_spread is not None:
            return False
        indirect, response = structure.free[structure.reference], len(self.basis) + structure.reference
        without, full = (
            gram.regress(sums, with_constant(self.basis, terms), response)[1]
            for terms in (indirect, indirect | structure.free[0])
        )
        return bool(sums[0, 0] * np.log(without / full) < stats.chi2.isf(0.001, max(structure.free[0].sum(), 1)))


def _uncentered(
    parameters: Parameters, structure: Structure, basis: Basis, centers: Floats, coverage: Coverage
) -> Parameters:
    """Put the centres back. Without known targets, the reference view is assumed to have no intercept of its own."""
    coef = parameters.coef.copy()
    coef[1:, 0] += centers[1:]
    shift = centers[0]
    if structure.is_gaussian[0] and basis.has_intercept and not coverage.known:
        shift = coef[structure.reference] @ basis.origin / parameters.loading[structure.reference]
    return replace(parameters, coef=coef).shifted(float(shift))
