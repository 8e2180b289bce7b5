"""A customer's wallet, as a closed form of stored numbers.

With z the row of the basis, a = coef[0].z, and r_k = log s_k - lam_k a - coef[k].z for each positive spend s_k:

    precision = 1 / var_w + sum lam_k^2 / d_k          surprise = (sum lam_k r_k / d_k) / precision
    m = a + kept surprise                              v = kept (1 - kept) var_w + kept^2 / precision + doubt
    wallet = max(exp(level + m + v / 2), spend)

kept is 1 - shared_noise: the part of what the views have in common that is wallet, and not our share of it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import nnls
from scipy.special import chdtrc, ndtri

from winnable.arrays import Booleans, Floats
from winnable.errors import quoted
from winnable.storable import require, storable
from winnable.threads import row_blocks, stop_if_abandoned
from winnable.wallet.latent.fitting import Fitter, LatentFit
from winnable.wallet.latent.posterior import NormalPosterior, read_block
from winnable.wallet.latent.sample import BLOCK_ROWS, Sample
from winnable.wallet.latent.structure import IDENTIFYING_ROWS, Options, Parameters
from winnable.wallet.latent.views import Roles
from winnable.wallet.money.columns import log_of_positive
from winnable.wallet.money.level import Level


@dataclass(frozen=True, eq=False)
class Customers:
    """The sample's responses are logs of spend. The other arrays are money, with NaN where a row has none."""

    sample: Sample
    spend: Floats
    known: Floats
    bound: Floats

    def take(self, rows: np.ndarray | slice) -> "Customers":
        return Customers(self.sample.take(rows), self.spend[rows], self.known[rows], self.bound[rows])

    def is_known(self) -> Booleans:
        return ~np.isnan(self.known)

    def can_be_ordered(self) -> Booleans:
        """Whether any wallet could lie between spend and the upper bound."""
        return (self.spend > 0) & (self.bound >= self.spend)


@dataclass(frozen=True, eq=False)
class LogWallets:
    """The posterior of each log wallet before its level is set. `prior` is what the direct predictors alone say."""

    prior: Floats
    mean: Floats
    variance: Floats

    @property
    def unscaled(self) -> Floats:
        return _exp(self.mean + self.variance / 2)


@storable("Split")
@dataclass(frozen=True, eq=False)
class Split:
    """The equations, and how much of the views' common variation is taken to be noise that they share.

    `doubt` is added to every posterior variance, where the views or the known wallets contradict the equations.
    """

    parameters: Parameters
    shared_noise: float = 0.0
    doubt: float = 0.0

    def __post_init__(self) -> None:
        require(self.parameters.is_sound() and 0 <= self.shared_noise < 1 and self.doubt >= 0, "a variance is unsound")

    @property
    def has_one_view(self) -> bool:
        return len(self.parameters.families) == 2

    @property
    def wallet_part(self) -> float:
        """The share of the variation, which the data cannot divide, that goes to the wallet."""
        variance = self.parameters.variance
        return float(variance[0] / variance.sum()) if self.has_one_view else 1 - self.shared_noise

    def with_wallet_part(self, part: float) -> "Split":
        if not self.has_one_view:
            return replace(self, shared_noise=1 - part)
        variance = self.parameters.variance.sum() * np.array([part, 1 - part])
        return replace(self, parameters=replace(self.parameters, variance=variance))

    def log_wallets(self, sample: Sample) -> LogWallets:
        sample = replace(sample, centers=np.zeros_like(sample.centers))
        common, kept = self.parameters.variance[0], 1 - self.shared_noise
        priors, means, variances = np.empty((3, sample.n_rows))
        for rows in row_blocks(sample.n_rows, BLOCK_ROWS):
            stop_if_abandoned()
            prior, _, views = read_block(self.parameters, sample.take(rows).matrix())
            posterior = NormalPosterior(prior, common, views)
            priors[rows], means[rows] = prior, prior + kept * (posterior.mean - prior)
            variances[rows] = kept * (1 - kept) * common + kept**2 * posterior.variance + self.doubt
        return LogWallets(priors, means, variances)


def wallets(logs: LogWallets, level: Level, customers: Customers) -> Floats:
    """The expected wallet, or a known one. With no anchor it is an index, which has no floor."""
    scaled = np.exp(level.value) * logs.unscaled
    if level.anchor == "none":
        return scaled
    return np.fmax(np.where(np.isnan(customers.known), scaled, customers.known), customers.spend)


def log_margin(logs: LogWallets, level: Level, coverage: float, widening: float) -> Floats:
    return np.asarray(ndtri((1 + coverage) / 2) * np.sqrt(widening * logs.variance + level.variance))


def wallet_interval(
    logs: LogWallets, level: Level, customers: Customers, coverage: float, widening: float
) -> tuple[Floats, Floats]:
    """Where spend is above the median, the upper end is measured from spend, so that the floor never closes the gap."""
    median = _exp(level.value + logs.mean)
    factor = np.exp(log_margin(logs, level, coverage, widening))
    if level.anchor == "none":
        return median / factor, median * factor
    ends = np.fmax(median / factor, customers.spend), np.fmax(median, customers.spend) * factor
    lower, upper = (np.where(np.isnan(customers.known), end, customers.known) for end in ends)
    return lower, upper


def _exp(logs: Floats) -> Floats:
    # A predictor in the wrong units must not overflow. Such a wallet is absurd either way, and is warned of.
    return np.exp(np.clip(logs, -300, 300))


# Spend of one kind grows roughly in proportion to the wallet. This prior matters only where the data say little.
LOADING_SPREAD = 0.25
_MIX_LEVEL = 0.001


@dataclass(frozen=True, eq=False)
class SpendEquations:
    """A fit, with the least shared noise and the added posterior variance that its faults call for."""

    latent: LatentFit
    shared_noise: float = 0.0
    doubt: float = 0.0
    notes: tuple[str, ...] = ()


def view_weights(logs: Sequence[Floats], total: Floats) -> Floats:
    """How the log of total spend is made up of the views' logs, as weights that add up to 1."""
    table = np.column_stack([*logs, log_of_positive(total)])
    table = table[~np.isnan(table).any(axis=1)]
    weights = np.zeros(len(logs))
    if len(table) >= IDENTIFYING_ROWS:
        table -= table.mean(axis=0)
        weights = nnls(table[:, :-1], table[:, -1])[0]
    return weights / weights.sum() if weights.sum() > 0 else np.full(len(logs), 1 / len(logs))


def fit_equations(fit: Fitter, roles: Roles, options: Options, weights: Floats) -> SpendEquations:
    """`weights` make up total spend from the views. The wallet is scaled to be in proportion to that total."""
    if len(roles.views) == 1:
        return SpendEquations(fit(roles, options))
    main, split = int(np.argmax(weights)), options.variance_split
    options = replace(options, loading_spread=LOADING_SPREAD)
    latent, options, changes_mix = _simplest_adequate(fit, _with_unit_loadings(roles, [main]), options)
    notes = []
    if changes_mix:
        own = "Each view was given its own slopes, and the" if options.own_slopes else "The"
        notes.append(
            f"The direct predictors move {quoted(roles.responses)} in different ways, so they change the mix of spend "
            f"as well as the wallet. {own} intervals are no narrower than one view's. They may still be too narrow."
        )
    if 0 in latent.collapsed:
        latent = fit(latent.roles, replace(options, assume_split=True))
        notes.append(
            f"The wallet's variance collapsed: beyond the predictors, {quoted(roles.responses)} share nothing."
        )
    if latent.assumed_split is not None:
        notes.append(
            f"The views cannot identify the wallet's variance, so it is assumed to be {split:.0%} of the unexplained "
            f"variance of {roles.responses[main]!r}."
        )
    if latent.collapsed:
        notes.append(f"After that collapse, only {split:.0%} of what the views have in common is taken as wallet.")
    loadings = latent.parameters.loading[1:]
    if opposed := [name for name, loading in zip(roles.responses, loadings, strict=True) if loading <= 0]:
        notes.append(f"{quoted(opposed)} falls as the other spend rises. Check that it is spend of the same wallet.")
    else:
        latent = _following_the_total(latent, weights)
    doubt = _short_of_one_view(latent, split) if changes_mix else 0.0
    return SpendEquations(latent, 1 - split if latent.collapsed else 0.0, doubt, tuple(notes))


def _with_unit_loadings(roles: Roles, fixed: Sequence[int]) -> Roles:
    views = (replace(view, loading=1.0 if at in fixed else None) for at, view in enumerate(roles.views))
    return replace(roles, views=tuple(views))


def _simplest_adequate(fit: Fitter, roles: Roles, options: Options) -> tuple[LatentFit, Options, bool]:
    """By BIC: equal loadings, fitted loadings, or each view with its own direct slopes.

    Unless allowed for, slopes that differ between views are taken for noise, and distort loadings and variances.
    The flag says that they do differ, which a test can show on far fewer rows than BIC needs to pay for them all.
    """
    loose, free = replace(options, own_slopes=True), fit(roles, options)
    if len(roles.views) > 2:
        candidates = [(free, options), (fit(roles, loose), loose)]
    else:
        # Two views have only the direct slopes to tell a loading by, and weak slopes let it drift until a variance
        # collapses. So it is 1 unless the data clearly say otherwise.
        equal = _with_unit_loadings(roles, [0, 1])
        candidates = [(fit(equal, options), options), (fit(equal, loose), loose)]
        candidates += [] if free.collapsed else [(free, options)]
    latent, options = min(candidates, key=lambda candidate: _bic(candidate[0]))
    shared = max((one for one, used in candidates if not used.own_slopes), key=lambda one: one.log_likelihood)
    return latent, options, options.own_slopes or _fits_better(candidates[1][0], shared)


def _fits_better(larger: LatentFit, smaller: LatentFit) -> bool:
    """The likelihood ratio test, with Bartlett's factor for few rows."""
    added = _n_parameters(larger) - _n_parameters(smaller)
    ratio = 2 * (larger.log_likelihood - smaller.log_likelihood) * larger.residual_df / larger.rows
    return added > 0 and bool(chdtrc(added, max(ratio, 0.0)) < _MIX_LEVEL)


def _n_parameters(latent: LatentFit) -> int:
    return int(latent.terms.sum()) + sum(view.loading is None for view in latent.roles.views)


def _bic(latent: LatentFit) -> float:
    return float(_n_parameters(latent) * np.log(latent.rows) - 2 * latent.log_likelihood)


def _following_the_total(latent: LatentFit, weights: Floats) -> LatentFit:
    """The same model of the views, with the wallet that total spend is in proportion to."""
    latent = latent.stretched(float(weights @ latent.parameters.loading[1:]))
    coef = latent.parameters.coef.copy()
    through_mix = weights @ coef[1:] * latent.terms[0]
    coef[0] += through_mix
    coef[1:] -= np.outer(latent.parameters.loading[1:], through_mix)
    return replace(latent, parameters=replace(latent.parameters, coef=coef))


def _short_of_one_view(latent: LatentFit, split: float) -> float:
    """How far the posterior variance under every view falls short of that which the main view alone would give."""
    loading, variance, main = latent.parameters.loading, latent.parameters.variance, latent.roles.reference
    alone = split * (1 - split) * (variance[0] + variance[main] / loading[main] ** 2)
    return max(float(alone - 1 / np.sum(loading**2 / variance)), 0.0)
