"""From fitted equations to money: the scale, the split of variance, and the level."""

from dataclasses import dataclass, replace

import numpy as np

from winnable.errors import InputError
from winnable.wallet.latent.structure import IDENTIFYING_ROWS
from winnable.wallet.money.gaussian import Customers, LogWallets, Split
from winnable.wallet.money.level import Anchor, Level, best_ordering, level_for_total

# How far known wallets may pull the split from its assumed value: the standard deviation of a prior.
_SPLIT_SPREAD = 0.25
# An average share is seldom known to better than this factor.
SHARE_DOUBT = 1.25


def split_from_known_wallets(split: Split, customers: Customers) -> Split | None:
    """Known wallets show how much of a surprise in spend is wallet, and how far estimates really miss.

    None if there are too few of them.
    """
    known = customers.take(np.flatnonzero(customers.is_known()))
    if known.sample.n_rows < IDENTIFYING_ROWS:
        return None
    logs = split.log_wallets(known.sample)
    in_spend, in_wallet = (logs.mean - logs.prior) / split.wallet_part, np.log(known.known) - logs.prior
    (spread, together), (_, wallet_spread) = np.cov(in_spend, in_wallet)
    if spread <= 0:
        return None
    noise = max(wallet_spread - together**2 / spread, 0.0) / (known.sample.n_rows - 2)
    pull = noise / _SPLIT_SPREAD**2
    part = (together + pull * split.wallet_part) / (spread + pull)
    split = split.with_wallet_part(float(np.clip(part, 0.02, 0.98 if split.has_one_view else 1.0)))
    logs = split.log_wallets(known.sample)
    beyond_model = np.var(np.log(known.known) - logs.mean, ddof=2) - logs.variance.mean()
    return replace(split, doubt=split.doubt + max(float(beyond_model), 0.0))


@dataclass(frozen=True)
class Anchors:
    """What the user gave. The first that is there sets the level."""

    average_share: float | None
    known_wallet: str | None
    upper_bound: str | None

    @property
    def kind(self) -> Anchor:
        if self.average_share is not None:
            return "average_share"
        if self.known_wallet is not None:
            return "known_wallets"
        return "none" if self.upper_bound is None else "upper_bound"

    def level(self, logs: LogWallets, customers: Customers) -> Level:
        if self.average_share is not None:
            return _from_share(self.average_share, logs, customers)
        if self.known_wallet is not None:
            return _from_known(self.known_wallet, logs, customers)
        if self.upper_bound is not None:
            return _from_order(self.upper_bound, logs, customers)
        value = -float(np.log(logs.unscaled.mean()))
        return Level("none", value, value, value)


def _from_share(share: float, logs: LogWallets, customers: Customers) -> Level:
    has_spend, is_known = ~np.isnan(customers.spend), customers.is_known()
    estimated = has_spend & ~is_known
    unscaled, floor = logs.unscaled[estimated], customers.spend[estimated]
    spend, known = customers.spend.sum(where=has_spend), customers.known.sum(where=has_spend & is_known)
    least = floor.sum() * (1 + 1e-9)
    if not estimated.any() or spend / share - known <= least:
        raise InputError(
            f"An [[average_share|--average-share]] of {share:g} cannot be met: the known wallets and the other "
            f"customers' spend already make it at most {spend / max(known + least, 1e-300):.3g}. Give a lower share."
        )
    totals = (max(spend / share * factor - known, least) for factor in (1, 1 / SHARE_DOUBT, SHARE_DOUBT))
    return Level("average_share", *(level_for_total(unscaled, floor, total) for total in totals))


def _from_known(column: str, logs: LogWallets, customers: Customers) -> Level:
    is_known = customers.is_known()
    if not is_known.any():
        raise InputError(
            f"Column {column!r} holds no known wallet that is positive and at least the customer's spend. "
            "Check it, or anchor the level with [[average_share|--average-share]]."
        )
    gaps = np.log(customers.known[is_known]) - logs.mean[is_known]
    # A few wallets cannot show their own scatter, so it is taken to be no less than the model's.
    variance = float(max(gaps.var(), logs.variance[is_known].mean()) / len(gaps))
    value, margin = float(gaps.mean()), 2 * variance**0.5
    return Level("known_wallets", value, value - margin, value + margin, variance)


def _from_order(column: str, logs: LogWallets, customers: Customers) -> Level:
    usable = customers.can_be_ordered()
    if not usable.any():
        raise InputError(
            f"No row has positive spend at or below its upper bound ({column!r}). Check that both are in the same "
            "units and for the same period, or anchor the level with [[average_share|--average-share]]."
        )
    unscaled = logs.unscaled[usable]
    ordering = best_ordering(np.log(customers.spend[usable] / unscaled), np.log(customers.bound[usable] / unscaled))
    return Level("upper_bound", ordering.level, ordering.low, ordering.high)
