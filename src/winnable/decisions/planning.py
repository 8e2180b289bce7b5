"""How large an experiment has to be."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from winnable.errors import InputError, counted
from winnable.limits import MAX_ARMS, MAX_PLANNED_ROWS, MIN_ARM_ROWS
from winnable.parameters import check_integer, check_number, check_share
from winnable.plotting import BLUE, GREY, ORANGE, add_legend, prepare_axes, show_percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NORMAL_DOF = 1e5


@dataclass(frozen=True)
class PlannedTests:
    """The two-sided tests that the experiment will end in. `base_rate` is None for a numeric outcome."""

    effect: float
    base_rate: float | None
    sd: float
    control_share: float
    n_treatments: int
    segment_share: float
    segment_gap: float
    alpha: float

    def arm_rows(self, rows: float) -> tuple[float, float]:
        """The control's rows, and each treatment's."""
        return rows * self.control_share, rows * (1 - self.control_share) / self.n_treatments

    def effect_power(self, rows: float) -> float:
        """Of the pooled z test for two rates, or of Student's t test."""
        controls, treated = self.arm_rows(rows)
        pooled = self._variance(self.effect * treated / (controls + treated)) * (1 / controls + 1 / treated)
        return self._power(self.effect, pooled, self._effect_variance(self.effect, rows), controls + treated - 2)

    def segment_power(self, rows: float) -> float:
        """Of the test that two segments' effects differ, where one has `effect` and the other `segment_gap` less."""
        variance = self._effect_variance(self.effect, rows * self.segment_share)
        variance += self._effect_variance(self.effect - self.segment_gap, rows * (1 - self.segment_share))
        return self._power(self.segment_gap, variance, variance, sum(self.arm_rows(rows)) - 4)

    def _variance(self, effect: float) -> float:
        return self.sd**2 if self.base_rate is None else (self.base_rate + effect) * (1 - self.base_rate - effect)

    def _effect_variance(self, effect: float, rows: float) -> float:
        controls, treated = self.arm_rows(rows)
        return self._variance(0) / controls + self._variance(effect) / treated

    def _power(self, size: float, null_variance: float, variance: float, dof: float) -> float:
        tail, shift = self.alpha / (2 * self.n_treatments), abs(size) / math.sqrt(variance)
        if self.base_rate is None and dof < _NORMAL_DOF:
            # The square of a noncentral t is a noncentral F, which holds both tails.
            missed = special.ncfdtr(1, dof, shift**2, special.stdtrit(dof, tail) ** 2)
            return 1.0 if math.isnan(missed) else float(1 - missed)
        critical = -special.ndtri(tail) * math.sqrt(null_variance / variance)
        return float(special.ndtr(shift - critical) + special.ndtr(-shift - critical))

    def fewest_rows(self, share: float = 1.0) -> int:
        """The rows at which `share` of them still gives every arm enough to be fitted."""
        return math.ceil(MIN_ARM_ROWS / min(self.arm_rows(share)) - 1e-9)


@dataclass(frozen=True, repr=False)
class ExperimentPlan:
    """`rows_for_effect` and `rows_for_segments` reach `target_power`. `rows` is as given, or else the first.

    The rest describes an experiment of `rows`. `smallest_control_share` is None if no share has the power, and
    `smallest_effect` is None if no possible rate has.
    """

    tests: PlannedTests
    target_power: float
    rows: int
    rows_for_effect: int
    rows_for_segments: int
    smallest_control_share: float | None
    smallest_effect: float | None

    @property
    def control_share(self) -> float:
        return self.tests.control_share

    @property
    def control_rows(self) -> int:
        return round(self.rows * self.control_share)

    @property
    def power(self) -> float:
        return self.tests.effect_power(self.rows)

    @property
    def segment_power(self) -> float:
        return self.tests.segment_power(self.rows)

    def to_dict(self) -> dict[str, Any]:
        needs = ("target_power", "control_share", "rows_for_effect", "rows_for_segments")
        at_rows = ("rows", "control_rows", "power", "segment_power", "smallest_control_share", "smallest_effect")
        return {name: getattr(self, name) for name in needs + at_rows}

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame([self.to_dict()])

    def power_curve(self, points: int = 100) -> pd.DataFrame:
        """Both powers against the rows, from well below what the effect needs to above what the segments do."""
        marks = self.rows, self.rows_for_effect, self.rows_for_segments
        ends = max(min(marks) / 10, self.tests.fewest_rows()), 2 * max(marks)
        rows = np.unique(np.geomspace(*ends, check_integer("points", points, 2, 10_000)).round().astype(np.int64))
        powers = {"power": self.tests.effect_power, "segment_power": self.tests.segment_power}
        return pd.DataFrame({"rows": rows, **{name: list(map(power, rows)) for name, power in powers.items()}})

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        ax, curve = prepare_axes(ax, xlabel="Rows in the experiment", ylabel="Power"), self.power_curve()
        for column, needed, label, color in (
            ("power", self.rows_for_effect, "Effect", BLUE),
            ("segment_power", self.rows_for_segments, "Segments", ORANGE),
        ):
            ax.plot(curve["rows"], curve[column], color=color, label=f"{label}: {counted(needed)}")
            ax.plot([needed], [np.interp(needed, curve["rows"], curve[column])], "o", color=color)
        ax.axhline(self.target_power, color=GREY, linestyle="--", linewidth=1)
        ax.set(xscale="log", ylim=(0, 1.02))
        show_percent(ax.yaxis)
        add_legend(ax, loc="lower right")
        return ax

    def __repr__(self) -> str:
        smallest = self.smallest_control_share
        control = "No control share is enough" if smallest is None else f"A control of {100 * smallest:.3g}% is enough"
        return (
            f"For {100 * self.target_power:g}% power with {100 * self.control_share:.3g}% in the control:\n"
            f"  {counted(self.rows_for_effect)} to detect an effect of {self.tests.effect:g}\n"
            f"  {counted(self.rows_for_segments)} to detect a gap of {abs(self.tests.segment_gap):g} between segments\n"
            f"With {counted(self.rows)} the powers are {self.power:.0%} and {self.segment_power:.0%}. "
            f"{control} for the effect."
        )


def plan_experiment(
    *,
    effect: float,
    base_rate: float | None = None,
    sd: float | None = None,
    rows: int | None = None,
    control_share: float | None = None,
    n_treatments: int = 1,
    segment_share: float = 0.5,
    segment_gap: float | None = None,
    alpha: float = 0.05,
    power: float = 0.8,
) -> ExperimentPlan:
    """The rows needed to detect an effect, and a difference between two segments (a power calculation).

    Parameters
    ----------
    effect : float
        The smallest difference that matters. For a rate, 0.01 means from 5% to 6%.
    base_rate : float, optional
        The control's rate, for a yes or no outcome. Give either this or `sd`.
    sd : float, optional
        The standard deviation of an outcome that is an amount.
    rows : int, optional
        The rows that you have, in all arms. The plan then also says what that many can do.
    control_share : float, optional
        The control's share of the rows. The default, 1 / (1 + sqrt(n_treatments)), needs about the fewest rows.
    n_treatments : int, default 1
        Treatments of equal size, which share the control. `alpha` is divided among them.
    segment_share : float, default 0.5
        The share of the rows in the segment that has the effect.
    segment_gap : float, optional
        How much weaker the effect is in the other segment. By default, that segment has no effect at all.
    alpha : float, default 0.05
        The accepted probability of a false alarm, in a two-sided test.
    power : float, default 0.8
        The wanted probability of detecting a real effect.

    Returns
    -------
    ExperimentPlan
        `rows_for_effect`, `rows_for_segments`, and the power and smallest detectable effect at `rows`.
    """
    effect, base_rate, sd, gap = _check_outcome(effect, base_rate, sd, segment_gap)
    n_treatments = check_integer("[[n_treatments|--treatments]]", n_treatments, 1, MAX_ARMS - 1)
    if control_share is None:
        control_share = 1 / (1 + math.sqrt(n_treatments))
    tests = PlannedTests(
        effect=effect,
        base_rate=base_rate,
        sd=sd,
        control_share=check_share("[[control_share|--control-share]]", control_share),
        n_treatments=n_treatments,
        segment_share=check_share("[[segment_share|--segment-share]]", segment_share),
        segment_gap=gap,
        alpha=check_share("[[alpha|--alpha]]", alpha),
    )
    power = check_number("[[power|--power]]", power, tests.alpha, 1, closed="neither")
    for_effect = _rows_needed(tests.effect_power, power, tests.fewest_rows())
    smaller_segment = min(tests.segment_share, 1 - tests.segment_share)
    for_segments = _rows_needed(tests.segment_power, power, tests.fewest_rows(smaller_segment))
    rows = for_effect if rows is None else check_integer("[[rows|--rows]]", rows, tests.fewest_rows(), MAX_PLANNED_ROWS)
    smallest = _smallest_control_share(tests, rows, power), _smallest_effect(tests, rows, power)
    return ExperimentPlan(tests, power, rows, for_effect, for_segments, *smallest)


def _check_outcome(effect: Any, base_rate: Any, sd: Any, gap: Any) -> tuple[float, float | None, float, float]:
    if (base_rate is None) == (sd is None):
        raise InputError(
            "Give either [[base_rate=|--base-rate]], for a yes-or-no outcome, or [[sd=|--sd]], the standard "
            "deviation of a numeric one."
        )
    effect = check_number("[[effect|--effect]]", effect)
    gap = math.copysign(effect if gap is None else check_number("[[segment_gap|--segment-gap]]", gap), effect)
    if not (effect and gap):
        raise InputError("No experiment detects a difference of 0. Give the smallest one that would matter.")
    if base_rate is None:
        return effect, None, check_number("[[sd|--sd]]", sd, 0, closed="right"), gap
    base_rate = check_share("[[base_rate|--base-rate]]", base_rate)
    if impossible := [rate for rate in (base_rate + effect, base_rate + effect - gap) if not 0 <= rate <= 1]:
        raise InputError(
            f"The effect takes the base rate of {base_rate:g} to {impossible[0]:g}, which is no rate. Give "
            "[[effect|--effect]] and [[segment_gap|--segment-gap]] as differences: 0.01 is from 5% to 6%."
        )
    return effect, base_rate, math.sqrt(base_rate * (1 - base_rate)), gap


def _first_with(is_enough: Callable[[int], bool], low: int, high: int) -> int | None:
    found = low + bisect_left(range(low, high + 1), True, key=is_enough)
    return found if found <= high else None


def _rows_needed(power_with: Callable[[float], float], power: float, fewest: int) -> int:
    rows = _first_with(lambda rows: power_with(rows) >= power, fewest, MAX_PLANNED_ROWS)
    if rows is None:
        raise InputError(f"That would take over {counted(MAX_PLANNED_ROWS)}. Plan for a larger effect or share.")
    return rows


def _smallest_control_share(tests: PlannedTests, rows: int, power: float) -> float | None:
    def power_with(controls: float) -> float:
        return replace(tests, control_share=controls / rows).effect_power(rows)

    most = rows - MIN_ARM_ROWS * tests.n_treatments
    tried = [rows * tests.control_share, *np.linspace(MIN_ARM_ROWS, most, 101)]
    best = max(tried, key=power_with)
    if power_with(best) < power:
        return None
    controls = _first_with(lambda controls: power_with(controls) >= power, MIN_ARM_ROWS, int(best))
    return float(best if controls is None else controls) / rows


def _smallest_effect(tests: PlannedTests, rows: int, power: float) -> float | None:
    """In the direction of the planned effect."""
    if tests.base_rate is None:
        largest = math.copysign(100 * tests.sd, tests.effect)
    else:
        largest = (tests.effect > 0) - tests.base_rate
    steps = 2**48
    step = _first_with(lambda step: replace(tests, effect=largest * step / steps).effect_power(rows) >= power, 1, steps)
    return None if step is None else largest * step / steps
