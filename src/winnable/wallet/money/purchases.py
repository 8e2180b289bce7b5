"""The purchase method: a wallet is spend with us plus spend elsewhere, and each is a sum of purchases.

The logs of the two expected spends, u and t, are jointly normal, as in the Poisson-lognormal model of Aitchison and Ho
(1989). They share the customer's size, and loyalty moves them apart. With a and b the direct and the indirect
predictors' parts of u's mean, and e the posterior mean of u's surprise (tweedie.py):

    t = level + w[0] a + w[1] b + w[2] e + taught
    wallet = spend + E[exp(t)]

So a share cannot pass 1. Spend cannot identify the weights w: they have a prior, which known wallets update, and their
covariance widens the intervals. All of it is arithmetic on `Column`s, so the same code writes the SQL.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from winnable.arrays import Floats
from winnable.storable import require, storable
from winnable.threads import row_blocks, stop_if_abandoned
from winnable.wallet.latent.fitting import LatentFit
from winnable.wallet.latent.sample import BLOCK_ROWS
from winnable.wallet.money.anchors import Level, Unscaled
from winnable.wallet.money.customers import Customers
from winnable.wallet.money.method import Formula
from winnable.wallet.money.tweedie import Buying, Column, bounded_exp

# Real spend has a longer lower tail than any fitted one, so this many zeros are always put down to a small wallet.
_LEAST_ZERO_PROBABILITY = 0.02
# The standard deviation of the logistic distribution.
_LOGISTIC_DEVIATION = float(np.pi / np.sqrt(3))


def _filled(values: Column) -> Column:
    return np.where(np.isnan(values), 0.0, values)


@storable("Pooling")
@dataclass(frozen=True)
class Pooling:
    """The views as one spend. A loyal customer is loyal in them all, so their sum says all that they do.

    `mix` is each view's usual part of the sum, and `total_part` that of total spend, which stands in where every view
    is blank. `is_total` says that total spend is the sum itself. A sum of `tiny` or less, such as a refund leaves,
    is no purchase.
    """

    mix: tuple[float, ...]
    total_part: float
    is_total: bool
    tiny: float

    def __post_init__(self) -> None:
        require(min(*self.mix, self.total_part, self.tiny) > 0, "its mix of spend is malformed")

    def pool(self, views: Sequence[Column], total: Column) -> tuple[Column, Column, Column]:
        """The log of the sum, scaled up for blank views; 1 if there was a purchase; and the part that is not blank."""
        seen = sum(np.where(np.isnan(view), 0.0, part) for view, part in zip(views, self.mix, strict=True))
        amount = np.where(seen > 0, sum(map(_filled, views)), _filled(total))
        seen = np.where(seen > 0, seen, np.where(np.isnan(total), 0.0, self.total_part))
        amount = amount / np.maximum(seen, 1e-100)
        return np.log(np.maximum(amount, self.tiny)), np.where(amount > self.tiny, 1.0, 0.0), np.minimum(seen, 1)


@storable("Baskets")
@dataclass(frozen=True)
class Baskets:
    """The log of a customer's mean purchase, as a line in their log spend.

    Its variance is `between` from customer to customer, and `within` / n through luck in n purchases.
    """

    intercept: float
    slope: float
    between: float
    within: float

    def __post_init__(self) -> None:
        require(self.between > 0 and self.within >= 0, "its purchases are malformed")

    def luck(self, log_spend: Column, purchases: Column) -> Column:
        """The part of log spend that is chance in the sizes of a few purchases. It is 0 without a count."""
        count = np.maximum(_filled(purchases), 1)
        surprise = (1 - self.slope) * log_spend - np.log(count) - self.intercept
        return np.where(_filled(purchases) > 0, surprise * self.within / (self.within + self.between * count), 0.0)


@dataclass(frozen=True, eq=False)
class Elsewhere:
    """What is known of customers' spend elsewhere, before the level is set.

    `drivers` are a, b and e. `variance` is that of t, and `doubt` what the weights' own uncertainty adds to it.
    """

    drivers: tuple[Column, Column, Column]
    log_mean: Column
    variance: Column
    doubt: Column


@dataclass(frozen=True, eq=False)
class Headroom:
    """Spend elsewhere as it turns out: zero with some probability, and otherwise log-logistic."""

    mean: Column
    zero_probability: Column
    location: Column
    scale: Column

    def quantile(self, probability: float) -> Column:
        above_zero = probability - self.zero_probability
        log_odds = np.log(np.maximum(above_zero, 1e-100) / (1 - probability))
        return np.where(above_zero > 0, bounded_exp(self.location + self.scale * log_odds), 0.0)

    def interval(self, coverage: float) -> tuple[Column, Column]:
        """Central, but stretched to hold the mean."""
        tail = (1 - coverage) / 2
        return np.minimum(self.quantile(tail), self.mean), np.maximum(self.quantile(1 - tail), self.mean)

    def probability_below(self, amount: Floats) -> Floats:
        """Of less than `amount`."""
        odds_above = bounded_exp((self.location - np.log(np.maximum(amount, 1e-300))) / self.scale)
        return np.where(amount > 0, self.zero_probability + (1 - self.zero_probability) / (1 + odds_above), 0.0)


@storable("Purchases")
@dataclass(frozen=True, eq=False)
class Purchases(Formula):
    """`coef` has a row each for a, b and what known wallets taught, on the terms of the basis.

    `log_spend` is the rest of u's mean. The drivers are measured from `center`, where an error in the weights changes
    nothing. `variance` is t's given u, `odds` are those of our average share, and `stretch` scales every interval.
    Wallets are divided by `index_unit`, which is 1 for money.
    """

    pooling: Pooling
    baskets: Baskets | None
    buying: Buying
    log_spend: float
    coef: Floats
    weights: Floats
    covariance: Floats
    center: Floats
    variance: float
    odds: float
    stretch: float = 1.0
    index_unit: float = 1.0

    def __post_init__(self) -> None:
        shapes = self.coef.shape[:-1], self.weights.shape, self.center.shape, self.covariance.shape
        require(shapes == ((3,), (3,), (3,), (3, 3)), "its weights are malformed")
        finite = all(np.isfinite(values).all() for values in (self.coef, self.weights, self.center, self.covariance))
        positive = min(self.variance, self.odds, self.stretch, self.index_unit) > 0
        require(finite and positive, "a coefficient or a variance is not a usable number")

    @property
    def direct_coef(self) -> Floats:
        return self.weights[0] * self.coef[0] + self.coef[2]

    @property
    def view_figures(self) -> dict[str, Floats]:
        return {"loading": np.ones(len(self.pooling.mix)), "weight": np.array(self.pooling.mix)}

    def matches(self, latent: LatentFit) -> bool:
        return self.coef.shape[1] == len(latent.basis)

    def elsewhere(self, linear: Sequence[Column], views: Sequence[Column], spend: Column, count: Column) -> Elsewhere:
        """`linear` are the rows of `coef` times the terms. Spend and the count of purchases may be blank."""
        (direct, indirect, taught), buying = linear, self.buying
        log_spend, bought, seen = self.pooling.pool(views, spend)
        if self.baskets is not None:
            log_spend = log_spend - np.where(seen > 0.999, self.baskets.luck(log_spend, count), 0.0)
        prior = self.log_spend - buying.log_unit + direct + indirect
        surprise, spread, unexplained = self._surprise(prior, log_spend - buying.log_unit, bought, seen)
        # What we do not see, and what an excess zero would have spent with us, is headroom too.
        unseen = 1 - seen if self.pooling.is_total else np.where(np.isnan(spend), 1.0, 0.0)
        unseen = np.maximum(unseen, unexplained)
        drivers = (direct, (1 - unseen) * indirect, surprise)
        gaps = [driver - center for driver, center in zip(drivers, self.center.tolist(), strict=True)]
        from_surprise = float(self.weights[2]) ** 2 * spread
        log_mean = _dot(self.weights, gaps) + taught + from_surprise / 2 + np.log(1 + self.odds * unseen)
        doubt = sum(gap * _dot(row, gaps) for gap, row in zip(gaps, self.covariance, strict=True))
        return Elsewhere(drivers, log_mean, self.variance + from_surprise, doubt)

    def _surprise(
        self, prior: Column, log_spend: Column, bought: Column, seen: Column
    ) -> tuple[Column, Column, Column]:
        """The mean and variance of u less its prior mean, and the probability of an excess zero, which says nothing."""
        buying, q = self.buying, self.buying.count_elasticity
        mode, curvature = buying.mode(prior, log_spend, bought, seen)
        count, amount = buying.terms(mode, log_spend, bought, seen)
        skew = ((1 - q) ** 3 * amount - q**3 * count) / curvature / curvature / 2
        shift = mode - prior
        zero = bounded_exp(-count - shift * shift / (2 * buying.variance)) / np.sqrt(buying.variance * curvature)
        excess = (1 - bought) * buying.excess_zeros * np.maximum(1 - zero, 0)
        excess = excess / (excess + zero + _LEAST_ZERO_PROBABILITY)
        mean = shift + skew
        variance = (1 - excess) * (1 / curvature + excess * mean * mean) + excess * buying.variance
        return (1 - excess) * mean, variance, excess

    def headroom(self, elsewhere: Elsewhere, level: Level, widening: float) -> Headroom:
        """Purchases elsewhere are as lumpy as ours. Their count is taken as negative binomial, and moments matched."""
        buying, q = self.buying, self.buying.count_elasticity
        log_mean, variance = level.value + elsewhere.log_mean, np.minimum(widening * elsewhere.variance, 25)
        doubt = np.minimum(elsewhere.doubt + level.variance, 25)
        count = bounded_exp(q * (log_mean - buying.log_unit - (1 - q) * variance / 2))
        dispersion = np.exp(q**2 * (variance + doubt)) - 1
        zero = np.minimum(bounded_exp(-np.log(1 + count * dispersion) / dispersion), 1 - 1e-6)
        second_moment = np.exp(variance) + np.exp((1 - q) ** 2 * variance) / (q * count)
        spread = np.minimum(np.maximum(np.log(second_moment * (1 - zero)), (1 - q) ** 2 * variance), 25)
        scale = self.stretch * np.sqrt(spread + doubt) / _LOGISTIC_DEVIATION
        return Headroom(bounded_exp(log_mean), zero, log_mean - np.log(1 - zero) - spread / 2, scale)

    def blocks(self, customers: Customers) -> Iterator[tuple[slice, Elsewhere]]:
        for rows in row_blocks(len(customers), BLOCK_ROWS):
            stop_if_abandoned()
            yield rows, self.elsewhere_of(customers.take(rows))

    def elsewhere_of(self, customers: Customers) -> Elsewhere:
        linear = customers.sample.times(self.coef)
        return self.elsewhere(list(linear), customers.views, customers.spend, customers.purchases)

    def before_level(self, customers: Customers) -> Unscaled:
        unseen = np.empty(len(customers))
        for rows, elsewhere in self.blocks(customers):
            unseen[rows] = bounded_exp(elsewhere.log_mean)
        return Unscaled(customers, unseen, _filled(customers.spend), np.zeros(len(customers)))

    def wallets(self, customers: Customers, level: Level) -> Floats:
        if len(customers) == 1:
            # NumPy is several times quicker on single numbers than on arrays of one.
            spend, count, *views = (values[0] for values in (customers.spend, customers.purchases, *customers.views))
            elsewhere = self.elsewhere(list(customers.sample.times(self.coef)[:, 0]), views, spend, count)
            return self.as_wallet(bounded_exp(level.value + elsewhere.log_mean), customers.spend, customers.known)
        wallets = np.empty(len(customers))
        for rows, elsewhere in self.blocks(customers):
            wallets[rows] = bounded_exp(level.value + elsewhere.log_mean)
        return self.as_wallet(wallets, customers.spend, customers.known)

    def with_interval(self, customers: Customers, level: Level, coverage: float, widening: float) -> list[Floats]:
        columns = np.empty((3, len(customers)))
        for rows, elsewhere in self.blocks(customers):
            headroom = self.headroom(elsewhere, level, widening)
            columns[:, rows] = headroom.mean, *headroom.interval(coverage)
        return [self.as_wallet(values, customers.spend, customers.known) for values in columns]

    def as_wallet(self, headroom: Column, spend: Column, known: Column) -> Column:
        return np.where(np.isnan(known), _filled(spend) + headroom, known) / self.index_unit


def _dot(weights: Floats, columns: Sequence[Column]) -> Column:
    return sum(weight * column for weight, column in zip(weights.tolist(), columns, strict=True) if weight)
