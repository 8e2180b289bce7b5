"""The whole job of `winnable target`: each row's action under prices and limits, with a random control if wanted."""

import zlib
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from winnable import progress
from winnable.arrays import Booleans, Floats, Integers
from winnable.data.arms import Arms
from winnable.data.columns import label_text
from winnable.data.schema import warn_of_novelties
from winnable.decisions.allocation import allocate
from winnable.decisions.price_list import PriceList
from winnable.errors import InputError, warn, without_warnings
from winnable.io import Destination, TableSource, Written, check_output
from winnable.parameters import check_integer, check_number, check_share, resolve_seed
from winnable.uplift.base import UpliftEstimator
from winnable.workflows.batches import Added, run_here, write_with_columns
from winnable.workflows.fit.record import record_of
from winnable.workflows.fit.selecting import ACTION, NET_GAIN, PLANNED, RANDOMIZED


@dataclass(frozen=True)
class Campaign:
    """The limits apply to the rows chosen, before `holdout` of them are kept back."""

    prices: PriceList
    budget: float | None = None
    max_contacts: int | None = None
    holdout: float | None = None
    trust_scores: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        resolve_seed(self.seed)
        if self.budget is not None:
            check_number("--budget", self.budget, 0)
        if self.max_contacts is not None:
            check_integer("--max-contacts", self.max_contacts, 0)
        if self.holdout is not None:
            check_share("--holdout", self.holdout)


@dataclass(frozen=True, eq=False)
class TargetList:
    """`planned` holds arm codes. `cost` and `net_gain` are as expected, and 0 for rows that are not treated."""

    arms: Arms
    planned: Integers
    held_out: Booleans
    cost: Floats
    net_gain: Floats

    @property
    def action(self) -> Integers:
        return np.where(self.held_out, 0, self.planned)

    def totals(self) -> pd.DataFrame:
        """A row an arm, control first. Rows held out count under the control, and beside their planned arm."""
        action, n_arms = self.action, len(self.arms)
        sums = {"rows": None, "cost": self.cost, "net_gain": self.net_gain}
        table = {name: np.bincount(action, values, n_arms) for name, values in sums.items()}
        table["held_out"] = np.bincount(self.planned[self.held_out], minlength=n_arms)
        return pd.DataFrame(table, index=pd.Index(self.arms.labels, dtype=object))


def target_table(
    model: Any, table: TableSource, campaign: Campaign, out: Destination, verbatim: bool = False
) -> tuple[TargetList, Written]:
    """The table is read twice, in batches: to find each row's gain and cost, and to write its action."""
    if not isinstance(model, UpliftEstimator):
        raise InputError(
            f"A {type(model).__name__} gives no uplift. Target with a model from winnable fit; a wallet's headroom "
            "can be its --value-column."
        )
    names = [ACTION, NET_GAIN] + [RANDOMIZED, PLANNED] * (campaign.holdout is not None)
    check_output(out, table, names)
    chosen = _choose(*_gains_and_costs(model, table, campaign), model.arms_, campaign)
    return chosen, _write(chosen, names, table, out, verbatim)


def _gains_and_costs(model: UpliftEstimator, table: TableSource, campaign: Campaign) -> tuple[Floats, Floats]:
    """What each treatment is expected to bring each row, and what it costs, as (rows, treatments)."""
    price_list, outcome = campaign.prices.for_arms(model.arms_), model.outcome_
    price_list = price_list.resolved(lambda name: table.resolve(name, "a value or a cost"))
    if price_list.conversion_cost and not hasattr(model, "predict_outcomes"):
        raise InputError(
            f"--conversion-cost needs each row's chance of converting, which a {type(model).__name__} does not "
            "predict. Fit with --model auto, two-model or s-learner, or give the expected cost with --cost."
        )
    prices = price_list.read(_price_columns(table, price_list.columns), model.arms_, outcome)
    uplift, novelties, start = np.empty(prices.cost.shape), Counter[str](), 0
    treated = np.empty_like(uplift) if price_list.conversion_cost else None
    with progress.task("Scoring", table.n_rows) as advance:
        for typed in table.frames(schema=model.schema_):
            rows, features = slice(start, start := start + len(typed)), model.schema_.encode(typed)
            novelties.update(features.count_novelties())
            uplift[rows] = model.predict_features(features)
            if treated is not None:
                treated[rows] = _treated_outcomes(model, typed)
            advance(len(typed))
    warn_of_novelties(novelties)
    if not campaign.trust_scores:
        _keep_to_the_evidence(uplift, model)
    uplift *= prices.value[:, None]
    return np.negative(uplift, out=uplift) if outcome.minimize else uplift, prices.expected_cost(treated)


def _price_columns(table: TableSource, names: list[str]) -> pd.DataFrame:
    return table.read([], numbers=names) if names else pd.DataFrame(index=pd.RangeIndex(table.n_rows))


def _treated_outcomes(model: Any, typed: pd.DataFrame) -> Floats:
    # Values that fitting never saw are counted over all batches, and told once.
    with without_warnings():
        return np.asarray(model.predict_outcomes(typed))[:, 1:]


def _keep_to_the_evidence(uplift: Floats, model: UpliftEstimator) -> None:
    """Picking the highest of scores that are noise promises a profit that will not come."""
    if (record := record_of(model)) is None:
        warn("This model was saved without a held-out test, so its scores are taken on trust. winnable fit tests one.")
        return
    for position, label in enumerate(model.arms_.treatments):
        if record.beats_random[position]:
            continue
        effect = record.effects[position]
        uplift[:, position] = effect or 0.0
        found = (
            "of an effect, or that its scores beat random targeting, so nobody gets it"
            if effect is None
            else f"that its scores beat random targeting, so every row is given the overall effect ({effect:+.3g})"
        )
        warn(f"For {label!r} the experiment gave no evidence {found}. --trust-scores uses the scores anyway.")


def _choose(gain: Floats, cost: Floats, arms: Arms, campaign: Campaign) -> TargetList:
    # Mixed with the gains, so that the next campaign does not hold out the same rows again.
    rng = np.random.default_rng([campaign.seed, zlib.crc32(np.ascontiguousarray(gain).data)])
    # Ties at a limit are settled by lot, and not by how the file was sorted.
    order = rng.permutation(len(gain))
    with progress.task("Choosing"):
        limits: dict[str, Any] = {"budget": campaign.budget, "max_contacts": campaign.max_contacts}
        best = allocate(gain[order], value=1.0, cost=cost[order], **limits)
    place = np.empty_like(order)
    place[order] = np.arange(len(order))
    chosen = TargetList(arms, best.choice[place] + 1, np.zeros(len(gain), bool), best.cost[place], best.net_gain[place])
    return chosen if campaign.holdout is None else _hold_out(chosen, campaign.holdout, rng)


def _hold_out(chosen: TargetList, share: float, rng: np.random.Generator) -> TargetList:
    held_out = chosen.held_out.copy()
    for code in range(1, len(chosen.arms)):
        rows = np.flatnonzero(chosen.planned == code)
        held_out[rng.choice(rows, round(share * len(rows)), replace=False)] = True
    cost, net_gain = (np.where(held_out, 0.0, money) for money in (chosen.cost, chosen.net_gain))
    return replace(chosen, held_out=held_out, cost=cost, net_gain=net_gain)


def _write(chosen: TargetList, names: list[str], table: TableSource, out: Destination, verbatim: bool) -> Written:
    labels, action, start = pd.Index(map(label_text, chosen.arms.labels)), chosen.action, 0

    def add(typed: pd.DataFrame) -> Added:
        nonlocal start
        rows = slice(start, start := start + len(typed))
        columns = {
            ACTION: pd.Categorical.from_codes(action[rows], labels),
            NET_GAIN: chosen.net_gain[rows],
            RANDOMIZED: (chosen.planned[rows] > 0).astype(np.int8),
            PLANNED: pd.Categorical.from_codes(chosen.planned[rows], labels),
        }
        return {name: columns[name] for name in names}, {}

    return write_with_columns(out, run_here(add, table.batches([])), table.n_rows, verbatim)
