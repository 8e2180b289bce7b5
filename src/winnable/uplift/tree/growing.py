"""Growing, pruning and filling one tree, each on the rows that it is allowed."""

from dataclasses import dataclass, replace

import numpy as np

from winnable.arrays import Floats, Integers
from winnable.data.experiment import Experiment
from winnable.data.folds import assign_folds
from winnable.engine.binning import Binned
from winnable.engine.criteria import SplitParameters, criterion_of
from winnable.engine.growing import Grower, GrownTree
from winnable.engine.histogram import COUNT, WEIGHT
from winnable.engine.leaves import Responses, sum_by_node
from winnable.engine.sampling import as_units
from winnable.engine.trees import TreeModel, Trees, ValuedTree
from winnable.nuisance.centering import QuickBaseline
from winnable.parameters import child_seeds
from winnable.uplift.tree.base import TreeInputs
from winnable.uplift.tree.nodes import NodeFigures, Shape, cut, intervals_by_node, uplift_by_node
from winnable.uplift.tree.pruning import HONEST_SHRINKAGE, Pruner, Rule, squared_error_rule


@dataclass(frozen=True, eq=False)
class TreeJob:
    experiment: Experiment
    binned: Binned
    criterion: str
    parameters: SplitParameters
    pruning: Rule | None
    honest: bool

    def run(self, seed: int, n_jobs: int | None) -> tuple[TreeModel, NodeFigures]:
        halving_seed, folding_seed, baseline_seed = child_seeds(seed, 3)
        choosing = filling = np.arange(self.binned.n_rows, dtype=np.uint32)
        if self.honest:
            fills = _halve(self.experiment, halving_seed) == 1
            choosing, filling = choosing[~fills], filling[fills]
        inputs = TreeInputs.of(self.experiment, self.criterion, self._baseline(choosing, baseline_seed, n_jobs))
        parameters = self.parameters._replace(n_classes=inputs.split_classes).typed()
        grown = Grower(self.binned, parameters).grow(inputs.splitting.entries(choosing), 0)
        grown = with_ratios(grown, self.binned, inputs.splitting, choosing, parameters)
        if self.pruning is not None:
            scoring = inputs.estimating if inputs.leaf_classes == 1 else inputs.splitting
            shrinkage = HONEST_SHRINKAGE if self.honest and self.pruning is squared_error_rule else 1.0
            fold, unit = self._folds(choosing, folding_seed), self.experiment.unit
            is_test = self.criterion in ("variance", "significance")
            pruner = Pruner(
                self.binned, inputs.splitting, scoring, parameters, self.pruning, shrinkage, is_test, fold, unit
            )
            grown = cut(grown, pruner.splits_to_keep(grown, choosing, n_jobs))
        return self._fill(grown, filling)

    def _baseline(self, rows: Integers, seed: int, n_jobs: int | None) -> Floats | None:
        """A cross-fitted prediction of the outcome, from `rows` alone. With it subtracted, a split has less noise.

        A tree that is not pruned goes without, so that its gains are just those of the criterion's formula.
        """
        if self.pruning is None or self.experiment.y_class is not None or not self.parameters.needs_control:
            return None
        own, binned = self._without_features().take(rows), self.binned.take(rows)
        if (model := QuickBaseline.learn(own, binned, as_units(own.unit), seed, n_jobs)) is None:
            return None
        baseline = np.full(self.binned.n_rows, own.y.mean())
        baseline[rows] = model.predict(binned, as_units(own.unit), n_jobs)
        return baseline

    def _without_features(self) -> Experiment:
        return replace(self.experiment, features=replace(self.experiment.features, columns=()))

    def _folds(self, rows: Integers, seed: int) -> Integers:
        # Few rows cannot spare a large fold, and many rows need not pay for many folds.
        n_folds = 10 if len(rows) < 2_000 else 5 if len(rows) < 50_000 else 3
        fold = np.zeros(self.binned.n_rows, dtype=np.uint8)
        fold[rows] = assign_folds(self._without_features().take(rows), n_folds, seed)
        return fold

    def _fill(self, grown: GrownTree, rows: Integers) -> tuple[TreeModel, NodeFigures]:
        shape, X_binned, n_arms = Shape.of(grown), self.binned.X_binned, self.parameters.n_arms
        inputs = TreeInputs.of(self.experiment, self.criterion)
        sums = sum_by_node(grown, X_binned, rows, inputs.estimating, (inputs.leaf_classes, n_arms))
        uplift = uplift_by_node(sums, shape, np.zeros(1), None if self.parameters.needs_control else 0.0)
        value = uplift.reshape(len(uplift), -1) * inputs.scale
        tree = ValuedTree.of(grown, value, grown.sums[:, :n_arms, WEIGHT].sum(axis=1))
        model = TreeModel(self.binned.binner, Trees.gather([tree], value.shape[1]), np.zeros(value.shape[1]))
        interval = np.full((*value.shape, 2), np.nan)
        if self.honest:
            interval = intervals_by_node(shape, X_binned, rows, self.experiment)
        sizes = sums[:, 0, :, COUNT].astype(np.int64)
        return model, NodeFigures(
            grown.is_link, grown.gain, grown.score, sizes, interval, self.honest, self.parameters.needs_control
        )


def _halve(experiment: Experiment, seed: int) -> Integers:
    """Each row's half. Units stay whole, and single rows are dealt so that the halves share each arm's successes.

    Neither half is then short of a rare outcome, and the root has very nearly the whole experiment's effect.
    """
    if experiment.unit is None:
        level = experiment.y > experiment.y.mean() if experiment.y_class is None else experiment.y_class
        experiment = replace(experiment, arm=level.astype(np.uint16) * experiment.n_arms + experiment.arm)
    return assign_folds(experiment, 2, seed)


def with_ratios(
    grown: GrownTree, binned: Binned, responses: Responses, rows: Integers, parameters: SplitParameters
) -> GrownTree:
    """The tree with gain ratios as its scores. A criterion that has no normalizer keeps its gain.

    A leaf whose splits were all rejected gets the best ratio among them.
    """
    normalizer, denominator = criterion_of(parameters).normalizer, np.empty(1)
    if parameters.gain_ratio or normalizer is None:
        return grown
    shape, ratio = Shape.of(grown), grown.score.copy()
    for node in np.flatnonzero(~grown.is_leaf & ~grown.is_link).tolist():
        branch_sums = grown.sums[list(shape.branches(node))]
        normalizer(
            branch_sums,
            len(branch_sums),
            grown.sums[node : node + 1],
            parameters.n_arms,
            parameters.smoothing,
            denominator,
        )
        ratio[node] = grown.gain[node] / denominator[0]
    if (rejected := grown.is_leaf & (grown.gain != 0)).any():
        by_ratio = Grower(binned, parameters._replace(gain_ratio=True, max_depth=1))
        for node, reached in shape.walk(binned.X_binned, rows):
            if rejected[node]:
                ratio[node] = by_ratio.grow(responses.entries(reached), 0).score[0]
    return grown._replace(score=ratio)
