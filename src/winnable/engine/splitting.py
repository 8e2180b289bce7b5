"""The best split of one feature, from its histogram.

Every binary split is a cut in some order of the bins: a number's own order with the blank first or last, or
categories sorted by their uplift. So there is one scan.
"""

import math
from typing import NamedTuple

import numpy as np

from winnable.arrays import Array, Floats, Integers
from winnable.engine.binning import MAX_BINS, MISSING_BIN
from winnable.engine.criteria import GAIN, SCORE, SMALLEST_VARIANCE, SplitParameters, score_splits
from winnable.engine.histogram import COUNT, SQUARES, SUM, WEIGHT, sum_branches
from winnable.engine.jit import inner_kernel

NO_SPLIT = -np.inf

# A category with fewer rows than this is drawn to the middle of the order, where it can do least harm.
_PRIOR_ROWS = 10.0


class Scratch(NamedTuple):
    """Memory that one thread's searches reuse."""

    order: Integers
    keys: Floats
    running: Floats  # sums up to each position in the order
    candidates: Floats
    scores: Floats
    trial: Array  # branch of each bin, for a multiway split that may lose
    branch_of_bin: Array  # the best split so far
    branch_sums: Floats

    @classmethod
    def allocate(cls, n_cells: int) -> "Scratch":
        return cls(
            order=np.empty(MAX_BINS, dtype=np.uint8),
            keys=np.empty(MAX_BINS),
            running=np.empty((MAX_BINS, n_cells, 4)),
            candidates=np.empty((2 * MAX_BINS, n_cells, 4)),
            scores=np.empty((MAX_BINS, 2)),
            trial=np.empty(MAX_BINS, dtype=np.uint8),
            branch_of_bin=np.empty(MAX_BINS, dtype=np.uint8),
            branch_sums=np.empty((MAX_BINS + 1, n_cells, 4)),
        )


@inner_kernel
def split_feature(
    histogram: Floats, is_category: bool, node: Floats, parameters: SplitParameters, to_beat: float, scratch: Scratch
) -> tuple[float, float, float, int]:
    """The best split's (penalized score, gain, score, branches). The penalty is for categories that fit noise.

    If the first is above `to_beat`, the split is left in `scratch.branch_of_bin` and `scratch.branch_sums`.
    """
    order = scratch.order[: _list_occupied(histogram, parameters.n_arms, scratch.order)]
    best = (NO_SPLIT, 0.0, 0.0, 2)
    if len(order) < 2:
        return best
    if is_category and parameters.multiway:
        return _split_multiway(histogram, order, node, parameters, to_beat, scratch)
    compares_arms = parameters.n_arms > 1 and parameters.needs_control
    n_orders = parameters.n_classes * max(parameters.n_arms - 1, 1) if is_category else 1 + (order[0] == MISSING_BIN)
    for attempt in range(n_orders):
        signal_share = 1.0
        if is_category:
            class_, treatment = divmod(attempt, max(parameters.n_arms - 1, 1))
            control = class_ * parameters.n_arms
            treated = control + min(treatment + 1, parameters.n_arms - 1)
            _list_occupied(histogram, parameters.n_arms, scratch.order)
            penalize = parameters.penalize_categories
            signal_share = order_categories(
                histogram, node, treated, control if compares_arms else -1, penalize, order, scratch.keys
            )
        elif attempt == 1:
            for position in range(1, len(order)):
                order[position - 1] = order[position]
            order[-1] = MISSING_BIN
        cut, gain, score = _best_cut(histogram, order, node, parameters, parameters.exhaustive or is_category, scratch)
        penalized_score = score - (1 - signal_share) * abs(score)
        if cut >= 0 and penalized_score > best[0]:
            best = (penalized_score, gain, score, 2)
            if best[0] > to_beat:
                _record_cut(order, cut, is_category, parameters.n_arms, scratch)
    return best


@inner_kernel
def _list_occupied(histogram: Floats, n_arms: int, order: Integers) -> int:
    count = 0
    for bin_ in range(len(histogram)):
        rows = 0.0
        for arm in range(n_arms):
            rows += histogram[bin_, arm, COUNT]
        if rows > 0:
            order[count] = bin_
            count += 1
    return count


@inner_kernel
def _best_cut(
    histogram: Floats, order: Integers, node: Floats, parameters: SplitParameters, exhaustive: bool, scratch: Scratch
) -> tuple[int, float, float]:
    """The last position in `order` that goes left, or -1 if no cut is allowed, with its gain and score."""
    running, candidates, scores = scratch.running, scratch.candidates, scratch.scores
    n_cells, last = histogram.shape[1], len(order) - 1
    for cell in range(n_cells):
        count = weight = total = squares = 0.0
        for position in range(len(order)):
            bin_ = order[position]
            running[position, cell, 0] = count = count + histogram[bin_, cell, 0]
            running[position, cell, 1] = weight = weight + histogram[bin_, cell, 1]
            running[position, cell, 2] = total = total + histogram[bin_, cell, 2]
            running[position, cell, 3] = squares = squares + histogram[bin_, cell, 3]

    low, high = _allowed_cuts(running, last, parameters)
    best_cut, best_gain, best_score = -1, 0.0, NO_SPLIT
    step = 1 if exhaustive or high - low < 16 else int(math.sqrt((high - low) / 2))
    while low <= high:
        n_cuts = (high - low + step - 1) // step + 1
        for index in range(n_cuts):
            cut = np.uintp(min(low + index * step, high))
            for cell in range(n_cells):
                for moment in range(4):
                    candidates[2 * index, cell, moment] = running[cut, cell, moment]
                    candidates[2 * index + 1, cell, moment] = running[last, cell, moment] - running[cut, cell, moment]
        score_splits(candidates, int(np.intp(2)), node, parameters, scores[:n_cuts])
        for index in range(n_cuts):
            if scores[index, SCORE] > best_score:
                best_cut, best_gain, best_score = (
                    min(low + index * step, high),
                    scores[index, GAIN],
                    scores[index, SCORE],
                )
        if step == 1:
            break
        low, high, step = max(low, best_cut - step + 1), min(high, best_cut + step - 1), 1
    return best_cut, best_gain, best_score


@inner_kernel
def _allowed_cuts(running: Floats, last: int, parameters: SplitParameters) -> tuple[int, int]:
    """The first and last cut that leave enough rows on both sides."""
    n_rows = 0.0
    for arm in range(parameters.n_arms):
        n_rows += running[last, arm, COUNT]
    fewest_rows = max(float(parameters.min_rows_leaf), parameters.min_child_share * n_rows)
    low, high = 0, last - 1
    while low <= high and not is_large_enough(running, low, fewest_rows, float(parameters.min_rows_arm), parameters):
        low += 1
    while low <= high:
        rows, enough = 0.0, True
        for arm in range(0 if parameters.needs_control else 1, parameters.n_arms):
            in_arm = running[last, arm, COUNT] - running[high, arm, COUNT]
            rows += in_arm
            enough &= in_arm >= parameters.min_rows_arm
        if enough and rows >= fewest_rows:
            break
        high -= 1
    return low, high


@inner_kernel
def _record_cut(order: Integers, cut: int, is_category: bool, n_arms: int, scratch: Scratch) -> None:
    """A category or a blank that the node never saw joins the larger side. A number's threshold is mid-gap."""
    running, branch_of_bin, sums, last = scratch.running, scratch.branch_of_bin, scratch.branch_sums, len(order) - 1
    surplus = 0.0
    for cell in range(running.shape[1]):
        for moment in range(4):
            sums[0, cell, moment] = running[cut, cell, moment]
            sums[1, cell, moment] = running[last, cell, moment] - running[cut, cell, moment]
        if cell < n_arms:
            surplus += sums[1, cell, COUNT] - sums[0, cell, COUNT]
    below, above = np.intp(order[cut]), np.intp(order[cut + 1])
    threshold = MISSING_BIN if below == MISSING_BIN else MAX_BINS if above == MISSING_BIN else (below + above - 1) // 2
    for bin_ in range(MAX_BINS):
        branch_of_bin[bin_] = surplus > 0 if is_category or bin_ == MISSING_BIN else bin_ > threshold
    for position in range(len(order)):
        branch_of_bin[order[position]] = position > cut


@inner_kernel
def _split_multiway(
    histogram: Floats, order: Integers, node: Floats, parameters: SplitParameters, to_beat: float, scratch: Scratch
) -> tuple[float, float, float, int]:
    sums, scores = scratch.candidates, scratch.scores
    n_branches = branch_by_category(histogram, order, parameters, sums, scratch.trial)
    if n_branches < 2:
        return NO_SPLIT, 0.0, 0.0, n_branches
    score_splits(sums, n_branches, node, parameters, scores[:1])
    if scores[0, SCORE] > to_beat:
        largest, most_rows = 0, 0.0
        for branch in range(n_branches):
            rows = 0.0
            for arm in range(parameters.n_arms):
                rows += sums[branch, arm, COUNT]
            if rows > most_rows:
                largest, most_rows = branch, rows
        for bin_ in range(MAX_BINS):
            scratch.branch_of_bin[bin_] = largest
        for bin_ in order:
            scratch.branch_of_bin[bin_] = scratch.trial[bin_]
        sum_branches(histogram, order, scratch.branch_of_bin, scratch.branch_sums[:n_branches])
    return scores[0, SCORE], scores[0, GAIN], scores[0, SCORE], n_branches


@inner_kernel
def order_categories(
    histogram: Floats, node: Floats, treated: int, control: int, penalize: bool, order: Integers, keys: Floats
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
        key = difference / (1 + _PRIOR_ROWS * noise / rows_per_weight) if penalize else difference
        # The order must not reverse when the arms are swapped, or ties would fall differently.
        if orientation == 0 and key != 0:
            orientation = 1.0 if key < 0 else -1.0
        _insert(order, keys, position, key * orientation)
    if not penalize or n_informative <= 2:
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
def is_large_enough(
    sums: Floats, group: int | np.intp, fewest_rows: float, fewest_in_arm: float, parameters: SplitParameters
) -> bool:
    rows, enough = 0.0, True
    for arm in range(parameters.n_arms):
        rows += sums[group, arm, COUNT]
        enough &= sums[group, arm, COUNT] >= fewest_in_arm or (arm == 0 and not parameters.needs_control)
    return enough and rows >= fewest_rows


@inner_kernel
def branch_by_category(
    histogram: Floats, order: Integers, parameters: SplitParameters, sums: Floats, branch_of_bin: Array
) -> int:
    """A branch for each category in `order` that can fill a leaf. The others share one, or join the last.

    Fills the branches' `sums`, and returns how many there are.
    """
    fewest_rows, fewest_in_arm = float(parameters.min_rows_leaf), float(parameters.min_rows_arm)
    n_branches = 0
    for bin_ in order:
        if is_large_enough(histogram, np.intp(bin_), fewest_rows, fewest_in_arm, parameters):
            branch_of_bin[bin_] = n_branches
            n_branches += 1
    for shared in (n_branches, max(n_branches - 1, 0)):
        for bin_ in order:
            if not is_large_enough(histogram, np.intp(bin_), fewest_rows, fewest_in_arm, parameters):
                branch_of_bin[bin_] = shared
        sum_branches(histogram, order, branch_of_bin, sums[: shared + 1])
        if is_large_enough(sums, shared, fewest_rows, fewest_in_arm, parameters):
            break
    return shared + 1
