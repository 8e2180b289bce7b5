"""Split criteria: the gain of candidate splits, from their branches' sums. Each is one entry of `CRITERIA`.

A gain is a kernel `gain(sums, n_branches, node, n_arms, smoothing, gains)`, which writes one number for each candidate
to `gains`. `sums` has the shape (candidates * n_branches, cells, 4), with a candidate's branches side by side, and
`node` is their parent, of the shape (1, cells, 4). The grower calls a gain by its address, so that only the criteria
in use are ever compiled.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numba import types

from winnable.arrays import Floats
from winnable.engine.histogram import COUNT, SQUARES, SUM, WEIGHT
from winnable.engine.intrinsics import keep_loops_plain
from winnable.engine.jit import compiled_address, in_place_kernel, inlined, inner_kernel

Gain = Callable[[Floats, int, Floats, int, float, Floats], None]
_GAIN_TYPES = (
    types.float64[:, :, ::1],
    types.intp,
    types.float64[:, :, ::1],
    types.intp,
    types.float64,
    types.float64[::1],
)

UNLIMITED_DEPTH = 1_000
# Targets are scaled to about unit variance. This keeps the gain of a perfect split finite.
SMALLEST_VARIANCE = 1e-12
# A branch's variance is shrunk to its parent's by this many rows, so that a few equal outcomes do not look certain.
_VARIANCE_PRIOR_ROWS = 50.0
# Without smoothing a class can be absent from an arm. This keeps the divergence finite, and still the largest.
_SMALLEST_PROBABILITY = 1e-9


class SplitParameters(NamedTuple):
    criterion: int  # a value of UPLIFT_CRITERIA, or SQUARED_ERROR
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


class Criterion(NamedTuple):
    gain: Gain
    normalizer: Gain | None = None  # writes the denominators of the gain ratio
    is_divergence: bool = False  # compares the arms' class probabilities, so it needs an outcome of classes


@in_place_kernel
def squared_error_gain(
    sums: Floats, n_branches: int, node: Floats, n_arms: int, smoothing: float, gains: Floats
) -> None:
    """The fall in weighted squared error, with `smoothing` as the ridge penalty (Chen and Guestrin, 2016)."""
    keep_loops_plain()
    before = node[0, 0, SUM] * node[0, 0, SUM] / (node[0, 0, WEIGHT] + smoothing)
    for candidate in range(len(gains)):
        after = 0.0
        for index in range(n_branches):
            branch = np.uintp(candidate * n_branches + index)
            total = sums[branch, 0, SUM]
            after += total * total / (sums[branch, 0, WEIGHT] + smoothing)
        gains[candidate] = after - before


@in_place_kernel
def variance_gain(sums: Floats, n_branches: int, node: Floats, n_arms: int, smoothing: float, gains: Floats) -> None:
    """Welch's (1951) statistic for the differences among the branches' uplifts: with two, a squared t statistic.

    Each arm of each branch has its own variance, so that a few huge outcomes do not pass for an effect.
    """
    _mean_over_contrasts(_add_welch_statistics, sums, n_branches, node, n_arms, gains)


@in_place_kernel
def significance_gain(
    sums: Floats, n_branches: int, node: Floats, n_arms: int, smoothing: float, gains: Floats
) -> None:
    """Radcliffe and Surry's (2011) F statistic of the branch-by-treatment term in a least-squares fit."""
    _mean_over_contrasts(_add_f_statistics, sums, n_branches, node, n_arms, gains)


@in_place_kernel
def ddp_gain(sums: Floats, n_branches: int, node: Floats, n_arms: int, smoothing: float, gains: Floats) -> None:
    """Hansotia and Rukstales's (2002) delta-delta-P: the largest uplift among the branches minus the smallest."""
    _mean_over_contrasts(_add_uplift_ranges, sums, n_branches, node, n_arms, gains)


@in_place_kernel
def kl_gain(sums: Floats, n_branches: int, node: Floats, n_arms: int, smoothing: float, gains: Floats) -> None:
    """The rise in the Kullback-Leibler divergence between the arms (Rzepakowski and Jaroszewicz, 2012)."""
    _divergence_gains(_kl_term, sums, n_branches, node, n_arms, smoothing, gains)


@in_place_kernel
def kl_normalizer(sums: Floats, n_branches: int, node: Floats, n_arms: int, smoothing: float, out: Floats) -> None:
    _normalizers(_kl_term, _entropy_term, sums, n_branches, node, n_arms, smoothing, out)


@in_place_kernel
def euclidean_gain(sums: Floats, n_branches: int, node: Floats, n_arms: int, smoothing: float, gains: Floats) -> None:
    """As `kl_gain`, with the squared Euclidean distance."""
    _divergence_gains(_euclidean_term, sums, n_branches, node, n_arms, smoothing, gains)


@in_place_kernel
def euclidean_normalizer(
    sums: Floats, n_branches: int, node: Floats, n_arms: int, smoothing: float, out: Floats
) -> None:
    _normalizers(_euclidean_term, _gini_term, sums, n_branches, node, n_arms, smoothing, out)


@in_place_kernel
def chi2_gain(sums: Floats, n_branches: int, node: Floats, n_arms: int, smoothing: float, gains: Floats) -> None:
    """As `kl_gain`, with the chi-squared divergence."""
    _divergence_gains(_chi2_term, sums, n_branches, node, n_arms, smoothing, gains)


@in_place_kernel
def chi2_normalizer(sums: Floats, n_branches: int, node: Floats, n_arms: int, smoothing: float, out: Floats) -> None:
    _normalizers(_chi2_term, _gini_term, sums, n_branches, node, n_arms, smoothing, out)


CRITERIA = {
    "kl": Criterion(kl_gain, kl_normalizer, is_divergence=True),
    "euclidean": Criterion(euclidean_gain, euclidean_normalizer, is_divergence=True),
    "chi2": Criterion(chi2_gain, chi2_normalizer, is_divergence=True),
    "ddp": Criterion(ddp_gain),
    "significance": Criterion(significance_gain),
    "variance": Criterion(variance_gain),
    "squared_error": Criterion(squared_error_gain),
}

# Kernels take no strings, so `SplitParameters` names a criterion by a number. Only `criterion_of` reads it.
UPLIFT_CRITERIA = {name: number for number, name in enumerate(CRITERIA)}
SQUARED_ERROR = UPLIFT_CRITERIA.pop("squared_error")
DIVERGENCES = tuple(name for name, criterion in CRITERIA.items() if criterion.is_divergence)


def criterion_of(parameters: SplitParameters) -> Criterion:
    return list(CRITERIA.values())[parameters.criterion]


@cache
def gain_address(gain: Gain) -> int:
    return compiled_address(gain, _GAIN_TYPES)


@inlined
def _mean_over_contrasts(
    add_gains: Callable[..., None], sums: Floats, n_branches: int, node: Floats, n_arms: int, gains: Floats
) -> None:
    """For a gain that compares one treated cell with its control: the mean over all treatments and classes."""
    keep_loops_plain()
    n_classes = node.shape[1] // n_arms
    for candidate in range(len(gains)):
        gains[candidate] = 0.0
    for class_ in range(n_classes):
        for arm in range(1, n_arms):
            add_gains(sums, n_branches, node, class_ * n_arms + arm, class_ * n_arms, gains)
    n_contrasts = n_classes * (n_arms - 1)
    if n_contrasts > 1:
        for candidate in range(len(gains)):
            gains[candidate] /= n_contrasts


@inlined
def _add_uplift_ranges(sums: Floats, n_branches: int, node: Floats, treated: int, control: int, gains: Floats) -> None:
    for candidate in range(len(gains)):
        lowest, highest = np.inf, -np.inf
        for branch in range(candidate * n_branches, (candidate + 1) * n_branches):
            uplift = (
                sums[branch, treated, SUM] / sums[branch, treated, WEIGHT]
                - sums[branch, control, SUM] / sums[branch, control, WEIGHT]
            )
            lowest, highest = min(lowest, uplift), max(highest, uplift)
        gains[candidate] += highest - lowest


@inlined
def _add_welch_statistics(
    sums: Floats, n_branches: int, node: Floats, treated: int, control: int, gains: Floats
) -> None:
    _add_heterogeneity(sums, n_branches, node, treated, control, False, gains)


@inlined
def _add_f_statistics(sums: Floats, n_branches: int, node: Floats, treated: int, control: int, gains: Floats) -> None:
    _add_heterogeneity(sums, n_branches, node, treated, control, True, gains)


@inlined
def _add_heterogeneity(
    sums: Floats, n_branches: int, node: Floats, treated: int, control: int, pooled: bool, gains: Floats
) -> None:
    """The precision-weighted variance of the branches' uplifts, with one `pooled` residual variance or each its own."""
    t, c = np.uintp(treated), np.uintp(control)
    treated_prior = _VARIANCE_PRIOR_ROWS * _variance(node[0, t, WEIGHT], node[0, t, SUM], node[0, t, SQUARES])
    control_prior = _VARIANCE_PRIOR_ROWS * _variance(node[0, c, WEIGHT], node[0, c, SUM], node[0, c, SQUARES])
    residual_df = max(node[0, t, COUNT] + node[0, c, COUNT] - 2 * n_branches, 1.0)
    for candidate in range(len(gains)):
        precision = weighted = squared = residual = first_uplift = 0.0
        for index in range(n_branches):
            branch = np.uintp(candidate * n_branches + index)
            per_treated, per_control = 1 / sums[branch, t, WEIGHT], 1 / sums[branch, c, WEIGHT]
            treated_mean, control_mean = sums[branch, t, SUM] * per_treated, sums[branch, c, SUM] * per_control
            treated_residual = sums[branch, t, SQUARES] - sums[branch, t, SUM] * treated_mean
            control_residual = sums[branch, c, SQUARES] - sums[branch, c, SUM] * control_mean
            if pooled:
                inverse = 1 / (per_treated + per_control)
                residual += treated_residual + control_residual
            else:
                # Each arm's term is divided by its rows. Over a common denominator, that takes one division for three.
                treated_rows = sums[branch, t, WEIGHT] + _VARIANCE_PRIOR_ROWS
                control_rows = sums[branch, c, WEIGHT] + _VARIANCE_PRIOR_ROWS
                inverse = (treated_rows * control_rows) / (
                    SMALLEST_VARIANCE * treated_rows * control_rows
                    + (treated_residual + treated_prior) * per_treated * control_rows
                    + (control_residual + control_prior) * per_control * treated_rows
                )
            if index == 0:
                first_uplift = treated_mean - control_mean
            # Measured from the first branch, equal uplifts give exactly zero however precise they are.
            uplift = treated_mean - control_mean - first_uplift
            precision += inverse
            weighted += inverse * uplift
            squared += inverse * uplift * uplift
        statistic = (squared - weighted * weighted / precision) / (n_branches - 1)
        gains[candidate] += statistic / max(residual / residual_df, SMALLEST_VARIANCE) if pooled else statistic


@inner_kernel
def _variance(weight: float, total: float, squares: float) -> float:
    mean = total / weight
    return max(squares / weight - mean * mean, 0.0)


@inner_kernel
def _kl_term(p: float, q: float) -> float:
    return p * math.log2(p / max(q, _SMALLEST_PROBABILITY)) if p > 0 else 0.0


@inner_kernel
def _euclidean_term(p: float, q: float) -> float:
    return (p - q) ** 2


@inner_kernel
def _chi2_term(p: float, q: float) -> float:
    return (p - q) ** 2 / max(q, _SMALLEST_PROBABILITY)


@inner_kernel
def _entropy_term(share: float) -> float:
    return -share * math.log2(share) if share > 0 else 0.0


@inner_kernel
def _gini_term(share: float) -> float:
    return share * (1 - share)


@inner_kernel
def _smoothed(count: float, total: float, n_kinds: int, smoothing: float) -> float:
    denominator = total + smoothing * n_kinds
    return (count + smoothing) / denominator if denominator > 0 else 1 / n_kinds


@inlined
def _divergence_gains(
    term: Callable[[float, float], float],
    sums: Floats,
    n_branches: int,
    node: Floats,
    n_arms: int,
    smoothing: float,
    gains: Floats,
) -> None:
    keep_loops_plain()
    weight = 0.0
    for arm in range(n_arms):
        weight += node[0, arm, WEIGHT]
    _weighted_divergences(term, node, np.intp(1), n_arms, smoothing, gains[:1])
    before = gains[0]
    _weighted_divergences(term, sums, n_branches, n_arms, smoothing, gains)
    for candidate in range(len(gains)):
        gains[candidate] = (gains[candidate] - before) / weight


@inlined
def _weighted_divergences(
    term: Callable[[float, float], float],
    sums: Floats,
    n_branches: int | np.intp,
    n_arms: int,
    smoothing: float,
    out: Floats,
) -> None:
    """The sum over a candidate's branches of weight times D: each treatment against the control, and each other.

    One class stands for a 0/1 outcome, whose other class is implied.
    """
    keep_loops_plain()
    n_treatments, n_classes = n_arms - 1, sums.shape[1] // n_arms
    against_control, n_kinds = 1.0 if n_treatments == 1 else 0.5 / n_treatments, max(n_classes, 2)
    for candidate in range(len(out)):
        out[candidate] = 0.0
    for cell in range(sums.shape[1]):
        arm = cell % n_arms
        for other in range(n_arms if arm else 0):
            if other == arm:
                continue
            share = 0.5 / (n_treatments * n_treatments) if other else against_control
            own, rival = np.uintp(cell), np.uintp(cell - arm + other)
            for candidate in range(len(out)):
                for index in range(n_branches):
                    branch, weight = np.uintp(candidate * n_branches + index), 0.0
                    for each in range(n_arms):
                        weight += sums[branch, each, WEIGHT]
                    p = _smoothed(sums[branch, own, SUM], sums[branch, own, WEIGHT], n_kinds, smoothing)
                    q = _smoothed(sums[branch, rival, SUM], sums[branch, rival, WEIGHT], n_kinds, smoothing)
                    out[candidate] += share * weight * (term(p, q) + (term(1 - p, 1 - q) if n_classes == 1 else 0.0))


@inlined
def _normalizers(
    term: Callable[[float, float], float],
    impurity: Callable[[float], float],
    sums: Floats,
    n_branches: int,
    node: Floats,
    n_arms: int,
    smoothing: float,
    out: Floats,
) -> None:
    """The gain ratio's denominators. They grow with many branches, and with branches that separate the arms."""
    keep_loops_plain()
    for candidate in range(len(out)):
        out[candidate] = _normalizer(term, impurity, sums, candidate * n_branches, n_branches, node, n_arms, smoothing)


@inlined
def _normalizer(
    term: Callable[[float, float], float],
    impurity: Callable[[float], float],
    sums: Floats,
    first: int,
    n_branches: int,
    node: Floats,
    n_arms: int,
    smoothing: float,
) -> float:
    control = node[0, 0, WEIGHT]
    everyone = 0.0
    for arm in range(n_arms):
        everyone += node[0, arm, WEIGHT]
    total = 0.5
    for arm in range(n_arms):
        size = node[0, arm, WEIGHT]
        if size > 0:
            for branch in range(first, first + n_branches):
                total += size / everyone * impurity(sums[branch, arm, WEIGHT] / size)
    if control <= 0:
        return total
    # With one treatment, the pooled comparison and that treatment's own are the same, so the halves add up.
    for comparison in range(n_arms):
        low, high = (1, n_arms) if comparison == 0 else (comparison, comparison + 1)
        treated = 0.0
        for arm in range(low, high):
            treated += node[0, arm, WEIGHT]
        separation = 0.0
        for branch in range(first, first + n_branches):
            in_branch = 0.0
            for arm in range(low, high):
                in_branch += sums[branch, arm, WEIGHT]
            p = _smoothed(in_branch, treated, n_branches, smoothing)
            q = _smoothed(sums[branch, 0, WEIGHT], control, n_branches, smoothing)
            separation += term(p, q)
        share = treated / (treated + control)
        total += 0.5 * (impurity(share) + impurity(1 - share)) * separation
    return total
