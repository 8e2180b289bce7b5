"""The palette and the axes that every plot shares. matplotlib is imported only when something is drawn."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
BLUE, ORANGE, GREEN, VERMILION = "#0072B2", "#E69F00", "#009E73", "#D55E00"
PALETTE = (BLUE, ORANGE, GREEN, VERMILION, "#CC79A7", "#56B4E9", "#000000")
GREY = "#6B6B6B"
BAND_OPACITY = 0.18


def colour(index: int) -> str:
    return PALETTE[index % len(PALETTE)]


def prepare_axes(ax: "Axes | None", *, xlabel: str = "", ylabel: str = "", title: str = "") -> "Axes":
    """The given axes, or new ones, labelled. Text is drawn literally, so a `$` in a column's name is safe."""
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=(6.4, 4.0), layout="constrained")
    ax.set_xlabel(xlabel, parse_math=False)
    ax.set_ylabel(ylabel, parse_math=False)
    if title:
        ax.set_title(title, loc="left", parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#E6E6E6", linewidth=0.6)
    ax.set_axisbelow(True)
    return ax


def add_legend(ax: "Axes", **options: Any) -> None:
    """A legend of what has been labelled, drawn literally."""
    for text in ax.legend(frameon=False, **options).get_texts():
        text.set_parse_math(False)


def show_percent(axis: Any) -> None:
    """Label `ax.xaxis` or `ax.yaxis`, which holds shares, in percent."""
    from matplotlib.ticker import PercentFormatter

    axis.set_major_formatter(PercentFormatter(xmax=1))


def label_categories(ax: "Axes", labels: Sequence[str]) -> None:
    """Name the places 0, 1, ... along x, literally, and on a slant where the names would collide."""
    slant: dict[str, Any] = {"rotation": 40, "ha": "right"} if sum(map(len, labels)) > 50 else {}
    ax.set_xticks(range(len(labels)), labels, parse_math=False, **slant)
    ax.set_xlim(-0.5, len(labels) - 0.5)


def forest_plot(ax: "Axes | None", labels: Sequence[str], estimates: Iterable[Any], xlabel: str) -> "Axes":
    """A line for each `Estimate`, from the top down. One with a note has no interval."""
    ax, places = prepare_axes(ax, xlabel=xlabel), range(0, -len(labels), -1)
    ax.axvline(0, color=GREY, linewidth=1)
    for place, estimate in zip(places, estimates, strict=True):
        if not estimate.note:
            ax.hlines(place, estimate.lower, estimate.upper, color=BLUE)
        ax.plot(estimate.value, place, "o", color=BLUE)
    ax.set_yticks(places, labels, parse_math=False)
    return ax
