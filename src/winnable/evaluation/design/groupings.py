"""Columns of many small groups, such as stores or doctors, and whether their groups got the arms in unequal shares.

A test or a model that sees a column in a few dozen cells lumps such groups together, and their confounding with them.
"""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtr

from winnable.arrays import Array, Floats, Integers, sampled_rows
from winnable.data.experiment import Experiment
from winnable.data.schema import Features

# Each row's group, counted from 0, by the column's name. A negative code is a blank.
Groupings = Mapping[str, Integers]

UNIT = "(the unit)"
# With fewer groups, each is a cell of its own in the test of the column, and a category that models can learn.
FEWEST_GROUPS = 20
MOST_TESTED_ROWS = 300_000
_GLANCE_ROWS = 1_000
# If this share of the rows are in units that keep to one arm, units were assigned, and the rest are slips.
_ASSIGNED_WHOLE = 0.8


def named_columns(names: Iterable[str], unit_name: str | None) -> list[str]:
    """Each once, and the unit by its column's name, where that is known."""
    return list(dict.fromkeys(unit_name if name == UNIT and unit_name else name for name in names))


def grouping_features(features: Features) -> list[int]:
    """The categories with many levels, and the whole numbers, which may be codes."""
    glance = features.take(sampled_rows(features.n_rows, _GLANCE_ROWS))
    return [
        index
        for index, (feature, values) in enumerate(zip(features.schema.features, glance.columns, strict=True))
        if len(feature.categories) >= FEWEST_GROUPS or (feature.kind != "category" and _could_be_codes(values))
    ]


def _could_be_codes(values: Floats) -> bool:
    known = values[~np.isnan(values)]
    return bool(np.all(known == np.round(known))) and len(np.unique(known)) >= FEWEST_GROUPS


def group_codes(values: Array) -> Integers:
    return pd.factorize(values, sort=True)[0]


def sample_groupings(
    experiment: Experiment, features: Features, ids: Groupings
) -> tuple[Integers, dict[str, Integers]]:
    """Rows that were each assigned on their own, and their groups in `features`, in `ids` and in a mixed unit."""
    rows, unit = sampled_rows(experiment.n_rows, MOST_TESTED_ROWS), experiment.unit
    groupings = dict(ids)
    if unit is not None and experiment.stratum is not None and np.array_equal(unit, experiment.stratum):
        unit = None
    if unit is not None and were_units_assigned(unit, experiment.arm):
        rows = np.unique(unit, return_index=True)[1]
    elif unit is not None:
        groupings[UNIT] = unit
    sampled = {name: group_codes(np.where(codes[rows] < 0, np.nan, codes[rows])) for name, codes in groupings.items()}
    for index in grouping_features(features):
        sampled[features.schema.names[index]] = group_codes(features.values_at(index, rows))
    return rows, sampled


def were_units_assigned(unit: Integers, arm: Integers) -> bool:
    some_arm = np.empty(unit.max() + 1, dtype=arm.dtype)
    some_arm[unit] = arm
    is_mixed = np.bincount(unit, some_arm[unit] != arm) > 0
    return bool(is_mixed[unit].mean() <= 1 - _ASSIGNED_WHOLE)


def unequal_share_p_values(experiment: Experiment, features: Features, ids: Groupings) -> dict[str, float]:
    """For each grouping, against its rows' arms being independent, given their propensities. They allow for all."""
    rows, groupings = sample_groupings(experiment, features, ids)
    if not groupings:
        return {}
    weight, arm = 1.0 if experiment.weight is None else experiment.weight[rows], experiment.arm[rows]
    arms = range(1, 2) if experiment.n_arms == 2 else range(experiment.n_arms)
    propensity, smallest = experiment.chances(), dict.fromkeys(groupings, 1.0)
    for code in arms:
        residual = weight * ((arm == code) - propensity[rows, code])
        for name, group in groupings.items():
            smallest[name] = min(smallest[name], _clustering_p_value(residual[group >= 0], group[group >= 0]))
    return {name: min(1.0, p * len(arms) * len(groupings)) for name, p in smallest.items()}


def outcome_patterns(
    experiment: Experiment, features: Features, ids: Groupings
) -> dict[str, tuple[float, float, float]]:
    """For each grouping: p-values for its groups' outcomes being alike, and for those going with the arms that the
    groups got. Then the share of rows that are in groups without every arm.
    """
    rows, groupings = sample_groupings(experiment, features, ids)
    arm, y, n_arms = experiment.arm[rows], experiment.y[rows], experiment.n_arms
    seen = ~np.isnan(y)
    means = np.bincount(arm[seen], y[seen], n_arms) / np.maximum(np.bincount(arm[seen], minlength=n_arms), 1)
    residual, patterns = np.where(seen, y - means[arm], 0.0), {}
    for name, group in groupings.items():
        others, aligned = mean_of_others(residual, group), 1.0
        for code in range(1, n_arms):
            products = ((arm == code) - experiment.chances()[rows, code]) * (others - others.mean())
            aligned = min(aligned, 2 * float(ndtr(-abs(products.sum()) / max(np.linalg.norm(products), 1e-300))))
        lacks_arm = np.any([np.bincount(group + 1, arm == code) == 0 for code in range(n_arms)], axis=0)
        alike = _clustering_p_value(residual[group >= 0], group[group >= 0])
        patterns[name] = alike * len(groupings), aligned * len(groupings), float(lacks_arm[group + 1].mean())
    return patterns


def mean_of_others(values: Floats, group: Integers) -> Floats:
    """0 for a row with a blank group, or with no other in its own."""
    others = np.bincount(group + 1)[group + 1] - 1
    return np.where(group >= 0, (np.bincount(group + 1, values)[group + 1] - values) / np.maximum(others, 1), 0.0)


def _clustering_p_value(residual: Floats, group: Integers) -> float:
    """The sum of residuals' products over pairs within groups, against a chi-square with its first three moments."""
    s1, s2, s3, s4, s6 = (np.bincount(group, residual**power) for power in (1, 2, 3, 4, 6))
    total, variance = np.sum(s1**2 - s2), 2 * np.sum(s2**2 - s4)
    if total <= 0 or variance <= 1e-9 * s4.sum():
        return 1.0
    # Triangles of rows, and pairs taken three times.
    third = 8 * np.sum(s2**3 - 3 * s2 * s4 + 2 * s6) + 4 * max(np.sum(s3**2 - s6), 0.0)
    dof = min(8 * variance**3 / max(third**2, 1e-300), 1e6)
    return float(chdtrc(dof, dof + total * np.sqrt(2 * dof / variance)))
