"""Fitting the purchase method: what spend shows, the prior for what it cannot, and what known wallets teach."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.optimize import nnls
from scipy.special import logit

from winnable.arrays import Floats, Integers, sampled_rows
from winnable.backend import Remote, whole
from winnable.errors import InputError, counted, quoted
from winnable.partitions.tables import Frames
from winnable.wallet.latent import gram
from winnable.wallet.latent.fitting import LatentFit
from winnable.wallet.latent.partitioned import read_samples
from winnable.wallet.latent.sample import CrossProducts, absent
from winnable.wallet.latent.structure import IDENTIFYING_ROWS
from winnable.wallet.latent.views import Roles, View
from winnable.wallet.money.anchors import Level, level_from_order, level_from_share
from winnable.wallet.money.customers import CustomerParts, Customers, MoneyColumns, amounts, total_of
from winnable.wallet.money.gaussian import Split
from winnable.wallet.money.method import (
    Alternative,
    Assumption,
    Draft,
    Fold,
    Plan,
    compare,
    level_assumption,
    proportion_assumption,
)
from winnable.wallet.money.purchases import Baskets, Elsewhere, Headroom, Pooling, Purchases
from winnable.wallet.money.tweedie import Buying, bounded_exp, fit_buying, sum_cells

# Wallets differ by about 55% even among customers whom strong predictors call alike. This is that variance of the log.
_SIZE_VARIANCE = 0.3
# Some of a surprise in spend is always loyalty.
_LARGEST_SIZE_PART = 0.85
# Prior standard deviations of the weights. The predictors may move our share by a ninth of what they move the wallet,
# and the part of a surprise that is size could be almost anything.
_WEIGHT_DEVIATIONS = np.array([0.11, 0.11, 0.25])
# The variance of log spend elsewhere from causes that leave no trace in ours, such as a competitor's offers.
_OUTSIDE_VARIANCE = 0.08
# Loyalty takes from competitors what it gives to us, which is linear in logs only up to about a two-thirds share.
_LARGEST_ODDS = 2.0
# With no anchor, the index is worked out as if this were our average share.
ASSUMED_SHARE = 0.25
# How far the direct predictors together may move the log wallet in a way that spend does not show.
_TAUGHT_DEVIATION = 0.15
# Rows times terms squared. More known wallets than this allows would teach nothing more.
_MOST_TEACHING_WORK, _MOST_TEACHERS = 1e10, 50_000
# The priors count for this many known wallets: that of the intervals' width, and that of the size of a miss.
_WIDTH_PRIOR_ROWS, _NOISE_PRIOR_ROWS = 50, 5
# Logs of money from 1e-35 to 1e35, in steps of 2%.
_LOG_EDGES = np.linspace(-80, 80, 8_001)


def learn_purchases(frames: Frames, plan: Plan) -> tuple["PurchasesDraft", CustomerParts]:
    """Regress buyers' log spend on the predictors, then fit how everybody buys given that regression's index."""
    columns = plan.columns
    pooling = _learn_pooling(frames, columns)
    roles = Roles(plan.roles.direct, (View(" + ".join(columns.pooled), plan.roles.indirect),))

    def responses(frame: pd.DataFrame, _: Roles) -> list[Floats]:
        log_spend, bought, _seen = pooling.pool(*_spend_in(frame, columns))
        return [absent(len(frame)), np.where(bought, log_spend, np.nan)]

    samples, fitter = read_samples(frames, roles, responses, plan.splines, plan.log)
    customers = CustomerParts.of(frames, samples, columns, len(roles.predictors))
    latent = fitter.ask(lambda fit: fit(roles, plan.options))
    center = samples.first().ask(lambda own: float(own.centers[1]))
    index = samples.map(CrossProducts.of).sum().ask(lambda products: _Index.of(latent, products, center))
    baskets = _learn_baskets(customers, plan)
    cells = customers.parts.map(index.cells, pooling).sum().get()
    buying, intercept, slope = fit_buying(cells, index.residual_variance)
    draft = PurchasesDraft(
        plan,
        latent,
        _notes_on_tiny(customers, pooling, columns),
        pooling,
        baskets,
        replace(buying, log_unit=buying.log_unit + index.center),
        log_spend=index.center + intercept,
        coef=slope * index.coef,
        explained=slope**2 * index.direct_variance,
    )
    return draft, customers


def _spend_in(frame: pd.DataFrame, columns: MoneyColumns) -> tuple[list[Floats], Floats]:
    return [amounts(frame, name) for name in columns.pooled], total_of([amounts(frame, name) for name in columns.spend])


def _learn_pooling(frames: Frames, columns: MoneyColumns) -> Pooling:
    def add_up(frame: pd.DataFrame) -> tuple[Floats, Floats]:
        views, total = _spend_in(frame, columns)
        sums = [(values.sum(where=values > 0), np.count_nonzero(~np.isnan(values))) for values in (*views, total)]
        pooled = total_of(views)
        return np.array(sums), np.histogram(np.log(pooled[pooled > 0]), len(_LOG_EDGES) - 1, (-80, 80))[0]

    sums, counts = frames.parts.map(add_up).sum().get()
    if not counts.any() or not sums[-1, 0]:
        raise InputError(f"{quoted(columns.pooled)} adds up to no usable spend in any row. Check its signs and units.")
    *means, total = (sums[:, 0] / sums[:, 1]).tolist()
    mix, is_total = tuple(mean / sum(means) for mean in means), set(columns.spend) == set(columns.pooled)
    return Pooling(mix, total / sum(means), is_total, _tiny(counts))


def _tiny(counts: Floats) -> float:
    """A tenth of Tukey's lower fence of log spend, from its histogram, once remainders of rounding are set aside."""

    def quantiles(counts: Floats, *shares: float) -> Floats:
        return _LOG_EDGES[np.searchsorted(np.cumsum(counts), counts.sum() * np.array(shares))]

    (largest,) = quantiles(counts, 0.95)
    lower, upper = quantiles(counts * (_LOG_EDGES[:-1] > largest + np.log(1e-9)), 0.25, 0.75)
    # Where most pay one price the quartiles meet, and a third of that price is no outlier.
    return float(np.exp(lower - 1.5 * max(upper - lower, 1.0)) / 10)


def _notes_on_tiny(customers: CustomerParts, pooling: Pooling, columns: MoneyColumns) -> tuple[str, ...]:
    def count(own: Customers) -> int:
        return int(np.count_nonzero((total_of(own.views) > 0) & np.isnan(own.sample.responses[1])))

    if not (n_tiny := customers.parts.map(count).sum().get()):
        return ()
    return (
        f"Spend ({quoted(columns.pooled)}) is above zero but under {pooling.tiny:.2g} in {counted(n_tiny)}. That is "
        "far below the usual, as after a refund, so it counts as no purchase.",
    )


@dataclass(frozen=True, eq=False)
class _Index:
    """Buyers' log spend, as `center` plus a direct and an indirect part. Each row of `coef` has a mean of zero."""

    center: float
    coef: Floats
    direct_variance: float
    variance: float
    residual_variance: float

    @classmethod
    def of(cls, latent: LatentFit, products: CrossProducts, center: float) -> "_Index":
        sums, response = products.by_equation(2)[1], len(latent.basis) + 1
        n_rows, means = sums[0, 0], sums[0] / sums[0, 0]
        covariance = sums / n_rows - np.outer(means, means)
        used = 1 + np.flatnonzero(latent.terms[:, 1:].any(axis=0))
        noise = latent.parameters.variance.sum() * n_rows / max(n_rows - len(used) - 1, 1)
        among, slopes = covariance[np.ix_(used, used)], np.zeros(len(latent.basis))
        slopes[used] = _shrunk(
            among * n_rows / noise, covariance[used, response] * n_rows / noise, latent.basis.owner[used]
        )
        coef = slopes * latent.terms
        coef[:, 0] = -coef @ means[: len(slopes)]
        direct, both = (float(own[used] @ among @ own[used]) for own in (coef[0], slopes))
        return cls(float(center + means[response]), coef, direct, both, float(noise))

    def cells(self, customers: Customers, pooling: Pooling) -> Floats:
        log_spend, bought, seen = pooling.pool(customers.views, customers.spend)
        index = customers.sample.times(self.coef).sum(axis=0)
        residual = np.where(bought, log_spend - self.center - index, np.nan)
        return sum_cells(index, residual, seen, (max(self.variance, 0) ** 0.5, self.residual_variance**0.5))


def _shrunk(information: Floats, score: Floats, predictor: Integers) -> Floats:
    """Least-squares slopes, each predictor's shrunk by how little it stands out from noise.

    This is automatic relevance determination with MacKay's updates. It spares strong predictors, and silences the
    many weak categories that would otherwise add their noise to every wallet.
    """
    if not len(score):
        return score
    _, group = np.unique(predictor, return_inverse=True)
    precision = 1e-6 * np.diagonal(information).copy() / np.diagonal(information).max()
    for _ in range(4):
        covariance = gram.inverse(information + np.diag(precision))
        slopes = covariance @ score
        measured = np.bincount(group, np.maximum(1 - precision * np.diagonal(covariance), 1e-9))
        precision = (measured / np.maximum(np.bincount(group, slopes**2), 1e-100))[group]
    return gram.solve(information + np.diag(precision), score)


def _learn_baskets(customers: CustomerParts, plan: Plan) -> Baskets | None:
    """By moments: the squared residuals of the mean purchase fall with 1 / n as far as they are luck."""

    def learn(some: Customers) -> Baskets:
        log_spend, count = some.sample.responses[1], some.purchases
        usable = ~np.isnan(log_spend) & (count >= 1)
        if usable.sum() < IDENTIFYING_ROWS or (count < 0).any():
            raise InputError(
                f"Column {plan.columns.purchases!r} should count purchases: never negative, and 1 or more for at least "
                f"{IDENTIFYING_ROWS} buyers. Check it, or leave out [[purchases|--purchases]]."
            )
        log_spend, count = log_spend[usable], count[usable]
        basket, ones = log_spend - np.log(count), np.ones(len(count))
        by_count, by_spend = (np.column_stack([ones, values]) for values in (np.log(count), log_spend))
        residual = basket - by_count @ np.linalg.lstsq(by_count, basket)[0]
        between, within = nnls(np.column_stack([ones, 1 / count]), residual**2)[0].tolist()
        intercept, slope = np.linalg.lstsq(by_spend, basket)[0].tolist()
        # Where everybody has one count, luck cannot be told from a customer's own habit.
        return Baskets(intercept, slope, max(between, 1e-6), within if np.ptp(count) else 0.0)

    return None if plan.columns.purchases is None else customers.rough_sample(plan.options.seed).ask(learn)


@dataclass(frozen=True, eq=False)
class PurchasesDraft(Draft[Purchases]):
    """`coef` gives the direct and indirect parts of u's mean, and `explained` is the variance of the direct part."""

    pooling: Pooling
    baskets: Baskets | None
    buying: Buying
    log_spend: float
    coef: Floats
    explained: float

    @property
    def size_part(self) -> float:
        """The prior's guess at how much of a surprise in expected spend is the customer's size, and not loyalty.

        Strong direct predictors leave about `_SIZE_VARIANCE`. The weaker they are, the more of the rest is size too.
        """
        variance = self.buying.variance
        missed = variance / (variance + self.explained)
        return min(_SIZE_VARIANCE / variance + missed**2, _LARGEST_SIZE_PART)

    def prior(self, share: float) -> Purchases:
        size_part = self.size_part
        odds, loyalty = share / (1 - share), (1 - size_part) * self.buying.variance
        # Size that a surprise leaves unknown is at most a quarter of the variance, whatever the true split.
        variance = self.buying.variance / 4 + min(odds, 1) * loyalty + _OUTSIDE_VARIANCE
        return Purchases(
            self.pooling,
            self.baskets,
            self.buying,
            self.log_spend,
            coef=np.vstack([self.coef, np.zeros(self.coef.shape[1])]),
            weights=np.array([1, -min(odds, _LARGEST_ODDS), _surprise_weight(size_part, share)]),
            covariance=np.diag(_WEIGHT_DEVIATIONS**2),
            center=np.zeros(3),
            variance=variance,
            odds=odds,
        )

    def anchored(self, customers: CustomerParts, known: Remote[Customers]) -> tuple[Purchases, Level]:
        anchors = self.plan.anchors
        if anchors.kind == "known_wallets":
            share = known.ask(_share_among_known)
            return known.ask(self._taught, self.prior(share))
        if anchors.kind == "upper_bound":
            return customers.gather(Customers.can_be_ordered).ask(self._ordered)
        share = anchors.average_share or ASSUMED_SHARE
        formula = self.prior(share)
        if known.ask(lambda own: (own.known > 0).any()):
            formula, _ = known.ask(self._taught, formula)
        formula = _centered(formula, customers)
        level = level_from_share(share, customers.parts.map(formula.before_level))
        if anchors.kind == "average_share":
            return formula, level
        total = customers.parts.map(lambda own: formula.wallets(own, level).sum()).sum().get()
        return replace(formula, index_unit=float(total / customers.n_rows)), replace(level, anchor="none")

    def _ordered(self, customers: Customers) -> tuple[Purchases, Level]:
        """These wallets are never below spend, so the ordering rule is run on the Gaussian ones, to give a share."""
        logs = Split(self.latent.parameters).log_wallets(customers.sample)
        rule = level_from_order(str(self.plan.anchors.upper_bound), customers, logs.unscaled)
        totals = (logs.before_level(customers).wallets(value) for value in (rule.value, rule.low, rule.high))
        shares = [min(customers.share_of(wallets), 0.99) for wallets in totals]
        formula = _centered(self.prior(shares[0]), CustomerParts.in_memory(customers))
        unscaled = whole(formula.before_level(customers))
        return formula, Level("upper_bound", *(level_from_share(share, unscaled).value for share in shares))

    def _taught(self, known: Customers, formula: Purchases) -> tuple[Purchases, Level]:
        """Update the weights from their prior, and give each direct term a small slope of its own."""
        terms = 1 + np.flatnonzero(self.latent.terms[0, 1:])
        most_rows = int(min(_MOST_TEACHERS, _MOST_TEACHING_WORK / (len(terms) + 1) ** 2))
        known = known.take(sampled_rows(len(known), most_rows, self.plan.options.seed))
        elsewhere = formula.elsewhere_of(known)
        spend, matrix = np.nan_to_num(known.spend), known.sample.matrix()[:, terms]
        start = np.log(
            max(known.known.sum() - spend.sum(), 0.01 * known.known.sum()) / bounded_exp(elsewhere.log_mean).sum()
        )
        headroom = formula.headroom(elsewhere, Level("known_wallets", start, start, start), 1.0)
        # The level is free but for keeping it finite where every known wallet equals spend.
        deviations = np.r_[
            3.0, _WEIGHT_DEVIATIONS, np.full(len(terms), _TAUGHT_DEVIATION / np.sqrt(max(len(terms), 1)))
        ]
        design = np.column_stack([np.ones(len(known)), *elsewhere.drivers, matrix])
        moved, information = _regress_wallets(known.known, spend, headroom, design, deviations)

        covariance = np.linalg.inv(information[:4, :4])
        center = -np.linalg.solve(covariance[1:, 1:], covariance[1:, 0])
        weights, coef = formula.weights + moved[1:4], formula.coef.copy()
        coef[2, terms] = moved[4:]
        taught = replace(formula, coef=coef, weights=weights, covariance=covariance[1:, 1:], center=center)
        # The level that gives these customers the same spend elsewhere, now that the drivers have a center.
        value = float(np.mean(start + elsewhere.log_mean + design @ moved - taught.elsewhere_of(known).log_mean))
        variance = float(1 / information[0, 0])
        return taught, Level("known_wallets", value, value - 2 * variance**0.5, value + 2 * variance**0.5, variance)

    def calibrated(self, formula: Purchases, folds: Sequence[Fold[Purchases]]) -> Purchases:
        """Stretch the intervals until nine in ten held-out wallets are within their 90% intervals."""
        tails = []
        for known, taught, level in folds:
            headroom = taught.headroom(taught.elsewhere_of(known), level, self.latent.widening)
            below = headroom.probability_below(known.known - np.nan_to_num(known.spend))
            tails.append(np.minimum(np.maximum(below, headroom.zero_probability), 1 - below))
        tail = np.concatenate(tails)
        needed = logit(np.clip(np.quantile(tail, 0.1), 1e-6, 0.2)) / logit(0.05)
        return replace(formula, stretch=float(needed ** (len(tail) / (len(tail) + _WIDTH_PRIOR_ROWS))))

    def assumptions(self, formula: Purchases, level: Level, customers: Customers, n_known: int) -> list[Assumption]:
        others = _Sensitivity(formula, level, customers, self.latent.widening)
        share = formula.odds / (1 + formula.odds)
        part = float(np.clip((formula.weights[2] + share) / (1 + share), 0, 1))
        source = "as the known wallets suggest" if n_known >= IDENTIFYING_ROWS else "which spend alone cannot check"
        statement = (
            f"Once chance in the number and size of purchases is allowed for, {part:.0%} of the unexplained variation "
            f"in spend is wallet, and the rest is our share, {source}. The intervals allow for doubt about this."
        )
        splits = (
            others.under_weights(f"{other:.0%} is wallet", np.r_[formula.weights[:2], _surprise_weight(other, share)])
            for other in (0.25, 0.5, 0.75)
            if abs(other - part) > 0.05
        )
        of_level = level_assumption(self.plan.anchors, level, others.under_level)
        if level.anchor == "none":
            of_level = replace(
                of_level, statement=f"{of_level.statement} It takes our share to be {ASSUMED_SHARE:.0%}."
            )
        return [
            of_level,
            Assumption("variance split", statement, tuple(splits)),
            proportion_assumption(others.under_elasticity),
        ]


def _surprise_weight(size_part: float, share: float) -> float:
    """Size raises spend elsewhere. Loyalty lowers it, and by more where our share is larger."""
    return size_part - share * (1 - size_part)


def _share_among_known(known: Customers) -> float:
    """Kept off 0 and 1. Known prospects, whose spend is blank, say nothing of it."""
    if not (known.spend > 0).any():
        return ASSUMED_SHARE
    return float(np.clip(known.share_of(known.known), 1e-6, 0.99))


def _centered(formula: Purchases, customers: CustomerParts) -> Purchases:
    """An anchor fixes total headroom, so an error in the weights is least where that headroom is."""

    def add_up(own: Customers) -> Floats:
        sums = np.zeros(4)
        for rows, elsewhere in formula.blocks(own):
            unseen = bounded_exp(elsewhere.log_mean) * ~np.isnan(own.spend[rows])
            sums += [unseen.sum(), *(unseen @ driver for driver in elsewhere.drivers)]
        return sums

    total, *sums = customers.parts.map(add_up).sum().get()
    return replace(formula, center=np.array(sums) / total)


def _regress_wallets(
    wallet: Floats, spend: Floats, headroom: Headroom, design: Floats, deviations: Floats
) -> tuple[Floats, Floats]:
    """Fit wallet = spend + headroom exp(design.coef) under normal priors: the coefficients and their information.

    This is Gauss-Newton on the log of the wallet, followed by a retransformation of the first coefficient, the level.
    """
    # Buyers' log wallets are taken as equally noisy. A non-buyer's is far noisier, and counts for less.
    spread = np.exp(np.minimum((headroom.scale * np.pi) ** 2 / 3, 3)) / (1 - headroom.zero_probability) - 1
    noise, bought = spread * (headroom.mean / (spend + headroom.mean)) ** 2 + 1e-4, spend > 0
    if bought.any():
        noise[bought] = np.log1p(np.median(noise[bought]))
    coef, dispersion = np.zeros(design.shape[1]), 1.0
    for step in range(12):
        elsewhere = headroom.mean * bounded_exp(design @ coef)
        ratio, reach = wallet / (spend + elsewhere), 4 * np.sqrt(noise * max(dispersion, 1))
        # A non-buyer's wallet may be zero, which has no log. Misses are cut off, so a mistyped wallet moves little.
        miss = np.clip(np.log(ratio, out=ratio - 1, where=bought), -reach, reach)
        dispersion = (np.sum(miss**2 / noise) + _NOISE_PRIOR_ROWS) / (len(miss) + _NOISE_PRIOR_ROWS)
        slopes = design * (elsewhere / (spend + elsewhere) / np.sqrt(noise))[:, None]
        if step % 4 == 0:  # the information changes slowly, and is the costly part
            products = slopes.T @ slopes
        information = products / dispersion + np.diag(deviations**-2)
        move = gram.solve(information, slopes.T @ (miss / np.sqrt(noise)) / dispersion - coef / deviations**2)
        coef += move / max(1, np.quantile(np.abs(design @ move), 0.9))
    if bought.any():
        coef[0] += _retransformation(spend[bought], elsewhere[bought], miss[bought], dispersion * noise[bought])
    return coef, information


def _retransformation(spend: Floats, elsewhere: Floats, miss: Floats, variance: Floats) -> float:
    """What a fit in logs must add to its level so that wallets add up in money, which many known wallets measure.

    A few say little about a total, so they are weighed against a prior. It is halfway between no correction and the
    log-normal one, which overshoots: most of the money is with large customers, who are estimated better than most.
    """
    estimate = spend + elsewhere
    weight, prior = estimate / estimate.sum(), variance.mean() / 4
    measured, noise = np.log(weight @ np.exp(miss)), weight**2 @ variance
    correction = prior + (measured - prior) * prior**2 / (prior**2 + noise)
    return float(np.log(np.clip(1 + np.expm1(correction) * estimate.sum() / elsewhere.sum(), 0.25, 4)))


class _Sensitivity:
    """Compares the wallets of some customers with those that other assumptions would give them."""

    def __init__(self, formula: Purchases, level: Level, customers: Customers, widening: float) -> None:
        self._formula, self._level, self._customers, self._widening = formula, level, customers, widening
        self._elsewhere = formula.elsewhere_of(customers)
        headroom = formula.headroom(self._elsewhere, level, widening)
        self._mean, self._interval = headroom.mean, headroom.interval(0.95)

    def under_level(self, setting: str, level: Level) -> Alternative:
        return self._compare(setting, self._elsewhere, level)

    def under_elasticity(self, setting: str, power: float) -> Alternative:
        return self.under_weights(setting, self._formula.weights / np.array([power, 1, power]))

    def under_weights(self, setting: str, weights: Floats) -> Alternative:
        """Other weights, at the level that keeps the total."""
        elsewhere = replace(self._formula, weights=weights).elsewhere_of(self._customers)
        value = float(np.log(self._mean.sum() / bounded_exp(elsewhere.log_mean).sum()))
        return self._compare(setting, elsewhere, replace(self._level, value=value))

    def _compare(self, setting: str, elsewhere: Elsewhere, level: Level) -> Alternative:
        formula, customers = self._formula, self._customers
        truth = formula.headroom(replace(elsewhere, doubt=0.0), level, self._widening)
        lower, upper = map(truth.probability_below, self._interval)
        wallets, others = (formula.as_wallet(own, customers.spend, customers.known) for own in (self._mean, truth.mean))
        spend = absent(len(customers)) if level.anchor == "none" else customers.spend
        return compare(setting, wallets, others, spend, upper - lower)
