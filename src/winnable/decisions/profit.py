"""Profit against the share treated, measured on rows that the scoring model did not see."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from winnable.arrays import Floats, Integers
from winnable.data.experiment import Experiment
from winnable.decisions.policy_scores import ArmScores, buyer_scores
from winnable.decisions.prices import Prices
from winnable.evaluation.contrast import CONTROL, TREATED, Contrast
from winnable.evaluation.curve import Curve
from winnable.evaluation.cutoff import Cutoff, combine_cutoffs, cutoff_of
from winnable.evaluation.estimate import Estimate
from winnable.evaluation.repeats import combine_curves, combine_estimates
from winnable.evaluation.uplift_curves import comparison_of, curve_of
from winnable.plotting import GREY, ORANGE, add_legend

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MEASURE = "Profit per head"


@dataclass(frozen=True, eq=False, repr=False)
class ProfitCurve:
    """Money per head of the whole population, against treating nobody. Each row is offered its best treatment.

    `buyers` ranks the same offers by predicted outcome, and `over_buyers` is the lead of uplift over that
    ranking, paired and averaged over all shares. Both are None without predicted outcomes.
    """

    cutoff: Cutoff
    buyers: Curve | None
    over_buyers: Estimate | None

    @property
    def curve(self) -> Curve:
        return self.cutoff.curve

    @property
    def share(self) -> float:
        """Where the curve peaks. Its height there flatters: quote `profit`."""
        return self.cutoff.share

    @property
    def profit(self) -> Estimate:
        """What treating each fold up to the share that was best on the folds before it earned."""
        return self.cutoff.gain

    @property
    def over_everybody(self) -> Estimate:
        return self.cutoff.gain_over_all

    def to_frame(self, points: int = 101) -> pd.DataFrame:
        table = self.curve.to_frame(points).rename(columns={"fraction": "share", "gain": "profit"})
        table["random"] = table["share"] * self.curve.gain[-1]
        if self.buyers is not None:
            table["likeliest_buyers"] = self.buyers.to_frame(points)["gain"]
        return table

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        ax = self.curve.plot(ax, label="By predicted profit")
        if self.buyers is not None:
            table = self.to_frame(501)
            ax.plot(table["share"], table["likeliest_buyers"], color=ORANGE, label="By predicted outcome")
        ax.axvline(self.share, color=GREY, linestyle=":", linewidth=1, label=f"Peak, at {self.share:.0%}")
        add_legend(ax)
        return ax

    def __repr__(self) -> str:
        return f"ProfitCurve(treat {self.share:.0%}; held-out profit per head {self.profit.describe()})"


def profit_curve_of(
    experiment: Experiment,
    uplift: Floats,
    fold: Integers,
    prices: Prices,
    *,
    predictions: Floats | None = None,
    level: float = 0.95,
) -> ProfitCurve:
    """`uplift` is (rows, treatments), each fold's from a model fitted on earlier folds. Negative folds are left out.

    `predictions` are held-out outcomes, (rows, arms). An outcome to minimize earns its value when prevented.
    """
    if (fold < 0).any():
        rows = np.flatnonzero(fold >= 0)
        experiment = replace(experiment, features=replace(experiment.features, columns=())).take(rows)
        uplift, fold, prices = uplift[rows], fold[rows], prices.take(rows)
        predictions = None if predictions is None else predictions[rows]
    experiment.arms.require_rows(experiment.arm, 1)
    scores = ArmScores(experiment, predictions, prices)
    net_gain = np.column_stack([uplift[:, code - 1] * scores.worth(code) for code in range(1, experiment.n_arms)])
    # A coupon is also paid on what the row would have bought untreated.
    net_gain -= prices.expected_cost(scores.predicted(0)[:, None])
    score = net_gain.max(axis=1)
    contrast = replace(
        Contrast.of(experiment),
        treatment=experiment.arms.treatments[0] if experiment.n_arms == 2 else "the best treatment",
        role=np.where(experiment.arm == 0, CONTROL, TREATED),
        value=scores.gain_of(net_gain.argmax(axis=1) + 1),
        doubly_robust=True,
        is_rate=False,
        jump=scores.jump * float(np.sqrt(scores.weight @ prices.value**2)),
    )
    cutoff = cutoff_of(contrast, score, fold=fold, level=level)
    cutoff = replace(cutoff, curve=_in_money(cutoff.curve))
    if predictions is None:
        return ProfitCurve(cutoff, None, None)
    likelihood = buyer_scores(predictions)
    buyers = _in_money(curve_of(contrast, likelihood, fold=fold, level=level))
    return ProfitCurve(cutoff, buyers, comparison_of(contrast, score, likelihood, fold=fold, level=level).difference)


def combine_profit_curves(repeats: Sequence[ProfitCurve]) -> ProfitCurve:
    """Over several random splits of the same rows."""
    buyers = [repeat.buyers for repeat in repeats if repeat.buyers is not None]
    leads = [repeat.over_buyers for repeat in repeats if repeat.over_buyers is not None]
    return ProfitCurve(
        combine_cutoffs([repeat.cutoff for repeat in repeats]),
        combine_curves(buyers) if buyers else None,
        combine_estimates(leads) if leads else None,
    )


def _in_money(curve: Curve) -> Curve:
    return replace(curve, name="profit curve", measure=_MEASURE)
