"""Arms that are amounts of one treatment: a few doses as they are, or a continuous amount in groups."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.interpolate import CubicHermiteSpline

from winnable.arrays import Floats, Integers
from winnable.data.columns import to_complete_numbers
from winnable.errors import InputError
from winnable.limits import MIN_ARM_ROWS
from winnable.storable import require, storable

# Ten groups of an evenly spread amount keep 99% of its variance.
_MOST_GROUPS = 10
_ROWS_A_GROUP = 50
# Enough for every fifth percent from 0 to 100.
_MOST_LEVELS = 21
# Profit is flat near the best dose, so a finer choice would gain next to nothing.
_MOST_ROUND_DOSES = 20


@storable("Doses")
@dataclass(frozen=True)
class Doses:
    """The range of the doses that were seen, and the levels that stand for them as arms."""

    lowest: float
    highest: float
    control: float
    levels: tuple[float, ...]  # ascending, with the control's
    edges: tuple[float, ...] = ()  # between the groups of a continuous amount; none where each dose is a level
    exact_control: bool = True  # whether the control is one dose, and not a group

    def __post_init__(self) -> None:
        ordered = bool(np.all(np.diff(self.levels) > 0)) and self.lowest <= self.highest
        require(
            ordered and self.control in self.levels and len(self.edges) < len(self.levels), "its doses are malformed"
        )

    @classmethod
    def learn(cls, column: pd.Series, control: Any, repeats: Integers | None = None) -> "Doses":
        """The control is dose 0 unless another is named. Where nobody got 0, it is the lowest level."""
        amounts, inverse = np.unique(_amounts(column), return_inverse=True)
        counts = np.bincount(inverse, repeats)
        if len(amounts) < 2:
            raise InputError(f"Every row has the dose {amounts[0]:g} in {column.name!r}. Add rows with another dose.")
        is_control = amounts == (0.0 if control is None else _control_dose(control))
        span = float(amounts[0]), float(amounts[-1])
        is_discrete = len(amounts) <= _MOST_GROUPS or (len(amounts) <= _MOST_LEVELS and counts.min() >= _ROWS_A_GROUP)
        if counts[is_control].sum() < (1 if is_discrete else MIN_ARM_ROWS):
            if control is not None:
                raise InputError(
                    f"Too few rows have the control dose {control!r}. The doses in {column.name!r} run from "
                    f"{span[0]:g} to {span[1]:g}. Name another, or leave out [[control=|--control]] to compare with "
                    "the lowest."
                )
            is_control[:] = False
        exact = amounts[is_control].tolist()
        if is_discrete:
            return cls(*span, (exact or span)[0], tuple(amounts.tolist()))
        means, edges = _groups(amounts[~is_control], counts[~is_control], exact)
        return cls(*span, (exact or means)[0], tuple(sorted(means + exact)), tuple(edges), bool(exact))

    @property
    def is_continuous(self) -> bool:
        return bool(self.edges)

    def level_of(self, column: pd.Series) -> pd.Series:
        """Each row's dose as the level that stands for it."""
        amounts = _amounts(column)
        if self.is_continuous:
            means = np.array([level for level in self.levels if level != self.control or not self.exact_control])
            grouped = means[np.searchsorted(self.edges, self.checked(amounts, margin=0.05))]
            amounts = np.where(self.exact_control & (amounts == self.control), self.control, grouped)
        return pd.Series(amounts, column.index, name=column.name)

    def round_doses(self) -> Floats:
        """Ten to twenty round amounts that span the range, without the control's."""
        length = self.highest - self.lowest
        power = int(np.floor(np.log10(length / _MOST_ROUND_DOSES)))
        step = next(own * 10.0**power for own in (1, 2, 2.5, 5, 10) if own * 10.0**power * _MOST_ROUND_DOSES >= length)
        doses = (np.arange(np.ceil(self.lowest / step), np.floor(self.highest / step) + 1) * step).round(1 - power)
        return np.asarray(doses[(doses != self.control) & (self.lowest <= doses) & (doses <= self.highest)])

    def checked(self, doses: Any, margin: float = 0.0) -> Floats:
        """`doses` as numbers. None may lie further outside the range than `margin` times its length."""
        amounts = _amounts(pd.Series(np.ravel(doses), name="dose"))
        slack = margin * (self.highest - self.lowest)
        if (outside := (amounts < self.lowest - slack) | (amounts > self.highest + slack)).any():
            raise InputError(
                f"The dose {amounts[outside][0]:g} lies outside those that the model was fitted on, so nothing is "
                f"known of it. Give doses from {self.lowest:g} to {self.highest:g}."
            )
        return amounts

    def interpolation(self, doses: Floats, levels: Floats) -> Floats:
        """Weights as (doses, levels) that give the uplift at any dose from that at some `levels`, in any order.

        It is the Catmull-Rom spline through them and the control's 0, and a straight line beyond the outermost.
        """
        knots = np.sort(np.append(levels, self.control))
        values = (knots[:, None] == levels).astype(np.float64)
        secants = np.diff(values, axis=0) / np.diff(knots)[:, None]
        slopes = np.vstack([secants[:1], (values[2:] - values[:-2]) / (knots[2:] - knots[:-2])[:, None], secants[-1:]])
        slopes[[0, -1]] = 2 * secants[[0, -1]] - slopes[[1, -2]]
        inside = np.clip(doses, knots[0], knots[-1])
        beyond = (doses - inside)[:, None] * np.where(doses[:, None] < inside[:, None], secants[0], secants[-1])
        return np.asarray(CubicHermiteSpline(knots, values, slopes)(inside) + beyond)


def _amounts(column: pd.Series) -> Floats:
    try:
        return to_complete_numbers(column, "dose")
    except InputError as error:
        raise InputError(
            f"With [[dose=True|--dose]], each arm is an amount, with 0 for no treatment. {error}"
        ) from error


def _control_dose(control: Any) -> float:
    return float(_amounts(pd.Series([control], name="control"))[0])


def _groups(amounts: Floats, counts: Floats, exact: list[float]) -> tuple[list[float], list[float]]:
    """The mean doses of groups of about equal size, and the edges between them. No group straddles the control."""
    n_groups = int(np.clip(counts.sum() // _ROWS_A_GROUP, 2, _MOST_GROUPS))
    by_rank = ((np.cumsum(counts) - counts / 2) * n_groups / counts.sum()).astype(int)
    starts = np.flatnonzero(np.diff(by_rank, prepend=-1))
    if exact and 0 < (above := int(np.searchsorted(amounts, exact[0]))) < len(amounts):
        starts[max(1, int(np.abs(starts - above).argmin()))] = above
    means = np.add.reduceat(amounts * counts, starts) / np.add.reduceat(counts, starts)
    # A level names a column, so it has no more digits than it takes to place it between its neighbours.
    decimals = int(np.ceil(-np.log10(np.diff(np.sort([*means, *exact])).min() / 20)))
    return means.round(decimals).tolist(), ((amounts[starts[1:] - 1] + amounts[starts[1:]]) / 2).tolist()
