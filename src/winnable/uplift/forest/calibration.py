"""How far a forest's predictions should be stretched: the calibration slope, on out-of-bag rows.

Averaging trees that each miss some of the signal pulls every prediction towards the mean, and noise pushes them
apart. The slope of observed on predicted uplift measures the net result.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from winnable.arrays import Floats, Integers
from winnable.engine.jit import in_place_kernel
from winnable.engine.sampling import as_units, sample_rows
from winnable.engine.trees import ValuedTree
from winnable.threads import map_in_threads
from winnable.uplift.forest.growing import ForestJob

# With fewer, a row's out-of-bag prediction is mostly the trees' own noise, which flattens the slope.
_FEWEST_TREES = 20
# Fixed, so that sums are added in the same order on any number of threads.
_BATCHES = 4
# A normal prior for the slope. Where people differ at all, it is usually above 1.
_PRIOR_SLOPE, _PRIOR_DEVIATION = 1.2, 0.55
# The slope stays positive, so the ranking is kept, and a noisy estimate cannot blow predictions up.
_FLATTEST, _STEEPEST = 0.2, 3.0


@dataclass(frozen=True, eq=False)
class Calibration:
    """Calibrated uplift is center + slope * (uplift - center)."""

    center: Floats
    slope: float = 1.0
    slope_variance: float = 0.0

    @classmethod
    def neutral(cls, trees: Sequence[ValuedTree]) -> "Calibration":
        return cls(np.mean([tree.value[0] for tree in trees], axis=0))

    def apply(self, tree: ValuedTree) -> ValuedTree:
        return replace(tree, value=self.center + self.slope * (tree.value - self.center))


def calibrate(
    job: ForestJob, trees: Sequence[ValuedTree], seed: int, most_rows: float, n_jobs: int | None
) -> Calibration:
    """`seed` is the one that grew the trees."""
    center = Calibration.neutral(trees).center
    if len(trees) < _FEWEST_TREES or job.sampling.share == 1:
        return Calibration(center)
    n_rows = job.binned.n_rows
    rows = sample_rows(np.arange(n_rows, dtype=np.uint32), as_units(None), seed, 0.0, most_rows / n_rows)
    rows, predicted = _predict_out_of_bag(job, trees, rows, seed, n_jobs)
    precision, weighted = 1 / _PRIOR_DEVIATION**2, _PRIOR_SLOPE / _PRIOR_DEVIATION**2
    cell, weight, target = job.inputs.estimating.at(rows)
    n_arms, n_classes = job.parameters.n_arms, job.inputs.leaf_classes
    for output in range(len(center)):
        class_, treatment = divmod(output, n_arms - 1)
        observed = job.inputs.scale * target * (cell // n_arms == class_)
        arms = [cell % n_arms == arm for arm in (treatment + 1, 0)]
        slopes = [_slope(predicted[arm, output], observed[arm], weight[arm]) for arm in arms]
        # Each class's slope repeats much of the others', so together they count as one.
        inverse = 1 / (n_classes * max(slopes[0][1] + slopes[1][1], 1e-12))
        precision += inverse
        weighted += inverse * (slopes[0][0] - slopes[1][0])
    return Calibration(center, float(np.clip(weighted / precision, _FLATTEST, _STEEPEST)), 1 / precision)


def _predict_out_of_bag(
    job: ForestJob, trees: Sequence[ValuedTree], rows: Integers, seed: int, n_jobs: int | None
) -> tuple[Integers, Floats]:
    """Each row's departure from the root, averaged over the trees that did not see it."""
    position = np.empty(job.binned.n_rows, dtype=np.uint32)
    position[rows] = np.arange(len(rows))
    seeds = job.sampling.seeds(seed)

    def sum_batch(batch: int) -> Floats:
        sums = np.zeros((1 + trees[0].value.shape[1], len(rows)))
        for tree, tree_seeds in zip(trees[batch::_BATCHES], seeds[batch::_BATCHES], strict=True):
            unseen = job.sampling.unseen(rows, job.unit, *tree_seeds)
            by_node = np.column_stack([np.ones(len(tree.value)), tree.value - tree.value[0]])
            _add_node_values(by_node, tree.leaves(job.binned.X_binned, unseen), position[unseen], sums)
        return sums

    sums = sum(map_in_threads(sum_batch, range(_BATCHES), n_jobs), np.zeros(1))
    left_out = sums[0] > 0
    return rows[left_out], (sums[1:, left_out] / sums[0, left_out]).T


@in_place_kernel
def _add_node_values(by_node: Floats, leaves: Integers, positions: Integers, sums: Floats) -> None:
    for output in range(len(sums)):
        for index in range(len(leaves)):
            sums[output, positions[index]] += by_node[leaves[index], output]


def _slope(x: Floats, y: Floats, weight: Floats) -> tuple[float, float]:
    """The weighted least-squares slope and its robust variance, which is infinite if x does not vary."""
    if len(x) < 3 or np.ptp(x) == 0:
        return 0.0, np.inf
    x, y = x - np.average(x, weights=weight), y - np.average(y, weights=weight)
    spread = np.sum(weight * x * x)
    slope = np.sum(weight * x * y) / spread
    return float(slope), float(np.sum((weight * x * (y - slope * x)) ** 2) / spread**2)
