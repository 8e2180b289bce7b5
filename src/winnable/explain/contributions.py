"""What each feature adds to each row's predicted uplift, and how much each matters overall."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from winnable import progress
from winnable.arrays import Floats, Label, sampled_rows
from winnable.data.arms import Arms
from winnable.data.schema import Features
from winnable.engine.trees import TreeModel
from winnable.errors import counted
from winnable.explain.inputs import read_features, treatment_position
from winnable.explain.tree_shap import TreeExplainer
from winnable.formula import Formula, LinearModel, Step
from winnable.parameters import check_integer
from winnable.plotting import BLUE, GREY, VERMILION, prepare_axes
from winnable.threads import map_in_threads, row_blocks
from winnable.uplift.base import UpliftEstimator

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Enough to settle the shares to about a point. Time grows with rows.
_ROWS_FOR_IMPORTANCE = 5_000
# More labels do not fit a figure of the usual height.
_MOST_BARS = 12

# 4 MB of contributions for each source and thread, however wide the table is.
_NUMBERS_A_BLOCK = 2**19
# Closer to the baseline than this, a link's secant is lost in rounding, and its tangent stands in.
_SHORTEST_SECANT = 1e-8


@dataclass(frozen=True, eq=False, repr=False)
class Contributions:
    """A row's uplift is the treatment's `baseline` plus the row's `values`, which are (rows, treatments, features)."""

    baseline: Floats
    values: Floats
    features: tuple[str, ...]
    arms: Arms
    index: pd.Index

    def to_frame(self, arm: Label | None = None) -> pd.DataFrame:
        """One treatment's baseline and contributions. Each row adds up to its uplift."""
        position = treatment_position(self.arms, arm)
        table = pd.DataFrame(self.values[:, position], index=self.index, columns=list(self.features))
        name = "baseline"
        while name in self.features:
            name = f"({name})"
        table.insert(0, name, self.baseline[position])
        return table

    def importance(self) -> pd.DataFrame:
        """Each feature's share of the absolute contributions, largest first, with a column a treatment."""
        sizes = np.abs(self.values).sum(axis=0).T
        shares = np.divide(sizes, sizes.sum(axis=0), out=np.zeros_like(sizes), where=sizes > 0)
        columns = pd.Index(self.arms.treatments, dtype=object, name="treatment")
        table = pd.DataFrame(shares, index=pd.Index(self.features, name="feature"), columns=columns)
        return table.iloc[np.argsort(-shares.sum(axis=1), kind="stable")]

    def plot(self, ax: "Axes | None" = None, *, row: int | None = None, arm: Label | None = None) -> "Axes":
        """The contributions to the row at position `row`, or else their mean size over all rows."""
        position = treatment_position(self.arms, arm)
        values = self.values[:, position]
        if row is None:
            lengths, xlabel, title = np.abs(values).mean(axis=0), "Mean size of contribution to uplift", ""
        else:
            lengths, baseline = values[check_integer("row", row, 0, len(values) - 1)], self.baseline[position]
            xlabel, title = "Contribution", f"From a baseline of {baseline:.3g} to {baseline + lengths.sum():.3g}"
        order = np.argsort(-np.abs(lengths), kind="stable")
        bars = [(self.features[index], lengths[index]) for index in order[:_MOST_BARS]]
        if len(rest := order[_MOST_BARS:]):
            bars.append((counted(len(rest), "other feature"), lengths[rest].sum()))
        names, widths = zip(*bars, strict=True)
        ax, places = prepare_axes(ax, xlabel=xlabel, title=title), -np.arange(len(bars))
        ax.barh(places, widths, color=[BLUE if width >= 0 else VERMILION for width in widths])
        ax.axvline(0, color=GREY, linewidth=1)
        ax.set_yticks(places, names, parse_math=False)
        return ax

    def __repr__(self) -> str:
        shares = self.importance().head(_MOST_BARS).to_string(float_format="{:.1%}".format)
        return f"Contributions to the uplift of {counted(len(self.index))}. Their shares:\n{shares}"


def uplift_contributions(model: UpliftEstimator, table: Any, *, n_jobs: int | None = None) -> Contributions:
    """Divide each row's predicted uplift among the features, as Shapley (SHAP) values.

    Trees are explained by path-dependent TreeSHAP (Lundberg, Erion and Lee, 2018). Contributions describe the model,
    and are not causes.

    Parameters
    ----------
    model : uplift estimator
        A fitted model that is kept as trees and linear terms.
    table : table or array
        Rows with the features that the model was fitted on.
    n_jobs : int, optional
        Threads. The default is every core that the process may use.

    Returns
    -------
    Contributions
        A baseline and each feature's contribution, with `to_frame()`, `importance()` and `plot()`.
    """
    features = read_features(model, table)
    return contributions_of(model, features, table.index if isinstance(table, pd.DataFrame) else None, n_jobs)


def uplift_importance(model: UpliftEstimator, table: Any, *, n_jobs: int | None = None) -> pd.DataFrame:
    """How much each feature matters to the model: its share of the absolute Shapley values, on up to 5,000 rows.

    Parameters
    ----------
    model : uplift estimator
        A fitted model that is kept as trees and linear terms.
    table : table or array
        Rows with the features that the model was fitted on.
    n_jobs : int, optional
        Threads. The default is every core that the process may use.

    Returns
    -------
    pandas.DataFrame
        A row for each feature, largest first, and a column for each treatment.
    """
    return importance_of(model, read_features(model, table), n_jobs)


def contributions_of(
    model: UpliftEstimator, features: Features, index: pd.Index | None = None, n_jobs: int | None = None
) -> Contributions:
    explainer = Explainer(model.formula())
    values = explainer.contributions(features, n_jobs)
    index = pd.RangeIndex(features.n_rows) if index is None else index
    return Contributions(explainer.baseline, values, tuple(features.schema.names), model.arms_, index)


def importance_of(model: UpliftEstimator, features: Features, n_jobs: int | None = None) -> pd.DataFrame:
    sample = features.take(sampled_rows(features.n_rows, _ROWS_FOR_IMPORTANCE))
    return contributions_of(model, sample, n_jobs=n_jobs).importance()


class Explainer:
    """Built once for a formula, and then called on batches of rows.

    Sums of trees and of linear terms get their exact Shapley values. A link or a clip rescales a row's
    contributions by one factor, so that they still add up; they are then no longer Shapley values.
    """

    def __init__(self, formula: Formula) -> None:
        self._formula = formula
        self._sources: list[Callable[[Features], Floats]] = []
        self._baselines: list[Floats] = []
        for source in formula.sources:
            baseline, explain = _of_trees(source) if isinstance(source, TreeModel) else _of_terms(source)
            self._sources += [partial(explain, output=output) for output in range(len(baseline))]
            self._baselines += list(baseline[:, None])
        for step in formula.steps:
            self._baselines.append(step.apply_link(step.total(self._baselines, 1)))
        self.baseline: Floats = np.concatenate([self._baselines[index] for index in formula.outputs])

    def contributions(self, features: Features, n_jobs: int | None = None) -> Floats:
        """As (rows, outputs, features). With `baseline`, they add up to the formula's prediction."""
        n_features = len(features.schema)
        out = np.empty((features.n_rows, len(self.baseline), n_features))

        def explain_block(block: slice) -> None:
            out[block] = np.stack(self._explain(features.take(block)), axis=1)
            advance(1)

        blocks = row_blocks(features.n_rows, int(np.clip(_NUMBERS_A_BLOCK // n_features, 128, 2_048)))
        with progress.task("Explaining rows", len(blocks)) as advance:
            map_in_threads(explain_block, blocks, n_jobs)
        return out

    def _explain(self, features: Features) -> list[Floats]:
        formula, used = self._formula, self._formula.used
        parts = {index: explain(features) for index, explain in enumerate(self._sources) if index in used}
        for index, step in enumerate(formula.steps, len(self._sources)):
            total = np.zeros((features.n_rows, len(features.schema)))
            for source, weight in zip(step.inputs, step.weights, strict=True):
                total += weight * parts[source]
            parts[index] = total * _slope(step, step.total(self._baselines, 1), total.sum(axis=1))[:, None]
        return [parts[index] for index in formula.outputs]


def _slope(step: Step, baseline: Floats, shift: Floats) -> Floats:
    if step.link == "identity" and np.isinf([step.low, step.high]).all():
        return np.ones(1)
    is_short = np.abs(shift) <= _SHORTEST_SECANT * np.abs(baseline)
    shift = np.where(is_short, np.copysign(_SHORTEST_SECANT * np.abs(baseline) + 1e-300, shift), shift)
    return np.asarray((step.apply_link(baseline + shift) - step.apply_link(baseline)) / shift)


def _of_trees(model: TreeModel) -> tuple[Floats, Callable[..., Floats]]:
    trees = TreeExplainer(model)
    return trees.baseline, lambda features, output: trees.contributions(model.binner.transform(features), output)


def _of_terms(model: LinearModel) -> tuple[Floats, Callable[..., Floats]]:
    """Each term counts from the value that stands in for an unknown one, which is its mean in fitting."""
    typical = np.array([(term.fill - term.center) / term.scale for term in model.design.terms])

    def explain(features: Features, output: int) -> Floats:
        by_term = (model.design.matrix(features) - typical) * model.coefficients[:, output]
        by_feature = np.zeros((len(features.schema), features.n_rows))
        for term, part in zip(model.design.terms, by_term.T, strict=True):
            by_feature[term.feature] += part
        return by_feature.T

    return model.intercept + typical @ model.coefficients, explain
