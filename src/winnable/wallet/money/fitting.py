"""The stages of fitting a wallet model, in memory or on a cluster, and the record that they leave."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from winnable.arrays import Floats, sampled_rows
from winnable.backend import LocalValue
from winnable.errors import InputError, counted
from winnable.partitions.tables import Frames
from winnable.storable import require, storable
from winnable.wallet.latent.anova import Anova, anova
from winnable.wallet.latent.basis import note_on_logs
from winnable.wallet.latent.fitting import LatentFit
from winnable.wallet.latent.views import Roles, View
from winnable.wallet.money.anchors import Level
from winnable.wallet.money.customers import (
    CustomerParts,
    Customers,
    MoneyColumns,
    SpendCounts,
    Tally,
    amounts,
    notes_on_overlap,
)
from winnable.wallet.money.gaussian import learn_gaussian
from winnable.wallet.money.method import Assumption, Draft, Fold, Formula, Plan
from winnable.wallet.money.purchases_fit import learn_purchases
from winnable.wallet.money.summary import KnownWalletCheck, Totals

METHODS: dict[str, Callable[[Frames, Plan], tuple[Draft[Any], CustomerParts]]] = {
    "purchases": learn_purchases,
    "gaussian": learn_gaussian,
}
# Each fold learns from four fifths of the known wallets. Fewer than two a fold would compare little but noise.
_FOLDS, _FEWEST_CHECKED, _MOST_CHECKED = 5, 10, 5_000
_FIRST_ROWS = 50_000


@storable("WalletFit", stored_as={"formula": "split"})
@dataclass(frozen=True, eq=False)
class WalletFit:
    """`formula` and `level` are all that prediction needs beside the basis. `percentiles` are the fitted wallets'."""

    latent: LatentFit
    columns: MoneyColumns
    formula: Formula
    level: Level
    percentiles: Floats
    rows: int
    totals: Totals | None
    counts: tuple[SpendCounts, ...]
    assumptions: tuple[Assumption, ...]
    anova: Anova
    notes: tuple[str, ...]
    known_wallet_check: KnownWalletCheck | None = None
    views: tuple[View, ...] = ()

    def __post_init__(self) -> None:
        require(isinstance(self.formula, Formula), "it holds no formula")
        require(self.formula.matches(self.latent), "its equations do not match its terms")
        require(set(self.latent.roles.families) == {"gaussian"}, "a wallet's equations are not Gaussian")
        require(isinstance(self.level, Level) and isinstance(self.columns, MoneyColumns), "it is malformed")
        require(self.percentiles.shape == (101,), "its percentiles are malformed")

    @cached_property
    def roles(self) -> Roles:
        """With a view for each column of spend, even where the equations are those of their sum."""
        return replace(self.latent.roles, views=self.views or self.latent.roles.views)


def fit_wallets(frames: Frames, plan: Plan) -> WalletFit:
    plan = _settle_known_zeros(frames, plan)
    tally, overlaps = _check_money(frames, plan)
    draft, customers = METHODS[plan.method](frames, plan)
    known, some = customers.gather(Customers.is_known), customers.rough_sample(plan.options.seed)
    n_known = known.ask(_count_known, plan)
    formula, level = draft.anchored(customers, known)
    formula, check = known.ask(_check_on_known, some, draft, formula)
    counts = tally.spend[: len(plan.roles.views)]
    percentiles, totals, tested = _describe(customers, draft, formula, level)
    return WalletFit(
        draft.latent,
        plan.columns,
        formula,
        level,
        percentiles,
        tally.rows,
        totals,
        counts,
        assumptions=tuple(some.ask(lambda own: draft.assumptions(formula, level, own, n_known))),
        anova=tested,
        notes=(
            *note_on_logs(list(draft.latent.basis.logs), plan.log),
            *overlaps,
            *draft.latent.notes,
            *draft.notes,
            *_notes_on_spend(plan, counts),
            *_notes_on_anchors(plan, tally),
        ),
        known_wallet_check=check,
        views=plan.roles.views,
    )


def _settle_known_zeros(frames: Frames, plan: Plan) -> Plan:
    """The purchase method takes a known wallet of 0, unless buyers have it too: then it is how blanks were typed."""
    columns = plan.columns

    def count_impossible(frame: pd.DataFrame) -> int:
        return int(np.count_nonzero((amounts(frame, columns.known_wallet) == 0) & (columns.read(frame)[0] > 0)))

    if not columns.pooled or columns.known_wallet is None or frames.parts.map(count_impossible).sum().get():
        return plan
    return replace(plan, columns=replace(columns, zero_is_known=True))


def _check_money(frames: Frames, plan: Plan) -> tuple[Tally, list[str]]:
    """Counts of the columns of money, and notes on those that seem to overlap."""
    tally = frames.parts.map(Tally.of, plan.roles.responses, plan.columns).sum().get()
    tally.require_spend()
    first = frames.select(lambda frame: frame.loc[: _FIRST_ROWS - 1, list(plan.columns.spend)])
    return tally, first.ask(lambda frame: notes_on_overlap({name: amounts(frame, name) for name in frame}))


def _count_known(known: Customers, plan: Plan) -> int:
    if plan.anchors.kind == "known_wallets" and not (known.known > 0).any():
        raise InputError(
            f"Column {plan.anchors.known_wallet!r} holds no known wallet that is positive and at least the customer's "
            "spend. Check it, or anchor the level with [[average_share|--average-share]]."
        )
    return len(known)


def _check_on_known(
    known: Customers, some: Customers, draft: Draft[Any], formula: Formula
) -> tuple[Formula, KnownWalletCheck | None]:
    """Cross-validate on the known wallets, beside spend over the average share. Only the anchoring ever sees them."""
    seed, given = draft.plan.options.seed, draft.plan.anchors.average_share
    known = known.take(sampled_rows(len(known), _MOST_CHECKED, seed))
    if np.count_nonzero(bought := known.spend > 0) < _FEWEST_CHECKED:
        return formula, None
    shuffled = np.random.default_rng(seed).permutation(len(known))
    fold = np.argsort(np.lexsort((shuffled, bought))) % _FOLDS  # buyers are dealt out evenly
    everybody = CustomerParts.in_memory(some.as_unknown())
    folds: list[Fold[Any]] = []
    by_model, by_share = np.empty((2, len(known)))
    for held in (fold == number for number in range(_FOLDS)):
        others, customers = known.take(~held), known.take(held)
        taught, level = draft.anchored(everybody, LocalValue(others))
        by_model[held] = taught.wallets(customers.as_unknown(), level)
        by_share[held] = customers.spend / (given or others.share_of(others.known))
        folds.append((customers, taught, level))
    return draft.calibrated(formula, folds), KnownWalletCheck.of(
        known.known[bought], by_model[bought], by_share[bought]
    )


def _describe(
    customers: CustomerParts, draft: Draft[Any], formula: Formula, level: Level
) -> tuple[Floats, Totals | None, Anova]:
    """The totals and the extremes are of all rows. On a cluster the other percentiles and the ANOVA use a sample."""
    latent, seed, sample = draft.latent, draft.plan.options.seed, customers.gather()
    wallets = customers.parts.map(formula.wallets, level)
    sums, lowest, highest = zip(*wallets.map(_add_up, customers.parts).get(), strict=True)
    is_sampled = customers.n_rows > customers.most_rows
    described = sample.then(formula.wallets, level) if is_sampled else wallets.combine(np.concatenate)
    percentiles = np.array([min(lowest), *described.ask(np.quantile, np.linspace(0, 1, 101))[1:-1], max(highest)])
    tested = sample.ask(lambda own: anova(own.sample, latent.roles, latent.terms, seed))
    if is_sampled:
        usable = customers.parts.map(lambda own: np.sum(~np.isnan(own.sample.responses[1:]), axis=1)).sum().get()
        tested = Anova(tuple(replace(view, sampled_from=int(n)) for view, n in zip(tested.views, usable, strict=True)))
    wallet, spent, wallet_with_spend, floored = np.sum(sums, axis=0).tolist()
    totals = Totals(wallet, spent, spent / wallet_with_spend, wallet - spent, int(floored))
    return percentiles, None if level.anchor == "none" else totals, tested


def _add_up(wallets: Floats, customers: Customers) -> tuple[Floats, float, float]:
    spend, has_spend = customers.spend, ~np.isnan(customers.spend)
    floored = (wallets == spend) & ~customers.is_known()
    sums = np.array([wallets.sum(), spend.sum(where=has_spend), wallets.sum(where=has_spend), floored.sum()])
    return sums, wallets.min(initial=np.inf), wallets.max(initial=0.0)


def _notes_on_spend(plan: Plan, counts: Sequence[SpendCounts]) -> list[str]:
    if plan.columns.pooled:
        # A zero is evidence here, and needs no note.
        counts = [replace(one, zero=0) for one in counts]
        treatment = "A negative amount is a refund, and a total below zero counts as zero. A blank counts as unknown."
    else:
        others = " and their other spend" if len(counts) > 1 else ""
        negative = " A negative total counts as zero." if any(one.negative for one in counts) else ""
        treatment = (
            "Those values were left out of the fit, and the customers are estimated from their direct "
            f"predictors{others}.{negative}"
        )
    found = "; ".join(f"{one.column!r} is {one.unusable}" for one in counts if one.unusable)
    return [f"Spend {found}. {treatment}"] if found else []


def _notes_on_anchors(plan: Plan, tally: Tally) -> list[str]:
    columns, notes = plan.columns, []
    if above := tally.above_bound:
        notes.append(
            f"Spend is above its upper bound ({columns.upper_bound!r}) in {counted(above)}. No wallet can lie between "
            "the two, so those rows play no part in the ordering rule. Their wallets are estimated as usual."
        )
    if columns.upper_bound is not None and (blank := tally.blank_bounds):
        notes.append(f"The upper bound ({columns.upper_bound!r}) is blank in {counted(blank)}, which it cannot check.")
    if refused := tally.refused_known:
        lowest = "negative" if columns.zero_is_known else "not positive"
        notes.append(
            f"The known wallet ({columns.known_wallet!r}) is {lowest}, or is below spend, in {counted(refused)}. "
            "Those wallets were treated as unknown."
        )
    return notes
