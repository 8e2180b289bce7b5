"""The gain of candidate splits, from their branches' sums.

`sums` has the shape (candidates * branches, cells, 4), a candidate's branches side by side, and `node` has the
shape (1, cells, 4). A whole batch is scored in one call, which keeps the choice of criterion out of the loops.
"""

import math
from typing import NamedTuple

import numpy as np

from winnable.arrays import Floats
from winnable.engine.histogram import COUNT, SQUARES, SUM, WEIGHT
from winnable.engine.jit import inner_kernel

KL, EUCLIDEAN, CHI2, DDP, SIGNIFICANCE, VARIANCE, SQUARED_ERROR = range(7)

UPLIFT_CRITERIA = {
    "kl": KL,
    "euclidean": EUCLIDEAN,
    "chi2": CHI2,
    "ddp": DDP,
    "significance": SIGNIFICANCE,
    "variance": VARIANCE,
}
DIVERGENCES = ("kl", "euclidean", "chi2")
UNLIMITED_DEPTH = 1_000


class SplitParameters(NamedTuple):
    criterion: int
    n_arms: int = 1
    n_classes: int = 1  # above 1 only for an outcome of several classes
    max_depth: int = UNLIMITED_DEPTH
    min_rows_leaf: int = 1
    min_rows_arm: int = 1
    min_child_share: float = 0.0  # of the parent's rows
    max_features: int = 0  # drawn anew at each node; 0 means all
    smoothing: float = 0.0  # rows added to each class for a divergence; weight added to each leaf for squared error
    gain_ratio: bool = False  # for a divergence: choose by gain over the normalizer
    multiway: bool = False  # a branch for each category
    needs_control: bool = True  # False for a classical tree, whose control group is empty
    exhaustive: bool = True  # False tries thresholds on a coarse grid, and then all those around the best
    penalize_categories: bool = True  # allow for how well many categories can fit noise

    def typed(self) -> "SplitParameters":
        """With exactly the declared types, since any other would make Numba compile everything again."""
        return SplitParameters(
            *(kind(value) for kind, value in zip(SplitParameters.__annotations__.values(), self, strict=True))
        )


GAIN, SCORE = range(2)  # the score chooses the split: it is the gain, or the gain ratio

# A branch's variance leans on its parent's by this many rows, so that a few equal outcomes do not look certain.
_VARIANCE_PRIOR_ROWS = 50.0
# Targets are scaled to about unit variance. This keeps the gain of a perfect split finite.
SMALLEST_VARIANCE = 1e-12
# Rounding alone gives gains below this.
_SMALLEST_GAIN = 1e-12


@inner_kernel
def score_splits(sums: Floats, n_branches: int, node: Floats, parameters: SplitParameters, scores: Floats) -> None:
    """Write each candidate's gain and score to `scores`, of shape (candidates, 2)."""
    if parameters.criterion <= CHI2:
        _divergence_gains(sums, n_branches, node, parameters, scores)
        return
    for candidate in range(len(scores)):
        scores[candidate, GAIN] = 0.0
    if parameters.criterion == SQUARED_ERROR:
        _squared_error_gains(sums, n_branches, node, parameters.smoothing, scores)
    else:
        for control in range(0, parameters.n_classes * parameters.n_arms, parameters.n_arms):
            for treated in range(control + 1, control + parameters.n_arms):
                if parameters.criterion == DDP:
                    _add_uplift_ranges(sums, n_branches, treated, control, scores)
                else:
                    pooled = parameters.criterion == SIGNIFICANCE
                    _add_heterogeneity(sums, n_branches, node, treated, control, pooled, scores)
        for candidate in range(len(scores)):
            scores[candidate, GAIN] /= parameters.n_classes * (parameters.n_arms - 1)
    for candidate in range(len(scores)):
        scores[candidate, SCORE] = scores[candidate, GAIN]


@inner_kernel
def _divergence_gains(sums: Floats, n_branches: int, node: Floats, parameters: SplitParameters, scores: Floats) -> None:
    before = weighted_divergence(node, np.intp(0), parameters, parameters.smoothing)
    for candidate in range(len(scores)):
        first, after = candidate * n_branches, 0.0
        for branch in range(first, first + n_branches):
            after += weighted_divergence(sums, branch, parameters, parameters.smoothing)
        scores[candidate, GAIN] = scores[candidate, SCORE] = (after - before) / _total_weight(node, parameters)
    if parameters.gain_ratio:
        for candidate in range(len(scores)):
            scores[candidate, SCORE] /= normalizer(sums, candidate * n_branches, n_branches, node, parameters)


@inner_kernel
def has_positive_gain(
    penalized_score: float, gain: float, sums: Floats, node: Floats, parameters: SplitParameters
) -> bool:
    """Whether to make the best split, whose branches have `sums`.

    Smoothing weighs more in a branch than in its parent, which can hide the gain of even a perfect split. So
    it chooses among splits, but cannot veto one that gains on the raw rates.
    """
    if gain > _SMALLEST_GAIN or parameters.criterion > CHI2:
        return penalized_score > _SMALLEST_GAIN
    raw_gain = -weighted_divergence(node, np.intp(0), parameters, 0.0)
    for branch in range(len(sums)):
        raw_gain += weighted_divergence(sums, branch, parameters, 0.0)
    return raw_gain > _SMALLEST_GAIN * _total_weight(node, parameters)


@inner_kernel
def _total_weight(node: Floats, parameters: SplitParameters) -> float:
    weight = 0.0
    for arm in range(parameters.n_arms):
        weight += node[0, arm, WEIGHT]
    return weight


@inner_kernel
def _squared_error_gains(sums: Floats, n_branches: int, node: Floats, ridge: float, scores: Floats) -> None:
    before = node[0, 0, SUM] ** 2 / (node[0, 0, WEIGHT] + ridge)
    for candidate in range(len(scores)):
        after = 0.0
        for index in range(n_branches):
            branch = np.uintp(candidate * n_branches + index)
            after += sums[branch, 0, SUM] ** 2 / (sums[branch, 0, WEIGHT] + ridge)
        scores[candidate, GAIN] = after - before


@inner_kernel
def _add_uplift_ranges(sums: Floats, n_branches: int, treated: int, control: int, scores: Floats) -> None:
    """Hansotia and Rukstales's delta-delta-P: the largest uplift among the branches minus the smallest."""
    for candidate in range(len(scores)):
        lowest, highest = np.inf, -np.inf
        for branch in range(candidate * n_branches, (candidate + 1) * n_branches):
            uplift = (
                sums[branch, treated, SUM] / sums[branch, treated, WEIGHT]
                - sums[branch, control, SUM] / sums[branch, control, WEIGHT]
            )
            lowest, highest = min(lowest, uplift), max(highest, uplift)
        scores[candidate, GAIN] += highest - lowest


@inner_kernel
def _add_heterogeneity(
    sums: Floats, n_branches: int, node: Floats, treated: int, control: int, pooled: bool, scores: Floats
) -> None:
    """How far the branches' uplifts differ, against their noise: with two branches, a squared t statistic.

    With `pooled` variance it is Radcliffe and Surry's test of the branch-by-treatment term in a least-squares
    fit. Otherwise each arm of each branch has its own variance, as in Welch's test, so that a few huge
    outcomes in a branch do not pass for an effect.
    """
    t, c = np.uintp(treated), np.uintp(control)
    treated_prior = _VARIANCE_PRIOR_ROWS * _variance(node[0, t, WEIGHT], node[0, t, SUM], node[0, t, SQUARES])
    control_prior = _VARIANCE_PRIOR_ROWS * _variance(node[0, c, WEIGHT], node[0, c, SUM], node[0, c, SQUARES])
    residual_df = max(node[0, t, COUNT] + node[0, c, COUNT] - 2 * n_branches, 1.0)
    for candidate in range(len(scores)):
        precision = weighted = squared = residual = first_uplift = 0.0
        for index in range(n_branches):
            branch = np.uintp(candidate * n_branches + index)
            per_treated, per_control = 1 / sums[branch, t, WEIGHT], 1 / sums[branch, c, WEIGHT]
            treated_mean, control_mean = sums[branch, t, SUM] * per_treated, sums[branch, c, SUM] * per_control
            treated_residual = sums[branch, t, SQUARES] - sums[branch, t, SUM] * treated_mean
            control_residual = sums[branch, c, SQUARES] - sums[branch, c, SUM] * control_mean
            if pooled:
                variance = per_treated + per_control
                residual += treated_residual + control_residual
            else:
                variance = SMALLEST_VARIANCE + (
                    (treated_residual + treated_prior) * per_treated / (sums[branch, t, WEIGHT] + _VARIANCE_PRIOR_ROWS)
                    + (control_residual + control_prior)
                    * per_control
                    / (sums[branch, c, WEIGHT] + _VARIANCE_PRIOR_ROWS)
                )
            if index == 0:
                first_uplift = treated_mean - control_mean
            # Measured from the first branch, equal uplifts give exactly zero however precise they are.
            uplift, inverse = treated_mean - control_mean - first_uplift, 1 / variance
            precision += inverse
            weighted += inverse * uplift
            squared += inverse * uplift * uplift
        statistic = (squared - weighted * weighted / precision) / (n_branches - 1)
        scores[candidate, GAIN] += statistic / max(residual / residual_df, SMALLEST_VARIANCE) if pooled else statistic


@inner_kernel
def _variance(weight: float, total: float, squares: float) -> float:
    return max(squares / weight - (total / weight) ** 2, 0.0)


# Without smoothing a class can be absent from an arm. This keeps the divergence finite, and still the largest.
_SMALLEST_PROBABILITY = 1e-9


@inner_kernel
def _term(criterion: int, p: float, q: float) -> float:
    if criterion == EUCLIDEAN:
        return (p - q) ** 2
    if criterion == KL:
        return p * math.log2(p / max(q, _SMALLEST_PROBABILITY)) if p > 0 else 0.0
    return (p - q) ** 2 / max(q, _SMALLEST_PROBABILITY)


@inner_kernel
def _impurity_term(criterion: int, share: float) -> float:
    """Summed over shares, this is entropy in bits for KL, and the Gini index for the others."""
    if criterion == KL:
        return -share * math.log2(share) if share > 0 else 0.0
    return share * (1 - share)


@inner_kernel
def _smoothed(count: float, total: float, n_kinds: int, smoothing: float) -> float:
    denominator = total + smoothing * n_kinds
    return (count + smoothing) / denominator if denominator > 0 else 1 / n_kinds


@inner_kernel
def weighted_divergence(sums: Floats, group: int | np.intp, parameters: SplitParameters, smoothing: float) -> float:
    """A group's weight times D: each treatment against the control and, with several, against each other."""
    n_arms, n_treatments = parameters.n_arms, parameters.n_arms - 1
    against_control = 1.0 if n_treatments == 1 else 0.5 / n_treatments
    against_treatment = 0.5 / n_treatments**2
    n_classes = max(parameters.n_classes, 2)
    total, weight = 0.0, sums[group, 0, WEIGHT]
    for arm in range(1, n_arms):
        weight += sums[group, arm, WEIGHT]
        for other in range(n_arms):
            if other == arm:
                continue
            between = 0.0
            for first in range(0, parameters.n_classes * n_arms, n_arms):
                p = _smoothed(sums[group, first + arm, SUM], sums[group, arm, WEIGHT], n_classes, smoothing)
                q = _smoothed(sums[group, first + other, SUM], sums[group, other, WEIGHT], n_classes, smoothing)
                between += _term(parameters.criterion, p, q)
                if parameters.n_classes == 1:
                    between += _term(parameters.criterion, 1 - p, 1 - q)
            total += between * (against_control if other == 0 else against_treatment)
    return weight * total


@inner_kernel
def normalizer(sums: Floats, first: int, n_branches: int, node: Floats, parameters: SplitParameters) -> float:
    """The gain ratio's denominator. It grows with many branches, and with branches that separate the arms."""
    criterion, control = parameters.criterion, node[0, 0, WEIGHT]
    everyone = 0.0
    for arm in range(parameters.n_arms):
        everyone += node[0, arm, WEIGHT]
    total = 0.5
    for arm in range(parameters.n_arms):
        size = node[0, arm, WEIGHT]
        if size > 0:
            for branch in range(first, first + n_branches):
                total += size / everyone * _impurity_term(criterion, sums[branch, arm, WEIGHT] / size)
    if control <= 0:
        return total
    # With one treatment, the pooled comparison and that treatment's own are the same, so the halves add up.
    for comparison in range(parameters.n_arms):
        low, high = (1, parameters.n_arms) if comparison == 0 else (comparison, comparison + 1)
        treated = 0.0
        for arm in range(low, high):
            treated += node[0, arm, WEIGHT]
        separation = 0.0
        for branch in range(first, first + n_branches):
            in_branch = 0.0
            for arm in range(low, high):
                in_branch += sums[branch, arm, WEIGHT]
            p = _smoothed(in_branch, treated, n_branches, parameters.smoothing)
            q = _smoothed(sums[branch, 0, WEIGHT], control, n_branches, parameters.smoothing)
            separation += _term(criterion, p, q)
        share = treated / (treated + control)
        total += 0.5 * (_impurity_term(criterion, share) + _impurity_term(criterion, 1 - share)) * separation
    return total
