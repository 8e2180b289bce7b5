"""Effects in subgroups that were named in advance, with a test of interaction for each column."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from winnable.arrays import Array, Integers, Label
from winnable.data.schema import Feature, Features
from winnable.errors import InputError, quoted, warn
from winnable.evaluation.contrast import Contrast
from winnable.evaluation.effects import GroupEffects, group_effects_of
from winnable.evaluation.inputs import check_trial, design_of
from winnable.evaluation.multiplicity import holm
from winnable.parameters import check_level
from winnable.plotting import forest_plot

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# A number with more values than this is cut into quarters, and a report shows this many categories of a feature.
MOST_GROUPS = 6
# Of a column that the user named, so many more categories are shown before the rest are pooled.
_MOST_NAMED_GROUPS = 30
_QUARTILES = (0.25, 0.5, 0.75)


@dataclass(frozen=True, eq=False, repr=False)
class Subgroups:
    """By column: the effect in each group, and a p-value for their differing that allows for all the columns."""

    effects: dict[str, GroupEffects]
    p_values: dict[str, float]

    def to_frame(self) -> pd.DataFrame:
        """A row a subgroup. Intervals hold for each alone."""
        tables = {
            name: one.to_frame().assign(interaction_p_value=self.p_values[name]) for name, one in self.effects.items()
        }
        return pd.concat(tables, names=["column", None]).reset_index("column").reset_index(drop=True)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """A forest plot."""
        table = self.to_frame()
        labels = [f"{column}: {group}" for column, group in zip(table["column"], table["group"], strict=True)]
        return forest_plot(ax, labels, [one for groups in self.effects.values() for one in groups.effects], "Effect")

    def __repr__(self) -> str:
        return self.to_frame().drop(columns=["p_value", "note"]).to_string(index=False, float_format="{:.4g}".format)


def subgroup_effects(
    y: Any,
    subgroups: Any,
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
) -> Subgroups:
    """The effect in the groups of each of several columns, with tests of interaction corrected by Holm's method.

    Parameters
    ----------
    y : array-like
        Each row's outcome.
    subgroups : table or array-like
        Columns that were known before treatment, and chosen before looking at outcomes. A number with more than six
        values is cut into quarters.
    treatment : array-like
        Each row's arm.
    control, positive, arm, baseline, level : optional
        As for `uplift_curve`.
    sample_weight, propensity, unit, strata, adjust_for, count, population : optional
        The design, as for `uplift_curve`.

    Returns
    -------
    Subgroups
        With `p_values`, `to_frame()` and `plot()`.
    """
    trial = check_trial(y, treatment, design_of(locals()), subgroups=subgroups)
    table = trial.columns(subgroups, "subgroup")
    warn_of_empty_subgroups(table)
    return subgroups_of([trial.contrast()], Features.learn(table, list(table)), check_level(level))[0]


def warn_of_empty_subgroups(table: pd.DataFrame) -> None:
    for name, column in table.select_dtypes("category").items():
        if empty := [label for label, size in column.value_counts().items() if not size]:
            warn(f"The subgroup {quoted(empty)} of {name!r} is empty, so it has no effect.")


def subgroups_of(contrasts: list[Contrast], columns: Features, level: float = 0.95) -> list[Subgroups]:
    """For each contrast. The p-values allow for all the contrasts and columns together."""
    by_contrast: list[dict[str, GroupEffects]] = [{} for _ in contrasts]
    for feature, values in zip(columns.schema.features, columns.columns, strict=True):
        group, labels = feature_groups(feature, values, _MOST_NAMED_GROUPS)
        for found, contrast in zip(by_contrast, contrasts, strict=True):
            found[feature.name] = group_effects_of(contrast, group, labels, level=level)
            _require_subgroups(feature.name, found[feature.name])
    p_values = iter(holm([effects.p_value for found in by_contrast for effects in found.values()]))
    return [Subgroups(found, {name: next(p_values) for name in found}) for found in by_contrast]


def _require_subgroups(name: str, groups: GroupEffects) -> None:
    labels = groups.details["group"].tolist()
    lacking = [label for label, effect in zip(labels, groups.effects, strict=True) if effect.dof <= 0]
    cause = f"The subgroup {quoted(lacking)} of {name!r} is empty, or nearly so, in {groups.treatment!r} or the control"
    if len(labels) - len(lacking) < 2:
        raise InputError(
            f"{cause if lacking else f'Column {name!r} is {labels[0]!r} in every row'}, so there are no two "
            "subgroups to compare. Name a column from before treatment that divides the rows, or merge small groups."
        )
    if lacking:
        warn(f"{cause}, so it has no interval and plays no part in the test.")


def feature_groups(feature: Feature, values: Array, most: int = MOST_GROUPS) -> tuple[Integers, list[str]]:
    """A few groups that owe nothing to outcomes: the commonest categories, each value, or quarters. Then blanks."""
    blank = feature.is_blank(values)
    if feature.kind == "category":
        labels = list(feature.categories)
        if len(labels) > most + 1:
            labels = [*labels[:most], "(any other)"]
        group = np.minimum(values, len(labels) - 1).astype(np.int8)
    else:
        known = values[~blank] if blank.any() else values
        ends = np.unique(known)
        if len(ends) > MOST_GROUPS:
            ends = np.unique([*np.quantile(known, _QUARTILES, method="lower"), ends[-1]])
        group = np.searchsorted(ends, values).astype(np.int8)
        labels = [_span(feature, values[group == code].min(), end) for code, end in enumerate(ends)]
    return np.where(blank, len(labels), group), labels + ["(blank)"] * bool(blank.any())


def _span(feature: Feature, low: float, high: float) -> str:
    ends = [str(np.datetime64(int(end // 1), "D")) if feature.kind == "date" else _short(end) for end in (low, high)]
    return ends[0] if low == high else " to ".join(ends)


def _short(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 10_000 else f"{value:.4g}"
