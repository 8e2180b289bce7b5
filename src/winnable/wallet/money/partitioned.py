"""`WalletModel` on a cluster: equations from cross-products, and the level and the totals from sums."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from winnable.arrays import Booleans, Floats, Integers
from winnable.backend import Parts, Remote, stack_frames
from winnable.partitions.tables import Frames, sample_size
from winnable.row_samples import sampled_rows
from winnable.wallet.latent.anova import Anova
from winnable.wallet.latent.partitioned import Reader, gaussian_frames, sum_products
from winnable.wallet.money import fitting as estimation
from winnable.wallet.money.fitting import Draft, Plan, Tally, WalletFit
from winnable.wallet.money.gaussian import Customers, LogWallets, Split, wallets
from winnable.wallet.money.level import Level

SAMPLE_ROWS = 500_000
# Customers are pooled by the log of their spend over their wallet, in steps so fine that the level keeps six digits.
_LOG_SHARE_EDGES = np.linspace(-20, 20, 40_001)

_Read = Callable[[pd.DataFrame], Customers]


def fit_table(table: Any, y: Any, columns: Mapping[str, Collection[str]], plan: Plan) -> WalletFit:
    return fit_wallets(gaussian_frames(table, y, columns, plan.roles), plan)


def fit_wallets(frames: Frames, plan: Plan) -> WalletFit:
    tally = frames.parts.map(Tally.of, plan).sum().get()
    tally.require_spend()
    reader, products = sum_products(frames, plan.roles, estimation.log_spends, plan.splines, plan.log)
    read = partial(_customers, reader=reader, plan=plan)
    most_rows = sample_size(SAMPLE_ROWS, len(reader.basis.schema))
    sample, some = frames.sample(most_rows), _some_of(frames, read, plan).then(read)
    known = _sample_where(frames, read, Customers.is_known, most_rows)
    draft = sample.ask(
        lambda frame, sums, *customers: estimation.draft_wallets(frame, reader.fitter(sums), plan, *customers),
        products,
        some,
        known,
    )
    level = _find_level(frames, read, plan, draft.split, known, most_rows)
    described = sample.then(read).then(lambda customers: (customers, draft.split.log_wallets(customers.sample)))
    fit = described.ask(partial(estimation.finish_wallets, plan, tally, draft, level), some)
    return _with_all_rows(fit, frames.parts.map(read).map(_sum_wallets, draft, level), frames.n_rows > most_rows)


def _customers(frame: pd.DataFrame, reader: Reader, plan: Plan) -> Customers:
    return plan.columns.customers(frame, reader.sample(frame))


def _some_of(frames: Frames, read: _Read, plan: Plan) -> Remote[pd.DataFrame]:
    """The very rows that one machine picks, since the views' weights come from them and scale the coefficients."""

    def first_of_kinds(frame: pd.DataFrame) -> list[Integers]:
        return [frame.index.to_numpy()[rows] for rows in estimation.first_of_each_kind(read(frame))]

    def earliest(parts: list[list[Integers]]) -> list[Integers]:
        return [np.concatenate(kind)[: estimation.ROWS_OF_EACH_KIND] for kind in zip(*parts, strict=True)]

    def with_drawn(kinds: list[Integers], n_rows: int) -> Integers:
        return np.concatenate([sampled_rows(n_rows, estimation.SAMPLED_ROWS, plan.options.seed), *kinds])

    if frames.n_rows <= estimation.SAMPLED_ROWS:
        return frames.select(lambda frame: frame)
    chosen = frames.parts.map(first_of_kinds).combine(earliest).then(with_drawn, frames.n_rows)
    return frames.parts.map(lambda frame, rows: frame[frame.index.isin(rows)], chosen).combine(stack_frames)


def _sample_where(
    frames: Frames, read: _Read, test: Callable[[Customers], Booleans], most_rows: int
) -> Remote[Customers]:
    """All the customers who pass a test or, if they are many, a random sample of them."""
    passed = frames.parts.map(lambda frame: frame[test(read(frame))])
    return Frames(passed, max(passed.map(len).sum().get(), 1)).sample(most_rows).then(read)


def _find_level(
    frames: Frames, read: _Read, plan: Plan, split: Split, known: Remote[Customers], most_rows: int
) -> Level:
    anchors, kind = plan.anchors, plan.anchors.kind
    if kind in ("average_share", "none"):
        pooled = frames.parts.map(read).map(_pool, split).sum()
        return pooled.ask(lambda sums: anchors.level(*_as_customers(sums, kind == "none")))
    calibration_sample = (
        known if kind == "known_wallets" else _sample_where(frames, read, Customers.can_be_ordered, most_rows)
    )
    return calibration_sample.ask(lambda customers: anchors.level(split.log_wallets(customers.sample), customers))


def _pool(customers: Customers, split: Split) -> tuple[Floats, Floats, Floats]:
    """Unscaled wallets and spend by pool; the known wallets and their spend; all unscaled wallets and their number."""
    unscaled, spend = split.log_wallets(customers.sample).unscaled, customers.spend
    is_known, has_spend = customers.is_known(), ~np.isnan(spend)
    estimated = has_spend & ~is_known
    pool = np.searchsorted(np.exp(_LOG_SHARE_EDGES), spend[estimated] / unscaled[estimated])
    pools = [np.bincount(pool, values[estimated], len(_LOG_SHARE_EDGES) + 1) for values in (unscaled, spend)]
    known = [values.sum(where=has_spend & is_known) for values in (customers.known, spend)]
    return np.array(pools), np.array(known), np.array([unscaled.sum(), len(unscaled)])


def _as_customers(sums: tuple[Floats, Floats, Floats], is_index: bool) -> tuple[LogWallets, Customers]:
    """Each pool as one large customer, and the known wallets as one more. An index needs only the average one."""
    (unscaled, spend), (known, known_spend), (total, n_rows) = sums
    filled = unscaled > 0
    logs = np.log([total / n_rows] if is_index else np.append(unscaled[filled], 1.0))
    blank = np.full(filled.sum(), np.nan)
    no_sample: Any = None
    customers = Customers(no_sample, np.append(spend[filled], known_spend), np.append(blank, known), blank)
    return LogWallets(logs, logs, np.zeros(len(logs))), customers


def _sum_wallets(customers: Customers, draft: Draft, level: Level) -> tuple[Floats, float, float]:
    fitted = wallets(draft.split.log_wallets(customers.sample), level, customers)
    return estimation.sum_for_totals(fitted, customers.spend), fitted.min(initial=np.inf), fitted.max(initial=0.0)


def _with_all_rows(fit: WalletFit, by_part: Parts[tuple[Floats, float, float]], is_sampled: bool) -> WalletFit:
    """The totals and the extremes of all rows, in place of the sample's."""
    sums, lowest, highest = zip(*by_part.get(), strict=True)
    views = zip(fit.anova.views, fit.counts, strict=True)
    return replace(
        fit,
        totals=fit.totals and estimation.totals_of(np.sum(sums, axis=0)),
        percentiles=np.concatenate([[min(lowest)], fit.percentiles[1:-1], [max(highest)]]),
        anova=Anova(tuple(replace(view, sampled_from=one.positive) for view, one in views))
        if is_sampled
        else fit.anova,
    )
