"""The whole job of `winnable wallet`: fit on a table, check on rows held out, and find who has most to win."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from winnable.arrays import Floats, Integers
from winnable.errors import InputError, counted, warn, without_warnings
from winnable.io import TableSource
from winnable.parameters import resolve_seed
from winnable.progress import task
from winnable.row_samples import sampled_rows
from winnable.wallet.attainable.model import AttainableSpend
from winnable.wallet.money.gaussian import Customers
from winnable.wallet.money.model import WalletModel
from winnable.workflows.notes import keeping_notes

LEADERS = 15
HELD_OUT = 0.2
_CHECKED_ROWS = 500_000
_PLOTTED_ROWS = 250
_DRIVER_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class OrderCheck:
    """Held-out rows with positive spend, and wallets before the floor, which would put every one above spend.

    `examples` has the spend, wallet and bound of a few of them. Without a bound, the order is wallet >= spend.
    """

    rows: int
    in_order: float
    below_spend: float
    above_bound: float | None
    spend_above_bound: int
    examples: pd.DataFrame


@dataclass(frozen=True, eq=False)
class WalletStudy:
    """`leaders` have the most headroom, or the highest index. `by_tenth` ranks customers in the same way.

    `drivers` is, for each direct predictor, the factor between the wallets at its 10th and 90th percentile of effect.
    """

    name: str
    model: WalletModel
    leaders: pd.DataFrame
    by_tenth: Floats
    drivers: pd.Series
    order: OrderCheck | None
    attainable: AttainableSpend | None
    attainable_total: float | None
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        roles = self.model.fit_.latent.roles
        plain = self.model.summary().to_dict() | {
            "features": list(roles.predictors),
            "direct": list(roles.direct),
            "spend": {view.response: view.indirect for view in roles.views},
            "held_out": self.order and {key: value for key, value in vars(self.order).items() if key != "examples"},
            "notes": self.notes,
        }
        return plain if self.attainable is None else plain | {"total_attainable_spend": self.attainable_total}


def study_wallets(
    table: TableSource, model: WalletModel, attainable: AttainableSpend | None = None, id_column: str | None = None
) -> WalletStudy:
    """The estimators are unfitted, and are left so. Their columns are spelled as the table spells them."""
    with keeping_notes() as notes:
        frame = table.read(model.plan().roles.predictors, numbers=money_columns(model))
        study = describe_wallets(frame, model, clone(model).fit(frame))
        if attainable is not None:
            attainable = clone(attainable).fit(frame)
            study = replace(study, attainable=attainable, attainable_total=float(attainable.predict(frame).sum()))
        leaders = with_names(study.leaders, table, id_column, list(frame))
    return replace(study, name=table.name, leaders=leaders, notes=[*table.notes, *notes])


def money_columns(model: WalletModel) -> list[str]:
    plan = model.plan()
    return [*plan.roles.responses, *plan.columns.spend, *filter(None, [model.upper_bound, model.known_wallet])]


def describe_wallets(frame: pd.DataFrame, model: WalletModel, fitted: WalletModel) -> WalletStudy:
    """What these rows show. The caller adds the names and the notes."""
    seed, (customers, _) = resolve_seed(model.random_state), fitted.encode(frame)
    estimates = estimate_table(fitted, customers)
    prize = np.sort(_prize(estimates))[::-1]
    return WalletStudy(
        "",
        fitted,
        leaders_of(estimates),
        by_tenth=np.array([tenth.sum() for tenth in np.array_split(prize, 10)]) / prize.sum(),
        drivers=_drivers(fitted, customers.take(sampled_rows(len(frame), _DRIVER_ROWS, seed))),
        order=None if fitted.anchor_ == "none" else _check_order(model, frame, seed),
        attainable=None,
        attainable_total=None,
        notes=[],
    )


def estimate_table(fitted: WalletModel, customers: Customers) -> pd.DataFrame:
    spend = {} if fitted.anchor_ == "none" else {"spend": customers.spend}
    return pd.DataFrame(fitted.estimate(customers) | spend, copy=False)


def leaders_of(estimates: pd.DataFrame) -> pd.DataFrame:
    return estimates.iloc[np.argsort(-_prize(estimates), kind="stable")[:LEADERS]]


def with_names(leaders: pd.DataFrame, table: TableSource, id_column: str | None, used: list[str]) -> pd.DataFrame:
    """`leaders` are indexed by their positions in the table."""
    return leaders.set_axis(_identify(table, leaders.index.to_numpy(), id_column or _find_id(table, used)))


def _prize(estimates: pd.DataFrame) -> Floats:
    return np.asarray(estimates["headroom" if "headroom" in estimates else "wallet_index"])


def _find_id(table: TableSource, used: list[str]) -> str | None:
    """The first column, if it is in no other use and tells nearly every row apart."""
    first = table.columns[0]
    facts = table.facts([first])[first]
    is_id = first not in used and (facts.kind == "category" or facts.whole_numbers)
    return first if is_id and facts.n_distinct >= 0.97 * table.n_rows else None


def _identify(table: TableSource, rows: Integers, id_column: str | None) -> pd.Index:
    if id_column is None:
        return pd.Index([f"{row + 1:,}" for row in rows], name="Row")
    labels: dict[int, Any] = {}
    start = 0
    for frame in table.frames([], ids=[id_column]):
        labels |= {row: frame[id_column].iloc[row - start] for row in rows if start <= row < start + len(frame)}
        start += len(frame)
    return pd.Index(["" if pd.isna(labels[row]) else str(labels[row]) for row in rows], name=id_column)


def _drivers(model: WalletModel, customers: Customers) -> pd.Series:
    latent = model.fit_.latent
    effects = latent.basis.matrix(customers.sample.features) * latent.parameters.coef[0]
    spread = {
        name: np.ptp(np.quantile(effects[:, latent.basis.columns_of([name])].sum(axis=1), [0.1, 0.9]))
        for name in latent.roles.direct
    }
    return np.exp(pd.Series(spread, dtype=float)).sort_values(ascending=False, kind="stable")


def _check_order(model: WalletModel, frame: pd.DataFrame, seed: int) -> OrderCheck | None:
    rows = np.random.default_rng(seed).choice(len(frame), min(len(frame), _CHECKED_ROWS), replace=False)
    held, kept = np.split(rows, [round(HELD_OUT * len(rows))])
    try:
        # The fit on all rows has already warned of whatever this one would.
        with task("Checking on held-out rows"), without_warnings():
            refitted = clone(model).fit(frame.iloc[kept])
    except InputError as error:
        warn(f"No rows could be held out, because the other {counted(len(kept))} cannot be fitted: {error}")
        return None
    customers, _ = refitted.encode(frame.iloc[held])
    wallet = np.exp(refitted.fit_.level.value) * refitted.fit_.split.log_wallets(customers.sample).unscaled
    found = pd.DataFrame({"spend": customers.spend, "wallet": wallet, "bound": customers.bound})
    found = found[(found["spend"] > 0) & (found["bound"].notna() | (model.upper_bound is None))]
    impossible = found["spend"] > found["bound"]
    found = found[~impossible]
    if found.empty:
        warn("No held-out row has positive spend at or below its upper bound, so the order could not be checked.")
        return None
    below, above = found["wallet"] < found["spend"], found["wallet"] > found["bound"]
    examples = found.head(_PLOTTED_ROWS).sort_values("wallet", ignore_index=True)
    check = OrderCheck(len(found), float(np.mean(~below & ~above)), float(below.mean()), None, 0, examples)
    if model.upper_bound is None:
        return check
    return replace(check, above_bound=float(above.mean()), spend_above_bound=int(impossible.sum()))
