"""A customer's wallet, as a closed form of stored numbers.

With z the row of the basis, a = coef[0].z, and r_k = log s_k - lam_k a - coef[k].z for each positive spend s_k:

    precision = 1 / var_w + sum lam_k^2 / d_k          surprise = (sum lam_k r_k / d_k) / precision
    m = a + kept surprise                              v = kept (1 - kept) var_w + kept^2 / precision + doubt
    wallet = max(exp(level + m + v / 2), spend)

kept is 1 - shared_noise: the part of what the views have in common that is wallet, and not our share of it.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from winnable.arrays import Booleans, Floats
from winnable.storable import require, storable
from winnable.threads import row_blocks, stop_if_abandoned
from winnable.wallet.level import Level
from winnable.wallet.posterior import NormalPosterior, read_block
from winnable.wallet.sample import BLOCK_ROWS, Sample
from winnable.wallet.structure import Parameters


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
