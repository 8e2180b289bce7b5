"""A formula's outputs, divided among the features."""

from collections.abc import Callable
from functools import partial

import numpy as np

from winnable import progress
from winnable.arrays import Floats
from winnable.data.schema import Features
from winnable.engine.trees import TreeModel
from winnable.explain.tree_shap import TreeExplainer
from winnable.threads import map_in_threads, row_blocks
from winnable.uplift.formula import Formula, LinearModel, Step

_NUMBERS_A_BLOCK = 2**19
# Closer to the baseline than this, a link's secant is lost in rounding, and its tangent stands in.
_SHORTEST_SECANT = 1e-8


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
            self._baselines.append(step.squash(step.total(self._baselines, 1)))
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
    return np.asarray((step.squash(baseline + shift) - step.squash(baseline)) / shift)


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
