"""Censored outcomes for users' own vectors: a corrected outcome for each row, and survival by arm."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from winnable.arrays import Array, Floats, Integers
from winnable.data.experiment import check_experiment
from winnable.data.follow_up import CENSORED, COMPETING, EVENT, CensoredOutcome, FollowUp
from winnable.data.frames import as_series, check_aligned
from winnable.data.sampling import encode_units
from winnable.errors import InputError, warn
from winnable.nuisance.aalen_johansen import AalenJohansen, from_here_on, pseudo_values
from winnable.nuisance.censoring import complete_censored
from winnable.parameters import RandomState, check_level, resolve_seed
from winnable.plotting import BAND_OPACITY, GREY, add_legend, colour, prepare_axes, show_percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_STEPS_DRAWN = 1000
_FEW_AT_HORIZON = 5


def survival_outcome(
    time: Any,
    event: Any,
    *,
    treatment: Any,
    horizon: Any,
    measure: str = "survival",
    sample_weight: Any = None,
    event_label: Any = None,
    competing: Any = None,
    strata: Any = None,
    folds: Any = None,
    adjust_for: Any = None,
    random_state: RandomState = 0,
) -> Floats:
    """Turn times and events into one number a row, which any estimator or curve takes as its outcome.

    The numbers are pseudo-values: each arm's mean is its Kaplan-Meier estimate or, with competing events, one less
    its Aalen-Johansen cumulative incidence. Where nobody is censored before the horizon, each is the row's own
    outcome. Otherwise single values can lie outside the outcome's range, so never round or clip them.

    Parameters
    ----------
    time : array-like
        The time to the event or the last contact.
    event : array-like
        1 for the event, or 0 for a censored row.
    treatment : array-like
        The arm. Censoring may differ between arms.
    horizon : number or duration
        In the units of `time`. Every arm must have a row that was followed this long.
    measure : {"survival", "rmst"}
        The probability of being free of the event at the horizon, or the restricted mean time free of it.
    sample_weight : array-like, optional
        Pass the same weights to whatever uses the result. Rows of weight 0 get 0.
    event_label : label, optional
        The value that means the event, where that is not 1, True or "yes".
    competing : label or list of labels, optional
        The values that mean another event, which rules this one out.
    strata : array-like, optional
        Groups, such as sites, that were censored differently. Each is corrected on its own.
    folds : array-like, optional
        Each fold is corrected on its own, so that its values owe nothing to another fold's outcomes. Where a
        fold's follow-up ends before the horizon, its survival is carried forward.
    adjust_for : table, optional
        Columns on which censoring may depend. The values are then doubly robust, from cross-fitted hazards.
    random_state : int, optional
        Fixes the folds of those hazards.

    Returns
    -------
    ndarray
        One value a row.
    """
    check_aligned(time=time, strata=strata, folds=folds)
    follow_up = FollowUp.check(time, event, treatment, sample_weight, event_label, competing)
    by_stratum, by_fold = _group_codes(strata, "stratum"), _group_codes(folds, "fold")
    outcome = follow_up.at(horizon, measure, *(by_stratum if adjust_for is None else []))
    warn_of_thin_follow_up(follow_up, outcome)
    values = pseudo_values(outcome, follow_up.weight, follow_up.groups(*by_stratum, *by_fold))
    if adjust_for is None:
        return values
    if folds is not None:
        raise InputError("With adjust_for, the hazards are cross-fitted already. Leave out folds.")
    design = {"sample_weight": sample_weight, "strata": strata, "adjust_for": adjust_for}
    experiment = check_experiment(None, values, treatment=follow_up.arm, control=0, for_fitting=False, **design)
    rows = experiment.given_rows
    values[rows] = complete_censored(
        replace(experiment, source=None), outcome.take(rows), resolve_seed(random_state), None
    )
    return values


def _group_codes(values: Any, role: str) -> list[Integers]:
    return [] if values is None else [encode_units(as_series(values, role), role)]


def warn_of_thin_follow_up(follow_up: FollowUp, outcome: CensoredOutcome) -> None:
    for label, rows in zip(follow_up.labels, follow_up.groups(), strict=True):
        followed, lost = int(np.sum(outcome.time[rows] >= outcome.horizon)), int(outcome.is_lost[rows].sum())
        if followed < _FEW_AT_HORIZON and lost > followed:
            warn(
                f"Only {followed} in arm {label!r} were followed to the horizon, and {lost:,} were censored before "
                "it, so its survival there is less certain than intervals show. Use an earlier [[horizon|--horizon]]."
            )


def survival_curves(
    time: Any,
    event: Any,
    *,
    treatment: Any,
    sample_weight: Any = None,
    unit: Any = None,
    event_label: Any = None,
    competing: Any = None,
    level: float = 0.95,
) -> "SurvivalCurves":
    """Each arm's share that is free of the event, over time (Kaplan-Meier, or Aalen-Johansen with competing events).

    Parameters
    ----------
    time : array-like
        The time to the event or the last contact.
    event : array-like
        1 for the event, or 0 for a censored row.
    treatment : array-like
        Each row's arm.
    sample_weight : array-like, optional
        Sampling weights, or inverse propensities.
    unit : array-like, optional
        The group that was randomized, if rows were not.
    event_label : label, optional
        The value that means the event, where that is not 1, True or "yes".
    competing : label or list of labels, optional
        The values that mean another event, which rules this one out.
    level : float
        The coverage of intervals.

    Returns
    -------
    SurvivalCurves
        With `at(horizon)`, `to_frame()` and `plot()`.
    """
    check_aligned(time=time, unit=unit)
    return SurvivalCurves(
        FollowUp.check(time, event, treatment, sample_weight, event_label, competing),
        None if unit is None else encode_units(as_series(unit, "unit")),
        check_level(level),
    )


class SurvivalCurves:
    """Intervals for survival are on the log(-log) scale. With units, only `at` gives intervals."""

    def __init__(self, follow_up: FollowUp, unit: Integers | None, level: float) -> None:
        self.level = level
        self._follow_up, self._unit = follow_up, unit
        self._rows = dict(zip(follow_up.labels, follow_up.groups(), strict=True))
        self._curves = {
            label: AalenJohansen(follow_up.time[rows], follow_up.status[rows], follow_up.weight[rows])
            for label, rows in self._rows.items()
        }

    def __repr__(self) -> str:
        arms = (
            f"{label!r}: {np.sum(curve.status == EVENT):,} events in {len(curve.status):,} rows"
            for label, curve in self._curves.items()
        )
        return f"SurvivalCurves({'; '.join(arms)})"

    def to_frame(self) -> pd.DataFrame:
        """A row for each arm and time: at_risk, events, censored, survival, lower and upper."""
        steps = {label: self._steps(curve) for label, curve in self._curves.items()}
        return pd.concat(steps, names=["arm", None]).reset_index("arm").reset_index(drop=True)

    def at(self, horizon: Any, measure: str = "survival") -> pd.DataFrame:
        """A row an arm: survival past the horizon, or restricted mean survival time ("rmst"), with its interval."""
        horizon = self._follow_up.at(horizon, measure).horizon
        summaries = [self._summarize(rows, self._curves[label], horizon, measure) for label, rows in self._rows.items()]
        return pd.DataFrame(summaries, index=pd.Index(list(self._rows), name="arm"))

    def plot(self, ax: "Axes | None" = None, *, horizon: float | None = None, xlabel: str = "Time") -> "Axes":
        """Step curves with their bands, and a line at the horizon."""
        ax = prepare_axes(ax, xlabel=xlabel, ylabel="Free of the event")
        for index, (label, curve) in enumerate(self._curves.items()):
            steps, hue = self._steps(curve), colour(index)
            steps = steps.iloc[np.linspace(0, len(steps) - 1, min(len(steps), _MOST_STEPS_DRAWN)).round().astype(int)]
            times, name = np.r_[0.0, steps["time"]], f"Arm {label}"
            ax.step(times, np.r_[1.0, steps["survival"]], where="post", color=hue, label=name)
            if self._unit is None:
                band = np.r_[1.0, steps["lower"]], np.r_[1.0, steps["upper"]]
                ax.fill_between(times, *band, step="post", color=hue, alpha=BAND_OPACITY, linewidth=0)
        if horizon is not None:
            ax.axvline(horizon, color=GREY, linestyle=":", label="Horizon")
        ax.set_xlim(left=0)
        ax.set_ylim(0, 1.02)
        show_percent(ax.yaxis)
        add_legend(ax)
        return ax

    def _endings(self) -> list[tuple[str, int]]:
        competing = [("competing", COMPETING)] * bool(np.any(self._follow_up.status == COMPETING))
        return [("events", EVENT), *competing, ("censored", CENSORED)]

    def _steps(self, curve: AalenJohansen) -> pd.DataFrame:
        counts = {"at_risk": from_here_on(np.bincount(curve.step))}
        counts |= {name: np.bincount(curve.step, curve.status == kind).astype(int) for name, kind in self._endings()}
        steps = pd.DataFrame({"time": curve.times, **counts, "survival": curve.survival})
        if self._unit is None:
            errors = np.sqrt(curve.variances())
            steps["lower"], steps["upper"] = _interval(curve.survival, errors, counts["at_risk"], self.level)
        return steps

    def _summarize(self, rows: Integers, curve: AalenJohansen, horizon: float, measure: str) -> dict[str, Any]:
        value, derivative = curve.estimate(horizon, measure)
        time = self._follow_up.time[rows]
        followed = time >= horizon
        ended = np.where(curve.status == CENSORED, time < horizon, time <= horizon)
        error, independent = self._standard_error(rows, curve.weight * derivative), int(followed.sum())
        if self._unit is not None:
            independent = len(np.unique(self._unit[rows][followed]))
        if measure == "survival" or value == horizon:
            full = 1.0 if measure == "survival" else horizon
            lower, upper = full * np.array(_interval(np.array(value / full), error, independent, self.level))
        else:
            lower, upper = np.clip(value + ndtri((1 + self.level) / 2) * error * np.array([-1, 1]), 0, horizon)
        return {
            "rows": len(rows),
            **{name: int(np.sum(ended & (curve.status == kind))) for name, kind in self._endings()},
            "estimate": value,
            "standard_error": error,
            "lower": lower,
            "upper": upper,
        }

    def _standard_error(self, rows: Integers, influence: Floats) -> float:
        if self._unit is None:
            return float(np.sqrt(influence @ influence))
        totals = np.bincount(np.unique(self._unit[rows], return_inverse=True)[1], influence)
        return float(np.sqrt(len(totals) * totals.var(ddof=1))) if len(totals) > 1 else np.inf


def _interval(survival: Floats, error: Floats | float, at_risk: Array | int, level: float) -> tuple[Floats, Floats]:
    """At 0 and 1 the standard error vanishes, and the exact binomial bound for the rows at risk takes over."""
    inside = (survival > 0) & (survival < 1)
    safe = np.where(inside, survival, 0.5)
    stretch = np.exp(np.minimum(ndtri((1 + level) / 2) * error / (safe * -np.log(safe)), 50))
    bound = ((1 - level) / 2) ** (1 / at_risk)
    lower = np.where(inside, safe**stretch, survival * bound)
    return lower, np.where(inside, safe ** (1 / stretch), 1 - (1 - survival) * bound)
