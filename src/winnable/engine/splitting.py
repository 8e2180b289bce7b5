"""The best split of one feature, from its histogram.

Every binary split is a cut in some order of the bins: a number's own order with the missing values first or last, or
categories sorted by their uplift (Fisher, 1958). So there is one scan.
"""

import math
from typing import NamedTuple

import numpy as np

from winnable.arrays import Array, Floats, Integers
from winnable.engine.binning import MAX_BINS, MISSING_BIN
from winnable.engine.criteria import SMALLEST_VARIANCE, SplitParameters, criterion_of, gain_address
from winnable.engine.histogram import COUNT, SQUARES, SUM, WEIGHT, empty_histograms, sum_branches
from winnable.engine.intrinsics import call_at, keep_loops_plain, load, minus, pack, plus, store
from winnable.engine.jit import inlined, inner_kernel

NO_SPLIT = -np.inf
# This many rows are sorted to their sides at a time, while they are in the first-level cache.
STRAYS_AT_ONCE = 512

# A category with fewer rows than this is drawn to the middle of the order, where it can do least harm.
_PRIOR_ROWS = 10.0
# Rounding alone gives gains below this.
_SMALLEST_GAIN = 1e-12
# Among fewer cuts, a coarse grid and then a fine one would try nearly all of them anyway.
_FEWEST_CUTS_FOR_A_GRID = 16


class Splitter(NamedTuple):
    """One thread's criterion and working memory. It holds addresses, so it cannot go to another process."""

    gain: int
    normalizer: int  # 0 unless splits are chosen by the gain ratio
    is_divergence: bool
    order: Integers
    keys: Floats
    cumulative: Floats  # sums up to each position in the order
    candidates: Floats
    gains: Floats
    scores: Floats  # what chooses the split: the gain, or the gain ratio
    trial: Array | None  # the branch of each bin in a multiway split that may lose
    strays: Integers  # for `partition`
    branch_of_bin: Array  # the best split so far
    branch_sums: Floats

    @classmethod
    def of(cls, parameters: SplitParameters) -> "Splitter":
        criterion, n_cells = criterion_of(parameters), parameters.n_arms * parameters.n_classes
        gains = np.empty(MAX_BINS)
        normalizer = gain_address(criterion.normalizer) if parameters.gain_ratio and criterion.normalizer else 0
        return cls(
            gain=gain_address(criterion.gain),
            normalizer=normalizer,
            is_divergence=criterion.is_divergence,
            order=np.empty(MAX_BINS, dtype=np.uint8),
            keys=np.empty(MAX_BINS),
            cumulative=empty_histograms(MAX_BINS, n_cells),
            candidates=empty_histograms(2 * MAX_BINS, n_cells),
            gains=gains,
            scores=np.empty(MAX_BINS) if normalizer else gains,
            trial=np.empty(MAX_BINS, dtype=np.uint8) if parameters.multiway else None,
            strays=np.empty((2, STRAYS_AT_ONCE), dtype=np.intp),
            branch_of_bin=np.empty(MAX_BINS, dtype=np.uint8),
            branch_sums=empty_histograms(MAX_BINS + 1, n_cells),
        )


@inner_kernel
def split_feature(
    histogram: Floats, is_category: bool, node: Floats, parameters: SplitParameters, to_beat: float, splitter: Splitter
) -> tuple[float, float, float, int]:
    """The best split's (penalized score, gain, score, branches). The penalty is for categories that fit noise.

    If the first is above `to_beat`, the split is left in `splitter.branch_of_bin` and `splitter.branch_sums`.
    """
    keep_loops_plain()
    n_arms, n_treatments = parameters.n_arms, max(parameters.n_arms - 1, 1)
    order = splitter.order[: _list_occupied(histogram, n_arms, splitter.order)]
    best = (NO_SPLIT, 0.0, 0.0, 2)
    if len(order) < 2:
        return best
    if is_category and parameters.multiway:
        return _split_multiway(histogram, order, node, parameters, to_beat, splitter, splitter.trial)
    for attempt in range(parameters.n_classes * n_treatments if is_category else 1 + (order[0] == MISSING_BIN)):
        signal_share = 1.0
        if is_category:
            control = attempt // n_treatments * n_arms
            treated = control + min(attempt % n_treatments + 1, n_arms - 1)
            against = control if n_arms > 1 and parameters.needs_control else -1
            _list_occupied(histogram, n_arms, splitter.order)
            signal_share = order_categories(
                histogram, node, treated, against, parameters.penalize_categories, order, splitter.keys
            )
        elif attempt == 1:
            for position in range(len(order) - 1):
                order[position] = order[position + 1]
            order[-1] = MISSING_BIN
        cut, gain, score = _best_cut(histogram, order, node, parameters, parameters.exhaustive or is_category, splitter)
        penalized_score = score - (1 - signal_share) * abs(score)
        if cut >= 0 and penalized_score > best[0]:
            best = (penalized_score, gain, score, 2)
            if penalized_score > to_beat:
                _record_cut(
                    order, cut, is_category, n_arms, splitter.cumulative, splitter.branch_of_bin, splitter.branch_sums
                )
    return best


@inlined
def score_candidates(
    count: int, n_branches: int, node: Floats, parameters: SplitParameters, splitter: Splitter
) -> None:
    """Fill `splitter.gains` and `splitter.scores` for the first `count` splits in `splitter.candidates`."""
    sums, gains, scores = splitter.candidates, splitter.gains[:count], splitter.scores[:count]
    call_at(splitter.gain, (sums, np.intp(n_branches), node, parameters.n_arms, parameters.smoothing, gains))
    if splitter.normalizer:
        call_at(splitter.normalizer, (sums, np.intp(n_branches), node, parameters.n_arms, parameters.smoothing, scores))
        for candidate in range(count):
            scores[candidate] = gains[candidate] / scores[candidate]


@inlined
def has_positive_gain(
    penalized_score: float, gain: float, n_branches: int, node: Floats, n_arms: int, splitter: Splitter
) -> bool:
    """Whether to make the best split.

    Smoothing weighs more in a branch than in its parent, which can hide the divergence gain of even a perfect split.
    So it chooses among splits, but cannot veto one that gains on the raw rates.
    """
    if gain > _SMALLEST_GAIN or not splitter.is_divergence:
        return penalized_score > _SMALLEST_GAIN
    call_at(splitter.gain, (splitter.branch_sums, np.intp(n_branches), node, n_arms, 0.0, splitter.gains[:1]))
    return bool(splitter.gains[0] > _SMALLEST_GAIN)


@inner_kernel
def _list_occupied(histogram: Floats, n_arms: int, order: Integers) -> int:
    keep_loops_plain()
    # Marking the bins first keeps the reads of the histogram from waiting for the list's next position.
    for bin_ in range(len(histogram)):
        order[bin_] = histogram[bin_, 0, COUNT] > 0
    for arm in range(1, n_arms):
        for bin_ in range(len(histogram)):
            order[bin_] |= histogram[bin_, np.uintp(arm), COUNT] > 0
    count = np.uintp(0)
    for bin_ in range(len(histogram)):
        # Always writing is quicker than a branch that cannot be predicted.
        is_occupied, order[count] = order[bin_], bin_
        count += np.uintp(is_occupied)
    return int(np.intp(count))


@inner_kernel
def _best_cut(
    histogram: Floats, order: Integers, node: Floats, parameters: SplitParameters, exhaustive: bool, splitter: Splitter
) -> tuple[int, float, float]:
    """The last position in `order` that goes left, or -1 if no cut is allowed, with its gain and score."""
    keep_loops_plain()
    cumulative, candidates, scores = splitter.cumulative, splitter.candidates, splitter.scores
    n_cells, last = histogram.shape[1], len(order) - 1
    # Each addition waits for the last, so two cells take no longer than one.
    for cell in range(0, n_cells, 2):
        other = min(cell + 1, n_cells - 1)
        total = other_total = pack(0.0, 0.0, 0.0, 0.0)
        for position in range(len(order)):
            bin_ = order[position]
            total, other_total = (
                plus(total, load(histogram, bin_, cell)),
                plus(other_total, load(histogram, bin_, other)),
            )
            store(cumulative, position, cell, total)
            store(cumulative, position, other, other_total)

    low, high = _allowed_cuts(cumulative, last, parameters)
    best_cut, best_gain, best_score = -1, 0.0, NO_SPLIT
    step = 1 if exhaustive or high - low < _FEWEST_CUTS_FOR_A_GRID else int(math.sqrt((high - low) / 2))
    while low <= high:
        n_cuts = (high - low + step - 1) // step + 1
        for cell in range(n_cells):
            total = load(cumulative, last, cell)
            for index in range(n_cuts):
                left = load(cumulative, min(low + index * step, high), cell)
                store(candidates, 2 * index, cell, left)
                store(candidates, 2 * index + 1, cell, minus(total, left))
        score_candidates(n_cuts, 2, node, parameters, splitter)
        for index in range(n_cuts):
            if scores[index] > best_score:
                best_cut, best_gain, best_score = min(low + index * step, high), splitter.gains[index], scores[index]
        if step == 1:
            break
        low, high, step = max(low, best_cut - step + 1), min(high, best_cut + step - 1), 1
    return best_cut, best_gain, best_score


@inlined
def _allowed_cuts(cumulative: Floats, last: int, parameters: SplitParameters) -> tuple[int, int]:
    """The first and last cut that leave enough rows on both sides. Rows only add up, so each is found by bisection."""
    n_rows = 0.0
    for arm in range(parameters.n_arms):
        n_rows += cumulative[last, arm, COUNT]
    fewest_rows = max(float(parameters.min_rows_leaf), parameters.min_child_share * n_rows)
    return _first_cut(cumulative, last, np.bool_(False), fewest_rows, parameters), _first_cut(
        cumulative, last, np.bool_(True), fewest_rows, parameters
    ) - 1


@inner_kernel
def _first_cut(
    cumulative: Floats, last: int, is_right: np.bool_, fewest_rows: float, parameters: SplitParameters
) -> int:
    """The first cut whose left side is large enough or, with `is_right`, whose right side no longer is."""
    keep_loops_plain()
    low, high = 0, last
    while low < high:
        cut, rows, enough = (low + high) >> 1, 0.0, True
        for arm in range(parameters.n_arms):
            in_arm = cumulative[cut, arm, COUNT]
            in_arm = cumulative[last, arm, COUNT] - in_arm if is_right else in_arm
            rows += in_arm
            enough &= (in_arm >= parameters.min_rows_arm) | ((arm == 0) & (not parameters.needs_control))
        low, high = (low, cut) if (enough & (rows >= fewest_rows)) != is_right else (cut + 1, high)
    return low


@inner_kernel
def _record_cut(
    order: Integers, cut: int, is_category: bool, n_arms: int, cumulative: Floats, branch_of_bin: Array, sums: Floats
) -> None:
    """An unseen category or missing value joins the larger side. A number's threshold is in the middle of its gap."""
    keep_loops_plain()
    surplus = 0.0
    for cell in range(cumulative.shape[1]):
        left = load(cumulative, cut, cell)
        store(sums, 0, cell, left)
        store(sums, 1, cell, minus(load(cumulative, len(order) - 1, cell), left))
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
    histogram: Floats,
    order: Integers,
    node: Floats,
    parameters: SplitParameters,
    to_beat: float,
    splitter: Splitter,
    trial: Array | None,
) -> tuple[float, float, float, int]:
    if trial is None:
        # Numba then drops the rest, so a fit that has no multiway splits does not wait for them to compile.
        return NO_SPLIT, 0.0, 0.0, 0
    keep_loops_plain()
    sums, branch_of_bin = splitter.candidates, splitter.branch_of_bin
    n_branches = branch_by_category(histogram, order, parameters, sums, trial)
    if n_branches < 2:
        return NO_SPLIT, 0.0, 0.0, n_branches
    score_candidates(1, n_branches, node, parameters, splitter)
    gain, score = splitter.gains[0], splitter.scores[0]
    if score > to_beat:
        largest, most_rows = 0, 0.0
        for branch in range(n_branches):
            rows = 0.0
            for arm in range(parameters.n_arms):
                rows += sums[branch, arm, COUNT]
            if rows > most_rows:
                largest, most_rows = branch, rows
        for bin_ in range(MAX_BINS):
            branch_of_bin[bin_] = largest
        for position in range(len(order)):
            branch_of_bin[order[position]] = trial[order[position]]
        sum_branches(histogram, order, branch_of_bin, splitter.branch_sums[:n_branches])
    return score, gain, score, n_branches


@inner_kernel
def order_categories(
    histogram: Floats, node: Floats, treated: int, control: int, penalize: bool, order: Integers, keys: Floats
) -> float:
    """Sort the bins in `order` by one cell's mean minus another's. `control` is -1 where there is no other.

    Returns the share of a split's gain that is signal. Sorted noise also gives a good-looking split, so this is the
    share of the differences among the categories (Cochran's Q) that noise does not explain.
    """
    keep_loops_plain()
    variance, rows_per_weight = 0.0, node[0, treated, COUNT] / node[0, treated, WEIGHT]
    for cell in (treated, control):
        if cell >= 0:
            residual = node[0, cell, SQUARES] - node[0, cell, SUM] * node[0, cell, SUM] / node[0, cell, WEIGHT]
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
        heterogeneity += difference * difference / noise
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
    keep_loops_plain()
    bin_ = order[position]
    while position > 0 and keys[position - 1] > key:
        order[position], keys[position] = order[position - 1], keys[position - 1]
        position -= 1
    order[position], keys[position] = bin_, key


@inner_kernel
def is_large_enough(sums: Floats, group: int | np.intp, n_leaves: float, parameters: SplitParameters) -> bool:
    """Whether a group has the rows for `n_leaves` leaves, in all and in each arm."""
    keep_loops_plain()
    rows, enough = 0.0, True
    for arm in range(parameters.n_arms):
        rows += sums[group, arm, COUNT]
        enough &= (sums[group, arm, COUNT] >= n_leaves * parameters.min_rows_arm) | (
            (arm == 0) & (not parameters.needs_control)
        )
    return enough & (rows >= n_leaves * parameters.min_rows_leaf)


@inner_kernel
def branch_by_category(
    histogram: Floats, order: Integers, parameters: SplitParameters, sums: Floats, branch_of_bin: Array
) -> int:
    """A branch for each category in `order` that can fill a leaf. The others share one, or join the last.

    Fills the branches' `sums`, and returns how many there are.
    """
    keep_loops_plain()
    n_large = 0
    for position in range(len(order)):
        n_large += is_large_enough(histogram, np.intp(order[position]), 1.0, parameters)
    for shared in (n_large, max(n_large - 1, 0)):
        branch = 0
        for position in range(len(order)):
            is_large = is_large_enough(histogram, np.intp(order[position]), 1.0, parameters)
            branch_of_bin[order[position]] = branch if is_large else shared
            branch += is_large
        sum_branches(histogram, order, branch_of_bin, sums[: shared + 1])
        if is_large_enough(sums, shared, 1.0, parameters):
            break
    return shared + 1
