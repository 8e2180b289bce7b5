"""Predicted uplift along one feature, with the others held as they are (partial dependence)."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from winnable.arrays import Array, Floats, Label, sampled_rows
from winnable.data.frames import require_columns
from winnable.data.schema import Feature, Features
from winnable.data.values import MISSING_CODE
from winnable.explain.inputs import read_features
from winnable.parameters import check_integer
from winnable.plotting import BAND_OPACITY, GREY, add_legend, colour, label_categories, prepare_axes
from winnable.threads import stop_if_abandoned
from winnable.uplift.base import UpliftEstimator

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Each is predicted at every value. The mean's error is then 3% of the spread among rows.
_SAMPLE_ROWS = 1_000
_PERCENTILES = (0.1, 0.9)
_MISSING_LABEL = "(blank)"


@dataclass(frozen=True, eq=False, repr=False)
class UpliftAlong:
    """`uplift` is (values, treatments). `spread` holds the 10th and 90th percentiles over rows: it is no interval."""

    feature: Feature
    values: pd.Index  # the missing value comes last
    treatments: tuple[Label, ...]
    uplift: Floats
    spread: Floats

    def to_frame(self) -> pd.DataFrame:
        rows = pd.MultiIndex.from_product([self.treatments, self.values], names=["treatment", "value"])
        table = {"uplift": self.uplift, "p10": self.spread[0], "p90": self.spread[1]}
        return pd.DataFrame({name: column.T.ravel() for name, column in table.items()}, index=rows).reset_index()

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        ax = prepare_axes(ax, xlabel=self.feature.name, ylabel="Predicted uplift (mean, and middle 80%)")
        ax.axhline(0, color=GREY, linewidth=1)
        draw = self._draw_categories if self.feature.kind == "category" else self._draw_line
        for position in range(len(self.treatments)):
            draw(ax, position)
        if len(self.treatments) > 1 or (self.values.hasnans and self.feature.kind != "category"):
            add_legend(ax)
        return ax

    def _draw_line(self, ax: "Axes", position: int) -> None:
        known, color = self.values.notna(), colour(position)
        x, uplift = self.values[known], self.uplift[:, position]
        label = str(self.treatments[position]) if len(self.treatments) > 1 else "Uplift"
        ax.fill_between(x, *self.spread[:, known, position], color=color, alpha=BAND_OPACITY, linewidth=0)
        ax.plot(x, uplift[known], color=color, marker="o", markersize=3, label=label)
        if not known.all():
            ax.axhline(uplift[-1], color=color, linestyle=":", label=f"{label}, if blank")

    def _draw_categories(self, ax: "Axes", position: int) -> None:
        ticks, color = np.arange(len(self.values)), colour(position)
        places = ticks + 0.5 * ((position + 0.5) / len(self.treatments) - 0.5)
        ax.vlines(places, *self.spread[:, :, position], color=color, alpha=2 * BAND_OPACITY, linewidth=6)
        ax.plot(places, self.uplift[:, position], "o", color=color, label=str(self.treatments[position]))
        label_categories(ax, list(self.values.fillna(_MISSING_LABEL)))

    def __repr__(self) -> str:
        table = self.to_frame().to_string(index=False, float_format="{:.4g}".format, max_rows=40)
        return f"Predicted uplift along {self.feature.name!r}\n{table}"


def uplift_along(model: UpliftEstimator, table: Any, feature: str, *, points: int = 20) -> UpliftAlong:
    """Partial dependence (Friedman, 2001): the mean predicted uplift if every row had each value of one feature.

    Parameters
    ----------
    model : uplift estimator
        A fitted model of any kind.
    table : table or array
        Rows with the features that the model was fitted on.
    feature : str
        The name of the feature to vary.
    points : int, default 20
        The most values to try. They are quantiles of a number or a date, or the commonest categories.

    Returns
    -------
    UpliftAlong
        The mean uplift and its 10th and 90th percentiles at each value, with `to_frame()` and `plot()`.
    """
    features = read_features(model, table)
    require_columns(features.schema.names, [str(feature)], "a feature of the model")
    return uplift_along_of(model, features, features.schema.names.index(str(feature)), points)


def uplift_along_of(model: UpliftEstimator, features: Features, index: int, points: int = 20) -> UpliftAlong:
    feature = features.schema.features[index]
    grid = _grid(feature, features.columns[index], check_integer("points", points, 2, 1_000))
    sample = features.take(sampled_rows(features.n_rows, _SAMPLE_ROWS))
    means, spreads = [], []
    for value in grid:
        stop_if_abandoned()
        columns = (*sample.columns[:index], np.full(sample.n_rows, value), *sample.columns[index + 1 :])
        uplift = model.predict_features(replace(sample, columns=columns))
        means.append(uplift.mean(axis=0))
        spreads.append(np.quantile(uplift, _PERCENTILES, axis=0))
    return UpliftAlong(feature, _decoded(feature, grid), model.arms_.treatments, np.array(means), np.stack(spreads, 1))


def _grid(feature: Feature, values: Array, points: int) -> Array:
    missing = feature.is_blank(values)
    if feature.kind == "category":
        counts = np.bincount(values[values >= 0], minlength=len(feature.categories))
        common = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts) or None][:points]
        grid = np.array(sorted(common, key=feature.categories.__getitem__), dtype=values.dtype)
    elif len(grid := np.unique(values[~missing])) > points:
        grid = np.unique(np.quantile(values[~missing], (np.arange(points) + 0.5) / points, method="lower"))
    return np.concatenate([grid, values[missing][:1]])


def _decoded(feature: Feature, grid: Array) -> pd.Index:
    if feature.kind == "category":
        return pd.Index([None if code == MISSING_CODE else feature.categories[code] for code in grid], dtype=object)
    return pd.to_datetime(grid, unit="D").round("s") if feature.kind == "date" else pd.Index(grid)
