"""How strong an unmeasured confounder would have to be to undo a finding.

The bound is that of Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis (2022), as in DoubleML:

    |bias| <= sqrt(C_y C_d / (1 - C_d)) sigma nu

sigma^2 is the outcome's residual variance, and nu^2 that of the Riesz representer, the signed inverse propensity.
C_y is the share of the first that the confounder would explain, and C_d its share of the second.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from winnable.arrays import Floats, Label
from winnable.data.experiment import Experiment
from winnable.data.schema import Features
from winnable.errors import InputError, quoted, without_warnings
from winnable.evaluation.contrast import Contrast
from winnable.evaluation.design.assignment import attach_propensity
from winnable.evaluation.effects import effect_of, means_with_covariance
from winnable.evaluation.estimate import Estimate, critical_value
from winnable.evaluation.inputs import check_trial, design_of
from winnable.nuisance.fitting import fit_nuisances
from winnable.nuisance.outcomes import own_arm
from winnable.nuisance.scores import population_share, weigh_population
from winnable.parameters import check_level, check_number


@dataclass(frozen=True)
class Strength:
    """What a confounder explains of what is otherwise left: of the outcome (C_y), and of the treatment (C_d)."""

    outcome: float
    treatment: float


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity:
    """`benchmarks` has the strength of measured columns, each found by leaving it out."""

    effect: Estimate
    variances: tuple[float, float]  # sigma^2 and nu^2
    covariance: Floats  # of the effect and of sigma nu
    benchmarks: dict[str, Strength] = field(default_factory=dict)

    def bounds(self, outcome: float, treatment: float) -> tuple[float, float]:
        """The lowest and highest that the true effect could be, under a confounder of this strength."""
        bias = self._factor(outcome, treatment) * float(np.sqrt(np.prod(self.variances)))
        return self.effect.value - bias, self.effect.value + bias

    def interval(self, outcome: float, treatment: float) -> tuple[float, float]:
        """The same, with the sampling error too."""
        factor, critical = self._factor(outcome, treatment), critical_value(self.effect.level, self.effect.dof)
        ends = []
        for bound, sign in zip(self.bounds(outcome, treatment), (-1, 1), strict=True):
            gradient = np.array([1, sign * factor])
            ends.append(bound + sign * critical * float(np.sqrt(gradient @ self.covariance @ gradient)))
        return ends[0], ends[1]

    @property
    def robustness_value(self) -> float:
        """The equal strength on both sides that would bring the effect to 0."""
        ratio = self.effect.value**2 / max(self.variances[0] * self.variances[1], 1e-300)
        return float(2 / (1 + np.sqrt(1 + 4 / ratio))) if ratio else 0.0

    @property
    def robustness_value_of_interval(self) -> float:
        """The equal strength that would bring the interval to 0."""

        def clearance(strength: float) -> float:
            lower, upper = self.interval(strength, strength)
            return max(lower, -upper)

        most = min(self.robustness_value, 1 - 1e-9)
        return 0.0 if clearance(0) <= 0 else most if clearance(most) >= 0 else float(brentq(clearance, 0, most))

    def undoes(self, strength: Strength) -> bool:
        lower, upper = self.interval(strength.outcome, strength.treatment)
        return lower <= 0 <= upper

    def to_frame(self) -> pd.DataFrame:
        """A row a measured column: its strength, and the interval if a hidden one were just as strong."""
        rows = [
            (one.outcome, one.treatment, *self.interval(one.outcome, one.treatment)) for one in self.benchmarks.values()
        ]
        return pd.DataFrame(
            rows, pd.Index(list(self.benchmarks), name="column"), ["outcome", "treatment", "lower", "upper"]
        )

    def __repr__(self) -> str:
        return (
            f"Sensitivity(effect {self.effect.describe()}; a confounder of strength {self.robustness_value:.1%} would "
            f"bring it to 0, and one of {self.robustness_value_of_interval:.1%} its interval)"
        )

    @staticmethod
    def _factor(outcome: float, treatment: float) -> float:
        check_number("outcome", outcome, 0, 1)
        check_number("treatment", treatment, 0, 1, closed="left")
        return float(np.sqrt(outcome * treatment / (1 - treatment)))


def confounding_sensitivity(
    y: Any,
    *,
    treatment: Any,
    benchmarks: Iterable[str] = (),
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
) -> Sensitivity:
    """How strong a confounder that was not measured would have to be, to undo the effect.

    Parameters
    ----------
    y : array-like
        Each row's outcome.
    treatment : array-like
        Each row's arm.
    benchmarks : list of str
        Columns of `adjust_for` whose own strength should be measured, by fitting again without each.
    control, positive, arm, baseline, level : optional
        As for `uplift_curve`.
    sample_weight, propensity, unit, strata, adjust_for, count, population : optional
        The design, as for `uplift_curve`.

    Returns
    -------
    Sensitivity
        With `robustness_value`, `bounds(outcome, treatment)`, `interval(outcome, treatment)` and `benchmarks`.
    """
    trial = check_trial(y, treatment, design_of(locals()))
    names, code = [benchmarks] if isinstance(benchmarks, str) else list(benchmarks), trial.arm_code()
    measured = trial.experiment.columns_before_treatment().schema.names
    if unknown := [name for name in names if name not in measured]:
        raise InputError(f"benchmarks names {quoted(unknown)}, but adjust_for has {quoted(measured) or 'no columns'}.")
    found = sensitivity_of(trial.experiment, trial.outcomes(), code, check_level(level))
    return replace(found, benchmarks=measured_strengths(trial.experiment, names, 0, None)[code - 1])


def sensitivity_of(experiment: Experiment, outcomes: Floats, code: int, level: float = 0.95) -> Sensitivity:
    """`experiment` has its population's weights, and complete outcomes."""
    contrast = Contrast.of(experiment, code, outcomes)
    scores = _variance_scores(experiment, outcomes, code)
    (_, residual, representer), covariance = means_with_covariance(contrast, [contrast.value, *scores])
    gradient = np.array(
        [[1, 0, 0], np.array([0, representer, residual]) / max(2 * np.sqrt(residual * representer), 1e-300)]
    )
    return Sensitivity(effect_of(contrast, level=level), (residual, representer), gradient @ covariance @ gradient.T)


def _variance_scores(experiment: Experiment, outcomes: Floats, code: int) -> tuple[Floats, Floats]:
    """Values whose means, under the population's weights, are sigma^2 and the doubly robust nu^2."""
    weight, propensity, share = experiment.weights(), experiment.chances(), population_share(experiment)
    # The two are means over all rows, so the population's part in the weights is undone.
    share = share / np.average(share, weights=weight / share)
    tilt = 1.0 if experiment.tilt is None else experiment.tilt / np.average(experiment.tilt, weights=weight)
    squared = ((experiment.arm == code) | (experiment.arm == 0)) / own_arm(propensity, experiment.arm) ** 2
    representer = share * (2 * tilt * (1 / propensity[:, code] + 1 / propensity[:, 0]) - squared)
    if weight @ representer <= 0:
        representer = share * squared
    return (experiment.y - own_arm(outcomes, experiment.arm)) ** 2 / share, representer


def measured_strengths(
    experiment: Experiment, names: list[str], seed: int, n_jobs: int | None
) -> list[dict[str, Strength]]:
    """For each treatment, what each named column adds to the others. `experiment` has complete outcomes."""
    columns, codes = experiment.columns_before_treatment(), range(1, experiment.n_arms)
    bare = replace(experiment, weight=experiment.weights() / population_share(experiment), tilt=None, censored=None)

    def variances(kept: Features) -> list[tuple[float, float]]:
        # Both fits share their folds, so that little noise comes between them.
        rows = replace(bare, features=kept, covariates=None, propensity=None)
        with without_warnings():
            nuisances = fit_nuisances(attach_propensity(rows, seed, n_jobs, observational=True), seed, n_jobs)
        fitted = weigh_population(nuisances.experiment)
        return [sensitivity_of(fitted, nuisances.by_arm, code).variances for code in codes]

    strengths: list[dict[str, Strength]] = [{} for _ in codes]
    full = variances(columns) if names else []
    for name in names:
        others = columns.select([index for index, other in enumerate(columns.schema.names) if other != name])
        for found, long, short in zip(strengths, full, variances(others), strict=True):
            gains = short[0] / max(long[0], 1e-300) - 1, long[1] / short[1] - 1
            found[name] = Strength(float(np.clip(gains[0], 0, 1)), float(np.clip(gains[1], 0, 0.99)))
    return strengths
