"""The job of `winnable wallet`: read the customers, fit their wallets, rank them, and check on rows held out."""

from collections import defaultdict
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from winnable.arrays import Floats, Integers, sampled_rows
from winnable.backend import LOCAL, Backend, Remote
from winnable.errors import InputError, counted, warn, without_warnings
from winnable.io import TableSource
from winnable.parameters import resolve_seed
from winnable.partitions.tables import Frames, sample_size
from winnable.progress import task
from winnable.wallet.attainable.model import AttainableSpend
from winnable.wallet.latent.partitioned import in_memory
from winnable.wallet.money import customers as money
from winnable.wallet.money.fitting import fit_wallets
from winnable.wallet.money.model import WalletModel
from winnable.workflows.notes import keeping_notes

LEADERS = 15
HELD_OUT = 0.2
# Each is enough for its figure: a share to a tenth of a point, a plot that can be read, and a factor to two digits.
_CHECKED_ROWS, _PLOTTED_ROWS, _DRIVER_ROWS = 500_000, 250, 20_000
# Any log repeats a customer within this many lines, and their hashes take 80 MB.
_MOST_IDS_COMPARED = 10_000_000


@dataclass(frozen=True, eq=False)
class OrderCheck:
    """Held-out rows with positive spend, and their wallets before any is raised to spend.

    `examples` has the spend, wallet and bound of a few of them. Without a bound, the order is wallet >= spend.
    """

    rows: int
    in_order: float
    below_spend: float
    above_bound: float | None
    spend_above_bound: int
    examples: pd.DataFrame


@dataclass(frozen=True, eq=False)
class Group:
    """Some customers, the sum of their headroom or index, and the `leaders` who have most, indexed by their rows."""

    rows: int
    total: float
    leaders: pd.DataFrame

    @classmethod
    def of(cls, estimates: pd.DataFrame) -> "Group":
        prize = _prize(estimates)
        return cls(len(prize), float(prize.sum()), estimates.iloc[np.argsort(-prize, kind="stable")[:LEADERS]])

    def __add__(self, other: "Group") -> "Group":
        leaders = Group.of(pd.concat([self.leaders, other.leaders])).leaders
        return Group(self.rows + other.rows, self.total + other.total, leaders)


@dataclass(frozen=True, eq=False)
class Ranking:
    """Non-buyers have no spend, or a blank. `by_tenth` is each tenth's part of all headroom, highest first."""

    buyers: Group
    non_buyers: Group
    by_tenth: Floats


@dataclass(frozen=True, eq=False)
class Attainable:
    model: AttainableSpend
    total: float


@dataclass(frozen=True, eq=False)
class WalletStudy:
    name: str
    model: WalletModel
    ranking: Ranking
    drivers: pd.Series
    order: OrderCheck | None
    attainable: Attainable | None
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        roles, non_buyers = self.model.fit_.roles, self.ranking.non_buyers
        plain = self.model.summary().to_dict()
        plain |= {
            "features": list(roles.predictors),
            "direct": list(roles.direct),
            "spend": {view.response: view.indirect for view in roles.views},
            "non_buyers": {"rows": non_buyers.rows, "headroom": non_buyers.total if "total_wallet" in plain else None},
            "held_out": self.order and {key: value for key, value in vars(self.order).items() if key != "examples"},
            "notes": self.notes,
        }
        return plain if self.attainable is None else plain | {"total_attainable_spend": self.attainable.total}


def study_wallets(
    table: TableSource,
    model: WalletModel,
    attainable: AttainableSpend | None = None,
    id_column: str | None = None,
    backend: Backend = LOCAL,
) -> WalletStudy:
    """The estimators are unfitted, and are left so. Their columns are spelled as the table spells them."""
    with keeping_notes() as notes:
        _refuse_repeated_ids(table, id_column)
        frames, sample = _read(table, model, backend)
        fitted = clone(model).keep(fit_wallets(frames, model.plan()))
        ranking = _named(_rank(frames, sample, fitted), table, id_column or _find_id(table, fitted.input_columns_))
        drivers = sample.ask(wallet_drivers, fitted)
        order = None if fitted.anchor_ == "none" else sample.ask(_check_order, model)
        reachable = None if attainable is None else _fit_attainable(frames, sample, attainable)
    return WalletStudy(table.name, fitted, ranking, drivers, order, reachable, [*table.notes, *notes])


def _refuse_repeated_ids(table: TableSource, id_column: str | None) -> None:
    """A purchase log would be fitted without complaint, and each of its lines taken for a customer."""
    if id_column is None:
        return
    hashes, is_filled = [], []
    for frame in table.frames([], ids=[id_column]):
        hashes.append(pd.util.hash_pandas_object(frame[id_column], index=False, categorize=False).to_numpy())
        is_filled.append(frame[id_column].notna().to_numpy())
        if sum(map(len, hashes)) >= _MOST_IDS_COMPARED:
            break
    repeats = np.flatnonzero(pd.Series(np.concatenate(hashes)).duplicated() & np.concatenate(is_filled))
    if len(repeats):
        (first,) = _identify(table, repeats[:1], id_column)
        raise InputError(
            f"--id {id_column!r} repeats in {counted(len(repeats))}, first as {first!r}. "
            "Wallets need one row a customer. If this is a purchase log, sum it up first with winnable rollup, giving "
            "it --customer, --date and --amount."
        )


def _read(table: TableSource, model: WalletModel, backend: Backend) -> tuple[Frames, Remote[pd.DataFrame]]:
    """Every row, and those that the checks use: all of them here, or on a cluster a sample."""
    plan = model.plan()
    numbers = [*plan.roles.responses, *plan.columns.spend]
    numbers += filter(None, [model.upper_bound, model.known_wallet, model.purchases])
    if backend is LOCAL:
        frames = in_memory(table.read(plan.roles.predictors, numbers=numbers))
        return frames, frames.parts.combine(itemgetter(0))
    frames = Frames.of(backend.scatter(table.frames(plan.roles.predictors, numbers=numbers), table.n_rows))
    most_rows = sample_size(money.SAMPLE_ROWS, len(plan.roles.predictors))
    if frames.n_rows > most_rows:
        warn(
            f"The equations, the totals and the leading customers come from all {frames.n_rows:,} rows. The "
            "tenths, the percentiles, the checks, and a level from known wallets or an upper bound use a random "
            f"sample of about {most_rows:,}."
        )
    return frames, frames.sample(most_rows)


def _rank(frames: Frames, sample: Remote[pd.DataFrame], fitted: WalletModel) -> Ranking:
    def estimate(frame: pd.DataFrame) -> pd.DataFrame:
        customers, _ = fitted.encode(frame)
        return pd.DataFrame(fitted.estimate(customers) | {"spend": customers.spend}, index=frame.index, copy=False)

    def groups(estimates: pd.DataFrame) -> tuple[Group, Group]:
        bought = estimates["spend"] > 0
        return Group.of(estimates[bought]), Group.of(estimates[~bought])

    def by_tenth(estimates: pd.DataFrame) -> Floats:
        prize = np.sort(_prize(estimates))[::-1]
        return np.array([tenth.sum() for tenth in np.array_split(prize, 10)]) / prize.sum()

    estimates = frames.parts.map(estimate)
    some = estimates.combine(itemgetter(0)) if estimates.is_whole else sample.then(estimate)
    buyers, non_buyers = estimates.map(groups).sum().get()
    return Ranking(buyers, non_buyers, some.ask(by_tenth))


def _named(ranking: Ranking, table: TableSource, id_column: str | None) -> Ranking:
    groups = ranking.buyers, ranking.non_buyers
    names = _identify(table, np.concatenate([group.leaders.index for group in groups]), id_column)
    buyers, non_buyers = (
        replace(group, leaders=group.leaders.set_axis(own))
        for group, own in zip(groups, (names[: len(groups[0].leaders)], names[len(groups[0].leaders) :]), strict=True)
    )
    return replace(ranking, buyers=buyers, non_buyers=non_buyers)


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


def wallet_drivers(frame: pd.DataFrame, fitted: WalletModel) -> pd.Series:
    """For each direct predictor, the factor between the wallets at the 10th and the 90th percentile of its effect.

    That is among the rows that have a value. Being blank is an item of its own, against those rows' mean.
    Predictors that are blank on the same rows share one such item, since the data cannot tell their blanks apart.
    """
    customers, _ = fitted.encode(frame.iloc[sampled_rows(len(frame), _DRIVER_ROWS, resolve_seed(fitted.random_state))])
    basis, features, spread = customers.sample.basis, customers.sample.features, {}
    coef = [fitted.fit_.formula.direct_coef * basis.columns_of([name]) for name in fitted.fit_.roles.direct]
    blanks: dict[bytes, dict[str, float]] = defaultdict(dict)
    # The direct predictors come first in the schema.
    for feature, values, effect in zip(
        basis.schema.features,
        features.columns,
        customers.sample.times(np.reshape(coef, (-1, len(basis)))),
        strict=False,
    ):
        blank = feature.is_blank(values)
        if not blank.all():
            spread[feature.name] = np.ptp(np.quantile(effect[~blank], [0.1, 0.9]))
        if blank.any() and not blank.all():
            blanks[blank.tobytes()][feature.name] = effect[blank].mean() - effect[~blank].mean()
    for effects in blanks.values():
        first, *others = effects
        name = f"{first} and {len(others)} more are blank" if others else f"{first} is blank"
        spread[name] = abs(sum(effects.values()))
    return np.exp(pd.Series(spread, dtype=float)).sort_values(ascending=False, kind="stable")


def _fit_attainable(frames: Frames, sample: Remote[pd.DataFrame], model: AttainableSpend) -> Attainable:
    fitted = sample.ask(clone(model).fit)
    return Attainable(fitted, float(frames.parts.map(lambda frame: fitted.predict_quietly(frame)[0].sum()).sum().get()))


def _check_order(frame: pd.DataFrame, model: WalletModel) -> OrderCheck | None:
    if model.upper_bound is None and model.plan().method == "purchases":
        return None  # these wallets cannot be below spend, so there is nothing to check
    rows = np.random.default_rng(resolve_seed(model.random_state)).choice(
        len(frame), min(len(frame), _CHECKED_ROWS), replace=False
    )
    held, kept = np.split(rows, [round(HELD_OUT * len(rows))])
    try:
        # The fit on all rows has already warned of whatever this one would.
        with task("Checking on held-out rows"), without_warnings():
            refitted = clone(model).fit(frame.iloc[kept])
    except InputError as error:
        warn(f"No rows could be held out, because the other {counted(len(kept))} cannot be fitted: {error}")
        return None
    customers, _ = refitted.encode(frame.iloc[held])
    unscaled = refitted.fit_.formula.before_level(customers)
    wallet = unscaled.seen + np.exp(refitted.fit_.level.value) * unscaled.unseen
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
