"""Bounds on the shares of the four types of customer. No row shows both of its outcomes, so none can be labelled.

A type is a pair of events, one under treatment and one under control, with probabilities a and b. By Frechet, its share
lies between max(0, a + b - 1) and min(a, b). The same holds among any rows chosen by their features, so taking
each row's bound from the side that predictions favour is valid however poor they are, and tighter if they are good.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from winnable.arrays import Floats, Label
from winnable.data.experiment import Experiment
from winnable.data.outcomes import Outcome
from winnable.errors import InputError
from winnable.evaluation.contrast import Contrast
from winnable.evaluation.effects import effect_of
from winnable.explain.inputs import read_held_out_rows, require_uplift_model, treatment_position
from winnable.parameters import RandomState, check_level
from winnable.plotting import BLUE, add_legend, prepare_axes, show_percent
from winnable.uplift.base import ROLES, UpliftEstimator

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Whether each type has the good outcome (if treated, if not).
TYPES = {
    "persuadable": (True, False),
    "sure thing": (True, True),
    "lost cause": (False, False),
    "sleeping dog": (False, True),
}
# Each end of a range is the best of at most this many estimates, which share its chance of error.
_BOUNDS_AN_END = 3


@dataclass(frozen=True, eq=False, repr=False)
class TypeShares:
    """Each share lies from `at_least` to `at_most`. `lower` and `upper` widen that for sampling error."""

    treatment: Label
    level: float
    bounds: pd.DataFrame

    def to_frame(self) -> pd.DataFrame:
        return self.bounds.copy()

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        ax, table, places = prepare_axes(ax, xlabel="Share of rows"), self.bounds, -np.arange(len(self.bounds))
        ax.hlines(places, table["at_least"], table["at_most"], color=BLUE, linewidth=10, label="Possible shares")
        label = f"With sampling error ({100 * self.level:g}%)"
        ax.hlines(places, table["lower"], table["upper"], color=BLUE, linewidth=1.2, label=label)
        ax.set_yticks(places, [name.capitalize() for name in table.index])
        ax.set(xlim=(0, 1), ylim=(places[-1] - 0.5, 0.5))
        show_percent(ax.xaxis)
        add_legend(ax)
        return ax

    def __repr__(self) -> str:
        table = self.bounds.to_string(float_format="{:.1%}".format)
        return f"Bounds on the shares of the four types, for treatment {self.treatment!r}\n{table}"


def customer_type_shares(
    model: UpliftEstimator,
    table: Any,
    y: Any,
    *,
    arm: Label | None = None,
    level: float = 0.95,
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
) -> TypeShares:
    """Frechet bounds on the shares of persuadables, sure things, lost causes and sleeping dogs.

    These four types are the principal strata of a yes or no outcome. Predictions for held-out rows tighten the bounds.

    Parameters
    ----------
    model : uplift estimator
        A fitted model of a yes or no outcome.
    table : table or array
        Rows with the features that the model was fitted on.
    y : array-like or str
        The outcome, as values or as the name of a column of the table.
    arm : label, optional
        The treatment to describe. It is needed only if there are several.
    level : float, default 0.95
        The least probability that `lower` and `upper` hold a type's share.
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
    TypeShares
        For each type, the bounds `at_least` and `at_most`, and `lower` and `upper`, which add sampling error.
    """
    require_uplift_model(model)
    roles = dict(
        zip(ROLES, (treatment, sample_weight, propensity, unit, strata, adjust_for, count, population), strict=True)
    )
    _require_rate(model.outcome_)
    position = treatment_position(model.arms_, arm)
    rows = read_held_out_rows(model, table, y, roles, held_out, minimize, random_state)
    return type_shares_of(rows.experiment, position + 1, rows.uplift[:, position], rows.outcomes, level)


def type_shares_of(
    experiment: Experiment, code: int, uplift: Floats, outcomes: Floats, level: float = 0.95
) -> TypeShares:
    """For arm `code`. No row's `uplift` may come from a model that saw it. `outcomes` are cross-fitted (rows, arms)."""
    _require_rate(experiment.outcome)
    level = check_level(level)
    contrast = Contrast.of(experiment, code, outcomes)
    scores = [_doubly_robust_outcome(experiment, arm, outcomes[:, arm]) for arm in (code, 0)]
    middle = (outcomes[:, code] + outcomes[:, 0]) / 2
    predicted = [middle + uplift / 2, middle - uplift / 2]
    bounds = {}
    for name, good in TYPES.items():
        happens = [is_good != experiment.outcome.minimize for is_good in good]
        a, b, a_predicted, b_predicted = (
            p if yes else 1 - p for p, yes in zip(scores + predicted, happens * 2, strict=True)
        )
        lower_bounds = [a + b - 1, (a + b - 1) * (a_predicted + b_predicted > 1)]
        upper_bounds = [a, b, np.where(a_predicted < b_predicted, a, b)]
        bounds[name] = _tightest(contrast, lower_bounds, upper_bounds, level)
    table = pd.DataFrame.from_dict(bounds, orient="index", columns=["lower", "at_least", "at_most", "upper"])
    return TypeShares(contrast.treatment, level, table.rename_axis("type"))


def _require_rate(outcome: Outcome) -> None:
    if not outcome.is_rate:
        raise InputError(
            f"The four types need a yes or no outcome, but {outcome.name!r} is an amount. Fit a model on whether "
            "it is above some value."
        )


def _doubly_robust_outcome(experiment: Experiment, arm: int, predicted: Floats) -> Floats:
    """Each row's doubly robust (AIPW) estimate of its outcome in `arm`."""
    weight, balanced = experiment.weights(), experiment.balancing_weights() * (experiment.arm == arm)
    return np.asarray(predicted + (experiment.y - predicted) * (balanced / balanced.sum()) / (weight / weight.sum()))


def _tightest(
    contrast: Contrast, lower_bounds: Sequence[Floats], upper_bounds: Sequence[Floats], level: float
) -> Floats:
    strict = 1 - (1 - level) / _BOUNDS_AN_END
    low, high = (
        [effect_of(replace(contrast, value=by_row), level=strict) for by_row in end]
        for end in (lower_bounds, upper_bounds)
    )
    ends = [
        max(bound.lower for bound in low),
        max(bound.value for bound in low),
        min(bound.value for bound in high),
        min(bound.upper for bound in high),
    ]
    # Where the data all but fix a share, noise can carry its two bounds past each other.
    return np.sort(np.clip(ends, 0.0, 1.0))
