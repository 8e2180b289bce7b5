"""Policy trees: a model's advice as a few rules that people can read, with their value on held-out rows.

A greedy tree stops wherever no single split changes the best arm. So each split is chosen together with the best
split of each of its sides, which makes a tree of depth two the best one over the candidate conditions.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from winnable.arrays import Array, Booleans, Floats, Integers, sampled_rows
from winnable.data.arms import Arms
from winnable.data.experiment import Experiment
from winnable.data.frames import as_frame, check_aligned, require_columns
from winnable.data.schema import Features, Schema, warn_of_novelties
from winnable.decisions.policy import PolicyValue, policy_value_of
from winnable.decisions.prices import Prices, pandas_by_row
from winnable.engine.binning import Binned, Binner
from winnable.explain.conditions import COARSE_BINS, candidate_conditions, explained_by_bins
from winnable.explain.inputs import read_held_out_rows, require_uplift_model
from winnable.limits import MAX_POLICY_DEPTH
from winnable.parameters import RandomState, check_integer, check_number
from winnable.threads import stop_if_abandoned
from winnable.uplift.base import ROLES, UpliftEstimator
from winnable.uplift.tree.conditions import describe_path, narrowed

# Looking ahead tries every pair of conditions, so its time grows with the square of this.
_MOST_FEATURES = 16
# A rule has to earn this share of all that choosing row by row could add to the best single arm.
_COMPLEXITY_PENALTY = 0.02
# The search reads predictions, which are smooth, so more rows would hardly move a cut.
_SEARCHED_ROWS = 10_000


@dataclass(frozen=True, eq=False)
class PolicyRule:
    bins_by_feature: dict[int, Booleans]
    arm: int

    def matches(self, binned: Binned) -> Booleans:
        matched = np.ones(binned.n_rows, dtype=bool)
        for feature, bins in self.bins_by_feature.items():
            matched &= bins[binned.X_binned[:, feature]]
        return matched


class PolicySearch:
    """`gain` is (rows, treatments): what each treatment would bring over the control."""

    def __init__(self, binned: Binned, gain: Floats, weight: Floats, min_share: float) -> None:
        self._binned, self._gain, self._weight = binned, gain / (np.abs(gain).max() or 1.0), weight / weight.sum()
        self._reward = self._weight[:, None] * np.column_stack([np.zeros(len(gain)), self._gain])
        attainable = self._reward.max(axis=1).sum() - self._reward.sum(axis=0).max()
        self._penalty, self._min_share = _COMPLEXITY_PENALTY * attainable + 1e-9, min_share

    def rules(self, depth: int) -> list[PolicyRule]:
        return self._divide(np.arange(self._binned.n_rows), {}, depth)

    def _divide(self, rows: Integers, path: dict[int, Booleans], depth: int) -> list[PolicyRule]:
        stop_if_abandoned()
        split = self._best_split(rows, looks_ahead=depth > 1) if depth else None
        if split is None:
            return [PolicyRule(path, int(self._reward[rows].sum(axis=0).argmax()))]
        feature, bins = split
        inside = bins[self._binned.X_binned[rows, feature]]
        sides = (rows[inside], bins), (rows[~inside], ~bins)
        return [rule for part, side in sides for rule in self._divide(part, narrowed(path, feature, side), depth - 1)]

    def _best_split(self, rows: Integers, looks_ahead: bool) -> tuple[int, Booleans] | None:
        binned, weight, gain = self._binned.take(rows), self._weight[rows], self._gain[rows]
        features = np.argsort(-explained_by_bins(binned, weight, gain), kind="stable")[:_MOST_FEATURES].tolist()
        splits = [(f, bins) for f in features for bins in candidate_conditions(binned, f, weight, gain)]
        if not splits:
            return None
        holds = np.array([bins[binned.X_binned[:, feature]] for feature, bins in splits], dtype=np.float64)
        # The first amount is the weight, and the others are each arm's reward.
        amounts = np.column_stack([weight, self._reward[rows]]).T
        whole, inside = amounts.sum(axis=1)[:, None], amounts @ holds.T
        values = [self._leaf_value(inside), self._leaf_value(whole - inside)]
        if looks_ahead:
            both = np.array(
                [(holds * amount) @ holds.T if amount.any() else np.zeros((len(holds),) * 2) for amount in amounts]
            )
            for side, (total, part) in enumerate([(inside, both), (whole - inside, inside[:, None] - both)]):
                divided = self._leaf_value(part) + self._leaf_value(total[:, :, None] - part)
                values[side] = np.maximum(values[side], divided.max(axis=1) - self._penalty)
        value = values[0] + values[1] - self._penalty
        return splits[int(value.argmax())] if value.max() > whole[1:].max() else None

    def _leaf_value(self, amounts: Floats) -> Floats:
        return np.where(amounts[0] >= self._min_share, amounts[1:].max(axis=0), -np.inf)


@dataclass(frozen=True, eq=False)
class PolicyRules:
    """Every row matches exactly one rule."""

    schema: Schema
    binner: Binner
    rules: tuple[PolicyRule, ...]

    @classmethod
    def learn(cls, features: Features, gain: Floats, weight: Floats, depth: int, min_share: float) -> "PolicyRules":
        """From each treatment's predicted gain over the control. No outcome is looked at."""
        rows = sampled_rows(features.n_rows, _SEARCHED_ROWS)
        binned = Binned.learn(features.take(rows), COARSE_BINS)
        rules = PolicySearch(binned, gain[rows], weight[rows], min_share).rules(depth)
        return cls(features.schema, binned.binner, tuple(rules))

    def rule_of(self, features: Features) -> Integers:
        binned, matched = Binned(self.binner, self.binner.transform(features)), np.zeros(features.n_rows, np.uint8)
        for position, rule in enumerate(self.rules):
            matched[rule.matches(binned)] = position
        return matched

    @property
    def arm_codes(self) -> Integers:
        return np.array([rule.arm for rule in self.rules])

    def describe(self) -> list[str]:
        return [describe_path(self.schema, self.binner, rule.bins_by_feature) for rule in self.rules]


@dataclass(frozen=True, eq=False, repr=False)
class PolicyTree:
    """`value` is measured on rows whose outcomes had no part in the rules."""

    policy: PolicyRules
    arms: Arms
    shares: Floats
    predicted_gains: Floats
    value: PolicyValue

    def predict(self, table: Any) -> Array:
        """The label of the arm that the rules give each row."""
        features = self.policy.schema.encode(table)
        warn_of_novelties(features.count_novelties())
        return self._actions()[self.policy.rule_of(features)]

    def to_frame(self) -> pd.DataFrame:
        """A row a rule: its action, its share of the rows, and their predicted gain over the control."""
        columns = {"action": self._actions(), "share": self.shares, "predicted_gain": self.predicted_gains}
        return pd.DataFrame({"rule": self.policy.describe(), **columns})

    def rules(self) -> str:
        rows = self.to_frame().itertuples()
        return "\n".join(f"{row.rule}: {self.arms.name} = {row.action!r} ({row.share:.0%} of rows)" for row in rows)

    def _actions(self) -> Array:
        return np.array(self.arms.labels, dtype=object)[self.policy.arm_codes]

    def __repr__(self) -> str:
        return f"{self.rules()}\n\nOn held-out rows. {self.value!r}"


def policy_tree(
    model: UpliftEstimator,
    table: Any,
    y: Any,
    *,
    value: Any = None,
    cost: Any = None,
    max_depth: int = 2,
    min_share: float = 0.02,
    treatment: Any = None,
    sample_weight: Any = None,
    propensity: Any = None,
    unit: Any = None,
    strata: Any = None,
    adjust_for: Any = None,
    count: Any = None,
    population: str | None = None,
    held_out: bool = False,
    minimize: bool | None = None,
    random_state: RandomState = 0,
) -> PolicyTree:
    """A few readable rules that keep most of the gain that the model predicts, and their value on held-out rows.

    This is a policy tree, as in Athey and Wager (2021), searched on the model's predictions. Its value is a doubly
    robust estimate.

    Parameters
    ----------
    model : uplift estimator
        A fitted model of any kind.
    table : table or array
        Rows with the features that the model was fitted on.
    y : array-like or str
        The outcome, as values or as the name of a column of the table.
    value : float, array-like or str, optional
        What one unit of the outcome is worth. Without it, the rules seek the best mean outcome.
    cost : float, array-like or dict, optional
        What treating a row costs, as for `allocate`. It needs `value`.
    max_depth : int, default 2
        The most conditions in a rule, up to 4.
    min_share : float, default 0.02
        The smallest share of the rows that a rule may cover.
    treatment : array-like or str, optional
        Each row's arm. From here to `population`, the default is what was named in `fit`.
    sample_weight : array-like or str, optional
        Sampling weights.
    propensity : array-like or str, optional
        Each row's probability of treatment.
    unit : array-like or str, optional
        The group that was randomized, if rows were not.
    strata : array-like, str or list of str, optional
        The groups within which the arms were drawn.
    adjust_for : array-like, str or list of str, optional
        Columns that came before treatment, to adjust for.
    count : array-like or str, optional
        The number of independent people that each row stands for.
    population : {"all", "treated", "overlap"}, optional
        Whose effect is measured, where propensities differ.
    held_out : bool, default False
        True says that the model was fitted on none of these rows. Otherwise a copy of it is fitted on half of them,
        and only the other half is measured.
    minimize : bool, optional
        Whether the outcome is a harm. The default is what the model was told.
    random_state : int, default 0
        Fixes the halves and the models that are fitted on them.

    Returns
    -------
    PolicyTree
        It has `rules()`, `to_frame()`, `predict(table)` and the measured `value`.
    """
    require_uplift_model(model)
    roles = dict(
        zip(ROLES, (treatment, sample_weight, propensity, unit, strata, adjust_for, count, population), strict=True)
    )
    prices = _read_prices(model, table, value, cost)
    rows = read_held_out_rows(model, table, y, roles, held_out, minimize, random_state)
    prices = None if prices is None else prices.take(rows.positions)
    return policy_tree_of(rows.experiment, rows.uplift, rows.outcomes, prices, max_depth, min_share)


def policy_tree_of(
    experiment: Experiment,
    uplift: Floats,
    outcomes: Floats | None = None,
    prices: Prices | None = None,
    max_depth: int = 2,
    min_share: float = 0.02,
) -> PolicyTree:
    """`uplift` is from one model that saw none of these rows. `outcomes` are cross-fitted, as (rows, arms)."""
    depth = check_integer("max_depth", max_depth, 0, MAX_POLICY_DEPTH)
    min_share = check_number("min_share", min_share, 0, 0.5, closed="right")
    gain, weight = -uplift if experiment.outcome.minimize else uplift, experiment.weights()
    if prices is not None:
        gain = gain * prices.value[:, None] - prices.expected_cost(None if outcomes is None else outcomes[:, 1:])
    policy = PolicyRules.learn(experiment.features, gain, weight, depth, min_share)
    rule = policy.rule_of(experiment.features)
    choice = policy.arm_codes[rule]
    gained = np.where(choice > 0, gain[np.arange(len(gain)), choice - 1], 0.0)
    sizes = np.bincount(rule, weight)
    value = policy_value_of(experiment, choice, predictions=outcomes, prices=prices)
    return PolicyTree(policy, experiment.arms, sizes / sizes.sum(), np.bincount(rule, weight * gained) / sizes, value)


def _read_prices(model: UpliftEstimator, table: Any, value: Any, cost: Any) -> Prices | None:
    frame = as_frame(table)
    if isinstance(value, str):
        require_columns(frame.columns, [value], "the value")
        value = frame[value]
    elif isinstance(table, pd.DataFrame):
        check_aligned(table=table, **pandas_by_row({"value": value, "cost": cost}, len(frame), model.arms_.treatments))
    return Prices.if_given(value, cost, n_rows=len(frame), treatments=model.arms_.treatments)
