"""The stages of fitting a wallet model, and the record that they leave."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from winnable.arrays import Floats
from winnable.errors import InputError, counted
from winnable.storage.registry import require, storable
from winnable.wallet.anchoring import Anchors, split_from_known_wallets
from winnable.wallet.anova import Anova, anova
from winnable.wallet.assumptions import Assumption, Sensitivity
from winnable.wallet.fitting import LatentFit, fitter_for
from winnable.wallet.formula import Customers, Split, wallets
from winnable.wallet.level import Level
from winnable.wallet.money import SpendCounts, amounts, log_of_positive, notes_on_overlap, total_of
from winnable.wallet.sample import Sample, absent, sampled_rows
from winnable.wallet.skew import note_on_logs
from winnable.wallet.spend_equations import fit_equations, view_weights
from winnable.wallet.starts import Options
from winnable.wallet.summary import Totals
from winnable.wallet.views import Roles

_SAMPLED_ROWS = 50_000


@storable
@dataclass(frozen=True)
class MoneyColumns:
    """Total spend is the sum of the `spend` columns."""

    spend: tuple[str, ...]
    known_wallet: str | None
    upper_bound: str | None

    def customers(self, frame: pd.DataFrame, sample: Sample) -> Customers:
        spend = total_of([amounts(frame, name) for name in self.spend])
        known = amounts(frame, self.known_wallet)
        if self.known_wallet is not None:
            known = np.where((known > 0) & ~(known < spend), known, np.nan)
        return Customers(sample, spend, known, amounts(frame, self.upper_bound))


@storable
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


def fit_wallets(frame: pd.DataFrame, plan: Plan) -> WalletFit:
    counts = tuple(SpendCounts.of(name, amounts(frame, name)) for name in plan.roles.responses)
    for name in dict.fromkeys([*plan.roles.responses, *plan.columns.spend]):
        if not (amounts(frame, name) > 0).any():
            raise InputError(f"Column {name!r} has no spend above zero in any row. Check it, or leave it out.")
    overlaps = notes_on_overlap({name: amounts(frame, name) for name in plan.columns.spend})
    sample = Sample.learn(frame, plan.roles, log_spends(frame, plan.roles), plan.splines, log=plan.log)
    customers = plan.columns.customers(frame, sample)
    some = _some_of(customers, plan.options.seed)
    weights = view_weights(some.sample.responses[1:], some.spend)
    equations = fit_equations(fitter_for(sample, plan.roles), plan.roles, plan.options, weights)
    latent = equations.latent
    split = Split(latent.parameters, max(plan.shared_noise, equations.shared_noise), equations.doubt)
    measured = split_from_known_wallets(split, customers)
    split = measured or split
    logs = split.log_wallets(sample)
    level = plan.anchors.level(logs, customers)
    fitted = wallets(logs, level, customers)
    sensitivity = Sensitivity(split, level, plan.anchors, some)
    notes = [
        *note_on_logs(list(sample.basis.logs), plan.log),
        *overlaps,
        *latent.notes,
        *equations.notes,
        *_notes_on_spend(counts),
        *_notes_on_anchors(frame, plan, customers),
    ]
    return WalletFit(
        latent,
        plan.columns,
        split,
        level,
        percentiles=np.quantile(fitted, np.linspace(0, 1, 101)),
        rows=len(frame),
        totals=None if level.anchor == "none" else _totals(fitted, customers.spend),
        counts=counts,
        assumptions=(
            sensitivity.of_level(),
            sensitivity.of_split(measured=measured is not None),
            sensitivity.of_scale(),
        ),
        anova=anova(sample, plan.roles, latent.terms, plan.options.seed),
        notes=tuple(notes),
    )


def _some_of(customers: Customers, seed: int) -> Customers:
    """Enough customers for figures that need no more than two digits, with some of every kind that an anchor needs."""
    if customers.sample.n_rows <= _SAMPLED_ROWS:
        return customers
    kinds = ~np.isnan(customers.known), (customers.spend > 0) & (customers.bound >= customers.spend)
    chosen = np.zeros(customers.sample.n_rows, dtype=bool)
    chosen[sampled_rows(len(chosen), _SAMPLED_ROWS, seed)] = True
    for kind in kinds:
        chosen[np.flatnonzero(kind)[:200]] = True
    return customers.take(np.flatnonzero(chosen))


def _totals(fitted: Floats, spend: Floats) -> Totals:
    has_spend = ~np.isnan(spend)
    wallet, spent = float(fitted.sum()), float(spend.sum(where=has_spend))
    share = spent / float(fitted.sum(where=has_spend))
    return Totals(wallet, spent, share, wallet - spent, int(np.count_nonzero(fitted == spend)))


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


def _notes_on_anchors(frame: pd.DataFrame, plan: Plan, customers: Customers) -> list[str]:
    columns, notes = plan.columns, []
    if above := int(np.count_nonzero(customers.spend > customers.bound)):
        notes.append(
            f"Spend is above its upper bound ({columns.upper_bound!r}) in {counted(above)}. No wallet can lie between "
            "the two, so those rows play no part in the ordering rule. Their wallets are estimated as usual."
        )
    if columns.upper_bound is not None and (blank := int(np.isnan(customers.bound).sum())):
        notes.append(f"The upper bound ({columns.upper_bound!r}) is blank in {counted(blank)}, which it cannot check.")
    if refused := int(np.sum(np.isnan(customers.known) & ~np.isnan(amounts(frame, columns.known_wallet)))):
        notes.append(
            f"The known wallet ({columns.known_wallet!r}) is not positive, or is below spend, in {counted(refused)}. "
            "Those wallets were treated as unknown."
        )
    return notes
