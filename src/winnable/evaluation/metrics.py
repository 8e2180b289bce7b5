"""Evaluation for users' own vectors. Scores must come from a model that did not see these rows."""

from typing import Any

import numpy as np

from winnable.arrays import Label
from winnable.data.frames import is_dask
from winnable.errors import warn
from winnable.evaluation.calibration import Calibration, Heterogeneity, calibration_of, deciles_of, heterogeneity_of
from winnable.evaluation.curve import Curve
from winnable.evaluation.cutoff import Cutoff, cutoff_of
from winnable.evaluation.effects import GroupEffects, effect_of, group_effects_of
from winnable.evaluation.estimate import Estimate
from winnable.evaluation.inputs import check_scored, check_trial, design_of, warn_if_score_predicts_arm
from winnable.evaluation.repeats import measure_on_dask
from winnable.evaluation.uplift_curves import (
    Comparison,
    auuc_of,
    comparison_of,
    curve_of,
    joint_curve_of,
    qini_curve_of,
)
from winnable.limits import MAX_GROUPS
from winnable.parameters import check_integer, check_level, check_number


def uplift_curve(
    y: Any,
    score: Any,
    *,
    treatment: Any,
    fold: Any = None,
    level: float = 0.95,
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
) -> Curve:
    """The gain per head of the whole population against the share treated, best scores first.

    Each arm is ranked separately, and equal scores form one block.

    Parameters
    ----------
    y, treatment : vectors
        Each row's outcome and arm.
    score : (n,), or (n, k) with a column a treatment
        Higher for rows that should be treated sooner.
    fold : vector of whole numbers, optional
        Rows are ranked within their fold, and those marked -1 are left out. The errors hold if each fold was
        scored by a model fitted on earlier folds only.
    level : float
        The coverage of intervals.
    control : label, optional
        The control arm. It may be left out only for 0/1 or boolean arms.
    positive : label, optional
        The outcome that counts as a success, where that is not 1, True or "yes".
    arm : label, optional
        The treatment to evaluate, where there are several.
    sample_weight : vector, optional
        Weights act as repeats in estimates, and as sampling weights in errors.
    propensity : vector or table, optional
        The chance of treatment, or a column an arm, where rows' chances differed.
    unit : vector, optional
        The group that was randomized, if rows were not. Errors are clustered by it.
    strata : vector or table, optional
        The groups within which the arms were drawn. Arms are compared within them.
    adjust_for : vector or table, optional
        Columns that came before treatment. The outcome and, if they predict the arm, the propensity are cross-fitted
        on them, and estimates are doubly robust.
    count : vector, optional
        The number of independent people that each row stands for.
    population : {"all", "treated", "overlap"}, optional
        Where propensities differ, whom the result describes. The default is all rows.
    baseline : vector or table, optional
        A cross-fitted prediction of the outcome, which narrows the errors. With a column an arm, control
        first, estimates are doubly robust.

    Returns
    -------
    Curve
        The corners and the band, the area above random (`auuc`), and the `p_value` for beating random targeting.
    """
    options = design_of(locals())
    if is_dask(y, score, treatment):
        return measure_on_dask(uplift_curve, y=y, score=score, treatment=treatment, fold=fold, level=level, **options)
    contrast, scores, folds = check_scored(y, score, treatment, fold, options)
    return curve_of(contrast, scores, fold=folds, level=check_level(level))


def auuc_score(
    y: Any,
    score: Any,
    *,
    treatment: Any,
    fold: Any = None,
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
) -> float:
    """The area between `uplift_curve` and random targeting. With a column a treatment, the mean of their areas.

    Parameters
    ----------
    y : array-like
        Each row's outcome.
    score : array-like
        Higher for rows that should be treated sooner. It may have a column a treatment.
    treatment : array-like
        Each row's arm.
    fold, control, positive, arm, baseline : optional
        As for `uplift_curve`.
    sample_weight, propensity, unit, strata, adjust_for, count, population : optional
        The design, as for `uplift_curve`.

    Returns
    -------
    float
        The area above random.
    """
    options = design_of(locals())
    if is_dask(y, score, treatment):
        return measure_on_dask(auuc_score, y=y, score=score, treatment=treatment, fold=fold, **options)
    trial = check_trial(y, treatment, options, score=score, fold=fold)
    folds, areas = trial.fold(fold), []
    for code in trial.arm_codes() if np.ndim(score) == 2 and np.shape(score)[1] > 1 else [trial.arm_code()]:
        contrast, scores = trial.contrast(code), trial.score(score, folds, code)
        warn_if_score_predicts_arm(contrast, scores)
        areas.append(auuc_of(contrast, scores, fold=folds))
    return float(np.mean(areas))


def uplift_at(
    y: Any,
    score: Any,
    fraction: float,
    *,
    treatment: Any,
    fold: Any = None,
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
) -> float:
    """The effect among the best-scored `fraction` of rows. `uplift_curve(...).uplift_at` adds its interval.

    Parameters
    ----------
    y : array-like
        Each row's outcome.
    score : array-like
        Higher for rows that should be treated sooner. It may have a column a treatment.
    fraction : float
        The share of the rows, above 0 and at most 1.
    treatment : array-like
        Each row's arm.
    fold, control, positive, arm, baseline : optional
        As for `uplift_curve`.
    sample_weight, propensity, unit, strata, adjust_for, count, population : optional
        The design, as for `uplift_curve`.

    Returns
    -------
    float
        Treated minus control, among those rows.
    """
    options = design_of(locals())
    check_number("fraction", fraction, 0, 1, closed="right")
    estimate = uplift_curve(y, score, treatment=treatment, fold=fold, **options).uplift_at(fraction)
    if estimate.note:
        warn(f"This uplift cannot be trusted: {estimate.note}. Use a larger fraction, or more rows.")
    return estimate.value


def qini_curve(
    y: Any,
    score: Any,
    *,
    treatment: Any,
    fold: Any = None,
    level: float = 0.95,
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
) -> Curve:
    """Radcliffe's curve: the outcome gained in all by the treated rows so far, with both arms ranked together.

    Parameters
    ----------
    y : array-like
        Each row's outcome.
    score : array-like
        Higher for rows that should be treated sooner. It may have a column a treatment.
    treatment : array-like
        Each row's arm.
    fold, level, control, positive, arm, baseline : optional
        As for `uplift_curve`.
    sample_weight, propensity, unit, strata, adjust_for, count, population : optional
        The design, as for `uplift_curve`.

    Returns
    -------
    Curve
        As from `uplift_curve`.
    """
    contrast, scores, folds = check_scored(y, score, treatment, fold, design_of(locals()))
    return qini_curve_of(contrast, scores, fold=folds, level=check_level(level))


def joint_uplift_curve(
    y: Any,
    score: Any,
    *,
    treatment: Any,
    fold: Any = None,
    level: float = 0.95,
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
) -> Curve:
    """As `uplift_curve`, but with both arms ranked together and outcomes weighted by inverse propensity.

    Parameters
    ----------
    y : array-like
        Each row's outcome.
    score : array-like
        Higher for rows that should be treated sooner. It may have a column a treatment.
    treatment : array-like
        Each row's arm.
    fold, level, control, positive, arm, baseline : optional
        As for `uplift_curve`.
    sample_weight, propensity, unit, strata, adjust_for, count, population : optional
        The design, as for `uplift_curve`.

    Returns
    -------
    Curve
        As from `uplift_curve`.
    """
    contrast, scores, folds = check_scored(y, score, treatment, fold, design_of(locals()))
    return joint_curve_of(contrast, scores, fold=folds, level=check_level(level))


def uplift_by_decile(
    y: Any,
    score: Any,
    *,
    treatment: Any,
    bins: int = 10,
    fold: Any = None,
    level: float = 0.95,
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
) -> GroupEffects:
    """The effect in each tenth of the rows, best scores first. Equal scores stay in one bin.

    Parameters
    ----------
    y : array-like
        Each row's outcome.
    score : array-like
        Higher for rows that should be treated sooner. It may have a column a treatment.
    treatment : array-like
        Each row's arm.
    bins : int
        The number of bins.
    fold, level, control, positive, arm, baseline : optional
        As for `uplift_curve`.
    sample_weight, propensity, unit, strata, adjust_for, count, population : optional
        The design, as for `uplift_curve`.

    Returns
    -------
    GroupEffects
        An effect a bin, and a `p_value` for whether they differ.
    """
    contrast, scores, folds = check_scored(y, score, treatment, fold, design_of(locals()))
    return deciles_of(contrast, scores, fold=folds, bins=_check_bins(bins), level=check_level(level))


def uplift_calibration(
    y: Any,
    score: Any,
    *,
    treatment: Any,
    bins: int = 10,
    fold: Any = None,
    level: float = 0.95,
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
) -> Calibration:
    """Predicted against observed uplift, by bin and as a slope, for scores in the outcome's units.

    Parameters
    ----------
    y : array-like
        Each row's outcome.
    score : array-like
        Higher for rows that should be treated sooner. It may have a column a treatment.
    treatment : array-like
        Each row's arm.
    bins : int
        The number of bins.
    fold, level, control, positive, arm, baseline : optional
        As for `uplift_curve`.
    sample_weight, propensity, unit, strata, adjust_for, count, population : optional
        The design, as for `uplift_curve`.

    Returns
    -------
    Calibration
        The bins, and a `slope` that is 1 where predicted differences are the right size.
    """
    contrast, scores, folds = check_scored(y, score, treatment, fold, design_of(locals()))
    return calibration_of(contrast, scores, fold=folds, bins=_check_bins(bins), level=check_level(level))


def heterogeneity_test(
    y: Any,
    score: Any,
    *,
    treatment: Any,
    fold: Any = None,
    level: float = 0.95,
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
) -> Heterogeneity:
    """Test whether uplift varies at all, by whether it rises with a held-out score.

    Parameters
    ----------
    y : array-like
        Each row's outcome.
    score : array-like
        Higher for rows that should be treated sooner. It may have a column a treatment.
    treatment : array-like
        Each row's arm.
    fold, level, control, positive, arm, baseline : optional
        As for `uplift_curve`.
    sample_weight, propensity, unit, strata, adjust_for, count, population : optional
        The design, as for `uplift_curve`.

    Returns
    -------
    Heterogeneity
        The `slope`, and its one-sided `p_value`.
    """
    contrast, scores, folds = check_scored(y, score, treatment, fold, design_of(locals()))
    return heterogeneity_of(contrast, scores, fold=folds, level=check_level(level))


def best_cutoff(
    y: Any,
    score: Any,
    *,
    treatment: Any,
    cost: float = 0.0,
    fold: Any = None,
    level: float = 0.95,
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
) -> Cutoff:
    """The share worth treating when one treatment costs `cost` in the outcome's units, and its held-out gain.

    Parameters
    ----------
    y : array-like
        Each row's outcome.
    score : array-like
        Higher for rows that should be treated sooner. It may have a column a treatment.
    treatment : array-like
        Each row's arm.
    cost : float
        The cost of treating one row, in the outcome's units.
    fold, level, control, positive, arm, baseline : optional
        As for `uplift_curve`.
    sample_weight, propensity, unit, strata, adjust_for, count, population : optional
        The design, as for `uplift_curve`.

    Returns
    -------
    Cutoff
        The `share`, the range of shares that may be as good, and the `gain`.
    """
    contrast, scores, folds = check_scored(y, score, treatment, fold, design_of(locals()))
    return cutoff_of(contrast, scores, fold=folds, cost=check_number("cost", cost), level=check_level(level))


def compare_scores(
    y: Any,
    first: Any,
    second: Any,
    *,
    treatment: Any,
    fold: Any = None,
    level: float = 0.95,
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
) -> Comparison:
    """The first score's AUUC less the second's, on the same rows, so that noise which they share cancels.

    Parameters
    ----------
    y : array-like
        Each row's outcome.
    first : array-like
        One score.
    second : array-like
        The score to set against it.
    treatment : array-like
        Each row's arm.
    fold, level, control, positive, arm, baseline : optional
        As for `uplift_curve`.
    sample_weight, propensity, unit, strata, adjust_for, count, population : optional
        The design, as for `uplift_curve`.

    Returns
    -------
    Comparison
        Both areas, their `difference`, and its `p_value`.
    """
    trial = check_trial(y, treatment, design_of(locals()), first=first, second=second, fold=fold)
    contrast, folds = trial.contrast(), trial.fold(fold)
    scores = [trial.score(score, folds) for score in (first, second)]
    for score in scores:
        warn_if_score_predicts_arm(contrast, score)
    return comparison_of(contrast, *scores, fold=folds, level=check_level(level))


def average_effect(
    y: Any,
    *,
    treatment: Any,
    level: float = 0.95,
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
) -> Estimate:
    """Treated minus control: the plain difference in means, unless a design or a baseline is given.

    Parameters
    ----------
    y : array-like
        Each row's outcome.
    treatment : array-like
        Each row's arm.
    level, control, positive, arm, baseline : optional
        As for `uplift_curve`.
    sample_weight, propensity, unit, strata, adjust_for, count, population : optional
        The design, as for `uplift_curve`.

    Returns
    -------
    Estimate
        The effect, with its interval and its two-sided `p_value`.
    """
    options = design_of(locals())
    if is_dask(y, treatment):
        return measure_on_dask(average_effect, y=y, treatment=treatment, level=level, **options)
    return effect_of(check_trial(y, treatment, options).contrast(), level=check_level(level))


def group_effects(
    y: Any,
    group: Any,
    *,
    treatment: Any,
    level: float = 0.95,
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
) -> GroupEffects:
    """The effect in each group, and a test that they differ. Name the groups before looking at outcomes.

    Parameters
    ----------
    y : array-like
        Each row's outcome.
    group : array-like
        Each row's group.
    treatment : array-like
        Each row's arm.
    level, control, positive, arm, baseline : optional
        As for `uplift_curve`.
    sample_weight, propensity, unit, strata, adjust_for, count, population : optional
        The design, as for `uplift_curve`.

    Returns
    -------
    GroupEffects
        An effect a group, and a `p_value` for whether they differ.
    """
    trial = check_trial(y, treatment, design_of(locals()), group=group)
    return group_effects_of(trial.contrast(), *trial.groups(group), level=check_level(level))


def _check_bins(bins: int) -> int:
    return check_integer("bins", bins, 1, MAX_GROUPS)
