"""The gain of candidate splits, from their branches' sums.

`sums` has the shape (candidates * branches, cells, 4), a candidate's branches side by side, and `node` has the
shape (1, cells, 4). A whole batch is scored in one call, which keeps the choice of criterion out of the loops.
"""

import numpy as np

from winnable.arrays import Floats
from winnable.engine.divergences import normalizer, weighted_divergence
from winnable.engine.histogram import COUNT, SQUARES, SUM, WEIGHT
from winnable.engine.jit import inner_kernel
from winnable.engine.split_parameters import CHI2, DDP, SIGNIFICANCE, SQUARED_ERROR, Rules

GAIN, MERIT = range(2)  # the merit chooses the split: it is the gain, or the gain ratio

# A branch's variance leans on its parent's by this many rows, so that a few equal outcomes do not look certain.
_VARIANCE_PRIOR_ROWS = 50.0
# Targets are scaled to about unit variance. This keeps the gain of a perfect split finite.
SMALLEST_VARIANCE = 1e-12
# Rounding alone gives gains below this.
_SMALLEST_GAIN = 1e-12


@inner_kernel
def score_splits(sums: Floats, n_branches: int, node: Floats, rules: Rules, scores: Floats) -> None:
    """Write each candidate's gain and merit to `scores`, of shape (candidates, 2)."""
    if rules.criterion <= CHI2:
        _divergence_gains(sums, n_branches, node, rules, scores)
        return
    for candidate in range(len(scores)):
        scores[candidate, GAIN] = 0.0
    if rules.criterion == SQUARED_ERROR:
        _squared_error_gains(sums, n_branches, node, rules.smoothing, scores)
    else:
        for control in range(0, rules.n_classes * rules.n_arms, rules.n_arms):
            for treated in range(control + 1, control + rules.n_arms):
                if rules.criterion == DDP:
                    _add_uplift_ranges(sums, n_branches, treated, control, scores)
                else:
                    pooled = rules.criterion == SIGNIFICANCE
                    _add_heterogeneity(sums, n_branches, node, treated, control, pooled, scores)
        for candidate in range(len(scores)):
            scores[candidate, GAIN] /= rules.n_classes * (rules.n_arms - 1)
    for candidate in range(len(scores)):
        scores[candidate, MERIT] = scores[candidate, GAIN]


@inner_kernel
def _divergence_gains(sums: Floats, n_branches: int, node: Floats, rules: Rules, scores: Floats) -> None:
    before = weighted_divergence(node, np.intp(0), rules, rules.smoothing)
    for candidate in range(len(scores)):
        first, after = candidate * n_branches, 0.0
        for branch in range(first, first + n_branches):
            after += weighted_divergence(sums, branch, rules, rules.smoothing)
        scores[candidate, GAIN] = scores[candidate, MERIT] = (after - before) / _total_weight(node, rules)
    if rules.gain_ratio:
        for candidate in range(len(scores)):
            scores[candidate, MERIT] /= normalizer(sums, candidate * n_branches, n_branches, node, rules)


@inner_kernel
def is_worth_making(strength: float, gain: float, sums: Floats, node: Floats, rules: Rules) -> bool:
    """Whether to make the best split, whose branches have `sums`.

    Smoothing weighs more in a branch than in its parent, which can hide the gain of even a perfect split. So
    it chooses among splits, but cannot veto one that gains on the raw rates.
    """
    if gain > _SMALLEST_GAIN or rules.criterion > CHI2:
        return strength > _SMALLEST_GAIN
    raw_gain = -weighted_divergence(node, np.intp(0), rules, 0.0)
    for branch in range(len(sums)):
        raw_gain += weighted_divergence(sums, branch, rules, 0.0)
    return raw_gain > _SMALLEST_GAIN * _total_weight(node, rules)


@inner_kernel
def _total_weight(node: Floats, rules: Rules) -> float:
    weight = 0.0
    for arm in range(rules.n_arms):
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
    treated_prior = _VARIANCE_PRIOR_ROWS * _spread(node[0, t, WEIGHT], node[0, t, SUM], node[0, t, SQUARES])
    control_prior = _VARIANCE_PRIOR_ROWS * _spread(node[0, c, WEIGHT], node[0, c, SUM], node[0, c, SQUARES])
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
def _spread(weight: float, total: float, squares: float) -> float:
    return max(squares / weight - (total / weight) ** 2, 0.0)
