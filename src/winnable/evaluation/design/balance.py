"""Whether the arms looked alike before treatment."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from winnable.arrays import Array
from winnable.data.experiment import Experiment, check_experiment
from winnable.data.frames import as_frame
from winnable.data.schema import Feature
from winnable.errors import InputError
from winnable.evaluation.design.predictors_of_arm import MeanDifference, Sides, arm_p_values, predicts_arm
from winnable.parameters import check_level

_CATEGORIES_SHOWN = 12
_MEASURES = ["control_mean", "treated_mean", "difference", "lower", "upper"]


def balance(
    X: Any,
    *,
    treatment: Any,
    control: Any = None,
    sample_weight: Any = None,
    propensity: Any = None,
    unit: Any = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """How each treatment's rows differ from the control's (standardized mean differences), after any weighting.

    Parameters
    ----------
    X : table or array
        The features. The arguments that follow are values, or the name of a column of X.
    treatment : array-like or str
        Each row's arm.
    control : label, optional
        The control arm. It may be left out only for 0/1 or boolean arms.
    sample_weight : array-like or str, optional
        Sampling weights.
    propensity : array-like, table, str or list of str, optional
        The probability of treatment or, with several treatments, one column for each arm.
    unit : array-like or str, optional
        The group that was randomized, if rows were not.
    level : float, default 0.95
        The confidence level.

    Returns
    -------
    pandas.DataFrame
        A row for each treatment and `term`: a feature's value, its being blank, or one of its twelve commonest
        categories. `difference`, `lower` and `upper` are in standard deviations. `p_value` tests the whole feature in
        all arms, and `predicts_arm` marks the features on which `fit` would stop.
    """
    experiment = check_experiment(
        X,
        np.zeros(len(as_frame(X))),
        treatment=treatment,
        control=control,
        sample_weight=sample_weight,
        propensity=propensity,
        unit=unit,
        for_fitting=False,
    )
    if not len(experiment.features.schema):
        raise InputError("No column is left to compare between the arms. Add columns that describe each row.")
    return experiment_balance(experiment, level)


def experiment_balance(experiment: Experiment, level: float = 0.95) -> pd.DataFrame:
    """`balance`, for an experiment that has been checked."""
    level = check_level(level)
    features, weight = experiment.features, experiment.balancing_weights()
    p_values = arm_p_values(experiment)
    tests = list(zip(p_values, predicts_arm(p_values), strict=True))
    rows = []
    for code, label in enumerate(experiment.arms.treatments, start=1):
        control, treated = experiment.arm == 0, experiment.arm == code
        everyone = _sides(control, treated, weight, experiment.unit)
        for feature, values, test in zip(features.schema.features, features.columns, tests, strict=True):
            for term, numbers in _terms(feature, values):
                sides = everyone
                if feature.has_missing and not (known := ~np.isnan(numbers)).all():
                    sides = _sides(control & known, treated & known, weight, experiment.unit)
                    numbers = np.where(known, numbers, 0.0)
                measures = [np.nan] * len(_MEASURES) if sides is None else _measures(sides.compare(numbers), level)
                rows.append((feature.name, term, label, *measures, *test))
    return pd.DataFrame(rows, columns=["feature", "term", "treatment", *_MEASURES, "p_value", "predicts_arm"])


def _sides(control: Array, treated: Array, weight: Array, unit: Array | None) -> Sides | None:
    return Sides(control, treated, weight, unit) if control.any() and treated.any() else None


def _terms(feature: Feature, values: Array) -> Iterator[tuple[str, Array]]:
    if feature.kind != "category":
        yield feature.name, values.astype(np.float64, copy=False)
    for code, label in enumerate(feature.categories[:_CATEGORIES_SHOWN]):
        yield f"{feature.name}={label}", (values == code).astype(np.float64)
    if len(feature.categories) > _CATEGORIES_SHOWN:
        yield f"{feature.name} is another category", (values >= _CATEGORIES_SHOWN).astype(np.float64)
    if feature.has_missing:
        yield f"{feature.name} is blank", feature.is_blank(values).astype(np.float64)


def _measures(gap: MeanDifference, level: float) -> list[float]:
    rounding = 1e-12 * max(map(abs, gap.means))
    if gap.spread <= rounding:
        # Each arm is constant, so they are either the same or wholly apart.
        apart = np.copysign(np.inf, gap.difference) if abs(gap.difference) > rounding else 0.0
        return [*gap.means, apart, apart, apart]
    difference, margin = gap.difference / gap.spread, gap.margin(level) / gap.spread
    return [*gap.means, difference, difference - margin, difference + margin]
