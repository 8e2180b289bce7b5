"""How far a forest's predictions should be stretched, and their intervals, from its honest trees.

Averaging trees that each miss some of the signal pulls every prediction towards the mean, and noise pushes them
apart. The slope of observed on predicted uplift measures the net result.

Sampling variance comes from the bootstrap of little bags (Athey, Tibshirani and Wager, 2019): two trees that share a
half-sample covary by the variance of the whole forest. Row by row that estimate needs thousands of trees, so it is
taken as a share of the trees' spread, pooled over many rows. A forest also has a smoothing bias, which no resampling
shows, and intervals that ignore this cover far too rarely. They therefore include an allowance for it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from winnable.arrays import Array, Floats, Integers
from winnable.engine.jit import in_place_kernel
from winnable.engine.sampling import as_units, sample_rows
from winnable.engine.trees import Trees, ValuedTree
from winnable.storable import require, storable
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
# Ten pairs. Fewer say too little about the trees' spread.
FEWEST_TREES = 20

# The shares are pooled over this many rows. Beyond it, the number of trees limits their precision.
_ROWS = 1_000
# The allowance for smoothing, as shares of the trees' spread, and of the part of it that leaf noise does not explain.
# Both were set by simulation, to cover at the stated level on average over rows.
_SHARE_OF_SPREAD, _SHARE_OF_DISAGREEMENT = 0.09, 0.25
# Trees can all agree just because a rare outcome never occurred in some region.
_LEAST_SPREAD = 0.1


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
    # Copied together, these rows stay in the cache from one tree to the next.
    X_binned, positions = job.binned.take(rows).X_binned, np.arange(len(rows), dtype=np.uint32)
    unit = job.unit[rows] if len(job.unit) else rows
    seeds = job.sampling.seeds(seed)

    def sum_batch(batch: int) -> Floats:
        sums = np.zeros((1 + trees[0].value.shape[1], len(rows)))
        for tree, tree_seeds in zip(trees[batch::_BATCHES], seeds[batch::_BATCHES], strict=True):
            unseen = job.sampling.unseen(positions, unit, *tree_seeds)
            by_node = np.column_stack([np.ones(len(tree.value)), tree.value - tree.value[0]])
            _add_node_values(by_node, tree.leaves(X_binned, unseen), unseen, sums)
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


@storable("ForestErrors")
@dataclass(frozen=True, eq=False)
class ForestErrors:
    """variance = spread_share * max(trees' variance, least_spread) + stretch_variance * (uplift - center) ** 2."""

    spread_share: Floats
    least_spread: Floats
    center: Floats
    stretch_variance: float

    def __post_init__(self) -> None:
        require(self.spread_share.shape == self.least_spread.shape == self.center.shape, "its errors are misshapen")
        variances = np.concatenate([self.spread_share, self.least_spread, [self.stretch_variance]])
        require(np.all(variances >= 0) and np.isfinite(self.center).all(), "its errors are no variances")

    @classmethod
    def learn(
        cls, trees: Sequence[ValuedTree], leaf_noise: Floats, calibration: Calibration, X_binned: Array
    ) -> "ForestErrors":
        """From the trees before calibration, in bags of two, and the average variance of a leaf's uplift."""
        rows = np.linspace(0, len(X_binned) - 1, min(_ROWS, len(X_binned))).astype(np.uint32)
        departures = np.array([tree.value[tree.leaves(X_binned, rows)] for tree in trees[: len(trees) // 2 * 2]])
        departures -= departures.mean(axis=0)
        spread = np.maximum(np.mean(departures**2, axis=(0, 1)), np.finfo(float).tiny)
        sampling = np.maximum(np.mean(departures[::2] * departures[1::2], axis=(0, 1)) / spread, 0.0)
        too_few_trees = 2 / len(trees)
        smoothing = _SHARE_OF_SPREAD + _SHARE_OF_DISAGREEMENT * np.maximum(spread - leaf_noise, 0.0) / spread
        slope = calibration.slope
        return cls(
            # Drawing predictions together narrows the trees' spread, but makes the truth no more certain.
            spread_share=(sampling + too_few_trees + smoothing) / min(slope, 1.0) ** 2,
            least_spread=_LEAST_SPREAD * spread * slope**2,
            center=calibration.center,
            stretch_variance=calibration.slope_variance / slope**2,
        )

    def predict(self, trees: Trees, X_binned: Array) -> tuple[Floats, Floats]:
        """Uplift and its standard error, each as (rows, outputs). The trees' values add up to the uplift."""
        uplift, squares = np.zeros((2, len(X_binned), len(self.center)))
        for index in range(len(trees)):
            share = trees.predict_binned(X_binned, index, index + 1)
            uplift += share
            squares += share**2
        spread = np.maximum(len(trees) * squares - uplift**2, self.least_spread)
        return uplift, np.sqrt(self.spread_share * spread + self.stretch_variance * (uplift - self.center) ** 2)
