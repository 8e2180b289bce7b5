"""The stages of fitting a wallet model, and the record that they leave."""

from dataclasses import astuple, dataclass
from operator import add

import numpy as np
import pandas as pd

from winnable.arrays import Floats, Integers
from winnable.errors import InputError, counted
from winnable.row_samples import sampled_rows
from winnable.storable import require, storable
from winnable.wallet.latent.anova import Anova, anova
from winnable.wallet.latent.basis import note_on_logs
from winnable.wallet.latent.fitting import Fitter, LatentFit, fitter_for
from winnable.wallet.latent.sample import Sample, absent
from winnable.wallet.latent.structure import Options
from winnable.wallet.latent.views import Roles
from winnable.wallet.money.anchors import Anchors, split_from_known_wallets
from winnable.wallet.money.assumptions import Assumption, Sensitivity
from winnable.wallet.money.columns import SpendCounts, amounts, log_of_positive, notes_on_overlap, total_of
from winnable.wallet.money.gaussian import Customers, LogWallets, Split, fit_equations, view_weights, wallets
from winnable.wallet.money.level import Level
from winnable.wallet.money.summary import Totals

SAMPLED_ROWS = 50_000
ROWS_OF_EACH_KIND = 200


@storable("MoneyColumns")
@dataclass(frozen=True)
class MoneyColumns:
    """Total spend is the sum of the `spend` columns."""

    spend: tuple[str, ...]
    known_wallet: str | None
    upper_bound: str | None

    def customers(self, frame: pd.DataFrame, sample: Sample) -> Customers:
        return Customers(sample, *self.read(frame))

    def read(self, frame: pd.DataFrame) -> tuple[Floats, Floats, Floats]:
        """Total spend, the known wallets that are possible, and the upper bound."""
        spend = total_of([amounts(frame, name) for name in self.spend])
        known = amounts(frame, self.known_wallet)
        if self.known_wallet is not None:
            known = np.where((known > 0) & ~(known < spend), known, np.nan)
        return spend, known, amounts(frame, self.upper_bound)


@storable("WalletFit")
@dataclass(frozen=True, eq=False)
class WalletFit:
    """`split` and `level` are all that prediction needs beside the basis. `percentiles` are the fitted wallets'."""

    latent: LatentFit
    columns: MoneyColumns
    split: Split
    level: Level
    percentiles: Floats
    rows: int
    totals: Totals | None
    counts: tuple[SpendCounts, ...]
    assumptions: tuple[Assumption, ...]
    anova: Anova
    notes: tuple[str, ...]

    def __post_init__(self) -> None:
        require(self.split.parameters.coef.shape == self.latent.terms.shape, "its equations do not match its terms")
        require(set(self.split.parameters.families) == {"gaussian"}, "a wallet's equations are not Gaussian")
        require(isinstance(self.level, Level) and isinstance(self.columns, MoneyColumns), "it is malformed")
        require(self.percentiles.shape == (101,), "its percentiles are malformed")


@dataclass(frozen=True)
class Plan:
    """A wallet model's checked settings."""

    roles: Roles
    columns: MoneyColumns
    anchors: Anchors
    splines: tuple[str, ...]
    log: tuple[str, ...]
    shared_noise: float
    options: Options


def log_spends(frame: pd.DataFrame, roles: Roles) -> list[Floats]:
    """A sample's responses. Known wallets are not among them: they act on the split and the level."""
    return [absent(len(frame)), *(log_of_positive(amounts(frame, name)) for name in roles.responses)]


@dataclass(frozen=True)
class Tally:
    """Counts of the columns of money. Those of separate rows add up."""

    spend: tuple[SpendCounts, ...]  # the views', and then the other parts of the total
    rows: int
    above_bound: int
    blank_bounds: int
    refused_known: int

    @classmethod
    def of(cls, frame: pd.DataFrame, plan: Plan) -> "Tally":
        names = dict.fromkeys([*plan.roles.responses, *plan.columns.spend])
        counts = tuple(SpendCounts.of(name, amounts(frame, name)) for name in names)
        spend, known, bound = plan.columns.read(frame)
        refused = np.isnan(known) & ~np.isnan(amounts(frame, plan.columns.known_wallet))
        return cls(
            counts, len(frame), *(int(np.count_nonzero(rows)) for rows in (spend > bound, np.isnan(bound), refused))
        )

    def __add__(self, other: "Tally") -> "Tally":
        pairs = zip(self.spend, other.spend, strict=True)
        spend = tuple(SpendCounts(one.column, *map(add, astuple(one)[1:], astuple(more)[1:])) for one, more in pairs)
        return Tally(spend, *map(add, astuple(self)[1:], astuple(other)[1:]))

    def require_spend(self) -> None:
        for one in self.spend:
            if not one.positive:
                raise InputError(
                    f"Column {one.column!r} has no spend above zero in any row. Check it, or leave it out."
                )


@dataclass(frozen=True, eq=False)
class Draft:
    """Wallets that lack only their level. `measured` says whether known wallets set the split."""

    latent: LatentFit
    split: Split
    measured: bool
    notes: tuple[str, ...]


def fit_wallets(frame: pd.DataFrame, plan: Plan) -> WalletFit:
    tally = Tally.of(frame, plan)
    tally.require_spend()
    sample = Sample.learn(frame, plan.roles, log_spends(frame, plan.roles), plan.splines, log=plan.log)
    customers = plan.columns.customers(frame, sample)
    some = _some_of(customers, plan.options.seed)
    draft = draft_wallets(frame, fitter_for(sample, plan.roles), plan, some, customers)
    logs = draft.split.log_wallets(sample)
    return finish_wallets(plan, tally, draft, plan.anchors.level(logs, customers), (customers, logs), some)


def draft_wallets(frame: pd.DataFrame, fitter: Fitter, plan: Plan, some: Customers, known: Customers) -> Draft:
    """`frame` may be a sample. Of `known`, only the customers with a known wallet matter."""
    overlaps = notes_on_overlap({name: amounts(frame, name) for name in plan.columns.spend})
    equations = fit_equations(fitter, plan.roles, plan.options, view_weights(some.sample.responses[1:], some.spend))
    latent = equations.latent
    split = Split(latent.parameters, max(plan.shared_noise, equations.shared_noise), equations.doubt)
    measured = split_from_known_wallets(split, known)
    notes = (*note_on_logs(list(latent.basis.logs), plan.log), *overlaps, *latent.notes, *equations.notes)
    return Draft(latent, measured or split, measured is not None, notes)


def finish_wallets(
    plan: Plan, tally: Tally, draft: Draft, level: Level, described: tuple[Customers, LogWallets], some: Customers
) -> WalletFit:
    """The percentiles, the totals and the ANOVA are those of the customers that are `described`."""
    (customers, logs), counts = described, tally.spend[: len(plan.roles.views)]
    fitted = wallets(logs, level, customers)
    sensitivity = Sensitivity(draft.split, level, plan.anchors, some, draft.latent.widening)
    return WalletFit(
        draft.latent,
        plan.columns,
        draft.split,
        level,
        percentiles=np.quantile(fitted, np.linspace(0, 1, 101)),
        rows=tally.rows,
        totals=None if level.anchor == "none" else totals_of(sum_for_totals(fitted, customers.spend)),
        counts=counts,
        assumptions=(sensitivity.of_level(), sensitivity.of_split(measured=draft.measured), sensitivity.of_scale()),
        anova=anova(customers.sample, plan.roles, draft.latent.terms, plan.options.seed),
        notes=(*draft.notes, *_notes_on_spend(counts), *_notes_on_anchors(plan, tally)),
    )


def _some_of(customers: Customers, seed: int) -> Customers:
    """Enough customers for figures that need no more than two digits, with some of every kind that an anchor needs."""
    if customers.sample.n_rows <= SAMPLED_ROWS:
        return customers
    drawn = sampled_rows(customers.sample.n_rows, SAMPLED_ROWS, seed)
    return customers.take(np.unique(np.concatenate([drawn, *first_of_each_kind(customers)])))


def first_of_each_kind(customers: Customers) -> list[Integers]:
    return [np.flatnonzero(kind)[:ROWS_OF_EACH_KIND] for kind in (customers.is_known(), customers.can_be_ordered())]


def sum_for_totals(fitted: Floats, spend: Floats) -> Floats:
    has_spend = ~np.isnan(spend)
    return np.array([fitted.sum(), spend.sum(where=has_spend), fitted.sum(where=has_spend), np.sum(fitted == spend)])


def totals_of(sums: Floats) -> Totals:
    wallet, spent, wallet_with_spend, floored = sums.tolist()
    return Totals(wallet, spent, spent / wallet_with_spend, wallet - spent, int(floored))


def _notes_on_spend(counts: tuple[SpendCounts, ...]) -> list[str]:
    found = "; ".join(f"{one.column!r} is {one.unusable}" for one in counts if one.unusable)
    if not found:
        return []
    others = " and their other spend" if len(counts) > 1 else ""
    negative = " A negative total counts as zero." if any(one.negative for one in counts) else ""
    return [
        f"Spend {found}. Those values were left out of the fit, and the customers are estimated from their direct "
        f"predictors{others}.{negative}"
    ]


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
        notes.append(
            f"The known wallet ({columns.known_wallet!r}) is not positive, or is below spend, in {counted(refused)}. "
            "Those wallets were treated as unknown."
        )
    return notes
