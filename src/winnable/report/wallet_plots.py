"""The wallet report's figures."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from winnable.arrays import Floats
from winnable.plotting import BLUE, GREY, ORANGE, add_legend, prepare_axes, show_percent
from winnable.report import numbers

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_DRIVERS = 10


def plot_order(examples: pd.DataFrame, bound: str | None, ax: "Axes | None" = None) -> "Axes":
    """Customers in order of wallet, each with their spend below it and their upper bound above it."""
    from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

    ax = prepare_axes(ax, xlabel="Held-out customers, by estimated wallet", ylabel="Money (log scale)")
    place = np.arange(1, len(examples) + 1)
    if bound is not None:
        # A legend drops labels that start with an underscore, so every label starts with a space.
        ax.plot(place, examples["bound"], "^", color=GREY, markersize=3, alpha=0.6, label=f" {_short(bound)}")
    ax.plot(place, examples["wallet"], color=BLUE, linewidth=2.2, label=" wallet", zorder=3)
    ax.plot(place, examples["spend"], "o", color=ORANGE, markersize=3, alpha=0.8, label=" spend")
    ax.set_yscale("log")
    low, high = ax.get_ylim()
    ax.yaxis.set_major_locator(LogLocator(subs=(1,) if high > 100 * low else (1, 2, 5)))
    ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: numbers.amount(value, 1)))
    ax.yaxis.set_minor_formatter(NullFormatter())
    add_legend(ax, loc="lower left", bbox_to_anchor=(0, 1), ncols=3, handletextpad=0.4, columnspacing=1, borderpad=0)
    return ax


def plot_tenths(shares: Floats, measure: str, ax: "Axes | None" = None) -> "Axes":
    ax = prepare_axes(ax, xlabel=f"Tenths of customers, by {measure}", ylabel=f"Share of all {measure}")
    ax.bar(np.arange(1, 11), shares, color=BLUE)
    ax.set_xticks(np.arange(1, 11))
    ax.grid(axis="x", visible=False)
    show_percent(ax.yaxis)
    return ax


def plot_drivers(factors: pd.Series, ax: "Axes | None" = None) -> "Axes":
    ax = prepare_axes(ax, xlabel="Wallet, high against low")
    shown = factors.head(MOST_DRIVERS)[::-1]
    bars = ax.barh(np.arange(len(shown)), shown - 1, left=1, height=0.6, color=BLUE)
    ax.bar_label(bars, [f"×{factor:.2f}" for factor in shown], padding=3)
    ax.set_yticks(np.arange(len(shown)), [_short(name) for name in shown.index], parse_math=False)
    ax.set_xlim(1, 1 + 1.25 * max(shown.max() - 1, 0.01))
    ax.grid(axis="y", visible=False)
    return ax


def _short(name: str) -> str:
    return name if len(name) <= 22 else name[:21] + "…"
