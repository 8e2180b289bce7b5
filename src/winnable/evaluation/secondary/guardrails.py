"""The effects on several outcomes at once, such as the unsubscribes and returns that a campaign must not raise."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from winnable.arrays import Floats, Label
from winnable.data.experiment import Experiment, as_table, read_outcome
from winnable.data.outcomes import Outcome
from winnable.errors import InputError, counted, warn
from winnable.evaluation.contrast import Contrast
from winnable.evaluation.design.overlap import require_outcomes_seen
from winnable.evaluation.effects import effect_of
from winnable.evaluation.estimate import Estimate
from winnable.evaluation.inputs import check_trial, design_of
from winnable.evaluation.multiplicity import holm, simultaneous
from winnable.limits import MAX_GUARDRAILS, MIN_ARM_ROWS
from winnable.nuisance.fitting import Nuisances, fit_other_outcome
from winnable.parameters import check_level
from winnable.plotting import forest_plot

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class OutcomeEffects:
    """By outcome and treatment. The intervals all hold together, and the p-values allow for all of them."""

    estimates: dict[tuple[str, Label], Estimate]
    p_values: dict[tuple[str, Label], float]

    @classmethod
    def of(cls, estimates: dict[tuple[str, Label], Estimate]) -> "OutcomeEffects":
        p_values = holm([estimate.p_value for estimate in estimates.values()])
        together = simultaneous(list(estimates.values()))
        return cls(dict(zip(estimates, together, strict=True)), dict(zip(estimates, p_values, strict=True)))

    def to_frame(self) -> pd.DataFrame:
        rows = [estimate.to_dict() | {"p_value": self.p_values[key]} for key, estimate in self.estimates.items()]
        return pd.DataFrame(rows, pd.MultiIndex.from_tuples(self.estimates, names=["outcome", "treatment"]))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """A forest plot, with each effect in its outcome's own units."""
        return forest_plot(
            ax, [f"{outcome}: {arm}" for outcome, arm in self.estimates], self.estimates.values(), "Effect"
        )

    def __repr__(self) -> str:
        return self.to_frame().drop(columns="note").to_string(float_format="{:.4g}".format)


def guardrail_effects(
    outcomes: Any,
    *,
    treatment: Any,
    control: Label | None = None,
    sample_weight: Any = None,
    propensity: Any = None,
    unit: Any = None,
    strata: Any = None,
    adjust_for: Any = None,
    count: Any = None,
    population: str | None = None,
    level: float = 0.95,
) -> OutcomeEffects:
    """Each treatment's effect on each of several outcomes, with Bonferroni's intervals and Holm's p-values.

    Parameters
    ----------
    outcomes : table
        A column an outcome: a yes or no, or an amount. Blanks are allowed for as missing outcomes.
    treatment : array-like
        Each row's arm.
    control, level : optional
        As for `uplift_curve`.
    sample_weight, propensity, unit, strata, adjust_for, count, population : optional
        The design, as for `uplift_curve`.

    Returns
    -------
    OutcomeEffects
        With `to_frame()`.
    """
    options, table = design_of(locals()), as_table(outcomes, "outcome")
    if not 1 <= table.shape[1] <= MAX_GUARDRAILS:
        raise InputError(f"There are {table.shape[1]:,} outcomes. Pass from 1 to {MAX_GUARDRAILS}.")
    trial, estimates = check_trial(pd.Series(0, table.index), treatment, options), {}
    for name, column in trial.columns(table, "outcome").items():
        fitted = fit_guardrail(trial.experiment, *read_guardrail(column, trial.experiment), 0, None)
        for code, label in enumerate(trial.experiment.arms.treatments, start=1):
            contrast = Contrast.of(fitted.experiment, code, fitted.outcomes)
            estimates[str(name), label] = effect_of(contrast, level=check_level(level))
    return OutcomeEffects.of(estimates)


def read_guardrail(column: pd.Series, experiment: Experiment) -> tuple[Outcome, Floats]:
    outcome, y = read_outcome(column)
    if (seen := ~np.isnan(y)).all():
        return outcome, y
    found = f"The guardrail {column.name!r} is blank in {counted(int(np.sum(~seen)))}"
    remedy = "If a blank means that nothing happened, fill in 0."
    if np.bincount(experiment.arm[seen], minlength=experiment.n_arms).min() < MIN_ARM_ROWS:
        raise InputError(f"{found}, and in nearly all of one arm. {remedy}")
    if not np.ptp(y[seen]):
        raise InputError(f"{found}, and the same in all the others. {remedy}")
    warn(f"{found}, which are taken to have fared as rows like them in the same arm did. {remedy}")
    return outcome, y


def fit_guardrail(experiment: Experiment, outcome: Outcome, y: Floats, seed: int, n_jobs: int | None) -> Nuisances:
    fitted = fit_other_outcome(experiment, outcome, y, seed, n_jobs)
    if fitted.response is not None:
        require_outcomes_seen(fitted.experiment, ~np.isnan(y), fitted.response)
    return fitted
