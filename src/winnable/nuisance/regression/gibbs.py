"""The Gibbs sampler of a sum of products.

A move takes one factor out of a term, and draws its successor from every function of a few features at once, with the
coefficient integrated out. One histogram for each feature is all that this needs. Everything is in units in which
the noise has variance 1, and so has the estimate of a constant effect.
"""

import math
from typing import NamedTuple

import numpy as np

from winnable.arrays import Array, Booleans, Floats, Integers
from winnable.engine.intrinsics import keep_loops_plain, load, pack, plus, store
from winnable.engine.jit import in_place_kernel, inner_kernel
from winnable.threads import stop_if_abandoned

EMPTY = -1
_FACTORS = 3
# A coefficient's prior variance, and each one's pseudo-count. Most effects are near the limit of what can be seen.
_SIZES = 4.0 ** np.arange(1, 12)
_PRIOR_SIZES = np.array([0.6, 0.8, 0.7, 0.45, 0.25, 0.1, 0.05, 0.02, 0.01, 0.01, 0.01])
# Pseudo-counts of terms with 0 to 3 factors.
_PRIOR_ORDERS = np.array([2.0, 1.6, 0.7, 0.15])
# Pseudo-counts of features in use, shared among all of them, and of lines, curves and steps.
_PRIOR_FEATURES = 5.0
_PRIOR_KINDS = np.array([1.3, 0.7, 1.3])
_N_LINES = 2

# A chain ends after this many sweeps over its terms, or after visiting this many rows, but not before this many moves.
_SWEEPS, _ROW_VISITS, _FEWEST_MOVES = 48, 16_000_000, 300
# A move costs about as much as this many rows, besides its pass over the real ones.
_MOVE_OVERHEAD_ROWS = 6_000
_BURN_IN = 0.3
# A move tries one feature from each lane. With their number fixed, the pass over the rows is three times as fast.
_LANES = 8
_MULTIPLIERS_A_MOVE = 7
_FEWEST_TERMS, _MOST_TERMS = 5, 40
# In squared standard errors: by how much a pair must beat the best of the noise to be one of a chain's first terms.
_PAIR_MARGIN = 2.0
_MOST_FIRST_PAIRS = 3


class Dictionary(NamedTuple):
    """Every feature's bins, merged into fewer codes, and its smooth functions of them."""

    code_of_bin: Array  # (features, MAX_BINS)
    n_codes: Integers
    is_category: Booleans
    curves: Floats  # (features, codes, functions), with the lines first


class Terms(NamedTuple):
    """Each term is coefficient * (the product of its factors - mean). Empty factors come last, and are 1 throughout."""

    feature: Integers  # (terms, factors), as positions in the dictionary
    values: Floats  # (terms, factors, codes)
    function: Integers  # (terms, factors): a position among the curves, or beyond them for a step or a category
    coefficient: Floats
    mean: Floats
    multiplier: Integers
    size: Floats

    @classmethod
    def empty(cls, n_terms: int, n_codes: int) -> "Terms":
        feature, function = np.full((2, n_terms, _FACTORS), EMPTY)
        coefficient, mean, size = np.zeros((3, n_terms))
        values = np.ones((n_terms, _FACTORS, n_codes))
        return cls(feature, values, function, coefficient, mean, np.zeros(n_terms, dtype=np.int64), size + _SIZES[2])

    @classmethod
    def joined(cls, parts: list["Terms"]) -> "Terms":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, terms: Array) -> "Terms":
        return Terms._make(field[terms] for field in self)

    @property
    def order(self) -> Integers:
        return np.asarray(np.sum(self.feature != EMPTY, axis=1))

    def total(self, codes: Array, output: Integers, n_outputs: int) -> Floats:
        """As (outputs, rows), with each term added to its `output`."""
        totals = np.zeros((n_outputs, codes.shape[1]))
        _add_terms(codes, self.feature, self.values, self.coefficient, self.mean, output, totals)
        return totals


class ChainData(NamedTuple):
    codes: Array  # (features, rows)
    multipliers: Floats  # (multipliers, rows), each with squares that sum to 1
    target: Floats
    feature_prior: float  # of any one feature
    multiplier_priors: Floats  # the pseudo-count of terms with each
    smallest_share: float  # of the information, that a term must cover


class Chain:
    def __init__(self, dictionary: Dictionary, data: ChainData, seed: int) -> None:
        self._dictionary, self._data, self._rng = dictionary, data, np.random.default_rng(seed)
        n_features, most_codes, n_curves = dictionary.curves.shape
        self._terms, self._residual = Terms.empty(_FEWEST_TERMS, most_codes), data.target.copy()
        # A cell that straddles two cache lines would slow the pass by a fifth.
        room = np.empty((most_codes * _LANES + 1) * 4)
        sums = room[-room.ctypes.data % 32 // 8 :][: len(room) - 4].reshape(1, -1, 4)
        weights = np.empty((2, _LANES * (n_curves + 2 * most_codes) + len(data.multipliers) + 1))
        self._memory = sums, weights, np.empty((3, max(n_features, n_curves, len(data.multipliers), _FACTORS + 1)))

    def run(self, scores: Floats, pair_scores: Floats) -> list[Terms]:
        """The terms in use after each sweep that follows the burn-in. The scores say where to look first."""
        n_multipliers, n_rows = self._data.multipliers.shape
        effort = min(n_multipliers, 4) ** 0.5
        n_moves = max(_ROW_VISITS / (n_rows + _MOVE_OVERHEAD_ROWS), _FEWEST_MOVES)
        self._start_from(pair_scores)
        promise, usage, done, draws = np.clip(scores, 1.0, 15.0) ** 2, np.zeros(len(scores)), 0.0, []
        while done < 1:
            stop_if_abandoned()
            if burning_in := done < _BURN_IN:
                self._make_room()
                used = self._terms.feature
                usage += np.bincount(used[used != EMPTY], minlength=len(usage))
                lanes = _Lanes.of(1 / len(usage) + promise / promise.sum() + usage / max(usage.sum(), 1.0))
            done += max(self._sweep(lanes) / n_moves, 1 / (effort * _SWEEPS))
            in_use = self._terms.feature[:, 0] != EMPTY
            self._redraw_sizes(in_use)
            if not burning_in:
                draws.append(self._terms.take(in_use))
        return draws

    def _start_from(self, pair_scores: Floats) -> None:
        """A chain adds one factor at a time, so it would seldom come upon a product whose factors do nothing alone."""
        threshold = 2 * math.log(max(int(np.count_nonzero(pair_scores)), 1)) + _PAIR_MARGIN
        beyond = np.flatnonzero(pair_scores > threshold)
        for term, position in enumerate(beyond[np.argsort(-pair_scores.flat[beyond])][:_MOST_FIRST_PAIRS]):
            pair = list(divmod(position, len(pair_scores)))
            self._terms.feature[term, :2], self._terms.function[term, :2] = pair, 1
            self._terms.values[term, :2] = self._dictionary.curves[pair, :, 1]

    def _make_room(self) -> None:
        """Keep a few terms spare, so that moves are spent mostly on those in use."""
        in_use = self._terms.take(self._terms.order > 0)
        n_terms = int(min(max(1.25 * len(in_use.size) + 2.5, _FEWEST_TERMS), _MOST_TERMS))
        self._terms = Terms.joined([in_use, Terms.empty(n_terms - len(in_use.size), in_use.values.shape[2])])

    def _sweep(self, lanes: "_Lanes") -> int:
        """Redraw every term, and return about how many moves that took."""
        rng, terms, data = self._rng, self._terms, self._data
        n_terms, _, n_codes = terms.values.shape
        # Only a term's last factor can be dropped, so they change places.
        shuffle = np.arange(n_terms)[:, None], np.argsort(rng.random((n_terms, _FACTORS)) + (terms.feature == EMPTY))
        for field in (terms.feature, terms.values, terms.function):
            field[:] = field[shuffle]
        chance = np.minimum(_MULTIPLIERS_A_MOVE * data.multiplier_priors / data.multiplier_priors.sum(), 1.0)
        uniform = rng.random((n_terms, _FACTORS + 2 + len(chance)))
        draws = lanes.draw(rng, (n_terms, _FACTORS)), uniform, rng.normal(size=(n_terms, _FACTORS + 1, n_codes))
        priors = data.feature_prior, data.multiplier_priors, data.smallest_share, _PRIOR_ORDERS, _PRIOR_KINDS
        _redraw_terms(
            *(*self._dictionary[1:], data.codes, data.multipliers, self._residual, *priors, *terms),
            *(lanes.lane, lanes.chance, chance, *draws, *self._memory),
        )
        return int(np.minimum(terms.order + 1, _FACTORS).sum())

    def _redraw_sizes(self, in_use: Booleans) -> None:
        terms = self._terms
        own = in_use[:, None] & (terms.size[:, None] == _SIZES)
        deviance = in_use[:, None] * (terms.coefficient[:, None] ** 2 / _SIZES + np.log(_SIZES))
        log_posterior = np.log(_PRIOR_SIZES + own.sum(axis=0) - own) - deviance / 2
        terms.size[:] = _SIZES[np.argmax(log_posterior + self._rng.gumbel(size=own.shape), axis=1)]


class _Lanes(NamedTuple):
    """Which features a move tries. Its draw corrects for their chances, so those change only how fast a chain mixes."""

    lane: Integers  # by feature
    chance: Floats  # of being the one that is tried in its lane
    by_lane: Integers  # the features, one lane after another

    @classmethod
    def of(cls, wish: Floats) -> "_Lanes":
        lane = np.argsort(np.argsort(-wish, kind="stable")) % _LANES
        return cls(lane, wish / np.bincount(lane, wish)[lane], np.argsort(lane, kind="stable"))

    def draw(self, rng: np.random.Generator, shape: tuple[int, int]) -> Integers:
        """A feature for each lane. Lanes that have none get the last feature, and are passed over."""
        ends = np.cumsum(self.chance[self.by_lane])[:-1]
        return self.by_lane[np.searchsorted(ends, np.arange(_LANES) + rng.random((*shape, _LANES)))]


@in_place_kernel
def _add_terms(
    codes: Array, feature: Integers, values: Floats, coefficient: Floats, mean: Floats, output: Integers, totals: Floats
) -> None:
    keep_loops_plain()
    for term in range(len(output)):
        # An empty factor reads the last feature's codes, and is 1 at all of them.
        a, b, c = codes[feature[term, 0]], codes[feature[term, 1]], codes[feature[term, 2]]
        own, out, scale, shift = values[term], totals[output[term]], coefficient[term], mean[term]
        for row in range(np.uint64(len(out))):
            out[row] += scale * (own[0, a[row]] * own[1, b[row]] * own[2, c[row]] - shift)


# The fields of the named tuples come one by one, which halves the time to compile.
@in_place_kernel
def _redraw_terms(
    n_codes: Integers,
    is_category: Booleans,
    curves: Floats,
    codes: Array,
    multipliers: Floats,
    residual: Floats,
    feature_prior: float,
    multiplier_priors: Floats,
    smallest_share: float,
    prior_orders: Floats,
    prior_kinds: Floats,
    feature: Integers,
    values: Floats,
    function: Integers,
    coefficient: Floats,
    mean: Floats,
    multiplier: Integers,
    size: Floats,
    lane_of: Integers,
    feature_chance: Floats,
    multiplier_chance: Floats,
    tried: Integers,
    uniform: Floats,
    normal: Floats,
    sums: Floats,
    weights: Floats,
    scratch: Floats,
) -> None:
    """Each term goes back into the residual, gets new factors, multiplier and coefficient, and is taken out again."""
    keep_loops_plain()
    (_, most_codes, n_curves), n_multipliers = curves.shape, len(multipliers)
    n_functions = n_curves + 2 * most_codes
    for term in range(len(size)):
        own, table, counts = feature[term], values[term], scratch[0]
        for index in range(n_multipliers):
            counts[index] = multiplier_priors[index]
        for other in range(len(size)):
            counts[multiplier[other]] += (other != term) & (feature[other, 0] != EMPTY)
        if own[0] == EMPTY:
            for index in range(n_multipliers):
                weights[0, index], weights[1, index] = counts[index], 0.0
            multiplier[term] = _draw(weights, n_multipliers, uniform[term, _FACTORS])
        z = multipliers[multiplier[term]]
        _take_out(codes, own, table, -coefficient[term], mean[term], z, residual)

        square = cross = total = whole_total = 0.0
        for place in range(_FACTORS):
            if place and own[place - 1] == EMPTY:
                break
            features = tried[term, place]
            if own[place] != EMPTY:
                features[lane_of[own[place]]] = own[place]
            second, third = (place + 1) % _FACTORS, (place + 2) % _FACTORS
            b, c = codes[own[second]], codes[own[third]]
            whole_total = _histograms(codes, features, b, table[second], c, table[third], z, residual, sums)

            own[place] = EMPTY
            line, curve, step = _prior_odds(feature, function, n_curves, term, prior_orders, prior_kinds, scratch)
            for choice in range(_LANES * n_functions + 1):
                weights[0, choice] = 0.0
            for lane in range(_LANES):
                at = features[lane]
                if (lane_of[at] == lane) & (at != own[second]) & (at != own[third]):
                    odds = (scratch[1, at] + _PRIOR_FEATURES * feature_prior) / feature_chance[at]
                    priors, context = (odds * line, odds * curve, odds * step), (whole_total, size[term])
                    _weigh_feature(
                        sums, lane, curves[at], n_codes[at], is_category[at], priors, context, smallest_share,
                        weights, lane * n_functions,
                    )  # fmt: skip
            if place == _FACTORS - 1 or own[second] == EMPTY:
                # The rest of the term by itself, which is no term at all if it has no factor.
                square = cross = total = 0.0
                for cell in range(0, most_codes * _LANES if place else 0, _LANES):
                    square, cross, total = square + sums[0, cell, 0], cross + sums[0, cell, 1], total + sums[0, cell, 2]
                _weigh(weights, _LANES * n_functions, 1.0, square, cross, total, (whole_total, size[term]))

            chosen = _draw(weights, _LANES * n_functions + 1, uniform[term, place])
            lane, choice = chosen // n_functions, chosen % n_functions
            new = own[place] = features[lane] if lane < _LANES else EMPTY
            function[term, place] = max(choice, n_curves) if is_category[new] else choice
            cut, is_flipped = (choice - n_curves) >> 1, (choice - n_curves) & 1 == 1
            square = cross = total = 0.0
            for code in range(most_codes):
                cell = code * _LANES + lane % _LANES
                if new == EMPTY:
                    value = 1.0
                elif choice >= n_curves:
                    value = 1.0 if (code == cut if is_category[new] else code >= cut) != is_flipped else 0.0
                elif is_category[new]:
                    # A random effect, whose levels are drawn as if the coefficient were its prior deviation.
                    precision = sums[0, cell, 0] + 4 / size[term]
                    value = sums[0, cell, 2] / precision + normal[term, place, code] / math.sqrt(precision)
                    value /= math.sqrt(size[term])
                else:
                    value = curves[new, code, choice]
                table[place, code] = value
                square += value * value * sums[0, cell, 0]
                cross, total = cross + value * sums[0, cell, 1], total + value * sums[0, cell, 2]

        coefficient[term] = 0.0
        if own[0] == EMPTY:
            continue
        if n_multipliers > 1:
            a, b, c = codes[own[0]], codes[own[1]], codes[own[2]]
            for index in range(n_multipliers):
                weights[0, index] = 0.0
                if (uniform[term, _FACTORS + 2 + index] < multiplier_chance[index]) | (index == multiplier[term]):
                    z, square, cross, total, whole_total = multipliers[index], 0.0, 0.0, 0.0, 0.0
                    for row in range(np.uint64(len(residual))):
                        column = table[0, a[row]] * table[1, b[row]] * table[2, c[row]] * z[row]
                        square, cross = square + column * column, cross + column * z[row]
                        total, whole_total = total + column * residual[row], whole_total + z[row] * residual[row]
                    prior = counts[index] / multiplier_chance[index]
                    _weigh(weights, index, prior, square, cross, total, (whole_total, size[term]))
                    counts[index], scratch[1, index], scratch[2, index] = square, cross, total - cross * whole_total
            new = multiplier[term] = _draw(weights, n_multipliers, uniform[term, _FACTORS + 1])
            z, square, cross, total, whole_total = multipliers[new], counts[new], scratch[1, new], scratch[2, new], 0.0
        precision = max(square - cross * cross, 0.0) + 1 / size[term]
        coefficient[term] = (total - cross * whole_total) / precision + normal[term, _FACTORS, 0] / math.sqrt(precision)
        mean[term] = cross
        _take_out(codes, own, table, coefficient[term], cross, z, residual)


@inner_kernel
def _take_out(
    codes: Array, own: Integers, table: Floats, coefficient: float, mean: float, z: Floats, residual: Floats
) -> None:
    keep_loops_plain()
    a, b, c = codes[own[0]], codes[own[1]], codes[own[2]]
    for row in range(np.uint64(len(residual) if coefficient else 0)):
        residual[row] -= coefficient * (table[0, a[row]] * table[1, b[row]] * table[2, c[row]] - mean) * z[row]


@inner_kernel
def _histograms(
    codes: Array, tried: Integers, b: Array, of_b: Floats, c: Array, of_c: Floats, z: Floats, left: Floats, sums: Floats
) -> float:
    """The rest of the term times itself, the multiplier and the residual, summed by each lane's code.

    Returns the sum of the multiplier times the residual.
    """
    for cell in range(sums.shape[1]):
        store(sums, 0, cell, pack(0.0, 0.0, 0.0, 0.0))
    # In a tuple they stay in registers.
    features, whole_total = (tried[0], tried[1], tried[2], tried[3], tried[4], tried[5], tried[6], tried[7]), 0.0
    for row in range(np.uint64(len(left))):
        rest = of_b[b[row]] * of_c[c[row]] * z[row]
        moments = pack(rest * rest, rest * z[row], rest * left[row], 0.0)
        whole_total += z[row] * left[row]
        for lane in range(_LANES):
            own = np.intp(codes[np.uint64(features[lane]), row]) * _LANES + lane
            store(sums, 0, own, plus(load(sums, 0, own), moments))
    return whole_total


@inner_kernel
def _prior_odds(
    feature: Integers, function: Integers, n_curves: int, term: int, orders: Floats, kinds: Floats, scratch: Floats
) -> tuple[float, float, float]:
    """Of one more factor of each kind, for each use of its feature. The uses are counted into `scratch[1]`.

    The order, the kind and the feature each have a Dirichlet prior, with all other factors as its data.
    """
    keep_loops_plain()
    uses, of_order = scratch[1], scratch[2]
    for index in range(len(uses)):
        uses[index], of_order[index] = 0.0, orders[min(index, _FACTORS)]
    lines, curves, steps = kinds[0], kinds[1], kinds[2]
    own_order = n_used = 0
    for other in range(len(feature)):
        before = n_used
        for place in range(_FACTORS):
            if feature[other, place] != EMPTY:
                uses[feature[other, place]] += 1
                is_line, is_step = function[other, place] < _N_LINES, function[other, place] >= n_curves
                lines, curves, steps = lines + is_line, curves + (not (is_line | is_step)), steps + is_step
                n_used += 1
        if other == term:
            own_order = n_used - before
        else:
            of_order[n_used - before] += 1
    odds = of_order[own_order + 1] / (of_order[own_order] * (n_used + _PRIOR_FEATURES) * (lines + curves + steps))
    return odds * lines, odds * curves, odds * steps


@inner_kernel
def _weigh_feature(
    sums: Floats,
    lane: int,
    curves: Floats,
    n_codes: int,
    is_category: bool,
    priors: tuple[float, float, float],
    context: tuple[float, float],
    least: float,
    weights: Floats,
    first: int,
) -> None:
    """Every function of one feature: its curves or its random effect first, and then each step and its opposite."""
    keep_loops_plain()
    (line, curve, step), (_, size), n_curves = priors, context, curves.shape[1]
    for choice in range(0 if is_category else n_curves):
        square = cross = total = 0.0
        for code in range(np.uint64(n_codes)):
            value, own = curves[code, choice], sums[0, code * np.uint64(_LANES) + np.uint64(lane)]
            square, cross, total = square + value * value * own[0], cross + value * own[1], total + value * own[2]
        if square > least / 4:
            prior = line / _N_LINES if choice < _N_LINES else curve / (n_curves - _N_LINES)
            _weigh(weights, first + choice, prior, square, cross, total, context)
    square = cross = total = exponent = 0.0
    for cell in range(lane, n_codes * _LANES, _LANES):
        a, b, c = sums[0, cell, 0], sums[0, cell, 1], sums[0, cell, 2]
        square, cross, total = square + a, cross + b, total + c
        if is_category:
            exponent += (size * c * c / (4 + size * a) - math.log(1 + size * a / 4)) / 2
    if is_category:
        weights[0, first], weights[1, first] = line + curve, exponent
    a = b = c = 0.0
    for code in range(n_codes - 1, -1, -1):
        kept, cell = 0.0 if is_category else 1.0, code * _LANES + lane
        a, b, c = kept * a + sums[0, cell, 0], kept * b + sums[0, cell, 1], kept * c + sums[0, cell, 2]
        if min(a, square - a) > least:
            choice = first + n_curves + 2 * code
            _weigh(weights, choice, step / (2 * n_codes), a, b, c, context)
            _weigh(weights, choice + 1, step / (2 * n_codes), square - a, cross - b, total - c, context)


@inner_kernel
def _weigh(
    weights: Floats, choice: int, prior: float, square: float, cross: float, total: float, context: tuple[float, float]
) -> None:
    """The prior times the Bayes factor of one centred column, as `weights[0] * exp(weights[1])`."""
    whole_total, size = context
    variance = 1 / (max(square - cross * cross, 0.0) + 1 / size)
    total -= whole_total * cross
    weights[0, choice], weights[1, choice] = prior * math.sqrt(variance / size), total * total * variance / 2


@inner_kernel
def _draw(weights: Floats, n_choices: int, uniform: float) -> int:
    """One choice, in proportion to its weight."""
    keep_loops_plain()
    largest, cumulative = -math.inf, 0.0
    for choice in range(n_choices):
        if weights[0, choice] > 0:
            largest = max(largest, weights[1, choice])
    for choice in range(n_choices):
        # Beyond this, a weight is too slight to be worth its exponential.
        if (weights[0, choice] > 0) & (weights[1, choice] > largest - 30):
            cumulative += weights[0, choice] * math.exp(weights[1, choice] - largest)
        weights[0, choice] = cumulative
    for choice in range(n_choices):
        if weights[0, choice] > uniform * cumulative:
            return choice
    return n_choices - 1
