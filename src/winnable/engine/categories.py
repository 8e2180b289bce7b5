"""Orders of categories, along which a subset split is a threshold, and groups of them for a multiway split."""

import numpy as np

from winnable.arrays import Array, Floats, Integers
from winnable.engine.criteria import SMALLEST_VARIANCE
from winnable.engine.histogram import COUNT, SQUARES, SUM, WEIGHT, sum_branches
from winnable.engine.jit import inner_kernel
from winnable.engine.rules import Rules

# A category with fewer rows than this is drawn to the middle of the order, where it can do least harm.
_PRIOR_ROWS = 10.0


@inner_kernel
def order_categories(
    histogram: Floats, node: Floats, treated: int, control: int, wary: bool, order: Integers, keys: Floats
) -> float:
    """Sort the bins in `order` by one cell's mean minus another's. `control` is -1 where there is no other.

    Returns the share of a split's gain to believe. Sorted noise also gives a good-looking split, so this is the
    share of the differences among the categories (Cochran's Q) that noise does not explain.
    """
    variance, rows_per_weight = 0.0, node[0, treated, COUNT] / node[0, treated, WEIGHT]
    for cell in (treated, control):
        if cell >= 0:
            residual = node[0, cell, SQUARES] - node[0, cell, SUM] ** 2 / node[0, cell, WEIGHT]
            variance += residual / (node[0, treated, COUNT] + (node[0, control, COUNT] if control >= 0 else 0.0))
    if control >= 0:
        rows_per_weight = 1.0
    heterogeneity, n_informative, orientation = 0.0, 0, 0.0
    for position in range(len(order)):
        bin_, difference, noise = order[position], 0.0, 0.0
        for cell in (treated, control):
            if cell >= 0 and histogram[bin_, cell, COUNT] > 0:
                shift = (
                    histogram[bin_, cell, SUM] / histogram[bin_, cell, WEIGHT]
                    - node[0, cell, SUM] / node[0, cell, WEIGHT]
                )
                difference += shift if cell == treated else -shift
                noise += 1 / histogram[bin_, cell, WEIGHT]
            elif cell >= 0:
                noise = np.inf
        heterogeneity += difference**2 / noise
        n_informative += noise < np.inf
        key = difference / (1 + _PRIOR_ROWS * noise / rows_per_weight) if wary else difference
        # The order must not reverse when the arms are swapped, or ties would fall differently.
        if orientation == 0 and key != 0:
            orientation = 1.0 if key < 0 else -1.0
        _insert(order, keys, position, key * orientation)
    if not wary or n_informative <= 2:
        return 1.0
    return max(1 - (n_informative - 2) * max(variance, SMALLEST_VARIANCE) / heterogeneity, 0.0)


@inner_kernel
def _insert(order: Integers, keys: Floats, position: int, key: float) -> None:
    bin_ = order[position]
    while position > 0 and keys[position - 1] > key:
        order[position], keys[position] = order[position - 1], keys[position - 1]
        position -= 1
    order[position], keys[position] = bin_, key


@inner_kernel
def is_large_enough(sums: Floats, group: int | np.intp, fewest_rows: float, fewest_in_arm: float, rules: Rules) -> bool:
    rows, enough = 0.0, True
    for arm in range(rules.n_arms):
        rows += sums[group, arm, COUNT]
        enough &= sums[group, arm, COUNT] >= fewest_in_arm or (arm == 0 and not rules.needs_control)
    return enough and rows >= fewest_rows


@inner_kernel
def branch_by_category(histogram: Floats, order: Integers, rules: Rules, sums: Floats, branch_of_bin: Array) -> int:
    """A branch for each category in `order` that can fill a leaf. The others share one, or join the last.

    Fills the branches' `sums`, and returns how many there are.
    """
    fewest_rows, fewest_in_arm = float(rules.min_rows_leaf), float(rules.min_rows_arm)
    n_branches = 0
    for bin_ in order:
        if is_large_enough(histogram, np.intp(bin_), fewest_rows, fewest_in_arm, rules):
            branch_of_bin[bin_] = n_branches
            n_branches += 1
    for shared in (n_branches, max(n_branches - 1, 0)):
        for bin_ in order:
            if not is_large_enough(histogram, np.intp(bin_), fewest_rows, fewest_in_arm, rules):
                branch_of_bin[bin_] = shared
        sum_branches(histogram, order, branch_of_bin, sums[: shared + 1])
        if is_large_enough(sums, shared, fewest_rows, fewest_in_arm, rules):
            break
    return shared + 1
