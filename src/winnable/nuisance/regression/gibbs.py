"""The Gibbs sampler of a sum of products.

A move takes one factor out of a term, and draws its successor from every function of a few features at once, with the
coefficient integrated out. One histogram for each feature is all that this needs. Everything is in units in which
the noise has variance 1, and so has the estimate of a constant effect.
"""

import math
from typing import Any, NamedTuple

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
# Pseudo-counts of terms with 0 to 3 factors, and the number of ways to place that many.
_PRIOR_ORDERS, _PLACINGS = (2.0, 1.6, 0.7, 0.15), (1.0, 3.0, 3.0, 1.0)
# Pseudo-counts of features in use, shared among all of them, and of lines, curves and steps.
_PRIOR_FEATURES = 5.0
_PRIOR_KINDS = (1.3, 0.7, 1.3)
_N_LINES = 2

# A chain ends after this many sweeps over its terms, or after visiting this many rows, but not before this many moves.
_SWEEPS, _ROW_VISITS, _FEWEST_MOVES = 32, 10_000_000, 300
# A move costs about as much as this many rows, besides its pass over the real ones.
_MOVE_OVERHEAD_ROWS = 6_000
_BURN_IN = 0.3
_FEATURES_A_MOVE, _MULTIPLIERS_A_MOVE = 7, 7
_FEWEST_TERMS, _MOST_TERMS = 5, 40
# In squared standard errors: by how much a pair must beat the best of the noise to be one of a chain's first terms.
_PAIR_MARGIN = 2.0
_MOST_FIRST_PAIRS = 3
# Few enough to stay in the fastest cache while each feature's histogram takes them in turn.
_BLOCK_ROWS = 512

# What is kept of each function that a move may choose. Its posterior weight is _FACTOR * exp(_EXPONENT).
_FACTOR, _EXPONENT, _PRECISION, _TOTAL, _MEAN = range(5)


class Dictionary(NamedTuple):
    """Every feature's bins, merged into fewer codes, and its smooth functions of them."""

    code_of_bin: Array  # (features, MAX_BINS)
    n_codes: Integers
    is_category: Booleans
    curves: Floats  # (features, codes, functions), with the lines first


class Terms(NamedTuple):
    """Each term is coefficient * (the product of its factors - mean). An empty factor is 1 throughout."""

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
    multipliers: Floats  # (multipliers, rows)
    residual: Floats  # changed in place
    feature_prior: Floats
    smallest_share: float  # of the information, that a term must cover


class Chain:
    """`priors` has the pseudo-count of terms with each multiplier."""

    def __init__(self, dictionary: Dictionary, data: ChainData, priors: Floats, seed: int) -> None:
        self._dictionary, self._data, self._priors = dictionary, data, priors
        self._rng = np.random.default_rng(seed)
        self._terms = Terms.empty(_FEWEST_TERMS, dictionary.curves.shape[1])
        n_features, most_codes, n_curves = dictionary.curves.shape
        tried, block_rows = np.empty(n_features + 1, dtype=np.int64), np.empty(_BLOCK_ROWS, dtype=np.int64)
        # Besides the features that are tried, there is room for one more: the empty factor.
        sums = np.empty((n_features + 1, most_codes, 4))
        choices = np.empty((n_features + 1, n_curves + 2 * most_codes, 5))
        scratch, column = np.empty((3, _BLOCK_ROWS + n_features)), np.empty(len(data.residual))
        self._memory = tried, block_rows, sums, choices, scratch, column

    def run(self, scores: Floats, pair_scores: Floats, effort: float) -> list[Terms]:
        """The terms in use after each sweep that follows the burn-in. The scores say where to look first."""
        n_multipliers, n_rows = self._data.multipliers.shape
        n_moves = effort * max(_ROW_VISITS / (n_rows + _MOVE_OVERHEAD_ROWS), _FEWEST_MOVES)
        self._start_from(pair_scores)
        promise = np.clip(scores, 1.0, 15.0) ** 2 * (self._data.feature_prior > 0)
        usage, done, draws = np.zeros(len(promise)), 0.0, []
        while done < 1:
            stop_if_abandoned()
            if burning_in := done < _BURN_IN:
                self._make_room()
                used = self._terms.feature
                usage += np.bincount(used[used != EMPTY], minlength=len(usage))
                inclusion = _inclusion(promise, usage)
            done += max(self._sweep(inclusion) / n_moves, 1 / (effort * _SWEEPS))
            in_use = self._terms.order > 0
            self._redraw_sizes(in_use)
            if n_multipliers > 1:
                self._redraw_multipliers(in_use)
            if not burning_in:
                draws.append(self._terms.take(in_use))
        return draws

    def _start_from(self, pair_scores: Floats) -> None:
        """A chain adds one factor at a time, so it would seldom come upon a product whose factors do nothing alone."""
        threshold = 2 * math.log(max(int(np.count_nonzero(pair_scores)), 1)) + _PAIR_MARGIN
        for term, position in enumerate(np.argsort(-pair_scores, axis=None, kind="stable")[:_MOST_FIRST_PAIRS]):
            if pair_scores.flat[position] > threshold:
                pair = list(divmod(position, len(pair_scores)))
                self._terms.feature[term, :2], self._terms.function[term, :2] = pair, 1
                self._terms.values[term, :2] = self._dictionary.curves[pair, :, 1]

    def _make_room(self) -> None:
        """Keep a few terms spare, so that moves are spent mostly on those in use."""
        in_use = self._terms.take(self._terms.order > 0)
        n_terms = int(min(max(1.25 * len(in_use.size) + 2.5, _FEWEST_TERMS), _MOST_TERMS))
        self._terms = Terms.joined([in_use, Terms.empty(n_terms - len(in_use.size), in_use.values.shape[2])])

    def _sweep(self, inclusion: Floats) -> int:
        """Redraw every factor of every term, and return the number of moves."""
        rng, (n_terms, _, n_codes) = self._rng, self._terms.values.shape
        n_moves = n_terms * _FACTORS
        tried = rng.random((n_moves, len(inclusion))) < inclusion
        uniform, normal = rng.random(n_moves), rng.normal(size=(n_moves, n_codes))
        fields: list[Any] = [*self._dictionary[1:], *self._data, *self._terms]
        fields += [tried, inclusion, uniform, normal, *self._memory]
        _make_moves(*fields)
        return n_moves

    def _redraw_sizes(self, in_use: Booleans) -> None:
        terms = self._terms
        own = in_use[:, None] & (terms.size[:, None] == _SIZES)
        deviance = in_use[:, None] * (terms.coefficient[:, None] ** 2 / _SIZES + np.log(_SIZES))
        log_posterior = np.log(_PRIOR_SIZES + own.sum(axis=0) - own) - deviance / 2
        terms.size[:] = _SIZES[np.argmax(log_posterior + self._rng.gumbel(size=own.shape), axis=1)]

    def _redraw_multipliers(self, in_use: Booleans) -> None:
        """Each term chooses among its own multiplier and a few others, with its coefficient integrated out."""
        terms, data, rng = self._terms, self._data, self._rng
        inclusion = np.minimum(_MULTIPLIERS_A_MOVE * self._priors / self._priors.sum(), 1.0)
        for term, old in enumerate(terms.multiplier.tolist()):
            counts = self._priors + np.bincount(terms.multiplier[in_use], minlength=len(inclusion))
            if not in_use[term]:
                terms.multiplier[term] = np.argmax(np.log(counts) + rng.gumbel(size=len(counts)))
                continue
            counts[old] -= 1
            tried = np.flatnonzero((rng.random(len(counts)) < inclusion) | (np.arange(len(counts)) == old))
            alone = terms.take(np.array([term]))._replace(coefficient=np.ones(1))
            centred = alone.total(data.codes, np.zeros(1, dtype=np.int64), 1)[0]
            data.residual[:] += terms.coefficient[term] * data.multipliers[old] * centred
            columns = data.multipliers[tried] * centred
            total, precision = columns @ data.residual, np.einsum("ij,ij->i", columns, columns) + 1 / terms.size[term]
            log_posterior = np.log(counts[tried] / inclusion[tried]) + (total**2 / precision - np.log(precision)) / 2
            new = np.argmax(log_posterior + rng.gumbel(size=len(tried)))
            terms.multiplier[term] = tried[new]
            terms.coefficient[term] = rng.normal(total[new] / precision[new], precision[new] ** -0.5)
            data.residual[:] -= terms.coefficient[term] * columns[new]


def _inclusion(promise: Floats, usage: Floats) -> Floats:
    """How often to try each feature. The draw corrects for it, so it changes only how fast the chain mixes."""
    possible = promise > 0
    if possible.sum() <= _FEATURES_A_MOVE + 1:
        return possible.astype(np.float64)
    wish = possible / possible.sum() + promise / promise.sum() + usage / max(usage.sum(), 1.0)
    return np.asarray(np.minimum(_FEATURES_A_MOVE * wish / wish.sum(), 1.0))


@in_place_kernel
def _add_terms(
    codes: Array, feature: Integers, values: Floats, coefficient: Floats, mean: Floats, output: Integers, totals: Floats
) -> None:
    for term in range(len(output)):
        # An empty factor reads the last feature's codes, and is 1 at all of them.
        a, b, c = codes[feature[term, 0]], codes[feature[term, 1]], codes[feature[term, 2]]
        own, out, scale, shift = values[term], totals[output[term]], coefficient[term], mean[term]
        for row in range(len(out)):
            out[row] += scale * (own[0, a[row]] * own[1, b[row]] * own[2, c[row]] - shift)


# The fields of the three named tuples come one by one, which halves the time to compile.
@in_place_kernel
def _make_moves(
    n_codes: Integers,
    is_category: Booleans,
    curves: Floats,
    codes: Array,
    multipliers: Floats,
    residual: Floats,
    feature_prior: Floats,
    smallest_share: float,
    feature: Integers,
    values: Floats,
    function: Integers,
    coefficient: Floats,
    mean: Floats,
    multiplier: Integers,
    size: Floats,
    is_tried: Booleans,
    inclusion: Floats,
    uniform: Floats,
    normal: Floats,
    tried: Integers,
    block_rows: Integers,
    sums: Floats,
    choices: Floats,
    scratch: Floats,
    column: Floats,
) -> None:
    """One move for each factor of each term. `is_tried`, `uniform` and `normal` have an entry for each move.

    The arrays after those are working memory.
    """
    keep_loops_plain()
    n_features, most_codes, n_curves = curves.shape
    for move in range(len(uniform)):
        term, factor = move % len(size), move // len(size)
        second, third = (factor + 1) % _FACTORS, (factor + 2) % _FACTORS
        own, z, n_tried = feature[term], multipliers[multiplier[term]], np.int64(0)
        for index in range(n_features):
            tried[n_tried] = index
            n_tried += (is_tried[move, index] | (index == own[factor])) & (index != own[second]) & (index != own[third])
        if n_tried == 0:
            continue

        # Put the term back into the residual. `column` is the rest of the term, by which a new factor is multiplied.
        for index in range(n_tried):
            for code in range(most_codes):
                sums[index, code, 0] = sums[index, code, 1] = sums[index, code, 2] = sums[index, code, 3] = 0.0
        a, b, c, table = codes[own[factor]], codes[own[second]], codes[own[third]], values[term]
        scale, shift = coefficient[term], mean[term]
        whole, whole_total = 1e-300, 0.0
        for start in range(0, len(residual), _BLOCK_ROWS):
            n_kept = np.uint64(0)
            for row in range(np.uint64(start), np.uint64(min(start + _BLOCK_ROWS, len(residual)))):
                rest = table[second, b[row]] * table[third, c[row]] * z[row]
                left = residual[row] + scale * (rest * table[factor, a[row]] - z[row] * shift)
                residual[row], column[row], block_rows[n_kept] = left, rest, row
                scratch[0, n_kept], scratch[1, n_kept] = rest * rest, rest * z[row]
                scratch[2, n_kept] = rest * left
                whole, whole_total = whole + z[row] * z[row], whole_total + z[row] * left
                n_kept += np.uint64(rest != 0)
            for index in range(n_tried):
                of_rows = codes[tried[index]]
                for kept in range(n_kept):
                    code, moments = (
                        of_rows[np.uint64(block_rows[kept])],
                        pack(scratch[0, kept], scratch[1, kept], scratch[2, kept], 0.0),
                    )
                    store(sums, index, code, plus(load(sums, index, code), moments))

        own[factor] = EMPTY
        order, line, curve, step = _priors(feature, function, n_curves, term, scratch[0])
        for index in range(n_tried):
            at = tried[index]
            odds = (scratch[0, at] + _PRIOR_FEATURES * feature_prior[at]) / inclusion[at]
            priors = (odds * line, odds * curve, odds * step)
            context = (whole, whole_total, size[term], smallest_share * whole)
            _weigh_feature(
                sums[index], curves[at], n_codes[at], is_category[at], priors, context, choices[index], scratch
            )
        _weigh_empty(sums[0], order, (whole, whole_total, size[term], 0.0), choices[n_tried])
        chosen, choice = _draw(choices, int(n_tried), uniform[move])

        # Write the new factor, draw its coefficient, and take the term out of the residual again.
        precision, shift = choices[chosen, choice, _PRECISION], choices[chosen, choice, _MEAN]
        scale = choices[chosen, choice, _TOTAL] / precision + normal[move, 0] / math.sqrt(precision)
        new = own[factor] = tried[chosen] if chosen < n_tried else EMPTY
        cut, is_flipped = (choice - n_curves) >> 1, (choice - n_curves) & 1 == 1
        function[term, factor] = max(choice, n_curves) if is_category[new] else choice
        for code in range(most_codes):
            if new == EMPTY:
                value, scale = 1.0, scale if order else 0.0
            elif choice >= n_curves:
                value = 1.0 if (code == cut if is_category[new] else code >= cut) != is_flipped else 0.0
            elif is_category[new]:
                # A random effect: the coefficient is its scale, and each level is drawn given that.
                scale, precision = math.sqrt(size[term]), sums[chosen, code, 0] + 4 / size[term]
                value = (sums[chosen, code, 2] + normal[move, code] * math.sqrt(precision)) / (precision * scale)
                shift += value * sums[chosen, code, 1] / whole
            else:
                value = curves[new, code, choice]
            table[factor, code] = value
        coefficient[term], mean[term], a = scale, shift, codes[new]
        for row in range(len(residual) if scale else 0):
            residual[row] -= scale * (column[row] * table[factor, a[row]] - z[row] * shift)


@inner_kernel
def _priors(
    feature: Integers, function: Integers, n_curves: int, term: int, uses: Floats
) -> tuple[int, float, float, float]:
    """The term's order without the factor, and each kind of factor's prior odds, for each use of its feature.

    The order, the kind and the feature each have a Dirichlet prior, with all other factors as its data.
    """
    keep_loops_plain()
    for index in range(len(uses)):
        uses[index] = 0.0
    lines, curves, steps = _PRIOR_KINDS
    order = n_used = 0
    for place in range(_FACTORS):
        order += feature[term, place] != EMPTY
    same, longer = _PRIOR_ORDERS[order] - 1, _PRIOR_ORDERS[order + 1]
    for other in range(len(feature)):
        before = n_used
        for place in range(_FACTORS):
            if feature[other, place] != EMPTY:
                uses[feature[other, place]] += 1
                is_line, is_step = function[other, place] < _N_LINES, function[other, place] >= n_curves
                lines, curves, steps = lines + is_line, curves + (not (is_line or is_step)), steps + is_step
                n_used += 1
        same, longer = same + (n_used - before == order), longer + (n_used - before == order + 1)
    odds = longer * _PLACINGS[order] / (same * _PLACINGS[order + 1] * (n_used + _PRIOR_FEATURES))
    odds /= lines + curves + steps
    return order, odds * lines, odds * curves, odds * steps


@inner_kernel
def _weigh_feature(
    sums: Floats,
    curves: Floats,
    n_codes: int,
    is_category: bool,
    priors: tuple[float, float, float],
    context: tuple[float, float, float, float],
    choices: Floats,
    scratch: Floats,
) -> None:
    """Every function of one feature: its curves or its random effect first, and then each step and its opposite."""
    keep_loops_plain()
    (line, curve, step), (_, _, size, least), n_curves = priors, context, curves.shape[1]
    squares, crosses, totals = scratch[1], scratch[2], scratch[2, n_curves:]
    for choice in range(len(choices)):
        choices[choice, _FACTOR] = 0.0
    for choice in range(n_curves):
        squares[choice] = crosses[choice] = totals[choice] = 0.0
    square = cross = total = exponent = 0.0
    for code in range(n_codes):
        a, b, c = sums[code, 0], sums[code, 1], sums[code, 2]
        square, cross, total = square + a, cross + b, total + c
        if is_category:
            exponent += (size * c * c / (4 + size * a) - math.log(1 + size * a / 4)) / 2
        for choice in range(0 if is_category else n_curves):
            value = curves[code, choice]
            squares[choice] += value * value * a
            crosses[choice] += value * b
            totals[choice] += value * c
    for choice in range(n_curves):
        if squares[choice] > least / 4:
            prior = line / _N_LINES if choice < _N_LINES else curve / (n_curves - _N_LINES)
            _weigh(choices, choice, prior, squares[choice], crosses[choice], totals[choice], context)
    if is_category:
        choices[0, _FACTOR], choices[0, _EXPONENT], choices[0, _MEAN] = line + curve, exponent, 0.0
    a = b = c = 0.0
    for code in range(n_codes - 1, -1, -1):
        kept = 0.0 if is_category else 1.0
        a, b, c = kept * a + sums[code, 0], kept * b + sums[code, 1], kept * c + sums[code, 2]
        if min(a, square - a) > least:
            _weigh(choices, n_curves + 2 * code, step / (2 * n_codes), a, b, c, context)
            _weigh(choices, n_curves + 2 * code + 1, step / (2 * n_codes), square - a, cross - b, total - c, context)


@inner_kernel
def _weigh_empty(sums: Floats, order: int, context: tuple[float, float, float, float], choices: Floats) -> None:
    """The rest of the term by itself, which is no term at all if it has no factor."""
    keep_loops_plain()
    square = cross = total = 0.0
    for code in range(len(sums) if order else 0):
        square, cross, total = square + sums[code, 0], cross + sums[code, 1], total + sums[code, 2]
    for choice in range(len(choices)):
        choices[choice, _FACTOR] = 0.0
    _weigh(choices, np.int64(0), 1.0, square, cross, total, context)


@inner_kernel
def _weigh(
    choices: Floats,
    choice: int | np.int64,
    prior: float,
    square: float,
    cross: float,
    total: float,
    context: tuple[float, float, float, float],
) -> None:
    """The Bayes factor and posterior of one coefficient, from its column's sums, once the column is centred."""
    whole, whole_total, size, _ = context
    mean = cross / whole
    precision = max(square - cross * mean, 0.0) + 1 / size
    total -= whole_total * mean
    choices[choice, _FACTOR], choices[choice, _EXPONENT] = prior / math.sqrt(precision * size), total**2 / precision / 2
    choices[choice, _PRECISION], choices[choice, _TOTAL], choices[choice, _MEAN] = precision, total, mean


@inner_kernel
def _draw(choices: Floats, last: int, uniform: float) -> tuple[int, int]:
    """One choice, in proportion to its posterior weight."""
    keep_loops_plain()
    largest, cumulative = -math.inf, 0.0
    for index in range(last + 1):
        for choice in range(choices.shape[1]):
            if choices[index, choice, _FACTOR] > 0:
                largest = max(largest, choices[index, choice, _EXPONENT])
    for index in range(last + 1):
        for choice in range(choices.shape[1]):
            # Beyond this, a weight is too slight to be worth its exponential.
            if choices[index, choice, _FACTOR] > 0 and choices[index, choice, _EXPONENT] > largest - 30:
                cumulative += choices[index, choice, _FACTOR] * math.exp(choices[index, choice, _EXPONENT] - largest)
            choices[index, choice, _FACTOR] = cumulative
    for index in range(last):
        for choice in range(choices.shape[1]):
            if choices[index, choice, _FACTOR] > uniform * cumulative:
                return index, choice
    return last, 0
