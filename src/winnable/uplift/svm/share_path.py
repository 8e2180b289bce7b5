"""How the positive, neutral and negative shares move with C2/C1."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from winnable.arrays import Label
from winnable.data.columns import find_label
from winnable.errors import InputError, quoted
from winnable.plotting import BLUE, GREY, VERMILION, add_legend, prepare_axes, show_percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes

REGIONS = ("positive", "neutral", "negative")
_STYLES = ((BLUE, "^"), (GREY, "o"), (VERMILION, "v"))


@dataclass(frozen=True, eq=False)
class SharePath:
    """`table` has a row for each treatment and ratio: the three shares, and whether the SVM collapsed."""

    table: pd.DataFrame

    def to_frame(self) -> pd.DataFrame:
        return self.table.copy()

    def __repr__(self) -> str:
        return str(self.table.to_string(index=False, float_format="{:.3f}".format))

    def plot(self, ax: "Axes | None" = None, *, treatment: Label | None = None) -> "Axes":
        """Draw the three shares against C2/C1, for the named treatment or else the first."""
        labels = self.table["treatment"].unique().tolist()
        label = labels[0] if treatment is None else find_label(treatment, labels)
        if label is None:
            raise InputError(f"There is no treatment {treatment!r}. Use one of {quoted(labels)}.")
        rows = self.table[self.table["treatment"] == label]
        title = str(label) if len(labels) > 1 else ""
        ax = prepare_axes(ax, xlabel="C2 / C1", ylabel="Share of rows", title=title)
        for region, (colour, marker) in zip(REGIONS, _STYLES, strict=True):
            ax.plot(rows["ratio"], rows[region], color=colour, marker=marker, markersize=4, label=region)
        ax.set_ylim(-0.02, 1.02)
        show_percent(ax.yaxis)
        add_legend(ax)
        return ax
