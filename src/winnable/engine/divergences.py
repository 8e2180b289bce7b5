"""Rzepakowski and Jaroszewicz's criteria: how far apart a split moves the arms' distributions of classes.

`sums` has the shape (groups, cells, 4), and each function reads the groups that it is pointed to.
"""

import math

import numpy as np

from winnable.arrays import Floats
from winnable.engine.histogram import SUM, WEIGHT
from winnable.engine.jit import inner_kernel
from winnable.engine.split_parameters import EUCLIDEAN, KL, Rules

# Without smoothing a class can be absent from an arm. This keeps the divergence finite, and still the largest.
_SMALLEST_CHANCE = 1e-9


@inner_kernel
def _term(criterion: int, p: float, q: float) -> float:
    if criterion == EUCLIDEAN:
        return (p - q) ** 2
    if criterion == KL:
        return p * math.log2(p / max(q, _SMALLEST_CHANCE)) if p > 0 else 0.0
    return (p - q) ** 2 / max(q, _SMALLEST_CHANCE)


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
def weighted_divergence(sums: Floats, group: int | np.intp, rules: Rules, smoothing: float) -> float:
    """A group's weight times D: each treatment against the control and, with several, against each other."""
    n_arms, n_treatments = rules.n_arms, rules.n_arms - 1
    against_control = 1.0 if n_treatments == 1 else 0.5 / n_treatments
    against_treatment = 0.5 / n_treatments**2
    n_classes = max(rules.n_classes, 2)
    total, weight = 0.0, sums[group, 0, WEIGHT]
    for arm in range(1, n_arms):
        weight += sums[group, arm, WEIGHT]
        for other in range(n_arms):
            if other == arm:
                continue
            between = 0.0
            for first in range(0, rules.n_classes * n_arms, n_arms):
                p = _smoothed(sums[group, first + arm, SUM], sums[group, arm, WEIGHT], n_classes, smoothing)
                q = _smoothed(sums[group, first + other, SUM], sums[group, other, WEIGHT], n_classes, smoothing)
                between += _term(rules.criterion, p, q)
                if rules.n_classes == 1:
                    between += _term(rules.criterion, 1 - p, 1 - q)
            total += between * (against_control if other == 0 else against_treatment)
    return weight * total


@inner_kernel
def normalizer(sums: Floats, first: int, n_branches: int, node: Floats, rules: Rules) -> float:
    """The gain ratio's denominator. It grows with many branches, and with branches that separate the arms."""
    criterion, control = rules.criterion, node[0, 0, WEIGHT]
    everyone = 0.0
    for arm in range(rules.n_arms):
        everyone += node[0, arm, WEIGHT]
    total = 0.5
    for arm in range(rules.n_arms):
        size = node[0, arm, WEIGHT]
        if size > 0:
            for branch in range(first, first + n_branches):
                total += size / everyone * _impurity_term(criterion, sums[branch, arm, WEIGHT] / size)
    if control <= 0:
        return total
    # With one treatment, the pooled comparison and that treatment's own are the same, so the halves add up.
    for comparison in range(rules.n_arms):
        low, high = (1, rules.n_arms) if comparison == 0 else (comparison, comparison + 1)
        treated = 0.0
        for arm in range(low, high):
            treated += node[0, arm, WEIGHT]
        separation = 0.0
        for branch in range(first, first + n_branches):
            in_branch = 0.0
            for arm in range(low, high):
                in_branch += sums[branch, arm, WEIGHT]
            p = _smoothed(in_branch, treated, n_branches, rules.smoothing)
            q = _smoothed(sums[branch, 0, WEIGHT], control, n_branches, rules.smoothing)
            separation += _term(criterion, p, q)
        share = treated / (treated + control)
        total += 0.5 * (_impurity_term(criterion, share) + _impurity_term(criterion, 1 - share)) * separation
    return total
