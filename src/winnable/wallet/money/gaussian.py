"""The Gaussian method (Merugu, Rosset and Perlich): the log wallet is a latent target, and each log spend a view.

With z the row of the basis, a = coef[0].z, and r_k = log s_k - lam_k a - coef[k].z for each positive spend s_k:

    precision = 1 / var_w + sum lam_k^2 / d_k          surprise = (sum lam_k r_k / d_k) / precision
    m = a + kept surprise                              v = kept (1 - kept) var_w + kept^2 / precision + doubt
    wallet = max(exp(level + m + v / 2), spend)

kept is 1 - shared_noise: the part of what the views have in common that is wallet, and not our share of it.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr, ndtri

from winnable.arrays import Floats
from winnable.backend import Remote, whole
from winnable.data.frames import Table
from winnable.partitions.tables import Frames
from winnable.storable import require, storable
from winnable.threads import row_blocks, stop_if_abandoned
from winnable.wallet.latent.fitting import Fitter, LatentFit
from winnable.wallet.latent.partitioned import read_samples
from winnable.wallet.latent.posterior import NormalPosterior, read_block
from winnable.wallet.latent.sample import BLOCK_ROWS, Sample, absent
from winnable.wallet.latent.structure import IDENTIFYING_ROWS, Parameters
from winnable.wallet.latent.views import Roles
from winnable.wallet.money.anchors import Anchors, Level, Unscaled, level_from_order, level_from_share
from winnable.wallet.money.customers import CustomerParts, Customers, amounts, log_of_positive
from winnable.wallet.money.method import (
    Alternative,
    Assumption,
    Draft,
    Formula,
    Plan,
    compare,
    level_assumption,
    proportion_assumption,
)
from winnable.wallet.money.spend_equations import fit_equations, view_weights

# How far known wallets may pull the split from its assumed value: the standard deviation of a prior.
_SPLIT_SPREAD = 0.25


@dataclass(frozen=True, eq=False)
class LogWallets:
    """The posterior of each log wallet before its level is set. `prior` is what the direct predictors alone say."""

    prior: Floats
    mean: Floats
    variance: Floats

    @property
    def unscaled(self) -> Floats:
        return _exp(self.mean + self.variance / 2)

    def before_level(self, customers: Customers) -> Unscaled:
        return Unscaled(customers, self.unscaled, np.zeros(len(customers)), customers.spend)

    def wallets(self, customers: Customers, level: Level) -> Floats:
        """An index has no floor."""
        if level.anchor == "none":
            return np.exp(level.value) * self.unscaled
        return self.before_level(customers).wallets(level.value)

    def margin(self, level: Level, coverage: float, widening: float) -> Floats:
        return np.asarray(ndtri((1 + coverage) / 2) * np.sqrt(widening * self.variance + level.variance))


@storable("Split")
@dataclass(frozen=True, eq=False)
class Split(Formula):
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

    @property
    def direct_coef(self) -> Floats:
        return self.parameters.coef[0]

    @property
    def view_figures(self) -> dict[str, Floats]:
        loading, variance = self.parameters.loading[1:], self.parameters.variance
        precision = loading**2 / variance[1:]
        weight = (1 - self.shared_noise) * precision / (precision.sum() + 1 / variance[0])
        return {"loading": loading, "noise_variance": variance[1:], "weight": weight}

    def matches(self, latent: LatentFit) -> bool:
        return self.parameters.coef.shape == latent.terms.shape and self.parameters.families == latent.roles.families

    def before_level(self, customers: Customers) -> Unscaled:
        return self.log_wallets(customers.sample).before_level(customers)

    def wallets(self, customers: Customers, level: Level) -> Floats:
        return self.log_wallets(customers.sample).wallets(customers, level)

    def with_interval(self, customers: Customers, level: Level, coverage: float, widening: float) -> list[Floats]:
        """Where spend is above the median, the upper end is measured from spend, so the floor never closes the gap."""
        logs = self.log_wallets(customers.sample)
        median, factor = _exp(level.value + logs.mean), np.exp(logs.margin(level, coverage, widening))
        if level.anchor == "none":
            return [logs.wallets(customers, level), median / factor, median * factor]
        ends = np.fmax(median / factor, customers.spend), np.fmax(median, customers.spend) * factor
        return [logs.wallets(customers, level), *(np.where(customers.is_known(), customers.known, end) for end in ends)]


def log_spends(frame: Table, roles: Roles) -> list[Floats]:
    """A sample's responses. Known wallets are not among them: they act on the split and the level."""
    return [absent(len(frame)), *(log_of_positive(amounts(frame, name)) for name in roles.responses)]


def learn_gaussian(frames: Frames, plan: Plan) -> tuple["GaussianDraft", CustomerParts]:
    def draft(fitter: Fitter, some: Customers) -> GaussianDraft:
        found = fit_equations(fitter, plan.roles, plan.options, view_weights(some.sample.responses[1:], some.spend))
        split = Split(found.latent.parameters, max(plan.shared_noise, found.shared_noise), found.doubt)
        return GaussianDraft(plan, found.latent, found.notes, split)

    samples, fitter = read_samples(frames, plan.roles, log_spends, plan.splines, plan.log)
    customers = CustomerParts.of(frames, samples, plan.columns, len(plan.roles.predictors))
    return fitter.ask(draft, customers.rough_sample(plan.options.seed)), customers


@dataclass(frozen=True, eq=False)
class GaussianDraft(Draft[Split]):
    split: Split

    def anchored(self, customers: CustomerParts, known: Remote[Customers]) -> tuple[Split, Level]:
        split = known.ask(_measured_split, self.split)
        return split, _level(self.plan.anchors, split, customers, known)

    def assumptions(self, formula: Split, level: Level, customers: Customers, n_known: int) -> list[Assumption]:
        others = _Sensitivity(formula, level, self.plan.anchors, customers, self.latent.widening)
        return [
            level_assumption(self.plan.anchors, level, others.under_level),
            others.of_split(measured=n_known >= IDENTIFYING_ROWS),
            proportion_assumption(others.under_elasticity),
        ]


def _measured_split(known: Customers, split: Split) -> Split:
    """Enough known wallets show how much of a surprise in spend is wallet, and how far estimates really miss."""
    if len(known) < IDENTIFYING_ROWS:
        return split
    logs = split.log_wallets(known.sample)
    in_spend, in_wallet = (logs.mean - logs.prior) / split.wallet_part, np.log(known.known) - logs.prior
    (spread, together), (_, wallet_spread) = np.cov(in_spend, in_wallet)
    if spread <= 0:
        return split
    noise = max(wallet_spread - together**2 / spread, 0.0) / (len(known) - 2)
    pull = noise / _SPLIT_SPREAD**2
    part = (together + pull * split.wallet_part) / (spread + pull)
    split = split.with_wallet_part(float(np.clip(part, 0.02, 0.98 if split.has_one_view else 1.0)))
    logs = split.log_wallets(known.sample)
    beyond_model = np.var(np.log(known.known) - logs.mean, ddof=2) - logs.variance.mean()
    return replace(split, doubt=split.doubt + max(float(beyond_model), 0.0))


def _level(anchors: Anchors, split: Split, customers: CustomerParts, known: Remote[Customers]) -> Level:
    if anchors.average_share is not None:
        return level_from_share(anchors.average_share, customers.parts.map(split.before_level))
    if anchors.known_wallet is not None:
        return known.ask(_level_from_known, split)
    if (bound := anchors.upper_bound) is not None:
        ordered = customers.gather(Customers.can_be_ordered)
        return ordered.ask(lambda own: level_from_order(bound, own, split.before_level(own).unseen))
    total = customers.parts.map(lambda own: split.before_level(own).unseen.sum()).sum().get()
    value = -float(np.log(total / customers.n_rows))
    return Level("none", value, value, value)


def _level_from_known(known: Customers, split: Split) -> Level:
    logs = split.log_wallets(known.sample)
    gaps = np.log(known.known) - logs.mean
    # A few wallets cannot show their own scatter, so it is taken to be no less than the model's.
    variance = float(max(gaps.var(), logs.variance.mean()) / len(gaps))
    value, margin = float(gaps.mean()), 2 * variance**0.5
    return Level("known_wallets", value, value - margin, value + margin, variance)


class _Sensitivity:
    """Compares the wallets of some customers with those that other assumptions would give them."""

    def __init__(self, split: Split, level: Level, anchors: Anchors, customers: Customers, widening: float) -> None:
        self._split, self._level, self._anchors, self._customers = split, level, anchors, customers
        self._logs = split.log_wallets(customers.sample)
        self._wallets = self._logs.wallets(customers, level)
        self._margin = self._logs.margin(level, 0.95, widening)

    def of_split(self, *, measured: bool) -> Assumption:
        part = self._split.wallet_part
        source = "as the known wallets suggest" if measured else "which spend alone cannot check"
        if self._split.has_one_view:
            name, others = "variance split", [0.25, 0.5, 0.75]
            statement = f"{part:.0%} of the unexplained variation in spend is wallet, and the rest is our share"
        else:
            name, others = "shared noise", [0.5, 0.75, 1.0]
            statement = f"{part:.0%} of what the views have in common is wallet, and {1 - part:.0%} is our share"
        alternatives = [
            self._under(f"{other:.0%} is wallet", self._split.with_wallet_part(other))
            for other in others
            if abs(other - part) > 0.05
        ]
        return Assumption(name, f"{statement}, {source}.", tuple(alternatives))

    def under_level(self, setting: str, level: Level) -> Alternative:
        return self._compare(setting, self._logs, level)

    def under_elasticity(self, setting: str, power: float) -> Alternative:
        return self._under(setting, replace(self._split, parameters=self._split.parameters.stretched(1 / power)))

    def _under(self, setting: str, split: Split) -> Alternative:
        """Another split, with the level set again as the anchor would set it."""
        customers, level = self._customers, self._level
        logs, parts = split.log_wallets(customers.sample), CustomerParts.in_memory(customers)
        if level.anchor == "average_share":
            share = customers.share_of(self._wallets)
            return self._compare(setting, logs, level_from_share(share, whole(logs.before_level(customers))))
        known = parts.gather(Customers.is_known)
        after, before = (_level(self._anchors, one, parts, known).value for one in (split, self._split))
        return self._compare(setting, logs, replace(level, value=level.value + (after - before)))

    def _compare(self, setting: str, logs: LogWallets, level: Level) -> Alternative:
        customers, spread = self._customers, np.sqrt(logs.variance + level.variance)
        off = self._logs.mean + self._level.value - logs.mean - level.value
        covered = ndtr((off + self._margin) / spread) - ndtr((off - self._margin) / spread)
        spend = absent(len(customers)) if level.anchor == "none" else customers.spend
        return compare(setting, self._wallets, logs.wallets(customers, level), spend, covered)


def _exp(logs: Floats) -> Floats:
    # A predictor in the wrong units must not overflow. Such a wallet is absurd either way, and is warned of.
    return np.exp(np.clip(logs, -300, 300))
