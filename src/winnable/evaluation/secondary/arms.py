"""Arm against arm with simultaneous intervals, and the main effects and interaction of a factorial design."""

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import combinations, product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from winnable.arrays import Floats, Label
from winnable.data.arms import Factors
from winnable.data.experiment import Experiment, as_table
from winnable.errors import InputError
from winnable.evaluation.contrast import Contrast
from winnable.evaluation.effects import effect_of
from winnable.evaluation.estimate import Estimate
from winnable.evaluation.inputs import check_trial, design_of
from winnable.evaluation.multiplicity import holm, simultaneous
from winnable.parameters import check_level
from winnable.plotting import forest_plot

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NORMAL_POINTS, _NORMAL_WEIGHTS = np.polynomial.hermite_e.hermegauss(96)
_SCALE_QUANTILES = (np.arange(400) + 0.5) / 400


@dataclass(frozen=True, eq=False, repr=False)
class Comparisons:
    """Differences between arms, by name. The intervals all hold together, and the p-values allow for all of them."""

    estimates: dict[str, Estimate]
    p_values: dict[str, float]

    def to_frame(self) -> pd.DataFrame:
        rows = [estimate.to_dict() | {"p_value": self.p_values[name]} for name, estimate in self.estimates.items()]
        return pd.DataFrame(rows, pd.Index(list(self.estimates), name="comparison")).drop(columns="note")

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """A forest plot."""
        return forest_plot(ax, list(self.estimates), self.estimates.values(), "Difference")

    def __repr__(self) -> str:
        return self.to_frame().to_string(float_format="{:.4g}".format)


def compare_arms(
    y: Any,
    *,
    treatment: Any,
    control: Label | None = None,
    positive: Label | None = None,
    sample_weight: Any = None,
    propensity: Any = None,
    unit: Any = None,
    strata: Any = None,
    adjust_for: Any = None,
    count: Any = None,
    population: str | None = None,
    baseline: Any = None,
    level: float = 0.95,
) -> Comparisons:
    """Every arm against every other, with simultaneous intervals (Tukey's method, in Games and Howell's form).

    Parameters
    ----------
    y : array-like
        Each row's outcome.
    treatment : array-like
        Each row's arm.
    control, positive, baseline, level : optional
        As for `uplift_curve`.
    sample_weight, propensity, unit, strata, adjust_for, count, population : optional
        The design, as for `uplift_curve`.

    Returns
    -------
    Comparisons
        A difference for each pair, named for its two arms.
    """
    trial = check_trial(y, treatment, design_of(locals()))
    return arm_comparisons_of(trial.experiment, trial.outcomes(), check_level(level))


def arm_comparisons_of(experiment: Experiment, outcomes: Floats, level: float = 0.95) -> Comparisons:
    labels, unit_vectors, estimates, p_values = experiment.arms.labels, np.eye(experiment.n_arms), {}, {}
    for first, second in combinations(range(len(labels)), 2):
        name = f"{labels[second]} − {labels[first]}"
        estimate = effect_of(Contrast.of_arms(experiment, unit_vectors[second] - unit_vectors[first], outcomes))
        tail = _range_tail(len(labels), float(f"{estimate.dof:.2g}"))
        estimates[name], p_values[name] = (
            replace(estimate, level=1 - tail.alone(1 - level)),
            tail.of_all(estimate.p_value),
        )
    return Comparisons(estimates, p_values)


class _RangeTail:
    """Between one pair's two-sided p-value and the chance of one as small among all pairs (the studentized range).

    SciPy's own integral takes a second a quantile, and there may be 1,225 pairs.
    """

    _ALONE = np.concatenate([np.geomspace(1e-9, 0.1, 41), np.linspace(0.12, 1, 45)])

    def __init__(self, n_arms: int, dof: float) -> None:
        self._among_all = self._ALONE
        if n_arms > 2 and dof > 0:
            dof, spans = min(dof, 1e6), np.linspace(0, 12, 121)
            inside = special.ndtr(_NORMAL_POINTS + spans[:, None]) - special.ndtr(_NORMAL_POINTS)
            beyond = 1 - n_arms * inside ** (n_arms - 1) @ _NORMAL_WEIGHTS / np.sqrt(2 * np.pi)
            scales = np.sqrt(special.chdtri(dof, _SCALE_QUANTILES) / dof)
            ranges = np.sqrt(2) * np.outer(-special.stdtrit(dof, self._ALONE / 2), scales)
            tail = np.exp(np.interp(ranges, spans, np.log(np.maximum(beyond, 1e-300)))).mean(axis=1)
            # Far out, the mixture's own tail is too coarse, and Bonferroni's bound is all but exact.
            bound = np.minimum(self._ALONE * n_arms * (n_arms - 1) / 2, 1)
            self._among_all = np.maximum.accumulate(np.where(bound < 0.005, bound, np.clip(tail, self._ALONE, bound)))

    def of_all(self, alone: float) -> float:
        if alone < self._ALONE[0]:
            return float(alone * self._among_all[0] / self._ALONE[0])
        return float(np.exp(np.interp(np.log(alone), np.log(self._ALONE), np.log(self._among_all))))

    def alone(self, of_all: float) -> float:
        return float(np.exp(np.interp(np.log(of_all), np.log(self._among_all), np.log(self._ALONE))))


_range_tail = lru_cache(_RangeTail)


def factorial_effects(
    y: Any,
    *,
    treatment: Any,
    control: Label | None = None,
    positive: Label | None = None,
    sample_weight: Any = None,
    propensity: Any = None,
    unit: Any = None,
    strata: Any = None,
    adjust_for: Any = None,
    count: Any = None,
    population: str | None = None,
    baseline: Any = None,
    level: float = 0.95,
) -> Comparisons:
    """The main effects of two treatments that were crossed, and their interaction.

    A main effect is averaged equally over the other treatment's levels. An interaction is how much more the two do
    together than the sum of what each does alone.

    Parameters
    ----------
    y : array-like
        Each row's outcome.
    treatment : table
        Two columns, each with one treatment's levels. `control` is then a pair of labels, or one for both.
    control, positive, baseline, level : optional
        As for `uplift_curve`.
    sample_weight, propensity, unit, strata, adjust_for, count, population : optional
        The design, as for `uplift_curve`.

    Returns
    -------
    Comparisons
        The main effects and interactions, with Bonferroni's intervals and Holm's p-values.
    """
    options, table = design_of(locals()), as_table(treatment, "treatment")
    if table.shape[1] != 2:
        raise InputError(f"A factorial design has two treatment columns, and there are {table.shape[1]}. Pass two.")
    factors, cells = Factors.cross(table, control)
    trial = check_trial(y, cells, {**options, "control": factors.label(0, 0)})
    return factorial_effects_of(trial.experiment, trial.outcomes(), factors, check_level(level))


def factorial_effects_of(
    experiment: Experiment, outcomes: Floats, factors: Factors, level: float = 0.95
) -> Comparisons:
    first, second = factors.arms
    cells = list(product(range(len(first)), range(len(second))))
    codes = [experiment.arms.labels.index(factors.label(*cell)) for cell in cells]
    steps = [
        {f"{arms.name} = {arms.labels[code]}": step for code, step in enumerate(_steps(len(arms)), 1)}
        for arms in factors.arms
    ]
    tables = {name: np.outer(step, np.full(len(second), 1 / len(second))) for name, step in steps[0].items()}
    tables |= {name: np.outer(np.full(len(first), 1 / len(first)), step) for name, step in steps[1].items()}
    tables |= {f"{a} × {b}": np.outer(steps[0][a], steps[1][b]) for a, b in product(*steps)}
    estimates = []
    for table in tables.values():
        contrast = Contrast.of_arms(experiment, table.ravel()[np.argsort(codes)], outcomes)
        # An interaction of probabilities can reach 2.
        estimates.append(replace(effect_of(contrast, level=level), limit=np.inf))
    p_values = holm([estimate.p_value for estimate in estimates])
    return Comparisons(
        dict(zip(tables, simultaneous(estimates), strict=True)), dict(zip(tables, p_values, strict=True))
    )


def _steps(n_levels: int) -> Floats:
    """Each level against the first."""
    return np.asarray(np.eye(n_levels)[1:] - np.eye(n_levels)[0])
