"""A latent target model's parameters, and what is fixed about them before the fit starts."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from winnable.arrays import Booleans, Floats
from winnable.storable import require, storable
from winnable.wallet.families import FAMILIES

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
