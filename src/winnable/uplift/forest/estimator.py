"""A random forest of uplift trees."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from operator import itemgetter
from typing import cast

import numpy as np
from scipy.special import ndtri

from winnable.arrays import Floats, Label
from winnable.backend import Partitioned, whole
from winnable.data.experiment import Experiment
from winnable.data.schema import Features
from winnable.engine.binning import Binned, Binner
from winnable.engine.criteria import SplitParameters
from winnable.engine.trees import TreeModel, Trees
from winnable.errors import InputError
from winnable.nuisance.centering import QuickBaseline
from winnable.parameters import (
    RandomState,
    check_choice,
    check_flag,
    check_integer,
    check_number,
    child_seeds,
    integer_or_auto,
)
from winnable.partitions.experiments import draw_rows, unit_keys
from winnable.storable import require, storable
from winnable.threads import map_in_threads, row_blocks
from winnable.uplift.forest.calibration import FEWEST_TREES, Calibration, ForestErrors, calibrate
from winnable.uplift.forest.growing import ForestJob, GrownForest, Sampling, grow_forest
from winnable.uplift.intervals import IntervalUplift
from winnable.uplift.tree.base import ClassUpliftTrees, Scales, TreeInputs, split_parameters

# Averaging many trees smooths thresholds anyway, and half as many bins halve the search for a split.
FOREST_BINS = 128
# The uplift of a sliver at the end of a feature is mostly noise, and would win many splits.
_MIN_CHILD_SHARE = 0.03
# Informative rows on which the calibration slope is estimated. Each is sent down half of the trees.
CALIBRATION_EVENTS = 12_000
# Leaves grow with the square root of the outcome's rarity, so at most fourfold.
_MOST_RARITY = 16


@storable("UpliftForest")
class UpliftForest(ClassUpliftTrees, IntervalUplift):
    """A random forest of uplift trees: by default an honest causal forest (Athey, Tibshirani and Wager, 2019).

    Each tree is grown on a sample of the rows, and a leaf's value is its treated rows' mean outcome minus its control
    rows'. With a divergence as the criterion, it is the forest of Soltys, Jaroszewicz and Rzepakowski (2015).

    Parameters
    ----------
    n_estimators : int or "auto", default "auto"
        The number of trees. "auto" is 400 below 20,000 rows, 200 below 500,000, and then 100.
    criterion : {"variance", "kl", "euclidean", "chi2", "ddp", "significance"}, default "variance"
        How splits are scored. "variance" weighs the difference between the branches' uplifts against its noise.
    max_depth : int, optional
        The most splits from the root to a leaf. The default is no limit.
    min_samples_leaf : int or "auto", default "auto"
        The fewest rows in a leaf, among those that choose the splits. "auto" grows with their number.
    min_samples_arm : int or "auto", default "auto"
        The fewest such rows from each arm. "auto" is half of the smallest arm's share of a leaf.
    max_features : int, float, "auto", "sqrt" or None, default "auto"
        How many features, or what share of them, each split may choose from. None means all. "auto" is 70% of
        them, and at most their square root plus 20.
    max_samples : float or int, default 0.5
        The share or number of rows that a tree draws, without replacement. Units are drawn whole.
    honest : bool, default True
        Half of a tree's rows choose its splits, and the other half fill its leaves.
    center : bool, default True
        Subtract a cross-fitted prediction of the outcome, which leaves uplift as it is and removes noise.
    calibrate : bool, default True
        Stretch or shrink predictions about their mean, to agree with the out-of-bag rows.
    gain_ratio : bool, default False
        For "kl", "euclidean" and "chi2": choose splits by the gain ratio instead of the gain.
    smoothing : float, default 1.0
        For the same three: the rows added to each class when splits are scored. 1 is Laplace's correction.
    n_jobs : int, optional
        Threads. The default is every core that the process may use.
    control : label, optional
        The control arm. It may be left out only for 0/1 or boolean arms.
    positive : label, optional
        The outcome that counts as a success, where that is not 1, True or "yes".
    assignment : {"check", "random", "observational"}, default "check"
        Stop if a feature predicts the arm, trust the randomization, or correct with estimated propensities.
    vouch : sequence of str, default ()
        Columns that all but restate the outcome, and that you know were measured before treatment.
    random_state : int, optional
        Fixes the result, on any number of threads.

    Attributes
    ----------
    feature_importances_ : ndarray
        Each feature's share of the variance in uplift that the splits explain.
    calibration_slope_ : float
        The factor by which predictions were stretched about their mean.
    """

    feature_importances_: Floats
    calibration_slope_: float
    errors_: ForestErrors | None

    def __init__(
        self,
        n_estimators: int | str = "auto",
        *,
        criterion: str = "variance",
        max_depth: int | None = None,
        min_samples_leaf: int | str = "auto",
        min_samples_arm: int | str = "auto",
        max_features: float | str | None = "auto",
        max_samples: float = 0.5,
        honest: bool = True,
        center: bool = True,
        calibrate: bool = True,
        gain_ratio: bool = False,
        smoothing: float = 1.0,
        n_jobs: int | None = None,
        control: Label | None = None,
        positive: Label | None = None,
        assignment: str = "check",
        vouch: Sequence[str] = (),
        random_state: RandomState = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.criterion = criterion
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.min_samples_arm = min_samples_arm
        self.max_features = max_features
        self.max_samples = max_samples
        self.honest = honest
        self.center = center
        self.calibrate = calibrate
        self.gain_ratio = gain_ratio
        self.smoothing = smoothing
        self.n_jobs = n_jobs
        self.control = control
        self.positive = positive
        self.assignment = assignment
        self.vouch = vouch
        self.random_state = random_state

    def _fit(self, experiment: Experiment, seed: int) -> None:
        self._fit_partitions(Partitioned.whole(experiment, experiment.n_rows), seed)

    def _fit_partitions(self, rows: Partitioned[Experiment], seed: int) -> None:
        baseline_seed, trees_seed = child_seeds(seed, 2)
        n_jobs = rows.threads(self.n_jobs)
        planned = rows.sample.then(self._plan, rows.n_rows, baseline_seed, n_jobs)
        plan = planned.ask(itemgetter(0))
        calibration_rows = CALIBRATION_EVENTS * plan.rarity
        if rows.parts.is_whole:
            sampled = planned.then(itemgetter(1))
            grown = grow_forest(whole(sampled.get()), trees_seed, n_jobs)
        else:
            del planned, rows.sample
            # The very rows on which one machine would calibrate.
            sampled = draw_rows(rows.parts, calibration_rows / rows.n_rows, trees_seed).then(plan.job)
            grown = grow_forest(rows.take_parts().map(plan.job), trees_seed, n_jobs)
        self.model_, self.calibration_slope_, self.errors_ = sampled.ask(
            self._calibrated, grown, trees_seed, calibration_rows, n_jobs
        )
        importance = np.maximum(grown.importance, 0.0)
        self.feature_importances_ = importance / (importance.sum() or 1.0)

    def _plan(self, sample: Experiment, n_rows: int, seed: int, n_jobs: int | None) -> tuple["_Plan", ForestJob]:
        """The checked settings for `n_rows` rows like these, and these rows made ready."""
        for name in ("honest", "center", "calibrate"):
            check_flag(name, getattr(self, name))
        sampling, rarity = self._sampling(n_rows), _rarity(sample)
        parameters = self._split_parameters(sample, n_rows, sampling, rarity)
        binned, unit = Binned.learn(sample.features, FOREST_BINS, n_jobs), unit_keys(sample)
        centers = self.center and sample.y_class is None
        model = QuickBaseline.learn(sample, binned, unit, seed, n_jobs) if centers else None
        baseline = None if model is None else model.predict(binned, unit, n_jobs)
        plan = _Plan(binned.binner, model, Scales.of(sample, baseline), self.criterion, sampling, parameters, rarity)
        return plan, plan.job_from(sample, binned, baseline)

    def _calibrated(
        self, job: ForestJob, grown: GrownForest, trees_seed: int, most_rows: float, n_jobs: int | None
    ) -> tuple[TreeModel, float, ForestErrors | None]:
        """The model, its calibration slope and its errors. `job` may hold only a sample of the trees' rows."""
        trees, binned = grown.trees, job.binned
        calibration = Calibration.neutral(trees)
        if self.calibrate:
            calibration = calibrate(job, trees, trees_seed, most_rows, n_jobs)
        shares = [calibration.apply(tree).scaled(1 / len(trees)) for tree in trees]
        n_outputs = len(calibration.center)
        model = TreeModel(binned.binner, Trees.gather(shares, n_outputs), np.zeros(n_outputs))
        has_intervals = job.sampling.bag_size > 1 and len(trees) >= FEWEST_TREES
        errors = ForestErrors.learn(trees, grown.leaf_noise, calibration, binned.X_binned) if has_intervals else None
        return model, calibration.slope, errors

    def require_intervals(self) -> None:
        """Raise an `InputError` unless the trees are honest, many, and grown on halves of the rows."""
        if self.errors_ is None:
            raise InputError(
                "This forest has no intervals, because they come from comparing honest trees grown on different "
                "halves of the rows. Fit it with honest=True, max_samples of at most 0.5, and at least "
                f"{FEWEST_TREES} trees."
            )

    def _interval(self, features: Features, level: float) -> Floats:
        outputs, errors, z = self._uplift_outputs(), cast(ForestErrors, self.errors_), ndtri((1 + level) / 2)
        ends = np.empty((2, features.n_rows, len(self.arms_.treatments)))

        def predict_block(block: slice) -> None:
            uplift, error = errors.predict(self.model_.trees, self.model_.binner.transform(features.take(block)))
            ends[:, block] = (uplift - z * error)[:, outputs], (uplift + z * error)[:, outputs]

        map_in_threads(predict_block, row_blocks(features.n_rows, 8_192), self.n_jobs)
        return ends

    def _check_learned(self) -> None:
        super()._check_learned()
        require(
            self.errors_ is None or self.errors_.center.shape == self.model_.intercept.shape, "its errors are misshapen"
        )

    def _sampling(self, n_rows: int) -> Sampling:
        if isinstance(self.max_samples, Integral) and self.max_samples != 1:
            share = check_integer("max_samples", self.max_samples, 2, n_rows) / n_rows
        else:
            share = check_number("max_samples", self.max_samples, 0, 1, closed="right")
        n_trees = integer_or_auto(
            "n_estimators", self.n_estimators, 400 if n_rows < 20_000 else 200 if n_rows < 500_000 else 100
        )
        return Sampling(n_trees, share, self.honest, bag_size=2 if self.honest and share <= 0.5 else 1)

    def _split_parameters(
        self, experiment: Experiment, n_rows: int, sampling: Sampling, rarity: float
    ) -> SplitParameters:
        parameters = split_parameters(
            experiment, self.criterion, gain_ratio=self.gain_ratio, smoothing=self.smoothing, max_depth=self.max_depth
        )
        splitting_rows = n_rows * sampling.share / (2 if sampling.honest else 1)
        rows_leaf = integer_or_auto(
            "min_samples_leaf", self.min_samples_leaf, max(5, round(splitting_rows**0.6 * math.sqrt(rarity) / 1.5))
        )
        smallest_arm = np.bincount(experiment.arm).min() / experiment.n_rows
        rows_arm = integer_or_auto(
            "min_samples_arm", self.min_samples_arm, max(min(2, rows_leaf // 2), round(rows_leaf * smallest_arm / 2), 1)
        )
        return parameters._replace(
            min_rows_leaf=rows_leaf,
            min_rows_arm=rows_arm,
            min_child_share=_MIN_CHILD_SHARE,
            max_features=_count_features(self.max_features, len(experiment.features.schema)),
            exhaustive=False,
        )


@dataclass(frozen=True, eq=False)
class _Plan:
    """What is learned from a sample, and then holds for every partition."""

    binner: Binner
    baseline: QuickBaseline | None
    scales: Scales
    criterion: str
    sampling: Sampling
    parameters: SplitParameters
    rarity: float

    def job(self, rows: Experiment) -> ForestJob:
        binned = Binned(self.binner, self.binner.transform(rows.features))
        baseline = None if self.baseline is None else self.baseline.predict(binned, unit_keys(rows), 1)
        return self.job_from(rows, binned, baseline)

    def job_from(self, rows: Experiment, binned: Binned, baseline: Floats | None) -> ForestJob:
        inputs = TreeInputs.of(rows, self.criterion, baseline, self.scales)
        parameters = self.parameters._replace(n_classes=inputs.split_classes)
        return ForestJob(binned, inputs, unit_keys(rows), parameters, self.sampling)


def _rarity(experiment: Experiment) -> float:
    """Rows for each one that tells something: about 1 for a measurement, 5 where a fifth of customers buy."""
    values = experiment.y if experiment.y_class is None else experiment.y_class
    usual = max(np.mean(values == values.min()), np.mean(values == values.max()), np.mean(values == 0))
    return float(1 / max(1 - usual, 1 / _MOST_RARITY))


def _count_features(max_features: float | str | None, n_features: int) -> int:
    if max_features is None or isinstance(max_features, str):
        root = math.sqrt(n_features)
        counts = {"auto": min(root + 20, 0.7 * n_features), "sqrt": root, None: n_features}
        check_choice("max_features", max_features, counts)
        return math.ceil(counts[max_features])
    if isinstance(max_features, Integral):
        return min(check_integer("max_features", max_features, 1), n_features)
    return math.ceil(check_number("max_features", max_features, 0, 1, closed="right") * n_features)
