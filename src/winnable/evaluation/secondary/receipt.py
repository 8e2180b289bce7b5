"""The effect of really getting the treatment, on those whom assignment moved (the complier average causal effect).

Assignment is an instrument, so that effect is the effect on the outcome over the effect on receipt (Imbens and Angrist
1994). The interval inverts the test of Anderson and Rubin (1949), and so stays honest when few were moved.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from winnable.arrays import Floats, Label
from winnable.data.columns import find_label, is_blank, to_labels
from winnable.data.experiment import Experiment, read_outcome
from winnable.data.outcomes import Outcome
from winnable.errors import InputError, counted, warn
from winnable.evaluation.contrast import Contrast
from winnable.evaluation.effects import effect_of, means_with_covariance
from winnable.evaluation.estimate import Estimate, Interval, critical_value
from winnable.evaluation.inputs import check_trial, design_of
from winnable.nuisance.fitting import fit_other_outcome
from winnable.parameters import check_level


@dataclass(frozen=True, repr=False, kw_only=True)
class EffectIfReceived(Interval):
    """`moved` is the effect of assignment on receipt (the first stage), and `assigned` its effect on the outcome."""

    moved: Estimate
    assigned: Estimate

    @property
    def p_value(self) -> float:
        """Against no effect, which is the same test as that of assignment."""
        return self.assigned.p_value

    def to_frame(self) -> pd.DataFrame:
        """A row each for the effect of receipt, and for the effects of assignment on the outcome and on receipt."""
        rows = [(one.value, one.lower, one.upper, one.p_value) for one in (self, self.assigned, self.moved)]
        return pd.DataFrame(rows, ["if received", "if assigned", "on receipt"], ["value", "lower", "upper", "p_value"])

    def __repr__(self) -> str:
        ends = f"{100 * self.assigned.level:g}% interval {self.lower:.4g} to {self.upper:.4g}"
        return f"EffectIfReceived({self.value:.4g} ({self.note or ends}); assignment moved {self.moved.value:.1%})"


def effect_if_received(
    y: Any,
    received: Any,
    *,
    treatment: Any,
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
) -> EffectIfReceived:
    """The effect of getting the treatment, among those who got it only because they were assigned to it.

    It assumes that assignment changes the outcome only through receipt, and turns nobody away from the treatment.

    Parameters
    ----------
    y : array-like
        Each row's outcome.
    received : array-like
        Whether each row really got the treatment, or else the label of the arm that it got.
    treatment : array-like
        The arm to which each row was assigned.
    control, positive, arm, baseline, level : optional
        As for `uplift_curve`.
    sample_weight, propensity, unit, strata, adjust_for, count, population : optional
        The design, as for `uplift_curve`.

    Returns
    -------
    EffectIfReceived
        `value`, `lower` and `upper`, and assignment's effects on the outcome (`assigned`) and on receipt (`moved`).
    """
    trial = check_trial(y, treatment, design_of(locals()), received=received)
    column, code = trial.columns(received, "received").iloc[:, 0], trial.arm_code()
    receipt = read_receipt(column, trial.experiment)[:, code - 1]
    return effect_if_received_of(
        trial.experiment, trial.outcomes(), code, receipt, str(column.name), check_level(level)
    )


def read_receipt(column: pd.Series, experiment: Experiment) -> Floats:
    """As (rows, treatments): 1 where the row got that treatment."""
    if blanks := int(is_blank(column).sum()):
        raise InputError(f"Column {column.name!r} is blank in {counted(blanks)}. Say for every row what it received.")
    codes, labels = to_labels(column)
    arms, found = experiment.arms, [find_label(label, experiment.arms.labels) for label in labels]
    if None not in found and (len(labels) > 2 or len(arms) == 2 or isinstance(arms.control, str)):
        return np.array([[label == one for one in arms.treatments] for label in found], dtype=float)[codes]
    if len(labels) <= 2 and (outcome := _yes_or_no(column)) is not None:
        return np.repeat(outcome[:, None], len(arms.treatments), axis=1)
    raise InputError(
        f"Column {column.name!r} does not say who received the treatment. Use 1 and 0, yes and no, or the arms' labels."
    )


def _yes_or_no(column: pd.Series) -> Floats | None:
    try:
        outcome, values = read_outcome(column)
    except InputError:
        return None
    return values if outcome.is_rate else None


def effect_if_received_of(
    experiment: Experiment,
    outcomes: Floats,
    code: int,
    receipt: Floats,
    name: str,
    level: float = 0.95,
    n_jobs: int | None = None,
) -> EffectIfReceived:
    """`receipt` is 1 where a row got treatment `code`, and `name` is its column's."""
    first_stage = fit_other_outcome(experiment, Outcome(name, "binary", (0, 1), 1), receipt, 0, n_jobs)
    contrast, moving = (
        Contrast.of(experiment, code, outcomes),
        Contrast.of(first_stage.experiment, code, first_stage.by_arm),
    )
    assigned, moved = effect_of(contrast, level=level), effect_of(moving, level=level)
    found = f"Assignment to {contrast.treatment!r} moves receipt ({name!r}) by {100 * moved.value:.2g} points"
    if moved.value**2 <= moved.variance:
        raise InputError(
            f"{found}, which is no more than chance would, so nothing can be said of those whom it moved. Check that "
            "this column says who really got the treatment, or leave out [[received=|--received]]."
        )
    if moved.upper < 0:
        raise InputError(f"{found}, so fewer got it when assigned to it. Code that column as 1 for those who got it.")
    (effect, share), covariance = means_with_covariance(contrast, [contrast.value, moving.value])
    # Every b is kept for which the effect on (outcome - b receipt) is not significant: a b^2 - 2 h b + c <= 0.
    square = critical_value(level, contrast.dof) ** 2
    a, h = share**2 - square * covariance[1, 1], effect * share - square * covariance[0, 1]
    c, limit = (
        effect**2 - square * assigned.variance,
        min(experiment.outcome.largest_uplift, float(np.ptp(experiment.y))),
    )
    if a <= 0:
        note = f"{found}, too little to tell from chance, so the effect of receiving it could be anything"
        warn(f"{note}.")
        return EffectIfReceived(
            float(np.clip(effect / share, -limit, limit)), -limit, limit, note, moved=moved, assigned=assigned
        )
    reach = np.sqrt(max(h**2 - a * c, 0.0))
    value, lower, upper = effect / share, (h - reach) / a, (h + reach) / a
    bounds = np.clip([value, lower, upper], -experiment.outcome.largest_uplift, experiment.outcome.largest_uplift)
    return EffectIfReceived(float(bounds[0]), float(bounds[1]), float(bounds[2]), moved=moved, assigned=assigned)
