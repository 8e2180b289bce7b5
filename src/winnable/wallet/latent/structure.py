"""A latent target model's parameters, what the data can identify of them, and where EM starts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from winnable.arrays import Booleans, Floats
from winnable.parameters import check_number
from winnable.storable import require, storable
from winnable.wallet.latent.least_squares import ViewRegression
from winnable.wallet.latent.views import FAMILIES, Roles

# A variance stops at this share of its equation's residual variance. Below COLLAPSED it is reported.
VARIANCE_FLOOR = 1e-4
COLLAPSED = 0.01


@storable("Parameters")
@dataclass(frozen=True, eq=False)
class Parameters:
    """A row an equation. The target's predictor is coef[0].z, and view k's is loading[k] W + coef[k].z.

    z is a row of the basis. `variance` is 1 for a family that has none, and loading[0] is 1.
    """

    families: tuple[str, ...]
    coef: Floats
    loading: Floats
    variance: Floats

    def __post_init__(self) -> None:
        shape = (len(self.families),)
        require(set(self.families) <= set(FAMILIES), "an equation is of an unknown family")
        require(self.coef.shape[:-1] == self.loading.shape == self.variance.shape == shape, "its equations differ")

    def is_sound(self) -> bool:
        finite = all(np.isfinite(values).all() for values in (self.coef, self.loading, self.variance))
        return finite and bool((self.variance > 0).all())

    def shifted(self, amount: float) -> "Parameters":
        """The same model of the views, for the Gaussian target W + amount."""
        coef = self.coef.copy()
        coef[0, 0] += amount
        coef[1:, 0] -= amount * self.loading[1:]
        return replace(self, coef=coef)

    def stretched(self, factor: float) -> "Parameters":
        """The same model of the views, for the Gaussian target factor * W."""
        factors = np.r_[factor, np.ones(len(self.families) - 1)]
        loading = np.r_[1.0, self.loading[1:] / factor]
        return Parameters(self.families, self.coef * factors[:, None], loading, self.variance * factors**2)


@dataclass(frozen=True, eq=False)
class Structure:
    """The free parameters, their penalties, and a packing of them as one vector of numbers near 1."""

    families: tuple[str, ...]
    free: Booleans
    # NaN where a loading is fitted.
    fixed_loading: Floats
    # The view that sets the target's scale and sign.
    reference: int
    # The target's assumed share of the reference view's residual variance, where the data cannot tell.
    split: float | None
    # The typical size of each equation's noise.
    unit: Floats
    ridge: Floats
    loading_center: Floats
    loading_precision: Floats

    @cached_property
    def free_loading(self) -> Booleans:
        return np.isnan(self.fixed_loading)

    @cached_property
    def is_gaussian(self) -> Booleans:
        return np.array([family == "gaussian" for family in self.families])

    @cached_property
    def is_assumed(self) -> Booleans:
        """The variances that `split` ties together. Only their sum is fitted, so neither can collapse."""
        return np.isin(np.arange(len(self.families)), [] if self.split is None else [0, self.reference])

    @cached_property
    def _lowest_log_variance(self) -> Floats:
        return np.where(self.is_assumed, -50.0, np.log(VARIANCE_FLOOR))[self.is_gaussian]

    def pack(self, parameters: Parameters) -> Floats:
        coef = (parameters.coef / self.unit[:, None])[self.free]
        loading = (parameters.loading * self.unit[0] / self.unit)[self.free_loading]
        return np.concatenate([coef, loading, np.log(parameters.variance / self.unit**2)[self.is_gaussian]])

    def unpack(self, packed: Floats) -> Parameters:
        coefs, loadings, log_variances = np.split(packed, np.cumsum([self.free.sum(), self.free_loading.sum()]))
        coef, loading, variance = np.zeros(self.free.shape), self.fixed_loading.copy(), np.ones(len(self.unit))
        coef[self.free] = coefs
        loading[self.free_loading] = loadings * self.unit[self.free_loading] / self.unit[0]
        relative = np.exp(np.clip(log_variances, self._lowest_log_variance, 25))
        variance[self.is_gaussian] = relative * self.unit[self.is_gaussian] ** 2
        return Parameters(self.families, coef * self.unit[:, None], loading, variance)

    def penalty(self, parameters: Parameters) -> float:
        on_loadings = self.loading_precision @ (parameters.loading - self.loading_center) ** 2
        return float(np.sum(self.ridge * parameters.coef**2) + on_loadings) / 2

    def variances(self, squares: Floats, counts: Floats) -> Floats:
        """The most likely variances, given each equation's expected sum of squared noise and its rows."""
        variance = np.where(self.is_gaussian, np.maximum(squares / counts, VARIANCE_FLOOR * self.unit**2), 1.0)
        if self.split is not None:
            view = self.reference
            ratio = self.split / (1 - self.split) / self.fixed_loading[view] ** 2
            if self.is_gaussian[view]:
                noise = variance[view] = (squares[0] / ratio + squares[view]) / (counts[0] + counts[view])
            else:
                noise = FAMILIES[self.families[view]].noise_variance
            variance[0] = ratio * noise
        return variance

    def collapsed(self, parameters: Parameters) -> list[int]:
        """The equations whose fitted variance has all but vanished."""
        small = parameters.variance < COLLAPSED * self.unit**2
        return np.flatnonzero(small & self.is_gaussian & ~self.is_assumed).tolist()


# With fewer rows than this to tell them apart, a loading or a split of variance is assumed and not fitted.
IDENTIFYING_ROWS = 20
# One binary view says little about its loading, or about how common a binary target is. These precisions, per unit
# of ridge, hold the loading near 1 and the target's chance at the average row near a half.
_LOADING_PULL, _LEVEL_PULL = 4.0, 9.0


@dataclass(frozen=True)
class Options:
    """`loading_spread` is the standard deviation of a prior that holds Gaussian loadings near 1.

    With `own_slopes`, the direct predictors may also act on each view but the reference, other than through the target.
    """

    variance_split: float = 0.5
    assume_split: bool = False
    loading_spread: float | None = None
    own_slopes: bool = False
    standard_errors: bool = True
    ridge: float = 1.0
    select: str | None = None
    solver: str = "auto"
    n_starts: int = 4
    max_iter: int = 1_000
    seed: int = 0


def checked_split(split: float) -> float:
    """At 0 or 1 one variance would be zero, so those stand a rounding error inside."""
    return float(np.clip(check_number("[[variance_split|--variance-split]]", split, 0, 1), 1e-10, 1 - 1e-10))


@dataclass(frozen=True)
class Coverage:
    """The rows with a known target, those with more than one view, and the known targets' sum of squares."""

    known: int
    overlapping: int
    known_squares: float


def build_structure(
    roles: Roles, free: Booleans, regressions: Sequence[ViewRegression], coverage: Coverage, options: Options
) -> Structure:
    """`free` marks each equation's terms, with the constant wherever the model has intercepts."""
    is_gaussian = np.array([family == "gaussian" for family in roles.families])
    loading = np.array([1.0, *(np.nan if view.loading is None else view.loading for view in roles.views)])
    reference = roles.reference
    unit = np.where(is_gaussian, np.sqrt([1.0, *(regression.variance for regression in regressions)]), 1.0)
    free, split = free.copy(), None
    if is_gaussian[0]:
        if np.isnan(loading[reference]) and coverage.known < IDENTIFYING_ROWS:
            loading[reference] = 1.0
        if options.assume_split or max(coverage.known, coverage.overlapping) < IDENTIFYING_ROWS:
            split = options.variance_split
        free[0, 0] &= coverage.known > 0
        unit[0] = unit[reference] / abs(np.nan_to_num(loading[reference], nan=1.0))
        if np.isnan(loading[reference]) and coverage.known_squares > 0:
            explained = regressions[reference - 1]
            unit[0] = np.sqrt(
                coverage.known_squares / coverage.known * explained.variance / explained.response_variance
            )

    # Only equations without a least-squares solution can run off to infinity.
    penalized = ~is_gaussian
    penalized[0] |= not is_gaussian[1:].any()
    ridge = options.ridge * (free & penalized[:, None]) / unit[:, None] ** 2
    ridge[1:, 0] /= 100
    center, precision = np.zeros(len(unit)), np.where(is_gaussian, 0.0, options.ridge * unit[0] ** 2 / 4)
    if options.loading_spread is not None:
        center[is_gaussian], precision[is_gaussian] = 1.0, options.loading_spread**-2
    if roles.families == ("binary", "binary") and coverage.known < IDENTIFYING_ROWS:
        center[1], precision[1] = 1.0, options.ridge * _LOADING_PULL
        ridge[0, 0] *= _LEVEL_PULL
    precision[~np.isnan(loading)] = 0
    return Structure(roles.families, free, loading, reference, split, unit, ridge, center, precision)


def regression_start(structure: Structure, regressions: Sequence[ViewRegression], direct_sums: Floats) -> Parameters:
    """Read every equation off the views' own regressions. For one Gaussian view this is the maximum itself."""
    # A linear fit of a 0/1 response, divided by the response's variance, is close to its logistic fit.
    links = [
        1.0 if gaussian else 1 / regression.response_variance
        for gaussian, regression in zip(structure.is_gaussian[1:], regressions, strict=True)
    ]
    slopes = np.array(
        [np.zeros(structure.free.shape[1]), *(r.coef * k for r, k in zip(regressions, links, strict=True))]
    )
    slopes[~structure.is_gaussian, 0] = 0
    direct = slopes * structure.free[0]
    direct[:, 0] = 0
    agrees = direct @ direct_sums @ direct[structure.reference] >= 0
    guess = np.where(agrees, 1, -1) * structure.unit / structure.unit[0]
    loading = np.where(structure.free_loading, guess, structure.fixed_loading)
    coef = slopes * structure.free
    coef[0] = direct[structure.reference] / loading[structure.reference]
    coef[1:] -= np.outer(loading[1:], coef[0]) * structure.free[1:]
    variance = structure.unit**2 / 2
    if structure.split is not None:
        variance[[0, structure.reference]] *= 2 * np.array([structure.split, 1 - structure.split])
    if FAMILIES[structure.families[0]].support:
        # The logistic function's slope at its middle is 1/4, and the target is 1 about half the time.
        coef[0] *= 4
        coef[1:, 0] -= structure.free[1:, 0] * loading[1:] / 2
    return Parameters(structure.families, coef, loading, _tied(structure, variance))


def random_start(structure: Structure, around: Parameters, rng: np.random.Generator) -> Parameters:
    spread = 2 * structure.unit[:, None] / np.sqrt(structure.free.sum(axis=1, keepdims=True) + 1)
    coef = around.coef * rng.lognormal(0, 0.7) + structure.free * spread * rng.normal(size=around.coef.shape)
    loading = around.loading * np.where(structure.free_loading, rng.lognormal(0, 0.7, len(around.loading)), 1)
    variance = around.variance * rng.lognormal(0, 0.7, len(around.variance))
    return Parameters(structure.families, coef, loading, _tied(structure, variance))


def _tied(structure: Structure, variance: Floats) -> Floats:
    return structure.variances(variance, np.ones(len(variance)))
