"""What the data show of each treatment: its effect, and whether a ranking of the rows beats random targeting."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from winnable.arrays import Label
from winnable.data.follow_up import COMPETING
from winnable.evaluation.calibration import Calibration, calibration_of
from winnable.evaluation.contrast import Contrast
from winnable.evaluation.curve import Curve
from winnable.evaluation.effects import effect_of
from winnable.evaluation.estimate import Estimate, critical_value
from winnable.evaluation.multiplicity import SIGNIFICANCE, holm
from winnable.evaluation.repeats import combine_calibrations, combine_curves
from winnable.evaluation.uplift_curves import curve_of
from winnable.nuisance.fitting import Nuisances, fit_nuisances
from winnable.nuisance.scores import arm_means, arm_scores
from winnable.workflows.fit.repeats import Scored, credit_repeats
from winnable.workflows.fit.study import Study


@dataclass(frozen=True)
class Effect:
    """Treated minus control on all rows. `p_value` is two-sided, and allows for there being several treatments."""

    treatment: Label
    estimate: Estimate  # adjusted
    p_value: float
    unadjusted: Estimate  # the plain difference, among rows with an outcome
    missing: float = 0.0  # the share of outcomes that are missing in this arm, plus that in the control
    beside: dict[str, Estimate] = field(default_factory=dict)  # on being free of competing events, and of any
    # The adjusted means of the control and of this arm, where a ratio of them has a meaning. Of survival, less 1.
    means: tuple[Estimate, Estimate] | None = None

    @property
    def relative(self) -> tuple[float, float, float] | None:
        """The effect as a share of the control's mean, or of its risk, and the ends of Fieller's interval."""
        if self.means is None or not self.estimate.dof > 0:
            return None
        (control, treated), effect = self.means, self.estimate
        covariance = (treated.standard_error**2 - control.standard_error**2 - effect.standard_error**2) / 2
        square = critical_value(effect.level, effect.dof) ** 2
        a, b = control.value**2 - square * control.variance, effect.value * control.value - square * covariance
        discriminant = b**2 - a * (effect.value**2 - square * effect.variance)
        if a <= 0 or discriminant < 0:
            return None
        return effect.value / control.value, max((b - discriminant**0.5) / a, -1.0), (b + discriminant**0.5) / a

    @property
    def is_shown(self) -> bool:
        return self.p_value < SIGNIFICANCE

    @property
    def tipping_point(self) -> float | None:
        """How much worse the missing outcomes of one arm, and better those of the other, would undo a finding.

        A shift of d in an arm's missing outcomes moves its mean by d times the share that is missing.
        """
        if not (self.is_shown and self.missing):
            return None
        return min(abs(self.estimate.lower), abs(self.estimate.upper)) / self.missing


@dataclass(frozen=True, eq=False)
class Ranking:
    """One score for one treatment, signed so that more is better. `p_value` allows for all the rankings tested."""

    treatment: Label
    score: str
    curve: Curve
    calibration: Calibration | None  # left out where many scores are evaluated
    p_value: float

    @property
    def own_p_value(self) -> float:
        return self.curve.p_value

    @property
    def is_flat(self) -> bool:
        """Whether all rows have the same score, in each fold."""
        return self.curve.auuc.variance == 0

    @property
    def beats_random(self) -> bool:
        return self.p_value < SIGNIFICANCE


def measure_effects(study: Study, nuisances: Nuisances, seed: int, n_jobs: int | None) -> list[Effect]:
    """The doubly robust effect of each treatment, with the plain one beside it."""
    experiment, seen = study.experiment, ~np.isnan(study.experiment.y)
    codes = range(1, experiment.n_arms)

    def effects_in(fitted: Nuisances) -> list[Estimate]:
        estimates = (effect_of(Contrast.of(fitted.experiment, code, fitted.outcomes)) for code in codes)
        return [replace(estimate, limit=experiment.outcome.largest_uplift) for estimate in estimates]

    estimates, beside = effects_in(nuisances), {}
    if (censored := experiment.censored) is not None and np.any(censored.status == COMPETING):
        for name, other in (("competing", censored.of_competing_events()), ("any", censored.of_any_event())):
            beside[name] = effects_in(fit_nuisances(replace(experiment, censored=other), seed, n_jobs))
    plain = replace(experiment, features=experiment.features.select([]), propensity=None).keep(seen)
    weight = nuisances.experiment.balancing_weights()
    missing = np.bincount(experiment.arm, weight * ~seen) / np.bincount(experiment.arm, weight)
    means = _arm_means(study, nuisances)
    effects = [
        Effect(
            treatment=experiment.arms.labels[code],
            estimate=estimate,
            p_value=estimate.p_value,
            unadjusted=effect_of(Contrast.of(plain, code)),
            missing=float(missing[0] + missing[code]),
            beside={name: effects[code - 1] for name, effects in beside.items()},
            means=(means[0], means[code]) if means else None,
        )
        for code, estimate in zip(codes, estimates, strict=True)
    ]
    return allow_for_several_effects(effects)


def _arm_means(study: Study, nuisances: Nuisances) -> list[Estimate]:
    """None of an outcome that can be negative, since a change of 10% in it would say nothing."""
    experiment, censored = nuisances.experiment, study.experiment.censored
    if censored is None and np.nanmin(study.experiment.y) < 0:
        return []
    expected = arm_means(experiment) if nuisances.outcomes is None else nuisances.outcomes
    contrast = replace(Contrast.of(experiment), doubly_robust=True, is_rate=False)
    offset = float(censored is not None and censored.measure == "survival")
    scores = (arm_scores(experiment, expected, code) - offset for code in range(experiment.n_arms))
    return [effect_of(replace(contrast, value=own)) for own in scores]


def allow_for_several_effects(effects: Sequence[Effect]) -> list[Effect]:
    p_values = holm([effect.estimate.p_value for effect in effects])
    return [replace(effect, p_value=p) for effect, p in zip(effects, p_values, strict=True)]


def judge_ranking(name: str, splits: Sequence[Scored]) -> Ranking:
    curves = [curve_of(split.contrast, split.score, fold=split.fold) for split in splits]
    calibrations = [calibration_of(split.contrast, split.score, fold=split.fold) for split in splits]
    curve, calibration = curves[0], calibrations[0]
    if len(splits) > 1:
        curve, calibration = combine_curves(curves), combine_calibrations(calibrations)
        curve = replace(curve, auuc=credit_repeats(curve.auuc, splits))
        if curve.overlap_auuc is not None:
            in_overlap = [replace(split, contrast=split.contrast.in_overlap() or split.contrast) for split in splits]
            curve = replace(curve, overlap_auuc=credit_repeats(curve.overlap_auuc, in_overlap))
    return Ranking(splits[0].contrast.treatment, name, curve, calibration, curve.p_value)


def best_of(rankings: Sequence[Ranking]) -> Ranking | None:
    """The largest area, among those that beat random targeting if any does."""
    return max(rankings, key=lambda one: (one.beats_random, one.curve.area_above_random), default=None)


def allow_for_several(rankings: Sequence[Ranking]) -> list[Ranking]:
    p_values = holm([ranking.own_p_value for ranking in rankings])
    return [replace(ranking, p_value=p) for ranking, p in zip(rankings, p_values, strict=True)]
