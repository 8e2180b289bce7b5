"""Benefit by baseline risk, on the absolute and the relative scale (the risk modelling of the PATH statement).

If the risk ratio is the same for everybody, the benefit still grows with risk, and targeting is only picking high risk.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from winnable.arrays import Floats, Integers, Label
from winnable.data.columns import to_complete_numbers
from winnable.data.experiment import Experiment
from winnable.errors import InputError
from winnable.evaluation.contrast import Contrast
from winnable.evaluation.effects import group_effects_of, means_with_covariance
from winnable.evaluation.estimate import Estimate, Interval, no_estimate
from winnable.evaluation.inputs import check_trial, design_of
from winnable.evaluation.multiplicity import SIGNIFICANCE
from winnable.nuisance.scores import arm_scores
from winnable.parameters import check_integer, check_level
from winnable.plotting import forest_plot

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# A mean's logarithm has a usable error only if the mean is this many standard errors above 0.
_CLEARLY_POSITIVE = 1.5


@dataclass(frozen=True)
class RiskGroup:
    """`control` and `treated` are the mean outcomes, had all of the group's rows been in that arm."""

    rows: int
    control: float
    treated: float
    difference: Estimate
    log_ratio: Estimate

    @property
    def ratio(self) -> Interval:
        log = self.log_ratio
        ends = np.exp([log.value, log.lower, log.upper]) if log.dof > 0 else np.full(3, np.nan)
        return Interval(float(ends[0]), float(ends[1]), float(ends[2]), log.note)

    @property
    def number_needed(self) -> Interval:
        """The rows to treat for one outcome to change. It has no upper end where there may be no effect."""
        effect = self.difference
        near, far = sorted(np.sign(effect.value) * np.array([effect.lower, effect.upper]))
        value, lower, upper = (1 / size if size > 0 else np.inf for size in (abs(effect.value), far, near))
        return Interval(value, lower, upper)


@dataclass(frozen=True, eq=False, repr=False)
class RiskEffects:
    """`groups` run from the lowest risk. The p-values test whether they differ on each scale."""

    treatment: Label
    is_rate: bool
    overall: RiskGroup
    groups: tuple[RiskGroup, ...]
    absolute_p_value: float
    relative_p_value: float

    @property
    def follows_risk(self) -> bool:
        """Whether the benefit was shown to differ with risk, while the ratio could be measured and was not."""
        has_ratios = all(group.log_ratio.dof > 0 for group in self.groups)
        return has_ratios and self.absolute_p_value < SIGNIFICANCE <= self.relative_p_value

    def to_frame(self) -> pd.DataFrame:
        """A row a group, and one for all rows."""
        rows = []
        for group in (*self.groups, self.overall):
            measures: dict[str, Estimate | Interval] = {"difference": group.difference, "ratio": group.ratio}
            measures |= {"number_needed": group.number_needed} if self.is_rate else {}
            row = {"rows": group.rows, "control": group.control, "treated": group.treated}
            for name, measure in measures.items():
                row |= {name: measure.value, f"{name}_lower": measure.lower, f"{name}_upper": measure.upper}
            rows.append(row)
        return pd.DataFrame(rows, pd.Index([*range(1, len(self.groups) + 1), "all"], name="risk"))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """A forest plot of the effect in each group, from the lowest risk."""
        return forest_plot(
            ax,
            [f"Risk group {n + 1}" for n in range(len(self.groups))],
            [group.difference for group in self.groups],
            "Effect",
        )

    def __repr__(self) -> str:
        tests = f"differences differ, p = {self.absolute_p_value:.2g}; ratios differ, p = {self.relative_p_value:.2g}"
        return f"Effects by risk: {tests}\n{self.to_frame().to_string(float_format='{:.3g}'.format)}"


def effects_by_risk(
    y: Any,
    risk: Any,
    *,
    treatment: Any,
    bins: int = 4,
    control: Label | None = None,
    positive: Label | None = None,
    arm: Label | None = None,
    sample_weight: Any = None,
    propensity: Any = None,
    unit: Any = None,
    strata: Any = None,
    adjust_for: Any = None,
    count: Any = None,
    population: str | None = None,
    baseline: Any = None,
    level: float = 0.95,
) -> RiskEffects:
    """The difference, the risk ratio and the number needed to treat, in groups of rising baseline risk.

    Parameters
    ----------
    y : array-like
        Each row's outcome.
    risk : array-like
        The outcome expected without treatment, from a model that did not see these rows, or any risk score.
    treatment : array-like
        Each row's arm.
    bins : int
        The number of groups, of about equal size. Equal risks stay in one group.
    control, positive, arm, baseline, level : optional
        As for `uplift_curve`.
    sample_weight, propensity, unit, strata, adjust_for, count, population : optional
        The design, as for `uplift_curve`.

    Returns
    -------
    RiskEffects
        With `to_frame()`, a p-value for each scale, and `follows_risk`.
    """
    trial = check_trial(y, treatment, design_of(locals()), risk=risk)
    risks = to_complete_numbers(trial.columns(risk, "risk").iloc[:, 0], "risk")
    if not np.ptp(risks):
        raise InputError("The risk is the same in every row, so it makes no groups. Pass a score that varies.")
    settings = check_integer("bins", bins, 2, 20), check_level(level)
    return risk_effects_of(trial.experiment, trial.outcomes(), trial.arm_code(), risks, *settings)


def risk_effects_of(
    experiment: Experiment, outcomes: Floats, code: int, risk: Floats, bins: int = 4, level: float = 0.95
) -> RiskEffects:
    cuts = np.unique(np.quantile(risk, np.arange(1, bins) / bins, method="lower"))
    cuts = cuts[cuts < risk.max()] if cuts[0] < risk.max() else np.unique(risk)[-2:-1]
    group, contrast = np.searchsorted(cuts, risk), Contrast.of(experiment, code, outcomes)
    scores = [arm_scores(experiment, outcomes, arm) for arm in (0, code)]
    groups, absolute, relative = _groups(contrast, scores, group, level)
    (overall,), _, _ = _groups(contrast, scores, np.zeros_like(group), level)
    return RiskEffects(contrast.treatment, contrast.is_rate, overall, groups, absolute, relative)


def _groups(
    contrast: Contrast, scores: list[Floats], group: Integers, level: float
) -> tuple[tuple[RiskGroup, ...], float, float]:
    """The groups, and the p-values for their differences and their ratios being unequal."""
    labels, means = list(range(group.max() + 1)), []
    # To first order, a log ratio is the mean of these values (the delta method), so it is tested as an effect is.
    linearized, measured = np.zeros(len(group)), np.full(len(group), -1)
    for index in labels:
        rows = np.flatnonzero(group == index)
        own, covariance = means_with_covariance(contrast.take(rows), [score[rows] for score in scores])
        means.append((len(rows), float(own[0]), float(own[1])))
        if np.all(own > _CLEARLY_POSITIVE * np.sqrt(covariance.diagonal())):
            linearized[rows] = np.log(own[1] / own[0]) + scores[1][rows] / own[1] - scores[0][rows] / own[0]
            measured[rows] = index
    absolute = group_effects_of(contrast, group, labels, level=level)
    relative = group_effects_of(
        replace(contrast, value=linearized, is_rate=False, jump=0.0), measured, labels, level=level
    )
    ratios = [one if one.dof > 0 else no_estimate("too few outcomes for a ratio", level) for one in relative.effects]
    groups = (RiskGroup(*own, *effects) for own, *effects in zip(means, absolute.effects, ratios, strict=True))
    return tuple(groups), absolute.p_value, relative.p_value
