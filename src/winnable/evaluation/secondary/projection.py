"""The best linear projection of uplift on chosen columns (Semenova and Chernozhukov 2021).

The doubly robust scores are regressed on the columns by least squares, with errors that are robust to unequal noise,
corrected for leverage and clustered by unit.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from winnable.arrays import Floats, Label
from winnable.data.design import Design, Term
from winnable.data.schema import Features
from winnable.errors import InputError, quoted
from winnable.evaluation.contrast import Contrast
from winnable.evaluation.estimate import Estimate, estimate_from
from winnable.evaluation.inputs import check_trial, design_of
from winnable.evaluation.multiplicity import holm
from winnable.limits import MAX_PROJECTED_TERMS
from winnable.parameters import check_level
from winnable.plotting import forest_plot
from winnable.threads import row_blocks

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# A term is taken to repeat the others where they explain all but this share of it.
_COLLINEAR = 1e-9


@dataclass(frozen=True)
class Slope:
    """The change in uplift for one unit of a term, with the others held fixed. `p_value` allows for all the terms."""

    term: str
    estimate: Estimate
    p_value: float
    step: float | None  # a round change in a number, about the size of its spread; None for a category or a flag
    against: str | None  # the category that a category is compared with


@dataclass(frozen=True, eq=False, repr=False)
class Projection:
    """`intercept` is the uplift where every number is 0 and every category is its column's commonest."""

    treatment: Label
    intercept: Estimate
    slopes: tuple[Slope, ...]

    def to_frame(self) -> pd.DataFrame:
        """A row a term, the intercept first. `p_value` is for each alone, and `p_value_adjusted` allows for all."""
        rows = [slope.estimate.to_dict() | {"p_value_adjusted": slope.p_value} for slope in self.slopes]
        terms = pd.Index(["(intercept)", *(slope.term for slope in self.slopes)], name="term")
        return pd.DataFrame([self.intercept.to_dict(), *rows], terms).drop(columns="note")

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """A forest plot of the slopes."""
        return forest_plot(
            ax, [slope.term for slope in self.slopes], [slope.estimate for slope in self.slopes], "Change in uplift"
        )

    def __repr__(self) -> str:
        return self.to_frame().to_string(float_format="{:.4g}".format)


def best_linear_projection(
    y: Any,
    columns: Any,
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
) -> Projection:
    """The straight line in `columns` that comes closest to the true uplift, whatever shape that really has.

    Parameters
    ----------
    y : array-like
        Each row's outcome.
    columns : table or array-like
        Numbers, dates or categories that were known before treatment.
    treatment : array-like
        Each row's arm.
    control, positive, arm, baseline, level : optional
        As for `uplift_curve`.
    sample_weight, propensity, unit, strata, adjust_for, count, population : optional
        The design, as for `uplift_curve`.

    Returns
    -------
    Projection
        The `intercept` and `slopes`, with `to_frame()`.
    """
    trial = check_trial(y, treatment, design_of(locals()), columns=columns)
    table, contrast = (
        trial.columns(columns, "column"),
        Contrast.of(trial.experiment, trial.arm_code(), trial.outcomes()),
    )
    return projection_of(contrast, Features.learn(table, list(table)), check_level(level))


def projection_of(contrast: Contrast, columns: Features, level: float = 0.95) -> Projection:
    """`contrast` is doubly robust."""
    design, weight = _design(columns, contrast), contrast.population_weight()
    weight, blocks = weight / weight.sum(), row_blocks(len(contrast))

    def matrix(block: slice) -> Floats:
        terms = design.matrix(columns.take(block))
        return np.column_stack([np.ones(len(terms)), terms])

    gram = sum(((terms := matrix(block)).T * weight[block]) @ terms for block in blocks)
    inverse = _inverse(np.asarray(gram), design)
    fitted = inverse @ sum(matrix(block).T @ (weight[block] * contrast.value[block]) for block in blocks)
    # From the standardized terms back to the columns' own units.
    scales = np.array([term.scale for term in design.terms])
    to_raw = np.diag([1.0, *(1 / scales)])
    to_raw[0, 1:] = [-term.center / term.scale for term in design.terms]
    covariance, dofs = _sandwich(contrast, matrix, weight, fitted, inverse, to_raw)
    estimates = [
        estimate_from(value, variance, min(dof, contrast.dof), floor=0.0, lean=0.0, level=level)
        for value, variance, dof in zip(to_raw @ fitted, covariance, dofs, strict=True)
    ]
    p_values = holm([estimate.p_value for estimate in estimates[1:]])
    slopes = (_slope(*parts, columns) for parts in zip(design.terms, estimates[1:], p_values, strict=True))
    return Projection(contrast.treatment, estimates[0], tuple(slopes))


def _sandwich(
    contrast: Contrast, matrix: Any, weight: Floats, fitted: Floats, inverse: Floats, to_raw: Floats
) -> tuple[Floats, Floats]:
    """Each coefficient's variance, and its degrees of freedom from the effective number of units that carry it."""
    unit, blocks = contrast.unit, row_blocks(len(contrast))
    leverage = np.concatenate([np.einsum("ij,ij->i", (terms := matrix(block)) @ inverse, terms) for block in blocks])
    leverage *= weight
    remainder = 1 - (leverage if unit is None else np.bincount(unit, leverage)[unit])
    inflation = np.maximum(remainder * (1 if contrast.leverage is None else 1 - contrast.leverage), 0.05) ** -0.5
    sums = np.zeros((3, len(fitted)))
    by_unit = np.zeros((2, 0 if unit is None else unit.max() + 1, len(fitted)))
    for block in blocks:
        terms = matrix(block)
        pull = (terms @ inverse @ to_raw.T) * weight[block, None]
        influence = pull * ((contrast.value[block] - terms @ fitted) * inflation[block])[:, None]
        if unit is None:
            sums += [np.sum(part, axis=0) for part in (influence**2, pull**2, pull**4)]
        else:
            np.add.at(by_unit[0], unit[block], influence)
            np.add.at(by_unit[1], unit[block], pull**2)
    sums += [np.sum(part, axis=0) for part in (by_unit[0] ** 2, by_unit[1], by_unit[1] ** 2)]
    return sums[0], np.maximum(sums[1] ** 2 / sums[2] - 1, 1.0)


def _design(columns: Features, contrast: Contrast) -> Design:
    """Each column's commonest category is left out, and the others are compared with it."""
    n_terms = sum(max(len(feature.categories) - 1, 1) + feature.has_missing for feature in columns.schema.features)
    if n_terms > min(MAX_PROJECTED_TERMS, len(contrast) / 4):
        raise InputError(
            f"The columns {quoted(columns.schema.names)} make {n_terms:,} terms, and a projection takes at most "
            f"{MAX_PROJECTED_TERMS}, with four rows for each. Name fewer columns, or merge categories."
        )
    design = Design.learn(columns, contrast.weight, max_indicators=MAX_PROJECTED_TERMS + 1)
    design = replace(design, terms=tuple(term for term in design.terms if term.kind != "category" or term.code))
    if constant := [
        name for index, name in enumerate(columns.schema.names) if all(t.feature != index for t in design.terms)
    ]:
        raise InputError(f"Column {quoted(constant)} is the same in every row, so it has no slope. Leave it out.")
    return design


def _inverse(gram: Floats, design: Design) -> Floats:
    for size in range(2, len(gram) + 1):
        earlier, own = gram[: size - 1, : size - 1], gram[: size - 1, size - 1]
        if gram[size - 1, size - 1] - own @ np.linalg.solve(earlier, own) <= _COLLINEAR * max(
            gram[size - 1, size - 1], 1e-3
        ):
            raise InputError(
                f"The term {design.names[size - 2]!r} is constant, or follows from the columns before it, so it has "
                "no slope of its own. Leave its column out."
            )
    return np.asarray(np.linalg.inv(gram))


def _slope(term: Term, estimate: Estimate, p_value: float, columns: Features) -> Slope:
    feature, values = columns.schema.features[term.feature], columns.columns[term.feature]
    if term.kind != "value":
        return Slope(term.name, estimate, p_value, None, feature.categories[0] if feature.categories else None)
    is_whole = bool(np.all((known := values[~np.isnan(values)]) == np.round(known)))
    step = 10.0 ** round(np.log10(term.scale))
    return Slope(term.name, estimate, p_value, max(step, 1.0) if is_whole else step, None)
