"""The few rules that collect the most reward, where each rule gives one arm to all of its rows.

A greedy tree stops wherever no single split changes the best arm. So each split is chosen together with the best
split of each of its sides, which makes a tree of depth two the best one over the candidate conditions.
"""

from dataclasses import dataclass

import numpy as np

from winnable.arrays import Booleans, Floats, Integers
from winnable.engine.binning import Binned
from winnable.explain.conditions import candidate_conditions, explained_by_bins
from winnable.threads import stop_if_abandoned
from winnable.uplift.tree.conditions import narrowed

_MOST_FEATURES = 16
# A rule has to earn this share of all that choosing row by row could add to the best single arm.
_PRICE_OF_A_RULE = 0.02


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
        self._price, self._min_share = _PRICE_OF_A_RULE * attainable + 1e-9, min_share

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
                values[side] = np.maximum(values[side], divided.max(axis=1) - self._price)
        value = values[0] + values[1] - self._price
        return splits[int(value.argmax())] if value.max() > whole[1:].max() else None

    def _leaf_value(self, amounts: Floats) -> Floats:
        return np.where(amounts[0] >= self._min_share, amounts[1:].max(axis=0), -np.inf)
