"""Survival by arm, with intervals and a plot."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from winnable.arrays import Array, Floats, Integers
from winnable.data.frames import as_series, check_aligned
from winnable.data.sampling import encode_units
from winnable.parameters import check_level
from winnable.plotting import BAND_OPACITY, GREY, add_legend, colour, prepare_axes, show_percent
from winnable.survival.follow_up import FollowUp
from winnable.survival.kaplan_meier import KaplanMeier, from_here_on

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_STEPS_DRAWN = 1000


def survival_curves(
    time: Any,
    event: Any,
    *,
    treatment: Any,
    sample_weight: Any = None,
    unit: Any = None,
    event_label: Any = None,
    level: float = 0.95,
) -> "SurvivalCurves":
    """Each arm's Kaplan-Meier curve. Arguments are as in `survival_outcome`; `unit` is the randomized group."""
    check_aligned(time=time, unit=unit)
    return SurvivalCurves(
        FollowUp.check(time, event, treatment, sample_weight, event_label),
        None if unit is None else encode_units(as_series(unit, "unit")),
        check_level(level),
    )


class SurvivalCurves:
    """Intervals for survival are on the log(-log) scale. With units, only `at` gives intervals."""

    def __init__(self, follow_up: FollowUp, unit: Integers | None, level: float) -> None:
        self.level = level
        self._follow_up, self._unit = follow_up, unit
        self._rows = dict(zip(follow_up.labels, follow_up.groups(), strict=True))
        self._curves = {label: follow_up.kaplan_meier(rows) for label, rows in self._rows.items()}

    def __repr__(self) -> str:
        arms = (f"{label!r}: {km.event.sum():,} events in {len(km.event):,} rows" for label, km in self._curves.items())
        return f"SurvivalCurves({'; '.join(arms)})"

    def to_frame(self) -> pd.DataFrame:
        """A row for each arm and time: at_risk, events, censored, survival, lower and upper."""
        steps = {label: self._steps(curve) for label, curve in self._curves.items()}
        return pd.concat(steps, names=["arm", None]).reset_index("arm").reset_index(drop=True)

    def at(self, horizon: Any, measure: str = "survival") -> pd.DataFrame:
        """A row an arm: survival past the horizon, or restricted mean survival time ("rmst"), with its interval."""
        horizon = self._follow_up.check_horizon(horizon, measure)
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

    def _steps(self, curve: KaplanMeier) -> pd.DataFrame:
        ended, events = np.bincount(curve.step), np.bincount(curve.step, curve.event).astype(int)
        counts = {"at_risk": from_here_on(ended), "events": events, "censored": ended - events}
        steps = pd.DataFrame({"time": curve.times, **counts, "survival": curve.survival})
        if self._unit is None:
            errors = np.sqrt(curve.variances())
            steps["lower"], steps["upper"] = _interval(curve.survival, errors, counts["at_risk"], self.level)
        return steps

    def _summarize(self, rows: Integers, curve: KaplanMeier, horizon: float, measure: str) -> dict[str, Any]:
        value, derivative = curve.estimate(horizon, measure)
        time = self._follow_up.time[rows]
        followed, events = time >= horizon, int(np.sum(curve.event & (time <= horizon)))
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
            "events": events,
            "censored": int(np.sum(~curve.event & ~followed)),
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
