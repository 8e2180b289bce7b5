"""The moves of the Gibbs sampler, as kernels.

A move takes one factor out of a term, and draws its successor from every function of a few features at once, with the
coefficient integrated out. One histogram for each feature is all that this needs. Everything is in units in which
the noise has variance 1, and so has the estimate of a constant effect.
"""

import math

import numpy as np

from winnable.arrays import Array, Booleans, Floats, Integers
from winnable.engine.intrinsics import keep_loops_plain, load, pack, plus, store
from winnable.engine.jit import in_place_kernel, inner_kernel

EMPTY = -1
FACTORS = 3
# A move tries one feature from each lane. With their number fixed, the pass over the rows is three times as fast.
LANES = 8
N_LINES = 2

# Pseudo-counts of terms with 0 to 3 factors.
_PRIOR_ORDERS = (2.0, 1.6, 0.7, 0.15)
# Pseudo-counts of features in use, shared among all of them, and of lines, curves and steps.
_PRIOR_FEATURES = 5.0
_PRIOR_KINDS = (1.3, 0.7, 1.3)
# Where a term's rows are noisier than supposed by more than this factor, its evidence is cut in proportion. A real
# niche is often somewhat noisier than the rest, while a term that rests on a few huge outcomes is far noisier.
_TOLERATED_NOISE = 2.5

# A column's sums: of its square, of it times the multiplier, of it times the residual, and of its square times noise.
Moments = tuple[float, float, float, float]
# The sum of the multiplier times the residual, and the coefficient's prior variance.
Context = tuple[float, float]


# The fields of the sampler's named tuples come one by one, which halves the time to compile.
@in_place_kernel
def redraw_terms(
    n_codes: Integers,
    is_category: Booleans,
    curves: Floats,
    codes: Array,
    multipliers: Floats,
    feature_prior: float,
    multiplier_priors: Floats,
    smallest_share: float,
    feature: Integers,
    values: Floats,
    function: Integers,
    coefficient: Floats,
    mean: Floats,
    multiplier: Integers,
    size: Floats,
    residual: Floats,
    noise: Floats,
    may_grow: bool,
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
    """Each term goes back into the residual, gets new factors, multiplier and coefficient, and is taken out again.

    `noise` has each row's squared error. Unless `may_grow`, only an empty term gains a factor. `tried`, `uniform` and
    `normal` hold each term's random numbers, and the arrays after them are working memory.
    """
    keep_loops_plain()
    (_, n_curves, most_codes), n_multipliers = curves.shape, len(multipliers)
    n_functions = n_curves + 2 * most_codes
    no_factor = LANES * n_functions
    for term in range(len(size)):
        own, table, counts = feature[term], values[term], scratch[0]
        for index in range(n_multipliers):
            counts[index] = multiplier_priors[index]
        for other in range(len(size)):
            counts[multiplier[other]] += (other != term) & (feature[other, 0] != EMPTY)
        if own[0] == EMPTY:
            for index in range(n_multipliers):
                weights[0, index], weights[1, index] = counts[index], 0.0
            multiplier[term] = _draw(weights, n_multipliers, uniform[term, FACTORS])
        z = multipliers[multiplier[term]]
        _take_out(codes, own, table, -coefficient[term], mean[term], z, residual)

        moments, context = (0.0, 0.0, 0.0, 0.0), (0.0, size[term])
        for place in range(FACTORS):
            if place and own[place - may_grow] == EMPTY:
                break
            features, factor = tried[term, place], table[place]
            if own[place] != EMPTY:
                features[lane_of[own[place]]] = own[place]
            second, third = (place + 1) % FACTORS, (place + 2) % FACTORS
            rest = codes[own[second]], table[second], codes[own[third]], table[third]
            context = _histograms(codes, features, rest, z, residual, noise, sums), size[term]

            own[place] = EMPTY
            line, curve, step = _prior_odds(feature, function, n_curves, term, scratch[1], scratch[2])
            for choice in range(no_factor + 1):
                weights[0, choice] = 0.0
            for lane in range(LANES):
                at = features[lane]
                if (lane_of[at] == lane) & (at != own[second]) & (at != own[third]):
                    odds = (scratch[1, at] + _PRIOR_FEATURES * feature_prior) / feature_chance[at]
                    priors, kind = (odds * line, odds * curve, odds * step), (n_codes[at], is_category[at])
                    _weigh_feature(
                        weights, lane * n_functions, priors, sums, lane, curves[at], kind, smallest_share, context
                    )
            for code in range(most_codes):
                factor[code] = 1.0
            if place == FACTORS - 1 or own[second] == EMPTY:
                # The last factor may go. What is left is no term at all if it was the only one.
                _weigh(weights, no_factor, 1.0, _moments(sums, 0, factor) if place else (0.0, 0.0, 0.0, 0.0), context)

            chosen = _draw(weights, no_factor + 1, uniform[term, place])
            lane, choice = chosen // n_functions % LANES, chosen % n_functions
            if chosen != no_factor:
                new = own[place] = features[lane]
                function[term, place] = max(choice, n_curves) if is_category[new] else choice
                cut, is_flipped = (choice - n_curves) >> 1, (choice - n_curves) & 1 == 1
                for code in range(most_codes):
                    if choice >= n_curves:
                        factor[code] = (code == cut if is_category[new] else code >= cut) != is_flipped
                    elif is_category[new]:
                        # A random effect, whose levels are drawn as if the coefficient were its prior deviation.
                        variance, total = _level(sums[0, code * LANES + lane], size[term])
                        level = variance * total + normal[term, place, code] * math.sqrt(variance)
                        factor[code] = level / math.sqrt(size[term])
                    else:
                        factor[code] = curves[new, choice, code]
            moments = _moments(sums, lane, factor)

        coefficient[term] = 0.0
        if own[0] == EMPTY:
            continue
        if n_multipliers > 1:
            for index in range(n_multipliers):
                weights[0, index] = 0.0
                if (uniform[term, FACTORS + 2 + index] < multiplier_chance[index]) | (index == multiplier[term]):
                    moments, whole_total = _column(codes, own, table, multipliers[index], residual, noise)
                    _weigh(weights, index, counts[index] / multiplier_chance[index], moments, (whole_total, size[term]))
            multiplier[term] = _draw(weights, n_multipliers, uniform[term, FACTORS + 1])
            z = multipliers[multiplier[term]]
            moments, whole_total = _column(codes, own, table, z, residual, noise)
            context = whole_total, size[term]
        variance, total = _posterior(moments, context)
        coefficient[term], mean[term] = variance * total + normal[term, FACTORS, 0] * math.sqrt(variance), moments[1]
        _take_out(codes, own, table, coefficient[term], mean[term], z, residual)


@inner_kernel
def _take_out(
    codes: Array, own: Integers, table: Floats, coefficient: float, mean: float, z: Floats, residual: Floats
) -> None:
    keep_loops_plain()
    # An empty factor reads the last feature's codes, and is 1 at all of them.
    a, b, c = codes[own[0]], codes[own[1]], codes[own[2]]
    for row in range(np.uint64(len(residual) if coefficient else 0)):
        residual[row] -= coefficient * (table[0, a[row]] * table[1, b[row]] * table[2, c[row]] - mean) * z[row]


@inner_kernel
def _column(
    codes: Array, own: Integers, table: Floats, z: Floats, residual: Floats, noise: Floats
) -> tuple[Moments, float]:
    """The moments of a whole term, and the sum of the multiplier times the residual."""
    keep_loops_plain()
    a, b, c = codes[own[0]], codes[own[1]], codes[own[2]]
    square = cross = total = noisy = whole_total = 0.0
    for row in range(np.uint64(len(residual))):
        value = table[0, a[row]] * table[1, b[row]] * table[2, c[row]] * z[row]
        square, cross, total = square + value * value, cross + value * z[row], total + value * residual[row]
        noisy, whole_total = noisy + value * value * noise[row], whole_total + z[row] * residual[row]
    return (square, cross, total, noisy), whole_total


@inner_kernel
def _histograms(
    codes: Array,
    tried: Integers,
    rest: tuple[Array, Floats, Array, Floats],
    z: Floats,
    residual: Floats,
    noise: Floats,
    sums: Floats,
) -> float:
    """The moments of the rest of a term, by each lane's code. Returns the sum of the multiplier times the residual."""
    for cell in range(sums.shape[1]):
        store(sums, 0, cell, pack(0.0, 0.0, 0.0, 0.0))
    # In a tuple they stay in registers.
    features = tried[0], tried[1], tried[2], tried[3], tried[4], tried[5], tried[6], tried[7]
    (b, of_b, c, of_c), whole_total = rest, 0.0
    for row in range(np.uint64(len(residual))):
        value = of_b[b[row]] * of_c[c[row]] * z[row]
        moments = pack(value * value, value * z[row], value * residual[row], value * value * noise[row])
        whole_total += z[row] * residual[row]
        for lane in range(LANES):
            own = np.intp(codes[np.uint64(features[lane]), row]) * LANES + lane
            store(sums, 0, own, plus(load(sums, 0, own), moments))
    return whole_total


@inner_kernel
def _moments(sums: Floats, lane: int, factor: Floats) -> Moments:
    """Of the rest of the term times a function of one lane's code."""
    keep_loops_plain()
    square = cross = total = noisy = 0.0
    for code in range(len(factor)):
        value, cell = factor[code], sums[0, np.uint64(code * LANES + lane)]
        square, cross = square + value * value * cell[0], cross + value * cell[1]
        total, noisy = total + value * cell[2], noisy + value * value * cell[3]
    return square, cross, total, noisy


@inner_kernel
def _prior_odds(
    feature: Integers, function: Integers, n_curves: int, term: int, uses: Floats, of_order: Floats
) -> tuple[float, float, float]:
    """Of one more factor of each kind, for each use of its feature. Those are counted into `uses`.

    The order, the kind and the feature each have a Dirichlet prior, with all other factors as its data.
    """
    keep_loops_plain()
    for index in range(len(uses)):
        uses[index], of_order[index] = 0.0, _PRIOR_ORDERS[min(index, FACTORS)]
    lines, curves, steps = _PRIOR_KINDS
    own_order = n_used = 0
    for other in range(len(feature)):
        before = n_used
        for place in range(FACTORS):
            if feature[other, place] != EMPTY:
                uses[feature[other, place]] += 1
                is_line, is_step = function[other, place] < N_LINES, function[other, place] >= n_curves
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
    weights: Floats,
    first: int,
    priors: tuple[float, float, float],
    sums: Floats,
    lane: int,
    curves: Floats,
    kind: tuple[int, bool],
    smallest_share: float,
    context: Context,
) -> None:
    """Every function of one feature: its curves or its random effect first, and then each step and its opposite."""
    keep_loops_plain()
    (line, curve, step), (n_codes, is_category), (_, size), n_curves = priors, kind, context, len(curves)
    for choice in range(0 if is_category else n_curves):
        moments = _moments(sums, lane, curves[choice, :n_codes])
        if moments[0] > smallest_share / 4:
            prior = line / N_LINES if choice < N_LINES else curve / (n_curves - N_LINES)
            _weigh(weights, first + choice, prior, moments, context)
    square = cross = total = noisy = exponent = 0.0
    for code in range(n_codes):
        cell = sums[0, code * LANES + lane]
        square, cross, total, noisy = square + cell[0], cross + cell[1], total + cell[2], noisy + cell[3]
        if is_category:
            variance, own = _level(cell, size)
            exponent += (own * own * variance + math.log(4 * variance / size)) / 2
    if is_category:
        weights[0, first], weights[1, first] = line + curve, exponent
    a = b = c = d = 0.0
    for code in range(n_codes - 1, -1, -1):
        kept, cell = 0.0 if is_category else 1.0, sums[0, code * LANES + lane]
        a, b, c, d = kept * a + cell[0], kept * b + cell[1], kept * c + cell[2], kept * d + cell[3]
        if min(a, square - a) > smallest_share:
            choice, prior = first + n_curves + 2 * code, step / (2 * n_codes)
            _weigh(weights, choice, prior, (a, b, c, d), context)
            _weigh(weights, choice + 1, prior, (square - a, cross - b, total - c, noisy - d), context)


@inner_kernel
def _posterior(moments: Moments, context: Context) -> tuple[float, float]:
    """The variance of a coefficient once its column is centred, and the total that times the variance is its mean.

    The column's noise is a sandwich estimate, which is exact for a step.
    """
    (square, cross, total, noisy), (whole_total, size) = moments, context
    information = max(square - cross * cross, 1e-300)
    noise = noisy / (square + 1e-300) * (information - cross * cross) + cross * cross
    trust = 1.0 if noise <= _TOLERATED_NOISE * information else _TOLERATED_NOISE * information / noise
    return 1 / (trust * information + 1 / size), trust * (total - whole_total * cross)


@inner_kernel
def _level(cell: Floats, size: float) -> tuple[float, float]:
    """The posterior of one level of a random effect. Levels vary half as much as the two sides of a step differ."""
    return _posterior((cell[0], 0.0, cell[2], cell[3]), (0.0, size / 4))


@inner_kernel
def _weigh(weights: Floats, choice: int, prior: float, moments: Moments, context: Context) -> None:
    """The prior times the Bayes factor of one column, as `weights[0] * exp(weights[1])`."""
    variance, total = _posterior(moments, context)
    weights[0, choice], weights[1, choice] = prior * math.sqrt(variance / context[1]), total * total * variance / 2


@inner_kernel
def _draw(weights: Floats, n_choices: int, uniform: float) -> int:
    """One choice, in proportion to its weight, or the last if none has any."""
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
