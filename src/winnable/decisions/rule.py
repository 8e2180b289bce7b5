"""The one decision rule: `fit` and `evaluate` measure it, `target` applies it, and `export` writes it as SQL.

scores -> expected uplift -> each treatment's net gain (`offers`) -> who gets what, within the limits (`actions`)
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from winnable.arrays import Floats, Integers, Label
from winnable.data.outcomes import Outcome
from winnable.data.schema import Features
from winnable.decisions.allocation import solve_within
from winnable.decisions.constraints import Constraint, Limits, Shares, best_shares, whole_rows
from winnable.decisions.guardrails import Guardrail
from winnable.decisions.prices import Prices
from winnable.decisions.rationing import COST_NUDGE, UNLIMITED, Ration, of_arm, rations_of, share_out
from winnable.decisions.shrinkage import Shrinkage
from winnable.uplift.base import UpliftEstimator

# The columns of a list.
ACTION, NET_GAIN, RANDOMIZED, PLANNED = "action", "net_gain", "randomized", "planned_action"


@dataclass(frozen=True, eq=False)
class Offers:
    """What each treatment is expected to bring each row after its cost, and that cost. Both are (rows, treatments)."""

    net_gain: Floats
    cost: Floats
    capped: tuple[Floats, ...] = ()  # the expected rise in each guardrail that has a cap; a fall earns no credit


@dataclass(frozen=True, eq=False)
class Actions:
    """Each row's arm code, with its expected net gain and cost. All three are 0 for a row that is left alone."""

    arm: Integers
    net_gain: Floats
    cost: Floats


@dataclass(frozen=True)
class Rule:
    """Give each row the treatment with the highest expected net gain, if that is above 0, within the limits."""

    treatments: tuple[Label, ...]
    outcome: Outcome
    shrinkage: Shrinkage
    limits: Limits = field(default_factory=Limits)
    guardrails: tuple[Guardrail, ...] = ()  # those with a price or a cap

    def scores(self, model: UpliftEstimator, features: Features) -> Floats:
        """What `offers` takes: a column a treatment from the model, and then as many from each guardrail's."""
        models = (model, *(guardrail.model for guardrail in self.guardrails))
        return np.hstack([own.predict_features(features) for own in models])

    def expected_uplift(self, scores: Floats) -> Floats:
        """Treated minus control, from a model's `scores`, as (rows, treatments)."""
        return np.clip(self.shrinkage.apply(scores), -self.outcome.largest_uplift, self.outcome.largest_uplift)

    def offers(self, scores: Floats, prices: Prices, untreated: Floats | None = None) -> Offers:
        """Each row stands alone, so batches may be joined. A cost on conversion needs the `untreated` outcome."""
        scores, *others = np.hsplit(scores, 1 + len(self.guardrails))
        uplift, treated = self.expected_uplift(scores), None
        if untreated is not None and prices.conversion_cost is not None:
            treated = np.minimum(untreated[:, None] + uplift, 1.0 if self.outcome.is_rate else np.inf)
        cost = prices.expected_cost(treated)
        uplift *= -prices.value[:, None] if self.outcome.minimize else prices.value[:, None]
        capped = []
        for guardrail, own in zip(self.guardrails, others, strict=True):
            effect = guardrail.shrinkage.apply(own)
            uplift -= guardrail.cost * effect
            capped += [] if guardrail.cap is None else [np.maximum(effect, 0.0)]
        return Offers(np.subtract(uplift, cost, out=uplift), cost, tuple(capped))

    def actions(self, offers: Offers, order: Integers) -> Actions:
        """For whole rows. Among rows that tie at a limit, those that come first in `order` are treated."""
        costs = [float(own[0]) if len(own) and own.min() == own.max() else None for own in offers.cost.T]
        rations, n_rows = self.rations(costs), len(order)
        # Costs that are the same in every row are one row in memory, and stay so.
        cost = offers.cost[order] if offers.cost.strides[0] else offers.cost
        drawn = Offers(offers.net_gain[order], cost, tuple(effect[order] for effect in offers.capped))
        arm = np.empty(n_rows, dtype=np.int32)
        if len(rations) <= 1:
            arm[order] = _share_out(drawn, *rations)
        elif offers.capped:
            arm[order] = 1 + whole_rows(drawn.net_gain, self._constraints(drawn, n_rows))
        else:
            arm[order] = 1 + solve_within(drawn.net_gain, drawn.cost, self.limits, self.treatments).choice
        return Actions(arm, of_arm(offers.net_gain, arm), of_arm(offers.cost, arm))

    def rations(self, costs: Sequence[float | None]) -> list[Ration]:
        """The separate limits, given each treatment's cost, or None if it differs by row. SQL can meet only one."""
        rises = [guardrail.cap for guardrail in self.guardrails if guardrail.cap is not None]
        return rations_of(self.limits, self.treatments, costs, rises)

    def shares(self, offers: Offers, weight: Floats) -> Shares:
        """The same plan before any lot is drawn, where each row stands for `weight` rows of the list."""
        return best_shares(offers.net_gain, self._constraints(offers, weight.sum()), weight)

    def _constraints(self, offers: Offers, n_rows: float) -> list[Constraint]:
        caps = [guardrail.cap * n_rows for guardrail in self.guardrails if guardrail.cap is not None]
        return self.limits.constraints(offers.cost, self.treatments) + list(map(Constraint, offers.capped, caps))

    def only(self, position: int) -> "Rule":
        """For one treatment's column of the scores and the prices, as if there were no other."""
        label = self.treatments[position]
        guardrails = tuple(replace(one, shrinkage=one.shrinkage.only(position)) for one in self.guardrails)
        caps = {name: cap for name, cap in self.limits.for_treatments(self.treatments).caps.items() if name == label}
        return Rule((label,), self.outcome, self.shrinkage.only(position), replace(self.limits, caps=caps), guardrails)


def _share_out(offers: Offers, ration: Ration = UNLIMITED) -> Integers:
    gain = offers.net_gain - COST_NUDGE * offers.cost
    if ration.counts == "rows":
        use = np.broadcast_to([float(code + 1 in ration.arms) for code in range(gain.shape[1])], gain.shape)
        return share_out(gain, use, ration.units, is_even=True)
    amounts, n_shares = (offers.cost, 1) if ration.counts == "cost" else (offers.capped[0], len(gain))
    return share_out(gain, ration.in_units(amounts), ration.units * n_shares, is_even=False)
