"""The average effect, effects within groups, and the test of whether those differ."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import sparse, special

from winnable.arrays import Floats, Integers, Label
from winnable.evaluation import plots
from winnable.evaluation.contrast import TEST_FLOOR_SHARE, Contrast
from winnable.evaluation.estimate import Estimate, no_estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# For so few, a pass a group takes less time and memory than a sort.
_FEW_GROUPS = 12


@dataclass(frozen=True, eq=False, repr=False)
class GroupEffects:
    """An effect for each group. `p_value` tests whether they differ, among the groups that have an interval.

    `details` has a row a group, with its label in the first column.
    """

    treatment: Label
    outcome: str
    details: pd.DataFrame
    effects: tuple[Estimate, ...]
    p_value: float

    def to_frame(self) -> pd.DataFrame:
        """A group that lacks an arm has no effect, and its `note` says so."""
        effects = pd.DataFrame([effect.to_dict() for effect in self.effects])
        return pd.concat([self.details, effects.rename(columns={"value": "effect"})], axis="columns")

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        return plots.draw_groups(
            self.to_frame(), ax, f"{plots.treatment_name(self.treatment)}: effect on {self.outcome}"
        )

    def __repr__(self) -> str:
        table = self.to_frame().to_string(index=False, float_format="{:.4g}".format, max_rows=40)
        return f"Effects of {self.treatment!r} on {self.outcome!r}; that they differ, p = {self.p_value:.2g}\n{table}"


def effect_of(contrast: Contrast, *, level: float = 0.95) -> Estimate:
    """The difference in means, weighted by inverse propensity or doubly robust if the contrast is."""
    return _effect_with_influence(contrast, level)[0]


def group_effects_of(
    contrast: Contrast, group: Integers, labels: Sequence[Label], *, level: float = 0.95
) -> GroupEffects:
    """`group` holds positions in `labels`. Rows with a negative group are left out."""
    # Only rows that share a unit can make groups err together.
    effects, counts, influence = [], [], np.zeros(0 if contrast.unit is None else len(contrast))
    for rows in rows_by_group(group, len(labels)):
        part = contrast.take(rows)
        effect, own_influence = _effect_with_influence(part, level)
        if contrast.unit is not None:
            influence[rows] = own_influence
        effects.append(effect)
        counts.append(part.arm_rows)
    details = pd.DataFrame(counts, columns=["control_rows", "treated_rows"])
    details.insert(0, "group", list(labels))
    covariance = np.diag([effect.standard_error**2 for effect in effects])
    if contrast.unit is not None:
        kept = group >= 0
        shape = (contrast.unit.max() + 1, len(labels))
        by_unit = sparse.csr_array((influence[kept], (contrast.unit[kept], group[kept])), shape=shape)
        covariance = (by_unit.T @ by_unit).toarray()
    p_value = _p_that_effects_differ(effects, covariance, contrast.dof)
    return GroupEffects(contrast.treatment, contrast.outcome, details, tuple(effects), p_value)


def rows_by_group(group: Integers, n_groups: int) -> list[Integers]:
    if n_groups <= _FEW_GROUPS:
        return [np.flatnonzero(group == code) for code in range(n_groups)]
    order = np.argsort(group.astype(np.int16, copy=False), kind="stable")
    return list(np.split(order, np.searchsorted(group[order], np.arange(n_groups, dtype=group.dtype)))[1:])


def means_with_covariance(contrast: Contrast, scores: Sequence[Floats]) -> tuple[Floats, Floats]:
    """The means of several doubly robust scores of the contrast's rows, and their covariance, clustered by unit."""
    means, totals = [], []
    for values in scores:
        estimate, influence = _effect_with_influence(replace(contrast, value=values), 0.95)
        means.append(estimate.value)
        totals.append(influence if contrast.unit is None else np.bincount(contrast.unit, influence))
    return np.array(means), np.array([[first @ second for second in totals] for first in totals])


def _effect_with_influence(contrast: Contrast, level: float) -> tuple[Estimate, Floats]:
    influence = np.zeros(len(contrast))
    controls, treated = contrast.arm_rows
    if not (controls and treated):
        missing = "control rows" if treated else "treated rows" if controls else "rows of either arm"
        return no_estimate(f"no {missing}, so there is nothing to compare", level), influence
    effect = 0.0
    for side in contrast.sides():
        mean = float(side.weight @ side.value)
        effect += side.sign * mean
        terms = side.inflation()
        terms *= side.weight
        terms *= side.value - mean
        influence[side.rows] = np.multiply(terms, side.sign, out=terms)
        del side, terms  # they may be millions of rows
    estimate = contrast.estimate(effect, influence, level)
    return (replace(estimate, limit=1.0) if contrast.is_rate else estimate), influence


def p_that_independent_effects_differ(effects: Sequence[Estimate]) -> float:
    return _p_that_effects_differ(effects, np.diag([effect.standard_error**2 for effect in effects]), np.inf)


def _p_that_effects_differ(effects: Sequence[Estimate], covariance: Floats, overall_dof: float) -> float:
    """Wald's test, referred to Hotelling's distribution because the covariance is itself estimated."""
    known = [index for index, effect in enumerate(effects) if effect.dof > 0]
    if len(known) < 2:
        return 1.0
    values = np.array([effects[index].value for index in known])
    covariance = _covariance_if_equal([effects[index] for index in known], covariance[np.ix_(known, known)])
    against_first = np.column_stack([-np.ones(len(known) - 1), np.eye(len(known) - 1)])
    gaps, gap_covariance = against_first @ values, against_first @ covariance @ against_first.T
    wald = gaps @ np.linalg.pinv(gap_covariance, hermitian=True) @ gaps
    n_gaps = len(gaps)
    # With independent groups this is, to first order, Welch's analysis of variance.
    typical_dof = len(known) / sum(1 / effects[index].dof for index in known)
    dof = min(overall_dof, typical_dof * (n_gaps + 3) / 2)
    if dof < n_gaps:
        return 1.0
    return float(special.fdtrc(n_gaps, dof - n_gaps + 1, max(wald, 0.0) * (dof - n_gaps + 1) / (dof * n_gaps)))


def _covariance_if_equal(effects: Sequence[Estimate], observed: Floats) -> Floats:
    """Each effect takes the variance that it would have at the common effect. No correlation grows."""
    common = float(np.average([effect.value for effect in effects], weights=[effect.dof for effect in effects]))
    variance = np.array([replace(each, floor=TEST_FLOOR_SHARE * each.floor).variance_if(common) for each in effects])
    shrink = np.sqrt(variance / np.maximum(np.maximum(np.diag(observed), variance), np.finfo(float).tiny))
    covariance = observed * np.outer(shrink, shrink)
    np.fill_diagonal(covariance, variance)
    return np.asarray(covariance)
