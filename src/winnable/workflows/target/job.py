"""The whole job of `winnable target`: each row's action under prices and limits, with a random control if wanted."""

import hashlib
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from winnable import progress
from winnable.arrays import Booleans, Floats, Integers
from winnable.backend import LOCAL, Backend
from winnable.data.arms import Arms
from winnable.data.drift import DriftWatch
from winnable.data.schema import warn_of_novelties
from winnable.data.values import label_text
from winnable.decisions.constraints import Limits
from winnable.decisions.guardrails import GuardrailTerms
from winnable.decisions.price_list import PriceList
from winnable.decisions.prices import Prices
from winnable.decisions.record import offering, profiles_of, rule_of
from winnable.decisions.rule import ACTION, NET_GAIN, PLANNED, RANDOMIZED, Actions, Offers, Rule
from winnable.errors import InputError, counted, without_warnings
from winnable.io import Destination, TableSource, Written, check_output
from winnable.parameters import check_share, resolve_seed
from winnable.uplift.base import UpliftEstimator
from winnable.workflows.batches import Added, write_with_columns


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


def draw_holdout(arms: Arms, actions: Actions, share: float | None, rng: np.random.Generator) -> TargetList:
    """Leave `share` of those chosen for each treatment untreated."""
    held_out = np.zeros(len(actions.arm), dtype=bool)
    if share is not None:
        for code in range(1, len(arms)):
            rows = np.flatnonzero(actions.arm == code)
            held_out[rng.choice(rows, round(share * len(rows)), replace=False)] = True
    cost, net_gain = (np.where(held_out, 0.0, money) for money in (actions.cost, actions.net_gain))
    return TargetList(arms, actions.arm, held_out, cost, net_gain)


def write_list(chosen: TargetList, names: list[str], table: TableSource, out: Destination, verbatim: bool) -> Written:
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

    return write_with_columns(out, LOCAL.stream(add, table.batches([])), table.n_rows, verbatim)


@dataclass(frozen=True)
class Campaign:
    """The limits apply to the rows chosen, before `holdout` of them are kept back."""

    prices: PriceList
    limits: Limits = field(default_factory=Limits)
    guardrail_terms: GuardrailTerms = field(default_factory=GuardrailTerms)
    holdout: float | None = None
    trust_scores: bool = False
    doses: Sequence[Any] | None = None
    seed: int = 0
    id: str | None = None  # the column whose hash settles ties, in place of the seed

    def __post_init__(self) -> None:
        resolve_seed(self.seed)
        if self.holdout is not None:
            check_share("--holdout", self.holdout)


def target_table(
    model: Any,
    table: TableSource,
    campaign: Campaign,
    out: Destination,
    verbatim: bool = False,
    backend: Backend = LOCAL,
) -> tuple[TargetList, Written]:
    """The table is read twice, in batches: to find each row's offers, and to write its action."""
    names = [ACTION, NET_GAIN] + [RANDOMIZED, PLANNED] * (campaign.holdout is not None)
    _check_model(model, campaign.prices)
    check_output(out, table, names)
    model = offering(model, campaign.doses)
    prices = _read_prices(model, table, campaign.prices)
    rule = rule_of(model, campaign.limits, campaign.trust_scores, campaign.guardrail_terms)
    order = None if campaign.id is None else _order_by_id(table, campaign.id)
    offers = _make_offers(model, table, rule, prices, backend)
    # Mixed with the gains, so that the next campaign does not hold out the same rows again.
    rng = np.random.default_rng([campaign.seed, zlib.crc32(offers.net_gain.data)])
    with progress.task("Choosing"):
        actions = rule.actions(offers, rng.permutation(table.n_rows) if order is None else order)
    chosen = draw_holdout(model.arms_, actions, campaign.holdout, rng)
    return chosen, write_list(chosen, names, table, out, verbatim)


def _order_by_id(table: TableSource, name: str) -> Integers:
    """A lot that a query can draw too: the rows in the order of their ids' MD5 hashes."""
    name, hashes, blanks = table.resolve(name, "--id"), bytearray(), 0
    for frame in table.frames([], ids=[name]):
        texts, blanks = map(label_text, frame[name].astype(object)), blanks + int(frame[name].isna().sum())
        hashes += b"".join(hashlib.md5(text.encode(), usedforsecurity=False).digest() for text in texts)
    if blanks:
        raise InputError(f"--id {name!r} is blank in {counted(blanks)}. Fill those in, or name another column.")
    lots, order = np.unique(np.frombuffer(hashes, "S16"), return_index=True)
    if repeats := table.n_rows - len(lots):
        raise InputError(f"--id {name!r} repeats in {counted(repeats)}. Name a column that differs in every row.")
    return order


def _check_model(model: Any, prices: PriceList) -> None:
    if not isinstance(model, UpliftEstimator):
        raise InputError(
            f"A {type(model).__name__} gives no uplift. Target with a model from winnable fit; a wallet's headroom "
            "can be its --value-column."
        )
    if (prices.conversion_cost or prices.conversion_cost_per_dose) and not hasattr(model, "predict_outcomes"):
        raise InputError(
            f"--conversion-cost needs each row's chance of converting, which a {type(model).__name__} does not "
            "predict. Fit with --model auto, two-model or s-learner, or give the expected cost with --cost."
        )


def _read_prices(model: UpliftEstimator, table: TableSource, price_list: PriceList) -> Prices:
    price_list = price_list.for_arms(model.arms_).resolved(lambda name: table.resolve(name, "a value or a cost"))
    names = price_list.columns
    columns = table.read([], numbers=names) if names else pd.DataFrame(index=pd.RangeIndex(table.n_rows))
    return price_list.read(columns, model.arms_, model.outcome_)


def _make_offers(model: UpliftEstimator, table: TableSource, rule: Rule, prices: Prices, backend: Backend) -> Offers:
    """Values that fitting never saw, and columns that have shifted, are counted over all batches and told once."""
    has_coupons = prices.conversion_cost is not None
    shape = prices.cost.shape
    capped = tuple(np.empty(shape) for guardrail in rule.guardrails if guardrail.cap is not None)
    offers = Offers(np.empty(shape), np.empty(shape) if has_coupons else prices.cost, capped)
    watch, novelties, start = DriftWatch(profiles_of(model), model.schema_), Counter[str](), 0
    binned: Floats | float = 0.0

    def score(typed: pd.DataFrame) -> tuple[Floats, Floats | None, dict[str, int], Floats]:
        features = model.schema_.encode(typed)
        untreated = _untreated_outcomes(model, typed) if has_coupons else None
        return rule.scores(model, features), untreated, features.count_novelties(), watch.count(features)

    with progress.task("Scoring", table.n_rows) as advance:
        batches = ((len(typed), typed) for typed in table.frames(schema=model.schema_))
        for n_rows, (uplift, untreated, new_values, counts) in backend.stream(score, batches):
            rows, binned = slice(start, start := start + n_rows), binned + counts
            novelties.update(new_values)
            batch = rule.offers(uplift, prices.take(rows), untreated)
            offers.net_gain[rows] = batch.net_gain
            for effects, own in zip(capped, batch.capped, strict=True):
                effects[rows] = own
            if has_coupons:
                offers.cost[rows] = batch.cost
            advance(n_rows)
    warn_of_novelties(novelties)
    watch.warn_of_shifts(binned)
    return offers


def _untreated_outcomes(model: Any, typed: pd.DataFrame) -> Floats:
    with without_warnings():
        return np.asarray(model.predict_outcomes(typed))[:, 0]
