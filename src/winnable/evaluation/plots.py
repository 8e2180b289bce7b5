"""Drawings of evaluation results. They take the results' tables, and compute nothing."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from winnable.arrays import Label
from winnable.plotting import BAND_OPACITY, BLUE, GREY, add_legend, colour, label_categories, prepare_axes, show_percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CURVE = "winnable-curve"


def treatment_name(label: Label) -> str:
    """A bare 1 or True would mean nothing in a legend."""
    return "Treatment" if label is True else label if isinstance(label, str) else f"Treatment {label}"


def draw_curve(table: pd.DataFrame, ax: "Axes | None", measure: str, label: str, color: Any) -> "Axes":
    ax = prepare_axes(ax, xlabel="Share treated, best scores first", ylabel=measure)
    earlier = sum(str(line.get_gid()).startswith(_CURVE) for line in ax.lines)
    color = colour(earlier) if color is None else color
    ax.fill_between(table["fraction"], table["lower"], table["upper"], color=color, alpha=BAND_OPACITY, linewidth=0)
    ax.plot(table["fraction"], table["gain"], color=color, label=label, gid=f"{_CURVE}-{earlier}")
    random_label = None if earlier else "Random targeting"
    ax.plot([0, 1], [0, table["gain"].iloc[-1]], color=GREY, linestyle="--", linewidth=1, label=random_label)
    ax.set_xlim(0, 1)
    show_percent(ax.xaxis)
    add_legend(ax)
    return ax


def draw_groups(table: pd.DataFrame, ax: "Axes | None", measure: str) -> "Axes":
    by_score = table.columns[0] == "bin"
    ax = prepare_axes(ax, xlabel="Bin, best scores first" if by_score else "", ylabel=measure)
    places, labels = np.arange(len(table)), [str(label) for label in table.iloc[:, 0]]
    ax.axhline(0, color=GREY, linewidth=1)
    _draw_intervals(ax, places, table["effect"], table)
    label_categories(ax, labels)
    return ax


def draw_calibration(table: pd.DataFrame, ax: "Axes | None") -> "Axes":
    ax = prepare_axes(ax, xlabel="Predicted uplift", ylabel="Observed uplift")
    ends = [table["predicted"].min(), table["predicted"].max()]
    ax.plot(ends, ends, color=GREY, linestyle="--", linewidth=1, label="Observed equals predicted")
    _draw_intervals(ax, table["predicted"].to_numpy(), table["observed"], table)
    add_legend(ax, loc="upper left")
    return ax


def _draw_intervals(ax: "Axes", places: Any, values: pd.Series, table: pd.DataFrame) -> None:
    known = (table["note"] == "").to_numpy()
    ax.vlines(places[known], table["lower"][known], table["upper"][known], color=BLUE)
    ax.plot(places, values, "o", color=BLUE)
    for place, value in zip(places[~known], values[~known], strict=True):
        reason = "one arm only" if np.isnan(value) else "too few rows"
        ax.text(place, 0.03, reason, transform=ax.get_xaxis_transform(), rotation=90, ha="center", color=GREY)
