"""Evaluation for users' own vectors. Scores must come from a model that did not see these rows."""

from typing import Any, Unpack

import numpy as np

from winnable.data.frames import is_dask
from winnable.errors import warn
from winnable.evaluation import partitioned
from winnable.evaluation.calibration import Calibration, Heterogeneity, calibration_of, deciles_of, heterogeneity_of
from winnable.evaluation.curve import Curve
from winnable.evaluation.cutoff import Cutoff, cutoff_of
from winnable.evaluation.effects import GroupEffects, effect_of, group_effects_of
from winnable.evaluation.estimate import Estimate
from winnable.evaluation.inputs import Options, check_scored, check_trial, warn_if_score_predicts_arm
from winnable.evaluation.joint_curves import joint_curve_of, qini_curve_of
from winnable.evaluation.uplift_curves import Comparison, auuc_of, comparison_of, curve_of
from winnable.limits import MAX_GROUPS
from winnable.parameters import check_integer, check_level, check_number


def uplift_curve(
    y: Any, score: Any, *, treatment: Any, fold: Any = None, level: float = 0.95, **options: Unpack[Options]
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
    baseline : vector or table, optional
        A cross-fitted prediction of the outcome, which narrows the errors. With a column an arm, control
        first, estimates are doubly robust.
    """
    if is_dask(y, score, treatment):
        return partitioned.uplift_curve(y, score, treatment, fold, check_level(level), options)
    contrast, scores, folds = check_scored(y, score, treatment, fold, options)
    return curve_of(contrast, scores, fold=folds, level=check_level(level))


def auuc_score(y: Any, score: Any, *, treatment: Any, fold: Any = None, **options: Unpack[Options]) -> float:
    """The area between `uplift_curve` and random targeting. With a column a treatment, the mean of their areas."""
    if is_dask(y, score, treatment):
        return partitioned.auuc_score(y, score, treatment, fold, options)
    trial = check_trial(y, treatment, options, score=score, fold=fold)
    folds, areas = trial.fold(fold), []
    for code in trial.arm_codes() if np.ndim(score) == 2 and np.shape(score)[1] > 1 else [trial.arm_code()]:
        contrast, scores = trial.contrast(code), trial.score(score, folds, code)
        warn_if_score_predicts_arm(contrast, scores)
        areas.append(auuc_of(contrast, scores, fold=folds))
    return float(np.mean(areas))


def uplift_at(
    y: Any, score: Any, fraction: float, *, treatment: Any, fold: Any = None, **options: Unpack[Options]
) -> float:
    """The effect among the best-scored `fraction` of rows. `uplift_curve(...).uplift_at` adds its interval."""
    check_number("fraction", fraction, 0, 1, closed="right")
    estimate = uplift_curve(y, score, treatment=treatment, fold=fold, **options).uplift_at(fraction)
    if estimate.note:
        warn(f"This uplift cannot be trusted: {estimate.note}. Use a larger fraction, or more rows.")
    return estimate.value


def qini_curve(
    y: Any, score: Any, *, treatment: Any, fold: Any = None, level: float = 0.95, **options: Unpack[Options]
) -> Curve:
    """Radcliffe's curve: the outcome gained in all by the treated rows so far, with both arms ranked together."""
    contrast, scores, folds = check_scored(y, score, treatment, fold, options)
    return qini_curve_of(contrast, scores, fold=folds, level=check_level(level))


def joint_uplift_curve(
    y: Any, score: Any, *, treatment: Any, fold: Any = None, level: float = 0.95, **options: Unpack[Options]
) -> Curve:
    """As `uplift_curve`, but with both arms ranked together and outcomes weighted by inverse propensity."""
    contrast, scores, folds = check_scored(y, score, treatment, fold, options)
    return joint_curve_of(contrast, scores, fold=folds, level=check_level(level))


def uplift_by_decile(
    y: Any,
    score: Any,
    *,
    treatment: Any,
    bins: int = 10,
    fold: Any = None,
    level: float = 0.95,
    **options: Unpack[Options],
) -> GroupEffects:
    """The effect in each tenth of the rows, best scores first. Equal scores stay in one bin."""
    contrast, scores, folds = check_scored(y, score, treatment, fold, options)
    return deciles_of(contrast, scores, fold=folds, bins=_check_bins(bins), level=check_level(level))


def uplift_calibration(
    y: Any,
    score: Any,
    *,
    treatment: Any,
    bins: int = 10,
    fold: Any = None,
    level: float = 0.95,
    **options: Unpack[Options],
) -> Calibration:
    """Predicted against observed uplift, by bin and as a slope, for scores in the outcome's units."""
    contrast, scores, folds = check_scored(y, score, treatment, fold, options)
    return calibration_of(contrast, scores, fold=folds, bins=_check_bins(bins), level=check_level(level))


def heterogeneity_test(
    y: Any, score: Any, *, treatment: Any, fold: Any = None, level: float = 0.95, **options: Unpack[Options]
) -> Heterogeneity:
    """Test whether uplift varies at all, by whether it rises with a held-out score."""
    contrast, scores, folds = check_scored(y, score, treatment, fold, options)
    return heterogeneity_of(contrast, scores, fold=folds, level=check_level(level))


def best_cutoff(
    y: Any,
    score: Any,
    *,
    treatment: Any,
    cost: float = 0.0,
    fold: Any = None,
    level: float = 0.95,
    **options: Unpack[Options],
) -> Cutoff:
    """The share worth treating when one treatment costs `cost` in the outcome's units, and its held-out gain."""
    contrast, scores, folds = check_scored(y, score, treatment, fold, options)
    return cutoff_of(contrast, scores, fold=folds, cost=check_number("cost", cost), level=check_level(level))


def compare_scores(
    y: Any,
    first: Any,
    second: Any,
    *,
    treatment: Any,
    fold: Any = None,
    level: float = 0.95,
    **options: Unpack[Options],
) -> Comparison:
    """The first score's AUUC less the second's, on the same rows, so that noise which they share cancels."""
    trial = check_trial(y, treatment, options, first=first, second=second, fold=fold)
    contrast, folds = trial.contrast(), trial.fold(fold)
    scores = [trial.score(score, folds) for score in (first, second)]
    for score in scores:
        warn_if_score_predicts_arm(contrast, score)
    return comparison_of(contrast, *scores, fold=folds, level=check_level(level))


def average_effect(y: Any, *, treatment: Any, level: float = 0.95, **options: Unpack[Options]) -> Estimate:
    """Treated minus control: the plain difference in means, unless there is a propensity or a baseline."""
    if is_dask(y, treatment):
        return partitioned.average_effect(y, treatment, check_level(level), options)
    return effect_of(check_trial(y, treatment, options).contrast(), level=check_level(level))


def group_effects(
    y: Any, group: Any, *, treatment: Any, level: float = 0.95, **options: Unpack[Options]
) -> GroupEffects:
    """The effect in each group, and a test that they differ. Name the groups before looking at outcomes."""
    trial = check_trial(y, treatment, options, group=group)
    return group_effects_of(trial.contrast(), *trial.groups(group), level=check_level(level))


def _check_bins(bins: int) -> int:
    return check_integer("bins", bins, 1, MAX_GROUPS)
