"""What targeting earns on held-out rows, given prices."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from winnable.arrays import Label
from winnable.decisions.prices import Prices
from winnable.decisions.profit import ProfitCurve, combine_profit_curves, profit_curve_of
from winnable.evaluation.estimate import Estimate
from winnable.workflows.fit.evidence import SIGNIFICANCE, Ranking, holm
from winnable.workflows.fit.holdout import HeldOut
from winnable.workflows.fit.study import Study

_PRICED_OUT = 1e300


@dataclass(frozen=True, eq=False)
class Payoff:
    """Money per head of the whole population, against treating nobody. `can_rank` says that the order was shown."""

    curve: ProfitCurve
    can_rank: bool

    @property
    def everybody(self) -> Estimate:
        return self.curve.curve.gain_at(1)

    @property
    def buyers(self) -> Estimate | None:
        """As many rows as at the peak, but taken by their predicted outcome."""
        return None if self.curve.buyers is None else self.curve.buyers.gain_at(self.curve.share)

    @property
    def share(self) -> float | None:
        """Without evidence for the order it is all or none, or unknown."""
        if self.can_rank:
            return self.curve.share
        return 1.0 if self.everybody.lower > 0 else 0.0 if self.everybody.upper < 0 else None


@dataclass(frozen=True, eq=False)
class Money:
    """In `best` each row is offered its most profitable treatment. In `alone` there is only the one."""

    best: Payoff
    alone: dict[Label, Payoff]


def read_prices(study: Study) -> Prices | None:
    """Lined up with the experiment's rows."""
    experiment, price_list = study.experiment, study.roles.prices
    frame = pd.DataFrame(study.scores, pd.RangeIndex(experiment.n_rows), copy=False)
    return None if price_list is None else price_list.read(frame, experiment.arms, experiment.outcome)


def count_money(study: Study, splits: Sequence[HeldOut], rankings: Sequence[Ranking]) -> Money | None:
    """None without prices, or without held-out rows."""
    prices, price_list = read_prices(study), study.roles.prices
    if prices is None or price_list is None or not splits:
        return None
    curves = [_profit_curve(splits, _only(prices, position)) for position in range(len(rankings))]
    # Where values or costs differ, rows can be worth ranking even if they all respond alike.
    by_price = [price_list.varies_by_row and p < SIGNIFICANCE for p in holm([one.curve.p_value for one in curves])]
    alone = {
        ranking.treatment: Payoff(curve, ranking.beats_random or is_shown)
        for ranking, curve, is_shown in zip(rankings, curves, by_price, strict=True)
    }
    best = curves[0] if len(curves) == 1 else _profit_curve(splits, prices)
    return Money(Payoff(best, any(payoff.can_rank for payoff in alone.values())), alone)


def _profit_curve(splits: Sequence[HeldOut], prices: Prices) -> ProfitCurve:
    curves = [profit_curve_of(one.experiment, one.uplift, one.fold, prices, predictions=one.outcomes) for one in splits]
    return curves[0] if len(curves) == 1 else combine_profit_curves(curves)


def _only(prices: Prices, position: int) -> Prices:
    """Prices at which no other treatment is ever the best offer."""
    return replace(prices, cost=np.where(np.arange(prices.cost.shape[1]) == position, prices.cost, _PRICED_OUT))
