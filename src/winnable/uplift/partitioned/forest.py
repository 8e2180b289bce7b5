"""`UpliftForest` on a cluster. All rows choose the splits and fill the leaves, and a sample calibrates."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass

import numpy as np

from winnable import progress
from winnable.arrays import Array, Floats
from winnable.engine.binning import Binned, Binner
from winnable.engine.criteria import SplitParameters
from winnable.engine.growing import GrownTree
from winnable.engine.levelwise import Order, grow_trees
from winnable.nuisance.centering import QuickBaseline
from winnable.parameters import child_seeds
from winnable.partitions.experiments import Part, Spread, draw_sample
from winnable.uplift.forest.estimator import CALIBRATION_EVENTS, FOREST_BINS, UpliftForest
from winnable.uplift.forest.growing import FilledTree, ForestJob, Sampling
from winnable.uplift.tree.base import Scales, TreeInputs

_TREES_FILLED_AT_ONCE = 20


@dataclass(frozen=True, eq=False)
class _Plan:
    binner: Binner
    baseline: QuickBaseline | None
    scales: Scales
    criterion: str
    sampling: Sampling
    parameters: SplitParameters
    rarity: float


class _Job(ForestJob):
    @classmethod
    def of(cls, part: Part, plan: _Plan) -> "_Job":
        binned = Binned(plan.binner, plan.binner.transform(part.features))
        baseline = None if plan.baseline is None else plan.baseline.predict(binned, part.lots, 1)
        inputs = TreeInputs.of(part, plan.criterion, baseline, plan.scales)
        return cls(binned, inputs, part.lots, plan.parameters, plan.sampling)

    def entries(self, seeds: tuple[int, int]) -> Array:
        return self.inputs.splitting.entries(self.draw(self._everyone, *seeds)[0])

    def root_sums(self) -> Floats:
        return self.sums(GrownTree.allocate(1, 1), self._everyone)

    def leaf_sums(self, trees: Sequence[tuple[Order, GrownTree]]) -> list[Floats]:
        return [self.sums(tree, self.draw(self._everyone, *order.key)[1]) for order, tree in trees]

    @property
    def _everyone(self) -> Array:
        return np.arange(self.binned.n_rows, dtype=np.uint32)


def fit_forest(forest: UpliftForest, spread: Spread, seed: int) -> UpliftForest:
    baseline_seed, trees_seed = child_seeds(seed, 2)
    plan = spread.sample.ask(_make_plan, forest, spread.n_rows, baseline_seed)
    # The very rows on which one machine would calibrate.
    judges = draw_sample(spread.parts, CALIBRATION_EVENTS * plan.rarity / spread.n_rows, trees_seed)
    jobs, sampled = spread.parts.map(_Job.of, plan), judges.then(_Job.of, plan)
    features = np.arange(len(plan.binner))
    orders = [Order(seeds, seeds[1] + 1, features) for seeds in plan.sampling.seeds(trees_seed)]
    root_sums, filled = jobs.map(_Job.root_sums).sum().get(), []
    with progress.task("Growing trees", len(orders)) as advance:
        grown = list(zip(orders, grow_trees(jobs, orders, plan.binner, plan.parameters, advance), strict=True))
    for start in range(0, len(grown), _TREES_FILLED_AT_ONCE):
        trees = grown[start : start + _TREES_FILLED_AT_ONCE]
        shapes = [(order, tree._replace(sums=tree.sums[:0])) for order, tree in trees]
        filled += jobs.map(_Job.leaf_sums, shapes).sum().then(_fill, sampled, trees, root_sums).get()
    return sampled.ask(_finish, forest, filled, trees_seed, plan.rarity)


def _make_plan(sample: Part, forest: UpliftForest, n_rows: int, seed: int) -> _Plan:
    sampling, parameters, rarity = forest.plan(sample, n_rows)
    binned = Binned.learn(sample.features, FOREST_BINS)
    centers = forest.center and sample.y_class is None
    baseline = QuickBaseline.learn(sample, binned, sample.lots, seed, 1) if centers else None
    scales = Scales.of(sample, None if baseline is None else baseline.predict(binned, sample.lots, 1))
    parameters = parameters._replace(n_classes=TreeInputs.of(sample, forest.criterion).split_classes)
    return _Plan(binned.binner, baseline, scales, forest.criterion, sampling, parameters, rarity)


def _fill(sums: list[Floats], job: _Job, trees: list[tuple[Order, GrownTree]], root_sums: Floats) -> list[FilledTree]:
    return [job.fill(tree, own, root_sums) for (_, tree), own in zip(trees, sums, strict=True)]


def _finish(job: _Job, forest: UpliftForest, filled: list[FilledTree], seed: int, rarity: float) -> UpliftForest:
    forest = copy(forest)
    forest.keep(job, job.gather(filled), seed, rarity)
    return forest
