"""The Gibbs sampler of a sum of products: its terms, and the chain of sweeps that redraws them."""

import math
from typing import Any, NamedTuple

import numpy as np

from winnable.arrays import Array, Booleans, Floats, Integers
from winnable.engine.histogram import empty_histograms
from winnable.engine.intrinsics import keep_loops_plain
from winnable.engine.jit import in_place_kernel
from winnable.nuisance.regression.moves import EMPTY, FACTORS, LANES, redraw_terms
from winnable.threads import stop_if_abandoned

# A coefficient's prior variance, and each one's pseudo-count. Most effects are near the limit of what can be seen.
_SIZES = 4.0 ** np.arange(1, 12)
_PRIOR_SIZES = np.array([0.4, 1.2, 1.5, 0.75, 0.4, 0.15, 0.08, 0.03, 0.015, 0.015, 0.015])
# A first term of a small size would take in only part of a strong effect.
_FIRST_SIZE = _SIZES[4]

# A chain ends after this many sweeps over its terms, or after visiting this many rows, but not before this many moves.
_SWEEPS, _ROW_VISITS, _FEWEST_MOVES = 36, 16_000_000, 300
# A move costs about as much as this many rows, besides its pass over the real ones.
_MOVE_OVERHEAD_ROWS = 6_000
_BURN_IN = 0.3
# Until this share of a chain has run, the residuals still hold strong effects, which must not be taken for noise.
_NOISE_UNKNOWN = 0.2
# While strong main effects are unexplained, any product of them would fit, and a chain seldom undoes such a start.
_MAIN_EFFECTS_FIRST = 0.08
_MULTIPLIERS_A_MOVE = 7
_FEWEST_TERMS, _MOST_TERMS = 6, 40
# In squared standard errors: by how much a pair must beat the best of the noise to be one of a chain's first terms.
_PAIR_MARGIN = 2.0
_MOST_FIRST_PAIRS = 3


class Dictionary(NamedTuple):
    """Every feature's bins, merged into fewer codes, and its smooth functions of them."""

    code_of_bin: Array  # (features, MAX_BINS)
    n_codes: Integers
    is_category: Booleans
    curves: Floats  # (features, functions, codes), with the lines first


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
        feature, function = np.full((2, n_terms, FACTORS), EMPTY)
        coefficient, mean, size = np.zeros((3, n_terms))
        values = np.ones((n_terms, FACTORS, n_codes))
        return cls(feature, values, function, coefficient, mean, np.zeros(n_terms, dtype=np.int64), size + _FIRST_SIZE)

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
    feature_prior: float  # of any one feature
    multiplier_priors: Floats  # the pseudo-count of terms with each
    smallest_share: float  # of the information, that a term must cover


class Chain:
    def __init__(self, dictionary: Dictionary, data: ChainData, target: Floats, seed: int) -> None:
        self._dictionary, self._data, self._rng = dictionary, data, np.random.default_rng(seed)
        n_features, n_curves, most_codes = dictionary.curves.shape
        self._terms, self._residual = Terms.empty(_FEWEST_TERMS, most_codes), target.copy()
        sums = empty_histograms(1, most_codes * LANES)
        weights = np.empty((2, LANES * (n_curves + 2 * most_codes) + len(data.multipliers) + 1))
        self._memory = sums, weights, np.empty((3, max(n_features, len(data.multipliers), FACTORS + 1)))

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
            noise = self._residual**2 if done > _NOISE_UNKNOWN else np.zeros(n_rows)
            done += max(self._sweep(lanes, noise, done > _MAIN_EFFECTS_FIRST) / n_moves, 1 / (effort * _SWEEPS))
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
            self._terms.values[term, :2] = self._dictionary.curves[pair, 1]

    def _make_room(self) -> None:
        """Keep a few terms spare, so that moves are spent mostly on those in use."""
        in_use = self._terms.take(self._terms.order > 0)
        n_terms = int(min(max(1.25 * len(in_use.size) + 2.5, _FEWEST_TERMS), _MOST_TERMS))
        self._terms = Terms.joined([in_use, Terms.empty(n_terms - len(in_use.size), in_use.values.shape[2])])

    def _sweep(self, lanes: "_Lanes", noise: Floats, may_grow: bool) -> int:
        """Redraw every term, and return about how many moves that took."""
        rng, terms, data = self._rng, self._terms, self._data
        n_terms, _, n_codes = terms.values.shape
        # Only a term's last factor can be dropped, so they change places.
        shuffle = np.arange(n_terms)[:, None], np.argsort(rng.random((n_terms, FACTORS)) + (terms.feature == EMPTY))
        for field in (terms.feature, terms.values, terms.function):
            field[:] = field[shuffle]
        chance = np.minimum(_MULTIPLIERS_A_MOVE * data.multiplier_priors / data.multiplier_priors.sum(), 1.0)
        uniform = rng.random((n_terms, FACTORS + 2 + len(chance)))
        draws = lanes.draw(rng, (n_terms, FACTORS)), uniform, rng.normal(size=(n_terms, FACTORS + 1, n_codes))
        fields: list[Any] = [*self._dictionary[1:], *data, *terms, self._residual, noise, may_grow]
        fields += [lanes.lane, lanes.chance, chance, *draws, *self._memory]
        redraw_terms(*fields)
        return int(np.minimum(terms.order + 1, FACTORS).sum())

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
        lane = np.argsort(np.argsort(-wish, kind="stable")) % LANES
        return cls(lane, wish / np.bincount(lane, wish)[lane], np.argsort(lane, kind="stable"))

    def draw(self, rng: np.random.Generator, shape: tuple[int, int]) -> Integers:
        """A feature for each lane. Lanes that have none get the last feature, and are passed over."""
        ends = np.cumsum(self.chance[self.by_lane])[:-1]
        return self.by_lane[np.searchsorted(ends, np.arange(LANES) + rng.random((*shape, LANES)))]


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
